//! The cost model. The cost of a plan is the total of its intermediate rows.
//!
//! Cardinalities and selectivities come from the server's planner, and so from `pg_statistic`.

use super::expr::{Comparing, Expr};
use super::sql::{Input, Select};
use serde::{Deserialize, Serialize};

/// Joins of up to this many inputs are ordered exhaustively, and larger ones greedily.
const MAX_EXHAUSTIVE: usize = 8;

/// An expression that costs more than this many simple operators is worth evaluating only once
/// for each distinct row.
pub const COSTLY_EXPRESSION: f64 = 50.0;

/// The inputs of an inner join and the predicates between them.
pub struct JoinGraph {
    /// The rows of each input that pass its own predicates.
    rows: Vec<f64>,
    /// Sets of inputs, each with the selectivity of the predicates that read just those.
    edges: Vec<(Vec<usize>, f64)>,
}

impl JoinGraph {
    /// A graph that is good for choosing an order, but not for its numbers.
    pub fn for_ordering(inputs: &[Input], on: &[Expr], planner: &dyn Fn(Select) -> f64) -> Self {
        match inputs {
            // Starting from either delta, there is one order.
            [_, _] => Self { rows: vec![1.0; 2], edges: Vec::new() },
            _ => Self::estimated(inputs, on, planner),
        }
    }

    /// `planner` gives the number of rows that a query is expected to have.
    pub fn estimated(inputs: &[Input], on: &[Expr], planner: &dyn Fn(Select) -> f64) -> Self {
        let mut groups = std::collections::BTreeMap::<Vec<usize>, Vec<&Expr>>::new();
        for predicate in on {
            let read = (0..inputs.len()).filter(|n| predicate.reads_any(&inputs[*n].columns));
            groups.entry(read.collect()).or_default().push(predicate);
        }
        let estimate = |members: &[usize], on: &[&Expr]| {
            planner(Select::product(members.iter().map(|n| &inputs[*n])).filter(on.iter().copied())).max(1.0)
        };
        let filters = |n: usize| groups.get(&vec![n]).map_or(&[][..], Vec::as_slice);
        let rows = (0..inputs.len()).map(|n| estimate(&[n], filters(n))).collect();
        let edges = groups.iter().filter(|(members, _)| members.len() > 1).map(|(members, on)| {
            let sizes = Vec::from_iter(members.iter().map(|n| estimate(&[*n], &[])));
            // The planner takes the columns of a composite key for independent, and so expects far too few rows.
            let is_equality =
                |test: &&&Expr| test.comparison.as_ref().is_some_and(|test| test.relation == Comparing::Equal);
            let is_composite = on.len() > 1 && on.iter().filter(is_equality).count() == on.len();
            let least = sizes.iter().copied().filter(|_| is_composite).fold(0.0, f64::max);
            (members.clone(), estimate(members, on).max(least) / sizes.iter().product::<f64>())
        });
        Self { rows, edges: edges.collect() }
    }

    /// The factor by which joining `next` multiplies the rows, given the inputs already joined.
    fn fan_out(&self, next: usize, joined: impl Fn(usize) -> bool) -> f64 {
        self.rows[next] * self.closed_edges(next, joined).product::<f64>()
    }

    fn closed_edges(&self, next: usize, joined: impl Fn(usize) -> bool) -> impl Iterator<Item = f64> {
        let closes =
            move |members: &[usize]| members.contains(&next) && members.iter().all(|n| *n == next || joined(*n));
        self.edges.iter().filter(move |(members, _)| closes(members)).map(|(_, selectivity)| *selectivity)
    }

    /// The rows after each join of `order`, with `delta_rows` rows in the place of input `start`.
    pub fn intermediate_rows(&self, order: &[usize], start: usize, delta_rows: f64) -> Vec<f64> {
        let step = |rows: &mut f64, (done, next): (usize, &usize)| {
            *rows *= self.fan_out(*next, |n| order[..done].contains(&n));
            *rows *= if *next == start { delta_rows / self.rows[start] } else { 1.0 };
            Some(*rows)
        };
        order.iter().enumerate().scan(1.0, step).collect()
    }

    /// The cheapest order that begins with `start`. Any order of an inner join is valid.
    pub fn best_order(&self, start: usize) -> Vec<usize> {
        let count = self.rows.len();
        if count > MAX_EXHAUSTIVE {
            // A cross product can look cheap for one step, and its rows are then carried through the rest.
            return self.extend(start, |next, order| match self.fan_out(next, |n| order.contains(&n)) {
                rows if rows > 1.0 && !self.is_connected(next, order) => f64::INFINITY,
                rows => rows,
            });
        }
        // For each set of inputs: the least cost of joining them, their rows, and the last joined.
        let mut best = vec![None::<(f64, f64, usize)>; 1 << count];
        best[1 << start] = Some((0.0, 1.0, start));
        for set in 0..best.len() {
            let Some((cost, rows, _)) = best[set] else { continue };
            for next in (0..count).filter(|next| set & 1 << next == 0) {
                let rows = rows * self.fan_out(next, |n| set & 1 << n != 0);
                let slot = &mut best[set | 1 << next];
                if slot.is_none_or(|(known, ..)| cost + rows < known) {
                    *slot = Some((cost + rows, rows, next));
                }
            }
        }
        let (mut order, mut set) = (Vec::new(), best.len() - 1);
        while let Some((_, _, last)) = best[set] {
            order.insert(0, last);
            set &= !(1 << last);
        }
        order
    }

    /// The order as written from `start` on, except that a cross product waits as long as it can.
    pub fn connected_order(&self, start: usize) -> Vec<usize> {
        self.extend(start, |next, order| if self.is_connected(next, order) { 0.0 } else { 1.0 })
    }

    fn is_connected(&self, next: usize, joined: &[usize]) -> bool {
        self.closed_edges(next, |n| joined.contains(&n)).next().is_some()
    }

    fn extend(&self, start: usize, price: impl Fn(usize, &[usize]) -> f64) -> Vec<usize> {
        let mut order = vec![start];
        while let Some((next, _)) = (0..self.rows.len())
            .filter(|next| !order.contains(next))
            .map(|next| (next, price(next, &order)))
            .min_by(|a, b| a.1.total_cmp(&b.1))
        {
            order.push(next);
        }
        order
    }
}

/// What AUTO has measured of a stream table, not counting the writes that either way makes.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Timings {
    pub full_ms: f64,
    /// The time of a differential refresh with as many changes as its sources have rows, over
    /// `full_ms`.
    pub ratio: Option<f64>,
}

/// How much is pending. An update counts twice.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub changes: u64,
    /// The changes over the rows, summed over the sources.
    pub fraction: f64,
}

impl Load {
    const FEW_CHANGES: u64 = 2_000;

    /// Below this, fixed costs and noise decide, unless a refresh is very slow.
    fn is_large(self) -> bool {
        self.changes >= Self::FEW_CHANGES && self.fraction >= 0.03
    }

    /// Over tables that are smaller than this, a slow refresh has been planning or waiting.
    fn is_of_many_rows(self) -> bool {
        self.fraction > 0.0 && self.changes as f64 / self.fraction >= Self::FEW_CHANGES as f64
    }
}

impl Timings {
    /// Whether noise cannot explain that a differential refresh takes this long.
    fn is_very_slow(&self, load: Load, ms: f64) -> bool {
        load.is_of_many_rows() && ms > (2.0 * self.full_ms).max(250.0)
    }

    /// `prior` stands in for the ratio until one is measured.
    pub fn prefers_full(&self, load: Load, prior: f64) -> bool {
        load.is_large() && load.fraction * self.ratio.unwrap_or(prior) > 1.0
            || self.ratio.is_some_and(|ratio| self.is_very_slow(load, load.fraction * ratio * self.full_ms))
    }

    pub fn record_differential(&mut self, load: Load, ms: f64) {
        if self.full_ms <= 0.0 || load.fraction <= 0.0 {
            return;
        }
        let measured = ms / load.fraction / self.full_ms;
        self.ratio = match self.ratio {
            _ if self.is_very_slow(load, ms) => Some(measured),
            known if load.is_large() => Some(known.map_or(measured, |known| (known * measured).sqrt())),
            // Fixed costs can only have made it look higher.
            known => known.map(|known| known.min(measured)),
        };
    }

    /// Each recompute lowers the ratio a little, so that a bad measurement is retried in the end.
    pub fn record_full(&mut self, ms: f64) {
        self.full_ms = ms;
        self.ratio = self.ratio.map(|ratio| ratio * 0.95);
    }
}

#[cfg(test)]
mod tests;
