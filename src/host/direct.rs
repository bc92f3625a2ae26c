//! Writes a stream table with no statement, and logs the writes for the stream tables that read it.

use crate::batch::{Row, Value};
use crate::capture::{Recorder, triggers};
use crate::dvm::state::Address;
use crate::error::OrRaise;
use crate::pg::{self, Loader, Local, Oid, Relation, Snapshot, Writer, session};

/// For an empty stream table that no one else can see yet, and whose rows nothing reads or checks.
pub fn loader<'a>(table: &'a Relation, snapshot: &'a Snapshot) -> Option<Loader<'a>> {
    let is_unwatched = || table.triggers().iter().all(|trigger| trigger.name == triggers::GUARD);
    (table.is_new() && table.pages() == 0 && is_unwatched() && table.can_be_loaded())
        .then(|| Loader::new(table, snapshot))
}

/// Foreign keys count, since triggers enforce them.
pub fn has_users_triggers(table: &Relation) -> bool {
    table.triggers().iter().any(|trigger| trigger.name != triggers::GUARD && !triggers::NAMES.contains(&&*trigger.name))
}

/// Rows with their weights.
pub type Writes = Vec<(Row, i64)>;

/// The table whose writes are being noted, with the bytes that there is still room for, and those so far.
static NOTING: Local<Option<(Oid, usize, Writes)>> = Local::new(None);

/// Gives the table's direct writes during `work`, undone ones included, unless they outgrow `work_mem`.
pub fn noting_writes<T>(table: Oid, work: impl FnOnce() -> T) -> (T, Option<Writes>) {
    NOTING.with(|noting| *noting = Some((table, session::work_memory(), Writes::new())));
    let (outcome, noted) = (pg::catch(work), NOTING.with(Option::take));
    (outcome.or_raise(), noted.map(|(_, _, writes)| writes))
}

#[cold]
fn note(row: &[Value], weight: i64) {
    let bytes = size_of::<(Row, i64)>() + row.iter().map(|value| size_of::<Value>() + value.size()).sum::<usize>();
    NOTING.with(|noting| match noting {
        Some((_, room, writes)) if *room >= bytes => {
            *room -= bytes;
            writes.push((row.iter().map(Value::owned).collect(), weight));
        }
        _ => *noting = None,
    });
}

/// Fires no trigger.
pub struct DirectWriter<'a> {
    writer: Writer<'a>,
    readers: Option<Recorder>,
    is_noted: bool,
}

impl<'a> DirectWriter<'a> {
    pub fn new(table: &'a Relation, snapshot: &'a Snapshot) -> Self {
        let is_noted = NOTING.with(|noting| noting.as_ref().is_some_and(|(noted, ..)| *noted == table.oid()));
        Self { writer: Writer::new(table, snapshot), readers: Recorder::new(table.oid()), is_noted }
    }

    /// `None` if the table has triggers that must fire.
    pub fn unless_triggered(table: &'a Relation, snapshot: &'a Snapshot) -> Option<Self> {
        (!has_users_triggers(table)).then(|| Self::new(table, snapshot))
    }

    /// Inserts, updates or deletes.
    #[inline]
    pub fn write(&mut self, old: Option<(Address, &[Value])>, new: Option<&[Value]>) {
        self.writer.write(old.map(|(address, _)| address), new);
        if let Some(readers) = &self.readers {
            readers.record([old.map(|(_, row)| row), new]);
        }
        if self.is_noted {
            old.iter().for_each(|(_, row)| note(row, -1));
            new.iter().for_each(|row| note(row, 1));
        }
    }
}
