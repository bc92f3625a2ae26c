//! Captures writes to sources: into batches in memory, and from there into the change log.

mod buffer;
pub mod cleanup;
mod columns;
pub mod handover;
mod log;
pub mod triggers;

pub use log::{Log, Logged};

use crate::batch::codec::{self, Field};
use crate::batch::{Batch, Value, pick};
use crate::catalog::{self, Definition, Reader};
use crate::dvm::state::Counts;
use crate::error::Error;
use crate::pg::hooks::Event;
use crate::pg::trigger::Firing;
use crate::pg::written_row::{self, Handlers, WrittenRow};
use crate::pg::{Local, Oid, Snapshot, relation, transaction};
use buffer::{Buffer, Buffers};
use columns::Captured;
use log::Content;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

/// Stream tables by their ids, each with its table.
pub type StreamTables = BTreeMap<i64, Oid>;

/// What a commit has done to an IMMEDIATE table whose frontier it has left alone.
pub struct Tally {
    pub id: i64,
    pub counts: Counts,
    pub duration: Duration,
}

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
    pub tallies: Vec<Tally>,
}

#[derive(Default)]
struct Transaction {
    buffers: Buffers,
    /// Of the last log row. It is never wound back.
    sequence: i64,
    /// The IMMEDIATE stream tables whose sources it has written.
    immediate: StreamTables,
    /// The last relation whose readers have been added to those.
    noted: Option<Rc<Captured>>,
    /// The last command that has captured or logged anything.
    command: Option<u32>,
    /// The relations that have fired a capture trigger though nothing reads them.
    unread: BTreeSet<Oid>,
    /// The stream tables for which it has set up capture.
    attached: BTreeSet<i64>,
    has_truncated: bool,
    /// The relations that are about to be truncated, each with the subtransaction in which its rows were given to some
    /// stream tables, and those.
    handed_over: BTreeMap<Oid, (u32, Vec<i64>)>,
    outcome: Committed,
}

static CURRENT: Local<Option<Transaction>> = Local::new(None);
static ON_COMMIT: Local<fn(&Committed)> = Local::new(|_| ());
static ON_IMMEDIATE: Local<fn(StreamTables)> = Local::new(drop);

/// A batch, with both rows of an update, must fit in one `bytea`.
const MAX_ROW_BYTES: usize = 500 << 20;

fn current<T>(work: impl FnOnce(&mut Transaction) -> T) -> T {
    CURRENT.with(|current| work(current.get_or_insert_default()))
}

/// Called once, as the library is loaded.
pub fn install() {
    written_row::install(Handlers {
        is_allowed: triggers::may_create,
        row: capture_row,
        statement: capture_truncation,
    });
}

/// `tell` is called after each commit or prepare that has something to tell, and must not fail.
pub fn on_commit(tell: fn(&Committed)) {
    ON_COMMIT.set(tell);
}

/// `tell` is given whatever is added to `immediate`.
pub fn on_immediate(tell: fn(StreamTables)) {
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
pub fn immediate() -> StreamTables {
    ask(|transaction| transaction.immediate.clone())
}

/// Gives the default if the transaction has captured nothing.
fn ask<T: Default>(question: impl FnOnce(&mut Transaction) -> T) -> T {
    CURRENT.with(|current| current.as_mut().map(question).unwrap_or_default())
}

/// Whether the transaction has written to the log. If not, all that it has captured is in memory.
pub fn has_logged() -> bool {
    ask(|transaction| transaction.sequence > 0)
}

/// Whether it has captured or logged anything in this command or a later one.
pub fn has_written_since(command: u32) -> bool {
    ask(|transaction| transaction.command >= Some(command))
}

/// How many changed rows of the relation it has yet to log.
pub fn unlogged_rows(relation: Oid) -> u64 {
    ask(|transaction| transaction.buffers.of(relation).map(|buffer| buffer.builder.len() as u64).sum())
}

/// Those rows, with the given attributes as their columns.
pub fn unlogged(relation: Oid, fields: &[Field]) -> Vec<Batch> {
    let batch = |buffer: &Buffer| {
        let Batch { columns, weights } = buffer.builder.clone().finish();
        let column =
            |field| Some(columns[buffer.captured.fields.iter().position(|captured| captured == field)?].clone());
        Some(Batch { columns: fields.iter().map(column).collect::<Option<_>>()?, weights })
    };
    let batches: Vec<_> = ask(|transaction| transaction.buffers.of(relation).map(batch).collect());
    batches
        .into_iter()
        .map(|batch| batch.unwrap_or_else(|| Error::damaged("the list of captured columns").raise()))
        .collect()
}

/// Notes that these IMMEDIATE tables have had all the rows that are in memory.
pub fn note_applied(ids: impl IntoIterator<Item = i64>) {
    let ids = ids.into_iter().collect();
    ask(|transaction| transaction.buffers.note_applied(&ids));
}

pub fn note_tallies(tallies: impl IntoIterator<Item = Tally>) {
    current(|transaction| transaction.outcome.tallies.extend(tallies));
}

/// Whether this transaction has set up capture for the stream table, or emptied a source. If so, a snapshot from the
/// transaction's start may lack writes that are not in the log either.
pub fn has_attached(id: i64) -> bool {
    ask(|transaction| transaction.has_truncated || transaction.attached.contains(&id))
}

/// Says that what is captured for the stream table has changed, so that no older snapshot will do for its refresh.
pub fn note_attached(id: i64) {
    current(|transaction| transaction.attached.insert(id));
}

/// Spares the stream table the recompute that the coming truncation calls for, unless more is written first.
pub fn expect_truncation(relation: Oid, id: i64) {
    let now = transaction::subtransaction_id();
    current(|transaction| transaction.handed_over.entry(relation).or_insert((now, Vec::new())).1.push(id));
}

/// Empties `immediate`, as the transaction is about to commit.
pub fn take_immediate() -> StreamTables {
    ask(|transaction| (transaction.noted.take(), std::mem::take(&mut transaction.immediate)).1)
}

/// The IMMEDIATE stream tables that read a relation.
pub fn immediate_readers(relation: Oid) -> StreamTables {
    Captured::of(relation).map(|captured| captured.immediate.clone()).unwrap_or_default()
}

#[inline]
fn note_readers(captured: &Rc<Captured>) {
    let is_new = |transaction: &mut Transaction| {
        !transaction.noted.replace(captured.clone()).is_some_and(|last| Rc::ptr_eq(&last, captured))
    };
    if !captured.immediate.is_empty() && current(is_new) {
        note_immediate(captured.immediate.clone());
    }
}

fn note_immediate(mut tables: StreamTables) {
    current(|transaction| tables.retain(|id, table| transaction.immediate.insert(*id, *table).is_none()));
    if !tables.is_empty() {
        ON_IMMEDIATE.get()(tables);
    }
}

fn capture_row(row: &WrittenRow) {
    match Captured::of(row.relation) {
        Some(captured) if captured.is_hypertable => {
            mark_relation(&captured, "a row was written to a hypertable, and not to one of its chunks", &[])
        }
        Some(captured) => row.with_change(&captured.reader, |rows| record(&captured, rows)),
        None => note_unread(row.relation),
    }
}

fn capture_truncation(relation: Oid) {
    match Captured::of(relation) {
        Some(captured) => {
            let applied = current(|transaction| {
                transaction.has_truncated = true;
                transaction.handed_over.remove(&relation).map(|(_, ids)| ids)
            });
            mark_relation(
                &captured,
                "a source was truncated",
                &applied.filter(|_| unlogged_rows(relation) == 0).unwrap_or_default(),
            )
        }
        None => note_unread(relation),
    }
}

/// The body of the capture triggers. They fire only if they have no WHEN clause, as in 0.1.0.
pub fn fire(firing: &Firing) {
    firing.row().map_or_else(|| capture_truncation(firing.relation()), |row| capture_row(&row));
}

/// The relation may be a child that another extension gave its parent's triggers, and that fired no
/// event trigger. The parent's readers then have to find it.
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
        return mark_relation(captured, "a changed row was too large to log", &[]);
    }
    note_readers(captured);
    let (subtransaction, command) = (transaction::subtransaction_id(), Some(transaction::writing_command()));
    let push = |transaction: &mut Transaction| {
        transaction.command = command;
        transaction.buffers.push(captured, [old, new], subtransaction)
    };
    if current(push) {
        write_closed();
    }
}

fn mark_relation(captured: &Rc<Captured>, reason: &str, applied: &[i64]) {
    note_readers(captured);
    append(captured.relation, Content { reason: Some(reason), applied, ..Content::default() });
}

/// Has a stream table check its definition at its next refresh, and recompute if there is a reason.
/// Unlike a change of its frontier, this waits for no one.
pub fn mark(definition: &Definition, reason: Option<&str>) {
    note_immediate(definition.is_immediate().then_some((definition.id, definition.result)).into_iter().collect());
    note_catalog_change();
    append_mark(definition, reason);
}

/// The same with no reason, and an IMMEDIATE table too is left to the scheduler or its next writer.
/// Whoever leaves log rows that such a table has not had must call this.
pub fn mark_for_scheduler(definition: &Definition) {
    append_mark(definition, None);
}

/// The same, with a reason if there is one.
pub fn mark_for_later(definition: &Definition, reason: Option<&str>) {
    note_catalog_change();
    append_mark(definition, reason);
}

fn append_mark(definition: &Definition, reason: Option<&str>) {
    if definition.is_immediate() {
        catalog::settled::unsettle();
    }
    append(definition.view, Content { reason, ..Content::default() });
}

fn append(relation: Oid, content: Content) {
    let command = Some(transaction::writing_command());
    let sequence = current(|transaction| {
        transaction.command = command;
        transaction.outcome.relations.insert(relation);
        transaction.outcome.rows += content.rows;
        transaction.handed_over.remove(&relation);
        transaction.sequence += 1;
        transaction.sequence
    });
    Log::append(relation, sequence, content);
}

fn write_closed() {
    let subtransaction = transaction::subtransaction_id();
    while let Some(buffer) = current(|transaction| transaction.buffers.next_closed(subtransaction)) {
        let Buffer { captured, builder, applied, .. } = buffer;
        // The extension, or the last reader, may have been dropped since.
        if applied.len() < captured.readers && Captured::of(captured.relation).is_some() {
            let batch = builder.finish();
            let bytes = codec::encode(&batch, &captured.fields);
            captured.learn_size(batch.len(), bytes.len());
            append(
                captured.relation,
                Content { rows: batch.len(), batch: Some(&bytes), applied: &applied, ..Content::default() },
            );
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
            transaction.handed_over.retain(|_, (since, _)| *since < id);
        }),
    }
}
