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

use super::combiner::Combiner;
use super::factoring::{Factored, Factoring};
use super::join_splits::{Role, Split, splits};
use super::statistics::{Estimates, HOT_ROWS, Statistics};
use crate::dvm::accumulators::Function;
use crate::dvm::expr::{Expr, JoinCondition};
use crate::dvm::logical::aggregate::{Aggregate, AggregateCall, Fold};
use crate::dvm::logical::tree::{Match, NodeId, Op, OpTree};
use crate::dvm::types::{Column, Columns};
use std::collections::BTreeMap;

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
    let stages =
        Vec::from_iter(splits.into_iter().filter_map(|split| Stage::new(tree, &aggregate, steps.clone(), split)));
    let priced = stages
        .into_iter()
        .filter_map(|stage| Some(((stage.rows_saved(tree, statistics)?, stage.arguments.len()), stage)));
    let (_, stage) = priced.max_by_key(|(worth, _)| *worth)?;
    Some(stage.build(tree, aggregate, statistics))
}

/// One way to aggregate early.
struct Stage {
    split: Split,
    /// The filters and maps between the join and the grouping, from the bottom up.
    steps: Vec<Op>,
    /// The argument of each call.
    factored: Vec<Option<Factored>>,
    keys: Columns,
    /// Those of calls that it computes in part.
    arguments: Columns,
    /// The computed columns that it takes over.
    pushed: BTreeMap<Column, Expr>,
    /// The columns that are needed above the join.
    needed: Columns,
}

/// Each call's argument. Adds a step for their parts.
fn factor(tree: &mut OpTree, aggregate: &Aggregate, steps: &mut Vec<Op>, many: &Columns) -> Vec<Option<Factored>> {
    let mut factoring = Factoring { tree, many, parts: Vec::new() };
    let argument = |Fold { function, argument, .. }: &Fold| {
        let argument = argument.as_ref()?;
        let mut computed = steps.iter().flat_map(|step| if let Op::Map(computed) = step { &computed[..] } else { &[] });
        let factored =
            computed.find(|(column, _)| column == argument).and_then(|(_, expr)| factoring.factor(*function, expr));
        Some(factored.unwrap_or_else(|| Factored::Value(argument.clone())))
    };
    let factored = aggregate.calls.iter().filter_map(AggregateCall::fold).map(argument).collect();
    steps.push(Op::Map(factoring.parts));
    factored
}

/// Those of the rows that match the split's one. In a join, that is asked of the input that decides it, before the
/// others can multiply its rows.
fn with_a_match(tree: &mut OpTree, rows: NodeId, split: &Split) -> NodeId {
    let (node, mut inputs) = (&tree[rows], tree[rows].inputs.clone());
    let read = Columns::from_iter(split.on.iter().flat_map(|on| on.columns.intersection(&node.columns).cloned()));
    match (node.op.clone(), inputs.iter().position(|input| read.is_subset(&tree[*input].columns))) {
        (Op::Join(on), Some(deciding)) if !split.on.iter().any(Expr::may_fail) => {
            inputs[deciding] = with_a_match(tree, inputs[deciding], split);
            tree.add(Op::Join(on), inputs)
        }
        _ => tree.add(Op::Semi(Match::Semi, split.on.clone()), [rows, split.one]),
    }
}

impl Stage {
    fn new(tree: &mut OpTree, aggregate: &Aggregate, mut steps: Vec<Op>, split: Split) -> Option<Self> {
        let many = &tree[split.many].columns.clone();
        let factored = factor(tree, aggregate, &mut steps, many);
        let can_guard = !matches!(split.role, Role::Tested(_)) && steps.iter().all(|step| matches!(step, Op::Map(_)));
        let computed =
            steps.iter().rev().flat_map(|step| if let Op::Map(computed) = step { &computed[..] } else { &[] });
        let can_push = |(_, expr): &&(Column, Expr)| {
            !expr.columns.is_empty() && expr.columns.is_subset(many) && (can_guard || !expr.may_fail())
        };
        let mut pushed: BTreeMap<_, _> = computed.clone().filter(can_push).cloned().collect();
        let is_below = |column: &Column| many.contains(column) || pushed.contains_key(column);
        let (mut needed, mut arguments) = (Columns::from_iter(aggregate.keys.iter().cloned()), Columns::new());
        let mut whole = Columns::new();
        for (Fold { function, .. }, argument) in aggregate.calls.iter().filter_map(AggregateCall::fold).zip(&factored) {
            let can_repeat =
                function.ignores_copies() || matches!(function, Function::Count | Function::Sum | Function::Avg);
            let mut values = Columns::new();
            argument.iter().for_each(|argument| argument.columns(&mut values, &mut whole));
            for value in values {
                match is_below(&value) && function.has_partials() {
                    true => arguments.insert(value),
                    false => can_repeat.then(|| whole.insert(value))?,
                };
            }
        }
        needed.extend(whole.iter().cloned());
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
            let is_spelled_alike =
                key.ty.equal_is_identical || !whole.contains(key) && above.iter().all(|expr| only_compares(expr, key));
            key.ty.sortable && key.ty.storable && is_spelled_alike
        };
        pushed.retain(|column, _| keys.contains(column) || arguments.contains(column));
        keys.iter().all(can_group).then_some(Self { split, steps, factored, keys, arguments, pushed, needed })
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

    fn build(self, tree: &mut OpTree, aggregate: Aggregate, statistics: Statistics) -> NodeId {
        let Self { split, steps, factored, keys, arguments, pushed, needed } = self;
        let (count, is_padded) =
            (tree.column(&tree.types.bigint.clone()), matches!(split.role, Role::Padded | Role::Full));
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
        aggregate
            .calls
            .into_iter()
            .zip(&factored)
            .for_each(|(call, argument)| combiner.combine(call, argument.as_ref()));
        let pushed_keys = below.iter().filter(|(column, _)| keys.contains(column));
        let restored = pushed_keys.map(|(key, held)| (key.clone(), combiner.unless_padded(key, held, Expr::to_string)));
        let restored = restored.collect();
        let Combiner { partials, shares, calls, quotients, .. } = combiner;

        let is_guarded = !matches!(split.role, Role::Kept | Role::Full) && pushed.values().any(Expr::may_fail);
        let mut rows = match is_guarded {
            true => with_a_match(tree, split.many, &split),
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
