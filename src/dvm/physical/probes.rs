//! Finds the columns by which the operators look rows up, and so need an index.

use super::plan::Plan;
use crate::dvm::access::{self, Paths};
use crate::dvm::expr::Expr;
use crate::dvm::logical::tree::{NodeId, Op};
use crate::dvm::operators::Probe;
use crate::dvm::types::Columns;
use std::collections::BTreeSet;

impl Plan {
    pub fn probes(&self) -> BTreeSet<Probe> {
        let lookups = self.operators.iter().flat_map(|(id, operator)| {
            let mut compared = self.compared(*id);
            // It has said itself that it compares all rows.
            compared.retain(|(_, paths)| access::has_index_path(paths) || operator.describe().cliff.is_none());
            [operator.lookups(), compared].concat()
        });
        lookups.flat_map(|(id, paths)| self.context.trace(id, paths)).collect()
    }

    /// How a node's predicates lead into each of its inputs, from what can change.
    fn compared(&self, id: NodeId) -> Vec<(NodeId, Paths)> {
        let (tree, node) = (&self.context.tree, &self.context.tree[id]);
        let (Op::Join(on) | Op::Outer(_, on) | Op::Semi(_, on) | Op::Filter(on)) = &node.op else { return Vec::new() };
        let changing =
            node.inputs.iter().filter(|other| tree.can_change(**other)).map(|other| (*other, &tree[*other].columns));
        let lookups = changing.chain([(id, &node.free)]).flat_map(|(other, from)| {
            let inputs = node.inputs.iter().filter(move |input| **input != other);
            inputs.flat_map(move |input| {
                lookups(on, from, &tree[*input].columns).into_iter().map(|paths| (*input, paths))
            })
        });
        lookups.collect()
    }
}

/// The paths of each case. There are none if the way goes by an equality with a third input.
fn lookups(on: &[Expr], from: &Columns, to: &Columns) -> Vec<Paths> {
    let direct = on.iter().filter(|predicate| predicate.reads_any(from) && predicate.reads_any(to));
    let cases = access::cases(direct.cloned().collect(), from, &[to]);
    let is_third = |predicate: &&Expr| !predicate.reads_any(from);
    let has_detour = access::has_equality(&access::paths(on.iter().filter(is_third), to));
    let paths = cases.iter().map(|case| access::paths(&case.on, to));
    paths.filter(|paths| !has_detour || access::has_equality(paths)).collect()
}
