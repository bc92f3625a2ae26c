//! Takes up stream tables as a dump is restored.
//!
//! A restore makes a stream table's parts one by one and in no fixed order, and it may load the data
//! before them or, from a dump of its own, long after.

use super::compile::Compiled;
use super::{result_index, storage};
use crate::capture::{self, triggers};
use crate::catalog::{self, Build, Definition, Frontier, dump};
use crate::names::INTERNAL;
use crate::pg::lock::Lock;
use crate::pg::{Oid, Relation, Snapshot, extension, relation, session, transaction};

/// Enters the definition that a new trigger on the relation holds, if it holds one.
pub fn adopt(relation: Oid) {
    let is_internal = relation::names(relation).is_some_and(|(schema, _)| schema == INTERNAL);
    if !is_internal || catalog::is_maintaining() || extension::is_being_installed() || !catalog::exists() {
        return;
    }
    if let Some(mut definition) = dump::read(relation).filter(|dumped| Definition::of_result(dumped.result).is_none()) {
        if Definition::find(definition.id).is_some() {
            definition.id = Definition::next_id();
        }
        definition.store();
        definition.tie();
        capture::note_catalog_change();
    }
}

/// The same for the definitions of a dump from 0.1.0, which are loaded as rows.
pub fn adopt_rows() {
    if catalog::check_version().is_err() {
        return;
    }
    transaction::next_command();
    for definition in Definition::all().iter().filter(|definition| !dump::is_current(definition)) {
        dump::write(definition);
        definition.tie();
    }
    capture::note_catalog_change();
}

/// Whether the restore has made all the parts that a refresh would otherwise make, and then stand
/// in its way with. A view that needs a primary key is at first a placeholder with no options.
pub fn is_complete(definition: &Definition) -> bool {
    let [table, view] = [definition.result, definition.view].map(|oid| Relation::open(oid, Lock::AccessShare));
    if !view.is_security_invoker() || table.triggers().iter().all(|trigger| trigger.name != triggers::GUARD) {
        return false;
    }
    let compiled = Compiled::get(definition.id, Lock::AccessShare);
    result_index::is_restored(&compiled, &table) && triggers::exist(&compiled.sources)
}

/// Whether the session is a restore that may load rows into the stream table.
pub fn may_load(definition: &Definition) -> bool {
    session::is_restoring() && relation::owner(definition.result).is_some_and(session::acts_as)
}

/// Makes room for dumped rows, where the table has been filled since its schema was restored. They
/// stand until the next refresh, which recomputes.
pub fn begin_load(definition: &Definition) {
    const REASON: &str = "its rows were restored from a dump";
    Definition::lock(definition.id);
    let mut frontier = Frontier::find(definition.id, &Snapshot::latest()).unwrap_or_default();
    if Build::find(definition.id).is_some() && frontier.recompute.replace(REASON.into()).as_deref() != Some(REASON) {
        storage::empty(definition, Lock::RowExclusive);
        frontier.store(definition.id);
        capture::mark_for_scheduler(definition);
    }
}
