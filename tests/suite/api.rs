//! The life of a stream table through the SQL functions, and how it behaves as a table.

use harness::{Mode, Stream};

use crate::support::*;

const MODES: [Mode; 3] = [Mode::Differential, Mode::Full, Mode::Auto];

#[test]
fn history_tells_what_each_refresh_did() {
    let db = database_with(&[ROWS]);
    db.refresh(ROWS);
    assert_eq!(db.last_action(ROWS), "NO_DATA");
    write(&db);
    db.assert_incremental(ROWS);
    let counts = "SELECT concat_ws(' ', action, rows_inserted, rows_updated, rows_deleted, end_time >= start_time, duration_ms >= 0, error_message)";
    assert_eq!(db.value(&format!("{counts} FROM {}", ROWS.latest_refresh())), "DIFFERENTIAL 1 1 1 t t");
    db.run("TRUNCATE src");
    db.assert_recomputes(ROWS);
    let actions = db.values("SELECT action FROM pgtrickle.get_refresh_history('st_rows', 3)");
    assert_eq!(actions, ["FULL", "DIFFERENTIAL", "NO_DATA"]);
}

#[test]
fn status_and_catalog_describe_it() {
    let db = database();
    db.create_scheduled("1h", TOTALS);
    let status = "SELECT concat_ws(' ', status, refresh_mode, is_populated, consecutive_errors, schedule,
                         data_timestamp <= clock_timestamp(), staleness IS NOT NULL, last_error)
                  FROM pgtrickle.pgt_status() WHERE name LIKE '%st_totals'";
    assert_eq!(db.value(status), "ACTIVE DIFFERENTIAL t 0 1h t t");
    db.run(&TOTALS.alter_sql("status => ' suspended ', refresh_mode => 'Full'"));
    let catalog = "SELECT concat_ws(' ', pgt_relid::regclass, pgt_schema, pgt_name, schedule, refresh_mode, status,
                          defining_query ~* 'sum') FROM pgtrickle.pgt_stream_tables";
    assert_eq!(db.value(catalog), "st_totals public st_totals 1h FULL SUSPENDED t");
    assert_eq!(db.count("pgtrickle.health_check() WHERE severity = 'ERROR'"), 0);
}

#[test]
fn an_uninitialized_table_fills_at_its_first_refresh() {
    let db = database();
    db.run(&TOTALS.call_sql("create_stream_table", "'manual', 'DIFFERENTIAL', initialize => false"));
    let populated = || db.value("SELECT is_populated FROM pgtrickle.pgt_status()");
    assert_eq!((db.count(TOTALS.name), populated().as_str()), (0, "f"));
    write(&db);
    assert_working(&db, &[TOTALS]);
    assert_eq!(populated(), "t");
}

#[test]
fn if_not_exists_keeps_and_or_replace_replaces() {
    let db = database();
    let fewer = Stream::new(ROWS.name, "SELECT id, grp, v FROM src WHERE v > 50");
    db.run(&ROWS.call_sql("create_stream_table_if_not_exists", "'manual'"));
    db.run(&fewer.call_sql("create_stream_table_if_not_exists", "'manual'"));
    db.assert_refreshes(ROWS);
    for stream in [fewer, TOTALS] {
        db.run(&stream.call_sql("create_or_replace_stream_table", "'manual', 'DIFFERENTIAL'"));
    }
    assert_working(&db, &[fewer, TOTALS]);
}

#[test]
fn names_follow_quoting_and_search_path() {
    let db = database();
    db.run(r#"CREATE SCHEMA "My App"; SET search_path = "My App", public"#);
    let streams = [
        Stream::new("Folded", "SELECT id FROM src; "),
        Stream::new(r#""it's ""odd""; %s""#, "SELECT id FROM src -- a comment"),
        Stream::new(r#"public."a.b""#, "/* first */ SELECT id FROM src; -- last"),
    ];
    db.create_all(Mode::Differential, &streams);
    assert_working(&db, &streams);
    let names = db.values(
        r#"SELECT pgt_schema || '/' || pgt_name FROM pgtrickle.pgt_stream_tables ORDER BY pgt_name COLLATE "C""#,
    );
    assert_eq!(names, ["public/a.b", "My App/folded", r#"My App/it's "odd"; %s"#]);

    // A table that now comes first in the path must not capture the query's name.
    db.run("CREATE TABLE src (id int); INSERT INTO public.src VALUES (999)");
    db.assert_incremental(Stream::new("folded", "SELECT id FROM public.src"));
}

#[test]
fn every_form_of_schedule_is_taken() {
    let db = database_with(&[ROWS]);
    for schedule in [
        "100ms",
        "0s",
        " 30S ",
        "1h30m",
        "1d",
        "5 minutes",
        "00:05:00",
        "*/5 * * * *",
        "0 */5 * * * *",
        "@Hourly",
        "CALCULATED",
        "Manual",
    ] {
        db.run(&ROWS.alter_sql(&format!("schedule => '{schedule}'")));
        let kept = db.value("SELECT schedule FROM pgtrickle.pgt_stream_tables");
        assert_eq!(kept.trim().to_lowercase(), schedule.trim().to_lowercase());
    }
}

#[test]
fn verify_counts_wrong_rows_and_changes_nothing() {
    let db = database();
    let answer = |value| db.run(&format!("UPDATE answer SET value = {value}"));
    db.run(
        "CREATE TABLE answer AS SELECT 1 AS value;
         CREATE FUNCTION mislabelled(int) RETURNS int IMMUTABLE LANGUAGE plpgsql
         AS 'BEGIN RETURN (SELECT value FROM public.answer); END'",
    );
    let stream = Stream::new("st", "SELECT id, mislabelled(id) AS value FROM src");
    db.create(stream);
    // A deletion would not find its row, and the recompute that follows would put all right.
    db.run("INSERT INTO src VALUES (1000, 1, 1)");
    let before = contents(&db, stream);
    let verify = || db.number("SELECT pgtrickle.verify_stream_table('st')");
    assert_eq!(verify(), 0);
    answer(2);
    assert!(verify() >= 200);
    assert_eq!(contents(&db, stream), before);
    answer(1);
    db.assert_incremental(stream);
}

#[test]
fn a_failed_refresh_keeps_the_rows_and_the_pending_changes() {
    for mode in MODES {
        let db = database();
        db.create_in(mode, RATIO);
        let before = contents(&db, RATIO);
        write(&db);
        db.run("UPDATE src SET v = 0 WHERE id = 50");
        db.refused(&RATIO.refresh_sql()).assert_code("22012");
        assert_eq!(contents(&db, RATIO), before);
        db.run("UPDATE src SET v = 5 WHERE id = 50");
        db.assert_refreshes(RATIO);
    }
}

#[test]
fn only_a_refresh_may_write_to_it() {
    let db = database_with(&[ROWS]);
    assert_working(&db, &[ROWS]);
    for sql in [
        "INSERT INTO st_rows VALUES (0, 0, 0)",
        "UPDATE st_rows SET v = 0",
        "DELETE FROM st_rows",
        "TRUNCATE st_rows",
        "MERGE INTO st_rows t USING src s ON s.id = t.id WHEN MATCHED THEN DELETE",
    ] {
        db.refused(sql).assert_mentions("st_rows");
    }
    db.assert_current(ROWS);
}

#[test]
fn indexes_triggers_and_views_on_it_work_and_untouched_rows_stay() {
    for mode in MODES {
        let db = database();
        db.create_in(mode, TOTALS);
        db.run(
            "CREATE INDEX mine ON st_totals (total);
             CREATE VIEW seen AS TABLE st_totals;
             CREATE TABLE audit (grp int);
             CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN INSERT INTO public.audit VALUES (coalesce(new.grp, old.grp)); RETURN NULL; END';
             CREATE TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON st_totals FOR EACH ROW EXECUTE FUNCTION note();
             UPDATE src SET v = 0 WHERE id = 3",
        );
        db.assert_refreshes(TOTALS);
        db.run("CREATE TEMP TABLE kept AS TABLE src; TRUNCATE src; INSERT INTO src SELECT * FROM kept WHERE grp <> 4");
        db.refresh(TOTALS);
        assert_eq!(db.values("SELECT DISTINCT grp FROM audit ORDER BY 1"), ["3", "4"], "{mode}");
        db.assert_current(TOTALS.named("seen"));
        assert_eq!(db.count("pg_index WHERE indexrelid = 'mine'::regclass AND indisvalid"), 1);
    }
}

#[test]
fn a_unique_index_on_a_rank_survives_shifting_ranks() {
    let ranked = Stream::new("st", "SELECT id, row_number() OVER (ORDER BY v, id) AS place FROM src");
    let db = database_with(&[ranked]);
    db.run("CREATE UNIQUE INDEX ON st (place)");
    for change in
        ["INSERT INTO src VALUES (0, 0, 0)", "UPDATE src SET v = -v WHERE id > 150", "DELETE FROM src WHERE id = 200"]
    {
        db.run(change);
        db.assert_refreshes(ranked);
    }
}

#[test]
fn it_refreshes_under_its_creators_settings() {
    let db = database();
    let stream = Stream::new(
        "st",
        "SELECT date_trunc('day', at) AS day, concat(min(at), ' ', sum(gap)) AS words FROM visit GROUP BY 1",
    );
    db.run("CREATE TABLE visit (at timestamptz, gap interval); SET TimeZone = 'Asia/Tokyo'; SET DateStyle = German");
    db.create(stream);
    let other = db.another();
    other.run("SET TimeZone = 'America/Lima'; SET IntervalStyle = iso_8601");
    other.run("INSERT INTO visit SELECT '2024-01-01'::timestamptz + g * interval '5h', g * interval '1h' FROM generate_series(1, 20) g");
    other.refresh(stream);
    db.assert_current(stream);
    assert_eq!(db.last_action(stream), "DIFFERENTIAL");
    assert_eq!(other.value("SHOW TimeZone"), "America/Lima");
}

#[test]
fn settings_may_change_between_refreshes() {
    let db = database_with(&ALL);
    for value in ["off", "on"] {
        for setting in ["vectorized_aggregates", "incremental_windows", "cost_based_planning", "parallel_delta_fan_out"]
        {
            db.run(&format!("SET pg_trickle.{setting} = {value}"));
            write(&db);
            db.assert_all_incremental(&ALL);
        }
    }
}

#[test]
fn auto_takes_what_differential_refuses_and_says_so() {
    let db = database();
    db.run("CREATE MATERIALIZED VIEW frozen AS TABLE src");
    for (query, construct) in [("SELECT id FROM src WHERE random() < 2", "random"), ("SELECT id FROM frozen", "frozen")]
    {
        let stream = Stream::new("st", query);
        rejected(&db, &stream.create_sql(Mode::Differential)).assert_mentions(construct);
        db.notices();
        db.create_in(Mode::Auto, stream);
        assert!(db.notices().concat().contains(construct), "no notice about {construct}");
        write(&db);
        db.run("REFRESH MATERIALIZED VIEW frozen");
        db.assert_recomputes(stream);
        db.run(&stream.drop_sql());
    }
}

#[test]
fn a_recursion_that_is_not_linear_is_recomputed_and_labelled_so() {
    let stream = Stream::new(
        "st",
        "WITH RECURSIVE r AS (SELECT 1 AS id UNION (SELECT s.v + 1 FROM r JOIN src s USING (id) ORDER BY 1 LIMIT 1)) TABLE r",
    );
    let db = database_with(&[stream]);
    assert!(db.notices().concat().to_lowercase().contains("recursive"));
    db.run("DELETE FROM src WHERE id = 100");
    db.assert_recomputes(stream);
}

#[test]
fn a_missing_index_gets_a_notice_and_is_not_added() {
    let db = database();
    db.run("INSERT INTO src SELECT i, i % 20, i FROM generate_series(1000, 9000) i");
    let advice = |stream| {
        db.create(stream);
        let notices = db.notices().join("\n");
        let statement = notices.lines().find_map(|line| Some(&line[line.find("CREATE INDEX")?..=line.rfind(')')?]));
        statement.map(String::from)
    };
    let statement = advice(JOINED).expect("a notice with CREATE INDEX");
    assert_eq!(db.count("pg_indexes WHERE tablename IN ('src', 'dim')"), 2);
    db.run(&statement);
    assert_eq!(advice(JOINED.named("again")), None);
}
