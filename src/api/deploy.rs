//! `create_or_replace_stream_table_concurrently`. The procedure calls `step` over and over, and commits each time.
//!
//! A successor is filled beside the stream table, which then takes its place in one transaction. A step that
//! holds anyone up waits only a moment for its locks, and is otherwise tried again, so that no queue forms.
//! Each step checks rights and finds its footing by itself, since anyone can call it.

use super::arguments::Arguments;
use super::define::{self, Request};
use super::{advice, require_owner};
use crate::capture;
use crate::catalog::history::Entry;
use crate::catalog::{self, Action, Definition, Frontier, Mode, Reader, Site};
use crate::dvm::state::Counts;
use crate::error::{Error, SqlState};
use crate::lifecycle::columns::{self, Alteration};
use crate::lifecycle::compile::Compiled;
use crate::lifecycle::successor::{self, Deployment};
use crate::lifecycle::{
    file_swap, frozen_rows, late_binding, make_way, redefine, result_index, settings, storage, upstream,
};
use crate::pg::call::{Call, Output};
use crate::pg::lock::{self, Lock};
use crate::pg::{self, Snapshot, query, relation, session, spi, transaction};
use crate::refresh;
use std::time::Duration;

/// No one waits for longer behind a step that is itself waiting.
const PATIENCE: [(&str, &str); 1] = [("lock_timeout", "100ms")];
const PAUSE: Duration = Duration::from_millis(250);

/// The procedure knows only that it begins with 0, and ends at NULL.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Begin,
    Prepare,
    Fill,
    AwaitReaders,
    CatchUp,
    Switch,
    Clear,
    Settle,
    Finish,
}

const STEPS: [Step; 9] = {
    use Step::*;
    [Begin, Prepare, Fill, AwaitReaders, CatchUp, Switch, Clear, Settle, Finish]
};

/// The number of the step follows the procedure's own arguments.
pub fn step(call: &Call) -> Output {
    let request = Request::of(call, None);
    let deployer = Deployer {
        deployment: Deployment::of(&request.schema, &request.table),
        existing: request.existing().map(require_owner),
        request,
    };
    let step = call.integer(7).and_then(|number| STEPS.get(usize::try_from(number).ok()?));
    let step = step.unwrap_or_else(|| Error::new(SqlState::INVALID_PARAMETER, "there is no such step").raise());
    deployer.check_rights();
    let next = pg::catch(|| deployer.take(*step)).unwrap_or_else(|error| deployer.in_users_terms(error).raise());
    next.map_or(Output::Null, |next| Output::Word(next as i64))
}

/// `None` if someone was in the way, after a pause.
fn briefly<T>(work: impl FnOnce() -> T) -> Option<T> {
    match pg::subtransaction(|| session::with_settings(PATIENCE, work)) {
        Ok(outcome) => Some(outcome),
        Err(error) if error.state.is_contention() => (pg::pause(PAUSE), None).1,
        Err(error) => error.raise(),
    }
}

fn changed_meanwhile(what: &str) -> ! {
    Error::new(SqlState::WRONG_STATE, format!("{what} was changed while it was being deployed"))
        .hint("Deploy it again.")
        .raise()
}

struct Deployer {
    request: Request,
    deployment: Deployment,
    existing: Option<Definition>,
}

impl Deployer {
    fn check_rights(&self) {
        let may_create = format!("SELECT has_schema_privilege({}, 'CREATE')", pg::text::literal(&self.request.schema));
        if self.existing.is_none() && spi::select(&may_create)[0][0] != true.into() {
            Error::new(
                SqlState::INSUFFICIENT_PRIVILEGE,
                format!("permission denied for schema {}", self.request.schema),
            )
            .raise();
        }
        if transaction::has_fixed_snapshot() {
            Error::new(SqlState::WRONG_STATE, "a deployment must run under READ COMMITTED").raise();
        }
    }

    /// The user knows the successor by the name that it is to have.
    fn in_users_terms(&self, error: Error) -> Error {
        let rename = |words: String| words.replace(&self.deployment.successor_name(), &self.request.name());
        Error { message: rename(error.message), context: error.context.map(rename), ..error }
    }

    fn take(&self, step: Step) -> Option<Step> {
        let or_else = |next: Option<Step>, again| Some(next.unwrap_or(again));
        match step {
            Step::Begin => (self.deployment.begin(), Some(Step::Prepare)).1,
            Step::Prepare => or_else(briefly(|| self.prepare()), step),
            Step::Fill => (self.catch_up(), Some(Step::AwaitReaders)).1,
            Step::AwaitReaders => or_else(briefly(|| self.await_readers()).map(|()| Step::CatchUp), step),
            Step::CatchUp => (self.catch_up(), Some(Step::Switch)).1,
            Step::Switch => or_else(briefly(|| self.switch()).map(|()| Step::Clear), Step::CatchUp),
            Step::Clear => or_else(briefly(|| self.deployment.clear()).map(|_| Step::Settle), step),
            Step::Settle => (self.settle(), Some(Step::Finish)).1,
            Step::Finish => match briefly(|| {
                define::change(self.table(), Some(self.request.sql.clone()), &self.request.options, true)
            }) {
                Some(()) => (self.deployment.end(), None).1,
                None => Some(Step::Settle),
            },
        }
    }

    fn table(&self) -> Definition {
        self.existing.clone().unwrap_or_else(|| changed_meanwhile(&self.request.name()))
    }

    fn successor(&self) -> Definition {
        require_owner(self.deployment.successor().unwrap_or_else(|| changed_meanwhile(&self.request.name())))
    }

    fn catch_up(&self) {
        refresh::by_hand(self.successor().id, |_, _| ());
    }

    /// The definition as it is to be, but for its query.
    fn wanted(&self) -> Definition {
        let mut wanted = self.existing.clone().unwrap_or_else(|| define::blank(&self.request.sql));
        catalog::quietly(|| self.request.options.apply(&mut wanted));
        wanted
    }

    /// Whether the table takes its successor's files, which needs a moment alone with it. Otherwise it is given the
    /// difference, which holds up no one unless its columns change or it is IMMEDIATE.
    fn swaps_files(&self, alteration: &Alteration) -> bool {
        let Some(existing) = &self.existing else { return true };
        let is_watched = existing.frozen_where.is_some() || !capture::immediate_readers(existing.result).is_empty();
        (!alteration.is_empty() || existing.is_immediate()) && !is_watched && file_swap::is_possible(existing.result)
    }

    fn prepare(&self) -> Step {
        self.deployment.clear();
        let (Request { schema, table, sql, .. }, wanted) = (&self.request, self.wanted());
        self.existing.iter().for_each(|_| frozen_rows::check_logged(&wanted));
        // One that leaves mode FULL has its states yet to be filled.
        let has_plan = |existing: &Definition| existing.mode != Mode::Full || wanted.mode == Mode::Full;
        let bound = self.existing.clone().map(late_binding::bound_now);
        if bound.is_some_and(|existing| has_plan(&existing) && define::has_query(&existing, sql)) {
            return Step::Settle;
        }
        if advice::reads_shards(sql)
            || self.existing.as_ref().is_some_and(|existing| !Site::all(existing.id).is_empty())
        {
            return self.deploy_at_once();
        }
        let mode = if wanted.mode == Mode::Immediate { Mode::Differential } else { wanted.mode };
        let mut successor = Definition {
            mode,
            schedule: Some("manual".into()),
            frozen_where: wanted.frozen_where.clone(),
            ..define::blank(sql)
        };
        query::analyse(sql, |mut query| {
            let mut columns = redefine::checked_columns(&query);
            let alteration = self.existing.as_ref().map(|existing| (existing, Alteration::new(existing, &columns)));
            let (mut owner, mut twin) = (session::user(), None);
            if let Some((existing, alteration)) = &alteration {
                alteration.announce(existing);
                query = redefine::arranged(query, alteration);
                (columns, owner) = (query.columns(), relation::owner(existing.result).expect("the table exists"));
                twin = self.swaps_files(alteration).then_some((existing.result, alteration));
                if twin.is_none() && (!alteration.is_empty() || existing.is_immediate()) {
                    let notice =
                        Error::remark(format!("others will wait while the rows of {} are replaced", existing.name()));
                    pg::notice(notice.detail(
                        "Something has to see each row change, such as a publication, a trigger or frozen_where.",
                    ));
                }
            }
            successor.result = self.deployment.create_table(schema, owner, &columns, twin);
            successor.view = redefine::store_view(query, table, successor.result);
        });
        define::enter(&mut successor);
        let compiled = define::accept_as(&successor, &self.request.name(), wanted.mode);
        match &self.existing {
            Some(existing) => upstream::check_no_cycle(existing.id, &compiled),
            None => define::set_fillfactor(successor.result, define::fillfactor(&compiled)),
        }
        Definition::lock(successor.id);
        storage::prepare(&compiled);
        Step::Fill
    }

    /// Parts on Citus's workers cannot pass from one stream table to another.
    fn deploy_at_once(&self) -> Step {
        let Request { sql, options, .. } = &self.request;
        let notice = Error::remark(format!("others will wait while {} is filled", self.request.name()));
        pg::notice(notice.detail("It reads Citus's tables, and so is deployed in one transaction."));
        match self.existing.clone() {
            Some(existing) => define::change(existing, Some(sql.clone()), options, true),
            None => drop(define::create_new(&self.request, options, true)),
        }
        Step::Finish
    }

    fn alteration(&self, existing: &Definition) -> Alteration {
        Alteration::new(existing, &columns::of(self.successor().result))
    }

    /// To a snapshot from before the fill, the successor's files would look empty.
    fn await_readers(&self) {
        if self.existing.as_ref().is_some_and(|existing| self.swaps_files(&self.alteration(existing))) {
            let filled = Frontier::find(self.successor().id, &Snapshot::latest()).unwrap_or_default();
            lock::await_older_snapshots(filled.position.refresher.0);
        }
    }

    fn switch(&self) {
        let (successor, started) = (self.successor(), pg::now());
        let found = self.existing.clone().unwrap_or_else(|| self.create_empty(&successor));
        let (alteration, mut definition) = (self.alteration(&found), found.clone());
        let swaps_files = self.swaps_files(&alteration);
        catalog::quietly(|| self.request.options.apply(&mut definition));
        // Otherwise it becomes IMMEDIATE in a later step, so that writers need not wait for this one.
        if !swaps_files && !found.is_immediate() {
            (definition.mode, definition.schedule) = (successor.mode, definition.schedule.or(found.schedule.clone()));
        }
        let holds_writers = found.is_immediate() || definition.is_immediate();
        let is_alone = swaps_files || !alteration.is_empty();
        if is_alone {
            make_way::stop_with_downstream(&found)
        } else {
            make_way::stop_refreshes(&[found.id].into())
        }
        let readers = [found.id, successor.id]
            .into_iter()
            .filter(|_| holds_writers)
            .flat_map(|id| Reader::of(id, &Snapshot::latest()));
        let tables = [found.result, successor.result]
            .map(|table| (table, if is_alone { Lock::AccessExclusive } else { Lock::RowExclusive }));
        lock::relations(&Vec::from_iter(
            readers.map(|reader| (reader.relation, Lock::ShareRowExclusive)).chain(tables),
        ));
        [found.id, successor.id].into_iter().for_each(Definition::lock);
        let is_filled =
            Frontier::find(successor.id, &Snapshot::latest()).is_some_and(|frontier| frontier.data_timestamp.is_some());
        let has_one_owner = relation::owner(found.result) == relation::owner(successor.result);
        if Definition::find(found.id).as_ref() != Some(&found)
            || !is_filled
            || !has_one_owner
            || !alteration.keeps_order()
        {
            changed_meanwhile(&found.name());
        }
        if holds_writers {
            self.catch_up();
        }
        let counts = redefine::then_refill(|| {
            successor::take_over(&mut definition, successor.clone());
            if is_alone {
                result_index::drop_all(&definition);
            }
            match swaps_files {
                true => self.take_files(&definition, &successor, &alteration),
                false => {
                    let kept = redefine::alter_columns(&found, &definition, &alteration);
                    self.take_definition(&definition);
                    refresh::take_rows(found.id, successor.result, kept.as_deref())
                }
            }
        });
        let reason = Some(if self.existing.is_some() {
            "its query was replaced"
        } else {
            "it is being filled for the first time"
        });
        let mut frontier = Frontier::find(found.id, &Snapshot::latest()).unwrap_or_default();
        frontier.statistics.count(Action::Full, counts, (pg::now() - started) as f64 / 1e6, Duration::ZERO);
        frontier.store(found.id);
        Entry { start: started, action: Action::Full, reason, counts, queue_wait: Duration::ZERO, error: None }
            .record(found.id);
        refresh::announce(&definition, counts);
    }

    /// The stream table with no rows, which its successor can then replace like any other.
    fn create_empty(&self, successor: &Definition) -> Definition {
        let manual = Arguments {
            schedule: Some("manual".into()),
            mode: Some(successor.mode.name().into()),
            ..Arguments::default()
        };
        catalog::quietly(|| define::create_new(&self.request, &manual, false))
    }

    fn take_definition(&self, definition: &Definition) {
        definition.store();
        let compiled = Compiled::get(definition.id, Lock::RowExclusive);
        upstream::check_no_cycle(definition.id, &compiled);
        storage::prepare(&compiled);
    }

    fn take_files(&self, definition: &Definition, successor: &Definition, alteration: &Alteration) -> Counts {
        file_swap::discard_rows(definition.result);
        let owner = relation::owner(definition.result).expect("the table exists");
        settings::as_owner(definition, owner, || alteration.run_on(definition.result, |_, _| "NULL".into()));
        if !file_swap::are_twins(definition.result, successor.result) {
            changed_meanwhile(&definition.name());
        }
        self.take_definition(definition);
        file_swap::take_rows(definition.result, successor.result);
        relation::invalidate(definition.result);
        let downstream = Reader::of_relation(definition.result, &Snapshot::latest())
            .into_iter()
            .filter_map(|reader| Definition::find(reader.id));
        downstream.for_each(|reader| capture::mark(&reader, Some("a stream table that it reads was replaced")));
        let [inserted, deleted] = [successor.id, definition.id].map(|id| {
            let [inserted, _, deleted] = Frontier::find(id, &Snapshot::latest()).unwrap_or_default().statistics.rows;
            inserted.saturating_sub(deleted)
        });
        Counts { inserted, updated: 0, deleted }
    }

    /// Leaves little for the last step to do while it holds writers off.
    fn settle(&self) {
        let table = self.table();
        let is_current = table.is_immediate() || Frontier::find(table.id, &Snapshot::latest()).is_none();
        if !is_current && (self.wanted().is_immediate() || !table.is_suspended) {
            refresh::by_hand(table.id, |_, _| ());
        }
    }
}
