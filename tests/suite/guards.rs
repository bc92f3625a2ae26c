//! No role gains a right, sees a secret or stops a writer through the extension.

use harness::{Database, Mode, Server, Session, Stream, wait_until};

use crate::support::*;

fn analyst(db: &Database, name: &str) -> Session {
    db.login(name, &["SELECT, TRIGGER ON src", "CREATE ON SCHEMA public"])
}

/// Fails on a negative value, with that number as the class of its SQLSTATE.
const CHECKED: &str = "
CREATE FUNCTION checked(v int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
    IF v < 0 THEN RAISE 'private text' USING ERRCODE = to_char(-v, 'FM00') || '000', DETAIL = 'private text'; END IF;
    RETURN v;
END $$";

#[test]
fn a_catalog_that_only_has_our_names_is_left_alone() {
    let cluster = harness::Cluster::start();
    let original = Database::on(&cluster.server);
    original.run(&Stream::new("st", "SELECT 1").call_sql("create_stream_table", "'1s', initialize => false"));
    let script = original.values(
        "SELECT format('CREATE TABLE %s (%s, CHECK (public.note()))', attrelid::regclass,
                       string_agg(format('%I %s', attname, atttypid::regtype), ', ' ORDER BY attnum))
         FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
         WHERE relnamespace = 'pgtrickle_internal'::regnamespace AND relkind = 'r' AND attnum > 0 GROUP BY attrelid
         UNION ALL SELECT coalesce(pg_get_indexdef(oid), 'CREATE SEQUENCE ' || oid::regclass) FROM pg_class
         WHERE relnamespace = 'pgtrickle_internal'::regnamespace AND relkind IN ('i', 'S')",
    );
    let db = cluster.session();
    db.run(&format!(
        "CREATE SCHEMA pgtrickle_internal; CREATE TABLE st (); CREATE SEQUENCE calls;
         CREATE FUNCTION note() RETURNS bool RETURN nextval('public.calls') > 0; {};
         INSERT INTO pgtrickle_internal.definitions VALUES (1, 'st', 'st', '', '0s', 'AUTO', 'ACTIVE', 'none', '{{}}')",
        script.join(";")
    ));
    cluster.stop("fast");
    cluster.launch();
    let (db, witness) = (cluster.session(), Database::on(&cluster.server));
    witness.run(&format!("{TABLES}{DATA}"));
    witness.create_scheduled("0s", TOTALS);
    write(&witness);
    witness.wait_until_current(TOTALS);
    wait_until("no scheduler serves the database", || {
        db.count("pg_stat_activity WHERE datname = 'postgres' AND backend_type ~ 'scheduler'") == 0
    });
    db.run("DROP TABLE st");
    assert_eq!((db.number("SELECT last_value FROM calls"), db.count("pgtrickle_internal.definitions")), (1, 1));
}

#[test]
fn explain_takes_a_function_that_only_has_our_name_for_any_other() {
    let db = Database::bare(&Server::shared(), "TEMPLATE template0");
    db.run(
        "CREATE SCHEMA pgtrickle;
         CREATE FUNCTION pgtrickle.explain_delta_plan(text) RETURNS text LANGUAGE plpgsql AS 'BEGIN RETURN $1; END'",
    );
    assert_eq!(db.values("EXPLAIN (COSTS off) SELECT pgtrickle.explain_delta_plan('totals')"), ["Result"]);
}

#[test]
fn our_schema_cannot_be_renamed_away() {
    let db = database_with(&[TOTALS]);
    db.refused("ALTER SCHEMA pgtrickle_internal RENAME TO elsewhere").assert_mentions("pg_trickle");
    assert_working(&db, &[TOTALS]);
}

#[test]
fn a_writer_gets_the_code_of_an_owners_error_but_not_its_text() {
    let db = database();
    let (ana, writer) = (analyst(&db, "ana"), db.login("writer", &["INSERT ON src"]));
    ana.run(CHECKED);
    ana.create_in(Mode::Immediate, Stream::new("st", "SELECT id, checked(v) FROM src"));
    for class in ["08", "22", "25", "40", "53", "55", "57", "58"] {
        let error = writer.try_run(&format!("INSERT INTO src VALUES (1000, 1, -{class})")).expect_err("it fails");
        assert!(!error.assert_code(&format!("{class}000")).assert_mentions("public.st").text.contains("private"));
    }
}

#[test]
fn a_writer_learns_which_constraint_it_has_violated() {
    let db = database();
    let (ana, writer) = (analyst(&db, "ana"), db.login("writer", &["INSERT ON src"]));
    ana.create_in(Mode::Immediate, TOTALS);
    ana.run("ALTER TABLE st_totals ADD CONSTRAINT quota CHECK (total < 100000)");
    let error = writer.refused("INSERT INTO src VALUES (1000, 1, 470000)");
    assert_eq!(*error.assert_code("23514").subject, ["public", "st_totals", "quota"].map(|name| Some(name.into())));
    assert!(!error.text.contains("47"), "{error}");
}

#[test]
fn last_error_holds_no_text_of_another_owners() {
    let db = database();
    let (ana, bob) = (analyst(&db, "ana"), analyst(&db, "bob"));
    bob.create_scheduled("0s", ROWS);
    bob.run("GRANT SELECT, TRIGGER ON st_rows TO PUBLIC");
    ana.run(CHECKED);
    ana.create_in(Mode::Immediate, Stream::new("reader", "SELECT id, checked(v) FROM st_rows"));
    db.run("UPDATE src SET v = -22 WHERE id = 50");
    wait_until("it fails", || bob.count("pgtrickle.pgt_status() WHERE last_error ~ 'public.reader'") == 1);
    let told = bob.run("SELECT * FROM pgtrickle.pgt_status(), pgtrickle.get_refresh_history('st_rows')");
    assert!(!format!("{told:?}").contains("private"));
}

#[test]
fn pg_write_all_data_writes_to_no_table_of_ours() {
    let db = database_with(&ALL);
    let loader = db.login("loader", &["pg_write_all_data"]);
    let tables =
        "SELECT oid::regclass FROM pg_class WHERE relnamespace = 'pgtrickle_internal'::regnamespace AND relkind = 'r'";
    for table in db.values(tables) {
        loader.refused(&format!("DELETE FROM {table}")).assert_code("42501");
        loader.refused(&format!("INSERT INTO {table} DEFAULT VALUES")).assert_code("42501");
    }
    assert_working(&db, &ALL);
}

#[test]
fn the_errors_of_an_owner_without_trigger_stop_the_table_and_not_the_writer() {
    let db = database();
    db.run("CREATE VIEW shown AS TABLE src");
    let (reader, ana) = (db.login("reader", &["SELECT ON shown", "CREATE ON SCHEMA public"]), analyst(&db, "ana"));
    let through_view = Stream::new("through_view", "SELECT id, 1000 / v AS ratio FROM shown");
    reader.create_in(Mode::Immediate, through_view);
    ana.create_in(Mode::Immediate, RATIO);
    db.run(&format!("REVOKE TRIGGER ON src FROM {}", ana.server.user));
    write(&db);
    db.assert_maintained(through_view);

    let before = contents(&db, through_view);
    db.run("INSERT INTO src VALUES (1000, 1, 0)");
    assert!(db.notices().concat().contains("public.through_view has stopped"));
    assert_eq!(contents(&db, through_view), before);
    assert!(health(&db, "failures").starts_with("ERROR 2"));
    assert_eq!(db.count("pgtrickle.pgt_status() WHERE staleness > '0'"), 2);

    db.run(&format!("UPDATE src SET v = 4 WHERE v = 0; GRANT TRIGGER ON src TO {}", ana.server.user));
    db.wait_until_current(through_view);
    db.wait_until_current(RATIO);
    wait_until("both are well", || health(&db, "failures").starts_with("OK"));
}

#[test]
fn a_policy_that_begins_to_apply_stops_the_table_and_keeps_its_rows() {
    let db = database();
    let owner = db.login("owner", &["CREATE ON SCHEMA public"]);
    db.run(&format!("ALTER TABLE src OWNER TO {}", owner.server.user));
    owner.run(
        "ALTER TABLE src ENABLE ROW LEVEL SECURITY;
         CREATE POLICY own ON src USING (grp = current_setting('app.tenant', true)::int)",
    );
    owner.create_in(Mode::Immediate, TOTALS);
    owner.create_in(Mode::Auto, ROWS);
    let before = [TOTALS, ROWS].map(|stream| contents(&db, stream));
    owner.run("ALTER TABLE src FORCE ROW LEVEL SECURITY");
    owner.run("SET app.tenant = 1; INSERT INTO src VALUES (1000, 1, 1)");
    owner.refused(&ROWS.refresh_sql()).assert_mentions("policy own on public.src");
    assert_eq!([TOTALS, ROWS].map(|stream| contents(&db, stream)), before);
    assert!(health(&db, "failures").contains("st_totals"));
    assert_eq!(db.count("pgtrickle.pgt_status() WHERE staleness > '0'"), 2);
    owner.run("ALTER TABLE src NO FORCE ROW LEVEL SECURITY");
    db.wait_until_current(TOTALS);
    db.assert_refreshes(ROWS);
}
