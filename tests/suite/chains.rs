//! Stream tables that read stream tables.

use harness::{Mode, Stream};

use crate::support::*;

#[test]
fn refreshing_the_last_of_a_long_chain_brings_all_up_to_date() {
    let db = database_with(&[ROWS.named("link0")]);
    for link in 1..=12 {
        let query = format!("SELECT id, grp, v + 1 AS v FROM link{}", link - 1);
        let mode = if link == 6 { Mode::Full } else { Mode::Differential };
        db.create_in(mode, Stream::new(&format!("link{link}"), &query));
    }
    write(&db);
    db.assert_incremental(Stream::new("link12", "SELECT id, grp, v + 12 FROM src"));
    db.assert_current(ROWS.named("link0"));
}

#[test]
fn a_cycle_is_refused_and_shown() {
    let streams = [
        Stream::new("first", "SELECT id FROM src"),
        Stream::new("second", "SELECT id FROM first"),
        Stream::new("third", "SELECT id FROM second"),
    ];
    let db = database_with(&streams);
    db.run("CREATE VIEW disguise AS TABLE third");
    for closing in ["third", "disguise"] {
        let error = rejected(&db, &streams[0].alter_sql(&format!("query => 'TABLE {closing}'")));
        error.assert_mentions("first").assert_mentions("second").assert_mentions("third");
    }
    rejected(&db, &streams[0].alter_sql("query => 'TABLE first'")).assert_mentions("first");
    assert_working(&db, &streams);
}

#[test]
fn neither_a_deployment_nor_a_name_that_passes_on_makes_a_cycle() {
    let (db, second) = (database(), Stream::new("second", "SELECT id FROM first"));
    db.run("SELECT pgtrickle.create_stream_table('first', 'SELECT id FROM src', 'manual', late_binding => true)");
    db.create(second);
    db.refused("CALL pgtrickle.create_or_replace_stream_table_concurrently('first', 'TABLE second')")
        .assert_mentions("public.first reads public.second reads public.first");
    db.run("ALTER TABLE src RENAME TO old; ALTER TABLE second RENAME TO src; DELETE FROM old WHERE id < 9");
    db.assert_refreshes(Stream::new("src", "SELECT id FROM old"));
}

#[test]
fn a_cycle_made_by_replacing_a_view_is_refused() {
    let db = database();
    db.run("CREATE VIEW input AS SELECT id FROM src");
    let stream = Stream::new("looped", "TABLE input");
    db.create(stream);
    db.refused(&format!("CREATE OR REPLACE VIEW input AS TABLE looped; {}", stream.refresh_sql()))
        .assert_mentions("looped");
    assert_working(&db, &[stream]);
}

#[test]
fn dropping_an_upstream_table_takes_cascade() {
    let db = database_with(&[TOTALS, GRAND, ROWS]);
    db.refused(&TOTALS.drop_sql()).assert_mentions(GRAND.name);
    db.refused("DROP TABLE st_totals").assert_mentions(GRAND.name);
    db.run("SELECT pgtrickle.drop_stream_table('st_totals', cascade => true)");
    assert_eq!(db.stream_tables(), [ROWS.name]);
    assert_eq!(db.value("SELECT to_regclass('st_grand')"), "");
    assert_working(&db, &[ROWS]);
}
