//! The scheduler's processes, and what backends ask of them.

mod audits;
mod board;
mod chores;
mod database;
mod directory;
mod last_words;
mod launcher;
mod pool;
mod prepared;
mod slots;
mod tallies;
mod worker;

use std::time::{Duration, Instant};

use super::queue::Counters;
use crate::capture::{self, Committed};
use crate::pg::background::Program;
use crate::pg::{databases, hooks};
use board::BOARD;
pub use directory::units;

const LAUNCHER: Program = Program { name: "launcher", symbol: "pgt_launcher" };
const SCHEDULER: Program = Program { name: "scheduler", symbol: "pgt_scheduler" };
const WORKER: Program = Program { name: "worker", symbol: "pgt_worker" };

crate::background_programs! {
    pgt_launcher => launcher::main,
    pgt_scheduler => database::main,
    pgt_worker => worker::main,
}

/// Called once, as the library is loaded.
pub fn init() {
    if hooks::is_preloading() {
        BOARD.reserve();
        LAUNCHER.keep_running();
        databases::make_way_for_commands(capture::note_catalog_change);
        capture::on_commit(announce);
    }
}

/// Tells the database's scheduler of a commit, or has the launcher start one.
fn announce(committed: &Committed) {
    let (oid, time) = (databases::current(), crate::pg::now());
    let sleeper = BOARD.with(|board| {
        committed.tallies.iter().for_each(|tally| board.tallies.add(oid, tally, time));
        let launcher = board.launcher;
        let Some(database) = board.enter(oid) else {
            board.overflowed = true;
            return launcher;
        };
        let wake = database.news.post(committed);
        if database.scheduler.is_some() {
            return database.scheduler.filter(|_| wake);
        }
        let now = Instant::now();
        let later = database.due.is_none_or(|due| due > now);
        later.then(|| database.due = Some(now)).and(launcher)
    });
    if let Some(process) = sleeper.flatten() {
        process.wake();
    }
}

/// What the commits that have run side by side have done to a stream table of the current database.
pub fn totals(id: i64) -> Option<tallies::Totals> {
    BOARD.with(|board| board.tallies.of(databases::current(), id))?
}

/// The scheduler's state, for the current database.
pub struct Status {
    pub counters: Counters,
    pub has_launcher: bool,
    /// How long ago a process that was needed could last not be started.
    pub last_shortage: Option<Duration>,
}

/// `None` if the library is not preloaded.
pub fn status() -> Option<Status> {
    let oid = databases::current();
    BOARD.with(|board| {
        let entry = board.database(oid).map(|database| (database.counters, database.short_of_slots));
        let (counters, short_of_slots) = entry.unwrap_or_default();
        let last_shortage = short_of_slots.max(board.contended_at).map(|time| time.elapsed());
        Status { counters, has_launcher: board.launcher.is_some(), last_shortage }
    })
}
