//! Takes a recursive CTE's changes round its recursive term, a level at a time, until none is left.

use super::plan::Turn;
use super::run::Run;
use crate::batch::pick;
use crate::batch::sorted::Sorter;
use crate::dvm::delta::Delta;
use crate::dvm::logical::tree::{NodeId, Op, OpTree};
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
        let turns = (0..turns.len()).filter(is_within).collect();
        Some(Self { working, stored: columns.clone(), terms, derived: derived.clone(), turns })
    }
}

impl Run<'_> {
    /// `derived` is the change of the terms while the stored rows were as they had been. Visits each
    /// change of those.
    pub(super) fn go_round(&mut self, cycle: &Loop, derived: Option<Delta>, visit: &mut dyn FnMut(&Delta)) {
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
            let change = self.step(cycle.working, &[Delta::new(rows.finish(), &cycle.stored)]);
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
