//! How stream tables stand to those that they read.

use crate::catalog::{Definition, Reader};
use crate::error::{Error, SqlState};
use crate::graph;
use crate::lifecycle::compile::Compiled;
use crate::names::joined;
use crate::pg::lock::Lock;
use crate::pg::{self, Snapshot};
use crate::schedule::Schedule;
use std::time::Duration;

/// `ids` and all the stream tables that they read, each after those that it reads.
pub fn with_upstream(ids: impl IntoIterator<Item = i64>, lock: Lock, follow: impl Fn(i64) -> bool) -> Vec<i64> {
    fn visit(id: i64, lock: Lock, follow: &dyn Fn(i64) -> bool, path: &mut Vec<i64>, order: &mut Vec<i64>) {
        if let Some(start) = path.iter().position(|visited| *visited == id) {
            let names = path[start..].iter().chain([&id]).map(|id| Definition::get(*id).name());
            let error = Error::new(
                SqlState::INVALID_DEFINITION,
                format!("stream tables cannot form a cycle: {}", joined(names, " reads ")),
            );
            error.hint("Use a recursive CTE within one stream table.").raise();
        }
        if !order.contains(&id) {
            pg::check_stack_depth();
            path.push(id);
            Compiled::get(id, lock)
                .upstream
                .iter()
                .filter(|upstream| follow(**upstream))
                .for_each(|upstream| visit(*upstream, lock, follow, path, order));
            order.extend(path.pop());
        }
    }
    let mut order = Vec::new();
    ids.into_iter().for_each(|id| visit(id, lock, &follow, &mut Vec::new(), &mut order));
    order
}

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
