//! What an operator may ask about the plan while it is being made.

use crate::dvm::access::Paths;
use crate::dvm::expr::Access;
use crate::dvm::logical::passes::keys::Keys;
use crate::dvm::logical::tree::{NodeId, Op, OpTree};
use crate::dvm::sql::{Input, Select, definition};
use crate::dvm::state::{Churn, Extra, Layout, Locator};
use crate::dvm::types::Column;
use std::collections::BTreeMap;
use std::rc::Rc;

/// The settings that choose between a tuned path and a plain one. No layout depends on them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Switches {
    pub vectorized_aggregates: bool,
    pub incremental_windows: bool,
    pub cost_based_planning: bool,
}

/// Where a plan's rows go.
pub struct Target {
    /// The start of the names of state tables.
    pub prefix: String,
    /// The result is always just the query's rows, and so can stand in for a state.
    pub holds_all_rows: bool,
}

/// A lookup in a source or in a state.
pub type Probe = (NodeId, Paths);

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
    pub target: Target,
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
            table: format!("{}_{}", self.target.prefix, self.layouts.len() + 1),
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
        (self.target.holds_all_rows && root.inputs == [id] && renamed.len() == columns.len())
            .then(|| positions.collect())?
    }

    /// Follows a lookup in `id` down to the sources and states that hold its columns. Where it can go by
    /// some plain column, those that are only computed with are left out.
    pub fn trace(&self, id: NodeId, paths: Paths) -> Vec<Probe> {
        let mut found = Vec::new();
        let mut waiting: Vec<_> = paths.into_iter().rev().map(|(column, access)| (id, column, access)).collect();
        let mut seen = std::collections::BTreeSet::new();
        while let Some((id, column, access)) = waiting.pop() {
            let node = &self.tree[id];
            match &node.op {
                _ if !seen.insert((id, column.clone(), access)) || self.tree.is_single_row(id) => {}
                op if matches!(op, Op::Scan(_)) || self.layouts.contains_key(&id) => found.push((id, column, access)),
                Op::Union(columns) => {
                    let from = columns.iter().filter(|(target, _)| *target == column).flat_map(|(_, from)| from);
                    waiting.extend(node.inputs.iter().zip(from).map(|(input, from)| (*input, from.clone(), access)));
                }
                Op::Map(computed) if let Some((_, expr)) = computed.iter().find(|(target, _)| *target == column) => {
                    let access = if expr.as_column().is_some() { access } else { access.max(Access::Computed) };
                    waiting.extend(expr.columns.iter().map(|column| (id, column.clone(), access)));
                }
                _ => {
                    let holder = node.inputs.iter().find(|input| self.tree[**input].columns.contains(&column));
                    waiting.extend(holder.map(|input| (*input, column, access)));
                }
            }
        }
        let (has_plain, mut probes) =
            (found.iter().any(|(.., access)| *access < Access::Computed), BTreeMap::<_, Paths>::new());
        for (id, column, access) in found.into_iter().filter(|(.., access)| !has_plain || *access < Access::Computed) {
            probes.entry(id).or_default().push((column, access));
        }
        probes.into_iter().collect()
    }

    /// Whether an index leads to the rows that a probe wants. A state is given those that it needs.
    pub fn is_served(&self, (id, paths): &Probe) -> bool {
        let mut plain = paths.iter().filter(|(_, access)| *access < Access::Computed);
        let Op::Scan(scan) = &self.tree[*id].op else { return plain.next().is_some() };
        plain.any(|(column, _)| {
            scan.fields.iter().any(|(field, name)| field == column && scan.table.indexed.contains(name))
        })
    }
}
