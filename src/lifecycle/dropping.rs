//! Drops stream tables, whichever statement asks for it.

use super::storage;
use crate::capture::triggers;
use crate::catalog::{self, Definition, Reader};
use crate::pg::lock::{self, Lock};
use crate::pg::{Oid, Snapshot, extension, relation, session, spi};

pub fn drop(definition: &Definition, cascade: bool) {
    spi::execute(&format!("DROP TABLE {} {}", definition.name(), if cascade { "CASCADE" } else { "RESTRICT" }));
    // Event triggers may be off.
    forget(definition);
}

/// Is given each relation that DROP TABLE or DROP VIEW names.
pub fn before_drop(oid: Oid) {
    if !relation::owner(oid).is_some_and(session::acts_as) || !catalog::exists() {
        return;
    }
    if let Some(definition) = Definition::of_result(oid) {
        lock_with_sources(&definition);
    } else if relation::kind(oid) == b'v' && !Definition::of_any(&[oid]).is_empty() {
        // `pg_restore --clean` drops the view by itself.
        extension::untie(oid);
    }
}

/// Takes all the locks at once. A writer of an IMMEDIATE table holds a source, and will want the
/// stream table in order to commit.
fn lock_with_sources(definition: &Definition) {
    let readers = Reader::of(definition.id, &Snapshot::latest());
    let locks = readers.iter().map(triggers::lock_to_leave).chain([(definition.result, Lock::AccessExclusive)]);
    lock::relations(&Vec::from_iter(locks));
}

/// Removes what is left of a stream table whose table or view has been dropped. The server drops
/// those two together, but pg_upgrade loses the tie between them.
pub fn forget(definition: &Definition) {
    if Definition::find(definition.id).is_none() {
        return;
    }
    storage::remove(definition);
    if relation::exists(definition.view) {
        catalog::maintain(|| spi::execute(&format!("DROP VIEW {} CASCADE", relation::name(definition.view))));
    } else if let Some(owner) = relation::owner(definition.result) {
        session::as_role(owner, || spi::execute(&format!("DROP TABLE {} CASCADE", definition.name())));
    }
}
