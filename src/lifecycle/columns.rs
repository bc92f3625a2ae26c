//! Gives a stream table the columns of a new query. They are matched to the old by name.

use super::{frozen_rows, sites, storage};
use crate::catalog::{self, Definition};
use crate::citus::message::Commit;
use crate::citus::{exchange, tables};
use crate::dvm::types::Type;
use crate::error::{Error, SqlState};
use crate::host::direct::has_users_triggers;
use crate::names::{INTERNAL, identifier, joined, list};
use crate::pg::lock::Lock;
use crate::pg::{self, Oid, Relation, relation, session, spi, text};
use std::collections::BTreeSet;
use std::rc::Rc;

/// A name and a type.
pub type Column = (String, Rc<Type>);
pub type Columns = Vec<Column>;

pub fn of(table: Oid) -> Columns {
    Relation::open(table, Lock::AccessShare)
        .attributes()
        .iter()
        .map(|column| (column.name.clone(), column.ty()))
        .collect()
}

/// As in CREATE TABLE.
pub fn declaration((name, ty): &Column) -> String {
    format!("{} {}{}", identifier(name), ty.sql, ty.collate)
}

/// Makes a table of a user's in our own schema.
pub fn create_internal(name: &str, columns: &Columns, owner: Oid) -> Oid {
    let (table, columns, owner) =
        (format!("{INTERNAL}.{name}"), list(columns.iter().map(declaration)), session::role_name(owner));
    let create = format!(
        "CREATE TABLE {table} ({columns}) USING heap; ALTER TABLE {table} OWNER TO {owner}, REPLICA IDENTITY FULL"
    );
    catalog::maintain(|| spi::execute(&create));
    relation::find(INTERNAL, name).expect("the table was just made")
}

/// Whether a value is stored alike in both, and means the same.
pub fn is_stored_alike(a: &Type, b: &Type) -> bool {
    (a.stored_as(), a.collation) == (b.stored_as(), b.collation)
}

/// The way from a table's columns to those that are wanted.
pub struct Alteration {
    /// The position among the wanted ones of each column that the table will have.
    pub order: Vec<usize>,
    dropped: Vec<String>,
    pub retyped: Columns,
    added: Columns,
}

/// The names of the columns that something depends on, or that have been given something of their own.
fn in_use(table: Oid) -> BTreeSet<String> {
    let rows = spi::select(&format!(
        "SELECT attname::text FROM pg_attribute WHERE attrelid = {table} AND attnum > 0
         AND (attnotnull OR attacl IS NOT NULL OR col_description(attrelid, attnum) IS NOT NULL OR EXISTS (
             SELECT FROM pg_depend LEFT JOIN pg_class c ON (c.tableoid, c.oid) = (classid, objid)
             WHERE (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, attrelid, attnum)
             AND (relkind = 'i' AND relname ^@ 'pg_trickle_') IS NOT TRUE))"
    ));
    rows.iter().filter_map(|row| text::of(&row[0])).collect()
}

impl Alteration {
    /// The server cannot move a column. One that is in the way is dropped and added again, unless that would
    /// lose something.
    pub fn new(definition: &Definition, wanted: &Columns) -> Self {
        let old = of(definition.result);
        let position = |name: &String| wanted.iter().position(|(wanted, _)| wanted == name);
        let mut order: Vec<_> = old.iter().filter_map(|(name, _)| position(name)).collect();
        let in_place = (0..).zip(&order).take_while(|(place, position)| place == *position).count();
        let must_stay =
            |used: BTreeSet<_>| order[in_place..].iter().any(|position| used.contains(&wanted[*position].0));
        if in_place < order.len() && definition.frozen_where.is_none() && !must_stay(in_use(definition.result)) {
            order.truncate(in_place);
        }
        let is_kept = |name| position(name).is_some_and(|position| order.contains(&position));
        let dropped = old.iter().map(|(name, _)| name).filter(|name| !is_kept(name)).cloned().collect();
        let retyped =
            order.iter().map(|position| wanted[*position].clone()).filter(|column| !old.contains(column)).collect();
        let new = Vec::from_iter((0..wanted.len()).filter(|position| !order.contains(position)));
        let added = new.iter().map(|position| wanted[*position].clone()).collect();
        Self { order: [order, new].concat(), dropped, retyped, added }
    }

    pub fn is_empty(&self) -> bool {
        self.dropped.is_empty() && self.retyped.is_empty() && self.added.is_empty()
    }

    pub fn keeps_order(&self) -> bool {
        self.order.is_sorted()
    }

    /// Alters a table that has the stream table's columns. `using` is the new value of a retyped one.
    pub fn run_on(&self, table: Oid, using: impl Fn(&str, &Type) -> String) {
        let retyped = self.retyped.iter().map(|(name, ty)| {
            let name = identifier(name);
            format!("ALTER {name} TYPE {}{} USING {}", ty.sql, ty.collate, using(&name, ty))
        });
        let dropped = self.dropped.iter().map(|name| format!("DROP {}", identifier(name)));
        let actions = joined(
            retyped.chain(dropped).chain(self.added.iter().map(|column| format!("ADD {}", declaration(column)))),
            ", ",
        );
        if !actions.is_empty() {
            let has_shards = tables::has_shards(table);
            let alter =
                || catalog::quietly(|| spi::execute(&format!("ALTER TABLE {} {actions}", relation::name(table))));
            pg::catch(|| session::with_safe_path(|| session::with_settings(exchange::ONE_CONNECTION_EACH, alter)))
                .unwrap_or_else(|error| match error.state {
                    SqlState::DEPENDENT_OBJECTS => {
                        error.hint("Keep that column in the query, or first change what depends on it.").raise()
                    }
                    _ if has_shards => {
                        error.or_hint("A distributed stream table has to keep its distribution column.").raise()
                    }
                    _ => error.raise(),
                });
        }
    }

    /// Says what it does that the user has not asked for.
    pub fn announce(&self, definition: &Definition) {
        let name = definition.name();
        if !self.keeps_order() {
            let notice = Error::remark(format!("the columns of {name} keep their order, and new ones go at the end"));
            pg::notice(
                notice.detail("PostgreSQL cannot move a column, and making one anew would lose what depends on it."),
            );
        }
        let lost = spi::select(&format!(
            "SELECT DISTINCT pg_describe_object(classid, objid, 0) FROM pg_depend
             JOIN pg_attribute ON (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, attrelid, attnum)
             LEFT JOIN pg_class c ON (c.tableoid, c.oid) = (classid, objid)
             WHERE attrelid = {} AND attname::text = ANY(ARRAY[{}]::text[]) AND deptype = 'a' AND (relname ^@ 'pg_trickle_') IS NOT TRUE",
            definition.result,
            list(self.dropped.iter().map(|name| text::literal(name))),
        ));
        for what in lost.iter().filter_map(|row| text::of(&row[0])) {
            pg::notice(Error::remark(format!("{what} goes with a column that {name} no longer has")));
        }
    }

    /// Alters the stream table, as its owner. With `keeps_values`, a retyped column holds what it should already.
    pub fn apply(&self, definition: &Definition, keeps_values: bool) {
        if !self.is_empty() {
            sites::remove_parts(definition.id, Commit::Together);
        }
        let frozen =
            if self.dropped.is_empty() && self.retyped.is_empty() { 0 } else { frozen_rows::count(definition) };
        if frozen > 0 {
            self.check_nothing_is_lost(definition);
        }
        // Triggers and foreign keys have to see each row that goes.
        let is_watched = has_users_triggers(&Relation::open(definition.result, Lock::AccessShare));
        let is_emptied = !self.retyped.is_empty() && !keeps_values && frozen == 0 && !is_watched;
        if is_emptied {
            storage::empty(definition, Lock::AccessExclusive);
        }
        self.run_on(
            definition.result,
            |name, ty| if is_emptied { "NULL".into() } else { format!("{name}::{}", ty.sql) },
        );
        frozen_rows::check_still_frozen(definition, frozen);
    }

    pub fn adds_columns(&self) -> bool {
        !self.added.is_empty()
    }

    fn check_nothing_is_lost(&self, definition: &Definition) {
        let refuse = |column: &str, fate: &str| -> ! {
            let message = format!(
                "cannot {fate} column {} of {}, since it has frozen rows",
                text::quoted(column),
                definition.name()
            );
            Error::new(SqlState::WRONG_STATE, message)
                .detail("They cannot be computed again, and would lose their values.")
                .hint("Keep the column as it is. To give those rows up, first set frozen_where to an empty string.")
                .raise()
        };
        if let Some(name) = self.dropped.first() {
            refuse(name, "drop");
        }
        let old = of(definition.result);
        for (name, new) in &self.retyped {
            let (column, old) = (identifier(name), &old.iter().find(|(old, _)| old == name).expect("it is kept").1);
            let differs = if old.equals.is_some() { "" } else { "::text" };
            let lossy = format!(
                "SELECT FROM {} WHERE {column}::{}::{}{differs} IS DISTINCT FROM {column}{differs} LIMIT 1",
                definition.name(),
                new.sql,
                old.sql
            );
            match pg::subtransaction(|| session::without_forced_policies(|| spi::select(&lossy))) {
                Ok(rows) if rows.is_empty() => {}
                Err(error) if !error.state.may_be_avoidable() => error.raise(),
                _ => refuse(name, "convert"),
            }
        }
    }
}
