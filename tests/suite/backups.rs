//! Dumps, copies and upgrades, taken with changes pending and the scheduler running.

use std::path::{Path, PathBuf};
use std::process::Command;

use harness::{Cluster, Database, Mode, Server, Session, Stream, output};

use crate::support::*;

const MANUAL: [Stream; 5] = [ROWS, TOTALS, JOINED, RUNNING, GRAND];
const SCHEDULED: Stream = TOTALS.named("scheduled");
const IMMEDIATE: Stream = Stream::new("immediate", "SELECT grp, label FROM public.dim");

/// Stream tables of every kind, over a source whose column numbers a dump will change.
fn populate(db: &Session) {
    db.run(&format!(
        "CREATE EXTENSION pg_trickle; {TABLES}
         ALTER TABLE src DROP v; ALTER TABLE src ADD v int; {DATA}"
    ));
    db.create_all(Mode::Differential, &MANUAL);
    db.create_scheduled("0s", SCHEDULED);
    db.create_in(Mode::Immediate, IMMEDIATE);
    db.run("CREATE INDEX mine ON st_totals (total)");
    assert_working(db, &MANUAL);
    write(db);
}

fn assert_carries_on(db: &Session) {
    assert_eq!(db.stream_tables().len(), MANUAL.len() + 2);
    db.wait_until_current(SCHEDULED);
    // After a restore, writers maintain an IMMEDIATE table once the scheduler has rebuilt it.
    harness::wait_until("it is rebuilt", || {
        db.count("pgtrickle.pgt_status() WHERE name = 'public.immediate' AND is_populated") == 1
    });
    db.run("UPDATE dim SET label = 'restored' WHERE grp = 1");
    db.assert_current(IMMEDIATE);
    assert_working(db, &MANUAL);
    db.wait_until_current(SCHEDULED);
    db.refused("DELETE FROM st_totals");
    db.refused("DROP TABLE src");
    db.create(ROWS.named("newer"));
    db.run("DROP INDEX mine");
}

fn empty_database(server: &Server) -> Database {
    Database::bare(server, "TEMPLATE template0")
}

/// Dumps `source` with pg_dump's `options`, and loads it into `target` with `loader`.
fn transfer(source: &Session, options: &[&str], target: &Session, loader: &[&str]) {
    let folder = tempfile::tempdir().expect("a folder");
    let dump = folder.path().join("dump");
    output(source.server.client("pg_dump").args(options).arg("-f").arg(&dump).arg(&source.database));
    output(target.server.client(loader[0]).args(["-d", &target.database]).args(&loader[1..]).arg(&dump));
}

const PSQL: [&str; 4] = ["psql", "-X", "--set=ON_ERROR_STOP=1", "-f"];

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
    let bin = std::env::var(format!("PGT_BIN_{major}")).unwrap_or_else(|_| {
        let mut script = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts/server"));
        output(script.arg("prefix").env("PG_MAJOR", major).env_remove("PG_CONFIG"))
    });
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
