//! Turns a delta into inserts, updates and deletes of a table.
//!
//! A deletion and an insertion under the same key become an update. Of a row that has copies,
//! exactly as many go as its weight says.

use super::locate::Finder;
use super::rows::{Item, Rows};
use crate::batch::{Image, Value, Values};
use crate::catalog::Counts;
use crate::error::Error;
use crate::pg::{Address, Writer};

pub trait Sink {
    /// Inserts, updates or deletes.
    fn write(&mut self, old: Option<(Address, &[Value])>, new: Option<&[Value]>);
}

impl Sink for Writer<'_> {
    #[inline]
    fn write(&mut self, old: Option<(Address, &[Value])>, new: Option<&[Value]>) {
        match (old, new) {
            (Some((address, _)), Some(row)) => self.update(address, row),
            (Some((address, _)), None) => self.delete(address),
            (None, row) => row.into_iter().for_each(|row| self.insert(row)),
        }
    }
}

/// Which of the writes to make.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pass {
    All,
    /// With `Insertions`, the same as `All` but with no updates.
    Deletions,
    Insertions,
}

/// `rows` have been placed by the finder's locator.
pub fn apply(rows: &Rows, pass: Pass, finder: &mut Finder, sink: &mut dyn Sink, counts: &mut Counts) {
    let (mut image, mut unmatched) = (Vec::new(), Vec::new());
    rows.places(|items| {
        let added = items.iter().filter(|item| item.weight > 0 && pass != Pass::Deletions);
        let mut added = added.flat_map(|item| (0..item.weight).map(|_| item.values().collect::<Values>()));
        unmatched.clear();
        unmatched.extend(items.iter().map(|item| if pass == Pass::Insertions { 0 } else { (-item.weight).max(0) }));
        let mut left: i64 = unmatched.iter().sum();
        for (position, item) in items.iter().enumerate() {
            if unmatched[position] == 0 {
                continue;
            }
            finder.visit(&item.values().collect::<Values>(), item.place, |tuple| {
                let old: Values = tuple.values().collect();
                image.clear();
                old.iter().for_each(|value| Image::append(&mut image, value));
                if let Some(found) = items
                    .binary_search_by(|own: &Item| own.image.cmp(&image))
                    .ok()
                    .filter(|found| unmatched[*found] > 0)
                {
                    let new = added.next();
                    counts.count(true, new.is_some());
                    sink.write(Some((tuple.address(), &old)), new.as_deref());
                    (unmatched[found], left) = (unmatched[found] - 1, left - 1);
                }
                left > 0
            });
            if unmatched[position] > 0 {
                Error::damaged("a stored result").detail("A row that should be deleted is not there.").raise();
            }
        }
        for row in added {
            counts.count(false, true);
            sink.write(None, Some(&row));
        }
    });
}
