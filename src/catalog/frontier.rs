//! How far a stream table has got, and what its refreshes have measured.

use super::table::CatalogTable;
use super::{Action, Build};
use crate::batch::Value;
use crate::dvm::cost::Timings;
use crate::dvm::inputs::Measurements;
use crate::dvm::state::Counts;
use crate::pg::{Oid, Snapshot, Timestamp, text};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::time::Duration;

pub(super) const FRONTIERS: CatalogTable = CatalogTable("frontiers", "frontiers_pkey");
pub(super) const SENTINELS: CatalogTable = CatalogTable("sentinels", "sentinels_pkey");

/// The first byte of a stored position or of stored statistics.
const VERSION: u8 = 1;

/// The snapshot of a refresh. Transactions commit in no order, so no single number would do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// The first transaction that had not begun.
    pub xmax: i64,
    pub running: Vec<i64>,
    /// The refreshing transaction, and the last of its own log rows that it had written by then.
    pub refresher: (i64, i64),
    /// The rows were recomputed without the state tables, which are thus out of date.
    pub state_is_stale: bool,
}

impl Position {
    /// Whether the refresh had not seen this log row.
    pub fn precedes(&self, xid: i64, sequence: i64) -> bool {
        if xid == self.refresher.0 {
            sequence > self.refresher.1
        } else {
            xid >= self.xmax || self.running.contains(&xid)
        }
    }
}

/// How many durations fell under each bound.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Histogram {
    /// The observations in each bucket alone, the last being unbounded.
    pub counts: [u64; Histogram::BOUNDS.len() + 1],
    pub sum: f64,
}

impl Histogram {
    /// In seconds.
    pub const BOUNDS: [f64; 8] = [0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0];

    pub fn observe(&mut self, seconds: f64) {
        self.counts[Self::BOUNDS.partition_point(|bound| *bound < seconds)] += 1;
        self.sum += seconds;
    }
}

/// What a stream table's refreshes have measured. A field may only be added at the end, and must read a zero as empty.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Statistics {
    pub timings: Timings,
    /// Of the last refresh that had something to do.
    pub measurements: Measurements,
    /// The plan's operators: number, reader's number, type and strategy.
    pub operators: Vec<(usize, Option<usize>, String, String)>,
    /// By `Action`.
    pub refreshes: [u64; 3],
    /// Inserted, updated and deleted.
    pub rows: [u64; 3],
    pub duration: Histogram,
    pub queue_wait: Histogram,
    /// The number of each scan among the operators, and the table that it reads.
    pub scans: Vec<(usize, Oid)>,
}

impl Statistics {
    /// Counts a refresh that has taken so many seconds.
    pub fn count(&mut self, action: Action, counts: Counts, seconds: f64, queue_wait: Duration) {
        self.refreshes[action as usize] += 1;
        self.rows
            .iter_mut()
            .zip([counts.inserted, counts.updated, counts.deleted])
            .for_each(|(total, rows)| *total += rows);
        self.duration.observe(seconds);
        self.queue_wait.observe(queue_wait.as_secs_f64());
    }

    fn decode(value: &Value) -> Option<Self> {
        decode(value).or_else(|| decode(&[value.bytes()?, &[0]].concat().into()))
    }
}

/// Where a stream table's last refresh left it.
#[derive(Clone, Debug, Default)]
pub struct Frontier {
    /// `None` until the table is populated.
    pub data_timestamp: Option<Timestamp>,
    /// Why the next refresh cannot be differential. The log is not kept for such a table.
    pub recompute: Option<String>,
    pub position: Position,
    pub statistics: Statistics,
}

pub(super) fn encode(value: &impl Serialize) -> Value<'static> {
    postcard::to_extend(value, vec![VERSION]).expect("writing to memory succeeds").into()
}

pub(super) fn decode<T: DeserializeOwned>(value: &Value) -> Option<T> {
    postcard::from_bytes(value.bytes()?.strip_prefix(&[VERSION])?).ok()
}

impl Frontier {
    pub fn find(id: i64, snapshot: &Snapshot) -> Option<Self> {
        Self::read(id, snapshot, true)
    }

    /// The same, with no statistics.
    pub fn without_statistics(id: i64, snapshot: &Snapshot) -> Option<Self> {
        Self::read(id, snapshot, false)
    }

    fn read(id: i64, snapshot: &Snapshot, with_statistics: bool) -> Option<Self> {
        FRONTIERS.first(snapshot, &[id.into()], |row| {
            let position = decode(&row.get(3));
            Self {
                data_timestamp: row.get(1).word(),
                recompute: text::of(&row.get(2))
                    .or_else(|| position.is_none().then(|| "its frontier is damaged".into())),
                position: position.unwrap_or_default(),
                statistics: with_statistics.then(|| Statistics::decode(&row.get(4))).flatten().unwrap_or_default(),
            }
        })
    }

    /// The caller holds the stream table's lock.
    pub fn store(&self, id: i64) {
        if self.recompute.is_some() || self.position.state_is_stale {
            super::settled::unsettle();
        }
        let recompute = self.recompute.as_deref().map_or(Value::Null, text::value);
        let data_timestamp = self.data_timestamp.map_or(Value::Null, Value::Word);
        FRONTIERS.put(1, &[id.into(), data_timestamp, recompute, encode(&self.position), encode(&self.statistics)]);
    }

    /// Whether the stored rows and states are those of its position, so that changes can be applied to them.
    pub fn is_usable(&self, id: i64, build: &Build) -> bool {
        self.recompute.is_none() && !self.position.state_is_stale && !(build.unlogged && Self::has_crashed(id))
    }

    /// Makes the next refresh a recompute. The caller holds the stream table's lock.
    pub fn require_recompute(id: i64, reason: &str) {
        let mut frontier = Self::find(id, &Snapshot::latest()).unwrap_or_default();
        frontier.recompute.get_or_insert_with(|| reason.into());
        frontier.store(id);
    }

    /// Whether unlogged tables may have been emptied since `set_sentinel`.
    pub fn has_crashed(id: i64) -> bool {
        crate::pg::transaction::is_standby() || SENTINELS.rows(&[id.into()]).is_empty()
    }

    pub fn set_sentinel(id: i64) {
        SENTINELS.put(1, &[id.into()]);
    }
}
