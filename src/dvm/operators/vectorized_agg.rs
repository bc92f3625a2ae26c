//! Vectorized aggregation of weighted rows.
//!
//! For each page: filter, compute keys and arguments, map the keys to dense group numbers, then run
//! one tight loop per accumulator. The outcome is the change of each group that a row touched. The
//! cost is linear in the rows, and the memory in the groups, which the caller drains to bound it.

use super::grouping::Grouping;
use super::lane::{self, Lane};
use crate::batch::{Batch, Row, Value, Vector};
use crate::dvm::accumulators::{Accumulators, Group, Part};
use crate::dvm::evaluate::{Evaluate, Evaluator};
use crate::dvm::expr::Expr;
use crate::dvm::kernel::{self, Page};
use crate::dvm::logical::tree::Op;
use crate::dvm::types::Column;

/// An expression, computed natively where it can be and otherwise by the server.
struct Formula<'a> {
    expr: &'a Expr,
    evaluator: Option<Evaluator>,
}

impl Formula<'_> {
    fn by_server(&mut self, page: &Page, server: &dyn Evaluate) -> Vector {
        self.evaluator.get_or_insert_with(|| server.evaluator(self.expr, page.columns))(page.batch)
    }
}

/// A filter or projection between the scan and the aggregate.
enum Stage<'a> {
    Filter(Formula<'a>),
    Compute(Formula<'a>),
}

/// Turns pages of weighted rows into the changes of groups.
pub struct VectorizedAggregateOperator<'a> {
    server: &'a dyn Evaluate,
    accumulators: &'a Accumulators,
    /// The steps of each operator.
    steps: Vec<Vec<Stage<'a>>>,
    /// The input's columns, and then the computed ones.
    columns: Vec<Column>,
    key_columns: &'a [Column],
    grouping: Grouping,
    keys: Vec<Option<Row>>,
    rows: Vec<i64>,
    lanes: Vec<Lane<'a>>,
    /// How many of `keys` are known.
    named: usize,
    key_bytes: usize,
    /// The rows that left each of the operators given to `new`.
    pub rows_passed: Vec<u64>,
}

impl<'a> VectorizedAggregateOperator<'a> {
    /// Pages have the columns `input`, and pass through `operators`, all filters and maps.
    pub fn new(
        input: &[Column],
        operators: &[&'a Op],
        keys: &'a [Column],
        accumulators: &'a Accumulators,
        server: &'a dyn Evaluate,
    ) -> Self {
        let formula = |expr| Formula { expr, evaluator: None };
        let mut columns = input.to_vec();
        let steps = operators.iter().map(|operator| match operator {
            Op::Filter(predicates) => predicates.iter().map(|expr| Stage::Filter(formula(expr))).collect(),
            Op::Map(computed) => {
                columns.extend(computed.iter().map(|(column, _)| column.clone()));
                computed.iter().map(|(_, expr)| Stage::Compute(formula(expr))).collect()
            }
            _ => unreachable!("only filters and maps are fused"),
        });
        Self {
            server,
            accumulators,
            steps: steps.collect(),
            columns,
            key_columns: keys,
            grouping: Grouping::new(keys.len()),
            keys: Vec::new(),
            rows: Vec::new(),
            lanes: accumulators.parts.iter().map(|(accumulator, _)| Lane::new(accumulator)).collect(),
            named: 0,
            key_bytes: 0,
            rows_passed: vec![0; operators.len()],
        }
    }

    pub fn push(&mut self, batch: Batch) {
        self.server.check_for_interrupts();
        let Some(batch) = self.prepare(batch) else { return };
        let vector = |column| {
            &batch.columns[self.columns.iter().position(|held| held == column).expect("the page has the column")]
        };
        let keys: Vec<_> = self.key_columns.iter().map(vector).collect();
        let groups = self.grouping.groups(&keys, batch.len());
        let count = self.grouping.count();
        self.keys.resize(count, None);
        self.rows.resize(count, 0);
        let weights = batch.weights.values();
        for (row, group) in groups.iter().enumerate().take(if self.named < count { groups.len() } else { 0 }) {
            self.keys[*group as usize].get_or_insert_with(|| {
                self.named += 1;
                let key: Row = keys.iter().map(|key| key.value(row).into_owned()).collect();
                self.key_bytes += key.iter().map(Value::size).sum::<usize>();
                key
            });
        }
        for (lane, (_, argument)) in self.lanes.iter_mut().zip(&self.accumulators.parts) {
            lane.push(vector(argument), (&groups, weights), &self.rows);
        }
        lane::count(&mut self.rows, &groups, weights);
    }

    /// Runs the filters and projections. `None` if no row is left.
    fn prepare(&mut self, mut batch: Batch) -> Option<Batch> {
        for (steps, passed) in self.steps.iter_mut().zip(&mut self.rows_passed) {
            for step in steps {
                let page = Page { batch: &batch, columns: &self.columns[..batch.columns.len()] };
                match step {
                    Stage::Filter(formula) => {
                        let native = formula.expr.kernel.as_ref().and_then(|kernel| kernel.mask(&page));
                        let mask = native.or_else(|| kernel::truth(&formula.by_server(&page, self.server)));
                        batch = Some(batch.filter(&mask.expect("a predicate is boolean")))
                            .filter(|kept| !kept.is_empty())?;
                    }
                    Stage::Compute(formula) => {
                        let native = formula.expr.kernel.as_ref().and_then(|kernel| kernel.vector(&page));
                        let vector = native.unwrap_or_else(|| formula.by_server(&page, self.server));
                        batch.columns.push(vector);
                    }
                }
            }
            *passed += batch.len() as u64;
        }
        Some(batch)
    }

    /// An estimate of the memory that the groups take, and will take while they are drained.
    pub fn size(&self) -> usize {
        let extremes = self.accumulators.parts.iter().filter(|(accumulator, _)| accumulator.order.is_some()).count();
        let group = size_of::<(Row, Group)>() + self.lanes.len() * (2 * size_of::<Part>() + 32) + extremes * 1024;
        self.grouping.size() + self.key_bytes + self.keys.len() * group
    }

    /// The change of each group since the last call, except those that did not change.
    pub fn drain(&mut self) -> Vec<(Row, Group)> {
        self.grouping = Grouping::new(self.key_columns.len());
        (self.named, self.key_bytes) = (0, 0);
        let mut lanes: Vec<_> = self.lanes.iter_mut().map(|lane| lane.drain(&self.rows).into_iter()).collect();
        let groups = self.keys.drain(..).zip(self.rows.drain(..)).filter_map(|(key, rows)| {
            let parts = lanes.iter_mut().filter_map(Iterator::next).collect();
            let key = key?;
            let group = self.accumulators.group(&key, rows, parts);
            (!group.is_zero()).then_some((key, group))
        });
        groups.collect()
    }
}

#[cfg(test)]
mod tests;
