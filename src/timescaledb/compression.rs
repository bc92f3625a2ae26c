//! Compressed chunks.
//!
//! Compressing moves rows between a chunk and a second table, and fires no trigger, so it is no change to us. Before a
//! write, TimescaleDB moves the rows that it affects back, and the chunk's triggers then see it. Its shortcuts past
//! that, to delete whole batches and to insert compressed, are off for a hypertable that has a row trigger.

use super::{CATALOG, check_not_restoring, is_chunk, is_hypertable, is_recognised};
use crate::batch::Row;
use crate::dvm::types::{Family, Type};
use crate::error::{Error, Result, SqlState};
use crate::names::list;
use crate::pg::lock::Lock;
use crate::pg::relation::Attribute;
use crate::pg::{Local, Oid, Relation, Snapshot, object_access, spi, substitute, text};
use std::collections::BTreeMap;

/// Bits of a chunk's status. One that is partial has rows in both of its tables.
const COMPRESSED: i32 = 1;
const PARTIAL: i32 = 8;

/// Whether the table may have rows that a scan of its own pages does not find.
pub fn hides_rows(table: Oid) -> bool {
    let query = format!("SELECT FROM {CATALOG}.chunk WHERE relid = {table}::regclass AND status & {COMPRESSED} <> 0");
    if is_recognised() { !spi::select(&query).is_empty() } else { is_chunk(table) }
}

/// Compression keeps one of the values that are equal, such as `24 hours` and `1 day`, in a column that it segments by
/// or makes a dictionary of. If that can happen to one of these columns: a query of the table and of something that
/// changes whenever one of its chunks is compressed.
pub fn respelling(table: Oid, columns: &[Attribute]) -> Option<String> {
    let has_dictionary = |ty: &Type| !matches!(ty.family, Family::Numeric | Family::Float4 | Family::Float8);
    let columns =
        Vec::from_iter(columns.iter().filter(|column| !column.ty().equal_is_identical && column.ty().hashable));
    (!columns.is_empty() && is_hypertable(table) && is_recognised()).then(|| {
        format!(
            "SELECT inhparent, c.xmin::text FROM {CATALOG}.chunk c JOIN pg_inherits ON inhrelid = relid
             WHERE inhparent = {table} AND (status <> 0 OR pg_relation_filenode(relid) <> inhrelid) AND ({} OR EXISTS (
                 SELECT FROM {CATALOG}.compression_settings WHERE relid IN (inhrelid, inhparent) AND segmentby && ARRAY[{}]))
             ORDER BY age(c.xmin) LIMIT 1",
            columns.iter().any(|column| has_dictionary(&column.ty())),
            list(columns.iter().map(|column| text::literal(&column.name))),
        )
    })
}

/// About how many rows the table's chunks have in their second tables.
pub fn hidden_rows(table: Oid) -> f64 {
    let query = || {
        format!(
            "SELECT sum(numrows_pre_compression)::int8 FROM {CATALOG}.compression_chunk_size
             JOIN {CATALOG}.chunk c ON c.id = chunk_id JOIN pg_inherits ON inhrelid = relid WHERE inhparent = {table}"
        )
    };
    let may_have_any = object_access::is_installed() && Relation::open(table, Lock::AccessShare).may_have_children();
    if may_have_any && is_recognised() { spi::select(&query())[0][0].word().unwrap_or(0) as f64 } else { 0.0 }
}

/// The chunk whose compressed rows the table holds.
pub fn chunk_stored_in(table: Oid) -> Option<Oid> {
    let query =
        format!("SELECT relid::oid FROM {CATALOG}.compression_settings WHERE compress_relid = {table}::regclass");
    is_recognised().then(|| spi::oids(&query).pop())?
}

/// Where the rows of a compressed chunk are.
#[derive(Clone, Copy, PartialEq)]
struct Placement {
    second_table: i64,
    is_partial: bool,
    /// Changes whenever the chunk's status does.
    version: i64,
}

/// By chunk.
type Placements = BTreeMap<i64, Placement>;

/// Those that this backend's prepared statements are known to have been planned by.
static PLANNED: Local<Placements> = Local::new(Placements::new());

fn placements(tables: &[Oid], snapshot: &Snapshot) -> Placements {
    let parents =
        Vec::from_iter(tables.iter().filter(|table| Relation::open(**table, Lock::AccessShare).may_have_children()));
    if parents.is_empty() || !is_recognised() {
        return Placements::new();
    }
    let query = format!(
        "SELECT inhrelid, compress_relid::oid, status & {PARTIAL}, c.xmin::text::int8
         FROM {CATALOG}.chunk c JOIN {CATALOG}.compression_settings USING (relid) JOIN pg_inherits ON inhrelid = relid
         WHERE inhparent IN ({}) AND compress_relid IS NOT NULL",
        list(parents)
    );
    let placement = |row: &Row| {
        let [chunk, second_table, partial, version] = [0, 1, 2, 3].map(|column| row[column].word().unwrap_or(0));
        (chunk, Placement { second_table, is_partial: partial != 0, version })
    };
    snapshot.activate(|| spi::select_under_active_snapshot(&query)).iter().map(placement).collect()
}

/// Makes sure that queries of some tables find the rows that a snapshot sees.
///
/// TimescaleDB plans a query by where each chunk's rows are just then, whatever the snapshot. It can move them under
/// locks that do not conflict with a reader's, and a chunk that is newer than the snapshot is not locked at all.
pub struct Watch<'a> {
    tables: Vec<Oid>,
    snapshot: &'a Snapshot,
    seen: Placements,
}

impl<'a> Watch<'a> {
    /// The tables are locked, and the queries are yet to run.
    pub fn begin(tables: impl Iterator<Item = Oid>, snapshot: &'a Snapshot) -> Self {
        let tables = if object_access::is_installed() { tables.collect() } else { Vec::new() };
        tables.iter().copied().for_each(check_not_restoring);
        let seen = placements(&tables, snapshot);
        // The snapshot can see a move that has yet to invalidate the plans.
        let is_planned = |planned: &mut Placements| seen.iter().all(|(chunk, now)| planned.get(chunk) == Some(now));
        if !PLANNED.with(is_planned) {
            substitute::discard_plans();
            PLANNED.with(|planned| planned.extend(&seen));
        }
        Self { tables, snapshot, seen }
    }

    /// Fails if the queries may have missed rows, or found some twice.
    pub fn end(self) -> Result<()> {
        let latest = (!self.tables.is_empty()).then(Snapshot::latest);
        let Some(latest) = latest.filter(|latest| !self.snapshot.horizon().includes(&latest.horizon())) else {
            return Ok(());
        };
        let now = placements(&self.tables, &latest);
        // A chunk that was not partial has all its old rows in the second table still.
        let has_stayed = |(chunk, seen): (_, &Placement)| {
            now.get(chunk).is_some_and(|now| now == seen || !seen.is_partial && now.second_table == seen.second_table)
        };
        if self.seen.len() == now.len() && self.seen.iter().all(has_stayed) {
            return Ok(());
        }
        let message = "could not serialize access to a hypertable due to concurrent compression";
        Err(Error::new(SqlState::SERIALIZATION_FAILURE, message).hint("The transaction might succeed if retried."))
    }
}
