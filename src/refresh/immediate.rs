//! IMMEDIATE mode. A transaction applies its changes only as it commits, so that it holds no lock
//! on a stream table while it is open. Until then, it reads the table's query in the table's place.
//!
//! A table's error fails the commit only if its owner could have put a trigger on the sources. Any
//! other table is *stopped* by its error, and so is one that can no longer be kept right. Writers
//! leave a stopped table to the scheduler, until a refresh of it succeeds.

use super::order::with_upstream;
use super::request::Cause;
use super::tidy::{has_scheduler, tidy};
use super::together::together;
use crate::batch::{Value, Values};
use crate::capture;
use crate::catalog::{self, Definition, Failures, Reader};
use crate::error::{Error, Origin, SqlState};
use crate::lifecycle::blame::blaming;
use crate::lifecycle::compile::Compiled;
use crate::pg::hooks::Event;
use crate::pg::lock::Lock;
use crate::pg::relation::{self, Privilege};
use crate::pg::{self, Local, Oid, Relation, Snapshot, substitute, transaction, view};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

/// Triggers on stream tables can write to sources in turn, but not for ever.
const MAX_ROUNDS: usize = 32;

/// With no scheduler, one transaction in this many trims the logs. A prime falls in step with no workload.
const TIDY_PERIOD: i64 = 61;

/// No stream table may fail this transaction's commit.
static IS_SHIELDED: Local<bool> = Local::new(false);

pub fn install() {
    capture::on_immediate(substitute_stale);
    substitute::install(current_rows);
}

/// From now until the transaction ends, a stream table's error only stops that table.
pub fn shield_commit() {
    IS_SHIELDED.set(true);
}

fn substitute_stale() {
    substitute::begin(with_downstream(capture::immediate()).iter().map(|definition| definition.result).collect());
}

/// The IMMEDIATE stream tables that this transaction may have put out of date, through others too.
pub fn stale() -> BTreeSet<i64> {
    with_downstream(capture::immediate()).iter().map(|definition| definition.id).collect()
}

fn with_downstream(ids: BTreeSet<i64>) -> Vec<Definition> {
    let (mut waiting, mut seen, mut found) = (Vec::from_iter(ids), BTreeSet::new(), Vec::new());
    while let Some(id) = waiting.pop().filter(|_| catalog::exists()) {
        if let Some(definition) =
            seen.insert(id).then(|| Definition::find(id)).flatten().filter(Definition::is_immediate)
        {
            waiting.extend(capture::immediate_readers(definition.result));
            found.push(definition);
        }
    }
    found
}

/// The rows that the stream table will have once this transaction commits.
fn current_rows(table: Oid, visit: &mut dyn FnMut(&[Value])) {
    let Some(definition) = Definition::of_result(table) else { return };
    let compiled = match standing(&definition, Lock::AccessShare) {
        Standing::Binding(compiled) => Some(compiled),
        Standing::Unprivileged(compiled) => Some(compiled).filter(|_| !is_stopped(definition.id)),
        Standing::Unfit(_) => None,
    };
    match compiled {
        Some(compiled) => {
            at_commit(|| blaming(&definition, || compiled.as_owner(|| view::run(definition.view, visit))))
        }
        None => Relation::open(table, Lock::AccessShare)
            .scan(&Snapshot::active(), |tuple| visit(&tuple.values().collect::<Values>())),
    }
}

/// Says in an error's message which stream table it is of, since the writer named none.
fn at_commit<T>(work: impl FnOnce() -> T) -> T {
    pg::catch(work).unwrap_or_else(|mut error| {
        if let Some(blame) = &error.particulars.blame {
            error.message = format!("could not maintain stream table {}: {}", blame.name, error.message);
        }
        error.raise()
    })
}

/// What a writer is to do about a stream table.
enum Standing {
    /// Maintain it, or fail.
    Binding(Rc<Compiled>),
    /// Try to maintain it.
    Unprivileged(Rc<Compiled>),
    Unfit(Error),
}

fn standing(definition: &Definition, lock: Lock) -> Standing {
    let compile = || Compiled::get(definition.id, lock);
    match pg::subtransaction(compile).and_then(|compiled| compiled.check_fit().map(|()| compiled)) {
        Ok(compiled) if compiled.owner_may_trigger => Standing::Binding(compiled),
        Ok(compiled) => Standing::Unprivileged(compiled),
        Err(error) if is_cancel(&error) => error.raise(),
        // That says nothing of the table, and to stop it would break its promise for no reason.
        Err(error) if !error.state.may_be_avoidable() && owner_may_trigger(definition) => error.raise(),
        Err(error) => Standing::Unfit(error),
    }
}

/// For a stream table that has no plan to tell.
fn owner_may_trigger(definition: &Definition) -> bool {
    let readers = Reader::of(definition.id, &Snapshot::latest());
    relation::owner(definition.result)
        .is_some_and(|owner| readers.iter().all(|reader| relation::allows(reader.source.0, owner, Privilege::Trigger)))
}

fn is_cancel(error: &Error) -> bool {
    (error.state, error.origin) == (SqlState::CANCELED, Origin::Interrupt)
}

fn is_stopped(id: i64) -> bool {
    Failures::of(id).consecutive > 0
}

fn stop(definition: &Definition, error: &Error) {
    capture::tell_scheduler(definition);
    if !is_stopped(definition.id) && Definition::try_lock(definition.id) {
        catalog::record_failure(definition.id, pg::now(), Duration::ZERO, error);
        let warning = Error::new(SqlState::WARNING, format!("stream table {} has stopped", definition.name()))
            .detail("It keeps its rows, and catches up once it can be refreshed again.");
        pg::warning(warning.hint("Its owner finds the cause in last_error of pgtrickle.pgt_status()."));
    }
}

/// Stops those that are unfit. Returns the rest, each after those that it reads: first those that
/// may fail the commit, and then the others.
fn sort_out(stale: Vec<Definition>) -> [Vec<i64>; 2] {
    let (mut fit, mut unprivileged) = (BTreeSet::new(), BTreeSet::new());
    for definition in &stale {
        match standing(definition, Lock::RowExclusive) {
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
            substitute::end();
        }
        _ => {}
    }
}

fn before_prepare() {
    let stale = with_downstream(capture::immediate());
    if stale.is_empty() {
        return;
    }
    stale.iter().for_each(capture::tell_scheduler);
    if let Some(definition) = stale.iter().find(|definition| owner_may_trigger(definition)) {
        let message = format!(
            "cannot prepare a transaction that has changed a source of IMMEDIATE stream table {}",
            definition.name()
        );
        Error::new(SqlState::FEATURE_NOT_SUPPORTED, message)
            .hint("Use refresh mode DIFFERENTIAL with the schedule 0s.")
            .raise();
    }
}

/// Brings up to date the IMMEDIATE tables that the transaction has put out of date.
pub fn apply() {
    for round in 0.. {
        let stale = with_downstream(capture::take_immediate());
        if stale.is_empty() {
            return;
        }
        if let Err(mismatch) = catalog::check_version() {
            return pg::warning(mismatch);
        }
        transaction::next_command();
        if round == MAX_ROUNDS {
            let error =
                Error::new(SqlState::TOO_COMPLEX, "triggers on IMMEDIATE stream tables keep changing their sources");
            if !IS_SHIELDED.get() {
                error.raise();
            }
            return Snapshot::latest().activate(|| stale.iter().for_each(|definition| stop(definition, &error)));
        }
        Snapshot::latest().activate(|| at_commit(|| apply_round(stale)));
    }
}

fn apply_round(stale: Vec<Definition>) {
    let [binding, others] = sort_out(stale);
    if !binding.is_empty() {
        refresh(&binding);
    }
    for id in others {
        // What its triggers write must not fail the commit either.
        shield_commit();
        if is_stopped(id) {
            capture::tell_scheduler(&Definition::get(id));
        } else if let Err(error) = pg::subtransaction(|| refresh(&[id])) {
            if is_cancel(&error) { error.raise() } else { stop(&Definition::get(id), &error) }
        }
    }
}

fn refresh(ids: &[i64]) {
    together(ids, Cause::Commit, Duration::ZERO, |_, _| ());
    if !has_scheduler() && transaction::xid() % TIDY_PERIOD == 0 {
        ids.iter().copied().for_each(tidy);
    }
}
