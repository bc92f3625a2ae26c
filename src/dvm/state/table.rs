//! A table of rows, in the server or in memory.

use crate::batch::sorted::Place;
use crate::batch::{Row, Value};

/// Where a stored row is, until it is updated or deleted. In the server, its block and offset.
pub type Address = u64;

/// An address as a value of type `tid`: the block's halves, then the offset.
pub fn tid(address: Address) -> Value<'static> {
    [address >> 48, address >> 32, address].map(|part| (part as u16).to_ne_bytes()).concat().into()
}

pub fn address_of(tid: &Value) -> Address {
    let [high, low, offset] = tid.bytes().unwrap_or_default().as_chunks().0 else { panic!("the value is not a tid") };
    [(high, 48), (low, 32), (offset, 0)]
        .iter()
        .map(|(part, shift)| u64::from(u16::from_ne_bytes(**part)) << shift)
        .sum()
}

/// Rows that are found by a locator.
pub trait KeyedRows {
    /// Visits the rows that may have the key of `row`, until `visit` returns `false`. `place` is
    /// what the locator's `Placer` gives the row.
    fn find(&self, row: &[Value], place: Place, visit: &mut dyn FnMut(Address, &[Value]) -> bool);
    /// Inserts, updates or deletes.
    fn write(&self, old: Option<(Address, &[Value])>, new: Option<&[Value]>);
}

/// An operator's own rows, as its `Layout` describes them. Reads and queries see a write only after
/// `publish`, which also follows each step and fill.
pub trait State: KeyedRows {
    /// It may say `false` of an empty one.
    fn is_empty(&self) -> bool;
    /// The rows in each range of an ordered index, one range after the other.
    fn scan(&self, index: StateIndex, ranges: Vec<Vec<Condition<'static>>>, direction: Direction) -> Cursor<'_>;
    fn publish(&self);
}

/// A row of a state.
#[derive(Clone, Debug)]
pub struct StoredRow {
    pub address: Address,
    pub values: Row,
}

/// It must not be asked again after its end.
pub type Cursor<'a> = Box<dyn Iterator<Item = StoredRow> + 'a>;

/// Which of a layout's indexes to scan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateIndex {
    Main,
    /// Of the rows whose keys are too long for the main one.
    Long,
}

/// Which way a scan goes through an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Forward = 1,
    Backward = -1,
}

/// How an indexed value relates to a given one. NULL is equal to NULL. The numbers are B-tree strategies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Test {
    Less = 1,
    AtMost,
    Equal,
    AtLeast,
    Greater,
    NotNull,
}

/// A test of the index's column at this position.
pub type Condition<'a> = (usize, Test, Value<'a>);
