//! Turns a delta into deletes, updates and inserts of a table, in that order. So whoever keeps a
//! copy of the table, under any key, never has two rows of one key at once.
//!
//! The only deletion and the only insertion under one key become an update. Of a row that has
//! copies, exactly as many go as its weight says.

use super::table::{Address, KeyedRows};
use crate::batch::sorted::{Item, SortedRows};
use crate::batch::{Image, Value, Values};
use crate::error::Error;
use smallvec::{SmallVec, smallvec};
use std::collections::HashMap;

/// The rows that have been written to a table.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Counts {
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
}

impl Counts {
    /// Of one write, by which of its rows exist.
    pub fn of_write(has_old: bool, has_new: bool) -> Self {
        Self { inserted: (!has_old).into(), updated: (has_old && has_new).into(), deleted: (!has_new).into() }
    }
}

impl std::ops::Add for Counts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            inserted: self.inserted + other.inserted,
            updated: self.updated + other.updated,
            deleted: self.deleted + other.deleted,
        }
    }
}

/// Which deletions and insertions become updates.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pairing {
    ByKey,
    Never,
}

/// For each item of a place, the position of the other half of its update.
type Partners = SmallVec<[Option<usize>; 2]>;

fn are_halves(a: &Item, b: &Item) -> bool {
    matches!((a.weight, b.weight), (-1, 1) | (1, -1))
}

#[inline]
fn partners(items: &[Item], pairing: Pairing, key: &[usize]) -> Partners {
    let mut partners = smallvec![None; items.len()];
    match items {
        _ if pairing == Pairing::Never => {}
        [_] => {}
        [a, b] if are_halves(a, b) => partners = smallvec![Some(1), Some(0)],
        // The key repeats, or two keys share a place.
        _ => {
            let mut by_key = HashMap::<_, Vec<_>>::new();
            for (position, item) in items.iter().enumerate() {
                let row: Values = item.values().collect();
                let image = Image::of(key.iter().map(|column| &row[*column]));
                by_key.entry(image).or_default().push(position);
            }
            for positions in by_key.into_values() {
                if let [a, b] = positions[..]
                    && are_halves(&items[a], &items[b])
                {
                    (partners[a], partners[b]) = (Some(b), Some(a));
                }
            }
        }
    }
    partners
}

/// `rows` have been placed by the table's locator, which goes by the columns `key`.
pub fn apply(rows: &SortedRows, key: &[usize], pairing: Pairing, table: &dyn KeyedRows) -> Counts {
    let mut counts = Counts::default();
    let (mut has_updates, mut has_insertions) = (false, !rows.may_delete);
    let mut remover = Remover { table, image: Vec::new(), unmatched: Vec::new() };
    if rows.may_delete {
        rows.places(|items| {
            let partners = partners(items, pairing, key);
            has_updates |= partners.iter().any(Option::is_some);
            has_insertions |= items.iter().zip(&partners).any(|(item, partner)| item.weight > 0 && partner.is_none());
            remover.find(items, &|position| partners[position].is_none(), |_, old| {
                counts.deleted += 1;
                table.write(Some(old), None);
            });
        });
    }
    if has_updates {
        rows.places(|items| {
            let partners = partners(items, pairing, key);
            remover.find(items, &|position| partners[position].is_some(), |position, old| {
                counts.updated += 1;
                let new = partners[position].map(|partner| items[partner].values().collect::<Values>());
                table.write(Some(old), new.as_deref());
            });
        });
    }
    if has_insertions {
        rows.places(|items| {
            let partners = partners(items, if has_updates { pairing } else { Pairing::Never }, key);
            for (item, _) in items.iter().zip(partners).filter(|(item, partner)| item.weight > 0 && partner.is_none()) {
                counts.inserted += item.weight as u64;
                let row: Values = item.values().collect();
                (0..item.weight).for_each(|_| table.write(None, Some(&row)));
            }
        });
    }
    counts
}

/// Finds the stored rows that deletions stand for.
struct Remover<'a> {
    table: &'a dyn KeyedRows,
    image: Vec<u8>,
    /// How many copies of each item of the place are yet to be found.
    unmatched: Vec<i64>,
}

impl Remover<'_> {
    /// Gives `found` each row of the wanted deletions of one place, with the position of its item.
    #[inline]
    fn find(
        &mut self,
        items: &[Item],
        is_wanted: &dyn Fn(usize) -> bool,
        mut found: impl FnMut(usize, (Address, &[Value])),
    ) {
        let Self { table, image, unmatched } = self;
        unmatched.clear();
        unmatched
            .extend(items.iter().enumerate().map(|(n, item)| if is_wanted(n) { (-item.weight).max(0) } else { 0 }));
        let mut left: i64 = unmatched.iter().sum();
        for (position, item) in items.iter().enumerate() {
            if unmatched[position] == 0 {
                continue;
            }
            table.find(&item.values().collect::<Values>(), item.place, &mut |address, old| {
                image.clear();
                old.iter().for_each(|value| Image::append(image, value));
                if let Some(index) =
                    items.binary_search_by(|item| item.image.cmp(image)).ok().filter(|index| unmatched[*index] > 0)
                {
                    found(index, (address, old));
                    (unmatched[index], left) = (unmatched[index] - 1, left - 1);
                }
                left > 0
            });
            if unmatched[position] > 0 {
                Error::damaged("a stored result").detail("A row that should be deleted is not there.").raise();
            }
        }
    }
}
