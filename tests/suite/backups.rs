//! Dumps, copies and upgrades, taken with changes pending and the scheduler running.

use std::path::PathBuf;

use harness::{Cluster, Database, Server, output};

use crate::support::backup::*;
use crate::support::*;

fn dump_into_another_cluster(options: &[&str], loader: &[&str]) {
    let source = empty_database(&Server::shared());
    populate(&source);
    let cluster = Cluster::start();
    transfer(&source, options, &cluster.session(), loader);
    assert_carries_on(&cluster.session());
}

#[test]
fn a_plain_dump() {
    dump_into_another_cluster(&[], &PSQL);
}

#[test]
fn a_custom_dump_restored_in_one_transaction() {
    dump_into_another_cluster(&["-Fc"], &["pg_restore", "--single-transaction"]);
}

#[test]
fn a_parallel_dump_and_restore() {
    dump_into_another_cluster(&["-Fd", "-j3"], &["pg_restore", "--exit-on-error", "-j3"]);
}

#[test]
fn a_restore_that_first_cleans_the_same_database() {
    let db = empty_database(&Server::shared());
    populate(&db);
    db.run("CREATE VIEW seen AS TABLE st_totals");
    for _ in 0..2 {
        transfer(&db, &["-Fc"], &db, &["pg_restore", "--clean", "--single-transaction"]);
        assert_working(&db, &MANUAL);
    }
    assert_carries_on(&db);
}

#[test]
fn a_dump_of_one_source_gives_a_table_that_takes_writes() {
    let (source, target) = (database_with(&[TOTALS]), Database::create());
    transfer(&source, &["-t", "src"], &target, &PSQL);
    write(&target);
    target.create(TOTALS);
    assert_working(&target, &[TOTALS]);
}

#[test]
fn a_base_backup() {
    let cluster = Cluster::start();
    populate(&cluster.session());
    assert_carries_on(&cluster.base_backup(&[]).session());
}

#[test]
fn a_database_made_from_a_template() {
    let cluster = Cluster::start();
    cluster.session().run("CREATE DATABASE original");
    populate(&cluster.server.connect("original"));
    assert_carries_on(&Database::bare(&cluster.server, "TEMPLATE original"));
    assert_carries_on(&cluster.server.connect("original"));
}

/// `PGT_BIN_15` and its kin name a staged installation; otherwise `scripts/server` builds one.
fn programs_of(major: &str) -> PathBuf {
    let bin =
        std::env::var(format!("PGT_BIN_{major}")).unwrap_or_else(|_| output(script("server", major).arg("prefix")));
    bin.trim().into()
}

#[test]
#[ignore = "needs builds for both PostgreSQL 15 and 18"]
fn pg_upgrade_from_15_to_18() {
    let old_programs = programs_of("15");
    let (old, new) = (Cluster::init(&old_programs), Cluster::init(&programs_of("18")));
    old.launch();
    populate(&old.session());
    // Some builds of 15 give every table's columns this option, which 18 refuses to restore.
    old.session().run("UPDATE pg_attribute SET attoptions = NULL WHERE attoptions::text LIKE '{pg_attver=%'");
    old.stop("fast");
    let mut upgrade = new.program("pg_upgrade");
    upgrade.arg("--no-sync").arg("-b").arg(old_programs);
    output(upgrade.arg("-d").arg(old.data()).arg("-D").arg(new.data()));
    new.launch();
    assert_carries_on(&new.session());
}
