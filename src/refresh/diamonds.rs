//! Finds the stream tables that must be refreshed together.

use crate::catalog::{Definition, Reader};
use crate::graph;
use crate::pg::Snapshot;
use crate::schedule::Schedule;
use std::time::Duration;

/// Whether the stream table is in a diamond group, whatever the schedules are.
pub fn is_in_diamond(id: i64) -> bool {
    let (schedule, snapshot) = (Schedule::Every(Duration::ZERO), Snapshot::latest());
    let table = |definition: Definition| graph::GraphTable {
        id: definition.id,
        result: definition.result,
        reads: Reader::of(definition.id, &snapshot).iter().map(|reader| reader.relation).collect(),
        schedule: Some(schedule.clone()),
        atomic: definition.is_atomic,
        is_always_due: false,
    };
    let tables: Vec<_> = Definition::all().into_iter().map(table).collect();
    graph::units(&tables, &schedule).iter().any(|unit| unit.members.len() > 1 && unit.members.contains(&id))
}
