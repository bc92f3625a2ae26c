//! Refreshes stream tables.
//!
//! A refresh first locks the tables that it reads against DDL, then the stream tables in the order
//! of their ids, and only then takes the one snapshot under which it reads everything. Results,
//! state and frontiers commit together, so a crash or a cancel loses nothing.

mod apply;
pub mod audit;
mod blame;
pub mod compile;
mod engine;
pub mod fan_out;
mod groups;
pub mod immediate;
pub mod inspect;
mod locate;
mod ordered;
mod pending;
pub mod restore;
pub mod result;
mod result_groups;
pub mod result_index;
mod rows;
mod run;
pub mod settings;
mod single;
mod slice;
pub mod storage;
mod terms;
mod window;

pub use engine::Server;
pub use pending::{Backlog, backlog};

use crate::capture;
use crate::catalog::{Build, Definition, Frontier, Reader};
use crate::dvm::sql::{joined, list};
use crate::error::{Error, OrRaise, SqlState};
use crate::graph;
use crate::pg::lock::Lock;
use crate::pg::{self, Relation, Snapshot, Timestamp, spi, transaction};
use crate::schedule::Schedule;
use blame::blaming;
use compile::Compiled;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Trigger {
    Hand,
    Schedule,
    Commit,
}

struct Request<'a> {
    /// Each after those that it reads.
    ids: &'a [i64],
    trigger: Trigger,
    queue_wait: Duration,
    taken_at: Timestamp,
    /// The snapshot is the transaction's, and so older than the locks.
    is_fixed: bool,
}

/// `ids` and all the stream tables that they read, each after those that it reads.
pub fn with_upstream(ids: impl IntoIterator<Item = i64>, lock: Lock, follow: impl Fn(i64) -> bool) -> Vec<i64> {
    fn visit(id: i64, lock: Lock, follow: &dyn Fn(i64) -> bool, path: &mut Vec<i64>, order: &mut Vec<i64>) {
        if let Some(start) = path.iter().position(|own| *own == id) {
            let names = path[start..].iter().chain([&id]).map(|id| Definition::get(*id).name());
            let error = Error::new(
                SqlState::INVALID_DEFINITION,
                format!("stream tables cannot form a cycle: {}", joined(names, " reads ")),
            );
            error.hint("Use a recursive CTE within one stream table.").raise();
        }
        if !order.contains(&id) {
            pg::check_stack_depth();
            path.push(id);
            Compiled::get(id, lock)
                .upstream
                .iter()
                .filter(|upstream| follow(**upstream))
                .for_each(|upstream| visit(*upstream, lock, follow, path, order));
            order.extend(path.pop());
        }
    }
    let mut order = Vec::new();
    ids.into_iter().for_each(|id| visit(id, lock, &follow, &mut Vec::new(), &mut order));
    order
}

/// Refreshes a stream table and all that it reads. `then` runs under the same snapshot.
pub fn by_hand<T>(id: i64, then: impl FnOnce(&Compiled, &Snapshot) -> T) -> T {
    transaction::require_writable("a refresh of a stream table");
    let stale = immediate::stale();
    let mut ids = with_upstream([id], Lock::RowExclusive, |_| true);
    // Locking an IMMEDIATE table that is up to date would hold up its writers for nothing.
    let is_current = |definition: &Definition| {
        definition.is_immediate() && !stale.contains(&definition.id) && !backlog(definition).is_due
    };
    ids.retain(|own| *own == id || !is_current(&Compiled::current(*own, Lock::RowExclusive).definition));
    let result = together(&ids, Trigger::Hand, Duration::ZERO, |all, snapshot| then(&all[all.len() - 1], snapshot));
    if !has_scheduler() {
        ids.into_iter().for_each(tidy);
    }
    capture::note_refresh();
    result
}

fn has_scheduler() -> bool {
    crate::settings::is_preloaded() && crate::settings::ENABLED.get()
}

/// Does for one stream table what the scheduler would.
fn tidy(id: i64) {
    let readers: BTreeSet<_> = Reader::of(id, &Snapshot::latest()).iter().map(|reader| reader.relation).collect();
    readers.into_iter().for_each(|relation| _ = capture::cleanup::trim(relation));
    capture::cleanup::trim_marks(&Definition::get(id));
    crate::catalog::history::prune(id);
}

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
    together(ids, Trigger::Schedule, queue_wait, |_, _| ());
    // The commit would do this too, but its errors would no longer tell whose they are.
    immediate::apply();
    Scheduled::Done
}

/// The caller has got each one's `Compiled`, and so holds the locks on tables.
fn together<T>(
    ids: &[i64],
    trigger: Trigger,
    queue_wait: Duration,
    then: impl FnOnce(&[Rc<Compiled>], &Snapshot) -> T,
) -> T {
    ids.iter().collect::<BTreeSet<_>>().into_iter().for_each(|id| Definition::lock(*id));
    let is_fixed = trigger == Trigger::Hand && transaction::has_fixed_snapshot();
    let (all, snapshot) = prepare(ids, is_fixed);
    let request = Request {
        ids,
        trigger,
        queue_wait,
        taken_at: if is_fixed { transaction::start() } else { pg::now() },
        is_fixed,
    };
    snapshot.activate(|| {
        pg::substitute::suspended(|| {
            for (position, compiled) in all.iter().enumerate() {
                let refresh = || {
                    pg::with_scratch_memory(|| {
                        single::refresh(compiled, &request, position + 1 == all.len(), &snapshot)
                    })
                };
                blaming(&compiled.definition, refresh);
            }
            snapshot.advance();
            then(&all, &snapshot)
        })
    })
}

/// Makes the stream tables ready, and then takes the snapshot. DDL that commits in between leaves a
/// mark, which the refresh must not pass with a plan from before it.
fn prepare(ids: &[i64], is_fixed: bool) -> (Vec<Rc<Compiled>>, Snapshot) {
    let mut heard = BTreeSet::new();
    loop {
        let all: Vec<_> = ids.iter().map(|id| Compiled::current(*id, Lock::RowExclusive)).collect();
        let prepare = |compiled: &Compiled| {
            check_no_writes_in_progress(compiled);
            if is_fixed {
                check_snapshot(compiled);
            }
            blaming(&compiled.definition, || {
                immediate::check_fit(compiled).or_raise();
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

/// Rows whose triggers have not fired are in the table but not yet in the log.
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
        (Frontier::find(id, snapshot).map(|own| (own.position, own.recompute)), Reader::of(id, snapshot))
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

/// Whether the stream table is in a diamond group, whatever the schedules are.
fn is_in_diamond(id: i64) -> bool {
    let (schedule, snapshot) = (Schedule::Every(Duration::ZERO), Snapshot::latest());
    let table = |own: Definition| graph::Table {
        id: own.id,
        result: own.result,
        reads: Reader::of(own.id, &snapshot).iter().map(|reader| reader.relation).collect(),
        schedule: Some(schedule.clone()),
        atomic: own.is_atomic,
        restless: false,
    };
    let tables: Vec<_> = Definition::all().into_iter().map(table).collect();
    graph::units(&tables, &schedule).iter().any(|unit| unit.members.len() > 1 && unit.members.contains(&id))
}
