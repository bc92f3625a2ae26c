//! Partitions that come and go, and rows that outlive their sources.

use harness::{Database, Mode, Server, Session, Stream, literal};

use crate::support::backup::{PSQL, empty_database, transfer};
use crate::support::*;

const DAILY: Stream =
    Stream::new("daily", "SELECT at::date AS day, count(*) AS n, max(v) AS top FROM public.events GROUP BY 1");
const LIFETIME: Stream = Stream::new("lifetime", "SELECT sum(n) AS n FROM public.daily");
const OLD: &str = "day < '2024-03-01'";

fn bounds(month: u32) -> String {
    format!("FOR VALUES FROM ('2024-{month}-01') TO ('2024-{}-01')", month + 1)
}

/// Six months with a partition each, and a row for each quarter of an hour.
fn events() -> Database {
    let db = database();
    db.run("CREATE TABLE events (at timestamp NOT NULL, grp int, v int) PARTITION BY RANGE (at)");
    (1..=6)
        .for_each(|month| drop(db.run(&format!("CREATE TABLE events_{month} PARTITION OF events {}", bounds(month)))));
    db.run(
        "INSERT INTO events SELECT at, n % 20, n % 997
         FROM generate_series(timestamp '2024-01-01', '2024-06-30', '15 min') WITH ORDINALITY g (at, n);
         CREATE INDEX ON events (at); CREATE INDEX ON events (grp); ANALYZE",
    );
    db
}

/// Creates `DAILY` with its old days frozen. Returns the query that it must then equal.
fn freeze(db: &Session, mode: Mode) -> String {
    db.run(&format!("CREATE TABLE kept AS {}", DAILY.query));
    db.run(&DAILY.call_sql("create_stream_table", &format!("NULL, '{mode}', frozen_where => {}", literal(OLD))));
    format!("SELECT * FROM kept WHERE {OLD} UNION ALL SELECT * FROM ({}) d WHERE NOT {OLD}", DAILY.query)
}

/// The rows of the partitions that a statement and a refresh after it read.
fn rows_read(db: &Session, statement: &str, stream: Stream) -> i64 {
    let read =
        "SELECT sum(seq_tup_read + coalesce(idx_tup_fetch, 0)) FROM pg_stat_xact_all_tables WHERE relname ^@ 'events_'";
    db.run("BEGIN");
    let before = db.number(read);
    db.run(&format!("{statement}; {}", stream.refresh_sql()));
    let after = db.number(read);
    db.run("COMMIT");
    after - before
}

#[test]
fn a_partition_that_comes_or_goes_is_a_change_like_any_other() {
    let joined = Stream::new("joined", "SELECT label, sum(v) AS total FROM events JOIN dim USING (grp) GROUP BY label");
    let pairs = Stream::new(
        "pairs",
        "SELECT a.at, b.v FROM events a JOIN events b ON b.at = a.at + interval '31 days' WHERE a.grp = 1",
    );
    let streams = [DAILY, joined, pairs];
    for mode in [Mode::Differential, Mode::Immediate] {
        let db = events();
        db.create_all(mode, &streams);
        let attach = format!("ALTER TABLE events ATTACH PARTITION events_1 {}", bounds(1));
        let reordered = format!(
            "CREATE TABLE other (v int, grp int, at timestamp NOT NULL); INSERT INTO other VALUES (5, 1, '2024-07-01');
             ALTER TABLE events ATTACH PARTITION other {}; UPDATE events SET v = 6 WHERE at >= '2024-07-01'",
            bounds(7)
        );
        for statement in [
            "ALTER TABLE events DETACH PARTITION events_1",
            "DELETE FROM events_1 WHERE grp = 3",
            &attach,
            "BEGIN; DROP TABLE events_5; ROLLBACK",
            "DELETE FROM events_2 WHERE grp = 4; TRUNCATE events_2; INSERT INTO events VALUES ('2024-02-02', 1, 1)",
            "ALTER TABLE events DETACH PARTITION events_3 CONCURRENTLY",
            &reordered,
            "UPDATE events SET v = 0 WHERE grp = 5; DROP TABLE events_4, other",
        ] {
            db.run("UPDATE events SET v = v + 1 WHERE at::time = '01:00' AND extract(day FROM at) = 2; UPDATE dim SET label = label || '.' WHERE grp = 1");
            db.run(statement);
            for stream in streams {
                if mode == Mode::Differential {
                    db.refresh(stream);
                }
                assert_eq!(
                    db.try_difference(stream.name, stream.query).expect("it compares"),
                    None,
                    "{mode} {statement}"
                );
            }
        }
        streams.into_iter().for_each(|stream| db.assert_maintained(stream));
    }
}

#[test]
fn a_partition_costs_itself_and_nothing_if_it_cannot_matter() {
    let db = events();
    let late = Stream::new("late", "SELECT grp, count(*) FROM events WHERE at >= '2024-03-01' GROUP BY grp");
    db.create(late);
    assert_eq!(rows_read(&db, "ALTER TABLE events DETACH PARTITION events_1", late), 0);
    // The planner may look at the end of an index.
    assert!(rows_read(&db, "ALTER TABLE events DETACH PARTITION events_4", late) < db.count("events_4") + 10);
    db.assert_maintained(late);
    db.run(&late.drop_sql());
    let wanted = freeze(&db, Mode::Differential);
    assert_eq!(rows_read(&db, "ALTER TABLE events DETACH PARTITION events_2", DAILY), 0);
    db.assert_maintained(Stream::new(DAILY.name, &wanted));
}

#[test]
fn frozen_rows_survive_every_way_of_losing_their_sources() {
    for mode in [Mode::Differential, Mode::Full, Mode::Immediate] {
        let db = events();
        let wanted = freeze(&db, mode);
        let daily = Stream::new(DAILY.name, &wanted);
        db.create(LIFETIME);
        for statement in [
            "DROP TABLE events_1",
            "DELETE FROM events WHERE at BETWEEN '2024-02-20' AND '2024-03-05'",
            "INSERT INTO events VALUES ('2024-02-02', 1, 5000), ('2024-06-06', 1, 5000)",
            "UPDATE events SET at = at + interval '1 month' WHERE at::date = '2024-02-10'",
            "SELECT pgtrickle.repair_stream_table('daily')",
            "ALTER TABLE events ALTER v TYPE bigint",
            "TRUNCATE events",
        ] {
            db.run(statement);
            db.run("BEGIN; SET LOCAL pg_trickle.fresh_reads = on");
            db.assert_current(daily);
            db.assert_current(LIFETIME);
            db.run("COMMIT");
            db.assert_refreshes(daily);
            db.assert_refreshes(LIFETIME);
            assert_eq!(db.number("SELECT pgtrickle.verify_stream_table('daily')"), 0);
        }
        assert_eq!(db.count("daily"), 60);
    }
}

#[test]
fn frozen_rows_survive_a_new_query_or_it_is_refused() {
    let db = events();
    freeze(&db, Mode::Differential);
    db.run("DROP TABLE events_1, events_2");
    let frozen = || db.run(&format!("SELECT day, n, top FROM daily WHERE {OLD} ORDER BY day"));
    let (before, query) =
        (frozen(), |columns| literal(&format!("SELECT at::date AS day, {columns} FROM events GROUP BY 1")));
    db.run(&DAILY.alter_sql(&format!("query => {}", query("min(v) AS low, count(*) AS n, max(v) AS top"))));
    db.run(&format!(
        "CALL pgtrickle.create_or_replace_stream_table_concurrently('daily', {})",
        query("min(v) AS low, count(*) AS n, max(v)::bigint AS top, sum(v) AS total")
    ));
    for lossy in [
        "min(v) AS low, count(*) AS n, sum(v) AS total",
        "min(v) AS low, count(*) AS n, max(v) > 0 AS top, sum(v) AS total",
    ] {
        rejected(&db, &DAILY.alter_sql(&format!("query => {}", query(lossy)))).assert_mentions("frozen");
        db.refused(&format!("CALL pgtrickle.create_or_replace_stream_table_concurrently('daily', {})", query(lossy)));
    }
    db.refused("ALTER TABLE daily SET UNLOGGED");
    db.refused("ALTER TABLE daily RENAME day TO date");
    db.refresh(DAILY);
    assert_eq!((before.len(), frozen()), (60, before));
    db.run(&DAILY.alter_sql("frozen_where => ''"));
    assert!(frozen().is_empty());
}

#[test]
fn a_first_condition_freezes_the_rows_of_the_query_that_comes_with_it() {
    let db = database();
    db.run("CREATE PUBLICATION watching");
    for (call, is_published) in [
        ("SELECT pgtrickle.create_or_replace_stream_table", false),
        ("CALL pgtrickle.create_or_replace_stream_table_concurrently", false),
        ("CALL pgtrickle.create_or_replace_stream_table_concurrently", true),
    ] {
        db.create(Stream::new(TOTALS.name, "SELECT grp, count(*) AS n FROM src WHERE grp = 1 GROUP BY grp"));
        if is_published {
            db.run("ALTER PUBLICATION watching ADD TABLE st_totals");
        }
        db.run(&format!("{call}('st_totals', {}, 'manual', frozen_where => 'grp < 5')", literal(TOTALS.query)));
        db.assert_current(TOTALS);
        db.run(&format!("BEGIN; DELETE FROM src; {}", TOTALS.refresh_sql()));
        assert_eq!(db.count(TOTALS.name), 5);
        db.run(&format!("ROLLBACK; {}", TOTALS.drop_sql()));
    }
}

#[test]
fn a_new_query_and_a_new_condition_together_lose_no_row() {
    let db = database();
    for call in [
        "SELECT pgtrickle.create_or_replace_stream_table",
        "CALL pgtrickle.create_or_replace_stream_table_concurrently",
    ] {
        let define = |columns: &str, condition: &str| {
            format!("{call}('st', 'SELECT id, {columns} FROM t', 'manual', frozen_where => {})", literal(condition))
        };
        db.run("CREATE TABLE t AS SELECT id, v FROM src WHERE id < 10");
        db.run(&define("v", "id < 0"));
        db.run(&define("v::numeric", "id < 3"));
        db.run("DELETE FROM t WHERE id < 3; UPDATE t SET v = 0 WHERE id = 4");
        db.refused(&define("v::numeric, id + 1 AS next", "next < 7")).assert_mentions("cease to be frozen");
        db.run(&define("v::numeric, id + 1 AS next", "id < 6"));
        db.assert_current(Stream::new(
            "st",
            "SELECT id, v::numeric, NULL::int FROM src WHERE id < 3 UNION ALL SELECT id, v, id + 1 FROM t",
        ));
        db.run("DROP TABLE st, t");
    }
}

#[test]
fn the_same_condition_is_not_let_come_to_mean_less() {
    let db = database();
    db.run("SET timezone = 'UTC'; CREATE TABLE t AS SELECT 9 AS k, timestamptz '2024-09-30 20:00' AS at");
    let stream = Stream::new("st", "TABLE t");
    db.run(&stream.call_sql("create_stream_table", "NULL, frozen_where => $$at < '2024-10-01' AND k < '10'$$"));
    db.run("DELETE FROM t");
    db.refused("ALTER TABLE t ALTER k TYPE text").assert_mentions("cease to be frozen");
    db.run("SET timezone = 'Asia/Tokyo'");
    db.refused(&stream.call_sql("create_or_replace_stream_table", "NULL")).assert_mentions("TimeZone");
    db.refused("CALL pgtrickle.create_or_replace_stream_table_concurrently('st', 'TABLE t')")
        .assert_mentions("TimeZone");
    db.refresh(stream);
    assert_eq!(db.count("st"), 1);
}

#[test]
fn rows_freeze_only_when_they_are_current_and_safe_from_a_crash() {
    let db = database_with(&[ROWS]);
    db.run("SELECT pgtrickle.pause_stream_table('st_rows'); ALTER TABLE st_rows SET UNLOGGED");
    write(&db);
    db.refused(&ROWS.alter_sql("frozen_where => 'true'")).assert_mentions("unlogged");
    db.run(&format!("ALTER TABLE st_rows SET LOGGED; {}", ROWS.alter_sql("frozen_where => 'true'")));
    db.assert_current(ROWS);
}

#[test]
fn truncations_of_two_partitions_wait_for_neither_each_other_nor_an_old_snapshot() {
    let (db, rows) = (events(), Stream::new("st", "SELECT at, v FROM events"));
    db.create(rows);
    let other = db.another();
    other.run("SET lock_timeout = '5s'; BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    db.run("INSERT INTO events VALUES ('2024-02-02', 1, 5000)");
    db.run("BEGIN; TRUNCATE events_1");
    other.run("TRUNCATE events_2");
    db.run("COMMIT");
    other.run("COMMIT");
    db.assert_incremental(rows);
    other.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    db.run("INSERT INTO events VALUES ('2024-03-02', 1, 5000)");
    other.run(&format!("TRUNCATE events_3; {}; COMMIT", rows.refresh_sql()));
    db.assert_refreshes(rows);
}

#[test]
fn frozen_rows_survive_a_dump() {
    let db = events();
    let wanted = freeze(&db, Mode::Differential);
    db.run("DROP TABLE events_1; DELETE FROM events WHERE at < '2024-03-03'");
    let [whole, in_parts] = [(); 2].map(|()| empty_database(&Server::shared()));
    transfer(&db, &["--format=custom"], &whole, &["pg_restore", "--exit-on-error", "--jobs=2"]);
    transfer(&db, &["--schema-only"], &in_parts, &PSQL);
    in_parts.refresh(DAILY);
    transfer(&db, &["--data-only"], &in_parts, &PSQL);
    for restored in [whole, in_parts] {
        restored.assert_refreshes(Stream::new(DAILY.name, &wanted));
    }
}

#[test]
fn rows_freeze_as_the_clock_passes_them() {
    let db = Database::create();
    db.run("CREATE TABLE ticks (at timestamptz); INSERT INTO ticks VALUES (now() + interval '300 ms'), (now() + interval '1 day')");
    let stream = Stream::new("st", "SELECT at, count(*) AS n FROM ticks GROUP BY at");
    db.run(&stream.call_sql("create_stream_table", "NULL, frozen_where => 'at < now()'"));
    db.run("SELECT pg_sleep_until(min(at) + interval '1 ms') FROM ticks");
    db.run("DELETE FROM ticks");
    db.refresh(stream);
    assert_eq!(
        (db.values("SELECT at < now() FROM st"), db.last_action(stream)),
        (vec!["t".into()], "DIFFERENTIAL".into())
    );
}

#[test]
fn a_condition_that_is_not_on_the_row_and_the_clock_is_refused() {
    let db = events();
    for condition in [
        "v > 1",
        "n",
        "n > random()",
        "day < (SELECT min(at) FROM events)",
        "day < 'today'",
        "true ORDER BY 1",
        "true; DROP TABLE dim",
    ] {
        db.refused(&DAILY.call_sql("create_stream_table", &format!("frozen_where => {}", literal(condition))));
    }
    assert_eq!((db.stream_tables().len(), db.count("dim")), (0, 20));
}
