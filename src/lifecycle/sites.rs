//! Has Citus's workers remove a stream table's parts.

use super::partials;
use crate::catalog::{self, Definition, Reader, Site};
use crate::citus::exchange;
use crate::citus::message::{Commit, Request, Task};
use crate::citus::tables::{self, Distribution};
use crate::pg::lock::{self, Lock};
use crate::pg::relation::{self, Privilege};
use crate::pg::{Oid, Snapshot, session};

/// A transaction that changes capture on several workers could otherwise deadlock with a writer.
pub fn hold_writers_off(id: i64) {
    let sources = Reader::of(id, &Snapshot::latest()).into_iter().map(|reader| reader.relation);
    lock::relations(&Vec::from_iter(
        sources.filter(|table| tables::has_shards(*table)).map(|table| (table, Lock::ShareRowExclusive)),
    ));
}

/// Its next refresh makes those that it needs. The caller holds its lock.
pub fn remove_parts(id: i64, commit: Commit) {
    try_remove_parts(id, commit).unwrap_or_else(|table| exchange::refuse_answers(table));
}

/// An error is a table whose shards could not be asked.
fn try_remove_parts(id: i64, commit: Commit) -> Result<(), Oid> {
    let sites = if tables::is_loaded() { Site::all(id) } else { Vec::new() };
    // The shards of a table that has been dropped have taken their parts with them.
    let is_there = |site: &Site| {
        relation::exists(site.table) && matches!(tables::distribution(site.table), Some(Distribution::Hashed { .. }))
    };
    for (number, site) in sites.iter().enumerate().filter(|(_, site)| is_there(site)) {
        let request = Request::new((id, number), site.is_in_shard, commit, Task::Remove);
        let ask = || {
            if commit == Commit::Together {
                hold_writers_off(id);
                exchange::join_transaction(site.table);
            }
            exchange::try_ask(site.table, &request, |_, _| ())
        };
        let may_ask = session::acts_as(site.owner) && relation::allows(site.table, session::user(), Privilege::Select);
        if may_ask { ask() } else { session::as_role(catalog::owner(), ask) }.ok_or(site.table)?;
    }
    if !sites.is_empty() {
        Site::store_all(id, &[]);
    }
    Ok(())
}

/// Removes its partial results too. Within `ALTER TABLE`, its parts are left to `after_alter`.
pub fn remove_all(id: i64) {
    _ = try_remove_parts(id, Commit::Together);
    partials::drop_all(id);
}

pub fn after_alter() {
    if !catalog::is_maintaining() {
        Site::ids()
            .into_iter()
            .filter(|id| Definition::find(*id).is_none() && Definition::try_lock(*id))
            .for_each(remove_all);
    }
}
