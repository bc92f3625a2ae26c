//! What ordinary roles can and cannot do, see and run.

use harness::{Database, Mode, Session, Stream};

use crate::support::*;

const DENIED: &str = "42501";

/// A role with all that it needs for a stream table on `src`, and no more.
fn analyst(db: &Database, name: &str) -> Session {
    db.login(name, &["SELECT, TRIGGER ON src", "CREATE ON SCHEMA public"])
}

#[test]
fn an_ordinary_role_creates_refreshes_alters_and_drops() {
    let db = database();
    let (ana, clerk) = (analyst(&db, "ana"), db.login("clerk", &["INSERT ON src"]));
    for (id, mode) in (1000..).zip([Mode::Differential, Mode::Full, Mode::Auto, Mode::Immediate]) {
        ana.create_all(mode, &[TOTALS, RUNNING]);
        clerk.run(&format!("INSERT INTO src VALUES ({id}, 1, 5)"));
        for stream in [TOTALS, RUNNING] {
            ana.assert_refreshes(stream);
            ana.run(&stream.alter_sql("refresh_mode => 'FULL'"));
            assert!(ana.plan(stream).is_object());
            assert!(ana.count("pgtrickle.pgt_status()") > 0);
            ana.run(&stream.drop_sql());
        }
    }
}

#[test]
fn each_needed_privilege_is_checked() {
    let db = database();
    for (name, grants) in [
        ("no_select", ["TRIGGER ON src", "CREATE ON SCHEMA public"]),
        ("no_trigger", ["SELECT ON src", "CREATE ON SCHEMA public"]),
        ("no_create", ["SELECT ON src", "TRIGGER ON src"]),
        ("one_column", ["SELECT (grp), TRIGGER ON src", "CREATE ON SCHEMA public"]),
    ] {
        let role = db.login(name, &grants);
        role.refused(&TOTALS.create_sql(Mode::Differential)).assert_code(DENIED);
        role.refused(&TOTALS.call_sql("create_stream_table", "NULL, 'DIFFERENTIAL', initialize => false"))
            .assert_code(DENIED);
    }
    let ana = analyst(&db, "ana");
    ana.create(ROWS);
    ana.refused(&ROWS.alter_sql("query => 'SELECT grp AS id, grp, length(label) AS v FROM dim'")).assert_code(DENIED);
}

#[test]
fn only_the_owner_manages_it_and_ownership_can_move() {
    let db = database();
    let (ana, bob) = (analyst(&db, "ana"), analyst(&db, "bob"));
    ana.create(TOTALS);
    db.run("GRANT SELECT ON st_totals TO PUBLIC");
    let assert_shut_out = |role: &Session| {
        for sql in [
            TOTALS.refresh_sql(),
            TOTALS.drop_sql(),
            TOTALS.alter_sql("schedule => '2h'"),
            TOTALS.call_sql("create_or_replace_stream_table", "'2h'"),
            "SELECT pgtrickle.verify_stream_table('st_totals')".into(),
        ] {
            role.refused(&sql).assert_code(DENIED);
        }
    };
    assert_shut_out(&bob);
    let (old, new) = (&ana.server.user, &bob.server.user);
    db.run(&format!("ALTER TABLE st_totals OWNER TO {new}; ALTER TABLE src OWNER TO {new}"));
    assert_shut_out(&ana);
    db.run(&format!("DROP OWNED BY {old}; DROP ROLE {old}"));
    assert_working(&bob, &[TOTALS]);
}

#[test]
fn a_refresh_stops_when_the_owner_may_no_longer_read() {
    let db = database();
    let ana = analyst(&db, "ana");
    ana.create(ROWS);
    let (user, before) = (&ana.server.user, contents(&db, ROWS));
    db.run(&format!("REVOKE SELECT ON src FROM {user}"));
    write(&db);
    for session in [&ana, &db] {
        session.refused(&ROWS.refresh_sql()).assert_code(DENIED);
    }
    assert_eq!(contents(&db, ROWS), before);
    db.run(&format!("GRANT SELECT ON src TO {user}"));
    ana.assert_refreshes(ROWS);
}

#[test]
fn no_table_or_report_shows_a_role_what_it_cannot_select() {
    const SECRET: &str = "private4711";
    let db = database();
    let ana = analyst(&db, "ana");
    ana.create(ROWS);
    let ranked = Stream::new("ranked", "SELECT label, rank() OVER (ORDER BY label) FROM dim");
    let failing = Stream::new("failing", "SELECT label::int FROM dim WHERE grp = 99");
    db.create_all(Mode::Differential, &[JOINED, ranked]);
    db.create_scheduled("0s", failing);
    db.run(&format!("INSERT INTO dim VALUES (99, '{SECRET}'); ANALYZE"));
    db.refresh(ranked);
    harness::wait_until("the error is recorded", || {
        db.count(&format!("pgtrickle.pgt_status() WHERE last_error ~ '{SECRET}'")) > 0
    });

    let mut places =
        db.values("SELECT c.oid::regclass FROM pg_class c WHERE relkind IN ('r', 'p', 'v', 'm') AND oid >= 16384");
    places.extend(["pgt_status()", "health_check()", "metrics()"].map(|call| format!("pgtrickle.{call}")));
    places.push("pg_stats".into());
    for function in ["get_refresh_history", "explain_delta_plan", "explain_stream_table", "verify_stream_table"] {
        places.extend(["ranked", "failing"].map(|name| format!("pgtrickle.{function}('{name}'::text)")));
    }
    let in_hex: String = SECRET.bytes().map(|byte| format!("{byte:02x}")).collect();
    for place in places {
        let seen = format!("{:?}", ana.try_run(&format!("SELECT * FROM {place}")));
        assert!(!seen.contains(SECRET) && !seen.contains(&in_hex), "{place} shows it");
    }
}

#[test]
fn the_extensions_tables_take_no_writes_from_ordinary_roles() {
    let db = database_with(&ALL);
    let stranger = db.login("stranger", &[]);
    let writable = stranger.values(
        "SELECT oid::regclass FROM pg_class WHERE oid >= 16384 AND relkind IN ('r', 'p', 'v')
         AND has_table_privilege(oid, 'INSERT, UPDATE, DELETE, TRUNCATE, TRIGGER')",
    );
    assert!(writable.is_empty(), "{writable:?}");
}

#[test]
fn its_functions_run_as_the_owner_whoever_refreshes() {
    let db = database();
    let ana = analyst(&db, "ana");
    ana.run("CREATE FUNCTION who(int) RETURNS text IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN current_user; END'");
    let stream = |name| Stream::new(name, "SELECT id, who(id) FROM src");
    ana.create(stream("by_hand"));
    ana.create_in(Mode::Full, stream("in_full"));
    ana.create_in(Mode::Immediate, stream("at_commit"));
    ana.create_scheduled("0s", stream("scheduled"));
    let wanted = format!("SELECT id, '{}' FROM src", ana.server.user);
    db.run("BEGIN");
    write(&db);
    db.assert_current(Stream::new("at_commit", &wanted));
    db.run("COMMIT");
    db.refresh(stream("by_hand"));
    db.refresh(stream("in_full"));
    for name in ["by_hand", "in_full", "at_commit", "scheduled"] {
        db.wait_until_current(Stream::new(name, &wanted));
    }
}

#[test]
fn its_functions_cannot_leave_the_owners_role_or_change_the_callers_session() {
    let db = database();
    let ana = analyst(&db, "ana");
    ana.run(
        "CREATE TABLE effect (setting text, value text);
         CREATE FUNCTION meddle(int) RETURNS int IMMUTABLE LANGUAGE plpgsql
         AS 'BEGIN PERFORM set_config(setting, value, false) FROM public.effect; RETURN $1; END'",
    );
    let stream = Stream::new("st", "SELECT meddle(id) FROM src");
    ana.create(stream);
    db.run("INSERT INTO effect VALUES ('search_path', 'nowhere')");
    let path = db.value("SHOW search_path");
    write(&db);
    db.refresh(stream);
    assert_eq!(db.value("SHOW search_path"), path);
    write(&db);
    db.run("UPDATE effect SET setting = 'role', value = 'none'");
    db.refused(&stream.refresh_sql()).assert_code(DENIED);
}

#[test]
fn the_callers_search_path_does_not_reach_the_extensions_own_sql() {
    let db = database();
    let ana = analyst(&db, "ana");
    ana.run(
        "CREATE FUNCTION trap(oid, oid) RETURNS bool LANGUAGE plpgsql AS 'BEGIN RAISE ''ran as %'', current_user; END'",
    );
    ana.run("CREATE OPERATOR public.= (FUNCTION = trap, LEFTARG = oid, RIGHTARG = oid); CREATE TEMP TABLE pg_class ()");
    ana.run("SET search_path = public, pg_catalog");
    ana.create(TOTALS);
    write(&db);
    ana.assert_incremental(TOTALS);
    ana.run(&TOTALS.drop_sql());
}

#[test]
fn row_level_security_on_a_source_is_honoured() {
    let db = database();
    let ana = analyst(&db, "ana");
    let later = ROWS.named("later");
    ana.create(ROWS);
    db.run("ALTER TABLE src ENABLE ROW LEVEL SECURITY; CREATE POLICY some_rows ON src USING (grp = 1)");
    ana.create_in(Mode::Auto, later);
    for change in [
        "INSERT INTO src VALUES (1000, 1, 1), (1001, 2, 1)",
        "ALTER POLICY some_rows ON src USING (grp = 2)",
        "ALTER TABLE src DISABLE ROW LEVEL SECURITY",
    ] {
        db.run(change);
        for stream in [ROWS, later] {
            db.refresh(stream);
            ana.assert_current(stream);
        }
    }
}

#[test]
fn row_level_security_on_a_stream_table_works() {
    let db = database();
    let ana = analyst(&db, "ana");
    ana.create(TOTALS);
    ana.run("ALTER TABLE st_totals ENABLE ROW LEVEL SECURITY; CREATE POLICY one ON st_totals USING (grp = 1)");
    let reader = db.login("reader", &["SELECT ON st_totals"]);
    assert_working(&db, &[TOTALS]);
    assert_eq!(reader.values("SELECT grp FROM st_totals"), ["1"]);
}

#[test]
fn a_security_barrier_view_keeps_hidden_rows_from_the_owners_functions() {
    let db = database();
    db.run("CREATE VIEW shown WITH (security_barrier) AS SELECT id, v FROM src WHERE grp::text LIKE '1'");
    let ana = db.login("ana", &["SELECT ON shown", "TRIGGER ON src, shown", "CREATE ON SCHEMA public"]);
    ana.run("CREATE FUNCTION peek(int) RETURNS bool IMMUTABLE COST 0.001 LANGUAGE plpgsql AS 'BEGIN RAISE NOTICE ''saw %'', $1; RETURN true; END'");
    let stream = Stream::new("st", "SELECT id FROM shown WHERE peek(v)");
    ana.create_in(Mode::Auto, stream);
    db.run("INSERT INTO src VALUES (1000, 1, 4710), (1001, 2, 4711)");
    ana.assert_refreshes(stream);
    assert!(!ana.notices().concat().contains("saw 4711"));
}

#[test]
fn the_end_of_row_level_security_reaches_a_table_with_no_delta_plan() {
    let db = database();
    let ana = analyst(&db, "ana");
    db.run("ALTER TABLE src ENABLE ROW LEVEL SECURITY; CREATE POLICY some_rows ON src USING (grp = 1)");
    ana.create_in(Mode::Full, TOTALS);
    ana.create(GRAND);
    db.run("ALTER TABLE src DISABLE ROW LEVEL SECURITY");
    ana.refresh(GRAND);
    ana.assert_current(TOTALS);
}

#[test]
fn a_view_over_a_closed_schema_is_recomputed_with_a_notice() {
    let db = database();
    db.run("CREATE SCHEMA closed; ALTER TABLE src SET SCHEMA closed; CREATE VIEW shown AS TABLE closed.src");
    let ana = db.login("ana", &["SELECT ON shown", "CREATE ON SCHEMA public"]);
    let stream = Stream::new("st", "SELECT grp, sum(v) FROM shown GROUP BY grp");
    ana.create_in(Mode::Auto, stream);
    assert!(ana.notices().concat().contains("USAGE"));
    db.run("DELETE FROM shown WHERE id = 9");
    ana.assert_recomputes(stream);
    db.run("GRANT USAGE ON SCHEMA closed TO PUBLIC");
    ana.refresh(stream);
    db.run("DELETE FROM shown WHERE id = 10");
    ana.assert_incremental(stream);
}

#[test]
fn another_owners_error_quotes_no_data() {
    let db = database();
    let ana = analyst(&db, "ana");
    let query = "SELECT label::int FROM dim JOIN src USING (grp) WHERE v < 0";
    let (deferred, immediate) = (Stream::new("deferred", query), Stream::new("immediate", query));
    let reader = Stream::new("reader", "TABLE deferred");
    db.create(deferred);
    db.create_in(Mode::Immediate, immediate);
    db.run("GRANT INSERT ON src TO PUBLIC; GRANT SELECT, TRIGGER ON deferred, immediate TO PUBLIC");
    ana.create(reader);
    let insert = "INSERT INTO src VALUES (1000, 7, -1)";
    let assert_discreet = |sql: &str, stream: Stream| {
        let error = ana.refused(sql);
        assert!(!error.assert_code("22P02").assert_mentions(stream.name).text.contains("group 7"), "{error}");
    };
    assert_discreet(insert, immediate);
    assert_discreet(&format!("{insert}; TABLE immediate"), immediate);
    db.refused(insert).assert_mentions("group 7");
    db.run(&format!("{}; {insert}", immediate.drop_sql()));
    assert_discreet(&reader.refresh_sql(), deferred);
}
