//! The change log: one table for all sources, with a row for each batch.

use crate::batch::Value;
use crate::catalog::{CatalogTable, Position, oid_value};
use crate::pg::lock::Lock;
use crate::pg::{
    self, Direction, IndexScan, Oid, Relation, Snapshot, Test, Timestamp, Tuple, Writer, text, transaction,
};

pub(super) const CHANGES: CatalogTable = CatalogTable("changes", "changes_pkey");

/// The position of the ids of the stream tables to which the writer has itself applied a batch.
const APPLIED: usize = 8;

const SOURCE: usize = 9;
/// What a row takes besides its batch: its header, its other columns, and its entry in the index.
const ROW_OVERHEAD: u64 = 120;
/// A report reads so many rows of one log, and estimates the rest.
const SAMPLE_ROWS: u64 = 2000;

/// What is logged: a batch, or else a mark.
#[derive(Default)]
pub struct Content<'a> {
    pub rows: usize,
    pub batch: Option<&'a [u8]>,
    pub reason: Option<&'a str>,
    /// The stream tables that are to pass it over.
    pub applied: &'a [i64],
    /// In a stream table's own log: the source whose changes the batch holds.
    pub source: Option<Oid>,
}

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

    /// The room that it takes on disk.
    pub fn bytes(self) -> u64 {
        self.word(5) as u64 + ROW_OVERHEAD
    }

    pub fn source(self) -> Option<Oid> {
        (self.0.width() > SOURCE).then(|| self.0.get(SOURCE).word())?.map(|oid| oid as Oid)
    }

    fn key(self) -> [i64; 2] {
        [self.word(1), self.word(2)]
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

/// The tests of a transaction's id that find all rows after a position. Starting from the oldest running
/// transaction would degrade behind a long one, so one range takes in only the latest few, which saves a search for each.
fn ranges(position: &Position) -> Vec<(Test, i64)> {
    const RECENT: i64 = 16;
    let earlier = || position.running.iter().chain([&position.refresher.0]).copied();
    let recent = position.running.iter().copied().filter(|xid| *xid >= position.xmax - RECENT);
    let start = recent.clone().min().filter(|_| recent.count() > 1).unwrap_or(position.xmax);
    earlier().filter(|xid| *xid < start).map(|xid| (Test::Equal, xid)).chain([(Test::AtLeast, start)]).collect()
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

    pub(super) fn append(relation: Oid, sequence: i64, Content { rows, batch, reason, applied, source }: Content) {
        let applied = Vec::from_iter(applied.iter().flat_map(|id| id.to_le_bytes()));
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
            source.map_or(Value::Null, oid_value),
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
        let tests = ranges(position);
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

    /// The sum of `amount` over the rows of a relation that a stream table has yet to see, and when the first was
    /// logged. However many there are, it reads only the first of them, and estimates the rest from the last one's key.
    pub fn estimate(
        &self,
        relation: Oid,
        reader: (i64, &Position),
        snapshot: &Snapshot,
        amount: fn(Logged) -> u64,
    ) -> (u64, Option<Timestamp>) {
        let (mut scan, mut sum, mut oldest) = (IndexScan::new(&self.table, self.index, snapshot), 0, None::<Timestamp>);
        let of_relation = (0, Test::Equal, oid_value(relation));
        for (test, xid) in ranges(reader.1) {
            let keys = [of_relation.clone(), (1, test, xid.into())];
            let (mut part, mut count, mut first, mut reached) = (0, 0, None, [0; 2]);
            scan.seek(&keys);
            while let Some(logged) = scan.forward().map(Logged).filter(|_| count < SAMPLE_ROWS) {
                (count, reached) = (count + 1, logged.key());
                first.get_or_insert(reached);
                if logged.is_pending(reader) {
                    part += amount(logged);
                    oldest = oldest.into_iter().chain([logged.logged_at()]).min();
                }
            }
            if let Some(first) = first.filter(|_| count == SAMPLE_ROWS) {
                scan.seek(&keys);
                let last = scan.step(Direction::Backward).map_or(reached, |tuple| Logged(tuple).key());
                // By the transactions' ids, or within a single one by its sequence.
                let along = usize::from(first[0] == reached[0]);
                part = (part as f64
                    * ((last[along] - first[along] + 1) as f64 / (reached[along] - first[along] + 1) as f64).max(1.0))
                    as u64;
            }
            sum += part;
        }
        (sum, oldest)
    }

    /// Like `size`, in the same way.
    pub fn estimated_size(&self, relation: Oid, snapshot: &Snapshot) -> u64 {
        self.estimate(relation, (0, &Position::default()), snapshot, |logged| logged.bytes()).0
    }

    /// The transaction of each row that is kept for a relation.
    pub fn writers(&self, relation: Oid, snapshot: &Snapshot) -> Vec<i64> {
        let mut xids = Vec::new();
        CHANGES.visit(&self.table, snapshot, &[oid_value(relation)], |tuple| xids.push(Logged(tuple).word(1)));
        xids
    }

    /// The room that a relation's rows take.
    pub fn size(&self, relation: Oid, snapshot: &Snapshot) -> u64 {
        let mut bytes = 0;
        CHANGES.visit(&self.table, snapshot, &[oid_value(relation)], |tuple| bytes += Logged(tuple).bytes());
        bytes
    }
}
