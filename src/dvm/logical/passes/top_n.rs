//! Tells a window that no rank past N is wanted.
//!
//! Precondition: a predicate bounds the rank by a constant, and between it and the window lie only
//! operators that treat rows one by one and have no other reader.

use crate::dvm::logical::tree::{NodeId, Op, OpTree};
use crate::dvm::types::Column;

pub fn cap_ranks(tree: &mut OpTree, root: NodeId) {
    let order = tree.reachable(root);
    let mut readers = vec![0; tree.size()];
    order.iter().flat_map(|id| &tree[*id].inputs).for_each(|input| readers[input.0] += 1);
    for id in order {
        let (Op::Filter(on) | Op::Join(on)) = &tree[id].op else { continue };
        let bounds: Vec<_> = on.iter().filter_map(|predicate| predicate.kernel.as_ref()?.upper_bound()).collect();
        for (column, bound) in bounds {
            if let Some((window, rank)) = maker(tree, id, column, &readers)
                && let Op::Window(window) = &mut tree[window].op
            {
                window.cap_at(&rank, bound);
            }
        }
    }
}

fn maker(tree: &OpTree, mut id: NodeId, mut column: Column, readers: &[u32]) -> Option<(NodeId, Column)> {
    loop {
        id = *tree[id].inputs.iter().find(|input| tree[**input].columns.contains(&column))?;
        match &tree[id].op {
            _ if readers[id.0] > 1 => return None,
            Op::Window(_) => return Some((id, column)),
            Op::Union(columns) if tree[id].inputs.len() == 1 => {
                column = columns.iter().find(|(target, _)| *target == column)?.1[0].clone();
            }
            Op::Map(_) | Op::Filter(_) | Op::Join(_) | Op::Semi(..) => {}
            _ => return None,
        }
    }
}
