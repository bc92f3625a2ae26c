//! The one process that starts schedulers: for each database when it first sees it, and from then
//! on when a commit or a departing scheduler asks for one.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use super::SCHEDULER;
use super::board::with_board;
use super::slots::SlotWarning;
use crate::pg::background::{self, ProcessHandle};
use crate::pg::shared::Process;
use crate::pg::{self, Oid, databases};
use crate::settings;

/// How often it looks for new databases.
const TICK: Duration = Duration::from_millis(500);
/// How soon it tries again for a database that had to wait.
const RETRY: Duration = Duration::from_millis(50);
/// How long a database waits for a slot before others are asked to give one up.
const PATIENCE: Duration = Duration::from_millis(200);

pub fn main(_: u32) {
    background::on_exit(|| with_board(|board| (board.launcher, board.contended) = (None, false)));
    with_board(|board| board.launcher = Some(Process::current()));
    background::connect(None, &[(c"default_transaction_isolation", c"read committed")]);
    let mut launcher = Launcher::default();
    loop {
        let next = if settings::ENABLED.get() {
            Some(background::transaction(|| launcher.launch(Instant::now())).unwrap_or_else(|error| {
                pg::warning(error);
                Instant::now() + TICK
            }))
        } else {
            launcher.seen.clear();
            None
        };
        background::sleep(next);
    }
}

#[derive(Default)]
struct Launcher {
    /// The databases for which a scheduler has been asked at least once.
    seen: HashSet<Oid>,
    started: HashMap<Oid, ProcessHandle>,
    /// Since when there has been a scheduler that could not be started.
    stuck_since: Option<Instant>,
    warning: SlotWarning,
}

impl Launcher {
    /// Starts the schedulers that are due, longest waiting first. Returns when to look again.
    fn launch(&mut self, now: Instant) -> Instant {
        let mut next = now + TICK;
        let mut out_of_slots = false;
        self.started.retain(|_, handle| !handle.has_ended());
        for (due, oid) in self.wanted(now) {
            if due > now {
                next = next.min(due);
                break;
            }
            next = next.min(now + RETRY);
            if !self.started.contains_key(&oid) && !databases::is_held(oid) && !self.start(oid, due, now) {
                out_of_slots = true;
                break;
            }
        }
        self.stuck_since = out_of_slots.then(|| self.stuck_since.unwrap_or(now));
        self.ask_for_slots(now);
        next
    }

    fn wanted(&mut self, now: Instant) -> Vec<(Instant, Oid)> {
        let open: HashSet<Oid> = databases::open_ones().into_iter().collect();
        self.seen.retain(|oid| open.contains(oid));
        let mut wanted: Vec<_> = with_board(|board| {
            if std::mem::take(&mut board.overflowed) {
                self.seen.clear();
            }
            board.databases.retain(|database| database.scheduler.is_some() || open.contains(&database.oid));
            for &oid in &open {
                if !self.seen.contains(&oid) {
                    let Some(database) = board.enter(oid) else { break };
                    database.due = Some(now);
                    self.seen.insert(oid);
                }
            }
            let unserved = board.databases.iter().filter(|database| database.scheduler.is_none());
            unserved.filter_map(|database| Some((database.due?, database.oid))).collect()
        });
        wanted.sort_unstable();
        wanted
    }

    fn start(&mut self, oid: Oid, due: Instant, now: Instant) -> bool {
        let set_due = |time| with_board(|board| board.database(oid).map(|database| database.due = Some(time)));
        // This stands only if the process cannot be forked.
        set_due(now + 2 * TICK);
        let Some(handle) = SCHEDULER.start(oid) else {
            set_due(due);
            return false;
        };
        self.started.insert(oid, handle);
        true
    }

    /// While a database waits, schedulers do without workers and take turns.
    fn ask_for_slots(&mut self, now: Instant) {
        let contended = self.stuck_since.is_some_and(|since| now >= since + PATIENCE);
        let schedulers: Vec<_> = with_board(|board| {
            board.contended_at = board.contended_at.max(contended.then_some(now));
            let news = !std::mem::replace(&mut board.contended, contended) && contended;
            if news { board.schedulers() } else { Vec::new() }
        });
        schedulers.into_iter().for_each(Process::wake);
        if contended {
            self.warning.give("a database's scheduler", "Databases take turns, so refreshes may be late.", now);
        }
    }
}
