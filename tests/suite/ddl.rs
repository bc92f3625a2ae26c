//! Schema changes, which a stream table takes as a view would.

use harness::{Database, Mode, Server, Stream};

use crate::support::*;

#[test]
fn renames_and_moves_are_followed() {
    let db = database_with(&[TOTALS, GRAND]);
    write(&db);
    db.run(
        "CREATE SCHEMA elsewhere;
         ALTER TABLE src RENAME v TO amount;
         ALTER TABLE src RENAME TO facts;
         ALTER TABLE facts SET SCHEMA elsewhere;
         ALTER TABLE st_totals RENAME TO sums;
         ALTER TABLE sums SET SCHEMA elsewhere;
         ALTER SCHEMA elsewhere RENAME TO far;
         CREATE TABLE src (id int, grp int, v int);
         UPDATE far.facts SET amount = 0 WHERE id = 9",
    );
    db.assert_incremental(Stream::new("far.sums", "SELECT grp, count(*), sum(amount) FROM far.facts GROUP BY grp"));
    db.assert_incremental(Stream::new(GRAND.name, "SELECT sum(amount) FROM far.facts"));
    assert_eq!(db.count("pgtrickle.pgt_stream_tables WHERE (pgt_schema, pgt_name) = ('far', 'sums')"), 1);
}

#[test]
fn unrelated_changes_cost_nothing() {
    let db = database_with(&ALL);
    for ddl in [
        "ALTER TABLE src ADD note text DEFAULT 'none'",
        "ALTER TABLE src ALTER note TYPE varchar",
        "ALTER TABLE src DROP note",
        "CREATE INDEX ON src (grp)",
        "ALTER TABLE src ADD CHECK (id > 0), SET (fillfactor = 80)",
        "GRANT SELECT ON src TO PUBLIC",
        "REINDEX TABLE src",
        "VACUUM FULL src",
        "CLUSTER src USING src_pkey",
        "VACUUM FULL st_rows, st_totals, st_joined, st_running",
        "COMMENT ON TABLE st_totals IS 'sums'",
    ] {
        println!("{ddl}");
        write(&db);
        db.run(ddl);
        write(&db);
        db.assert_all_incremental(&ALL);
    }
}

#[test]
fn breaking_changes_are_refused_with_the_stream_table_named() {
    let db = database_with(&[JOINED]);
    for ddl in [
        "ALTER TABLE src DROP v",
        "ALTER TABLE src ALTER grp TYPE text",
        "DROP TABLE dim",
        "ALTER TABLE st_joined DROP label",
        "ALTER TABLE st_joined ALTER v TYPE text",
    ] {
        db.refused(ddl).assert_mentions(JOINED.name);
    }
    assert_working(&db, &[JOINED]);
}

#[test]
fn losing_a_key_that_a_plan_relied_on() {
    let db = database_with(&[ROWS, JOINED]);
    let dropped = db.try_run("ALTER TABLE src DROP CONSTRAINT src_pkey; ALTER TABLE dim DROP CONSTRAINT dim_pkey");
    match dropped {
        Ok(_) => drop(db.run("ALTER TABLE src ALTER id DROP NOT NULL; INSERT INTO src VALUES (5, 5, 5), (5, 6, 6), (NULL, 1, 1); INSERT INTO dim TABLE dim")),
        Err(error) => assert!(error.assert_mentions("st_").is_refusal()),
    }
    assert_working(&db, &[ROWS, JOINED]);
}

#[test]
fn cascade_drops_only_the_affected_stream_tables() {
    let bystander = Stream::new("bystander", "SELECT id, grp FROM src");
    for (victims, ddl) in
        [(&[TOTALS, GRAND][..], "ALTER TABLE src DROP v CASCADE"), (&[JOINED], "DROP TABLE dim CASCADE")]
    {
        let db = database_with(&[victims, &[bystander]].concat());
        write(&db);
        db.run(ddl);
        assert_eq!(db.stream_tables(), [bystander.name]);
        assert_eq!(db.count("pg_class WHERE relname LIKE 'st\\_%'"), 0);
        db.run("DELETE FROM src WHERE id = 9");
        db.assert_refreshes(bystander);
    }
}

#[test]
fn every_way_of_dropping_leaves_nothing_behind() {
    let db = database();
    let owner = db.login("owner", &["SELECT, TRIGGER ON src, dim", "CREATE ON SCHEMA public"]);
    let before = inventory(&db);
    for sql in [
        ALL.map(Stream::drop_sql).join(";"),
        format!("DROP TABLE {}", ALL.map(|stream| stream.name).join(", ")),
        format!("DROP OWNED BY {}", owner.server.user),
    ] {
        owner.create_all(Mode::Differential, &ALL);
        db.run("BEGIN");
        write(&db);
        db.run(&format!("{sql}; COMMIT"));
        assert_eq!(inventory(&db), before, "after {sql}");
        assert!(db.stream_tables().is_empty());
        write(&db);
    }
    db.run(&format!("DROP ROLE {}", owner.server.user));
}

#[test]
fn dropping_the_extension_leaves_nothing_of_its_own() {
    let db = Database::bare(&Server::shared(), "TEMPLATE template0");
    db.run(&format!("{TABLES}{DATA}"));
    let before = inventory(&db);
    db.run("CREATE EXTENSION pg_trickle");
    db.create_all(Mode::Differential, &ALL);
    db.create_in(Mode::Immediate, TOTALS.named("immediate"));
    let earlier = db.another();
    write(&earlier);
    db.run("DROP EXTENSION pg_trickle CASCADE");
    for session in [&db, &earlier, &db.another()] {
        write(session);
    }
    assert_eq!(inventory(&db), before);
    db.run("CREATE EXTENSION pg_trickle");
    db.create(TOTALS);
    assert_working(&earlier, &[TOTALS]);
}

#[test]
fn a_new_query_keeps_the_table_and_what_hangs_on_it() {
    let db = database_with(&[TOTALS, GRAND]);
    let reader = db.login("reader", &["SELECT ON st_totals"]);
    db.run("CREATE INDEX mine ON st_totals (total); CREATE VIEW seen AS SELECT total FROM st_totals");
    let identity = || db.value("SELECT ('st_totals'::regclass::oid, 'mine'::regclass::oid, 'seen'::regclass::oid)");
    let before = identity();
    for query in [
        "SELECT grp, count(*) AS n, sum(v) AS total FROM src WHERE v > 50 GROUP BY grp",
        "SELECT grp, count(*) AS n, sum(v) AS total, min(label) AS label FROM src JOIN dim USING (grp) GROUP BY grp",
    ] {
        write(&db);
        db.run(&TOTALS.alter_sql(&format!("query => '{query}'")));
        assert_working(&db, &[Stream::new(TOTALS.name, query), GRAND]);
        assert_eq!(identity(), before);
        assert_eq!(reader.count("st_totals"), 20);
    }
    db.refused(&TOTALS.alter_sql("query => 'SELECT grp FROM src'"));
}

#[test]
fn a_new_query_may_have_other_columns_and_sources() {
    let db = database_with(&[TOTALS]);
    let labels = Stream::new(TOTALS.name, "SELECT label, grp::text AS n FROM dim");
    db.run(&labels.alter_sql(&format!("query => '{}'", labels.query)));
    db.run("DROP TABLE src; DELETE FROM dim WHERE grp = 1");
    db.assert_refreshes(labels);
}

#[test]
fn a_change_of_meaning_forces_one_recompute() {
    let db = database();
    db.run(
        "CREATE TYPE mood AS ENUM ('calm', 'wild');
         ALTER TABLE src ADD mood mood DEFAULT 'calm';
         CREATE VIEW chosen AS SELECT * FROM src WHERE v > 10;
         CREATE FUNCTION scaled(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT $1 * 2'",
    );
    let stream = Stream::new("st", "SELECT grp, mood::text, sum(scaled(v)) FROM chosen GROUP BY 1, 2");
    db.create(stream);
    for ddl in [
        "CREATE OR REPLACE VIEW chosen AS SELECT * FROM src WHERE grp IN (SELECT grp FROM dim WHERE grp < 9)",
        "CREATE OR REPLACE FUNCTION scaled(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT $1 * 3'",
        "ALTER TYPE mood RENAME VALUE 'calm' TO 'still'",
    ] {
        db.another().run(ddl);
        db.assert_recomputes(stream);
        db.run("DELETE FROM dim WHERE grp = (SELECT min(grp) FROM dim)");
        write(&db);
        db.assert_incremental(stream);
    }
}

#[test]
fn generated_columns_of_newer_servers() {
    let db = database();
    let version = db.number("SHOW server_version_num");
    let kind = if version >= 180_000 { "VIRTUAL" } else { "STORED" };
    db.run(&format!("ALTER TABLE src ADD kept int GENERATED ALWAYS AS (v * 2) STORED, ADD made int GENERATED ALWAYS AS (v + 1) {kind}"));
    let stream = Stream::new("st", "SELECT grp, sum(kept) AS kept, sum(made) AS made FROM src GROUP BY grp");
    db.create(stream);
    assert_working(&db, &[stream]);
    if version >= 170_000 {
        for column in ["kept", "made"] {
            db.run(&format!("ALTER TABLE src ALTER {column} SET EXPRESSION AS (v * 5)"));
            assert_working(&db, &[stream]);
        }
    }
}

#[test]
fn a_rewrite_of_a_column_that_no_query_names() {
    let whole = Stream::new("whole", "SELECT to_jsonb(src) AS fields FROM src");
    let narrow = Stream::new("narrow", "SELECT id, grp FROM src");
    let db = database_with(&[whole, narrow]);
    db.run("ALTER TABLE src ALTER v TYPE int USING v + 1");
    db.assert_recomputes(whole);
    db.assert_incremental(narrow);
    db.refused("ALTER TABLE narrow ALTER grp TYPE int USING 0").assert_mentions(narrow.name);
    assert_working(&db, &[whole, narrow]);
}

#[test]
fn a_cascade_goes_through_a_diamond() {
    let db = database();
    let before = inventory(&db);
    for drop in
        ["SELECT pgtrickle.drop_stream_table('a', true)", "DROP TABLE a CASCADE", "ALTER TABLE src DROP v CASCADE"]
    {
        db.create(ROWS.named("a"));
        db.create(Stream::new("b", "SELECT id FROM a"));
        db.create_in(Mode::Immediate, Stream::new("c", "SELECT id FROM a JOIN b USING (id)"));
        db.run(drop);
        assert_eq!(inventory(&db), before, "{drop}");
    }
}

#[test]
fn a_replacement_that_changes_nothing_holds_up_no_one() {
    let db = database();
    let deploy = TOTALS.call_sql("create_or_replace_stream_table", "NULL, 'IMMEDIATE'");
    db.run(&deploy);
    db.run(&format!("BEGIN; {deploy}"));
    let other = db.another();
    other.run("SET lock_timeout = '5s'");
    write(&other);
    other.assert_maintained(TOTALS);
}

#[test]
fn it_is_created_while_a_statement_or_a_cursor_reads_its_source() {
    let db = database();
    db.run(&format!("{} FROM src LIMIT 1", TOTALS.create_sql(Mode::Differential)));
    let labels = Stream::new("labels", "SELECT label FROM dim");
    db.run("BEGIN; DECLARE open CURSOR FOR TABLE dim; FETCH open");
    db.create_in(Mode::Immediate, labels);
    db.run("COMMIT; DELETE FROM dim WHERE grp = 1; CREATE TABLE other (v text)");
    db.assert_maintained(labels);
    assert_working(&db, &[TOTALS]);
    let within_write = format!("INSERT INTO other {}", Stream::new("st", "TABLE other").create_sql(Mode::Auto));
    rejected(&db, &within_write).assert_mentions("while this session is using it");
}
