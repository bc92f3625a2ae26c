//! Scalar expressions.
//!
//! An expression is printed once, by the server's deparser, in terms of its columns' names. It is then
//! valid wherever those are in scope, and is never looked into again.

use super::kernel::Kernel;
use super::types::{Column, Columns, Family, Type};
use crate::names::list;
use std::fmt::{self, Display};
use std::rc::Rc;

/// A strict B-tree operator, or the negation of its equality, applied to two expressions.
#[derive(Clone, Debug)]
pub struct Comparison {
    pub operands: [Expr; 2],
    pub operator: String,
    pub relation: Comparing,
    pub local_time: Option<LocalTime>,
}

/// An operand with no time zone that is compared with one that has. Where the clocks change, local
/// times are not in the order of their instants, and two can be the same instant.
#[derive(Clone, Debug)]
pub struct LocalTime {
    pub side: usize,
    /// The operand as a `timestamptz`.
    pub instant: Expr,
    /// The most seconds by which the clocks change.
    pub slack: i64,
}

/// What a comparison tests.
#[derive(Clone, Debug, PartialEq)]
pub enum Comparing {
    /// Agrees with the grouping of either operand.
    Equal,
    Unequal,
    /// `<` and its kin, with the operator that is its negation, and the position of the operand that it
    /// wants to be the lesser.
    Ordering {
        negator: String,
        lesser: usize,
    },
}

/// What could make an expression raise an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Risk {
    None,
    /// Only a number that is too large for its type.
    Overflow,
    Any,
}

/// How a lookup goes by a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Equal,
    Range,
    /// A range of numbers that may be too long for a B-tree, and so are indexed with fewer digits.
    Clamped,
    /// The column is an array, and holds a given value.
    Element,
    /// Through an operator that no B-tree has, such as `&&`.
    Overlap,
    /// Only within an expression.
    Computed,
    /// It is no lookup: all rows are read.
    Whole,
}

/// A way in which an index can find the rows that satisfy a predicate, other than its comparison.
#[derive(Clone, Debug)]
pub struct IndexPath {
    pub column: Column,
    pub access: Access,
    /// Follows from the predicate, and has to be said for the server to see the way.
    pub implied: Option<Expr>,
}

/// An expression that rounds or shifts a time, so that one value of it stands for a short range of a column.
#[derive(Clone, Debug)]
pub struct Bucket {
    pub column: Column,
    /// The most seconds by which the column can lie before a value, and after it.
    pub reach: [i64; 2],
}

impl Bucket {
    /// True of all rows in the bucket `value`, and of few others.
    pub fn around(&self, value: &Expr, boolean: &Rc<Type>) -> Expr {
        let [from, until] = [false, true].map(|is_end| self.bounded(value, is_end, boolean));
        Expr::new(format_args!("{from} AND {until}"), boolean, &from.columns)
    }

    /// True of all rows in the buckets up to `value`, or else of all in those from it on.
    pub fn bounded(&self, value: &Expr, is_end: bool, boolean: &Rc<Type>) -> Expr {
        let (operator, seconds) = if is_end { ("<=", self.reach[1]) } else { (">=", -self.reach[0]) };
        let sql = format!("{} {operator} {value} + interval '{seconds} s'", self.column);
        Expr::new(sql, boolean, value.columns.iter().chain([&self.column]))
    }
}

/// What an expression is made of, where its parts can be evaluated by themselves.
#[derive(Debug)]
pub enum Shape {
    /// Each test of a CASE with its result, and the last result.
    Choice(Vec<(Expr, Expr)>, Expr),
    /// Of integers or numerics.
    Product([Expr; 2]),
}

/// An expression over columns.
#[derive(Clone, Debug)]
pub struct Expr {
    /// Needs no parentheses around it.
    pub sql: String,
    pub ty: Rc<Type>,
    pub columns: Columns,
    /// The same computation over Arrow arrays, where there is one.
    pub kernel: Option<Kernel>,
    pub comparison: Option<Rc<Comparison>>,
    /// The cost of one evaluation, in simple operators.
    pub cost: f64,
    pub risk: Risk,
    pub bucket: Option<Rc<Bucket>>,
    /// If there are any: it is true exactly when all the conjuncts of one of them are.
    pub disjuncts: Vec<Vec<Expr>>,
    pub paths: Vec<IndexPath>,
    /// Only of an aggregate's argument.
    pub shape: Option<Rc<Shape>>,
}

impl Expr {
    /// An expression that we write ourselves.
    pub fn new<'a>(sql: impl Display, ty: &Rc<Type>, columns: impl IntoIterator<Item = &'a Column>) -> Self {
        Self {
            sql: format!("({sql})"),
            ty: ty.clone(),
            columns: columns.into_iter().cloned().collect(),
            kernel: None,
            comparison: None,
            cost: 1.0,
            risk: Risk::Any,
            bucket: None,
            disjuncts: Vec::new(),
            paths: Vec::new(),
            shape: None,
        }
    }

    /// The mean of some values, from their sum as the mean's type and their count.
    pub fn mean(total: &Column, count: &Column) -> Self {
        // A mean is never negative zero.
        let zero = if total.ty.family == Family::Float8 { " + 0" } else { "" };
        Self::new(format_args!("({total}{zero}) / {count}"), &total.ty, [total, count])
    }

    /// Marks an expression of our own as one that cannot fail.
    pub fn infallible(self) -> Self {
        Self { risk: Risk::None, ..self }
    }

    /// Whether it might fail on some rows and not on others.
    pub fn may_fail(&self) -> bool {
        self.risk != Risk::None && !self.columns.is_empty()
    }

    /// Tests the value itself, and never the fields of a row.
    pub fn is_null(&self, boolean: &Rc<Type>) -> Self {
        Self { risk: self.risk, ..Self::new(format_args!("{self} IS NOT DISTINCT FROM NULL"), boolean, &self.columns) }
    }

    pub fn is_present(&self, boolean: &Rc<Type>) -> Self {
        Self { risk: self.risk, ..Self::new(format_args!("{self} IS DISTINCT FROM NULL"), boolean, &self.columns) }
    }

    /// Its value if all its columns are NULL. For an aggregate, `has_row` says whether it is given that row or none.
    pub fn over_nulls(&self, has_row: bool) -> Self {
        let nulls = list(self.columns.iter().map(|column| format!("{} AS {column}", column.ty.null())));
        Self::new(format_args!("SELECT {self} FROM (SELECT {nulls}) nulls WHERE {has_row}"), &self.ty, [])
    }

    pub fn as_column(&self) -> Option<&Column> {
        match &self.kernel {
            Some(Kernel::Column(column)) => Some(column),
            _ => None,
        }
    }

    pub fn reads_any(&self, columns: &Columns) -> bool {
        !self.columns.is_disjoint(columns)
    }

    /// For an equality between an expression over `first` and one over `second`: the comparison,
    /// and the position in it of the operand over `second`.
    pub fn equates(&self, first: &Columns, second: &Columns) -> Option<(&Rc<Comparison>, usize)> {
        self.compares(first, second).filter(|(comparison, _)| comparison.relation == Comparing::Equal)
    }

    /// Like `equates`, for any comparison.
    pub fn compares(&self, first: &Columns, second: &Columns) -> Option<(&Rc<Comparison>, usize)> {
        let comparison = self.comparison.as_ref()?;
        let over = |side: usize, columns| {
            let operand = &comparison.operands[side];
            !operand.columns.is_empty() && operand.columns.is_subset(columns)
        };
        (0..2).find(|side| over(*side, second) && over(1 - side, first)).map(|side| (comparison, side))
    }
}

impl Comparison {
    pub fn is_ordering(&self) -> bool {
        matches!(self.relation, Comparing::Ordering { .. })
    }

    /// Whether each operand is compared here just as it is sorted by itself.
    pub fn follows_order(&self) -> bool {
        self.local_time.is_none() && self.operands[0].ty.collation == self.operands[1].ty.collation
    }

    /// As a predicate, with another operand of the same type at `side`. Not for a local time.
    pub fn with_operand(&self, side: usize, operand: Expr, boolean: &Rc<Type>) -> Expr {
        let mut comparison = self.clone();
        comparison.operands[side] = operand;
        let [a, b] = &comparison.operands;
        let test = Expr::new(format_args!("{a} {} {b}", self.operator), boolean, a.columns.iter().chain(&b.columns));
        Expr { risk: a.risk.max(b.risk), comparison: Some(Rc::new(comparison)), ..test }
    }

    /// An operand, in a form whose values differ only if they compare differently.
    pub fn key(&self, side: usize) -> &Expr {
        self.local_time.as_ref().filter(|local| local.side == side).map_or(&self.operands[side], |local| &local.instant)
    }
}

impl From<&Column> for Expr {
    fn from(column: &Column) -> Self {
        let kernel = Some(Kernel::Column(column.clone()));
        Self { sql: column.to_string(), kernel, cost: 0.0, ..Self::new("", &column.ty, [column]).infallible() }
    }
}

impl Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.sql)
    }
}

/// A join condition, by what its conjuncts read.
#[derive(Default)]
pub struct JoinCondition {
    /// Each with the position of its operand over the right input.
    pub equalities: Vec<(Rc<Comparison>, usize)>,
    pub left: Vec<Expr>,
    pub right: Vec<Expr>,
    pub rest: Vec<Expr>,
}

impl JoinCondition {
    pub fn new(left: &Columns, right: &Columns, on: &[Expr]) -> Self {
        let mut condition = Self::default();
        for predicate in on {
            match predicate.equates(left, right) {
                Some((comparison, side)) => condition.equalities.push((comparison.clone(), side)),
                None if predicate.columns.is_subset(right) => condition.right.push(predicate.clone()),
                None if predicate.columns.is_subset(left) => condition.left.push(predicate.clone()),
                None => condition.rest.push(predicate.clone()),
            }
        }
        condition
    }

    /// The right operand of each equality.
    pub fn right_operands(&self) -> impl Iterator<Item = &Expr> {
        self.equalities.iter().map(|(comparison, side)| &comparison.operands[*side])
    }

    /// Whether the right input can be grouped by those, so that a left row matches one group at most.
    pub fn can_group_right(&self) -> bool {
        self.equalities.iter().all(|(comparison, _)| comparison.local_time.is_none())
            && self.right_operands().all(|operand| operand.ty.sortable && operand.ty.storable)
    }
}

/// One item of an ORDER BY.
#[derive(Clone, Debug, PartialEq)]
pub struct SortKey {
    pub column: Column,
    pub descending: bool,
    pub nulls_first: bool,
}
