//! What is particular to TimescaleDB.
//!
//! A hypertable is a source with children, its chunks, and is captured as any other is. But chunks come and go with
//! no statement (`lifecycle/chunks.rs`), and one that is compressed keeps its rows in another table, where only TimescaleDB's
//! planner finds them (`compression.rs`).

pub mod compression;

use crate::dvm::kernel::calendar::{DAY, UNIX_EPOCH};
use crate::error::{Error, SqlState};
use crate::pg::lock::Lock;
use crate::pg::{Oid, Relation, Snapshot, extension, lookup, object_access, oids, relation, session, spi, text};
use std::ffi::CStr;

pub const EXTENSION: &CStr = c"timescaledb";
const CATALOG: &str = "_timescaledb_catalog";
/// While this setting is on, TimescaleDB does nothing, and a compressed chunk looks empty.
const RESTORING: &str = "timescaledb.restoring";

/// Where the extension is not installed, any role can give a table the name of one of its catalog's.
fn catalog_table(name: &str) -> Option<Oid> {
    relation::find(CATALOG, name).filter(|table| extension::is_relation_of(EXTENSION, *table))
}

fn is_installed() -> bool {
    catalog_table("hypertable").is_some()
}

/// Whether its catalog has the columns that we read, as that of version 2.29 does.
fn is_recognised() -> bool {
    let has = |(table, column): (&str, &str)| {
        let columns = catalog_table(table).map(|table| Relation::open(table, Lock::AccessShare).attributes());
        columns.is_some_and(|columns| columns.iter().any(|known| known.name == column))
    };
    [("chunk", "relid"), ("dimension_slice", "chunk_id"), ("compression_settings", "compress_relid")]
        .into_iter()
        .all(has)
}

pub fn is_hypertable(table: Oid) -> bool {
    is_installed()
        && relation::names(table).is_some_and(|(schema, name)| {
            let [schema, name] = [schema, name].map(|name| text::literal(&name));
            let query =
                format!("SELECT FROM {CATALOG}.hypertable WHERE schema_name = {schema} AND table_name = {name}");
            !spi::select(&query).is_empty()
        })
}

/// It is one as soon as it inherits, which is before TimescaleDB's catalog says so.
pub fn is_chunk(table: Oid) -> bool {
    is_installed() && relation::ancestors(table).into_iter().any(is_hypertable)
}

/// Whether the database is between `timescaledb_pre_restore()` and `timescaledb_post_restore()`.
pub fn is_being_restored() -> bool {
    !spi::select(&format!(
        "SELECT FROM pg_db_role_setting JOIN pg_database d ON d.oid = setdatabase
         WHERE datname = current_database() AND setrole = 0 AND '{RESTORING}=on' = ANY(setconfig)"
    ))
    .is_empty()
}

/// A statement that was planned during a restore would stay wrong after it.
fn check_not_restoring(table: Oid) {
    if session::setting(RESTORING) == "on" && is_hypertable(table) {
        let message = format!("cannot read hypertable {} while {RESTORING} is on", relation::name(table));
        Error::new(SqlState::WRONG_STATE, message)
            .hint("Run timescaledb_post_restore(), or start a new session.")
            .raise();
    }
}

/// For a background process. One that began during a restore has the setting for as long as it lives.
pub fn as_after_restore<T>(work: impl FnOnce() -> T) -> T {
    session::with_settings(object_access::is_installed().then_some((RESTORING, "off")), work)
}

/// A table that a query names, for a message, if TimescaleDB can change its rows unseen.
pub fn describe_uncapturable(table: Oid) -> Option<String> {
    let (schema, name) = (relation::names(table).filter(|_| is_installed())?.0, relation::name(table));
    if is_hypertable(table) {
        let why = match relation::kind(table) {
            relation::kinds::PARTITIONED_TABLE => "which has declarative partitions",
            _ if !is_recognised() => "under this version of TimescaleDB",
            _ if !object_access::is_installed() => "unless pg_trickle is in shared_preload_libraries",
            _ => return None,
        };
        Some(format!("the hypertable {name}, {why}"))
    } else if is_chunk(table) {
        Some(format!("the chunk {name}, other than through its hypertable"))
    } else {
        let is_internal = schema.starts_with("_timescaledb_") || compression::chunk_stored_in(table).is_some();
        is_internal.then(|| format!("TimescaleDB's table {name}"))
    }
}

/// A refresh writes to the table itself, where no query of a hypertable looks.
pub fn check_stream_table(table: Oid) {
    if is_hypertable(table) {
        let message = format!("stream table {} cannot be a hypertable", relation::name(table));
        Error::new(SqlState::WRONG_OBJECT_TYPE, message).hint("Drop it, and create it again.").raise();
    }
}

/// Whether the function is one of its `time_bucket`s.
pub fn is_time_bucket(function: Oid) -> bool {
    lookup::function_name(function) == "time_bucket" && extension::is_function_of(EXTENSION, function)
}

/// If the table is a chunk for a range of this column: the word that all its values are below. The statement may
/// already have deleted that from the catalog.
pub fn chunk_end(table: Oid, column: &str) -> Option<i64> {
    let query = format!(
        "SELECT range_end, column_type::oid FROM {CATALOG}.chunk c
         JOIN {CATALOG}.dimension_slice ON chunk_id = c.id JOIN {CATALOG}.dimension d ON d.id = dimension_id
         WHERE relid = {table}::regclass AND column_name = {} AND num_slices IS NULL AND partitioning_func IS NULL",
        text::literal(column)
    );
    let snapshot = is_recognised().then(Snapshot::before_statement)??;
    let row = snapshot.activate(|| spi::select_under_active_snapshot(&query)).pop()?;
    let end = row[0].word().filter(|end| *end < i64::MAX)?;
    // Its times are microseconds since 1970, even for a date.
    match row[1].word()? as Oid {
        oids::TIMESTAMP | oids::TIMESTAMPTZ => end.checked_sub(UNIX_EPOCH),
        oids::DATE => Some((end.checked_sub(UNIX_EPOCH + 1)?).div_euclid(DAY) + 1),
        oids::INT4 => i32::try_from(end).is_ok().then_some(end),
        oids::INT8 => Some(end),
        _ => None,
    }
}
