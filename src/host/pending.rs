//! What a stream table has yet to see.

use crate::batch::Batch;
use crate::batch::codec::{self, Field};
use crate::capture::Log;
use crate::catalog::{Build, Definition, Frontier, Position, Reader};
use crate::dvm::cost::Load;
use crate::error::{Error, OrRaise};
use crate::pg::lock::Lock;
use crate::pg::relation::SourceId;
use crate::pg::{Oid, Relation, Snapshot, Timestamp};
use std::collections::BTreeMap;

/// The log between a frontier and a snapshot.
pub struct Pending<'a> {
    log: Log,
    position: Position,
    pub snapshot: &'a Snapshot,
    /// Each with its number of changed rows.
    pub readers: Vec<(Reader, u64)>,
    /// When the first of the changes and marks was logged.
    pub oldest: Option<Timestamp>,
    /// Why the changes do not tell the whole story.
    pub reason: Option<String>,
}

impl<'a> Pending<'a> {
    /// Takes no lock on a user's table.
    pub fn new(definition: &Definition, position: &Position, snapshot: &'a Snapshot) -> Self {
        let mut readers: Vec<_> = Reader::of(definition.id, snapshot).into_iter().map(|reader| (reader, 0)).collect();
        let relations: Vec<_> = readers.iter().map(|(reader, _)| reader.relation).chain([definition.view]).collect();
        let (log, mut oldest, mut reason) = (Log::open(), None::<Timestamp>, None);
        log.pending(&relations, position, snapshot, |place, logged| {
            oldest = Some(oldest.map_or(logged.logged_at(), |oldest| oldest.min(logged.logged_at())));
            match (logged.rows(), readers.get_mut(place)) {
                (rows @ 1.., Some((_, total))) => *total += rows,
                _ => reason = reason.take().or_else(|| logged.reason()),
            }
        });
        Self { log, position: position.clone(), snapshot, readers, oldest, reason }
    }

    /// By source. An update counts twice.
    pub fn changes(&self) -> BTreeMap<SourceId, u64> {
        let mut changes = BTreeMap::new();
        self.readers
            .iter()
            .filter(|(_, rows)| *rows > 0)
            .for_each(|(reader, rows)| *changes.entry(reader.source).or_default() += rows);
        changes
    }

    /// Without `is_weighed`, it leaves the fraction at zero and opens no table.
    pub fn load(&self, is_weighed: bool) -> Load {
        let changes = self.changes();
        let mut load = Load { changes: changes.values().sum(), fraction: 0.0 };
        for (source, changed) in changes.into_iter().filter(|_| is_weighed) {
            let tables =
                self.readers.iter().filter(|(reader, _)| reader.source == source && reader.trigger_version != 0);
            let rows: f64 = tables.map(|(reader, _)| Relation::open(reader.relation, Lock::AccessShare).rows()).sum();
            load.fraction += changed as f64 / rows.max(changed as f64 / 2.0);
        }
        load
    }

    /// Visits the source's batches, with the given attributes of it as their columns.
    pub fn read(&self, source: SourceId, fields: &[Field], mut visit: impl FnMut(Batch)) {
        for (reader, _) in self.readers.iter().filter(|(reader, rows)| reader.source == source && *rows > 0) {
            let in_relation = |field: &Field| {
                reader
                    .attributes
                    .iter()
                    .find(|[number, _]| *number == field.attribute)
                    .map(|[_, number]| Field { attribute: *number, ..*field })
            };
            let fields: Vec<_> = fields
                .iter()
                .map(in_relation)
                .collect::<Option<_>>()
                .ok_or_else(|| Error::damaged("the list of captured columns"))
                .or_raise();
            self.log.pending(&[reader.relation], &self.position, self.snapshot, |_, logged| {
                visit(codec::decode(logged.batch().bytes().unwrap_or_default(), &fields).or_raise());
            });
        }
    }
}

/// How far behind a stream table is.
#[derive(Clone, Debug, Default)]
pub struct Backlog {
    /// The changed rows of each source that has any.
    pub changes: BTreeMap<Oid, u64>,
    /// Since when it has been out of date, if that is known.
    pub since: Option<Timestamp>,
    /// A refresh would have something to do.
    pub is_due: bool,
    /// It has to be filled or recomputed.
    pub is_recovering: bool,
    pub data_timestamp: Option<Timestamp>,
}

/// Looks only at its own sources, not at what those are waiting for. Takes no lock on a user's table.
pub fn backlog(definition: &Definition) -> Backlog {
    let snapshot = Snapshot::latest();
    let (Some(frontier), Some(build)) = (Frontier::find(definition.id, &snapshot), Build::find(definition.id)) else {
        return Backlog { is_due: true, is_recovering: true, ..Backlog::default() };
    };
    let pending = Pending::new(definition, &frontier.position, &snapshot);
    let has_lost_track = frontier.recompute.is_some() || build.unlogged && Frontier::has_crashed(definition.id);
    Backlog {
        changes: pending.changes().into_iter().map(|((source, _), rows)| (source, rows)).collect(),
        since: if has_lost_track || build.is_always_due { frontier.data_timestamp } else { pending.oldest },
        is_due: has_lost_track || build.is_always_due || pending.oldest.is_some(),
        is_recovering: has_lost_track || pending.reason.is_some(),
        data_timestamp: frontier.data_timestamp,
    }
}
