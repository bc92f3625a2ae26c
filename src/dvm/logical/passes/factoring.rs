//! Takes apart an aggregate's argument that reads both sides of a join, so that what it reads of the
//! many side can be aggregated first: `sum(x * rate)` is `sum(x) * rate` for each rate, and a CASE that
//! the other side decides chooses among partial results.

use crate::dvm::accumulators::Function;
use crate::dvm::expr::{Expr, Shape};
use crate::dvm::logical::tree::OpTree;
use crate::dvm::types::{Column, Columns};

/// An argument, in terms of columns.
#[derive(Clone)]
pub enum Factored {
    Value(Column),
    /// Each test with its result, and the last result.
    Choice(Vec<(Column, Factored)>, Box<Factored>),
    /// The factor reads nothing of the many side.
    Scaled(Box<Factored>, Column),
}

impl Factored {
    /// Adds the columns that are aggregated to `values`, and the tests and factors to `others`.
    pub fn columns(&self, values: &mut Columns, others: &mut Columns) {
        match self {
            Self::Value(column) => drop(values.insert(column.clone())),
            Self::Choice(branches, otherwise) => {
                others.extend(branches.iter().map(|(test, _)| test.clone()));
                branches
                    .iter()
                    .map(|(_, result)| result)
                    .chain([&**otherwise])
                    .for_each(|result| result.columns(values, others));
            }
            Self::Scaled(value, factor) => {
                others.insert(factor.clone());
                value.columns(values, others);
            }
        }
    }
}

/// Factors the arguments of one grouping, for one many side.
pub struct Factoring<'a> {
    pub tree: &'a mut OpTree,
    pub many: &'a Columns,
    /// The parts, as columns that have yet to be computed.
    pub parts: Vec<(Column, Expr)>,
}

impl Factoring<'_> {
    /// `None` if it is best left whole.
    pub fn factor(&mut self, function: Function, expr: &Expr) -> Option<Factored> {
        let is_mixed = expr.reads_any(self.many) && !expr.columns.is_subset(self.many);
        match expr.shape.as_deref().filter(|_| is_mixed)? {
            Shape::Choice(branches, otherwise) => {
                let branches =
                    branches.iter().map(|(test, result)| (self.column(test), self.part(function, result))).collect();
                Some(Factored::Choice(branches, self.part(function, otherwise).into()))
            }
            Shape::Product(factors) if matches!(function, Function::Count | Function::Sum | Function::Avg) => {
                let side = (0..2).find(|side| !factors[*side].reads_any(self.many))?;
                Some(Factored::Scaled(self.part(function, &factors[1 - side]).into(), self.column(&factors[side])))
            }
            Shape::Product(_) => None,
        }
    }

    fn part(&mut self, function: Function, expr: &Expr) -> Factored {
        self.factor(function, expr).unwrap_or_else(|| Factored::Value(self.column(expr)))
    }

    fn column(&mut self, expr: &Expr) -> Column {
        let known =
            self.parts.iter().find(|(_, known)| known.sql == expr.sql && known.ty == expr.ty).map(|(column, _)| column);
        known.or(expr.as_column().filter(|column| column.ty == expr.ty)).cloned().unwrap_or_else(|| {
            let column = self.tree.column(&expr.ty);
            self.parts.push((column.clone(), expr.clone()));
            column
        })
    }
}
