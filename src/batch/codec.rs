//! The stored form of a batch of captured changes, whose weights are all 1 or -1.
//!
//! ```text
//! batch:   version u8, rows u16, columns u16, weights [i8; rows], column..., CRC-32 u32
//! column:  attribute i16, type u32, form u8, scale u8, has_nulls u8, [validity bits], words, [bytes]
//! words:   least i64, width u8, each word less the least [width bytes; rows]
//! bytes:   the strings; or in the form for long ones, repeats [u8; rows], length u32, an LZ4 block
//! ```
//!
//! The words are an Arrow array's values, or for strings its offsets after the first. Narrowing
//! them lets most batches fit in a heap page, which costs far less than TOAST. The LZ4 block leaves out
//! each string that repeats the one before. All numbers are in the machine's byte order, as the rest
//! of the database is. The decoder checks every length and trusts nothing.

use super::{Batch, Vector, memory, numeric::MAX_SCALE};
use crate::error::{Error, Result};
use arrow_array::{BinaryArray, Int32Array, Int64Array};
use arrow_buffer::{BooleanBuffer, Buffer, MutableBuffer, NullBuffer, OffsetBuffer};

/// Version 1 is the same, but has no form for long strings.
pub const VERSION: u8 = 2;

const INT32: u8 = 0;
const INT64: u8 = 1;
const DECIMAL: u8 = 2;
const BINARY: u8 = 3;
const LONG_BINARY: u8 = 4;

/// Strings are compressed from this mean length on, as TOAST would have done it.
const LONG_BYTES: usize = 2000;
/// LZ4 makes nothing more than so many times smaller.
const MAX_COMPRESSION: usize = 255;

/// Names a stored column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    pub attribute: i16,
    pub type_oid: u32,
}

impl Field {
    /// A column can go between `varchar` and `text` while changes are pending.
    fn is_like(self, other: Self) -> bool {
        (self.attribute, super::stored_as(self.type_oid)) == (other.attribute, super::stored_as(other.type_oid))
    }
}

pub fn encode(batch: &Batch, fields: &[Field]) -> Vec<u8> {
    let mut out = Vec::with_capacity(64 + batch.len() * (1 + 10 * fields.len()));
    out.push(VERSION);
    out.extend(u16::try_from(batch.len()).expect("the rows are counted in 16 bits").to_ne_bytes());
    out.extend((fields.len() as u16).to_ne_bytes());
    out.extend(batch.weights.values().iter().map(|weight| i8::try_from(*weight).expect("a weight has 8 bits") as u8));
    for (field, column) in fields.iter().zip(&batch.columns) {
        let (form, scale) = match column {
            Vector::Int32(_) => (INT32, 0),
            Vector::Int64(_) => (INT64, 0),
            Vector::Decimal(_, scale) => (DECIMAL, *scale),
            Vector::Binary(array) if array.values().len() > LONG_BYTES * batch.len() => (LONG_BINARY, 0),
            Vector::Binary(_) => (BINARY, 0),
        };
        out.extend(field.attribute.to_ne_bytes());
        out.extend(field.type_oid.to_ne_bytes());
        out.extend([form, scale, column.nulls().is_some().into()]);
        if let Some(nulls) = column.nulls() {
            out.extend_from_slice(&nulls.validity()[..batch.len().div_ceil(8)]);
        }
        match column {
            Vector::Int32(array) => write_words(&mut out, array.values()),
            Vector::Int64(array) | Vector::Decimal(array, _) => write_words(&mut out, array.values()),
            Vector::Binary(array) => {
                write_words(&mut out, &array.value_offsets()[1..]);
                if form == BINARY { memory::append(&mut out, array.values()) } else { write_long(&mut out, array) }
            }
        }
    }
    out.extend(crc32fast::hash(&out).to_ne_bytes());
    out
}

fn write_long(out: &mut Vec<u8>, strings: &BinaryArray) {
    let mut distinct = Vec::new();
    for row in 0..strings.value_offsets().len() - 1 {
        let repeats = row > 0 && strings.value(row) == strings.value(row - 1);
        out.push(repeats.into());
        memory::append(&mut distinct, if repeats { &[] } else { strings.value(row) });
    }
    let mut block = Vec::new();
    memory::resize(&mut block, lz4_flex::block::get_maximum_output_size(distinct.len()));
    let length = lz4_flex::block::compress_into(&distinct, &mut block).expect("there is room for any block");
    out.extend((length as u32).to_ne_bytes());
    // With room for the small parts that follow, which would otherwise double it.
    memory::reserve(out, length + 1024);
    out.extend_from_slice(&block[..length]);
}

fn write_words<T: Copy + Ord + Into<i64>>(out: &mut Vec<u8>, words: &[T]) {
    let [least, most] = [words.iter().min(), words.iter().max()].map(|word| word.map_or(0, |word| (*word).into()));
    let width = (most.abs_diff(least).checked_ilog2().unwrap_or(0) / 8 + 1).next_power_of_two();
    out.extend(least.to_ne_bytes());
    out.push(width as u8);
    let rest = words.iter().map(|word| (*word).into().wrapping_sub(least));
    match width {
        1 => out.extend(rest.map(|word| word as u8)),
        2 => out.extend(rest.flat_map(|word| (word as u16).to_ne_bytes())),
        4 => out.extend(rest.flat_map(|word| (word as u32).to_ne_bytes())),
        _ => out.extend(rest.flat_map(i64::to_ne_bytes)),
    }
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
        self.array().filter(|[version]| (1..=VERSION).contains(version))?;
        let rows = u16::from_ne_bytes(self.array()?).into();
        let stored = u16::from_ne_bytes(self.array()?);
        let weights: Vec<i64> = self.take(rows)?.iter().map(|weight| (*weight as i8).into()).collect();
        let mut columns = vec![None; wanted.len()];
        for _ in 0..stored {
            let field =
                Field { attribute: i16::from_ne_bytes(self.array()?), type_oid: u32::from_ne_bytes(self.array()?) };
            let column = self.column(rows)?;
            for (slot, _) in columns.iter_mut().zip(wanted).filter(|(_, wanted)| wanted.is_like(field)) {
                *slot = Some(column.vector(rows)?);
            }
        }
        let columns = columns.into_iter().collect::<Option<_>>()?;
        self.0.is_empty().then(|| Batch { columns, weights: weights.into() })
    }

    fn column(&mut self, rows: usize) -> Option<StoredColumn<'a>> {
        let [form, scale, has_nulls] = self.array()?;
        let validity = if has_nulls == 0 { None } else { Some(self.take(rows.div_ceil(8))?) };
        let least = i64::from_ne_bytes(self.array()?);
        let [width] = self.array().filter(|[width]| [1, 2, 4, 8].contains(width))?;
        let words = Words { least, width: width.into(), rest: self.take(usize::from(width) * rows)? };
        let last = Words { rest: &words.rest[words.rest.len().saturating_sub(words.width)..], ..words };
        let repeats = self.take(if form == LONG_BINARY { rows } else { 0 })?;
        let length = match form {
            BINARY => last.read(Vec::new(), |word| word).pop().unwrap_or(0),
            LONG_BINARY => u32::from_ne_bytes(self.array()?).into(),
            _ => 0,
        };
        Some(StoredColumn { form, scale, validity, words, repeats, bytes: self.take(length.try_into().ok()?)? })
    }
}

#[derive(Clone, Copy)]
struct Words<'a> {
    least: i64,
    width: usize,
    rest: &'a [u8],
}

impl Words<'_> {
    fn read<T>(self, mut into: Vec<T>, narrow: impl Fn(i64) -> T) -> Vec<T> {
        let word = |rest: i64| narrow(self.least.wrapping_add(rest));
        match self.width {
            1 => into.extend(self.rest.iter().map(|rest| word((*rest).into()))),
            2 => into.extend(self.rest.as_chunks().0.iter().map(|rest| word(u16::from_ne_bytes(*rest).into()))),
            4 => into.extend(self.rest.as_chunks().0.iter().map(|rest| word(u32::from_ne_bytes(*rest).into()))),
            _ => into.extend(self.rest.as_chunks().0.iter().map(|rest| word(i64::from_ne_bytes(*rest)))),
        }
        into
    }
}

struct StoredColumn<'a> {
    form: u8,
    scale: u8,
    validity: Option<&'a [u8]>,
    words: Words<'a>,
    repeats: &'a [u8],
    bytes: &'a [u8],
}

impl StoredColumn<'_> {
    fn vector(&self, rows: usize) -> Option<Vector> {
        let nulls = self.validity.map(|bits| NullBuffer::new(BooleanBuffer::new(aligned(bits), 0, rows)));
        let wide = |nulls| Int64Array::new(self.words.read(Vec::new(), |word| word).into(), nulls);
        match self.form {
            INT32 => {
                Some(Vector::Int32(Int32Array::new(self.words.read(Vec::new(), |word| word as i32).into(), nulls)))
            }
            INT64 => Some(Vector::Int64(wide(nulls))),
            DECIMAL if self.scale <= MAX_SCALE => Some(Vector::Decimal(wide(nulls), self.scale)),
            BINARY | LONG_BINARY => {
                let offsets = Some(self.words.read(vec![0], |word| word as i32)).filter(|ends| ends.is_sorted())?;
                let offsets = OffsetBuffer::new(offsets.into());
                let strings = if self.form == BINARY { aligned(self.bytes) } else { self.long_strings(&offsets)? };
                BinaryArray::try_new(offsets, strings, nulls).ok().map(Vector::Binary)
            }
            _ => None,
        }
    }

    fn long_strings(&self, offsets: &OffsetBuffer<i32>) -> Option<Buffer> {
        let rows = || offsets.lengths().zip(self.repeats.iter().map(|repeats| *repeats != 0));
        let length: usize = rows().filter(|(_, repeats)| !repeats).map(|(length, _)| length).sum();
        let block = Some(self.bytes).filter(|block| length <= block.len() * MAX_COMPRESSION)?;
        let mut distinct = Vec::new();
        memory::resize(&mut distinct, length);
        lz4_flex::block::decompress_into(block, &mut distinct).ok().filter(|written| *written == length)?;
        let (mut rest, mut string, mut strings) = (&distinct[..], &[][..], Vec::new());
        for (length, repeats) in rows() {
            string = if repeats { Some(string).filter(|last| last.len() == length) } else { rest.split_off(..length) }?;
            memory::append(&mut strings, string);
        }
        Some(strings.into())
    }
}

fn aligned(bytes: &[u8]) -> Buffer {
    let mut buffer = MutableBuffer::with_capacity(bytes.len());
    buffer.extend_from_slice(bytes);
    buffer.into()
}

#[cfg(test)]
mod tests;
