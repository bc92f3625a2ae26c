//! A state that keeps its writes in memory, and shows them only once they are published.

use crate::batch::sorted::Place;
use crate::batch::{Row, Value};
use crate::dvm::state::*;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

pub struct MemoryState {
    locator: Locator,
    order: Vec<IndexColumn>,
    /// The position of the first extra.
    extras: usize,
    written: RefCell<BTreeMap<Address, Row>>,
    published: RefCell<Rc<BTreeMap<Address, Row>>>,
    last_address: Cell<Address>,
}

impl MemoryState {
    pub fn new(locator: Locator, order: Vec<IndexColumn>, extras: usize) -> Self {
        let (written, published, last_address) = Default::default();
        Self { locator, order, extras, written, published, last_address }
    }

    pub fn of(layout: &Layout) -> Self {
        let order = layout.order.iter().flat_map(|order| order.keys.clone()).collect();
        Self::new(layout.locator.clone(), order, layout.columns.len())
    }

    pub fn rows(&self) -> Rc<BTreeMap<Address, Row>> {
        self.published.borrow().clone()
    }
}

impl KeyedRows for MemoryState {
    fn find(&self, row: &[Value], place: Place, visit: &mut dyn FnMut(Address, &[Value]) -> bool) {
        let has_key = |stored: &Row| match &self.locator {
            Locator::Hash(_) | Locator::Image(_) => stored.get(self.extras).is_none_or(|hash| *hash == place.0.into()),
            Locator::Columns(key) => key.iter().all(|position| stored[*position] == row[*position]),
        };
        _ = self.rows().iter().filter(|(_, stored)| has_key(stored)).all(|(address, stored)| visit(*address, stored));
    }

    fn write(&self, old: Option<(Address, &[Value])>, new: Option<&[Value]>) {
        let mut written = self.written.borrow_mut();
        if let Some((address, _)) = old {
            written.remove(&address).expect("the row is still there");
        }
        if let Some(row) = new {
            self.last_address.update(|last| last + 1);
            written.insert(self.last_address.get(), row.iter().map(Value::owned).collect());
        }
    }
}

fn satisfies(value: &Value, test: Test, given: &Value) -> bool {
    match (test, value.word().zip(given.word())) {
        (Test::Equal, _) => value == given,
        (Test::NotNull, _) => !value.is_null(),
        (_, None) => false,
        (Test::Less, Some((value, given))) => value < given,
        (Test::AtMost, Some((value, given))) => value <= given,
        (Test::AtLeast, Some((value, given))) => value >= given,
        (Test::Greater, Some((value, given))) => value > given,
    }
}

/// Sorts as an integer does under the key.
pub fn sort_key(value: &Value, descending: bool, nulls_first: bool) -> i128 {
    let null = if nulls_first { i128::MIN } else { i128::MAX };
    value.word().map_or(null, |word| if descending { -i128::from(word) } else { word.into() })
}

impl State for MemoryState {
    fn is_empty(&self) -> bool {
        self.rows().is_empty()
    }

    /// Keys are integers, and so never long.
    fn scan(&self, index: StateIndex, ranges: Vec<Vec<Condition<'static>>>, direction: Direction) -> Cursor<'_> {
        let extra = |offset| IndexColumn { position: self.extras + offset, descending: false, nulls_first: false };
        let columns = [&[extra(0)], &self.order[..], &[extra(1)]].concat();
        let rows = self.rows();
        let rows = rows.iter().filter(|_| index == StateIndex::Main);
        let mut rows: Vec<_> =
            rows.map(|(address, values)| StoredRow { address: *address, values: values.clone() }).collect();
        rows.sort_by_key(|row| {
            Vec::from_iter(
                columns.iter().map(|key| sort_key(&row.values[key.position], key.descending, key.nulls_first)),
            )
        });
        if direction == Direction::Backward {
            rows.reverse();
        }
        let is_in = |range: &[Condition], row: &StoredRow| {
            range.iter().all(|(column, test, given)| satisfies(&row.values[columns[*column].position], *test, given))
        };
        let found = ranges.iter().flat_map(|range| rows.iter().filter(|row| is_in(range, row)).cloned());
        Box::new(found.collect::<Vec<_>>().into_iter())
    }

    fn publish(&self) {
        self.published.replace(Rc::new(self.written.borrow().clone()));
    }
}
