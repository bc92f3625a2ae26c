//! Vectorized aggregation of weighted rows.
//!
//! For each page: filter, compute keys and arguments, map the keys to dense group numbers, then run
//! one tight loop per accumulator. The outcome is the change of each group that a row touched. The
//! cost is linear in the rows, and the memory in the groups, which the caller drains to bound it.

use super::grouping::Grouping;
use crate::batch::{Batch, Row, Value, Vector};
use crate::dvm::accumulators::{Accumulator, Accumulators, Group, Method, Part};
use crate::dvm::evaluate::{Evaluate, Evaluator};
use crate::dvm::expr::Expr;
use crate::dvm::kernel::{self, Page};
use crate::dvm::logical::tree::Op;
use crate::dvm::simd;
use crate::dvm::types::{Column, Family};
use std::borrow::Cow;

/// Up to this many groups, one masked SIMD pass for each beats scattering the rows.
const MASKED_GROUPS: usize = 3;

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

/// One accumulator across all groups.
#[derive(Default)]
struct Lane {
    parts: Vec<Part>,
    /// Sums of words at `scale`, and counts, that are not yet in `parts`.
    subtotals: Vec<(i128, i64)>,
    scale: u8,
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
    lanes: Vec<Lane>,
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
            lanes: accumulators.parts.iter().map(|_| Lane::default()).collect(),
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
        groups.iter().zip(weights).for_each(|(group, weight)| self.rows[*group as usize] += weight);
        for (row, group) in groups.iter().enumerate().take(if self.named < count { groups.len() } else { 0 }) {
            self.keys[*group as usize].get_or_insert_with(|| {
                self.named += 1;
                let key: Row = keys.iter().map(|key| key.value(row).into_owned()).collect();
                self.key_bytes += key.iter().map(Value::size).sum::<usize>();
                key
            });
        }
        for (lane, (accumulator, argument)) in self.lanes.iter_mut().zip(&self.accumulators.parts) {
            lane.parts.resize_with(count, || accumulator.empty());
            lane.subtotals.resize(count, (0, 0));
            lane.push(accumulator, vector(argument), &groups, weights);
        }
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
        self.lanes.iter_mut().for_each(Lane::fold_subtotals);
        let mut lanes: Vec<_> = self.lanes.iter_mut().map(|lane| std::mem::take(lane).parts.into_iter()).collect();
        let groups = self.keys.drain(..).zip(self.rows.drain(..)).filter_map(|(key, rows)| {
            let parts = lanes.iter_mut().filter_map(Iterator::next).collect();
            let key = key?;
            let group = self.accumulators.group(&key, rows, parts);
            (!group.is_zero()).then_some((key, group))
        });
        groups.collect()
    }
}

impl Lane {
    fn push(&mut self, accumulator: &Accumulator, vector: &Vector, groups: &[u32], weights: &[i64]) {
        // With no weight, a NULL adds nothing, whatever word lies under it.
        let weights: Cow<[i64]> = match vector.nulls() {
            Some(nulls) => weights.iter().zip(nulls).map(|(weight, valid)| if valid { *weight } else { 0 }).collect(),
            None => weights.into(),
        };
        let exact = matches!(accumulator.family, Family::Integer | Family::Ordinal | Family::Numeric);
        let words = (exact && accumulator.method != Method::Count).then(|| kernel::words(vector)).flatten();
        match (accumulator.method, words) {
            (Method::Count, _) => self.count(groups, &weights),
            (Method::Sum, Some((words, scale))) => self.sum(words.values(), scale.unwrap_or(0), groups, &weights),
            (Method::Least | Method::Greatest, Some((words, None))) => {
                self.extremes(accumulator, words.values(), groups, &weights)
            }
            _ => {
                for (row, (group, weight)) in groups.iter().zip(weights.iter()).enumerate() {
                    accumulator.add(&mut self.parts[*group as usize], &vector.value(row), *weight);
                }
            }
        }
    }

    fn count(&mut self, groups: &[u32], weights: &[i64]) {
        if self.subtotals.len() <= MASKED_GROUPS {
            (0..)
                .zip(&mut self.subtotals)
                .for_each(|(group, (_, count))| *count += simd::count(weights, groups, group));
        } else {
            groups.iter().zip(weights).for_each(|(group, weight)| self.subtotals[*group as usize].1 += weight);
        }
    }

    fn sum(&mut self, words: &[i64], scale: u8, groups: &[u32], weights: &[i64]) {
        if scale != self.scale {
            self.fold_subtotals();
            self.scale = scale;
        }
        let most = || simd::magnitude(words).checked_mul(simd::magnitude(weights))?.checked_mul(words.len() as u64);
        if self.subtotals.len() <= MASKED_GROUPS && most().is_some_and(|most| most < 1 << 63) {
            self.count(groups, weights);
            (0..)
                .zip(&mut self.subtotals)
                .for_each(|(group, (total, _))| *total += i128::from(simd::sum(words, weights, groups, group)));
            return;
        }
        for ((group, word), weight) in groups.iter().zip(words).zip(weights) {
            let (total, count) = &mut self.subtotals[*group as usize];
            *total += i128::from(*word) * i128::from(*weight);
            *count += weight;
        }
    }

    /// Most values are worse than all that their group keeps, and are only counted.
    fn extremes(&mut self, accumulator: &Accumulator, words: &[i64], groups: &[u32], weights: &[i64]) {
        let least = accumulator.method == Method::Least;
        let is_worse = |word: i64, part: &Part| match part {
            Part::Extremes(extremes) => extremes
                .bound()
                .and_then(Value::word)
                .is_some_and(|bound| if least { word > bound } else { word < bound }),
            _ => false,
        };
        if self.parts.len() <= groups.len() / 4 {
            let (low, high) = simd::bounds(words);
            if self.parts.iter().all(|part| is_worse(if least { low } else { high }, part)) {
                return self.count(groups, weights);
            }
        }
        for ((group, word), weight) in groups.iter().zip(words).zip(weights).filter(|(_, weight)| **weight != 0) {
            match &mut self.parts[*group as usize] {
                part if is_worse(*word, part) => self.subtotals[*group as usize].1 += weight,
                part => accumulator.add(part, &Value::Word(*word), *weight),
            }
        }
    }

    fn fold_subtotals(&mut self) {
        for (part, subtotal) in self.parts.iter_mut().zip(&mut self.subtotals) {
            let (total, count) = std::mem::take(subtotal);
            match part {
                Part::Count(counted) => *counted += count,
                Part::Sum(sum) => sum.add_subtotal(total, count, self.scale),
                Part::Extremes(extremes) => extremes.add_unseen(count),
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests;
