//! Stops a scheduled refresh that is in the way of a command, and keeps the next from starting.
//!
//! A worker shares a lock on each stream table's *schedule* while it refreshes. A command takes that lock for
//! itself before any other, so that it holds no one up while it waits.

use crate::catalog::{self, Definition};
use crate::pg::lock::{self, Sharing};
use crate::pg::{self, Oid, databases, signals, spi};
use std::collections::BTreeSet;
use std::time::Duration;

const SCHEDULE: u16 = 1;
const PAUSE: Duration = Duration::from_millis(5);

fn lock(id: i64, sharing: Sharing, wait: bool) -> bool {
    lock::object(catalog::table_of_definitions(), (id as u32, SCHEDULE), sharing, wait)
}

/// For a worker. Returns `false` if a command is at work on the stream table.
pub fn try_to_begin(id: i64) -> bool {
    lock(id, Sharing::Shared, false)
}

/// No scheduled refresh of these runs from now until the transaction ends.
pub fn stop_refreshes(ids: &BTreeSet<i64>) {
    for &id in ids {
        while !lock(id, Sharing::Exclusive, false) {
            let holders = spi::select(&format!(
                "SELECT pid FROM pg_locks WHERE locktype = 'object' AND granted
                 AND (database, classid, objid, objsubid) = ({}::oid, {}::oid, {}::oid, {SCHEDULE})",
                databases::current(),
                catalog::table_of_definitions(),
                id as u32,
            ));
            match holders.iter().all(|row| signals::ask_to_yield(row[0].word().unwrap_or(0) as i32)) {
                true => pg::pause(PAUSE),
                false => _ = lock(id, Sharing::Exclusive, true),
            }
        }
    }
}

/// The stream tables that rest on these objects, or on one another after that.
pub fn resting_on(objects: impl IntoIterator<Item = Oid>) -> Vec<Definition> {
    let (mut waiting, mut seen, mut found) = (Vec::from_iter(objects), BTreeSet::new(), Vec::new());
    while let Some(object) = waiting.pop() {
        for definition in
            catalog::dependents(object).into_iter().filter(|id| seen.insert(*id)).filter_map(Definition::find)
        {
            waiting.push(definition.result);
            found.push(definition);
        }
    }
    found
}

/// Stops the refreshes of the stream table, and of all that read it.
pub fn stop_with_downstream(definition: &Definition) {
    stop_refreshes(&resting_on([definition.result]).iter().chain([definition]).map(|found| found.id).collect());
}
