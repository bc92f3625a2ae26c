//! The plan, as JSON, as a tree and inside EXPLAIN; and the strategies of window functions.

use harness::{Session, Stream};
use serde_json::Value;

use crate::support::*;

fn operators(db: &Session, stream: Stream) -> Vec<Value> {
    db.plan(stream)["operators"].as_array().expect("an array of operators").clone()
}

#[test]
fn the_plan_has_costs_and_the_last_refreshs_counts() {
    let db = database_with(&ALL);
    assert_working(&db, &ALL);
    for stream in ALL {
        let plan = db.plan(stream);
        let cost = |key: &str| plan[key].as_f64().unwrap_or_else(|| panic!("no {key} in {plan}"));
        assert!(cost("estimated_cost") <= cost("original_cost"), "{plan}");
        assert!(plan["operator_order"].as_array().is_some_and(|order| !order.is_empty()), "{plan}");
        let operators = operators(&db, stream);
        for operator in &operators {
            assert!(operator["type"].is_string() && operator["strategy"].is_string(), "{operator}");
            assert!(operator["estimated_rows"].is_number(), "{operator}");
            for key in ["actual_rows", "time_ms", "peak_bytes"] {
                assert!(operator.get(key).is_some(), "no {key} in {operator}");
            }
        }
        assert!(operators.iter().any(|operator| operator["actual_rows"].as_f64() > Some(0.0)), "{plan}");
    }
}

#[test]
fn aggregates_over_one_table_are_vectorized_unless_turned_off() {
    let streams = [
        TOTALS,
        Stream::new(
            "filtered",
            "SELECT grp % 3 AS k, avg(v * 1.5), min(v), max(v::float8) FROM src WHERE v > 5 GROUP BY 1",
        ),
        Stream::new("odd_keys", "SELECT ARRAY[grp] AS a, grp::text AS t, sum(v::float8) FROM src GROUP BY 1, 2"),
    ];
    let db = database_with(&streams);
    for (setting, wanted) in [("on", true), ("off", false)] {
        db.run(&format!("SET pg_trickle.vectorized_aggregates = {setting}"));
        assert_working(&db, &streams);
        for stream in streams {
            let vectorized = operators(&db, stream).iter().any(|o| o["type"] == "VectorizedAggregate");
            assert_eq!(vectorized, wanted, "{}", db.plan(stream));
        }
    }
}

#[test]
fn the_tree_and_explain_show_the_same_plan() {
    let db = database_with(&[JOINED]);
    let tree = db.values("SELECT * FROM pgtrickle.explain_stream_table('st_joined')");
    assert!(tree.iter().any(|line| line.starts_with(' ')), "{tree:?}");
    for operator in operators(&db, JOINED) {
        assert!(tree.concat().contains(operator["type"].as_str().expect("a type")), "{tree:?}");
    }
    let id = db.number("SELECT pgt_id FROM pgtrickle.pgt_stream_tables");
    let call = format!("SELECT pgtrickle.explain_delta_plan({id})");
    assert_eq!(db.value(&call), db.value("SELECT pgtrickle.explain_delta_plan('st_joined')"));
    let explained = db.value(&format!("EXPLAIN (FORMAT JSON) {call}"));
    serde_json::from_str::<Value>(&explained).expect("EXPLAIN's output is JSON");
    let words = explained.to_lowercase().replace(' ', "_");
    assert!(words.contains("estimated_cost") && words.contains("operator_order"), "{explained}");
}

#[test]
fn each_window_function_has_a_strategy_and_its_state() {
    let db = database_with(&[TOTALS]);
    for (call, incremental) in [
        ("row_number() OVER w", true),
        ("rank() OVER w", true),
        ("dense_rank() OVER w", true),
        ("lag(v, 2, 0) OVER w", true),
        ("lead(v) OVER w", true),
        ("sum(v) OVER w", true),
        ("avg(v) OVER (w RANGE 50 PRECEDING)", true),
        ("max(v) OVER (w ROWS 2 PRECEDING)", true),
        ("count(v) OVER (PARTITION BY grp)", true),
        ("first_value(v) OVER w", true),
        ("last_value(v) OVER w", true),
        ("nth_value(v, 2) OVER w", true),
        ("ntile(3) OVER w", false),
    ] {
        let query = format!("SELECT id, {call} AS x FROM src WINDOW w AS (PARTITION BY grp ORDER BY id)");
        let stream = Stream::new("st", &query);
        db.create(stream);
        let entries = db.run(
            "SELECT lower(e->>'function'), e->>'strategy' <> 'partition_recompute', to_regclass(e->>'state') IS NOT NULL
             FROM pgtrickle.pgt_stream_tables, jsonb_array_elements(window_strategy) e",
        );
        let [entry] = &entries[..] else { panic!("{call}: {entries:?}") };
        assert_eq!(entry[0].as_deref(), call.split('(').next());
        let yes = |index: usize| entry[index].as_deref() == Some("t");
        assert_eq!(yes(1), incremental, "the strategy of {call}");
        assert!(yes(2) || !incremental, "{call} names no state table");
        assert_working(&db, &[stream]);
        db.run(&stream.drop_sql());
    }
}

#[test]
fn a_window_refresh_writes_only_the_rows_that_change() {
    let db = database_with(&[RUNNING]);
    for (setting, id) in [("on", 165), ("off", 166)] {
        db.run(&format!("SET pg_trickle.incremental_windows = {setting}; UPDATE src SET v = 0 WHERE id = {id}"));
        db.assert_incremental(RUNNING);
        assert_eq!(
            db.count("st_running WHERE xmin::text::bigint = (SELECT max(xmin::text::bigint) FROM st_running)"),
            2
        );
    }
}
