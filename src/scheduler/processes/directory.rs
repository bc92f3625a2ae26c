//! The scheduler's copy of the catalog: who reads what, and on which schedule.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use crate::catalog::{self, Build, Definition, Frontier, Reader};
use crate::graph::{self, GraphTable, Unit};
use crate::host::pending;
use crate::pg::{self, Oid, Snapshot, Timestamp};
use crate::schedule::Schedule;
use crate::scheduler::queue::Queue;
use crate::settings;

/// Whose logs a survey reads.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// Those of stream tables that are new or altered.
    Changes,
    /// Commits may have gone unannounced.
    Everything,
}

/// `None` in IMMEDIATE mode, and `Manual` while it is suspended.
pub fn schedule_of(definition: &Definition) -> Option<Schedule> {
    match definition.is_suspended {
        true => Some(Schedule::Manual),
        false => definition.schedule.as_deref().map(|text| Schedule::parse(text).unwrap_or(Schedule::Manual)),
    }
}

fn tables(definitions: &[Definition]) -> Vec<GraphTable> {
    let mut reads: HashMap<i64, BTreeSet<Oid>> = HashMap::new();
    for reader in Reader::all() {
        reads.entry(reader.id).or_default().insert(reader.relation);
    }
    let table = |definition: &Definition| GraphTable {
        id: definition.id,
        result: definition.result,
        reads: reads.remove(&definition.id).unwrap_or_default(),
        schedule: schedule_of(definition),
        atomic: definition.is_atomic,
        is_always_due: Build::find(definition.id).is_some_and(|build| build.is_always_due)
            || Frontier::find(definition.id, &Snapshot::latest())
                .is_some_and(|frontier| frontier.recompute.is_some() && frontier.position.state_is_stale),
    };
    definitions.iter().map(table).collect()
}

fn units_of(tables: &[GraphTable]) -> Vec<Unit> {
    let default = Schedule::parse(&settings::DEFAULT_SCHEDULE.get());
    graph::units(tables, &default.unwrap_or(Schedule::Manual))
}

/// How the scheduler refreshes these, which are all of the database's stream tables.
pub fn units(definitions: &[Definition]) -> Vec<Unit> {
    units_of(&tables(definitions))
}

/// The stream tables of one database, by the relations that they read.
#[derive(Default)]
pub struct Directory {
    has_tables: bool,
    /// Those that are in a unit, each with its query's view and text.
    known: HashMap<i64, (GraphTable, Oid, String)>,
    /// The stream tables that a write to each log puts out of date.
    readers: HashMap<Oid, Vec<i64>>,
    /// The stream table that each relation is.
    results: HashMap<Oid, i64>,
}

impl Directory {
    pub fn is_empty(&self) -> bool {
        !self.has_tables
    }

    pub fn readers(&self, relation: Oid) -> &[i64] {
        self.readers.get(&relation).map_or(&[], Vec::as_slice)
    }

    pub fn invalidate(&self, queue: &mut Queue, relation: Oid, commits: u64, now: Instant) {
        for &id in self.readers(relation) {
            match self.results.get(&relation) {
                Some(&upstream) => queue.pass_on(upstream, id, commits, now),
                None => queue.invalidate(id, commits, now, now),
            }
        }
    }

    /// Reads the catalog again, and queues what the logs show to be out of date.
    pub fn survey(&mut self, queue: &mut Queue, scope: Scope, now: Instant) {
        let definitions = if catalog::exists() { Definition::all() } else { Vec::new() };
        let tables = if definitions.is_empty() { Vec::new() } else { tables(&definitions) };
        let units = units_of(&tables);
        let scheduled: BTreeSet<i64> = units.iter().flat_map(|unit| &unit.members).copied().collect();
        queue.configure(units, now);
        // If this fails half-way, all of them count as new the next time.
        let old = std::mem::take(&mut self.known);
        let mut new = Self { has_tables: catalog::exists() && Definition::any(), ..Self::default() };
        for (definition, table) in definitions.iter().zip(tables).filter(|(_, table)| scheduled.contains(&table.id)) {
            let id = definition.id;
            new.results.insert(definition.result, id);
            // Writers maintain an IMMEDIATE table, and name its view if they could not.
            for &relation in table.reads.iter().filter(|_| table.schedule.is_some()).chain([&definition.view]) {
                new.readers.entry(relation).or_default().push(id);
            }
            let entry = (table, definition.view, definition.query.clone());
            let is_new = old.get(&id) != Some(&entry);
            if is_new || scope == Scope::Everything && queue.listens(id) {
                inspect(definition, is_new, queue, now);
            }
            new.known.insert(id, entry);
        }
        *self = new;
    }
}

fn inspect(definition: &Definition, is_new: bool, queue: &mut Queue, now: Instant) {
    let instant = |time: Timestamp| {
        let age = Duration::from_micros(pg::now().saturating_sub(time).max(0) as u64);
        now.checked_sub(age).unwrap_or(now)
    };
    let backlog = pending::backlog(definition);
    if is_new {
        queue.introduce(definition.id, backlog.data_timestamp.map(instant), now);
    }
    if backlog.data_timestamp.is_none() || backlog.is_due && definition.is_immediate() {
        queue.urge(definition.id, now);
    } else if backlog.is_due {
        queue.invalidate(definition.id, 1, backlog.since.map_or(now, instant), now);
    }
}
