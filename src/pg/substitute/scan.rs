//! What the two custom scans have in common.

use super::{Substitute, handlers};
use crate::pg::call::tie_to;
use crate::pg::{Snapshot, boundary, raw_node};
use pgrx::pg_sys::{self, CustomScanState, NodeTag, ScanState, TupleTableSlot};
use std::any::Any;
use std::ffi::c_int;

/// Tables of functions, which are never written.
pub struct Methods<T>(pub T);

// SAFETY: see above.
unsafe impl<T> Sync for Methods<T> {}

/// The Rust side of a custom scan.
pub trait Scan: Sized + 'static {
    unsafe fn begin(node: *mut CustomScanState, flags: c_int, source: Source) -> Self;

    /// Puts the next row's values into the empty slot, unless there is none.
    unsafe fn next(&mut self, node: *mut CustomScanState, slot: &mut TupleTableSlot) -> bool;

    unsafe fn rewind(&mut self, node: *mut CustomScanState);

    unsafe fn explain(&self, _state: *mut pg_sys::ExplainState) {}
}

/// A scan's substitute, if it has one.
pub struct Source {
    substitute: Option<Box<dyn Substitute>>,
    snapshot: pg_sys::Snapshot,
}

impl Source {
    pub unsafe fn ask<T>(&self, question: impl FnOnce(&dyn Substitute) -> T) -> Option<T> {
        let substitute = self.substitute.as_deref()?;
        Some(Snapshot::copy(self.snapshot).activate(|| question(substitute)))
    }
}

#[repr(C)]
struct Node {
    base: CustomScanState,
    /// An `Option` of the `Scan`, which goes with the executor's memory after an error.
    own: *mut Box<dyn Any>,
}

unsafe fn own<'a, S: Scan>(node: *mut CustomScanState) -> &'a mut Option<S> {
    (*(*node.cast::<Node>()).own).downcast_mut().expect("a node has one kind of scan")
}

pub const fn methods<S: Scan>(name: *const std::ffi::c_char) -> Methods<pg_sys::CustomExecMethods> {
    Methods(pg_sys::CustomExecMethods {
        CustomName: name,
        BeginCustomScan: Some(begin::<S>),
        ExecCustomScan: Some(execute::<S>),
        EndCustomScan: Some(end::<S>),
        ReScanCustomScan: Some(rewind::<S>),
        ExplainCustomScan: Some(explain::<S>),
        // SAFETY: the rest are optional functions.
        ..unsafe { std::mem::zeroed() }
    })
}

pub unsafe fn create(methods: &'static Methods<pg_sys::CustomExecMethods>) -> *mut pg_sys::Node {
    boundary(|| {
        let node = raw_node::make::<Node>(NodeTag::T_CustomScanState);
        node.base.methods = &methods.0;
        std::ptr::from_mut(node).cast()
    })
}

unsafe extern "C-unwind" fn begin<S: Scan>(node: *mut CustomScanState, state: *mut pg_sys::EState, flags: c_int) {
    boundary(|| {
        let (table, statement) = ((*(*node).ss.ss_currentRelation).rd_id.to_u32(), &*(*state).es_plannedstmt);
        // After a concurrent update, the server only tests the copy that it has kept.
        let snapshot = (*state).es_snapshot;
        let open = || (handlers().open)(table, state as usize, &Snapshot::copy(snapshot));
        let source = Source {
            substitute: ((*state).es_epq_active.is_null() && !snapshot.is_null()).then(open).flatten(),
            snapshot,
        };
        // Later, the statement's own writes or its parallel mode would be in the way.
        if statement.commandType != pg_sys::CmdType::CMD_SELECT
            || statement.hasModifyingCTE
            || statement.parallelModeNeeded
        {
            source.ask(|substitute| substitute.hidden());
        }
        (*node.cast::<Node>()).own =
            tie_to((*state).es_query_cxt, Box::new(Some(S::begin(node, flags, source)))).cast();
    });
}

unsafe extern "C-unwind" fn execute<S: Scan>(node: *mut CustomScanState) -> *mut TupleTableSlot {
    unsafe extern "C-unwind" fn recheck(_: *mut ScanState, _: *mut TupleTableSlot) -> bool {
        true
    }
    // Unguarded, so that errors of the query's expressions pass untouched. Nothing here needs dropping.
    crate::pg::ffi::ExecScan(&raw mut (*node).ss, Some(next::<S>), Some(recheck))
}

unsafe extern "C-unwind" fn next<S: Scan>(node: *mut ScanState) -> *mut TupleTableSlot {
    let slot = (*node).ss_ScanTupleSlot;
    (*(*slot).tts_ops).clear.into_iter().for_each(|clear| clear(slot));
    boundary(|| {
        if own::<S>(node.cast()).as_mut().is_some_and(|scan| scan.next(node.cast(), &mut *slot)) {
            (*slot).tts_tableOid = (*(*node).ss_currentRelation).rd_id;
            pg_sys::ExecStoreVirtualTuple(slot);
        }
    });
    slot
}

unsafe extern "C-unwind" fn rewind<S: Scan>(node: *mut CustomScanState) {
    boundary(|| {
        own::<S>(node).iter_mut().for_each(|scan| scan.rewind(node));
        pg_sys::ExecScanReScan(&raw mut (*node).ss);
    });
}

unsafe extern "C-unwind" fn end<S: Scan>(node: *mut CustomScanState) {
    boundary(|| {
        raw_node::items((*node).custom_ps).into_iter().for_each(|child| pg_sys::ExecEndNode(child));
        *own::<S>(node) = None;
    });
}

unsafe extern "C-unwind" fn explain<S: Scan>(
    node: *mut CustomScanState,
    _: *mut pg_sys::List,
    state: *mut pg_sys::ExplainState,
) {
    boundary(|| own::<S>(node).iter().for_each(|scan| scan.explain(state)));
}
