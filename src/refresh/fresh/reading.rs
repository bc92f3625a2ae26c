//! One statement's reading of stream tables. Each is evaluated once for it, however many scans and
//! downstream tables want it, and what is in memory also serves later statements under the same snapshot.

use super::evaluate::{self, Outcome};
use super::planning;
use crate::capture;
use crate::host::overlays::Overlays;
use crate::host::storage::Storage;
use crate::lifecycle::compile::Compiled;
use crate::pg::substitute::{AddedRows, Conditions, Hidden, Substitute};
use crate::pg::{self, Horizon, Local, Oid, Snapshot, transaction};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

const ATTEMPTS: usize = 3;

/// What a snapshot sees: of other transactions, and of this one's commands.
type View = (Horizon, u32);

pub struct Reading {
    /// Otherwise only the transaction's own changes to IMMEDIATE tables are wanted.
    is_fresh: bool,
    view: View,
    /// It lasts as long as the statement, and so do the files that are opened under it.
    resource_owner: usize,
    outcomes: RefCell<BTreeMap<Oid, Outcome>>,
    /// The rows of queries, by their table and conditions.
    queried: RefCell<BTreeMap<(Oid, String), Rc<AddedRows>>>,
}

/// A plan or a query that is running for a reading.
struct Nested {
    reading: Rc<Reading>,
    resource_owner: usize,
    states: Vec<Oid>,
    overlays: Rc<Overlays>,
}

/// An outcome, with all that it was made from.
struct Kept {
    view: View,
    compiled: Rc<Compiled>,
    upstream: Vec<Outcome>,
    outcome: Outcome,
}

/// The readings of running statements, each with its statement's number.
static OPEN: Local<Vec<(usize, Weak<Reading>)>> = Local::new(Vec::new());
static NESTED: Local<Vec<Nested>> = Local::new(Vec::new());
static KEPT: Local<BTreeMap<Oid, Kept>> = Local::new(BTreeMap::new());

/// Called when a transaction ends, or some of its writes may have been undone.
pub fn forget() {
    // Our own subtransactions, which write nothing, end while something is nested.
    if NESTED.with(|nested| nested.is_empty()) {
        drop(KEPT.with(std::mem::take));
    }
}

/// `None` unless a plan or a query is running for a reader.
pub fn innermost_is_fresh() -> Option<bool> {
    NESTED.with(|nested| nested.last().map(|nested| nested.reading.is_fresh))
}

pub fn is_overlaid_state(table: Oid) -> bool {
    NESTED.with(|nested| nested.last().is_some_and(|nested| nested.states.contains(&table)))
}

pub fn open(table: Oid, statement: usize, snapshot: &Snapshot) -> Option<Box<dyn Substitute>> {
    if planning::is_suspended() {
        return None;
    }
    if is_overlaid_state(table) {
        return NESTED.with(|nested| Some(Box::new(OfState(nested.last()?.overlays.clone(), table)) as _));
    }
    let is_fresh = planning::is_fresh();
    (is_fresh || planning::is_stale(table)).then(|| {
        let (view, resource_owner) = ((snapshot.horizon(), snapshot.command()), transaction::resource_owner());
        let outer = NESTED.with(|nested| {
            let is_part = |outer: &&Nested| outer.resource_owner == resource_owner && outer.reading.view == view;
            nested.last().filter(is_part).map(|outer| outer.reading.clone())
        });
        let reading = outer.unwrap_or_else(|| {
            OPEN.with(|open| {
                open.retain(|(_, reading)| reading.strong_count() > 0);
                let known =
                    open.iter().filter(|(number, _)| *number == statement).find_map(|(_, known)| known.upgrade());
                known.filter(|known| known.view == view && known.is_fresh == is_fresh).unwrap_or_else(|| {
                    let (outcomes, queried) = Default::default();
                    let reading = Rc::new(Reading { is_fresh, view, resource_owner, outcomes, queried });
                    open.insert(0, (statement, Rc::downgrade(&reading)));
                    reading
                })
            })
        });
        Box::new(OfStreamTable(reading, table)) as _
    })
}

impl Reading {
    /// Has the scans of the statements that `work` runs join this reading, and read these states overlaid.
    pub fn nest<T>(self: &Rc<Self>, states: Option<(&Storage, &Rc<Overlays>)>, work: impl FnOnce() -> T) -> T {
        struct Unnest;
        impl Drop for Unnest {
            fn drop(&mut self) {
                NESTED.with(Vec::pop);
            }
        }
        let (states, overlays) = states
            .map(|(storage, overlays)| (storage.states.values().copied().collect(), overlays.clone()))
            .unwrap_or_default();
        let nested = Nested { reading: self.clone(), resource_owner: transaction::resource_owner(), states, overlays };
        NESTED.with(|all| all.push(nested));
        let _unnest = Unnest;
        work()
    }

    /// The reading's snapshot is active.
    fn outcome(self: &Rc<Self>, table: Oid) -> Outcome {
        let known = self.outcomes.borrow().get(&table).cloned();
        known.unwrap_or_else(|| {
            pg::check_stack_depth();
            let attempts = (1..=ATTEMPTS).map(|attempt| self.evaluate(table, attempt == ATTEMPTS));
            let outcome = self.nest(None, || attempts.flatten().next().expect("the last attempt has an outcome"));
            self.outcomes.borrow_mut().insert(table, outcome.clone());
            outcome
        })
    }

    /// `None` if the plan was discarded meanwhile, as by an ANALYZE, unless this `is_last`.
    fn evaluate(self: &Rc<Self>, table: Oid, is_last: bool) -> Option<Outcome> {
        let wanted = planning::stream_table(table).filter(|_| self.is_fresh || planning::is_stale(table));
        let Some(id) = wanted else { return Some(Outcome::Stored) };
        if transaction::is_parallel() {
            return Some(Outcome::Query("it is read within a parallel query"));
        }
        let Some(compiled) = evaluate::compile(id, self.is_fresh) else { return Some(Outcome::Stored) };
        if compiled.sharing.is_some() {
            planning::refuse_citus(table);
        }
        if capture::has_written_since(self.view.1) {
            return Some(Outcome::Query("the transaction has changed a source since the snapshot was taken"));
        }
        let upstream: Vec<_> = compiled.upstream_tables.iter().map(|table| self.outcome(*table)).collect();
        let kept = KEPT.with(|kept| {
            let holds = |kept: &&Kept| {
                kept.view == self.view && Rc::ptr_eq(&kept.compiled, &compiled) && kept.upstream == upstream
            };
            kept.get(&table).filter(holds).map(|kept| kept.outcome.clone())
        });
        kept.or_else(|| {
            let outcome = evaluate::pending_delta(self, &compiled, &upstream);
            (is_last || !matches!(outcome, Outcome::Query(_)) || compiled.is_valid()).then_some(())?;
            // The clock of a statement moves on.
            if !compiled.build.is_always_due {
                let kept = Kept { view: self.view.clone(), compiled, upstream, outcome: outcome.clone() };
                drop(KEPT.with(|all| all.insert(table, kept)));
            }
            Some(outcome)
        })
    }

    fn query(self: &Rc<Self>, table: Oid, conditions: Conditions) -> Rc<AddedRows> {
        let known = |text: &str| self.queried.borrow().get(&(table, text.into())).cloned();
        known(&conditions.text).unwrap_or_else(|| {
            let added = AddedRows::new(self.nest(None, || evaluate::query(table, &conditions)));
            if added.rows.is_in_memory() || transaction::resource_owner() == self.resource_owner {
                self.queried.borrow_mut().insert((table, conditions.text), added.clone());
            }
            added
        })
    }
}

struct OfStreamTable(Rc<Reading>, Oid);

impl Substitute for OfStreamTable {
    fn hidden(&self) -> Hidden {
        match self.0.outcome(self.1) {
            Outcome::Stored => Hidden::None,
            Outcome::Changed(change) => Hidden::Some(change.hidden.clone()),
            Outcome::Query(_) => Hidden::All,
        }
    }

    fn added(&self, conditions: &dyn Fn() -> Conditions) -> Option<Rc<AddedRows>> {
        match self.0.outcome(self.1) {
            Outcome::Stored => None,
            Outcome::Changed(change) => Some(change.delta.clone()),
            Outcome::Query(_) => Some(self.0.query(self.1, conditions())),
        }
    }

    /// It tells nothing of the rows, since the reader may see only some.
    fn method(&self) -> String {
        match self.0.outcome(self.1) {
            Outcome::Stored | Outcome::Changed(_) => "pending changes".into(),
            Outcome::Query(reason) => format!("query, since {reason}"),
        }
    }
}

struct OfState(Rc<Overlays>, Oid);

impl Substitute for OfState {
    fn hidden(&self) -> Hidden {
        self.0.hidden(self.1)
    }

    fn added(&self, _: &dyn Fn() -> Conditions) -> Option<Rc<AddedRows>> {
        self.0.added(self.1)
    }

    fn method(&self) -> String {
        "state".into()
    }
}
