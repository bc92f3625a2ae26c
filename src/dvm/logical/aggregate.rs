//! Grouping and DISTINCT. NULL keys form a group like any other.

use crate::dvm::accumulators::{Accumulators, Function};
use crate::dvm::evaluate::Evaluate;
use crate::dvm::expr::Expr;
use crate::dvm::types::{Column, Columns, Family};

/// How a call is kept up to date without reading its group again.
#[derive(Clone, Debug)]
pub struct Fold {
    pub function: Function,
    /// The function's name in SQL.
    pub name: String,
    /// NULL for the rows that a FILTER rejects. `None` in `count(*)`.
    pub argument: Option<Column>,
    pub distinct: bool,
}

/// One aggregate function of a grouping.
#[derive(Clone, Debug)]
pub struct AggregateCall {
    pub column: Column,
    pub expr: Expr,
    pub fold: Option<Fold>,
}

impl AggregateCall {
    pub fn folded(column: Column, fold: Fold) -> Self {
        let distinct = if fold.distinct { "DISTINCT " } else { "" };
        let argument = fold.argument.as_ref().map_or("*".into(), Column::to_string);
        let expr = Expr::new(format_args!("{}({distinct}{argument})", fold.name), &column.ty, &fold.argument);
        Self { column, expr, fold: Some(fold) }
    }

    pub fn count(column: Column, argument: Option<Column>) -> Self {
        Self::folded(column, Fold { function: Function::Count, name: "count".into(), argument, distinct: false })
    }
}

/// A grouping: one row for each distinct key, or with no keys, one row.
#[derive(Clone, Debug)]
pub struct Aggregate {
    pub keys: Vec<Column>,
    pub calls: Vec<AggregateCall>,
    /// The argument of a count. Where equal keys can differ, a group shows those of a row that counts.
    pub spelled_by: Option<Column>,
}

impl Aggregate {
    pub fn columns(&self) -> Vec<Column> {
        self.keys.iter().chain(self.calls.iter().map(|call| &call.column)).cloned().collect()
    }

    pub fn reads(&self) -> Columns {
        self.keys.iter().chain(self.calls.iter().flat_map(|call| &call.expr.columns)).cloned().collect()
    }

    pub fn accumulates(&self) -> bool {
        self.keys.iter().all(|key| key.ty.sortable)
            && self.calls.iter().all(|call| call.fold.as_ref().is_some_and(|fold| !fold.distinct))
    }

    /// Only if it `accumulates`.
    pub fn accumulators(&self, evaluate: &dyn Evaluate) -> Accumulators {
        let mut accumulators = Accumulators::new(&self.keys);
        for call in &self.calls {
            let fold = call.fold.as_ref().expect("the aggregate accumulates");
            accumulators.add_call(fold.function, fold.argument.as_ref(), &call.column.ty, evaluate);
        }
        self.spelled_by.iter().for_each(|argument| accumulators.spell_by(argument, evaluate));
        accumulators
    }

    /// Whether a group's values usually give its state: it shows a count, and every exact sum.
    pub fn state_follows_from_values(&self) -> bool {
        let folds = || self.calls.iter().filter_map(|call| call.fold.as_ref());
        let shows_sum = |argument: &Column| {
            matches!(argument.ty.family, Family::Integer | Family::Numeric)
                && folds().any(|fold| fold.function == Function::Sum && fold.argument.as_ref() == Some(argument))
        };
        let follows = |fold: &Fold| match fold.function {
            Function::Count => true,
            Function::Sum | Function::Avg => fold.argument.iter().all(shows_sum),
            _ => false,
        };
        let has_plain_keys = !self.keys.is_empty() && self.keys.iter().all(|key| key.ty.equal_is_identical);
        has_plain_keys && folds().any(|fold| fold.function == Function::Count) && folds().all(follows)
    }
}
