//! Sources whose columns are retyped, and sources whose names pass to others.

use harness::{Mode, Session, Stream, wait_until};

use crate::support::*;

const LABELS: Stream =
    Stream::new("st_labels", "SELECT label, count(*) AS n, min(grp) AS first FROM dim GROUP BY label");

fn recomputes(db: &Session, stream: Stream) -> usize {
    db.try_recomputes_since(stream, &mut 0).expect("the history is readable").len()
}

fn assert_same_columns(db: &Session, stream: Stream) {
    let columns = |query: &str| db.try_describe(query).expect("the query is valid");
    assert_eq!(columns(&format!("TABLE {}", stream.name)), columns(stream.query));
}

fn create_late(db: &Session, stream: Stream, mode: Mode) {
    db.run(&stream.call_sql("create_stream_table", &format!("NULL, '{mode}', late_binding => true")));
}

#[test]
fn stream_tables_follow_a_new_type_down_the_chain_and_in_a_diamond() {
    let both = Stream::new("st_both", "SELECT id, total, v FROM st_rows JOIN st_totals USING (grp)");
    let streams = [ROWS, TOTALS, JOINED, RUNNING, GRAND, both];
    for mode in [Mode::Differential, Mode::Immediate] {
        let db = database();
        db.create_all(mode, &streams);
        for change in [
            "id TYPE bigint",
            "v TYPE numeric(12, 2) USING v / 4.0",
            "grp TYPE bigint, ALTER v TYPE int",
            "v TYPE int USING -v",
        ] {
            write(&db);
            db.run(&format!("BEGIN; UPDATE src SET v = 9 WHERE id = 150; ALTER TABLE src ALTER {change}; UPDATE src SET v = 8 WHERE id = 151; COMMIT"));
            streams.into_iter().for_each(|stream| assert_same_columns(&db, stream));
            if mode == Mode::Immediate {
                streams.into_iter().for_each(|stream| db.assert_current(stream));
            }
            assert_working(&db, &streams);
        }
    }
}

#[test]
fn a_type_that_keeps_the_values_recomputes_nothing() {
    let db = database();
    db.run("ALTER TABLE dim ALTER label TYPE varchar(20)");
    let above = Stream::new("st_above", "SELECT label, max(v) FROM st_joined GROUP BY label");
    let streams = [JOINED, LABELS, above];
    db.create_all(Mode::Differential, &streams);
    for (ty, length) in [("varchar(50)", 50), ("text", 5000)] {
        db.run("UPDATE dim SET label = 'pending' || label WHERE grp = 2");
        db.run(&format!(
            "ALTER TABLE dim ALTER label TYPE {ty}; UPDATE dim SET label = repeat('x', {length}) WHERE grp = 1"
        ));
        db.assert_all_incremental(&streams);
        streams.into_iter().for_each(|stream| assert_same_columns(&db, stream));
    }
    assert_eq!(streams.map(|stream| recomputes(&db, stream)), [1; 3]);
}

#[test]
fn a_new_collation_is_followed() {
    let ordered = Stream::new("st", "SELECT grp, rank() OVER (ORDER BY label) FROM dim");
    let db = database_with(&[ordered]);
    db.run("UPDATE dim SET label = CASE WHEN grp % 2 = 0 THEN 'a' ELSE 'B' END || grp");
    for collation in db.values("SELECT quote_ident(collname) FROM pg_collation WHERE collname IN ('C', 'en-x-icu')") {
        db.refresh(ordered);
        db.run(&format!("ALTER TABLE dim ALTER label TYPE text COLLATE {collation}"));
        db.assert_refreshes(ordered);
    }
}

#[test]
fn a_type_that_cannot_be_followed_is_refused_by_name() {
    let db = database_with(&[TOTALS, ROWS]);
    let error = rejected(&db, "ALTER TABLE src ALTER v TYPE text");
    assert!(!error.assert_mentions("st_totals").text.contains("pgtrickle_internal"), "{error}");
    db.run("CREATE VIEW report AS SELECT id FROM st_rows");
    rejected(&db, "ALTER TABLE src ALTER id TYPE bigint").assert_mentions("st_rows").assert_mentions("report");
    db.refused("ALTER TABLE src DROP v");
    db.refused("ALTER TABLE st_rows ALTER v TYPE bigint");
    db.run("BEGIN; ALTER TABLE src ALTER v TYPE bigint; ROLLBACK");
    assert_working(&db, &[TOTALS, ROWS]);
    db.run("ALTER TABLE src ALTER v TYPE bigint");
    db.refused("ALTER TABLE src DROP v");
}

#[test]
fn a_retyping_follows_renames_partitions_and_other_owners() {
    let db = database();
    db.run(
        "CREATE TABLE parted (id int, v int) PARTITION BY HASH (id); INSERT INTO dim VALUES (50, 'x');
         CREATE TABLE part PARTITION OF parted FOR VALUES WITH (MODULUS 1, REMAINDER 0); INSERT INTO parted SELECT id, v FROM src",
    );
    let analyst = db.login("analyst", &["SELECT, TRIGGER ON parted, part", "CREATE ON SCHEMA public"]);
    let (whole, part) =
        (Stream::new("st_whole", "SELECT * FROM parted"), Stream::new("st_part", "SELECT max(v) AS top FROM part"));
    analyst.create_all(Mode::Differential, &[whole, part]);
    db.run(
        "ALTER TABLE parted RENAME v TO w; ALTER TABLE parted ADD extra int; ALTER TABLE parted ALTER w TYPE bigint",
    );
    db.run("INSERT INTO parted VALUES (1, 5000000000)");
    analyst.assert_incremental(Stream::new("st_whole", "SELECT id, w FROM parted"));
    analyst.assert_incremental(Stream::new("st_part", "SELECT max(w) FROM part"));
    assert!(db.values("SELECT current_query FROM pgtrickle.pgt_stream_tables").iter().all(|query| query.contains('w')));
}

#[test]
fn a_new_type_brings_no_code_of_another_role_without_the_owners_consent() {
    let db = database();
    let app = db.login("app", &["CREATE ON SCHEMA public"]);
    app.run(
        "CREATE TABLE own (x int); INSERT INTO own VALUES (1); CREATE TYPE mood AS ENUM ('a');
         CREATE FUNCTION to_int(mood) RETURNS int IMMUTABLE LANGUAGE sql RETURN 5;
         CREATE CAST (mood AS int) WITH FUNCTION to_int AS IMPLICIT;
         CREATE FUNCTION twice(bigint) RETURNS int IMMUTABLE LANGUAGE sql RETURN 5",
    );
    db.run("CREATE FUNCTION twice(int) RETURNS int IMMUTABLE LANGUAGE sql RETURN $1 * 2");
    let stream = Stream::new("st", "SELECT x, twice(x) FROM own");
    db.create(stream);
    for change in ["mood USING 'a'", "bigint"] {
        app.refused(&format!("ALTER TABLE own ALTER x TYPE {change}"))
            .assert_code("42501")
            .assert_mentions("public.st");
    }
    app.run("ALTER TABLE own ALTER x TYPE int USING x + 1");
    db.run("ALTER TABLE own ALTER x TYPE mood USING 'a'");
    db.assert_current(stream);
    assert_eq!(db.count("pgtrickle.validate_query('TABLE own') WHERE severity <> 'OK'"), 0);
}

#[test]
fn a_statement_that_also_adds_or_drops_a_column_changes_no_query() {
    let db = database_with(&[ROWS, Stream::new("st", "SELECT * FROM src")]);
    db.run("ALTER TABLE src ADD secret text DEFAULT 'x', ALTER v TYPE bigint");
    assert_working(&db, &[ROWS.named("st")]);
    db.refused("ALTER TABLE src DROP grp, ALTER v TYPE int");
    db.run("ALTER TABLE src DROP grp CASCADE, ALTER v TYPE int");
    assert!(db.stream_tables().is_empty());
}

#[test]
fn a_foreign_key_sees_the_rows_that_go_with_a_new_type() {
    let db = database_with(&[ROWS]);
    db.run("ALTER TABLE st_rows ADD PRIMARY KEY (id); CREATE TABLE note (id int REFERENCES st_rows ON DELETE CASCADE)");
    db.run("INSERT INTO note VALUES (1), (2); DELETE FROM src WHERE id = 2");
    db.run("ALTER TABLE src ALTER v TYPE bigint");
    db.assert_current(ROWS);
    assert_eq!(db.values("TABLE note"), ["1"]);
}

#[test]
fn a_retyping_under_an_old_snapshot_misses_no_write() {
    let db = database_with(&[TOTALS]);
    db.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    write(&db.another());
    db.run("ALTER TABLE src ALTER v TYPE bigint; COMMIT");
    assert_working(&db, &[TOTALS]);
}

#[test]
fn late_binding_follows_a_schema_and_another_order_of_columns() {
    let (db, stream) = (database(), Stream::new("st", "TABLE live.t"));
    db.run("CREATE SCHEMA live; CREATE TABLE live.t AS TABLE src; CREATE SCHEMA next; CREATE TABLE next.t AS SELECT id, -v AS v, grp FROM src");
    create_late(&db, stream, Mode::Differential);
    db.run("ALTER SCHEMA live RENAME TO old; ALTER SCHEMA next RENAME TO live");
    db.assert_current(stream);
}

#[test]
fn late_binding_follows_the_name_and_any_other_table_is_warned_of() {
    let db = database_with(&[ROWS]);
    let immediate = TOTALS.named("st_now");
    create_late(&db, TOTALS, Mode::Differential);
    create_late(&db, immediate, Mode::Immediate);
    db.create(GRAND);
    assert!(health(&db, "bindings").starts_with("OK"));
    db.run("CREATE TABLE src_new (id int PRIMARY KEY, v bigint, grp int); INSERT INTO src_new SELECT id, v * 2, grp FROM src");
    db.run("BEGIN; ALTER TABLE src RENAME TO src_old; ALTER TABLE src_new RENAME TO src; UPDATE src SET v = 0 WHERE id = 9; COMMIT");
    db.assert_current(immediate);
    assert!(health(&db, "bindings").starts_with("WARN 1 ") && health(&db, "bindings").contains("st_rows"));
    db.assert_refreshes(Stream::new("st_rows", "TABLE src_old"));
    db.run(&format!("{}; DROP TABLE src_old", ROWS.drop_sql()));
    assert_working(&db, &[TOTALS, GRAND]);
    db.assert_current(immediate);
    db.refused("DROP TABLE src");
}

#[test]
fn a_view_that_is_swapped_for_the_same_recomputes_nothing() {
    let db = database();
    let stream = Stream::new("st", "SELECT grp, sum(v) AS total FROM staged GROUP BY grp");
    let swap = |least| {
        db.run(&format!(
            "CREATE VIEW next AS SELECT grp, v FROM src WHERE v > {least};
             ALTER VIEW staged RENAME TO backup; ALTER VIEW next RENAME TO staged"
        ));
        db.run("DROP VIEW backup CASCADE");
    };
    db.run("CREATE VIEW staged AS SELECT grp, v FROM src WHERE v > 0");
    create_late(&db, stream, Mode::Differential);
    write(&db);
    swap(0);
    db.assert_incremental(stream);
    assert_eq!(recomputes(&db, stream), 1);

    // Here the rename cannot have its lock, and leaves the binding to whoever comes next.
    let holder = db.another();
    holder.run("BEGIN; LOCK st IN SHARE MODE");
    db.run("ALTER VIEW staged RENAME TO backup; CREATE VIEW staged AS SELECT grp, v FROM src WHERE v > 0");
    holder.run("COMMIT");
    db.run(&format!(
        "CALL pgtrickle.create_or_replace_stream_table_concurrently('st', '{}', NULL, late_binding => true)",
        stream.query
    ));
    db.run("DROP VIEW backup");
    assert_eq!(recomputes(&db, stream), 1);
    swap(50);
    assert_working(&db, &[stream]);
}

#[test]
fn a_successor_that_does_not_suit_is_reported_and_not_followed() {
    let db = database();
    db.run(&TOTALS.call_sql("create_stream_table", "'0s', late_binding => true"));
    db.notices();
    db.run("ALTER TABLE src RENAME TO src_old; CREATE TABLE src (id int, grp int)");
    assert!(db.notices().concat().contains("st_totals"));
    assert!(health(&db, "bindings").contains("st_totals"));
    db.refused("DROP TABLE src_old");
    db.run("ALTER TABLE src ADD v int; INSERT INTO src VALUES (1, 2, 3)");
    db.wait_until_current(TOTALS);
    wait_until("the warning ends", || health(&db, "bindings").starts_with("OK"));
}

#[test]
fn late_binding_gives_no_right_to_read_the_new_table() {
    let db = database();
    let analyst = db.login("analyst", &["SELECT, TRIGGER ON src", "CREATE ON SCHEMA public"]);
    create_late(&analyst, ROWS, Mode::Differential);
    db.run("CREATE TABLE secret AS SELECT 1 AS id, 2 AS grp, 777777 AS v; ALTER TABLE src RENAME TO old; ALTER TABLE secret RENAME TO src");
    let _ = analyst.try_run(&ROWS.refresh_sql());
    assert_eq!(analyst.count("st_rows WHERE v = 777777"), 0);
    db.run(&format!("GRANT SELECT, TRIGGER ON src TO {}", analyst.server.user));
    analyst.assert_refreshes(ROWS);
}

#[test]
fn pause_resume_and_repair() {
    let db = database();
    db.run("CREATE FUNCTION factor() RETURNS int LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN 1; END';
            CREATE FUNCTION scaled(int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN $1 * public.factor(); END'");
    let stream = Stream::new("st", "SELECT grp, sum(scaled(v)) AS total FROM src GROUP BY grp");
    db.create_in(Mode::Immediate, stream);
    db.run("SELECT pgtrickle.pause_stream_table('st')");
    let before = contents(&db, stream);
    write(&db);
    assert_eq!(contents(&db, stream), before);
    db.run("SELECT pgtrickle.resume_stream_table('st')");
    db.assert_maintained(stream);
    db.run(
        "CREATE OR REPLACE FUNCTION factor() RETURNS int LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN 2; END';
            ALTER TABLE src DISABLE TRIGGER ALL; DELETE FROM src WHERE id < 50",
    );
    db.login("stranger", &["ALL ON st"]).refused("SELECT pgtrickle.repair_stream_table('st')").assert_code("42501");
    let db = db.another();
    db.run("SELECT pgtrickle.repair_stream_table('st')");
    write(&db);
    db.assert_current(stream);
}
