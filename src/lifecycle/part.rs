//! A worker's side of a stream table over Citus's tables: finds, makes and removes the part beside one shard.
//!
//! Anyone can send a request. It takes the rights of the part's owner, who must be allowed triggers on the shard.

use super::compile::Compiled;
use super::{columns, dropping, protection, redefine, result_index, settings, storage};
use crate::capture;
use crate::catalog::{self, Definition, Frontier};
use crate::citus::message::{Design, Request};
use crate::citus::tables::Shard;
use crate::error::{Error, SqlState};
use crate::names::INTERNAL;
use crate::pg::lock::Lock;
use crate::pg::relation::{self, Privilege};
use crate::pg::{Oid, extension, query, session, spi};

/// The place of one part.
pub struct Part<'a> {
    shard: &'a Shard,
    request: &'a Request,
}

impl<'a> Part<'a> {
    pub fn new(shard: &'a Shard, request: &'a Request) -> Self {
        Self { shard, request }
    }

    fn own_name(&self) -> String {
        let (id, number) = self.request.piece;
        format!("part_{}_{number}_{}", id.unsigned_abs(), self.shard.id)
    }

    /// The table of its rows. Fails unless the current role may treat that as its own.
    fn table(&self) -> Option<Oid> {
        let table =
            if self.request.is_in_shard { self.shard.relation } else { relation::find(INTERNAL, &self.own_name())? };
        if !relation::owner(table).is_some_and(session::acts_as) {
            Error::new(SqlState::INSUFFICIENT_PRIVILEGE, format!("must be owner of table {}", relation::name(table)))
                .raise();
        }
        Some(table)
    }

    /// What it is to be, but for its query and its relations. Fails unless the current role may own that.
    fn wanted(design: &Design) -> (Definition, Oid) {
        let owner = session::role(&design.owner);
        if !session::acts_as(owner) {
            Error::new(SqlState::INSUFFICIENT_PRIVILEGE, format!("must have the rights of role \"{}\"", design.owner))
                .raise();
        }
        let mut wanted = Definition {
            schedule: Some("manual".into()),
            mode: design.mode,
            is_atomic: false,
            settings: design.settings.clone(),
            ..Definition::blank("")
        };
        wanted.mark_as_part(&serde_json::to_string(&(&design.query, &design.tables)).expect("it can be written"));
        (wanted, owner)
    }

    /// Whether the design calls for a part beside this shard.
    pub fn is_wanted(&self, design: &Design) -> bool {
        !design.is_single || self.shard.hashes[0] == i64::from(i32::MIN)
    }

    pub fn exists(&self) -> bool {
        self.table().and_then(Definition::of_result).is_some()
    }

    /// The part, if it has been made from this design.
    pub fn find(&self, design: &Design) -> Option<Definition> {
        let (wanted, owner) = Self::wanted(design);
        let is_right = |found: &Definition| {
            (found.mode, &found.settings) == (wanted.mode, &wanted.settings)
                && relation::owner(found.result) == Some(owner)
                && relation::exists(found.view)
        };
        self.table().and_then(Definition::of_result).filter(is_right).filter(|_| self.is_wanted(design))
    }

    /// Replaces what is there, unless it is right. A new part captures changes, but is yet to be filled.
    pub fn make(&self, design: &Design) {
        if self.find(design).is_none() {
            self.remove();
            if self.is_wanted(design) {
                self.create(design);
            }
        }
    }

    fn create(&self, design: &Design) {
        let (mut definition, owner) = Self::wanted(design);
        if !relation::allows(self.shard.relation, owner, Privilege::Trigger) {
            let message = format!("permission denied to capture changes of {}", relation::name(self.shard.relation));
            Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message).raise();
        }
        let name = self.own_name();
        let sql = design
            .query
            .filled(|table| self.shard.neighbour(table))
            .unwrap_or_else(|| Error::damaged("the query of a part").raise());
        let store = |query: query::Analysed| {
            let table = self.table().unwrap_or_else(|| self.create_table(&redefine::checked_columns(&query), owner));
            (table, redefine::store_view(query, &name, table))
        };
        (definition.result, definition.view) = settings::as_owner(&definition, owner, || query::analyse(&sql, store));
        (definition.id, definition.query) = (Definition::next_id(), sql);
        definition.store();
        definition.tie();
        Frontier::require_recompute(definition.id, "it is new, or its shard has moved");
        capture::note_catalog_change();
        let compiled = Compiled::get(definition.id, Lock::RowExclusive);
        Definition::lock(definition.id);
        compiled.blaming(|| storage::prepare(&compiled));
    }

    fn create_table(&self, columns: &columns::Columns, owner: Oid) -> Oid {
        let table = columns::create_internal(&self.own_name(), columns, owner);
        protection::revoke_all(table);
        extension::drop_with(table, self.shard.relation);
        table
    }

    /// A shard keeps its rows.
    pub fn remove(&self) {
        let Some(table) = self.table() else { return };
        if let Some(definition) = Definition::of_result(table) {
            if !definition.is_part() {
                Error::new(SqlState::WRONG_OBJECT_TYPE, format!("{} is no part of a stream table", definition.name()))
                    .raise();
            }
            result_index::drop_all(&definition);
            storage::remove(&definition);
            if relation::exists(definition.view) {
                dropping::drop_view(&definition);
            }
        }
        if !self.request.is_in_shard {
            catalog::maintain(|| spi::execute(&format!("DROP TABLE {}", relation::name(table))));
        }
    }
}
