//! SUM, AVG and variances of integers, numerics and floats.
//!
//! The finite inputs are summed exactly, so a deletion undoes an insertion to the last bit. NaNs
//! and infinities are counted apart. Numerics are also counted by display scale, because a sum
//! shows as many places as the longest input that is still in it.

use super::exact::{Exact, decompose, to_float};
use crate::batch::Value;
use crate::batch::numeric::{self, Special};
use crate::dvm::evaluate::Evaluate;
use crate::dvm::types::Family;
use crate::error::{Error, Result, SqlState};
use num_bigint::BigInt;
use num_traits::Signed;
use serde::{Deserialize, Serialize};

const NAN: usize = 0;
const INFINITY: usize = 1;
const NEGATIVE_INFINITY: usize = 2;
const NEGATIVE_ZERO: usize = 3;

/// An exact sum, from which values can also be taken.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sum {
    /// The inputs that are not NULL.
    count: i64,
    finite: Exact,
    specials: [i64; 4],
    /// The inputs of each scale above zero.
    scales: Vec<(i32, i64)>,
}

fn is_float(family: Family) -> bool {
    matches!(family, Family::Float4 | Family::Float8)
}

fn radix(family: Family) -> u8 {
    if is_float(family) { 2 } else { 10 }
}

fn overflow(what: &str) -> Error {
    Error::new(SqlState::OUT_OF_RANGE, format!("{what} out of range"))
}

fn float(value: f64, family: Family) -> Value<'static> {
    Value::Word(if family == Family::Float4 {
        ((value as f32).to_bits() as i32).into()
    } else {
        value.to_bits() as i64
    })
}

pub fn finite_float(value: f64, family: Family) -> Result<Value<'static>> {
    let finite = if family == Family::Float4 { (value as f32).is_finite() } else { value.is_finite() };
    finite.then(|| float(value, family)).ok_or_else(|| overflow("value"))
}

fn decimal(value: &BigInt, scale: i32) -> Result<Vec<u8>> {
    numeric::from_big(value, scale).ok_or_else(|| overflow("numeric"))
}

impl Sum {
    pub fn is_zero(&self) -> bool {
        self.count == 0 && self.finite.is_zero() && self.specials == [0; 4] && self.scales.is_empty()
    }

    /// A sum of `count` values of one scale that came to `total`, unless that is NaN or infinite.
    pub fn resumed(family: Family, total: &Value, count: i64) -> Option<Self> {
        let mut sum = Self::default();
        sum.add(family, total, false, 1);
        sum.count = count;
        sum.scales.iter_mut().for_each(|(_, inputs)| *inputs = count);
        sum.is_finite().then_some(sum)
    }

    pub fn count(&self) -> i64 {
        self.count
    }

    /// The sum of the finite inputs.
    pub fn finite(&self) -> &Exact {
        &self.finite
    }

    pub fn is_finite(&self) -> bool {
        self.special().is_none()
    }

    /// Adds `value`, which is not NULL, or its square.
    pub fn add(&mut self, family: Family, value: &Value, squared: bool, weight: i64) {
        self.count += weight;
        let (mantissa, exponent) = match value {
            Value::Word(bits) if is_float(family) => {
                let value = if family == Family::Float4 {
                    f32::from_bits(*bits as u32).into()
                } else {
                    f64::from_bits(*bits as u64)
                };
                match value {
                    _ if value.is_nan() => return self.specials[NAN] += weight,
                    f64::INFINITY => return self.specials[INFINITY] += weight,
                    f64::NEG_INFINITY => return self.specials[NEGATIVE_INFINITY] += weight,
                    _ if value == 0.0 && value.is_sign_negative() => return self.specials[NEGATIVE_ZERO] += weight,
                    _ => decompose(value),
                }
            }
            Value::Word(word) => (*word, 0),
            _ => match numeric::parse(value.bytes().unwrap_or_default()) {
                Err(Special::NaN) => return self.specials[NAN] += weight,
                Err(Special::Infinity) => return self.specials[INFINITY] += weight,
                Err(Special::NegativeInfinity) => return self.specials[NEGATIVE_INFINITY] += weight,
                Ok(finite) => {
                    self.count_scale(finite.scale, weight);
                    let Some(small) = finite.small() else {
                        let power = 1 + u32::from(squared);
                        return self.finite.add_big(10, finite.big().pow(power) * weight, -finite.scale * power as i32);
                    };
                    (small, -finite.scale)
                }
            },
        };
        let mantissa = i128::from(mantissa);
        let (mantissa, exponent) = if squared { (mantissa * mantissa, 2 * exponent) } else { (mantissa, exponent) };
        match mantissa.checked_mul(weight.into()) {
            Some(weighted) => self.finite.add(radix(family), weighted, exponent),
            None => self.finite.add_big(radix(family), BigInt::from(mantissa) * weight, exponent),
        }
    }

    /// Adds `count` integers or decimals of one scale that were summed elsewhere.
    pub fn add_subtotal(&mut self, total: i128, count: i64, scale: u8) {
        self.count += count;
        self.count_scale(scale.into(), count);
        self.finite.add(10, total, -i32::from(scale));
    }

    /// Adds `count` finite floats, none a negative zero, that came to `total × 2^exponent`.
    pub fn add_floats(&mut self, total: i128, count: i64, exponent: i32) {
        let zeros = total.trailing_zeros() % i128::BITS;
        self.count += count;
        self.finite.add(2, total >> zeros, exponent + zeros as i32);
    }

    fn count_scale(&mut self, scale: i32, weight: i64) {
        match self.scales.iter().position(|(known, _)| *known == scale) {
            _ if scale == 0 || weight == 0 => {}
            Some(position) if self.scales[position].1 == -weight => drop(self.scales.remove(position)),
            Some(position) => self.scales[position].1 += weight,
            None => self.scales.push((scale, weight)),
        }
    }

    pub fn merge(&mut self, family: Family, other: Self) {
        self.count += other.count;
        self.finite.merge(radix(family), other.finite);
        self.specials.iter_mut().zip(other.specials).for_each(|(count, other)| *count += other);
        other.scales.into_iter().for_each(|(scale, weight)| self.count_scale(scale, weight));
    }

    fn scale(&self) -> i32 {
        self.scales.iter().map(|(scale, _)| *scale).max().unwrap_or(0)
    }

    fn special(&self) -> Option<Special> {
        match self.specials.map(|count| count != 0) {
            [true, ..] | [_, true, true, _] => Some(Special::NaN),
            [_, true, ..] => Some(Special::Infinity),
            [_, _, true, _] => Some(Special::NegativeInfinity),
            _ => None,
        }
    }

    fn special_value(special: Special, family: Family) -> Value<'static> {
        match special {
            _ if !is_float(family) => special.bytes().into(),
            Special::NaN => float(f64::NAN, family),
            Special::Infinity => float(f64::INFINITY, family),
            Special::NegativeInfinity => float(f64::NEG_INFINITY, family),
        }
    }

    fn float_over(&self, divisor: i64) -> f64 {
        let exponent = self.finite.exponent();
        to_float(&self.finite.mantissa(2, exponent), exponent, divisor as f64)
    }

    fn numeric(&self) -> Result<Vec<u8>> {
        let scale = self.scale();
        match self.finite.small_mantissa(-scale) {
            Some(small) => Ok(numeric::from_scaled(small, scale)),
            None => decimal(&self.finite.mantissa(10, -scale), scale),
        }
    }

    /// The sum, as a value of the family `result`.
    pub fn total(&self, result: Family) -> Result<Value<'static>> {
        match (self.special(), result) {
            _ if self.count == 0 => Ok(Value::Null),
            (Some(special), _) => Ok(Self::special_value(special, result)),
            (_, Family::Integer) => {
                let total = self.finite.small_mantissa(0).and_then(|total| total.try_into().ok());
                total.map(Value::Word).ok_or_else(|| overflow("bigint"))
            }
            (_, Family::Numeric) => self.numeric().map(Value::from),
            _ if self.specials[NEGATIVE_ZERO] == self.count => Ok(float(-0.0, result)),
            _ => finite_float(self.float_over(1), result),
        }
    }

    pub fn mean(&self, argument: Family, server: &dyn Evaluate) -> Result<Value<'static>> {
        match self.special() {
            _ if is_float(argument) => self.mean_of_floats(),
            _ if self.count == 0 => Ok(Value::Null),
            Some(special) => Ok(Self::special_value(special, Family::Numeric)),
            None => Ok(server.divide(&self.numeric()?, &numeric::from_scaled(self.count.into(), 0)).into()),
        }
    }

    pub fn mean_of_floats(&self) -> Result<Value<'static>> {
        match self.special() {
            _ if self.count == 0 => Ok(Value::Null),
            Some(special) => Ok(Self::special_value(special, Family::Float8)),
            None => finite_float(self.float_over(self.count), Family::Float8),
        }
    }

    /// `(n Σx² - (Σx)²) / n (n - 1)`, or over `n²`, to the places that the server gives.
    pub fn variance(
        &self,
        squares: &Self,
        argument: Family,
        sample: bool,
        root: bool,
        server: &dyn Evaluate,
    ) -> Result<Value<'static>> {
        let result = if is_float(argument) { Family::Float8 } else { Family::Numeric };
        if self.count <= sample.into() {
            return Ok(Value::Null);
        }
        if !self.is_finite() {
            return Ok(Self::special_value(Special::NaN, result));
        }
        let radix = radix(argument);
        let exponent = if is_float(argument) {
            self.finite.exponent().min(squares.finite.exponent().div_euclid(2))
        } else {
            -self.scale()
        };
        let spread =
            squares.finite.mantissa(radix, 2 * exponent) * self.count - self.finite.mantissa(radix, exponent).pow(2);
        let pairs = i128::from(self.count) * i128::from(self.count - i64::from(sample));
        if is_float(argument) {
            let variance = to_float(&spread, 2 * exponent, pairs as f64).max(0.0);
            return finite_float(if root { variance.sqrt() } else { variance }, result);
        }
        if !spread.is_positive() {
            return Ok(numeric::from_scaled(0, 0).into());
        }
        let variance = server.divide(&decimal(&spread, -2 * exponent)?, &numeric::from_scaled(pairs, 0));
        match numeric::parse(&variance) {
            Ok(finite) if root => {
                // One more place than is shown, to round by.
                let root = (finite.big() * BigInt::from(10).pow(finite.scale as u32 + 2)).sqrt();
                decimal(&((root + 5) / 10), finite.scale).map(Value::from)
            }
            _ => Ok(variance.into()),
        }
    }
}
