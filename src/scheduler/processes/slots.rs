//! Sharing `max_worker_processes` when it is too low.
//!
//! A scheduler that can get no worker refreshes by itself, and others keep one worker each. While a
//! database cannot even get a scheduler, all do without workers and take turns.

use std::time::{Duration, Instant};

use super::board::{Board, with_board};
use crate::error::{Error, SqlState};
use crate::pg::shared::Process;
use crate::pg::{self, Oid};

/// How long after a shortage slots are still spared, lest they change hands all the time.
const THRIFT: Duration = Duration::from_secs(10);
const BETWEEN_WARNINGS: Duration = Duration::from_secs(600);

/// How many workers a scheduler may have, of the number that it wants.
pub fn allowance(board: &Board, wanted: usize, now: Instant) -> usize {
    let recent = |time: Option<Instant>| time.is_some_and(|time| now < time + THRIFT);
    match (recent(board.contended_at), recent(board.starved_at)) {
        (true, _) => 0,
        (false, true) => 1,
        (false, false) => wanted,
    }
}

/// Notes that a scheduler could not start a worker. If it has none, others are asked to spare some.
pub fn note_shortage(oid: Oid, has_workers: bool, now: Instant) {
    let schedulers = with_board(|board| {
        board.database(oid).into_iter().for_each(|database| database.short_of_slots = Some(now));
        let first = !has_workers && board.starved_at.replace(now).is_none_or(|before| now >= before + THRIFT);
        if first { board.schedulers() } else { Vec::new() }
    });
    schedulers.into_iter().for_each(Process::wake);
}

/// Warns in the server's log, now and then.
#[derive(Default)]
pub struct SlotWarning(Option<Instant>);

impl SlotWarning {
    pub fn give(&mut self, what: &str, consequence: &str, now: Instant) {
        if self.0.is_none_or(|given| now >= given + BETWEEN_WARNINGS) {
            self.0 = Some(now);
            let message = format!("pg_trickle has no free slot for {what}");
            pg::warning(Error::new(SqlState::WARNING, message).detail(consequence).hint("Raise max_worker_processes."));
        }
    }
}
