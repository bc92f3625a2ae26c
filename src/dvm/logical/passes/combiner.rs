//! The arithmetic of eager aggregation: what a row of a stage adds to a group above the join.

use super::factoring::Factored;
use crate::dvm::accumulators::Function;
use crate::dvm::expr::Expr;
use crate::dvm::logical::aggregate::{AggregateCall, Fold};
use crate::dvm::logical::tree::OpTree;
use crate::dvm::types::{Column, Columns, Type};
use std::collections::BTreeMap;
use std::rc::Rc;

/// Restates the calls of a grouping in terms of a stage.
pub struct Combiner<'a> {
    pub tree: &'a mut OpTree,
    /// The rows that one of the stage's stands for. NULL where an outer join has found none.
    pub count: Column,
    pub arguments: &'a Columns,
    /// The name in the stage of each column that it has taken over, and its value in a padded row.
    pub below: &'a BTreeMap<Column, Column>,
    pub padding: BTreeMap<Column, Expr>,
    /// The stage's calls, what each joined row adds to a group, the calls above, and the means.
    pub partials: Vec<AggregateCall>,
    pub shares: Vec<(Column, Expr)>,
    pub calls: Vec<AggregateCall>,
    pub quotients: Vec<(Column, Expr)>,
}

impl Combiner<'_> {
    pub fn combine(&mut self, call: AggregateCall, argument: Option<&Factored>) {
        let (function, column) = (call.fold().expect("it accumulates").function, call.column);
        let Some(sum) = function.sum_of_mean() else { return self.add_call(column, function, argument) };
        let [total, count] = [&column.ty, &self.count.ty].map(|ty| self.tree.column(ty));
        self.add_call(total.clone(), sum, argument);
        self.add_call(count.clone(), Function::Count, argument);
        self.quotients.push((column, Expr::mean(&total, &count)));
    }

    /// What a joined row adds to a call whose result is of type `ty`.
    fn share(&mut self, function: Function, argument: Option<&Factored>, ty: &Rc<Type>) -> Expr {
        let count = self.count.clone();
        let copies = format!("coalesce({count}, 1)");
        let of_one_row = |value: &Expr| match function {
            Function::Count => format!("({value} IS DISTINCT FROM NULL)::int::int8"),
            _ => format!("{value}::{}{}", ty.sql, ty.collate),
        };
        match argument {
            None => Expr::new(copies, ty, [&count]),
            Some(Factored::Value(value)) if self.arguments.contains(value) && function.has_partials() => {
                let partial = self.partial(function, self.below.get(value).unwrap_or(value), ty);
                self.unless_padded(value, &partial, of_one_row)
            }
            Some(Factored::Value(value)) if function.ignores_copies() => Expr::from(value),
            Some(Factored::Value(value)) => {
                Expr::new(format_args!("({} * {copies})::{}", of_one_row(&value.into()), ty.sql), ty, [value, &count])
            }
            Some(Factored::Choice(branches, otherwise)) => {
                branches.iter().rfold(self.share(function, Some(otherwise), ty), |otherwise, (test, result)| {
                    let result = self.share(function, Some(result), ty);
                    let columns = result.columns.iter().chain(&otherwise.columns).chain([test]);
                    Expr::new(
                        format_args!("(CASE WHEN {test} THEN {result} ELSE {otherwise} END)::{}", ty.sql),
                        ty,
                        columns,
                    )
                })
            }
            Some(Factored::Scaled(value, factor)) => {
                let share = self.share(function, Some(value), ty);
                // An infinite factor cannot be taken out of a sum. This fails on one, and so has the query run.
                let finite = format!(" * (1 / (abs({factor}) <> 'Infinity')::int)");
                let finite = if function == Function::Sum && factor.ty.is_long_number() { &finite } else { "" };
                let sql = format!("({share} * {}{finite})::{}", of_one_row(&factor.into()), ty.sql);
                Expr::new(sql, ty, share.columns.iter().chain([factor]))
            }
        }
    }

    fn add_call(&mut self, column: Column, function: Function, argument: Option<&Factored>) {
        let (share, ty) = (self.share(function, argument, &column.ty), &column.ty);
        let held = share.as_column().cloned().unwrap_or_else(|| {
            let held = self.tree.column(ty);
            self.shares.push((held.clone(), share));
            held
        });
        let function = if function == Function::Count { Function::Total } else { function };
        self.calls.push(AggregateCall::internal(column, function, &held));
    }

    fn partial(&mut self, function: Function, argument: &Column, ty: &Rc<Type>) -> Column {
        let is_same = |call: &&AggregateCall| {
            let is_like = |fold: &Fold| fold.function == function && fold.argument.as_ref() == Some(argument);
            call.column.ty == *ty && call.fold().is_some_and(is_like)
        };
        self.partials.iter().find(is_same).map(|call| call.column.clone()).unwrap_or_else(|| {
            let column = self.tree.column(ty);
            self.partials.push(AggregateCall::internal(column.clone(), function, argument));
            column
        })
    }

    /// The stage's column `held`, or where that is padded, what follows from the value of `source` there.
    pub fn unless_padded(&self, source: &Column, held: &Column, of_one_row: impl Fn(&Expr) -> String) -> Expr {
        let (Some(value), count) = (self.padding.get(source), &self.count) else { return held.into() };
        let sql = format!("CASE WHEN {count} IS NULL THEN {} ELSE {held} END", of_one_row(value));
        Expr::new(sql, &held.ty, [count, held])
    }
}
