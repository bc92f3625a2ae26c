//! Has the server tell us what is done to tables, even by another extension's code and with no statement.

use super::{Local, Oid, boundary};
use pgrx::pg_sys::{self, ObjectAccessType};
use std::ffi::{c_int, c_void};

/// Each is called in the middle of the work.
#[derive(Clone, Copy)]
pub struct Handlers {
    /// Is given a table, and the parent that it has just gained or lost.
    pub after_inheritance_change: fn(Oid, Oid),
    /// Is given a table whose indexes, triggers and TOAST table have been dropped.
    pub before_drop: fn(Oid),
    pub before_truncation: fn(Oid),
}

static HANDLERS: Local<Option<Handlers>> = Local::new(None);
static NEXT_HOOK: Local<pg_sys::object_access_hook_type> = Local::new(None);

pub fn install(handlers: Handlers) {
    HANDLERS.set(Some(handlers));
    // SAFETY: the hook has the server's signature, and a library is never unloaded.
    NEXT_HOOK.set(unsafe { std::ptr::replace(&raw mut pg_sys::object_access_hook, Some(accessed)) });
}

pub fn is_installed() -> bool {
    HANDLERS.get().is_some()
}

unsafe extern "C-unwind" fn accessed(
    access: ObjectAccessType::Type,
    class: pg_sys::Oid,
    object: pg_sys::Oid,
    column: c_int,
    details: *mut c_void,
) {
    let Some(handlers) = HANDLERS.get() else { return };
    let (oid, is_relation) = (object.to_u32(), class == pg_sys::RelationRelationId && column == 0);
    // SAFETY: the arguments are the server's, the details have the type that goes with the kind of access, and
    // nothing here needs dropping.
    unsafe {
        if let Some(next) = NEXT_HOOK.get() {
            next(access, class, object, column, details);
        }
        match access {
            ObjectAccessType::OAT_POST_ALTER if class.to_u32() == INHERITS => {
                let parent = (*details.cast::<pg_sys::ObjectAccessPostAlter>()).auxiliary_id.to_u32();
                boundary(|| (handlers.after_inheritance_change)(oid, parent));
            }
            ObjectAccessType::OAT_DROP if is_relation => boundary(|| {
                if is_shared_table(object) {
                    (handlers.before_drop)(oid);
                }
            }),
            ObjectAccessType::OAT_TRUNCATE => boundary(|| (handlers.before_truncation)(oid)),
            _ => {}
        }
    }
}

/// The OID of `pg_inherits`.
const INHERITS: Oid = 2611;

/// Temporary tables are also dropped as a session ends.
fn is_shared_table(relation: pg_sys::Oid) -> bool {
    super::relation::kind(relation.to_u32()) == pg_sys::RELKIND_RELATION
        // SAFETY: a lookup in the catalog cache, of a relation that exists.
        && unsafe { pg_sys::get_rel_persistence(relation) } as u8 != pg_sys::RELPERSISTENCE_TEMP
}
