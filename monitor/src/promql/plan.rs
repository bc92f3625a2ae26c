//! Lowers PromQL's syntax tree to the operations that are supported.

use promql_parser::parser::token::{T_AVG, T_MAX, T_MIN, T_SUM};
use promql_parser::parser::{AggregateExpr, Call, Expr, LabelModifier, MatrixSelector};

use super::{Result, Selector, parse, unsupported};
use crate::exposition::{Labels, NAME};
use crate::store::Millis;

/// A whole query.
pub enum Query {
    /// The samples as they were recorded, as in `metric[5m]`.
    Samples(Window),
    /// A value for each series at each step.
    Vector(Vector),
}

/// Some series over the `length` before each step.
pub struct Window {
    pub selector: Selector,
    pub length: Millis,
}

/// An expression that has at most one value for each series at a given time.
pub enum Vector {
    Select(Selector),
    Rate(Window),
    Increase(Window),
    OverTime(Extreme, Window),
    Aggregate(Aggregate, Grouping, Box<Vector>),
    HistogramQuantile(f64, Box<Vector>),
}

#[derive(Clone, Copy)]
pub enum Aggregate {
    Sum,
    Avg,
    Min,
    Max,
}

#[derive(Clone, Copy)]
pub enum Extreme {
    Min,
    Max,
}

pub enum Grouping {
    By(Vec<String>),
    Without(Vec<String>),
}

impl Grouping {
    /// The labels of the group that a series falls into.
    pub fn key(&self, mut labels: Labels) -> Labels {
        labels.retain(|label, _| match self {
            Self::By(kept) => kept.contains(label),
            Self::Without(dropped) => label != NAME && !dropped.contains(label),
        });
        labels
    }
}

impl Query {
    pub fn parse(text: &str) -> Result<Self> {
        match without_parentheses(&parse(text)?) {
            Expr::MatrixSelector(selector) => window(selector).map(Self::Samples),
            other => vector(other).map(Self::Vector),
        }
    }
}

fn without_parentheses(mut expression: &Expr) -> &Expr {
    while let Expr::Paren(inner) = expression {
        expression = &inner.expr;
    }
    expression
}

fn window(selector: &MatrixSelector) -> Result<Window> {
    match Millis::try_from(selector.range.as_millis()) {
        Ok(length @ 1..) => Ok(Window { selector: Selector::lower(&selector.vs)?, length }),
        _ => unsupported("a range of this length"),
    }
}

fn vector(expression: &Expr) -> Result<Vector> {
    match without_parentheses(expression) {
        Expr::VectorSelector(selector) => Selector::lower(selector).map(Vector::Select),
        Expr::Aggregate(aggregation) => aggregate(aggregation),
        Expr::Call(function) => call(function),
        Expr::Binary(binary) => unsupported(format!("the operator {}", binary.op)),
        Expr::Subquery(_) => unsupported("subqueries"),
        other => unsupported(format!("the expression {other}")),
    }
}

fn aggregate(aggregation: &AggregateExpr) -> Result<Vector> {
    let operation = match aggregation.op.id() {
        T_SUM => Aggregate::Sum,
        T_AVG => Aggregate::Avg,
        T_MIN => Aggregate::Min,
        T_MAX => Aggregate::Max,
        _ => return unsupported(format!("the aggregation {}", aggregation.op)),
    };
    let grouping = match &aggregation.modifier {
        None => Grouping::By(Vec::new()),
        Some(LabelModifier::Include(by)) => Grouping::By(by.labels.clone()),
        Some(LabelModifier::Exclude(without)) => Grouping::Without(without.labels.clone()),
    };
    let input = vector(&aggregation.expr)?;
    Ok(Vector::Aggregate(operation, grouping, input.into()))
}

fn call(call: &Call) -> Result<Vector> {
    let arguments = call.args.args.iter().map(|arg| without_parentheses(arg));
    match (call.func.name, arguments.collect::<Vec<_>>().as_slice()) {
        ("rate", [Expr::MatrixSelector(input)]) => window(input).map(Vector::Rate),
        ("increase", [Expr::MatrixSelector(input)]) => window(input).map(Vector::Increase),
        ("min_over_time", [Expr::MatrixSelector(input)]) => Ok(Vector::OverTime(Extreme::Min, window(input)?)),
        ("max_over_time", [Expr::MatrixSelector(input)]) => Ok(Vector::OverTime(Extreme::Max, window(input)?)),
        ("rate" | "increase" | "min_over_time" | "max_over_time", _) => unsupported("subqueries"),
        ("histogram_quantile", [Expr::NumberLiteral(quantile), input]) => {
            Ok(Vector::HistogramQuantile(quantile.val, vector(input)?.into()))
        }
        ("histogram_quantile", _) => unsupported("a quantile that is not a plain number"),
        (name, _) => unsupported(format!("the function {name}")),
    }
}
