//! Weighted rows, as Arrow batches and as single rows, and their stored form.

mod builder;
pub mod codec;
pub mod memory;
pub mod numeric;
pub mod sorted;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
mod value;

pub use builder::BatchBuilder;
pub use value::{Image, Kind, Row, Value, Values, pick};

use arrow_array::{Array, BinaryArray, BooleanArray, Int32Array, Int64Array, cast::AsArray};
use arrow_buffer::NullBuffer;
use arrow_select::filter::{FilterBuilder, FilterPredicate};

/// A batch closes at this many rows, or at `PAGE_BYTES`, whichever comes first.
pub const PAGE_ROWS: usize = 1024;
pub const PAGE_BYTES: usize = 32 * 1024;

/// The OID of `text` for that of `varchar`, whose values are the same. Any other stands for itself.
pub fn stored_as(type_oid: u32) -> u32 {
    const VARCHAR: u32 = 1043;
    const TEXT: u32 = 25;
    if type_oid == VARCHAR { TEXT } else { type_oid }
}

/// One column of a batch. A float is held as its bits, in the integer array of its width.
#[derive(Clone, Debug, PartialEq)]
pub enum Vector {
    Int32(Int32Array),
    Int64(Int64Array),
    /// Finite numerics that share a display scale, as multiples of `10^-scale`.
    Decimal(Int64Array, u8),
    Binary(BinaryArray),
}

impl Vector {
    fn array(&self) -> &dyn Array {
        match self {
            Self::Int32(array) => array,
            Self::Int64(array) | Self::Decimal(array, _) => array,
            Self::Binary(array) => array,
        }
    }

    pub fn nulls(&self) -> Option<&NullBuffer> {
        self.array().nulls().filter(|nulls| nulls.null_count() > 0)
    }

    pub fn value(&self, row: usize) -> Value<'_> {
        match self {
            _ if self.array().is_null(row) => Value::Null,
            Self::Int32(array) => Value::Word(array.value(row).into()),
            Self::Int64(array) => Value::Word(array.value(row)),
            Self::Decimal(array, scale) => numeric::from_scaled(array.value(row).into(), (*scale).into()).into(),
            Self::Binary(array) => array.value(row).into(),
        }
    }

    fn filter(&self, keep: &FilterPredicate) -> Self {
        let kept = keep.filter(self.array()).expect("the mask has the batch's length");
        match self {
            Self::Int32(_) => Self::Int32(kept.as_primitive().clone()),
            Self::Int64(_) => Self::Int64(kept.as_primitive().clone()),
            Self::Decimal(_, scale) => Self::Decimal(kept.as_primitive().clone(), *scale),
            Self::Binary(_) => Self::Binary(kept.as_binary().clone()),
        }
    }
}

/// Rows in columns. A row of weight `n` stands for `n` insertions, or `-n` deletions.
#[derive(Clone, Debug, PartialEq)]
pub struct Batch {
    pub columns: Vec<Vector>,
    pub weights: Int64Array,
}

impl Batch {
    pub fn len(&self) -> usize {
        self.weights.len()
    }

    pub fn is_empty(&self) -> bool {
        self.weights.is_empty()
    }

    pub fn row(&self, row: usize) -> impl Iterator<Item = Value<'_>> {
        self.columns.iter().map(move |column| column.value(row))
    }

    /// The rows for which `mask` is true.
    pub fn filter(self, mask: &BooleanArray) -> Self {
        if mask.true_count() == self.len() {
            return self;
        }
        let keep = FilterBuilder::new(mask).optimize().build();
        let weights = keep.filter(&self.weights).expect("the mask has the batch's length");
        Self {
            columns: self.columns.iter().map(|column| column.filter(&keep)).collect(),
            weights: weights.as_primitive().clone(),
        }
    }
}
