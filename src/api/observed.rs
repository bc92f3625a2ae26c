//! What `pgt_status()`, `metrics()` and `health_check()` look at. It takes no lock on a user's table.

use super::is_visible;
use crate::capture::Log;
use crate::catalog::{Definition, Failures, Frontier, Mode, Reader, Statistics};
use crate::host::pending::{self, Backlog};
use crate::pg::{self, Oid, Snapshot, Timestamp, relation};
use crate::schedule::Schedule;
use crate::scheduler;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

/// Backlogs whose `since` also counts what the stream tables upstream are waiting for.
#[derive(Default)]
pub struct Backlogs(HashMap<i64, Backlog>);

impl Backlogs {
    pub fn of(&mut self, definition: &Definition) -> Backlog {
        if let Some(known) = self.0.get(&definition.id) {
            return known.clone();
        }
        pg::check_stack_depth();
        let mut backlog = pending::backlog(definition);
        let committed = scheduler::totals(definition.id).map(|totals| totals.latest);
        backlog.data_timestamp = backlog.data_timestamp.map(|refreshed| refreshed.max(committed.unwrap_or(refreshed)));
        // Noted first, so that a cycle ends here.
        self.0.insert(definition.id, backlog.clone());
        let sources: BTreeSet<_> =
            Reader::of(definition.id, &Snapshot::latest()).iter().map(|reader| reader.source.0).collect();
        let upstream =
            sources.into_iter().filter_map(Definition::of_result).filter_map(|upstream| self.of(&upstream).since);
        backlog.since = upstream.chain(backlog.since).min();
        self.0.insert(definition.id, backlog.clone());
        backlog
    }
}

/// The age of the oldest pending change. `None` until the stream table is populated.
pub fn staleness(backlog: &Backlog) -> Option<Duration> {
    let age = backlog.since.map_or(0, |since| (pg::now() - since).max(0) as u64);
    backlog.data_timestamp.map(|_| Duration::from_micros(age))
}

/// A stream table, with how it is doing.
pub struct StreamTable {
    pub definition: Definition,
    pub name: String,
    pub staleness: Option<Duration>,
    /// The staleness that its schedule allows, if that is a duration.
    pub wanted: Option<Duration>,
    pub failures: Failures,
    pub data_timestamp: Option<Timestamp>,
    /// Each with its changed rows that are yet to be applied.
    pub sources: BTreeMap<Oid, u64>,
}

impl StreamTable {
    /// Whether it is staler than its schedule allows.
    pub fn is_behind(&self) -> bool {
        /// A refresh takes time, so not even the schedule `0s` is late at once.
        const GRACE: Duration = Duration::from_secs(1);
        let wanted = if self.definition.mode == Mode::Immediate { Some(Duration::ZERO) } else { self.wanted };
        self.staleness.zip(wanted).is_some_and(|(staleness, wanted)| staleness > wanted + GRACE)
    }

    pub fn statistics(&self) -> Statistics {
        let mut statistics = Frontier::find(self.definition.id, &Snapshot::latest()).unwrap_or_default().statistics;
        scheduler::totals(self.definition.id).iter().for_each(|totals| totals.add_to(&mut statistics));
        statistics
    }
}

/// A partitioned table or a parent counts with all that is read through it.
pub struct ObservedSource {
    pub name: String,
    /// For the reader that is furthest behind.
    pub pending: u64,
    pub log_bytes: u64,
}

/// The stream tables that the current role may see, and their sources.
pub struct Observed {
    pub tables: Vec<StreamTable>,
    pub sources: BTreeMap<Oid, ObservedSource>,
}

impl Observed {
    pub fn now() -> Self {
        let definitions = Definition::all();
        let units = scheduler::units(&definitions);
        let periods: HashMap<_, _> =
            units.iter().flat_map(|unit| unit.members.iter().map(|&id| (id, unit.cadence.every))).collect();
        let (snapshot, mut backlogs) = (Snapshot::latest(), Backlogs::default());
        let mut sources: BTreeMap<Oid, (u64, BTreeSet<Oid>)> = BTreeMap::new();
        let table = |definition: Definition| {
            let (backlog, readers) = (backlogs.of(&definition), Reader::of(definition.id, &snapshot));
            let pending_of = |reader: &Reader| backlog.changes.get(&reader.source.0).copied().unwrap_or(0);
            for reader in &readers {
                let (pending, relations) = sources.entry(reader.source.0).or_default();
                *pending = pending_of(reader).max(*pending);
                relations.insert(reader.relation);
            }
            let wanted = match definition.schedule.as_deref().map(Schedule::parse) {
                Some(Ok(Schedule::Every(period))) => Some(period),
                Some(Ok(Schedule::Calculated)) => periods.get(&definition.id).copied().flatten(),
                _ => None,
            };
            StreamTable {
                name: definition.name(),
                staleness: staleness(&backlog),
                wanted,
                failures: Failures::of(definition.id),
                data_timestamp: backlog.data_timestamp,
                sources: readers.iter().map(|reader| (reader.source.0, pending_of(reader))).collect(),
                definition,
            }
        };
        let tables = definitions.into_iter().filter(is_visible).map(table).collect();
        let log = Log::open();
        let sources = sources.into_iter().map(|(oid, (pending, relations))| {
            let log_bytes = relations.iter().map(|&relation| log.estimated_size(relation, &snapshot)).sum();
            (oid, ObservedSource { name: relation::name(oid), pending, log_bytes })
        });
        Self { tables, sources: sources.collect() }
    }
}
