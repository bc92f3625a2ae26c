//! Takes a recursive CTE's changes round its recursive term, a level at a time, until none is left.

use super::plan::Turn;
use super::run::Run;
use crate::batch::pick;
use crate::batch::sorted::Sorter;
use crate::dvm::delta::Delta;
use crate::dvm::logical::tree::{NodeId, Op, OpTree};
use crate::dvm::sql::Select;
use crate::dvm::state::UnstoredRows;
use crate::dvm::types::Column;
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// The part of a plan that one recursive CTE goes round.
pub struct Loop {
    /// The node that keeps the rows, and its columns.
    pub working: NodeId,
    stored: Vec<Column>,
    /// The node that derives them, and its columns in the same order.
    pub terms: NodeId,
    pub derived: Vec<Column>,
    /// The positions among the plan's turns of those that lead from the one to the other.
    turns: Vec<usize>,
    /// Those need only the change of the stored rows, and never query the rows themselves.
    reads_only_changes: bool,
}

impl Loop {
    pub fn of(tree: &OpTree, id: NodeId, turns: &[Turn]) -> Option<Self> {
        let (Op::Recursive(derived), &[working, terms]) = (&tree[id].op, &tree[id].inputs[..]) else { return None };
        let Op::Working { columns, .. } = &tree[working].op else { return None };
        let mut reached = BTreeSet::from([working]);
        let is_within = |position: &usize| {
            let Turn { id, reads, .. } = &turns[*position];
            *id <= terms && reads.iter().any(|input| reached.contains(input)) && reached.insert(*id)
        };
        let within: Vec<_> = (0..turns.len()).filter(is_within).collect();
        let reads_only_changes = within.iter().map(|position| &turns[*position]).all(|Turn { id, reads, .. }| {
            matches!(tree[*id].op, Op::Filter(_) | Op::Map(_) | Op::Union(_) | Op::Join(_))
                && reads.iter().filter(|input| reached.contains(input)).count() == 1
        });
        Some(Self {
            working,
            stored: columns.clone(),
            terms,
            derived: derived.clone(),
            turns: within,
            reads_only_changes,
        })
    }
}

impl Run<'_> {
    /// Fills the empty state of the recursive CTE `id`. While they fit, its rows gather in memory.
    pub(super) fn fill_levels(&mut self, id: NodeId, cycle: &Loop) {
        let first = Select::of(&self.plan.context.planned[&cycle.terms]).select(&cycle.derived).weighted(1);
        let first = self.measure(id, |work| work.sum([first], &cycle.derived));
        let placer = self.plan.layouts()[&cycle.working].placer(self.host.evaluate());
        self.unstored = cycle.reads_only_changes.then(|| (cycle.working, UnstoredRows::new(placer)));
        self.go_round(cycle, first, &mut |_| ());
        self.store_levels();
    }

    fn store_levels(&mut self) {
        if let Some((id, rows)) = self.unstored.take() {
            self.host.with_state(&self.plan.layouts()[&id], &mut |state| rows.store_in(state));
        }
    }

    /// `derived` is the change of the terms while the stored rows were as they had been. Visits each
    /// change of those.
    fn go_round(&mut self, cycle: &Loop, derived: Option<Delta>, visit: &mut dyn FnMut(&Delta)) {
        let (plan, evaluate, mut waiting) = (self.plan, self.host.evaluate(), BTreeMap::<i64, Sorter>::new());
        let mut arrived = vec![(derived, &cycle.derived)];
        loop {
            for (delta, columns) in arrived.drain(..).filter_map(|(delta, columns)| Some((delta?, columns))) {
                let positions = delta.positions(columns);
                delta.rows.each(|row, weight| {
                    let level = waiting.entry(row[positions[0]].word().expect("a level is a bigint"));
                    level.or_insert_with(|| Sorter::new(evaluate.workspace())).push(&pick(row, &positions), weight);
                });
            }
            evaluate.check_for_interrupts();
            let Some((_, rows)) = waiting.pop_first() else { return };
            let (rows, budget) = (rows.finish(), evaluate.workspace().budget);
            if !rows.is_in_memory() || self.unstored.as_ref().is_some_and(|(_, held)| held.size() > budget) {
                self.store_levels();
            }
            let change = self.step(cycle.working, &[Delta::new(rows, &cycle.stored)]);
            arrived.push((self.deferred.take(), &cycle.stored));
            change.iter().for_each(&mut *visit);
            let mut deltas = HashMap::from_iter(change.map(|change| (cycle.working, change)));
            for turn in cycle.turns.iter().map(|position| &plan.turns[*position]) {
                self.take_turn(turn, &mut deltas);
            }
            arrived.push((deltas.remove(&cycle.terms), &cycle.derived));
        }
    }

    /// The sum of all those changes.
    pub(super) fn change_of_levels(&mut self, cycle: &Loop, derived: Option<Delta>) -> Option<Delta> {
        let mut sum = Sorter::new(self.host.evaluate().workspace());
        self.go_round(cycle, derived, &mut |change| {
            let positions = change.positions(&cycle.stored);
            change.rows.each(|row, weight| sum.push(&pick(row, &positions), weight));
        });
        Delta::new(sum.finish(), &cycle.stored)
    }
}
