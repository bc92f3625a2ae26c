//! BIT_AND, BIT_OR and BIT_XOR of integers, from how many of them have each bit set.

use crate::batch::Value;
use serde::{Deserialize, Serialize};

/// Which of the three.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BitOperation {
    And,
    Or,
    Xor,
}

/// A count of some integers, and of each of their bits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bits {
    count: i64,
    /// From the lowest bit. Those that are left out are zero.
    ones: Vec<i64>,
}

impl Bits {
    pub fn add(&mut self, word: i64, weight: i64) {
        self.add_counts(weight, (0..i64::BITS - word.leading_zeros()).map(|bit| (word >> bit & 1) * weight));
    }

    pub fn merge(&mut self, other: Self) {
        self.add_counts(other.count, other.ones.into_iter());
    }

    fn add_counts(&mut self, count: i64, ones: impl ExactSizeIterator<Item = i64>) {
        self.count += count;
        self.ones.resize(self.ones.len().max(ones.len()), 0);
        self.ones.iter_mut().zip(ones).for_each(|(total, more)| *total += more);
    }

    pub fn is_zero(&self) -> bool {
        self.count == 0 && self.ones.iter().all(|ones| *ones == 0)
    }

    pub fn finish(&self, operation: BitOperation) -> Value<'static> {
        let is_set = |ones: &i64| match operation {
            BitOperation::And => *ones == self.count,
            BitOperation::Or => *ones > 0,
            BitOperation::Xor => ones % 2 == 1,
        };
        let word = self.ones.iter().rfold(0, |word, ones| word << 1 | i64::from(is_set(ones)));
        if self.count == 0 { Value::Null } else { Value::Word(word) }
    }
}
