//! Gathers rows into a batch, one value at a time.

use super::{Batch, Kind, PAGE_BYTES, PAGE_ROWS, Value, Vector, numeric};
use arrow_array::{BinaryArray, Int32Array, Int64Array};
use arrow_buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};

#[derive(Clone)]
enum Values {
    Narrow(Vec<i32>),
    Wide(Vec<i64>),
    /// The first value sets the scale. One that does not fit turns the column into `Binary`.
    Decimal(Vec<i64>, Option<u8>),
    Binary {
        offsets: Vec<i32>,
        bytes: Vec<u8>,
    },
}

#[derive(Clone)]
struct ColumnBuilder {
    values: Values,
    /// The rows that are NULL, ascending.
    nulls: Vec<u32>,
}

impl ColumnBuilder {
    fn new(kind: Kind) -> Self {
        let values = match kind {
            Kind::Narrow => Values::Narrow(Vec::new()),
            Kind::Wide => Values::Wide(Vec::new()),
            Kind::Numeric => Values::Decimal(Vec::new(), None),
            Kind::Bytes => Values::Binary { offsets: vec![0], bytes: Vec::new() },
        };
        Self { values, nulls: Vec::new() }
    }

    /// Returns the bytes added.
    #[inline(always)]
    fn push(&mut self, row: usize, value: &Value) -> usize {
        match (&mut self.values, value) {
            (Values::Narrow(words), Value::Word(word)) => words.push(*word as i32),
            (Values::Wide(words), Value::Word(word)) => words.push(*word),
            (Values::Decimal(words, scale), Value::Bytes(bytes)) => match numeric::to_scaled(bytes) {
                Some((word, its_scale)) if *scale.get_or_insert(its_scale) == its_scale => words.push(word),
                _ => return self.spell_out(row, value),
            },
            (Values::Binary { offsets, bytes }, Value::Bytes(new)) => {
                super::memory::append(bytes, new);
                offsets.push(bytes.len() as i32);
                return 4 + new.len();
            }
            (values, Value::Null) => {
                self.nulls.push(row as u32);
                match values {
                    Values::Narrow(words) => words.push(0),
                    Values::Wide(words) | Values::Decimal(words, _) => words.push(0),
                    Values::Binary { offsets, bytes } => offsets.push(bytes.len() as i32),
                }
            }
            _ => panic!("a value does not have its column's kind"),
        }
        if matches!(self.values, Values::Narrow(_)) { 4 } else { 8 }
    }

    /// Turns decimals into bytes, and pushes `next`.
    #[cold]
    fn spell_out(&mut self, rows: usize, next: &Value) -> usize {
        let decimals = std::mem::replace(self, Self::new(Kind::Bytes)).finish(rows);
        let grown: usize = (0..rows).map(|row| self.push(row, &decimals.value(row)).saturating_sub(8)).sum();
        grown + self.push(rows, next)
    }

    fn truncate(&mut self, rows: usize) {
        self.nulls.retain(|row| (*row as usize) < rows);
        match &mut self.values {
            Values::Narrow(words) => words.truncate(rows),
            Values::Wide(words) | Values::Decimal(words, _) => words.truncate(rows),
            Values::Binary { offsets, bytes } => {
                offsets.truncate(rows + 1);
                bytes.truncate(offsets[rows] as usize);
            }
        }
    }

    fn size(&self) -> usize {
        match &self.values {
            Values::Narrow(words) => 4 * words.len(),
            Values::Wide(words) | Values::Decimal(words, _) => 8 * words.len(),
            Values::Binary { offsets, bytes } => 4 * offsets.len() + bytes.len(),
        }
    }

    fn finish(self, rows: usize) -> Vector {
        let mut null_rows = self.nulls.iter().peekable();
        let nulls = (!self.nulls.is_empty()).then(|| {
            let valid = |row| null_rows.next_if(|null| **null as usize == row).is_none();
            NullBuffer::new(BooleanBuffer::collect_bool(rows, valid))
        });
        match self.values {
            Values::Narrow(words) => Vector::Int32(Int32Array::new(words.into(), nulls)),
            Values::Wide(words) => Vector::Int64(Int64Array::new(words.into(), nulls)),
            Values::Decimal(words, scale) => Vector::Decimal(Int64Array::new(words.into(), nulls), scale.unwrap_or(0)),
            Values::Binary { offsets, bytes } => {
                Vector::Binary(BinaryArray::new(OffsetBuffer::new(offsets.into()), bytes.into(), nulls))
            }
        }
    }
}

/// Gathers weighted rows into a batch.
#[derive(Clone)]
pub struct BatchBuilder {
    columns: Vec<ColumnBuilder>,
    weights: Vec<i64>,
    bytes: usize,
}

impl BatchBuilder {
    pub fn new(kinds: impl IntoIterator<Item = Kind>) -> Self {
        let columns = kinds.into_iter().map(ColumnBuilder::new).collect();
        Self { columns, weights: Vec::new(), bytes: 0 }
    }

    pub fn len(&self) -> usize {
        self.weights.len()
    }

    pub fn is_empty(&self) -> bool {
        self.weights.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.is_full_at(PAGE_ROWS)
    }

    pub fn is_full_at(&self, rows: usize) -> bool {
        self.len() >= rows || self.bytes >= PAGE_BYTES
    }

    #[inline]
    pub fn push(&mut self, values: &[Value], weight: i64) {
        assert_eq!(values.len(), self.columns.len());
        for (column, value) in self.columns.iter_mut().zip(values) {
            self.bytes += column.push(self.weights.len(), value);
        }
        self.weights.push(weight);
    }

    /// Keeps the first `rows` rows.
    pub fn truncate(&mut self, rows: usize) {
        self.weights.truncate(rows);
        self.columns.iter_mut().for_each(|column| column.truncate(rows));
        self.bytes = self.columns.iter().map(ColumnBuilder::size).sum();
    }

    pub fn finish(self) -> Batch {
        let rows = self.len();
        Batch {
            columns: self.columns.into_iter().map(|column| column.finish(rows)).collect(),
            weights: self.weights.into(),
        }
    }
}
