//! Tests for a match against the least and greatest values of each key, and not against every row.
//!
//! Some `y` is less than `x` if the least one is. Some `y` differs from `x` unless all are equal to it.
//!
//! Precondition: beside equalities, the condition of a semi join compares the two sides only once, and
//! the key is hot. Without this, a change is compared with every row that has its key.

use super::statistics::{Estimates, HOT_ROWS, Statistics};
use crate::dvm::accumulators::Function;
use crate::dvm::expr::{Comparing, Expr, JoinCondition};
use crate::dvm::logical::aggregate::AggregateCall;
use crate::dvm::logical::tree::{NodeId, Op, OpTree};
use crate::dvm::types::Columns;

pub fn replace(tree: &mut OpTree, id: NodeId, statistics: Statistics) -> Option<NodeId> {
    let (Op::Semi(kind, on), &[left, right]) = (&tree[id].op, &tree[id].inputs[..]) else { return None };
    let condition = JoinCondition::new(&tree[left].columns, &tree[right].columns, on);
    let [test] = &condition.rest[..] else { return None };
    let (comparison, side) = test.compares(&tree[left].columns, &tree[right].columns)?;
    let (kind, operand, boolean) = (kind.clone(), &comparison.operands[side], tree.types.boolean.clone());
    let can_store = condition.can_group_right() && operand.ty.storable && !operand.ty.is_domain;
    if !can_store || !comparison.follows_order() || operand.may_fail() || !tree[id].free.is_empty() {
        return None;
    }
    let (mut rows, mut keys, mut on) = (tree.filter(right, condition.right), Columns::new(), condition.left);
    for (equality, side) in condition.equalities {
        let key = tree.compute(&mut rows, equality.operands[side].clone());
        on.push(equality.with_operand(side, Expr::from(&key), &boolean));
        keys.insert(key);
    }
    if (Estimates { tree, rows, statistics }).hottest(&keys) < HOT_ROWS {
        return None;
    }
    let value = tree.compute(&mut rows, operand.clone());
    let [least, greatest] = [Function::Min, Function::Max]
        .map(|function| AggregateCall::internal(tree.column(&value.ty), function, &value));
    let (low, high) = (Expr::from(&least.column), Expr::from(&greatest.column));
    rows = tree.regroup(rows, &Vec::from_iter(keys), vec![least, greatest]);
    if let Comparing::Ordering { lesser, .. } = comparison.relation {
        on.push(comparison.with_operand(side, if lesser == side { low } else { high }, &boolean));
    } else {
        // This changes only when a key comes to have one value, or ceases to.
        let sole = format!("CASE WHEN {low} {} {high} THEN {low} END", value.ty.equals.as_ref()?);
        rows = tree.filter(rows, vec![low.is_present(&boolean)]);
        let sole = tree.compute(&mut rows, Expr::new(sole, &value.ty, low.columns.iter().chain(&high.columns)));
        let differs = comparison.with_operand(side, Expr::from(&sole), &boolean);
        on.push(comparison.operands[1 - side].is_present(&boolean));
        on.push(Expr::new(format_args!("{differs} IS NOT FALSE"), &boolean, &differs.columns));
    }
    Some(tree.add(Op::Semi(kind, on), [left, rows]))
}
