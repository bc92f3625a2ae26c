//! A state table, as its operator reads and writes it.

use super::finder::Finder;
use super::storage::{LONG_INDEX, MAIN_INDEX};
use crate::batch::Value;
use crate::batch::sorted::Place;
use crate::dvm::state::{Address, Condition, Cursor, Direction, KeyedRows, Layout, State, StateIndex, StoredRow};
use crate::names::INTERNAL;
use crate::pg::progress::{Phase, Progress};
use crate::pg::{IndexScan, Loader, Oid, Relation, Snapshot, Writer, relation};
use std::cell::RefCell;

/// Opens only what is used.
pub struct StateTable<'a> {
    table: &'a Relation,
    layout: &'a Layout,
    snapshot: &'a Snapshot,
    finder: RefCell<Option<Finder<'a>>>,
    writer: RefCell<Option<Writer<'a>>>,
    /// In a fill, it takes the rows for as long as they are only inserted.
    loader: RefCell<Option<(Loader<'a>, &'a Progress)>>,
    /// Scans that are not in use, by `StateIndex`.
    idle: [RefCell<Vec<IndexScan<'a>>>; 2],
}

impl<'a> StateTable<'a> {
    pub fn new(table: &'a Relation, layout: &'a Layout, snapshot: &'a Snapshot) -> Self {
        let (finder, writer, loader, idle) = Default::default();
        Self { table, layout, snapshot, finder, writer, loader, idle }
    }

    pub fn start_loading(&self, progress: &'a Progress) {
        self.loader.replace(self.table.can_be_loaded().then(|| (Loader::new(self.table, self.snapshot), progress)));
    }

    #[inline]
    pub fn stop_loading(&self) {
        if self.loader.borrow().is_some()
            && let Some((loader, progress)) = self.loader.take()
        {
            loader.finish(|| progress.enter(Phase::BuildingIndexes));
        }
    }

    /// An index is found only once the table is locked, since `REINDEX CONCURRENTLY` gives its name to
    /// a new one and then stops maintaining the old.
    fn index(&self, index: StateIndex) -> Option<Oid> {
        let suffix = if index == StateIndex::Main { MAIN_INDEX } else { LONG_INDEX };
        relation::find(INTERNAL, &format!("{}{suffix}", self.layout.table))
    }
}

impl KeyedRows for StateTable<'_> {
    fn find(&self, row: &[Value], place: Place, visit: &mut dyn FnMut(Address, &[Value]) -> bool) {
        self.stop_loading();
        let open = || Finder::new(self.table, self.index(StateIndex::Main), &self.layout.locator, self.snapshot);
        self.finder.borrow_mut().get_or_insert_with(open).find(row, place, visit);
    }

    fn write(&self, old: Option<(Address, &[Value])>, new: Option<&[Value]>) {
        if let (None, Some(row), Some((loader, _))) = (old, new, &mut *self.loader.borrow_mut()) {
            return loader.insert(row);
        }
        self.stop_loading();
        let mut writer = self.writer.borrow_mut();
        writer
            .get_or_insert_with(|| Writer::new(self.table, self.snapshot))
            .write(old.map(|(address, _)| address), new);
    }
}

impl State for StateTable<'_> {
    fn is_empty(&self) -> bool {
        self.table.pages() == 0
    }

    fn scan(&self, index: StateIndex, ranges: Vec<Vec<Condition<'static>>>, direction: Direction) -> Cursor<'_> {
        self.stop_loading();
        Box::new(RangeScan { state: self, index, scan: None, is_on: false, rest: ranges.into_iter(), direction })
    }

    fn publish(&self) {
        self.stop_loading();
        // It may be part of the way through the index as that was.
        self.finder.take();
        self.snapshot.advance();
    }
}

struct RangeScan<'s, 'a> {
    state: &'s StateTable<'a>,
    index: StateIndex,
    scan: Option<IndexScan<'a>>,
    /// The scan has been started, and has not ended.
    is_on: bool,
    rest: std::vec::IntoIter<Vec<Condition<'static>>>,
    direction: Direction,
}

impl Iterator for RangeScan<'_, '_> {
    type Item = StoredRow;

    fn next(&mut self) -> Option<StoredRow> {
        let state = self.state;
        let open = || Some(IndexScan::new(state.table, state.index(self.index)?, state.snapshot));
        if self.scan.is_none() {
            self.scan = state.idle[self.index as usize].borrow_mut().pop().or_else(open);
        }
        let scan = self.scan.as_mut()?;
        loop {
            if !self.is_on {
                scan.seek(&self.rest.next()?);
            }
            let row =
                scan.step(self.direction).map(|tuple| StoredRow { address: tuple.address(), values: tuple.row() });
            self.is_on = row.is_some();
            if self.is_on {
                return row;
            }
        }
    }
}

impl Drop for RangeScan<'_, '_> {
    fn drop(&mut self) {
        self.state.idle[self.index as usize].borrow_mut().extend(self.scan.take());
    }
}
