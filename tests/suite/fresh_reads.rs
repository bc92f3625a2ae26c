//! `pg_trickle.fresh_reads`. The cases and the random queries also compare a fresh read before each refresh.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use harness::{Cluster, Database, Mode, Session, Stream, wait_until};

use crate::support::*;

const ON: &str = "SET pg_trickle.fresh_reads = on";
const SUM: &str = "SELECT sum(v) FROM src";

fn fresh(db: &Session) -> Session {
    let reader = db.another();
    reader.run(ON);
    reader
}

/// Asserts that each is right, and that no query was run for it.
#[track_caller]
fn assert_fresh(reader: &Session, streams: &[Stream]) {
    for &stream in streams {
        reader.assert_current(stream);
        assert_eq!(reader.fresh_method(stream), "pending changes", "{}", stream.name);
    }
}

/// The rows of users' tables and of states that the statement reads, once it has been planned.
fn rows_read(reader: &Session, sql: &str) -> i64 {
    let read = "SELECT sum(seq_tup_read + coalesce(idx_tup_fetch, 0)) FROM pg_stat_xact_user_tables
                WHERE schemaname = 'public' OR relname LIKE 'state%'";
    reader.run(sql);
    let before = reader.number(&format!("BEGIN; {read}"));
    reader.run(sql);
    reader.number(&format!("{read}; COMMIT")) - before
}

fn large_database() -> Database {
    let db = database();
    db.run("INSERT INTO src SELECT g, g % 20, g % 1000 + 1 FROM generate_series(1000, 30000) g; CREATE INDEX ON src (grp); ANALYZE");
    db
}

#[test]
fn it_writes_nothing_and_leaves_the_table_as_it_was() {
    let streams = [&ALL[..], &[GRAND]].concat();
    let db = database_with(&streams);
    let (reader, before) = (fresh(&db), contents(&db, TOTALS));
    write(&db);
    reader.run("BEGIN READ ONLY");
    assert_fresh(&reader, &streams);
    assert_eq!(reader.value("SELECT pg_current_xact_id_if_assigned()"), "");
    assert_eq!(
        reader.count(
            "pg_locks JOIN pg_class c ON c.oid = relation WHERE pid = pg_backend_pid() AND relname LIKE 'state%'"
        ),
        0
    );
    reader.run("COMMIT; RESET pg_trickle.fresh_reads");
    assert_eq!(contents(&reader, TOTALS), before);
}

#[test]
fn it_reaches_every_way_of_reading_and_plans_that_were_made_before() {
    let db = database_with(&[TOTALS]);
    db.run(
        "SET plan_cache_mode = force_generic_plan;
         PREPARE total AS SELECT sum(total) FROM st_totals;
         CREATE VIEW seen WITH (security_barrier) AS TABLE st_totals;
         CREATE FUNCTION in_plpgsql() RETURNS numeric STABLE PARALLEL SAFE LANGUAGE plpgsql
             AS 'BEGIN RETURN (SELECT sum(total) FROM public.st_totals); END'",
    );
    let parallel = if db.major_version() < 16 { "force_parallel_mode" } else { "debug_parallel_query" };
    let in_worker = format!("SET LOCAL {parallel} = on; SELECT in_plpgsql()");
    let reads = [
        "EXECUTE total",
        "SELECT sum(total) FROM seen",
        "SELECT in_plpgsql()",
        &in_worker,
        "SELECT sum(((SELECT t FROM st_totals t WHERE t.grp = d.grp)).total) FROM dim d",
        "SELECT sum(total) FROM (TABLE st_totals UNION ALL SELECT grp, 0, 0 FROM dim) u WHERE grp >= 0",
    ];
    for _ in 0..3 {
        let stored = db.number(SUM);
        write(&db);
        reads.iter().for_each(|sql| assert_eq!(db.number(sql), stored, "{sql}"));
        db.run("BEGIN; SET LOCAL pg_trickle.fresh_reads = on");
        reads.iter().for_each(|sql| assert_eq!(db.number(sql), db.number(SUM), "{sql}"));
        let copied: i64 = db
            .copy_out("COPY st_totals (total) TO STDOUT")
            .lines()
            .map(|line| line.parse::<i64>().expect("a total"))
            .sum();
        assert_eq!(copied, db.number(SUM));
        db.run("COMMIT");
        db.refresh(TOTALS);
    }
}

#[test]
fn a_cursor_keeps_to_its_snapshot() {
    let db = database_with(&[TOTALS]);
    let reader = fresh(&db);
    write(&db);
    reader.run("BEGIN; UPDATE src SET v = 5000 WHERE id = 150");
    let wanted = reader.run(&format!("{} ORDER BY grp", TOTALS.query));
    for name in ["begun", "untouched", "held"] {
        let hold = if name == "held" { "WITH HOLD" } else { "" };
        reader.run(&format!("DECLARE {name} SCROLL CURSOR {hold} FOR SELECT * FROM st_totals ORDER BY grp"));
    }
    let first = reader.run("SAVEPOINT s; FETCH 3 FROM begun; ROLLBACK TO s");
    reader.run("DELETE FROM src WHERE id > 160");
    write(&db);
    db.refresh(TOTALS);
    assert_eq!([first, reader.run("FETCH ALL FROM begun")].concat(), wanted);
    assert_eq!(reader.run("FETCH ALL FROM untouched"), wanted);
    assert_eq!(reader.run("COMMIT; FETCH ALL FROM held"), wanted);
}

#[test]
fn a_statement_does_not_see_its_own_writes() {
    let db = database_with(&[TOTALS]);
    let reader = fresh(&db);
    reader.run("CREATE FUNCTION counted() RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT sum(n) FROM st_totals); END'");
    let inserted =
        reader.values("INSERT INTO src SELECT g, 1, counted() FROM generate_series(1000, 1002) g RETURNING v");
    assert_eq!(inserted, ["200"; 3]);
    assert_eq!(reader.number("WITH gone AS (DELETE FROM src RETURNING 1) SELECT sum(n) FROM st_totals WHERE (SELECT count(*) FROM gone) > 0"), 203);
}

#[test]
fn an_old_snapshot_is_served_through_refreshes_rebuilds_and_new_queries() {
    let db = large_database();
    db.create_all(Mode::Differential, &ALL);
    for level in ["REPEATABLE READ", "SERIALIZABLE"] {
        let reader = fresh(&db);
        write(&db);
        reader.run(&format!("BEGIN ISOLATION LEVEL {level}; {SUM}"));
        assert_working(&db, &ALL);
        reader.run("UPDATE src SET v = 0 WHERE id = 150; SAVEPOINT s; DELETE FROM src WHERE id = 151");
        assert_fresh(&reader, &ALL);
        reader.run("ROLLBACK TO s");
        assert_fresh(&reader, &ALL);
        reader.run("ROLLBACK");
    }
    let reader = fresh(&db);
    write(&db);
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    db.run(&format!(
        "{}; {}",
        RUNNING.alter_sql("refresh_mode => 'FULL'"),
        RUNNING.alter_sql("refresh_mode => 'AUTO'")
    ));
    db.refresh(RUNNING);
    let doubled = Stream::new(ROWS.name, "SELECT id, grp, v * 2 AS v FROM src");
    db.run(&doubled.call_sql("create_or_replace_stream_table", "NULL"));
    [RUNNING, doubled].into_iter().for_each(|stream| reader.assert_current(stream));
}

#[test]
fn it_waits_for_no_refresh() {
    let db = large_database();
    db.create(RUNNING);
    for recompute in ["", "ALTER TABLE src DISABLE TRIGGER USER;"] {
        db.run(&format!("{recompute} UPDATE src SET v = v + 1 WHERE id = 29990"));
        let refresher = db.another();
        refresher.run(&format!("BEGIN; {}", RUNNING.refresh_sql()));
        let reader = fresh(&db);
        reader.run("SET lock_timeout = '1s'");
        reader.assert_current(RUNNING);
        refresher.run("COMMIT");
    }
}

#[test]
fn indexes_serve_lookups_joins_and_orders() {
    let db = large_database();
    db.create_all(Mode::Differential, &[JOINED, TOTALS, GRAND]);
    db.run("CREATE INDEX ON st_joined (v DESC, id); CREATE INDEX ON st_joined (id); ANALYZE");
    db.run("UPDATE src SET v = 2000 - id % 1500 WHERE id BETWEEN 2000 AND 2040; DELETE FROM src WHERE id = 1999");
    let reader = fresh(&db);
    for read in [
        "SELECT * FROM $ WHERE id = 2001",
        "SELECT * FROM $ ORDER BY v DESC, id LIMIT 50",
        "SELECT min(v), max(v) FROM $",
        "SELECT j.* FROM generate_series(1990, 2010) g, LATERAL (SELECT * FROM $ WHERE id = g OFFSET 0) j ORDER BY id",
        "SELECT * FROM $ WHERE id IN (1999, 2000, 5000) OR id = 7 ORDER BY id",
    ] {
        let sql = read.replace('$', "st_joined");
        assert_eq!(reader.run(&sql), db.run(&read.replace('$', &format!("({}) q", JOINED.query))), "{sql}");
        let rows = rows_read(&reader, &sql);
        assert!(rows < 500, "{sql} read {rows} rows");
    }
    assert!(rows_read(&reader, "TABLE st_grand") < 100);
}

#[test]
fn a_condition_never_meets_a_row_that_is_gone() {
    let db = database_with(&[ROWS]);
    db.run("UPDATE src SET v = 0 WHERE id = 5");
    db.refresh(ROWS);
    db.run("UPDATE src SET v = 1 WHERE id = 5");
    assert_eq!(fresh(&db).count("st_rows WHERE 1000 / v > 0"), 200);
}

#[test]
fn a_due_recompute_runs_the_query_with_the_readers_conditions() {
    let db = large_database();
    db.create_all(Mode::Differential, &[ROWS, TOTALS, GRAND]);
    db.run(
        "CREATE TABLE kept AS TABLE src; TRUNCATE src; INSERT INTO src SELECT id, grp, v + 1 FROM kept; ANALYZE src",
    );
    let reader = fresh(&db);
    assert_eq!(reader.fresh_method(ROWS), "query, since a recompute is due");
    [ROWS, TOTALS, GRAND].into_iter().for_each(|stream| reader.assert_current(stream));
    reader.run("SET plan_cache_mode = force_generic_plan; PREPARE one (int) AS SELECT v FROM st_rows WHERE id = $1");
    assert_eq!(reader.values("EXECUTE one(7); EXECUTE one(8); EXECUTE one(NULL)"), ["8", "9"]);
    assert!(rows_read(&reader, "EXECUTE one(7); SELECT * FROM st_rows WHERE id IN (1, 2) AND 5 > v") < 10);
    // The rows go to a file, and are then looked up there.
    let looked_up = "SELECT sum((SELECT v FROM st_rows r WHERE r.id = k.id)) FROM kept k";
    assert_eq!(reader.value(&format!("SET work_mem = '64kB'; {looked_up}")), db.value(SUM));
}

#[test]
fn too_many_changes_for_memory_run_the_query() {
    let db = large_database();
    db.create(RUNNING);
    db.run("UPDATE src SET v = v + 1 WHERE id <= 20");
    let reader = fresh(&db);
    reader.run("SET work_mem = '64kB'");
    reader.assert_current(RUNNING);
    assert_eq!(reader.fresh_method(RUNNING), "query, since too many changes are pending");
}

#[test]
fn layers_are_evaluated_once_each() {
    let db = database();
    db.run("CREATE TABLE seed AS SELECT 1 AS grp, 1::bigint AS v");
    let mut names = vec!["seed".to_string(); 2];
    for layer in 0..24 {
        let query =
            format!("SELECT grp, a.v + b.v AS v FROM {} a JOIN {} b USING (grp)", names[layer], names[layer + 1]);
        names.push(format!("l{layer}"));
        db.create(Stream::new(&names[layer + 2], &query));
    }
    let (reader, read) = (fresh(&db), "SELECT v FROM l23 WHERE grp = 1");
    for change in ["UPDATE seed SET v = 2", "TRUNCATE seed; INSERT INTO seed VALUES (1, 2)"] {
        db.run(change);
        assert_eq!(reader.number(read), 2 * 121_393);
        assert!(rows_read(&reader, read) < 500);
    }
}

#[test]
fn a_reader_needs_only_the_table_and_learns_nothing_of_hidden_rows() {
    let db = database_with(&[RATIO]);
    db.run("ALTER TABLE st_ratio ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON st_ratio USING (id % 100 < 3)");
    let reader = db.login("reader", &["SELECT ON st_ratio"]);
    reader.run(ON);
    db.run("INSERT INTO src VALUES (1001, 1, 500), (1050, 1, 500)");
    assert_eq!(reader.values("SELECT id FROM st_ratio WHERE ratio = 2 AND 1 / (id - 1050) < 9"), ["1001"]);
    db.run("UPDATE src SET v = 0 WHERE id = 50");
    let errors = [50, 51].map(|id| reader.refused(&format!("SELECT * FROM st_ratio WHERE id = {id}")).to_string());
    assert_eq!(errors[0], errors[1]);
    assert!(!errors[0].contains("division"), "{}", errors[0]);
    fresh(&db).refused("TABLE st_ratio").assert_mentions("division by zero");
}

#[test]
fn a_reader_cannot_steer_the_owners_query() {
    let db = database();
    let chosen =
        Stream::new("chosen", "SELECT id FROM src WHERE grp::text = coalesce(current_setting('app.grp', true), '1')");
    db.create_in(Mode::Auto, chosen);
    let reader = db.login("reader", &["SELECT ON chosen"]);
    reader.run(&format!("{ON}; SET app.grp = '2'"));
    reader.refused("TABLE chosen").assert_code("42501");
    fresh(&db).assert_current(chosen);
}

#[test]
fn foreign_keys_go_by_the_stored_rows() {
    let db = database_with(&[TOTALS]);
    db.run("ALTER TABLE st_totals ADD UNIQUE (grp); CREATE TABLE note (grp int REFERENCES st_totals (grp)); CREATE TABLE loose AS SELECT 77 AS grp");
    let reader = fresh(&db);
    reader.run("INSERT INTO src VALUES (1000, 77, 1); INSERT INTO note VALUES (1)");
    reader.refused("INSERT INTO note VALUES (77)").assert_code("23503");
    reader.refused("ALTER TABLE loose ADD FOREIGN KEY (grp) REFERENCES st_totals (grp)").assert_code("23503");
    reader.refused("SELECT * FROM st_totals FOR UPDATE").assert_mentions("fresh_reads");
}

#[test]
fn write_skew_through_a_fresh_read_is_caught() {
    let db = database_with(&[TOTALS]);
    let sessions = [fresh(&db), fresh(&db)];
    for (grp, session) in sessions.iter().enumerate() {
        session.run(&format!("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT n FROM st_totals WHERE grp = {grp}"));
    }
    let commit = |(grp, session): (usize, &Session)| {
        session.try_run(&format!("INSERT INTO src VALUES (1000 + {grp}, 1 - {grp}, 1); COMMIT"))
    };
    let errors: Vec<_> =
        sessions.iter().enumerate().filter_map(|pair| commit(pair).err()).map(|error| error.code).collect();
    assert_eq!(errors, ["40001"]);
}

#[test]
fn it_works_on_a_standby() {
    let primary = Cluster::start();
    let streams = [&ALL[..], &[GRAND]].concat();
    let db = furnish(primary.session(), &streams);
    let standby = primary.base_backup(&["--write-recovery-conf"]);
    let (reader, open) = (fresh(&standby.session()), db.another());
    open.run("BEGIN; INSERT INTO src VALUES (-1, 1, 1)");
    for round in 0..4 {
        write(&db);
        if round == 2 {
            db.refresh(GRAND);
            open.run("COMMIT");
        }
        let position = db.value("SELECT pg_current_wal_lsn()");
        wait_until("it is replayed", || {
            reader.value(&format!("SELECT pg_last_wal_replay_lsn() >= '{position}'")) == "t"
        });
        assert_eq!(reader.value(SUM), db.value(SUM));
        assert_fresh(&reader, &streams);
    }
}

#[test]
fn it_never_differs_beside_writers_and_refreshes() {
    let db = Database::create();
    db.run(bank::TABLES);
    bank::STREAMS.into_iter().for_each(|stream| db.create_scheduled("50ms", stream));
    let transfers = AtomicU32::new(0);
    let write = |session: &mut Session, writer, rng: &mut _| {
        bank::transfer(session, writer, rng).expect("a writer never fails");
        transfers.fetch_add(1, Relaxed);
    };
    bank::beside_writers(&db, write, || {
        wait_until("the writers have done their share", || {
            bank::audit_fresh(&db);
            transfers.load(Relaxed) >= 1500
        });
    });
}
