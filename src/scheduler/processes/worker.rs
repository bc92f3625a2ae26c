//! A worker: runs the jobs that its scheduler hands it, one at a time.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::time::Duration;

use super::board::{Job, with_board};
use super::directory::schedule_of;
use super::last_words;
use crate::capture::{self, cleanup};
use crate::catalog::{self, Build, Definition, Failures, Position, Reader, history};
use crate::error::{Error, Result, SqlState};
use crate::host::pending::Pending;
use crate::lifecycle::compile::Compiled;
use crate::lifecycle::make_way;
use crate::names::list;
use crate::pg::lock::{self, Lock};
use crate::pg::shared::Process;
use crate::pg::{self, Horizon, Oid, Snapshot, Timestamp, background, relation, signals};
use crate::refresh::{self, Scheduled};
use crate::schedule::Schedule;
use crate::scheduler::queue::Outcome;

/// The most history that is kept for one stream table.
const HISTORY_ROWS: usize = 300;

/// What a database's owner must not be able to change for us, and how we wait for locks.
const SETTINGS: [(&CStr, &CStr); 9] = [
    (c"role", c"none"),
    (c"search_path", c"pg_catalog, pg_temp"),
    (c"default_transaction_isolation", c"read committed"),
    (c"default_transaction_read_only", c"off"),
    (c"transaction_timeout", c"0"),
    (c"exit_on_error", c"off"),
    // A refresh that a crash loses is run again, from the log that it has not yet let go.
    (c"synchronous_commit", c"off"),
    // We give way before a user's session would find a deadlock, but after autovacuum has.
    (c"deadlock_timeout", c"100ms"),
    (c"lock_timeout", c"500ms"),
];

pub fn connect(database: Oid) {
    background::connect(Some(database), &SETTINGS);
    background::show(None);
}

pub fn main(number: u32) {
    let database = with_board(|board| {
        let seat = board.seat(number)?;
        seat.worker = Some(Process::current());
        Some(seat.database)
    });
    let Some(database) = database else { return };
    connect(database);
    while let Some(job) = with_board(|board| board.seat(number).is_some().then(|| board.take_job(number))) {
        match job {
            Some(job) => {
                background::reload();
                let outcome = perform(&job);
                with_board(|board| board.report(number, outcome)).into_iter().for_each(Process::wake);
            }
            None => _ = background::sleep(None),
        }
    }
}

pub fn perform(job: &Job) -> Outcome {
    let outcome = match job {
        Job::Refresh { members, ready } => refresh(members, ready.elapsed()),
        Job::Audit { members } => audit(members).unwrap_or_else(report),
        Job::Housekeeping => keep_house().unwrap_or_else(report),
    };
    background::reset_session();
    background::show(None);
    outcome
}

fn report(error: Error) -> Outcome {
    // The extension may just have been dropped.
    if !error.state.is_contention() && background::transaction(catalog::exists).unwrap_or(true) {
        pg::warning(error);
    }
    Outcome::Failed
}

fn audit(ids: &[i64]) -> Result<Outcome> {
    background::show(Some("checking definitions"));
    let mut is_complete = true;
    for &id in ids {
        is_complete &= background::transaction(|| crate::lifecycle::audit::audit(id))?;
    }
    Ok(if is_complete { Outcome::Done } else { Outcome::Blocked })
}

fn refresh(ids: &[i64], queue_wait: Duration) -> Outcome {
    let (start, mut position) = (pg::now(), None);
    let attempt = || {
        let Some(definitions) = claim(ids) else { return Outcome::Blocked };
        if let Some(outcome) = held_back(&definitions) {
            return outcome;
        }
        let Horizon { xmax, running } = Snapshot::latest().horizon();
        position = Some(Position { xmax, running, ..Position::default() });
        background::show(Some(&format!("refreshing {}", list(definitions.iter().map(Definition::name)))));
        match crate::timescaledb::as_after_restore(|| refresh::scheduled(ids, queue_wait)) {
            Scheduled::Done => Outcome::Done,
            Scheduled::Restoring => Outcome::Blocked,
        }
    };
    let (outcome, has_yielded) = last_words::noting(ids, || signals::yielding(|| background::transaction(attempt)));
    outcome.unwrap_or_else(|error| {
        if error.state.is_contention() || has_yielded {
            return Outcome::Blocked;
        }
        let record = || {
            record_failure(ids, start, queue_wait, &error);
            // A function of a user's can raise such an error for any reason.
            let is_sure =
                error.is_of_data() && error.context.as_ref().is_none_or(|context| context.lines().count() == 1);
            let is_watched = |id: &i64| Build::find(*id).is_some_and(|build| !build.is_always_due);
            let culprit = error.particulars.blame.as_ref().map(|blame| blame.id).filter(|id| ids.contains(id));
            if let Some((id, position)) =
                culprit.zip(position).filter(|_| is_sure && catalog::exists() && ids.iter().all(is_watched))
            {
                Failures::note_position(id, position);
            }
        };
        background::transaction(record).err().into_iter().for_each(pg::warning);
        Outcome::Failed
    })
}

/// How the job ends, if it is not to be tried now: after a worker has died in it, or after an error of the data
/// when nothing has changed since.
fn held_back(definitions: &[Definition]) -> Option<Outcome> {
    let holds: Vec<_> = definitions.iter().map(|definition| Failures::of(definition.id)).collect();
    let is_held = |failures: &Failures| failures.held_until.is_some_and(|until| pg::now() < until);
    if holds.iter().any(|failures| is_held(failures) && failures.failed_at.is_none()) {
        return Some(Outcome::Blocked);
    }
    let position =
        holds.iter().filter(|failures| is_held(failures)).find_map(|failures| failures.failed_at.as_ref())?;
    let has_news = |definition| Pending::new(definition, position, &Snapshot::latest()).oldest.is_some();
    (!definitions.iter().any(has_news)).then(|| {
        definitions.iter().for_each(|definition| Failures::repeat(definition.id));
        Outcome::Failed
    })
}

/// Takes the locks that are commonly held by others, without waiting, so that any number of locked
/// stream tables cost the pool nothing. Also gives `None` if the scheduler has yet to learn that one
/// was dropped or taken off its schedule.
fn claim(ids: &[i64]) -> Option<Vec<Definition>> {
    if !catalog::exists() {
        // It may have gone in a cascade, of which nobody has told the scheduler.
        capture::note_catalog_change();
        return None;
    }
    let snapshot = Snapshot::latest();
    for &id in ids {
        let known = Compiled::known(id).map(|known| known.definition.result);
        let is_free = make_way::try_to_begin(id)
            && lock::try_relation(known.or_else(|| Some(Definition::find(id)?.result))?, Lock::RowExclusive)
            && Reader::of(id, &snapshot).iter().all(|reader| lock::try_relation(reader.relation, Lock::AccessShare));
        is_free.then_some(())?;
    }
    ids.iter().all(|&id| Definition::try_lock(id)).then_some(())?;
    ids.iter()
        .map(|&id| Definition::find(id).filter(|definition| schedule_of(definition) != Some(Schedule::Manual)))
        .collect()
}

/// A message can quote data, so it is shown to no other owner than that of the table whose it is.
fn record_failure(ids: &[i64], start: Timestamp, queue_wait: Duration, error: &Error) {
    if !catalog::exists() {
        return;
    }
    let members: Vec<_> =
        ids.iter().collect::<BTreeSet<_>>().into_iter().filter_map(|&id| Definition::find(id)).collect();
    let culprit = error.particulars.blame.as_ref();
    let has_one_owner = members.iter().map(|member| relation::owner(member.result)).collect::<BTreeSet<_>>().len() == 1;
    if !members.is_empty() {
        let message = format!("could not refresh {}: {error}", list(members.iter().map(Definition::name)));
        pg::warning(Error { message, ..error.clone() });
    }
    for member in &members {
        let in_group = |cause: &str| Error::new(SqlState::WRONG_STATE, format!("its diamond group failed: {cause}"));
        let shown = match culprit {
            Some(culprit) if culprit.id == member.id => error.clone(),
            Some(culprit) if ids.contains(&culprit.id) => in_group(&format!("see {}", culprit.name)),
            Some(culprit) => {
                let owner = |id| relation::owner(Definition::find(id)?.result);
                let cause = if owner(culprit.id) == owner(member.id) { &error.message } else { "see the server's log" };
                Error::new(error.state, format!("could not maintain stream table {}: {cause}", culprit.name))
            }
            None if has_one_owner => error.clone(),
            None => in_group("see the server's log"),
        };
        catalog::record_failure(member.id, start, queue_wait, &shown);
    }
}

/// Each step has a transaction of its own, so that it holds few locks, and briefly.
fn keep_house() -> Result<Outcome> {
    background::show(Some("trimming change logs and history"));
    let (relations, definitions) = background::transaction(|| {
        (Reader::all().iter().map(|reader| reader.relation).collect::<BTreeSet<_>>(), Definition::all())
    })?;
    let mut is_complete = true;
    for relation in relations {
        is_complete &= background::transaction(|| cleanup::trim(relation))?;
    }
    for definition in definitions {
        is_complete &= background::transaction(|| {
            history::prune(definition.id);
            history::keep_latest(definition.id, HISTORY_ROWS);
            cleanup::trim_marks(&definition)
        })?;
    }
    Ok(if is_complete { Outcome::Done } else { Outcome::Blocked })
}
