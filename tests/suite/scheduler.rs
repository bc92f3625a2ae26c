//! Schedules, the queue, diamonds and failures, as users see them.

use harness::{Database, Session, Stream, wait_until};

use crate::support::*;

fn status(db: &Session, stream: Stream, column: &str) -> String {
    db.value(&format!("SELECT {column} FROM pgtrickle.pgt_status() WHERE name ~ '{}$'", stream.name))
}

fn refreshes(db: &Session, stream: Stream) -> i64 {
    db.count(&format!("pgtrickle.get_refresh_history('{}', 100000)", stream.name))
}

fn counter(db: &Session, column: &str) -> f64 {
    db.value(&format!("SELECT {column} FROM pgtrickle.scheduler_stats()")).parse().expect("a number")
}

/// Returns once the scheduler has dealt with all that was committed before.
fn let_the_scheduler_pass(db: &Session) {
    let probe = Stream::new("probe", "SELECT count(*) AS n FROM ticks");
    if db.value("SELECT to_regclass('probe')").is_empty() {
        db.run("CREATE TABLE ticks ()");
        db.create_scheduled("0s", probe);
    }
    for _ in 0..3 {
        db.run("INSERT INTO ticks DEFAULT VALUES");
        db.wait_until_current(probe);
    }
}

fn numbered<'a>(stream: Stream<'a>, names: &'a [String]) -> Vec<Stream<'a>> {
    names.iter().map(|name| stream.named(name)).collect()
}

fn names(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{prefix}{number}")).collect()
}

#[test]
fn each_kind_of_schedule_keeps_its_table_fresh_and_no_other() {
    let db = database();
    let live = [("0s", ROWS), ("200ms", TOTALS), ("* * * * * *", JOINED), ("calculated", RUNNING)];
    let dormant = [("manual", ROWS.named("by_hand")), ("1d", ROWS.named("daily")), ("0 0 29 2 *", ROWS.named("leap"))];
    for (schedule, stream) in live.into_iter().chain(dormant) {
        db.create_scheduled(schedule, stream);
    }
    for _ in 0..2 {
        write(&db);
        live.into_iter().for_each(|(_, stream)| db.wait_until_current(stream));
    }
    for (_, stream) in dormant {
        assert_eq!(refreshes(&db, stream), 1, "{}", stream.name);
        db.run(&stream.alter_sql("schedule => '0s'"));
        db.wait_until_current(stream);
    }
}

#[test]
fn calculated_follows_its_readers() {
    let db = database();
    db.create_scheduled("calculated", TOTALS);
    db.create_scheduled("1d", GRAND);
    let_the_scheduler_pass(&db);
    let before = contents(&db, TOTALS);
    write(&db);
    let_the_scheduler_pass(&db);
    assert_eq!(contents(&db, TOTALS), before);
    db.run(&GRAND.alter_sql("schedule => '0s'"));
    db.wait_until_current(Stream::new(GRAND.name, "SELECT sum(v) FROM src"));
}

#[test]
fn a_long_chain_is_filled_and_followed() {
    let db = database();
    for link in 0..8 {
        let input = if link == 0 { "src".into() } else { format!("link{}", link - 1) };
        let (name, query) = (format!("link{link}"), format!("SELECT id, v + 1 AS v FROM {input}"));
        let schedule = if link == 7 { "'0s'" } else { "'calculated'" };
        db.run(
            &Stream::new(&name, &query).call_sql("create_stream_table", &format!("{schedule}, initialize => false")),
        );
    }
    let last = Stream::new("link7", "SELECT id, v + 8 FROM src");
    db.wait_until_current(last);
    write(&db);
    db.wait_until_current(last);
    assert_eq!(db.count("pgtrickle.pgt_status() WHERE last_error IS NOT NULL"), 0);
}

#[test]
fn a_first_fill_does_not_wait_for_the_schedule() {
    let db = database();
    db.run(&ROWS.call_sql("create_stream_table", "'1d', initialize => false"));
    db.wait_until_current(ROWS);
}

#[test]
fn commits_during_a_refresh_are_folded_into_one_more() {
    let db = database();
    Gate::install(&db);
    db.create_scheduled("0s", GATED);
    let gate = Gate::close(&db);
    db.run("INSERT INTO src VALUES (500, 1, -1)");
    gate.visitor("trickle");
    (0..50).for_each(|_| drop(db.run("UPDATE src SET v = v + 1 WHERE id = 1")));
    wait_until("the commits are counted", || counter(&db, "invalidations") >= 51.0);
    // The worker leaves the gate now and then, and each new attempt can be followed by a new entry.
    let folded = "coalesced > 0 AND coalesced >= invalidations - dispatched - 1 AND queue_depth <= 1";
    assert_eq!(db.count(&format!("pgtrickle.scheduler_stats() WHERE {folded}")), 1);
    drop(gate);
    db.wait_until_current(GATED);
    assert!(refreshes(&db, GATED) <= 3);
    wait_until("the queue is empty", || counter(&db, "queue_depth") == 0.0 && counter(&db, "completion_ms") > 0.0);
    assert!(counter(&db, "execution_ms") > 0.0 && counter(&db, "queue_wait_ms") > 0.0);
    assert_eq!(db.count(&format!("{} WHERE queue_wait_ms > 0", GATED.latest_refresh())), 1);
}

/// Adds stream tables whose refreshes sleep for good, and waits until they fill what they can of the pool.
fn stall_the_workers(db: &Database, count: usize) {
    db.run(
        "CREATE TABLE bed (v int);
         CREATE FUNCTION doze(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(600); RETURN 1; END'",
    );
    let sleepers = names("sleeper", count);
    for stream in numbered(Stream::new("", "SELECT public.doze(v) FROM bed"), &sleepers) {
        db.create_scheduled("0s", stream);
    }
    db.run("INSERT INTO bed VALUES (1)");
    wait_until("the workers sleep", || sleeping(db) == count.min(3) as i64);
}

fn sleeping(db: &Session) -> i64 {
    db.count("pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'")
}

#[test]
fn a_slow_table_holds_up_no_other() {
    let db = database();
    db.create_scheduled("0s", TOTALS);
    stall_the_workers(&db, 1);
    write(&db);
    db.wait_until_current(TOTALS);
}

#[test]
fn one_worker_is_kept_for_first_fills() {
    let db = database();
    stall_the_workers(&db, 6);
    db.run(&ROWS.call_sql("create_stream_table", "'0s', initialize => false"));
    db.wait_until_current(ROWS);
    assert_eq!(sleeping(&db), 3);
}

#[test]
fn locked_tables_hold_up_no_other_and_are_not_failures() {
    let labels = Stream::new("labels", "SELECT grp, label FROM dim");
    let locked = names("locked", 6);
    let locked = numbered(ROWS, &locked);
    let db = database();
    locked.iter().chain([&labels]).for_each(|&stream| db.create_scheduled("0s", stream));
    let holder = db.another();
    for way in [|stream: &Stream| format!("LOCK {}", stream.name), |stream: &Stream| stream.refresh_sql()] {
        holder.run("BEGIN");
        locked.iter().for_each(|stream| drop(holder.run(&way(stream))));
        write(&db);
        for _ in 0..3 {
            db.run("UPDATE dim SET label = label || '+'");
            db.wait_until_current(labels);
        }
        holder.run("COMMIT");
        locked.iter().for_each(|&stream| db.wait_until_current(stream));
    }
    assert_eq!(db.count("pgtrickle.pgt_status() WHERE last_error IS NOT NULL"), 0);
}

#[test]
fn a_failing_table_keeps_its_rows_and_recovers_by_itself() {
    let db = database();
    db.create_scheduled("0s", RATIO);
    db.create_scheduled("0s", TOTALS);
    let good = contents(&db, RATIO);
    db.run("INSERT INTO src VALUES (500, 1, 0)");
    wait_until("it is tried again", || status(&db, RATIO, "consecutive_errors >= 2") == "t");
    assert!(status(&db, RATIO, "last_error").contains("division by zero"));
    assert_eq!(db.count(&format!("{} WHERE error_message ~ 'division by zero'", RATIO.latest_refresh())), 1);
    assert_eq!(contents(&db, RATIO), good);
    db.wait_until_current(TOTALS);
    db.run("UPDATE src SET v = 1 WHERE id = 500");
    db.wait_until_current(RATIO);
    assert_eq!(status(&db, RATIO, "consecutive_errors"), "0");
}

#[test]
fn a_failure_that_no_write_cures_is_retried() {
    let db = database();
    db.create_scheduled("0s", ROWS);
    db.run("ALTER TABLE st_rows ADD CONSTRAINT small CHECK (v < 1000); UPDATE src SET v = 5000 WHERE id = 1");
    wait_until("it fails", || status(&db, ROWS, "last_error").contains("small"));
    db.run("ALTER TABLE st_rows DROP CONSTRAINT small");
    db.wait_until_current(ROWS);
}

#[test]
fn a_cancelled_or_terminated_refresh_is_run_again() {
    let db = database();
    Gate::install(&db);
    db.create_scheduled("0s", GATED);
    for (stop, id) in [("pg_cancel_backend", 500), ("pg_terminate_backend", 501)] {
        let gate = Gate::close(&db);
        db.run(&format!("INSERT INTO src VALUES ({id}, 1, -1)"));
        db.run(&format!("SELECT {stop}({})", gate.visitor("trickle")));
        drop(gate);
        db.wait_until_current(GATED);
    }
}

#[test]
fn a_suspended_table_waits_and_then_catches_up() {
    let db = database();
    db.create_scheduled("0s", ROWS);
    db.run(&ROWS.alter_sql("status => 'suspended'"));
    let before = contents(&db, ROWS);
    write(&db);
    let_the_scheduler_pass(&db);
    assert_eq!(contents(&db, ROWS), before);
    db.run(&ROWS.alter_sql("status => 'active'"));
    db.wait_until_current(ROWS);
    assert_eq!(db.last_action(ROWS), "DIFFERENTIAL");
}

#[test]
fn a_prepared_transaction_is_noticed_when_it_commits() {
    let db = database();
    db.create_scheduled("0s", ROWS);
    let name = &db.database;
    db.run(&format!("BEGIN; DELETE FROM src WHERE id < 50; PREPARE TRANSACTION '{name}'"));
    let_the_scheduler_pass(&db);
    db.run(&format!("COMMIT PREPARED '{name}'"));
    db.wait_until_current(ROWS);
}

#[test]
fn a_commit_to_more_relations_than_can_be_marked() {
    let db = database();
    db.run("CREATE TABLE wide (id int) PARTITION BY LIST (id)");
    (0..120).for_each(|id| drop(db.run(&format!("CREATE TABLE wide{id} PARTITION OF wide FOR VALUES IN ({id})"))));
    let ends =
        [Stream::new("first", "TABLE wide0"), Stream::new("last", "TABLE wide119"), Stream::new("every", "TABLE wide")];
    ends.into_iter().for_each(|stream| db.create_scheduled("0s", stream));
    let_the_scheduler_pass(&db);
    db.run("INSERT INTO wide SELECT generate_series(0, 119)");
    ends.into_iter().for_each(|stream| db.wait_until_current(stream));
}

const LEFT: Stream = Stream::new("left_side", "SELECT sum(v) AS total FROM src");
const RIGHT: Stream = Stream::new("right_side", "SELECT grp, sum(v) AS total FROM src GROUP BY grp");
const APEX: Stream = Stream::new(
    "apex",
    "SELECT l.total AS a, r.total AS b FROM left_side l, (SELECT sum(total) AS total FROM right_side) r",
);

#[test]
fn a_reader_never_sees_the_sides_of_a_diamond_or_triangle_disagree() {
    let triangle = Stream::new(
        "triangle",
        "SELECT l.total AS a, s.total AS b FROM left_side l, (SELECT sum(v) AS total FROM src) s",
    );
    let db = database();
    for (schedule, stream) in [("0s", LEFT), ("300ms", RIGHT), ("0s", APEX), ("0s", triangle)] {
        db.create_scheduled(schedule, stream);
    }
    let_the_scheduler_pass(&db);
    let write = |session: &mut Session, writer: u64, _: &mut _| {
        session.run(&format!("UPDATE src SET v = v + 1 WHERE id = {writer} + 1"));
    };
    bank::beside_writers(&db, write, || {
        let mut seen = std::collections::BTreeSet::new();
        wait_until("the diamond has been seen in many states", || {
            let row = db
                .run("SELECT (TABLE left_side), (SELECT sum(total) FROM right_side), * FROM apex, triangle")
                .remove(0);
            assert!(row.iter().all(|total| *total == row[0]), "{row:?}");
            seen.insert(row);
            seen.len() > 40
        });
    });
    db.wait_until_current(Stream::new(APEX.name, "SELECT sum(v), sum(v) FROM src"));
}

#[test]
fn a_diamond_fails_as_one_unless_it_opts_out() {
    let fragile = Stream::new(RIGHT.name, "SELECT grp, sum(1000 / v) AS total FROM src GROUP BY grp");
    let db = database();
    [LEFT, fragile, APEX].into_iter().for_each(|stream| db.create_scheduled("0s", stream));
    let_the_scheduler_pass(&db);
    let before = contents(&db, LEFT);
    db.run("INSERT INTO src VALUES (500, 1, 0), (501, 1, 7)");
    wait_until("it fails", || status(&db, fragile, "last_error").contains("division by zero"));
    assert_eq!(contents(&db, LEFT), before);
    db.run(&APEX.alter_sql("diamond_consistency => 'none'"));
    db.wait_until_current(LEFT);
    db.run("DELETE FROM src WHERE id = 500");
    [fragile, APEX].into_iter().for_each(|stream| db.wait_until_current(stream));
    wait_until("no error is left", || db.count("pgtrickle.pgt_status() WHERE consecutive_errors > 0") == 0);
}

#[test]
fn a_refresh_leaves_no_advisory_lock_in_its_worker() {
    let db = database();
    db.run("CREATE FUNCTION grab(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_lock_shared($1); RETURN $1; END'");
    let stream = Stream::new("grabbing", "SELECT public.grab(id) FROM src WHERE id > 1000");
    db.create_scheduled("0s", stream);
    db.run("INSERT INTO src VALUES (4711, 1, 1)");
    wait_until("it is refreshed", || db.count(stream.name) == 1);
    db.run("SELECT pg_advisory_lock(4711)");
}

#[test]
fn the_settings_of_a_database_do_not_stop_its_refreshes() {
    let db = database();
    let stranger = db.login("stranger", &[]);
    for setting in [
        "default_transaction_read_only = on",
        "default_transaction_isolation = serializable",
        "search_path = nowhere",
        &format!("role = {}", stranger.server.user),
    ] {
        db.run(&format!("ALTER DATABASE {} SET {setting}", db.database));
    }
    db.create_scheduled("0s", TOTALS);
    write(&db);
    db.wait_until_current(TOTALS);
}
