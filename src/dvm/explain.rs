//! Describes a plan: its operators, how each is maintained, and what a refresh is expected to cost.

use super::cost::{COSTLY_EXPRESSION, JoinGraph};
use super::delta::Engine;
use super::operators::window::Strategy;
use super::plan::{Plan, StageKind};
use super::sql::INTERNAL;
use super::tree::{Afresh, Match, NodeId, Op, Padding};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::{BTreeMap, HashMap};

/// The settings that choose between a tuned path and a plain one.
#[derive(Clone, Copy, Debug)]
pub struct Switches {
    pub vectorized_aggregates: bool,
    pub incremental_windows: bool,
    pub cost_based_planning: bool,
}

/// What one operator did in a refresh.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Measured {
    pub rows: u64,
    pub ms: f64,
    pub peak_bytes: u64,
    pub buffer_hits: u64,
    pub buffer_misses: u64,
    pub prefetched: u64,
    pub workers: u32,
    /// A fallback that was taken.
    pub note: Option<String>,
}

/// By node number.
pub type Measurements = BTreeMap<usize, Measured>;

impl Plan {
    /// For an aggregate that reads its source's log page by page: the scan, then the filters and
    /// maps above it. Otherwise the reason why it reads rows that SQL has computed.
    pub fn pipeline(&self, id: NodeId, switches: Switches) -> Result<Vec<NodeId>, &'static str> {
        let mut chain = vec![self.tree[id].inputs[0]];
        loop {
            let node = &self.tree[chain[0]];
            let cost = match &node.op {
                _ if !switches.vectorized_aggregates => return Err("pg_trickle.vectorized_aggregates is off"),
                _ if self.stages.contains_key(&chain[0]) => return Err("its input is not a single table"),
                Op::Scan(_) => return Ok(chain),
                Op::Filter(on) => on.iter().map(|expr| expr.cost).sum::<f64>(),
                Op::Map(computed) => computed.iter().map(|(_, expr)| expr.cost).sum(),
                _ => return Err("its input is not a single table"),
            };
            if switches.cost_based_planning && cost > COSTLY_EXPRESSION {
                return Err("rows are made distinct before a costly expression");
            }
            chain.insert(0, node.inputs[0]);
        }
    }

    /// An operator's type and strategy, and why a faster one was not taken.
    pub fn describe(&self, id: NodeId, switches: Switches) -> (&'static str, &'static str, Option<String>) {
        let kind = self.stages.get(&id).map(|stage| stage.kind);
        let op = &self.tree[id].op;
        let (name, strategy, reason) = match op {
            Op::Scan(_) => ("Scan", "change_log", None),
            Op::Generate { .. } => ("Values", "constant", None),
            Op::Filter(_) => ("Filter", "linear", None),
            Op::Map(_) => ("Project", "linear", None),
            Op::Union(_) if self.tree[id].inputs.len() == 1 => ("Project", "linear", None),
            Op::Union(_) => ("UnionAll", "linear", None),
            Op::Join(_) => ("InnerJoin", "delta_terms", None),
            Op::Outer(Padding::Left, _) => ("LeftJoin", "inner_plus_anti", None),
            Op::Outer(Padding::Full, _) => ("FullJoin", "inner_plus_anti", None),
            Op::Semi(kind, on) => {
                let name = match kind {
                    Match::Semi => "SemiJoin",
                    Match::Anti => "AntiJoin",
                    Match::Mark(_) => "MarkJoin",
                };
                (name, self.threshold(self.tree[id].inputs[1], on).map_or("match_counts", |_| "moving_bound"), None)
            }
            Op::Lateral { .. } if kind == Some(StageKind::Lateral) => ("Lateral", "reevaluate_affected_rows", None),
            Op::Lateral { .. } => ("Lateral", "linear", None),
            Op::Aggregate(_) if kind != Some(StageKind::Accumulate) => {
                ("Aggregate", "reread_changed_groups", Some("a function or key has no accumulator"))
            }
            Op::Aggregate(_) => match self.pipeline(id, switches) {
                Ok(_) => ("VectorizedAggregate", "vectorized", None),
                Err(reason) if switches.vectorized_aggregates => ("Aggregate", "vectorized_accumulators", Some(reason)),
                Err(reason) => ("Aggregate", "sql", Some(reason)),
            },
            Op::Window(window) => match (window.is_incremental(), switches.incremental_windows) {
                (true, true) => ("Window", if window.cap.is_some() { "top_n" } else { "ordered_state" }, None),
                (true, false) => ("Window", Strategy::Recompute.name(), Some("pg_trickle.incremental_windows is off")),
                (false, _) => {
                    ("Window", Strategy::Recompute.name(), Some("a function or frame has no incremental rule"))
                }
            },
            Op::Limit(_) => ("Limit", "constant", None),
            Op::Collect(..) => ("Subquery", "", None),
            Op::Opaque { why: Afresh::Clock, .. } => ("Clock", "evaluate", None),
            Op::Opaque { why: Afresh::NoRule(what), .. } => {
                return ("Subquery", "recompute", Some(format!("{what} has no delta rule")));
            }
        };
        if self.has_delta(id) { (name, strategy, reason.map(String::from)) } else { (name, "per_outer_row", None) }
    }

    /// For each window function: its name, strategy and state.
    pub fn window_strategy(&self) -> Value {
        let windows = self.stages.iter().filter(|(_, stage)| stage.kind == StageKind::Window);
        let calls = windows.flat_map(|(id, stage)| {
            let window = self.window(*id);
            window.calls.iter().filter(|call| call.name.is_some()).map(move |call| {
                let strategy = match (window.is_incremental(), &window.cap) {
                    (true, Some((rank, _))) if *rank == call.column => "top_n",
                    (true, _) => call.strategy().name(),
                    (false, _) => Strategy::Recompute.name(),
                };
                json!({ "function": call.name, "strategy": strategy, "state": format!("{INTERNAL}.{}", stage.table) })
            })
        });
        calls.collect()
    }

    /// Each operator's number, that of its first reader, its type and its strategy.
    pub fn outline(&self, switches: Switches) -> Vec<(usize, Option<usize>, String, String)> {
        let order = self.tree.reachable(self.root);
        let readers: HashMap<_, _> =
            order.iter().rev().flat_map(|id| self.tree[*id].inputs.iter().map(|input| (*input, id.0))).collect();
        let entry = |id: &NodeId| {
            let (name, strategy, _) = self.describe(*id, switches);
            (id.0, readers.get(id).copied(), name.into(), strategy.into())
        };
        order.iter().map(entry).collect()
    }

    fn label(&self, id: NodeId, switches: Switches) -> String {
        match (&self.tree[id].op, &self.tree[id].inputs[..]) {
            (Op::Scan(scan), _) => format!("Scan {}", scan.table.name),
            _ => self.describe(id, switches).0.into(),
        }
    }

    /// Estimates are for a change like the last one measured, or else for 1% of every source.
    pub fn explain(&self, measured: &Measurements, switches: Switches, engine: &mut dyn Engine) -> Value {
        let mut estimate =
            Estimate { plan: self, engine, switches, changes: HashMap::new(), costs: [0.0; 2], orders: HashMap::new() };
        let order = self.tree.reachable(self.root);
        let is_scan = |id: &&NodeId| matches!(self.tree[**id].op, Op::Scan(_));
        let any_change = order.iter().filter(is_scan).any(|id| measured.get(&id.0).is_some_and(|last| last.rows > 0));
        let operators = order.iter().map(|id| {
            let last = measured.get(&id.0).cloned().unwrap_or_default();
            let rows = estimate.operator(*id, any_change.then_some(last.rows as f64));
            let (name, strategy, reason) = self.describe(*id, switches);
            let table = if let Op::Scan(scan) = &self.tree[*id].op { Some(&scan.table.name) } else { None };
            json!({
                "id": id.0,
                "type": name,
                "strategy": strategy,
                "reason": last.note.or(reason),
                "table": table,
                "state": self.stages.get(id).map(|stage| format!("{INTERNAL}.{}", stage.table)),
                "inputs": self.tree[*id].inputs.iter().map(|input| input.0).collect::<Vec<_>>(),
                "estimated_rows": rows.ceil() as u64,
                "actual_rows": last.rows,
                "time_ms": (last.ms * 1000.0).round() / 1000.0,
                "peak_bytes": last.peak_bytes,
                "buffer_hits": last.buffer_hits,
                "buffer_misses": last.buffer_misses,
                "prefetched_pages": last.prefetched,
                "parallel_workers": last.workers,
            })
        });
        let operators: Vec<_> = operators.collect();
        json!({
            "estimated_cost": estimate.costs[0].ceil(),
            "original_cost": estimate.costs[1].ceil(),
            "operator_order": self.order(&estimate.orders, switches),
            "original_order": self.order(&HashMap::new(), switches),
            "parallel_workers": measured.values().map(|last| last.workers).max().unwrap_or(0),
            "operators": operators,
        })
    }

    /// The operators, each after its inputs, with the inputs of joins in the given orders.
    fn order(&self, joins: &HashMap<NodeId, Vec<usize>>, switches: Switches) -> Vec<String> {
        let (mut labels, mut seen, mut waiting) =
            (Vec::new(), std::collections::HashSet::new(), vec![(self.root, false)]);
        while let Some((id, expanded)) = waiting.pop() {
            if expanded {
                labels.push(self.label(id, switches));
            } else if seen.insert(id) {
                let inputs = &self.tree[id].inputs;
                let order = joins.get(&id).cloned().unwrap_or_else(|| (0..inputs.len()).collect());
                waiting.push((id, true));
                waiting.extend(order.iter().rev().map(|position| (inputs[*position], false)));
            }
        }
        labels
    }
}

struct Estimate<'a> {
    plan: &'a Plan,
    engine: &'a mut dyn Engine,
    switches: Switches,
    /// The rows of each node's delta.
    changes: HashMap<NodeId, f64>,
    /// As chosen, and as written.
    costs: [f64; 2],
    /// The order chosen for the largest term of each join.
    orders: HashMap<NodeId, Vec<usize>>,
}

impl Estimate<'_> {
    fn size(&mut self, id: NodeId) -> f64 {
        let (plan, mut below) = (self.plan, [id].into_iter().chain(self.plan.tree[id].inputs.first().copied()));
        let rows = below
            .find(|own| plan.shown_groups(*own).is_some())
            .map_or_else(|| plan.rows(id), |own| plan.definition(own));
        self.engine.estimate(&rows).max(1.0)
    }

    fn operator(&mut self, id: NodeId, measured: Option<f64>) -> f64 {
        let (plan, node) = (self.plan, &self.plan.tree[id]);
        if !plan.has_delta(id) {
            return 0.0;
        }
        let changes: Vec<_> = node.inputs.iter().map(|input| self.changes.get(input).copied().unwrap_or(0.0)).collect();
        let rows = match &node.op {
            Op::Scan(_) => measured.unwrap_or_else(|| self.size(id) / 100.0),
            Op::Join(on) => {
                let graph = JoinGraph::estimated(plan, id, on, self.engine);
                let mut terms: Vec<_> = changes.iter().copied().enumerate().filter(|(_, rows)| *rows > 0.0).collect();
                terms.sort_by(|a, b| a.1.total_cmp(&b.1));
                let written: Vec<_> = (0..changes.len()).collect();
                let rows = terms.into_iter().map(|(start, rows)| {
                    let chosen =
                        if self.switches.cost_based_planning { graph.best_order(start) } else { written.clone() };
                    let steps = [&chosen, &written].map(|order| graph.intermediate_rows(order, start, rows));
                    let totals = steps.each_ref().map(|steps| steps.iter().sum::<f64>());
                    self.costs[0] += totals[0];
                    self.costs[1] += totals[1];
                    self.orders.insert(id, chosen);
                    steps[0][changes.len() - 1]
                });
                rows.sum()
            }
            Op::Aggregate(_) => 2.0 * changes[0].min(self.size(id)),
            _ => {
                let changed = node.inputs.iter().zip(&changes).filter(|(_, rows)| **rows > 0.0);
                let shares: Vec<_> = changed.map(|(input, rows)| (*rows, rows / self.size(*input))).collect();
                match node.op {
                    Op::Union(_) => shares.iter().map(|(rows, _)| rows).sum(),
                    _ => shares.iter().map(|(_, share)| share).sum::<f64>().min(2.0) * self.size(id),
                }
            }
        };
        self.costs = self.costs.map(|cost| cost + rows);
        self.changes.insert(id, rows);
        rows
    }
}
