//! CORR, COVAR_* and REGR_*, from exact sums of x, y, their squares and their products.

use super::exact::{Exact, decompose, to_float};
use super::sum::{Sum, finite_float};
use crate::batch::Value;
use crate::dvm::types::Family::Float8;
use crate::error::Result;
use num_bigint::BigInt;
use serde::{Deserialize, Serialize};

/// One of the two variables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Axis {
    X,
    Y,
}

/// Which statistic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Regression {
    Count,
    Mean(Axis),
    /// The sum of the products of two variables' deviations from their means.
    Spread(Axis, Axis),
    Covariance {
        sample: bool,
    },
    Correlation,
    Determination,
    Slope,
    Intercept,
}

impl Regression {
    /// By the name of its built-in aggregate.
    pub fn named(name: &str) -> Option<Self> {
        use Axis::{X, Y};
        Some(match name {
            "regr_count" => Self::Count,
            "regr_avgx" => Self::Mean(X),
            "regr_avgy" => Self::Mean(Y),
            "regr_sxx" => Self::Spread(X, X),
            "regr_sxy" => Self::Spread(X, Y),
            "regr_syy" => Self::Spread(Y, Y),
            "covar_pop" => Self::Covariance { sample: false },
            "covar_samp" => Self::Covariance { sample: true },
            "corr" => Self::Correlation,
            "regr_r2" => Self::Determination,
            "regr_slope" => Self::Slope,
            "regr_intercept" => Self::Intercept,
            _ => return None,
        })
    }
}

/// The sums of some points.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pairs {
    sums: [Sum; 2],
    /// Of xx, xy and yy, where both factors are finite.
    products: [Exact; 3],
}

impl Pairs {
    pub fn add(&mut self, point: &Value, weight: i64) {
        let [x, y] = point.bytes().unwrap_or_default().as_chunks().0 else { panic!("a point has 16 bytes") };
        let [x, y] = [x, y].map(|bytes| f64::from_ne_bytes(*bytes));
        self.sums.iter_mut().zip([x, y]).for_each(|(sum, value)| sum.add(Float8, &value.into(), false, weight));
        for (total, (a, b)) in self.products.iter_mut().zip([(x, x), (x, y), (y, y)]) {
            if a.is_finite() && b.is_finite() {
                let [a, b] = [a, b].map(decompose);
                let (product, exponent) = (i128::from(a.0) * i128::from(b.0), a.1 + b.1);
                match product.checked_mul(weight.into()) {
                    Some(weighted) => total.add(2, weighted, exponent),
                    None => total.add_big(2, BigInt::from(product) * weight, exponent),
                }
            }
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.sums.iter_mut().zip(other.sums).for_each(|(sum, other)| sum.merge(Float8, other));
        self.products.iter_mut().zip(other.products).for_each(|(total, other)| total.merge(2, other));
    }

    pub fn is_zero(&self) -> bool {
        self.sums.iter().all(Sum::is_zero) && self.products.iter().all(Exact::is_zero)
    }

    /// `Σab - Σa Σb / n`, which is NaN if a value is not finite.
    fn spread(&self, a: Axis, b: Axis) -> Result<f64> {
        let (sums, products) = ([a, b].map(|axis| &self.sums[axis as usize]), &self.products[a as usize + b as usize]);
        if !sums.iter().all(|sum| sum.is_finite()) {
            return Ok(f64::NAN);
        }
        let (count, [a, b]) = (sums[0].count(), sums.map(Sum::finite));
        let exponent = products.exponent().min(a.exponent() + b.exponent());
        let crossed = a.mantissa(2, exponent - b.exponent()) * b.mantissa(2, b.exponent());
        let spread = to_float(&(products.mantissa(2, exponent) * count - crossed), exponent, count as f64);
        finite_float(spread, Float8).map(|_| spread)
    }

    pub fn finish(&self, wanted: Regression) -> Result<Value<'static>> {
        use Axis::{X, Y};
        let count = self.sums[0].count();
        if count == 0 || wanted == Regression::Count {
            return Ok(if wanted == Regression::Count { count.into() } else { Value::Null });
        }
        let (xx, xy, yy) = (self.spread(X, X)?, self.spread(X, Y)?, self.spread(Y, Y)?);
        let mean = |axis: Axis| self.sums[axis as usize].mean_of_floats();
        let float = |value: Value| f64::from_bits(value.word().unwrap_or(0) as u64);
        let value = match wanted {
            Regression::Mean(axis) => return mean(axis),
            Regression::Spread(a, b) => self.spread(a, b)?,
            Regression::Covariance { sample: true } if count == 1 => return Ok(Value::Null),
            Regression::Covariance { sample } => xy / (count - i64::from(sample)) as f64,
            _ if xx == 0.0 || wanted == Regression::Correlation && yy == 0.0 => return Ok(Value::Null),
            Regression::Correlation if (xx * yy).is_normal() => xy / (xx * yy).sqrt(),
            Regression::Correlation => xy / xx.sqrt() / yy.sqrt(),
            Regression::Determination if yy == 0.0 => 1.0,
            Regression::Determination => (xy / xx) * (xy / yy),
            Regression::Slope => xy / xx,
            _ => float(mean(Y)?) - float(mean(X)?) * xy / xx,
        };
        Ok(if value.is_nan() { f64::NAN } else { value }.into())
    }
}
