//! Passes on the rows of an ordinary scan, but for those that are hidden.

use super::scan::{self, Methods, Scan, Source};
use super::{Hidden, handlers};
use crate::pg::snapshot::Unwatched;
use crate::pg::{check_for_interrupts, datum, raw_node};
use pgrx::pg_sys::{self, CustomScanState, PlanState, TupleTableSlot};
use std::ffi::{c_char, c_int};

pub const NAME: *const c_char = c"StoredRows".as_ptr();

pub static METHODS: Methods<pg_sys::CustomScanMethods> =
    Methods(pg_sys::CustomScanMethods { CustomName: NAME, CreateCustomScanState: Some(create) });

unsafe extern "C-unwind" fn create(_: *mut pg_sys::CustomScan) -> *mut pg_sys::Node {
    static EXECUTION: Methods<pg_sys::CustomExecMethods> = scan::methods::<StoredScan>(NAME);
    scan::create(&EXECUTION)
}

struct StoredScan {
    source: Source,
    child: *mut PlanState,
    /// `None` until the first row is asked for.
    hidden: Option<Hidden>,
    unwatched: Option<Unwatched>,
}

impl StoredScan {
    /// The child's next row, as it is stored.
    unsafe fn fetch(&mut self) -> Option<*mut TupleTableSlot> {
        let (child, state) = (self.child, (*self.child).state);
        let (step, snapshot) = ((*child).ExecProcNode.expect("a node can be run"), (*state).es_snapshot);
        // The child begins its scan at its first step. After an error, the executor is not run again.
        (*state).es_snapshot = self.unwatched.as_mut().map_or(snapshot, Unwatched::scanned);
        let row = pg_sys::ffi::pg_guard_ffi_boundary(|| step(child));
        (*state).es_snapshot = snapshot;
        let is_row = row.as_ref().is_some_and(|row| u32::from(row.tts_flags) & pg_sys::TTS_FLAG_EMPTY == 0);
        is_row.then_some((*child.cast::<pg_sys::ScanState>()).ss_ScanTupleSlot)
    }
}

impl Scan for StoredScan {
    unsafe fn begin(node: *mut CustomScanState, flags: c_int, source: Source) -> Self {
        let (plan, state) = (&*(*node).ss.ps.plan.cast::<pg_sys::CustomScan>(), (*node).ss.ps.state);
        let child = pg_sys::ExecInitNode(raw_node::items(plan.custom_plans)[0], state, flags);
        (*node).custom_ps = raw_node::list([child]);
        let is_unwatched = (handlers().is_unwatched)() && (*child).type_ != pg_sys::NodeTag::T_BitmapHeapScanState;
        let unwatched = is_unwatched.then(|| Unwatched::new((*node).ss.ss_currentRelation, (*state).es_snapshot));
        Self { source, child, hidden: None, unwatched: unwatched.flatten() }
    }

    unsafe fn next(&mut self, _: *mut CustomScanState, slot: &mut TupleTableSlot) -> bool {
        let hidden = || self.source.ask(|substitute| substitute.hidden()).unwrap_or(Hidden::None);
        if matches!(self.hidden.get_or_insert_with(hidden), Hidden::All) {
            return false;
        }
        while let Some(stored) = self.fetch() {
            slot.tts_tid = (*stored).tts_tid;
            // A scan in the order of a distance has queued a copy.
            if slot.tts_tid.ip_posid == 0 {
                slot.tts_tid = (*pg_sys::ExecFetchSlotHeapTuple(stored, false, std::ptr::null_mut())).t_self;
            }
            let address = pgrx::itemptr::item_pointer_to_u64(slot.tts_tid);
            let is_hidden = matches!(&self.hidden, Some(Hidden::Some(hidden)) if hidden.contains(&address));
            if !is_hidden && self.unwatched.as_ref().is_none_or(|unwatched| unwatched.sees(stored)) {
                let width = (*slot.tts_tupleDescriptor).natts as usize;
                datum::deform(stored, width);
                slot.tts_values.copy_from_nonoverlapping((*stored).tts_values, width);
                slot.tts_isnull.copy_from_nonoverlapping((*stored).tts_isnull, width);
                return true;
            }
            check_for_interrupts();
        }
        false
    }

    unsafe fn rewind(&mut self, node: *mut CustomScanState) {
        if !(*node).ss.ps.chgParam.is_null() {
            pg_sys::UpdateChangedParamSet(self.child, (*node).ss.ps.chgParam);
        }
        pg_sys::ExecReScan(self.child);
    }
}
