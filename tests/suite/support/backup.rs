//! A database with stream tables of every kind, and ways to dump and load it.

use std::path::Path;
use std::process::Command;

use harness::{Database, Mode, Server, Session, Stream, output};

use super::*;

pub const MANUAL: [Stream; 5] = [ROWS, TOTALS, JOINED, RUNNING, GRAND];
pub const SCHEDULED: Stream = TOTALS.named("scheduled");
pub const IMMEDIATE: Stream = Stream::new("immediate", "SELECT grp, label FROM public.dim");

/// Stream tables of every kind, over a source whose column numbers a dump will change.
pub fn populate(db: &Session) {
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

pub fn assert_carries_on(db: &Session) {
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

pub fn empty_database(server: &Server) -> Database {
    Database::bare(server, "TEMPLATE template0")
}

/// Dumps `source` with pg_dump's `options`, and loads it into `target` with `loader`.
pub fn transfer(source: &Session, options: &[&str], target: &Session, loader: &[&str]) {
    let folder = tempfile::tempdir().expect("a folder");
    let dump = folder.path().join("dump");
    output(source.server.client("pg_dump").args(options).arg("-f").arg(&dump).arg(&source.database));
    load(&dump, target, loader);
}

pub fn load(dump: &Path, target: &Session, loader: &[&str]) {
    output(target.server.client(loader[0]).args(["-d", &target.database]).args(&loader[1..]).arg(dump));
}

/// One of the project's scripts, for a version of PostgreSQL.
pub fn script(name: &str, major: impl ToString) -> Command {
    let mut script = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts").join(name));
    script.env("PG_MAJOR", major.to_string()).env_remove("PG_CONFIG");
    script
}

pub const PSQL: [&str; 4] = ["psql", "-X", "--set=ON_ERROR_STOP=1", "-f"];
