//! A definition is schema: it travels with any dump that has the table, whoever takes that.

use harness::{Mode, Server, Stream};

use crate::support::backup::*;
use crate::support::*;

#[test]
fn a_dump_of_the_schema_alone_gives_live_tables() {
    let [source, target] = [(); 2].map(|()| empty_database(&Server::shared()));
    populate(&source);
    transfer(&source, &["--schema-only"], &target, &PSQL);
    target.run(DATA);
    target.wait_until_current(IMMEDIATE);
    assert_carries_on(&target);
}

#[test]
fn the_data_can_follow_the_schema() {
    let source = empty_database(&Server::shared());
    populate(&source);
    for options in [&["--data-only"][..], &["--data-only", "--disable-triggers"], &["--data-only", "--inserts"]] {
        let target = empty_database(&Server::shared());
        transfer(&source, &["--schema-only"], &target, &PSQL);
        // By now a table of aggregates has a row of its own.
        target.refresh(GRAND);
        transfer(&source, options, &target, &PSQL);
        target.wait_until_current(IMMEDIATE);
        assert_carries_on(&target);
    }
}

#[test]
fn an_ordinary_owner_dumps_the_database() {
    let (db, target) = (database(), empty_database(&Server::shared()));
    let owner = db.login("owner", &["CREATE ON SCHEMA public"]);
    db.run(&format!("ALTER TABLE src OWNER TO {0}; ALTER TABLE dim OWNER TO {0}", owner.server.user));
    owner.create_all(Mode::Differential, &ALL);
    transfer(&owner, &["--no-owner", "--no-privileges"], &target, &PSQL);
    assert_working(&target, &ALL);
}

#[test]
fn options_renames_and_odd_names_survive() {
    let (db, target) = (database_with(&[TOTALS]), empty_database(&Server::shared()));
    db.run(&TOTALS.alter_sql("schedule => '2h', status => 'suspended', diamond_consistency => 'none'"));
    db.run(r#"CREATE SCHEMA "it's \ ""so"""; ALTER TABLE st_totals SET SCHEMA "it's \ ""so"""; ALTER TABLE src RENAME TO "A b""#);
    db.create(Stream::new("quoted", r#"SELECT id, 'it''s \ "so"' AS words FROM "A b""#));
    transfer(&db, &[], &target, &PSQL);
    let listing =
        "SELECT pgt_id, pgt_schema, pgt_name, defining_query, schedule, refresh_mode, status, diamond_consistency
                   FROM pgtrickle.pgt_stream_tables ORDER BY 1";
    assert_eq!(target.run(listing), db.run(listing));
}

#[test]
fn a_column_of_no_one_collation_restores() {
    let (db, target) = (database(), empty_database(&Server::shared()));
    let stream = Stream::new("st", "SELECT given || family AS whole FROM names");
    db.run(r#"CREATE TABLE names (given text COLLATE "C", family text COLLATE "POSIX")"#);
    db.create(stream);
    transfer(&db, &[], &target, &PSQL);
    target.run("INSERT INTO names VALUES ('a', 'b')");
    target.refresh(stream);
    assert_eq!(target.values("TABLE st"), ["ab"]);
}
