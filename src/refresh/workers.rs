//! Has Citus's workers refresh a stream table's parts, and brings its partial results up to date from theirs.

use super::result::Target;
use super::single::Summary;
use crate::batch::sorted::Sorter;
use crate::batch::{Value, Values};
use crate::catalog::{Action, Site};
use crate::citus::exchange;
use crate::citus::message::{Commit, Design, Report, Request, Task};
use crate::dvm::state::{Pairing, Placer, apply};
use crate::error::{Error, SqlState};
use crate::host::direct::DirectWriter;
use crate::host::finder::Finder;
use crate::host::routines::{Routines, workspace};
use crate::lifecycle::compile::Compiled;
use crate::lifecycle::distribution::Sharing;
use crate::lifecycle::partials::Partials;
use crate::lifecycle::settings::PRINTING;
use crate::lifecycle::sites;
use crate::pg::lock::Lock;
use crate::pg::{self, Relation, Snapshot, session, text_form};
use std::collections::{BTreeMap, BTreeSet};

/// A shard can move again between the making of its part and the refresh.
const ATTEMPTS: usize = 4;

/// What the parts have done, all together.
pub fn refresh(compiled: &Compiled, sharing: &Sharing, commit: Commit, snapshot: &Snapshot) -> Summary {
    let definition = &compiled.definition;
    let (known, mut partials, mut reports) = (Site::all(definition.id), sharing.partials(), Vec::new());
    let mut sites = known.clone();
    assert_eq!(sites.len(), sharing.pieces.len(), "they have been prepared");
    for (number, (piece, site)) in sharing.pieces.iter().zip(&mut sites).enumerate() {
        let design = Design {
            query: piece.query.clone(),
            tables: piece.tables.clone(),
            is_single: piece.is_single,
            owner: session::plain_role_name(compiled.owner),
            mode: definition.mode,
            settings: definition.settings.clone(),
        };
        let (partials, is_in_shard) = (partials.next(), site.is_in_shard);
        let request = |task| Request::new((definition.id, number), is_in_shard, commit, task);
        let is_joined = commit == Commit::Together;
        if is_joined {
            as_member(compiled, || exchange::join_transaction(site.table));
        }
        for attempt in 1.. {
            let refresh = request(Task::Refresh { design: design.clone(), stamps: site.stamps.clone() });
            let answers = match &partials {
                Some(partials) => gather(compiled, partials, site, &refresh, snapshot),
                None => as_member(compiled, || exchange::ask(site.table, &refresh, |_, _| ())),
            };
            let is_complete = answers.iter().all(|report| !report.is_missing);
            reports.extend(answers);
            if is_complete {
                break;
            }
            if attempt == ATTEMPTS {
                Error::new(SqlState::SERIALIZATION_FAILURE, "its shards keep moving").hint("Try again.").raise();
            }
            if is_joined {
                sites::hold_writers_off(definition.id);
            }
            let make = request(Task::Make(design.clone()));
            as_member(compiled, || exchange::ask(site.table, &make, |_, _| ()));
        }
    }
    if sites != known {
        Site::store_all(definition.id, &sites);
    }
    summarize(&reports)
}

/// Citus allows one role for each shard in a transaction, so the current one stays if it will do.
fn as_member<T>(compiled: &Compiled, work: impl FnOnce() -> T) -> T {
    if session::acts_as(compiled.owner) { work() } else { session::as_role(compiled.owner, work) }
}

fn summarize(reports: &[Report]) -> Summary {
    let recomputed = Vec::from_iter(reports.iter().filter_map(|report| report.recomputed.as_ref()));
    let reason = recomputed
        .first()
        .map(|why| format!("{} of its parts on the workers were recomputed, one since {why}", recomputed.len()));
    let action = match reason {
        Some(_) => Action::Full,
        None if reports.iter().any(|report| report.had_work) => Action::Differential,
        None => Action::NoData,
    };
    Summary { action, reason, counts: reports.iter().fold(Default::default(), |sum, report| sum + report.counts) }
}

fn gather(
    compiled: &Compiled,
    partials: &Partials,
    site: &mut Site,
    request: &Request,
    snapshot: &Snapshot,
) -> Vec<Report> {
    let (table, index) = partials.find().expect("it has been prepared");
    let (table, locator) = (Relation::open(table, Lock::RowExclusive), &partials.locator);
    let (mut placer, mut change) =
        (Placer::new(locator, &partials.types, &Routines::default()), Sorter::new(workspace()));
    let mut push = |row: &[Value], weight| change.push_at(placer.place(row), row, weight);
    let mut take = |shard: i64, (words, weight): (Vec<Option<String>>, i64)| {
        if words.len() + 1 != partials.types.len() {
            Error::damaged("the answer of a worker").raise();
        }
        let values = words.iter().zip(&partials.types).map(|(words, ty)| text_form::parse(words.as_deref(), ty));
        push(&pg::with_scratch_memory(|| Vec::from_iter(values.chain([shard.into()]))), weight);
    };
    let receive = |shard, rows: Vec<_>| {
        compiled.as_owner(|| session::with_settings(PRINTING, || rows.into_iter().for_each(|row| take(shard, row))))
    };
    let reports = as_member(compiled, || exchange::ask(site.table, request, receive));
    // The stored rows of any other shard go: it has sent all that it has, or it has been split.
    let follows = |report: &&Report| !report.is_whole && site.stamps.contains_key(&report.shard);
    let followed = BTreeSet::from_iter(reports.iter().filter(follows).map(|report| report.shard));
    compiled.as_owner(|| {
        if followed.len() < site.stamps.len().max(reports.len()) {
            table.scan(snapshot, |tuple| {
                let row: Values = tuple.values().collect();
                if !row.last().and_then(Value::word).is_some_and(|shard| followed.contains(&shard)) {
                    push(&row, -1);
                }
            });
        }
    });
    let target =
        Target::direct(Finder::new(&table, Some(index), locator, snapshot), DirectWriter::new(&table, snapshot));
    compiled.as_owner(|| apply(&change.finish(), locator.positions(), Pairing::Never, &target));
    snapshot.advance();
    site.stamps = BTreeMap::from_iter(reports.iter().map(|report| (report.shard, report.stamp)));
    reports
}
