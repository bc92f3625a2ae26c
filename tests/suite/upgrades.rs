//! ALTER EXTENSION UPDATE from what a release stored, and the time between installing a new library
//! and running it.

use std::path::{Path, PathBuf};

use harness::{Cluster, Database, Mode, Server, Session, Stream, output};
use tempfile::TempDir;

use crate::support::backup::*;
use crate::support::*;

/// The commit of 0.1.0.
const RELEASE: &str = "dcc8dfb";
const UPDATE: &str = "ALTER EXTENSION pg_trickle UPDATE";

/// Stages an installation that has the release. Returns its folder and its programs.
fn released_programs() -> (TempDir, PathBuf) {
    let major = Server::shared().connect("postgres").major_version();
    let folder = TempDir::with_prefix_in("pg_trickle_release", "/tmp").expect("a folder");
    std::fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o755)).expect("it is ours");
    let build = output(script("released", major).arg(RELEASE));
    let mut stage = script("server", major);
    let bin = output(stage.arg("prefix").env("PGT_BUILD_DIR", build.trim()).env("PGT_SERVER_DIR", folder.path()));
    (folder, bin.trim().into())
}

/// Each object of the extension's but state tables, with its definition and its rights.
fn catalog(db: &Session) -> Vec<String> {
    db.values(
        "WITH members AS (
             SELECT classid, objid FROM pg_depend
             WHERE refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pg_trickle') AND deptype = 'e'
               AND pg_describe_object(classid, objid, 0) !~ 'state_[0-9]'
         )
         SELECT pg_describe_object(classid, objid, 0) FROM members
         UNION ALL SELECT concat(CASE prokind WHEN 'f' THEN pg_get_functiondef(oid) END, proname, proacl)
             FROM members JOIN pg_proc ON oid = objid
         UNION ALL SELECT concat(relname, relacl, reloptions, relpersistence, pg_get_viewdef(oid))
             FROM members JOIN pg_class ON oid = objid
         UNION ALL SELECT concat_ws(' ', attrelid::regclass, attnum, attname, atttypid::regtype, attnotnull, attstorage)
             FROM members JOIN pg_attribute ON attrelid = objid
         UNION ALL SELECT pg_get_indexdef(indexrelid) FROM members JOIN pg_index ON indrelid = objid
         UNION ALL SELECT concat(pg_get_triggerdef(oid), tgenabled) FROM members JOIN pg_trigger ON tgrelid = objid
         UNION ALL SELECT concat(evtname, evtevent, evtenabled, evttags) FROM members JOIN pg_event_trigger ON oid = objid
         UNION ALL SELECT concat(nspname, nspacl) FROM members JOIN pg_namespace ON oid = objid
         UNION ALL SELECT concat(extversion, extconfig::regclass[]) FROM pg_extension WHERE extname = 'pg_trickle'
         ORDER BY 1",
    )
}

#[test]
fn what_the_last_release_stored_carries_on() {
    let (_installation, programs) = released_programs();
    let mut cluster = Cluster::init(&programs);
    cluster.launch();
    let db = cluster.session();
    populate(&db);
    assert_eq!(db.value("SELECT extversion FROM pg_extension WHERE extname = 'pg_trickle'"), "0.1.0");
    let dumps = tempfile::tempdir().expect("a folder");
    let formats = [("plain", &PSQL[..]), ("custom", &["pg_restore", "--exit-on-error"])];
    for (format, _) in formats {
        output(db.server.client("pg_dump").args(["-F", format, "-f"]).arg(dumps.path().join(format)));
    }
    let mixed = Stream::new("mixed", "SELECT given || family AS whole FROM names");
    db.run(r#"CREATE TABLE names (given text COLLATE "C", family text COLLATE "POSIX")"#);
    db.create(mixed);
    db.run("INSERT INTO names VALUES ('a', 'b')");
    let before = contents(&db, TOTALS);
    cluster.stop("fast");
    cluster.use_programs(Path::new(""));
    cluster.launch();

    let db = cluster.session();
    write(&db);
    db.run("UPDATE dim SET label = 'between'; ALTER TABLE src ADD note text");
    db.refused(&TOTALS.refresh_sql()).assert_mentions(UPDATE);
    db.run(&format!("BEGIN; {UPDATE}; ROLLBACK"));
    db.refused(&TOTALS.refresh_sql()).assert_mentions(UPDATE);
    db.run(UPDATE);
    assert_eq!(contents(&db, TOTALS), before);
    assert_eq!(db.count("pg_trigger WHERE tgname = 'pg_trickle_capture' AND tgqual IS NULL"), 0);
    db.assert_current(IMMEDIATE);
    assert_eq!(catalog(&db), catalog(&Database::on(&cluster.server)));

    let copy = empty_database(&cluster.server);
    transfer(&db, &[], &copy, &PSQL);
    for db in [&db, &copy] {
        db.refresh(mixed);
        assert_eq!(db.values("TABLE mixed"), ["ab"]);
        db.run(&mixed.drop_sql());
        assert_carries_on(db);
    }
    for (format, loader) in formats {
        let (restored, again) = (empty_database(&cluster.server), empty_database(&cluster.server));
        load(&dumps.path().join(format), &restored, loader);
        transfer(&restored, &[], &again, &PSQL);
        assert_carries_on(&restored);
        assert_carries_on(&again);
    }
}

/// Indexes on stream tables hold these, in data directories of every release.
#[test]
fn the_key_hash_has_not_changed() {
    let db = Database::create();
    for (arguments, hash) in [
        ("1", -2606959012126976886),
        ("-1::int8", 0),
        ("NULL::int", -7995527694508729151),
        ("true", -2606959012126976886),
        ("'abc'::text", 901151871448515349),
        ("1.50", -3489028340814726612),
        ("1.5::float8", -5157864210642633246),
        ("date '2024-02-29'", -4785885981365129094),
        ("interval '1 day'", 1338905342560058272),
        ("'00000000-0000-0000-0000-000000000001'::uuid", -2412869437829434541),
        ("jsonb '[1]'", 3721035528913034269),
        ("ARRAY[1, 2]", 6096073566858520511),
        ("ROW(1, 'a'::text)", -7995527694508729151),
        ("1, 'abc'::text, NULL::int", -1772210636657548463),
    ] {
        assert_eq!(db.number(&format!("SELECT pgtrickle_internal.key_hash({arguments})")), hash, "{arguments}");
    }
}

/// The extension is passed off as an older release, whose update script is empty.
#[test]
fn a_newer_library_says_so_and_loses_no_write() {
    let immediate = TOTALS.named("immediate");
    let before = database_with(&ALL);
    before.create_in(Mode::Immediate, immediate);
    let current = before.value("SELECT extversion FROM pg_extension WHERE extname = 'pg_trickle'");
    let share = before.value("SELECT setting FROM pg_config WHERE name = 'SHAREDIR'");
    before.run("UPDATE pg_extension SET extversion = 'older' WHERE extname = 'pg_trickle'");

    let db = before.another();
    write(&db);
    assert!(db.notices().concat().contains("ALTER EXTENSION pg_trickle UPDATE"));
    db.refused(&TOTALS.refresh_sql()).assert_mentions("ALTER EXTENSION pg_trickle UPDATE");

    let script = Path::new(&share).join(format!("extension/pg_trickle--older--{current}.sql"));
    std::fs::write(&script, "").expect("the throwaway installation is writable");
    let updated = db.try_run("ALTER EXTENSION pg_trickle UPDATE");
    std::fs::remove_file(script).expect("the script is removed");
    updated.expect("the update succeeds");
    db.assert_all_incremental(&ALL);
    write(&db);
    db.assert_current(immediate);
}
