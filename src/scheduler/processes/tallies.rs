//! Counts of the IMMEDIATE commits that run side by side. Those share no row that they could count in, so
//! this is kept in memory, and starts from zero with the server.

use crate::capture::Tally;
use crate::catalog::{Action, Histogram, Statistics};
use crate::pg::{Oid, Timestamp};
use arrayvec::ArrayVec;

/// One stream table's.
#[derive(Clone, Default)]
pub struct Totals {
    /// Its database and its id.
    key: (Oid, i64),
    pub latest: Timestamp,
    rows: [u64; 3],
    duration: Histogram,
}

impl Totals {
    pub fn add_to(&self, statistics: &mut Statistics) {
        let commits: u64 = self.duration.counts.iter().sum();
        statistics.refreshes[Action::Differential as usize] += commits;
        statistics.queue_wait.counts[0] += commits;
        statistics.rows.iter_mut().zip(self.rows).for_each(|(total, rows)| *total += rows);
        statistics.duration.counts.iter_mut().zip(self.duration.counts).for_each(|(total, count)| *total += count);
        statistics.duration.sum += self.duration.sum;
    }
}

/// In the order of their keys. When it is full, the one that has been idle for longest makes room.
#[derive(Default)]
pub struct Tallies(ArrayVec<Totals, 2048>);

impl Tallies {
    fn search(&self, key: (Oid, i64)) -> Result<usize, usize> {
        self.0.binary_search_by_key(&key, |totals| totals.key)
    }

    pub fn of(&self, database: Oid, id: i64) -> Option<Totals> {
        self.search((database, id)).ok().map(|position| self.0[position].clone())
    }

    pub fn add(&mut self, database: Oid, Tally { id, counts, duration }: &Tally, now: Timestamp) {
        let key = (database, *id);
        if self.0.is_full() && self.search(key).is_err() {
            self.0.remove((0..self.0.len()).min_by_key(|position| self.0[*position].latest).unwrap_or(0));
        }
        let position =
            self.search(key).unwrap_or_else(|gap| (self.0.insert(gap, Totals { key, ..Totals::default() }), gap).1);
        let totals = &mut self.0[position];
        totals.latest = now;
        totals.duration.observe(duration.as_secs_f64());
        totals
            .rows
            .iter_mut()
            .zip([counts.inserted, counts.updated, counts.deleted])
            .for_each(|(total, rows)| *total += rows);
    }
}
