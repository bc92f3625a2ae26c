//! Makes and drops the tables of partial results on Citus's coordinator.

use super::{result_index, state_tables};
use crate::citus::split::{self, Piece};
use crate::dvm::logical::tree::Table;
use crate::dvm::state::Locator;
use crate::dvm::types::Type;
use crate::names::{INTERNAL, list};
use crate::pg::lock::Lock;
use crate::pg::{self, Oid, Relation, extension, relation};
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
        is_alike.then_some(table).zip(relation::find(INTERNAL, &self.row_index()))
    }

    fn row_index(&self) -> String {
        format!("{}_rows", self.name)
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

    pub fn create(&self) {
        let columns = (0..).map(split::attribute).zip(self.types.iter().cloned());
        let by_row = (self.row_index(), result_index::keys(&self.locator, split::attribute));
        let by_key = self.key.first().map(|_| (self.key_index(), list(&self.key)));
        let indexes = [by_row].into_iter().chain(by_key).map(|(name, keys)| (name, format!("({keys})")));
        state_tables::create_table(&self.name, columns.collect(), 100, indexes);
    }
}

pub fn existing(id: i64) -> impl Iterator<Item = Oid> {
    (0..).map_while(move |number| extension::relation(&name(id, number)))
}

pub fn drop_all(id: i64) {
    Vec::from_iter(existing(id)).into_iter().for_each(state_tables::drop_table);
}
