//! One accumulator across all groups, which takes a column at a time.

use crate::batch::{Value, Vector, numeric};
use crate::dvm::accumulators::{Accumulator, Extremes, Method, Part};
use crate::dvm::types::Family;
use crate::dvm::{kernel, simd};
use crate::error::OrRaise;
use std::borrow::Cow;

/// Up to this many groups, one masked SIMD pass for each beats scattering the rows.
const MASKED_GROUPS: usize = 3;

/// Words are gathered in their own form, and become `Part`s only when the scale changes or at the end.
pub struct Lane<'a> {
    accumulator: &'a Accumulator,
    parts: Vec<Part>,
    /// Sums of words at `scale`, and counts.
    subtotals: Vec<(i128, i64)>,
    candidates: Vec<Candidates>,
    scale: u8,
}

/// The weighted values that may be a group's least or greatest, as ranks: the better, the lower.
#[derive(Default)]
struct Candidates {
    ranks: Vec<(i64, i64)>,
    /// Worse ones are only counted.
    bound: Option<i64>,
}

impl Candidates {
    #[inline]
    fn add(&mut self, rank: i64, weight: i64) {
        if self.bound.is_none_or(|bound| rank <= bound) {
            self.ranks.push((rank, weight));
            if self.ranks.len() >= 4 * Extremes::KEPT_IN_CHANGE {
                self.prune();
            }
        }
    }

    fn prune(&mut self) {
        self.ranks.sort_unstable_by_key(|(rank, _)| *rank);
        self.ranks.dedup_by(|(rank, weight), (kept, total)| (rank == kept).then(|| *total += *weight).is_some());
        self.ranks.retain(|(rank, weight)| *weight != 0 || Some(*rank) == self.bound);
        if self.ranks.len() > Extremes::KEPT_IN_CHANGE {
            self.ranks.truncate(Extremes::KEPT_IN_CHANGE);
            self.bound = self.ranks.last().map(|(rank, _)| *rank);
        }
    }
}

/// Turns a word into its rank, and a rank back into its word.
#[inline]
fn rank(accumulator: &Accumulator) -> [impl Fn(i64) -> i64; 2] {
    let magnitude = match accumulator.family {
        Family::Float4 => i32::MAX.into(),
        Family::Float8 => i64::MAX,
        _ => 0,
    };
    let flip = -i64::from(accumulator.method == Method::Greatest);
    [(0, flip), (flip, 0)]
        .map(|(first, last)| move |word: i64| (word ^ first) ^ ((word ^ first) >> 63 & magnitude) ^ last)
}

/// Whether the words are ordered as their ranks are. NaNs and a negative zero are not.
fn are_ranked(family: Family, words: &[i64]) -> bool {
    let is_plain = |float: f64| !float.is_nan() && float.to_bits() != (-0f64).to_bits();
    match family {
        Family::Float4 => words.iter().all(|bits| is_plain(f32::from_bits(*bits as u32).into())),
        Family::Float8 => words.iter().all(|bits| is_plain(f64::from_bits(*bits as u64))),
        _ => true,
    }
}

impl<'a> Lane<'a> {
    pub fn new(accumulator: &'a Accumulator) -> Self {
        Self { accumulator, parts: Vec::new(), subtotals: Vec::new(), candidates: Vec::new(), scale: 0 }
    }

    /// `groups` has the group of each row, which is below `count`.
    pub fn push(&mut self, vector: &Vector, groups: &[u32], count: usize, weights: &[i64]) {
        let (accumulator, &Accumulator { method, family, .. }) = (self.accumulator, self.accumulator);
        self.parts.resize_with(count, || accumulator.empty());
        self.subtotals.resize(count, (0, 0));
        // With no weight, a NULL adds nothing, whatever word lies under it.
        let weights: Cow<[i64]> = match vector.nulls() {
            Some(nulls) => weights.iter().zip(nulls).map(|(weight, valid)| if valid { *weight } else { 0 }).collect(),
            None => weights.into(),
        };
        let words = (family != Family::Other && method != Method::Count).then(|| kernel::words(vector)).flatten();
        let rows = || groups.iter().map(|group| *group as usize).zip(weights.iter().copied());
        match (method, words) {
            (Method::Count, _) => self.count(groups, &weights),
            (Method::Sum, Some((words, scale))) if !matches!(family, Family::Float4 | Family::Float8) => {
                self.rescale(scale);
                self.sum(words.values(), groups, &weights);
            }
            (Method::Least | Method::Greatest, Some((words, scale))) if are_ranked(family, words.values()) => {
                self.rescale(scale);
                self.count(groups, &weights);
                self.candidates.resize_with(count, Candidates::default);
                let [to_rank, _] = rank(accumulator);
                for ((group, weight), word) in rows().zip(words.values()).filter(|((_, weight), _)| *weight != 0) {
                    self.candidates[group].add(to_rank(*word), weight);
                }
            }
            (_, Some((words, None))) => {
                for ((group, weight), word) in rows().zip(words.values()).filter(|((_, weight), _)| *weight != 0) {
                    accumulator.add(&mut self.parts[group], &Value::Word(*word), weight);
                }
            }
            _ => {
                for (row, (group, weight)) in rows().enumerate() {
                    accumulator.add(&mut self.parts[group], &vector.value(row), weight);
                }
            }
        }
    }

    fn count(&mut self, groups: &[u32], weights: &[i64]) {
        if self.subtotals.len() <= MASKED_GROUPS {
            (0..)
                .zip(&mut self.subtotals)
                .for_each(|(group, (_, count))| *count += simd::count(weights, groups, group));
        } else {
            groups.iter().zip(weights).for_each(|(group, weight)| self.subtotals[*group as usize].1 += weight);
        }
    }

    fn sum(&mut self, words: &[i64], groups: &[u32], weights: &[i64]) {
        let most = || simd::magnitude(words).checked_mul(simd::magnitude(weights))?.checked_mul(words.len() as u64);
        if self.subtotals.len() <= MASKED_GROUPS && most().is_some_and(|most| most < 1 << 63) {
            self.count(groups, weights);
            (0..)
                .zip(&mut self.subtotals)
                .for_each(|(group, (total, _))| *total += i128::from(simd::sum(words, weights, groups, group)));
            return;
        }
        for ((group, word), weight) in groups.iter().zip(words).zip(weights) {
            let (total, count) = &mut self.subtotals[*group as usize];
            *total += i128::from(*word) * i128::from(*weight);
            *count += weight;
        }
    }

    fn rescale(&mut self, scale: Option<u8>) {
        if scale.unwrap_or(0) != self.scale {
            self.fold();
            self.scale = scale.unwrap_or(0);
        }
    }

    fn fold(&mut self) {
        let ([_, to_word], scale) = (rank(self.accumulator), self.scale);
        let value = |rank| match self.accumulator.family {
            Family::Numeric => numeric::from_scaled(to_word(rank).into(), scale.into()).into(),
            _ => Value::Word(to_word(rank)),
        };
        let mut candidates = std::mem::take(&mut self.candidates).into_iter();
        for (part, subtotal) in self.parts.iter_mut().zip(&mut self.subtotals) {
            let (total, count) = std::mem::take(subtotal);
            match (&mut *part, candidates.next()) {
                (Part::Count(counted), _) => *counted += count,
                (Part::Sum(sum), _) => sum.add_subtotal(total, count, scale),
                (_, Some(mut best)) => {
                    best.prune();
                    let entries = best.ranks.into_iter().map(|(rank, weight)| (value(rank), weight)).collect();
                    let extremes = Extremes::new(count, entries, best.bound.is_some());
                    self.accumulator.merge(part, Part::Extremes(extremes)).or_raise();
                }
                _ => {}
            }
        }
    }

    /// The change of each group since the last call.
    pub fn drain(&mut self) -> Vec<Part> {
        self.fold();
        std::mem::replace(self, Self::new(self.accumulator)).parts
    }
}
