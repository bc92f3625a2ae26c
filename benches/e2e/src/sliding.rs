//! A "last hour" aggregate, of whose rows one in a thousand expires each round, and as many arrive.

use std::time::{Duration, Instant};

use harness::{Database, Stream};

use crate::measure::{Samples, assert_differential, session, timed, verify};
use crate::{Options, Report};

const LAST_HOUR: Stream = Stream::new(
    "last_hour",
    "SELECT kind, count(*) AS n, sum(amount) AS total FROM events WHERE at > now() - interval '1 hour' GROUP BY kind",
);

/// The rows are spread evenly over the hour, so a thousandth of them expires in this time.
const ROUND: Duration = Duration::from_millis(3600);

pub fn run(options: &Options, report: &Report) {
    report.table("A sliding filter", &["rows inside", "expired", "refresh", "full", "full/refresh"]);
    report.row(LAST_HOUR.name, || measure(options));
}

fn measure(options: &Options) -> [f64; 5] {
    let database = Database::create();
    let (db, rows) = (session(&database, options), options.rows);
    db.run(&format!(
        "CREATE TABLE events (at timestamptz NOT NULL, kind int NOT NULL, amount int);
         INSERT INTO events SELECT now() - interval '1 hour' * (1 - i::float8 / {rows}), i % 100, i % 9973 FROM generate_series(1, {rows}) i;
         CREATE INDEX ON events (at);
         CREATE MATERIALIZED VIEW plain AS {}",
        LAST_HOUR.query
    ));
    db.run("VACUUM ANALYZE");
    db.create(LAST_HOUR);
    let inside = || db.number("SELECT sum(n) FROM last_hour") as f64;
    let arriving = rows / 1000;
    let [mut expired, mut refresh, mut full] = [(); 3].map(|()| Samples::default());
    let mut next = Instant::now();
    for _ in 0..=options.rounds {
        let before = inside();
        db.run(&format!("INSERT INTO events SELECT now(), i % 100, i FROM generate_series(1, {arriving}) i"));
        std::thread::sleep(next.saturating_duration_since(Instant::now()));
        next = Instant::now() + ROUND;
        // One transaction, so that both refreshes and the check share their now().
        db.run("BEGIN");
        refresh.push(timed(&db, &LAST_HOUR.refresh_sql()));
        full.push(timed(&db, "REFRESH MATERIALIZED VIEW plain"));
        verify(&db, Stream::new(LAST_HOUR.name, "TABLE plain"));
        db.run("COMMIT");
        assert_differential(&db, LAST_HOUR);
        expired.push(before + arriving as f64 - inside());
    }
    [inside(), expired.median(), refresh.median(), full.median(), full.median() / refresh.median()]
}
