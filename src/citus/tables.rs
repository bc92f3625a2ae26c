//! What Citus's metadata says of a table.

use crate::error::{Error, SqlState};
use crate::pg::{Local, Oid, relation, session, spi, text};

static IS_LOADED: Local<bool> = Local::new(false);

/// Called once, as the library is loaded. Citus has to be the first library of all. Returns whether it is there.
pub fn detect() -> bool {
    IS_LOADED.set(!session::setting("citus.version").is_empty());
    is_loaded()
}

pub fn is_loaded() -> bool {
    IS_LOADED.get()
}

/// Where the rows of one of Citus's tables are.
#[derive(Clone, Debug, PartialEq)]
pub enum Distribution {
    /// Tables of one `group` keep the rows with equal values of their columns on the same node.
    Hashed { group: i64, column: String },
    /// Every node has them all.
    Reference,
    /// In a way that parts are not made for, in words.
    Other(&'static str),
}

/// Whether the table's rows are in shards, and not in the table itself. A new partition's are about to be.
pub fn has_shards(table: Oid) -> bool {
    let query =
        format!("SELECT FROM pg_dist_partition WHERE logicalrelid IN ({table}::regclass, pg_partition_root({table}))");
    is_installed() && !spi::select(&query).is_empty()
}

fn is_installed() -> bool {
    is_loaded() && relation::find("pg_catalog", "pg_dist_partition").is_some()
}

/// `None` for an ordinary table.
pub fn distribution(table: Oid) -> Option<Distribution> {
    let query = format!(
        "SELECT partmethod::text || repmodel::text, colocationid::int8, column_to_column_name(logicalrelid, partkey), EXISTS (
             SELECT FROM pg_class c JOIN pg_am a ON a.oid = relam WHERE amname <> 'heap'
             AND (c.oid = logicalrelid OR c.oid IN (SELECT relid FROM pg_partition_tree(logicalrelid))))
         FROM pg_dist_partition WHERE logicalrelid = {table}"
    );
    let row = is_installed().then(|| spi::select(&query).pop())??;
    Some(match (text::of(&row[0]).as_deref(), row[1].word(), text::of(&row[2])) {
        _ if row[3] == true.into() => Distribution::Other("is not stored as a heap"),
        (Some("hs"), Some(group), Some(column)) => Distribution::Hashed { group, column },
        (Some("hc"), ..) => Distribution::Other("has several copies of each shard"),
        (Some("nt"), ..) => Distribution::Reference,
        _ => Distribution::Other("is not distributed by the hash of a column"),
    })
}

/// Each with its `name` as SQL. Citus's own function leaves out the schema `public`.
const SHARDS: &str = "pg_dist_shard, LATERAL (
    SELECT format('%s.%I', relnamespace::regnamespace, parts[cardinality(parts)])
    FROM pg_class, parse_ident(shard_name(logicalrelid, shardid)) parts WHERE oid = logicalrelid) named (name)";

/// One shard of a table that is distributed by hash.
pub struct Shard {
    pub id: i64,
    pub relation: Oid,
    /// The least and the greatest hash that it holds.
    pub hashes: [i64; 2],
}

impl Shard {
    /// Fails unless the relation is one.
    pub fn of(relation: Oid) -> Self {
        let find = || {
            let id: i64 = relation::names(relation).filter(|_| is_installed())?.1.rsplit_once('_')?.1.parse().ok()?;
            let row = spi::select(&format!(
                "SELECT shardminvalue::int8, shardmaxvalue::int8 FROM {SHARDS} WHERE shardid = {id} AND to_regclass(name) = {relation}"
            ))
            .pop()?;
            Some(Self { id, relation, hashes: [row[0].word()?, row[1].word()?] })
        };
        find().unwrap_or_else(|| {
            Error::new(SqlState::WRONG_OBJECT_TYPE, "a part of a stream table was asked of a table that is no shard")
                .hint("Every node needs pg_trickle in shared_preload_libraries, after citus, and Citus's metadata.")
                .raise()
        })
    }

    /// The name of the table's shard that is co-located with this one, or of its copy if it is a reference table.
    pub fn neighbour(&self, table: &str) -> String {
        let [least, greatest] = self.hashes;
        let rows = spi::select(&format!(
            "SELECT name FROM {SHARDS} WHERE logicalrelid = {}::regclass
             AND (shardminvalue IS NULL OR (shardminvalue, shardmaxvalue) = ('{least}', '{greatest}'))",
            text::literal(table)
        ));
        rows.first().and_then(|row| text::of(&row[0])).unwrap_or_else(|| {
            Error::new(SqlState::WRONG_STATE, format!("{table} has no shard beside shard {}", self.id)).raise()
        })
    }
}
