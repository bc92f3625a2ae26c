//! How stream tables are doing, and what they have done.

use super::cells::{array, interval, words};
use super::observed::{Backlogs, Observed, StreamTable, staleness};
use super::{is_owner, is_visible, visible};
use crate::batch::{Row, Value};
use crate::catalog::history::HISTORY;
use crate::catalog::{Definition, Failures, oid_value};
use crate::lifecycle::state_tables;
use crate::pg::call::{Call, Output};
use crate::pg::lock::{self, Lock};
use crate::pg::{self, Direction, IndexScan, Snapshot, Test, Timestamp, relation, session, spi, text, transaction};

pub fn status(_: &Call) -> Output {
    let mut backlogs = Backlogs::default();
    let row = |definition: Definition| -> Row {
        let (backlog, failures) = (backlogs.of(&definition), Failures::of(definition.id));
        vec![
            words(&definition.name()),
            words(definition.status()),
            words(definition.mode.name()),
            backlog.data_timestamp.is_some().into(),
            failures.consecutive.into(),
            definition.schedule.as_deref().map_or(Value::Null, words),
            backlog.data_timestamp.map_or(Value::Null, Value::Word),
            staleness(&backlog).map_or(Value::Null, interval),
            failures.last_error.as_deref().filter(|_| is_owner(&definition)).map_or(Value::Null, words),
        ]
    };
    Output::Rows(Definition::all().into_iter().filter(is_visible).map(row).collect())
}

/// For `pg_stat_stream_tables`. Taking a table's size locks it, so the view does that, and only when asked.
pub fn statistics(_: &Call) -> Output {
    let row = |table: &StreamTable| -> Option<Row> {
        let (definition, statistics) = (&table.definition, table.statistics());
        let (schema, name) = relation::names(definition.result)?;
        let successes = statistics.refreshes.iter().sum::<u64>() as i64;
        let last_end = with_history(definition, |mut all| all.find(|past| past.has_completed).map(|past| past.end));
        Some(vec![
            definition.id.into(),
            words(&schema),
            words(&name),
            words(definition.status()),
            words(definition.mode.name()),
            table.data_timestamp.map_or(Value::Null, Value::Word),
            table.staleness.map_or(Value::Null, interval),
            table.is_behind().into(),
            table.failures.consecutive.into(),
            // Most commits leave no history of an IMMEDIATE table's refreshes.
            last_end.max(table.data_timestamp).map_or(Value::Null, Value::Word),
            successes.into(),
            table.failures.total.into(),
            if successes > 0 { (statistics.duration.sum * 1000.0 / successes as f64).into() } else { Value::Null },
            oid_value(definition.result),
            array("oid", state_tables::all(definition.id).map(|(_, oid)| oid.to_string())),
        ])
    };
    Output::Rows(Observed::now().tables.iter().filter_map(row).collect())
}

/// For `pgt_stream_tables`. Printing a query locks its tables, so it is NULL while DDL holds one.
pub fn current_query(call: &Call) -> Output {
    let print = || {
        let view = Definition::find(call.bigint(0)?)?.view;
        lock::try_relation(view, Lock::AccessShare).then_some(())?;
        let sql = format!("SELECT pg_get_viewdef({view}::oid)");
        text::of(&session::with_settings([("lock_timeout", "1ms")], || spi::select(&sql))[0][0])
    };
    match transaction::rolled_back(print) {
        Ok(query) => query.map_or(Output::Null, Output::Text),
        Err(error) if error.state.is_contention() => Output::Null,
        Err(error) => error.raise(),
    }
}

/// An entry of a stream table's history.
struct PastRefresh {
    id: i64,
    end: Timestamp,
    has_completed: bool,
    /// As `get_refresh_history()` shows it to the current role.
    row: Row,
}

/// `read` is given the newest first.
fn with_history<T>(definition: &Definition, read: impl FnOnce(Box<dyn Iterator<Item = PastRefresh> + '_>) -> T) -> T {
    let (table, snapshot, is_owner) = (HISTORY.open(Lock::AccessShare), Snapshot::latest(), is_owner(definition));
    let private = |value: Value<'static>| if is_owner { value } else { Value::Null };
    let mut scan = IndexScan::new(&table, HISTORY.index(), &snapshot);
    scan.seek(&[(0, Test::Equal, definition.id.into())]);
    read(Box::new(std::iter::from_fn(|| {
        pg::check_for_interrupts();
        let [_, id, start, end, action, reason, inserted, updated, deleted, wait, error] =
            scan.step(Direction::Backward)?.row().try_into().expect("the table has these columns");
        let (has_completed, [number, started, ended]) =
            (error.is_null(), [&id, &start, &end].map(|value| value.word().unwrap_or(0)));
        let (status, duration) =
            (words(if has_completed { "COMPLETED" } else { "FAILED" }), (ended - started) as f64 / 1000.0);
        let (reason, error) = (private(reason), private(error));
        let row =
            vec![id, start, end, action, reason, status, inserted, updated, deleted, duration.into(), wait, error];
        Some(PastRefresh { id: number, end: ended, has_completed, row })
    })))
}

/// NULL sets no limit.
fn most_rows(call: &Call, position: usize) -> usize {
    call.integer(position).map_or(usize::MAX, |most| most.max(0) as usize)
}

pub fn history(call: &Call) -> Output {
    Output::Rows(with_history(&visible(call), |all| all.take(most_rows(call, 1)).map(|past| past.row).collect()))
}

pub fn timeline(call: &Call) -> Output {
    let (most, mut newest) = (most_rows(call, 0), std::collections::BTreeMap::new());
    for definition in Definition::all().into_iter().filter(is_visible) {
        let name = words(&definition.name());
        with_history(&definition, |all| {
            for past in all {
                newest.insert(past.id, [vec![name.clone()], past.row].concat());
                if newest.len() > most && newest.pop_first().is_some_and(|(id, _)| id == past.id) {
                    break;
                }
            }
        });
    }
    Output::Rows(newest.into_values().rev().collect())
}
