//! Refreshes that run their branches in parallel workers.

use harness::runner::FORCED_FAN_OUT;
use harness::{Cluster, Session, Stream, wait_until};

use crate::support::*;

/// The gate is in the join's condition, so that every branch has to pass it.
const PAIRS: Stream = Stream::new(
    "st_pairs",
    "SELECT s.id, d.label FROM src s JOIN dim d ON d.grp = s.grp AND gate(least(s.v, d.grp)) < 100",
);
const CHANGE_BOTH: &str = "UPDATE src SET v = -1 WHERE id IN (1, 2); INSERT INTO src VALUES (500, 1, -1); UPDATE dim SET label = 'new' WHERE grp = 3";

fn prepare(db: &Session) {
    Gate::install(db);
    db.run("UPDATE src SET v = -1 WHERE id = 3");
    db.create(PAIRS);
}

/// Starts a refresh that also has uncommitted writes, and waits until a worker is at the gate.
fn halt_worker(db: &Session) -> (Gate, Running, i32) {
    db.run(CHANGE_BOTH);
    let (gate, leader) = (Gate::close(db), db.another());
    leader.configure(&FORCED_FAN_OUT);
    let sql = format!("INSERT INTO src VALUES (501, 3, 1); {}", PAIRS.refresh_sql());
    let refresh = Running::start(leader, &sql);
    let worker = gate.visitor("parallel worker");
    (gate, refresh, worker)
}

fn assert_nothing_lost_or_left(db: &Session) {
    let workers = "pg_stat_activity WHERE datname = current_database() AND backend_type = 'parallel worker'";
    wait_until("the workers are gone", || db.count(workers) == 0);
    db.assert_incremental(PAIRS);
}

/// Each test has a cluster of its own, so that no other takes the worker slots.
fn cluster() -> (Cluster, Session) {
    let cluster = Cluster::start();
    let db = furnish(cluster.session(), &[]);
    prepare(&db);
    (cluster, db)
}

#[test]
fn workers_really_run_and_see_the_leaders_writes() {
    let (_cluster, db) = cluster();
    let (gate, refresh, _) = halt_worker(&db);
    drop(gate);
    refresh.succeeds();
    db.assert_current(PAIRS);
    let reported = "jsonb_path_query(pgtrickle.explain_delta_plan('st_pairs'),
        'strict $.** ? (@.type() == \"object\").keyvalue() ? (@.key like_regex \"workers\" && @.value > 0)')";
    assert!(db.count(reported) > 0, "{}", db.plan(PAIRS));
}

#[test]
fn with_no_free_worker_the_leader_runs_every_branch() {
    let db = database();
    prepare(&db);
    db.configure(&FORCED_FAN_OUT);
    db.run(&format!("SET max_parallel_workers = 0; {CHANGE_BOTH}"));
    db.assert_incremental(PAIRS);
}

#[test]
fn a_cancel_stops_the_workers() {
    let (_cluster, db) = cluster();
    let (gate, refresh, _) = halt_worker(&db);
    refresh.cancel(&db);
    drop(gate);
    assert_nothing_lost_or_left(&db);
}

#[test]
fn a_terminated_worker_aborts_the_refresh() {
    let (_cluster, db) = cluster();
    let before = contents(&db, PAIRS);
    let (gate, refresh, worker) = halt_worker(&db);
    db.run(&format!("SELECT pg_terminate_backend({worker}, 60000)"));
    drop(gate);
    refresh.fails();
    assert_eq!(contents(&db, PAIRS), before);
    assert_nothing_lost_or_left(&db);
}

#[test]
fn a_killed_worker_loses_nothing() {
    let (cluster, db) = cluster();
    let (_gate, refresh, worker) = halt_worker(&db);
    assert!(cluster.kill(worker));
    refresh.fails();
    assert_nothing_lost_or_left(&cluster.session());
}
