//! Ordinary reports over one shop, under a moment of ordinary traffic: what each costs to refresh, to
//! create and to keep, beside a materialized view.

use harness::case::Case;
use harness::{Database, Mode, Session, Stream};

use crate::measure::{Samples, assert_differential, session, timed};
use crate::twins::load;
use crate::{Options, Report};

const COLUMNS: [&str; 6] = ["refresh", "full", "full/refresh", "fill/view", "MB", "view MB"];

/// Of the relation, and of all that is in the extension's own schema.
fn megabytes(db: &Session, relation: &str) -> f64 {
    let bytes = db.number(&format!(
        "SELECT coalesce(sum(pg_total_relation_size(oid)), 0) FROM pg_class
         WHERE relkind IN ('r', 'm') AND (relname = '{relation}' OR relnamespace = 'pgtrickle_internal'::regnamespace)"
    ));
    bytes as f64 / 1e6
}

fn measure(db: &Session, stream: Stream, changes: impl Iterator<Item = String>) -> [f64; 6] {
    let before = megabytes(db, "");
    let view_fill = timed(db, &format!("CREATE MATERIALIZED VIEW plain AS {}", stream.query));
    let view_size = megabytes(db, "plain") - before;
    let fill = timed(db, &stream.create_sql(Mode::Auto));
    let size = megabytes(db, stream.name) - before;
    let (mut refresh, mut full) = (Samples::default(), Samples::default());
    for change in changes {
        db.run(&change);
        refresh.push(timed(db, &stream.refresh_sql()));
        assert_differential(db, stream);
        full.push(timed(db, "REFRESH MATERIALIZED VIEW plain"));
    }
    // Within the transaction, the clock stands still.
    db.run(&format!("BEGIN; {}", stream.refresh_sql()));
    db.assert_current(stream);
    db.run("COMMIT");
    [refresh.median(), full.median(), full.median() / refresh.median(), fill / view_fill, size, view_size]
}

pub fn run(options: &Options, names: &[String], report: &Report) {
    report.table(&format!("Everyday reports over {} order lines", options.rows), &COLUMNS);
    let [shop, queries]: [Case; 2] = ["shop", "queries"].map(|file| load("everyday", &[file.into()]).remove(0));
    let sized = |sql: &str| sql.replace("{rows}", &options.rows.to_string());
    let database = Database::create();
    let db = session(&database, options);
    db.run(&sized(&shop.setup));
    db.run("VACUUM ANALYZE");
    let mut changes = (1..).map(|round: u32| sized(&shop.steps[0].script).replace("{round}", &round.to_string()));
    let mut all = Vec::new();
    for stream in
        queries.streams().filter(|stream| names.is_empty() || names.iter().any(|part| stream.name.contains(part)))
    {
        all.extend(
            report.row(stream.name, || measure(&db, stream, changes.by_ref().take(options.rounds as usize + 1))),
        );
        db.run(&format!("ROLLBACK; DROP TABLE IF EXISTS {}; DROP MATERIALIZED VIEW IF EXISTS plain", stream.name));
    }
    let column = |position: usize| all.iter().map(move |figures| figures[position]);
    let mean = |position| (column(position).map(f64::ln).sum::<f64>() / all.len() as f64).exp();
    report.row("geometric mean; total", || [f64::NAN, f64::NAN, mean(2), mean(3), column(4).sum(), column(5).sum()]);
}
