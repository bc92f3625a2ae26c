//! Rows that SQL can read by name: an ephemeral named relation over a tuplestore.

use super::datum::{DatumLayout, Holder};
use super::{in_transaction_memory, may_release, text};
use crate::batch::Value;
use crate::dvm::types::ColumnType;
use pgrx::pg_sys;

/// Rows that a statement can read by name, in memory or in a temporary file.
pub struct Transient {
    pub(super) desc: pg_sys::TupleDesc,
    pub(super) store: *mut pg_sys::Tuplestorestate,
    layouts: Vec<DatumLayout>,
    holders: Vec<Holder>,
    datums: Vec<pg_sys::Datum>,
    nulls: Vec<bool>,
}

impl Transient {
    /// Past `work_mem`, the rows go to a file.
    pub fn new(types: &[ColumnType]) -> Self {
        // SAFETY: every attribute of the descriptor is filled in.
        in_transaction_memory(|| unsafe {
            let desc = pg_sys::CreateTemplateTupleDesc(types.len() as i32);
            for (number, (oid, modifier, collation)) in (1..).zip(types) {
                let name = text::allocate(&format!("a{number}"));
                pg_sys::TupleDescInitEntry(desc, number, name, (*oid).into(), *modifier, 0);
                pg_sys::TupleDescInitEntryCollation(desc, number, (*collation).into());
                pg_sys::pfree(name.cast());
            }
            Self::with_descriptor(desc)
        })
    }

    unsafe fn with_descriptor(desc: pg_sys::TupleDesc) -> Self {
        // SAFETY: the caller hands over a valid descriptor.
        let (layouts, store) =
            unsafe { (DatumLayout::all(desc), pg_sys::tuplestore_begin_heap(false, false, pg_sys::work_mem)) };
        let width = layouts.len();
        Self {
            desc,
            store,
            layouts,
            holders: vec![Holder::default(); width],
            datums: vec![0.into(); width],
            nulls: vec![true; width],
        }
    }

    pub fn push<'a>(&mut self, row: impl IntoIterator<Item = Value<'a>>) {
        let mut count = 0;
        for (position, value) in row.into_iter().enumerate() {
            self.datums[position] = self.holders[position].hold(self.layouts[position], &value);
            self.nulls[position] = value.is_null();
            count += 1;
        }
        assert_eq!(count, self.datums.len());
        // SAFETY: the datums have the descriptor's layouts.
        unsafe {
            pg_sys::tuplestore_putvalues(self.store, self.desc, self.datums.as_mut_ptr(), self.nulls.as_mut_ptr())
        }
    }
}

impl Drop for Transient {
    fn drop(&mut self) {
        if may_release() {
            // SAFETY: no statement is reading it, since that would borrow it.
            unsafe {
                pg_sys::tuplestore_end(self.store);
                pg_sys::FreeTupleDesc(self.desc);
            }
        }
    }
}
