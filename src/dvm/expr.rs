//! Scalar expressions.
//!
//! An expression is printed once, by the server's deparser, in terms of its columns' names. It is then
//! valid wherever those are in scope, and is never looked into again.

use super::kernel::Kernel;
use super::types::{Column, Columns, Type};
use std::fmt::{self, Display};
use std::rc::Rc;

/// A strict B-tree operator applied to two expressions.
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
    /// `<` and its kin, with the operator that is its negation.
    Ordering { negator: String },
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
        }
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
    /// An operand, in a form whose values differ only if they compare differently.
    pub fn key(&self, side: usize) -> &Expr {
        self.local_time.as_ref().filter(|local| local.side == side).map_or(&self.operands[side], |local| &local.instant)
    }
}

impl From<&Column> for Expr {
    fn from(column: &Column) -> Self {
        let kernel = Some(Kernel::Column(column.clone()));
        Self { sql: column.to_string(), kernel, cost: 0.0, ..Self::new("", &column.ty, [column]) }
    }
}

impl Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.sql)
    }
}

/// One item of an ORDER BY.
#[derive(Clone, Debug, PartialEq)]
pub struct SortKey {
    pub column: Column,
    pub descending: bool,
    pub nulls_first: bool,
}
