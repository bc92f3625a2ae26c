//! IMMEDIATE mode. A transaction applies its changes only as it commits, so that it holds no lock
//! on a stream table while it is open. Until then, it reads the table's query in the table's place.

use super::compile::{self, Compiled};
use super::{Trigger, single, together, with_upstream};
use crate::batch::Value;
use crate::capture;
use crate::catalog::{self, Definition};
use crate::error::{Error, SqlState};
use crate::pg::hooks::Event;
use crate::pg::lock::Lock;
use crate::pg::survey::Obstacle;
use crate::pg::{self, Oid, relation, substitute, transaction};
use std::collections::BTreeSet;
use std::time::Duration;

/// Triggers on stream tables can write to sources in turn, but not for ever.
const MAX_ROUNDS: usize = 32;

/// With no scheduler, one transaction in this many trims the logs. A prime falls in step with no workload.
const TIDY_PERIOD: i64 = 61;

pub fn install() {
    capture::on_immediate(substitute_stale);
    substitute::install(current_rows);
}

fn substitute_stale() {
    substitute::begin(stale().into_iter().filter_map(|id| Some(Definition::find(id)?.result)).collect());
}

/// The IMMEDIATE stream tables that this transaction may have put out of date, through others too.
pub fn stale() -> BTreeSet<i64> {
    let (mut waiting, mut found) = (Vec::from_iter(capture::immediate()), BTreeSet::new());
    while let Some(id) = waiting.pop().filter(|_| catalog::exists()) {
        if let Some(definition) = Definition::find(id).filter(|own| own.is_immediate() && found.insert(id)) {
            waiting.extend(capture::immediate_readers(definition.result));
        }
    }
    found
}

/// The rows that the stream table will have once this transaction commits.
fn current_rows(table: Oid, visit: &mut dyn FnMut(&[Value])) {
    let (Some(definition), Some(owner)) = (Definition::of_result(table), relation::owner(table)) else { return };
    compile::check_columns(&definition);
    let read = || compile::as_owner(&definition, owner, || single::whole_query(&definition).run(&[], visit));
    super::blaming(&definition.name(), owner, Trigger::Commit, read);
}

/// Why the stream table cannot be IMMEDIATE.
pub fn obstacle(compiled: &Compiled) -> Option<String> {
    match &compiled.plan {
        Ok(_) | Err(Obstacle::NoRule(_)) => compiled.build.restless.then(|| "it reads the clock".into()),
        Err(_) => compiled.why_recomputed(),
    }
}

pub fn on_event(event: Event) {
    match event {
        Event::BeforeCommit if !capture::immediate().is_empty() => apply(),
        Event::BeforePrepare => {
            if let Some(id) = stale().first() {
                let message = format!(
                    "cannot prepare a transaction that has changed a source of IMMEDIATE stream table {}",
                    Definition::get(*id).name()
                );
                Error::new(SqlState::FEATURE_NOT_SUPPORTED, message)
                    .hint("Use refresh mode DIFFERENTIAL with the schedule 0s.")
                    .raise();
            }
        }
        Event::Committed | Event::Prepared | Event::Aborted => substitute::end(),
        _ => {}
    }
}

fn apply() {
    for _ in 0..MAX_ROUNDS {
        let stale = stale();
        capture::take_immediate();
        if stale.is_empty() {
            return;
        }
        if let Err(mismatch) = catalog::check_version() {
            return pg::warning(mismatch);
        }
        transaction::next_command();
        pg::Snapshot::latest().activate(|| {
            let ids = with_upstream(stale.iter().copied(), Lock::RowExclusive, |id| stale.contains(&id));
            together(&ids, Trigger::Commit, Duration::ZERO, |_, _| ());
            if !super::has_scheduler() && transaction::xid() % TIDY_PERIOD == 0 {
                ids.into_iter().for_each(super::tidy);
            }
        });
    }
    Error::new(SqlState::TOO_COMPLEX, "triggers on IMMEDIATE stream tables keep changing their sources").raise();
}
