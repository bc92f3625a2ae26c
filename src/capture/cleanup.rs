//! Deletes the log rows that every reader has passed.
//!
//! The readers, their frontiers and the log are read under one snapshot. A reader is added only
//! while writers are held off, so a snapshot that sees a row which it needs also sees the reader.

use super::log::{CHANGES, Log, Logged};
use crate::catalog::{Definition, Frontier, Reader, oid_value};
use crate::pg::lock::{self, Lock};
use crate::pg::{Horizon, Oid, Snapshot, Writer, transaction};
use crate::settings;
use std::collections::BTreeSet;

/// Trims the log of a source's table, and lets go of readers that are too far behind it. Returns
/// `false` if someone else was in the way. Never waits.
pub fn trim(relation: Oid) -> bool {
    trim_for(relation, |snapshot| Reader::of_relation(relation, snapshot).iter().map(|reader| reader.id).collect())
}

/// Trims the marks in a stream table's own log.
pub fn trim_marks(definition: &Definition) -> bool {
    trim_for(definition.view, |_| [definition.id].into())
}

/// Empties the log of a relation that has lost its last reader.
pub fn discard(relation: Oid) {
    lock::row(CHANGES.oid(), relation.into(), true);
    CHANGES.delete(&[oid_value(relation)]);
}

fn trim_for(relation: Oid, readers: impl Fn(&Snapshot) -> BTreeSet<i64>) -> bool {
    if !lock::row(CHANGES.oid(), relation.into(), false) {
        return false;
    }
    let (snapshot, log) = (Snapshot::latest(), Log::open());
    let limit = settings::MAX_LOG_MEGABYTES.get() << 20;
    let is_large = log.size(relation, &snapshot) > limit;
    let (mut positions, mut is_complete) = (Vec::new(), true);
    for id in readers(&snapshot) {
        let mut frontier = Frontier::find(id, &snapshot).unwrap_or_default();
        let mut behind = 0;
        if is_large || frontier.recompute.is_some() {
            log.pending(&[relation], (id, &frontier.position), &snapshot, |_, logged| behind += logged.bytes());
        }
        // A reader that is to recompute needs no log, unless it has begun to.
        let may_let_go = behind > if frontier.recompute.is_some() { 0 } else { limit };
        let is_idle = || {
            Definition::try_lock(id)
                && Frontier::find(id, &Snapshot::latest()).is_some_and(|now| now.position == frontier.position)
        };
        if may_let_go && is_idle() {
            frontier
                .recompute
                .get_or_insert_with(|| "it fell more than pg_trickle.max_log_size behind a source".into());
            // Having moved, the frontier turns away a refresh under an older snapshot.
            Horizon { xmax: frontier.position.xmax, running: frontier.position.running } = snapshot.horizon();
            frontier.store(id);
        } else {
            is_complete &= !may_let_go;
            positions.push((id, frontier.position));
        }
    }
    let table = CHANGES.open(Lock::RowExclusive);
    let mut writer = Writer::new(&table, &snapshot);
    snapshot.activate(|| {
        CHANGES.visit(&table, &snapshot, &[oid_value(relation)], |tuple| {
            if !positions.iter().any(|(id, position)| Logged(tuple).is_pending((*id, position))) {
                writer.delete(tuple.address());
            }
        });
    });
    transaction::next_command();
    is_complete
}
