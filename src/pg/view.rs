//! Runs the query of a stream table's view, as the current role.
//!
//! That role needs no privilege on the view itself, and all that the query takes on what it reads.
//! Row locks are left out, also those of the views within.

use super::spi::Receiver;
use super::substitute::Conditions;
use super::{Oid, query, raw_node, relation, text, with_scratch_memory};
use crate::batch::Value;
use pgrx::pg_sys::{self, Query};
use std::ptr::null_mut;

/// Gives `work` the query after rewriting, and the text that it goes by.
fn rewritten<T>(view: Oid, conditions: &Conditions, work: impl FnOnce(*mut Query, *const std::ffi::c_char) -> T) -> T {
    // SAFETY: the text is one SELECT of one relation, which is rewritten into one query.
    with_scratch_memory(|| unsafe {
        let sql = format!("SELECT * FROM {}", relation::name(view));
        let select = query::parse_select(&sql);
        raw_node::permissions(select, raw_node::range_entry(select, 1)).requiredPerms = 0;
        if !conditions.clauses.is_null() {
            (*(*select).jointree).quals = pg_sys::make_ands_explicit(raw_node::copy(conditions.clauses)).cast();
        }
        let select = raw_node::items(pg_sys::QueryRewrite(select))[0];
        query::drop_row_locks(select);
        work(select, text::allocate(&sql))
    })
}

/// Fails unless the query may be run. Evaluates nothing.
pub fn check_rights(view: Oid) {
    // SAFETY: the query is the rewriter's.
    rewritten(view, &Conditions::none(), |select, _| unsafe { has_rights(select, true) });
}

/// # Safety
/// The query is valid, and has been rewritten.
unsafe fn has_rights(select: *mut Query, must_have: bool) -> bool {
    // SAFETY: the lists are the rewriter's.
    unsafe {
        raw_node::queries(select.cast()).into_iter().all(|query| {
            #[cfg(feature = "pg15")]
            return pg_sys::ExecCheckRTPerms((*query).rtable, must_have);
            #[cfg(not(feature = "pg15"))]
            pg_sys::ExecCheckPermissions((*query).rtable, (*query).rteperminfos, must_have)
        })
    }
}

/// Whether the current role may read all that a query does.
///
/// # Safety
/// It is a valid SELECT that has not been rewritten.
pub(super) unsafe fn may_run(select: *mut Query) -> bool {
    // SAFETY: only a copy is changed, and a SELECT is rewritten into one query.
    with_scratch_memory(|| unsafe {
        let copy = raw_node::copy(select);
        pg_sys::AcquireRewriteLocks(copy, true, false);
        has_rights(raw_node::items(pg_sys::QueryRewrite(copy))[0], false)
    })
}

/// The number of rows that the planner expects.
pub fn estimate(view: Oid) -> f64 {
    // SAFETY: a SELECT has a plan.
    rewritten(view, &Conditions::none(), |select, sql| unsafe {
        (*(*pg_sys::pg_plan_query(select, sql, 0, null_mut())).planTree).plan_rows
    })
}

/// Visits the rows, under the active snapshot.
pub fn run(view: Oid, visit: &mut dyn FnMut(&[Value])) {
    run_where(view, &Conditions::none(), visit);
}

/// Visits those that satisfy the conditions.
pub fn run_where(view: Oid, conditions: &Conditions, visit: &mut dyn FnMut(&[Value])) {
    let mut receiver = Receiver::new(visit);
    // SAFETY: this is the executor's own sequence, and the receiver outlives it.
    rewritten(view, conditions, |select, sql| unsafe {
        let plan = pg_sys::pg_plan_query(select, sql, pg_sys::CURSOR_OPT_PARALLEL_OK as i32, null_mut());
        let (snapshot, receiver) = (pg_sys::GetActiveSnapshot(), (&raw mut receiver).cast());
        let query = pg_sys::CreateQueryDesc(plan, sql, snapshot, null_mut(), receiver, null_mut(), null_mut(), 0);
        pg_sys::ExecutorStart(query, 0);
        #[cfg(not(feature = "pg18"))]
        pg_sys::ExecutorRun(query, pg_sys::ScanDirection::ForwardScanDirection, 0, true);
        #[cfg(feature = "pg18")]
        pg_sys::ExecutorRun(query, pg_sys::ScanDirection::ForwardScanDirection, 0);
        pg_sys::ExecutorFinish(query);
        pg_sys::ExecutorEnd(query);
        pg_sys::FreeQueryDesc(query);
    });
}
