//! Which stream tables to audit, and when: those that rest on something whose change the server has
//! reported, and all of them when a scheduler starts.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::catalog::{self, Definition};
use crate::pg::hooks;

/// The server tells a process of changes to its catalogs only when that begins a transaction.
const LOOK_PERIOD: Duration = Duration::from_secs(1);
/// Audits take no more than one part in so many of a worker's time.
const DUTY: u32 = 10;
const MOST_PER_JOB: usize = 100;

/// The stream tables that are waiting for an audit, or having one.
pub struct Audits {
    pub next_look: Instant,
    /// The last look did not end, and so what it was told is lost.
    has_lost_track: bool,
    suspects: BTreeSet<i64>,
    /// The suspects are taken in turn, after this one, so that none waits for ever.
    last: i64,
    running: Option<(Vec<i64>, Instant)>,
    rested: Instant,
}

impl Audits {
    pub fn new(now: Instant) -> Self {
        Self { next_look: now, has_lost_track: true, suspects: BTreeSet::new(), last: 0, running: None, rested: now }
    }

    /// Called in a transaction.
    pub fn look(&mut self, now: Instant) {
        self.next_look = now + LOOK_PERIOD;
        let has_lost_track = std::mem::replace(&mut self.has_lost_track, true);
        match hooks::AUDITS.take().filter(|_| !has_lost_track) {
            Some(changed) if changed.is_empty() => {}
            _ if !catalog::exists() => self.suspects.clear(),
            Some(changed) => {
                self.suspects.extend(BTreeSet::from_iter(changed).into_iter().flat_map(catalog::dependents))
            }
            None => self.suspects.extend(Definition::ids()),
        }
        self.has_lost_track = false;
    }

    pub fn due(&self) -> Option<Instant> {
        (!self.suspects.is_empty() && self.running.is_none()).then_some(self.rested)
    }

    pub fn begin(&mut self, now: Instant) -> Vec<i64> {
        let in_turn = self.suspects.range(self.last + 1..).chain(self.suspects.range(..=self.last));
        let ids: Vec<_> = in_turn.copied().take(MOST_PER_JOB).collect();
        self.suspects.retain(|id| !ids.contains(id));
        (self.last, self.running) = (ids.last().copied().unwrap_or(0), Some((ids.clone(), now)));
        ids
    }

    pub fn end(&mut self, is_complete: bool, now: Instant) {
        let Some((ids, begun)) = self.running.take() else { return };
        self.rested = now + (now - begun) * DUTY;
        if !is_complete {
            self.suspects.extend(ids);
            self.rested = self.rested.max(now + LOOK_PERIOD);
        }
    }
}
