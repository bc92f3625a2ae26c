//! Changes that fire neither a row trigger nor an event trigger that tells of them.

use harness::{Cluster, Database, Mode, Stream, wait_until};

use crate::support::*;

const PARTITIONED: &str = "
CREATE TABLE events (id int, month int) PARTITION BY LIST (month);
CREATE TABLE january PARTITION OF events FOR VALUES IN (1);
CREATE TABLE february PARTITION OF events FOR VALUES IN (2);
INSERT INTO events SELECT g, 1 + g % 2 FROM generate_series(1, 20) g";

const MONTHS: Stream = Stream::new("months", "SELECT month, count(*) FROM events GROUP BY month");

/// Runs DDL as an extension does that makes its own tables, with no event.
fn silently(db: &Database, ddl: &str) {
    let each =
        |how| db.values(&format!("SELECT format('ALTER EVENT TRIGGER %I {how};', evtname) FROM pg_event_trigger"));
    db.run(&format!("{} {ddl}; {}", each("DISABLE").concat(), each("ENABLE ALWAYS").concat()));
}

#[test]
fn a_child_that_is_made_with_no_event_is_read() {
    let db = database();
    let (immediate, manual) = (TOTALS.named("immediate"), TOTALS.named("manual"));
    db.create_scheduled("0s", TOTALS);
    db.create_in(Mode::Immediate, immediate);
    db.create(manual);
    silently(&db, "CREATE TABLE chunk () INHERITS (src)");
    db.run("INSERT INTO chunk VALUES (1000, 1, 5)");
    db.wait_until_current(TOTALS);
    db.wait_until_current(immediate);
    wait_until("it shows as stale", || {
        db.count("pgtrickle.pgt_status() WHERE name ~ 'manual' AND staleness > '0'") == 1
    });
    db.assert_refreshes(manual);
    db.run("UPDATE chunk SET v = 6");
    db.assert_current(immediate);
    db.assert_incremental(manual);
    silently(&db, "DROP TABLE chunk");
    db.wait_until_current(TOTALS);
    db.wait_until_current(immediate);
}

#[test]
fn a_child_with_its_parents_triggers_reaches_an_immediate_table_at_once() {
    let db = database();
    db.create_in(Mode::Immediate, TOTALS);
    let trigger = db.value("SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE tgname = 'pg_trickle_capture'");
    db.run("BEGIN");
    silently(&db, &format!("CREATE TABLE chunk () INHERITS (src); {}", trigger.replace("ON public.src", "ON chunk")));
    db.run("INSERT INTO chunk VALUES (1000, 1, 5); COMMIT");
    db.assert_current(TOTALS);
}

#[test]
fn a_function_that_is_replaced_with_no_event_is_followed() {
    let db = database();
    let define = |factor| format!("CREATE OR REPLACE FUNCTION scaled(v int) RETURNS int IMMUTABLE RETURN v * {factor}");
    let stream = Stream::new("st", "SELECT id, scaled(v) FROM src");
    db.run(&define(2));
    db.create_scheduled("0s", stream);
    silently(&db, &define(3));
    db.wait_until_current(stream);
}

#[test]
fn a_stream_table_that_is_dropped_with_no_event_leaves_nothing() {
    let db = database();
    let before = inventory(&db);
    db.create_scheduled("0s", RUNNING);
    silently(&db, "DROP TABLE st_running");
    wait_until("its parts are gone", || inventory(&db) == before);
}

#[test]
fn a_cancelled_concurrent_detach_hides_the_partition() {
    let db = Database::create();
    db.run(PARTITIONED);
    db.create_scheduled("0s", MONTHS);
    let reader = db.another();
    reader.run("BEGIN; SELECT count(*) FROM events");
    let detach = Running::start(db.another(), "ALTER TABLE events DETACH PARTITION january CONCURRENTLY");
    wait_until("it is half done", || db.count("pg_inherits WHERE inhdetachpending") == 1);
    detach.cancel(&db);
    reader.run("COMMIT");
    assert_eq!(db.count("events"), 10);
    db.wait_until_current(MONTHS);
}

#[test]
fn an_expression_that_is_set_through_the_parent_reaches_a_partition() {
    let db = Database::create();
    let kinds = [(17, "STORED"), (18, "VIRTUAL")].into_iter().filter(|(major, _)| db.major_version() >= *major);
    for (_, kind) in kinds {
        let stream = Stream::new("st", "SELECT id, code FROM january");
        db.run(&format!("{PARTITIONED}; ALTER TABLE events ADD code int GENERATED ALWAYS AS (id * 2) {kind}"));
        db.create_in(Mode::Immediate, stream);
        db.run("ALTER TABLE events ALTER code SET EXPRESSION AS (id * 3)");
        db.assert_current(stream);
        db.run("DROP TABLE events CASCADE");
    }
}

#[test]
fn a_source_that_a_crash_emptied_is_empty_even_once_it_is_logged() {
    let cluster = Cluster::start();
    let db = furnish(cluster.session(), &[TOTALS]);
    db.run("ALTER TABLE src SET UNLOGGED");
    db.create(ROWS);
    cluster.stop("immediate");
    cluster.launch();
    let db = cluster.session();
    db.run("ALTER TABLE src SET LOGGED");
    for stream in [TOTALS, ROWS] {
        db.refresh(stream);
        assert_eq!(db.count(stream.name), 0);
    }
}

#[test]
fn reindexing_concurrently_changes_nothing() {
    let extremes = Stream::new("extremes", "SELECT grp, max(v) FROM src GROUP BY grp");
    let streams = [TOTALS, RUNNING, extremes];
    let db = database_with(&streams);
    assert_working(&db, &streams);
    let states = db.values("SELECT oid::regclass FROM pg_class WHERE relname ~ '^state_[0-9_]+$' AND relkind = 'r'");
    for table in states.iter().map(String::as_str).chain(["st_running", "pgtrickle_internal.changes"]) {
        // The reader holds it up after the indexes have changed their names, and before the old one goes.
        let reader = db.another();
        reader.run(&format!("BEGIN; LOCK {table} IN ACCESS SHARE MODE"));
        let reindex = Running::start(db.another(), &format!("REINDEX TABLE CONCURRENTLY {table}"));
        reindex.settle(&db);
        for _ in 0..2 {
            write(&db);
            db.assert_all_incremental(&streams);
        }
        reader.run("COMMIT");
        reindex.succeeds();
        write(&db);
        db.assert_all_incremental(&streams);
    }
}
