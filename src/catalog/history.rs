//! What each refresh did, and which are failing.

use super::table::{self, CatalogTable, word};
use super::{Definition, Position, frontier};
use crate::batch::Value;
use crate::dvm::state::Counts;
use crate::error::{Error, SqlState};
use crate::pg::{self, Timestamp, relation, text};
use std::time::Duration;

pub const HISTORY: CatalogTable = CatalogTable("history", "history_pkey");
pub(super) const FAILURES: CatalogTable = CatalogTable("failures", "failures_pkey");

/// What a refresh did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    NoData,
    Differential,
    Full,
}

impl Action {
    pub const ALL: [Self; 3] = [Self::NoData, Self::Differential, Self::Full];

    pub fn name(self) -> &'static str {
        ["NO_DATA", "DIFFERENTIAL", "FULL"][self as usize]
    }
}

/// One refresh, as the history records it.
pub struct Entry<'a> {
    pub start: Timestamp,
    pub action: Action,
    pub reason: Option<&'a str>,
    pub counts: Counts,
    pub queue_wait: Duration,
    pub error: Option<&'a str>,
}

impl Entry<'_> {
    /// The refresh ends now.
    pub fn record(&self, id: i64) {
        let Counts { inserted, updated, deleted } = self.counts;
        HISTORY.insert(&[
            id.into(),
            relation::next_value(table::find("refresh_ids")).into(),
            self.start.into(),
            pg::now().into(),
            text::value(self.action.name()),
            self.reason.map_or(Value::Null, text::value),
            (inserted as i64).into(),
            (updated as i64).into(),
            (deleted as i64).into(),
            (self.queue_wait.as_secs_f64() * 1000.0).into(),
            self.error.map_or(Value::Null, text::value),
        ]);
    }
}

/// Deletes the stream table's entries that are past `history_retention`, except its last.
pub fn prune(id: i64) {
    let oldest = pg::now() - crate::settings::HISTORY_RETENTION_SECONDS.get() as i64 * 1_000_000;
    if !pg::lock::row(HISTORY.oid(), id, false) {
        return;
    }
    let (table, snapshot) = (HISTORY.open(pg::lock::Lock::RowExclusive), pg::Snapshot::latest());
    let (mut scan, mut writer) =
        (pg::IndexScan::new(&table, HISTORY.index(), &snapshot), pg::Writer::new(&table, &snapshot));
    scan.seek(&[(0, pg::Test::Equal, id.into())]);
    let mut expired = None;
    while let Some(tuple) = scan.forward() {
        expired.into_iter().for_each(|address| writer.delete(address));
        if word(&tuple.get(3)) >= oldest {
            break;
        }
        expired = Some(tuple.address());
    }
    pg::transaction::next_command();
}

/// Deletes all but the stream table's last `count` entries.
pub fn keep_latest(id: i64, count: usize) {
    if !pg::lock::row(HISTORY.oid(), id, false) {
        return;
    }
    let (table, snapshot) = (HISTORY.open(pg::lock::Lock::RowExclusive), pg::Snapshot::latest());
    let (mut scan, mut writer) =
        (pg::IndexScan::new(&table, HISTORY.index(), &snapshot), pg::Writer::new(&table, &snapshot));
    scan.seek(&[(0, pg::Test::Equal, id.into())]);
    let newest_first = std::iter::from_fn(|| scan.step(pg::Direction::Backward).map(|tuple| tuple.address()));
    newest_first.skip(count).for_each(|address| writer.delete(address));
    pg::transaction::next_command();
}

/// Of scheduled refreshes. One that fails by hand is rolled back with all trace of it.
#[derive(Clone, Debug, Default)]
pub struct Failures {
    pub consecutive: i64,
    pub total: i64,
    pub last_error: Option<String>,
    /// How many of the consecutive ones were the death of the process.
    pub deaths: i64,
    /// The scheduler is not to try again before this time.
    pub held_until: Option<Timestamp>,
    /// Any change after this position ends that hold.
    pub failed_at: Option<Position>,
}

impl Failures {
    pub fn of(id: i64) -> Self {
        let row = FAILURES.rows(&[id.into()]).pop();
        let read = |row: crate::batch::Row| Self {
            consecutive: word(&row[1]),
            total: word(&row[2]),
            last_error: text::of(&row[3]),
            // These columns are missing until the extension is updated from 0.1.0.
            deaths: row.get(4).map_or(0, word),
            held_until: row.get(5).and_then(Value::word),
            failed_at: row.get(6).and_then(frontier::decode),
        };
        row.map(read).unwrap_or_default()
    }

    fn store(&self, id: i64) {
        FAILURES.put(
            1,
            &[
                id.into(),
                self.consecutive.into(),
                self.total.into(),
                self.last_error.as_deref().map_or(Value::Null, text::value),
                self.deaths.into(),
                self.held_until.map_or(Value::Null, Value::Word),
                self.failed_at.as_ref().map_or(Value::Null, frontier::encode),
            ],
        );
    }

    /// Lets the scheduler try again at once. The caller holds the stream table's lock.
    pub fn lift_holds(id: i64) {
        let failures = Self::of(id);
        if failures.held_until.is_some() || failures.failed_at.is_some() {
            Self { held_until: None, failed_at: None, ..failures }.store(id);
        }
    }

    /// Counts the last failure once more, for a try that is known to end as that did. The caller holds the stream table's lock.
    pub fn repeat(id: i64) {
        let failures = Self::of(id);
        if failures.consecutive > 0 {
            Self { consecutive: failures.consecutive + 1, total: failures.total + 1, ..failures }.store(id);
        }
    }

    /// Notes that the last failure will come again until something after this position is logged, or for an hour.
    pub fn note_position(id: i64, position: Position) {
        Self { failed_at: Some(position), held_until: Some(pg::now() + LONGEST_HOLD), ..Self::of(id) }.store(id);
    }

    /// The caller holds the stream table's lock.
    pub fn clear(id: i64) {
        let failures = Self::of(id);
        if failures.consecutive > 0 {
            Self { total: failures.total, ..Self::default() }.store(id);
        }
    }
}

/// In microseconds. Each further death in a row makes the hold four times as long.
const FIRST_HOLD: i64 = 15_000_000;
const LONGEST_HOLD: i64 = 3_600_000_000;

/// Holds back a stream table in whose refresh a process has died, lest it take the server down again and again.
pub fn record_death(id: i64) {
    let error = Error::new(SqlState::INTERNAL, "the process that was refreshing it has died");
    record_failure(id, pg::now(), Duration::ZERO, &error);
    let failures = Failures::of(id);
    if failures.consecutive > 0 {
        let hold = (FIRST_HOLD << (2 * failures.deaths.min(8))).min(LONGEST_HOLD);
        Failures { deaths: failures.deaths + 1, held_until: Some(pg::now() + hold), ..failures }.store(id);
    }
}

/// Called in a new transaction, after the refresh has been rolled back.
pub fn record_failure(id: i64, start: Timestamp, queue_wait: Duration, error: &Error) {
    Definition::lock(id);
    if Definition::find(id).is_some() {
        let before = Failures::of(id);
        let message = error.particulars.row.as_ref().map_or(error.message.clone(), |row| format!("{error}, in {row}"));
        Failures {
            consecutive: before.consecutive + 1,
            total: before.total + 1,
            last_error: Some(message.clone()),
            deaths: before.deaths,
            ..Failures::default()
        }
        .store(id);
        // A refresh fails only once recomputing has.
        Entry {
            start,
            action: Action::Full,
            reason: None,
            counts: Counts::default(),
            queue_wait,
            error: Some(&message),
        }
        .record(id);
    }
}
