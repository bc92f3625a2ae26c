//! IMMEDIATE mode: current within the writing transaction, without queueing writers.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use harness::{Database, Mode, Session, Stream, wait_until};

use crate::support::*;

fn immediate(streams: &[Stream]) -> Database {
    let db = database();
    db.create_all(Mode::Immediate, streams);
    db
}

#[track_caller]
fn assert_all_current(db: &Session, streams: &[Stream]) {
    for &stream in streams {
        db.assert_current(stream);
    }
}

#[test]
fn others_see_the_change_and_its_effect_in_one_commit() {
    let db = immediate(&ALL);
    let (writer, before) = (db.another(), contents(&db, TOTALS));
    writer.run("BEGIN");
    write(&writer);
    assert_all_current(&writer, &ALL);
    assert_eq!(contents(&db, TOTALS), before);
    writer.run("COMMIT");
    ALL.into_iter().for_each(|stream| db.assert_maintained(stream));
}

#[test]
fn a_trigger_of_any_name_reads_it_as_current() {
    let db = immediate(&[TOTALS]);
    db.run(
        "CREATE TABLE seen (stored numeric, actual numeric);
         CREATE FUNCTION look() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN
             INSERT INTO seen SELECT (SELECT sum(total) FROM st_totals), (SELECT sum(v) FROM src); RETURN NULL; END'",
    );
    for name in ["a", "z"] {
        db.run(&format!(
            "CREATE TRIGGER {name}_row AFTER INSERT OR UPDATE OR DELETE ON src FOR EACH ROW EXECUTE FUNCTION look();
             CREATE TRIGGER {name}_all AFTER INSERT OR TRUNCATE ON src EXECUTE FUNCTION look()"
        ));
    }
    for change in ["INSERT INTO src VALUES (1000, 1, 5)", "UPDATE src SET v = 0 WHERE id < 3", "TRUNCATE src"] {
        db.run(change);
    }
    assert_eq!((db.count("seen"), db.count("seen WHERE stored IS DISTINCT FROM actual")), (10, 0));
}

#[test]
fn a_parallel_safe_function_reads_it_as_current() {
    let db = immediate(&[TOTALS]);
    let setting = if db.major_version() < 16 { "force_parallel_mode" } else { "debug_parallel_query" };
    db.run(&format!(
        "CREATE FUNCTION counted() RETURNS numeric STABLE PARALLEL SAFE LANGUAGE plpgsql
         AS 'BEGIN RETURN (SELECT sum(n) FROM public.st_totals); END'; SET {setting} = on"
    ));
    assert_eq!(db.number("BEGIN; INSERT INTO src VALUES (1000, 1, 5); SELECT counted()"), 201);
}

#[test]
fn the_writer_sees_its_effect_however_it_reads() {
    let db = immediate(&[TOTALS]);
    db.run(
        "SET plan_cache_mode = force_generic_plan;
         PREPARE total AS SELECT sum(total) FROM st_totals;
         CREATE VIEW seen AS TABLE st_totals;
         CREATE FUNCTION in_plpgsql() RETURNS numeric LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT sum(total) FROM st_totals); END';
         CREATE FUNCTION inlined() RETURNS SETOF st_totals STABLE LANGUAGE sql AS 'TABLE st_totals'",
    );
    let check = || {
        let wanted = db.number("SELECT sum(v) FROM src");
        for sql in [
            "SELECT sum(total) FROM st_totals",
            "EXECUTE total",
            "SELECT sum(total) FROM seen",
            "SELECT in_plpgsql()",
            "SELECT sum(total) FROM inlined()",
            "WITH t AS MATERIALIZED (TABLE st_totals) SELECT (SELECT sum((t).total) FROM t)",
            "SELECT sum(((SELECT t FROM st_totals t WHERE t.grp = d.grp)).total) FROM dim d",
        ] {
            assert_eq!(db.number(sql), wanted, "{sql}");
        }
        for source in ["st_totals (total)", "(SELECT total FROM st_totals)"] {
            let copied = db.copy_out(&format!("COPY {source} TO STDOUT"));
            let total: i64 = copied.lines().map(|line| line.parse::<i64>().expect("a total")).sum();
            assert_eq!(total, wanted, "COPY {source}");
        }
    };
    check();
    for sql in [
        "BEGIN; UPDATE src SET v = v + 1",
        "SAVEPOINT s; DELETE FROM src WHERE id < 50",
        "ROLLBACK TO s",
        "COMMIT",
        "BEGIN; TRUNCATE src; INSERT INTO src VALUES (1, 1, 1)",
        "ROLLBACK",
    ] {
        db.run(sql);
        check();
    }
}

#[test]
fn a_function_sees_the_effect_of_its_own_write() {
    let db = immediate(&[TOTALS]);
    db.run(
        "CREATE FUNCTION add(id int) RETURNS numeric LANGUAGE plpgsql AS $$ BEGIN
           IF id > 0 THEN INSERT INTO src VALUES (id, 1, 10); END IF;
           RETURN (SELECT sum(total) FROM st_totals);
         END $$",
    );
    let totals = db.values("SELECT add(id) FROM unnest('{0, 1000, 1001}'::int[]) id");
    assert_eq!(totals, ["20100", "20110", "20120"]);
}

#[test]
fn chains_diamonds_and_deferred_readers() {
    let both = Stream::new("st_both", "SELECT r.id, r.v, t.total FROM st_rows r JOIN st_totals t USING (grp)");
    let streams = [ROWS, TOTALS, GRAND, both];
    let db = immediate(&streams);
    let deferred = Stream::new("deferred", "SELECT total, count(*) FROM st_both GROUP BY 1");
    db.create(deferred);
    db.run("BEGIN");
    write(&db);
    assert_all_current(&db, &streams);
    db.run("COMMIT");
    assert_all_current(&db.another(), &streams);
    db.assert_incremental(deferred);
}

#[test]
fn a_table_moves_between_modes_with_changes_pending() {
    let db = database_with(&[TOTALS]);
    for mode in [Mode::Immediate, Mode::Differential, Mode::Immediate, Mode::Full, Mode::Immediate, Mode::Auto] {
        write(&db);
        db.run(&TOTALS.alter_sql(&format!("refresh_mode => '{mode}'")));
        write(&db.another());
        if mode != Mode::Immediate {
            db.refresh(TOTALS);
        }
        db.assert_current(TOTALS);
    }
}

#[test]
fn a_refresh_by_hand_is_harmless() {
    let db = immediate(&ALL);
    db.run("BEGIN");
    write(&db);
    ALL.into_iter().for_each(|stream| db.assert_refreshes(stream));
    write(&db);
    db.run("COMMIT");
    assert_all_current(&db, &ALL);
    db.assert_refreshes(TOTALS);
}

#[test]
fn open_writers_do_not_block_one_another() {
    let db = immediate(&ALL);
    let other = db.another();
    db.run("BEGIN; INSERT INTO src VALUES (1000, 1, 1)");
    other.run("BEGIN; INSERT INTO src VALUES (1001, 1, 2); UPDATE dim SET label = 'new' WHERE grp = 1");
    assert_all_current(&db, &ALL);
    assert_all_current(&other, &ALL);
    other.run("COMMIT");
    assert_all_current(&db, &ALL);
    db.run("COMMIT");
    assert_all_current(&other, &ALL);
}

#[test]
fn stricter_isolation_is_right_or_told_to_retry() {
    let db = immediate(&ALL);
    for (id, level) in [(1000, "REPEATABLE READ"), (2000, "SERIALIZABLE")] {
        let begin = format!("BEGIN ISOLATION LEVEL {level}; INSERT INTO src VALUES ({id}, 1, 1)");
        let writer = db.another();
        writer.run(&begin);
        db.run("UPDATE dim SET label = label || '.' WHERE grp = 1; UPDATE src SET v = v + 1 WHERE id = 1");
        assert_all_current(&writer, &ALL);
        if let Err(error) = writer.try_run("COMMIT") {
            error.assert_code("40001");
            writer.run(&format!("{begin}; COMMIT"));
        }
        assert_all_current(&db, &ALL);
    }
}

#[test]
fn a_failing_query_fails_the_commit_and_is_named() {
    let db = immediate(&[RATIO, TOTALS]);
    db.run("BEGIN; UPDATE src SET v = 0 WHERE id = 50");
    db.refused("COMMIT").assert_code("22012").assert_mentions(RATIO.name);
    assert_eq!(db.count("src WHERE v = 0"), 0);
    db.run("BEGIN; UPDATE src SET v = 0 WHERE id = 50; UPDATE src SET v = 5 WHERE id = 50; COMMIT");
    assert_all_current(&db, &[RATIO, TOTALS]);
}

#[test]
fn prepare_transaction_is_refused() {
    let db = immediate(&[TOTALS]);
    db.run("BEGIN; DELETE FROM src WHERE id = 1");
    db.refused(&format!("PREPARE TRANSACTION '{}'", db.database)).assert_mentions("IMMEDIATE");
    write(&db);
    db.assert_current(TOTALS);
}

#[test]
fn the_writer_reads_under_the_tables_own_grants_and_policies() {
    let db = immediate(&[TOTALS, ROWS]);
    db.run("ALTER TABLE st_totals ENABLE ROW LEVEL SECURITY; CREATE POLICY one ON st_totals USING (grp = 1)");
    let clerk = db.login("clerk", &["INSERT ON src", "SELECT ON st_totals"]);
    clerk.run("BEGIN; INSERT INTO src VALUES (1000, 1, 5), (1001, 2, 5)");
    assert_eq!(clerk.values("SELECT n FROM st_totals"), ["11"]);
    assert_eq!(clerk.copy_out("COPY st_totals (n) TO STDOUT"), "11\n");
    clerk.run("SAVEPOINT s");
    clerk.refused("TABLE st_rows").assert_code("42501");
    clerk.run("ROLLBACK TO s; COMMIT");
    assert_all_current(&db, &[TOTALS, ROWS]);
}

#[test]
fn eight_writers_never_deadlock_or_break_the_total() {
    let db = Database::create();
    db.run(bank::TABLES);
    db.create_all(Mode::Immediate, &bank::STREAMS);
    let (transfers, errors) = (AtomicU32::new(0), std::sync::Mutex::new(Vec::new()));
    let write = |session: &mut Session, writer, rng: &mut _| {
        if let Err(error) = bank::transfer(session, writer, rng) {
            errors.lock().expect("no panic").push(error);
            *session = session.another();
        }
        transfers.fetch_add(1, Relaxed);
    };
    bank::beside_writers(&db, write, || {
        wait_until("the writers have done their share", || {
            bank::audit(&db).expect("the tables are readable");
            db.run("BEGIN ISOLATION LEVEL REPEATABLE READ");
            assert_all_current(&db, &bank::STREAMS);
            db.run("COMMIT");
            transfers.load(Relaxed) >= 400
        });
    });
    let errors = errors.into_inner().expect("no panic");
    assert!(errors.is_empty(), "{} writers failed, first with {}", errors.len(), errors[0]);
    assert_all_current(&db, &bank::STREAMS);
}

#[test]
fn dropping_or_altering_it_does_not_fail_an_open_writer() {
    let new_query = TOTALS.alter_sql("query => 'SELECT grp, count(*) AS n, sum(id) AS total FROM src GROUP BY grp'");
    for sql in [TOTALS.drop_sql(), "DROP TABLE st_totals".into(), new_query] {
        let db = immediate(&[TOTALS]);
        db.run("BEGIN");
        write(&db);
        let ddl = Running::start(db.another(), &sql);
        ddl.settle(&db);
        db.run("COMMIT");
        ddl.succeeds();
    }
}

#[test]
fn the_writer_may_join_it_to_rows_that_it_changes_or_locks() {
    let db = immediate(&[TOTALS]);
    db.run("CREATE TABLE kept AS SELECT grp, 0::bigint AS total FROM dim");
    let kept = Stream::new("kept", "SELECT grp, sum(v) FROM src GROUP BY grp");
    for sql in [
        "UPDATE kept SET total = t.total FROM st_totals t WHERE t.grp = kept.grp",
        "MERGE INTO kept USING st_totals t ON t.grp = kept.grp WHEN MATCHED THEN UPDATE SET total = t.total",
    ] {
        // A concurrent update makes the statement look at the joined row again.
        db.run("BEGIN; UPDATE kept SET total = -1");
        let joiner = Running::start(db.another(), &format!("UPDATE src SET v = v + 1; {sql}"));
        joiner.settle(&db);
        db.run("COMMIT");
        joiner.succeeds();
        db.assert_current(kept);
    }
    db.run("BEGIN; INSERT INTO src VALUES (1000, 1, -1000000)");
    assert_eq!(
        db.values("SELECT grp FROM kept JOIN st_totals t USING (grp) WHERE t.total < 0 FOR UPDATE OF kept"),
        ["1"]
    );
    db.run("DELETE FROM kept USING st_totals t WHERE t.grp = kept.grp AND t.total < 0; COMMIT");
    assert_eq!(db.count("kept"), 19);
}

#[test]
fn a_plan_made_by_its_trigger_does_not_hide_a_later_write() {
    let db = immediate(&[TOTALS]);
    db.run(
        "CREATE FUNCTION grand() RETURNS numeric LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT sum(total) FROM public.st_totals); END'
         SET search_path = public;
         CREATE FUNCTION look() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM public.grand(); RETURN NULL; END';
         CREATE TRIGGER look AFTER UPDATE ON st_totals EXECUTE FUNCTION look()",
    );
    (0..3).for_each(|_| write(&db));
    db.run("BEGIN");
    write(&db);
    assert_eq!(db.value("SELECT grand()"), db.value("SELECT sum(v) FROM src"));
}
