//! `metrics()` and `health_check()`.

use harness::{Cluster, Mode, Stream, wait_until};

use crate::support::*;

const PENDING: &str = "pgtrickle_source_pending_changes{source=\"public.src\"}";

#[test]
fn counters_start_at_zero_and_follow_refreshes() {
    let db = database_with(&[ROWS]);
    let counts = || {
        let metrics = Metrics::read(&db);
        let of =
            |name, label, value| metrics.of(ROWS.name, name, &format!(",{label}=\"{value}\"")).expect("it is there");
        let actions = ["NO_DATA", "DIFFERENTIAL", "FULL"].map(|action| of("refreshes_total", "action", action));
        assert_eq!(of("refresh_duration_seconds_bucket", "le", "+Inf"), actions.iter().sum::<f64>());
        assert_eq!(metrics.of(ROWS.name, "refresh_duration_seconds_count", ""), Some(actions.iter().sum()));
        assert_eq!(metrics.of(ROWS.name, "refresh_failures_total", ""), Some(0.0));
        (actions, ["inserted", "updated", "deleted"].map(|change| of("rows_changed_total", "change", change)))
    };
    assert_eq!(counts(), ([0.0, 0.0, 1.0], [200.0, 0.0, 0.0]));
    write(&db);
    db.refresh(ROWS);
    db.refresh(ROWS);
    assert_eq!(counts(), ([1.0, 1.0, 1.0], [201.0, 1.0, 1.0]));
}

#[test]
fn staleness_is_the_age_of_the_oldest_change_that_has_not_come_through() {
    let db = database_with(&[TOTALS, GRAND]);
    db.run(&ROWS.call_sql("create_stream_table", "'manual', initialize => false"));
    let staleness = |stream: Stream| Metrics::read(&db).of(stream.name, "staleness_seconds", "");
    assert_eq!([TOTALS, GRAND, ROWS].map(staleness), [Some(0.0), Some(0.0), None]);
    db.run(&ROWS.drop_sql());
    assert_eq!(Metrics::read(&db).value(PENDING), 0.0);
    db.run("INSERT INTO src VALUES (500, 1, 1), (501, 1, 1)");
    db.run("SELECT pg_sleep(0.2)");
    db.run("DELETE FROM src WHERE id = 1");
    assert!(staleness(TOTALS) >= Some(0.2) && staleness(GRAND) >= Some(0.2));
    assert_eq!(Metrics::read(&db).value(PENDING), 3.0);
    db.refresh(GRAND);
    assert_eq!([TOTALS, GRAND].map(staleness), [Some(0.0); 2]);
    assert_eq!(Metrics::read(&db).value(PENDING), 0.0);
}

#[test]
fn schedules_dependencies_and_operators_are_described() {
    let db = database();
    db.create_scheduled("calculated", TOTALS);
    db.create_scheduled("90s", GRAND);
    db.create_scheduled("@daily", JOINED);
    db.create_in(Mode::Immediate, ROWS);
    write(&db);
    db.refresh(GRAND);
    let metrics = Metrics::read(&db);
    let wanted = [TOTALS, GRAND, JOINED, ROWS].map(|stream| metrics.of(stream.name, "schedule_seconds", ""));
    assert_eq!(wanted, [Some(90.0), Some(90.0), None, None]);
    let info = ",status=\"ACTIVE\",refresh_mode=\"DIFFERENTIAL\",schedule=\"90s\"";
    assert_eq!(metrics.of(GRAND.name, "stream_table_info", info), Some(1.0));
    for (stream, source) in [(GRAND, "st_totals"), (JOINED, "src"), (JOINED, "dim")] {
        assert_eq!(metrics.of(stream.name, "dependency_info", &format!(",source=\"public.{source}\"")), Some(1.0));
    }
    let series = |name: &str| {
        let start = format!("pgtrickle_{name}{{stream_table=\"public.st_totals\"");
        metrics.0.iter().filter(|(series, _)| series.starts_with(&start)).collect::<Vec<_>>()
    };
    let operators = series("operator_info");
    assert_eq!(operators.len(), db.plan(TOTALS)["operators"].as_array().expect("a list").len());
    assert_eq!(operators.iter().filter(|(series, _)| series.contains("parent=\"\"")).count(), 1);
    assert!(operators.iter().any(|(series, _)| series.contains("operator_type=\"VectorizedAggregate\"")));
    for name in ["operator_rows", "operator_time_seconds", "operator_peak_bytes"] {
        assert!(series(name).iter().any(|(_, value)| **value > 0.0), "{name}");
    }
}

#[test]
fn a_partitioned_source_is_one_source_and_names_are_escaped() {
    let db = database();
    db.run(
        "CREATE TABLE \"a\"\"b\\c\nd\" (id int) PARTITION BY LIST (id);
         CREATE TABLE one PARTITION OF \"a\"\"b\\c\nd\" FOR VALUES IN (1);
         CREATE TABLE two PARTITION OF \"a\"\"b\\c\nd\" FOR VALUES IN (2)",
    );
    db.create(Stream::new("st", "TABLE \"a\"\"b\\c\nd\""));
    db.run("INSERT INTO one VALUES (1); INSERT INTO two VALUES (2)");
    let source = r#"{source="public.\"a\"\"b\\c\nd\""}"#;
    assert_eq!(Metrics::read(&db).value(&format!("pgtrickle_source_pending_changes{source}")), 2.0);
}

#[test]
fn a_role_sees_what_it_may_select_and_pg_monitor_sees_all() {
    let db = database_with(&[ROWS, JOINED]);
    let (watcher, reader) = (db.login("watcher", &["pg_monitor"]), db.login("reader", &["SELECT ON st_rows"]));
    for (session, sees_all) in [(&watcher, true), (&reader, false)] {
        session.run("BEGIN READ ONLY");
        let metrics = Metrics::read(session);
        assert_eq!(metrics.of(ROWS.name, "consecutive_errors", ""), Some(0.0));
        for name in [JOINED.name, "public.dim"] {
            assert_eq!(metrics.0.keys().any(|series| series.contains(name)), sees_all, "{name}");
        }
        assert_eq!(session.count("pgtrickle.scheduler_stats()"), 1);
        assert!(health(session, "failures").starts_with("OK"));
    }
}

#[test]
fn reports_wait_for_no_lock_on_a_users_table() {
    let db = database_with(&ALL);
    write(&db);
    let holder = db.another();
    holder.run(&format!("BEGIN; {}; LOCK src, dim, st_rows, st_totals, st_joined, st_running", TOTALS.refresh_sql()));
    let fresh = db.another();
    fresh.run("SET lock_timeout = '5s'");
    assert!(Metrics::read(&fresh).value(PENDING) > 0.0);
    assert!(health(&fresh, "scheduler").starts_with("OK"));
}

#[test]
fn reports_work_on_a_standby_and_without_preloading() {
    let primary = Cluster::start();
    write(&furnish(primary.session(), &[TOTALS]));
    let standby = primary.base_backup(&["--write-recovery-conf"]);
    assert_eq!(Metrics::read(&standby.session()).value(PENDING), 4.0);
    assert!(health(&standby.session(), "scheduler").contains("standby") && standby.background_workers().is_empty());
    primary.stop("fast");
    primary.configure("shared_preload_libraries = ''");
    primary.launch();
    let db = primary.session();
    db.create_scheduled("1s", ROWS);
    assert_eq!(Metrics::read(&db).value("pgtrickle_scheduler_dispatched_total"), 0.0);
    assert_eq!(db.value("SELECT dispatched FROM pgtrickle.scheduler_stats()"), "0");
    let verdict = health(&db, "scheduler");
    assert!(verdict.starts_with("ERROR") && verdict.contains("shared_preload_libraries"), "{verdict}");
}

#[test]
fn health_names_what_is_failing_late_or_suspended_until_it_is_not() {
    let db = database();
    [RATIO, ROWS, TOTALS].into_iter().for_each(|stream| db.create_scheduled("0s", stream));
    let troubles = || {
        db.values(
            "SELECT check_name FROM pgtrickle.health_check() WHERE severity <> 'OK' AND check_name <> 'worker_slots'",
        )
    };
    wait_until("all is well", || troubles().is_empty());
    db.run(&TOTALS.alter_sql("status => 'SUSPENDED'"));
    let holder = db.another();
    holder.run("BEGIN; LOCK st_rows");
    db.run("INSERT INTO src VALUES (500, 1, 0)");
    for (check, severity, stream) in
        [("failures", "ERROR", RATIO), ("staleness", "WARN", ROWS), ("suspended", "WARN", TOTALS)]
    {
        wait_until(check, || health(&db, check).starts_with(severity) && health(&db, check).contains(stream.name));
    }
    assert!(!health(&db, "staleness").contains(TOTALS.name));
    let metrics = Metrics::read(&db);
    assert!(
        ["consecutive_errors", "refresh_failures_total"]
            .iter()
            .all(|name| metrics.of(RATIO.name, name, "") >= Some(1.0))
    );
    assert!(metrics.value("pgtrickle_scheduler_dispatched_total") >= 2.0);
    holder.run("COMMIT");
    db.run(&format!("DELETE FROM src WHERE id = 500; {}", TOTALS.alter_sql("status => 'ACTIVE'")));
    wait_until("all is well again", || troubles().is_empty());
}
