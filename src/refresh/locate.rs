//! Finds a table's rows by its locator.

use super::rows::Place;
use crate::batch::Value;
use crate::dvm::expr::{Family, Type};
use crate::dvm::plan::Locator;
use crate::pg::{IndexScan, KeyHasher, Oid, Relation, Snapshot, Test, Tuple};
use std::rc::Rc;

/// Gives rows with equal keys the same place, and keeps places in key order where that is cheap.
pub struct Placer<'a> {
    locator: &'a Locator,
    hasher: KeyHasher,
    is_ordered: bool,
}

impl<'a> Placer<'a> {
    pub fn new(locator: &'a Locator, types: &[Rc<Type>]) -> Self {
        let keys = || locator.positions().iter().map(|position| &*types[*position]);
        let is_ordered = matches!(locator, Locator::Columns(_))
            && keys().next().is_some_and(|ty| matches!(ty.family, Family::Integer | Family::Ordinal));
        Self { locator, hasher: KeyHasher::new(keys()), is_ordered }
    }

    /// Under a hash locator, the place starts with the hash.
    #[inline]
    pub fn place(&mut self, row: &[Value]) -> Place {
        let positions = self.locator.positions();
        let hash = self.hasher.hash(positions.iter().map(|position| &row[*position]));
        (if self.is_ordered { row[positions[0]].word().unwrap_or(i64::MAX) } else { hash }, hash as u32)
    }
}

pub struct Finder<'a> {
    table: &'a Relation,
    snapshot: &'a Snapshot,
    locator: &'a Locator,
    scan: Option<IndexScan<'a>>,
}

impl<'a> Finder<'a> {
    /// A locator with no columns has no index.
    pub fn new(table: &'a Relation, index: Option<Oid>, locator: &'a Locator, snapshot: &'a Snapshot) -> Self {
        Self { table, snapshot, locator, scan: index.map(|index| IndexScan::new(table, index, snapshot)) }
    }

    /// Visits the stored rows that may have the key of `row`, until `visit` returns `false`.
    #[inline]
    pub fn visit(&mut self, row: &[Value], place: Place, mut visit: impl FnMut(Tuple) -> bool) {
        let Some(scan) = &mut self.scan else {
            let mut goes_on = true;
            return self.table.scan(self.snapshot, |tuple| goes_on = goes_on && visit(tuple));
        };
        match self.locator {
            Locator::Hash(_) => scan.seek(&[(0, Test::Equal, place.0.into())]),
            Locator::Columns(positions) => {
                let key = |column: usize| {
                    (
                        column,
                        Test::Equal,
                        positions.get(column).map_or(Value::Null, |position| row[*position].borrowed()),
                    )
                };
                scan.seek(&[key(0), key(1), key(2)][..positions.len()]);
            }
        }
        while scan.forward().is_some_and(&mut visit) {}
    }
}
