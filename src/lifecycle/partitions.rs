//! Partitions and children that come and go. Attaching one is inserting its rows, and detaching, dropping or
//! truncating one is deleting them. Where the rows cannot matter, they are not even read.
//!
//! A departure is dealt with before its statement, while the rows are still there. One that is not seen so,
//! or whose rows are too many, leaves a recompute.

use super::compile::Compiled;
use super::irrelevance;
use crate::capture::handover::Handover;
use crate::capture::{self, triggers};
use crate::catalog::{self, Definition, Frontier, Position, Reader};
use crate::pg::lock::{self, Lock};
use crate::pg::relation::{self, Privilege};
use crate::pg::utility::Departure;
use crate::pg::{self, Oid, Relation, Snapshot, session};
use crate::timescaledb::compression;
use std::collections::BTreeSet;

/// The statement holds others up while the rows are read. Past this many, a recompute does that less.
const MOST_ROWS: f64 = 2_000_000.0;

/// Where the stream table has got to, if its changes are applied from there.
fn position(definition: &Definition, reader: &Reader) -> Option<Position> {
    let snapshot = Snapshot::latest();
    let uses =
        Reader::of_relation(reader.relation, &snapshot).into_iter().filter(|other| other.id == reader.id).count();
    let frontier = Frontier::find(definition.id, &snapshot).filter(|frontier| frontier.recompute.is_none())?;
    (uses == 1 && reader.relation != reader.source.0 && catalog::check_version().is_ok()).then_some(frontier.position)
}

/// What is to be done about a partition's rows.
enum Rows {
    Log,
    Ignore,
}

/// `None` if the stream table has to recompute.
fn judge(definition: &Definition, reader: &Reader, is_leaving: bool) -> Option<Rows> {
    let table = Relation::open(reader.relation, Lock::AccessShare);
    let is_readable = !compression::hides_rows(reader.relation);
    if is_readable && table.pages() == 0 {
        return Some(Rows::Log);
    }
    let is_irrelevant = |compiled: &Compiled| {
        irrelevance::is_filtered_out(compiled, reader) || is_leaving && irrelevance::is_frozen(compiled, reader)
    };
    match prove(definition, is_irrelevant)? {
        true => Some(Rows::Ignore),
        false => (is_readable && table.rows() <= MOST_ROWS).then_some(Rows::Log),
    }
}

/// Whether `holds` can be shown of the stream table just now. `None` if something is wrong with that.
fn prove(definition: &Definition, holds: impl Fn(&Compiled) -> bool) -> Option<bool> {
    let attempt = || {
        let compiled = Compiled::get(definition.id, Lock::AccessShare);
        compiled.as_owner(|| holds(&compiled))
    };
    // The statement holds the partition, and so must neither wait for the other sources nor keep them locked.
    match pg::transaction::rolled_back(|| session::with_settings([("lock_timeout", "1ms")], attempt)) {
        Ok(holds) => Some(holds),
        Err(error) if error.state.is_contention() => Some(false),
        // What is wrong with a stream table is for its refresh to report, and must not fail this statement.
        Err(error) if error.state.may_be_avoidable() => None,
        Err(error) => error.raise(),
    }
}

/// For a reader that has just been added. Returns whether the stream table can do without a recompute.
pub fn arrive(reader: &Reader) -> bool {
    // A refresh that is under way could find the rows in its lookups, and not among its changes.
    Definition::lock(reader.id);
    let Some(definition) = Definition::find(reader.id) else { return false };
    let handover = Handover::new(&definition, reader);
    let is_clean = position(&definition, reader).is_some_and(|position| !handover.has_pending(&position));
    let rows = is_clean.then(|| judge(&definition, reader, false)).flatten();
    if matches!(rows, Some(Rows::Log)) {
        handover.log_rows(1);
    }
    rows.is_some()
}

/// Is given the tables that a statement names, before any lock or check of rights.
pub fn before_departure(tables: &[(Oid, bool)], how: Departure) {
    let owns = |table: Oid| relation::owner(table).is_some_and(session::acts_as);
    let is_allowed = |(table, _): &(Oid, bool)| match how {
        Departure::Detach { parent, .. } => owns(parent) && relation::ancestors(*table).contains(&parent),
        Departure::Truncate => {
            relation::exists(*table) && relation::allows(*table, session::user(), Privilege::Truncate)
        }
        Departure::Drop => owns(*table),
    };
    let family = |(table, with_children): &(Oid, bool)| {
        if *with_children { relation::glimpse_family(*table) } else { vec![*table] }
    };
    let leaving = || {
        let members = BTreeSet::from_iter(tables.iter().filter(|table| is_allowed(table)).flat_map(family));
        let mut readers =
            Vec::from_iter(members.iter().flat_map(|member| Reader::of_relation(*member, &Snapshot::latest())));
        readers.retain(|reader| !members.contains(&reader.source.0));
        readers.sort_by_key(|reader| reader.id);
        (members, readers)
    };
    if !catalog::exists() || leaving().1.is_empty() {
        return;
    }
    lock_as_statement_will(tables, &leaving().0, how);
    leaving().1.iter().for_each(|reader| depart(reader, how));
}

fn lock_as_statement_will(tables: &[(Oid, bool)], members: &BTreeSet<Oid>, how: Departure) {
    let (parents, locks) = match how {
        Departure::Detach { parent, is_concurrent: true } => {
            (vec![parent], [Lock::ShareUpdateExclusive, Lock::ShareRowExclusive])
        }
        Departure::Detach { parent, .. } => (vec![parent], [Lock::AccessExclusive; 2]),
        Departure::Drop => (
            tables.iter().filter_map(|(table, _)| relation::partitioned_parent(*table)).collect(),
            [Lock::AccessExclusive; 2],
        ),
        Departure::Truncate => (Vec::new(), [Lock::AccessExclusive; 2]),
    };
    // One who writes straight to a partition may want its parent as it commits.
    let parents = parents.into_iter().map(|parent| (parent, locks[0]));
    lock::relations(&Vec::from_iter(parents.chain(members.iter().map(|member| (*member, locks[1])))));
}

/// The caller has locked the partition as the statement will.
pub fn depart(reader: &Reader, how: Departure) {
    let is_concurrent = matches!(how, Departure::Detach { is_concurrent: true, .. });
    // Otherwise the lock on the partition keeps refreshes out.
    if is_concurrent {
        Definition::lock(reader.id);
    }
    let Some(definition) = Definition::find(reader.id) else { return };
    if relation::kind(reader.relation) == relation::kinds::TABLE {
        let position = position(&definition, reader).filter(|_| triggers::is_intact(reader));
        let Some((position, rows)) = position.and_then(|position| Some((position, judge(&definition, reader, true)?)))
        else {
            // A truncation says so itself.
            if how != Departure::Truncate {
                leave(&definition, reader, is_concurrent, Some(triggers::DEPARTED));
            }
            return;
        };
        let handover = Handover::new(&definition, reader);
        if matches!(rows, Rows::Log) {
            handover.log_rows(-1);
        }
        if how != Departure::Truncate {
            handover.log_pending(&position);
        }
    }
    match how {
        Departure::Truncate => {
            capture::mark(&definition, None);
            capture::expect_truncation(reader.relation, reader.id);
        }
        _ => leave(&definition, reader, is_concurrent, None),
    }
}

/// For a partition that is half dropped. Unless its rows add only to frozen ones, that leaves a recompute.
pub fn depart_unread(reader: &Reader, reason: &str) {
    let Some(definition) = Definition::find(reader.id) else { return };
    let is_frozen = || prove(&definition, |compiled| irrelevance::is_frozen(compiled, reader)) == Some(true);
    let position = position(&definition, reader).filter(|_| definition.frozen_where.is_some() && is_frozen());
    position.iter().for_each(|position| Handover::new(&definition, reader).log_pending(position));
    leave(&definition, reader, false, position.is_none().then_some(reason));
}

fn leave(definition: &Definition, reader: &Reader, is_concurrent: bool, reason: Option<&str>) {
    triggers::remove(reader);
    relation::invalidate(definition.result);
    // Until a concurrent detach has committed, its own transaction still counts the partition.
    if is_concurrent { capture::mark_for_later(definition, reason) } else { capture::mark(definition, reason) }
}
