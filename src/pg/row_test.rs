//! Evaluates a condition on rows of a table that need not be stored.

use super::datum::{DatumLayout, Holder};
use super::node::Node;
use super::{Relation, in_transaction_memory, may_release};
use crate::batch::Value;
use pgrx::pg_sys;
use std::ffi::CString;

/// A boolean expression, which outlives the memory that it was made in. Its `Var`s are of one table.
pub struct StoredCondition(CString);

impl StoredCondition {
    pub fn of(condition: Node) -> Self {
        assert_eq!(condition.type_oid(), super::oids::BOOL);
        Self(CString::new(condition.serialized()).expect("it came from a C string"))
    }
}

/// A condition that is ready to be evaluated.
pub struct RowTest {
    state: *mut pg_sys::EState,
    context: *mut pg_sys::ExprContext,
    test: *mut pg_sys::ExprState,
    /// For each value of a row: the position of its attribute, its layout, and room for it.
    columns: Vec<(usize, DatumLayout, Holder)>,
}

impl RowTest {
    /// The server checks that the table has the columns that the condition reads, with their types.
    pub fn new(table: &Relation, condition: &StoredCondition) -> Self {
        let columns = table.live.iter().map(|position| (*position, table.layouts[*position], Holder::default()));
        // SAFETY: the text is a node as the server wrote it, and all is allocated in the executor state.
        in_transaction_memory(|| unsafe {
            let state = pg_sys::CreateExecutorState();
            pg_sys::CurrentMemoryContext = (*state).es_query_cxt;
            let (context, desc) =
                (pg_sys::MakePerTupleExprContext(state), pg_sys::CreateTupleDescCopy((*table.raw).rd_att));
            let slot = pg_sys::MakeSingleTupleTableSlot(desc, &raw const pg_sys::TTSOpsVirtual);
            (*context).ecxt_scantuple = pg_sys::ExecStoreAllNullTuple(slot);
            let test = pg_sys::ExecPrepareExpr(pg_sys::stringToNode(condition.0.as_ptr()).cast(), state);
            Self { state, context, test, columns: columns.collect() }
        })
    }

    /// Whether it is true, and not false or NULL.
    pub fn holds(&mut self, row: &[Value]) -> bool {
        assert_eq!(row.len(), self.columns.len());
        // SAFETY: the slot has the table's attributes, and `hold` checks each value's layout.
        unsafe {
            let (slot, memory, mut is_null) =
                ((*self.context).ecxt_scantuple, (*self.context).ecxt_per_tuple_memory, false);
            for (value, (position, layout, holder)) in row.iter().zip(&mut self.columns) {
                *(*slot).tts_values.add(*position) = holder.hold(*layout, value);
                *(*slot).tts_isnull.add(*position) = value.is_null();
            }
            let (before, evaluate) =
                (pg_sys::MemoryContextSwitchTo(memory), (*self.test).evalfunc.expect("it has been compiled"));
            let truth = pg_sys::ffi::pg_guard_ffi_boundary(|| evaluate(self.test, self.context, &raw mut is_null));
            pg_sys::MemoryContextSwitchTo(before);
            pg_sys::MemoryContextReset(memory);
            !is_null && truth.value() as u8 != 0
        }
    }
}

impl Drop for RowTest {
    fn drop(&mut self) {
        if may_release() {
            // SAFETY: it was made by `new`, and its slot pins nothing.
            unsafe { pg_sys::FreeExecutorState(self.state) }
        }
    }
}
