//! Writes tables directly, as logical replication does: with their indexes and constraints, but
//! without rights, policies or triggers.

use super::datum::Holder;
use super::{Address, Relation, Snapshot, check_for_interrupts, in_transaction_memory, may_release};
use crate::batch::Value;
use pgrx::pg_sys;
use std::ptr::null_mut;

/// Writes the rows of one table.
pub struct Writer<'a> {
    relation: &'a Relation,
    state: *mut pg_sys::EState,
    target: *mut pg_sys::ResultRelInfo,
    /// The new row, and the address of the old.
    slots: [*mut pg_sys::TupleTableSlot; 2],
    holders: Vec<Holder>,
}

impl<'a> Writer<'a> {
    /// The table is locked for writing, and rows to be changed are found under `snapshot`.
    pub fn new(relation: &'a Relation, snapshot: &'a Snapshot) -> Self {
        assert_eq!(relation.class().relkind as u8, pg_sys::RELKIND_RELATION);
        // SAFETY: all is allocated in the executor state, which lasts until the writer is dropped.
        in_transaction_memory(|| unsafe {
            let state = pg_sys::CreateExecutorState();
            (*state).es_snapshot = snapshot.raw();
            pg_sys::CurrentMemoryContext = (*state).es_query_cxt;
            let target = super::raw_node::make::<pg_sys::ResultRelInfo>(pg_sys::NodeTag::T_ResultRelInfo);
            pg_sys::InitResultRelInfo(target, relation.raw, 0, null_mut(), 0);
            target.ri_TrigDesc = null_mut();
            pg_sys::ExecOpenIndices(target, false);
            pg_sys::MakePerTupleExprContext(state);
            let slots = [0, 1].map(|_| pg_sys::table_slot_create(relation.raw, &raw mut (*state).es_tupleTable));
            Self { relation, state, target, slots, holders: vec![Holder::default(); relation.live.len()] }
        })
    }

    /// Inserts, updates or deletes, in memory that is freed before the next write.
    pub fn write(&mut self, old: Option<Address>, new: Option<&[Value]>) {
        check_for_interrupts();
        let [row, place] = self.slots;
        // SAFETY: the slot has the relation's attributes, and `hold` checks each value's layout.
        unsafe {
            let memory = (*(*self.state).es_per_tuple_exprcontext).ecxt_per_tuple_memory;
            if let Some(values) = new {
                assert_eq!(values.len(), self.holders.len());
                let clear = (*(*row).tts_ops).clear.expect("a slot can be cleared");
                pg_sys::ffi::pg_guard_ffi_boundary(|| clear(row));
                (*row).tts_isnull.write_bytes(1, self.relation.layouts.len());
                for ((value, holder), position) in values.iter().zip(&mut self.holders).zip(&self.relation.live) {
                    *(*row).tts_values.add(*position) = holder.hold(self.relation.layouts[*position], value);
                    *(*row).tts_isnull.add(*position) = value.is_null();
                }
                pg_sys::ExecStoreVirtualTuple(row);
            }
            if let Some(address) = old {
                pgrx::itemptr::u64_to_item_pointer(address, &mut (*place).tts_tid);
            }
            let before = pg_sys::MemoryContextSwitchTo(memory);
            match (old, new) {
                (None, _) => pg_sys::ExecSimpleRelationInsert(self.target, self.state, row),
                (_, None) => pg_sys::ExecSimpleRelationDelete(self.target, self.state, null_mut(), place),
                _ => pg_sys::ExecSimpleRelationUpdate(self.target, self.state, null_mut(), place, row),
            }
            pg_sys::MemoryContextSwitchTo(before);
            if !(*memory).isReset {
                pg_sys::MemoryContextReset(memory);
            }
        }
    }

    pub fn insert(&mut self, row: &[Value]) {
        self.write(None, Some(row));
    }

    pub fn update(&mut self, address: Address, row: &[Value]) {
        self.write(Some(address), Some(row));
    }

    pub fn delete(&mut self, address: Address) {
        self.write(Some(address), None);
    }
}

impl Drop for Writer<'_> {
    fn drop(&mut self) {
        if may_release() {
            // SAFETY: all were made by `new`.
            unsafe {
                pg_sys::ExecResetTupleTable((*self.state).es_tupleTable, false);
                pg_sys::ExecCloseIndices(self.target);
                pg_sys::FreeExecutorState(self.state);
            }
        }
    }
}
