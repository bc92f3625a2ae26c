//! BIT_AND, BIT_OR and BIT_XOR of integers and bit strings, from how many of them have each bit set.

use crate::batch::Value;
use crate::error::{Error, Result, SqlState};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The OIDs of `bit` and `bit varying`. A value of either is its length, and then its bits.
pub const STRING_TYPES: [u32; 2] = [1560, 1562];

/// Which of the three.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BitOperation {
    And,
    Or,
    Xor,
}

/// A count of some values, and of each of their bits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bits {
    count: i64,
    /// From the lowest bit of the first byte. Those that are left out are zero.
    ones: Vec<i64>,
    /// The strings of each length.
    lengths: BTreeMap<u32, i64>,
}

impl Bits {
    pub fn add(&mut self, value: &Value, weight: i64) {
        let word = value.word().unwrap_or(0).to_le_bytes();
        let bytes = match value.bytes().and_then(<[u8]>::split_first_chunk) {
            Some((length, bytes)) => {
                self.count_length(u32::from_ne_bytes(*length), weight);
                bytes
            }
            None => &word[..word.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)],
        };
        self.add_counts(weight, (0..8 * bytes.len()).map(|bit| i64::from(bytes[bit / 8] >> (bit % 8) & 1) * weight));
    }

    pub fn merge(&mut self, other: Self) {
        self.add_counts(other.count, other.ones.into_iter());
        other.lengths.into_iter().for_each(|(length, count)| self.count_length(length, count));
    }

    fn count_length(&mut self, length: u32, weight: i64) {
        *self.lengths.entry(length).or_default() += weight;
        self.lengths.retain(|_, count| *count != 0);
    }

    fn add_counts(&mut self, count: i64, ones: impl ExactSizeIterator<Item = i64>) {
        self.count += count;
        self.ones.resize(self.ones.len().max(ones.len()), 0);
        self.ones.iter_mut().zip(ones).for_each(|(total, more)| *total += more);
    }

    pub fn is_zero(&self) -> bool {
        self.count == 0 && self.lengths.is_empty() && self.ones.iter().all(|ones| *ones == 0)
    }

    pub fn finish(&self, operation: BitOperation) -> Result<Value<'static>> {
        let is_set = |ones: &i64| match operation {
            BitOperation::And => *ones == self.count,
            BitOperation::Or => *ones > 0,
            BitOperation::Xor => ones % 2 == 1,
        };
        let pack = |ones: &[i64]| ones.iter().rfold(0, |word, ones| word << 1 | i64::from(is_set(ones)));
        match Vec::from_iter(self.lengths.keys())[..] {
            _ if self.count == 0 => Ok(Value::Null),
            [] => Ok(pack(&self.ones).into()),
            [length] => {
                let bytes = self.ones.chunks(8).take(length.div_ceil(8) as usize).map(|ones| pack(ones) as u8);
                Ok(Vec::from_iter(length.to_ne_bytes().into_iter().chain(bytes)).into())
            }
            _ => Err(Error::new(SqlState::INVALID_PARAMETER, "cannot combine bit strings of different sizes")),
        }
    }
}
