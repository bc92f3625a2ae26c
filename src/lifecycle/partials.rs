//! Makes and drops the tables of partial results on Citus's coordinator.

use super::protection::{create_guard, revoke_all};
use crate::catalog;
use crate::citus::split::{self, Piece};
use crate::dvm::logical::tree::Table;
use crate::dvm::state::Locator;
use crate::dvm::types::Type;
use crate::names::{INTERNAL, list};
use crate::pg::lock::Lock;
use crate::pg::{self, Oid, Relation, extension, relation, spi};
use std::rc::Rc;

/// A table on the coordinator with the rows of one piece, each followed by the id of the shard that has given it.
pub struct Partials {
    name: String,
    pub types: Vec<Rc<Type>>,
    pub locator: Locator,
    key: Vec<String>,
}

fn name(id: i64, number: usize) -> String {
    format!("partials_{id}_{number}")
}

impl Partials {
    /// So many short values always fit an entry of an index.
    const MAX_KEY: usize = 3;

    pub fn new(id: i64, number: usize, piece: &Piece) -> Self {
        let types = Vec::from_iter(piece.columns.iter().map(|column| column.ty.clone()).chain([pg::builtins().bigint]));
        let key = piece.key.iter().copied().filter(|position| types[*position].fits_btree()).take(Self::MAX_KEY);
        let (key, locator) = (key.map(split::attribute).collect(), Locator::hash(0..types.len()).or_image(&types));
        Self { name: name(id, number), types, locator, key }
    }

    /// The table and the index of its locator, if they are there as they should be.
    pub fn find(&self) -> Option<(Oid, Oid)> {
        let table = extension::relation(&self.name)?;
        let columns = Relation::open(table, Lock::AccessShare).attributes();
        let has_key = relation::find(INTERNAL, &self.key_index()).is_some() || self.key.is_empty();
        let is_alike = has_key && columns.iter().map(|column| column.ty()).eq(self.types.iter().cloned());
        is_alike.then_some(table).zip(relation::find(INTERNAL, &format!("{}_rows", self.name)))
    }

    fn key_index(&self) -> String {
        format!("{}_{}", self.name, self.key.concat())
    }

    pub fn described(&self) -> Option<Table> {
        let (oid, _) = self.find()?;
        let (indexed, btrees) =
            self.key.first().map(|first| (vec![first.clone()], vec![self.key.clone()])).unwrap_or_default();
        Some(Table { oid, name: relation::name(oid), only: true, indexed, btrees, ..Table::default() })
    }

    /// It belongs to the extension, so that it is not dumped.
    pub fn create(&self) {
        let (name, table) = (&self.name, format!("{INTERNAL}.{}", self.name));
        let named = || self.types.iter().enumerate().map(|(position, ty)| (split::attribute(position), ty));
        let columns = list(named().map(|(column, ty)| format!("{column} {}{}", ty.sql, ty.collate)));
        let hashed = list(self.locator.positions().iter().copied().map(split::attribute));
        let hashed =
            if matches!(self.locator, Locator::Image(_)) { format!("{INTERNAL}.image({hashed})") } else { hashed };
        let mut commands = vec![
            format!("CREATE TABLE {table} ({columns}) USING heap; ALTER TABLE {table} REPLICA IDENTITY FULL"),
            format!("CREATE INDEX {name}_rows ON {table} ({INTERNAL}.key_hash({hashed}))"),
            format!("ALTER EXTENSION pg_trickle ADD TABLE {table}"),
        ];
        commands.extend(
            self.key.first().map(|_| format!("CREATE INDEX {} ON {table} ({})", self.key_index(), list(&self.key))),
        );
        // ANALYZE runs as the table's owner, and can call functions of a user's range type.
        let unsampled = named().filter(|(_, ty)| pg::may_run_user_code(ty));
        commands.extend(unsampled.map(|(column, _)| format!("ALTER TABLE {table} ALTER {column} SET STATISTICS 0")));
        catalog::maintain(|| commands.iter().for_each(|command| spi::execute(command)));
        let oid = relation::find(INTERNAL, name).expect("the table was just made");
        revoke_all(oid);
        create_guard(oid, "protect", "protect");
    }
}

pub fn existing(id: i64) -> impl Iterator<Item = Oid> {
    (0..).map_while(move |number| extension::relation(&name(id, number)))
}

pub fn drop_all(id: i64) {
    Vec::from_iter(existing(id)).into_iter().for_each(super::state_tables::drop_table);
}
