//! TPC-H against REFRESH MATERIALIZED VIEW while 0.1% of the orders change each round. Then every
//! table changes, and each query must still be right and DIFFERENTIAL.

use harness::{Database, Session, Stream, tpch};

use crate::measure::{Samples, assert_differential, session, timed, verify};
use crate::{Options, Report};

const CORRECTNESS_ROUNDS: u32 = 2;

struct Query {
    name: String,
    sql: String,
    refresh: Samples,
    full: Samples,
}

impl Query {
    fn stream(&self) -> Stream<'_> {
        Stream::new(&self.name, &self.sql)
    }

    fn create(&self, db: &Session) {
        db.create(self.stream());
        db.run(&format!("CREATE MATERIALIZED VIEW plain_{} AS {}", self.name, self.sql));
    }

    /// Refreshes both, checks that they agree, and returns the two times.
    fn race(&self, db: &Session) -> (f64, f64) {
        let refresh = timed(db, &self.stream().refresh_sql());
        let full = timed(db, &format!("REFRESH MATERIALIZED VIEW plain_{}", self.name));
        verify(db, Stream::new(&self.name, &format!("TABLE plain_{}", self.name)));
        assert_differential(db, self.stream());
        (refresh, full)
    }
}

pub fn run(options: &Options, report: &Report) {
    report.table(&format!("TPC-H at scale {}", options.scale), &["refresh", "full", "full/refresh"]);
    let database = Database::create();
    let db = session(&database, options);
    tpch::load(&db, options.scale);
    let numbers = (1..=22).filter(|number| options.queries.is_empty() || options.queries.contains(number));
    let query = |number: u8| Query {
        name: format!("q{number}"),
        sql: tpch::query(number.into(), options.scale),
        refresh: Samples::default(),
        full: Samples::default(),
    };
    let mut queries: Vec<_> = numbers.map(query).collect();
    let chosen = queries.len();
    queries.retain(|query| report.attempt(&query.name, || query.create(&db)).is_some());
    db.run("VACUUM ANALYZE");
    db.run("CHECKPOINT");

    for round in 0..=options.rounds {
        tpch::change_orders(&db, round);
        queries.retain_mut(|query| {
            let times = report.attempt(&query.name, || query.race(&db));
            times.map(|(refresh, full)| (query.refresh.push(refresh), query.full.push(full))).is_some()
        });
    }
    let ratio = |query: &Query| query.full.median() / query.refresh.median();
    for query in &queries {
        report.row(&query.name, || [query.refresh.median(), query.full.median(), ratio(query)]);
    }
    let logarithms: f64 = queries.iter().map(|query| ratio(query).ln()).sum();
    let mean = (logarithms / queries.len() as f64).exp();
    report.row(&format!("geometric mean of {}", queries.len()), || [f64::NAN, f64::NAN, mean]);

    for round in 1..=CORRECTNESS_ROUNDS {
        tpch::change_every_table(&db, round);
        queries.retain(|query| report.attempt(&query.name, || query.race(&db)).is_some());
    }
    println!("{} of {chosen} stay right and DIFFERENTIAL while every table changes", queries.len());
}
