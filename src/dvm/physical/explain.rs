//! Describes a plan: its operators, how each is maintained, and what a refresh is expected to cost.

use super::plan::Plan;
use crate::dvm::cost::JoinGraph;
use crate::dvm::inputs::Measurements;
use crate::dvm::logical::tree::{NodeId, Op};
use crate::dvm::operators::{Context, Description};
use crate::dvm::sql::Select;
use crate::dvm::state::Layout;
use crate::names::INTERNAL;
use serde_json::{Value, json};
use std::collections::HashMap;

fn state_name(layout: &Layout) -> String {
    format!("{INTERNAL}.{}", layout.table)
}

impl Plan {
    /// For each window function: its name, strategy and state.
    pub fn window_strategy(&self) -> Value {
        let calls = self.stateful().flat_map(|(description, layout)| {
            let entry =
                |(name, strategy)| json!({ "function": name, "strategy": strategy, "state": state_name(layout) });
            description.functions.into_iter().map(entry)
        });
        calls.collect()
    }

    /// Each operator's number, that of its first reader, its type and its strategy.
    pub fn outline(&self) -> Vec<(usize, Option<usize>, String, String)> {
        let entries = self.operators.iter().map(|(id, operator)| {
            let Description { name, strategy, .. } = operator.describe();
            (id.0, self.context.readers_of(*id).first().map(|reader| reader.0), name.into(), strategy.into())
        });
        entries.collect()
    }

    fn label(&self, id: NodeId) -> String {
        match &self.context.tree[id].op {
            Op::Scan(scan) => format!("Scan {}", scan.table.name),
            _ => self.operators[&id].describe().name.into(),
        }
    }

    /// Estimates are for a change like the last one measured, or else for 1% of every source.
    /// `planner` gives the number of rows that a query is expected to have.
    pub fn explain(&self, measured: &Measurements, planner: &dyn Fn(Select) -> f64) -> Value {
        let (context, order) = (&self.context, Vec::from_iter(self.operators.keys().copied()));
        let mut estimate =
            Estimate { context, planner, changes: HashMap::new(), costs: [0.0; 2], orders: HashMap::new() };
        let is_scan = |id: &&NodeId| matches!(self.context.tree[**id].op, Op::Scan(_));
        let any_change = order.iter().filter(is_scan).any(|id| measured.get(&id.0).is_some_and(|last| last.rows > 0));
        let cliffs = self.cliffs();
        let operators = order.iter().map(|id| {
            let cliffs = cliffs.iter().filter(|(at, _)| at == id);
            let cliffs = cliffs.map(|(_, cliff)| json!({ "effect": cliff.effect, "remedy": cliff.remedy }));
            let last = measured.get(&id.0).cloned().unwrap_or_default();
            let rows = estimate.operator(*id, any_change.then_some(last.rows as f64));
            let Description { name, strategy, reason, .. } = self.operators[id].describe();
            let table = if let Op::Scan(scan) = &self.context.tree[*id].op { Some(&scan.table.name) } else { None };
            json!({
                "id": id.0,
                "type": name,
                "strategy": strategy,
                "reason": last.note.or(reason),
                "cliffs": cliffs.collect::<Vec<_>>(),
                "table": table,
                "state": self.layouts().get(id).map(|layout| state_name(layout)),
                "inputs": self.context.tree[*id].inputs.iter().map(|input| input.0).collect::<Vec<_>>(),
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
            "operator_order": self.order(&estimate.orders),
            "original_order": self.order(&HashMap::new()),
            "parallel_workers": measured.values().map(|last| last.workers).max().unwrap_or(0),
            "operators": operators,
        })
    }

    /// The operators, each after its inputs, with the inputs of joins in the given orders.
    fn order(&self, joins: &HashMap<NodeId, Vec<usize>>) -> Vec<String> {
        let (mut labels, mut seen, mut waiting) =
            (Vec::new(), std::collections::HashSet::new(), vec![(self.context.root, false)]);
        while let Some((id, expanded)) = waiting.pop() {
            if expanded {
                labels.push(self.label(id));
            } else if seen.insert(id) {
                let inputs = &self.context.tree[id].inputs;
                let order = joins.get(&id).cloned().unwrap_or_else(|| (0..inputs.len()).collect());
                waiting.push((id, true));
                waiting.extend(order.iter().rev().map(|position| (inputs[*position], false)));
            }
        }
        labels
    }
}

struct Estimate<'a> {
    context: &'a Context,
    planner: &'a dyn Fn(Select) -> f64,
    /// The rows of each node's delta.
    changes: HashMap<NodeId, f64>,
    /// As chosen, and as written.
    costs: [f64; 2],
    /// The order chosen for the largest term of each join.
    orders: HashMap<NodeId, Vec<usize>>,
}

impl Estimate<'_> {
    fn size(&self, id: NodeId) -> f64 {
        (self.planner)(Select::clone(&self.context.planned[&id].rows)).max(1.0)
    }

    fn operator(&mut self, id: NodeId, measured: Option<f64>) -> f64 {
        let (context, node) = (self.context, &self.context.tree[id]);
        if !context.has_delta(id) {
            return 0.0;
        }
        let changes: Vec<_> = node.inputs.iter().map(|input| self.changes.get(input).copied().unwrap_or(0.0)).collect();
        let rows = match &node.op {
            Op::Scan(_) => measured.unwrap_or_else(|| self.size(id) / 100.0),
            Op::Join(on) => {
                let graph = JoinGraph::estimated(&context.inputs(id), on, self.planner);
                let mut terms: Vec<_> = changes.iter().copied().enumerate().filter(|(_, rows)| *rows > 0.0).collect();
                terms.sort_by(|a, b| a.1.total_cmp(&b.1));
                let written: Vec<_> = (0..changes.len()).collect();
                let rows = terms.into_iter().map(|(start, rows)| {
                    let chosen =
                        if context.switches.cost_based_planning { graph.best_order(start) } else { written.clone() };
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
