//! IMMEDIATE commits that commute, and SERIALIZABLE writers.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use harness::{Database, Mode, Session, Stream, wait_until};

use crate::support::*;

/// Halts at a closed `Gate` after it has claimed its groups, if one of those has a count of 12.
const HALTING: Stream = Stream::new(
    "halting",
    "SELECT grp, public.gate((11 - count(*))::int) AS room, sum(v) AS total FROM public.src GROUP BY grp",
);

fn immediate(streams: &[Stream]) -> Database {
    let db = database();
    Gate::install(&db);
    db.create_all(Mode::Immediate, streams);
    db
}

#[test]
fn only_writers_of_the_same_group_wait_for_one_another() {
    let db = immediate(&[ROWS, HALTING]);
    db.run("SET lock_timeout = '5s'");
    let gate = Gate::close(&db);
    let first = gate.halt(db.another(), "INSERT INTO src VALUES (1000, 1, 1), (1001, 1, 1)");
    db.run("INSERT INTO src VALUES (1002, 2, 1); DELETE FROM src WHERE id = 3");
    let second = Running::start(db.another(), "UPDATE src SET v = 0 WHERE id = 21");
    db.wait_until_blocked(second.pid);
    drop(gate);
    [first, second].into_iter().for_each(Running::succeeds);
    [ROWS, HALTING].into_iter().for_each(|stream| db.assert_maintained(stream));
}

#[test]
fn a_refresh_waits_for_them_and_applies_nothing_twice() {
    let db = immediate(&[HALTING]);
    db.create(TOTALS);
    let gate = Gate::close(&db);
    let writer = gate.halt(db.another(), "INSERT INTO src VALUES (1000, 1, 1), (1001, 1, 1)");
    let refresh = Running::start(db.another(), &HALTING.refresh_sql());
    db.wait_until_blocked(refresh.pid);
    drop(gate);
    [writer, refresh].into_iter().for_each(Running::succeeds);
    for _ in 0..2 {
        write(&db);
        db.assert_maintained(HALTING);
        db.run(&HALTING.alter_sql("refresh_mode => 'DIFFERENTIAL'"));
        write(&db);
        db.assert_all_incremental(&[HALTING, TOTALS]);
        db.run(&HALTING.alter_sql("refresh_mode => 'IMMEDIATE'"));
    }
}

#[test]
fn they_write_neither_log_nor_frontier_and_are_counted() {
    let db = immediate(&[TOTALS, GRAND]);
    let written = "SELECT (SELECT count(*) FROM pgtrickle_internal.changes WHERE rows > 0),
                          (SELECT array_agg(xmin::text ORDER BY id) FROM pgtrickle_internal.frontiers)";
    let (before, stamp) = (db.run(written), db.value("SELECT max(data_timestamp) FROM pgtrickle.pgt_status()"));
    (0..5).for_each(|_| write(&db));
    assert_eq!(db.run(written), before);
    assert_eq!(Metrics::read(&db).of("st_totals", "refreshes_total", ",action=\"DIFFERENTIAL\""), Some(5.0));
    assert_eq!(db.count(&format!("pgtrickle.pgt_status() WHERE data_timestamp > '{stamp}' AND staleness = '0'")), 2);
    [TOTALS, GRAND].into_iter().for_each(|stream| db.assert_maintained(stream));
}

#[test]
fn a_table_that_a_change_cannot_affect_is_not_locked() {
    let large = Stream::new("large", "SELECT s.id, d.label FROM src s JOIN dim d USING (grp) WHERE s.v > 1000");
    let db = immediate(&[large, TOTALS]);
    let holder = db.another();
    holder.run(&format!("BEGIN; {}", large.refresh_sql()));
    db.run("SET lock_timeout = '5s'");
    write(&db);
    holder.run("COMMIT");
    db.run("UPDATE src SET v = 2000 WHERE id = 100; UPDATE dim SET label = 'new'");
    [large, TOTALS].into_iter().for_each(|stream| db.assert_maintained(stream));
}

#[test]
fn many_writers_of_duplicates_chains_and_bulk_never_deadlock() {
    let streams = [
        Stream::new("sums", "SELECT branch, count(*) AS n, sum(balance) AS balance FROM account GROUP BY branch"),
        Stream::new("signs", "SELECT branch % 2 AS side, balance > 100 AS is_rich FROM account"),
        Stream::new("sizes", "SELECT avg(balance) > 100 AS is_rich FROM account GROUP BY branch"),
        Stream::new("of_sums", "SELECT n, count(*) AS branches, sum(balance) AS balance FROM sums GROUP BY n"),
        Stream::new("whole", "SELECT sum(balance) AS balance FROM of_sums"),
    ];
    for shown in [&streams[..3], &streams] {
        let (db, deferred, commits) =
            (Database::create(), Stream::new("deferred", "SELECT max(balance) FROM sums"), AtomicU32::new(0));
        db.run(bank::TABLES);
        db.create_all(Mode::Immediate, shown);
        db.create_scheduled("0s", deferred);
        let write = |session: &mut Session, writer: u64, rng: &mut fastrand::Rng| {
            bank::transfer(session, writer, rng).expect("a writer never fails");
            let (first, count) = (10_000 * (writer + 1), [0, 0, 0, 60, 1500][rng.usize(..5)]);
            session
                .run(&format!("INSERT INTO account SELECT {first} + g, g % 97, 0 FROM generate_series(1, {count}) g"));
            session.run(&format!("DELETE FROM account WHERE id BETWEEN {first} AND {first} + 9999"));
            commits.fetch_add(1, Relaxed);
        };
        bank::beside_writers(&db, write, || {
            wait_until("the writers have done their share", || {
                db.run("BEGIN ISOLATION LEVEL REPEATABLE READ");
                shown.iter().for_each(|stream| db.assert_current(*stream));
                db.run("COMMIT");
                commits.load(Relaxed) >= 300
            });
        });
        shown.iter().for_each(|stream| db.assert_maintained(*stream));
        db.wait_until_current(deferred);
    }
}

#[test]
fn serializable_writers_that_only_write_never_fail() {
    let extremes = Stream::new("extremes", "SELECT min(v), max(v) FROM src");
    let labelled = Stream::new(
        "labelled",
        "SELECT d.label, string_agg(s.v::text, ',' ORDER BY s.id) FROM dim d LEFT JOIN src s USING (grp) GROUP BY 1",
    );
    for streams in [&[ROWS, TOTALS, GRAND][..], &[JOINED, RUNNING, extremes, labelled]] {
        let db = immediate(streams);
        let sessions = [(); 3].map(|()| db.another());
        for turn in 0..6 {
            for (number, session) in sessions.iter().enumerate() {
                let (id, grp) = (1000 + 3 * turn + number, 30 + 3 * turn + number);
                session.run(&format!(
                    "BEGIN ISOLATION LEVEL SERIALIZABLE; INSERT INTO src VALUES ({id}, {number}, -{id}); INSERT INTO dim VALUES ({grp}, 'new')"
                ));
            }
            sessions.iter().for_each(|session| drop(session.run("COMMIT")));
        }
        streams.iter().for_each(|stream| db.assert_maintained(*stream));
    }
}

#[test]
fn write_skew_through_an_immediate_table_is_caught() {
    for stream in [TOTALS, Stream::new(TOTALS.name, "SELECT grp, count(*) AS n, max(v) FROM src GROUP BY grp")] {
        let db = immediate(&[stream]);
        let sessions = [db.another(), db.another()];
        for (grp, session) in sessions.iter().enumerate() {
            session.run(&format!(
                "BEGIN ISOLATION LEVEL SERIALIZABLE; INSERT INTO src VALUES (1000 + {grp}, 1 - {grp}, 1);
                 SELECT n FROM st_totals WHERE grp = {grp}"
            ));
        }
        let errors: Vec<_> =
            sessions.iter().filter_map(|session| session.try_run("COMMIT").err()).map(|error| error.code).collect();
        assert_eq!(errors, ["40001"]);
        db.assert_current(stream);
    }
}

#[test]
fn reading_ones_own_write_costs_the_write() {
    let db = database();
    db.run("INSERT INTO src SELECT g, g % 20, 1 FROM generate_series(1000, 20000) g");
    db.create_all(Mode::Immediate, &[TOTALS, GRAND]);
    let read = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'src'";
    let before = db.number(&format!("BEGIN; INSERT INTO src VALUES (500, 1, 1000); {read}"));
    assert_eq!(db.number("TABLE st_grand"), 20_100 + 19_001 + 1000);
    assert_eq!(db.number(read), before);
}
