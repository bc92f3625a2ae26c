//! The built-in time series store: recent scrapes, in memory, bounded in age and size.
//!
//! Every series is sampled at the same moments and most hardly change, so the moments are kept
//! once, and a series keeps only its changes. The oldest scrapes go first; the newest always stays.

use std::collections::{BTreeMap, VecDeque};
use std::time::{SystemTime, UNIX_EPOCH};

use crate::exposition::{Labels, Samples};

/// A time since the Unix epoch, or a duration, in milliseconds.
pub type Millis = i64;

const RETENTION: Millis = 6 * 60 * 60 * 1000;
const MAX_BYTES: usize = 128 << 20;
/// About what a series costs besides its changes and the text of its labels.
const SERIES_BYTES: usize = 900;
/// Marks a series as missing from a scrape: Prometheus's staleness marker, a NaN no text parses to.
const ABSENT: u64 = 0x7ff0_0000_0000_0002;

/// The time by the system's clock.
pub fn now() -> Millis {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH);
    elapsed.map_or(0, |elapsed| elapsed.as_millis() as Millis)
}

/// From the scrape at `time` until the next change, the series had the value with these bits.
struct Change {
    time: Millis,
    bits: u64,
}

/// The changes of one series, oldest first.
#[derive(Default)]
struct History(VecDeque<Change>);

impl History {
    fn record(&mut self, time: Millis, bits: u64) {
        if self.0.back().is_some_and(|last| last.bits == bits) {
            return;
        }
        // Doubling would spend up to half of the store on spare room.
        if self.0.len() == self.0.capacity() {
            self.0.reserve_exact(self.0.len() / 8 + 1);
        }
        self.0.push_back(Change { time, bits });
    }

    /// Drops the changes that no scrape from `oldest` on needs. Returns whether any remain.
    fn forget_before(&mut self, oldest: Millis) -> bool {
        while self.0.get(1).is_some_and(|next| next.time <= oldest) {
            self.0.pop_front();
        }
        self.0.pop_front_if(|first| first.bits == ABSENT);
        self.0.shrink_to(self.0.len() + self.0.len() / 8 + 1);
        !self.0.is_empty()
    }

    fn value_at(&self, scrape: Millis) -> Option<f64> {
        let known = self.0.partition_point(|change| change.time <= scrape);
        let bits = self.0[known.checked_sub(1)?].bits;
        (bits != ABSENT).then(|| f64::from_bits(bits))
    }
}

/// See the module's description.
pub struct Store {
    scrapes: VecDeque<Millis>,
    histories: BTreeMap<Labels, History>,
    max_bytes: usize,
}

impl Default for Store {
    fn default() -> Self {
        Self { scrapes: VecDeque::new(), histories: BTreeMap::new(), max_bytes: MAX_BYTES }
    }
}

impl Store {
    /// Adds a scrape. If the clock was set back, what now lies in the future is dropped.
    pub fn record(&mut self, time: Millis, mut samples: Samples) {
        self.scrapes.retain(|&scrape| scrape < time);
        self.scrapes.push_back(time);
        for (labels, history) in &mut self.histories {
            while history.0.pop_back_if(|last| last.time >= time).is_some() {}
            history.record(time, samples.remove(labels).map_or(ABSENT, f64::to_bits));
        }
        for (labels, value) in samples {
            let history = self.histories.entry(labels).or_default();
            history.record(time, value.to_bits());
        }

        self.forget(self.scrapes_until(time - RETENTION));
        while self.bytes() > self.max_bytes && self.scrapes.len() > 1 {
            self.forget(self.scrapes.len().div_ceil(32));
        }
    }

    /// Every series, in the order of its labels.
    pub fn series(&self) -> impl Iterator<Item = Series<'_>> {
        self.histories.iter().map(|(labels, history)| Series { labels, history, store: self })
    }

    fn scrapes_until(&self, time: Millis) -> usize {
        self.scrapes.partition_point(|&scrape| scrape <= time)
    }

    fn forget(&mut self, scrapes: usize) {
        self.scrapes.drain(..scrapes);
        let oldest = self.scrapes[0];
        self.histories.retain(|_, history| history.forget_before(oldest));
    }

    fn bytes(&self) -> usize {
        let series = self.histories.iter().map(|(labels, history)| {
            let text: usize = labels.values().map(String::len).sum();
            SERIES_BYTES + text + history.0.capacity() * size_of::<Change>()
        });
        series.sum()
    }
}

/// A view of one series in the store.
pub struct Series<'a> {
    pub labels: &'a Labels,
    history: &'a History,
    store: &'a Store,
}

impl Series<'_> {
    /// The samples later than `after` and no later than `until`, oldest first.
    pub fn samples(&self, after: Millis, until: Millis) -> impl Iterator<Item = (Millis, f64)> {
        let end = self.store.scrapes_until(until);
        let start = self.store.scrapes_until(after).min(end);
        let scrapes = self.store.scrapes.range(start..end);
        scrapes.filter_map(|&time| Some((time, self.history.value_at(time)?)))
    }

    /// The value in the last scrape in the same interval, if that scrape had the series.
    pub fn latest(&self, after: Millis, until: Millis) -> Option<f64> {
        let scrape = self.store.scrapes[self.store.scrapes_until(until).checked_sub(1)?];
        self.history.value_at(scrape).filter(|_| scrape > after)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::exposition::parse;

    fn contents(store: &Store) -> Vec<Vec<(Millis, f64)>> {
        let samples = |series: Series| series.samples(Millis::MIN, Millis::MAX).collect();
        store.series().map(samples).collect()
    }

    fn store_of(scrapes: &[(Millis, &str)]) -> Store {
        let mut store = Store::default();
        for (time, text) in scrapes {
            store.record(*time, parse(text).unwrap());
        }
        store
    }

    #[test]
    fn a_series_ends_with_the_first_scrape_that_lacks_it() {
        let store = store_of(&[(10, "a 1"), (20, "a 1"), (30, ""), (40, "a 2")]);
        assert_eq!(contents(&store), [[(10, 1.0), (20, 1.0), (40, 2.0)]]);
        let series = store.series().next().unwrap();
        let latest = [9, 10, 29, 30, 40].map(|time| series.latest(0, time));
        assert_eq!(latest, [None, Some(1.0), Some(1.0), None, Some(2.0)]);
        assert_eq!(series.latest(40, 50), None);
    }

    #[test]
    fn old_scrapes_and_their_series_are_forgotten() {
        let late = RETENTION + 15;
        let store = store_of(&[(10, "a 1\nb 1"), (20, "a 1"), (late, "a 2")]);
        assert_eq!(contents(&store), [[(20, 1.0), (late, 2.0)]]);
    }

    #[test]
    fn recording_goes_on_when_the_clock_is_set_back() {
        let store = store_of(&[(10, "a 1"), (30, "a 2\nb 1"), (20, "a 3")]);
        assert_eq!(contents(&store), [[(10, 1.0), (20, 3.0)]]);
    }

    #[test]
    fn size_stays_bounded_while_values_and_names_churn() {
        let mut store = Store { max_bytes: 50_000, ..Store::default() };
        for time in 0..3000 {
            let text = format!("a {time}\nb{{t=\"{}\"}} 1", time / 20);
            store.record(time, parse(&text).unwrap());
            assert!(store.bytes() <= store.max_bytes);
        }
        let kept = &contents(&store)[0];
        assert!((500..1500).contains(&kept.len()), "{}", kept.len());
        let newest = (3000 - kept.len() as Millis..3000).map(|time| (time, time as f64));
        assert_eq!(*kept, newest.collect::<Vec<_>>());
    }
}
