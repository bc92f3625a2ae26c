//! Works out how one stream table differs from its query, under the active snapshot.

use super::reading::Reading;
use crate::batch::Value;
use crate::batch::sorted::{SortedRows, Sorter};
use crate::catalog::{self, Build, Definition, Frontier, Reader};
use crate::dvm::physical::{Plan, Run};
use crate::dvm::state::Address;
use crate::error::{Error, OrRaise, SqlState};
use crate::frontend::frozen::Frozen;
use crate::host::overlays::Overlays;
use crate::host::pending::Pending;
use crate::host::routines::workspace;
use crate::host::storage::Storage;
use crate::host::{ServerHost, Writing};
use crate::lifecycle::blame::blaming;
use crate::lifecycle::compile::Compiled;
use crate::lifecycle::{settings, storage};
use crate::pg::lock::{self, Lock};
use crate::pg::substitute::{AddedRows, Conditions};
use crate::pg::{Oid, Relation, Snapshot, relation, session, transaction, view};
use crate::refresh::result::Change;
use crate::refresh::single::prior_ratio;
use crate::refresh::standing;
use crate::timescaledb::compression::Watch;
use hashbrown::HashSet;
use std::rc::Rc;

/// Below this many changes, the pending delta is never the slower way.
const FEW_CHANGES: u64 = 1000;
const RECOMPUTE_IS_DUE: Outcome = Outcome::Query("a recompute is due");
const REBUILT: Outcome = Outcome::Query("it has been rebuilt or altered since the snapshot was taken");
const TOO_MANY: Outcome = Outcome::Query("too many changes are pending");

/// How a stream table is to be read.
#[derive(Clone)]
pub enum Outcome {
    Stored,
    Changed(Rc<Changed>),
    /// With the reason, which says nothing of any row.
    Query(&'static str),
}

pub struct Changed {
    /// The stored rows that the delta deletes.
    pub hidden: Rc<HashSet<Address>>,
    pub delta: Rc<AddedRows>,
}

impl PartialEq for Outcome {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Changed(a), Self::Changed(b)) => Rc::ptr_eq(a, b),
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
}

/// `None` for an IMMEDIATE table that the transaction's commit will leave as it is, unless `is_fresh`.
pub fn compile(id: i64, is_fresh: bool) -> Option<Rc<Compiled>> {
    lock::accept_invalidations();
    match Compiled::known(id).filter(|known| is_fresh || known.owner_may_trigger && known.check_fit().is_ok()) {
        Some(known) => Some(known),
        None if is_fresh => Some(Compiled::without_locks(id).or_raise()),
        None => standing::if_maintained(id),
    }
}

/// Whether the snapshot sees the stored rows and states that the plan was made for.
fn is_built_as_planned(compiled: &Compiled, storage: &Storage, snapshot: &Snapshot) -> bool {
    let id = compiled.definition.id;
    Build::under(id, snapshot).as_ref() == Some(&compiled.build)
        && catalog::dependencies_under(id, snapshot) == compiled.objects
        && Reader::of(id, snapshot) == storage.readers
        && compiled.relations.iter().chain([&storage.result]).all(|relation| snapshot.sees_definition_of(*relation))
}

/// `upstream` has the outcome of each of its `upstream_tables`.
pub fn pending_delta(reading: &Rc<Reading>, compiled: &Rc<Compiled>, upstream: &[Outcome]) -> Outcome {
    if upstream.iter().any(|outcome| matches!(outcome, Outcome::Query(_))) {
        return Outcome::Query("the query of a stream table that it reads is run");
    }
    let evaluate = || {
        // The locks that this takes go with the subtransaction, so that a long reader holds up no refresh.
        transaction::rolled_back(|| under_locks(reading, compiled, upstream)).unwrap_or_else(|error| {
            match error.state {
                SqlState::LIMIT_EXCEEDED => TOO_MANY,
                state if state.may_be_avoidable() => {
                    compiled.warn_of_bug(&error);
                    Outcome::Query("its pending changes could not be applied")
                }
                _ => error.raise(),
            }
        })
    };
    compiled.blaming(evaluate)
}

fn under_locks(reading: &Rc<Reading>, compiled: &Rc<Compiled>, upstream: &[Outcome]) -> Outcome {
    let (definition, snapshot, unwatched) = (&compiled.definition, Snapshot::active(), Snapshot::active().unwatched());
    compiled.lock_sources();
    let Some(storage) = storage::find(compiled) else { return RECOMPUTE_IS_DUE };
    let is_recent = snapshot.horizon().includes(&storage.found_at);
    if !is_recent
        && (crate::capture::has_attached(definition.id) || !is_built_as_planned(compiled, storage, &unwatched))
    {
        return REBUILT;
    }
    if storage.with_conditions.iter().any(|source| Relation::is_being_written(*source)) {
        return Outcome::Query("a statement is changing a source");
    }
    // A SERIALIZABLE reader has to conflict with the writers of the sources. Those of an IMMEDIATE table write
    // its rows, and any other only the log.
    let is_maintained = is_recent && definition.is_immediate() && compiled.owner_may_trigger;
    let log_snapshot = if is_maintained { &unwatched } else { &snapshot };
    let own = is_maintained.then(|| Pending::only_own(definition, &compiled.build, &storage.readers, log_snapshot));
    let pending = own.flatten().or_else(|| {
        let frontier = Frontier::without_statistics(definition.id, &unwatched)?;
        let logged = || Pending::of(definition, storage.readers.clone(), &frontier.position, log_snapshot);
        frontier.is_usable(definition.id, &compiled.build).then(logged)
    });
    let Some(mut pending) = pending.filter(|pending| pending.reason.is_none()) else { return RECOMPUTE_IS_DUE };
    pending.add_unlogged();
    for (table, outcome) in compiled.upstream_tables.iter().zip(upstream) {
        if let Outcome::Changed(changed) = outcome {
            pending.add_unstored(*table, changed.delta.rows.clone());
        }
    }
    let changes = pending.load(false).changes;
    let plan = match &compiled.plan {
        _ if changes == 0 && !compiled.build.is_always_due => return Outcome::Stored,
        Ok(plan) => plan,
        Err(_) => return Outcome::Query("it is always recomputed"),
    };
    let timings = || Frontier::find(definition.id, &unwatched).unwrap_or_default().statistics.timings;
    if changes > FEW_CHANGES && timings().prefers_full(pending.load(true), prior_ratio(plan)) {
        return TOO_MANY;
    }
    let is_readable =
        |state: &Oid| lock::try_relation(*state, Lock::AccessShare) && snapshot.sees_definition_of(*state);
    if !storage.states.values().all(is_readable) || !compiled.is_valid() {
        return REBUILT;
    }
    let watch = (!plan.commutes()).then(|| Watch::begin(compiled.source_tables(), &snapshot));
    let outcome = compiled.applying_changes(|| run(reading, compiled, plan, &pending, &snapshot));
    if watch.is_some_and(|watch| watch.end().is_err()) {
        return Outcome::Query("a chunk of a source has been compressed since the snapshot");
    }
    // A partition can be attached meanwhile, and the planner would then read it.
    if compiled.is_valid() { outcome } else { REBUILT }
}

fn run(reading: &Rc<Reading>, compiled: &Compiled, plan: &Plan, pending: &Pending, snapshot: &Snapshot) -> Outcome {
    let (storage, overlays, mut change) = (compiled.storage(), Rc::new(Overlays::default()), Change::new(compiled));
    let host = ServerHost::new(
        storage,
        &compiled.scans,
        &compiled.statements.reading,
        pending,
        snapshot,
        Writing::InMemory(&overlays),
    );
    let mut deletions = 0;
    reading.nest(Some((storage, &overlays)), || {
        Run::new(plan, &host).differential(&mut |row, weight| {
            deletions += weight.min(0).unsigned_abs() as usize;
            change.push(row, weight);
        })
    });
    let (change, replaced) = (change.sorted(), overlays.take_replaced());
    match change.rows.count {
        0 => Outcome::Stored,
        _ if !change.rows.is_in_memory() => TOO_MANY,
        _ => Outcome::Changed(Rc::new(Changed {
            hidden: if replaced.len() == deletions { replaced } else { change.deleted(snapshot) }.into(),
            delta: AddedRows::new(change.rows),
        })),
    }
}

/// The rows that a recompute would leave: those of the query as its owner sees them, and the frozen ones.
pub fn query(table: Oid, conditions: &Conditions) -> SortedRows {
    let definition = Definition::of_result(table).expect("the table is locked");
    let owner = relation::owner(table).expect("the table is locked");
    if !session::acts_as(owner) {
        check_no_session(&definition);
    }
    let (mut rows, mut count) = (Sorter::new(workspace()), 0);
    let mut add = |row: &[Value]| {
        count += 1;
        rows.push_at((count, 0), row, 1);
    };
    let run = || {
        let stored = Relation::open(table, Lock::AccessShare);
        let is_filled = || {
            Frontier::find(definition.id, &Snapshot::active().unwatched())
                .is_none_or(|frontier| frontier.data_timestamp.is_some())
        };
        let condition = definition.frozen_where.as_ref().filter(|_| is_filled() || stored.pages() > 0);
        let mut frozen = condition.map(|condition| Frozen::parse(table, condition).test(&stored));
        view::run_where(definition.view, conditions, &mut |row| {
            if !frozen.as_mut().is_some_and(|frozen| frozen.holds(row)) {
                add(row);
            }
        });
        if let Some(frozen) = &mut frozen {
            stored.scan(&Snapshot::active(), |tuple| {
                Some(tuple.row()).filter(|row| frozen.holds(row)).iter().for_each(|row| add(row))
            });
        }
    };
    blaming(&definition, || settings::as_owner(&definition, owner, || transaction::read_only(run)));
    rows.finish()
}

/// A reader could steer such a query, with its settings, to rows that the owner has never meant to show.
fn check_no_session(definition: &Definition) {
    let may_ask_session = match transaction::is_parallel() {
        true => Build::find(definition.id).is_none_or(|build| build.is_always_due),
        false => Compiled::without_locks(definition.id).or_raise().may_ask_session,
    };
    if may_ask_session {
        Error::new(
            SqlState::INSUFFICIENT_PRIVILEGE,
            format!("only its owner can read stream table {} fresh", definition.name()),
        )
        .detail("Its query would be run with the owner's rights, and what it gives may depend on the session.")
        .hint("Read it with pg_trickle.fresh_reads off.")
        .raise();
    }
}
