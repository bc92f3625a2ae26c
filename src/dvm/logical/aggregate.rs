//! Grouping and DISTINCT. NULL keys form a group like any other.

use crate::dvm::accumulators::{Accumulators, Function, Regression};
use crate::dvm::evaluate::Evaluate;
use crate::dvm::expr::{Expr, SortKey};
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

/// The value that lies a fraction of the way through those of a group that are not NULL.
#[derive(Clone, Debug)]
pub struct Percentile {
    pub order: SortKey,
    /// It interpolates between two values.
    pub is_continuous: bool,
    pub fraction: f64,
}

/// What a call needs to know of its group. The columns here are NULL where a FILTER rejects the row.
#[derive(Clone, Debug)]
pub enum Rule {
    Fold(Fold),
    /// As the user wrote it: one, or an array of them.
    Percentiles {
        wanted: Vec<Percentile>,
        is_array: bool,
    },
    /// One of those, in a grouping whose other calls are of the same column. Such a grouping has no row
    /// for a group that has no value.
    Percentile(Percentile),
    /// The commonest value, and of several the first in this order.
    Mode(SortKey),
    /// Only so many of its first rows, of those for which `filter` is true.
    Leading {
        order: Vec<SortKey>,
        count: i64,
        filter: Option<Column>,
    },
    /// Only the distinct values of the columns that it reads.
    Distinct,
    /// All its rows. A call that is NULL over no rows needs only those for which `filter` is true.
    Reread {
        name: String,
        filter: Option<Column>,
    },
}

/// One aggregate function of a grouping.
#[derive(Clone, Debug)]
pub struct AggregateCall {
    pub column: Column,
    pub expr: Expr,
    pub rule: Rule,
}

impl AggregateCall {
    pub fn folded(column: Column, fold: Fold) -> Self {
        let distinct = if fold.distinct { "DISTINCT " } else { "" };
        let arguments = match (fold.argument.as_ref(), fold.function) {
            (Some(point), Function::Regression(_)) => format!("{point}[1], {point}[0]"),
            (argument, _) => argument.map_or("*".into(), Column::to_string),
        };
        let expr = Expr::new(format_args!("{}({distinct}{arguments})", fold.name), &column.ty, &fold.argument);
        Self { column, expr: expr.infallible(), rule: Rule::Fold(fold) }
    }

    /// A call that we add, and that only accumulators compute.
    pub fn internal(column: Column, function: Function, argument: &Column) -> Self {
        Self::folded(column, Fold { function, name: String::new(), argument: Some(argument.clone()), distinct: false })
    }

    pub fn fold(&self) -> Option<&Fold> {
        if let Rule::Fold(fold) = &self.rule { Some(fold) } else { None }
    }

    /// Its value over no rows, unless that is sure to be NULL.
    pub fn over_no_rows(&self) -> Option<Expr> {
        match &self.rule {
            Rule::Fold(Fold { function: Function::Count | Function::Regression(Regression::Count), .. }) => {
                Some(Expr::new("0::int8", &self.column.ty, []))
            }
            Rule::Distinct | Rule::Reread { .. } => Some(self.expr.over_nulls(false)),
            _ => None,
        }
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
    /// Its calls, if all are single percentiles.
    pub fn percentiles(&self) -> Option<Vec<Percentile>> {
        let calls = self
            .calls
            .iter()
            .map(|call| if let Rule::Percentile(wanted) = &call.rule { Some(wanted.clone()) } else { None });
        calls.collect::<Option<Vec<_>>>().filter(|all| !all.is_empty())
    }

    pub fn columns(&self) -> Vec<Column> {
        self.keys.iter().chain(self.calls.iter().map(|call| &call.column)).cloned().collect()
    }

    pub fn reads(&self) -> Columns {
        let arguments = self.calls.iter().flat_map(|call| &call.expr.columns);
        self.keys.iter().chain(arguments).chain(&self.spelled_by).cloned().collect()
    }

    pub fn accumulates(&self) -> bool {
        self.keys.iter().all(|key| key.ty.sortable)
            && self.calls.iter().all(|call| call.fold().is_some_and(|fold| !fold.distinct))
    }

    /// Whether a refresh may have to read the rows of a group.
    pub fn may_reread(&self) -> bool {
        let can_run_out = |fold: &Fold| matches!(fold.function, Function::Min | Function::Max);
        self.calls.iter().any(|call| call.fold().is_none_or(can_run_out)) || !self.accumulates()
    }

    /// Only if it `accumulates`.
    pub fn accumulators(&self, evaluate: &dyn Evaluate) -> Accumulators {
        let mut accumulators = Accumulators::new(&self.keys);
        for call in &self.calls {
            let fold = call.fold().expect("the aggregate accumulates");
            accumulators.add_call(fold.function, fold.argument.as_ref(), &call.column.ty, evaluate);
        }
        self.spelled_by.iter().for_each(|argument| accumulators.spell_by(argument, evaluate));
        accumulators
    }

    /// Whether a group's values usually give its state: it shows a count, and every exact sum.
    pub fn state_follows_from_values(&self) -> bool {
        let folds = || self.calls.iter().filter_map(AggregateCall::fold);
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
