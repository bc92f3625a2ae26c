//! What every operator is, and what it is given to work with.

use crate::batch::pick;
use crate::batch::sorted::Sorter;
use crate::dvm::access::Paths;
use crate::dvm::delta::Delta;
use crate::dvm::evaluate::Evaluate;
use crate::dvm::inputs::{Inputs, Measured, Term};
use crate::dvm::logical::tree::NodeId;
use crate::dvm::sql::{Name, Select, WEIGHT};
use crate::dvm::state::{Layout, State};
use crate::dvm::types::{Column, Columns};
use std::rc::Rc;

/// One algorithm for one node of the OpTree. It is made once, and does not change.
///
/// It returns its delta, and writes to nothing but its own state. While it runs, its inputs read as
/// they are now, and its own state as it was.
pub trait Operator {
    /// The nodes whose deltas `step` is given. If there are any, it is called only when one has changed.
    fn reads(&self) -> Vec<NodeId>;

    /// The change of the node's columns.
    fn step(&self, changes: &[Option<Delta>], work: &mut Work) -> Option<Delta>;

    fn describe(&self) -> Description;

    /// The layout of its state, if it keeps any.
    fn layout(&self) -> Option<&Rc<Layout>> {
        None
    }

    /// Fills its state, which is empty, from the current rows of its inputs.
    fn fill(&self, _work: &mut Work) -> Filled {
        Filled::default()
    }

    /// Whether a step reads no rows but its deltas, and those that it claims. Steps of different
    /// transactions then give the same in any order, and can run side by side.
    fn commutes(&self) -> bool {
        false
    }

    /// The nodes in which it looks rows up, each with the columns that it goes by, so that those can be
    /// indexed. Those that a join's predicates compare need no mention.
    fn lookups(&self) -> Vec<(NodeId, Paths)> {
        Vec::new()
    }
}

/// What plans and notices say of an operator.
#[derive(Clone, Debug, Default)]
pub struct Description {
    pub name: &'static str,
    pub strategy: &'static str,
    /// Why a faster strategy was not taken.
    pub reason: Option<String>,
    /// Each window function's name and strategy.
    pub functions: Vec<(String, &'static str)>,
    /// The construct that it computes afresh, for want of a rule.
    pub without_rule: Option<String>,
    /// It takes the log's batches as they are, which costs far less for a row than SQL does.
    pub is_vectorized: bool,
    pub cliff: Option<Cliff>,
}

/// A way in which a small change makes a refresh read many rows.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cliff {
    /// Follows "refreshes will".
    pub effect: String,
    /// In sentences, unless the effect says it.
    pub remedy: Option<&'static str>,
}

impl Description {
    pub fn new(name: &'static str, strategy: &'static str) -> Self {
        Self { name, strategy, ..Self::default() }
    }

    pub fn because(self, reason: impl Into<String>) -> Self {
        Self { reason: Some(reason.into()), ..self }
    }
}

/// The outcome of a fill.
#[derive(Default)]
pub struct Filled {
    pub rows: u64,
    /// All the operator's rows, if its layout has a `result_key` and so does not hold them.
    pub output: Option<Delta>,
}

impl From<u64> for Filled {
    fn from(rows: u64) -> Self {
        Self { rows, output: None }
    }
}

/// One operator's turn in a refresh.
pub struct Work<'a> {
    pub inputs: &'a dyn Inputs,
    pub evaluate: &'a dyn Evaluate,
    state: Option<&'a dyn State>,
    pub measured: Measured,
    /// The rows that left each node that the operator has taken the place of.
    pub absorbed: Vec<(NodeId, u64)>,
    /// In a recursion: rows that it is to be given again, when their level has its turn.
    pub deferred: Option<Delta>,
}

impl<'a> Work<'a> {
    pub fn new(inputs: &'a dyn Inputs, evaluate: &'a dyn Evaluate, state: Option<&'a dyn State>) -> Self {
        Self { inputs, evaluate, state, measured: Measured::default(), absorbed: Vec::new(), deferred: None }
    }

    pub fn state(&self) -> &'a dyn State {
        self.state.expect("the operator has a layout")
    }

    pub fn sorter(&self) -> Sorter {
        Sorter::new(self.evaluate.workspace())
    }

    pub fn finish(&mut self, rows: Sorter, columns: &[Column]) -> Option<Delta> {
        let rows = rows.finish();
        self.measured.note_memory(rows.peak);
        Delta::new(rows, columns)
    }

    /// The change of just these columns.
    pub fn narrowed(&mut self, delta: &Delta, columns: &Columns) -> Option<Delta> {
        if delta.columns.len() == columns.len() {
            return Some(delta.clone());
        }
        let (positions, mut rows) = (delta.positions(columns), self.sorter());
        delta.rows.each(|row, weight| rows.push(&pick(row, &positions), weight));
        self.finish(rows, &Vec::from_iter(columns.iter().cloned()))
    }

    /// Adds up the rows of weighted queries, each of which selects at least `columns`.
    pub fn sum(&mut self, queries: impl IntoIterator<Item = Select>, columns: &[Column]) -> Option<Delta> {
        self.sum_with_terms(&[], queries, columns)
    }

    pub fn sum_with_terms(
        &mut self,
        terms: &[Term],
        queries: impl IntoIterator<Item = Select>,
        columns: &[Column],
    ) -> Option<Delta> {
        let mut sum = self.sorter();
        if !terms.is_empty() {
            self.inputs.add_terms(terms, &mut sum, &mut self.measured);
        }
        for query in queries {
            self.inputs.query(&query.only(columns.iter().map(Name::from).chain([WEIGHT])), &mut |row| {
                let (weight, values) = row.split_last().expect("a weight is selected");
                sum.push(values, weight.word().expect("a weight is a bigint"));
            });
        }
        self.finish(sum, columns)
    }
}
