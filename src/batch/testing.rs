//! What the property tests share: their settings, a plain decimal, and small random values.

use super::numeric::Special;
use super::{Batch, BatchBuilder, Kind, Row, Value};
use num_bigint::BigInt;
use num_traits::{Signed, Zero};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use std::cmp::Ordering;

/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` override these.
pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

/// `units × 10^-scale`. It is read and written through its decimal text, unlike in `numeric`.
#[derive(Clone, Debug, PartialEq)]
pub struct Decimal {
    pub units: BigInt,
    pub scale: u32,
}

impl Decimal {
    pub fn new(units: impl Into<BigInt>, scale: u32) -> Self {
        Self { units: units.into(), scale }
    }

    /// An integer or a finite numeric.
    pub fn of(value: &Value) -> Option<Self> {
        let Some(bytes) = value.bytes() else { return value.word().map(|word| Self::new(word, 0)) };
        let words: Vec<_> = bytes.chunks(2).map(|pair| u16::from_ne_bytes([pair[0], pair[1]])).collect();
        let header = i32::from(words[0]);
        let (negative, scale, weight, digits) = match header >> 14 {
            3 => return None,
            2 => (header & 0x2000 != 0, (header >> 7) & 63, (header & 63) - (header & 64), &words[1..]),
            sign => (sign == 1, header & 0x3FFF, i32::from(words[1] as i16), &words[2..]),
        };
        let text: String = digits.iter().map(|digit| format!("{digit:04}")).collect();
        let places = (4 * (weight + 1) + scale).max(0) as usize;
        let units: BigInt = format!("0{text:0<places$.places$}").parse().unwrap();
        Some(Self::new(if negative { -units } else { units }, scale as u32))
    }

    pub fn stored(&self) -> Vec<u8> {
        let fraction_digits = self.scale.div_ceil(4);
        let text = self.at(4 * fraction_digits).abs().to_string();
        let text = format!("{text:0>width$}", width = text.len().next_multiple_of(4));
        let mut digits: Vec<u16> = (0..text.len() / 4).map(|n| text[4 * n..][..4].parse().unwrap()).collect();
        let weight = if self.units.is_zero() { 0 } else { digits.len() as i16 - 1 - fraction_digits as i16 };
        while digits.pop_if(|digit| *digit == 0).is_some() {}
        let (negative, scale) = (u16::from(self.units.is_negative()), self.scale as u16);
        let header = match (scale, weight) {
            (..=63, -64..=63) => vec![0x8000 + negative * 0x2000 + scale * 128 + weight.rem_euclid(128) as u16],
            _ => vec![negative * 0x4000 + scale, weight as u16],
        };
        header.into_iter().chain(digits).flat_map(u16::to_ne_bytes).collect()
    }

    pub fn value(&self) -> Value<'static> {
        self.stored().into()
    }

    /// The value in units of `10^-scale`, a scale no less than its own.
    pub fn at(&self, scale: u32) -> BigInt {
        &self.units * BigInt::from(10).pow(scale - self.scale)
    }

    pub fn plus(&self, other: &Self) -> Self {
        let scale = self.scale.max(other.scale);
        Self::new(self.at(scale) + other.at(scale), scale)
    }

    pub fn minus(&self, other: &Self) -> Self {
        self.plus(&Self::new(-&other.units, other.scale))
    }

    pub fn times(&self, other: &Self) -> Self {
        Self::new(&self.units * &other.units, self.scale + other.scale)
    }

    /// Cut off after 16 more places.
    pub fn over(&self, other: &Self) -> Self {
        Self::new(self.at(self.scale + other.scale + 16) / &other.units, self.scale + 16)
    }

    pub fn compare(&self, other: &Self) -> Ordering {
        self.minus(other).units.cmp(&BigInt::ZERO)
    }
}

pub fn decimal(units: i64, scale: u32) -> Value<'static> {
    Decimal::new(units, scale).value()
}

pub fn float8(value: f64) -> Value<'static> {
    Value::Word(value.to_bits() as i64)
}

pub fn float4(value: f32) -> Value<'static> {
    Value::Word((value.to_bits() as i32).into())
}

/// Mostly small, and otherwise anywhere in a signed integer of `bits` bits or at its ends.
pub fn integers(bits: u32) -> impl Strategy<Value = i64> {
    let (least, most) = (i64::MIN >> (64 - bits), i64::MAX >> (64 - bits));
    prop_oneof![12 => -3..4i64, 2 => (least..=most, 0..bits).prop_map(|(word, by)| word >> by), 1 => select(vec![least, most])]
}

pub fn decimals() -> impl Strategy<Value = Decimal> {
    let scales = prop_oneof![6 => 0..4u32, 2 => 0..24u32, 1 => 0..300u32];
    let zeros = prop_oneof![6 => 0..2u32, 2 => 0..24u32, 1 => 0..300u32];
    (integers(64), zeros, scales)
        .prop_map(|(units, zeros, scale)| Decimal::new(units * BigInt::from(10).pow(zeros), scale))
}

pub fn specials() -> impl Strategy<Value = Value<'static>> {
    select(&[Special::NaN, Special::Infinity, Special::NegativeInfinity][..]).prop_map(|special| special.bytes().into())
}

pub fn or_null(values: impl Strategy<Value = Value<'static>> + 'static) -> BoxedStrategy<Value<'static>> {
    prop_oneof![5 => values, 1 => Just(Value::Null)].boxed()
}

/// The values of one column. A numeric one has one scale throughout, or any.
pub fn values(kind: Kind, scale: Option<u32>) -> BoxedStrategy<Value<'static>> {
    match (kind, scale) {
        (Kind::Narrow, _) => or_null(integers(32).prop_map(Value::Word)),
        (Kind::Wide, _) => or_null(integers(64).prop_map(Value::Word)),
        (Kind::Numeric, Some(scale)) => or_null(integers(48).prop_map(move |units| decimal(units, scale))),
        (Kind::Numeric, None) => {
            or_null(prop_oneof![30 => decimals().prop_map(|decimal| decimal.value()), 1 => specials()])
        }
        (Kind::Bytes, _) => or_null(prop::collection::vec(select(&[0, 0, 0, 1, 255][..]), 0..10).prop_map(Value::from)),
    }
}

pub fn kinds() -> impl Strategy<Value = Kind> {
    select(&[Kind::Narrow, Kind::Wide, Kind::Numeric, Kind::Bytes][..])
}

/// Up to `most` rows, each of weight 1 or -1.
pub fn rows(kinds: Vec<Kind>, most: usize) -> impl Strategy<Value = Vec<(Row, i64)>> {
    prop::option::weighted(0.7, 0..4u32).prop_flat_map(move |scale| {
        let row: Vec<_> = kinds.iter().map(|kind| values(*kind, scale)).collect();
        prop::collection::vec((row, select(&[1, -1][..])), 0..=most)
    })
}

pub fn tables(most: usize) -> impl Strategy<Value = (Vec<Kind>, Vec<(Row, i64)>)> {
    prop::collection::vec(kinds(), 0..5).prop_flat_map(move |kinds| (Just(kinds.clone()), rows(kinds, most)))
}

pub fn batch_of(kinds: &[Kind], rows: &[(Row, i64)]) -> Batch {
    let mut builder = BatchBuilder::new(kinds.iter().copied());
    rows.iter().for_each(|(row, weight)| builder.push(row, *weight));
    builder.finish()
}

pub fn rows_of(batch: &Batch) -> Vec<(Row, i64)> {
    (0..batch.len()).map(|row| (batch.row(row).map(Value::into_owned).collect(), batch.weights.value(row))).collect()
}
