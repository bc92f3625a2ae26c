//! Looks at queries before they are planned, and before any library that was loaded earlier does.

#![allow(unsafe_op_in_unsafe_fn)]

use super::{Local, Oid, boundary, extension, lookup, raw_node};
use pgrx::pg_sys::{self, NodeTag};
use std::ffi::{c_char, c_int};

/// What to do about a query.
#[derive(Clone, Copy)]
pub struct Handlers {
    /// The name of a function of ours. `SELECT f(a, …) FROM b`, where `a` is another `regclass` than `b`, is planned
    /// as `SELECT f(b, …)`.
    pub called_once: &'static str,
    pub wants_tables: fn() -> bool,
    /// If so, is given each table that the query reads.
    pub table: fn(Oid),
}

static HANDLERS: Local<Option<Handlers>> = Local::new(None);
static NEXT_HOOK: Local<pg_sys::planner_hook_type> = Local::new(None);

pub fn install(handlers: Handlers) {
    HANDLERS.set(Some(handlers));
    // SAFETY: the hook has the server's signature, and a library is never unloaded.
    NEXT_HOOK.set(unsafe { std::ptr::replace(&raw mut pg_sys::planner_hook, Some(plan)) });
}

unsafe fn call_once(query: &mut pg_sys::Query, function: &str) -> Option<()> {
    let is_plain = query.commandType == pg_sys::CmdType::CMD_SELECT && query.hasTargetSRFs;
    let (&[target], &[entry]) = (
        &raw_node::items::<pg_sys::TargetEntry>(is_plain.then_some(query.targetList)?)[..],
        &raw_node::items::<pg_sys::RangeTblEntry>(query.rtable)[..],
    ) else {
        return None;
    };
    let call = raw_node::cast::<pg_sys::FuncExpr>((*target).expr.cast(), NodeTag::T_FuncExpr)?;
    let table = raw_node::cast::<pg_sys::Const>(*raw_node::items(call.args).first()?, NodeTag::T_Const)?;
    let is_other_table = table.consttype == pg_sys::REGCLASSOID
        && (*entry).rtekind == pg_sys::RTEKind::RTE_RELATION
        && table.constvalue != pg_sys::Datum::from((*entry).relid);
    let called = call.funcid.to_u32();
    (is_other_table && lookup::function_name(called) == function && extension::has_function(called)).then_some(())?;
    // No row is read, so no policy is needed. With any other column in it, the query could not do without its FROM.
    let policies = std::mem::take(&mut (*entry).securityQuals);
    let is_column = |node, _| raw_node::tag(node) == NodeTag::T_Var;
    if raw_node::any(std::ptr::from_mut(query).cast(), is_column) || !query.rowMarks.is_null() {
        (*entry).securityQuals = policies;
        return None;
    }
    (table.constvalue, table.constisnull) = ((*entry).relid.into(), false);
    (*query.jointree).fromlist = std::ptr::null_mut();
    Some(())
}

unsafe extern "C-unwind" fn plan(
    query: *mut pg_sys::Query,
    sql: *const c_char,
    options: c_int,
    parameters: pg_sys::ParamListInfo,
) -> *mut pg_sys::PlannedStmt {
    boundary(|| {
        let handlers = HANDLERS.get().expect("they are set before the hook");
        call_once(&mut *query, handlers.called_once);
        if (handlers.wants_tables)() {
            super::query::relations(query).into_iter().for_each(handlers.table);
        }
    });
    // Unguarded, so that the planner's errors pass through untouched. Nothing here needs dropping.
    NEXT_HOOK.get().unwrap_or(super::ffi::standard_planner)(query, sql, options, parameters)
}
