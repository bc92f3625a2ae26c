//! Chooses the operator for a node.

use crate::dvm::logical::tree::{NodeId, Op, Padding};
use crate::dvm::operators::afresh::Rerun;
use crate::dvm::operators::aggregate::{Accumulate, Percentiles, Reread};
use crate::dvm::operators::join::{InnerJoin, OuterJoin};
use crate::dvm::operators::lateral::Reevaluate;
use crate::dvm::operators::linear::{RowByRow, UnionAll, Unmaintained};
use crate::dvm::operators::recursion::{DistinctLevels, Levels, Recursion};
use crate::dvm::operators::scan::LogScan;
use crate::dvm::operators::semi_join::SemiJoin;
use crate::dvm::operators::stored::Materialized;
use crate::dvm::operators::window::OrderedWindow;
use crate::dvm::operators::{Context, Description, Operator};
use crate::dvm::types::{Column, Type};

/// A node that has several readers is stored once its SQL would name more tables than this.
const MAX_REPEATED_TABLES: usize = 3;

/// Each link of a chain of subqueries or outer joins names all the links before it, which the server is slow to
/// plan. So one is stored past this many: within a subquery, and anywhere.
const MAX_SEARCHED_TABLES: usize = 5;
const MAX_CHAINED_TABLES: usize = 24;

/// `tables` is how many tables and states the node's definition names.
pub fn choose(context: &Context, id: NodeId, tables: usize) -> Box<dyn Operator> {
    if !context.has_delta(id) {
        return Box::new(Unmaintained(Description::new(context.tree[id].kind(), "per_outer_row")));
    }
    let operator = by_rule(context, id);
    // No index lookup reaches into a full join.
    let is_opaque = matches!(context.tree[id].op, Op::Outer(Padding::Full, _)) && is_joined(context, id);
    let is_deep = |reader: &NodeId| match (&context.tree[*reader].op, &context.tree[*reader].inputs[..]) {
        (Op::Semi(..), [_, searched]) if *searched == id => tables > MAX_SEARCHED_TABLES,
        (Op::Semi(..) | Op::Outer(..), _) => tables > MAX_CHAINED_TABLES,
        _ => false,
    };
    let is_repeated =
        context.readers_of(id).len() > 1 && tables > MAX_REPEATED_TABLES || context.readers_of(id).iter().any(is_deep);
    let is_demanded = matches!(context.tree[id].op, Op::Barrier | Op::Stored);
    match operator.layout().is_none() && (is_opaque || is_repeated || is_demanded || computes_for_bound(context, id)) {
        true => Box::new(Materialized::new(context, id, operator)),
        false => operator,
    }
}

fn by_rule(context: &Context, id: NodeId) -> Box<dyn Operator> {
    let node = &context.tree[id];
    match &node.op {
        Op::Scan(scan) => Box::new(LogScan::new(context, id, scan)),
        Op::Lateral { pad } if context.tree.can_change(node.inputs[1]) => Box::new(Reevaluate::new(context, id, *pad)),
        Op::Working { columns, is_distinct: true } => Box::new(DistinctLevels::new(context, columns)),
        Op::Working { .. } => Box::new(Levels::new(context, id)),
        Op::Recursive(_) => Box::new(Recursion::new(context, id)),
        Op::Filter(_) | Op::Map(_) | Op::Barrier | Op::Stored | Op::Lateral { .. } => {
            Box::new(RowByRow::new(context, id))
        }
        Op::Union(columns) => Box::new(UnionAll::new(context, id, columns)),
        Op::Join(on) => Box::new(InnerJoin::new(context, id, on)),
        Op::Outer(padding, on) => Box::new(OuterJoin::new(context, id, *padding, on)),
        Op::Semi(kind, on) => Box::new(SemiJoin::new(context, id, kind, on)),
        Op::Aggregate(aggregate) if aggregate.accumulates() => Box::new(Accumulate::new(context, id, aggregate)),
        Op::Aggregate(aggregate) if let Some(wanted) = aggregate.percentiles() => {
            Box::new(Percentiles::new(context, id, aggregate, wanted))
        }
        Op::Aggregate(aggregate) => Box::new(Reread::new(context, id, aggregate)),
        Op::Window(window) => Box::new(OrderedWindow::new(context, id, window)),
        Op::Opaque { why, .. } => Box::new(Rerun::new(context, id, why)),
        Op::Generate { .. } | Op::Limit(_) | Op::Collect(..) => {
            Box::new(Unmaintained(Description::new(node.kind(), "constant")))
        }
    }
}

/// Whether the node computes a column that a moving bound is compared with, and that an index can hold.
fn computes_for_bound(context: &Context, id: NodeId) -> bool {
    let (node, can_index) = (&context.tree[id], |ty: &Type| ty.fits_btree() || ty.is_long_number());
    let Op::Map(computed) = &node.op else { return false };
    let mut made = computed.iter().filter(|(column, expr)| expr.as_column().is_none() && can_index(&column.ty));
    node.columns.iter().all(|column| column.ty.storable)
        && context.tree.can_change(id)
        && made.any(|(column, _)| meets_bound(context, id, column))
}

fn meets_bound(context: &Context, id: NodeId, column: &Column) -> bool {
    let tree = &context.tree;
    context.readers_of(id).iter().any(|reader| match (&tree[*reader].op, &tree[*reader].inputs[..]) {
        (Op::Semi(_, on), &[left, right]) if left == id => {
            let comparisons =
                on.iter().filter_map(|predicate| predicate.comparison.as_deref()).filter(|test| test.is_ordering());
            let is_compared =
                comparisons.flat_map(|test| &test.operands).any(|operand| operand.as_column() == Some(column));
            is_compared && on.len() == 1 && tree.is_single_row(right) && tree.can_change(right)
                || meets_bound(context, *reader, column)
        }
        (Op::Filter(_) | Op::Map(_) | Op::Join(_), _) => meets_bound(context, *reader, column),
        _ => false,
    })
}

/// Whether a join reads the node with no stateful operator in between.
fn is_joined(context: &Context, id: NodeId) -> bool {
    context.readers_of(id).iter().any(|reader| match context.tree[*reader].op {
        Op::Join(_) | Op::Outer(..) | Op::Semi(..) => true,
        Op::Filter(_) | Op::Map(_) | Op::Union(_) => is_joined(context, *reader),
        _ => false,
    })
}
