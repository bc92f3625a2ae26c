//! Stream tables over TimescaleDB's hypertables. `make test-timescaledb` runs these.

use harness::{Database, Mode, Server, Session, Stream, literal, wait_until};

use crate::support::backup::{PSQL, empty_database, transfer};

const HOURLY: Stream = Stream::new(
    "hourly",
    "SELECT time_bucket('1 hour', at) AS hour, device, count(*) AS n, sum(v) AS total, min(v) AS least, max(v) AS most
     FROM public.readings GROUP BY 1, 2",
);
const TOTALS: Stream = Stream::new("totals", "SELECT device, count(*) AS n, sum(v) AS total FROM readings GROUP BY 1");
const JOINED: Stream =
    Stream::new("joined", "SELECT at, v, site FROM readings JOIN devices USING (device) WHERE v % 7 = 0");
const LATEST: Stream = Stream::new(
    "latest",
    "SELECT DISTINCT ON (device) device, at, v FROM readings WHERE v > 500 ORDER BY device, at DESC",
);
const ALL: [Stream; 4] = [HOURLY, TOTALS, JOINED, LATEST];
const MODES: [Mode; 2] = [Mode::Differential, Mode::Immediate];

const TABLES: &str = "
    SET TimeZone = 'UTC';
    CREATE TABLE readings (at timestamptz NOT NULL, device int NOT NULL, v int, PRIMARY KEY (device, at));
    CREATE TABLE devices AS SELECT device, 'site ' || device % 2 AS site FROM generate_series(0, 4) device;";
const CONVERT: &str = "
    SELECT create_hypertable('readings', by_range('at', interval '1 day'), migrate_data => true);
    ALTER TABLE readings SET (timescaledb.compress, timescaledb.compress_segmentby = 'device');";
const COMPRESS: &str = "SELECT compress_chunk(c) FROM show_chunks('readings') c";
const CORRECT: &str = "UPDATE readings SET v = v + 7 WHERE device = 1 AND v % 3 = 0";
const FROZEN: &str = "hour < '2024-01-03 00:00+00'";

fn rows(first_day: u32, last_day: u32) -> String {
    format!(
        "SELECT at, device, (n * 37 + device * 101) % 997 AS v FROM generate_series(0, 3) device,
         generate_series(timestamptz '2024-01-{first_day} 00:00+00', '2024-01-{last_day} 23:59+00', '10 min')
         WITH ORDINALITY g (at, n)"
    )
}

fn insert(first_day: u32, last_day: u32) -> String {
    format!("INSERT INTO readings {}", rows(first_day, last_day))
}

fn with_timescaledb() -> Database {
    let db = Database::create();
    db.run("CREATE EXTENSION timescaledb");
    db
}

/// Five days, each in a chunk.
fn readings() -> Database {
    let db = with_timescaledb();
    db.run(&format!("{TABLES} {CONVERT} {}; ANALYZE", insert(1, 5)));
    db
}

fn chunk(db: &Session, day: u32) -> String {
    db.value(&format!(
        "SELECT format('%I.%I', chunk_schema, chunk_name) FROM timescaledb_information.chunks
         WHERE hypertable_name = 'readings' AND range_start = '2024-01-{day} 00:00+00'"
    ))
}

/// Runs each statement, after which the tables must equal their queries with no recompute.
#[track_caller]
fn assert_follow(db: &Session, mode: Mode, streams: &[Stream], statements: &[&str]) {
    let mut seen = vec![0; streams.len()];
    streams.iter().zip(&mut seen).for_each(|(stream, seen)| drop(db.try_recomputes_since(*stream, seen)));
    for statement in statements {
        db.run(statement);
        for (&stream, seen) in streams.iter().zip(&mut seen) {
            if mode != Mode::Immediate {
                db.refresh(stream);
            }
            assert_eq!(db.try_difference(stream.name, stream.query).unwrap(), None, "{mode} after {statement}");
            let reasons = db.try_recomputes_since(stream, seen).unwrap();
            assert!(reasons.is_empty(), "{mode} {} after {statement}: {reasons:?}", stream.name);
        }
    }
}

/// Runs the statement, after which each table must be recomputed for a reason with these words, and then carry on.
#[track_caller]
fn assert_recompute(db: &Session, mode: Mode, statement: &str, words: &str) {
    db.run(statement);
    for stream in ALL {
        if mode != Mode::Immediate {
            db.refresh(stream);
        }
        db.assert_current(stream);
        let reason = db.try_recompute_reason(stream).unwrap().unwrap_or_default();
        assert!(reason.contains(words), "{mode} {} after {statement}: {reason}", stream.name);
    }
    assert_follow(db, mode, &ALL, &[CORRECT]);
}

/// Creates `HOURLY` with two days frozen. Returns the query that it must then equal.
fn freeze(db: &Session, mode: Mode) -> String {
    db.run(&format!("CREATE TABLE kept AS {}", HOURLY.query));
    db.run(&HOURLY.call_sql("create_stream_table", &format!("NULL, '{mode}', frozen_where => {}", literal(FROZEN))));
    format!("SELECT * FROM kept WHERE {FROZEN} UNION ALL SELECT * FROM ({}) h WHERE NOT {FROZEN}", HOURLY.query)
}

/// Has TimescaleDB's own background worker run the policy that the query adds.
fn run_policy(db: &Session, policy: &str) {
    let job = db.number(policy);
    db.run("SELECT _timescaledb_functions.start_background_workers()");
    wait_until("the policy has run", || {
        db.count(&format!("timescaledb_information.job_stats WHERE job_id = {job} AND total_successes > 0")) > 0
    });
    db.run(&format!("SELECT delete_job({job})"));
}

fn every_write(db: &Session, mode: Mode) {
    let direct = chunk(db, 2);
    let statements = [
        &insert(6, 7),
        "INSERT INTO readings VALUES ('2024-01-01 03:03', 1, 7000), ('2023-12-01', 4, 14)",
        "UPDATE readings SET v = v - 490 WHERE device = 2 AND at < '2024-01-02'",
        "UPDATE readings SET device = 4 WHERE device = 0 AND at = '2024-01-03 10:00'",
        "DELETE FROM readings WHERE device = 3 AND at >= '2024-01-04' AND at < '2024-01-05'",
        "DELETE FROM readings WHERE device = 0",
        "DELETE FROM readings WHERE v > 900",
        &format!("{} ON CONFLICT (device, at) DO UPDATE SET v = excluded.v + 7", insert(7, 8)),
        &format!("{} ON CONFLICT (device, at) DO UPDATE SET v = excluded.v + 7", insert(5, 5)),
        &format!("{} ON CONFLICT DO NOTHING", insert(4, 4)),
        &format!("INSERT INTO {direct} VALUES ('2024-01-02 01:01', 1, 700)"),
        &format!("UPDATE {direct} SET v = 0 WHERE device = 2"),
        &format!("DELETE FROM {direct} WHERE device = 3"),
        "UPDATE devices SET site = 'moved' WHERE device = 1",
        &format!("BEGIN; SAVEPOINT s; {}; ROLLBACK TO s; {}; COMMIT", insert(9, 10), insert(10, 11)),
        &format!("SET session_replication_role = replica; {}; RESET session_replication_role", insert(12, 12)),
    ];
    assert_follow(db, mode, &ALL, &statements);
    db.copy_in("COPY readings FROM STDIN", ["2024-01-03 00:01+00\t1\t7", "2024-02-01 00:00+00\t1\t707"]);
    assert_follow(db, mode, &ALL, &["SELECT"]);
    ALL.into_iter().for_each(|stream| db.assert_maintained(stream));
}

#[test]
#[ignore = "needs TimescaleDB"]
fn every_write_is_a_change_in_old_chunks_and_new() {
    for mode in MODES {
        let db = readings();
        db.create_all(mode, &ALL);
        every_write(&db, mode);
        let merge = format!(
            "MERGE INTO readings r USING ({}) s ON (r.device, r.at) = (s.device, s.at)
             WHEN MATCHED AND s.v < 300 THEN DELETE WHEN MATCHED THEN UPDATE SET v = s.v + 14
             WHEN NOT MATCHED THEN INSERT VALUES (s.at, s.device, s.v)",
            rows(12, 13)
        );
        assert_follow(&db, mode, &ALL, &["ALTER TABLE readings SET (timescaledb.compress = false)", &merge]);
    }
}

#[test]
#[ignore = "needs TimescaleDB"]
fn every_write_is_a_change_in_compressed_chunks() {
    for mode in MODES {
        let db = readings();
        db.run(COMPRESS);
        db.create_all(mode, &ALL);
        every_write(&db, mode);
    }
}

#[test]
#[ignore = "needs TimescaleDB"]
fn the_first_chunk_needs_no_recompute() {
    for mode in MODES {
        let db = with_timescaledb();
        db.run(&format!("{TABLES} {CONVERT} SELECT add_dimension('readings', by_hash('device', 2))"));
        db.create_all(mode, &ALL);
        assert_follow(&db, mode, &ALL, &[&insert(1, 2), COMPRESS, CORRECT]);
    }
}

#[test]
#[ignore = "needs TimescaleDB"]
fn chunks_may_number_their_columns_differently() {
    for mode in MODES {
        let db = readings();
        db.run("ALTER TABLE readings DROP v; ALTER TABLE readings ADD v int; UPDATE readings SET v = device * 300");
        db.create_all(mode, &ALL);
        assert_follow(&db, mode, &ALL, &[&insert(6, 7), CORRECT, COMPRESS, "DELETE FROM readings WHERE v > 800"]);
    }
}

#[test]
#[ignore = "needs TimescaleDB"]
fn the_other_modes_and_the_scheduler_follow_too() {
    let db = readings();
    let [auto, full, scheduled] = ["auto", "whole", "scheduled"].map(|name| HOURLY.named(name));
    db.create_in(Mode::Auto, auto);
    db.create_in(Mode::Full, full);
    db.create_scheduled("0s", scheduled);
    for statement in [&insert(6, 6), COMPRESS, CORRECT, "SELECT drop_chunks('readings', timestamptz '2024-01-03')"] {
        db.run(statement);
        db.assert_refreshes(auto);
        db.assert_refreshes(full);
        db.wait_until_current(scheduled);
    }
}

#[test]
#[ignore = "needs TimescaleDB"]
fn moving_rows_is_no_change() {
    let db = readings();
    db.create_all(Mode::Differential, &ALL);
    let (first, second) = (chunk(&db, 1), chunk(&db, 2));
    let moves = [
        &format!("SELECT reorder_chunk('{first}', 'readings_pkey')"),
        &format!("CALL split_chunk('{first}')"),
        COMPRESS,
        &format!("CALL split_chunk('{second}')"),
        "SELECT compress_chunk(c, recompress => true) FROM show_chunks('readings') c",
        "SELECT decompress_chunk(c) FROM show_chunks('readings') c",
        "VACUUM FULL readings",
    ];
    for statement in moves {
        db.run(statement);
        db.assert_all_incremental(&ALL);
        assert_eq!(db.last_action(HOURLY), "NO_DATA", "{statement}");
    }
    // And it loses none that is pending.
    let statements = [&format!("{CORRECT}; {COMPRESS}; {CORRECT}; {COMPRESS}"), "UPDATE devices SET site = 'moved'"];
    assert_follow(&db, Mode::Differential, &ALL, &statements);
}

#[test]
#[ignore = "needs TimescaleDB"]
fn settings_that_would_bypass_capture_or_hide_rows_do_not() {
    let db = readings();
    db.run(&format!("ALTER TABLE readings DROP CONSTRAINT readings_pkey; {COMPRESS}"));
    db.create_all(Mode::Differential, &ALL);
    db.run("SET timescaledb.enable_direct_compress_insert = on; SET timescaledb.enable_direct_compress_copy = on");
    db.run(&insert(5, 7));
    db.copy_in("COPY readings FROM STDIN", (0..60).map(|minute| format!("2024-02-01 00:{minute}+00\t1\t{minute}")));
    db.run("UPDATE devices SET site = 'moved'; SET timescaledb.enable_columnarscan = off");
    ALL.into_iter().for_each(|stream| db.refresh(stream));
    db.run("RESET timescaledb.enable_columnarscan");
    ALL.into_iter().for_each(|stream| db.assert_maintained(stream));

    db.run("UPDATE devices SET site = 'again'; SET timescaledb.restoring = on");
    db.refused(&JOINED.refresh_sql()).assert_mentions("timescaledb.restoring");
    db.run("SET timescaledb.restoring = off");
    db.assert_incremental(JOINED);

    let astray = format!("SET timescaledb.restoring = on; {}; SET timescaledb.restoring = off", insert(9, 9));
    assert_recompute(&db, Mode::Differential, &astray, "not to one of its chunks");
}

#[test]
#[ignore = "needs TimescaleDB"]
fn auto_counts_compressed_rows_as_it_weighs_a_change() {
    let db = readings();
    db.run(COMPRESS);
    db.create_all(Mode::Auto, &[HOURLY, JOINED]);
    assert_follow(&db, Mode::Auto, &[HOURLY, JOINED], &[&format!("{} LIMIT 200", insert(6, 6))]);
}

#[test]
#[ignore = "needs TimescaleDB"]
fn it_follows_changes_of_the_schema() {
    for mode in MODES {
        let db = readings();
        db.create_all(mode, &ALL);
        let owner = db.login("owner", &[]).value("SELECT current_user");
        let renaming = "ALTER TABLE readings RENAME v TO w; ALTER TABLE readings RENAME TO old;
             INSERT INTO old VALUES ('2024-03-01', 1, 700);
             ALTER TABLE old RENAME TO readings; ALTER TABLE readings RENAME w TO v";
        let statements = [renaming, &format!("ALTER TABLE readings OWNER TO {owner}"), &insert(6, 6), CORRECT];
        assert_follow(&db, mode, &ALL, &statements);
        db.run("ALTER TABLE readings SET (timescaledb.compress = false); ALTER TABLE readings ALTER v TYPE bigint");
        ALL.into_iter().for_each(|stream| db.assert_refreshes(stream));
        assert_follow(&db, mode, &ALL, &[&insert(7, 7), CORRECT]);
        db.run("ALTER TABLE readings SET (timescaledb.compress, timescaledb.compress_chunk_time_interval = '2 days')");
        assert_recompute(&db, mode, COMPRESS, "merged");
    }
}

#[test]
#[ignore = "needs TimescaleDB"]
fn a_frozen_rollup_outlives_its_chunks_with_no_recompute() {
    for mode in MODES {
        let db = readings();
        let expected = freeze(&db, mode);
        let hourly = [Stream::new(HOURLY.name, &expected)];
        let late = "UPDATE readings SET v = v * 2 WHERE device = 2";
        let drop = format!("{CORRECT}; SELECT drop_chunks('readings', timestamptz '2024-01-02')");
        assert_follow(&db, mode, &hourly, &[&insert(6, 6), late, COMPRESS, late, &drop, &insert(7, 7)]);
        run_policy(&db, "SELECT add_compression_policy('readings', interval '1 day')");
        run_policy(&db, "SELECT add_retention_policy('readings', now() - '2024-01-03 12:00')");
        assert_eq!(db.count("show_chunks('readings')"), 5);
        assert_follow(&db, mode, &hourly, &[CORRECT]);
        db.assert_maintained(hourly[0]);
        // This one adds to rows that are not frozen.
        db.run("SELECT drop_chunks('readings', timestamptz '2024-01-04')");
        db.assert_refreshes(hourly[0]);
    }
}

#[test]
#[ignore = "needs TimescaleDB"]
fn a_chunk_is_frozen_up_to_its_bound_whatever_the_type_of_time() {
    let kinds = [
        ("date", "date '2024-01-01' + n", "interval '7 days'", "date '2024-01-11'", "at"),
        (
            "timestamp",
            "date '2024-01-01' + n",
            "interval '7 days'",
            "timestamp '2024-01-11'",
            "time_bucket('1 day', at)",
        ),
        ("int", "n", "10", "10", "at"),
        ("bigint", "n", "10", "10", "at"),
    ];
    for (ty, time, width, bound, key) in kinds {
        let db = with_timescaledb();
        db.run(&format!(
            "CREATE TABLE t (at {ty} NOT NULL); SELECT create_hypertable('t', by_range('at', {width}));
             INSERT INTO t SELECT {time} FROM generate_series(0, 29) n"
        ));
        let query = format!("SELECT {key} AS k, count(*) FROM t GROUP BY 1");
        let [whole, partly] = ["whole", "partly"].map(|name| Stream::new(name, &query));
        let last = db.value(&format!("SELECT max(at) FROM t WHERE at < {bound}"));
        for (stream, condition) in [(whole, format!("k < {bound}")), (partly, format!("k < '{last}'"))] {
            let arguments = format!("NULL, 'DIFFERENTIAL', frozen_where => {}", literal(&condition));
            db.run(&stream.call_sql("create_stream_table", &arguments));
        }
        db.run(&format!("SELECT drop_chunks('t', {bound}); {}; {}", whole.refresh_sql(), partly.refresh_sql()));
        assert_eq!((db.count("whole"), db.last_action(whole)), (30, "NO_DATA".into()), "{ty}");
        assert_eq!((db.count("partly"), db.last_action(partly)), (29, "FULL".into()), "{ty}");
    }
}

#[test]
#[ignore = "needs TimescaleDB"]
fn a_chunk_that_can_be_read_comes_and_goes_as_its_rows() {
    for mode in MODES {
        let db = readings();
        db.create_all(mode, &ALL);
        let [first, second, third] = [1, 2, 3].map(|day| chunk(&db, day));
        let slices = r#"{"at": ["2024-01-01 00:00+00", "2024-01-02 00:00+00"]}"#;
        let statements = [
            &format!("{CORRECT}; CALL detach_chunk('{first}')"),
            &format!("UPDATE {first} SET v = v + 7"),
            &format!("CALL attach_chunk('readings', '{first}', '{slices}')"),
            CORRECT,
            &format!("TRUNCATE {second}"),
            &format!("{CORRECT}; DROP TABLE {third}"),
        ];
        assert_follow(&db, mode, &ALL, &statements);
    }
}

#[test]
#[ignore = "needs TimescaleDB"]
fn rows_that_go_unread_leave_a_recompute() {
    for mode in MODES {
        let db = readings();
        db.run(&insert(6, 9));
        db.create_all(mode, &ALL);
        let [third, fourth, fifth, sixth] = [3, 4, 5, 6].map(|day| chunk(&db, day));
        let drop = |day| format!("SELECT drop_chunks('readings', timestamptz '2024-01-{day}')");
        assert_recompute(&db, mode, &drop(2), "a chunk of a source was dropped");
        assert_recompute(&db, mode, &format!("CALL merge_chunks('{fifth}', '{sixth}')"), "merged");
        assert_recompute(&db, mode, &format!("{COMPRESS}; {}", drop(3)), "a chunk of a source was dropped");
        assert_recompute(&db, mode, &format!("{COMPRESS}; DROP TABLE {third} CASCADE"), "dropped");
        assert_recompute(&db, mode, &format!("{COMPRESS}; TRUNCATE {fourth}"), "truncated");
        let unseen = "ALTER TABLE readings DISABLE TRIGGER USER; DELETE FROM readings WHERE device = 2";
        assert_recompute(&db, mode, unseen, "disabled");
        assert_recompute(&db, mode, "TRUNCATE readings", "");
        assert_follow(&db, mode, &ALL, &[&insert(1, 2)]);
    }
}

#[test]
#[ignore = "needs TimescaleDB"]
fn a_new_query_finds_the_rows_of_compressed_chunks() {
    let db = readings();
    db.run(COMPRESS);
    db.create(TOTALS);
    let new = Stream::new(TOTALS.name, HOURLY.query);
    db.run(&format!("CALL pgtrickle.create_or_replace_stream_table_concurrently('totals', {})", literal(new.query)));
    let statements = [CORRECT, &insert(6, 6), "ALTER TABLE readings ADD note text", CORRECT];
    assert_follow(&db, Mode::Differential, &[new], &statements);
}

#[test]
#[ignore = "needs TimescaleDB"]
fn an_ordinary_role_can_make_its_source_a_hypertable() {
    for (mode, has_rows) in MODES.into_iter().flat_map(|mode| [(mode, false), (mode, true)]) {
        let db = with_timescaledb();
        let owner = db.login("owner", &["CREATE ON SCHEMA public"]);
        owner.run(&format!("{TABLES} {} WHERE {has_rows}", insert(1, 3)));
        owner.create_all(mode, &ALL);
        owner.run(CONVERT);
        ALL.into_iter().for_each(|stream| owner.assert_refreshes(stream));
        assert_follow(&owner, mode, &ALL, &[&insert(4, 5), COMPRESS, CORRECT]);
        let writer = db.login("writer", &["INSERT ON readings"]);
        writer.run(&insert(6, 7));
        assert_follow(&owner, mode, &ALL, &["SELECT"]);
        assert_recompute(&owner, mode, "SELECT drop_chunks('readings', timestamptz '2024-01-05')", "dropped");
    }
}

#[test]
#[ignore = "needs TimescaleDB"]
fn a_reader_needs_rights_on_the_hypertable_alone() {
    let db = readings();
    let reader = db.login("reader", &["CREATE ON SCHEMA public", "SELECT, TRIGGER ON readings, devices"]);
    reader.create_all(Mode::Differential, &ALL);
    db.run(&format!("{}; {COMPRESS}; {CORRECT}; UPDATE devices SET site = 'moved'", insert(6, 6)));
    reader.assert_all_incremental(&ALL);
}

#[test]
#[ignore = "needs TimescaleDB"]
fn reads_see_pending_changes_in_new_and_compressed_chunks() {
    for mode in MODES {
        let db = readings();
        db.create_all(mode, &ALL);
        db.run(&format!("SET pg_trickle.fresh_reads = {}; {COMPRESS}; BEGIN", mode != Mode::Immediate));
        let drop = "SELECT drop_chunks('readings', timestamptz '2024-01-03')";
        for statement in [CORRECT, "UPDATE devices SET site = 'moved'", &insert(6, 6), COMPRESS, CORRECT, drop] {
            db.run(statement);
            ALL.into_iter().for_each(|stream| db.assert_current(stream));
        }
        db.run("COMMIT");
        ALL.into_iter().for_each(|stream| db.assert_current(stream));
    }
}

#[test]
#[ignore = "needs TimescaleDB"]
fn a_chunk_that_is_made_during_a_refresh_waits_for_no_one() {
    let db = readings();
    db.create_all(Mode::Differential, &ALL);
    let other = db.another();
    other.run(&format!("BEGIN; {}", insert(6, 6)));
    db.run(CORRECT);
    db.assert_all_incremental(&ALL);
    db.run(&format!("{CORRECT}; COMMIT; BEGIN"));
    db.assert_all_incremental(&ALL);
    other.run(&format!("{}; COMMIT", insert(7, 7)));
    db.run("COMMIT");
    db.assert_all_incremental(&ALL);
}

#[test]
#[ignore = "needs TimescaleDB"]
fn writers_compression_and_refreshes_can_race() {
    for mode in MODES {
        let db = readings();
        db.create_all(mode, &ALL);
        let write = |n: u32| {
            format!(
                "INSERT INTO readings VALUES (timestamptz '2024-01-01 00:01' + {n} * interval '7 h', {n} % 4, {n} * 7);
                 UPDATE readings SET v = v / 2 WHERE device = {n} % 4 AND at::date = date '2024-01-01' + {n} % 9"
            )
        };
        let relabel = |n| format!("UPDATE devices SET site = 'site {n}' WHERE device = {n} % 4");
        let compress =
            |n| format!("SELECT compress_chunk(c) FROM (SELECT show_chunks('readings') c OFFSET {n} % 9 LIMIT 1) s");
        let refresh = |n| ALL[n as usize % ALL.len()].refresh_sql();
        let work: [&(dyn Fn(u32) -> String + Sync); 4] = [&write, &relabel, &compress, &refresh];
        std::thread::scope(|scope| {
            for (statement, session) in work.map(|statement| (statement, db.another())) {
                scope.spawn(move || {
                    session.run("SET deadlock_timeout = '50ms'");
                    for error in (0..30).filter_map(|n| session.try_run(&statement(n)).err()) {
                        assert!(error.code.starts_with("40") || error.code == "55P03", "{error}");
                    }
                });
            }
        });
        for stream in ALL {
            db.refresh(stream);
            db.assert_maintained(stream);
        }
    }
}

#[test]
#[ignore = "needs TimescaleDB"]
fn a_snapshot_from_before_a_compression_is_not_trusted() {
    let db = readings();
    db.run(&format!("{COMPRESS}; {CORRECT}"));
    db.create(JOINED);
    let other = db.another();
    for moves in [COMPRESS, "SELECT decompress_chunk(c) FROM show_chunks('readings') c"] {
        db.run("UPDATE devices SET site = site || '!'");
        db.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM devices");
        other.run(moves);
        db.try_run(&JOINED.refresh_sql()).unwrap_err().assert_code("40001");
        db.run("ROLLBACK");
        db.assert_incremental(JOINED);
    }
}

#[test]
#[ignore = "needs TimescaleDB"]
fn time_buckets_are_those_of_timescaledb() {
    let db = readings();
    let buckets = [
        "'7 min', at",
        "'1 week', at",
        "'5 days', at::timestamp",
        "'2 days', at::date",
        "'1 month', at",
        "'1 day', at, 'Asia/Kolkata'",
        "'1 hour', at, interval '10 min'",
    ];
    let queries = buckets.map(|bucket| {
        format!(
            "SELECT time_bucket({bucket}) AS b, sum(v), max(v), last(v, at) FROM readings WHERE device = 1 GROUP BY 1"
        )
    });
    let names = Vec::from_iter((0..queries.len()).map(|n| format!("bucket_{n}")));
    let streams = Vec::from_iter(names.iter().zip(&queries).map(|(name, query)| Stream::new(name, query)));
    db.run("SET TimeZone = 'America/New_York'");
    db.create_all(Mode::Differential, &streams);
    let old =
        "INSERT INTO readings SELECT at, 1, 5 FROM generate_series(timestamptz '1999-12-25', '2000-01-09', '7 h') at";
    assert_follow(&db, Mode::Differential, &streams, &[old, COMPRESS, "DELETE FROM readings WHERE v > 600", CORRECT]);
}

#[test]
#[ignore = "needs TimescaleDB"]
fn a_continuous_aggregate_is_a_source_unless_it_is_real_time() {
    let db = readings();
    db.run(&format!("CREATE MATERIALIZED VIEW rollup WITH (timescaledb.continuous) AS {}", HOURLY.query));
    let daily = Stream::new("daily", "SELECT hour::date AS day, sum(total) AS total, max(most) FROM rollup GROUP BY 1");
    db.create_all(Mode::Differential, &[daily, HOURLY]);
    let refresh = "CALL refresh_continuous_aggregate('rollup', NULL, NULL)";
    assert_follow(&db, Mode::Differential, &[daily, HOURLY], &[CORRECT, refresh, &insert(25, 26), refresh]);
    db.run(&format!("ALTER MATERIALIZED VIEW rollup SET (timescaledb.materialized_only = false); {}", insert(28, 28)));
    db.assert_recomputes(daily);
    db.run(&insert(29, 29));
    db.assert_recomputes(daily);
}

#[test]
#[ignore = "needs TimescaleDB"]
fn a_chunk_by_itself_is_recomputed_and_a_stream_table_is_no_hypertable() {
    let db = readings();
    let query = format!("SELECT count(*) FROM ONLY {}", chunk(&db, 1));
    let [own_rows, catalog] = [("own_rows", &*query), ("catalog", "SELECT count(*) FROM _timescaledb_catalog.chunk")]
        .map(|(name, query)| Stream::new(name, query));
    db.create_all(Mode::Auto, &[own_rows, catalog]);
    db.refused(&own_rows.named("at_once").create_sql(Mode::Immediate)).assert_mentions("the chunk");
    db.run(&format!("{COMPRESS}; {}", insert(6, 6)));
    db.assert_recomputes(own_rows);
    db.assert_recomputes(catalog);

    let convert = "SELECT create_hypertable('hourly', by_range('hour'), migrate_data => true)";
    db.create(HOURLY);
    db.refused(convert).assert_mentions("stream table");
    db.run("DELETE FROM readings");
    db.refresh(HOURLY);
    db.run(&format!("{convert}; {}", insert(1, 1)));
    db.refused(&HOURLY.refresh_sql()).assert_mentions("cannot be a hypertable");
    db.run(&HOURLY.drop_sql());
}

#[test]
#[ignore = "needs TimescaleDB"]
fn dropping_either_leaves_nothing_behind() {
    let triggers = "pg_trigger WHERE tgname ^@ 'pg_trickle_capture' OR tgname = 'pg_trickle_truncate'";
    let drops = [
        "DROP TABLE hourly",
        "DROP TABLE readings CASCADE",
        "DROP SCHEMA public CASCADE",
        "DROP EXTENSION timescaledb CASCADE",
        "DROP EXTENSION pg_trickle CASCADE",
        "DROP EXTENSION pg_trickle, timescaledb CASCADE",
        "DROP EXTENSION timescaledb, pg_trickle CASCADE",
    ];
    for (statement, mode) in drops.into_iter().flat_map(|statement| MODES.map(|mode| (statement, mode))) {
        let db = readings();
        freeze(&db, mode);
        db.run(&format!("{}; {COMPRESS}; {CORRECT}", insert(6, 6)));
        db.refused("DROP TABLE readings");
        db.run(statement);
        assert_eq!((db.count(triggers), db.count("pg_class WHERE relname = 'hourly'")), (0, 0), "{statement}");
        if db.count("pg_class WHERE relname = 'readings'") > 0 {
            db.run(&insert(7, 7));
        }
    }
}

#[test]
#[ignore = "needs TimescaleDB"]
fn a_dump_is_restored_with_its_frozen_rows() {
    let db = readings();
    let expected = freeze(&db, Mode::Differential);
    db.create_scheduled("0s", JOINED);
    db.run(&format!("{}; {COMPRESS}; {CORRECT}", insert(6, 6)));
    db.run("SELECT drop_chunks('readings', timestamptz '2024-01-03')");
    let restored = empty_database(&Server::shared());
    restored.run("CREATE EXTENSION timescaledb; SELECT timescaledb_pre_restore()");
    transfer(&db, &[], &restored, &PSQL);
    restored.run("SELECT timescaledb_post_restore(); SET TimeZone = 'UTC'");
    restored.run(&insert(7, 7));
    let hourly = Stream::new(HOURLY.name, &expected);
    restored.assert_refreshes(hourly);
    restored.wait_until_current(JOINED);
    assert_follow(&restored, Mode::Differential, &[hourly], &[&insert(8, 8), CORRECT]);
    restored.wait_until_current(JOINED);
}

#[test]
#[ignore = "needs TimescaleDB"]
fn values_that_compression_respells_are_followed() {
    let db = readings();
    db.run("ALTER TABLE readings ADD pause interval, ADD price numeric");
    let spelled = Stream::new("spelled", "SELECT pause::text, count(*) AS n FROM readings GROUP BY 1");
    let priced = Stream::new("priced", "SELECT price::text, count(*) AS n FROM readings GROUP BY 1");
    db.create_all(Mode::Differential, &[spelled, priced]);
    for _ in 0..2 {
        db.run("UPDATE readings SET (pause, price) = (SELECT '1 day'::interval, 1.0 WHERE v % 2 = 0 UNION ALL SELECT '24 hours', 1.00 WHERE v % 2 = 1)");
        db.assert_refreshes(spelled);
        let before = db.values("SELECT n FROM spelled ORDER BY pause");
        db.run(COMPRESS);
        db.assert_recomputes(spelled);
        assert_ne!(db.values("SELECT n FROM spelled ORDER BY pause"), before);
        db.assert_incremental(priced);
    }
}
