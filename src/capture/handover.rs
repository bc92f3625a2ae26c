//! Logs the rows of a partition or a child that joins or leaves a source, as changes of that source.
//!
//! They go into the stream table's own log, which outlasts the partition and which no other reader sees. The
//! caller keeps the partition's writers and the stream table's refreshes out.

use super::log::{Content, Log};
use crate::batch::codec::{self, Field};
use crate::batch::{Batch, BatchBuilder, Values};
use crate::catalog::{Definition, Position, Reader};
use crate::error::OrRaise;
use crate::pg::lock::Lock;
use crate::pg::{Relation, Snapshot};

/// One stream table's use of one partition.
pub struct Handover<'a> {
    definition: &'a Definition,
    reader: &'a Reader,
    table: Relation,
    /// The columns that are read, as the source numbers them and as the partition does.
    fields: [Vec<Field>; 2],
}

impl<'a> Handover<'a> {
    pub fn new(definition: &'a Definition, reader: &'a Reader) -> Self {
        super::flush();
        super::note_attached(definition.id);
        crate::pg::transaction::next_command();
        let table = Relation::open(reader.relation, Lock::AccessShare);
        let attributes = table.attributes();
        let type_of =
            |number| attributes.iter().find(|column| column.number == number).map_or(0, |column| column.ty().oid);
        let field = |numbers: &[i16; 2], side: usize| Field { attribute: numbers[side], type_oid: type_of(numbers[1]) };
        let fields = [0, 1].map(|side| reader.attributes.iter().map(|numbers| field(numbers, side)).collect());
        Self { definition, reader, table, fields }
    }

    fn log(&self, batch: &Batch) {
        let (bytes, source) = (codec::encode(batch, &self.fields[0]), Some(self.reader.source.0));
        super::append(
            self.definition.view,
            Content { rows: batch.len(), batch: Some(&bytes), source, ..Content::default() },
        );
    }

    /// Logs each row that it has now, with this weight.
    pub fn log_rows(&self, weight: i64) {
        let attributes = self.table.attributes();
        let position = |field: &Field| attributes.iter().position(|column| column.number == field.attribute);
        let positions: Vec<_> = self.fields[1].iter().filter_map(position).collect();
        let new_batch = || BatchBuilder::new(positions.iter().map(|position| attributes[*position].ty().kind()));
        let mut batch = new_batch();
        self.table.scan(&Snapshot::latest(), |tuple| {
            batch.push(&positions.iter().map(|position| tuple.get(*position)).collect::<Values>(), weight);
            if batch.is_full() {
                self.log(&std::mem::replace(&mut batch, new_batch()).finish());
            }
        });
        if !batch.is_empty() {
            self.log(&batch.finish());
        }
    }

    /// Whether the partition's own log has anything that the stream table has not seen.
    pub fn has_pending(&self, position: &Position) -> bool {
        let mut has_any = false;
        Log::open().pending(&[self.reader.relation], (self.definition.id, position), &Snapshot::latest(), |_, _| {
            has_any = true
        });
        has_any
    }

    /// Logs all that again, since the stream table is about to stop reading it there.
    pub fn log_pending(&self, position: &Position) {
        Log::open().pending(
            &[self.reader.relation],
            (self.definition.id, position),
            &Snapshot::latest(),
            |_, logged| match logged.batch().bytes() {
                Some(bytes) => self.log(&codec::decode(bytes, &self.fields[1]).or_raise()),
                None => super::append_mark(self.definition, logged.reason().as_deref()),
            },
        );
    }
}
