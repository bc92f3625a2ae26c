//! Takes a plan through one refresh: operator by operator from the changes, or state by state afresh.

use super::plan::{Plan, Turn};
use crate::batch::{Value, pick};
use crate::dvm::delta::Delta;
use crate::dvm::evaluate::Evaluate;
use crate::dvm::inputs::{Inputs, Measured, Measurements};
use crate::dvm::logical::tree::NodeId;
use crate::dvm::operators::Work;
use crate::dvm::state::{Counts, Layout, State, UnstoredRows};
use std::collections::HashMap;
use std::time::Instant;

/// Where a plan runs: in the server, or in memory.
pub trait Host {
    fn inputs(&self) -> &dyn Inputs;
    fn evaluate(&self) -> &dyn Evaluate;
    /// Lends a state. What `work` writes is published afterwards.
    fn with_state(&self, layout: &Layout, work: &mut dyn FnMut(&dyn State));
    /// Empties a state, and has `fill` fill it. `rows` estimates how many that will be.
    fn refill(&self, layout: &Layout, rows: &dyn Fn() -> f64, fill: &mut dyn FnMut());
    /// What the stream table has taken through `ResultRows::offer`.
    fn taken(&self) -> Counts;
    /// The pages that have been found in memory, and those that have had to be read.
    fn buffer_usage(&self) -> [u64; 2];
}

/// One refresh of a plan.
pub struct Run<'a> {
    pub(super) plan: &'a Plan,
    pub(super) host: &'a dyn Host,
    /// What the last operator has put off.
    pub(super) deferred: Option<Delta>,
    pub measurements: Measurements,
    /// Why a part had to be computed afresh.
    pub recomputed: Option<String>,
    /// The last operator's rows, if its fill has given them.
    filled: Option<Delta>,
    /// What stands in for a node's state, while a recursion is filled.
    pub(super) unstored: Option<(NodeId, UnstoredRows<'a>)>,
}

/// Is given each row of a change of the result, with its weight.
type Visit<'a> = &'a mut dyn FnMut(&[Value], i64);

impl<'a> Run<'a> {
    pub fn new(plan: &'a Plan, host: &'a dyn Host) -> Self {
        Self {
            plan,
            host,
            deferred: None,
            measurements: Measurements::new(),
            recomputed: None,
            filled: None,
            unstored: None,
        }
    }

    /// Brings the states up to date, and visits the change of the result.
    pub fn differential(&mut self, visit: Visit) {
        let (plan, mut deltas) = (self.plan, HashMap::<NodeId, Delta>::new());
        for turn in &plan.turns {
            self.take_turn(turn, &mut deltas);
        }
        let (Counts { inserted, updated, deleted }, root) = (self.host.taken(), plan.context.root);
        for id in [plan.context.tree[root].inputs[0], root] {
            self.measurements.entry(id.0).or_default().rows += inserted + 2 * updated + deleted;
        }
        self.visit_result(deltas.remove(&root), visit);
    }

    /// Whether the changes of these scans all cancel out, or fail their first filters. It reads and
    /// writes nothing else.
    pub fn ignores(&mut self, mut scans: impl Iterator<Item = NodeId>) -> bool {
        scans.all(|id| !self.plan.layouts().contains_key(&id) && self.step(id, &[]).is_none())
    }

    pub(super) fn take_turn(&mut self, turn: &Turn, deltas: &mut HashMap<NodeId, Delta>) {
        let mut changes: Vec<_> = turn.reads.iter().map(|input| deltas.get(input).cloned()).collect();
        turn.releases.iter().for_each(|input| _ = deltas.remove(input));
        if let Some(cycle) = self.plan.loops.get(&turn.id) {
            changes[0] = self.change_of_levels(cycle, changes[0].take());
        }
        if changes.is_empty() || changes.iter().any(Option::is_some) {
            deltas.extend(self.step(turn.id, &changes).map(|delta| (turn.id, delta)));
        }
    }

    pub(super) fn step(&mut self, id: NodeId, changes: &[Option<Delta>]) -> Option<Delta> {
        let operator = &self.plan.operators[&id];
        if operator.layout().is_some()
            && !changes.is_empty()
            && let Some(what) = operator.describe().without_rule
        {
            self.recomputed = Some(format!("there is no delta rule for {what}"));
        }
        self.measure(id, |work| {
            let delta = operator.step(changes, work);
            work.measured.rows = delta.as_ref().map_or(0, |delta| delta.rows.count).max(work.measured.rows);
            delta
        })
    }

    fn visit_result(&self, delta: Option<Delta>, visit: Visit) {
        if let Some(delta) = delta {
            let positions = delta.positions(&self.plan.context.result);
            delta.rows.each(|row, weight| visit(&pick(row, &positions), weight));
        }
    }

    /// Fills all states again.
    pub fn fill(&mut self) {
        let (plan, host) = (self.plan, self.host);
        for &id in plan.operators.keys() {
            // Until now its rows have been left out, so that all that the terms give is the first level.
            if let Some(cycle) = plan.loops.get(&id) {
                host.refill(&plan.layouts()[&cycle.working], &|| f64::INFINITY, &mut || self.fill_levels(id, cycle));
            }
            let Some(layout) = plan.layouts().get(&id) else { continue };
            let estimate = || host.inputs().estimate(&plan.context.definition(id).only([]));
            host.refill(layout, &estimate, &mut || {
                self.filled = self.measure(id, |work| {
                    let filled = plan.operators[&id].fill(work);
                    work.measured.rows = filled.rows;
                    filled.output
                });
            });
        }
    }

    /// Visits all rows of the result, after `fill`.
    pub fn all_rows(&mut self, visit: &mut dyn FnMut(&[Value])) {
        let (plan, host, root) = (self.plan, self.host, self.plan.context.root);
        if plan.result_key().is_none() {
            return self.measure(root, |_| host.inputs().query_in_bulk(&plan.rows(), visit));
        }
        let rows = self.filled.take().and_then(|rows| self.step(root, &[Some(rows)]));
        self.visit_result(rows, &mut |row, copies| (0..copies).for_each(|_| visit(row)));
    }

    /// Gives an operator its turn.
    pub(super) fn measure<T>(&mut self, id: NodeId, turn: impl FnOnce(&mut Work) -> T) -> T {
        let (host, start, before) = (self.host, Instant::now(), self.host.buffer_usage());
        let (mut turn, mut outcome) = (Some(turn), None);
        let mut run = |state: Option<&dyn State>| {
            let mut work = Work::new(host.inputs(), host.evaluate(), state);
            outcome = turn.take().map(|turn| (turn(&mut work), work.measured, work.absorbed, work.deferred));
        };
        match (self.plan.layouts().get(&id), &self.unstored) {
            (_, Some((holder, rows))) if *holder == id => run(Some(rows)),
            (Some(layout), _) => host.with_state(layout, &mut |state| run(Some(state))),
            (None, _) => run(None),
        }
        let (result, measured, absorbed, deferred) = outcome.expect("the host lends the state");
        self.deferred = deferred;
        let (ms, after) = (start.elapsed().as_secs_f64() * 1000.0, host.buffer_usage());
        let (buffer_hits, buffer_misses) = (after[0] - before[0], after[1] - before[1]);
        self.measurements.entry(id.0).or_default().add(Measured { ms, buffer_hits, buffer_misses, ..measured });
        absorbed.into_iter().for_each(|(node, rows)| self.measurements.entry(node.0).or_default().rows = rows);
        result
    }
}
