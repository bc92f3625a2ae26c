//! What an operator may ask about the plan while it is being made.

use crate::dvm::expr::{Comparing, Expr};
use crate::dvm::logical::passes::keys::Keys;
use crate::dvm::logical::tree::{NodeId, Op, OpTree};
use crate::dvm::sql::{Input, Select, definition};
use crate::dvm::state::{Churn, Extra, Layout, Locator};
use crate::dvm::types::{Column, Columns};
use std::collections::BTreeMap;
use std::rc::Rc;

/// The settings that choose between a tuned path and a plain one. No layout depends on them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Switches {
    pub vectorized_aggregates: bool,
    pub incremental_windows: bool,
    pub cost_based_planning: bool,
}

/// A lookup in a source or in a state. An index led by any of the columns serves it.
pub type Probe = (NodeId, Vec<Column>);

/// The OpTree, and what has been chosen for it. Nodes are planned after their inputs.
pub struct Context {
    pub tree: OpTree,
    pub root: NodeId,
    /// The result's columns, in order.
    pub result: Vec<Column>,
    pub keys: Keys,
    /// The nodes that read each node, once for each time that they do.
    pub readers: BTreeMap<NodeId, Vec<NodeId>>,
    pub switches: Switches,
    /// The start of the names of state tables.
    pub prefix: String,
    pub planned: BTreeMap<NodeId, Input>,
    pub layouts: BTreeMap<NodeId, Rc<Layout>>,
}

impl Context {
    pub fn inputs(&self, id: NodeId) -> Vec<Input> {
        self.tree[id].inputs.iter().map(|input| self.planned[input].clone()).collect()
    }

    pub fn columns(&self, id: NodeId) -> Vec<Column> {
        self.tree[id].columns.iter().cloned().collect()
    }

    /// The node's operator applied to the current rows of its inputs.
    pub fn definition(&self, id: NodeId) -> Select {
        definition(&self.tree[id], &self.inputs(id))
    }

    pub fn readers_of(&self, id: NodeId) -> &[NodeId] {
        self.readers.get(&id).map_or(&[], Vec::as_slice)
    }

    /// Whether the node has a delta of its own. A correlated one is only evaluated, row by row.
    pub fn has_delta(&self, id: NodeId) -> bool {
        self.tree[id].free.is_empty() && !matches!(self.tree[id].op, Op::Collect(..))
    }

    /// The next state: rows of these columns, which are found by the hash of the first `keys`.
    pub fn new_layout(&self, columns: Vec<Column>, keys: usize) -> Layout {
        Layout {
            table: format!("{}_{}", self.prefix, self.layouts.len() + 1),
            columns,
            extras: vec![(Extra::Hash, self.tree.types.bigint.clone())],
            locator: Locator::hash(0..keys),
            order: None,
            present: None,
            churn: Churn::Scattered,
            result_key: None,
        }
    }

    /// If the node's rows are the result's: the position in the result of each of its `columns`.
    pub fn positions_in_result(&self, id: NodeId, columns: &[Column]) -> Option<Vec<usize>> {
        let root = &self.tree[self.root];
        let Op::Union(renamed) = &root.op else { return None };
        let positions = columns.iter().map(|column| renamed.iter().position(|(_, from)| from[0] == *column));
        (root.inputs == [id] && renamed.len() == columns.len()).then(|| positions.collect())?
    }

    /// The columns of `input` that `on` compares with expressions over `other`.
    pub fn compared(&self, input: NodeId, other: &Columns, on: &[Expr], with_ranges: bool) -> Vec<Column> {
        let comparisons = on.iter().filter_map(|predicate| predicate.compares(other, &self.tree[input].columns));
        comparisons
            .filter(|(comparison, _)| with_ranges || comparison.relation == Comparing::Equal)
            .filter_map(|(comparison, side)| comparison.operands[side].as_column().cloned())
            .collect()
    }

    /// Follows columns of `id` down to the sources and states that hold them.
    pub fn trace(&self, id: NodeId, columns: &[Column]) -> Vec<Probe> {
        let mut found = BTreeMap::<_, Vec<_>>::new();
        let mut waiting: Vec<_> = columns.iter().rev().map(|column| (id, column.clone())).collect();
        while let Some((id, column)) = waiting.pop() {
            let node = &self.tree[id];
            match &node.op {
                op if matches!(op, Op::Scan(_)) || self.layouts.contains_key(&id) => {
                    found.entry(id).or_default().push(column);
                }
                Op::Union(columns) => {
                    let from =
                        columns.iter().filter(|(target, _)| *target == column).flat_map(|(_, from)| from.clone());
                    waiting.extend(node.inputs.iter().copied().zip(from));
                }
                op => {
                    let computed = if let Op::Map(computed) = op { &computed[..] } else { &[] };
                    let alias = computed.iter().find(|(target, _)| *target == column);
                    let column = alias.and_then(|(_, expr)| expr.as_column()).unwrap_or(&column);
                    let holder = node.inputs.iter().find(|input| self.tree[**input].columns.contains(column));
                    waiting.extend(holder.map(|input| (*input, column.clone())));
                }
            }
        }
        found.into_iter().collect()
    }

    /// The table and the attributes of a probe of a source, unless an index serves it.
    pub fn unindexed(&self, (id, columns): &Probe) -> Option<(&str, Vec<&str>)> {
        let Op::Scan(scan) = &self.tree[*id].op else { return None };
        let name = |column| Some(&scan.fields.iter().find(|(field, _)| field == column)?.1);
        let names: Vec<_> = columns.iter().filter_map(name).collect();
        let is_served = names.is_empty() || names.iter().any(|name| scan.table.indexed.contains(name));
        (!is_served).then(|| (&*scan.table.name, names.into_iter().map(String::as_str).collect()))
    }
}
