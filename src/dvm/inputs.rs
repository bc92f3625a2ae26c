//! What an operator may read: the changes of the sources, and the current rows of anything.

use super::delta::Delta;
use super::logical::tree::NodeId;
use super::sql::Select;
use super::state::{Address, Layout};
use super::types::ColumnType;
use crate::batch::sorted::{SortedRows, Sorter};
use crate::batch::{Batch, Value};
use serde::{Deserialize, Serialize};

/// The sources as they are now, with the states of the operators that have had their turn.
pub trait Inputs {
    /// Visits the logged changes of a scan's table, with the scan's fields as their columns.
    fn changes(&self, scan: NodeId, visit: &mut dyn FnMut(Batch));
    fn query(&self, query: &Select, visit: &mut dyn FnMut(&[Value]));
    /// For a query of a fill, which reads no delta and may run in parallel. `visit` may insert rows into
    /// the state, and do nothing else with it.
    fn query_in_bulk(&self, query: &Select, visit: &mut dyn FnMut(&[Value])) {
        self.query(query, visit);
    }
    /// Adds up the rows of the terms' last steps.
    fn add_terms(&self, terms: &[Term], sum: &mut Sorter, measured: &mut Measured);
    /// The number of rows that a query is expected to have.
    fn estimate(&self, query: &Select) -> f64;
    /// Lends the stream table itself, as the last refresh left it.
    fn with_result(&self, work: &mut dyn FnMut(&dyn ResultRows));

    /// An operator that commutes calls this before it reads its state, with rows that have the places of
    /// all that it will touch. Other refreshes may be running, and are kept from those places.
    fn claim(&self, _layout: &Layout, _rows: &SortedRows) {}
}

/// The stream table's rows, for a last operator whose state those mostly tell.
pub trait ResultRows {
    /// Visits the rows that may have the key of `row`, until `visit` returns `false`.
    fn find(&self, row: &[Value], visit: &mut dyn FnMut(Address, &[Value]) -> bool);
    /// Hands over a part of the delta at once, so that the old row need not be found again. If this
    /// returns `false`, the part has to go with the rest.
    fn offer(&self, old: Option<(Address, &[Value])>, new: Option<&[Value]>) -> bool;
}

/// One of the independent parts of a join's delta. A host may keep it with other types for its delta
/// and its queries.
#[derive(Clone, Serialize, Deserialize)]
pub struct Term<D = Delta, Q = Select> {
    /// What the first step reads as `Source::Previous`.
    pub start: D,
    pub lookup: Option<Lookup>,
    pub steps: Vec<Step<D, Q>>,
}

/// Queries whose rows are added up, and then read by the next step.
#[derive(Clone, Serialize, Deserialize)]
pub struct Step<D = Delta, Q = Select> {
    pub queries: Vec<Q>,
    /// What the first query does, if it is no more than that.
    pub key_join: Option<KeyJoin>,
    /// The delta with which a second query then takes the table back to how it was, and the position in it
    /// of each field.
    pub change: Option<(D, Vec<usize>)>,
    pub types: Vec<ColumnType>,
    /// The positions in the previous rows of the columns that the step's predicates read.
    pub keys: Vec<usize>,
    /// For each column of the previous rows, its position in the step's. The first query passes
    /// these, and the weight, on as they are.
    pub carried: Vec<Option<usize>>,
    /// The joins are in a good order already, so the server need not search far.
    pub is_ordered: bool,
}

/// A join of the previous rows with a table, on values that are equal only if they are identical.
#[derive(Clone, Serialize, Deserialize)]
pub struct KeyJoin {
    pub table: u32,
    pub only: bool,
    /// The names of the attributes that are read.
    pub fields: Vec<String>,
    /// Each a position in the previous rows, and the field that must equal it.
    pub keys: Vec<(usize, usize)>,
    pub columns: Vec<Origin>,
}

/// Where a column of a `KeyJoin` comes from.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Origin {
    Previous(usize),
    Field(usize),
}

/// The first source that a term looks up, by one column of the delta that it starts from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lookup {
    pub position: usize,
    pub table: u32,
    pub attribute: String,
}

/// What one operator did in a refresh. Frontiers store it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Measured {
    pub rows: u64,
    pub ms: f64,
    pub peak_bytes: u64,
    pub buffer_hits: u64,
    pub buffer_misses: u64,
    pub prefetched: u64,
    pub workers: u32,
    /// A fallback that was taken.
    pub note: Option<String>,
}

/// By node number.
pub type Measurements = std::collections::BTreeMap<usize, Measured>;

impl Measured {
    /// An operator in a recursion has many turns.
    pub fn add(&mut self, turn: Self) {
        *self = Self {
            rows: self.rows + turn.rows,
            ms: self.ms + turn.ms,
            peak_bytes: self.peak_bytes.max(turn.peak_bytes),
            buffer_hits: self.buffer_hits + turn.buffer_hits,
            buffer_misses: self.buffer_misses + turn.buffer_misses,
            prefetched: self.prefetched + turn.prefetched,
            workers: self.workers.max(turn.workers),
            note: turn.note.or(self.note.take()),
        };
    }

    pub fn note_memory(&mut self, bytes: usize) {
        self.peak_bytes = self.peak_bytes.max(bytes as u64);
    }
}
