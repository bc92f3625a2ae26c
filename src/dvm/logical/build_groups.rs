//! Builds groupings.

use super::aggregate::{Aggregate, AggregateCall, Fold};
use super::tree::{NodeId, Op, OpTree};
use crate::dvm::expr::Expr;
use crate::dvm::types::Column;

impl OpTree {
    pub fn distinct(&mut self, mut input: NodeId, mut keys: Vec<Column>) -> NodeId {
        if keys.is_empty() {
            keys.push(self.compute(&mut input, self.truth()));
        }
        self.aggregate(input, keys, Vec::new())
    }

    pub fn aggregate(&mut self, input: NodeId, keys: Vec<Column>, calls: Vec<AggregateCall>) -> NodeId {
        let mut unique = Vec::new();
        keys.iter().for_each(|key| unique.extend((!unique.contains(key)).then(|| key.clone())));
        self.add(Op::Aggregate(Aggregate { keys: unique, calls, spelled_by: None }), [input])
    }

    /// Like `aggregate`, but if all calls have accumulators, none is left with DISTINCT.
    pub fn regroup(&mut self, input: NodeId, keys: &[Column], calls: Vec<AggregateCall>) -> NodeId {
        let folds: Option<Vec<_>> =
            calls.iter().map(|call| Some((call.column.clone(), call.fold()?.clone()))).collect();
        let Some(folds) = folds.filter(|folds| folds.iter().any(|(_, fold)| fold.distinct)) else {
            return self.aggregate(input, keys.to_vec(), calls);
        };
        let ((rows, held), values) = (self.split_distinct(input, keys, folds), calls.iter().map(|call| &call.column));
        let pairs = keys.iter().chain(values.clone()).cloned().zip(held.iter().chain(values).cloned());
        if held == keys { rows } else { self.rename(rows, pairs.collect()) }
    }

    /// Gives each DISTINCT argument a branch that makes it distinct, and the plain calls one of
    /// their own. A call's argument is NULL in the other branches, so one grouping serves all.
    /// Returns it with the columns that hold `keys` in it.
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
            AggregateCall::folded(column, Fold { argument: Some(argument), distinct: false, ..fold })
        };
        (self.aggregate(rows, keys.clone(), calls.into_iter().zip(arguments).map(plain).collect()), keys)
    }
}
