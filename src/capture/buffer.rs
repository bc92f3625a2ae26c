//! A transaction's captured rows that are not yet in the log, across savepoints.
//!
//! Subtransactions are numbered as they begin, so the abort of one undoes exactly the rows captured
//! under its number or a higher one. It also undoes log rows written meanwhile, which may hold
//! older rows. Those are kept here until that can no longer happen.

use super::columns::Captured;
use crate::batch::{BatchBuilder, Value};
use crate::pg::Oid;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

/// The changes of one relation that have yet to be logged.
#[derive(Clone)]
pub struct Buffer {
    pub captured: Rc<Captured>,
    pub builder: BatchBuilder,
    /// The stream tables that have had these rows already.
    pub applied: Vec<i64>,
    /// Each subtransaction with the first row of a run that it captured.
    runs: Vec<(u32, usize)>,
}

impl Buffer {
    fn new(captured: &Rc<Captured>) -> Self {
        Self {
            captured: captured.clone(),
            builder: BatchBuilder::new(captured.kinds.iter().copied()),
            applied: Vec::new(),
            runs: Vec::new(),
        }
    }

    /// Keeps the rows from before the subtransaction began. Returns whether there are any.
    fn keep_before(&mut self, subtransaction: u32) -> bool {
        if let Some(position) = self.runs.iter().position(|(id, _)| *id >= subtransaction) {
            self.builder.truncate(self.runs[position].1);
            self.runs.truncate(position);
        }
        !self.builder.is_empty()
    }
}

/// All of a transaction's buffers.
#[derive(Default)]
pub struct Buffers {
    open: BTreeMap<Oid, Buffer>,
    closed: Vec<Buffer>,
    /// Each with the subtransaction whose abort would take it out of the log.
    at_risk: Vec<(u32, Buffer)>,
}

impl Buffers {
    /// The old row and the new go into one batch, which stores a large value that they share only once.
    /// Returns whether there are batches to write.
    #[inline]
    pub fn push(&mut self, captured: &Rc<Captured>, [old, new]: [Option<&[Value]>; 2], subtransaction: u32) -> bool {
        let buffer = self.open.entry(captured.relation).or_insert_with(|| Buffer::new(captured));
        if !Rc::ptr_eq(&buffer.captured, captured) || !buffer.applied.is_empty() {
            self.closed.push(std::mem::replace(buffer, Buffer::new(captured)));
        }
        if buffer.runs.last().is_none_or(|(last, _)| *last != subtransaction) {
            buffer.runs.push((subtransaction, buffer.builder.len()));
        }
        old.into_iter().for_each(|row| buffer.builder.push(row, -1));
        new.into_iter().for_each(|row| buffer.builder.push(row, 1));
        if buffer.builder.is_full_at(captured.batch_rows.get()) {
            self.closed.extend(self.open.remove(&captured.relation));
        }
        !self.closed.is_empty()
    }

    /// Those of one relation.
    pub fn of(&self, relation: Oid) -> impl Iterator<Item = &Buffer> {
        self.closed.iter().filter(move |buffer| buffer.captured.relation == relation).chain(self.open.get(&relation))
    }

    pub fn note_applied(&mut self, ids: &BTreeSet<i64>) {
        for buffer in self.open.values_mut().chain(&mut self.closed) {
            buffer.applied.extend(buffer.captured.immediate.keys().filter(|id| ids.contains(id)));
        }
    }

    pub fn close_all(&mut self) {
        self.closed.extend(std::mem::take(&mut self.open).into_values());
    }

    /// A batch that the caller is about to write from within `subtransaction`.
    pub fn next_closed(&mut self, subtransaction: u32) -> Option<Buffer> {
        let buffer = self.closed.pop()?;
        if buffer.runs.first().is_some_and(|(first, _)| *first < subtransaction) {
            let mut older = buffer.clone();
            older.keep_before(subtransaction);
            self.at_risk.push((subtransaction, older));
        }
        Some(buffer)
    }

    pub fn commit(&mut self, subtransaction: u32, parent: u32) {
        self.at_risk.retain_mut(|(writer, buffer)| {
            *writer < subtransaction || {
                *writer = parent;
                buffer.keep_before(parent)
            }
        });
    }

    pub fn abort(&mut self, subtransaction: u32) {
        self.closed
            .extend(self.at_risk.extract_if(.., |(writer, _)| *writer >= subtransaction).map(|(_, buffer)| buffer));
        self.closed.retain_mut(|buffer| buffer.keep_before(subtransaction));
        self.open.retain(|_, buffer| buffer.keep_before(subtransaction));
    }
}
