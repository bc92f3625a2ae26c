//! Derives an operator's delta from the deltas of its inputs.
//!
//! A rule writes queries, and an `Engine` runs them. Each gives the operator's columns and then a
//! `bigint` weight. Inputs are in their new state, and the operator's own stage in its old one.

use super::expr::Column;
use super::operators::kernel::Kernel;
use super::plan::{Plan, StageKind};
use super::sql::{leading, list};
use super::tree::{NodeId, Op};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

/// Consolidated weighted rows that the engine holds. Never empty.
#[derive(Clone, Debug)]
pub struct Delta {
    pub name: String,
    pub rows: u64,
    /// `None` for a column that is held but not to be read.
    pub columns: Vec<Option<Column>>,
}

impl Delta {
    /// The delta as an item of FROM, with its weight as `w`.
    pub fn item(&self, alias: &str) -> String {
        let name = |(n, column): (usize, &Option<Column>)| column.as_ref().map_or(format!("x{n}"), Column::to_string);
        format!("{} {alias}({}w)", self.name, leading(self.columns.iter().enumerate().map(name)))
    }

    pub fn position(&self, column: &Column) -> usize {
        self.columns.iter().position(|own| own.as_ref() == Some(column)).expect("the delta holds the column")
    }

    /// The same rows under other names.
    pub fn renamed(&self, name: impl Fn(&Column) -> Option<Column>) -> Self {
        let columns = self.columns.iter().map(|column| column.as_ref().and_then(&name)).collect();
        Self { name: self.name.clone(), rows: self.rows, columns }
    }
}

/// The name under which a step of a term reads the rows of the step before.
pub const PREVIOUS: &str = "previous";

/// Queries whose rows are added up.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub queries: Vec<String>,
    /// The type, modifier and collation of each column.
    pub types: Vec<(u32, i32, u32)>,
    /// The positions in `PREVIOUS` of the columns that the step's predicates read.
    pub keys: Vec<usize>,
    /// For each column of `PREVIOUS`, its position in the step's rows. The first query passes
    /// these, and the weight, on as they are.
    pub carried: Vec<Option<usize>>,
    /// The joins are in a good order already, so the server need not search far.
    pub ordered: bool,
}

/// One of the independent parts of a join's delta.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Term {
    /// The delta that the first step reads as `PREVIOUS`.
    pub start: String,
    pub lookup: Option<Lookup>,
    pub steps: Vec<Step>,
}

/// The first source that a term looks up, by one column of the delta that it starts from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lookup {
    pub position: usize,
    pub table: u32,
    pub attribute: String,
}

pub trait Engine {
    /// Adds up the rows of the queries.
    fn run(&mut self, queries: &[String], columns: &[Column]) -> Option<Delta>;
    /// Adds up the rows of the terms' last steps, and of `queries`.
    fn run_terms(&mut self, terms: &[Term], queries: &[String], columns: &[Column]) -> Option<Delta>;
    /// The rows of a query whose columns are all boolean.
    fn booleans(&mut self, query: &str) -> Vec<Vec<bool>>;
    /// The number of rows that the server's planner expects of a query.
    fn estimate(&mut self, query: &str) -> f64;
}

pub struct Rules<'a> {
    pub plan: &'a Plan,
    pub deltas: &'a HashMap<NodeId, Delta>,
    pub engine: &'a mut dyn Engine,
    pub cost_based: bool,
}

impl Rules<'_> {
    pub fn input(&self, id: NodeId, position: usize) -> Option<Delta> {
        self.deltas.get(&self.plan.tree[id].inputs[position]).cloned()
    }

    pub fn columns(&self, id: NodeId) -> Vec<Column> {
        self.plan.tree[id].columns.iter().cloned().collect()
    }

    /// For a stage, the change of its state. Sources, accumulators and windows are not done here.
    pub fn delta(&mut self, id: NodeId) -> Option<Delta> {
        let plan = self.plan;
        let node = &plan.tree[id];
        match &node.op {
            Op::Generate { .. } => None,
            Op::Aggregate(aggregate) => self.reread(id, aggregate),
            Op::Lateral { .. } if plan.is_stage(id, StageKind::Lateral) => self.reevaluate(id),
            Op::Opaque { .. } => {
                let stage = &plan.stages[&id];
                let old = format!("SELECT {}-1::int8 FROM {}", leading(&stage.columns), stage.item("s"));
                self.engine.run(&[plan.fill(id), old], &stage.columns)
            }
            Op::Filter(_) | Op::Map(_) | Op::Lateral { .. } => {
                let query = plan.row_by_row(id, &self.input(id, 0)?.item("d"), "d.w");
                self.engine.run(&[query], &self.columns(id))
            }
            Op::Union(columns) => self.union(id, columns),
            Op::Join(on) => {
                let terms = self.join_terms(id, on);
                self.engine.run_terms(&terms, &[], &self.columns(id))
            }
            Op::Outer(padding, on) => self.outer_join(id, *padding, on),
            Op::Semi(kind, on) => self.semi_join(id, kind, on),
            Op::Scan(_) | Op::Window(_) | Op::Limit(_) | Op::Collect(..) => unreachable!("has no rule in SQL"),
        }
    }

    fn union(&mut self, id: NodeId, columns: &[(Column, Vec<Column>)]) -> Option<Delta> {
        let inputs = 0..self.plan.tree[id].inputs.len();
        let changed: Vec<_> = inputs.filter_map(|position| Some((position, self.input(id, position)?))).collect();
        if let [(position, delta)] = &changed[..] {
            let source =
                |old: &Column| columns.iter().find(|(_, from)| from[*position] == *old && from[*position].ty == old.ty);
            let renamed = delta.renamed(|old| source(old).map(|(new, _)| new.clone()).filter(|new| new.ty == old.ty));
            if renamed.columns.iter().flatten().count() == columns.len() && renamed.columns.len() == columns.len() {
                return Some(renamed);
            }
        }
        let branch = |(position, delta): &(usize, Delta)| self.plan.branch(id, *position, &delta.item("d"), "d.w");
        let queries: Vec<_> = changed.iter().map(branch).collect();
        self.engine.run(&queries, &self.columns(id))
    }

    /// A stage's output, given the change of its state.
    pub fn output(&mut self, id: NodeId, state: Delta) -> Option<Delta> {
        let columns = self.columns(id);
        let present = &self.plan.stages[&id].present;
        if present.is_none() && columns.len() == state.columns.len() {
            return Some(state);
        }
        let filter = present.as_ref().map_or(String::new(), |column| format!(" WHERE {column} IS NOT NULL"));
        self.engine.run(&[format!("SELECT {}w FROM {}{filter}", leading(&columns), state.item("d"))], &columns)
    }
}

impl Plan {
    /// The predicates that can drop a source's changes while they are still in columns.
    ///
    /// Precondition: the scan's only reader is a filter or an inner join, which would drop them too.
    pub fn early_filters(&self, scan: NodeId) -> Vec<&Kernel> {
        let reader = self.tree.reachable(self.root).into_iter().find(|id| self.tree[*id].inputs.contains(&scan));
        let reader = reader.filter(|reader| self.readers[scan.0] == 1 && self.has_delta(*reader));
        let Some(Op::Filter(on) | Op::Join(on)) = reader.map(|reader| &self.tree[reader].op) else { return Vec::new() };
        let own = on.iter().filter(|predicate| predicate.columns.is_subset(&self.tree[scan].columns));
        own.filter_map(|predicate| predicate.kernel.as_ref()).collect()
    }

    /// The query that gives a stage's rows, each of weight one.
    pub fn fill(&self, id: NodeId) -> String {
        let stage = &self.stages[&id];
        let rows = match stage.kind {
            StageKind::Lateral => {
                let left = self.tree[id].inputs[0];
                let columns = list(&self.tree[left].columns);
                self.evaluate_subquery(id, &format!("SELECT {columns} FROM {}", self.item(left)))
            }
            _ => self.definition(id),
        };
        format!("SELECT {}1::int8 FROM ({rows}) f", leading(&stage.columns))
    }
}
