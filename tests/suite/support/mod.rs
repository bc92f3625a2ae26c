//! What the tests share: a small schema, its stream tables, and ways to order concurrent work.

pub mod archive;
pub mod backup;
pub mod bank;
mod overlap;
mod pgbench;
mod reports;

use harness::{Database, Mode, Row, Session, SqlError, Stream};
pub use overlap::{GATED, Gate, Running};
pub use pgbench::Pgbench;
pub use reports::{Metrics, health};

pub const ROWS: Stream = Stream::new("st_rows", "SELECT id, grp, v FROM public.src");
pub const TOTALS: Stream =
    Stream::new("st_totals", "SELECT grp, count(*) AS n, sum(v) AS total FROM public.src GROUP BY grp");
pub const JOINED: Stream =
    Stream::new("st_joined", "SELECT s.id, s.v, d.label FROM public.src s JOIN public.dim d ON d.grp = s.grp");
pub const RUNNING: Stream =
    Stream::new("st_running", "SELECT id, sum(v) OVER (PARTITION BY grp ORDER BY id) AS running FROM public.src");
/// One of each kind of operator.
pub const ALL: [Stream; 4] = [ROWS, TOTALS, JOINED, RUNNING];
/// Fails while a row has `v = 0`.
pub const RATIO: Stream = Stream::new("st_ratio", "SELECT id, 1000 / v AS ratio FROM public.src");
/// Reads `TOTALS`.
pub const GRAND: Stream = Stream::new("st_grand", "SELECT sum(total) AS total FROM public.st_totals");

pub const TABLES: &str = "
CREATE TABLE src (id int PRIMARY KEY, grp int, v int);
CREATE TABLE dim (grp int PRIMARY KEY, label text);";

pub const DATA: &str = "
INSERT INTO src SELECT g, g % 20, g FROM generate_series(1, 200) g;
INSERT INTO dim SELECT g, 'group ' || g FROM generate_series(0, 19) g;";

/// A scratch database with the tables `src` and `dim`.
pub fn database() -> Database {
    let db = Database::create();
    db.run(&format!("{TABLES}{DATA}"));
    db
}

/// `database()` with these DIFFERENTIAL stream tables.
pub fn database_with(streams: &[Stream]) -> Database {
    let db = database();
    db.create_all(Mode::Differential, streams);
    db
}

/// Sets up a private cluster's session like `database_with`.
pub fn furnish(db: Session, streams: &[Stream]) -> Session {
    db.run(&format!("CREATE EXTENSION pg_trickle;{TABLES}{DATA}"));
    db.create_all(Mode::Differential, streams);
    db
}

/// An insert, an update and a delete on `src`, which change every stream table above.
pub fn write(db: &Session) {
    db.run(
        "INSERT INTO src SELECT max(id) + 1, 1, 7 FROM src;
         UPDATE src SET grp = (grp + 1) % 20, v = v + 1 WHERE id = 100;
         DELETE FROM src WHERE id = (SELECT min(id) FROM src)",
    );
}

/// Asserts that the stream tables are right after a refresh, and incremental after a write.
#[track_caller]
pub fn assert_working(db: &Session, streams: &[Stream]) {
    for &stream in streams {
        db.assert_refreshes(stream);
    }
    write(db);
    for &stream in streams {
        db.assert_incremental(stream);
    }
}

/// Every relation, trigger, function and type in the database, for showing that none was left.
pub fn inventory(db: &Session) -> Vec<Row> {
    db.run(
        "SELECT relname FROM pg_class WHERE oid >= 16384 AND relpersistence <> 't'
         UNION ALL SELECT tgname FROM pg_trigger
         UNION ALL SELECT proname FROM pg_proc WHERE oid >= 16384
         UNION ALL SELECT typname FROM pg_type WHERE oid >= 16384 ORDER BY 1",
    )
}

/// Asserts that a statement is refused with a hint, and that it leaves nothing behind.
#[track_caller]
pub fn rejected(db: &Session, sql: &str) -> SqlError {
    let before = (inventory(db), db.stream_tables());
    let error = db.refused(sql);
    assert!(error.hint.is_some(), "no hint in {error}");
    assert_eq!((inventory(db), db.stream_tables()), before);
    error
}

/// A table's rows, sorted.
pub fn contents(db: &Session, stream: Stream) -> Vec<Row> {
    let mut rows = db.run(&format!("TABLE {}", stream.name));
    rows.sort();
    rows
}
