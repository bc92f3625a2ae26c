//! The scheduler under a burst, at rest, and between a commit and its showing.

use std::time::{Duration, Instant};

use harness::{Cluster, Database, Session, Stream, wait_until};

use crate::measure::{Samples, session, timed, verify};
use crate::{Options, Report};

const SOURCE: &str = "
CREATE TABLE src (id int PRIMARY KEY, grp int, v int);
INSERT INTO src SELECT g, g % 100, g FROM generate_series(1, 10000) g;
ANALYZE src";

const TOTALS: Stream = Stream::new("totals", "SELECT grp, count(*) AS n, sum(v) AS total FROM src GROUP BY grp");

pub fn run(options: &Options, report: &Report) {
    fan_out(options, report);
    bulk_load(options, report);
    freshness(options, report);
    idle(report);
}

fn source(options: &Options) -> (Database, Session) {
    let db = Database::create();
    db.run(SOURCE);
    let session = session(&db, options);
    (db, session)
}

/// Polls closely, unlike `wait_until`, and returns the milliseconds since `start`.
fn poll(db: &Session, condition: &str, pause: Duration, start: Instant) -> f64 {
    while db.value(condition) != "t" {
        assert!(start.elapsed().as_secs() < 120, "gave up waiting for: {condition:.200}");
        std::thread::sleep(pause);
    }
    start.elapsed().as_secs_f64() * 1000.0
}

/// Refreshes dispatched so far, and their time in the queue.
fn counters(db: &Session) -> [f64; 2] {
    let row = db.run("SELECT dispatched, queue_wait_ms FROM pgtrickle.scheduler_stats()").remove(0);
    [0, 1].map(|column| row[column].as_ref().and_then(|text| text.parse().ok()).expect("a number"))
}

fn fan_out(options: &Options, report: &Report) {
    let columns = ["burst", "then current", "refreshes", "mean queued", "first fill"];
    report.table("Fan-out: 100 stream tables at 0s over 10,000 rows, and 200 one-row commits", &columns);
    report.row("aggregates", || {
        let (_database, db) = source(options);
        let names: Vec<_> = (0..100).map(|number| format!("totals{number}")).collect();
        names.iter().for_each(|name| db.create_scheduled("0s", TOTALS.named(name)));
        let mut samples: [Samples; 5] = Default::default();
        for round in 0..=options.rounds {
            let (before, start) = (counters(&db), Instant::now());
            let newcomer = format!("newcomer{round}");
            let newcomer = TOTALS.named(&newcomer);
            for commit in 0..200 {
                db.run(&format!("UPDATE src SET v = v + 1 WHERE id = {}", commit + 1));
                if commit == 100 {
                    db.run(&newcomer.call_sql("create_stream_table", "'1d', initialize => false"));
                }
            }
            let (burst, end) = (start.elapsed().as_secs_f64() * 1000.0, Instant::now());
            let total = db.value("SELECT sum(v) FROM src WHERE grp = 0");
            // The last commit changes this group. Each table is polled only until it shows that.
            let shows = |name| format!("SELECT total = {total} FROM {name} WHERE grp = 0");
            let current =
                names.iter().map(|name| poll(&db, &shows(name), Duration::from_millis(2), end)).fold(0.0, f64::max);
            wait_until("the newcomer is filled", || db.count(newcomer.name) > 0);
            let filled = format!("SELECT queue_wait_ms FROM {}", newcomer.latest_refresh());
            let filled = db.value(&filled).parse().expect("a number");
            wait_until("the queue holds only the newcomer", || {
                db.number("SELECT queue_depth FROM pgtrickle.scheduler_stats()") <= 1
            });
            let after = counters(&db);
            db.run(&newcomer.drop_sql());
            let (runs, queued) = (after[0] - before[0], after[1] - before[1]);
            samples.iter_mut().zip([burst, current, runs, queued / runs, filled]).for_each(|(all, one)| all.push(one));
        }
        names.iter().for_each(|name| verify(&db, TOTALS.named(name)));
        samples.map(|samples| samples.median())
    });
}

fn bulk_load(options: &Options, report: &Report) {
    let columns = ["none", "scheduled", "scheduled/none", "refreshes", "mean queued"];
    report.table("Bulk load: 50,000 rows in commits of 500, with one stream table", &columns);
    for schedule in ["0s", "1s"] {
        report.row(schedule, || {
            let sides = [source(options), source(options)];
            let db = &sides[1].1;
            db.create_scheduled(schedule, TOTALS);
            let mut samples: [Samples; 4] = Default::default();
            for round in 0..=options.rounds {
                let before = counters(db);
                let [none, scheduled] = sides.each_ref().map(|(_, db)| {
                    let firsts = (0..100).map(|chunk| 10_001 + round * 50_000 + chunk * 500);
                    let insert = |first| {
                        format!("INSERT INTO src SELECT g, g % 100, g FROM generate_series({first}, {first} + 499) g")
                    };
                    firsts.map(|first| timed(db, &insert(first))).sum()
                });
                db.wait_until_current(TOTALS);
                let after = counters(db);
                let (runs, queued) = (after[0] - before[0], after[1] - before[1]);
                samples.iter_mut().zip([none, scheduled, runs, queued / runs]).for_each(|(all, one)| all.push(one));
            }
            let [none, scheduled, runs, queued] = samples.map(|samples| samples.median());
            [none, scheduled, scheduled / none, runs, queued]
        });
    }
}

fn freshness(options: &Options, report: &Report) {
    report.table(
        "Freshness: from the start of a one-row write until it shows",
        &["by hand", "at 0s", "0s/by hand", "mean queued"],
    );
    report.row("an aggregate", || {
        let [(_first, manual), (_second, scheduled)] = [source(options), source(options)];
        manual.create(TOTALS);
        scheduled.create_scheduled("0s", TOTALS);
        let write = "UPDATE src SET v = v + 1 WHERE id = 100";
        let base = manual.number("SELECT total FROM totals WHERE grp = 0");
        let (mut by_hand, mut shown) = (Samples::default(), Samples::default());
        for round in 1..=i64::from(options.rounds) * 40 {
            by_hand.push(timed(&manual, write) + timed(&manual, &TOTALS.refresh_sql()));
            let start = Instant::now();
            scheduled.run(write);
            let shows = format!("SELECT total = {} FROM totals WHERE grp = 0", base + round);
            shown.push(poll(&scheduled, &shows, Duration::from_micros(50), start));
            std::thread::sleep(Duration::from_millis(5));
        }
        let [runs, queued] = counters(&scheduled);
        [by_hand.median(), shown.median(), shown.median() / by_hand.median(), queued / runs]
    });
}

/// In a cluster of its own, since transaction ids and WAL are the whole cluster's.
fn idle(report: &Report) {
    report.table("Idle: 1,000 stream tables at 1s for 30 seconds", &["xids", "WAL bytes", "refreshes"]);
    report.row("after a write", || {
        let cluster = Cluster::init("".as_ref());
        // Autovacuum, checkpoints and the records kept for standbys would write on their own account.
        cluster.configure(
            "autovacuum = off\nwal_level = minimal\nmax_wal_senders = 0\nmax_wal_size = 2GB\ncheckpoint_timeout = 1h",
        );
        cluster.launch();
        let db = cluster.session();
        db.run(&format!("CREATE EXTENSION pg_trickle; {SOURCE}"));
        let names: Vec<_> = (0..1000).map(|number| format!("totals{number}")).collect();
        names.iter().for_each(|name| db.create_scheduled("1s", TOTALS.named(name)));
        db.run("UPDATE src SET v = 0 WHERE id = 1");
        names.iter().for_each(|name| db.wait_until_current(TOTALS.named(name)));
        wait_until("the log is trimmed", || db.value("SELECT pgtrickle.metrics() ~ 'log_bytes{[^}]*} 0\n'") == "t");
        let sample = || {
            let positions = ["pg_snapshot_xmax(pg_current_snapshot())", "pg_current_wal_insert_lsn() - '0/0'"];
            let [xid, wal] = positions.map(|position| db.number(&format!("SELECT {position}")) as f64);
            [xid, wal, counters(&db)[0]]
        };
        // Reading a page for the first time can prune it, which writes WAL.
        sample();
        let before = sample();
        std::thread::sleep(Duration::from_secs(30));
        let after = sample();
        [0, 1, 2].map(|figure| after[figure] - before[figure])
    });
}
