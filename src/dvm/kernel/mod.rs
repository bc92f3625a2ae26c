//! Expressions over numbers and times, computed a column at a time, mostly with Arrow's kernels.
//!
//! A kernel never reports an error. When a value overflows or is not a small decimal it gives up,
//! and the server evaluates that page, with its own results and its own errors.

pub mod calendar;
mod conversion;

pub use conversion::Conversion;

use super::simd;
use crate::batch::{Batch, BatchBuilder, Kind, Vector, numeric::MAX_SCALE};
use crate::dvm::types::Column;
use arrow_arith::{boolean, numeric};
use arrow_array::{Array, BinaryArray, BooleanArray, Int64Array, cast::AsArray};
use arrow_buffer::BooleanBuffer;
use arrow_ord::cmp;
use calendar::TimeFunction;
use std::cmp::Ordering;

/// An operator on two numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

/// The type of a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Number {
    Integer { bits: u32 },
    Decimal,
}

/// An expression in the form that is computed here.
#[derive(Clone, Debug)]
pub enum Kernel {
    Column(Column),
    /// A machine word or NULL; with a scale, a decimal.
    Constant(Option<i64>, Option<u8>),
    /// A constant of a type that is passed by reference.
    Bytes(Option<Vec<u8>>),
    Arithmetic(Arithmetic, Number, Box<[Kernel; 2]>),
    /// From a whole number.
    Cast(Number, Box<Kernel>),
    Convert(Conversion, Box<Kernel>),
    Time(TimeFunction, Box<Kernel>),
    /// True if the operands compare as `Ordering`, or with `true`, if they do not.
    Compare(Ordering, bool, Box<[Kernel; 2]>),
    /// A string without its trailing spaces.
    Trimmed(Box<Kernel>),
    /// Bytewise equality with a constant.
    Spelled(Box<Kernel>, Vec<u8>),
    And(Vec<Kernel>),
    Or(Vec<Kernel>),
    Not(Box<Kernel>),
    IsNull(Box<Kernel>),
    /// A condition, the result if it is true, and the result otherwise.
    Choose(Box<[Kernel; 3]>),
}

/// Words, with their scale if they are decimals.
type Words = (Int64Array, Option<u8>);

/// A batch, with the names of its columns.
pub struct Page<'a> {
    pub batch: &'a Batch,
    pub columns: &'a [Column],
}

impl Page<'_> {
    fn vector(&self, column: &Column) -> Option<&Vector> {
        self.columns.iter().position(|held| held == column).map(|position| &self.batch.columns[position])
    }
}

impl Kernel {
    /// For `column <= n` and its kin: the column, and the greatest integer that passes.
    pub fn upper_bound(&self) -> Option<(Column, i64)> {
        let Self::Compare(ordering, negated, operands) = self else { return None };
        let (column, bound, ordering) = match &**operands {
            [Self::Column(column), Self::Constant(Some(bound), None)] => (column, bound, *ordering),
            [Self::Constant(Some(bound), None), Self::Column(column)] => (column, bound, ordering.reverse()),
            _ => return None,
        };
        match (ordering, negated) {
            (Ordering::Less, false) => Some((column.clone(), bound.saturating_sub(1))),
            (Ordering::Equal, false) | (Ordering::Greater, true) => Some((column.clone(), *bound)),
            _ => None,
        }
    }

    /// Whether it may stand several times in another. Nested choices would double in size with each.
    pub fn is_cheap_to_repeat(&self) -> bool {
        match self {
            Self::Column(_) | Self::Constant(..) | Self::Bytes(_) => true,
            Self::Cast(_, inner) | Self::Convert(_, inner) | Self::Time(_, inner) => inner.is_cheap_to_repeat(),
            Self::Arithmetic(_, _, operands) => operands.iter().all(Self::is_cheap_to_repeat),
            _ => false,
        }
    }

    pub fn vector(&self, page: &Page) -> Option<Vector> {
        match self {
            Self::Column(column) => page.vector(column).cloned(),
            Self::Bytes(bytes) => Some(Vector::Binary(std::iter::repeat_n(bytes.as_ref(), page.batch.len()).collect())),
            Self::Trimmed(inner) => match inner.vector(page)? {
                Vector::Binary(strings) => {
                    Some(Vector::Binary(strings.iter().map(|string| string.map(trimmed)).collect()))
                }
                _ => None,
            },
            Self::Choose(parts) => choose(&parts[0].mask(page)?, parts[1].vector(page)?, parts[2].vector(page)?),
            _ => self.words(page).map(vector),
        }
    }

    pub fn mask(&self, page: &Page) -> Option<BooleanArray> {
        let combine = |parts: &[Kernel], both: fn(&BooleanArray, &BooleanArray) -> _| {
            let mut masks = parts.iter().map(|part| part.mask(page));
            let first = masks.next()??;
            masks.try_fold(first, |left, right| Result::ok(both(&left, &right?)))
        };
        match self {
            Self::And(parts) => combine(parts, boolean::and_kleene),
            Self::Or(parts) => combine(parts, boolean::or_kleene),
            Self::Not(inner) => boolean::not(&inner.mask(page)?).ok(),
            Self::IsNull(inner) => Some(match inner.vector(page)?.nulls() {
                Some(nulls) => BooleanArray::new(!nulls.inner(), None),
                None => BooleanArray::new(BooleanBuffer::new_unset(page.batch.len()), None),
            }),
            Self::Spelled(inner, bytes) => match inner.vector(page)? {
                Vector::Binary(array) => cmp::eq(&array, &BinaryArray::new_scalar(bytes)).ok(),
                _ => None,
            },
            Self::Compare(ordering, negated, operands) => {
                let (left, right, _) = aligned(operands[0].words(page)?, operands[1].words(page)?)?;
                let compare = match (ordering, negated) {
                    (Ordering::Less, false) => cmp::lt,
                    (Ordering::Less, true) => cmp::gt_eq,
                    (Ordering::Equal, false) => cmp::eq,
                    (Ordering::Equal, true) => cmp::neq,
                    (Ordering::Greater, false) => cmp::gt,
                    (Ordering::Greater, true) => cmp::lt_eq,
                };
                compare(&left, &right).ok()
            }
            _ => truth(&self.vector(page)?),
        }
    }

    fn words(&self, page: &Page) -> Option<Words> {
        match self {
            Self::Column(column) => words(page.vector(column)?),
            Self::Constant(Some(word), scale) => Some((Int64Array::from_value(*word, page.batch.len()), *scale)),
            Self::Constant(None, scale) => Some((Int64Array::new_null(page.batch.len()), *scale)),
            Self::Cast(Number::Decimal, inner) => Some((inner.words(page)?.0, Some(0))),
            Self::Cast(number, inner) => fitted((inner.words(page)?.0, None), *number),
            Self::Convert(conversion, inner) => conversion.of(inner.words(page)?),
            Self::Time(function, inner) => {
                let (times, _) = inner.words(page)?;
                Some((Int64Array::new(function.of(times.values())?.into(), times.nulls().cloned()), None))
            }
            Self::Arithmetic(operation, number, operands) => {
                fitted(arithmetic(*operation, operands[0].words(page)?, operands[1].words(page)?)?, *number)
            }
            Self::Bytes(_) | Self::Trimmed(_) | Self::Choose(_) => words(&self.vector(page)?),
            _ => {
                let (bits, nulls) = self.mask(page)?.into_parts();
                Some((Int64Array::new(bits.iter().map(i64::from).collect(), nulls), None))
            }
        }
    }
}

pub fn trimmed(string: &[u8]) -> &[u8] {
    &string[..string.iter().rposition(|byte| *byte != b' ').map_or(0, |last| last + 1)]
}

fn vector(words: Words) -> Vector {
    match words {
        (words, Some(scale)) => Vector::Decimal(words, scale),
        (words, None) => Vector::Int64(words),
    }
}

fn choose(mask: &BooleanArray, then: Vector, otherwise: Vector) -> Option<Vector> {
    let is_all_null = |array: &Int64Array| array.null_count() == array.len();
    let zip = |a: &Int64Array, b: &Int64Array, scale| {
        Some(vector((arrow_select::zip::zip(mask, a, b).ok()?.as_primitive().clone(), scale)))
    };
    match (words(&then), words(&otherwise)) {
        _ if mask.true_count() == 0 => Some(otherwise),
        _ if mask.true_count() == mask.len() => Some(then),
        (Some((a, scale)), Some((b, other))) if scale == other || is_all_null(&b) => zip(&a, &b, scale),
        (Some((a, _)), Some((b, scale))) if is_all_null(&a) => zip(&a, &b, scale),
        // Strings, or decimals that each keep their own scale.
        _ => {
            let mut chosen = BatchBuilder::new([Kind::Bytes]);
            for (row, is_true) in mask.iter().enumerate() {
                chosen.push(&[if is_true == Some(true) { then.value(row) } else { otherwise.value(row) }], 1);
            }
            chosen.finish().columns.pop()
        }
    }
}

/// A column of booleans as a mask.
pub fn truth(vector: &Vector) -> Option<BooleanArray> {
    cmp::neq(&words(vector)?.0, &Int64Array::new_scalar(0)).ok()
}

pub fn words(vector: &Vector) -> Option<Words> {
    match vector {
        Vector::Int32(array) => {
            Some((Int64Array::new(simd::widen(array.values()).into(), array.nulls().cloned()), None))
        }
        Vector::Int64(array) => Some((array.clone(), None)),
        Vector::Decimal(array, scale) => Some((array.clone(), Some(*scale))),
        Vector::Binary(_) => None,
    }
}

fn arithmetic(operation: Arithmetic, left: Words, right: Words) -> Option<Words> {
    let (left, right, scale) = match operation {
        Arithmetic::Add | Arithmetic::Subtract => aligned(left, right)?,
        Arithmetic::Multiply => (left.0, right.0, left.1.zip(right.1).map(|(left, right)| left + right)),
        _ if left.1.is_some() => return None,
        _ => (left.0, right.0, None),
    };
    // The unchecked kernels are the ones that vectorize.
    let small = simd::magnitude(left.values())
        .max(1)
        .checked_mul(simd::magnitude(right.values()).max(1))
        .is_some_and(|most| most < 1 << 62);
    let kernel = match (operation, small) {
        (Arithmetic::Add, true) => numeric::add_wrapping,
        (Arithmetic::Add, false) => numeric::add,
        (Arithmetic::Subtract, true) => numeric::sub_wrapping,
        (Arithmetic::Subtract, false) => numeric::sub,
        (Arithmetic::Multiply, true) => numeric::mul_wrapping,
        (Arithmetic::Multiply, false) => numeric::mul,
        (Arithmetic::Divide, _) => numeric::div,
        (Arithmetic::Remainder, _) => numeric::rem,
    };
    Some((kernel(&left, &right).ok()?.as_primitive().clone(), scale))
}

/// Brings two decimals to the greater of their scales.
fn aligned(left: Words, right: Words) -> Option<(Int64Array, Int64Array, Option<u8>)> {
    let scale = left.1.max(right.1);
    let rescale = |(array, its_scale): Words| match scale.unwrap_or(0) - its_scale.unwrap_or(0) {
        0 => Some(array),
        more => {
            let factor = 10i64.pow(more.into());
            i64::try_from(simd::magnitude(array.values())).ok()?.checked_mul(factor)?;
            Some(array.unary(|word| word.wrapping_mul(factor)))
        }
    };
    Some((rescale(left)?, rescale(right)?, scale))
}

fn fitted(words: Words, number: Number) -> Option<Words> {
    let fits = match number {
        Number::Integer { bits } => simd::magnitude(words.0.values()) < 1 << (bits - 1),
        Number::Decimal => words.1.is_some_and(|scale| scale <= MAX_SCALE),
    };
    fits.then_some(words)
}

#[cfg(test)]
mod tests;
