//! Prepares and runs the queries of operators, which read deltas as ephemeral relations.

use crate::batch::Value;
use crate::batch::sorted::{SortedRows, Sorter};
use crate::dvm::sql::{self, PREVIOUS, Select};
use crate::dvm::types::ColumnType;
use crate::pg::Transient;
use crate::pg::spi::{Named, Options, Statement};
use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::hash::BuildHasher;
use std::rc::Rc;

/// A stream table keeps at most this many prepared statements.
const MAX_STATEMENTS: usize = 1000;
pub const BIGINT: ColumnType = (20, -1, 0);

pub const TRUSTED: Options = Options { trusted: true, parallel: false };

/// A stream table's prepared statements and the planner's estimates, by their text.
#[derive(Clone, Default)]
pub struct Statements {
    prepared: Rc<RefCell<HashMap<String, Rc<Statement>>>>,
    estimates: Rc<RefCell<HashMap<String, f64>>>,
}

/// The same text is planned otherwise for each purpose.
#[derive(Default)]
pub struct StatementsByPurpose {
    pub writing: Statements,
    /// With the pending changes of stream tables and states.
    pub reading: Statements,
    /// At the commit of a SERIALIZABLE transaction.
    pub unwatched: Statements,
}

impl Statements {
    pub fn get(&self, key: String, prepare: impl FnOnce() -> Statement) -> Rc<Statement> {
        if let Some(known) = self.prepared.borrow().get(&key) {
            return known.clone();
        }
        let statement = Rc::new(prepare());
        let mut prepared = self.prepared.borrow_mut();
        if prepared.len() >= MAX_STATEMENTS {
            prepared.clear();
        }
        prepared.insert(key, statement.clone());
        statement
    }

    /// The number of rows that the server's planner expects of a query that reads no delta.
    pub fn estimate(&self, query: &Select) -> f64 {
        let text = sql::print_without_deltas(query);
        let known = self.estimates.borrow().get(&text).copied();
        known.unwrap_or_else(|| {
            let (rows, _) = Statement::prepare(&text, &[], TRUSTED).estimate(&[]);
            self.estimates.borrow_mut().insert(text, rows);
            rows
        })
    }
}

/// Weighted rows in a form that SQL can read.
pub struct Held {
    pub rows: Rc<SortedRows>,
    /// Without the weight.
    pub types: Vec<ColumnType>,
    contents: OnceCell<Transient>,
}

impl Held {
    pub fn new(rows: Rc<SortedRows>, types: Vec<ColumnType>) -> Rc<Self> {
        Rc::new(Self { rows, types, contents: OnceCell::new() })
    }

    pub fn unless_empty(rows: SortedRows, types: Vec<ColumnType>) -> Option<Rc<Self>> {
        (rows.count > 0).then(|| Self::new(Rc::new(rows), types))
    }

    pub fn empty_like(&self) -> Transient {
        Transient::new(&[&self.types[..], &[BIGINT]].concat())
    }

    pub fn whole(&self) -> Portion<'_> {
        let contents = self.contents.get_or_init(|| {
            let mut contents = self.empty_like();
            self.rows
                .blocks(|items| items.iter().for_each(|item| contents.push(item.values().chain([item.weight.into()]))));
            contents
        });
        Portion { of: self, rows: self.rows.count, contents }
    }

    /// A plan is good for all rows that have the same signature: their types, and their number to
    /// within a factor of four.
    fn signature(&self, rows: u64) -> String {
        format!("{}_{:x}", rows.ilog2() / 2, foldhash::fast::FixedState::default().hash_one(&self.types) as u32)
    }
}

/// Some or all of the held rows.
#[derive(Clone, Copy)]
pub struct Portion<'a> {
    pub of: &'a Held,
    pub rows: u64,
    pub contents: &'a Transient,
}

/// Runs statements that read some deltas.
pub struct Binding {
    statements: Statements,
    /// Each with the name of its relation.
    pub deltas: Vec<(String, Rc<Held>)>,
}

impl Binding {
    pub fn new(statements: &Statements) -> Self {
        Self { statements: statements.clone(), deltas: Vec::new() }
    }

    /// Returns the delta's position among `deltas`.
    pub fn add(&mut self, held: Rc<Held>) -> usize {
        self.deltas.iter().position(|(_, known)| Rc::ptr_eq(known, &held)).unwrap_or_else(|| {
            self.deltas.push((format!("d{}_{}", self.deltas.len(), held.signature(held.rows.count)), held));
            self.deltas.len() - 1
        })
    }

    /// Prepares a statement that may read the deltas, and `previous`.
    pub fn with_statement<T>(
        &self,
        text: &str,
        previous: Option<Portion>,
        work: impl FnOnce(&Statement, &[Named]) -> T,
    ) -> T {
        let key = previous.map_or_else(|| text.into(), |part| format!("{} {text}", part.of.signature(part.rows)));
        let previous = || previous.map(|part| Named { name: PREVIOUS, rows: part.rows, contents: part.contents });
        let statement = self.statements.get(key, || {
            let shapes: Vec<_> =
                self.deltas.iter().map(|(name, held)| (name, held.rows.count, held.empty_like())).collect();
            let named = shapes.iter().map(|(name, rows, contents)| Named { name, rows: *rows, contents });
            Statement::prepare(text, &named.chain(previous()).collect::<Vec<_>>(), TRUSTED)
        });
        let read = self.deltas.iter().filter(|(name, _)| statement.reads.contains(name));
        let named = read.map(|(name, held)| Named { name, rows: held.rows.count, contents: held.whole().contents });
        work(&statement, &named.chain(previous()).collect::<Vec<_>>())
    }

    pub fn run(&self, text: &str, previous: Option<Portion>, visit: &mut dyn FnMut(&[Value])) {
        self.with_statement(text, previous, |statement, named| statement.run(named, visit));
    }

    /// Adds the rows of a query that selects a weight last.
    pub fn add_to(&self, sum: &mut Sorter, text: &str, previous: Portion) {
        self.run(text, Some(previous), &mut |row| {
            let (weight, values) = row.split_last().expect("a weight is selected");
            sum.push(values, weight.word().expect("a weight is a bigint"));
        });
    }
}
