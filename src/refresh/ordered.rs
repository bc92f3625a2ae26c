//! A window's state table, as the ordered state that its operator seeks in and writes to.
//!
//! No single index scan starts at a given row when directions are mixed or keys are NULL. So a seek
//! is a series of scans, each with one equality fewer than the last.

use super::apply::Sink;
use super::rows::Sorter;
use super::storage::StateTable;
use crate::batch::{Row, Value, pick};
use crate::dvm::expr::SortKey;
use crate::dvm::operators::window::{Entry, OrderedState, Seek, TIE_HASH, Window};
use crate::dvm::operators::{Comparator, compare_nullable};
use crate::dvm::plan::Stage;
use crate::pg::{self, Direction, IndexScan, Key, Snapshot, Test, Writer};
use std::cell::RefCell;
use std::cmp::Ordering;

/// A seek first tries one scan from the row's first sort key, and gives that up if it has to pass
/// more rows than this.
const MOST_SKIPPED: usize = 6;

/// A column of the index, after the hash.
struct IndexKey {
    position: usize,
    descending: bool,
    nulls_first: bool,
    compare: Comparator,
}

pub struct StoredWindow<'a> {
    state: &'a StateTable,
    snapshot: &'a Snapshot,
    /// The sort keys, then the tie.
    keys: Vec<IndexKey>,
    /// The position of the hash, which the tie and `long` follow.
    extras: usize,
    /// Scans that are not in use: of the main index, and of the index of long rows.
    idle: [RefCell<Vec<IndexScan<'a>>>; 2],
    writer: RefCell<Writer<'a>>,
    /// The positions of the operator's columns, and of the one that is NULL in rows not shown.
    shown: (Vec<usize>, Option<usize>),
    pub output: RefCell<Sorter>,
}

impl<'a> StoredWindow<'a> {
    pub fn new(
        state: &'a StateTable,
        window: &Window,
        stage: &Stage,
        shown: Vec<usize>,
        snapshot: &'a Snapshot,
    ) -> Self {
        let key = |key: &SortKey| IndexKey {
            position: stage.position(&key.column),
            descending: key.descending,
            nulls_first: key.nulls_first,
            compare: pg::comparator(&key.column.ty),
        };
        let extras = stage.columns.len();
        let tie = IndexKey {
            position: extras + 1,
            descending: false,
            nulls_first: true,
            compare: pg::comparator(&stage.extras[1].1),
        };
        Self {
            state,
            snapshot,
            keys: window.indexed_order().iter().map(key).chain([tie]).collect(),
            extras,
            idle: Default::default(),
            writer: RefCell::new(Writer::new(&state.table, snapshot)),
            shown: (shown, stage.present.as_ref().map(|column| stage.position(column))),
            output: RefCell::new(Sorter::new()),
        }
    }

    fn compare(&self, a: &Row, b: &Row) -> Ordering {
        let mut keys = self.keys.iter().map(|key| {
            let (a, b) = (&a[key.position], &b[key.position]);
            let reversed = if a.is_null() || b.is_null() { key.nulls_first } else { key.descending };
            if reversed { compare_nullable(&key.compare, b, a) } else { compare_nullable(&key.compare, a, b) }
        });
        keys.find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal)
    }

    /// Equalities with the row on the hash and on its first `count` keys.
    fn prefix(&self, row: &Row, count: usize) -> Vec<Key<'static>> {
        let positions = [self.extras].into_iter().chain(self.keys[..count].iter().map(|key| key.position));
        positions.enumerate().map(|(column, position)| (column, Test::Equal, row[position].clone())).collect()
    }

    /// The scans for rows that agree with `row` before the key at `level`, and lie beyond it there.
    fn beyond(&self, row: &Row, level: usize, direction: Direction, inclusive: bool) -> Vec<Vec<Key<'static>>> {
        let (key, forward) = (&self.keys[level], direction == Direction::Forward);
        let (value, nulls_follow) = (&row[key.position], key.nulls_first != forward && level + 1 < self.keys.len());
        let test = match (forward != key.descending, inclusive) {
            (true, true) => Test::AtLeast,
            (true, false) => Test::Greater,
            (false, true) => Test::AtMost,
            (false, false) => Test::Less,
        };
        let tests = match value.is_null() {
            true => [
                inclusive.then_some((Test::Equal, Value::Null)),
                (!nulls_follow).then_some((Test::NotNull, Value::Null)),
            ],
            false => [Some((test, value.clone())), nulls_follow.then_some((Test::Equal, Value::Null))],
        };
        tests
            .into_iter()
            .flatten()
            .map(|(test, value)| [self.prefix(row, level), vec![(level + 1, test, value)]].concat())
            .collect()
    }

    fn cursor(&self, scans: Vec<Vec<Key<'static>>>, direction: Direction, is_long: bool) -> Cursor<'_, 'a> {
        Cursor { window: self, scan: None, is_on: false, rest: scans.into_iter(), direction, is_long }
    }

    /// The rows from the place of `row` on, or backward from before it.
    fn outward(&self, row: Row, direction: Direction) -> Box<dyn Iterator<Item = Entry> + '_> {
        let mut rough = self.cursor(self.beyond(&row, 0, direction, true), direction, false);
        for _ in 0..MOST_SKIPPED {
            match rough.next() {
                Some(entry) if self.compare(&entry.values, &row).is_lt() == (direction == Direction::Forward) => {}
                first => return Box::new(first.into_iter().chain(rough)),
            }
        }
        let is_inclusive = |level| direction == Direction::Forward && level + 1 == self.keys.len();
        let scans =
            (0..self.keys.len()).rev().flat_map(|level| self.beyond(&row, level, direction, is_inclusive(level)));
        Box::new(self.cursor(scans.collect(), direction, false))
    }

    fn show(&self, row: &Row, weight: i64) {
        let (positions, present) = &self.shown;
        if present.is_none_or(|position| !row[position].is_null()) {
            self.output.borrow_mut().push(&pick(row, positions), weight);
        }
    }
}

struct Cursor<'w, 'a> {
    window: &'w StoredWindow<'a>,
    scan: Option<IndexScan<'a>>,
    /// The scan has been started, and has not ended.
    is_on: bool,
    rest: std::vec::IntoIter<Vec<Key<'static>>>,
    direction: Direction,
    is_long: bool,
}

impl Iterator for Cursor<'_, '_> {
    type Item = Entry;

    fn next(&mut self) -> Option<Entry> {
        let window = self.window;
        let index = if self.is_long { window.state.long_index } else { window.state.index }?;
        let idle = || window.idle[usize::from(self.is_long)].borrow_mut().pop();
        let scan = self.scan.get_or_insert_with(|| {
            idle().unwrap_or_else(|| IndexScan::new(&window.state.table, index, window.snapshot))
        });
        loop {
            if !self.is_on {
                scan.seek(&self.rest.next()?);
            }
            let entry = scan.step(self.direction).map(|tuple| Entry { address: tuple.address(), values: tuple.row() });
            self.is_on = entry.is_some();
            if self.is_on {
                return entry;
            }
        }
    }
}

impl Drop for Cursor<'_, '_> {
    fn drop(&mut self) {
        self.window.idle[usize::from(self.is_long)].borrow_mut().extend(self.scan.take());
    }
}

impl OrderedState for StoredWindow<'_> {
    fn seek(&self, row: &Row, seek: Seek) -> Box<dyn Iterator<Item = Entry> + '_> {
        let partition = |direction, is_long| Box::new(self.cursor(vec![self.prefix(row, 0)], direction, is_long));
        // The seek is made only if a row is asked for.
        let outward = |direction| {
            let row = row.clone();
            Box::new(std::iter::once_with(move || self.outward(row, direction)).flatten())
        };
        match seek {
            Seek::First => partition(Direction::Forward, false),
            Seek::Last => partition(Direction::Backward, false),
            Seek::Long => partition(Direction::Forward, true),
            Seek::From => outward(Direction::Forward),
            Seek::Before => outward(Direction::Backward),
            Seek::Copies => {
                let is_long = row[self.extras + 2] == true.into();
                let mut keys = self.prefix(row, if is_long { 0 } else { self.keys.len() - 1 });
                let (column, first) = (keys.len(), row[self.extras + 1].word().unwrap_or(0) & TIE_HASH);
                keys.extend([
                    (column, Test::AtLeast, first.into()),
                    (column, Test::AtMost, (first | !TIE_HASH).into()),
                ]);
                Box::new(self.cursor(vec![keys], Direction::Backward, is_long))
            }
        }
    }

    fn write(&self, old: Option<&Entry>, new: Option<&Row>) {
        self.writer.borrow_mut().write(old.map(|entry| (entry.address, &entry.values[..])), new.map(Vec::as_slice));
        old.into_iter().for_each(|entry| self.show(&entry.values, -1));
        new.into_iter().for_each(|row| self.show(row, 1));
    }

    fn publish(&self) {
        self.snapshot.advance();
    }
}
