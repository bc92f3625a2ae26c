//! Turns a correlated aggregate, window or limit into one over all rows, by the correlated key. It then
//! keeps state, and an outer row only looks its result up.
//!
//! Precondition: the operator's input is correlated by equalities alone, and the key is hot.
//!
//! The subquery now also runs over keys that no outer row has. If some part of it might fail there,
//! its rows are first restricted to those that match one.

use super::statistics::{Estimates, HOT_ROWS, Statistics};
use crate::dvm::expr::{Expr, JoinCondition};
use crate::dvm::logical::aggregate::AggregateCall;
use crate::dvm::logical::tree::{Collect, Match, NodeId, Op, OpTree, Padding};
use crate::dvm::logical::window::{Window, WindowFunction};
use crate::dvm::types::{Column, Columns};
use std::collections::HashMap;

pub fn replace(tree: &mut OpTree, id: NodeId, statistics: Statistics) -> Option<NodeId> {
    let (&Op::Lateral { pad }, &[outer, subquery]) = (&tree[id].op, &tree[id].inputs[..]) else { return None };
    if !tree[id].free.is_empty() || !tree.can_change(subquery) {
        return None;
    }
    let is_scalar = matches!(tree[subquery].op, Op::Collect(Collect::Scalar(_), _));
    let is_one_value = is_scalar && has_at_most_one_row(tree, tree[subquery].inputs[0]);
    let mut raiser = Raiser { tree, outer, statistics, raised: HashMap::new(), has_raised: false };
    let subquery = raiser.raise(subquery, false);
    if !raiser.has_raised {
        return None;
    }
    let (Op::Collect(Collect::Scalar(value), column), true) = (tree[subquery].op.clone(), is_one_value) else {
        return Some(attach(tree, outer, subquery, pad));
    };
    let rows = attach(tree, outer, tree[subquery].inputs[0], true);
    Some(tree.map(rows, vec![(column, Expr::from(&value))]))
}

fn has_at_most_one_row(tree: &OpTree, id: NodeId) -> bool {
    match &tree[id].op {
        Op::Map(_) | Op::Filter(_) => has_at_most_one_row(tree, tree[id].inputs[0]),
        Op::Limit(limit) => !limit.with_ties && limit.count.is_some_and(|count| count <= 1),
        _ => tree.is_single_row(id),
    }
}

fn attach(tree: &mut OpTree, outer: NodeId, subquery: NodeId, pad: bool) -> NodeId {
    in_place_of_unit(tree, outer, subquery).unwrap_or_else(|| tree.lateral(outer, subquery, pad, Vec::new()))
}

/// A subquery that only looks up one row and computes with it can do so for all outer rows at once.
fn in_place_of_unit(tree: &mut OpTree, outer: NodeId, id: NodeId) -> Option<NodeId> {
    let (op, mut inputs) = (tree[id].op.clone(), tree[id].inputs.clone());
    inputs[0] = match (&op, &inputs[..]) {
        (Op::Map(_), [input]) => in_place_of_unit(tree, outer, *input)?,
        (Op::Outer(Padding::Left, _), [unit, found]) if tree[*unit].op.is_unit() && tree[*found].free.is_empty() => {
            outer
        }
        _ => return None,
    };
    Some(tree.add(op, inputs))
}

fn may_fail(tree: &OpTree, id: NodeId) -> bool {
    match &tree[id].op {
        Op::Filter(on) | Op::Join(on) | Op::Outer(_, on) | Op::Semi(_, on) => {
            on.iter().any(|predicate| predicate.may_fail() && predicate.comparison.is_none())
        }
        Op::Map(computed) => computed.iter().any(|(_, expr)| expr.may_fail()),
        Op::Aggregate(aggregate) => aggregate.calls.iter().any(|call| call.expr.may_fail()),
        Op::Window(window) => window.calls.iter().any(|call| matches!(call.function, WindowFunction::Other)),
        Op::Lateral { .. } => true,
        _ => false,
    }
}

/// Moves the correlation of one subquery above its stateful operators.
struct Raiser<'a> {
    tree: &'a mut OpTree,
    outer: NodeId,
    statistics: Statistics<'a>,
    raised: HashMap<(NodeId, bool), NodeId>,
    has_raised: bool,
}

/// Uncorrelated rows, of which an outer row is to see those with one key.
struct Keyed {
    rows: NodeId,
    keys: Vec<Column>,
    /// These read only the keys and the outer row.
    on: Vec<Expr>,
}

impl Raiser<'_> {
    /// The same rows as `id`. With `is_guarded`, an operator above might fail on any others.
    fn raise(&mut self, id: NodeId, is_guarded: bool) -> NodeId {
        if self.tree[id].free.is_disjoint(&self.tree[self.outer].columns) {
            return id;
        }
        if let Some(known) = self.raised.get(&(id, is_guarded)) {
            return *known;
        }
        let (op, mut inputs) = (self.tree[id].op.clone(), self.tree[id].inputs.clone());
        // What stands above a grouping with no keys is applied after the lookup.
        let is_looked_up = matches!(&op, Op::Aggregate(aggregate) if aggregate.keys.is_empty());
        let guards = is_guarded && !is_looked_up || may_fail(self.tree, id);
        inputs.iter_mut().for_each(|input| *input = self.raise(*input, guards));
        if let Op::Filter(on) = &op
            && guards
            && self.tree[inputs[0]].free.is_empty()
            && self.tree[id].free.is_subset(&self.tree[self.outer].columns)
        {
            inputs[0] = self.tree.add(Op::Semi(Match::Semi, on.clone()), [inputs[0], self.outer]);
        }
        let rows = self.by_key(&op, &inputs).unwrap_or_else(|| self.tree.add(op, inputs));
        self.raised.insert((id, is_guarded), rows);
        rows
    }

    fn by_key(&mut self, op: &Op, inputs: &[NodeId]) -> Option<NodeId> {
        let is_stateful = match op {
            Op::Aggregate(aggregate) => aggregate.spelled_by.is_none(),
            // With no order, the server stops early, or goes by that of a set-returning function.
            Op::Limit(limit) => !limit.order.is_empty(),
            Op::Window(window) => !window.order.is_empty() || !window.calls.iter().any(|call| call.tells_peers_apart()),
            _ => false,
        };
        let Keyed { rows, keys, on } = is_stateful.then(|| self.keyed(inputs[0], &op.reads()))??;
        let with_keys = |own: &[Column]| Vec::from_iter(Columns::from_iter(keys.iter().chain(own).cloned()));
        self.has_raised = true;
        let rows = match op.clone() {
            Op::Aggregate(aggregate) if aggregate.keys.is_empty() => {
                return Some(self.looked_up(Keyed { rows, keys, on }, aggregate.calls));
            }
            Op::Aggregate(aggregate) => self.tree.aggregate(rows, with_keys(&aggregate.keys), aggregate.calls),
            Op::Window(window) => {
                self.tree.add(Op::Window(Window { partition: with_keys(&window.partition), ..window }), [rows])
            }
            Op::Limit(limit) => self.tree.limit_each(rows, keys, limit),
            _ => unreachable!("no other operator has state"),
        };
        Some(self.tree.filter(rows, on))
    }

    /// `reads` are the columns that the operator above needs.
    fn keyed(&mut self, id: NodeId, reads: &Columns) -> Option<Keyed> {
        let (tree, outer) = (&mut *self.tree, self.outer);
        let (mut rows, pulled) = tree.decorrelate(id, outer)?;
        let condition = JoinCondition::new(&tree[outer].columns, &tree[rows].columns, &pulled);
        let is_plain = tree[rows].free.is_empty() && reads.is_subset(&tree[rows].columns) && tree.can_change(rows);
        if !is_plain || condition.equalities.is_empty() || !condition.rest.is_empty() || !condition.can_group_right() {
            return None;
        }
        let (mut keys, mut on) = (Vec::new(), condition.left);
        for (comparison, side) in condition.equalities {
            let key = tree.compute(&mut rows, comparison.operands[side].clone());
            on.push(comparison.with_operand(side, Expr::from(&key), &tree.types.boolean));
            keys.extend((!keys.contains(&key)).then_some(key));
        }
        let hottest = Estimates { tree, rows, statistics: self.statistics }.hottest(&keys.iter().cloned().collect());
        (hottest >= HOT_ROWS).then_some(Keyed { rows, keys, on })
    }

    /// One row, which has the values over no rows if there is no such group.
    fn looked_up(&mut self, Keyed { rows, keys, on }: Keyed, mut calls: Vec<AggregateCall>) -> NodeId {
        let (tree, mut values) = (&mut *self.tree, Vec::new());
        let is_missing = Expr::from(&keys[0]).is_null(&tree.types.boolean);
        for call in &mut calls {
            let Some(empty) = call.over_no_rows() else { continue };
            let found = tree.column(&call.column.ty);
            let sql = format!("CASE WHEN {is_missing} THEN {empty} ELSE {found} END");
            let value = Expr::new(sql, &found.ty, [&keys[0], &found]).infallible();
            values.push((std::mem::replace(&mut call.column, found), value));
        }
        let inputs = [tree.unit(), tree.aggregate(rows, keys, calls)];
        let found = tree.add(Op::Outer(Padding::Left, on), inputs);
        tree.map(found, values)
    }
}
