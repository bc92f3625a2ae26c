//! What each refresh did, and which are failing.

use super::Definition;
use super::table::{self, CatalogTable, word};
use crate::batch::Value;
use crate::dvm::state::Counts;
use crate::error::Error;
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
}

impl Failures {
    pub fn of(id: i64) -> Self {
        let row = FAILURES.rows(&[id.into()]).pop();
        row.map(|row| Self { consecutive: word(&row[1]), total: word(&row[2]), last_error: text::of(&row[3]) })
            .unwrap_or_default()
    }

    fn store(&self, id: i64) {
        FAILURES.put(
            1,
            &[
                id.into(),
                self.consecutive.into(),
                self.total.into(),
                self.last_error.as_deref().map_or(Value::Null, text::value),
            ],
        );
    }

    /// The caller holds the stream table's lock.
    pub fn clear(id: i64) {
        let failures = Self::of(id);
        if failures.consecutive > 0 {
            Self { total: failures.total, ..Self::default() }.store(id);
        }
    }
}

/// Called in a new transaction, after the refresh has been rolled back.
pub fn record_failure(id: i64, start: Timestamp, queue_wait: Duration, error: &Error) {
    Definition::lock(id);
    if Definition::find(id).is_some() {
        let before = Failures::of(id);
        Failures {
            consecutive: before.consecutive + 1,
            total: before.total + 1,
            last_error: Some(error.message.clone()),
        }
        .store(id);
        // A refresh fails only once recomputing has.
        Entry {
            start,
            action: Action::Full,
            reason: None,
            counts: Counts::default(),
            queue_wait,
            error: Some(&error.message),
        }
        .record(id);
    }
}
