//! Reads tables directly, in sequence or through a B-tree. No rights or policies are checked.

use super::datum::{self, DatumLayout, Holder};
use super::snapshot::Unwatched;
use super::{Oid, Relation, Snapshot, check_for_interrupts, in_transaction_memory, may_release};
use crate::batch::{Row, Value};
use crate::dvm::state::{Address, Condition as Key, Direction, Test};
use pgrx::pg_sys;
use std::marker::PhantomData;
use std::ptr::null_mut;

/// The row that a scan is on.
#[derive(Clone, Copy)]
pub struct Tuple<'a> {
    slot: *mut pg_sys::TupleTableSlot,
    relation: &'a Relation,
}

impl<'a> Tuple<'a> {
    pub fn address(self) -> Address {
        // SAFETY: the slot holds a row for as long as the tuple is borrowed.
        pgrx::itemptr::item_pointer_to_u64(unsafe { (*self.slot).tts_tid })
    }

    /// `column` counts those that have not been dropped, from zero.
    #[inline]
    pub fn get(self, column: usize) -> Value<'a> {
        let position = self.relation.live[column];
        // SAFETY: as in `address`, and the layout is the relation's own.
        unsafe { datum::attribute(self.slot, position, self.relation.layouts[position]) }
    }

    pub fn values(self) -> impl Iterator<Item = Value<'a>> {
        // SAFETY: as in `address`.
        unsafe { datum::deform(self.slot, self.relation.layouts.len()) };
        (0..self.relation.live.len()).map(move |column| self.get(column))
    }

    pub fn width(self) -> usize {
        self.relation.width()
    }

    pub fn row(self) -> Row {
        self.values().map(Value::into_owned).collect()
    }
}

impl Relation {
    pub fn scan(&self, snapshot: &Snapshot, mut visit: impl FnMut(Tuple)) {
        use pg_sys::ScanOptions::{SO_ALLOW_PAGEMODE, SO_ALLOW_STRAT, SO_TYPE_SEQSCAN};
        // SAFETY: the relation is an open table, and the closures hold nothing that needs dropping.
        unsafe {
            let method = &*(*self.raw).rd_tableam;
            let [begin, next, end] = ["scan_begin", "scan_getnextslot", "scan_end"];
            let (begin, next, end) =
                (method.scan_begin.expect(begin), method.scan_getnextslot.expect(next), method.scan_end.expect(end));
            let slot = pg_sys::table_slot_create(self.raw, null_mut());
            let flags = SO_TYPE_SEQSCAN | SO_ALLOW_STRAT | SO_ALLOW_PAGEMODE;
            let mut unwatched = snapshot.way_around_predicate_locks(self);
            let scanned = unwatched.as_mut().map_or(snapshot.raw(), Unwatched::scanned);
            let scan =
                pg_sys::ffi::pg_guard_ffi_boundary(|| begin(self.raw, scanned, 0, null_mut(), null_mut(), flags));
            while pg_sys::ffi::pg_guard_ffi_boundary(|| next(scan, pg_sys::ScanDirection::ForwardScanDirection, slot)) {
                check_for_interrupts();
                if unwatched.as_ref().is_none_or(|unwatched| unwatched.sees(slot)) {
                    visit(Tuple { slot, relation: self });
                }
            }
            pg_sys::ExecDropSingleTupleTableSlot(slot);
            pg_sys::ffi::pg_guard_ffi_boundary(|| end(scan));
        }
    }

    /// Asks for a page to be read in the background. Returns whether it was not in memory.
    pub fn prefetch(&self, address: Address) -> bool {
        let block = pgrx::itemptr::u64_to_item_pointer_parts(address).0;
        // SAFETY: the relation is open, and an index of it has named the block.
        unsafe { pg_sys::PrefetchBuffer(self.raw, pg_sys::ForkNumber::MAIN_FORKNUM, block).initiated_io }
    }
}

/// Reads a table's rows through a B-tree.
pub struct IndexScan<'a> {
    relation: &'a Relation,
    index: pg_sys::Relation,
    snapshot: pg_sys::Snapshot,
    unwatched: Option<Unwatched>,
    slot: *mut pg_sys::TupleTableSlot,
    /// A scan has a fixed number of keys, so there is one for each number that has been used.
    scans: Vec<pg_sys::IndexScanDesc>,
    current: pg_sys::IndexScanDesc,
    is_on_row: bool,
    /// Scan keys that are ready but for their arguments.
    prepared: Vec<((usize, Test), pg_sys::ScanKeyData, DatumLayout)>,
    keys: Vec<pg_sys::ScanKeyData>,
    holders: Vec<Holder>,
    borrowed: PhantomData<&'a Snapshot>,
}

impl<'a> IndexScan<'a> {
    /// `index` is a B-tree on `relation`.
    pub fn new(relation: &'a Relation, index: Oid, snapshot: &'a Snapshot) -> Self {
        // SAFETY: the relation is open, and the index is checked to be what it should.
        unsafe {
            let index = pg_sys::index_open(index.into(), pg_sys::AccessShareLock as i32);
            assert!(
                (*(*index).rd_index).indrelid == (*relation.raw).rd_id
                    && (*(*index).rd_rel).relam == pg_sys::BTREE_AM_OID
            );
            Self {
                relation,
                index,
                snapshot: snapshot.raw(),
                unwatched: snapshot.way_around_predicate_locks(relation),
                slot: in_transaction_memory(|| pg_sys::table_slot_create(relation.raw, null_mut())),
                scans: Vec::new(),
                current: null_mut(),
                is_on_row: false,
                prepared: Vec::new(),
                keys: Vec::new(),
                holders: Vec::new(),
                borrowed: PhantomData,
            }
        }
    }

    fn prepare(&mut self, column: usize, test: Test) -> (pg_sys::ScanKeyData, DatumLayout) {
        if let Some((_, key, layout)) = self.prepared.iter().find(|(known, ..)| *known == (column, test)) {
            return (*key, *layout);
        }
        let mut key = pg_sys::ScanKeyData::default();
        // SAFETY: the index is open and has the column.
        let layout = in_transaction_memory(|| unsafe {
            let (index, form) = (&*self.index, &*(*self.index).rd_index);
            assert!(column < form.indnkeyatts as usize);
            let (family, ty) = (*index.rd_opfamily.add(column), *index.rd_opcintype.add(column));
            let function = pg_sys::get_opcode(pg_sys::get_opfamily_member(family, ty, ty, test as i16));
            let collation = *index.rd_indcollation.add(column);
            pg_sys::ScanKeyEntryInitialize(
                &raw mut key,
                0,
                column as i16 + 1,
                test as u16,
                ty,
                collation,
                function,
                0.into(),
            );
            match *form.indkey.values.as_ptr().add(column) {
                0 => DatumLayout::all(index.rd_att)[column],
                attribute => self.relation.layouts[attribute as usize - 1],
            }
        });
        self.prepared.push(((column, test), key, layout));
        (key, layout)
    }

    /// Starts again, on the rows that pass the tests. Those come in the order of their columns.
    pub fn seek(&mut self, keys: &[Key]) {
        self.keys.clear();
        self.holders.resize(self.holders.len().max(keys.len()), Holder::default());
        for (position, (column, test, value)) in keys.iter().enumerate() {
            let key = if value.is_null() {
                let search = if *test == Test::NotNull { pg_sys::SK_SEARCHNOTNULL } else { pg_sys::SK_SEARCHNULL };
                pg_sys::ScanKeyData {
                    sk_flags: (pg_sys::SK_ISNULL | search) as i32,
                    sk_attno: *column as i16 + 1,
                    ..Default::default()
                }
            } else {
                let (key, layout) = self.prepare(*column, *test);
                pg_sys::ScanKeyData { sk_argument: self.holders[position].hold(layout, value), ..key }
            };
            self.keys.push(key);
        }
        self.scans.resize(self.scans.len().max(keys.len() + 1), null_mut());
        let (scan, count) = (&mut self.scans[keys.len()], keys.len() as i32);
        let snapshot = self.unwatched.as_mut().map_or(self.snapshot, Unwatched::scanned);
        // SAFETY: the scan has that many keys, and their arguments last until the next seek.
        in_transaction_memory(|| unsafe {
            if scan.is_null() {
                #[cfg(not(feature = "pg18"))]
                let begun = pg_sys::index_beginscan(self.relation.raw, self.index, snapshot, count, 0);
                #[cfg(feature = "pg18")]
                let begun = pg_sys::index_beginscan(self.relation.raw, self.index, snapshot, null_mut(), count, 0);
                *scan = begun;
            }
            pg_sys::index_rescan(*scan, self.keys.as_mut_ptr(), count, null_mut(), 0);
        });
        (self.current, self.is_on_row) = (*scan, false);
    }

    pub fn step(&mut self, direction: Direction) -> Option<Tuple<'_>> {
        assert!(!self.current.is_null());
        loop {
            check_for_interrupts();
            // SAFETY: the scan has been started.
            self.is_on_row = in_transaction_memory(|| unsafe {
                pg_sys::index_getnext_slot(self.current, direction as i32, self.slot)
            });
            // SAFETY: the slot holds the row that has just been found.
            if !self.is_on_row || self.unwatched.as_ref().is_none_or(|unwatched| unsafe { unwatched.sees(self.slot) }) {
                return self.current();
            }
        }
    }

    /// The row that the last step found.
    pub fn current(&self) -> Option<Tuple<'_>> {
        self.is_on_row.then_some(Tuple { slot: self.slot, relation: self.relation })
    }

    pub fn forward(&mut self) -> Option<Tuple<'_>> {
        self.step(Direction::Forward)
    }

    /// The address in the next index entry, which may be of a dead row. Does not read the table.
    pub fn next_address(&mut self) -> Option<Address> {
        assert!(!self.current.is_null());
        // SAFETY: the scan has been started.
        let pointer = in_transaction_memory(|| unsafe {
            pg_sys::index_getnext_tid(self.current, Direction::Forward as i32).as_ref()
        });
        pointer.map(|pointer| pgrx::itemptr::item_pointer_to_u64(*pointer))
    }
}

impl Drop for IndexScan<'_> {
    fn drop(&mut self) {
        if may_release() {
            // SAFETY: all were opened by this scan.
            unsafe {
                pg_sys::ExecDropSingleTupleTableSlot(self.slot);
                self.scans.iter().filter(|scan| !scan.is_null()).for_each(|scan| pg_sys::index_endscan(*scan));
                pg_sys::index_close(self.index, pg_sys::NoLock as i32);
            }
        }
    }
}
