//! Finds the columns by which the delta rules look rows up, and so need an index.

use crate::dvm::expr::{Column, Columns, Expr, Relation};
use crate::dvm::plan::{Plan, StageKind};
use crate::dvm::tree::{NodeId, Op};
use std::collections::BTreeMap;

/// A lookup in a source or in a stage's state. An index led by any of the columns serves it.
pub type Probe = (NodeId, Vec<Column>);

impl Plan {
    pub fn probes(&self) -> Vec<Probe> {
        let mut probes = Vec::new();
        for id in self.tree.reachable(self.root) {
            let node = &self.tree[id];
            match &node.op {
                Op::Join(on) | Op::Outer(_, on) | Op::Semi(_, on) | Op::Filter(on) => {
                    let others = node.inputs.iter().map(|other| (*other, &self.tree[*other].columns));
                    let changing = others.filter(|(other, _)| self.tree.can_change(*other));
                    for (other, columns) in changing.chain([(id, &node.free)]) {
                        let ranges = matches!(node.op, Op::Semi(..)) && self.tree.is_single_row(other);
                        for input in node.inputs.iter().filter(|input| **input != other) {
                            probes.extend(self.trace(*input, &self.compared(*input, columns, on, ranges)));
                        }
                    }
                }
                Op::Aggregate(aggregate) if self.is_stage(id, StageKind::Reread) => {
                    probes.extend(self.trace(node.inputs[0], &aggregate.keys));
                }
                Op::Lateral { .. } if self.is_stage(id, StageKind::Lateral) => {
                    for (input, on) in self.subquery_inputs(id) {
                        let outer = self.compared(node.inputs[0], &self.tree[input].columns, &on, false);
                        probes.extend(self.trace(id, &outer));
                    }
                }
                _ => {}
            }
        }
        probes.sort();
        probes.dedup();
        probes
    }

    /// The columns of `input` that `on` compares with expressions over `other`.
    pub fn compared(&self, input: NodeId, other: &Columns, on: &[Expr], ranges: bool) -> Vec<Column> {
        let comparisons = on.iter().filter_map(|predicate| predicate.compares(other, &self.tree[input].columns));
        comparisons
            .filter(|(comparison, _)| ranges || comparison.relation == Relation::Equal)
            .filter_map(|(comparison, side)| comparison.operands[side].as_column().cloned())
            .collect()
    }

    /// Follows columns of `id` down to the sources and stages that hold them.
    pub fn trace(&self, id: NodeId, columns: &[Column]) -> Vec<Probe> {
        let mut found = BTreeMap::<_, Vec<_>>::new();
        let mut waiting: Vec<_> = columns.iter().rev().map(|column| (id, column.clone())).collect();
        while let Some((id, column)) = waiting.pop() {
            let node = &self.tree[id];
            match &node.op {
                op if matches!(op, Op::Scan(_)) || self.stages.contains_key(&id) => {
                    found.entry(id).or_default().push(column);
                }
                Op::Union(columns) => {
                    let from = columns.iter().filter(|(own, _)| *own == column).flat_map(|(_, from)| from.clone());
                    waiting.extend(node.inputs.iter().copied().zip(from));
                }
                op => {
                    let alias =
                        if let Op::Map(computed) = op { computed.iter().find(|(own, _)| *own == column) } else { None };
                    let column = alias.and_then(|(_, expr)| expr.as_column()).unwrap_or(&column);
                    let holder = node.inputs.iter().find(|input| self.tree[**input].columns.contains(column));
                    waiting.extend(holder.map(|input| (*input, column.clone())));
                }
            }
        }
        found.into_iter().collect()
    }

    /// The `CREATE INDEX` that would serve a probe of a source, unless an index does already.
    pub fn missing_index(&self, (id, columns): &Probe) -> Option<String> {
        let Op::Scan(scan) = &self.tree[*id].op else { return None };
        let name = |column| Some(&scan.fields.iter().find(|(own, _)| own == column)?.1);
        let names: Vec<_> = columns.iter().filter_map(name).collect();
        let served = names.is_empty() || names.iter().any(|name| scan.table.indexed.contains(name));
        let names = crate::dvm::sql::list(names.into_iter().map(|name| crate::dvm::sql::identifier(name)));
        (!served).then(|| format!("CREATE INDEX ON {} ({names});", scan.table.name))
    }
}
