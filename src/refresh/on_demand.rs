//! Refreshes by hand, and for the scheduler.

use super::immediate;
use super::request::Cause;
use super::result::Change;
use super::tidy::{has_scheduler, tidy};
use super::together::together;
use crate::batch::{Value, Values};
use crate::capture;
use crate::catalog::{Build, Definition};
use crate::dvm::state::Counts;
use crate::host::pending::backlog;
use crate::lifecycle::compile::Compiled;
use crate::lifecycle::upstream::with_upstream;
use crate::lifecycle::{late_binding, restore, storage};
use crate::pg::lock::Lock;
use crate::pg::{Oid, Relation, Snapshot, transaction};
use std::time::Duration;

/// Refreshes a stream table and all that it reads. `then` runs under the same snapshot.
pub fn by_hand<T>(id: i64, then: impl FnOnce(&Compiled, &Snapshot) -> T) -> T {
    transaction::require_writable("a refresh of a stream table");
    let stale = immediate::stale();
    let mut ids = with_upstream([id], Lock::RowExclusive, |_| true);
    if follow_names(&ids) {
        ids = with_upstream([id], Lock::RowExclusive, |_| true);
    }
    // Locking an IMMEDIATE table that is up to date would hold up its writers for nothing.
    let is_current = |definition: &Definition| {
        definition.is_immediate() && !stale.contains_key(&definition.id) && !backlog(definition).is_due
    };
    ids.retain(|other| *other == id || !is_current(&Compiled::current(*other, Lock::RowExclusive).definition));
    let result = together(&ids, Cause::Hand, Duration::ZERO, |all, snapshot| then(&all[all.len() - 1], snapshot));
    if !has_scheduler() {
        ids.into_iter().for_each(tidy);
    }
    capture::note_refresh();
    result
}

/// Does for late-binding stream tables what a command has had to leave undone. Returns whether any may have changed.
fn follow_names(ids: &[i64]) -> bool {
    let is_marked =
        |definition: &Definition| !capture::Log::open().writers(definition.view, &Snapshot::latest()).is_empty();
    let all = ids
        .iter()
        .map(|id| Compiled::current(*id, Lock::RowExclusive))
        .filter(|compiled| compiled.definition.is_late_binding);
    all.filter(|compiled| is_marked(&compiled.definition) && late_binding::catch_up(&compiled.definition)).count() > 0
}

/// Gives a stream table the rows of another table, as a recompute would. The rows for which `kept` holds stay as
/// they are. The caller holds its lock.
pub fn take_rows(id: i64, table: Oid, kept: Option<&str>) -> Counts {
    let compiled = &*Compiled::get(id, Lock::RowExclusive);
    let change = || Change::new(compiled).sparing(kept);
    storage::prepare(compiled);
    let snapshot = Snapshot::latest();
    let rows = |visit: &mut dyn FnMut(&[Value])| {
        Relation::open(table, Lock::AccessShare).scan(&snapshot, |tuple| visit(&tuple.values().collect::<Values>()))
    };
    let apply = || compiled.as_owner(|| change().until(rows, &snapshot).sorted().apply(&snapshot));
    snapshot.activate(|| super::fresh::suspended(|| compiled.blaming(apply)))
}

/// How a scheduled refresh has ended, unless it has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheduled {
    Done,
    /// A restore has not yet made the triggers. Nothing was done.
    Restoring,
}

/// Refreshes the stream tables, which come after those that they read, under one snapshot. With
/// nothing pending, it uses no transaction id and writes nothing.
pub fn scheduled(ids: &[i64], queue_wait: Duration) -> Scheduled {
    if ids.iter().any(|&id| Build::find(id).is_none() && !restore::is_complete(&Definition::get(id))) {
        return Scheduled::Restoring;
    }
    ids.iter().for_each(|id| drop(Compiled::get(*id, Lock::RowExclusive)));
    if follow_names(ids) {
        ids.iter().for_each(|id| drop(Compiled::get(*id, Lock::RowExclusive)));
    }
    together(ids, Cause::Schedule, queue_wait, |_, _| ());
    // The commit would do this too, but its errors would no longer tell whose they are.
    immediate::apply();
    Scheduled::Done
}
