//! The arithmetic of PromQL's functions, by the rules of Prometheus 3.

use std::collections::VecDeque;

use super::plan::{Aggregate, Extreme};
use crate::store::Millis;

/// A counter's samples, ready to be asked for its increase over any window.
pub struct Counter {
    samples: Vec<(Millis, f64)>,
    /// For each sample, the sum of what was lost to resets up to it.
    lost: Vec<f64>,
}

impl Counter {
    pub fn new(samples: Vec<(Millis, f64)>) -> Self {
        let mut lost = vec![0.0];
        for (index, pair) in samples.windows(2).enumerate() {
            let (before, after) = (pair[0].1, pair[1].1);
            lost.push(lost[index] + if after < before { before } else { 0.0 });
        }
        Self { samples, lost }
    }

    /// The increase in the window, which needs two samples.
    ///
    /// It is extrapolated to each edge of the window, but by only half an interval where the series
    /// seems to begin or end inside it, and never back past the counter's zero.
    pub fn increase(&self, after: Millis, until: Millis) -> Option<f64> {
        let count_until = |limit| self.samples.partition_point(|&(time, _)| time <= limit);
        let (first, last) = (count_until(after), count_until(until).checked_sub(1)?);
        if last <= first {
            return None;
        }
        let (first_time, first_value) = self.samples[first];
        let (last_time, last_value) = self.samples[last];
        let increase = last_value - first_value + (self.lost[last] - self.lost[first]);

        let sampled = (last_time - first_time) as f64;
        let interval = sampled / (last - first) as f64;
        let reach = |gap: Millis| match gap as f64 {
            gap if gap < interval * 1.1 => gap,
            _ => interval / 2.0,
        };
        let mut backward = reach(first_time.saturating_sub(after));
        if increase > 0.0 && first_value >= 0.0 {
            backward = backward.min(sampled * first_value / increase);
        }
        Some(increase * ((sampled + backward + reach(until - last_time)) / sampled))
    }
}

/// The extreme of the samples in the `length` up to each of the ascending `ends`. It passes over NaN.
///
/// A sample is forgotten once a later one is as extreme, so overlapping windows cost nothing more.
pub fn over_time(extreme: Extreme, samples: &[(Millis, f64)], length: Millis, ends: &[Millis]) -> Vec<Option<f64>> {
    let outdoes = |later: f64, earlier: f64| match extreme {
        Extreme::Min => earlier.is_nan() || later <= earlier,
        Extreme::Max => earlier.is_nan() || later >= earlier,
    };
    let mut samples = samples.iter().copied().peekable();
    let mut candidates = VecDeque::<(Millis, f64)>::new();
    let extreme_until = |&end: &Millis| {
        while let Some((time, value)) = samples.next_if(|&(time, _)| time <= end) {
            while candidates.pop_back_if(|last| outdoes(value, last.1)).is_some() {}
            candidates.push_back((time, value));
        }
        while candidates.pop_front_if(|first| first.0 <= end.saturating_sub(length)).is_some() {}
        candidates.front().map(|&(_, value)| value)
    };
    ends.iter().map(extreme_until).collect()
}

/// Combines a group's values, if it has any. `min` and `max` pass over NaN.
pub fn aggregate(operation: Aggregate, values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut count = 0.0;
    let combined = values.inspect(|_| count += 1.0).reduce(|left, right| match operation {
        Aggregate::Sum | Aggregate::Avg => left + right,
        Aggregate::Min => left.min(right),
        Aggregate::Max => left.max(right),
    })?;
    Some(match operation {
        Aggregate::Avg => combined / count,
        _ => combined,
    })
}

/// How many observations were at most `bound`.
#[derive(Clone, Copy)]
pub struct Bucket {
    pub bound: f64,
    pub count: f64,
}

/// Interpolates within the bucket that holds the quantile. NaN if nothing was observed.
pub fn histogram_quantile(quantile: f64, buckets: Vec<Bucket>) -> f64 {
    if !(0.0..=1.0).contains(&quantile) {
        return quantile * f64::INFINITY;
    }
    let buckets = normalize(buckets);
    let [finite @ .., all] = buckets.as_slice() else {
        return f64::NAN;
    };
    if finite.is_empty() || all.bound != f64::INFINITY || all.count == 0.0 {
        return f64::NAN;
    }
    let rank = quantile * all.count;
    let index = finite.partition_point(|bucket| bucket.count < rank);
    let lower = match index {
        0 if finite[0].bound <= 0.0 => return finite[0].bound,
        0 => Bucket { bound: 0.0, count: 0.0 },
        _ => finite[index - 1],
    };
    finite.get(index).map_or(lower.bound, |upper| {
        let share = (rank - lower.count) / (upper.count - lower.count);
        lower.bound + (upper.bound - lower.bound) * share
    })
}

/// Sorts buckets, merges equal bounds, and evens out counts that fall or differ only by rounding.
fn normalize(mut buckets: Vec<Bucket>) -> Vec<Bucket> {
    buckets.sort_by(|left, right| left.bound.total_cmp(&right.bound));
    buckets.dedup_by(|next, kept| {
        let same = next.bound == kept.bound;
        if same {
            kept.count += next.count;
        }
        same
    });
    for index in 1..buckets.len() {
        let (previous, count) = (buckets[index - 1].count, buckets[index].count);
        if count - previous < 1e-12 * (count.abs() + previous.abs()) {
            buckets[index].count = previous;
        }
    }
    buckets
}
