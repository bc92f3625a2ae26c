//! IMMEDIATE mode. A transaction applies its changes only as it commits, so that it holds no lock
//! on a stream table while it is open. Until then, it reads the table with those changes.

use super::request::Cause;
use super::standing::{Standing, is_cancel, is_stopped, owner_may_trigger, stop};
use super::tidy::{has_scheduler, tidy};
use super::together::together;
use super::{fresh, side_by_side};
use crate::capture::{self, StreamTables};
use crate::catalog::{self, Definition};
use crate::error::{Error, OrRaise, SqlState};
use crate::lifecycle::compile::Compiled;
use crate::lifecycle::upstream::with_upstream;
use crate::pg::hooks::Event;
use crate::pg::lock::{self, Lock};
use crate::pg::{self, Local, Snapshot, transaction};
use std::collections::BTreeSet;
use std::time::Duration;

/// Triggers on stream tables can write to sources in turn, but not for ever.
const MAX_ROUNDS: usize = 32;

const FEW_RELATIONS: usize = 32;

/// With no scheduler, one transaction in this many trims the logs. A prime falls in step with no workload.
const TIDY_PERIOD: i64 = 61;

/// No stream table may fail this transaction's commit.
static IS_SHIELDED: Local<bool> = Local::new(false);

pub fn install() {
    capture::on_immediate(|added| fresh::add_stale(with_downstream(added).into_values().collect()));
    fresh::install();
}

/// From now until the transaction ends, a stream table's error only stops that table.
pub fn shield_commit() {
    IS_SHIELDED.set(true);
}

/// The IMMEDIATE stream tables that this transaction may have put out of date, through others too.
pub fn stale() -> StreamTables {
    with_downstream(capture::immediate())
}

fn with_downstream(tables: StreamTables) -> StreamTables {
    let (mut waiting, mut found) = (Vec::from_iter(tables), StreamTables::new());
    while let Some((id, table)) = waiting.pop() {
        if found.insert(id, table).is_none() {
            waiting.extend(capture::immediate_readers(table));
        }
    }
    found
}

/// Leaves out those that have since been dropped, or taken out of IMMEDIATE mode.
fn definitions(tables: &StreamTables) -> Vec<Definition> {
    let ids = tables.keys().filter(|_| catalog::exists());
    ids.filter_map(|id| Definition::find(*id)).filter(Definition::is_immediate).collect()
}

/// Says in an error's message which stream table it is of, since the writer named none.
fn at_commit<T>(work: impl FnOnce() -> T) -> T {
    pg::catch(|| Snapshot::latest().activate(work)).unwrap_or_else(|mut error| {
        if let Some(blame) = &error.particulars.blame {
            error.message = format!("could not maintain stream table {}: {}", blame.name, error.message);
        }
        error.raise()
    })
}

/// Stops those that are unfit. Returns the rest, each after those that it reads: first those that
/// may fail the commit, and then the others.
fn sort_out(stale: Vec<Definition>) -> [Vec<i64>; 2] {
    let (mut fit, mut unprivileged) = (BTreeSet::new(), BTreeSet::new());
    for definition in &stale {
        match Standing::of(definition.id, pg::subtransaction(|| Compiled::get(definition.id, Lock::RowExclusive))) {
            Standing::Unfit(error) => stop(definition, &error),
            Standing::Binding(_) => _ = fit.insert(definition.id),
            Standing::Unprivileged(_) => _ = (fit.insert(definition.id), unprivileged.insert(definition.id)),
        }
    }
    let ordered = with_upstream(fit.iter().copied(), Lock::RowExclusive, |id| fit.contains(&id));
    // What reads such a table could fail the commit in its place.
    let is_binding = |id: &i64| {
        let upstream = &Compiled::current(*id, Lock::RowExclusive).upstream;
        if IS_SHIELDED.get() || upstream.iter().any(|read| unprivileged.contains(read)) {
            unprivileged.insert(*id);
        }
        !unprivileged.contains(id)
    };
    ordered.into_iter().partition::<Vec<_>, _>(is_binding).into()
}

pub fn on_event(event: Event) {
    match event {
        Event::BeforeCommit => apply(),
        Event::BeforePrepare => before_prepare(),
        Event::Committed | Event::Prepared | Event::Aborted => {
            IS_SHIELDED.set(false);
            fresh::end_transaction();
            fresh::forget();
        }
        Event::SubtransactionAborted { .. } => fresh::forget(),
        Event::SubtransactionCommitted { .. } => {}
    }
}

fn before_prepare() {
    let stale = definitions(&stale());
    if let Some(definition) = stale.iter().find(|definition| owner_may_trigger(definition)) {
        let message = format!(
            "cannot prepare a transaction that has changed a source of IMMEDIATE stream table {}",
            definition.name()
        );
        Error::new(SqlState::FEATURE_NOT_SUPPORTED, message)
            .hint("Use refresh mode DIFFERENTIAL with the schedule 0s.")
            .raise();
    }
    stale.iter().for_each(capture::mark_for_scheduler);
}

/// Brings up to date the IMMEDIATE tables that the transaction has put out of date.
pub fn apply() {
    for round in 0.. {
        let changed = capture::take_immediate();
        if changed.is_empty() || !catalog::exists() {
            return;
        }
        transaction::next_command();
        if let Err(mismatch) = catalog::check_version() {
            definitions(&with_downstream(changed)).iter().for_each(capture::mark_for_scheduler);
            return pg::warning(mismatch);
        }
        if round == MAX_ROUNDS {
            let error =
                Error::new(SqlState::TOO_COMPLEX, "triggers on IMMEDIATE stream tables keep changing their sources");
            if !IS_SHIELDED.get() {
                error.raise();
            }
            return at_commit(|| {
                definitions(&with_downstream(changed)).iter().for_each(|definition| stop(definition, &error))
            });
        }
        at_commit(|| apply_round(changed));
    }
}

fn apply_round(changed: StreamTables) {
    if IS_SHIELDED.get() || capture::has_logged() {
        return take_turn(&with_downstream(changed));
    }
    let stale = without_unaffected(changed);
    if stale.is_empty() || side_by_side::apply(&stale) {
        // Those that read the ones just written are among them.
        capture::take_immediate();
    } else {
        take_turn(&stale);
    }
}

/// The tables with those downstream, less those that the changes in memory cannot affect.
fn without_unaffected(changed: StreamTables) -> StreamTables {
    let is_alone = changed.len() == 1;
    let (unaffected, affected): (StreamTables, _) =
        changed.into_iter().partition(|(id, _)| side_by_side::is_unaffected(*id, is_alone));
    let stale = with_downstream(affected);
    capture::note_applied(unaffected.into_keys().filter(|id| !stale.contains_key(id)));
    stale
}

/// A refresh locks every partition, and writers that did so while they waited for their turn could fill the
/// server's table of locks. So where there are many, the turn is taken first. DDL may hold a partition and want
/// the turn, so that is given up again unless all are free.
fn wait_with_few_locks(stale: &StreamTables) {
    loop {
        let all = Vec::from_iter(stale.keys().filter_map(|id| Compiled::without_locks(*id).ok()));
        if all.iter().all(|compiled| compiled.relations.len() <= FEW_RELATIONS) {
            return;
        }
        let mut busy = None;
        let attempt = pg::subtransaction(|| {
            all.iter().for_each(|compiled| lock::relation(compiled.definition.result, Lock::RowExclusive));
            all.iter().for_each(|compiled| Definition::lock(compiled.definition.id));
            busy = all
                .iter()
                .flat_map(|compiled| &compiled.relations)
                .copied()
                .find(|table| !lock::try_relation(*table, Lock::AccessShare));
            if busy.is_some() || !all.iter().all(Compiled::is_valid) {
                Error::new(SqlState::LIMIT_EXCEEDED, "the turn is given up").raise();
            }
        });
        match attempt {
            Ok(()) => return,
            Err(error) if error.state != SqlState::LIMIT_EXCEEDED => error.raise(),
            Err(_) => busy
                .into_iter()
                .for_each(|table| transaction::rolled_back(|| lock::relation(table, Lock::AccessShare)).or_raise()),
        }
    }
}

fn take_turn(stale: &StreamTables) {
    wait_with_few_locks(stale);
    let [binding, others] = sort_out(definitions(stale));
    if !binding.is_empty() {
        refresh(&binding);
    }
    for id in others {
        // What its triggers write must not fail the commit either.
        shield_commit();
        if is_stopped(id) {
            capture::mark_for_scheduler(&Definition::get(id));
        } else if let Err(error) = pg::subtransaction(|| refresh(&[id])) {
            if is_cancel(&error) { error.raise() } else { stop(&Definition::get(id), &error) }
        }
    }
}

fn refresh(ids: &[i64]) {
    fresh::unwatched(|| together(ids, Cause::Commit, Duration::ZERO, |_, _| ()));
    if !has_scheduler() && transaction::xid() % TIDY_PERIOD == 0 {
        ids.iter().copied().for_each(tidy);
    }
}
