//! Reads and writes one of our tables through one of its indexes.

use crate::batch::{Row, Value};
use crate::error::{Error, SqlState};
use crate::names::INTERNAL;
use crate::pg::lock::Lock;
use crate::pg::{
    IndexScan, Key, Local, Oid, Relation, Snapshot, Test, Tuple, Writer, extension, hooks, relation, transaction,
};

/// The names of a table and of an index on it.
#[derive(Clone, Copy)]
pub struct CatalogTable(pub &'static str, pub &'static str);

pub fn oid_value(oid: Oid) -> Value<'static> {
    Value::Word((oid as i32).into())
}

/// The word of a column that is not NULL.
pub(super) fn word(value: &Value) -> i64 {
    value.word().unwrap_or_default()
}

pub(super) fn find(name: &'static str) -> Oid {
    remembered(name, extension::relation).unwrap_or_else(|| missing(name))
}

/// Looks a name up again only after some relation has changed.
pub(super) fn remembered(name: &'static str, find: fn(&str) -> Option<Oid>) -> Option<Oid> {
    static FOUND: Local<Vec<(&str, Oid)>> = Local::new(Vec::new());
    if hooks::NAMES.take().is_none_or(|changed| !changed.is_empty()) {
        FOUND.with(Vec::clear);
    }
    let known = FOUND.with(|found| found.iter().find(|(known, _)| *known == name).map(|(_, oid)| *oid));
    known.or_else(|| find(name).inspect(|oid| FOUND.with(|found| found.push((name, *oid)))))
}

fn missing(name: &str) -> ! {
    let error = Error::new(SqlState::UNDEFINED_TABLE, format!("relation {INTERNAL}.{name} does not exist"));
    error.hint("Run CREATE EXTENSION pg_trickle.").raise()
}

impl CatalogTable {
    pub fn oid(self) -> Oid {
        find(self.0)
    }

    /// The table must be locked, since `REINDEX CONCURRENTLY` gives the name to another index. A
    /// scan checks that it is an index of the table.
    pub fn index(self) -> Oid {
        remembered(self.1, |name| relation::find(INTERNAL, name)).unwrap_or_else(|| missing(self.1))
    }

    pub fn open(self, lock: Lock) -> Relation {
        Relation::open(self.oid(), lock)
    }

    /// Visits the rows whose index entries start with `key`, in the index's order.
    pub fn visit(self, table: &Relation, snapshot: &Snapshot, key: &[Value], mut visit: impl FnMut(Tuple)) {
        let mut scan = self.seek(table, snapshot, key);
        while let Some(tuple) = scan.forward() {
            visit(tuple);
        }
    }

    /// Reads the first of those.
    pub fn first<T>(self, snapshot: &Snapshot, key: &[Value], read: impl FnOnce(Tuple) -> T) -> Option<T> {
        let table = self.open(Lock::AccessShare);
        self.seek(&table, snapshot, key).forward().map(read)
    }

    fn seek<'a>(self, table: &'a Relation, snapshot: &'a Snapshot, key: &[Value]) -> IndexScan<'a> {
        let keys: Vec<Key> =
            key.iter().enumerate().map(|(column, value)| (column, Test::Equal, value.borrowed())).collect();
        let mut scan = IndexScan::new(table, self.index(), snapshot);
        scan.seek(&keys);
        scan
    }

    pub fn rows_under(self, snapshot: &Snapshot, key: &[Value]) -> Vec<Row> {
        let mut rows = Vec::new();
        self.visit(&self.open(Lock::AccessShare), snapshot, key, |tuple| rows.push(tuple.row()));
        rows
    }

    pub fn rows(self, key: &[Value]) -> Vec<Row> {
        self.rows_under(&Snapshot::latest(), key)
    }

    pub fn insert(self, row: &[Value]) {
        Writer::new(&self.open(Lock::RowExclusive), &Snapshot::latest()).insert(row);
        transaction::next_command();
    }

    /// Inserts the row, or replaces the one that has the same first `key` columns. The caller
    /// holds a lock that keeps others from doing the same. The columns that a catalog of 0.1.0 lacks are left out.
    pub fn put(self, key: usize, row: &[Value]) {
        let (table, snapshot, mut old) = (self.open(Lock::RowExclusive), Snapshot::latest(), None);
        let row = &row[..table.width()];
        self.visit(&table, &snapshot, &row[..key], |tuple| old = Some(tuple.address()));
        match old {
            Some(address) => Writer::new(&table, &snapshot).update(address, row),
            None => Writer::new(&table, &snapshot).insert(row),
        }
        transaction::next_command();
    }

    pub fn delete(self, key: &[Value]) {
        self.delete_where(key, |_| true);
    }

    /// Returns how many went.
    pub fn delete_where(self, key: &[Value], mut goes: impl FnMut(Tuple) -> bool) -> u64 {
        let (table, snapshot, mut count) = (self.open(Lock::RowExclusive), Snapshot::latest(), 0);
        let mut writer = Writer::new(&table, &snapshot);
        self.visit(&table, &snapshot, key, |tuple| {
            if goes(tuple) {
                writer.delete(tuple.address());
                count += 1;
            }
        });
        transaction::next_command();
        count
    }
}
