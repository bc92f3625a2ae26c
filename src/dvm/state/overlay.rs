//! A state as it would be after some writes that are never stored.
//!
//! The stored rows are only read. A write hides one of them by its address, or adds a row in memory.

use super::{Address, Condition, Cursor, Direction, Extra, IndexColumn, KeyedRows, Layout, Locator, Placer};
use super::{State, StateIndex, StoredRow, Test};
use crate::batch::sorted::Place;
use crate::batch::{Row, Value};
use crate::dvm::evaluate::{Comparator, Evaluate, compare_nullable};
use crate::error::{Error, SqlState};
use hashbrown::{HashMap, HashSet};
use smallvec::SmallVec;
use std::cell::RefCell;
use std::cmp::Ordering;
use std::rc::Rc;

/// No stored row has this offset in its block.
const ADDED_OFFSET: Address = 0xFFF0;
/// An overlay may take this many times the memory of a sort.
const BUDGETS: usize = 4;

/// The address of an added row, by its number.
pub fn added_address(number: u32) -> Address {
    Address::from(number) << 32 | ADDED_OFFSET
}

/// The published writes to one state.
#[derive(Clone, Default)]
pub struct Overlay {
    pub hidden: Rc<HashSet<Address>>,
    /// By number. One that has been deleted again is `None`.
    pub added: Vec<Option<Row>>,
    /// The numbers of the added rows: by their locator's hash, or in the order of each index.
    by_hash: HashMap<i64, SmallVec<[u32; 2]>>,
    ordered: [Vec<u32>; 2],
    bytes: usize,
}

impl Overlay {
    fn row(&self, number: u32) -> &Row {
        self.added[number as usize].as_ref().expect("an ordered row has not been deleted")
    }
}

/// A column of an index, with its type's order.
struct Key(IndexColumn, Comparator);

impl Key {
    fn compare(&self, a: &Value, b: &Value) -> Ordering {
        let is_reversed = if a.is_null() || b.is_null() { self.0.nulls_first } else { self.0.descending };
        if is_reversed { compare_nullable(&self.1, b, a) } else { compare_nullable(&self.1, a, b) }
    }

    /// Whether the index has the row before the values that pass the test, among them, or after them.
    fn locate(&self, row: &[Value], test: Test, given: &Value) -> Ordering {
        let value = &row[self.0.position];
        let passes = match test {
            Test::Equal => return self.compare(value, given),
            _ if value.is_null() => return if self.0.nulls_first { Ordering::Less } else { Ordering::Greater },
            Test::NotNull => true,
            Test::Less => self.1(value, given).is_lt(),
            Test::AtMost => self.1(value, given).is_le(),
            Test::AtLeast => self.1(value, given).is_ge(),
            Test::Greater => self.1(value, given).is_gt(),
        };
        match (passes, matches!(test, Test::Less | Test::AtMost) != self.0.descending) {
            (true, _) => Ordering::Equal,
            (false, true) => Ordering::Greater,
            (false, false) => Ordering::Less,
        }
    }
}

/// Stored rows under an overlay.
pub struct OverlaidState<'a> {
    stored: &'a dyn State,
    layout: &'a Layout,
    published: RefCell<Rc<Overlay>>,
    unpublished: RefCell<Vec<(Option<Address>, Option<Row>)>>,
    /// Is told of the overlay before it changes, with `None`, and again afterwards.
    announce: &'a dyn Fn(Option<Rc<Overlay>>),
    placer: RefCell<Placer<'a>>,
    /// The columns of each index. Without an order, the first has those of a locator that is not a hash.
    indexes: [Vec<Key>; 2],
    /// The bytes of the unpublished rows, and the most that all may take.
    bytes: RefCell<usize>,
    budget: usize,
}

impl<'a> OverlaidState<'a> {
    pub fn new(
        stored: &'a dyn State,
        layout: &'a Layout,
        overlay: Rc<Overlay>,
        announce: &'a dyn Fn(Option<Rc<Overlay>>),
        evaluate: &dyn Evaluate,
    ) -> Self {
        let types = layout.types();
        let ascending = |position| IndexColumn { position, descending: false, nulls_first: false };
        let extra = |extra| ascending(layout.extra(extra));
        let columns = match (&layout.order, &layout.locator) {
            (Some(order), _) => {
                [&order.keys[..], &[]].map(|keys| [&[extra(Extra::Hash)], keys, &[extra(Extra::Tie)]].concat())
            }
            (None, Locator::Columns(key)) => [key.iter().copied().map(ascending).collect(), Vec::new()],
            (None, _) => Default::default(),
        };
        let key = |column: IndexColumn| Key(column, evaluate.comparator(&types[column.position]));
        Self {
            stored,
            layout,
            published: overlay.into(),
            unpublished: RefCell::default(),
            announce,
            placer: layout.placer(evaluate).into(),
            indexes: columns.map(|columns| columns.into_iter().map(key).collect()),
            bytes: RefCell::new(0),
            budget: evaluate.workspace().budget.saturating_mul(BUDGETS),
        }
    }

    fn compare(&self, index: usize, a: &[Value], b: &[Value]) -> Ordering {
        let mut keys = self.indexes[index].iter().map(|key| key.compare(&a[key.0.position], &b[key.0.position]));
        keys.find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal)
    }

    /// The index that has the row, and the place of that row's number in it.
    fn position(&self, overlay: &Overlay, row: &[Value], number: u32) -> (usize, usize) {
        let index = usize::from(row[self.layout.extra(Extra::Long)] == true.into());
        let is_before = |other: &u32| self.compare(index, overlay.row(*other), row).then(other.cmp(&number)).is_lt();
        (index, overlay.ordered[index].partition_point(is_before))
    }

    fn remove(&self, overlay: &mut Overlay, address: Address) {
        let number = (address >> 32) as u32;
        if address != added_address(number) {
            overlay.bytes += 2 * size_of::<Address>();
            Rc::make_mut(&mut overlay.hidden).insert(address);
            return;
        }
        if self.layout.order.is_some() {
            let (index, position) = self.position(overlay, overlay.row(number), number);
            overlay.ordered[index].remove(position);
        }
        overlay.bytes -= overlay.added[number as usize].take().as_deref().map_or(0, size);
    }

    fn add(&self, overlay: &mut Overlay, row: Row) {
        let number = overlay.added.len() as u32;
        match (&self.layout.order, &self.layout.locator) {
            (Some(_), _) => {
                let (index, position) = self.position(overlay, &row, number);
                overlay.ordered[index].insert(position, number);
            }
            (None, Locator::Columns(_)) => {
                overlay.by_hash.entry(self.placer.borrow_mut().place(&row).0).or_default().push(number)
            }
            (None, _) => {
                let hash = row[self.layout.extra(Extra::Hash)].word().unwrap_or_default();
                overlay.by_hash.entry(hash).or_default().push(number);
            }
        }
        overlay.bytes += size(&row) + 2 * size_of::<Row>();
        overlay.added.push(Some(row));
    }

    fn scan_range(&self, index: StateIndex, range: Vec<Condition<'static>>, direction: Direction) -> Cursor<'_> {
        let (overlay, which) = (self.published.borrow().clone(), index as usize);
        let locate = |number: &u32| {
            let tests = range.iter().map(|(column, test, given)| (&self.indexes[which][*column], *test, given));
            let mut sides = tests.map(|(key, test, given)| key.locate(overlay.row(*number), test, given));
            sides.find(|side| side.is_ne()).unwrap_or(Ordering::Equal)
        };
        let numbers = &overlay.ordered[which];
        let mut added = numbers.partition_point(|n| locate(n).is_lt())..numbers.partition_point(|n| locate(n).is_le());
        let hidden = overlay.hidden.clone();
        let stored = self.stored.scan(index, vec![range], direction).fuse();
        let mut stored = stored.filter(move |row| !hidden.contains(&row.address)).peekable();
        let is_forward = direction == Direction::Forward;
        Box::new(std::iter::from_fn(move || {
            if added.is_empty() {
                return stored.next();
            }
            let number = overlay.ordered[which][if is_forward { added.start } else { added.end - 1 }];
            let values = overlay.row(number);
            stored.next_if(|row| self.compare(which, &row.values, values).is_le() == is_forward).or_else(|| {
                _ = if is_forward { added.next() } else { added.next_back() };
                Some(StoredRow { address: added_address(number), values: values.clone() })
            })
        }))
    }
}

fn size(row: &[Value]) -> usize {
    row.iter().map(Value::size).sum()
}

impl KeyedRows for OverlaidState<'_> {
    fn find(&self, row: &[Value], place: Place, visit: &mut dyn FnMut(Address, &[Value]) -> bool) {
        let overlay = self.published.borrow().clone();
        let hash = match self.layout.locator {
            Locator::Columns(_) if !overlay.by_hash.is_empty() => self.placer.borrow_mut().place(row).0,
            _ => place.0,
        };
        for &number in overlay.by_hash.get(&hash).into_iter().flatten() {
            let added = overlay.added[number as usize].as_ref().filter(|added| self.compare(0, added, row).is_eq());
            if added.is_some_and(|added| !visit(added_address(number), added)) {
                return;
            }
        }
        self.stored.find(row, place, &mut |address, row| overlay.hidden.contains(&address) || visit(address, row));
    }

    fn write(&self, old: Option<(Address, &[Value])>, new: Option<&[Value]>) {
        *self.bytes.borrow_mut() += new.map_or(0, size) + size_of::<Row>();
        if *self.bytes.borrow() + self.published.borrow().bytes > self.budget {
            Error::new(SqlState::LIMIT_EXCEEDED, "the pending changes do not fit in memory").raise();
        }
        let new = new.map(|row| row.iter().map(Value::owned).collect());
        self.unpublished.borrow_mut().push((old.map(|(address, _)| address), new));
    }
}

impl State for OverlaidState<'_> {
    fn is_empty(&self) -> bool {
        self.published.borrow().added.is_empty() && self.stored.is_empty()
    }

    fn scan(&self, index: StateIndex, ranges: Vec<Vec<Condition<'static>>>, direction: Direction) -> Cursor<'_> {
        Box::new(ranges.into_iter().flat_map(move |range| self.scan_range(index, range, direction)))
    }

    fn publish(&self) {
        let writes = self.unpublished.take();
        if writes.is_empty() {
            return;
        }
        (self.announce)(None);
        let mut published = self.published.borrow_mut();
        let overlay = Rc::make_mut(&mut published);
        for (old, new) in writes {
            old.into_iter().for_each(|address| self.remove(overlay, address));
            new.into_iter().for_each(|row| self.add(overlay, row));
        }
        self.bytes.take();
        (self.announce)(Some(published.clone()));
    }
}
