//! Takes a plan through one refresh: operator by operator from the changes, or stage by stage afresh.

use super::apply::{Pairing, Sink, apply};
use super::compile::Compiled;
use super::engine::Engine;
use super::locate::{Finder, Placer};
use super::pending::Pending;
use super::result::Change;
use super::rows::Sorter;
use super::storage::StateTable;
use crate::batch::{Value, pick};
use crate::catalog::{self, Counts};
use crate::dvm::delta::{Delta, Rules};
use crate::dvm::explain::{Measured, Measurements, Switches};
use crate::dvm::operators::kernel::Page;
use crate::dvm::plan::{Plan, Stage, StageKind};
use crate::dvm::sql::list;
use crate::dvm::tree::{Afresh, NodeId, Op, Scan};
use crate::pg::spi::{self, Options, Statement};
use crate::pg::{Snapshot, Writer, relation, session};
use std::cell::LazyCell;
use std::collections::HashMap;
use std::time::Instant;

/// The planner takes a delta's lookups for random reads, though they come in key order, and
/// underrates hashing a whole table. These tilt it toward lookups, and let it search far for them.
pub const DELTA_SETTINGS: [(&str, &str); 4] = [
    ("random_page_cost", "1.1"),
    ("cpu_tuple_cost", "0.1"),
    ("join_collapse_limit", "13"),
    ("from_collapse_limit", "13"),
];

/// A state table with more pages than this is truncated, not emptied row by row.
const MANY_PAGES: u32 = 64;

pub struct Run<'a> {
    pub compiled: &'a Compiled,
    pub plan: &'a Plan,
    pub switches: Switches,
    pub snapshot: &'a Snapshot,
    pub pending: &'a Pending<'a>,
    pub engine: Engine<'a>,
    pub deltas: HashMap<NodeId, Delta>,
    pub measurements: Measurements,
    /// Why a stage had to be run afresh.
    pub afresh: Option<String>,
    /// The rows of the stream table that an operator has written itself.
    pub written: Counts,
}

impl<'a> Run<'a> {
    pub fn new(compiled: &'a Compiled, plan: &'a Plan, pending: &'a Pending, snapshot: &'a Snapshot) -> Self {
        let (engine, switches) = (Engine::new(&compiled.statements, snapshot), crate::settings::switches());
        Self {
            compiled,
            plan,
            switches,
            snapshot,
            pending,
            engine,
            deltas: HashMap::new(),
            measurements: Measurements::new(),
            afresh: None,
            written: Counts::default(),
        }
    }

    /// Brings the stages up to date, and returns the change of the result.
    pub fn differential(&mut self) -> Change<'a> {
        let (plan, order) = (self.plan, self.plan.tree.reachable(self.plan.root));
        let last_uses = self.last_uses(&order);
        for id in order.into_iter().filter(|id| plan.has_delta(*id) && last_uses.contains_key(id)) {
            let delta = self.measure(id, |run| run.delta(id));
            let counted = &mut self.measurements.entry(id.0).or_default().rows;
            *counted = delta.as_ref().map_or(0, |delta| delta.rows).max(*counted);
            self.deltas.extend(delta.map(|delta| (id, delta)));
            self.deltas.retain(|node, _| last_uses[node] > id);
            self.engine.held.retain(|name, _| self.deltas.values().any(|delta| delta.name == *name));
        }
        let Counts { inserted, updated, deleted } = self.written;
        if let Some(last) = plan.tree[plan.root].inputs.first().filter(|id| plan.shown_groups(**id).is_some()) {
            for id in [last, &plan.root] {
                self.measurements.entry(id.0).or_default().rows += inserted + 2 * updated + deleted;
            }
        }
        self.root_change()
    }

    fn root_change(&self) -> Change<'a> {
        let mut change = Change::new(self.compiled);
        if let Some(delta) = self.deltas.get(&self.plan.root) {
            let positions: Vec<_> = self.plan.columns.iter().map(|column| delta.position(column)).collect();
            self.engine.rows(delta).rows.each(|row, weight| change.push(&pick(row, &positions), weight));
        }
        change
    }

    /// For each node whose delta is wanted, the last operator that reads it.
    fn last_uses(&self, order: &[NodeId]) -> HashMap<NodeId, NodeId> {
        let mut uses = HashMap::from([(self.plan.root, NodeId(usize::MAX))]);
        for &id in order.iter().rev() {
            let reads_log =
                self.plan.is_stage(id, StageKind::Accumulate) && self.plan.pipeline(id, self.switches).is_ok();
            let Some(own) = uses.get(&id).copied().filter(|_| !reads_log) else { continue };
            let reader = if self.plan.has_delta(id) { id } else { own };
            for input in &self.plan.tree[id].inputs {
                uses.entry(*input).and_modify(|last| *last = reader.max(*last)).or_insert(reader);
            }
        }
        uses
    }

    fn measure<T>(&mut self, id: NodeId, work: impl FnOnce(&mut Self) -> T) -> T {
        self.engine.begin_operator(id.0);
        let (start, before) = (Instant::now(), session::buffer_usage());
        let result = work(self);
        let (ms, after) = (start.elapsed().as_secs_f64() * 1000.0, session::buffer_usage());
        let measured = Measured {
            ms,
            buffer_hits: after[0] - before[0],
            buffer_misses: after[1] - before[1],
            ..std::mem::take(&mut self.engine.measured)
        };
        self.measurements.insert(id.0, measured);
        result
    }

    fn delta(&mut self, id: NodeId) -> Option<Delta> {
        let (plan, node) = (self.plan, &self.plan.tree[id]);
        let has_changed = node.inputs.iter().any(|input| self.deltas.contains_key(input) || !plan.has_delta(*input));
        match (&node.op, plan.stages.get(&id).map(|stage| stage.kind)) {
            (Op::Scan(scan), _) => return self.changes(id, scan),
            (_, Some(StageKind::Accumulate)) => return self.accumulate(id),
            (Op::Opaque { why: Afresh::Clock, .. }, _) => {}
            _ if !has_changed => return None,
            (_, Some(StageKind::Window)) => return self.window(id),
            (Op::Opaque { why: Afresh::NoRule(what), .. }, _) => {
                self.afresh = Some(format!("there is no delta rule for {what}"))
            }
            _ => {}
        }
        let delta = self.with_rules(|rules| rules.delta(id))?;
        let Some(stage) = plan.stages.get(&id) else { return Some(delta) };
        self.store(id, stage, &delta);
        self.with_rules(|rules| rules.output(id, delta))
    }

    /// A source's delta. The rows counted for it are those in the log.
    fn changes(&mut self, id: NodeId, scan: &Scan) -> Option<Delta> {
        let columns: Vec<_> = scan.fields.iter().map(|(column, _)| column.clone()).collect();
        let filters = LazyCell::new(|| self.plan.early_filters(id));
        let (mut rows, mut logged) = (Sorter::new(), 0);
        self.pending.read((scan.table.oid, !scan.table.only), &self.compiled.scans[&id], |mut batch| {
            logged += batch.len() as u64;
            for filter in filters.iter().filter(|_| self.switches.cost_based_planning) {
                if let Some(mask) = filter.mask(&Page { batch: &batch, columns: &columns }) {
                    batch = batch.filter(&mask);
                }
            }
            let mut row = Vec::new();
            for (position, weight) in batch.weights.values().iter().enumerate() {
                row.clear();
                row.extend(batch.row(position));
                rows.push(&row, *weight);
            }
        });
        self.engine.measured.rows = logged;
        self.engine.hold(rows, &columns)
    }

    pub fn with_rules<T>(&mut self, work: impl FnOnce(&mut Rules) -> T) -> T {
        let cost_based = self.switches.cost_based_planning;
        session::with_settings(DELTA_SETTINGS, || {
            work(&mut Rules { plan: self.plan, deltas: &self.deltas, engine: &mut self.engine, cost_based })
        })
    }

    pub fn open_state(&self, id: NodeId) -> StateTable {
        self.compiled.storage().open_state(id)
    }

    pub fn placer(stage: &Stage) -> Placer<'_> {
        Placer::new(&stage.locator, &stage.columns.iter().map(|column| column.ty.clone()).collect::<Vec<_>>())
    }

    /// Applies a change to a stage that holds nothing but its rows and their hash.
    fn store(&mut self, id: NodeId, stage: &Stage, delta: &Delta) {
        let (mut placer, mut rows) = (Self::placer(stage), Sorter::new());
        let positions: Vec<_> = stage.columns.iter().map(|column| delta.position(column)).collect();
        self.engine.rows(delta).rows.each(|values, weight| {
            let mut row = pick(values, &positions);
            let place = placer.place(&row);
            row.push(place.0.into());
            rows.push_at(place, &row, weight);
        });
        let StateTable { table, index, .. } = self.open_state(id);
        let mut finder = Finder::new(&table, index, &stage.locator, self.snapshot);
        apply(&rows.finish(), Pairing::ByKey, &mut finder, &mut Writer::new(&table, self.snapshot));
        self.snapshot.advance();
    }

    /// Fills the stages again, and returns the change of the result.
    pub fn recompute(&mut self) -> Change<'a> {
        let plan = self.plan;
        for (&id, stage) in &plan.stages {
            let rows = self.measure(id, |run| {
                run.clear(id);
                match stage.kind {
                    StageKind::Accumulate => run.fill_groups(id),
                    StageKind::Window => run.fill_window(id),
                    _ => run.fill(id, stage),
                }
            });
            self.measurements.entry(id.0).or_default().rows = rows;
            self.snapshot.advance();
            let table = self.open_state(id).table;
            if table.pages() > MANY_PAGES {
                let name = relation::name(table.oid());
                drop(table);
                catalog::maintain(|| spi::execute(&format!("ANALYZE {name}")));
            }
        }
        if plan.shown_groups(plan.tree[plan.root].inputs[0]).is_some() {
            let rows = self.measure(plan.root, |run| run.delta(plan.root));
            self.deltas.extend(rows.map(|rows| (plan.root, rows)));
            let mut change = self.root_change();
            change.remove_all(self.snapshot);
            return change;
        }
        let sql = format!("SELECT {} FROM {}", list(&plan.columns), plan.item(plan.root));
        self.measure(plan.root, |run| {
            let statement = Statement::prepare(&sql, &[], Options { trusted: true, parallel: true });
            Change::to(run.compiled, |visit| statement.run(&[], visit), run.snapshot)
        })
    }

    /// Only refreshes read a state table, and they take turns, so truncating it holds up no one.
    fn clear(&mut self, id: NodeId) {
        let table = self.open_state(id).table;
        if table.pages() > MANY_PAGES {
            let name = relation::name(table.oid());
            drop(table);
            catalog::maintain(|| spi::execute(&format!("TRUNCATE {name}")));
        } else {
            let mut writer = Writer::new(&table, self.snapshot);
            table.scan(self.snapshot, |tuple| writer.delete(tuple.address()));
        }
        self.snapshot.advance();
    }

    fn fill(&mut self, id: NodeId, stage: &Stage) -> u64 {
        let (table, mut placer, mut count) = (self.open_state(id).table, Self::placer(stage), 0);
        let mut writer = Writer::new(&table, self.snapshot);
        self.engine.query(&self.plan.fill(id), &mut |weighted| {
            let mut row: Vec<_> = weighted[..stage.columns.len()].iter().map(Value::borrowed).collect();
            row.push(placer.place(&row).0.into());
            writer.write(None, Some(&row));
            count += 1;
        });
        count
    }
}
