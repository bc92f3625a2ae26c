//! Sums that never round and never overflow.

use num_bigint::{BigInt, Sign};
use num_traits::{ToPrimitive, Zero};
use serde::{Deserialize, Serialize};

/// `(small + big) × radix^exponent`. The radix, 2 or 10, is the caller's to remember.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Exact {
    small: i128,
    /// Stays zero, and unallocated, until `small` overflows.
    big: BigInt,
    exponent: i32,
}

fn scaled(value: BigInt, radix: u8, places: i32) -> BigInt {
    match (radix, places.unsigned_abs()) {
        (_, 0) => value,
        (2, bits) if places > 0 => value << bits,
        (_, digits) if places > 0 => value * BigInt::from(radix).pow(digits),
        (_, digits) => value / BigInt::from(radix).pow(digits),
    }
}

impl Exact {
    pub fn is_zero(&self) -> bool {
        if self.big.is_zero() { self.small == 0 } else { (&self.big + self.small).is_zero() }
    }

    #[inline]
    pub fn add(&mut self, radix: u8, value: i128, exponent: i32) {
        if value == 0 {
            return;
        }
        if self.small == 0 && self.big.is_zero() {
            self.exponent = exponent;
        }
        if let Ok(bits @ 1..) = u32::try_from(self.exponent - exponent)
            && radix == 2
            && bits < self.small.unsigned_abs().leading_zeros()
            && self.big.is_zero()
        {
            (self.small, self.exponent) = (self.small << bits, exponent);
        }
        let aligned = match u32::try_from(exponent - self.exponent) {
            Ok(0) => Some(value),
            Ok(bits) if radix == 2 => (bits < value.unsigned_abs().leading_zeros()).then(|| value << bits),
            Ok(digits) => i128::from(radix).checked_pow(digits).and_then(|factor| value.checked_mul(factor)),
            Err(_) => None,
        };
        match aligned.and_then(|value| self.small.checked_add(value)) {
            Some(sum) => self.small = sum,
            None => self.add_big(radix, value.into(), exponent),
        }
    }

    pub fn add_big(&mut self, radix: u8, value: BigInt, exponent: i32) {
        let lowest = self.exponent.min(exponent);
        let sum = self.mantissa(radix, lowest) + scaled(value, radix, exponent - lowest);
        *self = match sum.to_i128() {
            Some(small) => Self { small, big: BigInt::ZERO, exponent: lowest },
            None => Self { small: 0, big: sum, exponent: lowest },
        };
    }

    pub fn merge(&mut self, radix: u8, other: Self) {
        self.add(radix, other.small, other.exponent);
        if !other.big.is_zero() {
            self.add_big(radix, other.big, other.exponent);
        }
    }

    pub fn exponent(&self) -> i32 {
        self.exponent
    }

    /// The value in units of `radix^exponent`, which must divide it.
    pub fn mantissa(&self, radix: u8, exponent: i32) -> BigInt {
        scaled(&self.big + self.small, radix, self.exponent - exponent)
    }

    /// Like `mantissa`, when that takes no arithmetic.
    pub fn small_mantissa(&self, exponent: i32) -> Option<i128> {
        (self.big.is_zero() && (self.exponent == exponent || self.small == 0)).then_some(self.small)
    }
}

/// A finite float as an odd or zero mantissa and a power of two.
pub fn decompose(value: f64) -> (i64, i32) {
    let (mantissa, exponent, sign) = num_traits::float::FloatCore::integer_decode(value);
    let zeros = mantissa.trailing_zeros() % 64;
    ((mantissa >> zeros) as i64 * i64::from(sign), i32::from(exponent) + zeros as i32)
}

/// The float nearest to `mantissa × 2^exponent / divisor`, to within an ulp or two.
pub fn to_float(mantissa: &BigInt, exponent: i32, divisor: f64) -> f64 {
    let excess = mantissa.bits().saturating_sub(120);
    let sticky = u128::from(mantissa.trailing_zeros().is_some_and(|zeros| zeros < excess));
    let leading = (mantissa.magnitude() >> excess).to_u128().expect("120 bits fit") | sticky;
    let exponent = exponent + excess as i32;
    // In steps, since the power itself may be out of range when the result is not.
    let steps = [exponent / 3, exponent / 3, exponent - exponent / 3 * 2];
    let value = steps.iter().fold(leading as f64 / divisor, |value, step| value * 2f64.powi(*step));
    if mantissa.sign() == Sign::Minus { -value } else { value }
}
