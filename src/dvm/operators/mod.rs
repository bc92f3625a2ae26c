//! The operators that have more to them than a linear rule.

pub mod accumulators;
pub mod aggregate;
pub mod grouping;
pub mod join;
pub mod kernel;
pub mod lateral;
pub mod semi_join;
pub mod set_operation;
pub mod simd;
#[cfg(test)]
mod testing;
pub mod vectorized_agg;
pub mod window;

use super::expr::{Column, Expr, Type};
use crate::batch::{Batch, Value, Vector};
use std::cmp::Ordering;
use std::rc::Rc;

/// Orders two values of one type, neither NULL.
pub type Comparator = Rc<dyn Fn(&Value, &Value) -> Ordering>;

/// Computes an expression for each row of a batch.
pub type Evaluator = Box<dyn FnMut(&Batch) -> Vector>;

/// A B-tree `in_range` function with its offset given: value, base, subtract, less.
pub type InRange = Rc<dyn Fn(&Value, &Value, bool, bool) -> bool>;

/// Whether the times around a given one keep their order when an offset is applied to them.
pub type Evenness = Box<dyn Fn(i64) -> bool>;

/// What the operators leave to PostgreSQL's own routines.
pub trait Server {
    fn comparator(&self, ty: &Type) -> Comparator;
    /// `columns` names the columns of the batches to come.
    fn evaluator(&self, expr: &Expr, columns: &[Column]) -> Evaluator;
    /// Divides numerics, in their stored form.
    fn divide(&self, dividend: &[u8], divisor: &[u8]) -> Vec<u8>;
    fn divide_interval(&self, dividend: &[u8], divisor: i64) -> Vec<u8>;
    fn in_range(&self, test: &window::RangeTest, key: &Type) -> InRange;
    /// `None` if all values of the type keep their order.
    fn evenness(&self, test: &window::RangeTest, key: &Type, subtract: bool) -> Option<Evenness>;
    fn check_for_interrupts(&self);
}

/// Orders values that may be NULL, with NULLs last.
pub fn compare_nullable(compare: &Comparator, a: &Value, b: &Value) -> Ordering {
    match (a.is_null(), b.is_null()) {
        (false, false) => compare(a, b),
        (a, b) => a.cmp(&b),
    }
}
