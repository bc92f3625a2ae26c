//! The stored form of a batch of captured changes, whose weights are all 1 or -1.
//!
//! ```text
//! batch:   version u8, rows u16, columns u16, weights [i8; rows], column..., CRC-32 u32
//! column:  attribute i16, type u32, form u8, scale u8, has_nulls u8, [validity bits], buffers
//! ```
//!
//! The buffers are in Arrow's layout. All numbers are in the machine's byte order, as the rest of
//! the database is. The decoder checks every length and trusts nothing.

use super::{Batch, Vector, numeric::MAX_SCALE};
use crate::error::{Error, Result};
use arrow_array::{BinaryArray, Int32Array, Int64Array};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, Buffer, MutableBuffer, NullBuffer};
use arrow_buffer::{OffsetBuffer, ScalarBuffer, ToByteSlice};

pub const VERSION: u8 = 1;

const INT32: u8 = 0;
const INT64: u8 = 1;
const DECIMAL: u8 = 2;
const BINARY: u8 = 3;

/// Names a stored column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    pub attribute: i16,
    pub type_oid: u32,
}

pub fn encode(batch: &Batch, fields: &[Field]) -> Vec<u8> {
    let mut out = Vec::with_capacity(64 + batch.len() * (1 + 10 * fields.len()));
    out.push(VERSION);
    out.extend(u16::try_from(batch.len()).expect("the rows are counted in 16 bits").to_ne_bytes());
    out.extend((fields.len() as u16).to_ne_bytes());
    out.extend(batch.weights.values().iter().map(|weight| i8::try_from(*weight).expect("a weight has 8 bits") as u8));
    for (field, column) in fields.iter().zip(&batch.columns) {
        let (form, scale, buffers): (_, _, [&[u8]; 2]) = match column {
            Vector::Int32(array) => (INT32, 0, [array.values().to_byte_slice(), &[]]),
            Vector::Int64(array) => (INT64, 0, [array.values().to_byte_slice(), &[]]),
            Vector::Decimal(array, scale) => (DECIMAL, *scale, [array.values().to_byte_slice(), &[]]),
            Vector::Binary(array) => (BINARY, 0, [array.value_offsets().to_byte_slice(), array.values()]),
        };
        out.extend(field.attribute.to_ne_bytes());
        out.extend(field.type_oid.to_ne_bytes());
        out.extend([form, scale, column.nulls().is_some().into()]);
        if let Some(nulls) = column.nulls() {
            out.extend_from_slice(&nulls.validity()[..batch.len().div_ceil(8)]);
        }
        buffers.iter().for_each(|buffer| out.extend_from_slice(buffer));
    }
    out.extend(crc32fast::hash(&out).to_ne_bytes());
    out
}

/// Reads the columns in `wanted`, in that order.
pub fn decode(bytes: &[u8], wanted: &[Field]) -> Result<Batch> {
    let checked = bytes.split_last_chunk().filter(|(body, sum)| crc32fast::hash(body).to_ne_bytes() == **sum);
    checked.and_then(|(body, _)| Reader(body).batch(wanted)).ok_or_else(|| Error::damaged("a batch in the change log"))
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    fn batch(mut self, wanted: &[Field]) -> Option<Batch> {
        self.array().filter(|version| *version == [VERSION])?;
        let rows = u16::from_ne_bytes(self.array()?).into();
        let stored = u16::from_ne_bytes(self.array()?);
        let weights: Vec<i64> = self.take(rows)?.iter().map(|weight| (*weight as i8).into()).collect();
        let mut columns = vec![None; wanted.len()];
        for _ in 0..stored {
            let field =
                Field { attribute: i16::from_ne_bytes(self.array()?), type_oid: u32::from_ne_bytes(self.array()?) };
            let column = self.column(rows)?;
            for (slot, _) in columns.iter_mut().zip(wanted).filter(|(_, wanted)| **wanted == field) {
                *slot = Some(column.vector(rows)?);
            }
        }
        let columns = columns.into_iter().collect::<Option<_>>()?;
        self.0.is_empty().then(|| Batch { columns, weights: weights.into() })
    }

    fn column(&mut self, rows: usize) -> Option<StoredColumn<'a>> {
        let [form, scale, has_nulls] = self.array()?;
        let validity = if has_nulls == 0 { None } else { Some(self.take(rows.div_ceil(8))?) };
        let values = self.take(match form {
            INT32 => 4 * rows,
            BINARY => 4 * (rows + 1),
            _ => 8 * rows,
        })?;
        let length = if form == BINARY { u32::from_ne_bytes(*values.last_chunk()?) } else { 0 };
        Some(StoredColumn { form, scale, validity, values, bytes: self.take(length as usize)? })
    }
}

struct StoredColumn<'a> {
    form: u8,
    scale: u8,
    validity: Option<&'a [u8]>,
    values: &'a [u8],
    bytes: &'a [u8],
}

impl StoredColumn<'_> {
    fn values<T: ArrowNativeType>(&self) -> ScalarBuffer<T> {
        aligned(self.values).into()
    }

    fn vector(&self, rows: usize) -> Option<Vector> {
        let nulls = self.validity.map(|bits| NullBuffer::new(BooleanBuffer::new(aligned(bits), 0, rows)));
        match self.form {
            INT32 => Some(Vector::Int32(Int32Array::new(self.values(), nulls))),
            INT64 => Some(Vector::Int64(Int64Array::new(self.values(), nulls))),
            DECIMAL if self.scale <= MAX_SCALE => {
                Some(Vector::Decimal(Int64Array::new(self.values(), nulls), self.scale))
            }
            BINARY => {
                let offsets = Some(self.values::<i32>()).filter(|ends| ends[0] == 0 && ends.is_sorted())?;
                let array = BinaryArray::try_new(OffsetBuffer::new(offsets), aligned(self.bytes), nulls);
                array.ok().map(Vector::Binary)
            }
            _ => None,
        }
    }
}

fn aligned(bytes: &[u8]) -> Buffer {
    let mut buffer = MutableBuffer::with_capacity(bytes.len());
    buffer.extend_from_slice(bytes);
    buffer.into()
}

#[cfg(test)]
mod tests;
