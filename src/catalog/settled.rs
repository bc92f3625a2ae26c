//! Remembers which IMMEDIATE stream tables have nothing pending but a transaction's own changes, so that
//! its reads and its commit need not look.
//!
//! Whoever leaves a mark, or asks for a recompute, tells every backend to forget that.

use super::frontier::SENTINELS;
use crate::pg::{Horizon, Local, hooks, relation};
use std::collections::BTreeMap;

/// Each with the snapshot under which it was found so.
static SETTLED: Local<BTreeMap<i64, Horizon>> = Local::new(BTreeMap::new());

/// It takes effect as the transaction commits.
pub fn unsettle() {
    relation::invalidate(SENTINELS.oid());
}

/// Whether it is so under a snapshot with this horizon. `look` says, if that is not known.
pub fn is_settled(id: i64, horizon: &Horizon, look: impl FnOnce() -> bool) -> bool {
    if hooks::SETTLED.take().is_none_or(|changed| !changed.is_empty() && changed.contains(&SENTINELS.oid())) {
        SETTLED.with(BTreeMap::clear);
    }
    SETTLED.with(|settled| settled.get(&id).is_some_and(|since| horizon.includes(since))) || {
        // An older snapshot could miss a mark of which we have already been told.
        let is_latest = horizon.includes(&crate::pg::Snapshot::latest().horizon());
        let is_settled = look();
        SETTLED.with(|settled| settled.extend((is_settled && is_latest).then(|| (id, horizon.clone()))));
        is_settled
    }
}
