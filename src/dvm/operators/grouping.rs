//! Maps the keys of a page's rows to dense group numbers, a column at a time.
//!
//! Keys are told apart by their bytes, so equal keys may get different numbers. Their groups are
//! merged later, by the type's own equality.

use crate::batch::{Image, Vector};
use hashbrown::HashMap;

/// Words this close to the first one seen are found by indexing, without hashing.
const DIRECT: usize = 1 << 15;

/// Numbers distinct values from zero, in the order of their first appearance.
#[derive(Default)]
struct Dictionary {
    count: u32,
    base: i64,
    /// One more than the number, or zero.
    direct: Vec<u32>,
    words: HashMap<i64, u32>,
    strings: HashMap<Vec<u8>, u32>,
    /// The scale of the decimals among `direct` and `words`.
    scale: Option<u8>,
    bytes: usize,
}

impl Dictionary {
    #[inline]
    fn word(&mut self, word: i64) -> u32 {
        match self.direct.get_mut(word.wrapping_sub(self.base) as usize) {
            Some(slot) => {
                if *slot == 0 {
                    self.count += 1;
                    *slot = self.count;
                }
                *slot - 1
            }
            None => self.hashed(word),
        }
    }

    #[inline]
    fn hashed(&mut self, word: i64) -> u32 {
        *self.words.entry(word).or_insert_with(|| {
            self.count += 1;
            self.count - 1
        })
    }

    fn string(&mut self, bytes: &[u8]) -> u32 {
        *self.strings.entry_ref(bytes).or_insert_with(|| {
            self.bytes += bytes.len();
            self.count += 1;
            self.count - 1
        })
    }

    fn words(&mut self, words: impl ExactSizeIterator<Item = i64> + Clone) -> Vec<u32> {
        if self.count == 0 && words.len() > 64 {
            self.base = words.clone().next().unwrap_or(0).wrapping_sub(DIRECT as i64 / 2);
            self.direct = vec![0; DIRECT];
        }
        // Words that have been seen take one pass with no branch, and only the others a second.
        let known = |word: i64| self.direct.get(word.wrapping_sub(self.base) as usize).map_or(0, |slot| *slot);
        let mut numbers: Vec<_> = words.clone().map(|word| known(word).wrapping_sub(1)).collect();
        let mut last = None;
        if numbers.contains(&u32::MAX) {
            for (number, word) in numbers.iter_mut().zip(words).filter(|(number, _)| **number == u32::MAX) {
                // Times mostly come in order, so that a bucket repeats.
                *number = last.filter(|(same, _)| *same == word).map_or_else(|| self.word(word), |(_, number)| number);
                last = Some((word, *number));
            }
        }
        numbers
    }

    fn numbers(&mut self, vector: &Vector, rows: usize) -> Vec<u32> {
        let mut numbers = match vector {
            Vector::Int32(array) => self.words(array.values().iter().map(|word| i64::from(*word))),
            Vector::Int64(array) => self.words(array.values().iter().copied()),
            Vector::Decimal(array, scale) if *self.scale.get_or_insert(*scale) == *scale => {
                self.words(array.values().iter().copied())
            }
            // A short string and its length fit in a word, unless decimals have taken the words.
            Vector::Binary(array) if *self.scale.get_or_insert(u8::MAX) == u8::MAX => {
                let number = |row| match array.value(row) {
                    short if short.len() < 8 => {
                        self.hashed(short.iter().fold(short.len() as i64, |word, byte| word << 8 | i64::from(*byte)))
                    }
                    long => self.string(long),
                };
                (0..rows).map(number).collect()
            }
            _ => (0..rows).map(|row| self.string(&Image::of([&vector.value(row)]))).collect(),
        };
        if let Some(nulls) = vector.nulls() {
            let null = self.string(&[]);
            (!nulls.inner()).set_indices().for_each(|row| numbers[row] = null);
        }
        numbers
    }
}

/// Numbers the distinct keys that it is shown.
pub struct Grouping {
    /// For each key, a dictionary of its values and one of its pairs with the keys before.
    keys: Vec<[Dictionary; 2]>,
}

impl Grouping {
    pub fn new(keys: usize) -> Self {
        Self { keys: (0..keys).map(|_| Default::default()).collect() }
    }

    /// The group of each row. Some numbers below `count` may belong to no row.
    pub fn groups(&mut self, keys: &[&Vector], rows: usize) -> Vec<u32> {
        let mut groups: Option<Vec<u32>> = None;
        for ([values, pairs], key) in self.keys.iter_mut().zip(keys) {
            let mut numbers = values.numbers(key, rows);
            for (number, before) in numbers.iter_mut().zip(groups.iter().flatten()) {
                *number = pairs.hashed(i64::from(*before) << 32 | i64::from(*number));
            }
            groups = Some(numbers);
        }
        groups.unwrap_or_else(|| vec![0; rows])
    }

    pub fn count(&self) -> usize {
        match &self.keys[..] {
            [] => 1,
            [[last, _]] | [.., [_, last]] => last.count as usize,
        }
    }

    pub fn size(&self) -> usize {
        self.keys.iter().flatten().map(|dictionary| dictionary.bytes + 24 * dictionary.count as usize).sum()
    }
}

#[cfg(test)]
mod tests;
