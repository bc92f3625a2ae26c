//! A window's state, as the ordered state that its walks seek in and write to.
//!
//! No single index scan starts at a given row when directions are mixed or keys are NULL. So a seek
//! is a series of scans, each with one equality fewer than the last.

use super::fence;
use super::order::{ComparedKey, compare_by};
use super::partition::{OrderedState, Seek, TIE_HASH};
use crate::batch::sorted::Sorter;
use crate::batch::{Row, Value, pick};
use crate::dvm::operators::Work;
use crate::dvm::state::{Condition, Cursor, Direction, IndexColumn, Layout, State, StateIndex, StoredRow, Test};
use crate::dvm::types::Column;
use std::cell::RefCell;

/// A seek first tries one scan from the row's first sort key, and gives that up if it has to pass
/// more rows than this.
const MOST_SKIPPED: usize = 6;

/// Gathers the operator's delta from the writes that go through it.
pub struct StoredWindow<'a> {
    state: &'a dyn State,
    /// The sort keys, then the tie.
    keys: Vec<ComparedKey>,
    /// The position of the hash, which the tie and `long` follow.
    extras: usize,
    /// The positions of the operator's columns, and of the one that is NULL in rows that are not output.
    columns: Vec<usize>,
    present: Option<usize>,
    output: RefCell<Sorter>,
    /// The fences that have come within the cap.
    pub reached: RefCell<Sorter>,
}

impl<'a> StoredWindow<'a> {
    pub fn new(layout: &Layout, columns: &[Column], work: &Work<'a>) -> Self {
        let (extras, mut keys) = (layout.columns.len(), ComparedKey::all(layout, work.evaluate));
        let tie = IndexColumn { position: extras + 1, descending: false, nulls_first: true };
        keys.push(ComparedKey::new(tie, work.evaluate.comparator(&layout.extras[1].1)));
        Self {
            state: work.state(),
            keys,
            extras,
            columns: layout.positions(columns),
            present: layout.present.as_ref().map(|column| layout.position(column)),
            output: RefCell::new(work.sorter()),
            reached: RefCell::new(work.sorter()),
        }
    }

    pub fn into_output(self) -> Sorter {
        self.output.into_inner()
    }

    /// Equalities with the row on the hash and on its first `count` keys.
    fn prefix(&self, row: &Row, count: usize) -> Vec<Condition<'static>> {
        let positions = [self.extras].into_iter().chain(self.keys[..count].iter().map(|key| key.position));
        positions.enumerate().map(|(column, position)| (column, Test::Equal, row[position].clone())).collect()
    }

    /// The scans for rows that agree with `row` before the key at `level`, and lie beyond it there.
    fn beyond(&self, row: &Row, level: usize, direction: Direction, inclusive: bool) -> Vec<Vec<Condition<'static>>> {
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

    /// The rows from the place of `row` on, or backward from before it.
    fn outward(&self, row: Row, direction: Direction) -> Cursor<'_> {
        let mut rough = self.state.scan(StateIndex::Main, self.beyond(&row, 0, direction, true), direction);
        for _ in 0..MOST_SKIPPED {
            match rough.next() {
                Some(entry)
                    if compare_by(&self.keys, &entry.values, &row).is_lt() == (direction == Direction::Forward) => {}
                first => return Box::new(first.into_iter().chain(rough)),
            }
        }
        let is_inclusive = |level| direction == Direction::Forward && level + 1 == self.keys.len();
        let scans =
            (0..self.keys.len()).rev().flat_map(|level| self.beyond(&row, level, direction, is_inclusive(level)));
        self.state.scan(StateIndex::Main, scans.collect(), direction)
    }

    fn emit(&self, row: &Row, weight: i64) {
        match self.present {
            Some(rank) if row[rank].is_null() => {}
            Some(_) if fence::growth(&row[self.extras + 1]).is_some() => self.reached.borrow_mut().push(row, weight),
            _ => self.output.borrow_mut().push(&pick(row, &self.columns), weight),
        }
    }
}

impl OrderedState for StoredWindow<'_> {
    fn seek(&self, row: &Row, seek: Seek) -> Cursor<'_> {
        let partition = |direction, index| self.state.scan(index, vec![self.prefix(row, 0)], direction);
        // The seek is made only if a row is asked for.
        let outward = |direction| {
            let row = row.clone();
            Box::new(std::iter::once_with(move || self.outward(row, direction)).flatten())
        };
        match seek {
            Seek::First => partition(Direction::Forward, StateIndex::Main),
            Seek::Last => partition(Direction::Backward, StateIndex::Main),
            Seek::Long => partition(Direction::Forward, StateIndex::Long),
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
                self.state.scan(
                    if is_long { StateIndex::Long } else { StateIndex::Main },
                    vec![keys],
                    Direction::Backward,
                )
            }
        }
    }

    fn write(&self, old: Option<&StoredRow>, new: Option<&Row>) {
        self.state.write(old.map(|entry| (entry.address, &entry.values[..])), new.map(Vec::as_slice));
        old.into_iter().for_each(|entry| self.emit(&entry.values, -1));
        new.into_iter().for_each(|row| self.emit(row, 1));
    }

    fn publish(&self) {
        self.state.publish();
    }
}
