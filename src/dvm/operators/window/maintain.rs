//! Applies changes to a window's state, and walks forward from each until nothing more differs.

use super::Window;
use super::run::{Attempt, GiveUp, Run};
use super::tracker::{Method, Tracker};
use crate::batch::{Row, Value};
use crate::dvm::operators::{Comparator, Server, compare_nullable};
use crate::dvm::plan::Stage;
use crate::error::{Error, Result};
use std::cmp::Ordering;

/// The bits of a tie that hold the row's hash.
pub const TIE_HASH: i64 = -1 << 32;

/// A row of the state: the input's columns, the window values, `hash`, `tie` and `long`.
#[derive(Clone, Debug)]
pub struct Entry {
    pub address: u64,
    pub values: Row,
}

pub type Cursor<'a> = Box<dyn Iterator<Item = Entry> + 'a>;

/// Where a scan of a row's partition starts, and which way it goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seek {
    First,
    /// Backward.
    Last,
    /// At the row's place or after it.
    From,
    /// Backward, from before the row's place.
    Before,
    /// Backward, only the rows that differ from it in nothing but their copy number.
    Copies,
    /// Only the rows whose sort keys are too long for the index.
    Long,
}

pub trait OrderedState {
    /// Gives the rows of every partition that has the row's hash.
    fn seek(&self, row: &Row, seek: Seek) -> Cursor<'_>;
    /// Inserts, updates or deletes. Scans see it only after `publish`.
    fn write(&self, old: Option<&Entry>, new: Option<&Row>);
    fn publish(&self);
}

pub(super) struct Key {
    pub position: usize,
    compare: Comparator,
    pub descending: bool,
    pub nulls_first: bool,
}

pub struct WindowOperator<'a> {
    state: &'a dyn OrderedState,
    pub(super) server: &'a dyn Server,
    window: &'a Window,
    stage: &'a Stage,
    partition: Vec<(usize, Comparator)>,
    pub(super) order: Vec<Key>,
    methods: Vec<Method>,
    inputs: usize,
    /// The bytes of rows that a walk may buffer.
    pub(super) budget: usize,
}

impl<'a> WindowOperator<'a> {
    pub fn new(
        window: &'a Window,
        stage: &'a Stage,
        state: &'a dyn OrderedState,
        server: &'a dyn Server,
        budget: usize,
    ) -> Self {
        let partition = window.partition.iter().filter(|column| column.ty.sortable);
        let order = window.indexed_order().iter().map(|key| Key {
            position: stage.position(&key.column),
            compare: server.comparator(&key.column.ty),
            descending: key.descending,
            nulls_first: key.nulls_first,
        });
        let calls = window.calls.iter().filter(|_| window.is_incremental());
        Self {
            state,
            server,
            window,
            stage,
            partition: partition.map(|column| (stage.position(column), server.comparator(&column.ty))).collect(),
            order: order.collect(),
            methods: calls.map(|call| Method::new(call, window, stage, server)).collect(),
            inputs: stage.columns.len() - window.calls.len(),
            budget,
        }
    }

    fn extra(&self, row: &Row, offset: usize) -> i64 {
        row[self.stage.columns.len() + offset].word().unwrap_or(0)
    }

    pub fn hash(&self, row: &Row) -> i64 {
        self.extra(row, 0)
    }

    fn tie(&self, row: &Row) -> i64 {
        self.extra(row, 1)
    }

    pub(super) fn set_tie(&self, row: &mut Row, tie: i64) {
        row[self.stage.columns.len() + 1] = Value::Word(tie);
    }

    pub fn compare_partitions(&self, a: &Row, b: &Row) -> Ordering {
        let mut keys =
            self.partition.iter().map(|(position, compare)| compare_nullable(compare, &a[*position], &b[*position]));
        self.hash(a).cmp(&self.hash(b)).then_with(|| keys.find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal))
    }

    pub(super) fn compare_keys(&self, a: &Row, b: &Row) -> Ordering {
        let mut keys = self.order.iter().map(|key| {
            let (a, b) = (&a[key.position], &b[key.position]);
            let reversed = if a.is_null() || b.is_null() { key.nulls_first } else { key.descending };
            if reversed { compare_nullable(&key.compare, b, a) } else { compare_nullable(&key.compare, a, b) }
        });
        keys.find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal)
    }

    pub(super) fn compare_places(&self, a: &Row, b: &Row) -> Ordering {
        self.compare_keys(a, b).then_with(|| self.tie(a).cmp(&self.tie(b)))
    }

    /// Puts changes in the order that `maintain` takes, a deletion before its insertion.
    pub fn sort(&self, changes: &mut [(Row, i64)]) {
        changes.sort_unstable_by(|(a, a_weight), (b, b_weight)| {
            self.compare_partitions(a, b).then_with(|| self.compare_places(a, b)).then(a_weight.cmp(b_weight))
        });
    }

    pub(super) fn seek(&self, row: &Row, seek: Seek) -> Cursor<'_> {
        // An index scan that is asked again after its end starts over.
        let rows = self.state.seek(row, seek).fuse();
        let row = row.clone();
        Box::new(rows.filter(move |entry| self.compare_partitions(&entry.values, &row).is_eq()))
    }

    /// Applies the sorted changes of one partition. Returns whether its values are now right; if
    /// not, the caller recomputes it.
    pub fn maintain(&self, changes: &[(Row, i64)]) -> Result<bool> {
        let partition = &changes[0].0;
        let witnesses: Vec<_> = self.methods.iter().map(|method| method.witness(self, partition)).collect();
        let mut places = Vec::new();
        self.apply(changes, |place| places.push(place))?;
        places.sort_by(|a, b| self.compare_places(a, b));
        let may_be_long = self.window.order.iter().any(|key| !key.column.ty.short);
        let has_long = || {
            changes.iter().any(|(row, _)| self.extra(row, 2) != 0) || self.seek(partition, Seek::Long).next().is_some()
        };
        if !self.window.is_incremental() || may_be_long && has_long() {
            return Ok(false);
        }
        let walked = (|| {
            let constants = self.methods.iter().zip(witnesses).map(|(method, old)| method.constant(self, changes, old));
            let constants = constants.collect::<Attempt<Vec<_>>>()?;
            let mut rest = &places[..];
            while !rest.is_empty() {
                let done = self.walk(rest, &constants);
                self.state.publish();
                rest = &rest[done?..];
            }
            Ok::<_, GiveUp>(())
        })();
        Ok(walked.is_ok())
    }

    /// Inserts and deletes rows, leaving their window values as they are or NULL. Reports each
    /// place that changed.
    pub fn apply(&self, changes: &[(Row, i64)], mut changed: impl FnMut(Row)) -> Result<()> {
        let mut changes = changes.iter().peekable();
        while let Some((row, weight)) = changes.next() {
            let same_place = |(next, next_weight): &&(Row, i64)| {
                (*weight, *next_weight) == (-1, 1)
                    && self.compare_partitions(row, next).is_eq()
                    && self.compare_places(row, next).is_eq()
                    && self.extra(row, 2) == self.extra(next, 2)
            };
            let successor = changes.next_if(same_place).map(|(next, _)| next);
            match *weight {
                copies @ 1.. => self.insert(row, copies, &mut changed),
                copies => self.remove(row, -copies, successor, &mut changed)?,
            }
            // Only a change at the same place needs to see this one. The server would keep a
            // combined command id in memory for each row that was published alone and then updated.
            if changes.peek().is_none_or(|(next, _)| self.compare_places(row, next).is_eq()) {
                self.state.publish();
            }
        }
        Ok(())
    }

    fn insert(&self, row: &Row, copies: i64, changed: &mut impl FnMut(Row)) {
        let first = self.seek(row, Seek::Copies).next().map_or(self.tie(row), |last| self.tie(&last.values) + 1);
        for tie in first..first + copies {
            let mut row = row.clone();
            self.set_tie(&mut row, tie);
            self.state.write(None, Some(&row));
            changed(row);
        }
    }

    /// One scan finds all the copies. A scan for each would pass those deleted before it again.
    fn remove(&self, row: &Row, copies: i64, successor: Option<&Row>, changed: &mut impl FnMut(Row)) -> Result<()> {
        let mut found = self.seek(row, Seek::Copies).filter(|entry| entry.values[..self.inputs] == row[..self.inputs]);
        for _ in 0..copies {
            let entry = found.next().ok_or_else(|| Error::damaged("the state of a window"))?;
            let new = successor.map(|new| [&new[..self.inputs], &entry.values[self.inputs..]].concat());
            self.state.write(Some(&entry), new.as_ref());
            changed(entry.values);
        }
        Ok(())
    }

    /// Recomputes from before the first place until the stored values hold again. Returns how many
    /// of the places that took care of.
    fn walk(&self, places: &[Row], constants: &[Value<'static>]) -> Attempt<usize> {
        let [behind, ahead] =
            [0, 1].map(|side| self.methods.iter().map(|method| method.reach[side]).max().unwrap_or(0));
        let mut run = Run::around(self, &places[0]);
        let mut index = 0;
        while run.has(index - 1)?
            && (-index < ahead
                || self.methods.iter().any(|method| method.ends_after(self, &places[0], &run[index - 1])))
        {
            index -= 1;
        }
        let require_even =
            |row: &Row| self.methods.iter().all(|own| own.moves_evenly(self, row)).then_some(()).ok_or(GiveUp);
        if run.has(index - 1)? {
            require_even(&run[index - 1])?;
        }
        let cap = self.window.cap.as_ref().map(|(rank, bound)| (self.stage.position(rank), *bound));
        let is_beyond = |row: &Row| cap.is_some_and(|(rank, bound)| row[rank].word().is_none_or(|rank| rank > bound));
        if run.has(index - 1)? && is_beyond(&run[index - 1]) {
            return Ok(places.len());
        }
        let trackers = self
            .methods
            .iter()
            .zip(constants)
            .map(|(method, constant)| Tracker::new(self, method, constant, &mut run, index));
        let mut trackers = trackers.collect::<Attempt<Vec<_>>>()?;
        // The places passed, and the rows since the last of them.
        let (mut passed, mut since, mut beyond) = (0, 0, false);
        while run.has(index)? {
            self.server.check_for_interrupts();
            require_even(&run[index])?;
            since += 1;
            while let Some(ordering) =
                places.get(passed).map(|place| self.compare_places(place, &run[index])).filter(|o| o.is_le())
            {
                (passed, since) = (passed + 1, i64::from(ordering.is_lt()));
            }
            let mut row = run[index].clone();
            let mut settled = passed > 0 && since > behind;
            for tracker in trackers.iter_mut().filter(|_| !beyond) {
                settled &= tracker.advance(&mut run, index, &mut row)?;
            }
            beyond = beyond || is_beyond(&row);
            if beyond {
                if since > 0 && passed > 0 && is_beyond(&run[index]) {
                    return Ok(places.len());
                }
                row[self.inputs..self.stage.columns.len()].fill(Value::Null);
            }
            if row != run[index] {
                self.state.write(Some(run.entry(index)), Some(&row));
                run.replace(index, row);
            }
            if settled
                && !beyond
                && self.methods.iter().all(|method| method.has_passed(self, &places[passed - 1], &run[index]))
            {
                return Ok(passed);
            }
            let needed = trackers.iter().filter(|_| !beyond).filter_map(Tracker::first_needed).min();
            run.release(needed.unwrap_or(index).min(index - behind) - 1);
            index += 1;
        }
        Ok(places.len())
    }
}

#[cfg(test)]
mod tests;
