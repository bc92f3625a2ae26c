//! All 22 TPC-H queries stay right and DIFFERENTIAL while every table changes.

use harness::{Database, Mode, Stream, tpch};

const SCALE: f64 = 0.01;

#[test]
fn every_query_while_every_table_changes() {
    let db = Database::create();
    tpch::load(&db, SCALE);
    let queries: Vec<_> = (1..=22).map(|n| (format!("q{n}"), tpch::query(n, SCALE))).collect();
    let mut streams: Vec<_> = queries.iter().map(|(name, query)| Stream::new(name, query)).collect();
    let mut failures = Vec::new();
    for round in 0..=3 {
        match round {
            0 => {}
            1 => tpch::change_orders(&db, round),
            _ => tpch::change_every_table(&db, round),
        }
        streams.retain(|&stream| {
            let outcome = match round {
                0 => db.try_run(&stream.create_sql(Mode::Differential)).map(|_| None),
                _ => db.try_incremental(stream),
            };
            let problem = outcome.unwrap_or_else(|error| Some(error.to_string()));
            failures.extend(problem.iter().map(|what| format!("{} in round {round}: {what}", stream.name)));
            problem.is_none()
        });
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
