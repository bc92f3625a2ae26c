//! The extension's own objects, and the dependencies that hold a stream table's parts together.
//!
//! Where the extension is not installed, any role can give its objects our names. So a name is
//! never enough: what it finds must also be a member of the extension.

use super::{Local, Oid, hooks, relation, transaction};
use crate::names::INTERNAL;
use pgrx::pg_sys::{self, DependencyType};
use std::collections::BTreeSet;
use std::ffi::CStr;

const NAME: &CStr = c"pg_trickle";

fn oid(extension: &CStr) -> pg_sys::Oid {
    // SAFETY: the name is NUL-terminated.
    unsafe { pg_sys::get_extension_oid(extension.as_ptr(), true) }
}

fn has_member(extension: &CStr, class: pg_sys::Oid, object: Oid) -> bool {
    // SAFETY: it searches pg_depend.
    let owner = unsafe { pg_sys::getExtensionOfObject(class, object.into()) };
    owner != pg_sys::InvalidOid && owner == oid(extension)
}

/// Whether the function is ours.
pub fn has_function(function: Oid) -> bool {
    is_function_of(NAME, function)
}

pub fn is_function_of(extension: &CStr, function: Oid) -> bool {
    has_member(extension, pg_sys::ProcedureRelationId, function)
}

pub fn is_relation_of(extension: &CStr, relation: Oid) -> bool {
    has_member(extension, pg_sys::RelationRelationId, relation)
}

/// The extension's table or sequence of this name.
pub fn relation(name: &str) -> Option<Oid> {
    static MEMBERS: Local<BTreeSet<Oid>> = Local::new(BTreeSet::new());
    let found = relation::find(INTERNAL, name)?;
    let is_known = MEMBERS.with(|members| {
        match hooks::MEMBERS.take() {
            Some(changed) => changed.iter().for_each(|relation| _ = members.remove(relation)),
            None => members.clear(),
        }
        members.contains(&found)
    });
    if !is_known {
        is_relation_of(NAME, found).then(|| MEMBERS.with(|members| members.insert(found)))?;
    }
    Some(found)
}

/// Whether our own script, or pg_upgrade, is making objects.
pub fn is_being_installed() -> bool {
    // SAFETY: it reads globals.
    unsafe { pg_sys::creating_extension && pg_sys::CurrentExtensionObject == oid(NAME) || pg_sys::IsBinaryUpgrade }
}

/// Runs `work` so that what it makes does not become a member of the extension whose script is running.
pub fn outside_script<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: it sets a global, and sets it back. So does the server, if the script fails.
    unsafe {
        let before = std::ptr::replace(&raw mut pg_sys::creating_extension, false);
        let result = work();
        pg_sys::creating_extension = before;
        result
    }
}

fn address(class: pg_sys::Oid, object: pg_sys::Oid) -> pg_sys::ObjectAddress {
    pg_sys::ObjectAddress { classId: class, objectId: object, objectSubId: 0 }
}

/// Makes a stream table's view a part of the table, and has the table go with the extension. The
/// server then drops the two together, and its messages about dependencies name the table.
pub fn tie(view: Oid, table: Oid) {
    untie(view);
    let [view, table] = [view, table].map(|oid| address(pg_sys::RelationRelationId, oid.into()));
    let (extension, normal) = (address(pg_sys::ExtensionRelationId, oid(NAME)), DependencyType::DEPENDENCY_NORMAL);
    // SAFETY: this only changes rows of pg_depend.
    unsafe {
        pg_sys::deleteDependencyRecordsForClass(table.classId, table.objectId, extension.classId, normal as _);
        pg_sys::recordDependencyOn(&table, &extension, normal);
        pg_sys::recordDependencyOn(&view, &table, DependencyType::DEPENDENCY_INTERNAL);
    }
    transaction::next_command();
}

/// Has the server drop one relation with another, but not the other way round.
pub fn drop_with(dependent: Oid, relation: Oid) {
    let [dependent, relation] = [dependent, relation].map(|oid| address(pg_sys::RelationRelationId, oid.into()));
    // SAFETY: this only adds a row to pg_depend.
    unsafe { pg_sys::recordDependencyOn(&dependent, &relation, DependencyType::DEPENDENCY_AUTO) };
    transaction::next_command();
}

/// Lets the view be dropped by itself.
pub fn untie(view: Oid) {
    let class = pg_sys::RelationRelationId;
    // In 0.1.0 the dependency was an automatic one.
    for kind in [DependencyType::DEPENDENCY_INTERNAL, DependencyType::DEPENDENCY_AUTO] {
        // SAFETY: this only changes rows of pg_depend.
        unsafe { pg_sys::deleteDependencyRecordsForClass(class, view.into(), class, kind as _) };
    }
    transaction::next_command();
}
