//! Timing, and the session settings and result check that all benchmarks share.

use std::time::Instant;

use harness::{Session, Stream};

use crate::Options;

/// A new session beside `db`, set up for timing.
pub fn session(db: &Session, options: &Options) -> Session {
    let session = db.another();
    session.run("RESET jit; SET statement_timeout = '30min'; SET work_mem = '64MB'; SET synchronous_commit = off");
    session.configure(&options.set);
    session
}

/// How long `sql` takes, in milliseconds.
pub fn timed(db: &Session, sql: &str) -> f64 {
    let start = Instant::now();
    db.run(sql);
    start.elapsed().as_secs_f64() * 1000.0
}

/// One figure a round, of which the first is the warm-up.
#[derive(Clone, Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn push(&mut self, sample: f64) {
        self.0.push(sample);
    }

    pub fn median(&self) -> f64 {
        let mut sorted = self.0[1..].to_vec();
        sorted.sort_by(f64::total_cmp);
        sorted[sorted.len() / 2].midpoint(sorted[(sorted.len() - 1) / 2])
    }
}

/// Asserts that the table equals its query. The rows are many, so they stay on the server.
pub fn verify(db: &Session, Stream { name, query }: Stream) {
    let wrong = db.number(&format!(
        "WITH wanted AS MATERIALIZED ({query}\n)
         SELECT count(*) FROM ((TABLE {name} EXCEPT ALL TABLE wanted) UNION ALL (TABLE wanted EXCEPT ALL TABLE {name})) wrong"
    ));
    assert!(wrong == 0, "{name} differs from its query in {wrong} rows");
}

/// Asserts that the latest refresh recomputed nothing.
pub fn assert_differential(db: &Session, stream: Stream) {
    let reason = db.try_recompute_reason(stream).expect("the history is readable");
    assert_eq!(reason, None, "{} was recomputed", stream.name);
}
