//! Captures writes to sources: into batches in memory, and from there into the change log.

mod buffer;
pub mod cleanup;
mod columns;
mod log;
pub mod triggers;

pub use log::{Log, Logged};

use crate::batch::{Value, codec, pick};
use crate::catalog::{self, Definition, Reader};
use crate::pg::hooks::Event;
use crate::pg::trigger::Firing;
use crate::pg::written_row::{self, Handlers, WrittenRow};
use crate::pg::{Local, Oid, Snapshot, relation, transaction};
use buffer::{Buffer, Buffers};
use columns::Captured;
use std::collections::BTreeSet;
use std::rc::Rc;

/// What a transaction has done that the scheduler should hear of.
#[derive(Default)]
pub struct Committed {
    /// The relations whose logs it wrote. A stream table's own log goes by its view.
    pub relations: BTreeSet<Oid>,
    /// How many rows it logged.
    pub rows: usize,
    pub changed_catalog: bool,
    /// Its id, if it has only been prepared.
    pub prepared: Option<i64>,
}

#[derive(Default)]
struct Transaction {
    buffers: Buffers,
    /// Of the last log row. It is never wound back.
    sequence: i64,
    /// The IMMEDIATE stream tables whose sources it has written.
    immediate: BTreeSet<i64>,
    /// The relations that have fired a capture trigger though nothing reads them.
    unread: BTreeSet<Oid>,
    /// The stream tables for which it has set up capture.
    attached: BTreeSet<i64>,
    outcome: Committed,
}

static CURRENT: Local<Option<Transaction>> = Local::new(None);
static ON_COMMIT: Local<fn(&Committed)> = Local::new(|_| ());
static ON_IMMEDIATE: Local<fn()> = Local::new(|| ());

/// A batch, with both rows of an update, must fit in one `bytea`.
const MAX_ROW_BYTES: usize = 500 << 20;

fn current<T>(work: impl FnOnce(&mut Transaction) -> T) -> T {
    CURRENT.with(|current| work(current.get_or_insert_default()))
}

/// Called once, as the library is loaded.
pub fn install() {
    // Users' triggers can fire before ours does, and read an IMMEDIATE table.
    let statement = |relation| note_immediate(&immediate_readers(relation));
    written_row::install(Handlers { is_allowed: triggers::may_create, row: capture_row, statement });
}

/// `tell` is called after each commit or prepare that has something to tell, and must not fail.
pub fn on_commit(tell: fn(&Committed)) {
    ON_COMMIT.set(tell);
}

/// `tell` is called whenever `immediate` has grown.
pub fn on_immediate(tell: fn()) {
    ON_IMMEDIATE.set(tell);
}

/// Has the commit announced even if it writes no log, since there may now be some to trim.
pub fn note_refresh() {
    current(|_| ());
}

pub fn note_catalog_change() {
    current(|transaction| transaction.outcome.changed_catalog = true);
}

/// The IMMEDIATE stream tables that this transaction may have put out of date directly.
pub fn immediate() -> BTreeSet<i64> {
    CURRENT.with(|current| current.as_ref().map(|transaction| transaction.immediate.clone()).unwrap_or_default())
}

/// Whether this transaction has set up capture for the stream table. If so, a snapshot from the
/// transaction's start may lack writes that are not in the log either.
pub fn has_attached(id: i64) -> bool {
    CURRENT.with(|current| current.as_ref().is_some_and(|transaction| transaction.attached.contains(&id)))
}

/// Empties `immediate`, as the transaction is about to commit.
pub fn take_immediate() -> BTreeSet<i64> {
    CURRENT.with(|current| {
        current.as_mut().map(|transaction| std::mem::take(&mut transaction.immediate)).unwrap_or_default()
    })
}

/// The IMMEDIATE stream tables that read a relation.
pub fn immediate_readers(relation: Oid) -> Vec<i64> {
    Captured::of(relation).map(|captured| captured.immediate.clone()).unwrap_or_default()
}

#[inline]
fn note_immediate(ids: &[i64]) {
    let add =
        |transaction: &mut Transaction| ids.iter().fold(false, |grew, id| transaction.immediate.insert(*id) | grew);
    if !ids.is_empty() && current(add) {
        ON_IMMEDIATE.get()();
    }
}

fn capture_row(row: &WrittenRow) {
    match Captured::of(row.relation) {
        Some(captured) => row.with_change(&captured.reader, |rows| record(&captured, rows)),
        None => note_unread(row.relation),
    }
}

/// The body of the capture triggers. A row gets here only if its trigger has no WHEN clause, as in 0.1.0.
pub fn fire(firing: &Firing) {
    match (firing.row(), Captured::of(firing.relation())) {
        (Some(row), _) => capture_row(&row),
        (None, Some(captured)) => mark_relation(&captured, "a source was truncated"),
        (None, None) => note_unread(firing.relation()),
    }
}

/// The relation may be a child that was given its parent's triggers and fired no event trigger, as
/// a chunk of TimescaleDB's is. The parent's readers then have to find it.
#[cold]
fn note_unread(relation: Oid) {
    let ancestors = match current(|transaction| transaction.unread.insert(relation)) && catalog::exists() {
        true => relation::ancestors(relation),
        false => return,
    };
    let readers = ancestors.into_iter().flat_map(|ancestor| Reader::of_relation(ancestor, &Snapshot::latest()));
    let ids: BTreeSet<_> = readers.filter(|reader| reader.source.1).map(|reader| reader.id).collect();
    ids.into_iter().filter_map(Definition::find).for_each(|definition| mark(&definition, None));
}

/// Captures the writes of a refresh, which fire no trigger.
pub struct Recorder(Rc<Captured>);

impl Recorder {
    /// `None` if no stream table reads the relation.
    pub fn new(relation: Oid) -> Option<Self> {
        Captured::of(relation).map(Self)
    }

    pub fn record(&self, rows: [Option<&[Value]>; 2]) {
        let [old, new] = rows.map(|row| row.map(|row| pick(row, &self.0.positions)));
        record(&self.0, [old.as_deref(), new.as_deref()]);
    }
}

#[inline]
fn record(captured: &Rc<Captured>, [old, new]: [Option<&[Value]>; 2]) {
    if old == new {
        return;
    }
    if old.into_iter().chain(new).any(|row| row.iter().map(Value::size).sum::<usize>() > MAX_ROW_BYTES) {
        return mark_relation(captured, "a changed row was too large to log");
    }
    note_immediate(&captured.immediate);
    let subtransaction = transaction::subtransaction_id();
    if current(|transaction| transaction.buffers.push(captured, [old, new], subtransaction)) {
        write_closed();
    }
}

fn mark_relation(captured: &Captured, reason: &str) {
    note_immediate(&captured.immediate);
    append(captured.relation, 0, Some(reason), None);
}

/// Has a stream table check its definition at its next refresh, and recompute if there is a reason.
/// Unlike a change of its frontier, this waits for no one.
pub fn mark(definition: &Definition, reason: Option<&str>) {
    note_immediate(Vec::from_iter(definition.is_immediate().then_some(definition.id)).as_slice());
    note_catalog_change();
    append(definition.view, 0, reason, None);
}

/// The same with no reason, and an IMMEDIATE table too is left to the scheduler or its next writer.
pub fn mark_for_scheduler(definition: &Definition) {
    append(definition.view, 0, None, None);
}

/// Has the scheduler look at an IMMEDIATE table that this transaction leaves behind.
pub fn tell_scheduler(definition: &Definition) {
    current(|transaction| transaction.outcome.relations.insert(definition.view));
}

fn append(relation: Oid, rows: usize, reason: Option<&str>, batch: Option<&[u8]>) {
    let sequence = current(|transaction| {
        transaction.outcome.relations.insert(relation);
        transaction.outcome.rows += rows;
        transaction.sequence += 1;
        transaction.sequence
    });
    Log::append(relation, sequence, rows, reason, batch);
}

fn write_closed() {
    let subtransaction = transaction::subtransaction_id();
    while let Some(buffer) = current(|transaction| transaction.buffers.next_closed(subtransaction)) {
        let Buffer { captured, builder, .. } = buffer;
        // The extension, or the last reader, may have been dropped since.
        if Captured::of(captured.relation).is_some() {
            let batch = builder.finish();
            let bytes = codec::encode(&batch, &captured.fields);
            captured.learn_size(batch.len(), bytes.len());
            append(captured.relation, batch.len(), None, Some(&bytes));
        }
    }
}

/// Writes out all that is buffered. Returns the sequence of the transaction's last log row.
pub fn flush() -> i64 {
    if CURRENT.with(|current| current.as_mut().map(|transaction| transaction.buffers.close_all())).is_none() {
        return 0;
    }
    write_closed();
    current(|transaction| transaction.sequence)
}

pub fn on_event(event: Event) {
    if CURRENT.with(|current| current.is_none()) {
        return;
    }
    match event {
        Event::BeforeCommit => _ = flush(),
        Event::BeforePrepare => {
            flush();
            current(|transaction| transaction.outcome.prepared = Some(transaction::xid()));
        }
        Event::Committed | Event::Prepared => {
            CURRENT.with(Option::take).iter().for_each(|ended| ON_COMMIT.get()(&ended.outcome))
        }
        Event::Aborted => CURRENT.with(|current| *current = None),
        Event::SubtransactionCommitted { id, parent } => current(|transaction| transaction.buffers.commit(id, parent)),
        Event::SubtransactionAborted { id } => current(|transaction| {
            transaction.buffers.abort(id);
            // Their marks may be gone.
            transaction.unread.clear();
        }),
    }
}
