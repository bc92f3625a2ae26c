//! Grouping and DISTINCT.
//!
//! Where every call has an accumulator, a change is folded into the stored groups. Otherwise the
//! changed groups are read again from the input. NULL keys form a group like any other.

use super::accumulators::Function;
use crate::dvm::delta::{Delta, Engine, Rules};
use crate::dvm::expr::{Column, Columns, Expr, Family};
use crate::dvm::plan::Plan;
use crate::dvm::sql::{all, hash_of, joined, leading, list};
use crate::dvm::tree::{NodeId, Op, OpTree};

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

#[derive(Clone, Debug)]
pub struct Call {
    pub column: Column,
    pub expr: Expr,
    pub fold: Option<Fold>,
}

impl Call {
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

#[derive(Clone, Debug)]
pub struct Aggregate {
    pub keys: Vec<Column>,
    pub calls: Vec<Call>,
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

    /// Whether a group's values usually give its state: it shows a count, and every exact sum.
    pub fn is_told_by_values(&self) -> bool {
        let folds = || self.calls.iter().filter_map(|call| call.fold.as_ref());
        let shows_sum = |argument: &Column| {
            matches!(argument.ty.family, Family::Integer | Family::Numeric)
                && folds().any(|own| own.function == Function::Sum && own.argument.as_ref() == Some(argument))
        };
        let is_told = |fold: &Fold| match fold.function {
            Function::Count => true,
            Function::Sum | Function::Avg => fold.argument.iter().all(shows_sum),
            _ => false,
        };
        let has_plain_keys = !self.keys.is_empty() && self.keys.iter().all(|key| key.ty.equal_is_identical);
        has_plain_keys && folds().any(|fold| fold.function == Function::Count) && folds().all(is_told)
    }

    /// The groups of the rows in `from`. `weight` is selected last, unless it is empty.
    pub fn query(&self, from: &str, weight: &str) -> String {
        let calls = self.calls.iter().map(|call| format!("{} AS {}", call.expr, call.column));
        let weight = (!weight.is_empty()).then(|| weight.to_string());
        let targets = list(self.keys.iter().map(Column::to_string).chain(calls).chain(weight));
        let keys = if self.keys.is_empty() { "()".into() } else { list(&self.keys) };
        let order = self.keys.iter().filter(|key| key.ty.sortable).chain(&self.spelled_by);
        match self.spelled_by.is_some() && self.keys.iter().any(|key| !key.ty.equal_is_identical) {
            // The server shows the keys of a group's first row.
            true => format!("SELECT {targets} FROM (SELECT * FROM {from} ORDER BY {}) o GROUP BY {keys}", list(order)),
            false => format!("SELECT {targets} FROM {from} GROUP BY {keys}"),
        }
    }
}

impl OpTree {
    pub fn distinct(&mut self, mut input: NodeId, mut keys: Vec<Column>) -> NodeId {
        if keys.is_empty() {
            keys.push(self.compute(&mut input, self.truth()));
        }
        self.aggregate(input, keys, Vec::new()).0
    }

    /// Returns the node and the columns that hold `keys` in it.
    pub fn aggregate(&mut self, input: NodeId, keys: Vec<Column>, calls: Vec<Call>) -> (NodeId, Vec<Column>) {
        let mut unique = Vec::new();
        keys.iter().for_each(|key| unique.extend((!unique.contains(key)).then(|| key.clone())));
        let folds: Option<Vec<_>> = calls.iter().map(|call| call.fold.clone()).collect();
        match folds.filter(|folds| folds.iter().any(|fold| fold.distinct) && self[input].free.is_empty()) {
            Some(folds) => {
                self.split_distinct(input, &keys, calls.into_iter().map(|call| call.column).zip(folds).collect())
            }
            None => (self.add(Op::Aggregate(Aggregate { keys: unique, calls, spelled_by: None }), [input]), keys),
        }
    }

    /// Gives each DISTINCT argument a branch that makes it distinct, and the plain calls one of
    /// their own. A call's argument is NULL in the other branches, so one grouping serves all.
    fn split_distinct(
        &mut self,
        mut input: NodeId,
        keys: &[Column],
        calls: Vec<(Column, Fold)>,
    ) -> (NodeId, Vec<Column>) {
        let mut arguments = Vec::new();
        for (_, fold) in &calls {
            let argument = fold.argument.clone().unwrap_or_else(|| self.compute(&mut input, self.truth()));
            arguments.push((fold.distinct.then(|| argument.clone()), argument));
        }
        let mut branches = Vec::new();
        for branch in arguments.iter().map(|(branch, _)| branch).collect::<std::collections::BTreeSet<_>>() {
            let mut rows = match branch {
                Some(argument) => self.distinct(input, keys.iter().chain([argument]).cloned().collect()),
                None => input,
            };
            let mut columns = keys.to_vec();
            for (owner, argument) in &arguments {
                let absent = Expr::new(argument.ty.null(), &argument.ty, []);
                columns.push(if owner == branch { argument.clone() } else { self.compute(&mut rows, absent) });
            }
            branches.push((rows, columns));
        }
        let (rows, mut keys) = self.union(branches);
        let arguments = keys.split_off(keys.len() - calls.len());
        let plain = |((column, fold), argument): ((Column, Fold), Column)| {
            Call::folded(column, Fold { argument: Some(argument), distinct: false, ..fold })
        };
        self.aggregate(rows, keys, calls.into_iter().zip(arguments).map(plain).collect())
    }
}

/// A set of groups, as SQL that selects their rows from the aggregate's input.
///
/// `IS NOT DISTINCT FROM` could use no index, so there is one item of FROM for each pattern of
/// NULLs among the keys. `groups` are queries that give the keys and a weight.
pub fn rows_of_groups(plan: &Plan, id: NodeId, groups: &[String], engine: &mut dyn Engine) -> Vec<String> {
    let (Op::Aggregate(aggregate), input) = (&plan.tree[id].op, plan.tree[id].inputs[0]) else {
        unreachable!("only an aggregate has groups")
    };
    if aggregate.keys.is_empty() {
        return vec![plan.item(input)];
    }
    let keys: Vec<_> = aggregate.keys.iter().enumerate().map(|(n, key)| plan.tree.scratch_column(n, &key.ty)).collect();
    let is_null = |key: &Column| format!("({key} IS NOT DISTINCT FROM NULL)");
    let pattern = format!("ARRAY[{}]", list(keys.iter().map(is_null)));
    let distinct = format!(
        "SELECT DISTINCT {}1::int8 FROM ({}) g({}w)",
        leading(&keys),
        joined(groups, " UNION ALL "),
        leading(&keys)
    );
    let Some(groups) = engine.run(&[distinct], &keys) else { return Vec::new() };
    let patterns =
        engine.booleans(&format!("SELECT DISTINCT {} FROM {}", list(keys.iter().map(is_null)), groups.item("k")));
    let item = |nulls: Vec<bool>| {
        let matches = aggregate.keys.iter().zip(&keys).zip(&nulls).map(|((own, key), null)| match null {
            true => is_null(own),
            false => format!("{own} {} {key}", own.ty.equals.as_deref().unwrap_or("=")),
        });
        format!(
            "{} JOIN {} ON {pattern} = ARRAY[{}] AND {}",
            plan.item(input),
            groups.item("k"),
            list(&nulls),
            all(matches)
        )
    };
    patterns.into_iter().map(item).collect()
}

impl Rules<'_> {
    pub fn reread(&mut self, id: NodeId, aggregate: &Aggregate) -> Option<Delta> {
        let change = self.input(id, 0)?;
        let old =
            self.stored_rows(id, &[format!("SELECT {}, 1::int8 FROM {}", hash_of(&aggregate.keys), change.item("d"))]);
        let keys_of = |delta: &Delta| format!("SELECT {}w FROM {}", leading(&aggregate.keys), delta.item("d"));
        let groups: Vec<_> = [&change].into_iter().chain(&old).map(keys_of).collect();
        let rows = rows_of_groups(self.plan, id, &groups, self.engine);
        self.replace(id, old, rows.iter().map(|from| aggregate.query(from, "1::int8")))
    }
}
