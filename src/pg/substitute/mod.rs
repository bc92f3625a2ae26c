//! Has queries read a table with some of its rows hidden, and others added.
//!
//! Each way of scanning the table becomes two custom scans, appended or merged: one that passes on the
//! stored rows that are not hidden, and one of the added rows. So the table's indexes, grants and policies
//! apply as ever, and views and functions are reached too. COPY is turned into a query.
//!
//! What is hidden and added is asked for only as the plan runs. A plan is therefore good whether or not
//! there is anything to substitute.

#![allow(unsafe_op_in_unsafe_fn)]

mod added_scan;
mod conditions;
mod paths;
mod scan;
mod stored_scan;

pub use conditions::Conditions;

use super::{Address, Local, Oid, Snapshot, boundary, raw_node, relation, text};
use crate::batch::sorted::SortedRows;
use hashbrown::HashSet;
use pgrx::pg_sys::{self, NodeTag};
use std::cell::RefCell;
use std::ffi::c_int;
use std::ptr::null_mut;
use std::rc::Rc;

/// How the scans of a table are planned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Treatment {
    Plain,
    Substituted,
    /// The same, where that can cost little.
    SubstitutedIfCheap,
    /// Its stored rows, read so that they need no predicate locks.
    Unwatched,
}

/// The stored rows that a scan leaves out.
#[derive(Clone)]
pub enum Hidden {
    None,
    Some(Rc<HashSet<Address>>),
    All,
}

/// The rows that a scan adds: those of positive weight. The last part of each place numbers its address.
pub struct AddedRows {
    pub rows: Rc<SortedRows>,
    by_hash: RefCell<Vec<(conditions::Hashing, Rc<SortedRows>)>>,
}

impl AddedRows {
    pub fn new(rows: SortedRows) -> Rc<Self> {
        Rc::new(Self { rows: rows.into(), by_hash: RefCell::default() })
    }
}

/// What one statement reads of one table. It is asked under that statement's snapshot.
pub trait Substitute {
    fn hidden(&self) -> Hidden;

    /// It may leave out rows that fail the conditions.
    fn added(&self, conditions: &dyn Fn() -> Conditions) -> Option<Rc<AddedRows>>;

    /// For EXPLAIN.
    fn method(&self) -> String;
}

/// The decisions.
#[derive(Clone, Copy)]
pub struct Handlers {
    pub treatment: fn(Oid) -> Treatment,
    /// Is told of each table that has been planned plainly, and whether that was for SQL of our own.
    pub note_plain: fn(Oid, bool),
    /// Is given the table, a number for the running statement, and its snapshot.
    pub open: fn(Oid, usize, &Snapshot) -> Option<Box<dyn Substitute>>,
    /// Whether scans that begin now are to take no predicate locks.
    pub is_unwatched: fn() -> bool,
    /// Whether a parallel worker would not know what to substitute.
    pub needs_one_process: fn() -> bool,
}

static HANDLERS: Local<Option<Handlers>> = Local::new(None);
static NEXT_START_HOOK: Local<pg_sys::ExecutorStart_hook_type> = Local::new(None);

pub fn install(handlers: Handlers) {
    HANDLERS.set(Some(handlers));
    paths::install();
    // SAFETY: the hook has the server's signature, and a library is never unloaded.
    NEXT_START_HOOK.set(unsafe { std::ptr::replace(&raw mut pg_sys::ExecutorStart_hook, Some(without_workers)) });
}

fn handlers() -> Handlers {
    HANDLERS.get().expect("they are set before the hooks")
}

/// Has each prepared statement planned again before its next use. It raises no error.
pub fn discard_plans() {
    // SAFETY: it only marks plans.
    unsafe { pg_sys::ResetPlanCache() }
}

/// A function that a worker calls could read the table. So the leader does all the work, as it does when
/// no worker can be had.
unsafe extern "C-unwind" fn without_workers(query: *mut pg_sys::QueryDesc, flags: c_int) {
    let plan = (*query).plannedstmt;
    if (*plan).parallelModeNeeded && (handlers().needs_one_process)() {
        (*query).plannedstmt = boundary(|| {
            let serial = raw_node::make::<pg_sys::PlannedStmt>(NodeTag::T_PlannedStmt);
            *serial = pg_sys::PlannedStmt { parallelModeNeeded: false, ..*plan };
            serial
        });
    }
    NEXT_START_HOOK.get().unwrap_or(super::ffi::standard_ExecutorStart)(query, flags);
}

/// `COPY table TO` as `COPY (SELECT … FROM table) TO`, if the table has a substitute.
pub(super) unsafe fn copy_as_query(statement: *mut pg_sys::PlannedStmt) -> Option<*mut pg_sys::PlannedStmt> {
    let copy = raw_node::cast::<pg_sys::CopyStmt>((*statement).utilityStmt, NodeTag::T_CopyStmt)
        .filter(|copy| !copy.is_from && !copy.relation.is_null())?;
    let table = pg_sys::RangeVarGetRelidExtended(copy.relation, 0, pg_sys::RVROption::RVR_MISSING_OK, None, null_mut());
    let (is_users, table) = (!super::is_builtin(table), table.to_u32());
    (is_users && (handlers().treatment)(table) == Treatment::Substituted).then(|| {
        let columns = crate::names::list(raw_node::strings(copy.attlist).iter().map(|name| text::quoted(name)));
        let sql =
            format!("SELECT {} FROM ONLY {}", if columns.is_empty() { "*" } else { &columns }, relation::name(table));
        let statement = raw_node::copy(statement);
        let copy = &mut *(*statement).utilityStmt.cast::<pg_sys::CopyStmt>();
        (copy.relation, copy.attlist) = (null_mut(), null_mut());
        copy.query = raw_node::each::<pg_sys::RawStmt>(pg_sys::pg_parse_query(text::allocate(&sql)))[0].stmt;
        statement
    })
}
