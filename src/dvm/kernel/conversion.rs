//! Casts between integers, decimals and floats.

use super::{Words, simd};
use crate::batch::numeric::MAX_SCALE;

/// Up to here a float holds every integer.
const EXACT_IN_FLOAT: u64 = 1 << 53;

/// A change of a number's type or scale.
#[derive(Clone, Copy, Debug)]
pub enum Conversion {
    /// A decimal to so many places, with halves away from zero, and perhaps a limit on its digits.
    Round { places: u8, digits: Option<u32> },
    /// An integer or a decimal to a `float8`.
    ToFloat,
    /// A `float8` to an integer, with halves to the even one.
    FromFloat,
}

impl Conversion {
    pub(super) fn of(self, (words, scale): Words) -> Option<Words> {
        let (scale, magnitude) = (scale.unwrap_or(0), simd::magnitude(words.values()));
        let power = |places: u8| (places <= MAX_SCALE).then(|| 10i64.pow(places.into()));
        match self {
            Self::Round { places, digits } => {
                let [factor, divisor] = [power(places.saturating_sub(scale))?, power(scale.saturating_sub(places))?];
                i64::try_from(magnitude).ok()?.checked_mul(factor)?.checked_add(divisor)?;
                let rounded = words.unary(|word| (word * factor + word.signum() * (divisor / 2)) / divisor);
                let limit = digits.and_then(|digits| 10u64.checked_pow(digits)).unwrap_or(u64::MAX);
                (places <= MAX_SCALE && simd::magnitude(rounded.values()) < limit).then_some((rounded, Some(places)))
            }
            // Both operands are exact, so the quotient is the nearest float.
            Self::ToFloat => {
                let divisor = power(scale).filter(|_| magnitude <= EXACT_IN_FLOAT)? as f64;
                Some((words.unary(|word| (word as f64 / divisor).to_bits() as i64), None))
            }
            Self::FromFloat => {
                let float = |bits: i64| f64::from_bits(bits as u64);
                let are_small = words.values().iter().all(|bits| float(*bits).abs() <= EXACT_IN_FLOAT as f64);
                are_small.then(|| (words.unary(|bits| float(bits).round_ties_even() as i64), None))
            }
        }
    }
}
