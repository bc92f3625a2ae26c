//! An ordered state in memory, as strict as a table and its index: an update moves its row, a scan
//! keeps its snapshot, and one that has ended must not be asked again.

use crate::batch::Row;
use crate::dvm::operators::window::partition::{OrderedState, Seek, TIE_HASH};
use crate::dvm::state::{Cursor, StoredRow};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

/// Sorts like the index: the hash, `long`, the integer sort keys, and the tie.
pub type Place = (i64, bool, Vec<i64>, i64);

#[derive(Default)]
pub struct Memory {
    /// The position of each sort key, whether it descends, and whether NULLs are first.
    pub order: Vec<(usize, bool, bool)>,
    rows: RefCell<BTreeMap<u64, Row>>,
    index: RefCell<Rc<Vec<(Place, StoredRow)>>>,
    addresses: Cell<u64>,
    pub reads: Cell<usize>,
    pub writes: Cell<usize>,
}

/// A number that sorts as the key does.
pub fn sort_key(row: &Row, (position, descending, nulls_first): (usize, bool, bool)) -> i64 {
    let null = if nulls_first { i64::MIN } else { i64::MAX };
    row[position].word().map_or(null, |word| if descending { -word } else { word })
}

impl Memory {
    pub fn new(order: Vec<(usize, bool, bool)>) -> Self {
        Self { order, ..Self::default() }
    }

    fn place(&self, row: &Row) -> Place {
        let [hash, tie, long] = row.last_chunk().unwrap().each_ref().map(|value| value.word().unwrap());
        (hash, long != 0, self.order.iter().filter(|_| long == 0).map(|key| sort_key(row, *key)).collect(), tie)
    }

    /// Every row, published or not.
    pub fn rows(&self) -> Vec<Row> {
        self.rows.borrow().values().cloned().collect()
    }

    pub fn load(&self, rows: Vec<Row>) {
        self.rows.borrow_mut().clear();
        rows.iter().for_each(|row| self.write(None, Some(row)));
        self.publish();
    }
}

impl OrderedState for Memory {
    fn seek(&self, row: &Row, seek: Seek) -> Cursor<'_> {
        let (index, place) = (self.index.borrow().clone(), self.place(row));
        let matches = |stored: &Place| match seek {
            _ if stored.0 != place.0 => false,
            Seek::First | Seek::Last => !stored.1,
            Seek::From => !stored.1 && *stored >= place,
            Seek::Before => !stored.1 && *stored < place,
            Seek::Copies => (stored.1, &stored.2, stored.3 & TIE_HASH) == (place.1, &place.2, place.3 & TIE_HASH),
            Seek::Long => stored.1,
        };
        let mut found = Vec::from_iter((0..index.len()).filter(|n| matches(&index[*n].0)));
        if !matches!(seek, Seek::Last | Seek::Before | Seek::Copies) {
            found.reverse();
        }
        let mut ended = false;
        Box::new(std::iter::from_fn(move || {
            assert!(!ended, "a scan was read past its end");
            ended = found.is_empty();
            self.reads.update(|reads| reads + 1);
            found.pop().map(|n| index[n].1.clone())
        }))
    }

    fn write(&self, old: Option<&StoredRow>, new: Option<&Row>) {
        self.writes.update(|writes| writes + 1);
        if let Some(old) = old {
            let stored = self.rows.borrow_mut().remove(&old.address).expect("the row is still there");
            assert_ne!(Some(&stored), new, "a row was rewritten as it was");
        }
        if let Some(new) = new {
            self.addresses.update(|last| last + 1);
            self.rows.borrow_mut().insert(self.addresses.get(), new.clone());
        }
    }

    fn publish(&self) {
        let entry =
            |(address, row): (&u64, &Row)| (self.place(row), StoredRow { address: *address, values: row.clone() });
        let mut index = Vec::from_iter(self.rows.borrow().iter().map(entry));
        index.sort_by(|a, b| a.0.cmp(&b.0));
        self.index.replace(Rc::new(index));
    }
}
