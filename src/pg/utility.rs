//! Looks at utility statements before the server runs them.

#![allow(unsafe_op_in_unsafe_fn)]

use super::{Local, Oid, boundary, node, substitute};
use pgrx::pg_sys::{self, NodeTag};
use std::ffi::c_char;

static BEFORE_DROP: Local<fn(Oid)> = Local::new(|_| ());
static NEXT_HOOK: Local<pg_sys::ProcessUtility_hook_type> = Local::new(None);

/// `before_drop` is given each table that DROP TABLE names, before any is locked or rights are checked.
pub fn install(before_drop: fn(Oid)) {
    BEFORE_DROP.set(before_drop);
    // SAFETY: the hook has the server's signature, and a library is never unloaded.
    NEXT_HOOK.set(unsafe { std::ptr::replace(&raw mut pg_sys::ProcessUtility_hook, Some(utility)) });
}

unsafe fn before_drop(statement: &pg_sys::DropStmt) {
    if statement.removeType != pg_sys::ObjectType::OBJECT_TABLE || pg_sys::XactReadOnly {
        return;
    }
    for name in node::items::<pg_sys::List>(statement.objects) {
        let (name, missing_ok) = (pg_sys::makeRangeVarFromNameList(name), pg_sys::RVROption::RVR_MISSING_OK);
        BEFORE_DROP.get()(pg_sys::RangeVarGetRelidExtended(name, 0, missing_ok, None, std::ptr::null_mut()).to_u32());
    }
}

unsafe extern "C-unwind" fn utility(
    statement: *mut pg_sys::PlannedStmt,
    sql: *const c_char,
    is_read_only: bool,
    context: pg_sys::ProcessUtilityContext::Type,
    parameters: pg_sys::ParamListInfo,
    environment: *mut pg_sys::QueryEnvironment,
    destination: *mut pg_sys::DestReceiver,
    completion: *mut pg_sys::QueryCompletion,
) {
    let statement = match node::tag((*statement).utilityStmt) {
        NodeTag::T_CopyStmt => boundary(|| substitute::copy_as_query(statement)).unwrap_or(statement),
        NodeTag::T_DropStmt => boundary(|| (before_drop(&*(*statement).utilityStmt.cast()), statement).1),
        _ => statement,
    };
    // Unguarded, so that other statements' errors pass through untouched. Nothing here needs dropping.
    NEXT_HOOK.get().unwrap_or(super::ffi::standard_ProcessUtility)(
        statement,
        sql,
        is_read_only,
        context,
        parameters,
        environment,
        destination,
        completion,
    );
}
