//! Fills a table as COPY does, many rows to a call, and builds its indexes afterwards.

use super::datum::Holder;
use super::{Relation, Snapshot, Writer, check_for_interrupts, in_transaction_memory, transaction};
use crate::batch::Value;
use pgrx::pg_sys;

/// Up to this many rows, keeping the indexes up costs less than building them again.
const FEW_ROWS: u64 = 2000;
const BATCH_ROWS: usize = 1000;
const BATCH_BYTES: usize = 64 << 10;

/// Until `finish`, the table's indexes lack rows. It checks no constraint and fires no trigger.
pub struct Loader<'a> {
    relation: &'a Relation,
    snapshot: &'a Snapshot,
    /// For the first rows.
    writer: Option<Writer<'a>>,
    bulk: Option<Bulk>,
    pub rows: u64,
}

/// The rows that are yet to be inserted. After an error, its memory goes with the subtransaction.
struct Bulk {
    memory: pg_sys::MemoryContext,
    /// For what inserting a batch allocates.
    scratch: pg_sys::MemoryContext,
    state: pg_sys::BulkInsertState,
    slots: Vec<*mut pg_sys::TupleTableSlot>,
    used: usize,
    bytes: usize,
    holders: Vec<Holder>,
    datums: Vec<pg_sys::Datum>,
    nulls: Vec<bool>,
}

impl Relation {
    /// Whether a `Loader` would leave out nothing that an insertion does.
    pub fn can_be_loaded(&self) -> bool {
        // SAFETY: the relation is open.
        let is_plain = unsafe {
            (*self.raw).rd_tableam == pg_sys::GetHeapamTableAmRoutine() && (*(*self.raw).rd_att).constr.is_null()
        };
        is_plain && !self.class().relispartition && self.indexes().iter().all(|index| !index.constrains)
    }

    /// Whether this transaction has made it, so that no one else can be using it.
    pub fn is_new(&self) -> bool {
        // SAFETY: the relation is open.
        unsafe { (*self.raw).rd_createSubid != 0 }
    }
}

impl<'a> Loader<'a> {
    /// The table is locked for writing. Rows may then be inserted while a parallel query runs.
    pub fn new(relation: &'a Relation, snapshot: &'a Snapshot) -> Self {
        assert!(relation.can_be_loaded());
        transaction::assign_id();
        Self { relation, snapshot, writer: None, bulk: None, rows: 0 }
    }

    pub fn insert(&mut self, row: &[Value]) {
        self.rows += 1;
        if self.rows <= FEW_ROWS {
            return self.writer.get_or_insert_with(|| Writer::new(self.relation, self.snapshot)).insert(row);
        }
        let bulk = self.bulk.get_or_insert_with(|| Bulk::new(self.relation));
        bulk.push(self.relation, row);
        if bulk.used == BATCH_ROWS || bulk.bytes > BATCH_BYTES {
            bulk.flush(self.relation);
        }
    }

    /// No one may be scanning the table's indexes. If they have to be built, `before_indexes` is called.
    pub fn finish(self, before_indexes: impl FnOnce()) {
        drop(self.writer);
        let Some(mut bulk) = self.bulk else { return };
        bulk.flush(self.relation);
        before_indexes();
        let (table, mut options) = (self.relation.oid().into(), pg_sys::ReindexParams::default());
        // SAFETY: all was made by `Bulk::new`, and the table is open.
        unsafe {
            pg_sys::FreeBulkInsertState(bulk.state);
            pg_sys::MemoryContextDelete(bulk.memory);
            #[cfg(any(feature = "pg15", feature = "pg16"))]
            pg_sys::reindex_relation(table, 0, &raw mut options);
            #[cfg(not(any(feature = "pg15", feature = "pg16")))]
            pg_sys::reindex_relation(std::ptr::null(), table, 0, &raw mut options);
        }
        transaction::next_command();
    }
}

impl Bulk {
    fn new(relation: &Relation) -> Self {
        let width = relation.layouts.len();
        // SAFETY: the slots have a descriptor of their own, so they pin nothing and go with their memory.
        in_transaction_memory(|| unsafe {
            let child = |parent| {
                pg_sys::AllocSetContextCreateInternal(parent, c"pg_trickle load".as_ptr(), 0, 8 << 10, 8 << 20)
            };
            let memory = child(pg_sys::CurrentMemoryContext);
            pg_sys::CurrentMemoryContext = memory;
            let desc = pg_sys::CreateTupleDescCopy((*relation.raw).rd_att);
            let slot = |_| pg_sys::MakeSingleTupleTableSlot(desc, &raw const pg_sys::TTSOpsHeapTuple);
            Self {
                memory,
                scratch: child(memory),
                state: pg_sys::GetBulkInsertState(),
                slots: (0..BATCH_ROWS).map(slot).collect(),
                used: 0,
                bytes: 0,
                holders: vec![Holder::default(); relation.live.len()],
                datums: vec![0.into(); width],
                nulls: vec![true; width],
            }
        })
    }

    #[inline]
    fn push(&mut self, relation: &Relation, row: &[Value]) {
        assert_eq!(row.len(), self.holders.len());
        for ((value, holder), position) in row.iter().zip(&mut self.holders).zip(&relation.live) {
            self.datums[*position] = holder.hold(relation.layouts[*position], value);
            self.nulls[*position] = value.is_null();
        }
        let slot = self.slots[self.used];
        // SAFETY: `hold` has checked each value's layout. The slot frees the row when it is given the next.
        unsafe {
            let before = pg_sys::MemoryContextSwitchTo(self.memory);
            let tuple =
                pg_sys::heap_form_tuple((*slot).tts_tupleDescriptor, self.datums.as_mut_ptr(), self.nulls.as_mut_ptr());
            pg_sys::MemoryContextSwitchTo(before);
            pg_sys::ExecStoreHeapTuple(tuple, slot, true);
            (self.used, self.bytes) = (self.used + 1, self.bytes + (*tuple).t_len as usize);
        }
    }

    fn flush(&mut self, relation: &Relation) {
        check_for_interrupts();
        let (slots, count) = (self.slots.as_mut_ptr(), std::mem::take(&mut self.used));
        let is_large = std::mem::take(&mut self.bytes) > 2 * BATCH_BYTES;
        // SAFETY: the table is a heap, and that many slots hold rows of it.
        unsafe {
            let (before, command) = (pg_sys::MemoryContextSwitchTo(self.scratch), pg_sys::GetCurrentCommandId(true));
            let options = pg_sys::TABLE_INSERT_SKIP_FSM as i32;
            pg_sys::heap_multi_insert(relation.raw, slots, count as i32, command, options, self.state);
            pg_sys::MemoryContextSwitchTo(before);
            pg_sys::MemoryContextReset(self.scratch);
            // A large row must not wait for its slot's next turn.
            if is_large {
                let slot = self.slots[count - 1];
                let clear = (*(*slot).tts_ops).clear.expect("a slot can be cleared");
                pg_sys::ffi::pg_guard_ffi_boundary(|| clear(slot));
            }
        }
    }
}
