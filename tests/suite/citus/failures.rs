//! Shards that move, workers that come and go, and transactions that end differently on different nodes.

use harness::{Citus, Mode, Session, Stream, literal, wait_until};

use super::{BEST, BY_REGION, BY_TENANT, CHAIN, on_workers, shop, shop_with_chain, write};

/// After a change of the cluster, the tables are right, and then follow changes again.
#[track_caller]
fn assert_recovers(db: &Session) {
    write(db);
    CHAIN.into_iter().for_each(|stream| db.assert_refreshes(stream));
    write(db);
    db.assert_all_incremental(&CHAIN);
}

fn move_first_shard(db: &Session, mode: &str) {
    db.run(&format!(
        "SELECT citus_move_shard_placement(shardid, s.nodename, 5432, n.nodename, 5432, '{mode}')
         FROM (SELECT * FROM pg_dist_shard JOIN pg_dist_shard_placement USING (shardid) WHERE logicalrelid = 'sales'::regclass ORDER BY shardid LIMIT 1) s
         JOIN pg_dist_node n ON n.nodename <> s.nodename AND groupid > 0"
    ));
}

#[test]
#[ignore = "needs Citus"]
fn a_moved_shard_is_recomputed_alone() {
    let (citus, db) = shop_with_chain();
    for mode in ["block_writes", "force_logical"] {
        write(&db);
        move_first_shard(&db, mode);
        db.assert_refreshes(BY_TENANT);
        let reason = db.try_recompute_reason(BY_TENANT).unwrap().unwrap();
        assert!(reason.starts_with("FULL: 1 of its parts"), "{reason}");
        assert_recovers(&db);
    }
    db.run("CALL citus_cleanup_orphaned_resources()");
    assert_eq!(on_workers(&citus, "pgtrickle_internal.definitions"), 4 * 3);
}

#[test]
#[ignore = "needs Citus"]
fn the_scheduler_follows_moves_and_fails_no_writer() {
    let (citus, db) = shop();
    CHAIN.into_iter().for_each(|stream| db.create_scheduled("50ms", stream));
    std::thread::scope(|scope| {
        let mover = scope.spawn(|| (0..3).for_each(|_| move_first_shard(&citus.session(), "block_writes")));
        while !mover.is_finished() {
            write(&db);
        }
    });
    write(&db);
    CHAIN.into_iter().for_each(|stream| db.wait_until_current(stream));
}

#[test]
#[ignore = "needs Citus"]
fn splits_new_workers_and_rebalancing_are_followed() {
    let (mut citus, db) = shop_with_chain();
    write(&db);
    db.run("SELECT isolate_tenant_to_new_shard('sales', 't3', 'CASCADE', 'block_writes')");
    assert_recovers(&db);
    citus.add_worker(|host| host.into());
    db.run(
        "SELECT rebalance_table_shards(rebalance_strategy => 'by_shard_count', shard_transfer_mode => 'block_writes')",
    );
    assert_recovers(&db);
    assert!(citus.workers[2].session().count("pgtrickle_internal.definitions") > 0);
    let first = literal(&citus.workers[0].server.host);
    db.run(&format!("SELECT citus_drain_node({first}, 5432, 'block_writes')"));
    db.run(&format!("SELECT citus_remove_node({first}, 5432)"));
    assert_recovers(&db);
}

#[test]
#[ignore = "needs Citus"]
fn a_reference_table_that_is_copied_anew_costs_no_shard() {
    let (citus, db) = shop_with_chain();
    let worker = citus.workers[0].session();
    let copy = db
        .value("SELECT shard_name(logicalrelid, shardid) FROM pg_dist_shard WHERE logicalrelid = 'regions'::regclass");
    // Citus does this to a node that has been disabled.
    worker.run(&format!(
        "SET citus.enable_ddl_propagation = off; SET citus.enable_manual_changes_to_shards = on;
         CREATE TABLE kept AS TABLE {copy}; DROP TABLE {copy} CASCADE; ALTER TABLE kept RENAME TO {copy}"
    ));
    assert_recovers(&db);
}

#[test]
#[ignore = "needs Citus"]
fn a_worker_that_is_down_fails_refreshes_visibly() {
    let (citus, db) = shop();
    CHAIN.into_iter().for_each(|stream| db.create_scheduled("100ms", stream));
    write(&db);
    citus.workers[1].stop("immediate");
    assert!(citus.session().try_run(&BY_REGION.refresh_sql()).is_err());
    let failing = "pgtrickle.pgt_status() WHERE last_error IS NOT NULL AND staleness > '1s' AND name ~ 'by_'";
    wait_until("the failures show", || db.count(failing) == 2);
    citus.workers[1].launch();
    write(&db);
    CHAIN.into_iter().for_each(|stream| db.wait_until_current(stream));
    CHAIN.into_iter().for_each(|stream| db.assert_maintained(stream));
}

#[test]
#[ignore = "needs Citus"]
fn a_crash_in_a_refresh_loses_nothing() {
    let (citus, db) = shop_with_chain();
    // One worker has answered the refresh, and dies before or after the coordinator's decision.
    for end in ["COMMIT", "ROLLBACK"] {
        write(&db);
        let refresher = citus.session();
        refresher.run("BEGIN");
        CHAIN.into_iter().for_each(|stream| refresher.refresh(stream));
        citus.workers[0].stop("immediate");
        let _ = refresher.try_run(end);
        citus.workers[0].launch();
        let db = citus.session();
        db.assert_all_incremental(&CHAIN);
    }
    // The workers commit, and the coordinator does not.
    let db = citus.session();
    write(&db);
    for worker in &citus.workers {
        worker.session().run("SELECT pgtrickle.refresh_stream_table(name) FROM pgtrickle.pgt_status()");
    }
    db.assert_all_incremental(&CHAIN);
}

#[test]
#[ignore = "needs Citus"]
fn a_write_that_is_prepared_on_a_worker_counts_once_it_commits() {
    let (citus, db) = shop_with_chain();
    let worker = citus.workers[0].session();
    let shard = db.value(&format!(
        "SELECT shard_name FROM citus_shards WHERE table_name = 'sales'::regclass AND nodename = {}",
        literal(&worker.server.host)
    ));
    worker.run("SET citus.enable_manual_changes_to_shards = on");
    worker.run(&format!("BEGIN; UPDATE {shard} SET amount = amount + 500; PREPARE TRANSACTION 'half'"));
    db.assert_all_incremental(&CHAIN);
    let before = db.value("SELECT sum(total) FROM best");
    worker.run("COMMIT PREPARED 'half'");
    db.assert_all_incremental(&CHAIN);
    assert_ne!(db.value("SELECT sum(total) FROM best"), before);
}

#[test]
#[ignore = "needs Citus"]
fn refreshes_among_multi_shard_writes_lose_nothing() {
    let (citus, db) = shop_with_chain();
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| (0..15).for_each(|_| write(&citus.session())));
        let other = scope.spawn(|| (0..15).for_each(|_| citus.session().refresh(BEST)));
        while !writer.is_finished() || !other.is_finished() {
            CHAIN.into_iter().for_each(|stream| db.refresh(stream));
        }
    });
    CHAIN.into_iter().for_each(|stream| db.refresh(stream));
    CHAIN.into_iter().for_each(|stream| db.assert_maintained(stream));
}

#[test]
#[ignore = "needs Citus"]
fn a_coordinator_with_no_workers_keeps_the_parts_itself() {
    let citus = Citus::start(0);
    let db = citus.session();
    db.run("SELECT citus_set_node_property(nodename, nodeport, 'shouldhaveshards', true) FROM pg_dist_node");
    db.run(super::TABLES);
    db.create_all(Mode::Differential, &CHAIN);
    assert_recovers(&db);
    db.run("DROP TABLE best, by_region, by_tenant");
    assert_eq!(db.count("pgtrickle_internal.definitions"), 0);
}

#[test]
#[ignore = "needs Citus"]
fn changes_that_the_coordinator_failed_on_come_again_while_an_upstream_table_is_behind() {
    let (_citus, db) = shop();
    db.create(BY_TENANT);
    let paired = Stream::new("paired", "SELECT sum(region) AS total FROM by_tenant JOIN shops USING (tenant)");
    db.create_scheduled("50ms", paired);
    write(&db);
    db.wait_until_current(paired);
    db.run("ALTER TABLE paired ADD CONSTRAINT small CHECK (total < 100000)");
    db.run("UPDATE shops SET region = 100000 WHERE id = 1");
    wait_until("it fails", || db.count("pgtrickle.pgt_status() WHERE last_error ~ 'small'") == 1);
    db.run("ALTER TABLE paired DROP CONSTRAINT small");
    db.refresh(BY_TENANT);
    db.assert_refreshes(paired);
}
