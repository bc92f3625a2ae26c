//! The next generation of a stream table, which is filled while the first still serves.
//!
//! It is an ordinary stream table in our own schema, which no listing shows. Its deployment holds a lock for
//! the whole session, so one whose lock is free has been abandoned.

use super::columns::{self, Alteration, Columns};
use super::{dropping, protection, state_tables};
use crate::capture;
use crate::catalog::{self, Build, Definition, Frontier, Reader};
use crate::names::{INTERNAL, identifier, list};
use crate::pg::lock::{self, Lock, Sharing};
use crate::pg::{self, Oid, Snapshot, relation, session, spi};

const PREFIX: &str = "pg_trickle_next_";
const DEPLOYMENT: u16 = 2;

/// Stands for the name of the stream table that is being deployed.
#[derive(Clone, Copy)]
pub struct Deployment(u32);

impl Deployment {
    pub fn of(schema: &str, table: &str) -> Self {
        Self(crc32fast::hash(format!("{}.{}", identifier(schema), identifier(table)).as_bytes()))
    }

    /// `None` unless the stream table is a successor.
    pub fn of_successor(definition: &Definition) -> Option<Self> {
        let (_, name) = relation::names(definition.result).filter(|(schema, _)| schema == INTERNAL)?;
        u32::from_str_radix(name.strip_prefix(PREFIX)?, 16).ok().map(Self)
    }

    fn table(self) -> String {
        format!("{PREFIX}{:x}", self.0)
    }

    pub fn successor_name(self) -> String {
        format!("{INTERNAL}.{}", self.table())
    }

    pub fn successor(self) -> Option<Definition> {
        Definition::of_result(relation::find(INTERNAL, &self.table())?)
    }

    /// Waits for any other deployment of the name. An error lets go of the lock.
    pub fn begin(self) {
        lock::for_session(catalog::table_of_definitions(), (self.0, DEPLOYMENT), true);
    }

    pub fn end(self) {
        lock::for_session(catalog::table_of_definitions(), (self.0, DEPLOYMENT), false);
    }

    /// Drops the successor. Returns `false` if another session is still deploying it.
    pub fn clear(self) -> bool {
        let is_free = lock::object(catalog::table_of_definitions(), (self.0, DEPLOYMENT), Sharing::Exclusive, false);
        if let Some(successor) = self.successor().filter(|_| is_free) {
            let owner = relation::owner(successor.result).expect("the table exists");
            session::as_role(owner, || dropping::drop(&successor, false));
        }
        is_free
    }

    /// Makes the successor's table, with these columns. If it is to trade files with a table, it gets them as
    /// that one will, with the same attribute numbers, indexes and constraints.
    pub fn create_table(self, schema: &str, owner: Oid, columns: &Columns, twin: Option<(Oid, &Alteration)>) -> Oid {
        // Users' expressions must not be looked at with our rights, and so it begins in their schema.
        let name = format!("{}.{}", identifier(schema), self.table());
        let find = || relation::find(schema, &self.table()).expect("the table was just made");
        let create =
            || spi::execute(&format!("CREATE TABLE {name} ({})", list(columns.iter().map(columns::declaration))));
        match twin {
            Some((table, alteration)) => session::as_role(owner, || {
                catalog::quietly(|| super::file_swap::create_twin(table, &name));
                alteration.run_on(find(), |_, _| "NULL".into());
            }),
            None => catalog::quietly(create),
        }
        let (table, owner) = (find(), session::role_name(owner));
        catalog::maintain(|| {
            spi::execute(&format!(
                "ALTER TABLE {name} OWNER TO {owner}, REPLICA IDENTITY FULL; ALTER TABLE {name} SET SCHEMA {INTERNAL}"
            ))
        });
        protection::revoke_all(table);
        table
    }
}

/// Gives a stream table its successor's query, capture, states and frontier. The successor is left with the old
/// query and capture, to be dropped with it. Both are locked, and `definition` is yet to be stored.
pub fn take_over(definition: &mut Definition, mut successor: Definition) {
    let (id, snapshot) = (definition.id, Snapshot::latest());
    state_tables::drop_all(id);
    state_tables::hand_over(successor.id, id);
    let readers = [id, successor.id].map(|id| Reader::of(id, &snapshot));
    readers.iter().flatten().for_each(Reader::delete);
    for (readers, id) in readers.into_iter().zip([successor.id, id]) {
        for reader in readers {
            relation::invalidate(reader.relation);
            Reader { id, ..reader }.store();
        }
    }
    let (old, mut frontier) = (
        Frontier::find(id, &snapshot).unwrap_or_default(),
        Frontier::find(successor.id, &snapshot).unwrap_or_default(),
    );
    frontier.statistics = catalog::Statistics {
        refreshes: old.statistics.refreshes,
        rows: old.statistics.rows,
        duration: old.statistics.duration,
        queue_wait: old.statistics.queue_wait,
        ..frontier.statistics
    };
    frontier.store(id);
    Frontier::require_recompute(successor.id, "it has been replaced");
    if !Frontier::has_crashed(successor.id) {
        Frontier::set_sentinel(id);
    }
    Build::find(successor.id).into_iter().for_each(|build| build.store(id));
    catalog::set_dependencies(id, &catalog::dependencies(successor.id));
    catalog::Failures::clear(id);
    std::mem::swap(&mut definition.view, &mut successor.view);
    std::mem::swap(&mut definition.query, &mut successor.query);
    std::mem::swap(&mut definition.settings, &mut successor.settings);
    successor.store();
    [&*definition, &successor].into_iter().for_each(Definition::tie);
    lock::relation(definition.result, Lock::RowExclusive);
    capture::note_catalog_change();
    pg::transaction::next_command();
}
