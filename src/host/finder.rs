//! Finds a table's rows by its locator.

use crate::batch::sorted::Place;
use crate::batch::{Value, Values, pick};
use crate::dvm::state::{Address, Locator};
use crate::pg::{IndexScan, Key, Oid, Relation, Snapshot, Test, Tuple};
use smallvec::SmallVec;

/// Looks up keys in a B-tree, the faster if they ascend.
pub struct KeyScan<'a> {
    scan: IndexScan<'a>,
    /// The last key, if keys are single words, and how many in a row have been close to the one before.
    streak: (i64, u32),
    /// The scan is past the last key, and has no end.
    is_walking: bool,
}

/// While keys are this close together, stepping from each to the next is cheaper than seeking.
const CLOSE_KEYS: std::ops::RangeInclusive<i64> = 1..=3;
/// A walk first reads a whole page of the index, so it starts only after this many close keys.
const STREAK: u32 = 4;

impl<'a> KeyScan<'a> {
    pub fn new(scan: IndexScan<'a>) -> Self {
        Self { scan, streak: (0, 0), is_walking: false }
    }

    /// Visits the rows whose entries start with `key`, until `visit` returns `false`. `walk_by` is the table's
    /// column that holds the key, if that is a single value which is ordered as its word is.
    #[inline]
    pub fn each(&mut self, key: &[Value], walk_by: Option<usize>, mut visit: impl FnMut(Tuple) -> bool) {
        let scan = &mut self.scan;
        if let (Some(column), &[Value::Word(key)]) = (walk_by, key) {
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
        let tests = key.iter().enumerate().map(|(column, value)| (column, Test::Equal, value.borrowed()));
        scan.seek(&tests.collect::<SmallVec<[Key; 3]>>());
        while scan.forward().is_some_and(&mut visit) {}
    }
}

/// Looks up rows, the faster if they come in the order of their places.
pub struct Finder<'a> {
    table: &'a Relation,
    snapshot: &'a Snapshot,
    locator: &'a Locator,
    scan: Option<KeyScan<'a>>,
}

impl<'a> Finder<'a> {
    /// A locator with no columns has no index.
    pub fn new(table: &'a Relation, index: Option<Oid>, locator: &'a Locator, snapshot: &'a Snapshot) -> Self {
        Self { table, snapshot, locator, scan: index.map(|index| KeyScan::new(IndexScan::new(table, index, snapshot))) }
    }

    /// Visits the stored rows that may have the key of `row`, until `visit` returns `false`.
    #[inline]
    pub fn find(&mut self, row: &[Value], place: Place, visit: &mut dyn FnMut(Address, &[Value]) -> bool) {
        let mut visit = |tuple: Tuple| visit(tuple.address(), &tuple.values().collect::<Values>());
        match (&mut self.scan, self.locator) {
            (None, _) => {
                let mut goes_on = true;
                self.table.scan(self.snapshot, |tuple| goes_on = goes_on && visit(tuple));
            }
            (Some(scan), Locator::Hash(_) | Locator::Image(_)) => scan.each(&[place.0.into()], None, visit),
            (Some(scan), Locator::Columns(positions)) => {
                let walk_by = positions.first().copied().filter(|column| row[*column] == place.0.into());
                scan.each(&pick(row, positions), walk_by, visit);
            }
        }
    }
}
