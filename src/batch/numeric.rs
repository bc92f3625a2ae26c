//! PostgreSQL's stored form of `numeric`: a header, then base-10,000 digits.
//!
//! Writing gives the same bytes as the server does, so a round trip keeps a value's image.

use num_bigint::{BigInt, BigUint, Sign};

const FORM: u16 = 0xC000;
const LONG_NEGATIVE: u16 = 0x4000;
const SHORT: u16 = 0x8000;
const SHORT_NEGATIVE: u16 = 0x2000;
const BASE: u16 = 10_000;

/// The most decimal places that a `Vector::Decimal` has.
pub const MAX_SCALE: u8 = 18;

/// The values of `numeric` that are not numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Special {
    NaN = 0xC000,
    Infinity = 0xD000,
    NegativeInfinity = 0xF000,
}

impl Special {
    pub fn bytes(self) -> Vec<u8> {
        (self as u16).to_ne_bytes().to_vec()
    }
}

/// A finite numeric, borrowed from its stored form.
pub struct Finite<'a> {
    negative: bool,
    /// The power of 10,000 of the first digit.
    weight: i32,
    pub scale: i32,
    digits: &'a [[u8; 2]],
}

pub fn parse(bytes: &[u8]) -> Result<Finite<'_>, Special> {
    let (words, _) = bytes.as_chunks::<2>();
    let (header, rest) = words.split_first().ok_or(Special::NaN)?;
    let header = u16::from_ne_bytes(*header);
    match header & FORM {
        FORM if header == Special::Infinity as u16 => Err(Special::Infinity),
        FORM if header == Special::NegativeInfinity as u16 => Err(Special::NegativeInfinity),
        FORM => Err(Special::NaN),
        SHORT => Ok(Finite {
            negative: header & SHORT_NEGATIVE != 0,
            weight: i32::from((header << 9) as i16 >> 9),
            scale: i32::from(header >> 7 & 0x3F),
            digits: rest,
        }),
        sign => {
            let (weight, digits) = rest.split_first().ok_or(Special::NaN)?;
            Ok(Finite {
                negative: sign == LONG_NEGATIVE,
                weight: i16::from_ne_bytes(*weight).into(),
                scale: (header & !FORM).into(),
                digits,
            })
        }
    }
}

impl Finite<'_> {
    /// The power of ten that turns the digits into a count of `10^-scale`.
    fn shift(&self) -> i32 {
        4 * (self.weight + 1 - self.digits.len() as i32) + self.scale
    }

    /// The value as a count of `10^-scale`, if that is small.
    #[inline]
    pub fn small(&self) -> Option<i64> {
        let mut value: i64 = 0;
        for digit in self.digits {
            value = value.checked_mul(BASE.into())?.checked_add(u16::from_ne_bytes(*digit).into())?;
        }
        let value = match self.shift() {
            -3 => value / 1000,
            -2 => value / 100,
            -1 => value / 10,
            _ if value == 0 => 0,
            shift => value.checked_mul(10i64.checked_pow(shift.try_into().ok()?)?)?,
        };
        Some(if self.negative { -value } else { value })
    }

    /// The value as a count of `10^-scale`.
    pub fn big(&self) -> BigInt {
        let digits = self.digits.iter().map(|digit| u16::from_ne_bytes(*digit));
        let value = digits.fold(BigUint::ZERO, |value, digit| value * BASE + digit);
        let factor = BigUint::from(10u8).pow(self.shift().unsigned_abs());
        let value = if self.shift() < 0 { value / factor } else { value * factor };
        BigInt::from_biguint(if self.negative { Sign::Minus } else { Sign::Plus }, value)
    }
}

/// A numeric as a count of `10^-scale`, if `from_scaled` gives the same bytes back.
#[inline]
pub fn to_scaled(bytes: &[u8]) -> Option<(i64, u8)> {
    let short = u16::from_ne_bytes(*bytes.first_chunk()?) & FORM == SHORT;
    let finite = parse(bytes).ok().filter(|finite| short && finite.scale <= MAX_SCALE.into())?;
    Some((finite.small()?, finite.scale as u8))
}

pub fn from_scaled(value: i128, scale: i32) -> Vec<u8> {
    let padded = u64::try_from(value.unsigned_abs()).ok().and_then(|v| v.checked_mul(padding(scale)));
    let Some(mut rest) = padded else {
        return from_big(&value.into(), scale).expect("128 bits fit in a numeric");
    };
    let mut digits = [0; 5];
    for digit in &mut digits {
        *digit = (rest % u64::from(BASE)) as u16;
        rest /= u64::from(BASE);
    }
    pack(value < 0, &digits, scale).expect("64 bits fit in a numeric")
}

/// `None` if the value is too large for the type.
pub fn from_big(value: &BigInt, scale: i32) -> Option<Vec<u8>> {
    let pairs = (value.magnitude() * padding(scale)).to_radix_le(100);
    let digit = |pair: &[u8]| u16::from(pair[0]) + 100 * u16::from(*pair.get(1).unwrap_or(&0));
    pack(value.sign() == Sign::Minus, &pairs.chunks(2).map(digit).collect::<Vec<_>>(), scale)
}

/// The factor that ends a fraction of `scale` places on a whole digit.
fn padding(scale: i32) -> u64 {
    10u64.pow((-scale).rem_euclid(4) as u32)
}

/// `digits` start at the least significant.
fn pack(negative: bool, digits: &[u16], scale: i32) -> Option<Vec<u8>> {
    let end = digits.iter().rposition(|digit| *digit != 0).map_or(0, |last| last + 1);
    let start = digits.iter().position(|digit| *digit != 0).unwrap_or(0);
    let weight = if end == 0 { 0 } else { end as i32 - 1 - (scale + 3) / 4 };
    let mut out = Vec::with_capacity(4 + 2 * (end - start));
    if scale < 64 && (-64..64).contains(&weight) {
        let sign = if negative { SHORT_NEGATIVE } else { 0 };
        out.extend((SHORT | sign | (scale as u16) << 7 | weight as u16 & 0x7F).to_ne_bytes());
    } else {
        out.extend((scale as u16 | if negative { LONG_NEGATIVE } else { 0 }).to_ne_bytes());
        out.extend(i16::try_from(weight).ok().filter(|_| scale <= i32::from(!FORM))?.to_ne_bytes());
    }
    out.extend(digits[start..end].iter().rev().flat_map(|digit| digit.to_ne_bytes()));
    Some(out)
}

#[cfg(test)]
mod tests;
