//! IMMEDIATE commits that need not take turns.
//!
//! A plan that looks nothing up commutes. A commit then applies its own changes straight from memory, under
//! the locks of the groups or rows that it changes. It leaves the frontier alone: the log rows that it writes
//! for other readers name the stream tables that have had them already.
//!
//! That is right only while nothing else is pending. Whoever leaves something so also leaves a mark.

use super::fresh;
use super::result::Change;
use crate::capture::{self, StreamTables, Tally};
use crate::catalog::Definition;
use crate::dvm::physical::{Host, Plan, Run};
use crate::error::{Error, SqlState};
use crate::host::pending::Pending;
use crate::host::{ServerHost, Writing, claims};
use crate::lifecycle::compile::Compiled;
use crate::lifecycle::storage;
use crate::pg::lock::{self, Lock};
use crate::pg::{self, Snapshot, transaction};
use std::rc::Rc;
use std::time::Instant;

/// Its plan, if that and all that it needs are in order. No lock is kept.
fn prepared(id: i64) -> Option<Rc<Compiled>> {
    let find = || {
        Compiled::without_locks(id).ok().filter(|compiled| storage::find(compiled).is_some() && compiled.is_recorded())
    };
    let compiled =
        Compiled::known(id).filter(|known| known.is_recorded()).or_else(|| transaction::rolled_back(find).ok()?);
    compiled
        .filter(|compiled| compiled.definition.is_immediate() && compiled.plan.is_ok() && compiled.check_fit().is_ok())
}

fn plan(compiled: &Compiled) -> &Plan {
    compiled.plan.as_ref().expect("it is prepared")
}

fn host<'a>(compiled: &'a Compiled, pending: &'a Pending, snapshot: &'a Snapshot) -> ServerHost<'a> {
    ServerHost::new(
        compiled.storage(),
        &compiled.scans,
        &compiled.statements.writing,
        pending,
        snapshot,
        Writing::SideBySide,
    )
}

/// Whether the transaction's changes cannot affect the stream table. That needs no lock on it if only DDL on
/// its sources could change its meaning, since the writer holds that off.
pub fn is_unaffected(id: i64, is_alone: bool) -> bool {
    // Applying them side by side finds that out as cheaply.
    let is_worth_asking = |compiled: &Rc<Compiled>| !is_alone || !plan(compiled).commutes();
    prepared(id).filter(|compiled| compiled.rests_on_tables_alone && is_worth_asking(compiled)).is_some_and(
        |compiled| {
            let snapshot = Snapshot::latest();
            let pending = Pending::unlogged(&compiled.storage().readers, &snapshot);
            Run::new(plan(&compiled), &host(&compiled, &pending, &snapshot)).ignores(compiled.scans.keys().copied())
        },
    )
}

/// Returns `false`, having done nothing, if the commit has to take its turn.
pub fn apply(stale: &StreamTables) -> bool {
    // The order of the ids must also be that of the data.
    let can_join = |compiled: &Rc<Compiled>| {
        let (storage, id) = (compiled.storage(), compiled.definition.id);
        let follows = |upstream: &i64| *upstream < id || !stale.contains_key(upstream);
        compiled.owner_may_trigger
            && plan(compiled).commutes()
            && !storage.has_other_constraint
            && !storage.has_users_triggers
            // Only the frontier tells an old transaction that rows have frozen since it began.
            && !compiled.frozen.as_ref().is_some_and(|frozen| frozen.reads_clock)
            && compiled.upstream.iter().all(follows)
    };
    let Some(all) = stale.keys().map(|id| prepared(*id).filter(can_join)).collect::<Option<Vec<_>>>() else {
        return false;
    };
    let attempt = pg::subtransaction(|| {
        lock::relations(&Vec::from_iter(stale.values().map(|table| (*table, Lock::RowExclusive))));
        stale.keys().for_each(|id| Definition::share(*id));
        lock::accept_invalidations();
        fresh::suspended(|| all.iter().map(|compiled| compiled.blaming(|| apply_one(compiled))).collect::<Vec<_>>())
    });
    match attempt {
        Ok(tallies) => {
            capture::note_applied(stale.keys().copied());
            capture::note_tallies(tallies.into_iter().flatten());
            true
        }
        // A delta can hold rows that never existed together. If the error is real, the turn will meet it too.
        Err(error) if error.state.may_be_avoidable() => {
            let culprit = all.iter().find(|compiled| {
                error.particulars.blame.as_ref().is_some_and(|blame| blame.id == compiled.definition.id)
            });
            culprit.into_iter().for_each(|compiled| compiled.warn_of_bug(&error));
            false
        }
        Err(error) => error.raise(),
    }
}

/// Undoes the attempt, which lets go of its locks.
fn give_up() -> ! {
    Error::new(SqlState::LIMIT_EXCEEDED, "the commit has to take its turn").raise()
}

fn apply_one(compiled: &Rc<Compiled>) -> Option<Tally> {
    let (definition, storage, snapshot, started) =
        (&compiled.definition, compiled.storage(), Snapshot::latest(), Instant::now());
    let pending = Pending::only_own(definition, &compiled.build, &storage.readers, &snapshot);
    let pending = pending.filter(|_| compiled.is_valid()).unwrap_or_else(|| give_up());
    if pending.load(false).changes == 0 {
        return None;
    }
    let counts = compiled.applying_changes(|| {
        let (host, mut change) = (host(compiled, &pending, &snapshot), Change::new(compiled));
        Run::new(plan(compiled), &host).differential(&mut |row, weight| change.push(row, weight));
        let change = change.sorted();
        // Otherwise its rows are the groups that the last operator has claimed.
        if plan(compiled).result_key().is_none() {
            claims::claim(storage.result, &change.rows, &snapshot);
        }
        change.apply(&snapshot) + host.taken()
    });
    // What it has written for its own readers may not have fitted in memory.
    if capture::has_logged() {
        give_up();
    }
    super::announce(definition, counts);
    Some(Tally { id: definition.id, counts, duration: started.elapsed() })
}
