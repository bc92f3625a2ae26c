//! Runs a plan in the server, under one snapshot.

use super::direct::DirectWriter;
use super::finder::Finder;
use super::overlays::Overlays;
use super::pending::Pending;
use super::routines::Routines;
use super::state::StateTable;
use super::statements::{Binding, Held, Statements};
use super::storage::Storage;
use super::terms::{PrintedTerm, TermRunner};
use crate::batch::codec::Field;
use crate::batch::sorted::{SortedRows, Sorter};
use crate::batch::{Batch, Value};
use crate::catalog;
use crate::dvm::delta::Delta;
use crate::dvm::evaluate::Evaluate;
use crate::dvm::inputs::{Inputs, Measured, ResultRows, Step, Term};
use crate::dvm::logical::tree::NodeId;
use crate::dvm::physical::Host;
use crate::dvm::sql::{self, Select};
use crate::dvm::state::{Address, Counts, Layout, OverlaidState, Placer, State};
use crate::pg::lock::Lock;
use crate::pg::progress::{Phase, Progress};
use crate::pg::relation::SourceId;
use crate::pg::spi::{self, Options, Statement};
use crate::pg::{Oid, Relation, Snapshot, Writer, relation, session, transaction};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

/// The planner takes a delta's lookups for random reads, though they come in key order, and
/// underrates hashing a whole table. These tilt it toward lookups, and let it search far for them.
pub const DELTA_SETTINGS: [(&str, &str); 4] = [
    ("random_page_cost", "1.1"),
    ("cpu_tuple_cost", "0.1"),
    ("join_collapse_limit", "13"),
    ("from_collapse_limit", "13"),
];

/// A state table with more pages than this is truncated, not emptied row by row.
const MANY_PAGES: u32 = 64;
/// One with more than this is analysed once it is filled.
const FEW_PAGES: u32 = 4;

/// A tenth of the usual sample tells the planner enough of a state, and takes a tenth of the time.
const SAMPLE_SETTINGS: [(&str, &str); 1] = [("default_statistics_target", "10")];

/// The source that each scan reads, and the attributes that it reads of it.
pub type Scans = BTreeMap<NodeId, (SourceId, Vec<Field>)>;

/// What becomes of a plan's writes.
#[derive(Clone, Copy)]
pub enum Writing<'a> {
    /// They are stored, and no one else is writing.
    Alone,
    /// They are stored, under the locks of the places that they touch.
    SideBySide,
    InMemory(&'a Overlays),
}

/// What one refresh reads and writes.
pub struct ServerHost<'a> {
    storage: &'a Storage,
    scans: &'a Scans,
    pending: &'a Pending<'a>,
    snapshot: &'a Snapshot,
    writing: Writing<'a>,
    routines: Routines,
    /// The deltas that queries have read, so that each is copied for SQL only once.
    held: RefCell<Vec<Rc<Held>>>,
    taken: Cell<Counts>,
    is_filling: Cell<bool>,
    /// Each state is a step, and the result is the last.
    pub progress: Progress,
    /// The most parallel workers to ask for.
    pub workers: usize,
}

impl<'a> ServerHost<'a> {
    pub fn new(
        storage: &'a Storage,
        scans: &'a Scans,
        statements: &Statements,
        pending: &'a Pending,
        snapshot: &'a Snapshot,
        writing: Writing<'a>,
    ) -> Self {
        let (routines, (held, taken, is_filling)) = (Routines(statements.clone()), Default::default());
        let progress = Progress::new(storage.result, storage.states.len() + 1);
        Self { storage, scans, pending, snapshot, writing, routines, held, taken, is_filling, progress, workers: 0 }
    }

    fn bind(&self, delta: &Delta, binding: &mut Binding) -> usize {
        let mut all = self.held.borrow_mut();
        all.retain(|held| Rc::strong_count(&held.rows) > 1);
        let known = all.iter().find(|held| Rc::ptr_eq(&held.rows, &delta.rows)).cloned();
        binding.add(known.unwrap_or_else(|| {
            let held =
                Held::new(delta.rows.clone(), delta.columns.iter().map(|column| column.ty.column_type()).collect());
            all.push(held.clone());
            held
        }))
    }

    fn print(&self, query: &Select, binding: &mut Binding) -> String {
        sql::print(query, &mut |delta| {
            let position = self.bind(delta, binding);
            binding.deltas[position].0.clone()
        })
    }

    fn print_term(&self, term: &Term, binding: &mut Binding) -> PrintedTerm {
        let steps =
            term.steps.iter().map(|Step { queries, key_join, change, types, keys, carried, is_ordered }| Step {
                key_join: key_join.clone().filter(|join| self.is_stored(join.table)),
                change: change.as_ref().map(|(delta, positions)| (self.bind(delta, binding), positions.clone())),
                queries: queries.iter().map(|query| self.print(query, binding)).collect(),
                types: types.clone(),
                keys: keys.clone(),
                carried: carried.clone(),
                is_ordered: *is_ordered,
            });
        Term { steps: steps.collect(), start: self.bind(&term.start, binding), lookup: term.lookup.clone() }
    }

    /// Whether a direct scan of the table finds the rows that a statement would.
    fn is_stored(&self, table: Oid) -> bool {
        !self.pending.is_unstored(table)
            && !matches!(self.writing, Writing::InMemory(overlays) if overlays.get(table).is_some())
    }

    fn only_reads(&self) -> bool {
        matches!(self.writing, Writing::InMemory(_))
    }

    fn lock(&self) -> Lock {
        if self.only_reads() { Lock::AccessShare } else { Lock::RowExclusive }
    }

    fn open(&self, layout: &Layout) -> Relation {
        Relation::open(self.storage.states[&layout.table], self.lock())
    }

    /// Runs a command on the state table if that has more than so many pages, and returns whether it has.
    fn maintain_above(&self, pages: u32, command: &str, layout: &Layout) -> bool {
        let is_large = self.open(layout).pages() > pages;
        if is_large {
            catalog::maintain(|| {
                spi::execute(&format!("{command} {}", relation::name(self.storage.states[&layout.table])))
            });
        }
        is_large
    }
}

impl Inputs for ServerHost<'_> {
    fn changes(&self, scan: NodeId, visit: &mut dyn FnMut(Batch)) {
        let (source, fields) = &self.scans[&scan];
        self.pending.read(*source, fields, visit);
    }

    fn query(&self, query: &Select, visit: &mut dyn FnMut(&[Value])) {
        let mut binding = Binding::new(&self.routines.0);
        let text = self.print(query, &mut binding);
        binding.run(&text, None, visit);
    }

    fn query_in_bulk(&self, query: &Select, visit: &mut dyn FnMut(&[Value])) {
        let statement =
            Statement::prepare(&sql::print_without_deltas(query), &[], Options { trusted: true, parallel: true });
        statement.run(&[], &mut |row| {
            self.progress.count_row();
            visit(row);
        });
    }

    fn add_terms(&self, terms: &[Term], sum: &mut Sorter, measured: &mut Measured) {
        let mut binding = Binding::new(&self.routines.0);
        let terms: Vec<_> = terms.iter().map(|term| self.print_term(term, &mut binding)).collect();
        let mut runner = TermRunner::new(binding, self.snapshot, measured);
        if !super::fan_out::lead(&mut runner, &terms, self.workers, sum) {
            terms.iter().for_each(|term| runner.add_term(sum, term, runner.start_of(term)));
        }
    }

    fn estimate(&self, query: &Select) -> f64 {
        self.routines.0.estimate(query)
    }

    fn with_result(&self, work: &mut dyn FnMut(&dyn ResultRows)) {
        let (storage, table) = (self.storage, Relation::open(self.storage.result, self.lock()));

        work(&StreamTableRows {
            placer: Placer::new(&storage.locator, &storage.types, &self.routines).into(),
            finder: Finder::new(&table, storage.result_index, &storage.locator, self.snapshot).into(),
            is_found_by_key: storage.is_found_by_key,
            writer: (!storage.has_other_constraint && !self.only_reads())
                .then(|| DirectWriter::unless_triggered(&table, self.snapshot))
                .flatten()
                .map(RefCell::new),
            taken: &self.taken,
            overlays: if let Writing::InMemory(overlays) = self.writing { Some(overlays) } else { None },
        });
    }

    fn claim(&self, layout: &Layout, rows: &SortedRows) {
        if matches!(self.writing, Writing::SideBySide) {
            super::claims::claim(self.storage.states[&layout.table], rows, self.snapshot);
        }
    }
}

struct StreamTableRows<'a> {
    placer: RefCell<Placer<'a>>,
    finder: RefCell<Finder<'a>>,
    is_found_by_key: bool,
    /// Only if no constraint or trigger can tell the order of the writes.
    writer: Option<RefCell<DirectWriter<'a>>>,
    taken: &'a Cell<Counts>,
    overlays: Option<&'a Overlays>,
}

impl ResultRows for StreamTableRows<'_> {
    fn find(&self, row: &[Value], visit: &mut dyn FnMut(Address, &[Value]) -> bool) {
        self.finder.borrow_mut().find(row, self.placer.borrow_mut().place(row), visit);
    }

    fn offer(&self, old: Option<(Address, &[Value])>, new: Option<&[Value]>) -> bool {
        self.overlays.zip(old).into_iter().for_each(|(overlays, (address, _))| overlays.note_replaced(address));
        // Insertions wait for all deletions, and a deletion may yet turn out to be half of an update.
        let is_settled = old.is_some() && (new.is_some() || self.is_found_by_key);
        let Some(writer) = self.writer.as_ref().filter(|_| is_settled) else { return false };
        writer.borrow_mut().write(old, new);
        self.taken.update(|counts| counts + Counts::of_write(old.is_some(), new.is_some()));
        true
    }
}

impl Host for ServerHost<'_> {
    fn inputs(&self) -> &dyn Inputs {
        self
    }

    fn evaluate(&self) -> &dyn Evaluate {
        &self.routines
    }

    fn with_state(&self, layout: &Layout, work: &mut dyn FnMut(&dyn State)) {
        let table = self.open(layout);
        let state = StateTable::new(&table, layout, self.snapshot);
        if let Writing::InMemory(overlays) = self.writing {
            let (overlay, announce) =
                (overlays.get(table.oid()).unwrap_or_default(), |new| overlays.set(table.oid(), new));
            let overlaid = OverlaidState::new(&state, layout, overlay, &announce, &self.routines);
            work(&overlaid);
            return overlaid.publish();
        }
        if self.is_filling.get() && table.pages() <= MANY_PAGES {
            state.start_loading(&self.progress);
        }
        work(&state);
        state.stop_loading();
        self.snapshot.advance();
    }

    /// Truncating it holds up no one: refreshes wait their turn, and a fresh read runs the query meanwhile.
    fn refill(&self, layout: &Layout, rows: &dyn Fn() -> f64, fill: &mut dyn FnMut()) {
        let (name, fillfactor) = (relation::name(self.storage.states[&layout.table]), layout.churn.fillfactor(rows));
        if self.open(layout).fillfactor() != fillfactor {
            catalog::maintain(|| spi::execute(&format!("ALTER TABLE {name} SET (fillfactor = {fillfactor})")));
        }
        if !self.maintain_above(MANY_PAGES, "TRUNCATE", layout) {
            let table = self.open(layout);
            let mut writer = Writer::new(&table, self.snapshot);
            table.scan(self.snapshot, |tuple| writer.delete(tuple.address()));
        }
        self.snapshot.advance();
        self.progress.next_step(Phase::ComputingState);
        transaction::assign_id();
        self.is_filling.set(true);
        fill();
        self.is_filling.set(false);
        session::with_settings(SAMPLE_SETTINGS, || self.maintain_above(FEW_PAGES, "ANALYZE", layout));
    }

    fn taken(&self) -> Counts {
        self.taken.get()
    }

    fn buffer_usage(&self) -> [u64; 2] {
        session::buffer_usage()
    }
}
