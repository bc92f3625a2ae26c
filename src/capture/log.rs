//! The change log: one table for all sources, with a row for each batch.

use crate::batch::Value;
use crate::catalog::{CatalogTable, Position, oid_value};
use crate::pg::lock::Lock;
use crate::pg::{self, IndexScan, Oid, Relation, Snapshot, Test, Timestamp, Tuple, Writer, text, transaction};

pub(super) const CHANGES: CatalogTable = CatalogTable("changes", "changes_pkey");

/// The position of the ids of the stream tables to which the writer has itself applied a batch.
const APPLIED: usize = 8;

/// A row of the log.
#[derive(Clone, Copy)]
pub struct Logged<'a>(pub(super) Tuple<'a>);

impl<'a> Logged<'a> {
    fn word(self, column: usize) -> i64 {
        self.0.get(column).word().unwrap_or_default()
    }

    /// Whether the stream table with this id and frontier has yet to see it.
    pub fn is_pending(self, (id, position): (i64, &Position)) -> bool {
        // The column is missing until the extension is updated from 0.1.0.
        let applied = || if self.0.width() > APPLIED { self.0.get(APPLIED) } else { Value::Null };
        position.precedes(self.word(1), self.word(2))
            && !applied().bytes().is_some_and(|ids| ids.as_chunks().0.contains(&id.to_le_bytes()))
    }

    pub fn logged_at(self) -> Timestamp {
        self.word(3)
    }

    /// An update counts twice.
    pub fn rows(self) -> u64 {
        self.word(4) as u64
    }

    pub fn bytes(self) -> u64 {
        self.word(5) as u64
    }

    /// Why readers have to recompute.
    pub fn reason(self) -> Option<String> {
        text::of(&self.0.get(6))
    }

    /// NULL in a mark.
    pub fn batch(self) -> Value<'a> {
        self.0.get(7)
    }
}

/// The change log, opened for reading.
pub struct Log {
    table: Relation,
    index: Oid,
}

impl Log {
    pub fn open() -> Self {
        Self { table: CHANGES.open(Lock::AccessShare), index: CHANGES.index() }
    }

    pub(super) fn append(
        relation: Oid,
        sequence: i64,
        rows: usize,
        reason: Option<&str>,
        batch: Option<(&[u8], &[i64])>,
    ) {
        let applied = Vec::from_iter(batch.iter().flat_map(|(_, ids)| *ids).flat_map(|id| id.to_le_bytes()));
        let batch = batch.map(|(bytes, _)| bytes);
        let (table, snapshot) = (CHANGES.open(Lock::RowExclusive), Snapshot::latest());
        let row = [
            oid_value(relation),
            transaction::xid().into(),
            sequence.into(),
            pg::now().into(),
            (rows as i64).into(),
            (batch.map_or(0, <[u8]>::len) as i64).into(),
            reason.map_or(Value::Null, text::value),
            batch.map_or(Value::Null, Value::from),
            if applied.is_empty() { Value::Null } else { applied.into() },
        ];
        // At commit no snapshot is active, and TOAST wants one.
        snapshot.activate(|| Writer::new(&table, &snapshot).insert(&row[..table.width()]));
    }

    /// Visits the rows of each relation that `snapshot` sees and the stream table has not, along with
    /// the relation's place in the list.
    pub fn pending(
        &self,
        relations: &[Oid],
        (id, position): (i64, &Position),
        snapshot: &Snapshot,
        mut visit: impl FnMut(usize, Logged),
    ) {
        let mut scan = IndexScan::new(&self.table, self.index, snapshot);
        // Starting from the oldest running transaction would degrade behind a long one.
        let earlier = position.running.iter().chain([&position.refresher.0]).filter(|xid| **xid < position.xmax);
        let tests: Vec<_> = earlier.map(|xid| (Test::Equal, *xid)).chain([(Test::AtLeast, position.xmax)]).collect();
        for (place, relation) in relations.iter().enumerate() {
            for (test, xid) in &tests {
                scan.seek(&[(0, Test::Equal, oid_value(*relation)), (1, *test, (*xid).into())]);
                while let Some(tuple) = scan.forward() {
                    if Logged(tuple).is_pending((id, position)) {
                        visit(place, Logged(tuple));
                    }
                }
            }
        }
    }

    /// The transaction of each row that is kept for a relation.
    pub fn writers(&self, relation: Oid, snapshot: &Snapshot) -> Vec<i64> {
        let mut xids = Vec::new();
        CHANGES.visit(&self.table, snapshot, &[oid_value(relation)], |tuple| xids.push(Logged(tuple).word(1)));
        xids
    }

    /// The bytes of the batches that are kept for a relation.
    pub fn size(&self, relation: Oid, snapshot: &Snapshot) -> u64 {
        let mut bytes = 0;
        CHANGES.visit(&self.table, snapshot, &[oid_value(relation)], |tuple| bytes += Logged(tuple).bytes());
        bytes
    }
}
