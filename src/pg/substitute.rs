//! Has queries read rows that we supply in the place of a table's own.
//!
//! A custom scan replaces every way of scanning the table, so its grants and policies apply as
//! ever, and so it also reaches views and inlined functions. COPY is turned into a query.

#![allow(unsafe_op_in_unsafe_fn)]

use super::lock::Lock;
use super::{Local, Oid, Relation, Snapshot, Transient, boundary, raw_node, relation, text};
use crate::batch::Value;
use crate::error::{Error, SqlState};
use pgrx::pg_sys::{self, CustomScanState, NodeTag, ScanState, TupleTableSlot};
use std::collections::BTreeSet;
use std::ffi::{c_char, c_int};
use std::ptr::null_mut;

/// Gives the table's rows, under the active snapshot.
type Supplier = fn(Oid, &mut dyn FnMut(&[Value]));

struct State {
    /// The tables to substitute for, until the transaction ends.
    tables: BTreeSet<Oid>,
    /// The tables that a cached plan may be scanning as they are stored. `None` for any.
    planned: Option<BTreeSet<Oid>>,
    /// A cached plan may have a substitute in it.
    has_substituted: bool,
}

static STATE: Local<State> = Local::new(State { tables: BTreeSet::new(), planned: None, has_substituted: false });
static IS_SUSPENDED: Local<bool> = Local::new(false);
static SUPPLIER: Local<Supplier> = Local::new(|_, _| ());
static NEXT_START_HOOK: Local<pg_sys::ExecutorStart_hook_type> = Local::new(None);
static NEXT_PATH_HOOK: Local<pg_sys::set_rel_pathlist_hook_type> = Local::new(None);
static NEXT_RELATION_HOOK: Local<pg_sys::get_relation_info_hook_type> = Local::new(None);

pub fn install(supplier: Supplier) {
    SUPPLIER.set(supplier);
    STATE.with(|state| state.planned = super::hooks::is_preloading().then(BTreeSet::new));
    // SAFETY: the hooks have the server's signatures, and a library is never unloaded.
    unsafe {
        NEXT_START_HOOK.set(std::ptr::replace(&raw mut pg_sys::ExecutorStart_hook, Some(without_workers)));
        NEXT_PATH_HOOK.set(std::ptr::replace(&raw mut pg_sys::set_rel_pathlist_hook, Some(paths)));
        NEXT_RELATION_HOOK.set(std::ptr::replace(&raw mut pg_sys::get_relation_info_hook, Some(mark_by_copy)));
    }
}

/// Substitutes for these tables from now on, and for no other.
pub fn begin(tables: BTreeSet<Oid>) {
    let must_replan = STATE.with(|state| {
        let must_replan = state.planned.as_ref().is_none_or(|planned| !planned.is_disjoint(&tables));
        state.tables = tables;
        if must_replan {
            state.planned = Some(BTreeSet::new());
        }
        must_replan
    });
    if must_replan {
        // SAFETY: it only marks plans.
        unsafe { pg_sys::ResetPlanCache() }
    }
}

pub fn end() {
    if STATE.with(|state| (state.tables.clear(), std::mem::take(&mut state.has_substituted)).1) {
        // SAFETY: it only marks plans, and raises no error.
        unsafe { pg_sys::ResetPlanCache() }
    }
}

/// Plans made within `work` read tables as they are stored.
pub fn suspended<T>(work: impl FnOnce() -> T) -> T {
    IS_SUSPENDED.during(true, work)
}

fn applies(table: Oid) -> bool {
    !IS_SUSPENDED.get() && STATE.with(|state| state.tables.contains(&table))
}

/// A parallel worker knows of no substitute, and a function that it calls could read the table. So
/// the leader does all the work, as it does when no worker can be had.
unsafe extern "C-unwind" fn without_workers(query: *mut pg_sys::QueryDesc, flags: c_int) {
    let plan = (*query).plannedstmt;
    if (*plan).parallelModeNeeded && !IS_SUSPENDED.get() && STATE.with(|state| !state.tables.is_empty()) {
        (*query).plannedstmt = boundary(|| {
            let serial = raw_node::make::<pg_sys::PlannedStmt>(NodeTag::T_PlannedStmt);
            *serial = pg_sys::PlannedStmt { parallelModeNeeded: false, ..*plan };
            serial
        });
    }
    NEXT_START_HOOK.get().unwrap_or(super::ffi::standard_ExecutorStart)(query, flags);
}

/// A statement that changes or locks another table notes the address of each row that it joins, to
/// find it again after a concurrent update. Our rows have none, so it has to keep a copy.
unsafe extern "C-unwind" fn mark_by_copy(
    root: *mut pg_sys::PlannerInfo,
    table: pg_sys::Oid,
    is_parent: bool,
    rel: *mut pg_sys::RelOptInfo,
) {
    use pg_sys::RowMarkType::{ROW_MARK_COPY, ROW_MARK_REFERENCE};
    if let Some(next) = NEXT_RELATION_HOOK.get() {
        next(root, table, is_parent, rel);
    }
    if (*root).rowMarks.is_null() || !applies(table.to_u32()) {
        return;
    }
    boundary(|| {
        let marks = raw_node::each::<pg_sys::PlanRowMark>((*root).rowMarks).into_iter();
        for mark in marks.filter(|mark| mark.rti == (*rel).relid && mark.markType == ROW_MARK_REFERENCE) {
            let address = Some(format!("ctid{}", mark.rowmarkId));
            let targets = raw_node::each::<pg_sys::TargetEntry>((*root).processed_tlist).into_iter();
            for target in targets.filter(|target| target.resjunk && text::optional(target.resname) == address) {
                let entry = raw_node::range_entry((*root).parse, mark.rti as i32);
                target.expr = pg_sys::makeWholeRowVar(entry, mark.rti as _, 0, false).cast();
                target.resname = text::allocate(&format!("wholerow{}", mark.rowmarkId));
                (mark.markType, mark.allMarkTypes) = (ROW_MARK_COPY, 1 << ROW_MARK_COPY);
            }
        }
    });
}

/// Whether the entry is in SQL of our own, which asks for no rights.
unsafe fn is_trusted(query: *mut pg_sys::Query, entry: &mut pg_sys::RangeTblEntry) -> bool {
    #[cfg(not(feature = "pg15"))]
    if entry.perminfoindex == 0 {
        return true;
    }
    raw_node::permissions(query, entry).requiredPerms == 0
}

unsafe extern "C-unwind" fn paths(
    root: *mut pg_sys::PlannerInfo,
    rel: *mut pg_sys::RelOptInfo,
    index: pg_sys::Index,
    entry: *mut pg_sys::RangeTblEntry,
) {
    if let Some(next) = NEXT_PATH_HOOK.get() {
        next(root, rel, index, entry);
    }
    let table = (*entry).relid.to_u32();
    if (*entry).rtekind != pg_sys::RTEKind::RTE_RELATION || (*(*root).parse).resultRelation == index as i32 {
        return;
    }
    boundary(|| {
        if IS_SUSPENDED.get() && is_trusted((*root).parse, &mut *entry) {
            return;
        }
        if !applies(table) {
            return STATE.with(|state| state.planned.iter_mut().for_each(|planned| _ = planned.insert(table)));
        }
        let rel = &mut *rel;
        let is_system =
            |node, _| raw_node::cast::<pg_sys::Var>(node, NodeTag::T_Var).is_some_and(|var| var.varattno < 0);
        let filters = pg_sys::extract_actual_clauses(rel.baserestrictinfo, false);
        if !(*entry).tablesample.is_null()
            || raw_node::any((*rel.reltarget).exprs.cast(), is_system)
            || raw_node::any(filters.cast(), is_system)
        {
            let message = format!(
                "cannot lock, sample or read system columns of {} after changing its sources",
                relation::name(table)
            );
            Error::new(SqlState::FEATURE_NOT_SUPPORTED, message)
                .detail("Its rows are stored only when the transaction commits.")
                .raise();
        }
        STATE.with(|state| state.has_substituted = true);
        let custom = raw_node::make::<pg_sys::CustomPath>(NodeTag::T_CustomPath);
        custom.methods = &PATH_METHODS.0;
        let path = &mut custom.path;
        (path.pathtype, path.parent, path.pathtarget) = (NodeTag::T_CustomScan, &raw mut *rel, rel.reltarget);
        path.param_info = pg_sys::get_baserel_parampathinfo(root, rel, rel.lateral_relids);
        (path.rows, path.total_cost) = (rel.rows, rel.tuples.max(1.0) * pg_sys::DEFAULT_CPU_TUPLE_COST);
        (rel.pathlist, rel.partial_pathlist, rel.consider_parallel) =
            (raw_node::list([std::ptr::from_mut(path)]), null_mut(), false);
    });
}

/// Tables of functions, which are never written.
struct Methods<T>(T);

// SAFETY: see above.
unsafe impl<T> Sync for Methods<T> {}

const NAME: *const c_char = c"StreamTableQuery".as_ptr();

static PATH_METHODS: Methods<pg_sys::CustomPathMethods> = Methods(pg_sys::CustomPathMethods {
    CustomName: NAME,
    PlanCustomPath: Some(plan),
    ReparameterizeCustomPathByChild: None,
});
static SCAN_METHODS: Methods<pg_sys::CustomScanMethods> =
    Methods(pg_sys::CustomScanMethods { CustomName: NAME, CreateCustomScanState: Some(create) });
static EXEC_METHODS: Methods<pg_sys::CustomExecMethods> = Methods(pg_sys::CustomExecMethods {
    CustomName: NAME,
    BeginCustomScan: Some(start),
    ExecCustomScan: Some(execute),
    EndCustomScan: Some(finish),
    ReScanCustomScan: Some(rewind),
    // SAFETY: the rest are optional functions.
    ..unsafe { std::mem::zeroed() }
});

unsafe extern "C-unwind" fn plan(
    _: *mut pg_sys::PlannerInfo,
    rel: *mut pg_sys::RelOptInfo,
    _: *mut pg_sys::CustomPath,
    targets: *mut pg_sys::List,
    clauses: *mut pg_sys::List,
    _: *mut pg_sys::List,
) -> *mut pg_sys::Plan {
    boundary(|| {
        let custom = raw_node::make::<pg_sys::CustomScan>(NodeTag::T_CustomScan);
        (custom.methods, custom.scan.scanrelid) = (&SCAN_METHODS.0, (*rel).relid);
        (custom.scan.plan.targetlist, custom.scan.plan.qual) =
            (targets, pg_sys::extract_actual_clauses(clauses, false));
        &raw mut custom.scan.plan
    })
}

#[repr(C)]
struct Scan {
    base: CustomScanState,
    /// Null until the first row is asked for.
    rows: *mut pg_sys::Tuplestorestate,
    slot: *mut TupleTableSlot,
}

unsafe extern "C-unwind" fn create(_: *mut pg_sys::CustomScan) -> *mut pg_sys::Node {
    boundary(|| {
        let scan = raw_node::make::<Scan>(NodeTag::T_CustomScanState);
        scan.base.methods = &EXEC_METHODS.0;
        std::ptr::from_mut(scan).cast()
    })
}

unsafe extern "C-unwind" fn start(this: *mut CustomScanState, state: *mut pg_sys::EState, _: c_int) {
    let desc = (*(*this).ss.ss_currentRelation).rd_att;
    (*this.cast::<Scan>()).slot =
        boundary(|| pg_sys::ExecInitExtraTupleSlot(state, desc, &raw const pg_sys::TTSOpsMinimalTuple));
}

unsafe extern "C-unwind" fn execute(this: *mut CustomScanState) -> *mut TupleTableSlot {
    unsafe extern "C-unwind" fn recheck(_: *mut ScanState, _: *mut TupleTableSlot) -> bool {
        true
    }
    boundary(|| pg_sys::ExecScan(&raw mut (*this).ss, Some(next), Some(recheck)))
}

unsafe extern "C-unwind" fn next(this: *mut ScanState) -> *mut TupleTableSlot {
    boundary(|| {
        let scan = &mut *this.cast::<Scan>();
        if scan.rows.is_null() {
            let table = Relation::open((*scan.base.ss.ss_currentRelation).rd_id.to_u32(), Lock::AccessShare);
            let state = &*scan.base.ss.ps.state;
            let mut rows = Transient::for_rows_of(&table, state.es_query_cxt);
            let mut add = |row: &[Value]| {
                let value =
                    |position| table.live.binary_search(&position).map_or(Value::Null, |column| row[column].borrowed());
                rows.push((0..table.layouts.len()).map(value));
            };
            Snapshot::copy(state.es_snapshot).activate(|| SUPPLIER.get()(table.oid(), &mut add));
            scan.rows = rows.into_store();
        }
        // The scan's expressions were compiled for a virtual slot.
        let (slot, methods) = (scan.base.ss.ss_ScanTupleSlot, &*(*scan.base.ss.ss_ScanTupleSlot).tts_ops);
        let (found, clear, copy) =
            (pg_sys::tuplestore_gettupleslot(scan.rows, true, false, scan.slot), methods.clear, methods.copyslot);
        let (clear, copy) = (clear.expect("a slot can be cleared"), copy.expect("a slot can be copied to"));
        pg_sys::ffi::pg_guard_ffi_boundary(|| if found { copy(slot, scan.slot) } else { clear(slot) });
        slot
    })
}

unsafe extern "C-unwind" fn rewind(this: *mut CustomScanState) {
    let rows = (*this.cast::<Scan>()).rows;
    boundary(|| (!rows.is_null()).then(|| pg_sys::tuplestore_rescan(rows)));
}

unsafe extern "C-unwind" fn finish(this: *mut CustomScanState) {
    let rows = (*this.cast::<Scan>()).rows;
    boundary(|| (!rows.is_null()).then(|| pg_sys::tuplestore_end(rows)));
}

/// `COPY table TO` as `COPY (SELECT … FROM table) TO`, if the table has a substitute.
pub(super) unsafe fn copy_as_query(statement: *mut pg_sys::PlannedStmt) -> Option<*mut pg_sys::PlannedStmt> {
    let copy = raw_node::cast::<pg_sys::CopyStmt>((*statement).utilityStmt, NodeTag::T_CopyStmt)
        .filter(|copy| STATE.with(|state| !state.tables.is_empty()) && !copy.is_from && !copy.relation.is_null())?;
    let table = pg_sys::RangeVarGetRelidExtended(copy.relation, 0, pg_sys::RVROption::RVR_MISSING_OK, None, null_mut())
        .to_u32();
    applies(table).then(|| {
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
