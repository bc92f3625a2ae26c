//! MIN and MAX: the best value and a few runners-up, so that most deletions need no rescan.

use crate::batch::Value;
use crate::dvm::evaluate::Comparator;
use serde::{Deserialize, Serialize};

/// A stored group keeps fewer values if they are long.
const STATE_BYTES: usize = 1024;

/// Invariant: `entries` are sorted, best first, and give the exact weight of every value up to the
/// last of them. If `truncated`, nothing is known of worse values; otherwise there are none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Extremes {
    count: i64,
    entries: Vec<(Value<'static>, i64)>,
    truncated: bool,
}

impl Extremes {
    /// The values kept of a change, and of a stored group.
    pub const KEPT_IN_CHANGE: usize = 48;
    pub const KEPT_IN_STATE: usize = 16;

    /// Of values that weigh `count` in all.
    pub fn new(count: i64, entries: Vec<(Value<'static>, i64)>, truncated: bool) -> Self {
        Self { count, entries, truncated }
    }

    pub fn is_zero(&self) -> bool {
        self.count == 0 && !self.truncated && self.entries.is_empty()
    }

    /// Values worse than this one are only counted.
    fn bound(&self) -> Option<&Value<'static>> {
        self.entries.last().filter(|_| self.truncated).map(|(value, _)| value)
    }

    pub fn add(&mut self, value: &Value, weight: i64, order: &Comparator) {
        self.count += weight;
        self.record(value, weight, order);
    }

    fn record(&mut self, value: &Value, weight: i64, order: &Comparator) {
        if self.bound().is_some_and(|bound| order(value, bound).is_gt()) {
            return;
        }
        match self.entries.binary_search_by(|(kept, _)| order(kept, value)) {
            Ok(position) => {
                self.entries[position].1 += weight;
                let is_bound = self.truncated && position + 1 == self.entries.len();
                if self.entries[position].1 == 0 && !is_bound {
                    self.entries.remove(position);
                }
            }
            Err(position) => {
                self.entries.insert(position, (value.owned(), weight));
                self.keep(Self::KEPT_IN_CHANGE);
            }
        }
    }

    fn keep(&mut self, entries: usize) {
        self.truncated |= self.entries.len() > entries;
        self.entries.truncate(entries);
    }

    pub fn merge(&mut self, other: Self, order: &Comparator) {
        if self.is_zero() {
            return *self = other;
        }
        self.count += other.count;
        if let Some(bound) = other.bound().filter(|bound| self.bound().is_none_or(|kept| order(bound, kept).is_lt())) {
            self.entries.retain(|(kept, _)| order(kept, bound).is_le());
            if self.entries.last().is_none_or(|(last, _)| last != bound) {
                self.entries.push((bound.clone(), 0));
            }
            self.truncated = true;
        }
        for (value, weight) in other.entries.iter().filter(|(_, weight)| *weight != 0) {
            self.record(value, *weight, order);
        }
    }

    /// Trims to what is stored. No weight may still be waiting for its counterpart.
    pub fn settle(&mut self) {
        if self.entries.iter().map(|(_, weight)| weight).sum::<i64>() == self.count {
            self.entries.retain(|(_, weight)| *weight != 0);
            self.truncated = false;
        }
        let sizes = self.entries.iter().scan(0, |bytes, (value, _)| {
            *bytes += value.size();
            Some(*bytes)
        });
        self.keep(sizes.take_while(|bytes| *bytes <= STATE_BYTES).count().clamp(1, Self::KEPT_IN_STATE));
    }

    /// `None` if all the values kept have been deleted.
    pub fn best(&self) -> Option<Value<'static>> {
        match self.entries.iter().find(|(_, weight)| *weight > 0) {
            Some((value, _)) => Some(value.clone()),
            None => (!self.truncated).then_some(Value::Null),
        }
    }
}
