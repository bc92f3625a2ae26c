//! Puts a request to every shard of a table, over Citus's own connections and within its transaction.
//!
//! Citus sends `SELECT part(table, request) FROM table` to each shard, with the shard's name after FROM.
//! There, a hook takes the FROM away and gives the function the shard, so that it is called exactly once.

use super::message::{Answer, Report, Request};
use crate::error::{Error, SqlState};
use crate::names::INTERNAL;
use crate::pg::spi::{Options, Statement};
use crate::pg::{Oid, Snapshot, relation, session, text};

/// The name of that function.
pub const FUNCTION: &str = "part";

/// Parts on one worker lock the same reference tables, so they have to share a connection.
pub fn with_one_connection_each<T>(work: impl FnOnce() -> T) -> T {
    session::with_settings([("citus.multi_shard_modify_mode", "sequential")], work)
}

/// Gives `rows` each shard's id with some of its rows. Fails unless every shard has answered.
pub fn ask(table: Oid, request: &Request, mut rows: impl FnMut(i64, Vec<(Vec<Option<String>>, i64)>)) -> Vec<Report> {
    let (name, request) = (relation::name(table), serde_json::to_string(request).expect("it can be written"));
    let sql =
        format!("SELECT {INTERNAL}.{FUNCTION}({}, {}) FROM {name}", text::literal(&name), text::literal(&request));
    let mut reports = Vec::new();
    let mut run = || {
        Statement::prepare(&sql, &[], Options::default()).run(&[], &mut |row| match serde_json::from_str(
            &text::of(&row[0]).unwrap_or_default(),
        ) {
            Ok(Answer::Rows(shard, some)) => rows(shard, some),
            Ok(Answer::Report(report)) => reports.push(report),
            Err(_) => Error::damaged("the answer of a worker").raise(),
        })
    };
    Snapshot::latest().activate(|| session::with_safe_path(|| with_one_connection_each(&mut run)));
    reports.sort_by_key(|report| report.hashes);
    let next = |least: i64, report: &Report| (report.hashes[0] == least).then_some(report.hashes[1] + 1);
    if reports.iter().try_fold(i32::MIN.into(), next) != Some(i64::from(i32::MAX) + 1) {
        Error::new(SqlState::WRONG_STATE, format!("not every shard of {name} has answered exactly once"))
            .hint("Every node needs pg_trickle in shared_preload_libraries, after citus.")
            .raise();
    }
    reports
}
