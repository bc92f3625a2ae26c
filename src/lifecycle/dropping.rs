//! Drops stream tables, whichever statement asks for it.

use super::{late_binding, make_way, storage};
use crate::catalog::{self, Definition, Reader};
use crate::names::list;
use crate::pg::lock::{self, Lock};
use crate::pg::{Oid, Snapshot, extension, relation, session, spi};
use std::collections::BTreeMap;

pub fn drop(definition: &Definition, cascade: bool) {
    spi::execute(&format!("DROP TABLE {} {}", definition.name(), if cascade { "CASCADE" } else { "RESTRICT" }));
    // Event triggers may be off.
    forget(definition);
}

/// Is given the relations and the schemas that a DROP names, before any lock or check of rights.
pub fn before_drop(relations: &[Oid], schemas: &[Oid], cascades: bool) {
    if !catalog::exists() || !Definition::any() {
        return;
    }
    let mut named =
        Vec::from_iter(relations.iter().copied().filter(|oid| relation::owner(*oid).is_some_and(session::acts_as)));
    for view in named.iter().filter(|oid| relation::kind(**oid) == b'v' && !Definition::of_any(&[**oid]).is_empty()) {
        // `pg_restore --clean` drops the view by itself.
        extension::untie(*view);
    }
    if cascades && !schemas.is_empty() {
        named.extend(spi::oids(&format!(
            "SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
             WHERE n.oid IN ({}) AND pg_has_role(nspowner, 'USAGE') AND relkind IN ('r', 'p', 'v', 'm', 'f')",
            list(schemas)
        )));
    }
    if !catalog::is_maintaining() {
        make_way::resting_on(named.iter().copied())
            .iter()
            .for_each(|definition| _ = late_binding::catch_up(definition));
    }
    // What reads a partition through its parent does not go with it.
    let whole = named
        .iter()
        .copied()
        .filter(|oid| cascades && relation::ancestors(*oid).iter().all(|above| named.contains(above)));
    let doomed = named.iter().filter_map(|oid| Definition::of_result(*oid)).chain(make_way::resting_on(whole));
    lock_with_sources(&Vec::from_iter(doomed), &named);
}

/// Takes all the locks at once, and holds none while it waits for another. A writer of an IMMEDIATE table
/// holds a source and will want the stream table, and so may another session that is dropping something.
fn lock_with_sources(doomed: &[Definition], named: &[Oid]) {
    if doomed.is_empty() {
        return;
    }
    make_way::stop_refreshes(&doomed.iter().map(|definition| definition.id).collect());
    let readers = doomed.iter().flat_map(|definition| Reader::of(definition.id, &Snapshot::latest()));
    let mut locks = BTreeMap::from_iter(readers.map(|reader| (reader.relation, Lock::ShareRowExclusive)));
    locks.extend(
        doomed.iter().map(|definition| &definition.result).chain(named).map(|oid| (*oid, Lock::AccessExclusive)),
    );
    lock::relations(&Vec::from_iter(locks));
}

/// Only if its table is gone, or it is a part.
pub fn drop_view(definition: &Definition) {
    catalog::maintain(|| spi::execute(&format!("DROP VIEW {} CASCADE", relation::name(definition.view))));
}

/// Removes what is left of a stream table whose table or view has been dropped. The server drops
/// those two together, but pg_upgrade loses the tie between them.
pub fn forget(definition: &Definition) {
    if Definition::find(definition.id).is_none() {
        return;
    }
    storage::remove(definition);
    if relation::exists(definition.view) {
        drop_view(definition);
    } else if let Some(owner) = relation::owner(definition.result).filter(|_| !definition.is_part()) {
        session::as_role(owner, || spi::execute(&format!("DROP TABLE {} CASCADE", definition.name())));
    }
}
