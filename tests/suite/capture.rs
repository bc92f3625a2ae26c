//! Ways of writing that a case file cannot express, and the change log's upkeep.

use harness::{Cluster, Mode, Stream, wait_until};

use crate::support::*;

const LOG: &str = "pgtrickle_internal.changes";

#[test]
fn copy_from() {
    let db = database_with(&ALL);
    db.copy_in("COPY src FROM STDIN", (1000..4000).map(|id| format!("{id}\t{}\t\\N", id % 25)));
    db.assert_all_incremental(&ALL);
}

#[test]
fn prepared_transactions_count_once_committed() {
    let db = database_with(&ALL);
    let (writer, gid) = (db.another(), &db.database);
    for (id, ending) in [(1000, "COMMIT"), (1001, "ROLLBACK"), (1002, "COMMIT")] {
        writer.run(&format!("BEGIN; INSERT INTO src VALUES ({id}, 1, 1); PREPARE TRANSACTION '{gid}'"));
        writer.run("UPDATE src SET v = v + 1 WHERE id = 7");
        db.assert_all_incremental(&ALL);
        db.run(&format!("{ending} PREPARED '{gid}'"));
        db.assert_all_incremental(&ALL);
    }
}

#[test]
fn savepoints_around_full_batches_and_refreshes() {
    let db = database_with(&ALL);
    let insert = |from: i32, count: i32| {
        db.run(&format!("INSERT INTO src SELECT g, g % 20, g FROM generate_series({from}, {from} + {count}) g"));
    };
    db.run("BEGIN");
    insert(1_000, 10);
    db.run("SAVEPOINT a");
    insert(10_000, 3000);
    db.run("SAVEPOINT b; DELETE FROM src WHERE id % 2 = 0; RELEASE b");
    db.assert_all_incremental(&ALL);
    db.run("ROLLBACK TO a");
    insert(20_000, 1500);
    db.run("SAVEPOINT c");
    db.refused("INSERT INTO src SELECT 200 + g % 2500, 1, 1 FROM generate_series(2000, 9000) g");
    db.run("ROLLBACK TO c; SAVEPOINT d; TRUNCATE src; ROLLBACK TO d; COMMIT");
    db.assert_all_incremental(&ALL);
}

#[test]
fn a_transaction_that_creates_writes_and_refreshes() {
    let db = database_with(&[ROWS]);
    db.run("BEGIN");
    write(&db);
    db.create_all(Mode::Differential, &ALL[1..]);
    write(&db);
    db.assert_all_incremental(&ALL);
    write(&db);
    db.run("COMMIT");
    db.assert_all_incremental(&ALL);
}

#[test]
fn a_procedure_that_commits_and_a_deferred_trigger_that_writes() {
    let db = database_with(&ALL);
    db.run(
        "CREATE FUNCTION bump() RETURNS trigger LANGUAGE plpgsql
         AS 'BEGIN UPDATE src SET v = v + 1 WHERE grp = new.grp; RETURN NULL; END';
         CREATE CONSTRAINT TRIGGER bump AFTER UPDATE ON dim INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION bump()",
    );
    db.run(
        "DO $$ BEGIN FOR i IN 1..6 LOOP
           UPDATE dim SET label = label || '.' WHERE grp = i;
           IF i % 3 = 0 THEN ROLLBACK; ELSE COMMIT; END IF;
         END LOOP; END $$",
    );
    db.assert_all_incremental(&ALL);
}

#[test]
fn a_refresh_in_the_middle_of_a_write_is_refused_or_harmless() {
    let db = database_with(&ALL);
    for stream in ALL {
        let refresh = stream.refresh_sql();
        let sql = format!("WITH u AS (UPDATE src SET v = v + 1 RETURNING 1) {refresh} FROM (SELECT count(*) FROM u) n");
        if let Err(error) = db.try_run(&sql) {
            assert!(error.is_refusal(), "{error}");
        }
    }
    assert_working(&db, &ALL);
}

#[test]
fn a_change_to_an_unread_column_is_no_data() {
    let db = database();
    db.run("ALTER TABLE src ADD note text");
    db.create(TOTALS);
    db.run("UPDATE src SET note = 'seen', v = v");
    db.assert_refreshes(TOTALS);
    assert_eq!(db.last_action(TOTALS), "NO_DATA");
}

#[test]
fn the_log_keeps_what_a_slow_reader_needs_and_then_lets_go() {
    let db = database_with(&[ROWS, TOTALS]);
    for _ in 0..100 {
        write(&db);
        db.refresh(ROWS);
    }
    db.assert_incremental(TOTALS);
    wait_until("the log is cleaned", || {
        db.run("UPDATE src SET v = v + 1 WHERE id = 150");
        db.assert_incremental(ROWS);
        db.assert_incremental(TOTALS);
        db.count(LOG) < 50
    });
}

#[test]
fn a_damaged_batch_gives_a_warning_and_a_recompute() {
    let cluster = harness::Cluster::start();
    let db = furnish(cluster.session(), &ALL);
    for damage in
        ["''", "substr(#, 1, length(#) / 2)", "sha512(#)", "substr(#, 1, 8) || decode(repeat('ff', length(#)), 'hex')"]
    {
        write(&db);
        db.run(&format!("UPDATE {LOG} SET batch = {}", damage.replace('#', "batch")));
        for stream in ALL {
            db.try_run(&stream.refresh_sql()).expect_err("it warns").assert_code("XX001");
            db.assert_current(stream);
        }
        cluster.take_log();
    }
    assert_working(&db, &ALL);
}

#[test]
fn a_disabled_or_dropped_trigger_is_noticed() {
    let drop_triggers = "DO $$ DECLARE t name; BEGIN
        FOR t IN SELECT tgname FROM pg_trigger WHERE tgrelid = 'src'::regclass LOOP
          EXECUTE format('DROP TRIGGER %I ON src', t);
        END LOOP; END $$";
    let disable = "ALTER TABLE src DISABLE TRIGGER ALL";
    for (before, after) in [(disable, ""), (disable, "ALTER TABLE src ENABLE TRIGGER ALL"), (drop_triggers, "")] {
        let db = database_with(&[TOTALS, ROWS]);
        let refusal = db.try_run(before).err();
        assert!(refusal.as_ref().is_none_or(|error| error.is_refusal()), "{refusal:?}");
        write(&db);
        db.run(after);
        match db.try_run(&TOTALS.refresh_sql()) {
            Ok(_) => assert_working(&db, &[TOTALS, ROWS]),
            Err(error) => assert!(error.assert_mentions("trigger").is_refusal()),
        }
    }
}

#[test]
fn a_renamed_trigger_counts_no_change_twice_and_is_not_left_behind() {
    let db = database_with(&[TOTALS]);
    db.run("ALTER TRIGGER pg_trickle_capture ON src RENAME TO \"my name\"");
    assert_working(&db, &[TOTALS]);
    db.run("ALTER TRIGGER pg_trickle_truncate ON src RENAME TO other; DROP TABLE st_totals");
    assert_eq!(db.count("pg_trigger WHERE tgrelid = 'src'::regclass"), 0);
}

#[test]
fn with_no_scheduler_immediate_commits_trim_the_log() {
    let cluster = Cluster::init("".as_ref());
    cluster.configure("pg_trickle.enabled = off");
    cluster.launch();
    let db = furnish(cluster.session(), &[]);
    db.create_in(Mode::Immediate, TOTALS);
    (0..300).for_each(|_| write(&db));
    db.assert_current(TOTALS);
    assert!(db.count(LOG) < 150);
}

#[test]
fn a_write_queues_no_trigger_event() {
    let db = database_with(&[TOTALS]);
    let plan = db.values("EXPLAIN ANALYZE UPDATE src SET v = v + 1").join("\n");
    assert!(!plan.contains("Trigger"), "{plan}");
    db.assert_incremental(TOTALS);
}

#[test]
fn a_large_value_that_an_update_keeps_is_logged_once_or_not_at_all() {
    let db = database();
    db.run(
        "ALTER TABLE src ADD body text, ADD hits int;
         UPDATE src SET body = (SELECT string_agg(repeat(md5(g::text), 50), '') FROM generate_series(1, 3000) g) WHERE id = 1",
    );
    let stream = Stream::new("st", "SELECT id, v, body FROM src");
    db.create(stream);
    let logged = || db.number(&format!("SELECT coalesce(sum(bytes), 0) FROM {LOG}"));
    db.run("UPDATE src SET hits = 1 WHERE id = 1");
    assert_eq!(logged(), 0);
    db.run("UPDATE src SET v = 0 WHERE id = 1");
    assert!(logged() < db.number("SELECT pg_column_size(body) FROM src WHERE id = 1") * 3 / 2);
    db.assert_incremental(stream);
}

#[test]
fn only_our_triggers_can_capture_a_row() {
    const CLAUSE: &str = "(pgtrickle_internal.written_row())['src'::regclass]";
    let db = database_with(&[TOTALS]);
    let user = db.login("writer", &["ALL ON src", "CREATE ON SCHEMA public"]);
    let trigger = format!(
        "CREATE TRIGGER again AFTER UPDATE ON src FOR EACH ROW WHEN ({CLAUSE}) EXECUTE FUNCTION suppress_redundant_updates_trigger()"
    );
    user.refused(&trigger).assert_code("42501");
    user.refused(&format!("CREATE TABLE mine (ok boolean CHECK ({CLAUSE}))")).assert_code("42501");
    db.refused(&format!("SELECT {CLAUSE} FROM src a, src b")).assert_code("42501");
    assert_working(&db, &[TOTALS]);
}

#[test]
fn a_refresh_from_another_triggers_condition_is_refused() {
    let db = database_with(&[TOTALS]);
    db.run(&format!(
        "CREATE FUNCTION peek() RETURNS boolean LANGUAGE sql AS $${}; SELECT false$$;
         CREATE TRIGGER early AFTER UPDATE ON src FOR EACH ROW WHEN (peek()) EXECUTE FUNCTION suppress_redundant_updates_trigger()",
        TOTALS.refresh_sql()
    ));
    db.refused("UPDATE src SET v = 0 WHERE id = 1").assert_code("55006");
}
