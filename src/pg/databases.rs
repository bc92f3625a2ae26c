//! The cluster's databases, and keeping our processes out of the way of commands that need one empty.

use super::signals::{is_ours, kill};
use super::{Local, Oid, Snapshot, boundary, check_for_interrupts, raw_node, session};
use pgrx::pg_sys::{self, Node, NodeTag};
use std::ffi::{CStr, c_char, c_int};
use std::time::{Duration, Instant};

/// `datconnlimit` of a database whose drop was interrupted.
const INVALID: i32 = -2;

pub fn current() -> Oid {
    // SAFETY: it reads a global.
    unsafe { pg_sys::MyDatabaseId.to_u32() }
}

/// Those that allow connections. Needs no connection to any of them.
pub fn open_ones() -> Vec<Oid> {
    let snapshot = Snapshot::of_statement();
    let mut found = Vec::new();
    // SAFETY: each row is read before the next is fetched. A `Relation` would look up the column
    // types, which cannot be done outside a database.
    unsafe {
        let catalog = pg_sys::table_open(pg_sys::DatabaseRelationId, pg_sys::AccessShareLock as i32);
        let scan =
            pg_sys::systable_beginscan(catalog, pg_sys::InvalidOid, false, snapshot.raw(), 0, std::ptr::null_mut());
        while let Some(row) = pg_sys::systable_getnext(scan).as_mut() {
            let database = &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_database>(row);
            if database.datallowconn && database.datconnlimit != INVALID {
                found.push(database.oid.to_u32());
            }
        }
        pg_sys::systable_endscan(scan);
        pg_sys::table_close(catalog, pg_sys::AccessShareLock as i32);
    }
    found
}

/// Whether a process that connected now would have to wait, as during a drop or a copy.
pub fn is_held(database: Oid) -> bool {
    let tag = pg_sys::LOCKTAG {
        locktag_field1: 0,
        locktag_field2: pg_sys::DatabaseRelationId.to_u32(),
        locktag_field3: database,
        locktag_field4: 0,
        locktag_type: pg_sys::LockTagType::LOCKTAG_OBJECT as u8,
        locktag_lockmethodid: pg_sys::DEFAULT_LOCKMETHOD as u8,
    };
    // SAFETY: any tag can be locked. It is the lock that a connecting process takes.
    let outcome = unsafe { pg_sys::LockAcquire(&tag, pg_sys::RowExclusiveLock as i32, false, true) };
    outcome == pg_sys::LockAcquireResult::LOCKACQUIRE_NOT_AVAIL
}

/// Whether the transaction, which may be a prepared one, has yet to end.
pub fn is_in_progress(xid: u32) -> bool {
    // SAFETY: it searches the process array.
    unsafe { pg_sys::TransactionIdIsInProgress(xid.into()) }
}

#[derive(Clone, Copy, PartialEq)]
enum Need {
    /// As the template of a new database.
    Copy,
    /// To drop, rename or move it.
    Change,
}

/// The database in which the statement allows no other session.
unsafe fn needed_empty(statement: *mut Node) -> Option<(*const c_char, Need)> {
    // SAFETY: the caller passes a utility statement, and each cast follows its tag.
    unsafe {
        let option = |options, name: &CStr| {
            let mut options = raw_node::each::<pg_sys::DefElem>(options).into_iter();
            options.find(|option| CStr::from_ptr(option.defname) == name && !option.arg.is_null())
        };
        match raw_node::tag(statement) {
            NodeTag::T_DropdbStmt => Some(((*statement.cast::<pg_sys::DropdbStmt>()).dbname, Need::Change)),
            NodeTag::T_CreatedbStmt => {
                let template = option((*statement.cast::<pg_sys::CreatedbStmt>()).options, c"template");
                Some((template.map_or(c"template1".as_ptr(), |name| pg_sys::defGetString(name)), Need::Copy))
            }
            NodeTag::T_AlterDatabaseStmt => {
                let alter = &*statement.cast::<pg_sys::AlterDatabaseStmt>();
                option(alter.options, c"tablespace").map(|_| (alter.dbname.cast_const(), Need::Change))
            }
            NodeTag::T_RenameStmt => {
                let rename = &*statement.cast::<pg_sys::RenameStmt>();
                (rename.renameType == pg_sys::ObjectType::OBJECT_DATABASE).then_some((rename.subname, Need::Change))
            }
            _ => None,
        }
    }
}

/// Whether the server is going to let the current role do it.
fn is_allowed(database: pg_sys::Oid, need: Need) -> bool {
    // SAFETY: the catalog row is read before it is released.
    unsafe {
        let cache = pg_sys::SysCacheIdentifier::DATABASEOID as i32;
        let Some(row) = pg_sys::SearchSysCache1(cache, database.into()).as_mut() else { return false };
        let form = &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_database>(row);
        let (owner, is_template) = (form.datdba.to_u32(), form.datistemplate);
        pg_sys::ReleaseSysCache(row);
        match need {
            Need::Copy => (is_template || session::acts_as(owner)) && may_create_databases(),
            Need::Change => database != pg_sys::MyDatabaseId && session::acts_as(owner),
        }
    }
}

fn may_create_databases() -> bool {
    // SAFETY: the catalog row is read before it is released.
    unsafe {
        let cache = pg_sys::SysCacheIdentifier::AUTHOID as i32;
        let Some(row) = pg_sys::SearchSysCache1(cache, pg_sys::GetUserId().into()).as_mut() else { return false };
        let role = &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_authid>(row);
        let allowed = role.rolsuper || role.rolcreatedb;
        pg_sys::ReleaseSysCache(row);
        allowed
    }
}

/// The ids of our processes that are connected to the database.
fn occupants(database: pg_sys::Oid) -> Vec<c_int> {
    // SAFETY: the process array is never freed. A stale reading is checked against the list of
    // background processes, or corrected by the next call.
    unsafe {
        let all = &*pg_sys::ProcGlobal;
        let processes = (0..all.allProcCount as usize).map(|position| all.allProcs.add(position));
        let connected = processes.filter(|&process| (&raw const (*process).databaseId).read_volatile() == database);
        connected
            .map(|process| (*process).pid)
            .filter(|&pid| pid > 0 && pid != pg_sys::MyProcPid)
            .filter(|&pid| is_ours(pid))
            .collect()
    }
}

/// Takes the lock that the statement is about to, which keeps new processes out, and stops ours.
///
/// `DROP DATABASE WITH (FORCE)` would stop them itself, but only for a superuser.
fn vacate(database: pg_sys::Oid, need: Need) {
    let lock = if need == Need::Copy { pg_sys::ShareLock } else { pg_sys::AccessExclusiveLock };
    // SAFETY: any OID can be locked.
    unsafe { pg_sys::LockSharedObject(pg_sys::DatabaseRelationId, database, 0, lock as i32) };
    for pid in occupants(database) {
        kill(pid, pg_sys::SIGTERM as c_int);
    }
    // After as long as the server itself waits, it is left to say what is in the way.
    let limit = Instant::now() + Duration::from_secs(5);
    while !occupants(database).is_empty() && Instant::now() < limit {
        check_for_interrupts();
        std::thread::sleep(Duration::from_millis(2));
    }
}

static ON_EXTENSION_DROP: Local<fn()> = Local::new(|| ());
static NEXT_UTILITY_HOOK: Local<pg_sys::ProcessUtility_hook_type> = Local::new(None);

#[allow(clippy::too_many_arguments)]
unsafe extern "C-unwind" fn utility(
    statement: *mut pg_sys::PlannedStmt,
    text: *const c_char,
    read_only: bool,
    context: pg_sys::ProcessUtilityContext::Type,
    parameters: pg_sys::ParamListInfo,
    environment: *mut pg_sys::QueryEnvironment,
    receiver: *mut pg_sys::DestReceiver,
    completion: *mut pg_sys::QueryCompletion,
) {
    // Unguarded, so that an error passes through as it is.
    unsafe extern "C-unwind" {
        fn standard_ProcessUtility(
            statement: *mut pg_sys::PlannedStmt,
            text: *const c_char,
            read_only: bool,
            context: pg_sys::ProcessUtilityContext::Type,
            parameters: pg_sys::ParamListInfo,
            environment: *mut pg_sys::QueryEnvironment,
            receiver: *mut pg_sys::DestReceiver,
            completion: *mut pg_sys::QueryCompletion,
        );
    }
    // SAFETY: the arguments are the server's, and nothing here needs dropping.
    unsafe {
        boundary(|| {
            let drop = raw_node::cast::<pg_sys::DropStmt>((*statement).utilityStmt, NodeTag::T_DropStmt);
            if drop.is_some_and(|drop| drop.removeType == pg_sys::ObjectType::OBJECT_EXTENSION) {
                ON_EXTENSION_DROP.get()();
            }
            if let Some((name, need)) = needed_empty((*statement).utilityStmt) {
                let database = pg_sys::get_database_oid(name, true);
                if !pg_sys::XactReadOnly && is_allowed(database, need) {
                    vacate(database, need);
                }
            }
        });
        let next = NEXT_UTILITY_HOOK.get().unwrap_or(standard_ProcessUtility);
        next(statement, text, read_only, context, parameters, environment, receiver, completion);
    }
}

/// Called once, as the library is preloaded. `on_extension_drop` runs before any `DROP EXTENSION`,
/// which an extension's own event triggers do not live to see.
pub fn make_way_for_commands(on_extension_drop: fn()) {
    ON_EXTENSION_DROP.set(on_extension_drop);
    // SAFETY: the hook has the server's signature, and a library is never unloaded.
    unsafe {
        NEXT_UTILITY_HOOK.set(pg_sys::ProcessUtility_hook);
        pg_sys::ProcessUtility_hook = Some(utility);
    }
}
