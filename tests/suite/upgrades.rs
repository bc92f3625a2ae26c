//! ALTER EXTENSION UPDATE, and the time between installing a new library and running it.

use std::path::Path;

use harness::{Database, Mode, Server};

use crate::support::*;

#[test]
fn every_release_updates_to_what_a_new_installation_has() {
    let fresh = Database::create();
    let releases = fresh.values("SELECT version FROM pg_available_extension_versions WHERE name = 'pg_trickle'");
    assert!(!releases.is_empty());
    for release in releases {
        let db = Database::bare(&Server::shared(), "TEMPLATE template0");
        db.run(&format!("CREATE EXTENSION pg_trickle VERSION '{release}'; ALTER EXTENSION pg_trickle UPDATE"));
        let members = "SELECT pg_describe_object(classid, objid, 0) FROM pg_depend
                       WHERE refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pg_trickle') ORDER BY 1";
        assert_eq!(db.values(members), fresh.values(members), "from {release}");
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
