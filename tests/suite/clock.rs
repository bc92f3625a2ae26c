//! Filters that slide with the clock. A comparison shares the refresh's transaction, and so its
//! `now()`.

use harness::{Database, Mode, Session, Stream, wait_until};

use crate::support::rejected;

const LAST_HOUR: Stream = Stream::new(
    "last_hour",
    "SELECT kind, count(*) AS n, sum(id) AS total FROM event WHERE at > now() - interval '1 hour' GROUP BY kind",
);

/// For the next two minutes, ten rows a second turn an hour old, and ten more come due.
fn database() -> Database {
    let db = Database::create();
    db.run(
        "CREATE TABLE event (id serial PRIMARY KEY, kind int, at timestamptz, local timestamp, day date);
         CREATE INDEX ON event (at);
         INSERT INTO event (kind, at)
         SELECT g % 5, now() - age + g * interval '100 ms'
         FROM generate_series(-50, 1200) g, unnest('{0, 1 hour, 3 days}'::interval[]) age;
         INSERT INTO event (kind) VALUES (1);
         UPDATE event SET local = at, day = at;
         CREATE TABLE kind AS SELECT g AS kind, 'kind ' || g AS name FROM generate_series(0, 5) g",
    );
    db
}

fn assert_slides(db: &Session, stream: Stream) {
    db.run("BEGIN");
    db.assert_incremental(stream);
    db.run("COMMIT");
}

fn wait_until_stale(db: &Session, stream: Stream) {
    wait_until(&format!("time has changed {}", stream.query), || {
        db.try_difference(stream.name, stream.query).expect("the comparison runs").is_some()
    });
}

const WRITE: &str = "
INSERT INTO event (kind, at, local, day) SELECT kind, at + '1 ms', local + '1 ms', day FROM event WHERE id % 37 = 0;
UPDATE event SET at = at - interval '1 hour', local = local - interval '1 hour', day = day - 2 WHERE id % 41 = 0;
DELETE FROM event WHERE id % 43 = 0";

#[test]
fn rows_enter_and_leave_with_and_without_writes() {
    let db = database();
    for query in [
        LAST_HOUR.query,
        "SELECT id FROM event WHERE at <= now()",
        "SELECT id FROM event WHERE extract(second FROM now())::int % 5 = kind",
        "SELECT id FROM event WHERE current_timestamp - interval '1 hour' > at AND kind > 0",
        "SELECT id FROM event WHERE at BETWEEN now() - interval '1 hour' AND now()",
        "SELECT id FROM event WHERE at >= date_trunc('second', transaction_timestamp())",
        "SELECT max(id) AS id, count(*) AS n FROM event WHERE local < localtimestamp",
        "SELECT name, count(id) AS n FROM kind LEFT JOIN (SELECT * FROM event WHERE at > now()) e USING (kind) GROUP BY 1",
        "SELECT name, id FROM kind JOIN event USING (kind) WHERE at > now()",
        "SELECT id FROM event WHERE id IN (SELECT id + 1 FROM event WHERE at < now())",
        "SELECT id, row_number() OVER (PARTITION BY kind ORDER BY id) AS n FROM event WHERE at > now()",
    ] {
        let stream = Stream::new("st", query);
        db.create(stream);
        wait_until_stale(&db, stream);
        assert_slides(&db, stream);
        db.run(WRITE);
        assert_slides(&db, stream);
        db.run(&stream.drop_sql());
    }
}

#[test]
fn bounds_in_days_are_differential() {
    let streams = [
        Stream::new("by_date", "SELECT id FROM event WHERE day >= current_date - 1"),
        Stream::new("today", "SELECT count(*) FROM event WHERE at >= date_trunc('day', now())"),
    ];
    let db = database();
    db.create_all(Mode::Differential, &streams);
    db.run(WRITE);
    streams.into_iter().for_each(|stream| assert_slides(&db, stream));
}

#[test]
fn a_refresh_from_an_older_transaction_does_no_harm() {
    let db = database();
    db.create(LAST_HOUR);
    let older = db.another();
    older.run("BEGIN; SELECT now()");
    assert_slides(&db, LAST_HOUR);
    wait_until_stale(&db, LAST_HOUR);
    assert_slides(&db, LAST_HOUR);
    db.run(WRITE);
    older.refresh(LAST_HOUR);
    older.run("COMMIT");
    assert_slides(&db, LAST_HOUR);
}

#[test]
fn the_scheduler_expires_rows_with_no_write() {
    let db = database();
    db.create_scheduled("100ms", LAST_HOUR);
    let total = || db.number("SELECT sum(n) FROM last_hour");
    let first = total();
    wait_until("rows expire", || total() < first);
}

#[test]
fn other_uses_of_the_clock_are_recomputed_or_refused() {
    let db = database();
    for query in
        ["SELECT id, now() - at AS age FROM event", "SELECT kind FROM event GROUP BY kind, now() - at > '1 hour'"]
    {
        let stream = Stream::new("st", query);
        let hint = rejected(&db, &stream.create_sql(Mode::Differential)).hint;
        assert!(hint.as_ref().is_some_and(|hint| hint.contains("now()")), "{hint:?}");
        db.create_in(Mode::Auto, stream);
        db.run("BEGIN");
        db.assert_recomputes(stream);
        db.run(&format!("COMMIT; {}", stream.drop_sql()));
    }
}

#[test]
fn immediate_mode_refuses_the_clock() {
    let db = database();
    rejected(&db, &LAST_HOUR.create_sql(Mode::Immediate));
    db.create(LAST_HOUR);
    rejected(&db, &LAST_HOUR.alter_sql("refresh_mode => 'IMMEDIATE'"));
}
