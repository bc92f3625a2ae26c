//! Server functions that pgrx has no bindings for.

#![allow(non_snake_case)]

use pgrx::pg_sys::{Datum, HeapTuple, HeapTupleHeader, List, Node, Oid, ParseState, Query, TupleDesc};
use std::ffi::{c_char, c_int, c_void};

/// As in pgrx's own bindings, a server error becomes a panic.
macro_rules! guarded {
    ($(fn $name:ident($($argument:ident: $ty:ty),*) -> $output:ty;)*) => {$(
        pub unsafe fn $name($($argument: $ty),*) -> $output {
            unsafe extern "C-unwind" {
                fn $name($($argument: $ty),*) -> $output;
            }
            // SAFETY: the closure holds nothing that needs dropping.
            unsafe { pgrx::pg_sys::ffi::pg_guard_ffi_boundary(|| $name($($argument),*)) }
        }
    )*};
}

guarded! {
    fn Async_Notify(channel: *const c_char, payload: *const c_char) -> ();
    fn ChangeVarNodes(node: *mut Node, old: c_int, new: c_int, levels_up: c_int) -> ();
    fn IncrementVarSublevelsUp(node: *mut Node, delta: c_int, minimum: c_int) -> ();
    fn StoreViewQuery(view: Oid, query: *mut Query, replace: bool) -> ();
    fn XidInMVCCSnapshot(xid: pgrx::pg_sys::TransactionId, snapshot: pgrx::pg_sys::Snapshot) -> bool;
    fn expand_grouping_sets(sets: *mut List, distinct: bool, limit: c_int) -> *mut List;
    fn find_all_inheritors(parent: Oid, mode: c_int, parents: *mut *mut List) -> *mut List;
    fn has_superclass(relation: Oid) -> bool;
    fn nextval_internal(sequence: Oid, check_permissions: bool) -> i64;
    fn prepare_sql_fn_parse_info(row: HeapTuple, call: *mut Node, collation: Oid) -> *mut c_void;
    fn toast_flatten_tuple_to_datum(tuple: HeapTupleHeader, length: u32, desc: TupleDesc) -> Datum;
}

unsafe extern "C" {
    /// Raises no error.
    pub fn hash_bytes_extended(bytes: *const u8, length: c_int, seed: u64) -> u64;
}

// Unguarded: `ThrowErrorData` is how an error leaves Rust.
unsafe extern "C-unwind" {
    pub fn ThrowErrorData(data: *mut pgrx::pg_sys::ErrorData);
}

// Unguarded: only the server calls it.
unsafe extern "C-unwind" {
    pub fn sql_fn_parser_setup(state: *mut ParseState, parameters: *mut c_void);
}

// Unguarded: a hook that passes a call on must leave its errors as they are.
unsafe extern "C-unwind" {
    pub fn ExecScan(
        node: *mut pgrx::pg_sys::ScanState,
        next: pgrx::pg_sys::ExecScanAccessMtd,
        recheck: pgrx::pg_sys::ExecScanRecheckMtd,
    ) -> *mut pgrx::pg_sys::TupleTableSlot;
    pub fn standard_ExecutorStart(query: *mut pgrx::pg_sys::QueryDesc, flags: c_int);
    pub fn standard_planner(
        query: *mut Query,
        sql: *const c_char,
        options: c_int,
        parameters: pgrx::pg_sys::ParamListInfo,
    ) -> *mut pgrx::pg_sys::PlannedStmt;
    pub fn standard_ProcessUtility(
        statement: *mut pgrx::pg_sys::PlannedStmt,
        sql: *const std::ffi::c_char,
        is_read_only: bool,
        context: pgrx::pg_sys::ProcessUtilityContext::Type,
        parameters: pgrx::pg_sys::ParamListInfo,
        environment: *mut pgrx::pg_sys::QueryEnvironment,
        destination: *mut pgrx::pg_sys::DestReceiver,
        completion: *mut pgrx::pg_sys::QueryCompletion,
    );
}
