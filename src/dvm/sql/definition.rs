//! What each logical operator means, as a query of the current rows of its inputs.

use super::tree::{Builtin, JoinedBy, Name, Scalar, Select, Source, Unary};
use crate::dvm::access::Case;
use crate::dvm::expr::{Comparison, Expr};
use crate::dvm::logical::aggregate::Aggregate;
use crate::dvm::logical::tree::{Collect, Match, Node, NodeId, Op, Padding};
use crate::dvm::state::Layout;
use crate::dvm::types::{Column, Columns};
use std::rc::Rc;

/// A node, as the operators that read it see it.
#[derive(Clone)]
pub struct Input {
    pub id: NodeId,
    pub columns: Columns,
    /// Its current rows, from its state if it has any.
    pub rows: Rc<Select>,
    pub is_single_row: bool,
}

impl From<&Input> for Source {
    fn from(input: &Input) -> Self {
        Self::Query(input.rows.clone())
    }
}

/// The rows of a state that are its operator's output.
pub fn state_rows(layout: &Rc<Layout>, columns: &Columns) -> Select {
    let present = layout.present.iter().map(|column| Scalar::from(column).unary(Unary::IsPresent));
    Select::of(layout).filter(present).select(columns)
}

/// A query whose first source is the node's first input, wherever the operator treats that row by
/// row. A union is a `Source::UnionAll` of such queries.
pub fn definition(node: &Node, inputs: &[Input]) -> Select {
    let scalars = |on: &[Expr]| on.iter().map(Scalar::from).collect();
    let first = || Select::of(&inputs[0]);
    let rows = match &node.op {
        Op::Scan(scan) => Select::of(Source::Table(scan.table.clone())),
        Op::Generate { sql, yields, .. } | Op::Opaque { sql, yields, .. } => {
            Select::of(Source::Text(sql.clone(), yields.clone()))
        }
        Op::Filter(on) | Op::Join(on) => Select::product(inputs).filter(on),
        Op::Map(_) | Op::Window(_) | Op::Semi(Match::Mark(_), _) | Op::Barrier | Op::Stored | Op::Recursive(_) => {
            first()
        }
        Op::Working { .. } => unreachable!("only its state has its rows"),
        Op::Outer(Padding::Left, on) => first().join_by(JoinedBy::Left(scalars(on)), &inputs[1]),
        Op::Outer(Padding::Full, on) => first().join_by(JoinedBy::Full(scalars(on)), &inputs[1]),
        Op::Semi(Match::Semi, on) => first().filter([has_match(&inputs[1], on)]),
        Op::Semi(Match::Anti, on) => first().filter([has_match(&inputs[1], on).unary(Unary::Not)]),
        Op::Lateral { pad } => {
            let join = if *pad { JoinedBy::Left(Vec::new()) } else { JoinedBy::Cross };
            first().join_by(join, Source::Lateral(inputs[1].rows.clone()))
        }
        Op::Union(columns) => {
            let branch = |(position, input): (usize, &Input)| {
                Select::of(input).compute_each(columns.iter().map(|(column, from)| (column, &from[position])))
            };
            match inputs {
                [only] => return branch((0, only)),
                _ => Select::of(Source::UnionAll(inputs.iter().enumerate().map(branch).collect())),
            }
        }
        Op::Aggregate(aggregate) => return grouped(aggregate, (&inputs[0]).into()),
        Op::Limit(limit) => Select {
            offset: limit.offset,
            limit: limit.count.map(Scalar::Integer),
            with_ties: limit.with_ties,
            ..first().order_by(&limit.order)
        },
        Op::Collect(how, column) => {
            let value = match how {
                Collect::Exists => Scalar::Exists(first().into()),
                Collect::Scalar(value) => Scalar::Subquery(first().select([value]).into()),
                Collect::Array(value, order) => Scalar::ArrayOf(first().select([value]).order_by(order).into()),
            };
            return Select::default().compute(column, value);
        }
    };
    rows.compute_each(node.columns.iter().map(|column| (column, made(node, inputs, column).unwrap_or(column.into()))))
}

/// The value of a column that the operator itself makes.
fn made(node: &Node, inputs: &[Input], column: &Column) -> Option<Scalar> {
    Some(match &node.op {
        Op::Scan(scan) => Scalar::Attribute(scan.fields.iter().find(|(field, _)| field == column)?.1.clone()),
        Op::Map(computed) => (&computed.iter().find(|(target, _)| target == column)?.1).into(),
        Op::Window(window) => {
            let call = window.calls.iter().position(|call| call.column == *column)?;
            Scalar::WindowCall { window: Rc::new(window.clone()), call, tie: None }
        }
        Op::Semi(Match::Mark(mark), on) if mark == column => has_match(&inputs[1], on),
        _ => return None,
    })
}

/// The groups of some rows.
pub fn grouped(aggregate: &Aggregate, mut rows: Source) -> Select {
    // The server shows the keys of a group's first row.
    if aggregate.spelled_by.is_some() && aggregate.keys.iter().any(|key| !key.ty.equal_is_identical) {
        let order = aggregate.keys.iter().filter(|key| key.ty.sortable).chain(&aggregate.spelled_by);
        rows = Select::of(rows).select(&aggregate.reads()).order_by(order.map(Name::from)).into();
    }
    let calls = aggregate.calls.iter().map(|call| (&call.column, Scalar::Aggregate(Rc::new(call.clone()))));
    Select::of(rows).group_by(&aggregate.keys).select(&aggregate.keys).compute_each(calls)
}

/// For a single inequality against a single row: it, and the position of that row's operand.
pub fn threshold<'a>(right: &Input, on: &'a [Expr]) -> Option<(&'a Rc<Comparison>, usize)> {
    let [predicate] = on else { return None };
    let found = predicate.compares(&(&predicate.columns - &right.columns), &right.columns)?;
    (found.0.is_ordering() && right.is_single_row).then_some(found)
}

/// The predicates of the rows that are in this case, and in no earlier one.
pub fn exclusively(case: &Case) -> Vec<Scalar> {
    let earlier = case.unless.iter().map(|on| Scalar::builtin(Builtin::And, on).unary(Unary::IsNotTrue));
    case.on.iter().map(Scalar::from).chain(earlier).collect()
}

/// Whether some row of `right` satisfies the predicates.
pub fn has_match(right: &Input, on: &[Expr]) -> Scalar {
    let Some((comparison, side)) = threshold(right, on) else {
        return Scalar::Exists(Select::of(right).filter(on).into());
    };
    // As a scalar subquery, the bound can drive an index scan.
    let bound = Select::of(right).compute(Name::Helper("bound"), &comparison.operands[side]);
    let test = Scalar::compared(comparison, side, Scalar::Subquery(bound.into()));
    Scalar::builtin(Builtin::And, [test.clone(), test.unary(Unary::IsPresent)])
}
