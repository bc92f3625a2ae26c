//! Puts a request to every shard of a table, over Citus's own connections and within its transaction.
//!
//! Citus sends `SELECT part(table, request) FROM table` to each shard, with the shard's name after FROM.
//! There, a hook takes the FROM away and gives the function the shard, so that it is called exactly once.

use super::message::{Answer, Report, Request, Rows};
use crate::batch::Value;
use crate::error::{Error, SqlState};
use crate::names::INTERNAL;
use crate::pg::spi::{Options, Statement};
use crate::pg::{self, Oid, Snapshot, relation, session, spi, text};

/// The name of that function.
pub const FUNCTION: &str = "part";

/// A worker's parts lock the same reference tables, and must see what the transaction has made there.
pub const ONE_CONNECTION_EACH: [(&str, &str); 1] = [("citus.multi_shard_modify_mode", "sequential")];

/// For an error that comes of a transaction's having several connections to one worker.
pub const SEQUENTIAL_HINT: &str = "If the transaction has used distributed tables before, \
    begin it with SET LOCAL citus.multi_shard_modify_mode = 'sequential'.";

/// Has what the workers do from now on commit or roll back with this transaction. Outside a transaction block,
/// Citus would let each of them commit a SELECT by itself.
pub fn join_transaction(table: Oid) {
    spi::execute(&format!("LOCK {} IN ACCESS SHARE MODE", relation::name(table)));
}

/// Gives `rows` each shard's id with some of its rows. Fails unless every shard has answered.
pub fn ask(table: Oid, request: &Request, rows: impl FnMut(i64, Rows)) -> Vec<Report> {
    try_ask(table, request, rows).unwrap_or_else(|| refuse_answers(table))
}

/// `None` if no shard has, as within `ALTER TABLE`, where Citus runs no query.
pub fn try_ask(table: Oid, request: &Request, mut rows: impl FnMut(i64, Rows)) -> Option<Vec<Report>> {
    let (name, request) = (relation::name(table), serde_json::to_string(request).expect("it can be written"));
    let sql =
        format!("SELECT {INTERNAL}.{FUNCTION}({}, {}) FROM {name}", text::literal(&name), text::literal(&request));
    let mut reports = Vec::new();
    let mut receive = |row: &[Value]| match serde_json::from_str(&text::of(&row[0]).unwrap_or_default()) {
        Ok(Answer::Rows(shard, some)) => rows(shard, some),
        Ok(Answer::Report(report)) => reports.push(report),
        Err(_) => Error::damaged("the answer of a worker").raise(),
    };
    let settings = ONE_CONNECTION_EACH.into_iter().chain([("pg_trickle.fresh_reads", "off")]);
    let run = || Statement::prepare(&sql, &[], Options::default()).run(&[], &mut receive);
    let run = || session::with_safe_path(|| session::with_settings(settings, run));
    pg::catch(|| Snapshot::latest().activate(run)).unwrap_or_else(|error| match error.state {
        SqlState::UNDEFINED_TABLE => error.hint(SEQUENTIAL_HINT).raise(),
        _ => error.raise(),
    });
    reports.sort_by_key(|report| report.hashes);
    let next = |least: i64, report: &Report| (report.hashes[0] == least).then_some(report.hashes[1] + 1);
    match reports.iter().try_fold(i32::MIN.into(), next) {
        _ if reports.is_empty() => None,
        Some(end) if end > i32::MAX.into() => Some(reports),
        _ => refuse_answers(table),
    }
}

pub fn refuse_answers(table: Oid) -> ! {
    Error::new(SqlState::WRONG_STATE, format!("not every shard of {} has answered exactly once", relation::name(table)))
        .hint("Every node needs pg_trickle in shared_preload_libraries, after citus.")
        .raise()
}
