//! Applies changes to a window's state, and walks forward from each until nothing more differs.

use super::order::PartitionOrder;
use super::partition::{OrderedState, Seek};
use super::stretch::{Attempt, GiveUp, Stretch};
use super::tracker::{Calculation, Tracker};
use crate::batch::{Row, Value};
use crate::dvm::evaluate::Evaluate;
use crate::dvm::logical::window::Window;
use crate::dvm::state::Layout;
use crate::error::{Error, Result};

/// Maintains the partitions of one window.
pub struct PartitionWalker<'a> {
    rows: PartitionOrder<'a>,
    window: &'a Window,
    layout: &'a Layout,
    methods: Vec<Calculation>,
    inputs: usize,
}

impl<'a> std::ops::Deref for PartitionWalker<'a> {
    type Target = PartitionOrder<'a>;

    fn deref(&self) -> &Self::Target {
        &self.rows
    }
}

impl<'a> PartitionWalker<'a> {
    pub fn new(
        window: &'a Window,
        layout: &'a Layout,
        state: &'a dyn OrderedState,
        evaluate: &'a dyn Evaluate,
        budget: usize,
    ) -> Self {
        let calls = window.calls.iter().filter(|_| window.is_incremental());
        Self {
            rows: PartitionOrder::new(window, layout, state, evaluate, budget),
            window,
            layout,
            methods: calls.map(|call| Calculation::new(call, window, layout, evaluate)).collect(),
            inputs: layout.columns.len() - window.calls.len(),
        }
    }

    /// Applies the sorted changes of one partition. Returns whether its values are now right; if
    /// not, the caller recomputes it.
    pub fn maintain(&self, changes: &[(Row, i64)]) -> Result<bool> {
        let partition = &changes[0].0;
        let old_values: Vec<_> = self.methods.iter().map(|method| method.old_value(self, partition)).collect();
        let mut places = Vec::new();
        self.apply(changes, |place| places.push(place))?;
        places.sort_by(|a, b| self.compare_places(a, b));
        let may_be_long = self.window.order.iter().any(|key| !key.column.ty.short);
        let has_long =
            || changes.iter().any(|(row, _)| self.is_long(row)) || self.seek(partition, Seek::Long).next().is_some();
        if !self.window.is_incremental() || may_be_long && has_long() {
            return Ok(false);
        }
        let walked = (|| {
            let constants =
                self.methods.iter().zip(old_values).map(|(method, old)| method.constant(self, changes, old));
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
                    && self.is_long(row) == self.is_long(next)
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
        let mut run = Stretch::around(self, &places[0]);
        let mut index = 0;
        while run.has(index - 1)?
            && (-index < ahead
                || self.methods.iter().any(|method| method.ends_after(self, &places[0], &run[index - 1])))
        {
            index -= 1;
        }
        let require_even =
            |row: &Row| self.methods.iter().all(|method| method.moves_evenly(self, row)).then_some(()).ok_or(GiveUp);
        if run.has(index - 1)? {
            require_even(&run[index - 1])?;
        }
        let cap = self.window.cap.as_ref().map(|(rank, bound)| (self.layout.position(rank), *bound));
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
            self.evaluate.check_for_interrupts();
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
                row[self.inputs..self.layout.columns.len()].fill(Value::Null);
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
