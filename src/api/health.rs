//! `health_check()` and `scheduler_stats()`. `docs/scheduler.md` says what each row and column means.

use super::observed::{Observed, StreamTable};
use crate::batch::Value;
use crate::catalog::Build;
use crate::lifecycle::{late_binding, make_way};
use crate::names::list;
use crate::pg::call::{Call, Output};
use crate::pg::{text, transaction};
use crate::scheduler::{self, Status};
use crate::settings;
use std::collections::BTreeSet;
use std::time::Duration;

/// For how long a shortage of slots is reported.
const RECENT: Duration = Duration::from_secs(300);
const MOST_NAMES: usize = 10;

const OK: &str = "OK";
const WARN: &str = "WARN";
const ERROR: &str = "ERROR";

/// A severity and a detail.
type Verdict = (&'static str, String);

pub fn scheduler_stats(_: &Call) -> Output {
    let counters = scheduler::status().map(|status| status.counters).unwrap_or_default();
    let counts = [counters.invalidations, counters.coalesced, counters.dispatched, counters.queue_depth];
    let times = [counters.queue_wait, counters.execution, counters.completion];
    let (counts, times) =
        (counts.map(|count| Value::from(count as i64)), times.map(|time| (time.as_micros() as f64 / 1000.0).into()));
    Output::Rows(vec![counts.into_iter().chain(times).collect()])
}

pub fn health_check(_: &Call) -> Output {
    let (Observed { tables, sources }, status) = (Observed::now(), scheduler::status());
    let those =
        |test: fn(&StreamTable) -> bool| tables.iter().filter(|table| test(table)).map(|table| &*table.name).collect();
    let large = sources.values().filter(|source| source.log_bytes > settings::MAX_LOG_MEGABYTES.get() << 19);
    let checks = [
        ("scheduler", scheduler(status.as_ref(), tables.iter().any(is_scheduled))),
        ("worker_slots", worker_slots(status.as_ref())),
        (
            "failures",
            naming(
                those(|table| table.failures.consecutive > 0),
                ERROR,
                "failing",
                "See last_error in pgtrickle.pgt_status().",
            ),
        ),
        (
            "worker_deaths",
            naming(
                those(|table| table.failures.deaths > 0),
                ERROR,
                "backed off, after a worker died in a refresh",
                "See the server's log for the cause, which is often a lack of memory.",
            ),
        ),
        (
            "bindings",
            naming(
                those(|table| late_binding::names_another(&table.definition)),
                WARN,
                "reading a relation whose name has passed to another",
                "Give the query again to read the new one, with late_binding to keep doing so.",
            ),
        ),
        ("staleness", staleness(&tables)),
        (
            "suspended",
            naming(
                those(|table| table.definition.is_suspended),
                WARN,
                "suspended",
                "Their changes are still being logged.",
            ),
        ),
        (
            "change_logs",
            naming(
                large.map(|source| &*source.name).collect(),
                WARN,
                "over half of pg_trickle.max_log_size",
                "Refresh the stream tables that read them.",
            ),
        ),
    ];
    let row = |(name, (severity, detail)): (&str, Verdict)| {
        [name, severity, &detail].map(|words| text::value(words).into_owned()).into()
    };
    Output::Rows(checks.into_iter().map(row).collect())
}

fn is_scheduled(table: &StreamTable) -> bool {
    !table.definition.is_suspended && table.definition.schedule.as_deref().is_some_and(|schedule| schedule != "manual")
}

fn is_late(table: &StreamTable) -> bool {
    let definition = &table.definition;
    let is_expected = (is_scheduled(table) || definition.is_immediate()) && table.failures.consecutive == 0;
    is_expected && (table.is_behind() || Build::find(definition.id).is_none())
}

/// Those that only wait for a table that is not being refreshed are not called slow.
fn staleness(tables: &[StreamTable]) -> Verdict {
    let is_stuck = |table: &&StreamTable| table.failures.consecutive > 0 || table.definition.is_suspended;
    let stuck = tables.iter().filter(is_stuck).map(|table| table.definition.result);
    let waiting = BTreeSet::from_iter(make_way::resting_on(stuck).iter().map(|definition| definition.id));
    let late = |waits: bool| {
        let those = tables.iter().filter(|table| is_late(table) && waiting.contains(&table.definition.id) == waits);
        those.map(|table| &*table.name).collect()
    };
    let slow =
        naming(late(false), WARN, "behind schedule", "They are slow, locked, short of workers or just restored.");
    match naming(late(true), WARN, "held back", "They read a stream table that is failing or suspended.") {
        (OK, _) => slow,
        held if slow.0 == OK => held,
        (_, held) => (WARN, format!("{} {held}", slow.1)),
    }
}

fn scheduler(status: Option<&Status>, is_needed: bool) -> Verdict {
    let (severity, detail) = match status {
        _ if transaction::is_standby() => (OK, "This is a standby: refreshes run on the primary."),
        None => (ERROR, "No schedule runs: add pg_trickle to shared_preload_libraries and restart the server."),
        _ if !settings::ENABLED.get() => (WARN, "No schedule runs: pg_trickle.enabled is off."),
        Some(Status { has_launcher: false, .. }) => {
            (ERROR, "The launcher is not running: see the server's log and max_worker_processes.")
        }
        Some(_) => (OK, "The scheduler is running."),
    };
    (if is_needed { severity } else { OK }, detail.into())
}

fn worker_slots(status: Option<&Status>) -> Verdict {
    match status.and_then(|status| status.last_shortage).filter(|&age| age < RECENT) {
        Some(age) => {
            (WARN, format!("A process found no free slot {} s ago: raise max_worker_processes.", age.as_secs()))
        }
        None => (OK, "No process has lacked a slot lately.".into()),
    }
}

fn naming(names: Vec<&str>, severity: &'static str, state: &str, advice: &str) -> Verdict {
    if names.is_empty() {
        return (OK, format!("None is {state}."));
    }
    let more = if names.len() > MOST_NAMES { ", ..." } else { "" };
    (severity, format!("{} {state}: {}{more}. {advice}", names.len(), list(names.iter().take(MOST_NAMES))))
}
