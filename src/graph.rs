//! Turns stream tables into units of work: what is refreshed together, how often, and after what.
//!
//! A *diamond* is a relation (its fork) from which two paths with no stream table in common lead to
//! one stream table (its apex). One path may be direct. Everything after the fork, up to and with
//! the apex, is refreshed under one snapshot, and diamonds that share a stream table merge.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use crate::schedule::{Cron, Schedule};

/// What the scheduler knows of a stream table.
#[derive(Clone, Debug, PartialEq)]
pub struct GraphTable {
    pub id: i64,
    /// The relation that holds its rows.
    pub result: u32,
    /// The relations whose logs it reads.
    pub reads: BTreeSet<u32>,
    /// `None` in IMMEDIATE mode. A suspended table's is `Manual`.
    pub schedule: Option<Schedule>,
    /// Without this it is in no diamond, and is to its readers a source like any other.
    pub atomic: bool,
    /// It has an input that is not captured, and so is never known to be current.
    pub is_always_due: bool,
}

/// The tightest of several schedules. The empty one never calls for a refresh.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cadence {
    pub every: Option<Duration>,
    pub crons: Vec<Cron>,
}

impl Cadence {
    fn of(schedule: &Schedule) -> Self {
        match schedule {
            Schedule::Every(period) => Self { every: Some(*period), crons: Vec::new() },
            Schedule::Cron(cron) => Self { every: None, crons: vec![cron.clone()] },
            Schedule::Calculated | Schedule::Manual => Self::default(),
        }
    }

    fn is_empty(&self) -> bool {
        self.every.is_none() && self.crons.is_empty()
    }

    fn tighten(&mut self, other: &Self) {
        self.every = self.every.into_iter().chain(other.every).min();
        for cron in &other.crons {
            if !self.crons.contains(cron) {
                self.crons.push(cron.clone());
            }
        }
    }
}

/// One stream table or one diamond group: what a worker refreshes in one transaction.
#[derive(Clone, Debug, PartialEq)]
pub struct Unit {
    /// Upstream first.
    pub members: Vec<i64>,
    pub cadence: Cadence,
    pub is_always_due: bool,
    /// The earlier units that it reads, by position.
    pub upstream: Vec<usize>,
}

/// The units, upstream first. Tables that are refreshed only by hand are in none.
pub fn units(tables: &[GraphTable], default: &Schedule) -> Vec<Unit> {
    let graph = Graph::new(tables);
    let cadences = graph.cadences(default);
    let mut groups = graph.diamonds();
    let mut units: Vec<Unit> = Vec::new();
    let mut unit_of_group = HashMap::new();
    let mut unit_of = vec![None; tables.len()];
    for (node, table) in graph.tables.iter().enumerate() {
        let group = groups.find(node);
        let shared = unit_of_group.get(&group).copied();
        let fed_by_group = shared.is_some() && graph.upstream(node).any(|input| unit_of[input] == shared);
        let position = match table.schedule {
            Some(_) if cadences[node].is_empty() => continue,
            Some(_) => *unit_of_group.entry(group).or_insert(units.len()),
            // Writers keep it current with all but the group, which they do not commit with.
            None => shared.filter(|_| fed_by_group).unwrap_or(units.len()),
        };
        if position == units.len() {
            units.push(Unit { members: vec![], cadence: Cadence::default(), is_always_due: false, upstream: vec![] });
        }
        unit_of[node] = Some(position);
        let unit = &mut units[position];
        unit.members.push(table.id);
        unit.is_always_due |= table.is_always_due;
        unit.cadence.tighten(&cadences[node]);
        unit.upstream.extend(graph.upstream(node).filter_map(|input| unit_of[input]).filter(|&other| other < position));
    }
    for unit in &mut units {
        unit.upstream.sort_unstable();
        unit.upstream.dedup();
    }
    units
}

/// A node is a position in `tables`, or beyond them, a relation that is not a stream table.
struct Graph<'a> {
    /// Upstream first.
    tables: Vec<&'a GraphTable>,
    /// For each stream table. An edge that would close a cycle is left out.
    inputs: Vec<Vec<usize>>,
}

impl<'a> Graph<'a> {
    fn new(unordered: &'a [GraphTable]) -> Self {
        let tables = upstream_first(unordered);
        let mut nodes: HashMap<u32, usize> = tables.iter().zip(0..).map(|(table, node)| (table.result, node)).collect();
        let mut fresh = tables.len()..;
        let mut node_of = |relation| *nodes.entry(relation).or_insert_with(|| fresh.next().expect("it is endless"));
        let inputs = tables.iter().enumerate().map(|(node, table)| {
            let inputs = table.reads.iter().map(|&relation| node_of(relation));
            inputs.filter(|input| !(node..tables.len()).contains(input)).collect()
        });
        Self { inputs: inputs.collect(), tables }
    }

    /// The stream tables that a stream table reads.
    fn upstream(&self, node: usize) -> impl Iterator<Item = usize> {
        self.inputs[node].iter().copied().filter(|&input| input < self.tables.len())
    }

    /// Each table's own cadence, with `calculated` worked out from its readers.
    fn cadences(&self, default: &Schedule) -> Vec<Cadence> {
        // Until a table's turn comes, its place holds what its readers need.
        let mut cadences = vec![Cadence::default(); self.tables.len()];
        for (node, table) in self.tables.iter().enumerate().rev() {
            let cadence = match &table.schedule {
                Some(Schedule::Calculated) if cadences[node].is_empty() => Cadence::of(default),
                Some(Schedule::Calculated) => cadences[node].clone(),
                Some(schedule) => Cadence::of(schedule),
                None => Cadence::default(),
            };
            self.upstream(node).for_each(|input| cadences[input].tighten(&cadence));
            cadences[node] = cadence;
        }
        cadences
    }

    fn diamonds(&self) -> Partition {
        let mut groups = Partition((0..self.tables.len()).collect());
        for apex in 0..self.tables.len() {
            if self.inputs[apex].len() > 1 && self.upstream(apex).next().is_some() {
                self.sides(apex).into_iter().for_each(|side| groups.join(side, apex));
            }
        }
        groups
    }

    /// The stream tables that lie between `apex` and any of its forks.
    ///
    /// Walks up from the apex and gives each node its *gate*: the node nearest to the apex that all
    /// of its paths there go through. A node whose readers have different gates is a fork.
    fn sides(&self, apex: usize) -> Vec<usize> {
        let mut gates = HashMap::new();
        let mut forks = BTreeSet::new();
        let mut passed = Vec::new();
        // A table comes up after all of its readers, so that its gate is final by then.
        let mut ahead = BTreeSet::from([apex]);
        while let Some(node) = ahead.pop_last() {
            if !self.tables[node].atomic {
                continue;
            }
            passed.push(node);
            for &input in &self.inputs[node] {
                let gate = if node == apex { input } else { gates[&node] };
                if *gates.entry(input).or_insert(gate) != gate {
                    gates.insert(input, input);
                    forks.insert(input);
                }
            }
            ahead.extend(self.upstream(node));
        }
        let mut sides = BTreeSet::new();
        for &node in passed.iter().rev() {
            if self.inputs[node].iter().any(|input| forks.contains(input) || sides.contains(input)) {
                sides.insert(node);
            }
        }
        sides.into_iter().collect()
    }
}

/// Creation refuses cycles, but replacing a view can make one. It is cut at its lowest id.
fn upstream_first(tables: &[GraphTable]) -> Vec<&GraphTable> {
    let mut readers: HashMap<u32, Vec<i64>> = tables.iter().map(|table| (table.result, Vec::new())).collect();
    let mut blocked = BTreeMap::new();
    let mut free = Vec::new();
    for table in tables {
        let inputs = table.reads.iter().filter_map(|relation| readers.get_mut(relation).map(|ids| ids.push(table.id)));
        match inputs.count() {
            0 => free.push(table),
            count => drop(blocked.insert(table.id, (table, count))),
        }
    }
    free.reverse();
    let mut ordered = Vec::with_capacity(tables.len());
    while let Some(table) = free.pop().or_else(|| blocked.pop_first().map(|(_, (table, _))| table)) {
        ordered.push(table);
        for id in &readers[&table.result] {
            if let Some((reader, count)) = blocked.get_mut(id) {
                *count -= 1;
                if *count == 0 {
                    free.push(reader);
                    blocked.remove(id);
                }
            }
        }
    }
    ordered
}

/// Disjoint sets, as a forest of parents.
struct Partition(Vec<usize>);

impl Partition {
    fn find(&mut self, mut node: usize) -> usize {
        while self.0[node] != node {
            self.0[node] = self.0[self.0[node]];
            node = self.0[node];
        }
        node
    }

    fn join(&mut self, one: usize, other: usize) {
        let root = self.find(one);
        self.0[root] = self.find(other);
    }
}

#[cfg(test)]
mod tests;
