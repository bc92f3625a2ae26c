//! Single values and rows, compared by binary image: `1.0` is not `1.00`.

use super::memory;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

/// How a type's values are held in a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Passed by value, in at most four bytes.
    Narrow,
    /// Passed by value, in eight bytes.
    Wide,
    Numeric,
    Bytes,
}

/// A value of any type: NULL, a machine word, or bytes in the server's own form.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Value<'a> {
    Null,
    /// A by-value datum, sign-extended.
    Word(i64),
    /// A by-reference datum, detoasted and without its length header.
    Bytes(Cow<'a, [u8]>),
}

/// A row that owns its values.
pub type Row = Vec<Value<'static>>;

/// A row that is only passed on. Unless it is wide, it needs no allocation.
pub type Values<'a> = smallvec::SmallVec<[Value<'a>; 8]>;

/// The values at these positions.
#[inline]
pub fn pick<'a>(row: &'a [Value], positions: &[usize]) -> Values<'a> {
    positions.iter().map(|position| row[*position].borrowed()).collect()
}

impl Value<'_> {
    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    #[inline]
    pub fn word(&self) -> Option<i64> {
        match self {
            Self::Word(word) => Some(*word),
            _ => None,
        }
    }

    #[inline]
    pub fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// A word that sorts as the value's own does, or as its first bytes do.
    #[inline]
    pub fn prefix(&self) -> i64 {
        match self {
            Self::Null => 0,
            Self::Word(word) => *word,
            Self::Bytes(bytes) => i64::from_be_bytes(std::array::from_fn(|n| *bytes.get(n).unwrap_or(&0))) ^ i64::MIN,
        }
    }

    #[inline]
    pub fn borrowed(&self) -> Value<'_> {
        match self {
            Self::Null => Value::Null,
            Self::Word(word) => Value::Word(*word),
            Self::Bytes(bytes) => Value::Bytes(Cow::Borrowed(bytes)),
        }
    }

    #[inline]
    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Null => Value::Null,
            Self::Word(word) => Value::Word(word),
            Self::Bytes(Cow::Borrowed(bytes)) => memory::copy(bytes).into(),
            Self::Bytes(Cow::Owned(bytes)) => bytes.into(),
        }
    }

    pub fn owned(&self) -> Value<'static> {
        self.borrowed().into_owned()
    }

    /// The memory that an owned copy takes.
    #[inline]
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.bytes().map_or(0, <[u8]>::len)
    }
}

impl<'a> From<&'a [u8]> for Value<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self::Bytes(Cow::Borrowed(bytes))
    }
}

impl From<i64> for Value<'_> {
    fn from(word: i64) -> Self {
        Self::Word(word)
    }
}

impl From<bool> for Value<'_> {
    fn from(truth: bool) -> Self {
        Self::Word(truth.into())
    }
}

impl From<f64> for Value<'_> {
    fn from(float: f64) -> Self {
        Self::Word(float.to_bits() as i64)
    }
}

impl From<Vec<u8>> for Value<'_> {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Bytes(Cow::Owned(bytes))
    }
}

/// A row as one string of bytes. Two rows are identical exactly when their images are.
///
/// Hashes of images are kept in indexes, so this form must not change.
#[derive(Clone, Copy)]
pub struct Image<'a>(pub &'a [u8]);

impl Image<'_> {
    #[inline]
    pub fn append(out: &mut Vec<u8>, value: &Value) {
        memory::reserve(out, 9 + value.bytes().map_or(0, <[u8]>::len));
        match value {
            Value::Null => out.push(0),
            Value::Word(word) => {
                out.push(1);
                out.extend_from_slice(&word.to_le_bytes());
            }
            Value::Bytes(bytes) => {
                out.push(2);
                out.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
                out.extend_from_slice(bytes);
            }
        }
    }

    pub fn of<'r, 'v: 'r>(values: impl IntoIterator<Item = &'r Value<'v>>) -> Vec<u8> {
        let mut out = Vec::with_capacity(64);
        values.into_iter().for_each(|value| Image::append(&mut out, value));
        out
    }
}

impl<'a> Iterator for Image<'a> {
    type Item = Value<'a>;

    #[inline]
    fn next(&mut self) -> Option<Value<'a>> {
        let (tag, rest) = self.0.split_first()?;
        let (value, rest) = match tag {
            0 => (Value::Null, rest),
            1 => {
                let (word, rest) = rest.split_first_chunk()?;
                (Value::Word(i64::from_le_bytes(*word)), rest)
            }
            _ => {
                let (length, rest) = rest.split_first_chunk()?;
                let (bytes, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
                (bytes.into(), rest)
            }
        };
        self.0 = rest;
        Some(value)
    }
}
