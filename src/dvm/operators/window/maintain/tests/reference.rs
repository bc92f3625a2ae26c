//! Window functions from their definitions, in quadratic time.

use super::memory::sort_key;
use crate::batch::{Row, Value};
use crate::dvm::accumulators::{self, Method};
use crate::dvm::logical::frame::Bound;
use crate::dvm::logical::window::{Window, WindowCall, WindowFunction};
use crate::dvm::state::Layout;
use crate::dvm::testing::aggregate;
use crate::dvm::types::{Column, Family};
use std::cmp::Ordering;

struct Partition<'a> {
    window: &'a Window,
    layout: &'a Layout,
    rows: &'a [Row],
    keys: Vec<Vec<i64>>,
}

/// The rows by partition, order and tie, with their right values.
pub fn recomputed(window: &Window, layout: &Layout, mut rows: Vec<Row>) -> Vec<Row> {
    let partition = |row: &Row| Vec::from_iter(window.partition.iter().map(|key| row[layout.position(key)].clone()));
    let keys = |row: &Row| {
        let order = window.order.iter().map(|key| (layout.position(&key.column), key.descending, key.nulls_first));
        Vec::from_iter(order.map(|key| sort_key(row, key)))
    };
    rows.sort_by_cached_key(|row| (partition(row), keys(row), row[row.len() - 2].clone()));
    let partitions = rows.chunk_by(|a, b| partition(a) == partition(b));
    let partitions = partitions.map(|rows| Partition { window, layout, rows, keys: rows.iter().map(keys).collect() });
    partitions.flat_map(|partition| (0..partition.rows.len()).map(move |row| partition.row(row))).collect()
}

impl Partition<'_> {
    fn row(&self, current: usize) -> Row {
        let mut row = self.rows[current].clone();
        for call in &self.window.calls {
            self.compute(call, current, &mut row);
        }
        if self.window.cap.as_ref().is_some_and(|(rank, cap)| row[self.layout.position(rank)].word() > Some(*cap)) {
            self.window.calls.iter().for_each(|call| row[self.layout.position(&call.column)] = Value::Null);
        }
        row
    }

    /// Where a row lies against a bound of the current row's frame.
    fn against(&self, bound: &Bound, row: usize, current: usize) -> Ordering {
        match bound {
            Bound::Unbounded => Ordering::Equal,
            Bound::Peers => self.keys[row].cmp(&self.keys[current]),
            Bound::Rows(rows) => (row as i64).cmp(&(current as i64 + rows)),
            Bound::Range { preceding, test } => {
                let offset = test.offset.word().unwrap() * if *preceding { -1 } else { 1 };
                let base = self.keys[current][0];
                self.keys[row][0].cmp(&if matches!(base, i64::MIN | i64::MAX) { base } else { base + offset })
            }
        }
    }

    fn compute(&self, call: &WindowCall, current: usize, out: &mut Row) {
        let at = |row: usize, column: &Column| &self.rows[row][self.layout.position(column)];
        let mut frame = (0..self.rows.len()).filter(|row| {
            self.against(&call.frame.start, *row, current).is_ge()
                && self.against(&call.frame.end, *row, current).is_le()
        });
        out[self.layout.position(&call.column)] = match &call.function {
            WindowFunction::RowNumber => Value::Word(current as i64 + 1),
            WindowFunction::Rank(_) => {
                Value::Word(self.keys.partition_point(|key| *key < self.keys[current]) as i64 + 1)
            }
            WindowFunction::DenseRank => Value::Word(self.keys[..=current].chunk_by(|a, b| a == b).count() as i64),
            WindowFunction::Shift { value, by, default } => {
                match current.checked_add_signed(*by as isize).filter(|row| *row < self.rows.len()) {
                    Some(row) => at(row, value).clone(),
                    None => default.as_ref().map_or(Value::Null, |default| at(current, default).clone()),
                }
            }
            WindowFunction::Nth(value, n) => {
                frame.nth(*n as usize - 1).map_or(Value::Null, |row| at(row, value).clone())
            }
            WindowFunction::Last(value) => frame.next_back().map_or(Value::Null, |row| at(row, value).clone()),
            WindowFunction::Fold { method, argument, sliding } => {
                let argument_at = |row| argument.as_ref().map_or(&Value::Word(1), |column| at(row, column));
                let values = Vec::from_iter(frame.clone().map(argument_at));
                let family = argument.as_ref().map_or(Family::Other, |column| column.ty.family);
                let fold = |function| aggregate(function, family, call.column.ty.family, &values);
                if let Some([count, first_key]) = sliding {
                    out[self.layout.position(count)] = fold(accumulators::Function::Count);
                    out[self.layout.position(first_key)] =
                        at(frame.next().unwrap(), &self.window.order[0].column).clone();
                }
                fold(match method {
                    Method::Count => accumulators::Function::Count,
                    Method::Least => accumulators::Function::Min,
                    Method::Greatest => accumulators::Function::Max,
                    _ => accumulators::Function::Sum,
                })
            }
            WindowFunction::Derived | WindowFunction::Other => return,
        };
    }
}
