//! Watches prepared transactions, since their commit runs none of our code.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::pg::{Oid, databases, spi};

/// The pause between looks starts at the first and doubles up to the second.
const PAUSES: (Duration, Duration) = (Duration::from_millis(5), Duration::from_millis(250));

/// The prepared transactions whose end is awaited.
#[derive(Default)]
pub struct Prepared {
    /// The relations that each wrote. `None` stands for any.
    watched: HashMap<u32, Vec<Option<Oid>>>,
    pause: Duration,
    pub next_look: Option<Instant>,
}

impl Prepared {
    pub fn watch(&mut self, xid: u32, relation: Option<Oid>, now: Instant) {
        self.watched.entry(xid).or_default().push(relation);
        self.pause = PAUSES.0;
        self.next_look = self.next_look.into_iter().chain([now + self.pause]).min();
    }

    /// Watches all of the database's, for when some may have gone unannounced.
    pub fn watch_all(&mut self, now: Instant) {
        let xids = "SELECT transaction::text::bigint FROM pg_prepared_xacts WHERE database = current_database()";
        for xid in spi::select(xids).iter().filter_map(|row| row[0].word()) {
            self.watch(xid as u32, None, now);
        }
    }

    /// What was written by those that have ended.
    pub fn take_ended(&mut self, now: Instant) -> Vec<Option<Oid>> {
        let ended = self.watched.extract_if(|&xid, _| !databases::is_in_progress(xid));
        let relations = ended.flat_map(|(_, relations)| relations).collect();
        self.pause = (self.pause * 2).min(PAUSES.1);
        self.next_look = (!self.watched.is_empty()).then_some(now + self.pause);
        relations
    }
}
