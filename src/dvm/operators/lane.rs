//! One accumulator across all groups, which takes a column at a time.
//!
//! Words are gathered in their own form, and become `Part`s only when their scale changes or at the end.

use crate::batch::{Value, Vector, numeric};
use crate::dvm::accumulators::{Accumulator, Extremes, Method, Part};
use crate::dvm::types::Family;
use crate::dvm::{kernel, simd};
use crate::error::OrRaise;
use std::borrow::Cow;

/// Up to this many groups, one masked SIMD pass for each beats scattering the rows.
const MASKED_GROUPS: usize = 3;

/// The bits of a float's fraction, and the exponent of its last bit if that of its field is zero.
const FRACTION_BITS: i32 = 52;
const LEAST_EXPONENT: i32 = -1075;
/// Floats are summed as integers while their exponents lie this close together.
const EXPONENT_RANGE: i32 = 32;

/// The group and the weight of each row of a page.
type Rows<'a> = (&'a [u32], &'a [i64]);

/// Adds up the weights of each group.
pub fn count(totals: &mut [i64], groups: &[u32], weights: &[i64]) {
    if totals.len() <= MASKED_GROUPS {
        (0..).zip(totals).for_each(|(group, total)| *total += simd::count(weights, groups, group));
    } else {
        groups.iter().zip(weights).for_each(|(group, weight)| totals[*group as usize] += weight);
    }
}

/// One accumulator's share of the changes of groups.
pub struct Lane<'a> {
    accumulator: &'a Accumulator,
    parts: Vec<Part>,
    /// The weight of each group's rows that are NULL or are in `parts`. The others have been gathered.
    settled: Vec<i64>,
    /// Sums that no page has been able to overflow, with the most that they can have come to; and others.
    narrow: (Vec<i64>, u64),
    wide: (Vec<i128>, u128),
    candidates: Vec<Candidates>,
    /// How many candidates a group keeps. Deletions need more.
    kept: usize,
    /// Of what has been gathered: the decimal places, or for a sum of floats the field of the exponent.
    scale: i32,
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
    fn add(&mut self, rank: i64, weight: i64, kept: usize) {
        if self.bound.is_none_or(|bound| rank <= bound) {
            self.ranks.push((rank, weight));
            if self.ranks.len() >= 4 * kept {
                self.prune(kept);
            }
        }
    }

    fn prune(&mut self, kept: usize) {
        // Values often rise or fall with time, and a stable sort makes use of such runs.
        self.ranks.sort_by_key(|(rank, _)| *rank);
        self.ranks.dedup_by(|(rank, weight), (first, total)| (rank == first).then(|| *total += *weight).is_some());
        self.ranks.retain(|(rank, weight)| *weight != 0 || Some(*rank) == self.bound);
        if self.ranks.len() > kept {
            self.ranks.truncate(kept);
            self.bound = self.ranks.last().map(|(rank, _)| *rank);
        }
    }
}

/// Two functions: one turns a word into its rank, and the other a rank back into its word.
#[inline]
fn ranking(accumulator: &Accumulator) -> [impl Fn(i64) -> i64 + use<>; 2] {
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
    let is_odd = |float: f64| float.is_nan() | (float.to_bits() == (-0f64).to_bits());
    match family {
        Family::Float4 => !words.iter().any(|bits| is_odd(f32::from_bits(*bits as u32).into())),
        Family::Float8 => !words.iter().fold(false, |found, bits| found | is_odd(f64::from_bits(*bits as u64))),
        _ => true,
    }
}

#[inline]
fn exponent_field(bits: i64) -> i32 {
    (bits >> FRACTION_BITS) as i32 & 0x7FF
}

/// The least and the greatest exponent of floats that are all normal or zero, and near enough to one another.
fn exponents(floats: &[i64]) -> Option<(i32, i32)> {
    let fields = floats.iter().filter(|bits| **bits != 0).map(|bits| exponent_field(*bits));
    let (least, most) = fields.fold((0x7FE, 1), |(least, most), field| (field.min(least), field.max(most)));
    (least > 0 && most < 0x7FF && most - least <= EXPONENT_RANGE).then_some((least, most))
}

impl<'a> Lane<'a> {
    pub fn new(accumulator: &'a Accumulator) -> Self {
        let (parts, settled, narrow, wide, candidates) = Default::default();
        Self { accumulator, parts, settled, narrow, wide, candidates, kept: Extremes::KEPT_IN_STATE, scale: 0 }
    }

    /// `totals` has the weight of each group before this page.
    pub fn push(&mut self, vector: &Vector, (groups, all_weights): Rows, totals: &[i64]) {
        let (accumulator, &Accumulator { method, family, .. }) = (self.accumulator, self.accumulator);
        self.parts.resize_with(totals.len(), || accumulator.empty());
        self.settled.resize(totals.len(), 0);
        // With no weight, a NULL adds nothing, whatever word lies under it.
        let weights: Cow<[i64]> = match vector.nulls() {
            Some(nulls) => all_weights.iter().zip(nulls).map(|(weight, valid)| weight * i64::from(valid)).collect(),
            None => all_weights.into(),
        };
        let words = (family != Family::Other && method != Method::Count).then(|| kernel::words(vector)).flatten();
        let (words, places) =
            words.as_ref().map_or((None, 0), |(words, scale)| (Some(&words.values()[..]), scale.unwrap_or(0)));
        let rows = (groups, &weights[..]);
        let is_gathered = match (method, family, words) {
            (Method::Count, ..) => true,
            (Method::Sum, Family::Integer | Family::Numeric, Some(words)) => self.sum(words, places, rows, totals),
            (Method::Sum, Family::Float8, Some(floats)) => self.sum_floats(floats, rows, totals),
            (Method::Least | Method::Greatest, _, Some(words)) => self.rank(words, places, rows, totals),
            _ => false,
        };
        if !is_gathered {
            count(&mut self.settled, groups, all_weights);
            for (row, (group, weight)) in groups.iter().zip(weights.iter()).enumerate() {
                accumulator.add(&mut self.parts[*group as usize], &vector.value(row), *weight);
            }
        } else if let Some(nulls) = vector.nulls() {
            (!nulls.inner()).set_indices().for_each(|row| self.settled[groups[row] as usize] += all_weights[row]);
        }
    }

    /// Makes room for a page of values up to `magnitude`, at a scale. Returns the most that they come to.
    fn reserve(&mut self, scale: i32, magnitude: u128, weights: &[i64], totals: &[i64]) -> Option<u128> {
        let most = magnitude.checked_mul(simd::magnitude(weights).into())?.checked_mul(weights.len() as u128);
        let most = most.filter(|most| *most < 1 << 125)?;
        if scale != self.scale || self.wide.1 + most >= 1 << 126 {
            self.fold(totals);
            self.scale = scale;
        }
        Some(most)
    }

    fn widely(&mut self, values: impl Iterator<Item = i128>, (groups, weights): Rows, most: u128) {
        self.wide.0.resize(self.parts.len(), 0);
        self.wide.1 += most;
        for ((group, value), weight) in groups.iter().zip(values).zip(weights) {
            self.wide.0[*group as usize] += value * i128::from(*weight);
        }
    }

    fn sum(&mut self, words: &[i64], places: u8, rows @ (groups, weights): Rows, totals: &[i64]) -> bool {
        let Some(most) = self.reserve(places.into(), simd::magnitude(words).into(), weights, totals) else {
            return false;
        };
        let (sums, so_far) = &mut self.narrow;
        let Ok(in_all) = i64::try_from(most + u128::from(*so_far)) else {
            self.widely(words.iter().map(|word| (*word).into()), rows, most);
            return true;
        };
        *so_far = in_all as u64;
        sums.resize(totals.len(), 0);
        if sums.len() <= MASKED_GROUPS {
            (0..).zip(sums).for_each(|(group, sum)| *sum += simd::sum(words, weights, groups, group));
        } else {
            groups
                .iter()
                .zip(words)
                .zip(weights)
                .for_each(|((group, word), weight)| sums[*group as usize] += word * weight);
        }
        true
    }

    fn sum_floats(&mut self, floats: &[i64], rows: Rows, totals: &[i64]) -> bool {
        let Some((least, most)) = exponents(floats) else { return false };
        // With some room below, so that a later page seldom needs another scale.
        let is_near = (most - EXPONENT_RANGE - 8..=least).contains(&self.scale);
        let scale = if is_near { self.scale } else { least - 8 };
        let magnitude = 1 << (FRACTION_BITS + 1 + (most - scale).max(0));
        let Some(most) = self.reserve(scale, magnitude, rows.1, totals) else { return false };
        let fixed = |bits: &i64| match *bits {
            0 => 0,
            bits => {
                let mantissa = bits & ((1 << FRACTION_BITS) - 1) | 1 << FRACTION_BITS;
                i128::from(if bits < 0 { -mantissa } else { mantissa }) << (exponent_field(bits) - scale)
            }
        };
        self.widely(floats.iter().map(fixed), rows, most);
        true
    }

    fn rank(&mut self, words: &[i64], places: u8, (groups, weights): Rows, totals: &[i64]) -> bool {
        if !are_ranked(self.accumulator.family, words) || self.reserve(places.into(), 0, weights, totals).is_none() {
            return false;
        }
        if simd::bounds(weights).0 < 0 {
            self.kept = Extremes::KEPT_IN_CHANGE;
        }
        self.candidates.resize_with(totals.len(), Candidates::default);
        let [to_rank, _] = ranking(self.accumulator);
        for ((group, word), weight) in groups.iter().zip(words).zip(weights).filter(|(_, weight)| **weight != 0) {
            self.candidates[*group as usize].add(to_rank(*word), *weight, self.kept);
        }
        true
    }

    /// Moves what has been gathered into the parts.
    fn fold(&mut self, totals: &[i64]) {
        let ([_, to_word], scale, family) = (ranking(self.accumulator), self.scale, self.accumulator.family);
        let value = |rank| match family {
            Family::Numeric => numeric::from_scaled(to_word(rank).into(), scale).into(),
            _ => Value::Word(to_word(rank)),
        };
        let ((narrow, _), (wide, _)) = (std::mem::take(&mut self.narrow), std::mem::take(&mut self.wide));
        let mut candidates = std::mem::take(&mut self.candidates).into_iter();
        for (group, (part, settled)) in self.parts.iter_mut().zip(&mut self.settled).enumerate() {
            let count = totals[group] - std::mem::replace(settled, totals[group]);
            let total = wide.get(group).unwrap_or(&0) + i128::from(*narrow.get(group).unwrap_or(&0));
            match (&mut *part, candidates.next()) {
                (Part::Count(counted), _) => *counted += count,
                (Part::Sum(sum), _) if family == Family::Float8 => sum.add_floats(total, count, scale + LEAST_EXPONENT),
                (Part::Sum(sum), _) => sum.add_subtotal(total, count, scale as u8),
                (_, Some(mut best)) => {
                    best.prune(self.kept);
                    let entries = best.ranks.into_iter().map(|(rank, weight)| (value(rank), weight)).collect();
                    let extremes = Extremes::new(count, entries, best.bound.is_some());
                    self.accumulator.merge(part, Part::Extremes(extremes)).or_raise();
                }
                _ => {}
            }
        }
    }

    /// The change of each group since the last call. `totals` has their weights.
    pub fn drain(&mut self, totals: &[i64]) -> Vec<Part> {
        self.fold(totals);
        std::mem::replace(self, Self::new(self.accumulator)).parts
    }
}
