//! Checks the facts that a stream table's plan rests on, after the server has reported a change to
//! them. Many changes fire no event trigger: a child table made by another extension, a cancelled
//! `DETACH CONCURRENTLY`, a `REVOKE`, and any DDL while event triggers are off.
//!
//! It makes the comparisons that a refresh would, and only marks the table if one fails. The mark
//! then shows as staleness, and brings on a refresh as any change does.

use super::compile::Compiled;
use super::successor::Deployment;
use super::{result_index, storage};
use crate::capture;
use crate::catalog::{self, Build, Definition, Reader};
use crate::host::pending::backlog;
use crate::pg::lock::{self, Lock};
use crate::pg::{self, Snapshot, relation, session};

/// Returns `false` if someone else was in the way.
pub fn audit(id: i64) -> bool {
    let Some(definition) = Definition::find(id).filter(|_| catalog::check_version().is_ok()) else { return true };
    if !relation::exists(definition.result) {
        storage::remove(&definition);
        return true;
    }
    if let Some(deployment) = Deployment::of_successor(&definition) {
        return pg::subtransaction(|| session::with_settings([("lock_timeout", "100ms")], || deployment.clear()))
            .unwrap_or(false);
    }
    // One that is being restored has no plan yet.
    if Build::find(id).is_none() {
        return true;
    }
    let readers = Reader::of(id, &Snapshot::latest());
    let mut tables = readers.iter().map(|reader| reader.relation).chain([definition.result]);
    if !tables.all(|table| lock::try_relation(table, Lock::AccessShare)) {
        return false;
    }
    let check = || {
        let compiled = Compiled::uncached(id);
        storage::is_prepared(&compiled).then(|| result_index::drop_superseded(&compiled))
    };
    match pg::subtransaction(check) {
        Ok(Some(is_complete)) => is_complete,
        Err(error) if error.state.is_contention() => false,
        // The refresh will meet the same error, and report it.
        Ok(None) | Err(_) => mark(id),
    }
}

/// A refresh that is running may have made its plan before the change, so it does not count as due.
fn mark(id: i64) -> bool {
    let is_idle = Definition::try_lock(id);
    if let Some(definition) = Definition::find(id).filter(|definition| is_idle && !backlog(definition).is_due) {
        // pg_upgrade loses the tie.
        definition.tie();
        capture::mark_for_scheduler(&definition);
    }
    is_idle
}
