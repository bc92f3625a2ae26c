//! Runs the terms of a join's delta, step by step.
//!
//! A large delta that a statement looks up in a source is fed in slices, sorted by the key. While slices
//! find their pages in memory they grow, so that a warm cache pays for only a few.

use super::index_join::{Change, IndexJoin};
use super::prefetch::Prefetcher;
use super::routines::workspace;
use super::slice::Slice;
use super::statements::{Binding, Held, Portion};
use crate::batch::sorted::Sorter;
use crate::dvm::inputs::{Lookup, Measured, Step, Term};
use crate::pg::lock::Lock;
use crate::pg::{IndexScan, Relation, Snapshot, session};
use std::rc::Rc;

const SLICE_ROWS: u64 = 1024;

/// A term whose queries are text, and whose deltas are a binding's.
pub type PrintedTerm = Term<usize, String>;
pub type PrintedStep = Step<usize, String>;

/// Runs the terms of one join.
pub struct TermRunner<'a> {
    pub binding: Binding,
    snapshot: &'a Snapshot,
    pub measured: &'a mut Measured,
    changes: Vec<Rc<Change>>,
}

/// The position in the previous rows by which a step wants them sorted.
fn leading(step: &PrintedStep) -> usize {
    step.key_join.as_ref().map_or(0, |join| join.keys[0].0)
}

impl<'a> TermRunner<'a> {
    pub fn new(binding: Binding, snapshot: &'a Snapshot, measured: &'a mut Measured) -> Self {
        Self { binding, snapshot, measured, changes: Vec::new() }
    }

    pub fn start_of(&self, term: &PrintedTerm) -> Rc<Held> {
        self.binding.deltas[term.start].1.clone()
    }

    pub fn add_term(&mut self, sum: &mut Sorter, term: &PrintedTerm, mut previous: Rc<Held>) {
        if let position @ 1.. = leading(&term.steps[0]) {
            previous = Held::new(previous.rows.by(position).into(), previous.types.clone());
        }
        let mut lookup = term.lookup.as_ref();
        for (step, next) in term.steps.iter().zip(&term.steps[1..]) {
            let mut rows = Sorter::by(leading(next), workspace());
            self.add_step(&mut rows, step, &previous, lookup.take());
            let rows = rows.finish();
            self.measured.note_memory(rows.peak);
            let Some(next) = Held::unless_empty(rows, step.types.clone()) else { return };
            previous = next;
        }
        self.add_step(sum, term.steps.last().expect("a term has steps"), &previous, lookup);
    }

    fn add_step(&mut self, sum: &mut Sorter, step: &PrintedStep, previous: &Held, lookup: Option<&Lookup>) {
        let Some((keys, join)) = step.key_join.as_ref().and_then(|keys| Some((keys, IndexJoin::new(keys, previous)?)))
        else {
            return self.add_statements(sum, step, previous, lookup);
        };
        let change = step.change.as_ref().and_then(|(delta, positions)| {
            Some((Change::of(keys, &self.binding.deltas[*delta].1.rows, positions, &mut self.changes)?, &positions[..]))
        });
        let change = change.as_ref().map(|(change, positions)| (&**change, *positions));
        self.measured.prefetched += join.run(&previous.rows, change, sum, self.snapshot);
        if change.is_none() {
            step.queries[1..].iter().for_each(|query| self.binding.add_to(sum, query, previous.whole()));
        }
    }

    fn add_statements(&mut self, sum: &mut Sorter, step: &PrintedStep, previous: &Held, lookup: Option<&Lookup>) {
        let limits = [("join_collapse_limit", "8"), ("from_collapse_limit", "8")];
        session::with_settings(limits.into_iter().filter(|_| step.is_ordered), || {
            let mut rest = &step.queries[1..];
            match lookup.filter(|_| self.can_slice(&step.queries[0], previous)) {
                Some(lookup) => self.add_slices(sum, step, previous, lookup),
                None if previous.rows.is_in_memory() => {
                    let mut all = Slice::new(step, previous);
                    previous.rows.blocks(|items| items.iter().for_each(|item| _ = all.push(item)));
                    all.join(&self.binding, sum);
                }
                None => rest = &step.queries,
            }
            rest.iter().for_each(|query| self.binding.add_to(sum, query, previous.whole()));
        });
    }

    /// Whether the query costs in proportion to the delta, as it does if it scans no table.
    fn can_slice(&self, query: &str, delta: &Held) -> bool {
        let contents = delta.empty_like();
        let cost = |rows| {
            self.binding.with_statement(query, Some(Portion { of: delta, rows, contents: &contents }), |plan, named| {
                plan.estimate(named).1 / rows as f64
            })
        };
        crate::settings::switches().cost_based_planning
            && delta.rows.count >= 4 * SLICE_ROWS
            && cost(SLICE_ROWS) < 4.0 * cost(delta.rows.count)
    }

    fn add_slices(&mut self, sum: &mut Sorter, step: &PrintedStep, delta: &Held, lookup: &Lookup) {
        let table = Relation::open(lookup.table, Lock::AccessShare);
        let number =
            table.attributes().into_iter().find(|column| column.name == lookup.attribute).map(|column| column.number);
        let index = table
            .indexes()
            .into_iter()
            .find(|index| table.has_storage() && index.is_btree && Some(index.keys[0]) == number);
        let mut scan = index.map(|index| IndexScan::new(&table, index.oid, self.snapshot));
        let sorted = (lookup.position != leading(step)).then(|| delta.rows.by(lookup.position));
        let (mut slice, mut left, budget) = (Slice::new(step, delta), delta.rows.count, session::work_memory());
        let (mut wanted, mut prefetcher) = (SLICE_ROWS, Prefetcher::new());
        sorted.as_ref().unwrap_or(&*delta.rows).blocks(|items| {
            for item in items {
                let is_new = slice.push(item);
                if let Some(scan) = scan.as_mut().filter(|_| prefetcher.is_on && is_new) {
                    prefetcher.ask(&table, scan, &[item.values().nth(lookup.position).expect("the delta has the key")]);
                }
            }
            left -= items.len() as u64;
            if slice.rows >= wanted || slice.size() > budget || left == 0 {
                let rows = slice.rows;
                slice.join(&self.binding, sum);
                prefetcher.end_slice(rows);
                wanted = if prefetcher.is_congested { SLICE_ROWS } else { wanted.saturating_mul(4) };
            }
        });
        self.measured.prefetched += prefetcher.pages;
    }
}
