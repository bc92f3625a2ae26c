//! Derives the columns that tell a node's rows apart.
//!
//! A key only helps to find rows and to pair a deletion with an insertion. Rows are always
//! identified by their whole image, so a key that repeats costs time but is never wrong.

use crate::dvm::expr::{Columns, Expr};
use crate::dvm::tree::{NodeId, Op, OpTree};
use std::collections::HashMap;

pub type Keys = HashMap<NodeId, Columns>;

pub fn derive(tree: &OpTree, root: NodeId) -> Keys {
    let mut keys = Keys::new();
    for id in tree.reachable(root) {
        if let Some(key) = key(tree, id, &keys) {
            keys.insert(id, key);
        }
    }
    keys
}

fn key(tree: &OpTree, id: NodeId, keys: &Keys) -> Option<Columns> {
    let node = &tree[id];
    let first = || keys.get(node.inputs.first()?).cloned();
    match &node.op {
        _ if tree.is_single_row(id) => Some(Columns::new()),
        Op::Scan(scan) if !scan.table.key.is_empty() => {
            let column = |name| Some(scan.fields.iter().find(|(_, field)| field == name)?.0.clone());
            scan.table.key.iter().map(column).collect()
        }
        Op::Filter(_) | Op::Map(_) | Op::Semi(..) | Op::Window(_) | Op::Limit(_) => first(),
        Op::Aggregate(aggregate) => Some(aggregate.keys.iter().cloned().collect()),
        Op::Join(on) => joined(tree, &node.inputs, on, 0, keys),
        Op::Outer(_, on) => joined(tree, &node.inputs, on, 1, keys),
        Op::Lateral { .. } => joined(tree, &node.inputs, &[], 1, keys),
        Op::Union(columns) if node.inputs.len() == 1 => {
            let renamed = |old| Some(columns.iter().find(|(_, from)| from[0] == old)?.0.clone());
            first()?.into_iter().map(renamed).collect()
        }
        _ => None,
    }
}

/// The keys of all inputs, less those of inputs from `kept` on that are joined on their whole key.
fn joined(tree: &OpTree, inputs: &[NodeId], on: &[Expr], kept: usize, keys: &Keys) -> Option<Columns> {
    let mut remaining = inputs.to_vec();
    while let Some(position) = (kept..remaining.len()).rev().find(|position| {
        let input = remaining[*position];
        let others = remaining.iter().filter(|other| **other != input);
        let others: Columns = others.flat_map(|other| tree[*other].columns.clone()).collect();
        let is_fixed = |column| {
            let mut equalities = on.iter().filter_map(|p| p.equates(&others, &tree[input].columns));
            equalities.any(|(comparison, side)| comparison.operands[side].as_column() == Some(column))
        };
        keys.get(&input).is_some_and(|key| key.iter().all(is_fixed))
    }) {
        remaining.remove(position);
    }
    let keys: Option<Vec<_>> = remaining.iter().map(|input| keys.get(input)).collect();
    Some(keys?.into_iter().flatten().cloned().collect())
}
