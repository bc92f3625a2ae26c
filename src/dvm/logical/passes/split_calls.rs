//! Gives each call of a grouping the state that it needs, so that none makes another read its group.
//!
//! Calls with like needs form a branch, which has at most one row for each group. The branches' rows
//! are then united and grouped once more, which puts them side by side.
//!
//! Precondition: the grouping is not correlated, and its keys can be sorted and stored.

use crate::dvm::accumulators::Function;
use crate::dvm::expr::{Expr, SortKey};
use crate::dvm::logical::aggregate::{Aggregate, AggregateCall, Percentile, Rule};
use crate::dvm::logical::tree::{Limit, NodeId, Op, OpTree};
use crate::dvm::types::{Column, Columns};
use crate::names::list;

/// What the calls of one branch are computed from.
#[derive(Clone, PartialEq)]
enum Basis {
    Accumulators,
    SortedValues(Column),
    Frequencies(SortKey),
    LeadingRows(Vec<SortKey>, Option<Column>),
    DistinctRows(Columns),
    Rows(Option<Column>),
}

impl Basis {
    /// `reread` is what other calls read of every row anyway.
    fn of(call: &AggregateCall, reread: Option<&Columns>) -> Self {
        match &call.rule {
            Rule::Fold(_) if reread.is_some_and(|reread| call.expr.columns.is_subset(reread)) => Self::Rows(None),
            Rule::Fold(_) => Self::Accumulators,
            Rule::Percentiles { wanted, .. } => Self::SortedValues(wanted[0].order.column.clone()),
            Rule::Percentile(wanted) => Self::SortedValues(wanted.order.column.clone()),
            Rule::Mode(order) => Self::Frequencies(order.clone()),
            Rule::Leading { order, filter, .. } => Self::LeadingRows(order.clone(), filter.clone()),
            Rule::Distinct => Self::DistinctRows(call.expr.columns.clone()),
            Rule::Reread { filter, .. } => Self::Rows(filter.clone()),
        }
    }

    fn has_every_group(&self) -> bool {
        matches!(self, Self::Accumulators | Self::DistinctRows(_) | Self::LeadingRows(_, None) | Self::Rows(None))
    }
}

pub fn replace(tree: &mut OpTree, id: NodeId) -> Option<NodeId> {
    let Op::Aggregate(Aggregate { keys, calls, .. }) = tree[id].op.clone() else { return None };
    let can_store = keys.iter().all(|key| key.ty.sortable && key.ty.storable);
    let is_plain = calls.iter().all(|call| call.fold().is_some_and(|fold| !fold.distinct));
    if is_plain || !can_store || !tree[id].free.is_empty() || !tree.can_change(id) {
        return None;
    }
    let rereads = calls.iter().filter(|call| matches!(call.rule, Rule::Reread { filter: None, .. }));
    let reread = rereads.map(|call| call.expr.columns.clone()).reduce(|all, more| &all | &more);
    let mut branches = Vec::<(Basis, Vec<AggregateCall>)>::new();
    for call in calls {
        let basis = Basis::of(&call, reread.as_ref());
        match branches.iter_mut().find(|(known, _)| *known == basis) {
            Some((_, calls)) => calls.push(call),
            None => branches.push((basis, vec![call])),
        }
    }
    if matches!(branches[..], [(Basis::Rows(None), _)]) {
        return None;
    }
    if !branches.iter().any(|(basis, _)| basis.has_every_group()) {
        branches.push((Basis::Accumulators, Vec::new()));
    }
    branches.sort_by_key(|(basis, _)| !basis.has_every_group());
    let input = tree[id].inputs[0];
    let branch = |(basis, calls): (Basis, Vec<AggregateCall>)| {
        let values = calls.iter().map(|call| call.column.clone()).collect();
        (Branch { tree, keys: &keys }.over(input, basis, calls), values)
    };
    let branches: Vec<_> = branches.into_iter().map(branch).collect();
    Some(if let [(only, _)] = branches[..] { only } else { side_by_side(tree, &keys, branches) })
}

/// The first branch has every group, and says how its keys are spelled.
fn side_by_side(tree: &mut OpTree, keys: &[Column], mut branches: Vec<(NodeId, Vec<Column>)>) -> NodeId {
    let values: Vec<_> = branches.iter().flat_map(|(_, values)| values.clone()).collect();
    let has_spellings = keys.iter().any(|key| !key.ty.equal_is_identical);
    let truth = tree.truth();
    let mark = has_spellings.then(|| tree.compute(&mut branches[0].0, truth));
    let wanted: Vec<_> = keys.iter().chain(&values).chain(&mark).cloned().collect();
    let (inputs, from): (Vec<_>, Vec<_>) = branches.into_iter().map(|(rows, _)| tree.pad(rows, &wanted)).unzip();
    let held: Vec<_> =
        keys.iter().cloned().chain(wanted[keys.len()..].iter().map(|old| tree.column(&old.ty))).collect();
    let sources = (0..held.len()).map(|n| (held[n].clone(), from.iter().map(|columns| columns[n].clone()).collect()));
    let united = tree.add(Op::Union(sources.collect()), inputs);
    let only = |(value, held): (Column, &Column)| AggregateCall::internal(value, Function::Only, held);
    let calls = values.into_iter().zip(&held[keys.len()..]).map(only).collect();
    let spelled_by = mark.and(held.last().cloned());
    tree.add(Op::Aggregate(Aggregate { keys: keys.to_vec(), calls, spelled_by }), [united])
}

/// Builds the branches of one grouping.
struct Branch<'a> {
    tree: &'a mut OpTree,
    keys: &'a [Column],
}

impl Branch<'_> {
    fn over(&mut self, input: NodeId, basis: Basis, calls: Vec<AggregateCall>) -> NodeId {
        let (tree, keys) = (&mut *self.tree, self.keys);
        let mut passing = |filter: Option<Column>| tree.filter(input, filter.iter().map(Expr::from).collect());
        let rows = match basis {
            Basis::SortedValues(_) => return self.percentiles(input, calls),
            Basis::Frequencies(order) => return self.mode(input, order, calls),
            Basis::Accumulators => input,
            Basis::Rows(filter) => passing(filter),
            Basis::DistinctRows(columns) => tree.distinct(input, keys.iter().cloned().chain(columns).collect()),
            Basis::LeadingRows(order, filter) => {
                let rows = passing(filter);
                let reads = calls.iter().flat_map(|call| &call.expr.columns).chain(order.iter().map(|key| &key.column));
                let rows = tree.project(rows, &reads.chain(keys).cloned().collect());
                let count = |call: &AggregateCall| if let Rule::Leading { count, .. } = call.rule { count } else { 0 };
                let count = calls.iter().map(count).max();
                tree.limit_each(rows, keys.to_vec(), Limit { order, offset: 0, count, with_ties: false })
            }
        };
        tree.regroup(rows, keys, calls)
    }

    fn percentiles(&mut self, input: NodeId, calls: Vec<AggregateCall>) -> NodeId {
        let single = |column: Column, wanted: &Percentile| {
            let expr = Expr::from(&wanted.order.column);
            AggregateCall { column, expr, rule: Rule::Percentile(wanted.clone()) }
        };
        let (mut singles, mut arrays) = (Vec::new(), Vec::new());
        for AggregateCall { column, rule, .. } in calls {
            let Rule::Percentiles { wanted, is_array } = rule else { unreachable!("the grouping is the user's") };
            if !is_array {
                singles.push(single(column, &wanted[0]));
                continue;
            }
            let elements: Vec<_> = wanted.iter().map(|wanted| self.tree.column(&wanted.order.column.ty)).collect();
            let array = format!("ARRAY[{}]::{}{}", list(&elements), column.ty.sql, column.ty.collate);
            arrays.push((column.clone(), Expr::new(array, &column.ty, &elements)));
            singles.extend(elements.into_iter().zip(&wanted).map(|(element, wanted)| single(element, wanted)));
        }
        let rows = self.tree.regroup(input, self.keys, singles);
        self.tree.map(rows, arrays)
    }

    fn mode(&mut self, input: NodeId, order: SortKey, calls: Vec<AggregateCall>) -> NodeId {
        let (tree, value) = (&mut *self.tree, Expr::from(&order.column));
        let present = tree.filter(input, vec![value.is_present(&tree.types.boolean)]);
        let count = tree.column(&tree.types.bigint.clone());
        let keys: Vec<_> = self.keys.iter().chain([&order.column]).cloned().collect();
        let counted = tree.regroup(present, &keys, vec![AggregateCall::count(count.clone(), None)]);
        let order = vec![SortKey { column: count, descending: true, nulls_first: false }, order];
        let limit = Limit { order, offset: 0, count: Some(1), with_ties: false };
        let first = tree.limit_each(counted, self.keys.to_vec(), limit);
        tree.map(first, calls.into_iter().map(|call| (call.column, value.clone())).collect())
    }
}
