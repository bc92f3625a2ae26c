//! Finds a table's rows by its locator.

use crate::batch::sorted::Place;
use crate::batch::{Value, Values};
use crate::dvm::state::{Address, Locator};
use crate::pg::{IndexScan, Oid, Relation, Snapshot, Test, Tuple};

/// Looks up keys, the faster if they come in the order of their places.
pub struct Finder<'a> {
    table: &'a Relation,
    snapshot: &'a Snapshot,
    locator: &'a Locator,
    scan: Option<IndexScan<'a>>,
    /// The last key, if keys are single words, and how many in a row have been close to the one before.
    streak: (i64, u32),
    /// The scan is past the last key, and has no end.
    is_walking: bool,
}

/// While keys are this close together, stepping from each to the next is cheaper than seeking.
const CLOSE_KEYS: std::ops::RangeInclusive<i64> = 1..=3;
/// A walk first reads a whole page of the index, so it starts only after this many close keys.
const STREAK: u32 = 4;

impl<'a> Finder<'a> {
    /// A locator with no columns has no index.
    pub fn new(table: &'a Relation, index: Option<Oid>, locator: &'a Locator, snapshot: &'a Snapshot) -> Self {
        Self {
            table,
            snapshot,
            locator,
            scan: index.map(|index| IndexScan::new(table, index, snapshot)),
            streak: (0, 0),
            is_walking: false,
        }
    }

    /// Visits the stored rows that may have the key of `row`, until `visit` returns `false`.
    #[inline]
    pub fn find(&mut self, row: &[Value], place: Place, visit: &mut dyn FnMut(Address, &[Value]) -> bool) {
        let mut visit = |tuple: Tuple| visit(tuple.address(), &tuple.values().collect::<Values>());
        let Some(scan) = &mut self.scan else {
            let mut goes_on = true;
            return self.table.scan(self.snapshot, |tuple| goes_on = goes_on && visit(tuple));
        };
        if let Locator::Columns(positions) = self.locator
            && let [column] = positions[..]
            && let Some(key) = row[column].word().filter(|key| *key == place.0)
        {
            let is_close = key.checked_sub(self.streak.0).is_some_and(|gap| CLOSE_KEYS.contains(&gap));
            self.streak = (key, if is_close { self.streak.1.saturating_add(1) } else { 0 });
            if self.streak.1 >= STREAK {
                if !std::mem::replace(&mut self.is_walking, true) {
                    scan.seek(&[(0, Test::AtLeast, key.into())]);
                    scan.forward();
                }
                while let Some((tuple, stored)) =
                    scan.current().and_then(|tuple| Some((tuple, tuple.get(column).word()?)))
                {
                    if stored > key || stored == key && !visit(tuple) {
                        break;
                    }
                    scan.forward();
                }
                return;
            }
        }
        self.is_walking = false;
        match self.locator {
            Locator::Hash(_) | Locator::Image(_) => scan.seek(&[(0, Test::Equal, place.0.into())]),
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
