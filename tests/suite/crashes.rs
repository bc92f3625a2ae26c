//! After a crash or a full disk, every stream table is right with no repair call.

use harness::{Cluster, Mode, Stream, output, wait_until};

use crate::support::*;

#[test]
fn a_killed_writer() {
    let cluster = Cluster::start();
    let db = furnish(cluster.session(), &ALL);
    write(&db);
    db.run("BEGIN; INSERT INTO src SELECT g, 1, g FROM generate_series(1000, 6000) g");
    assert!(cluster.kill(db.pid));
    let db = cluster.session();
    db.assert_all_incremental(&ALL);
}

#[test]
fn a_refresh_killed_half_way_and_one_killed_before_its_commit() {
    let cluster = Cluster::start();
    let db = furnish(cluster.session(), &ALL);
    Gate::install(&db);
    db.create(GATED);
    db.run("INSERT INTO src VALUES (500, 1, -1); COMMIT; BEGIN");
    ALL.into_iter().for_each(|stream| db.refresh(stream));
    let gate = Gate::close(&db);
    let refresh = gate.halt(db.another(), &GATED.refresh_sql());
    assert!(cluster.kill(refresh.pid));
    refresh.fails();
    let db = cluster.session();
    ALL.into_iter().chain([GATED]).for_each(|stream| db.assert_incremental(stream));
}

#[test]
fn each_background_process_killed_in_turn() {
    let cluster = Cluster::start();
    let db = furnish(cluster.session(), &[]);
    db.create_scheduled("0s", TOTALS);
    for turn in 0..3 {
        let db = cluster.session();
        write(&db);
        db.wait_until_current(TOTALS);
        write(&db);
        wait_until("a background process is killed", || {
            let workers = cluster.background_workers();
            !workers.is_empty() && cluster.kill(workers[turn % workers.len()])
        });
        cluster.session().wait_until_current(TOTALS);
    }
}

#[test]
fn a_scheduled_refresh_killed_half_way() {
    let cluster = Cluster::start();
    let db = furnish(cluster.session(), &[]);
    Gate::install(&db);
    db.create_scheduled("0s", GATED);
    let gate = Gate::close(&db);
    db.run("INSERT INTO src VALUES (500, 1, -1)");
    assert!(cluster.kill(gate.visitor("trickle")));
    cluster.session().wait_until_current(GATED);
}

#[test]
fn an_immediate_shutdown_with_pending_and_prepared_changes() {
    let cluster = Cluster::start();
    let db = furnish(cluster.session(), &ALL);
    let scheduled = TOTALS.named("scheduled");
    db.create_scheduled("0s", scheduled);
    write(&db);
    db.run("BEGIN; INSERT INTO src VALUES (-5, 1, 1); PREPARE TRANSACTION 'open'");
    db.refresh(TOTALS);
    cluster.stop("immediate");
    cluster.launch();
    let db = cluster.session();
    db.wait_until_current(scheduled);
    db.assert_incremental(ROWS);
    db.run("COMMIT PREPARED 'open'");
    db.assert_all_incremental(&ALL);
    db.wait_until_current(scheduled);
}

#[test]
fn an_unlogged_source_that_a_crash_emptied() {
    let cluster = Cluster::start();
    let db = furnish(cluster.session(), &[]);
    db.run("ALTER TABLE src SET UNLOGGED");
    db.create_all(Mode::Differential, &ALL);
    assert_working(&db, &ALL);
    cluster.stop("immediate");
    cluster.launch();
    let db = cluster.session();
    assert_eq!(db.count("src"), 0);
    db.run("INSERT INTO src VALUES (1, 1, 1), (100, 1, 2)");
    ALL.into_iter().for_each(|stream| db.assert_recomputes(stream));
    assert_working(&db, &ALL);
}

/// A limit on the size of one backend's files makes its writes fail as on a full disk.
#[test]
fn a_full_disk_under_a_writer_and_under_a_refresh() {
    let padded = Stream::new("padded", "SELECT id, repeat(md5(v::text), 8) AS padding FROM src");
    let cluster = Cluster::start();
    let db = furnish(cluster.session(), &[padded, TOTALS]);
    let insert = "INSERT INTO src SELECT g, g % 20, g FROM generate_series(1000, 60000) g";
    let fails_for_space = |sql: &str| {
        let cramped = cluster.session();
        output(cluster.as_server_user("prlimit").args(["--fsize=1500000", &format!("--pid={}", cramped.pid)]));
        let error = cramped.try_run(sql).expect_err("the disk is full");
        // Older servers report a short write as a full disk.
        assert!(error.code == "53100" || error.text.contains("File too large"), "{error}");
    };
    fails_for_space(insert);
    assert_working(&db, &[padded, TOTALS]);
    db.run(insert);
    fails_for_space(&padded.refresh_sql());
    // The server has no SQLSTATE for a file that is too large, and calls that an internal error.
    cluster.take_log();
    assert_eq!(db.count(padded.name), 200);
    assert_working(&db, &[padded, TOTALS]);
}

#[test]
fn without_preloading_a_refresh_by_hand_works_and_creation_warns() {
    let cluster = Cluster::init("".as_ref());
    cluster.configure("shared_preload_libraries = ''");
    cluster.launch();
    let db = furnish(cluster.session(), &ALL);
    db.notices();
    db.create_scheduled("1s", TOTALS.named("scheduled"));
    assert!(db.notices().concat().contains("shared_preload_libraries"));
    write(&cluster.session());
    assert_working(&cluster.session(), &ALL);
}
