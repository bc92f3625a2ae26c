//! The background processes: their slots, their settings, and what they must not stand in the way of.

use harness::{Cluster, Database, Server, Session, Stream, wait_until};

use crate::support::*;

fn processes(db: &Session, kind: &str) -> i64 {
    db.count(&format!("pg_stat_activity WHERE datname = current_database() AND backend_type = 'pg_trickle {kind}'"))
}

fn reconfigure(db: &Session, name: &str, value: &str) {
    db.run(&format!("ALTER SYSTEM SET pg_trickle.{name} = '{value}'"));
    db.run("SELECT pg_reload_conf()");
    wait_until("the setting is read", || db.value(&format!("SHOW pg_trickle.{name}")) == value);
}

/// Adds a stream table, and returns once a worker has refreshed it.
fn put_to_work(db: Session) -> Session {
    let db = furnish(db, &[]);
    db.create_scheduled("0s", TOTALS);
    assert_followed(&db);
    db
}

#[track_caller]
fn assert_followed(db: &Session) {
    write(db);
    db.wait_until_current(TOTALS);
}

fn log_bytes(db: &Session) -> f64 {
    Metrics::read(db).value("pgtrickle_source_log_bytes{source=\"public.src\"}")
}

#[test]
fn an_ordinary_owner_can_copy_rename_and_drop_a_busy_database() {
    let cluster = Cluster::start();
    cluster.session().run("CREATE ROLE keeper LOGIN CREATEDB");
    let keeper = Server { user: "keeper".into(), ..cluster.server.clone() }.connect("postgres");
    keeper.run("CREATE DATABASE one");
    drop(put_to_work(cluster.server.connect("one")));
    keeper.run("CREATE DATABASE two TEMPLATE one");
    assert_followed(&cluster.server.connect("one"));
    keeper.run("ALTER DATABASE one RENAME TO three");
    for (name, options) in [("two", ""), ("three", "WITH (FORCE)")] {
        assert_followed(&cluster.server.connect(name));
        let sessions = format!("pg_stat_activity WHERE datname = '{name}' AND backend_type = 'client backend'");
        wait_until("our session has gone", || cluster.session().count(&sessions) == 0);
        keeper.run(&format!("DROP DATABASE {name} {options}"));
    }
}

#[test]
fn a_refused_drop_stops_no_worker() {
    let db = Database::bare(&Server::shared(), "TEMPLATE template0");
    let session = put_to_work(db.another());
    let pids = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND backend_type ~ 'scheduler'";
    let before = session.values(pids);
    let stranger = db.login("stranger", &[]).server.connect("postgres");
    stranger.refused(&format!("DROP DATABASE {}", db.database)).assert_code("42501");
    stranger.refused(&format!("CREATE DATABASE stolen TEMPLATE {}", db.database)).assert_code("42501");
    assert_eq!((before.len(), session.values(pids)), (1, before));
}

#[test]
fn the_extension_can_be_dropped_under_load_and_made_again() {
    let db = database();
    for _ in 0..3 {
        // The clock keeps the workers busy with no writer to get in the way.
        for name in ["one", "two", "three"] {
            db.run(&Stream::new(name, "SELECT id, random() FROM src").call_sql("create_stream_table", "'0s'"));
        }
        db.create_scheduled("0s", TOTALS);
        assert_followed(&db);
        db.run("DROP EXTENSION pg_trickle CASCADE");
        wait_until("the processes leave", || processes(&db, "scheduler") + processes(&db, "worker") == 0);
        db.run("DROP TABLE IF EXISTS one, two, three, st_totals; CREATE EXTENSION pg_trickle");
    }
}

#[test]
fn a_shutdown_does_not_wait_for_a_refresh() {
    let cluster = Cluster::start();
    for mode in ["smart", "fast"] {
        let db = cluster.session();
        if mode == "smart" {
            db.run(
                "CREATE EXTENSION pg_trickle; CREATE TABLE bed (v int);
                 CREATE FUNCTION doze(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(600); RETURN 1; END'",
            );
            db.create_scheduled("0s", Stream::new("sleeper", "SELECT public.doze(v) FROM bed"));
            db.run("INSERT INTO bed VALUES (1)");
        }
        wait_until("a worker sleeps", || db.count("pg_stat_activity WHERE wait_event = 'PgSleep'") == 1);
        drop(db);
        cluster.stop(mode);
        cluster.launch();
    }
}

#[test]
fn each_process_is_replaced_when_it_is_terminated() {
    let cluster = Cluster::start();
    let db = put_to_work(cluster.session());
    for kind in ["worker", "scheduler", "launcher", ""] {
        let victims = format!("pg_stat_activity WHERE backend_type ~ 'pg_trickle {kind}'");
        wait_until("one runs", || db.count(&victims) > 0);
        db.run(&format!("SELECT pg_terminate_backend(pid, 30000) FROM {victims}"));
        assert_followed(&db);
    }
}

#[test]
fn one_slot_serves_several_databases_and_the_log_says_what_to_raise() {
    let cluster = Cluster::init("".as_ref());
    cluster.configure("max_worker_processes = 2\nmax_logical_replication_workers = 0");
    cluster.launch();
    let all = ["one", "two", "three"].map(|name| {
        cluster.session().run(&format!("CREATE DATABASE {name}"));
        put_to_work(cluster.server.connect(name))
    });
    all.iter().for_each(write);
    all.iter().for_each(|db| db.wait_until_current(TOTALS));
    let log = std::fs::read_to_string(cluster.folder().join("log")).expect("the log is readable");
    assert!(log.contains("WARNING:  pg_trickle has no free slot") && log.contains("max_worker_processes"));
    assert!(
        health(&all[0], "worker_slots").contains("WARN")
            && health(&all[0], "worker_slots").contains("max_worker_processes")
    );
}

#[test]
fn the_scheduler_can_be_turned_off_and_on() {
    let cluster = Cluster::start();
    let db = put_to_work(cluster.session());
    reconfigure(&db, "enabled", "off");
    wait_until("the processes leave", || processes(&db, "scheduler") + processes(&db, "worker") == 0);
    write(&db);
    assert!(health(&db, "scheduler").contains("pg_trickle.enabled"));
    assert!(db.try_difference(TOTALS.name, TOTALS.query).expect("it compares").is_some());
    reconfigure(&db, "enabled", "on");
    db.wait_until_current(TOTALS);
}

#[test]
fn a_reload_changes_the_pool_and_the_default_schedule() {
    let cluster = Cluster::start();
    let db = furnish(cluster.session(), &[]);
    reconfigure(&db, "default_schedule", "1d");
    db.create_scheduled("calculated", ROWS);
    [TOTALS, JOINED, RUNNING].into_iter().for_each(|stream| db.create_scheduled("0s", stream));
    wait_until("several workers run", || {
        assert_followed(&db);
        processes(&db, "worker") > 1
    });
    reconfigure(&db, "max_workers", "1");
    wait_until("one is left", || processes(&db, "worker") == 1);
    assert_eq!(db.last_action(ROWS), "FULL");
    reconfigure(&db, "default_schedule", "0s");
    write(&db);
    ALL.into_iter().for_each(|stream| db.wait_until_current(stream));
}

#[test]
fn an_idle_database_uses_no_transaction_id_and_writes_no_wal() {
    let cluster = Cluster::init("".as_ref());
    cluster.configure("autovacuum = off\nwal_level = minimal\nmax_wal_senders = 0");
    cluster.launch();
    let db = put_to_work(cluster.session());
    db.create_scheduled("10ms", ROWS);
    db.create_scheduled("* * * * * *", JOINED);
    wait_until("the log is trimmed", || log_bytes(&db) == 0.0);
    let position = "SELECT concat(pg_snapshot_xmax(pg_current_snapshot()), ' ', pg_current_wal_insert_lsn())";
    // A periodic write would be in every stretch of this length.
    wait_until("nothing is written for a while", || {
        let before = db.value(position);
        db.run("SELECT pg_sleep(6)");
        db.value(position) == before
    });
}

#[test]
fn the_log_is_trimmed_after_refreshes_by_hand_and_at_commit() {
    let db = database_with(&[ROWS]);
    db.create_in(harness::Mode::Immediate, TOTALS);
    write(&db);
    assert!(log_bytes(&db) > 0.0);
    db.assert_incremental(ROWS);
    wait_until("the log is trimmed", || log_bytes(&db) == 0.0);
}

#[test]
fn a_reader_too_far_behind_is_let_go_and_recomputes() {
    let cluster = Cluster::start();
    let db = put_to_work(cluster.session());
    db.create(ROWS);
    reconfigure(&db, "max_log_size", "1MB");
    db.run("INSERT INTO src SELECT g, g % 20, g FROM generate_series(1000, 200000) g");
    db.wait_until_current(TOTALS);
    wait_until("the log is trimmed", || log_bytes(&db) == 0.0);
    db.run("DELETE FROM src WHERE id > 1000");
    db.assert_recomputes(ROWS);
    assert_working(&db, &[ROWS]);
}

#[test]
fn history_is_pruned_by_count_and_by_age() {
    let cluster = Cluster::start();
    let db = furnish(cluster.session(), &[ROWS]);
    let kept = || db.count("pgtrickle.get_refresh_history('st_rows', 100000)");
    (0..400).for_each(|_| db.refresh(ROWS));
    let newest = db.value(&format!("SELECT refresh_id FROM {}", ROWS.latest_refresh()));
    wait_until("300 rows are left", || kept() == 300);
    reconfigure(&db, "history_retention", "1s");
    wait_until("only the last row is left", || kept() == 1);
    assert_eq!(db.value(&format!("SELECT refresh_id FROM {}", ROWS.latest_refresh())), newest);
}
