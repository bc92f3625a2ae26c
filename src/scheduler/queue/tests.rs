use std::collections::BTreeSet;

use proptest::prelude::*;

use super::*;
use crate::graph::Cadence;
use crate::schedule::Schedule;

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn unit(id: i64, period: u64, upstream: &[usize]) -> Unit {
    let cadence = Cadence { every: Some(ms(period)), crons: vec![] };
    Unit { members: vec![id], cadence, is_always_due: false, upstream: upstream.to_vec() }
}

fn independent(count: i64) -> Vec<Unit> {
    (0..count).map(|id| unit(id, 0, &[])).collect()
}

/// A queue with a clock that the test moves.
struct Rig {
    queue: Queue,
    now: Instant,
    workers: usize,
    running: Vec<Dispatch>,
}

impl Rig {
    fn new(units: Vec<Unit>, workers: usize) -> Self {
        let mut rig = Self { queue: Queue::default(), now: Instant::now(), workers, running: vec![] };
        rig.queue.configure(units, rig.now);
        rig
    }

    fn change(&mut self, id: i64) {
        self.queue.invalidate(id, 1, self.now, self.now);
    }

    /// Starts all that can start, and returns the first member of each.
    fn dispatch(&mut self) -> Vec<i64> {
        let before = self.running.len();
        while let Some(position) = self.queue.next(self.workers, self.now) {
            self.running.push(self.queue.start(position, self.workers, self.now));
        }
        self.running[before..].iter().map(|run| run.members[0]).collect()
    }

    fn finish(&mut self, id: i64, outcome: Outcome) {
        let run = self.running.iter().position(|run| run.members[0] == id).expect("it runs");
        self.queue.finish(self.running.remove(run).ticket, outcome, self.now);
    }

    /// Sleeps as the scheduler would until something starts, and returns for how long.
    fn sleep(&mut self) -> Duration {
        let start = self.now;
        while self.dispatch().is_empty() {
            self.now = self.queue.wake_at(self.now).expect("something waits");
        }
        self.now - start
    }
}

#[test]
fn a_burst_is_one_run_and_a_change_during_it_one_more() {
    let mut rig = Rig::new(independent(1), 4);
    (0..100).for_each(|_| rig.change(0));
    rig.now += ms(3);
    assert_eq!(rig.dispatch(), [0]);
    assert!(rig.queue.listens(0));
    (0..100).for_each(|_| rig.change(0));
    assert!(!rig.queue.listens(0) && rig.dispatch().is_empty());
    rig.now += ms(10);
    rig.finish(0, Outcome::Done);
    assert_eq!(rig.dispatch(), [0]);
    rig.finish(0, Outcome::Done);
    let (queue_wait, execution, completion) = (ms(13), ms(10), ms(23));
    let counted = Counters {
        invalidations: 200,
        coalesced: 198,
        dispatched: 2,
        queue_depth: 0,
        queue_wait,
        execution,
        completion,
    };
    assert_eq!(rig.queue.take_counters(), counted);
}

#[test]
fn a_period_spaces_runs_and_does_not_delay_a_lone_change() {
    let mut rig = Rig::new(vec![unit(0, 1000, &[])], 4);
    rig.queue.introduce(0, Some(rig.now), rig.now);
    rig.now += ms(5000);
    rig.change(0);
    assert_eq!(rig.sleep(), ms(0));
    rig.now += ms(100);
    rig.finish(0, Outcome::Done);
    rig.change(0);
    // With its 100 ms of work, it commits 950 ms after the snapshot of the run before.
    assert_eq!(rig.sleep(), ms(750));
}

#[test]
fn a_bulk_load_spaces_runs_but_a_lone_large_commit_and_small_ones_do_not_wait() {
    let mut rig = Rig::new(independent(1), 4);
    for (lull, bulk, waits, takes) in
        [(0, true, 0, 2), (0, true, 18, 20), (0, true, 30, 2), (0, false, 0, 2), (20, true, 0, 2)]
    {
        rig.now += ms(lull);
        if bulk {
            rig.queue.note_bulk(0);
        }
        rig.change(0);
        assert_eq!(rig.sleep(), ms(waits));
        rig.now += ms(takes);
        rig.finish(0, Outcome::Done);
    }
}

#[test]
fn a_tighter_schedule_applies_to_what_already_waits() {
    let mut rig = Rig::new(vec![unit(0, 60_000, &[])], 4);
    rig.queue.introduce(0, Some(rig.now), rig.now);
    rig.change(0);
    assert!(rig.dispatch().is_empty());
    rig.queue.configure(independent(1), rig.now);
    assert_eq!(rig.dispatch(), [0]);
}

#[test]
fn a_first_fill_passes_a_burst() {
    let mut rig = Rig::new(independent(10), 4);
    (0..9).for_each(|id| rig.change(id));
    assert_eq!(rig.dispatch(), [0, 1, 2]);
    rig.now += ms(1);
    rig.queue.urge(9, rig.now);
    assert_eq!(rig.dispatch(), [9]);
}

#[test]
fn slow_tables_leave_a_worker_to_a_quick_one() {
    let mut rig = Rig::new(independent(4), 4);
    (0..3).for_each(|id| rig.change(id));
    rig.dispatch();
    (0..3).for_each(|id| rig.change(id));
    rig.now += SLOW;
    (0..3).for_each(|id| rig.finish(id, Outcome::Done));
    assert_eq!(rig.dispatch(), [0, 1]);
    rig.change(3);
    assert_eq!(rig.dispatch(), [3]);
}

#[test]
fn tables_that_turn_slow_together_give_a_worker_back() {
    let mut rig = Rig::new(independent(4), 4);
    (0..3).for_each(|id| rig.change(id));
    rig.dispatch();
    rig.now += SLOW;
    assert_eq!(rig.queue.preempt(4, rig.now), None);
    rig.change(3);
    assert_eq!([(); 2].map(|()| rig.queue.preempt(4, rig.now)), [Some(rig.running[2].ticket), None]);
    rig.finish(2, Outcome::Blocked);
    assert_eq!(rig.dispatch(), [3]);
    rig.finish(3, Outcome::Done);
    rig.now += SLOW;
    assert!(rig.dispatch().is_empty());
    rig.finish(0, Outcome::Done);
    assert_eq!(rig.dispatch(), [2]);
}

#[test]
fn a_reader_waits_for_its_upstream_unless_that_is_slow() {
    let mut rig = Rig::new(vec![unit(0, 0, &[]), unit(1, 0, &[0])], 4);
    for slow in [false, true] {
        [1, 0].into_iter().for_each(|id| rig.change(id));
        assert_eq!(rig.dispatch(), [0]);
        if !slow {
            rig.finish(0, Outcome::Done);
        }
        assert_eq!(rig.sleep(), if slow { SLOW } else { ms(0) });
        rig.finish(1, Outcome::Done);
    }
}

#[test]
fn a_chain_on_one_cron_runs_through_in_one_firing() {
    let Schedule::Cron(cron) = Schedule::parse("@yearly").unwrap() else { panic!("it is cron") };
    let cadence = Cadence { every: None, crons: vec![cron] };
    let units = [unit(0, 0, &[]), unit(1, 0, &[0])].map(|unit| Unit { cadence: cadence.clone(), ..unit });
    let mut rig = Rig::new(units.to_vec(), 4);
    let last_year = rig.now;
    rig.now += Duration::from_secs(400 * 86_400);
    rig.queue.invalidate(0, 1, last_year, rig.now);
    assert_eq!(rig.dispatch(), [0]);
    rig.queue.pass_on(0, 1, 1, rig.now);
    rig.finish(0, Outcome::Done);
    assert_eq!(rig.dispatch(), [1]);
    rig.change(0);
    assert!(rig.dispatch().is_empty());
}

#[test]
fn failures_back_off_to_a_cap_and_a_change_cuts_the_pause() {
    let mut rig = Rig::new(independent(1), 4);
    rig.change(0);
    rig.dispatch();
    let pauses = (0..100).map(|_| {
        rig.finish(0, Outcome::Failed);
        rig.sleep().as_secs()
    });
    let pauses: Vec<_> = pauses.collect();
    assert_eq!((&pauses[..8], pauses[99]), (&[1, 2, 4, 8, 16, 32, 60, 60][..], 60));
    rig.finish(0, Outcome::Failed);
    assert!(rig.queue.listens(0));
    rig.change(0);
    assert_eq!(rig.sleep(), AFTER_CHANGE);
    rig.finish(0, Outcome::Done);
    rig.change(0);
    assert_eq!(rig.sleep(), ms(0));
}

#[test]
fn a_always_due_table_runs_by_itself_but_does_not_spin() {
    let mut rig = Rig::new(vec![Unit { is_always_due: true, ..unit(0, 0, &[]) }], 4);
    rig.queue.introduce(0, Some(rig.now), rig.now);
    assert_eq!(rig.sleep(), ms(0));
    rig.finish(0, Outcome::Done);
    assert_eq!(rig.sleep(), RESTLESS_PAUSE);
    rig.finish(0, Outcome::Done);
    rig.change(0);
    assert_eq!(rig.sleep(), ms(0));
}

const TABLES: i64 = 6;

/// The same tables each time, with any periods, some of them joined into groups.
fn any_units() -> impl Strategy<Value = Vec<Unit>> {
    let one = (prop::sample::select(&[0, 0, 100, 2000][..]), prop::bool::weighted(0.2), any::<prop::sample::Index>());
    prop::collection::vec(one, TABLES as usize).prop_map(|drafts| {
        let mut units: Vec<Unit> = Vec::new();
        for ((period, joins, upstream), id) in drafts.into_iter().zip(0..) {
            let upstream = Some(upstream.index(TABLES as usize)).filter(|&position| position < units.len());
            match units.last_mut() {
                Some(last) if joins => last.members.push(id),
                _ => units.push(unit(id, period, upstream.as_slice())),
            }
        }
        units
    })
}

#[derive(Clone, Debug)]
enum Event {
    Change(i64),
    Urge(i64),
    Pass(u64),
    Finish(prop::sample::Index, Outcome),
    Configure(Vec<Unit>),
}

fn any_event() -> impl Strategy<Value = Event> {
    let outcome = prop::sample::select(&[Outcome::Done, Outcome::Done, Outcome::Blocked, Outcome::Failed][..]);
    prop_oneof![
        8 => (0..TABLES).prop_map(Event::Change),
        1 => (0..TABLES).prop_map(Event::Urge),
        4 => (0..700u64).prop_map(Event::Pass),
        6 => (any::<prop::sample::Index>(), outcome).prop_map(|(run, outcome)| Event::Finish(run, outcome)),
        1 => any_units().prop_map(Event::Configure),
    ]
}

proptest! {
    #[test]
    fn limits_hold_and_no_change_is_lost(
        units in any_units(), workers in 1..6usize, events in prop::collection::vec(any_event(), 0..120)
    ) {
        let mut rig = Rig::new(units, workers);
        // The tables with a change that no run in flight or done has seen.
        let mut dirty = BTreeSet::new();
        let step = |rig: &mut Rig, dirty: &mut BTreeSet<i64>| {
            let started = rig.dispatch().len();
            for id in rig.running.iter().rev().take(started).flat_map(|run| &run.members) {
                dirty.remove(id);
            }
            let members: Vec<_> = rig.running.iter().flat_map(|run| &run.members).collect();
            assert_eq!(members.len(), members.iter().collect::<BTreeSet<_>>().len(), "a table runs twice");
            assert!(rig.running.len() <= workers);
            assert!(rig.queue.runs.iter().filter(|run| !run.entry.urgent).count() <= (workers - 1).max(1));
            assert!(rig.queue.take_counters().queue_depth <= rig.queue.units.len() as u64);
        };
        for event in events {
            match event {
                Event::Change(id) => {
                    rig.change(id);
                    dirty.insert(id);
                }
                Event::Urge(id) => rig.queue.urge(id, rig.now),
                Event::Pass(time) => rig.now += ms(time),
                Event::Finish(run, outcome) if !rig.running.is_empty() => {
                    let members = run.get(&rig.running).members.clone();
                    rig.finish(members[0], outcome);
                    dirty.extend(members.into_iter().filter(|_| outcome != Outcome::Done));
                }
                Event::Finish(..) => {}
                Event::Configure(units) => rig.queue.configure(units, rig.now),
            }
            step(&mut rig, &mut dirty);
        }
        // Left alone, it drains with at most one more run of each unit.
        for _ in 0..3 * TABLES + workers as i64 {
            match rig.running.first() {
                Some(run) => rig.finish(run.members[0], Outcome::Done),
                None => rig.now = rig.queue.wake_at(rig.now).unwrap_or(rig.now),
            }
            step(&mut rig, &mut dirty);
        }
        prop_assert!(dirty.is_empty() && rig.running.is_empty(), "{dirty:?} was lost");
        prop_assert_eq!(rig.queue.earliest_ready(), None);
    }

    /// Every table changes all the time, and some are slow or never succeed.
    #[test]
    fn no_table_is_starved(
        units in any_units(),
        workers in 1..6usize,
        habits in prop::collection::vec(
            (prop::sample::select(&[10, 50, 900][..]), prop::sample::select(&[Outcome::Done, Outcome::Failed][..])),
            TABLES as usize,
        ),
    ) {
        let mut rig = Rig::new(units.clone(), workers);
        let mut started = vec![rig.now; TABLES as usize];
        // The longest period, then two turns each for the others.
        let patience = ms(2000 + 2 * TABLES as u64 * 910);
        for _ in 0..4000 {
            rig.now += ms(10);
            (0..TABLES).for_each(|id| rig.change(id));
            for id in rig.running.iter().map(|run| run.members[0]).collect::<Vec<_>>() {
                let (takes, outcome) = habits[id as usize];
                if rig.now >= started[id as usize] + ms(takes) {
                    rig.finish(id, outcome);
                }
            }
            rig.dispatch().into_iter().for_each(|id| started[id as usize] = rig.now);
            for unit in &units {
                prop_assert!(rig.now - started[unit.members[0] as usize] <= patience, "{unit:?} starves");
            }
        }
    }
}
