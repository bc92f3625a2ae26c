//! A scheduler's workers. They start when there is work for them, and live on to keep their plans.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::WORKER;
use super::board::{Job, with_board};
use crate::pg::background::ProcessHandle;
use crate::pg::shared::Process;
use crate::pg::{Oid, signals};
use crate::scheduler::queue::Outcome;

/// A worker that has had nothing to do for this long gives its slot back.
const LINGER: Duration = Duration::from_secs(300);

struct Worker<T> {
    seat: u32,
    process: ProcessHandle,
    task: Option<T>,
    idle_since: Instant,
}

/// `T` is what the scheduler knows a job by.
pub struct Pool<T> {
    database: Oid,
    workers: Vec<Worker<T>>,
    /// The seat that last refreshed each unit, and so has its plans, by the unit's first member.
    favourites: HashMap<i64, u32>,
}

impl<T> Pool<T> {
    pub fn new(database: Oid) -> Self {
        Self { database, workers: Vec::new(), favourites: HashMap::new() }
    }

    pub fn len(&self) -> usize {
        self.workers.len()
    }

    pub fn is_empty(&self) -> bool {
        self.workers.is_empty()
    }

    pub fn tasks(&self) -> impl Iterator<Item = &T> {
        self.workers.iter().filter_map(|worker| worker.task.as_ref())
    }

    pub fn has_idle_worker(&self) -> bool {
        self.workers.iter().any(|worker| worker.task.is_none())
    }

    /// Adds an idle worker, if the server has a slot for it.
    pub fn grow(&mut self, now: Instant) -> bool {
        let Some(seat) = with_board(|board| board.add_seat(self.database)) else { return false };
        let Some(process) = WORKER.start(seat) else {
            vacate(seat);
            return false;
        };
        self.workers.push(Worker { seat, process, task: None, idle_since: now });
        true
    }

    /// Hands the job to an idle worker, or gives the task back if that cannot be done.
    pub fn assign(&mut self, job: &Job, task: T) -> Result<(), T> {
        let unit = match job {
            Job::Refresh { members, .. } => members.first().copied(),
            Job::Audit { .. } | Job::Housekeeping => None,
        };
        let favourite = unit.and_then(|unit| self.favourites.get(&unit).copied());
        let idle = self.workers.iter_mut().filter(|worker| worker.task.is_none());
        let Some(worker) = idle.min_by_key(|worker| Some(worker.seat) != favourite) else { return Err(task) };
        let Some(process) = with_board(|board| Some(board.assign(worker.seat, job)?.worker)) else { return Err(task) };
        process.into_iter().for_each(Process::wake);
        worker.task = Some(task);
        self.favourites.extend(unit.map(|unit| (unit, worker.seat)));
        Ok(())
    }

    /// Has the worker of a task give it up.
    pub fn interrupt(&self, is_wanted: impl Fn(&T) -> bool) {
        for worker in self.workers.iter().filter(|worker| worker.task.as_ref().is_some_and(&is_wanted)) {
            with_board(|board| board.seat(worker.seat)?.worker)
                .into_iter()
                .for_each(|process| _ = signals::ask_to_yield(process.pid()));
        }
    }

    /// The jobs that have ended. One whose worker was stopped has failed.
    pub fn collect(&mut self, now: Instant) -> Vec<(T, Outcome)> {
        let mut ended = Vec::new();
        self.workers.retain_mut(|worker| {
            let gone = worker.process.has_ended();
            let reported = worker.task.as_ref().and_then(|_| with_board(|board| board.take_outcome(worker.seat)));
            if let Some(outcome) = reported.or(gone.then_some(Outcome::Failed)) {
                ended.extend(worker.task.take().map(|task| (task, outcome)));
                worker.idle_since = now;
            }
            if gone {
                vacate(worker.seat);
            }
            !gone
        });
        ended
    }

    /// Dismisses the idle workers that have lingered, and others until at most `limit` are left.
    pub fn shrink(&mut self, limit: usize, now: Instant) {
        for position in (0..self.workers.len()).rev() {
            let worker = &self.workers[position];
            if worker.task.is_none() && (self.workers.len() > limit || now >= worker.idle_since + LINGER) {
                let seat = self.workers.remove(position).seat;
                self.favourites.retain(|_, favourite| *favourite != seat);
                vacate(seat);
            }
        }
    }

    /// When a worker will have lingered.
    pub fn wake_at(&self) -> Option<Instant> {
        self.workers.iter().filter(|worker| worker.task.is_none()).map(|worker| worker.idle_since + LINGER).min()
    }
}

fn vacate(number: u32) {
    with_board(|board| board.remove_seats(|seat| seat.number == number)).into_iter().for_each(Process::wake);
}
