//! Refreshes some stream tables under one snapshot.

use super::request::{Cause, Request};
use super::single;
use crate::capture;
use crate::catalog::{Definition, Frontier, Reader};
use crate::error::{Error, OrRaise, SqlState};
use crate::lifecycle::blame::blaming;
use crate::lifecycle::compile::Compiled;
use crate::lifecycle::storage;
use crate::names::list;
use crate::pg::lock::Lock;
use crate::pg::{self, Relation, Snapshot, spi, transaction};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

/// The caller has got each one's `Compiled`, and so holds the locks on tables.
pub fn together<T>(
    ids: &[i64],
    cause: Cause,
    queue_wait: Duration,
    then: impl FnOnce(&[Rc<Compiled>], &Snapshot) -> T,
) -> T {
    ids.iter().collect::<BTreeSet<_>>().into_iter().for_each(|id| Definition::lock(*id));
    let is_fixed = cause == Cause::Hand && transaction::has_fixed_snapshot();
    let (all, snapshot) = prepare(ids, cause, is_fixed);
    let request =
        Request { ids, cause, queue_wait, taken_at: if is_fixed { transaction::start() } else { pg::now() }, is_fixed };
    for (position, compiled) in all.iter().enumerate() {
        under(&snapshot, compiled, || single::refresh(compiled, &request, position + 1 == all.len(), &snapshot));
    }
    snapshot.advance();
    snapshot.activate(|| super::fresh::suspended(|| then(&all, &snapshot)))
}

/// The surroundings of one stream table's refresh.
pub fn under<T>(snapshot: &Snapshot, compiled: &Compiled, refresh: impl FnOnce() -> T) -> T {
    snapshot.activate(|| super::fresh::suspended(|| blaming(&compiled.definition, || pg::with_scratch_memory(refresh))))
}

/// Makes the stream tables ready, and then takes the snapshot. DDL that commits in between leaves a
/// mark, which the refresh must not pass with a plan from before it.
pub fn prepare(ids: &[i64], cause: Cause, is_fixed: bool) -> (Vec<Rc<Compiled>>, Snapshot) {
    let mut heard = BTreeSet::new();
    loop {
        let all: Vec<_> = ids
            .iter()
            .map(|id| storage::with_partials(Compiled::current(*id, Lock::RowExclusive), cause.on_workers()))
            .collect();
        let prepare = |compiled: &Compiled| {
            check_no_writes_in_progress(compiled);
            if is_fixed {
                check_snapshot(compiled);
            }
            blaming(&compiled.definition, || {
                compiled.check_fit().or_raise();
                storage::prepare(compiled)
            })
        };
        let is_read = |id| all.iter().any(|compiled| compiled.upstream.contains(id));
        if all.iter().any(|compiled| prepare(compiled) && is_read(&compiled.definition.id)) {
            continue;
        }
        let (snapshot, log) =
            (if is_fixed { Snapshot::of_statement() } else { Snapshot::latest() }, capture::Log::open());
        let markers = all.iter().flat_map(|compiled| log.writers(compiled.definition.view, &snapshot));
        let news: Vec<_> = markers.filter(|xid| heard.insert(*xid)).collect();
        news.iter().for_each(|xid| pg::lock::await_invalidations(*xid));
        if news.is_empty() || all.iter().all(Compiled::is_valid) {
            return (all, snapshot);
        }
    }
}

/// A statement that is under way can have written a row that is not yet in the log.
fn check_no_writes_in_progress(compiled: &Compiled) {
    if let Some(busy) = compiled.relations.iter().find(|oid| Relation::is_being_written(**oid)) {
        let message = format!(
            "cannot refresh {} while a statement is changing {}",
            compiled.definition.name(),
            pg::relation::name(*busy)
        );
        Error::new(SqlState::OBJECT_IN_USE, message)
            .hint("Refresh it after the statement, or use refresh mode IMMEDIATE.")
            .raise();
    }
}

/// A transaction's snapshot cannot serve if someone has since refreshed the stream table, or has
/// rewritten a source, which would then look empty.
fn check_snapshot(compiled: &Compiled) {
    let (id, snapshot) = (compiled.definition.id, Snapshot::of_statement());
    let state = |snapshot: &Snapshot| {
        (Frontier::find(id, snapshot).map(|frontier| (frontier.position, frontier.recompute)), Reader::of(id, snapshot))
    };
    let tables = list(compiled.relations.iter().chain([&compiled.definition.result]));
    let rewritten =
        format!("SELECT FROM pg_class WHERE oid IN ({tables}) AND relfilenode NOT IN (0, pg_relation_filenode(oid))");
    if state(&snapshot) != state(&Snapshot::latest())
        || !snapshot.activate(|| spi::select_under_active_snapshot(&rewritten)).is_empty()
    {
        let message = format!(
            "could not serialize access to {} due to a concurrent refresh or rewrite",
            compiled.definition.name()
        );
        Error::new(SqlState::SERIALIZATION_FAILURE, message).hint("The transaction might succeed if retried.").raise();
    }
}
