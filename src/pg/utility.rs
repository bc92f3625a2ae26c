//! Looks at utility statements before and after the server runs them.

#![allow(unsafe_op_in_unsafe_fn)]

use super::{Local, Oid, boundary, raw_node, session, substitute, text};
use pgrx::pg_sys::{self, NodeTag, ObjectType};
use std::ffi::c_char;

/// How rows leave a table without being deleted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Departure {
    Drop,
    Detach { parent: Oid, is_concurrent: bool },
    Truncate,
}

type AroundView = fn(&str, &str, &mut dyn FnMut());

/// What to do around the statements that concern us. No lock has been taken for them, and no right checked.
#[derive(Clone, Copy)]
pub struct Handlers {
    /// Is given the relations and the schemas that a DROP names, and whether it cascades.
    pub before_drop: fn(&[Oid], &[Oid], bool),
    /// Is given the tables, each with whether its partitions or children go too.
    pub before_departure: fn(&[(Oid, bool)], Departure),
    /// Is given the relation of a CREATE TRIGGER, even if event triggers are off.
    pub after_new_trigger: fn(Oid),
    /// Is given the table and the columns whose types change, and has to run the statement.
    pub around_retyping: fn(Oid, &[String], &mut dyn FnMut()),
    /// Is called after each ALTER TABLE.
    pub after_alter: Option<fn()>,
    /// Is given the schema, if the statement names one, and the name of a view, and has to run its CREATE VIEW.
    pub around_new_view: Option<AroundView>,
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
    let cascades = statement.behavior == pg_sys::DropBehavior::DROP_CASCADE;
    match statement.removeType {
        ObjectType::OBJECT_TABLE
        | ObjectType::OBJECT_VIEW
        | ObjectType::OBJECT_MATVIEW
        | ObjectType::OBJECT_FOREIGN_TABLE => {
            let names = raw_node::items::<pg_sys::List>(statement.objects).into_iter();
            let relations: Vec<_> =
                names.map(|name| find(pg_sys::makeRangeVarFromNameList(name))).filter(|oid| *oid != 0).collect();
            (handlers().before_drop)(&relations, &[], cascades);
            (handlers().before_departure)(&Vec::from_iter(relations.iter().map(|oid| (*oid, true))), Departure::Drop);
        }
        ObjectType::OBJECT_SCHEMA => {
            let names = raw_node::strings(statement.objects).into_iter();
            (handlers().before_drop)(
                &[],
                &Vec::from_iter(names.map(|name| pg_sys::get_namespace_oid(text::allocate(&name), true).to_u32())),
                cascades,
            );
        }
        _ => {}
    }
}

unsafe fn before_truncate(statement: &pg_sys::TruncateStmt) {
    let tables =
        raw_node::items::<pg_sys::RangeVar>(statement.relations).into_iter().map(|name| (find(name), (*name).inh));
    (handlers().before_departure)(&Vec::from_iter(tables.filter(|(oid, _)| *oid != 0)), Departure::Truncate);
}

/// Returns the columns whose types the statement changes.
unsafe fn before_alter(statement: &pg_sys::AlterTableStmt) -> Vec<String> {
    use pg_sys::AlterTableType::{AT_AlterColumnType, AT_DetachPartition};
    let commands = raw_node::each::<pg_sys::AlterTableCmd>(statement.cmds);
    for command in commands.iter().filter(|command| command.subtype == AT_DetachPartition) {
        let detach = &*command.def.cast::<pg_sys::PartitionCmd>();
        let how = Departure::Detach { parent: find(statement.relation), is_concurrent: detach.concurrent };
        (handlers().before_departure)(&[(find(detach.name), true)], how);
    }
    commands
        .iter()
        .filter(|command| command.subtype == AT_AlterColumnType)
        .map(|command| text::string(command.name))
        .collect()
}

/// Returns `false` if it has left the statement to be run.
unsafe fn alter(statement: &pg_sys::AlterTableStmt, run: impl Fn() + Copy) -> bool {
    // A concurrent detach commits, which it cannot do under settings of ours. It checks no constraint.
    let is_detach = raw_node::each::<pg_sys::AlterTableCmd>(statement.cmds)
        .iter()
        .any(|command| command.subtype == pg_sys::AlterTableType::AT_DetachPartition);
    let (retyped, reads_fresh) = (before_alter(statement), !is_detach && (handlers().reads_fresh)());
    let settings = reads_fresh.then_some(("pg_trickle.fresh_reads", "off"));
    let mut run = || session::with_settings(settings, || pg_sys::ffi::pg_guard_ffi_boundary(run));
    match &retyped[..] {
        [] => reads_fresh.then(run).is_some(),
        columns => ((handlers().around_retyping)(find(statement.relation), columns, &mut run), true).1,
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
    // Unguarded, so that other statements' errors pass through untouched. Nothing here needs dropping.
    let next = NEXT_HOOK.get().unwrap_or(super::ffi::standard_ProcessUtility);
    let run = |statement| next(statement, sql, is_read_only, context, parameters, environment, destination, completion);
    let command = (*statement).utilityStmt;
    match raw_node::tag(command) {
        NodeTag::T_CopyStmt => run(boundary(|| substitute::copy_as_query(statement)).unwrap_or(statement)),
        _ if pg_sys::XactReadOnly => run(statement),
        NodeTag::T_TruncateStmt => {
            boundary(|| before_truncate(&*command.cast()));
            run(statement);
        }
        NodeTag::T_DropStmt => {
            boundary(|| before_drop(&*command.cast()));
            run(statement);
        }
        NodeTag::T_CreateTrigStmt => {
            run(statement);
            boundary(|| (handlers().after_new_trigger)(find((*command.cast::<pg_sys::CreateTrigStmt>()).relation)));
        }
        NodeTag::T_ViewStmt if let Some(around) = handlers().around_new_view => boundary(|| {
            let view = &*(*command.cast::<pg_sys::ViewStmt>()).view;
            let mut run = || pg_sys::ffi::pg_guard_ffi_boundary(|| run(statement));
            around(&text::string(view.schemaname), &text::string(view.relname), &mut run)
        }),
        NodeTag::T_AlterTableStmt => {
            if !boundary(|| alter(&*command.cast(), || run(statement))) {
                run(statement);
            }
            boundary(|| handlers().after_alter.map(|after| after()));
        }
        _ => run(statement),
    }
}
