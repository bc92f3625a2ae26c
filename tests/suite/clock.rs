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
         CREATE FUNCTION is_recent(at timestamptz, span interval DEFAULT '1 hour') RETURNS bool RETURN at > now() - span;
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
        "SELECT id, now() - at AS age, age(at) AS since FROM event",
        "SELECT kind, now() - at > '1 hour' AS is_old, count(*) FROM event GROUP BY 1, 2",
        "SELECT kind, max(id), now() AS loaded_at FROM event GROUP BY 1",
        "SELECT id FROM event WHERE interval '1 mon -30 days +1 hour' >= now() - at AND at - now() < '1 min'",
        "SELECT id FROM event WHERE extract(epoch FROM localtimestamp - local) < 3600.5",
        "SELECT id, at + interval '1 hour' > now() AS is_live, NOT (coalesce(at, 'infinity') <= now()) AS is_coming FROM event",
        "SELECT id FROM event WHERE CASE WHEN kind > 0 THEN at + kind * interval '1 s' > now() END",
        "SELECT s, count(id) FROM generate_series(date_trunc('second', now()) - '2 s'::interval, now(), '1 s') s
         LEFT JOIN event ON date_trunc('second', at) = s GROUP BY 1",
        "SELECT name, (SELECT count(*) FROM event e WHERE e.kind = k.kind AND is_recent(at)) FROM kind k",
        "WITH RECURSIVE r(id) AS (SELECT min(id) FROM event WHERE at > now() UNION SELECT e.id FROM r JOIN event e ON e.id = r.id + 7 AND at > now())
         TABLE r",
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
        Stream::new(
            "ages",
            "SELECT id, current_date - day AS days FROM event WHERE current_date - day < 2 OR 3 <= current_date - day",
        ),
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

/// The bound comes from a table here, so that it can be moved across a change of the clocks.
#[test]
fn a_shifted_time_is_found_across_a_change_of_daylight_saving() {
    let db = Database::create();
    db.run(
        "SET timezone = 'Europe/Berlin';
         CREATE TABLE present AS SELECT timestamptz '2024-01-01' AS at;
         CREATE TABLE event AS SELECT at, at::timestamp AS local, at::date AS day
         FROM unnest('{2024-01-29, 2024-02-28, 2024-03-29, 2024-09-26, 2024-10-25}'::timestamptz[]) start,
              generate_series(start, start + '4 days', '25 min') at;
         CREATE INDEX ON event (at)",
    );
    let values = [
        "at + interval '1 day'",
        "at + interval '1 month'",
        "local - interval '1 mon -1 day'",
        "day + 2",
        "(at + '2 h')::date",
    ];
    let queries = values.map(|value| format!("SELECT at FROM event WHERE {value} > (SELECT max(at) FROM present)"));
    let streams = Vec::from_iter(
        ["a", "b", "c", "d", "e"].into_iter().zip(&queries).map(|(name, query)| Stream::new(name, query)),
    );
    db.create_all(Mode::Differential, &streams);
    for start in ["2024-02-28 22:10", "2024-03-30 22:10", "2024-10-26 22:10"] {
        for hours in [0, 2, 3, 4, 5, 3, 26, 27, 28, 29] {
            db.run(&format!("UPDATE present SET at = timestamptz '{start}' + interval '{hours} hours'"));
            db.assert_all_incremental(&streams);
        }
    }
}

#[test]
fn text_that_says_now_is_recomputed_only_while_it_is_there() {
    let db = database();
    let stream = Stream::new("st", "SELECT kind, nullif(name, 'kind ' || kind)::timestamptz AS at FROM kind");
    let at = || db.value("SELECT at FROM st WHERE kind = 1");
    db.create_scheduled("100ms", stream);
    db.run("UPDATE kind SET name = ' NOW ' WHERE kind = 1");
    wait_until("it has the value", || !at().is_empty());
    let first = at();
    wait_until("it moves on with no write", || at() != first);
    assert!(db.try_recompute_reason(stream).expect("it has a history").is_some_and(|why| why.contains("says now")));
    db.run(&format!(
        "UPDATE kind SET name = '2024-01-01' WHERE kind = 1; {}",
        stream.alter_sql("schedule => 'manual'")
    ));
    db.assert_refreshes(stream);
    db.run("UPDATE kind SET name = '2024-01-02' WHERE kind = 2");
    db.assert_incremental(stream);
    rejected(&db, &stream.alter_sql("refresh_mode => 'IMMEDIATE'"));
}

#[test]
fn immediate_mode_refuses_the_clock() {
    let db = database();
    rejected(&db, &LAST_HOUR.create_sql(Mode::Immediate));
    db.create(LAST_HOUR);
    rejected(&db, &LAST_HOUR.alter_sql("refresh_mode => 'IMMEDIATE'"));
}
