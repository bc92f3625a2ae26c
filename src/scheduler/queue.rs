//! The pre-dispatch queue: decides which unit is refreshed next, and when.
//!
//! - A unit waits at most once. Another change only bumps the generation of its entry, and a change
//!   during a run queues one more run.
//! - An entry is *ready* once its schedule calls for a refresh. Of those, the earliest *deadline*
//!   goes first. A deadline never moves back while its entry waits, so none is starved.
//! - Of the workers, one is kept for urgent runs, and one more from runs that are known to be slow. If
//!   runs turn slow and take that one too, the latest is stopped for a quick one.
//!
//! The queue is given the time, and reads a clock only to place a cron time among instants.

use std::collections::HashMap;
use std::time::{Duration, Instant, SystemTime};

use crate::graph::Unit;

/// A run that takes this long is slow.
const SLOW: Duration = Duration::from_millis(500);
/// The least pause between runs that only the passing of time calls for.
const RESTLESS_PAUSE: Duration = Duration::from_millis(100);
/// During a bulk load, runs start this many times their length apart, or this long if that is less.
const BULK_SPACING: (u32, Duration) = (10, Duration::from_millis(50));
/// The same when commits come faster than runs end. Such short runs are nearly all overhead.
const BUSY_SPACING: (u32, Duration) = (5, Duration::from_millis(2));
/// The first pause before another attempt and the longest, after an error and after a lock wait.
const AFTER_FAILURE: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));
const AFTER_BLOCKING: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(500));
/// A change may have cured a failure, and so cuts the pause to this.
const AFTER_CHANGE: Duration = Duration::from_secs(2);

/// How a job has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// It could not start or go on, through no fault of its own.
    Blocked,
    Failed,
}

/// Totals, except for `queue_depth`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counters {
    pub invalidations: u64,
    pub coalesced: u64,
    pub dispatched: u64,
    pub queue_depth: u64,
    /// From being ready to being dispatched.
    pub queue_wait: Duration,
    /// From being dispatched to being over.
    pub execution: Duration,
    /// From the oldest change to the commit of its refresh.
    pub completion: Duration,
}

impl Counters {
    pub fn add(&mut self, later: Self) {
        self.invalidations += later.invalidations;
        self.coalesced += later.coalesced;
        self.dispatched += later.dispatched;
        self.queue_depth = later.queue_depth;
        self.queue_wait += later.queue_wait;
        self.execution += later.execution;
        self.completion += later.completion;
    }
}

/// Names a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(u64);

/// A refresh that has been started.
#[derive(Debug)]
pub struct Dispatch {
    pub ticket: Ticket,
    pub members: Vec<i64>,
    /// When it became ready.
    pub ready: Instant,
}

#[derive(Clone, Copy, Debug)]
struct Waiting {
    /// When its oldest change was made.
    since: Instant,
    ready: Instant,
    deadline: Instant,
    /// The changes folded into it since it was queued.
    generation: u64,
    urgent: bool,
}

impl Waiting {
    fn merge(self, other: Self) -> Self {
        Self {
            since: self.since.min(other.since),
            ready: self.ready.min(other.ready),
            deadline: self.deadline.min(other.deadline),
            generation: self.generation + other.generation,
            urgent: self.urgent || other.urgent,
        }
    }
}

/// The attempts in a row that ended in the same bad way.
#[derive(Clone, Copy, Debug)]
struct Setback {
    outcome: Outcome,
    count: u32,
    at: Instant,
}

impl Setback {
    fn pause(self) -> Duration {
        let (first, longest) = if self.outcome == Outcome::Failed { AFTER_FAILURE } else { AFTER_BLOCKING };
        first.saturating_mul(2u32.saturating_pow(self.count - 1)).min(longest)
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct State {
    waiting: Option<Waiting>,
    /// When its rows were last brought up to date.
    refreshed: Option<Instant>,
    took: Duration,
    /// A large commit has come since its last run began.
    bulk: bool,
    setback: Option<Setback>,
}

struct Run {
    ticket: Ticket,
    members: Vec<i64>,
    entry: Waiting,
    started: Instant,
    reserved: bool,
    expected: Duration,
    is_preempted: bool,
}

impl Run {
    fn is_slow(&self, now: Instant) -> bool {
        self.expected >= SLOW || now >= self.started + SLOW
    }
}

/// The refreshes that are wanted, and those that are running.
#[derive(Default)]
pub struct Queue {
    units: Vec<Unit>,
    states: Vec<State>,
    unit_of: HashMap<i64, usize>,
    runs: Vec<Run>,
    tickets: u64,
    counters: Counters,
}

impl Queue {
    /// Replaces the units. What waited still waits, under the unit's new schedule.
    pub fn configure(&mut self, units: Vec<Unit>, now: Instant) {
        let old = std::mem::replace(&mut self.units, units);
        let old_states = std::mem::replace(&mut self.states, vec![State::default(); self.units.len()]);
        let members = self.units.iter().zip(0..).flat_map(|(unit, at)| unit.members.iter().map(move |&id| (id, at)));
        self.unit_of = members.collect();
        for (unit, state) in old.iter().zip(old_states) {
            for position in self.units_of(&unit.members) {
                let new = &self.units[position];
                if (&new.members, &new.cadence) == (&unit.members, &unit.cadence) {
                    self.states[position] = state;
                    continue;
                }
                self.states[position].refreshed = state.refreshed;
                if let Some(waiting) = state.waiting {
                    let moved = Waiting { generation: waiting.generation, ..self.entry(position, waiting.since, now) };
                    self.enqueue(position, if waiting.urgent { waiting } else { moved });
                }
            }
        }
    }

    /// Notes that a stream table is new or was altered, and so earns a fresh start after failures.
    pub fn introduce(&mut self, id: i64, refreshed: Option<Instant>, now: Instant) {
        let Some(&position) = self.unit_of.get(&id) else { return };
        let state = &mut self.states[position];
        state.refreshed = refreshed;
        if let (Some(_), Some(waiting)) = (state.setback.take(), &mut state.waiting) {
            waiting.ready = waiting.ready.min(now);
        }
        if self.units[position].is_always_due {
            self.enqueue(position, self.entry(position, refreshed.unwrap_or(now), now));
        }
    }

    /// Notes `count` changes that a stream table has yet to apply, the oldest made at `since`.
    pub fn invalidate(&mut self, id: i64, count: u64, since: Instant, now: Instant) {
        let Some(&position) = self.unit_of.get(&id) else { return };
        self.count(position, count);
        match &mut self.states[position].waiting {
            Some(waiting) if waiting.generation > 0 && waiting.since <= since => waiting.generation += count,
            _ => self.enqueue(position, Waiting { generation: count, ..self.entry(position, since, now) }),
        }
    }

    /// Notes that the next change is large. A run after each such commit would compete with the
    /// writer for the processor, to show rows that the next commit changes again.
    pub fn note_bulk(&mut self, id: i64) {
        if let Some(&position) = self.unit_of.get(&id) {
            self.states[position].bulk = true;
        }
    }

    /// Notes changes that the refresh of `upstream` made. They are as old as those that it applied,
    /// so a chain meets its schedule from end to end.
    pub fn pass_on(&mut self, upstream: i64, id: i64, count: u64, now: Instant) {
        let (Some(&position), from) = (self.unit_of.get(&id), self.unit_of.get(&upstream)) else { return };
        let since = match (self.runs.iter().find(|run| run.members.contains(&upstream)), from) {
            // It was refreshed in the same transaction.
            (Some(run), _) if run.members.contains(&id) => return,
            // Otherwise a cron time that had passed would fire again.
            (Some(run), Some(&from))
                if self.units[position]
                    .cadence
                    .crons
                    .iter()
                    .all(|cron| self.units[from].cadence.crons.contains(cron)) =>
            {
                run.entry.since
            }
            _ => now,
        };
        self.invalidate(id, count, since, now);
    }

    /// Asks for a first fill or a recovery, whatever the schedule.
    pub fn urge(&mut self, id: i64, now: Instant) {
        let Some(&position) = self.unit_of.get(&id) else { return };
        if self.states[position].setback.is_none() {
            self.count(position, 1);
            self.enqueue(position, Waiting { since: now, ready: now, deadline: now, generation: 1, urgent: true });
        }
    }

    /// Whether one more change to a stream table's sources could bring a refresh forward.
    pub fn listens(&self, id: i64) -> bool {
        let state = self.unit_of.get(&id).map(|&position| &self.states[position]);
        state.is_some_and(|state| state.waiting.is_none_or(|waiting| waiting.generation == 0))
    }

    /// The unit that should start now, if there are `workers` in all.
    pub fn next(&self, workers: usize, now: Instant) -> Option<usize> {
        if self.runs.len() >= workers {
            return None;
        }
        let reserve_free = self.reserve_is_free(workers);
        let shared = workers.saturating_sub(1).max(1);
        let sharing = || self.runs.iter().filter(|run| !run.reserved);
        let room = sharing().count() < shared;
        let room_for_slow = sharing().filter(|run| run.is_slow(now)).count() < (shared - 1).max(1)
            || self.states.iter().all(|state| state.took >= SLOW);
        let mut best = None;
        for (position, state) in self.states.iter().enumerate() {
            let Some(waiting) = state.waiting.filter(|waiting| waiting.ready <= now) else { continue };
            let reserved = waiting.urgent && reserve_free;
            let rank = (!reserved, waiting.deadline, position);
            if best.is_none_or(|best| rank < best)
                && (reserved || room && (room_for_slow || state.took < SLOW))
                && self.run_of(position).is_none()
                && !self.units[position].upstream.iter().any(|&other| self.goes_first(other, waiting, now))
            {
                best = Some(rank);
            }
        }
        best.map(|(_, _, position)| position)
    }

    /// A run to stop, since several have turned slow at once and left no worker for a unit that is quick. It has
    /// to end as `Blocked`, and is then known to be slow.
    pub fn preempt(&mut self, workers: usize, now: Instant) -> Option<Ticket> {
        let sharing = || self.runs.iter().filter(|run| !run.reserved);
        let is_jammed = workers > 2
            && sharing().count() >= workers - 1
            && sharing().all(|run| !run.is_preempted && now >= run.started + SLOW);
        let is_kept_waiting = |(position, state): (usize, &State)| {
            state.took < SLOW
                && state.setback.is_none()
                && self.run_of(position).is_none()
                && state.waiting.is_some_and(|waiting| waiting.ready <= now)
        };
        (is_jammed && self.states.iter().enumerate().any(is_kept_waiting)).then_some(())?;
        let latest = self.runs.iter_mut().filter(|run| !run.reserved).max_by_key(|run| run.started)?;
        latest.is_preempted = true;
        Some(latest.ticket)
    }

    /// Starts the unit that [`Queue::next`] chose.
    pub fn start(&mut self, position: usize, workers: usize, now: Instant) -> Dispatch {
        let entry = self.states[position].waiting.take().expect("the chosen unit waits");
        self.tickets += 1;
        self.counters.dispatched += 1;
        self.counters.queue_wait += now - entry.ready;
        let (ticket, members) = (Ticket(self.tickets), self.units[position].members.clone());
        let (reserved, expected) = (entry.urgent && self.reserve_is_free(workers), self.states[position].took);
        self.states[position].refreshed = Some(now);
        self.states[position].bulk = false;
        self.runs.push(Run {
            ticket,
            members: members.clone(),
            entry,
            started: now,
            reserved,
            expected,
            is_preempted: false,
        });
        Dispatch { ticket, members, ready: entry.ready }
    }

    pub fn finish(&mut self, ticket: Ticket, outcome: Outcome, now: Instant) {
        let run = self.runs.iter().position(|run| run.ticket == ticket).expect("a run ends once");
        let run = self.runs.swap_remove(run);
        self.counters.execution += now - run.started;
        if outcome == Outcome::Done {
            self.counters.completion += now - run.entry.since;
        }
        for position in self.units_of(&run.members) {
            let state = &mut self.states[position];
            // An attempt that could not go on tells only that it takes at least so long.
            state.took = (now - run.started).max(if outcome == Outcome::Blocked { state.took } else { Duration::ZERO });
            if outcome == Outcome::Done {
                state.setback = None;
                if self.units[position].is_always_due {
                    let entry = self.entry(position, run.started, now);
                    self.enqueue(position, Waiting { ready: entry.ready.max(now + RESTLESS_PAUSE), ..entry });
                }
                continue;
            }
            let before = state.setback.filter(|setback| setback.outcome == outcome).map_or(0, |setback| setback.count);
            let setback = Setback { outcome, count: before.saturating_add(1), at: now };
            let generation = state.waiting.map_or(0, |waiting| waiting.generation);
            let ready = now + if generation > 0 { setback.pause().min(AFTER_CHANGE) } else { setback.pause() };
            // It goes to the back, and if it failed, loses the reserved worker.
            let urgent = run.entry.urgent && outcome == Outcome::Blocked;
            state.waiting = Some(Waiting { since: run.entry.since, ready, deadline: ready, generation, urgent });
            state.setback = Some(setback);
        }
    }

    /// When [`Queue::next`] may have more to offer, if nothing else happens.
    pub fn wake_at(&self, now: Instant) -> Option<Instant> {
        let ready = self.states.iter().filter_map(|state| Some(state.waiting?.ready));
        ready.chain(self.runs.iter().map(|run| run.started + SLOW)).filter(|&time| time > now).min()
    }

    /// When the entry that is ready first is, or was, ready.
    pub fn earliest_ready(&self) -> Option<Instant> {
        self.states.iter().filter_map(|state| Some(state.waiting?.ready)).min()
    }

    /// What was counted since the last call.
    pub fn take_counters(&mut self) -> Counters {
        let queue_depth = self.states.iter().filter(|state| state.waiting.is_some()).count() as u64;
        Counters { queue_depth, ..std::mem::take(&mut self.counters) }
    }

    fn count(&mut self, position: usize, changes: u64) {
        self.counters.invalidations += changes;
        self.counters.coalesced += changes.saturating_sub(self.states[position].waiting.is_none().into());
    }

    fn enqueue(&mut self, position: usize, entry: Waiting) {
        let waiting = &mut self.states[position].waiting;
        *waiting = Some(waiting.map_or(entry, |waiting| waiting.merge(entry)));
    }

    /// The entry for a change made at `since`.
    ///
    /// A period spaces runs out; it does not delay the first change after a lull. A run starts
    /// early enough to commit within a period of the one before.
    fn entry(&self, position: usize, since: Instant, now: Instant) -> Waiting {
        let (cadence, state) = (&self.units[position].cadence, &self.states[position]);
        let periodic = cadence.every.map(|period| {
            let (factor, most) = match (state.bulk, self.run_of(position)) {
                (true, _) => BULK_SPACING,
                (false, Some(_)) => BUSY_SPACING,
                (false, None) => (0, Duration::ZERO),
            };
            let least = (state.took * factor).min(most);
            let spacing = (period - period / 20).saturating_sub(state.took).max(least);
            (state.refreshed.map_or(since, |refreshed| refreshed.min(since) + spacing), since + period)
        });
        let fired = cadence.crons.iter().filter_map(|cron| {
            let wall = SystemTime::now().checked_sub(now - since)?;
            let time = since + cron.next_after(wall)?.duration_since(wall).ok()?;
            Some((time, time))
        });
        let earliest = periodic.into_iter().chain(fired).reduce(|a, b| (a.0.min(b.0), a.1.min(b.1)));
        let (ready, deadline) = match state.setback {
            Some(setback) => {
                let retry = setback.at + setback.pause().min(AFTER_CHANGE);
                (retry, retry.max(now))
            }
            // A unit with no schedule is an IMMEDIATE table that has fallen behind.
            None => earliest.unwrap_or((now, now)),
        };
        Waiting { since, ready: ready.max(now), deadline, generation: 0, urgent: false }
    }

    /// Whether the reader's entry had better wait for the unit at `upstream`, and save itself a run.
    fn goes_first(&self, upstream: usize, reader: Waiting, now: Instant) -> bool {
        let state = &self.states[upstream];
        let ahead =
            |entry: Waiting, slow: bool| entry.urgent && reader.urgent || !slow && entry.deadline <= reader.deadline;
        let running = self.run_of(upstream);
        state.setback.is_none()
            && match (running, state.waiting) {
                (Some(run), _) => ahead(run.entry, run.is_slow(now)),
                (None, Some(entry)) => entry.ready <= now && ahead(entry, state.took >= SLOW),
                (None, None) => false,
            }
    }

    fn reserve_is_free(&self, workers: usize) -> bool {
        workers > 1 && !self.runs.iter().any(|run| run.reserved)
    }

    fn run_of(&self, position: usize) -> Option<&Run> {
        self.runs.iter().find(|run| run.members.iter().any(|id| self.unit_of.get(id) == Some(&position)))
    }

    fn units_of(&self, members: &[i64]) -> Vec<usize> {
        let mut positions: Vec<_> = members.iter().filter_map(|id| self.unit_of.get(id).copied()).collect();
        positions.sort_unstable();
        positions.dedup();
        positions
    }
}

#[cfg(test)]
mod tests;
