//! Runs SQL through the Server Programming Interface.

use super::datum::{self, DatumLayout};
use super::{Local, Oid, Snapshot, Transient, boundary, catch, raw_node, text};
use crate::batch::{Row, Value};
use crate::error::{Error, SqlState};
use pgrx::pg_sys;
use std::ptr::null_mut;

fn connected<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the connection is closed again, here or by the abort.
    unsafe {
        pg_sys::SPI_connect();
        let result = work();
        pg_sys::SPI_finish();
        result
    }
}

fn check(status: i32) {
    assert!(status >= 0, "SPI failed with status {status}");
}

/// The error of a statement of ours, without the line of context that quotes the statement. What
/// context is left comes from users' functions.
fn without_statement(mut error: Error, sql: &str) -> Error {
    error.context = error.context.and_then(|context| match context.rfind(sql) {
        Some(quoted) => context[..quoted].rfind('\n').map(|end| context[..end].into()),
        None => Some(context),
    });
    error
}

fn running<T>(sql: &str, work: impl FnOnce() -> T) -> T {
    catch(|| super::session::in_surroundings(|| connected(work)))
        .unwrap_or_else(|error| without_statement(error, sql).raise())
}

/// An error of analysis or planning is our mistake, unless rights or a user's function caused it.
fn malformed(error: Error, sql: &str) -> Error {
    let is_ours = matches!(error.state.class(), b"0A" | b"42")
        && error.state != SqlState::INSUFFICIENT_PRIVILEGE
        && error.context.is_none();
    match is_ours {
        true => Error::new(SqlState::INTERNAL, format!("malformed statement: {error}")).detail(sql),
        false => error,
    }
}

/// Runs commands as the current role.
pub fn execute(sql: &str) {
    // SAFETY: the text is NUL-terminated.
    running(sql, || check(unsafe { pg_sys::SPI_execute(text::allocate(sql), false, 0) }));
}

/// The first column of a query of the system catalogs, which holds OIDs.
pub fn oids(sql: &str) -> Vec<Oid> {
    select(sql).iter().filter_map(|row| row[0].word()).map(|oid| oid as Oid).collect()
}

/// The rows of a query of the system catalogs, as they are now.
pub fn select(sql: &str) -> Vec<Row> {
    Snapshot::latest().activate(|| select_under_active_snapshot(sql))
}

pub fn select_under_active_snapshot(sql: &str) -> Vec<Row> {
    let mut rows = Vec::new();
    super::session::with_safe_path(|| {
        Statement::prepare(sql, &[], Options::default())
            .run(&[], &mut |row| rows.push(row.iter().map(Value::owned).collect()));
    });
    rows
}

/// Rows that a statement reads by name.
pub struct Named<'a> {
    pub name: &'a str,
    pub rows: u64,
    pub contents: &'a Transient,
}

fn register(relations: &[Named]) {
    for named in relations {
        // SAFETY: the entry lasts as long as the connection, during which the rows are borrowed.
        unsafe {
            let entry = &mut *pg_sys::palloc0(size_of::<pg_sys::EphemeralNamedRelationData>())
                .cast::<pg_sys::EphemeralNamedRelationData>();
            entry.md.name = text::allocate(named.name);
            entry.md.tupdesc = named.contents.desc;
            entry.md.enrtuples = named.rows as f64;
            entry.reldata = named.contents.store.cast();
            check(pg_sys::SPI_register_relation(entry));
        }
    }
}

/// How a statement is prepared.
#[derive(Clone, Copy, Default)]
pub struct Options {
    /// The current role needs no privilege on the tables that the statement itself names. Those
    /// read by its functions and views are checked as ever.
    pub trusted: bool,
    pub parallel: bool,
}

/// A prepared statement, which outlives the transaction.
pub struct Statement {
    plan: pg_sys::SPIPlanPtr,
    sql: String,
    /// The named relations that it reads, if it is trusted.
    pub reads: Vec<String>,
}

/// The named relations of the latest trusted statement. Its address marks a parse as trusted.
static TRUSTED: Local<Vec<String>> = Local::new(Vec::new());

unsafe extern "C-unwind" fn mark_trusted(state: *mut pg_sys::ParseState, _: *mut std::ffi::c_void) {
    // SAFETY: the server passes a parse state, whose hook state nothing else uses.
    unsafe { (*state).p_ref_hook_state = (&raw const TRUSTED).cast_mut().cast() }
}

/// The OID of the role that made the cluster, to which no policy applies.
const BOOTSTRAP_SUPERUSER: u32 = 10;

/// Called after each parse analysis, which a plan repeats when it is invalidated.
pub(super) unsafe fn after_analysis(state: *mut pg_sys::ParseState, query: *mut pg_sys::Query) {
    // SAFETY: the server passes a parse state and its query.
    unsafe {
        if !std::ptr::eq((*state).p_ref_hook_state.cast_const().cast(), &TRUSTED) {
            return;
        }
        for query in raw_node::queries(query.cast()) {
            for entry in raw_node::range_table(query) {
                if entry.rtekind == pg_sys::RTEKind::RTE_NAMEDTUPLESTORE {
                    TRUSTED.with(|names| names.push(text::string(entry.enrname)));
                } else if entry.rtekind == pg_sys::RTEKind::RTE_RELATION {
                    // The plan has applied its policies, and must still find the rows that they now hide.
                    let has_policies =
                        super::relation::applies_policies(entry.relid.to_u32(), pg_sys::GetUserId().to_u32());
                    let permissions = raw_node::permissions(query, entry);
                    permissions.requiredPerms = 0;
                    if has_policies {
                        permissions.checkAsUser = BOOTSTRAP_SUPERUSER.into();
                    }
                }
            }
        }
    }
}

/// Hands each row of a query to a closure.
#[repr(C)]
pub(super) struct Receiver<'a> {
    base: pg_sys::DestReceiver,
    layouts: Vec<DatumLayout>,
    /// Empty between rows.
    row: Vec<Value<'a>>,
    visit: &'a mut dyn FnMut(&[Value]),
}

unsafe extern "C-unwind" fn start(this: *mut pg_sys::DestReceiver, _: i32, desc: pg_sys::TupleDesc) {
    // SAFETY: the server passes the receiver that it was given.
    unsafe { boundary(|| (*this.cast::<Receiver>()).layouts = DatumLayout::all(desc)) }
}

unsafe extern "C-unwind" fn receive(slot: *mut pg_sys::TupleTableSlot, this: *mut pg_sys::DestReceiver) -> bool {
    // SAFETY: as in `start`. The values are gone before the slot changes.
    unsafe {
        boundary(|| {
            let this = &mut *this.cast::<Receiver>();
            datum::deform(slot, this.layouts.len());
            this.row.extend(this.layouts.iter().enumerate().map(|(n, layout)| datum::attribute(slot, n, *layout)));
            (this.visit)(&this.row);
            this.row.clear();
            true
        })
    }
}

unsafe extern "C-unwind" fn finish(_: *mut pg_sys::DestReceiver) {}

impl<'a> Receiver<'a> {
    pub(super) fn new(visit: &'a mut dyn FnMut(&[Value])) -> Self {
        let base = pg_sys::DestReceiver {
            receiveSlot: Some(receive),
            rStartup: Some(start),
            rShutdown: Some(finish),
            rDestroy: Some(finish),
            mydest: pg_sys::CommandDest::DestTuplestore,
        };
        Self { base, layouts: Vec::new(), row: Vec::new(), visit }
    }
}

/// # Safety
/// `params` is null or valid.
pub(super) unsafe fn run_with_parameters(sql: &str, params: pg_sys::ParamListInfo, visit: &mut dyn FnMut(&[Value])) {
    let mut receiver = Receiver::new(visit);
    let options =
        pg_sys::SPIExecuteOptions { params, read_only: true, dest: (&raw mut receiver).cast(), ..Default::default() };
    // SAFETY: see above, and the receiver outlives the call.
    connected(|| check(unsafe { pg_sys::SPI_execute_extended(text::allocate(sql), &options) }));
}

impl Statement {
    /// Plans it too, under the current settings.
    pub fn prepare(sql: &str, relations: &[Named], options: Options) -> Self {
        let options = pg_sys::SPIPrepareOptions {
            parserSetup: options.trusted.then_some(mark_trusted),
            cursorOptions: if options.parallel { pg_sys::CURSOR_OPT_PARALLEL_OK as i32 } else { 0 },
            ..Default::default()
        };
        // SAFETY: the text is NUL-terminated, and the plan is kept until it is dropped.
        let analyse = || unsafe {
            register(relations);
            TRUSTED.with(Vec::clear);
            let plan = pg_sys::SPI_prepare_extended(text::allocate(sql), &options);
            check(pg_sys::SPI_keepplan(plan));
            Self { plan, sql: sql.into(), reads: TRUSTED.with(std::mem::take) }
        };
        let prepared = catch(|| {
            let statement = running(sql, analyse);
            statement.estimate(relations);
            statement
        });
        prepared.unwrap_or_else(|error| malformed(error, sql).raise())
    }

    /// Runs a query under the active snapshot. A named relation must have the types that it had
    /// when the statement was prepared.
    pub fn run(&self, relations: &[Named], visit: &mut dyn FnMut(&[Value])) {
        let mut receiver = Receiver::new(visit);
        let options =
            pg_sys::SPIExecuteOptions { read_only: true, dest: (&raw mut receiver).cast(), ..Default::default() };
        running(&self.sql, || {
            register(relations);
            // SAFETY: the receiver outlives the call.
            check(unsafe { pg_sys::SPI_execute_plan_extended(self.plan, &options) });
        });
    }

    /// Runs a statement that writes, and its triggers.
    pub fn modify(&self, relations: &[Named], snapshot: &Snapshot) {
        running(&self.sql, || {
            register(relations);
            // SAFETY: the statement has no parameters.
            check(unsafe {
                pg_sys::SPI_execute_snapshot(
                    self.plan,
                    null_mut(),
                    std::ptr::null(),
                    snapshot.raw(),
                    null_mut(),
                    false,
                    true,
                    0,
                )
            });
        });
    }

    /// The planner's estimates of the rows and the cost of a query. Plans it again if need be.
    pub fn estimate(&self, relations: &[Named]) -> (f64, f64) {
        // SAFETY: a query has one planned statement, which is read before the plan is released.
        running(&self.sql, || unsafe {
            register(relations);
            let cached = pg_sys::SPI_plan_get_cached_plan(self.plan);
            let top = *(*raw_node::items::<pg_sys::PlannedStmt>((*cached).stmt_list)[0]).planTree;
            pg_sys::ReleaseCachedPlan(cached, pg_sys::CurrentResourceOwner);
            (top.plan_rows, top.total_cost)
        })
    }
}

impl Drop for Statement {
    fn drop(&mut self) {
        // The plan belongs to no transaction, so it is freed after an error too. That raises none.
        // SAFETY: the plan was kept, and an execution would borrow it.
        unsafe { pg_sys::SPI_freeplan(self.plan) };
    }
}
