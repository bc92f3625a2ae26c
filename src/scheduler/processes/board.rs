//! What backends, the launcher, schedulers and workers tell each other, in shared memory.
//!
//! All of it is a hint. Whatever does not fit is replaced by a request to look at everything, and a
//! scheduler that starts does so anyway. Processes are woken after the lock is released.

use std::time::Instant;

use arrayvec::ArrayVec;

use crate::capture::Committed;
use crate::pg::Oid;
use crate::pg::shared::{Process, Shared};
use crate::scheduler::queue::{Counters, Outcome};

pub static BOARD: Shared<Board> = Shared::declare();

/// For the background processes, which exist only if the board does.
pub fn with_board<R>(work: impl FnOnce(&mut Board) -> R) -> R {
    BOARD.with(work).expect("the library is preloaded")
}

/// All that the processes share.
#[derive(Default)]
pub struct Board {
    pub launcher: Option<Process>,
    /// A database found no room in `databases`, so the launcher must visit them all.
    pub overflowed: bool,
    /// A database is waiting for a slot in which to run its scheduler.
    pub contended: bool,
    /// When that was last so.
    pub contended_at: Option<Instant>,
    /// When a scheduler last found no slot for its first worker.
    pub starved_at: Option<Instant>,
    /// Those that have stream tables, or have yet to be looked at.
    pub databases: ArrayVec<Database, 512>,
    pub seats: ArrayVec<Seat, 512>,
    /// The stream tables that each seat's worker is to refresh or audit, in order.
    members: ArrayVec<(u32, i64), 16384>,
    seats_made: u32,
    pub tallies: super::tallies::Tallies,
}

/// One database's part of the board.
pub struct Database {
    pub oid: Oid,
    pub scheduler: Option<Process>,
    /// When to start a scheduler, if there is none.
    pub due: Option<Instant>,
    pub news: News,
    pub counters: Counters,
    /// When its scheduler last found no slot for a worker.
    pub short_of_slots: Option<Instant>,
}

/// What has been committed since the scheduler last looked.
#[derive(Default)]
pub struct News {
    pub marks: ArrayVec<Mark, 96>,
    /// Transactions that are only prepared, and a relation that each wrote. `None` stands for any.
    pub prepared: ArrayVec<(u32, Option<Oid>), 16>,
    /// Anything was committed at all, if only a refresh by hand.
    pub activity: bool,
    pub catalog_changed: bool,
    pub overflowed: bool,
}

/// Marked by a commit that wrote no log, so that it too can be muted.
const NO_RELATION: Oid = 0;

/// A commit of this many rows may be part of a bulk load.
const BULK_ROWS: usize = 100;

/// The commits that have written one relation's log.
pub struct Mark {
    pub relation: Oid,
    pub commits: u64,
    /// One of them changed many rows.
    pub bulk: bool,
    /// Another commit need not wake the scheduler: one has, or all of its readers are queued already.
    pub muted: bool,
}

impl News {
    /// Returns whether the scheduler needs waking.
    pub fn post(&mut self, committed: &Committed) -> bool {
        self.activity = true;
        let relations = committed.relations.iter().copied();
        if let Some(xid) = committed.prepared {
            let mut all = relations.map(Some).chain(committed.changed_catalog.then_some(None));
            self.overflowed |= all.any(|relation| self.prepared.try_push((xid as u32, relation)).is_err());
            return true;
        }
        self.catalog_changed |= committed.changed_catalog;
        let (mut wake, bulk) = (committed.changed_catalog, committed.rows >= BULK_ROWS);
        for relation in relations.chain(committed.relations.is_empty().then_some(NO_RELATION)) {
            match self.marks.iter_mut().find(|mark| mark.relation == relation) {
                Some(mark) => {
                    mark.commits += 1;
                    mark.bulk |= bulk;
                    wake |= !std::mem::replace(&mut mark.muted, true);
                }
                None => {
                    self.overflowed |= self.marks.try_push(Mark { relation, commits: 1, bulk, muted: true }).is_err();
                    wake = true;
                }
            }
        }
        wake
    }

    /// Half of the room is left for other relations.
    pub fn mute(&mut self, relations: impl Iterator<Item = Oid>) {
        for relation in relations {
            if self.marks.len() < self.marks.capacity() / 2 && self.marks.iter().all(|mark| mark.relation != relation) {
                self.marks.push(Mark { relation, commits: 0, bulk: false, muted: true });
            }
        }
    }
}

/// What a worker is asked to do.
#[derive(Clone, Debug)]
pub enum Job {
    Refresh { members: Vec<i64>, ready: Instant },
    Audit { members: Vec<i64> },
    Housekeeping,
}

#[derive(Clone, Copy)]
enum Stage {
    Idle,
    Refresh { ready: Instant },
    Audit,
    Housekeeping,
    Working,
    Finished(Outcome),
}

/// A worker's place. The worker leaves when it finds its seat gone.
pub struct Seat {
    pub number: u32,
    pub database: Oid,
    /// Once it has started.
    pub worker: Option<Process>,
    stage: Stage,
}

impl Board {
    pub fn database(&mut self, oid: Oid) -> Option<&mut Database> {
        self.databases.iter_mut().find(|database| database.oid == oid)
    }

    /// Adds it if need be. When the board is full, a database that has nothing to do makes room.
    pub fn enter(&mut self, oid: Oid) -> Option<&mut Database> {
        if let Some(position) = self.databases.iter().position(|database| database.oid == oid) {
            return Some(&mut self.databases[position]);
        }
        if self.databases.is_full() {
            let idle = self.databases.iter().position(|other| other.scheduler.is_none() && other.due.is_none())?;
            self.databases.swap_remove(idle);
        }
        let (news, counters) = Default::default();
        self.databases.push(Database { oid, scheduler: None, due: None, news, counters, short_of_slots: None });
        self.databases.last_mut()
    }

    pub fn schedulers(&self) -> Vec<Process> {
        self.databases.iter().filter_map(|database| database.scheduler).collect()
    }

    pub fn add_seat(&mut self, database: Oid) -> Option<u32> {
        self.seats_made = self.seats_made.wrapping_add(1);
        let number = self.seats_made;
        self.seats.try_push(Seat { number, database, worker: None, stage: Stage::Idle }).ok().map(|()| number)
    }

    pub fn seat(&mut self, number: u32) -> Option<&mut Seat> {
        self.seats.iter_mut().find(|seat| seat.number == number)
    }

    /// Returns the workers to wake.
    pub fn remove_seats(&mut self, doomed: impl Fn(&Seat) -> bool) -> Vec<Process> {
        let (numbers, workers): (Vec<_>, Vec<_>) =
            self.seats.iter().filter(|seat| doomed(seat)).map(|seat| (seat.number, seat.worker)).unzip();
        self.seats.retain(|seat| !numbers.contains(&seat.number));
        self.members.retain(|(number, _)| !numbers.contains(number));
        workers.into_iter().flatten().collect()
    }

    /// Returns the seat, or `None` if the job does not fit.
    pub fn assign(&mut self, number: u32, job: &Job) -> Option<&Seat> {
        let (stage, members) = match job {
            Job::Refresh { members, ready } => (Stage::Refresh { ready: *ready }, &members[..]),
            Job::Audit { members } => (Stage::Audit, &members[..]),
            Job::Housekeeping => (Stage::Housekeeping, &[][..]),
        };
        if members.len() > self.members.remaining_capacity() {
            return None;
        }
        self.members.extend(members.iter().map(|&id| (number, id)));
        let seat = self.seat(number)?;
        seat.stage = stage;
        Some(seat)
    }

    pub fn take_job(&mut self, number: u32) -> Option<Job> {
        let members = self.members.iter().filter(|(seat, _)| *seat == number).map(|(_, id)| *id).collect();
        let job = match self.seat(number)?.stage {
            Stage::Refresh { ready } => Job::Refresh { members, ready },
            Stage::Audit => Job::Audit { members },
            Stage::Housekeeping => Job::Housekeeping,
            _ => return None,
        };
        self.members.retain(|(seat, _)| *seat != number);
        self.seat(number)?.stage = Stage::Working;
        Some(job)
    }

    /// Returns the scheduler to wake.
    pub fn report(&mut self, number: u32, outcome: Outcome) -> Option<Process> {
        let seat = self.seat(number)?;
        seat.stage = Stage::Finished(outcome);
        let database = seat.database;
        self.database(database)?.scheduler
    }

    pub fn take_outcome(&mut self, number: u32) -> Option<Outcome> {
        let seat = self.seat(number)?;
        let Stage::Finished(outcome) = seat.stage else { return None };
        seat.stage = Stage::Idle;
        Some(outcome)
    }
}
