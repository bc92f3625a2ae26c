//! Which tables are read with their pending changes, and which cached plans must go for that.
//!
//! A plan that can substitute is right at any time, so only a plain one has to be discarded. After that has
//! happened once, cheap scans of that table are planned so that it need not happen again.

use super::reading;
use crate::catalog::{self, Definition};
use crate::citus;
use crate::error::{Error, SqlState};
use crate::pg::substitute::{self, Treatment};
use crate::pg::{Local, Oid, hooks, relation, session, transaction};
use crate::settings::FRESH_READS;
use std::collections::{BTreeMap, BTreeSet};

struct Tables {
    /// The IMMEDIATE stream tables that this transaction may have put out of date.
    stale: BTreeSet<Oid>,
    /// Those that a cached plan may be scanning as they are stored. `None` for any.
    plain: Option<BTreeSet<Oid>>,
    /// Those for which plans have been discarded.
    replanned: BTreeSet<Oid>,
}

static TABLES: Local<Tables> = Local::new(Tables { stale: BTreeSet::new(), plain: None, replanned: BTreeSet::new() });
static HAS_READ_FRESH: Local<bool> = Local::new(false);
static IS_SUSPENDED: Local<bool> = Local::new(false);
static IS_UNWATCHED: Local<bool> = Local::new(false);

/// A library that was not preloaded has missed some plans.
pub fn begin() {
    TABLES.with(|tables| tables.plain = hooks::is_preloading().then(BTreeSet::new));
}

/// Within `work`, tables are read as they are stored.
pub fn suspended<T>(work: impl FnOnce() -> T) -> T {
    IS_SUSPENDED.during(true, work)
}

pub fn is_suspended() -> bool {
    IS_SUSPENDED.get()
}

/// Within `work`, statements that are planned there take no predicate locks.
pub fn unwatched<T>(work: impl FnOnce() -> T) -> T {
    IS_UNWATCHED.during(transaction::is_serializable(), work)
}

/// Undoes that, for users' own reads.
pub fn watched<T>(work: impl FnOnce() -> T) -> T {
    IS_UNWATCHED.during(false, work)
}

pub fn is_unwatched() -> bool {
    IS_UNWATCHED.get()
}

pub fn is_stale(table: Oid) -> bool {
    TABLES.with(|tables| tables.stale.contains(&table))
}

/// Whether every stream table is wanted with its pending changes.
pub fn is_fresh() -> bool {
    reading::innermost_is_fresh().unwrap_or_else(|| FRESH_READS.get() && !session::wants_stored_rows())
}

/// The id of the stream table that a relation is.
pub fn stream_table(table: Oid) -> Option<i64> {
    static KNOWN: Local<BTreeMap<Oid, Option<i64>>> = Local::new(BTreeMap::new());
    let known = KNOWN.with(|known| {
        match hooks::STREAM_TABLES.take() {
            Some(changed) => changed.iter().for_each(|relation| _ = known.remove(relation)),
            None => known.clear(),
        }
        known.get(&table).copied()
    });
    known.unwrap_or_else(|| {
        let id = catalog::exists().then(|| Definition::of_result(table)).flatten().map(|definition| definition.id);
        KNOWN.with(|known| known.insert(table, id));
        id
    })
}

pub fn treatment(table: Oid) -> Treatment {
    if is_suspended() {
        return if is_unwatched() { Treatment::Unwatched } else { Treatment::Plain };
    }
    // The statements of a plan are kept, and may meet pending changes the next time.
    let is_wanted = reading::innermost_is_fresh().is_some() || is_fresh();
    if is_stale(table) || reading::is_overlaid_state(table) || is_wanted && stream_table(table).is_some() {
        Treatment::Substituted
    } else if TABLES.with(|tables| tables.replanned.contains(&table)) && stream_table(table).is_some() {
        Treatment::SubstitutedIfCheap
    } else {
        Treatment::Plain
    }
}

/// The statements of refreshes never serve a reader, and those of readers already substitute where they may have to.
pub fn note_plain(table: Oid, is_ours: bool) {
    let is_for_plan = is_ours && (is_suspended() || reading::innermost_is_fresh().is_some());
    if !is_for_plan && (!HAS_READ_FRESH.get() || stream_table(table).is_some()) {
        TABLES.with(|tables| tables.plain.iter_mut().for_each(|plain| _ = plain.insert(table)));
    }
}

/// Discards the cached plans if one may be scanning a table that is now wanted otherwise.
fn discard_plans(is_wanted: impl Fn(&Oid) -> bool) {
    TABLES.with(|Tables { plain, replanned, .. }| {
        if plain.as_ref().is_none_or(|plain| plain.iter().any(&is_wanted)) {
            replanned.extend(plain.replace(BTreeSet::new()).into_iter().flatten().filter(is_wanted));
            substitute::discard_plans();
        }
    });
}

/// From now until the transaction ends, these are read with its own changes.
pub fn add_stale(stale: BTreeSet<Oid>) {
    discard_plans(|table| stale.contains(table));
    TABLES.with(|tables| tables.stale.extend(stale));
}

/// Called as `pg_trickle.fresh_reads` is turned on.
pub fn on_turning_on() {
    HAS_READ_FRESH.set(true);
    // We are not told of the plans that Citus makes.
    if citus::tables::is_loaded() {
        substitute::discard_plans();
    }
    discard_plans(|_| true);
}

/// Whether a statement that is planned now is to read fresh.
pub fn is_wanted() -> bool {
    !is_suspended() && is_fresh()
}

/// Citus would read a distributed stream table as it is stored.
pub fn refuse_shards(table: Oid) {
    if stream_table(table).is_some() && citus::tables::has_shards(table) {
        refuse_citus(table);
    }
}

pub fn refuse_citus(table: Oid) -> ! {
    Error::new(SqlState::FEATURE_NOT_SUPPORTED, format!("cannot read stream table {} fresh", relation::name(table)))
        .detail("It reads Citus's tables, which have no common snapshot.")
        .hint("Turn pg_trickle.fresh_reads off, and refresh it first.")
        .raise()
}

pub fn end_transaction() {
    TABLES.with(|tables| tables.stale.clear());
}

/// A worker has none of the changes that are still in this process's memory.
pub fn needs_one_process() -> bool {
    !is_suspended() && TABLES.with(|tables| !tables.stale.is_empty())
}
