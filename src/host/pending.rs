//! What a stream table has yet to see.

use crate::batch::codec::{self, Field};
use crate::batch::sorted::SortedRows;
use crate::batch::{Batch, BatchBuilder, Values, pick};
use crate::capture::{self, Log};
use crate::catalog::{Build, Definition, Frontier, Position, Reader, settled};
use crate::dvm::cost::Load;
use crate::error::{Error, OrRaise};
use crate::pg::lock::Lock;
use crate::pg::relation::SourceId;
use crate::pg::{Oid, Relation, Snapshot, Timestamp};
use crate::timescaledb::compression;
use std::collections::BTreeMap;
use std::rc::Rc;

const FEW_BYTES: u64 = 16 << 10;

/// The log between a frontier and a snapshot, and any changes that are only in memory.
pub struct Pending<'a> {
    /// With the stream table's id and view. `None` if it is not to be read.
    log: Option<(Log, (i64, Oid), Position)>,
    snapshot: &'a Snapshot,
    /// Each with its number of changed rows.
    pub readers: Vec<(Reader, u64)>,
    /// When the first of the changes and marks was logged.
    pub oldest: Option<Timestamp>,
    /// Why the changes do not tell the whole story.
    pub reason: Option<String>,
    /// The stream table's own log has the rows of a partition that has come or gone.
    has_handed: bool,
    /// While they are few, the batches of the log, each with its reader's place. That saves reading it again.
    batches: Option<Vec<(usize, Vec<u8>)>>,
    reads_unlogged: bool,
    /// The deltas of stream tables that have not been refreshed with them, as whole rows.
    unstored: BTreeMap<Oid, Rc<SortedRows>>,
}

impl<'a> Pending<'a> {
    /// Takes no lock on a user's table.
    pub fn new(definition: &Definition, position: &Position, snapshot: &'a Snapshot) -> Self {
        Self::of(definition, Reader::of(definition.id, snapshot), position, snapshot)
    }

    /// The same, for one who knows its readers.
    pub fn of(definition: &Definition, readers: Vec<Reader>, position: &Position, snapshot: &'a Snapshot) -> Self {
        let relations: Vec<_> = readers.iter().map(|reader| reader.relation).chain([definition.view]).collect();
        let (log, mut pending) = (Log::open(), Self::nothing(readers, snapshot));
        let Self { readers, oldest, reason, has_handed, .. } = &mut pending;
        let (mut batches, mut bytes) = (Vec::new(), 0);
        log.pending(&relations, (definition.id, position), snapshot, |place, logged| {
            *oldest = Some(oldest.map_or(logged.logged_at(), |oldest| oldest.min(logged.logged_at())));
            *has_handed |= logged.source().is_some();
            let handed_to =
                logged.source().and_then(|source| readers.iter().position(|(reader, _)| is_root(reader, source)));
            let place = handed_to.unwrap_or(place);
            match (logged.rows(), readers.get_mut(place)) {
                (rows @ 1.., Some((_, total))) => {
                    (*total, bytes) = (*total + rows, bytes + logged.bytes());
                    if bytes <= FEW_BYTES {
                        batches.push((place, logged.batch().bytes().unwrap_or_default().to_vec()));
                    }
                }
                _ => *reason = reason.take().or_else(|| logged.reason()),
            }
        });
        let batches = (bytes <= FEW_BYTES).then_some(batches);
        Self { log: Some((log, (definition.id, definition.view), position.clone())), batches, ..pending }
    }

    pub fn nothing(readers: Vec<Reader>, snapshot: &'a Snapshot) -> Self {
        let (readers, unstored) = (readers.into_iter().map(|reader| (reader, 0)).collect(), BTreeMap::new());
        Self {
            log: None,
            snapshot,
            readers,
            oldest: None,
            reason: None,
            has_handed: false,
            batches: None,
            reads_unlogged: false,
            unstored,
        }
    }

    /// For an IMMEDIATE table, unless more may be pending than the changes that the transaction has yet to log.
    /// Whoever leaves anything in the sources' logs for such a table also leaves a mark.
    pub fn only_own(
        definition: &Definition,
        build: &Build,
        readers: &[Reader],
        snapshot: &'a Snapshot,
    ) -> Option<Self> {
        let has_no_mark =
            |frontier: Frontier| Self::of(definition, Vec::new(), &frontier.position, snapshot).oldest.is_none();
        let frontier = || {
            Frontier::without_statistics(definition.id, snapshot).filter(|found| found.is_usable(definition.id, build))
        };
        let is_settled =
            || settled::is_settled(definition.id, &snapshot.horizon(), || frontier().is_some_and(has_no_mark));
        (!capture::has_logged() && is_settled()).then(|| Self::unlogged(readers, snapshot))
    }

    /// Whether all that its own log asks for is that its definition be checked.
    pub fn has_only_plain_marks(definition: &Definition, position: &Position, snapshot: &'a Snapshot) -> bool {
        let own = Self::of(definition, Vec::new(), position, snapshot);
        own.reason.is_none() && !own.has_handed
    }

    /// Just the changes that the transaction has yet to log.
    pub fn unlogged(readers: &[Reader], snapshot: &'a Snapshot) -> Self {
        let is_changed =
            |reader: &&Reader| capture::unlogged_rows(reader.relation) > 0 || reader.relation == reader.source.0;
        let mut pending = Self::nothing(readers.iter().filter(is_changed).cloned().collect(), snapshot);
        pending.add_unlogged();
        pending
    }

    /// Adds the changes that the transaction has yet to log.
    pub fn add_unlogged(&mut self) {
        if !std::mem::replace(&mut self.reads_unlogged, true) {
            self.readers.iter_mut().for_each(|(reader, rows)| *rows += capture::unlogged_rows(reader.relation));
        }
    }

    pub fn add_unstored(&mut self, table: Oid, delta: Rc<SortedRows>) {
        self.readers
            .iter_mut()
            .filter(|(reader, _)| reader.relation == table)
            .for_each(|(_, rows)| *rows += delta.count);
        self.unstored.insert(table, delta);
    }

    /// Whether the table reads otherwise than it is stored.
    pub fn is_unstored(&self, table: Oid) -> bool {
        self.unstored.contains_key(&table)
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
            load.fraction += changed as f64 / (rows + compression::hidden_rows(source.0)).max(changed as f64 / 2.0);
        }
        load
    }

    /// Visits the source's batches, with the given attributes of it as their columns.
    pub fn read(&self, source: SourceId, fields: &[Field], mut visit: impl FnMut(Batch)) {
        let all = self.readers.iter().enumerate();
        for (place, (reader, _)) in all.filter(|(_, (reader, rows))| reader.source == source && *rows > 0) {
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
            if let Some(batches) = &self.batches {
                let own = batches.iter().filter(|(reader, _)| *reader == place);
                own.for_each(|(_, bytes)| visit(codec::decode(bytes, &fields).or_raise()));
            } else if let Some((log, (id, view), position)) = &self.log {
                let has_handed = self.has_handed && is_root(reader, source.0);
                let logs = Vec::from_iter([reader.relation].into_iter().chain(has_handed.then_some(*view)));
                log.pending(&logs, (*id, position), self.snapshot, |place, logged| {
                    if place == 0 || logged.source() == Some(source.0) {
                        visit(codec::decode(logged.batch().bytes().unwrap_or_default(), &fields).or_raise());
                    }
                });
            }
            if self.reads_unlogged {
                capture::unlogged(reader.relation, &fields).into_iter().for_each(&mut visit);
            }
            self.unstored
                .get(&reader.relation)
                .into_iter()
                .for_each(|delta| in_batches(reader.relation, delta, &fields, &mut visit));
        }
    }
}

/// Whether it is the reader of the table itself, among those of a source with all its partitions or children.
fn is_root(reader: &Reader, source: Oid) -> bool {
    reader.relation == source && reader.source == (source, true)
}

/// Visits a delta of whole rows of the table, with these attributes as its columns.
fn in_batches(table: Oid, delta: &SortedRows, fields: &[Field], visit: &mut dyn FnMut(Batch)) {
    let attributes = Relation::open(table, Lock::AccessShare).attributes();
    let position = |field: &Field| attributes.iter().position(|attribute| attribute.number == field.attribute);
    let positions: Vec<_> = fields.iter().map(|field| position(field).expect("the plan reads the column")).collect();
    delta.blocks(|items| {
        let mut batch = BatchBuilder::new(positions.iter().map(|position| attributes[*position].ty().kind()));
        items.iter().for_each(|item| batch.push(&pick(&item.values().collect::<Values>(), &positions), item.weight));
        visit(batch.finish());
    });
}

/// How far behind a stream table is.
#[derive(Clone, Debug, Default)]
pub struct Backlog {
    /// The changed rows of each source that has any. Of a long log, this is an estimate.
    pub changes: BTreeMap<Oid, u64>,
    /// Since when it has been out of date, if that is known.
    pub since: Option<Timestamp>,
    /// A refresh would have something to do.
    pub is_due: bool,
    pub data_timestamp: Option<Timestamp>,
}

/// Looks only at its own sources, not at what those are waiting for. Takes no lock on a user's table.
pub fn backlog(definition: &Definition) -> Backlog {
    let snapshot = Snapshot::latest();
    let (Some(frontier), Some(build)) = (Frontier::find(definition.id, &snapshot), Build::find(definition.id)) else {
        return Backlog { is_due: true, ..Backlog::default() };
    };
    let (log, mut changes) = (Log::open(), BTreeMap::new());
    let estimate =
        |relation| log.estimate(relation, (definition.id, &frontier.position), &snapshot, |logged| logged.rows());
    let mut oldest = estimate(definition.view).1;
    // With no mark, an IMMEDIATE table has had all that others have written.
    let is_current = definition.is_immediate() && oldest.is_none() && !capture::has_logged();
    for reader in Reader::of(definition.id, &snapshot).iter().filter(|_| !is_current) {
        let (rows, since) = estimate(reader.relation);
        oldest = oldest.into_iter().chain(since).min();
        if rows > 0 {
            *changes.entry(reader.source.0).or_default() += rows;
        }
    }
    let has_lost_track = frontier.recompute.is_some() || build.unlogged && Frontier::has_crashed(definition.id);
    Backlog {
        changes,
        since: if has_lost_track || build.is_always_due { frontier.data_timestamp } else { oldest },
        is_due: has_lost_track || build.is_always_due || oldest.is_some(),
        data_timestamp: frontier.data_timestamp,
    }
}
