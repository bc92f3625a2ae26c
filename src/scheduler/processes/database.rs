//! A database's scheduler: turns commits into entries of the queue, and entries into jobs.
//!
//! It runs while the database has stream tables, and takes no lock on a user's table unless it has
//! to do without workers.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::audits::Audits;
use super::board::{Job, News, with_board};
use super::chores::Chores;
use super::directory::{Directory, Scope};
use super::pool::Pool;
use super::prepared::Prepared;
use super::slots::{self, SlotWarning};
use super::{last_words, worker};
use crate::pg::shared::Process;
use crate::pg::{self, Local, Oid, background};
use crate::scheduler::queue::{Outcome, Queue, Ticket};
use crate::{catalog, settings};

/// How soon a scheduler that was stopped is replaced, and one that could not even connect.
const RESTART: Duration = Duration::from_millis(200);
const RECONNECT: Duration = Duration::from_secs(10);
/// How soon it tries again to read the catalog or to start a worker.
const RETRY: Duration = Duration::from_millis(200);
/// The least time that it keeps its slot while another database waits.
const TURN: Duration = Duration::from_millis(200);
/// How long commits that cannot bring a refresh forward may go uncounted.
const MUTE: Duration = Duration::from_millis(500);
/// Reading the catalog takes no more than one part in so many of its time.
const SURVEY_DUTY: u32 = 5;

/// How the process leaves the board, whatever ends it.
#[derive(Clone, Copy)]
enum Departure {
    /// Another is to start after this long.
    Interrupted(Duration),
    /// Another is to start at this time, or at the next commit.
    Until(Option<Instant>),
    /// The database has no stream table.
    ForGood,
}

static DEPARTURE: Local<Departure> = Local::new(Departure::Interrupted(RECONNECT));

pub fn main(oid: Oid) {
    background::on_exit(check_out);
    let is_first = with_board(|board| {
        let database = board.database(oid).filter(|database| database.scheduler.is_none());
        database.map(|database| (database.scheduler, database.due) = (Some(Process::current()), None)).is_some()
    });
    if is_first {
        worker::connect(oid);
        DEPARTURE.set(Departure::Interrupted(RESTART));
        DEPARTURE.set(Scheduler::new(oid, Instant::now()).run());
    }
}

fn check_out() {
    let (me, departure, now) = (Some(Process::current()), DEPARTURE.get(), Instant::now());
    let sleepers = with_board(|board| {
        let position = board.databases.iter().position(|database| database.scheduler == me)?;
        let database = &mut board.databases[position];
        let oid = database.oid;
        database.scheduler = None;
        database.counters.queue_depth = 0;
        database.due = match departure {
            Departure::Interrupted(pause) => Some(now + pause),
            _ if database.news.activity => Some(now),
            Departure::Until(time) => time,
            Departure::ForGood => None,
        };
        if matches!(departure, Departure::ForGood) && database.due.is_none() {
            board.databases.swap_remove(position);
        }
        Some(board.remove_seats(|seat| seat.database == oid).into_iter().chain(board.launcher))
    });
    sleepers.into_iter().flatten().for_each(Process::wake);
}

fn max_workers() -> usize {
    settings::MAX_WORKERS.get() as usize
}

#[derive(Clone, Copy)]
enum Task {
    Refresh(Ticket),
    Audit,
    Chores,
}

struct Scheduler {
    oid: Oid,
    started: Instant,
    directory: Directory,
    /// What is to be read again from the catalog, and not before when.
    survey: Option<Scope>,
    next_survey: Instant,
    queue: Queue,
    pool: Pool<Task>,
    audits: Audits,
    chores: Chores,
    prepared: Prepared,
    /// The relations that are being written to, and when each last was.
    busy: BTreeMap<Oid, Instant>,
    warning: SlotWarning,
    may_have_deaths: bool,
}

impl Scheduler {
    fn new(oid: Oid, now: Instant) -> Self {
        Self {
            oid,
            started: now,
            directory: Directory::default(),
            survey: Some(Scope::Everything),
            next_survey: now,
            queue: Queue::default(),
            pool: Pool::new(oid),
            audits: Audits::new(now),
            chores: Chores::new(now),
            prepared: Prepared::default(),
            busy: BTreeMap::new(),
            warning: SlotWarning::default(),
            may_have_deaths: true,
        }
    }

    fn run(&mut self) -> Departure {
        let mut deadline = Some(self.started);
        loop {
            if background::sleep(deadline) {
                self.survey = Some(Scope::Everything);
                self.chores.note_activity(Instant::now());
            }
            let now = Instant::now();
            if !settings::ENABLED.get() {
                return Departure::Until(None);
            }
            // A worker announces its commit before its outcome, so this order misses neither.
            let workers = self.pool.len();
            let ended = self.pool.collect(now);
            self.may_have_deaths |= self.pool.len() < workers;
            let (news, allowance, contended) = with_board(|board| {
                let news = board.database(self.oid).map(|database| std::mem::take(&mut database.news));
                (news.unwrap_or_default(), slots::allowance(board, max_workers(), now), board.contended)
            });
            self.absorb(news, now);
            ended.into_iter().for_each(|(task, outcome)| self.finish(task, outcome, now));
            let looked = self.look_at_the_database(now);
            let now = Instant::now();
            if self.survey.is_none() && self.directory.is_empty() && self.prepared.next_look.is_none() {
                return Departure::ForGood;
            }
            self.pool.shrink(allowance, now);
            let retry = if self.record_deaths() { self.dispatch(allowance, now) } else { Some(now + RETRY) };
            if let Some(ticket) = self.queue.preempt(max_workers(), now) {
                self.pool.interrupt(|task| matches!(task, Task::Refresh(running) if *running == ticket));
            }
            let unmute = self.publish(now);
            if contended && self.has_had_its_turn(now) {
                let prepared = self.prepared.next_look.map(|_| now + TURN);
                let next = [self.queue.earliest_ready(), self.chores_due(), self.audits.due(), prepared];
                return Departure::Until(next.into_iter().flatten().min().map(|time| time.max(now)));
            }
            let timers = [
                self.queue.wake_at(now),
                self.pool.wake_at(),
                self.chores_due().filter(|&due| due > now),
                self.audits.due().filter(|&due| due > now),
                Some(self.audits.next_look),
                self.survey.map(|_| self.next_survey),
                self.prepared.next_look,
                contended.then_some(now + TURN),
                // A transaction may have swallowed a wake-up.
                looked.then_some(now),
                retry,
                unmute,
            ];
            deadline = timers.into_iter().flatten().min();
        }
    }

    fn absorb(&mut self, news: News, now: Instant) {
        if news.activity {
            self.chores.note_activity(now);
        }
        self.survey = self.survey.max(news.catalog_changed.then_some(Scope::Changes));
        self.survey = self.survey.max(news.overflowed.then_some(Scope::Everything));
        news.prepared.into_iter().for_each(|(xid, relation)| self.prepared.watch(xid, relation, now));
        for mark in news.marks.iter().filter(|mark| mark.commits > 0) {
            if mark.bulk {
                self.directory.readers(mark.relation).iter().for_each(|&id| self.queue.note_bulk(id));
            }
            self.directory.invalidate(&mut self.queue, mark.relation, mark.commits, now);
            self.busy.insert(mark.relation, now);
        }
    }

    fn finish(&mut self, task: Task, outcome: Outcome, now: Instant) {
        match task {
            Task::Refresh(ticket) => {
                self.queue.finish(ticket, outcome, now);
                if outcome != Outcome::Blocked {
                    self.chores.note_activity(now);
                }
            }
            Task::Audit => self.audits.end(outcome == Outcome::Done, now),
            Task::Chores => self.chores.end(outcome == Outcome::Done, now),
        }
    }

    /// Looks at prepared transactions and at the catalog, if it is time to. Returns whether it was.
    fn look_at_the_database(&mut self, now: Instant) -> bool {
        let watching = self.prepared.next_look.is_some_and(|time| time <= now);
        let scope = self.survey.filter(|_| self.next_survey <= now);
        if !watching && scope.is_none() && now < self.audits.next_look {
            return false;
        }
        let looked = background::transaction(|| {
            self.audits.look(now);
            if let Some(scope) = scope {
                // Before the logs are read, so that a commit in between is seen one way or the other.
                if scope == Scope::Everything && catalog::exists() {
                    self.prepared.watch_all(now);
                }
                self.directory.survey(&mut self.queue, scope, now);
                self.survey = None;
                self.next_survey = now + now.elapsed() * SURVEY_DUTY;
            }
            for relation in if watching { self.prepared.take_ended(now) } else { Vec::new() } {
                self.chores.note_activity(now);
                match relation {
                    Some(relation) => self.directory.invalidate(&mut self.queue, relation, 1, now),
                    None => self.survey = Some(Scope::Everything),
                }
            }
        });
        if let Err(error) = looked {
            self.next_survey = Instant::now() + RETRY;
            if !error.state.is_contention() {
                self.next_survey += RECONNECT;
                pg::warning(error);
            }
        }
        true
    }

    /// Holds back the stream tables that processes have died in. Returns `false` if that has to be tried again.
    fn record_deaths(&mut self) -> bool {
        for (file, ids) in std::mem::take(&mut self.may_have_deaths).then(last_words::left_behind).into_iter().flatten()
        {
            let record = || ids.iter().copied().filter(|_| catalog::exists()).for_each(catalog::record_death);
            match if ids.is_empty() { Ok(()) } else { background::transaction(record) } {
                Err(error) if error.state.is_contention() => self.may_have_deaths = true,
                outcome => {
                    outcome.err().into_iter().for_each(pg::warning);
                    _ = std::fs::remove_file(file);
                }
            }
        }
        !self.may_have_deaths
    }

    /// Starts what is ready. Returns when to try again, if something is ready and could not start.
    fn dispatch(&mut self, allowance: usize, now: Instant) -> Option<Instant> {
        let workers = max_workers();
        loop {
            let is_due =
                |due: Option<Instant>| due.is_some_and(|due| due <= now) && self.pool.tasks().count() < workers;
            let (chores, audit) = (is_due(self.chores_due()), is_due(self.audits.due()));
            let unit = self.queue.next(workers, now);
            if unit.is_none() && !chores && !audit {
                return None;
            }
            if !self.pool.has_idle_worker() && !self.grow(allowance, now) && !self.pool.is_empty() {
                return Some(now + RETRY);
            }
            let (job, task) = match unit.filter(|_| !chores && !audit) {
                Some(unit) => {
                    let run = self.queue.start(unit, workers, now);
                    (Job::Refresh { members: run.members, ready: run.ready }, Task::Refresh(run.ticket))
                }
                None if audit => (Job::Audit { members: self.audits.begin(now) }, Task::Audit),
                None => {
                    self.chores.begin(now);
                    (Job::Housekeeping, Task::Chores)
                }
            };
            if let Err(task) = self.pool.assign(&job, task) {
                let outcome = worker::perform(&job);
                self.finish(task, outcome, Instant::now());
                return Some(now);
            }
        }
    }

    fn grow(&mut self, allowance: usize, now: Instant) -> bool {
        if self.pool.len() >= allowance {
            return false;
        }
        let grown = self.pool.grow(now);
        if !grown {
            slots::note_shortage(self.oid, !self.pool.is_empty(), now);
            self.warning.give("a refresh worker", "Fewer refreshes run at once, so they may be late.", now);
        }
        grown
    }

    /// Updates the counters, and mutes the relations that nobody listens to. Returns until when.
    fn publish(&mut self, now: Instant) -> Option<Instant> {
        let is_heard = |relation| self.directory.readers(relation).iter().any(|&id| self.queue.listens(id));
        self.busy.retain(|&relation, written| now < *written + MUTE && !is_heard(relation));
        let counters = self.queue.take_counters();
        with_board(|board| {
            let database = board.database(self.oid)?;
            database.counters.add(counters);
            database.news.mute(self.busy.keys().copied());
            (!self.busy.is_empty()).then_some(now + MUTE)
        })
    }

    fn chores_due(&self) -> Option<Instant> {
        let retention = Duration::from_secs(settings::HISTORY_RETENTION_SECONDS.get());
        self.chores.due(retention).filter(|_| !self.directory.is_empty())
    }

    /// Whether it has tried all that was ready when it started, and has nothing running.
    fn has_had_its_turn(&self, now: Instant) -> bool {
        let served = self.queue.earliest_ready().is_none_or(|ready| ready > self.started + TURN);
        now >= self.started + TURN && served && self.survey.is_none() && self.pool.is_empty()
    }
}
