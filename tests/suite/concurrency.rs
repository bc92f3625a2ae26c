//! Writers, readers and refreshes that overlap.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use harness::{Database, Mode, wait_until};

use crate::support::*;

/// A database in which a refresh of `GATED` will wait at a closed gate.
fn gated() -> (Database, Gate) {
    let db = database();
    Gate::install(&db);
    db.create(GATED);
    db.run("INSERT INTO src VALUES (500, 1, -1)");
    let gate = Gate::close(&db);
    (db, gate)
}

#[test]
fn writers_may_commit_in_any_order() {
    let db = database_with(&ALL);
    let writers = [0, 1, 2, 3].map(|n| {
        let writer = db.another();
        writer.run(&format!(
            "BEGIN; UPDATE src SET v = 0 WHERE id = 1 + {n};
             INSERT INTO src SELECT 10000 * ({n} + 1) + g, g % 20, g FROM generate_series(1, 1500) g"
        ));
        writer
    });
    for (writer, ending) in [(3, "COMMIT"), (1, "ROLLBACK"), (0, "COMMIT"), (2, "COMMIT")] {
        writers[writer].run(ending);
        db.assert_all_incremental(&ALL);
    }
}

#[test]
fn a_running_refresh_blocks_no_one_and_loses_no_commit() {
    let (db, gate) = gated();
    let (early, before) = (db.another(), contents(&db, GATED));
    early.run("BEGIN; INSERT INTO src VALUES (0, 2, 5)");
    let refresh = gate.halt(db.another(), &GATED.refresh_sql());
    early.run("COMMIT");
    write(&db);
    assert_eq!(contents(&db, GATED), before);
    drop(gate);
    refresh.succeeds();
    db.assert_incremental(GATED);
}

#[test]
fn a_cancelled_refresh_loses_nothing() {
    let (db, gate) = gated();
    let before = contents(&db, GATED);
    write(&db);
    gate.halt(db.another(), &GATED.refresh_sql()).cancel(&db);
    assert_eq!(contents(&db, GATED), before);
    drop(gate);
    db.assert_incremental(GATED);
}

#[test]
fn two_refreshes_apply_a_change_once() {
    let (db, gate) = gated();
    let refreshes = [(); 2].map(|()| gate.halt(db.another(), &GATED.refresh_sql()));
    drop(gate);
    refreshes.into_iter().for_each(Running::succeeds);
    db.assert_current(GATED);
}

#[test]
fn a_writer_that_is_open_during_creation_is_not_missed() {
    let db = database();
    let writer = db.another();
    // Later ones find capture in place, but for fewer columns than they need.
    let narrow = harness::Stream::new("narrow", "SELECT grp FROM src");
    for (id, stream) in (1000..).zip([narrow, TOTALS, ROWS]) {
        writer.run(&format!("BEGIN; INSERT INTO src VALUES ({id}, 3, 5)"));
        let creation = Running::start(db.another(), &stream.create_sql(Mode::Differential));
        creation.settle(&db);
        writer.run("COMMIT");
        creation.succeeds();
        db.assert_refreshes(stream);
    }
    assert_working(&db, &[narrow, TOTALS, ROWS]);
}

#[test]
fn a_writer_with_an_older_snapshot_captures_for_a_new_stream_table() {
    let db = database();
    let writer = db.another();
    writer.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    db.create(TOTALS);
    write(&writer);
    writer.run("COMMIT");
    db.assert_incremental(TOTALS);
}

#[test]
fn repeatable_read_refreshes_to_its_own_snapshot() {
    let db = database_with(&ALL);
    let old = db.another();
    write(&db);
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    write(&db);
    old.assert_all_incremental(&ALL);
    old.run("COMMIT");
    db.assert_all_incremental(&ALL);
}

#[test]
fn repeatable_read_behind_another_refresh_is_told_to_retry() {
    let db = database_with(&[TOTALS]);
    let old = db.another();
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    write(&db);
    db.refresh(TOTALS);
    old.try_run(&TOTALS.refresh_sql()).expect_err("it is stale").assert_code("40001");
    old.run("ROLLBACK");
    assert_working(&old, &[TOTALS]);
}

#[test]
fn creation_under_repeatable_read_catches_up_with_missed_writers() {
    let db = database();
    let old = db.another();
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    write(&db);
    old.create(TOTALS);
    old.run("COMMIT");
    assert_working(&db, &[TOTALS]);
}

#[test]
fn many_writers_beside_refreshes_and_cancels() {
    let db = Database::create();
    db.run(bank::TABLES);
    db.create_all(Mode::Differential, &bank::STREAMS);
    let transfers = AtomicU32::new(0);
    let write = |session: &mut _, writer, rng: &mut _| {
        bank::transfer(session, writer, rng).expect("a writer never fails");
        transfers.fetch_add(1, Relaxed);
    };
    bank::beside_writers(&db, write, || {
        let mut round = 0;
        while round < 30 || (transfers.load(Relaxed) < 500 && round < 1000) {
            round += 1;
            let stream = bank::STREAMS[round % 3];
            // A timeout is a cancel that lands at a different point each time.
            let hurried = db.another();
            let limit = format!("SET statement_timeout = {}", 1 + round % 20);
            if let Err(error) = hurried.try_run(&limit).and_then(|_| hurried.try_run(&stream.refresh_sql())) {
                error.assert_code("57014");
            }
            db.run("BEGIN ISOLATION LEVEL REPEATABLE READ");
            db.assert_incremental(stream);
            db.run("COMMIT");
            db.refresh(bank::STREAMS[(round + 1) % 3]);
            bank::audit(&db).expect("the tables are readable");
        }
    });
    db.assert_all_incremental(&bank::STREAMS);
}

#[test]
fn a_first_fill_under_an_old_snapshot_loses_nothing_to_a_trimmed_log() {
    let db = database_with(&[ROWS]);
    db.run(&TOTALS.call_sql("create_stream_table", "NULL, 'DIFFERENTIAL', initialize => false"));
    let old = db.another();
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM dim");
    write(&db);
    db.refresh(ROWS);
    wait_until("the log is trimmed", || db.count("pgtrickle_internal.changes WHERE relation = 'src'::regclass") == 0);
    if let Err(error) = old.try_run(&TOTALS.refresh_sql()) {
        error.assert_code("40001");
    }
    old.run("COMMIT");
    assert_working(&db, &[TOTALS]);
}

#[test]
fn ddl_on_one_source_does_not_wait_for_another() {
    let db = database_with(&[JOINED]);
    let migration = db.another();
    migration.run("BEGIN; LOCK dim");
    db.run("ALTER TABLE src ADD note text");
    migration.run("ALTER TABLE dim ADD note text; COMMIT");
    assert_working(&db, &[JOINED]);
}

#[test]
fn creation_deadlocks_with_no_writer_whatever_its_order() {
    let changes = ["UPDATE src SET v = v + 1", "UPDATE dim SET label = label || '.'"];
    for first in 0..2 {
        let db = database();
        db.run(&format!("BEGIN; {}", changes[first]));
        let creation = Running::start(db.another(), &JOINED.create_sql(Mode::Differential));
        creation.settle(&db);
        db.run(&format!("{}; COMMIT", changes[1 - first]));
        creation.succeeds();
        db.assert_current(JOINED);
    }
}

#[test]
fn a_drop_that_waits_behind_a_new_partition_leaves_no_trigger_on_it() {
    let db = Database::create();
    db.run("CREATE TABLE src (id int, grp int, v int) PARTITION BY LIST (grp)");
    db.create(TOTALS);
    db.run("BEGIN; CREATE TABLE part PARTITION OF src DEFAULT");
    let drop = Running::start(db.another(), &TOTALS.drop_sql());
    drop.settle(&db);
    db.run("COMMIT");
    drop.succeeds();
    assert_eq!(db.count("pg_trigger WHERE tgrelid = 'part'::regclass"), 0);
}
