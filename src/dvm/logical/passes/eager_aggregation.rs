//! Aggregates the many side of a join before joining it, so that a change of the other side meets a few
//! partial results and not all their rows (Yan and Larson, 1995).
//!
//! The *stage* is grouped by every column that is needed above it, so its rows stand for rows that the
//! join treats alike. A call over the many side combines the stage's partial values. Any other counts
//! its argument as often as the stage says.
//!
//! Precondition: every call can be combined so, the join key is hot, and the stage is much smaller.
//!
//! An expression that goes down into the stage now sees rows that the join drops. If it might fail on
//! those, the stage takes only rows that have a match.

use super::join_splits::{Role, Split, splits};
use super::statistics::{Estimates, HOT_ROWS, Statistics};
use crate::dvm::accumulators::{BitOperation, Function};
use crate::dvm::expr::{Expr, JoinCondition};
use crate::dvm::logical::aggregate::{Aggregate, AggregateCall, Fold};
use crate::dvm::logical::tree::{Match, NodeId, Op, OpTree};
use crate::dvm::types::{Column, Columns, Family, Type};
use std::collections::BTreeMap;
use std::rc::Rc;

/// A stage must have this many times fewer rows for the hottest key.
const LEAST_REDUCTION: f64 = 8.0;
/// A tree of more nodes than this, as a large CUBE makes, is left as it is.
const MAX_NODES: usize = 4_000;

pub fn replace(tree: &mut OpTree, id: NodeId, statistics: Statistics) -> Option<NodeId> {
    let Op::Aggregate(aggregate) = tree[id].op.clone() else { return None };
    if !aggregate.accumulates() || aggregate.spelled_by.is_some() || !tree[id].free.is_empty() {
        return None;
    }
    let (mut join, mut steps) = (tree[id].inputs[0], Vec::new());
    while matches!(tree[join].op, Op::Map(_) | Op::Filter(_)) {
        steps.insert(0, tree[join].op.clone());
        join = tree[join].inputs[0];
    }
    let splits = if tree.size() > MAX_NODES { Vec::new() } else { splits(tree, join) };
    let stages = splits.into_iter().filter_map(|split| Stage::new(tree, &aggregate, &steps, split));
    let priced = stages.filter_map(|stage| Some(((stage.rows_saved(tree, statistics)?, stage.arguments.len()), stage)));
    let (_, stage) = priced.max_by_key(|(worth, _)| *worth)?;
    Some(stage.build(tree, aggregate, steps, statistics))
}

/// One way to aggregate early.
struct Stage {
    split: Split,
    keys: Columns,
    /// Those of calls that it computes in part.
    arguments: Columns,
    /// The computed columns that it takes over.
    pushed: BTreeMap<Column, Expr>,
    /// The columns that are needed above the join.
    needed: Columns,
}

fn has_partials(function: Function) -> bool {
    use Function::*;
    matches!(function, Count | Sum | Avg | Min | Max | Intervals { .. } | Bits(_))
}

fn ignores_copies(function: Function) -> bool {
    matches!(function, Function::Min | Function::Max | Function::Bits(BitOperation::And | BitOperation::Or))
}

impl Stage {
    /// `steps` are the filters and maps between the join and the grouping, from the bottom up.
    fn new(tree: &OpTree, aggregate: &Aggregate, steps: &[Op], split: Split) -> Option<Self> {
        let many = &tree[split.many].columns;
        let can_guard = !matches!(split.role, Role::Tested(_)) && steps.iter().all(|step| matches!(step, Op::Map(_)));
        let computed =
            steps.iter().rev().flat_map(|step| if let Op::Map(computed) = step { &computed[..] } else { &[] });
        let can_push = |(_, expr): &&(Column, Expr)| {
            !expr.columns.is_empty() && expr.columns.is_subset(many) && (can_guard || !expr.may_fail())
        };
        let mut pushed: BTreeMap<_, _> = computed.clone().filter(can_push).cloned().collect();
        let is_below = |column: &Column| many.contains(column) || pushed.contains_key(column);
        let (mut needed, mut arguments) = (Columns::from_iter(aggregate.keys.iter().cloned()), Columns::new());
        for Fold { function, argument, .. } in aggregate.calls.iter().filter_map(AggregateCall::fold) {
            let can_repeat =
                ignores_copies(*function) || matches!(function, Function::Count | Function::Sum | Function::Avg);
            match argument {
                Some(argument) if is_below(argument) && has_partials(*function) => arguments.insert(argument.clone()),
                Some(argument) if can_repeat => needed.insert(argument.clone()),
                Some(_) => return None,
                None => true,
            };
        }
        let filters = steps.iter().flat_map(|step| if let Op::Filter(on) = step { &on[..] } else { &[] });
        let mut above: Vec<_> = filters.chain(&split.on).collect();
        needed.extend(above.iter().flat_map(|predicate| predicate.columns.clone()));
        for (column, expr) in computed {
            if needed.contains(column) && !pushed.contains_key(column) {
                needed.extend(expr.columns.iter().cloned());
                above.push(expr);
            }
        }
        let keys: Columns = needed.iter().filter(|column| is_below(column)).cloned().collect();
        // The stage keeps one spelling of equal keys, so nothing may tell `1.0` from `1.00`.
        let only_compares = |expr: &&Expr, key: &Column| {
            let is_bare = |operand: &Expr| {
                matches!(operand.as_column(), Some(column) if column.ty == operand.ty) || !operand.columns.contains(key)
            };
            !expr.columns.contains(key)
                || expr.comparison.as_ref().is_some_and(|test| test.operands.iter().all(is_bare))
        };
        let can_group = |key: &Column| {
            let is_spelled_alike = key.ty.equal_is_identical
                || !aggregate.calls.iter().any(|call| call.expr.columns.contains(key) && !arguments.contains(key))
                    && above.iter().all(|expr| only_compares(expr, key));
            key.ty.sortable && key.ty.storable && is_spelled_alike
        };
        pushed.retain(|column, _| keys.contains(column) || arguments.contains(column));
        keys.iter().all(can_group).then_some(Self { split, keys, arguments, pushed, needed })
    }

    /// How many fewer rows a change of the hottest key meets, if that is worth a stage.
    fn rows_saved(&self, tree: &OpTree, statistics: Statistics) -> Option<u64> {
        let Split { many, one, on, .. } = &self.split;
        let condition = JoinCondition::new(&tree[*one].columns, &tree[*many].columns, on);
        let joined_by: Columns = condition.right_operands().flat_map(|operand| operand.columns.clone()).collect();
        let estimates = Estimates { tree, rows: *many, statistics };
        if joined_by.is_empty() || !tree.can_change(*one) || estimates.is_key(&self.keys) {
            return None;
        }
        let rows = estimates.hottest(&joined_by);
        let groups: f64 = self.keys.difference(&joined_by).map(|key| estimates.distinct(key)).product();
        (rows >= HOT_ROWS && rows >= LEAST_REDUCTION * groups).then_some((rows - groups) as u64)
    }

    fn build(self, tree: &mut OpTree, aggregate: Aggregate, steps: Vec<Op>, statistics: Statistics) -> NodeId {
        let Self { split, keys, arguments, pushed, needed } = self;
        let (count, is_padded) = (tree.column(&tree.types.bigint.clone()), matches!(split.role, Role::Padded));
        let below: BTreeMap<_, _> = pushed.keys().map(|column| (column.clone(), tree.column(&column.ty))).collect();
        let mut combiner = Combiner {
            partials: vec![AggregateCall::count(count.clone(), None)],
            padding: pushed
                .iter()
                .filter(|_| is_padded)
                .map(|(column, expr)| (column.clone(), expr.over_nulls(true)))
                .collect(),
            tree,
            count,
            arguments: &arguments,
            below: &below,
            shares: Vec::new(),
            calls: Vec::new(),
            quotients: Vec::new(),
        };
        aggregate.calls.into_iter().for_each(|call| combiner.combine(call));
        let pushed_keys = below.iter().filter(|(column, _)| keys.contains(column));
        let restored = pushed_keys.map(|(key, held)| (key.clone(), combiner.unless_padded(key, held, Expr::to_string)));
        let restored = restored.collect();
        let Combiner { partials, shares, calls, quotients, .. } = combiner;

        let is_guarded = !matches!(split.role, Role::Kept) && pushed.values().any(Expr::may_fail);
        let mut rows = match is_guarded {
            true => tree.add(Op::Semi(Match::Semi, split.on.clone()), [split.many, split.one]),
            false => split.many,
        };
        rows = tree.map(rows, pushed.iter().map(|(column, expr)| (below[column].clone(), expr.clone())).collect());
        rows =
            tree.regroup(rows, &Vec::from_iter(keys.iter().map(|key| below.get(key).unwrap_or(key).clone())), partials);
        rows = (!is_guarded).then(|| replace(tree, rows, statistics)).flatten().unwrap_or(rows);
        rows = split.join(tree, rows);
        rows = tree.map(rows, restored);
        for mut step in steps {
            if let Op::Map(computed) = &mut step {
                computed.retain(|(column, _)| needed.contains(column) && !pushed.contains_key(column));
            }
            rows = tree.add(step, [rows]);
        }
        rows = tree.map(rows, shares);
        rows = tree.regroup(rows, &aggregate.keys, calls);
        tree.map(rows, quotients)
    }
}

/// Restates the calls of a grouping in terms of a stage.
struct Combiner<'a> {
    tree: &'a mut OpTree,
    /// The rows that one of the stage's stands for. NULL where an outer join has found none.
    count: Column,
    arguments: &'a Columns,
    /// The name in the stage of each column that it has taken over, and its value in a padded row.
    below: &'a BTreeMap<Column, Column>,
    padding: BTreeMap<Column, Expr>,
    /// The stage's calls, what each joined row adds to a group, the calls above, and the means.
    partials: Vec<AggregateCall>,
    shares: Vec<(Column, Expr)>,
    calls: Vec<AggregateCall>,
    quotients: Vec<(Column, Expr)>,
}

impl Combiner<'_> {
    fn combine(&mut self, call: AggregateCall) {
        let (Fold { function, argument, .. }, column) = (call.fold().expect("it accumulates").clone(), call.column);
        let sum = match function {
            Function::Avg => Function::Sum,
            Function::Intervals { mean: true, has_infinities } => Function::Intervals { mean: false, has_infinities },
            _ => return self.add_call(column, function, argument.as_ref()),
        };
        let [total, count] = [&column.ty, &self.count.ty].map(|ty| self.tree.column(ty));
        self.add_call(total.clone(), sum, argument.as_ref());
        self.add_call(count.clone(), Function::Count, argument.as_ref());
        // A mean is never negative zero.
        let zero = if column.ty.family == Family::Float8 { " + 0" } else { "" };
        let mean = Expr::new(format_args!("({total}{zero}) / {count}"), &column.ty, [&total, &count]);
        self.quotients.push((column, mean));
    }

    fn add_call(&mut self, column: Column, function: Function, argument: Option<&Column>) {
        let (ty, count) = (&column.ty, self.count.clone());
        let copies = format!("coalesce({count}, 1)");
        let of_one_row = |value: &Expr| match function {
            Function::Count => format!("({value} IS DISTINCT FROM NULL)::int::int8"),
            _ => format!("{value}::{}{}", ty.sql, ty.collate),
        };
        let share = match argument {
            None => Expr::new(copies, ty, [&count]),
            Some(argument) if self.arguments.contains(argument) && has_partials(function) => {
                let partial = self.partial(function, self.below.get(argument).unwrap_or(argument), ty);
                self.unless_padded(argument, &partial, of_one_row)
            }
            Some(argument) if ignores_copies(function) => Expr::from(argument),
            Some(argument) => {
                let sql = format!("({} * {copies})::{}", of_one_row(&argument.into()), ty.sql);
                Expr::new(sql, ty, [argument, &count])
            }
        };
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
    fn unless_padded(&self, source: &Column, held: &Column, of_one_row: impl Fn(&Expr) -> String) -> Expr {
        let (Some(value), count) = (self.padding.get(source), &self.count) else { return held.into() };
        let sql = format!("CASE WHEN {count} IS NULL THEN {} ELSE {held} END", of_one_row(value));
        Expr::new(sql, &held.ty, [count, held])
    }
}
