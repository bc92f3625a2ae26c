//! Looks at utility statements before and after the server runs them.

#![allow(unsafe_op_in_unsafe_fn)]

use super::{Local, Oid, boundary, catch, raw_node, substitute};
use crate::error::Error;
use pgrx::pg_sys::{self, Node, NodeTag, ObjectType};
use std::ffi::c_char;

/// What to do around the statements that concern us.
#[derive(Clone, Copy)]
pub struct Handlers {
    /// Is given each relation that DROP TABLE or DROP VIEW names, before any lock or check of rights.
    pub before_drop: fn(Oid),
    /// Is given the relation of a CREATE TRIGGER, even if event triggers are off.
    pub after_new_trigger: fn(Oid),
    /// Is called before a column's type is changed, and gives what rewords the error if that fails.
    pub before_retype: fn() -> Box<dyn FnOnce(Error) -> Error>,
    /// If so, that is turned off while ALTER TABLE runs, which checks new constraints with queries.
    pub reads_fresh: fn() -> bool,
}

static HANDLERS: Local<Option<Handlers>> = Local::new(None);
static NEXT_HOOK: Local<pg_sys::ProcessUtility_hook_type> = Local::new(None);

pub fn install(handlers: Handlers) {
    HANDLERS.set(Some(handlers));
    // SAFETY: the hook has the server's signature, and a library is never unloaded.
    NEXT_HOOK.set(unsafe { std::ptr::replace(&raw mut pg_sys::ProcessUtility_hook, Some(utility)) });
}

fn handlers() -> Handlers {
    HANDLERS.get().expect("they are set before the hook")
}

/// Zero if there is no such relation.
unsafe fn find(name: *mut pg_sys::RangeVar) -> Oid {
    pg_sys::RangeVarGetRelidExtended(name, 0, pg_sys::RVROption::RVR_MISSING_OK, None, std::ptr::null_mut()).to_u32()
}

unsafe fn before_drop(statement: &pg_sys::DropStmt) {
    if matches!(statement.removeType, ObjectType::OBJECT_TABLE | ObjectType::OBJECT_VIEW) && !pg_sys::XactReadOnly {
        let names = raw_node::items::<pg_sys::List>(statement.objects).into_iter();
        names.for_each(|name| (handlers().before_drop)(find(pg_sys::makeRangeVarFromNameList(name))));
    }
}

unsafe fn retypes_column(statement: *mut Node) -> bool {
    raw_node::cast::<pg_sys::AlterTableStmt>(statement, NodeTag::T_AlterTableStmt).is_some_and(|alter| {
        let commands = raw_node::each::<pg_sys::AlterTableCmd>(alter.cmds);
        commands.iter().any(|command| command.subtype == pg_sys::AlterTableType::AT_AlterColumnType)
    })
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
    // Unguarded, so that other statements' errors pass through untouched. Nothing here needs dropping.
    let next = NEXT_HOOK.get().unwrap_or(super::ffi::standard_ProcessUtility);
    let run = |statement| next(statement, sql, is_read_only, context, parameters, environment, destination, completion);
    let command = (*statement).utilityStmt;
    match raw_node::tag(command) {
        NodeTag::T_CopyStmt => run(boundary(|| substitute::copy_as_query(statement)).unwrap_or(statement)),
        NodeTag::T_DropStmt => {
            boundary(|| before_drop(&*command.cast()));
            run(statement);
        }
        NodeTag::T_CreateTrigStmt => {
            run(statement);
            boundary(|| (handlers().after_new_trigger)(find((*command.cast::<pg_sys::CreateTrigStmt>()).relation)));
        }
        NodeTag::T_AlterTableStmt if boundary(|| retypes_column(command)) => boundary(|| {
            let reword = (handlers().before_retype)();
            if let Err(error) = catch(|| pg_sys::ffi::pg_guard_ffi_boundary(|| run(statement))) {
                reword(error).raise();
            }
        }),
        NodeTag::T_AlterTableStmt if (handlers().reads_fresh)() => boundary(|| {
            let off = [("pg_trickle.fresh_reads", "off")];
            super::session::with_settings(off, || pg_sys::ffi::pg_guard_ffi_boundary(|| run(statement)))
        }),
        _ => run(statement),
    }
}
