//! Stores the few rows of a large table that pass a join's filters on it. Most changes of the other
//! inputs then miss in a small state, and never read the table.
//!
//! Precondition: the table is joined by one of its keys, and the planner expects few of its rows to pass.

use super::statistics::Selectivity;
use crate::dvm::expr::{Expr, JoinCondition};
use crate::dvm::logical::tree::{NodeId, Op, OpTree};
use crate::dvm::types::Columns;

/// The most of a table's rows that are stored.
const RARE: f64 = 0.1;

pub fn replace(tree: &mut OpTree, id: NodeId, selectivity: Selectivity) -> Option<NodeId> {
    let (Op::Join(mut on), mut inputs) = (tree[id].op.clone(), tree[id].inputs.clone()) else { return None };
    for input in inputs.iter_mut() {
        let (Op::Scan(scan), own) = (&tree[*input].op, &tree[*input].columns) else { continue };
        let condition = JoinCondition::new(&(&tree[id].columns - own), own, &on);
        let joined_by: Columns = condition.right_operands().filter_map(Expr::as_column).cloned().collect();
        let is_joined_by =
            |name: &String| scan.fields.iter().any(|(field, held)| held == name && joined_by.contains(field));
        let is_local = |predicate: &Expr| !predicate.columns.is_empty() && predicate.columns.is_subset(own);
        let (local, rest): (Vec<_>, Vec<_>) = on.iter().cloned().partition(is_local);
        if !local.is_empty()
            && scan.table.keys.iter().any(|key| key.iter().all(is_joined_by))
            && own.iter().all(|column| column.ty.storable)
            && selectivity(scan, &local) <= RARE
        {
            let passing = tree.add(Op::Filter(local), [*input]);
            (*input, on) = (tree.add(Op::Stored, [passing]), rest);
        }
    }
    (inputs != tree[id].inputs).then(|| tree.add(Op::Join(on), inputs))
}
