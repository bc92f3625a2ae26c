//! Writes a stream table with no statement, and logs the writes for the stream tables that read it.

use crate::batch::Value;
use crate::capture::{Recorder, triggers};
use crate::dvm::state::Address;
use crate::pg::{Loader, Relation, Snapshot, Writer};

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

/// Fires no trigger.
pub struct DirectWriter<'a> {
    writer: Writer<'a>,
    readers: Option<Recorder>,
}

impl<'a> DirectWriter<'a> {
    pub fn new(table: &'a Relation, snapshot: &'a Snapshot) -> Self {
        Self { writer: Writer::new(table, snapshot), readers: Recorder::new(table.oid()) }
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
    }
}
