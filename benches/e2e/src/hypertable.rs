//! An hourly rollup over a hypertable, as a stream table and as a continuous aggregate.
//!
//! Each has a hypertable of its own with the same rows, so that its cost to writers shows too.

use harness::{Database, Session, Stream};

use crate::measure::{Samples, assert_differential, session, timed, verify};
use crate::{Options, Report};

const DEVICES: u64 = 100;
const DAYS: u64 = 30;
const CHANGED_ROWS: u64 = 1000;
const START: &str = "timestamptz '2024-01-01 00:00+00'";

/// The first has no rollup, and the others one each.
const TABLES: [&str; 3] = ["plain", "streamed", "continuous"];
const REFRESH: &str = "CALL refresh_continuous_aggregate('continuous_hourly', NULL, NULL)";

/// A statement on a table, in a round.
type Write<'a> = &'a dyn Fn(&str, u64) -> String;

fn rollup(table: &str) -> String {
    format!(
        "SELECT time_bucket('1 hour', at) AS hour, device, count(*) AS n, avg(v) AS mean, max(v) AS most
         FROM {table} GROUP BY 1, 2"
    )
}

pub fn run(options: &Options, report: &Report) {
    let database = Database::create();
    let (db, rows) = (session(&database, options), options.rows);
    // The readings are numbered in the order of their times.
    let time = |number: &str| format!("{START} + ({number}) * interval '{DAYS} days' / {rows}");
    let insert = |table: &str, first: u64, count: u64| {
        let (at, last) = (time("n"), first + count - 1);
        format!("INSERT INTO {table} SELECT {at}, n % {DEVICES}, n % 9973 FROM generate_series({first}, {last}) n")
    };
    db.run("CREATE EXTENSION timescaledb");
    for table in TABLES {
        db.run(&format!(
            "CREATE TABLE {table} (at timestamptz NOT NULL, device int NOT NULL, v int);
             SELECT create_hypertable('{table}', by_range('at', interval '1 day'));
             ALTER TABLE {table} SET (timescaledb.compress, timescaledb.compress_segmentby = 'device');
             CREATE INDEX ON {table} (device, at); {}",
            insert(table, 0, rows)
        ));
    }
    db.run("VACUUM ANALYZE");
    let query = rollup("streamed");
    let hourly = Stream::new("hourly", &query);
    db.create(hourly);
    db.run(&format!(
        "CREATE MATERIALIZED VIEW continuous_hourly WITH (timescaledb.continuous) AS {}",
        rollup("continuous")
    ));

    let append = |table: &str, round| insert(table, rows + round * CHANGED_ROWS, CHANGED_ROWS);
    let correct = |table: &str, round: u64| {
        let [from, to] = [round, round + 1].map(|round| time(&(round * CHANGED_ROWS).to_string()));
        format!("UPDATE {table} SET v = v + 1 WHERE at >= {from} AND at < {to}")
    };
    let late = |table: &str, round| {
        let at = time(&format!("n * {}", rows / CHANGED_ROWS));
        format!("INSERT INTO {table} SELECT {at}, n % {DEVICES}, {round} FROM generate_series(0, {CHANGED_ROWS} - 1) n")
    };
    report.table(
        "An hourly rollup over a hypertable",
        &["plain write", "write, stream", "write, cagg", "refresh", "refresh, cagg", "cagg/refresh"],
    );
    let row = |label, write: Write| report.row(label, || measure(&db, options, hourly, write));
    row("new rows", &append);
    row("corrections, adjacent", &correct);
    row("late rows, scattered", &late);
    for table in TABLES {
        db.run(&format!("SELECT compress_chunk(c) FROM show_chunks('{table}') c"));
    }
    row("compressed: corrections", &correct);
    row("compressed: late rows", &late);
}

fn measure(db: &Session, options: &Options, hourly: Stream, write: Write) -> [f64; 6] {
    let mut samples = [(); 5].map(|()| Samples::default());
    for round in 0..=options.rounds {
        let writes = TABLES.map(|table| write(table, round.into()));
        let statements = writes.into_iter().chain([hourly.refresh_sql(), REFRESH.into()]);
        statements.zip(&mut samples).for_each(|(statement, samples)| samples.push(timed(db, &statement)));
        assert_differential(db, hourly);
    }
    verify(db, hourly);
    verify(db, Stream::new("continuous_hourly", hourly.query));
    let [plain, streamed, continuous, refresh, of_aggregate] = samples.map(|samples| samples.median());
    [plain, streamed, continuous, refresh, of_aggregate, of_aggregate / refresh]
}
