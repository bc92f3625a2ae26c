//! Runs the SQL of the delta rules, and holds the deltas that it reads.

use super::rows::{Rows, Sorter};
use crate::batch::{Batch, BatchBuilder, Value};
use crate::dvm::delta::{self, Delta, PREVIOUS, Term};
use crate::dvm::explain::Measured;
use crate::dvm::expr::{Column, Expr, Type};
use crate::dvm::operators::window::RangeTest;
use crate::dvm::operators::{self, Comparator, Evaluator, InRange};
use crate::dvm::sql::leading;
use crate::pg::spi::{Named, Options, Statement};
use crate::pg::{self, ColumnType, Snapshot, Transient};
use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::hash::BuildHasher;
use std::rc::Rc;

/// A stream table keeps at most this many prepared statements.
const MAX_STATEMENTS: usize = 1000;
const BIGINT: ColumnType = (20, -1, 0);

pub const TRUSTED: Options = Options { trusted: true, parallel: false };

/// A stream table's prepared statements and the planner's estimates, by their text.
#[derive(Clone, Default)]
pub struct Statements {
    prepared: Rc<RefCell<HashMap<String, Rc<Statement>>>>,
    estimates: Rc<RefCell<HashMap<String, f64>>>,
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
}

pub fn column_type(ty: &Type) -> ColumnType {
    (ty.oid, ty.modifier, ty.collation)
}

/// Weighted rows that SQL can read.
pub struct Held {
    pub rows: Rows,
    /// Without the weight.
    pub types: Vec<ColumnType>,
    contents: OnceCell<Transient>,
}

impl Held {
    pub fn new(rows: Rows, types: Vec<ColumnType>) -> Option<Rc<Self>> {
        (rows.count > 0).then(|| Rc::new(Self { rows, types, contents: OnceCell::new() }))
    }

    pub fn empty_like(&self) -> Transient {
        Transient::new(&[&self.types[..], &[BIGINT]].concat())
    }

    pub fn part(&self) -> Part<'_> {
        let contents = self.contents.get_or_init(|| {
            let mut contents = self.empty_like();
            self.rows
                .blocks(|items| items.iter().for_each(|item| contents.push(item.values().chain([item.weight.into()]))));
            contents
        });
        Part { of: self, rows: self.rows.count, contents }
    }

    /// A plan is good for all rows that have the same signature: their types, and their number to
    /// within a factor of four.
    fn signature(&self, rows: u64) -> String {
        format!("{}_{:x}", rows.ilog2() / 2, foldhash::fast::FixedState::default().hash_one(&self.types) as u32)
    }
}

/// Some or all of the held rows.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    pub of: &'a Held,
    pub rows: u64,
    pub contents: &'a Transient,
}

pub struct Engine<'a> {
    statements: Statements,
    pub snapshot: &'a Snapshot,
    pub held: HashMap<String, Rc<Held>>,
    /// The operator at work, and how many deltas it has made.
    operator: (usize, usize),
    pub measured: Measured,
    /// The most parallel workers to ask for.
    pub workers: usize,
}

impl<'a> Engine<'a> {
    pub fn new(statements: &Statements, snapshot: &'a Snapshot) -> Self {
        Self {
            statements: statements.clone(),
            snapshot,
            held: HashMap::new(),
            operator: (0, 0),
            measured: Measured::default(),
            workers: 0,
        }
    }

    pub fn begin_operator(&mut self, number: usize) {
        (self.operator, self.measured) = ((number, 0), Measured::default());
    }

    pub fn note_memory(&mut self, bytes: usize) {
        self.measured.peak_bytes = self.measured.peak_bytes.max(bytes as u64);
    }

    pub fn hold(&mut self, rows: Sorter, columns: &[Column]) -> Option<Delta> {
        let rows = rows.finish();
        self.note_memory(rows.peak);
        self.operator.1 += 1;
        let held = Held::new(rows, columns.iter().map(|column| column_type(&column.ty)).collect())?;
        let name = format!("d{}_{}_{}", self.operator.0, self.operator.1, held.signature(held.rows.count));
        let delta =
            Delta { name: name.clone(), rows: held.rows.count, columns: columns.iter().cloned().map(Some).collect() };
        self.held.insert(name, held);
        Some(delta)
    }

    pub fn rows(&self, delta: &Delta) -> Rc<Held> {
        self.held[&delta.name].clone()
    }

    /// Prepares a statement that may read the held deltas, and `previous`.
    pub fn with_statement<T>(
        &self,
        sql: &str,
        previous: Option<Part>,
        work: impl FnOnce(&Statement, &[Named]) -> T,
    ) -> T {
        let key = previous.map_or_else(|| sql.into(), |part| format!("{} {sql}", part.of.signature(part.rows)));
        let previous = || previous.map(|part| Named { name: PREVIOUS, rows: part.rows, contents: part.contents });
        let statement = self.statements.get(key, || {
            let shapes: Vec<_> =
                self.held.iter().map(|(name, held)| (name, held.rows.count, held.empty_like())).collect();
            let named = shapes.iter().map(|(name, rows, contents)| Named { name, rows: *rows, contents });
            Statement::prepare(sql, &named.chain(previous()).collect::<Vec<_>>(), TRUSTED)
        });
        let read = self.held.iter().filter(|(name, _)| statement.reads.contains(name));
        let named = read.map(|(name, held)| Named { name, rows: held.rows.count, contents: held.part().contents });
        work(&statement, &named.chain(previous()).collect::<Vec<_>>())
    }

    pub fn query(&self, sql: &str, visit: &mut dyn FnMut(&[Value])) {
        self.with_statement(sql, None, |statement, named| statement.run(named, visit));
    }

    /// Adds the rows of a query that selects a weight last.
    pub fn add_to(&self, sum: &mut Sorter, sql: &str, previous: Option<Part>) {
        let mut add = |row: &[Value]| {
            let (weight, values) = row.split_last().expect("a weight is selected");
            sum.push(values, weight.word().expect("a weight is a bigint"));
        };
        self.with_statement(sql, previous, |statement, named| statement.run(named, &mut add));
    }

    pub fn server(&self) -> Server {
        Server(self.statements.clone())
    }
}

impl delta::Engine for Engine<'_> {
    fn run(&mut self, queries: &[String], columns: &[Column]) -> Option<Delta> {
        self.run_terms(&[], queries, columns)
    }

    fn run_terms(&mut self, terms: &[Term], queries: &[String], columns: &[Column]) -> Option<Delta> {
        let mut sum = Sorter::new();
        self.add_terms(&mut sum, terms);
        queries.iter().for_each(|query| self.add_to(&mut sum, query, None));
        self.hold(sum, columns)
    }

    fn booleans(&mut self, query: &str) -> Vec<Vec<bool>> {
        let mut rows = Vec::new();
        self.query(query, &mut |row| rows.push(row.iter().map(|value| value.word() == Some(1)).collect()));
        rows
    }

    fn estimate(&mut self, query: &str) -> f64 {
        let known = self.statements.estimates.borrow().get(query).copied();
        known.unwrap_or_else(|| {
            let (rows, _) = Statement::prepare(query, &[], TRUSTED).estimate(&[]);
            self.statements.estimates.borrow_mut().insert(query.into(), rows);
            rows
        })
    }
}

/// The server's routines, as the operators ask for them.
#[derive(Default)]
pub struct Server(Statements);

impl operators::Server for Server {
    fn comparator(&self, ty: &Type) -> Comparator {
        pg::comparator(ty)
    }

    fn evaluator(&self, expr: &Expr, columns: &[Column]) -> Evaluator {
        let positions: Vec<_> = expr
            .columns
            .iter()
            .map(|read| columns.iter().position(|own| own == read).expect("the page has the column"))
            .collect();
        let types: Vec<_> = expr.columns.iter().map(|column| column_type(&column.ty)).chain([BIGINT]).collect();
        let (statements, kind) = (self.0.clone(), expr.ty.kind());
        let sql = format!("SELECT {expr} FROM page p({}w)", leading(&expr.columns));
        Box::new(move |batch: &Batch| {
            let mut contents = Transient::new(&types);
            (0..batch.len()).for_each(|row| {
                contents.push(positions.iter().map(|position| batch.columns[*position].value(row)).chain([Value::Null]))
            });
            let (page, mut values) =
                ([Named { name: "page", rows: batch.len() as u64, contents: &contents }], BatchBuilder::new([kind]));
            statements
                .get(sql.clone(), || Statement::prepare(&sql, &page, TRUSTED))
                .run(&page, &mut |row| values.push(row, 1));
            values.finish().columns.remove(0)
        })
    }

    fn divide(&self, dividend: &[u8], divisor: &[u8]) -> Vec<u8> {
        pg::divide(dividend, divisor)
    }

    fn divide_interval(&self, dividend: &[u8], divisor: i64) -> Vec<u8> {
        pg::divide_interval(dividend, divisor)
    }

    fn in_range(&self, test: &RangeTest, key: &Type) -> InRange {
        pg::in_range(test, key)
    }

    fn evenness(&self, test: &RangeTest, key: &Type, subtract: bool) -> Option<operators::Evenness> {
        pg::shifts_evenly(key, &test.offset, subtract)
    }

    fn check_for_interrupts(&self) {
        pg::check_for_interrupts();
    }
}
