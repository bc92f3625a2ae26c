//! Chooses the operator for a node.

use crate::dvm::logical::tree::{NodeId, Op, Padding};
use crate::dvm::operators::afresh::Rerun;
use crate::dvm::operators::aggregate::{Accumulate, Percentiles, Reread};
use crate::dvm::operators::join::{InnerJoin, OuterJoin};
use crate::dvm::operators::lateral::Reevaluate;
use crate::dvm::operators::linear::{RowByRow, UnionAll, Unmaintained};
use crate::dvm::operators::scan::LogScan;
use crate::dvm::operators::semi_join::SemiJoin;
use crate::dvm::operators::stored::Materialized;
use crate::dvm::operators::window::OrderedWindow;
use crate::dvm::operators::{Context, Description, Operator};

/// A node that has several readers is stored once its SQL would name more tables than this.
const MAX_REPEATED_TABLES: usize = 3;

/// `tables` is how many tables and states the node's definition names.
pub fn choose(context: &Context, id: NodeId, tables: usize) -> Box<dyn Operator> {
    if !context.has_delta(id) {
        return Box::new(Unmaintained(Description::new(context.tree[id].kind(), "per_outer_row")));
    }
    let operator = by_rule(context, id);
    // No index lookup reaches into a full join.
    let is_opaque = matches!(context.tree[id].op, Op::Outer(Padding::Full, _)) && is_joined(context, id);
    let is_repeated = context.readers_of(id).len() > 1 && tables > MAX_REPEATED_TABLES;
    match operator.layout().is_none() && (is_opaque || is_repeated) {
        true => Box::new(Materialized::new(context, id, operator)),
        false => operator,
    }
}

fn by_rule(context: &Context, id: NodeId) -> Box<dyn Operator> {
    let node = &context.tree[id];
    match &node.op {
        Op::Scan(scan) => Box::new(LogScan::new(context, id, scan)),
        Op::Lateral { pad } if context.tree.can_change(node.inputs[1]) => Box::new(Reevaluate::new(context, id, *pad)),
        Op::Filter(_) | Op::Map(_) | Op::Lateral { .. } => Box::new(RowByRow::new(context, id)),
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

/// Whether a join reads the node with no stateful operator in between.
fn is_joined(context: &Context, id: NodeId) -> bool {
    context.readers_of(id).iter().any(|reader| match context.tree[*reader].op {
        Op::Join(_) | Op::Outer(..) | Op::Semi(..) => true,
        Op::Filter(_) | Op::Map(_) | Op::Union(_) => is_joined(context, *reader),
        _ => false,
    })
}
