//! Runs the terms of a join's delta, step by step, with congestion control.
//!
//! A large delta that looks rows up in a source is fed in slices, sorted by the key. While slices
//! find their pages in memory they grow, so that a warm cache pays for only a few. When one misses
//! often, the pages of the next are asked for before it runs, and those reads overlap.

use super::routines::workspace;
use super::slice::Slice;
use super::statements::{Binding, Held, Portion};
use crate::batch::sorted::{Item, Sorter};
use crate::dvm::inputs::{Lookup, Measured, Step, Term};
use crate::pg::lock::Lock;
use crate::pg::{IndexScan, Relation, Snapshot, Test, session};
use std::rc::Rc;

const SLICE_ROWS: u64 = 1024;
/// A slice is congested if it misses a buffer for more than this share of its rows.
const CONGESTED: f64 = 0.05;

/// A term whose queries are text, and whose delta is one of a binding's.
pub type PrintedTerm = Term<usize, String>;

/// Runs the terms of one join.
pub struct TermRunner<'a> {
    pub binding: Binding,
    pub snapshot: &'a Snapshot,
    pub measured: &'a mut Measured,
}

impl TermRunner<'_> {
    pub fn start_of(&self, term: &PrintedTerm) -> Rc<Held> {
        self.binding.deltas[term.start].1.clone()
    }

    pub fn add_term(&mut self, sum: &mut Sorter, term: &PrintedTerm, mut previous: Rc<Held>) {
        let (last, earlier) = term.steps.split_last().expect("a term has steps");
        let mut lookup = term.lookup.as_ref();
        for step in earlier {
            let mut rows = Sorter::new(workspace());
            self.add_step(&mut rows, step, &previous, lookup.take());
            let rows = rows.finish();
            self.measured.note_memory(rows.peak);
            let Some(next) = Held::unless_empty(rows, step.types.clone()) else { return };
            previous = next;
        }
        self.add_step(sum, last, &previous, lookup);
    }

    fn add_step(&mut self, sum: &mut Sorter, step: &Step<String>, previous: &Held, lookup: Option<&Lookup>) {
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

    fn add_slices(&mut self, sum: &mut Sorter, step: &Step<String>, delta: &Held, lookup: &Lookup) {
        let table = Relation::open(lookup.table, Lock::AccessShare);
        let number =
            table.attributes().into_iter().find(|column| column.name == lookup.attribute).map(|column| column.number);
        let index = table
            .indexes()
            .into_iter()
            .find(|index| table.has_storage() && index.is_btree && Some(index.keys[0]) == number);
        let mut scan = index.map(|index| IndexScan::new(&table, index.oid, self.snapshot));
        let sorted = (lookup.position > 0).then(|| {
            let mut sorted = Sorter::new(workspace());
            let key = |item: &Item| item.values().nth(lookup.position).and_then(|value| value.word()).unwrap_or(0);
            delta.rows.blocks(|items| {
                items.iter().for_each(|item| sorted.push_item(Item { place: (key(item), item.place.1), ..*item }))
            });
            sorted.finish()
        });
        let (mut slice, mut left, budget) = (Slice::new(step, delta), delta.rows.count, session::work_memory());
        let (mut wanted, mut is_congested, mut prefetched) = (SLICE_ROWS, false, 0);
        sorted.as_ref().unwrap_or(&*delta.rows).blocks(|items| {
            for item in items {
                let is_new = slice.push(item);
                if let Some(scan) = scan.as_mut().filter(|_| is_congested && is_new) {
                    scan.seek(&[(0, Test::Equal, item.values().nth(lookup.position).expect("the delta has the key"))]);
                    prefetched += std::iter::from_fn(|| scan.next_address())
                        .take(16)
                        .filter(|address| table.prefetch(*address))
                        .count();
                }
            }
            left -= items.len() as u64;
            if slice.rows >= wanted || slice.size() > budget || left == 0 {
                let (rows, [_, before]) = (slice.rows, session::buffer_usage());
                slice.join(&self.binding, sum);
                is_congested = (session::buffer_usage()[1] - before) as f64 > CONGESTED * rows as f64;
                wanted = if is_congested { SLICE_ROWS } else { wanted.saturating_mul(4) };
            }
        });
        self.measured.prefetched += prefetched as u64;
    }
}
