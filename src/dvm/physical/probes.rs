//! Finds the columns by which the operators look rows up, and so need an index.

use super::plan::Plan;
use crate::dvm::logical::tree::{NodeId, Op};
use crate::dvm::operators::Probe;
use crate::dvm::types::Column;
use crate::names::{identifier, list};
use std::collections::BTreeSet;

impl Plan {
    pub fn probes(&self) -> BTreeSet<Probe> {
        let lookups =
            self.operators.iter().flat_map(|(id, operator)| [operator.lookups(), self.compared(*id)].concat());
        lookups.flat_map(|(id, columns)| self.context.trace(id, &columns)).collect()
    }

    /// The columns of its inputs that a node's predicates compare with what can change.
    fn compared(&self, id: NodeId) -> Vec<(NodeId, Vec<Column>)> {
        let (tree, node) = (&self.context.tree, &self.context.tree[id]);
        let (Op::Join(on) | Op::Outer(_, on) | Op::Semi(_, on) | Op::Filter(on)) = &node.op else { return Vec::new() };
        let changing =
            node.inputs.iter().filter(|other| tree.can_change(**other)).map(|other| (*other, &tree[*other].columns));
        let lookups = changing.chain([(id, &node.free)]).flat_map(|(other, columns)| {
            let with_ranges = matches!(node.op, Op::Semi(..)) && tree.is_single_row(other);
            let inputs = node.inputs.iter().filter(move |input| **input != other);
            inputs.map(move |input| (*input, self.context.compared(*input, columns, on, with_ranges)))
        });
        lookups.collect()
    }

    /// The statements that would make the indexes that the sources lack.
    pub fn missing_indexes(&self) -> BTreeSet<String> {
        let probes = self.probes();
        let unindexed = probes.iter().filter_map(|probe| self.context.unindexed(probe));
        unindexed
            .map(|(table, names)| format!("CREATE INDEX ON {table} ({});", list(names.into_iter().map(identifier))))
            .collect()
    }
}
