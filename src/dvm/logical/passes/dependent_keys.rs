//! Groups by a table's key alone, and looks its other columns up afterwards. A new name for a tenant
//! then changes one row, and does not move all its orders to another group.
//!
//! Precondition: a constraint enforces that key, the table is joined by it to a hot key, and the grouping
//! has a call that cannot be taken before the join.

use super::statistics::{Estimates, HOT_ROWS, Statistics};
use crate::dvm::expr::{Comparing, Comparison, Expr, JoinCondition};
use crate::dvm::logical::aggregate::AggregateCall;
use crate::dvm::logical::tree::{NodeId, Op, OpTree, Padding, Scan};
use crate::dvm::types::{Column, Columns};

pub fn replace(tree: &mut OpTree, id: NodeId, statistics: Statistics) -> Option<NodeId> {
    let Op::Aggregate(mut aggregate) = tree[id].op.clone() else { return None };
    let can_go_first =
        |call: &AggregateCall| call.fold().is_some_and(|fold| !fold.distinct && fold.function.has_partials());
    if aggregate.calls.iter().all(can_go_first) || !tree[id].free.is_empty() {
        return None;
    }
    let (input, mut lookups) = (tree[id].inputs[0], Vec::new());
    let (scans, on) = joined_tables(tree, input);
    for scan in scans {
        let is_key = |(_, name): &(Column, String)| scan.table.enforced_key.contains(name);
        let grouped = scan.fields.iter().filter(|(column, _)| aggregate.keys.contains(column));
        let (key, mut fields): (Vec<_>, Vec<_>) = grouped.cloned().partition(is_key);
        // A direct argument of a call has to be a key.
        fields.retain(|(column, _)| !aggregate.calls.iter().any(|call| call.expr.columns.contains(column)));
        let key_columns: Columns = key.iter().map(|(column, _)| column.clone()).collect();
        let condition = JoinCondition::new(&key_columns, &(&tree[input].columns - &key_columns), &on);
        let partners: Columns = condition.right_operands().flat_map(|operand| operand.columns.clone()).collect();
        let is_hot =
            || !partners.is_empty() && (Estimates { tree, rows: input, statistics }).hottest(&partners) >= HOT_ROWS;
        if key.len() == scan.table.enforced_key.len() && !fields.is_empty() && is_hot() {
            aggregate.keys.retain(|key| fields.iter().all(|(column, _)| column != key));
            lookups.push((Scan { table: scan.table, fields }, key));
        }
    }
    let rows = (!lookups.is_empty()).then(|| tree.add(Op::Aggregate(aggregate), [input]))?;
    lookups.into_iter().try_fold(rows, |rows, (scan, key)| looked_up(tree, rows, scan, key))
}

/// The scans whose rows are joined in the node, and the predicates of those joins.
fn joined_tables(tree: &OpTree, id: NodeId) -> (Vec<Scan>, Vec<Expr>) {
    let (mut scans, mut predicates, mut waiting) = (Vec::new(), Vec::new(), vec![id]);
    while let Some(id) = waiting.pop() {
        match &tree[id].op {
            Op::Scan(scan) => scans.push(scan.clone()),
            Op::Join(on) | Op::Outer(_, on) => {
                predicates.extend(on.iter().cloned());
                waiting.extend(&tree[id].inputs);
            }
            Op::Map(_) | Op::Filter(_) | Op::Semi(..) => waiting.push(tree[id].inputs[0]),
            _ => {}
        }
    }
    (scans, predicates)
}

/// A group whose key an outer join has padded finds no row.
fn looked_up(tree: &mut OpTree, groups: NodeId, mut scan: Scan, key: Vec<(Column, String)>) -> Option<NodeId> {
    let mut on = Vec::new();
    for (grouped, name) in key {
        let (own, operator) = (tree.column(&grouped.ty), grouped.ty.equals.clone()?);
        let operands = [Expr::from(&grouped), Expr::from(&own)];
        let equality = Comparison { operands, operator, relation: Comparing::Equal, local_time: None };
        on.push(equality.with_operand(1, Expr::from(&own), &tree.types.boolean));
        scan.fields.push((own, name));
    }
    scan.fields.sort_by_key(|(column, _)| column.id);
    let table = tree.add(Op::Scan(scan), []);
    Some(tree.add(Op::Outer(Padding::Left, on), [groups, table]))
}
