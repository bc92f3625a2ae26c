//! A stretch of one partition, read outward from a change and buffered while it is needed.

use super::order::PartitionOrder;
use super::partition::Seek;
use crate::batch::{Row, Value};
use crate::dvm::state::{Cursor, StoredRow};
use std::collections::VecDeque;

/// The partition has to be recomputed.
pub struct GiveUp;

/// The outcome of a step of a walk.
pub type Attempt<T> = Result<T, GiveUp>;

/// Row 0 is the first at or after the change.
pub struct Stretch<'a> {
    rows: VecDeque<StoredRow>,
    first: i64,
    behind: Cursor<'a>,
    ahead: Cursor<'a>,
    bytes: usize,
    budget: usize,
}

fn size(entry: &StoredRow) -> usize {
    entry.values.iter().map(Value::size).sum()
}

impl<'a> Stretch<'a> {
    pub fn around(partition: &'a PartitionOrder, change: &Row) -> Self {
        let (behind, ahead) = (partition.seek(change, Seek::Before), partition.seek(change, Seek::From));
        Self { rows: VecDeque::new(), first: 0, behind, ahead, bytes: 0, budget: partition.budget }
    }

    /// Reads up to the row, and says whether the partition has it.
    pub fn has(&mut self, index: i64) -> Attempt<bool> {
        while !(self.first..self.first + self.rows.len() as i64).contains(&index) {
            let backward = index < self.first;
            let Some(entry) = (if backward { self.behind.next() } else { self.ahead.next() }) else { return Ok(false) };
            self.bytes += size(&entry);
            if self.bytes > self.budget {
                return Err(GiveUp);
            }
            if backward {
                self.rows.push_front(entry);
                self.first -= 1;
            } else {
                self.rows.push_back(entry);
            }
        }
        Ok(true)
    }

    pub fn entry(&self, index: i64) -> &StoredRow {
        &self.rows[(index - self.first) as usize]
    }

    pub fn replace(&mut self, index: i64, values: Row) {
        let entry = &mut self.rows[(index - self.first) as usize];
        self.bytes -= size(entry);
        entry.values = values;
        self.bytes += size(entry);
    }

    pub fn value(&mut self, index: i64, column: usize) -> Attempt<Option<Value<'static>>> {
        Ok(self.has(index)?.then(|| self[index][column].clone()))
    }

    /// Lets go of the rows before `index`. They must not be asked for again.
    pub fn release(&mut self, index: i64) {
        while self.first < index
            && let Some(entry) = self.rows.pop_front()
        {
            self.bytes -= size(&entry);
            self.first += 1;
            self.behind = Box::new(std::iter::from_fn(|| unreachable!("a released row was asked for")));
        }
    }
}

impl std::ops::Index<i64> for Stretch<'_> {
    type Output = Row;

    fn index(&self, index: i64) -> &Row {
        &self.entry(index).values
    }
}
