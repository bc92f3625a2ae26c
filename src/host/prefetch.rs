//! Decides, slice by slice, whether to ask for a lookup's pages before they are read.
//!
//! That pays only while pages come from storage that can overlap reads. So it begins when a slice misses
//! often, and goes on only if it proves faster. The other way is tried again now and then.

use crate::batch::Value;
use crate::pg::{IndexScan, Key, Relation, Test, session};
use std::time::Instant;

/// A slice is congested if it misses a buffer for more than this share of its rows.
const CONGESTED: f64 = 0.05;
/// Prefetching has to take less than this share of the time.
const WORTHWHILE: f64 = 0.85;
/// One congested slice in so many goes the way that has seemed slower.
const RETRY_PERIOD: u64 = 8;
/// The most pages to ask for, for one key.
const PAGES_PER_KEY: usize = 16;

/// The prefetching of one step.
pub struct Prefetcher {
    is_allowed: bool,
    /// When the slice began, and the misses until then.
    start: (Instant, u64),
    /// The seconds that a row of a congested slice took last, without prefetching and with it.
    pace: [f64; 2],
    congested_slices: u64,
    pub is_congested: bool,
    pub is_on: bool,
    pub pages: u64,
}

fn now() -> (Instant, u64) {
    (Instant::now(), session::buffer_usage()[1])
}

impl Prefetcher {
    pub fn new() -> Self {
        let is_allowed = session::can_overlap_reads() && crate::settings::switches().cost_based_planning;
        Self {
            is_allowed,
            start: now(),
            pace: [0.0; 2],
            congested_slices: 0,
            is_congested: false,
            is_on: false,
            pages: 0,
        }
    }

    /// Asks for the pages of the rows whose index entries start with `key`.
    pub fn ask(&mut self, table: &Relation, index: &mut IndexScan, key: &[Value]) {
        let tests = key.iter().enumerate().map(|(column, value)| (column, Test::Equal, value.borrowed()));
        index.seek(&tests.collect::<Vec<Key>>());
        let addresses = std::iter::from_fn(|| index.next_address()).take(PAGES_PER_KEY);
        self.pages += addresses.filter(|address| table.prefetch(*address)).count() as u64;
    }

    pub fn end_slice(&mut self, rows: u64) {
        let (began, misses) = std::mem::replace(&mut self.start, now());
        self.is_congested = (self.start.1 - misses) as f64 > CONGESTED * rows as f64;
        if self.is_congested {
            self.pace[usize::from(self.is_on)] = began.elapsed().as_secs_f64() / rows as f64;
            self.congested_slices += 1;
        }
        let (pays, retries) =
            (self.pace[1] < WORTHWHILE * self.pace[0], self.congested_slices.is_multiple_of(RETRY_PERIOD));
        self.is_on = self.is_allowed && self.is_congested && pays != retries;
    }
}
