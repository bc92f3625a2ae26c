//! Large documents in a partitioned table, and the DDL that such a table meets while it is being written.

use fastrand::Rng;
use harness::{Session, SqlError, Stream, literal};

pub const TABLES: &str = "
    CREATE TABLE document (id int PRIMARY KEY, version int, title varchar(20), body text) PARTITION BY RANGE (id);
    CREATE TABLE document_old PARTITION OF document FOR VALUES FROM (0) TO (10);
    CREATE TABLE document_new PARTITION OF document FOR VALUES FROM (10) TO (20)";

/// Each with its schedule and its mode.
pub const STREAMS: [(Stream, &str); 3] = [
    (Stream::new("copies", "SELECT id, version, body FROM document"), "'0s', 'DIFFERENTIAL'"),
    (
        Stream::new("sizes", "SELECT title, count(*) AS n, sum(length(body)) AS size FROM document GROUP BY 1"),
        "NULL, 'IMMEDIATE'",
    ),
    (Stream::new("latest", "SELECT title, max(version) AS version FROM document GROUP BY 1"), "NULL, 'IMMEDIATE'"),
];

/// It names the old partition, which may be detached. A body has up to half a megabyte.
pub fn write(db: &Session, rng: &mut Rng) -> Result<(), SqlError> {
    let id = rng.u32(..20);
    let table = if id < 10 { "document_old" } else { "document" };
    let statement = match rng.u32(..5) {
        0 => format!("DELETE FROM {table} WHERE id = {id}"),
        _ => format!(
            "INSERT INTO {table} AS d VALUES ({id}, 0, 'title {}', repeat(md5('{id}'), {})) ON CONFLICT (id) DO UPDATE SET version = d.version + 1",
            id % 3,
            1 << rng.u32(..15)
        ),
    };
    db.try_run(&statement).map(drop)
}

/// Runs one change of the schema, as a migration or a maintenance job would.
pub fn migrate(db: &Session, rng: &mut Rng) {
    let pick = |rng: &mut Rng, choices: [&'static str; 2]| choices[rng.usize(..2)];
    let is_attached = db.count("pg_inherits WHERE inhrelid = 'document_old'::regclass") > 0;
    db.run(&match rng.u32(..7) {
        _ if !is_attached => "ALTER TABLE document ATTACH PARTITION document_old FOR VALUES FROM (0) TO (10)".into(),
        0 => format!("ALTER TABLE document DETACH PARTITION document_old {}", pick(rng, ["", "CONCURRENTLY"])),
        1 => "TRUNCATE document_old".into(),
        2 => format!("ALTER TABLE document ALTER title TYPE {}", pick(rng, ["text", "varchar(20)"])),
        3 => format!("ALTER TABLE document ALTER version TYPE {}", pick(rng, ["int", "bigint"])),
        4 => "VACUUM FULL document_new".into(),
        5 => format!("SELECT pgtrickle.repair_stream_table('{}')", STREAMS[rng.usize(..STREAMS.len())].0.name),
        _ => {
            let (Stream { name, query }, options) = STREAMS[rng.usize(..STREAMS.len())];
            let same =
                literal(&query.replace(
                    "FROM document",
                    pick(rng, ["FROM document WHERE id >= 0", "FROM document WHERE id < 20"]),
                ));
            format!("CALL pgtrickle.create_or_replace_stream_table_concurrently('{name}', {same}, {options})")
        }
    });
}

/// Asserts that each stream table equals its query under one snapshot: read fresh, unless it is IMMEDIATE.
pub fn audit(db: &Session) {
    for (stream, options) in STREAMS {
        let is_fresh = !options.contains("IMMEDIATE");
        db.run(&format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL pg_trickle.fresh_reads = {is_fresh}"
        ));
        db.assert_current(stream);
        db.run("COMMIT");
    }
}
