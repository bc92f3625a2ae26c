//! Answers the coordinator's request for one shard, on a worker of Citus.

use super::request::{Cause, Request as Asked};
use super::single::{self, Summary};
use super::tidy::{has_scheduler, tidy};
use super::together;
use crate::batch::{Value, Values};
use crate::capture;
use crate::catalog::{self, Action, Definition, Frontier};
use crate::citus::message::{Answer, Commit, Report, Request, Rows, Task};
use crate::citus::tables::Shard;
use crate::error::OrRaise;
use crate::host::direct;
use crate::lifecycle::compile::Compiled;
use crate::lifecycle::part::Part;
use crate::lifecycle::settings::PRINTING;
use crate::pg::lock::Lock;
use crate::pg::{self, Oid, Relation, Snapshot, session, text_form, transaction};
use std::time::Duration;

/// Rows are sent in answers of about this size.
const ANSWER_BYTES: usize = 64 << 10;

/// Citus otherwise keeps shards from being seen or changed by name.
const ON_SHARDS: [(&str, &str); 2] =
    [("citus.enable_manual_changes_to_shards", "on"), ("citus.override_table_visibility", "off")];

const PATIENCE: (&str, &str) = ("lock_timeout", "100ms");

pub fn answer(shard: Oid, request: &str, send: &mut dyn FnMut(Answer)) {
    transaction::require_writable("a refresh of a stream table");
    catalog::check_version().or_raise();
    let request = Request::parse(request).or_raise();
    session::with_settings(ON_SHARDS, || {
        let shard = Shard::of(shard);
        let part = Part::new(&shard, &request);
        let (mut report, patience) = (Report::default(), (request.commit == Commit::AtOnce).then_some(PATIENCE));
        match &request.task {
            Task::Make(design) => session::with_settings(patience, || part.make(design)),
            Task::Remove => session::with_settings(patience, || part.remove()),
            Task::Refresh { design, stamps } => {
                let known = (!request.is_in_shard).then(|| stamps.get(&shard.id).copied());
                match part.find(design) {
                    Some(definition) => {
                        report = refresh(&definition, known, &mut |rows| send(Answer::Rows(shard.id, rows)))
                    }
                    None => {
                        report.is_missing = part.is_wanted(design) || part.exists();
                        report.is_whole = known != Some(Some(report.stamp));
                    }
                }
            }
        }
        send(Answer::Report(Report { shard: shard.id, hashes: shard.hashes, ..report }));
    });
}

/// `known` is `None` if the coordinator wants no rows, and otherwise the stamp of those that it has.
fn refresh(definition: &Definition, known: Option<Option<i64>>, send: &mut dyn FnMut(Rows)) -> Report {
    let (id, ids) = (definition.id, [definition.id]);
    let stamp =
        |snapshot: &Snapshot| Frontier::without_statistics(id, snapshot).and_then(|frontier| frontier.data_timestamp);
    Compiled::get(id, Lock::RowExclusive);
    Definition::lock(id);
    let (all, snapshot) = together::prepare(&ids, Cause::Schedule, false);
    let (compiled, before) = (&all[0], stamp(&snapshot));
    let asked =
        Asked { ids: &ids, cause: Cause::Schedule, queue_wait: Duration::ZERO, taken_at: pg::now(), is_fixed: false };
    let run = || together::under(&snapshot, compiled, || single::refresh(compiled, &asked, true, &snapshot));
    let (Summary { action, reason, counts }, changes) = match known {
        Some(_) => direct::noting_writes(definition.result, run),
        None => (run(), None),
    };
    snapshot.advance();
    // The coordinator may have failed to commit the last changes, and a recompute may have undone some of these.
    let changes = changes.filter(|_| known == Some(before) && action != Action::Full);
    let is_whole = known.is_some() && changes.is_none();
    let each = |visit: &mut dyn FnMut(&[Value], i64)| match &changes {
        Some(changes) => changes.iter().for_each(|(row, weight)| visit(row, *weight)),
        None => Relation::open(definition.result, Lock::AccessShare)
            .scan(&snapshot, |tuple| visit(&tuple.values().collect::<Values>(), 1)),
    };
    if is_whole || changes.as_ref().is_some_and(|changes| !changes.is_empty()) {
        compiled.as_owner(|| session::with_settings(PRINTING, || send_as_text(compiled, each, send)));
    }
    if !has_scheduler() {
        tidy(id);
    }
    capture::note_refresh();
    let recomputed = (action == Action::Full).then(|| reason.unwrap_or_default());
    Report {
        stamp: stamp(&snapshot).unwrap_or_default(),
        is_whole,
        had_work: action != Action::NoData,
        recomputed,
        counts,
        ..Report::default()
    }
}

fn send_as_text(compiled: &Compiled, each: impl FnOnce(&mut dyn FnMut(&[Value], i64)), send: &mut dyn FnMut(Rows)) {
    let (mut rows, mut bytes) = (Rows::new(), 0);
    each(&mut |row, weight| {
        let print = || Vec::from_iter(row.iter().zip(&compiled.types).map(|(value, ty)| text_form::print(value, ty)));
        let row = pg::with_scratch_memory(print);
        bytes += size_of_val(&row) + row.iter().flatten().map(String::len).sum::<usize>();
        rows.push((row, weight));
        if bytes >= ANSWER_BYTES {
            bytes = 0;
            send(std::mem::take(&mut rows));
        }
    });
    if !rows.is_empty() {
        send(rows);
    }
}
