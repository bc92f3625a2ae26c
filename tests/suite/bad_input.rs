//! Mistakes get an error with a SQLSTATE, the cause and a hint, and leave nothing behind.

use harness::{Mode, Stream};

use crate::support::*;

#[test]
fn a_query_that_postgres_rejects_keeps_its_sqlstate() {
    let db = database();
    for (query, code, cause) in [
        ("SELEC 1", "42601", "SELEC"),
        ("SELECT id FROM nowhere", "42P01", "nowhere"),
        ("SELECT nothing FROM src", "42703", "nothing"),
        ("SELECT s.id FROM src s JOIN dim d ON d.label = s.v", "42883", "text = integer"),
        ("SELECT id, v AS id FROM src", "42701", "id"),
    ] {
        for mode in [Mode::Differential, Mode::Full] {
            let sql = Stream::new("st", query).create_sql(mode);
            rejected(&db, &sql).assert_code(code).assert_mentions(cause);
        }
    }
}

#[test]
fn only_one_plain_select_is_a_query() {
    let db = database();
    db.run("CREATE TEMP TABLE fleeting (id int)");
    for query in [
        "",
        "SELECT id FROM src; SELECT 1",
        "SELECT id FROM src; DELETE FROM dim",
        "DELETE FROM dim RETURNING grp",
        "WITH gone AS (DELETE FROM dim RETURNING grp) TABLE gone",
        "SELECT id INTO other FROM src",
        "SELECT id FROM src WHERE id = $1",
        "SELECT id FROM fleeting",
    ] {
        for mode in [Mode::Differential, Mode::Full, Mode::Auto] {
            rejected(&db, &Stream::new("st", query).create_sql(mode));
        }
    }
    assert_eq!(db.count("dim"), 20);
}

#[test]
fn differential_names_the_construct_that_it_cannot_follow() {
    let db = database();
    db.run(
        "CREATE FUNCTION label_of(int) RETURNS text STABLE LANGUAGE plpgsql
         AS 'BEGIN RETURN (SELECT label FROM public.dim WHERE grp = $1); END';
         CREATE FOREIGN DATA WRAPPER none_at_all;
         CREATE SERVER unreachable FOREIGN DATA WRAPPER none_at_all;
         CREATE FOREIGN TABLE far (id int) SERVER unreachable",
    );
    for (query, construct) in [
        ("SELECT id, random() AS r FROM src", "random"),
        ("SELECT id FROM src WHERE EXISTS (SELECT FROM dim WHERE grp > random())", "random"),
        ("SELECT label_of(grp) FROM src", "label_of"),
        ("SELECT id FROM src TABLESAMPLE BERNOULLI (50)", "TABLESAMPLE"),
        ("SELECT id FROM far", "far"),
    ] {
        rejected(&db, &Stream::new("st", query).create_sql(Mode::Differential)).assert_mentions(construct);
    }
}

#[test]
fn a_bad_or_taken_name() {
    let db = database_with(&[ROWS]);
    for (name, code) in [("st_rows", "42P07"), ("dim", "42P07"), ("nowhere.st", "3F000")] {
        rejected(&db, &TOTALS.named(name).create_sql(Mode::Auto)).assert_code(code);
    }
    for name in ["", "a.b.c.d", "two words", "\"open", "pg_temp.st"] {
        db.refused(&TOTALS.named(name).create_sql(Mode::Auto));
    }
    db.refused("SELECT pgtrickle.create_stream_table(NULL, 'SELECT 1')");
    db.refused("SELECT pgtrickle.create_stream_table('st', NULL)");
    assert_eq!(db.stream_tables(), [ROWS.name]);
    assert_working(&db, &[ROWS]);
}

#[test]
fn a_bad_mode_schedule_or_status() {
    let db = database_with(&[ROWS]);
    for (argument, value) in [
        ("schedule", "soon"),
        ("schedule", "5x"),
        ("schedule", "-1s"),
        ("schedule", "61 * * * *"),
        ("schedule", "99999999999999999999d"),
        ("refresh_mode", "DIFERENTIAL"),
        ("diamond_consistency", "mostly"),
    ] {
        let given = format!("{argument} => '{value}'");
        for sql in [TOTALS.call_sql("create_stream_table", &given), ROWS.alter_sql(&given)] {
            rejected(&db, &sql).assert_code("22023").assert_mentions(value);
        }
    }
    rejected(&db, &ROWS.alter_sql("status => 'asleep'")).assert_code("22023");
    rejected(&db, &ROWS.alter_sql("query => 'SELECT nothing FROM src'")).assert_code("42703");
    assert_working(&db, &[ROWS]);
}

#[test]
fn functions_refuse_what_is_not_a_stream_table() {
    let db = database();
    for function in [
        "refresh_stream_table",
        "drop_stream_table",
        "verify_stream_table",
        "alter_stream_table",
        "get_refresh_history",
        "explain_delta_plan",
        "explain_stream_table",
    ] {
        for name in ["nowhere", "dim"] {
            db.refused(&format!("SELECT pgtrickle.{function}('{name}'::text)")).assert_mentions(name);
        }
    }
    assert_eq!(db.count("dim"), 20);
}

#[test]
fn a_creation_that_fails_or_is_rolled_back_leaves_nothing() {
    let db = database();
    let before = inventory(&db);
    db.run(&format!("BEGIN; {}", TOTALS.create_sql(Mode::Differential)));
    write(&db);
    db.run("ROLLBACK; UPDATE src SET v = 0 WHERE id = 50");
    db.refused(&RATIO.create_sql(Mode::Differential)).assert_code("22012");
    assert_eq!(inventory(&db), before);
    db.create(TOTALS);
    assert_working(&db, &[TOTALS]);
}
