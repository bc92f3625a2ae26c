//! How stream tables are doing, and what they have done.

use super::observed::{Backlogs, staleness};
use super::{is_owner, is_visible, named};
use crate::batch::{Row, Value};
use crate::catalog::history::HISTORY;
use crate::catalog::{Definition, Failures};
use crate::error::{Error, SqlState};
use crate::pg::call::{Call, Output};
use crate::pg::lock::Lock;
use crate::pg::{Direction, IndexScan, Snapshot, Test, text};

fn words(text: Option<&str>) -> Value<'static> {
    text.map_or(Value::Null, |text| text::value(text).into_owned())
}

fn interval(microseconds: i64) -> Value<'static> {
    [microseconds.to_ne_bytes(), [0; 8]].concat().into()
}

pub fn status(_: &Call) -> Output {
    let mut backlogs = Backlogs::default();
    let row = |definition: Definition| -> Row {
        let (backlog, failures) = (backlogs.of(&definition), Failures::of(definition.id));
        vec![
            words(Some(&definition.name())),
            words(Some(definition.status())),
            words(Some(definition.mode.name())),
            backlog.data_timestamp.is_some().into(),
            failures.consecutive.into(),
            words(definition.schedule.as_deref()),
            backlog.data_timestamp.map_or(Value::Null, Value::Word),
            staleness(&backlog).map_or(Value::Null, |age| interval(age.as_micros() as i64)),
            words(failures.last_error.as_deref().filter(|_| is_owner(&definition))),
        ]
    };
    Output::Rows(Definition::all().into_iter().filter(is_visible).map(row).collect())
}

pub fn history(call: &Call) -> Output {
    let (definition, most) = (named(call), call.integer(1).unwrap_or(i64::MAX));
    if !is_visible(&definition) {
        Error::new(
            SqlState::INSUFFICIENT_PRIVILEGE,
            format!("permission denied for stream table {}", definition.name()),
        )
        .raise();
    }
    let (table, snapshot, mut rows) = (HISTORY.open(Lock::AccessShare), Snapshot::latest(), Vec::new());
    let private = |value: Value<'static>| if is_owner(&definition) { value } else { Value::Null };
    let mut scan = IndexScan::new(&table, HISTORY.index(), &snapshot);
    scan.seek(&[(0, Test::Equal, definition.id.into())]);
    while let Some(tuple) = scan.step(Direction::Backward).filter(|_| (rows.len() as i64) < most) {
        let [_, id, start, end, action, reason, inserted, updated, deleted, wait, error] =
            tuple.row().try_into().expect("the table has these columns");
        let status = words(Some(if error.is_null() { "COMPLETED" } else { "FAILED" }));
        let duration = (end.word().unwrap_or(0) - start.word().unwrap_or(0)) as f64 / 1000.0;
        rows.push(vec![
            id,
            start,
            end,
            action,
            private(reason),
            status,
            inserted,
            updated,
            deleted,
            duration.into(),
            wait,
            private(error),
        ]);
    }
    Output::Rows(rows)
}
