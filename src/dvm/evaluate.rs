//! What operators leave to PostgreSQL's own routines.

use super::expr::Expr;
use super::types::{Column, Type};
use crate::batch::sorted::Workspace;
use crate::batch::{Batch, Value, Vector};
use std::cmp::Ordering;
use std::rc::Rc;

/// Orders two values of one type, neither NULL.
pub type Comparator = Rc<dyn Fn(&Value, &Value) -> Ordering>;

/// Hashes a row's values at the given positions, so that equal keys agree.
pub type Hasher = Box<dyn FnMut(&[Value], &[usize]) -> i64>;

/// Computes an expression for each row of a batch.
pub type Evaluator = Box<dyn FnMut(&Batch) -> Vector>;

/// A B-tree `in_range` function with its offset given: value, base, subtract, less.
pub type InRange = Rc<dyn Fn(&Value, &Value, bool, bool) -> bool>;

/// Whether the times around a given one keep their order when an offset is applied to them.
pub type Evenness = Box<dyn Fn(i64) -> bool>;

/// The `in_range` function of a RANGE offset, and the offset.
#[derive(Clone, Debug)]
pub struct RangeTest {
    pub function: u32,
    pub offset: Value<'static>,
    pub ty: Rc<Type>,
}

/// Computes with values, whose meaning only their types know.
pub trait Evaluate {
    fn comparator(&self, ty: &Type) -> Comparator;
    fn hasher(&self, types: &[&Type]) -> Hasher;
    /// `columns` names the columns of the batches to come.
    fn evaluator(&self, expr: &Expr, columns: &[Column]) -> Evaluator;
    /// Divides numerics, in their stored form.
    fn divide(&self, dividend: &[u8], divisor: &[u8]) -> Vec<u8>;
    fn divide_interval(&self, dividend: &[u8], divisor: i64) -> Vec<u8>;
    /// The interval that lies this share of the way from one to the other.
    fn interpolate_intervals(&self, from: &[u8], to: &[u8], share: f64) -> Vec<u8>;
    fn in_range(&self, test: &RangeTest, key: &Type) -> InRange;
    /// `None` if all values of the type keep their order.
    fn evenness(&self, test: &RangeTest, key: &Type, subtract: bool) -> Option<Evenness>;
    fn workspace(&self) -> Workspace;
    fn check_for_interrupts(&self);
}

/// Orders values that may be NULL, with NULLs last.
pub fn compare_nullable(compare: &Comparator, a: &Value, b: &Value) -> Ordering {
    match (a.is_null(), b.is_null()) {
        (false, false) => compare(a, b),
        (a, b) => a.cmp(&b),
    }
}

/// Orders rows by their first values, one for each comparator.
pub fn compare_keys(order: &[Comparator], a: &[Value], b: &[Value]) -> Ordering {
    order
        .iter()
        .zip(a.iter().zip(b))
        .map(|(compare, (a, b))| compare_nullable(compare, a, b))
        .find(|ordering| ordering.is_ne())
        .unwrap_or(Ordering::Equal)
}
