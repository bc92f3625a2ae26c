//! Drops the columns and computations that the result does not need.

use super::keys::Keys;
use crate::dvm::logical::tree::{NodeId, Op, OpTree};
use crate::dvm::types::Columns;
use std::collections::HashMap;

pub fn prune(tree: &mut OpTree, root: NodeId, keys: &Keys) {
    let order = tree.reachable(root);
    let mut wanted = HashMap::from([(root, tree[root].columns.clone())]);
    for &id in order.iter().rev() {
        let mut needed = wanted.remove(&id).unwrap_or_default();
        // Stored rows are found the sooner for being distinct.
        needed.extend(
            keys.get(&id).filter(|_| matches!(tree[id].op, Op::Barrier | Op::Stored)).into_iter().flatten().cloned(),
        );
        trim(&mut tree[id].op, &mut needed);
        tree[id].columns.retain(|column| needed.contains(column));
        let node = &tree[id];
        needed.extend(node.op.reads());
        match (&node.op, &node.inputs[..]) {
            (Op::Opaque { .. }, scans) => needed.extend(scans.iter().flat_map(|scan| tree[*scan].columns.clone())),
            (Op::Aggregate(aggregate), [input]) if aggregate.may_reread() => {
                let buckets = aggregate.keys.iter().filter_map(|key| tree.bucket(*input, key));
                needed.extend(buckets.map(|bucket| bucket.column.clone()));
            }
            (Op::Lateral { .. }, [left, right]) => {
                needed.extend(tree[*right].free.iter().cloned());
                // Identical outer rows are evaluated again together, so keep them distinct.
                if tree.can_change(*right) {
                    needed.extend(keys.get(left).into_iter().flatten().cloned());
                }
            }
            _ => {}
        }
        for input in &node.inputs {
            wanted.entry(*input).or_default().extend(&needed & &tree[*input].columns);
        }
    }
    for id in order {
        let skip = |input: &NodeId| match &tree[*input].op {
            Op::Map(computed) if computed.is_empty() => tree[*input].inputs[0],
            Op::Window(window) if window.calls.is_empty() => tree[*input].inputs[0],
            _ => *input,
        };
        tree[id].inputs = tree[id].inputs.iter().map(skip).collect();
    }
}

fn trim(op: &mut Op, needed: &mut Columns) {
    match op {
        Op::Scan(scan) => scan.fields.retain(|(column, _)| needed.contains(column)),
        Op::Map(computed) => computed.retain(|(column, _)| needed.contains(column)),
        Op::Union(columns) => columns.retain(|(column, _)| needed.contains(column)),
        Op::Window(window) => window.retain(needed),
        Op::Working { columns, .. } => needed.extend(columns.iter().cloned()),
        Op::Aggregate(aggregate) => {
            aggregate.calls.retain(|call| needed.contains(&call.column));
            needed.extend(aggregate.keys.iter().cloned());
        }
        _ => {}
    }
}
