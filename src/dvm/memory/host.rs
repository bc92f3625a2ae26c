//! A database of one stream table, in memory.

use super::interpreter::Interpreter;
use super::state::MemoryState;
use crate::batch::sorted::Sorter;
use crate::batch::testing::batch_of;
use crate::batch::{Batch, Row, Value};
use crate::dvm::evaluate::Evaluate;
use crate::dvm::inputs::{Inputs, Measured, ResultRows, Term};
use crate::dvm::logical::tree::{NodeId, Op};
use crate::dvm::physical::{Host, Plan, Run};
use crate::dvm::sql::Select;
use crate::dvm::state::{Address, Counts, KeyedRows, Layout, Locator, Pairing, State, apply};
use crate::dvm::testing::MockEvaluate;
use std::cell::Cell;
use std::collections::BTreeMap;

pub struct MemoryHost<'a> {
    plan: &'a Plan,
    evaluate: MockEvaluate,
    /// By OID: the rows, and the changes since the last refresh.
    tables: Vec<Vec<Row>>,
    logs: Vec<Vec<(Row, i64)>>,
    pub texts: BTreeMap<String, Select>,
    states: BTreeMap<String, MemoryState>,
    result: MemoryState,
    /// Whether the result takes rows that are offered to it.
    pub takes_rows: bool,
    taken: Cell<Counts>,
}

impl<'a> MemoryHost<'a> {
    pub fn new(plan: &'a Plan, tables: Vec<Vec<Row>>, evaluate: MockEvaluate) -> Self {
        Self {
            plan,
            evaluate,
            logs: vec![Vec::new(); tables.len()],
            tables,
            texts: BTreeMap::new(),
            states: plan.layouts().values().map(|layout| (layout.table.clone(), MemoryState::of(layout))).collect(),
            result: MemoryState::new(Locator::Columns(Vec::new()), Vec::new(), 0),
            takes_rows: false,
            taken: Cell::default(),
        }
    }

    /// Deletes the row whose first value is `id`, if there is one, and inserts `new`.
    pub fn replace(&mut self, table: usize, id: i64, new: Option<Row>) {
        let old = self.tables[table].extract_if(.., |row| row[0] == id.into()).map(|row| (row, -1));
        self.logs[table].extend(old.chain(new.clone().map(|row| (row, 1))));
        self.tables[table].extend(new);
    }

    fn run(&self, query: &Select, previous: &[Row]) -> Vec<Row> {
        Interpreter { tables: &self.tables, states: &self.states, texts: &self.texts, previous }.rows(query)
    }

    pub fn sorted_rows(&self, query: &Select) -> Vec<Row> {
        let mut rows = self.run(query, &[]);
        rows.sort();
        rows
    }

    /// Fills the states and the result, which are empty.
    pub fn fill(&self) {
        let mut run = Run::new(self.plan, self);
        run.fill();
        run.all_rows(&mut |row| self.result.write(None, Some(row)));
        self.result.publish();
    }

    /// Applies the logs, and returns the result's rows, sorted.
    pub fn refresh(&mut self) -> Vec<Row> {
        let mut change = Sorter::new(self.evaluate.workspace());
        Run::new(self.plan, self).differential(&mut |row, weight| change.push(row, weight));
        self.result.publish();
        apply(&change.finish(), &[], Pairing::Never, &self.result);
        self.result.publish();
        self.logs.iter_mut().for_each(Vec::clear);
        let mut rows = Vec::from_iter(self.result.rows().values().cloned());
        rows.sort();
        rows
    }
}

impl Inputs for MemoryHost<'_> {
    fn changes(&self, scan: NodeId, visit: &mut dyn FnMut(Batch)) {
        let Op::Scan(scan) = &self.plan.context.tree[scan].op else { panic!("only a scan has a log") };
        let fields =
            |row: &Row| scan.fields.iter().map(|(_, name)| row[name.parse::<usize>().unwrap()].clone()).collect();
        let kinds = Vec::from_iter(scan.fields.iter().map(|(column, _)| column.ty.kind()));
        for changes in self.logs[scan.table.oid as usize].chunks(3) {
            visit(batch_of(&kinds, &Vec::from_iter(changes.iter().map(|(row, weight)| (fields(row), *weight)))));
        }
    }

    fn query(&self, query: &Select, visit: &mut dyn FnMut(&[Value])) {
        self.run(query, &[]).iter().for_each(|row| visit(row));
    }

    fn add_terms(&self, terms: &[Term], sum: &mut Sorter, _: &mut Measured) {
        for term in terms {
            let mut rows = Vec::<Row>::new();
            term.start
                .rows
                .each(|row, weight| rows.push(row.iter().map(Value::owned).chain([weight.into()]).collect()));
            for step in &term.steps {
                rows = step.queries.iter().flat_map(|query| self.run(query, &rows)).collect();
            }
            rows.iter()
                .filter_map(|row| row.split_last())
                .for_each(|(weight, row)| sum.push(row, weight.word().unwrap()));
        }
    }

    fn estimate(&self, query: &Select) -> f64 {
        self.run(query, &[]).len() as f64
    }

    fn with_result(&self, work: &mut dyn FnMut(&dyn ResultRows)) {
        work(self);
    }
}

impl ResultRows for MemoryHost<'_> {
    fn find(&self, row: &[Value], visit: &mut dyn FnMut(Address, &[Value]) -> bool) {
        self.result.find(row, (0, 0), visit);
    }

    fn offer(&self, old: Option<(Address, &[Value])>, new: Option<&[Value]>) -> bool {
        if self.takes_rows {
            self.result.write(old, new);
            self.taken.update(|counts| counts + Counts::of_write(old.is_some(), new.is_some()));
        }
        self.takes_rows
    }
}

impl Host for MemoryHost<'_> {
    fn inputs(&self) -> &dyn Inputs {
        self
    }

    fn evaluate(&self) -> &dyn Evaluate {
        &self.evaluate
    }

    fn with_state(&self, layout: &Layout, work: &mut dyn FnMut(&dyn State)) {
        work(&self.states[&layout.table]);
        self.states[&layout.table].publish();
    }

    fn refill(&self, layout: &Layout, _: &dyn Fn() -> f64, fill: &mut dyn FnMut()) {
        assert!(self.states[&layout.table].is_empty());
        fill();
    }

    fn taken(&self) -> Counts {
        self.taken.get()
    }

    fn buffer_usage(&self) -> [u64; 2] {
        [0; 2]
    }
}
