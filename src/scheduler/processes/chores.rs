//! When to trim the change logs and prune the history: after activity, and never at rest.

use std::time::{Duration, Instant};

/// They are done once there has been no activity for this long,
const LULL: Duration = Duration::from_secs(1);
/// or else this long after it began,
const LONGEST_WAIT: Duration = Duration::from_secs(3);
/// but take no more than one part in so many of a worker's time, with pauses of at most a minute.
const DUTY: u32 = 20;
const LONGEST_REST: Duration = Duration::from_secs(60);

/// When the chores were last done, and what has happened since.
pub struct Chores {
    /// The first since they were last begun.
    activity: Option<Instant>,
    last_activity: Instant,
    begun: Option<Instant>,
    rested: Instant,
    running: bool,
}

impl Chores {
    /// They are due at once, for whatever was left undone.
    pub fn new(now: Instant) -> Self {
        Self { activity: None, last_activity: now, begun: None, rested: now, running: false }
    }

    pub fn note_activity(&mut self, now: Instant) {
        self.activity.get_or_insert(now);
        self.last_activity = now;
    }

    /// They are done once more when the history of the last activity has expired.
    pub fn due(&self, retention: Duration) -> Option<Instant> {
        let Some(begun) = self.begun else { return Some(self.rested) };
        let wanted = match self.activity {
            Some(first) => Some((self.last_activity + LULL).min(first + LONGEST_WAIT)),
            None => Some(self.last_activity + retention).filter(|&expiry| expiry > begun),
        };
        wanted.filter(|_| !self.running).map(|time| time.max(self.rested))
    }

    pub fn begin(&mut self, now: Instant) {
        (self.activity, self.begun, self.running) = (None, Some(now), true);
    }

    pub fn end(&mut self, complete: bool, now: Instant) {
        self.running = false;
        self.rested = now + self.begun.map_or(Duration::ZERO, |begun| (now - begun) * DUTY).min(LONGEST_REST);
        if !complete {
            self.note_activity(now);
        }
    }
}
