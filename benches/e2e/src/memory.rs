//! A backend's peak private memory while it captures a bulk insert, and while it applies it.
//!
//! The server queues an event for each row that fires an AFTER trigger, which capture avoids. An insert
//! that fires an empty trigger shows what that saves.

use std::time::Duration;

use harness::{Database, Session, Stream, anonymous_memory};

use crate::measure::{assert_differential, session, verify};
use crate::{Options, Report};

const TABLE: &str = "CREATE TABLE facts (id bigint PRIMARY KEY, grp int NOT NULL, amount int)";
const EMPTY_TRIGGER: &str = "
CREATE FUNCTION idle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
CREATE TRIGGER idle AFTER INSERT ON facts FOR EACH ROW EXECUTE FUNCTION idle()";

const STREAMS: [Stream; 4] = [
    Stream::new("few_groups", "SELECT grp, sum(amount) AS total, count(*) AS n FROM facts GROUP BY grp"),
    Stream::new("many_groups", "SELECT id / 2 AS pair, sum(amount) AS total FROM facts GROUP BY 1"),
    Stream::new("every_row", "SELECT id, amount FROM facts"),
    Stream::new("one_partition", "SELECT id, sum(amount) OVER (ORDER BY id) AS running FROM facts"),
];

pub fn run(options: &Options, report: &Report) {
    let rows = options.rows * 10;
    let insert =
        format!("INSERT INTO facts SELECT i, i % 100, i % 9973 FROM (SELECT generate_series(1, {rows}) AS i) s");
    let title = format!("Peak anonymous memory in MB, {rows} rows inserted");
    report.table(&title, &["work_mem", "insert", "refresh"]);
    let prepare = |sql: &str| {
        let db = Database::create();
        db.run(&format!("{TABLE}; {sql}"));
        let work_mem = session(&db, options).number("SELECT pg_size_bytes(current_setting('work_mem'))");
        let inserting = peak(session(&db, options), &insert);
        (db, megabytes(work_mem as u64), inserting)
    };
    report.row("an empty trigger", || {
        let (_, work_mem, inserting) = prepare(EMPTY_TRIGGER);
        [work_mem, inserting, f64::NAN]
    });
    for stream in STREAMS {
        report.row(stream.name, || {
            let (db, work_mem, inserting) = prepare(&stream.create_sql(harness::Mode::Differential));
            let refreshing = peak(session(&db, options), &stream.refresh_sql());
            assert_differential(&db, stream);
            verify(&session(&db, options), stream);
            [work_mem, inserting, refreshing]
        });
    }
}

/// Samples the backend every two milliseconds while it runs `sql`.
fn peak(session: Session, sql: &str) -> f64 {
    let (pid, mut peak) = (session.pid, 0);
    std::thread::scope(|scope| {
        let statement = scope.spawn(move || session.run(sql));
        while !statement.is_finished() {
            peak = peak.max(anonymous_memory(pid).unwrap_or(0));
            std::thread::sleep(Duration::from_millis(2));
        }
    });
    assert!(peak > 0, "the server's processes are not visible in /proc");
    megabytes(peak)
}

fn megabytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}
