//! Passes over a finished OpTree. Together they decide what is stored, so none depends on a setting,
//! and the statistics that they are given must be the same each time.

mod combiner;
mod decorrelate;
mod dependent_keys;
mod eager_aggregation;
mod extreme_matches;
mod factoring;
mod join_splits;
pub mod keys;
mod needless_padding;
pub mod prune;
mod rare_rows;
mod split_calls;
pub mod statistics;
pub mod top_n;

use super::tree::{NodeId, OpTree};
use statistics::{Selectivity, Statistics};

/// Subqueries are decorrelated to this depth, since each can bring those within it into the open.
const DECORRELATION_ROUNDS: usize = 4;

/// The same rows, in a form that is cheaper to maintain.
pub fn reshape(tree: &mut OpTree, mut root: NodeId, statistics: Statistics, selectivity: Selectivity) -> NodeId {
    for _ in 0..DECORRELATION_ROUNDS {
        root = tree.rewrite(root, |tree, id| decorrelate::replace(tree, id, statistics));
    }
    root = tree.rewrite(root, |tree, id| extreme_matches::replace(tree, id, statistics));
    root = tree.rewrite(root, needless_padding::replace);
    root = tree.rewrite(root, |tree, id| dependent_keys::replace(tree, id, statistics));
    root = tree.rewrite(root, split_calls::replace);
    root = tree.rewrite(root, |tree, id| eager_aggregation::replace(tree, id, statistics));
    tree.rewrite(root, |tree, id| tree[id].free.is_empty().then(|| rare_rows::replace(tree, id, selectivity))?)
}
