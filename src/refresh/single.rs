//! Refreshes one stream table, which is locked and prepared, under a given snapshot.

use super::culprit;
use super::diamonds::is_in_diamond;
use super::request::{Cause, Request};
use super::result::Change;
use super::workers;
use crate::batch::Value;
use crate::batch::sorted::Sorter;
use crate::capture;
use crate::catalog::history::Entry;
use crate::catalog::{Action, Definition, Failures, Frontier, Mode, Position};
use crate::dvm::inputs::Measurements;
use crate::dvm::physical::{Host, Plan, Run};
use crate::dvm::state::Counts;
use crate::error::{Error, OrRaise, Result, SqlState};
use crate::host::pending::{self, Pending};
use crate::host::routines::workspace;
use crate::host::{DELTA_SETTINGS, ServerHost, Writing, direct};
use crate::lifecycle::compile::Compiled;
use crate::lifecycle::storage;
use crate::pg::lock::Lock;
use crate::pg::progress::{Phase, Progress};
use crate::pg::{self, Horizon, Relation, Snapshot, session, transaction};
use crate::settings;
use crate::timescaledb::compression::Watch;
use std::time::Instant;

/// What a refresh has done.
pub struct Summary {
    pub action: Action,
    pub reason: Option<String>,
    pub counts: Counts,
}

struct Outcome {
    action: Action,
    reason: Option<String>,
    counts: Counts,
    measurements: Option<Measurements>,
    /// Not counting the writes to the stream table, which are the same whichever way is taken.
    ms: f64,
    state_is_stale: bool,
}

fn milliseconds_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1000.0
}

impl Outcome {
    fn nothing() -> Self {
        Self {
            action: Action::NoData,
            reason: None,
            counts: Counts::default(),
            measurements: None,
            ms: 0.0,
            state_is_stale: false,
        }
    }

    fn of(change: Change, started: Instant, reason: Option<String>, snapshot: &Snapshot) -> Self {
        let (change, action) = (change.sorted(), if reason.is_some() { Action::Full } else { Action::Differential });
        let ms = milliseconds_since(started);
        Self { action, reason, ms, counts: change.apply(snapshot), ..Self::nothing() }
    }
}

struct Refresh<'a> {
    compiled: &'a Compiled,
    pending: &'a Pending<'a>,
    snapshot: &'a Snapshot,
    /// The table has never had rows, and so has none that are frozen.
    is_first: bool,
    /// A writer knows which rows it has written, and is not made to wait for a search.
    names_culprit: bool,
}

impl Refresh<'_> {
    fn host(&self) -> ServerHost<'_> {
        let Compiled { scans, statements, .. } = self.compiled;
        let statements = if super::fresh::is_unwatched() { &statements.unwatched } else { &statements.writing };
        ServerHost::new(self.compiled.storage(), scans, statements, self.pending, self.snapshot, Writing::Alone)
    }

    /// Runs `work` so that it can be undone. Returns the error if another way might avoid it.
    fn attempt<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        let outcome = pg::subtransaction(work);
        outcome
            .map_err(|error| if error.state.may_be_avoidable() { error } else { error.raise() })
            .inspect_err(|error| self.compiled.warn_of_bug(error))
    }

    /// A delta can hold rows that never existed together, and an expression can fail on them. So an
    /// error counts only if recomputing meets it too.
    fn differential(&self, plan: &Plan, workers: usize) -> Outcome {
        let outcome = self.attempt(|| {
            let (started, mut host, mut change) = (Instant::now(), self.host(), Change::new(self.compiled));
            host.workers = workers;
            let mut run = Run::new(plan, &host);
            session::with_settings(DELTA_SETTINGS, || run.differential(&mut |row, weight| change.push(row, weight)));
            let outcome = Outcome::of(change, started, run.recomputed, self.snapshot);
            Outcome { measurements: Some(run.measurements), counts: outcome.counts + host.taken(), ..outcome }
        });
        outcome.unwrap_or_else(|error| self.recompute(format!("the differential refresh failed: {error}")))
    }

    /// States can hold rows that the query itself would have filtered out before failing on them.
    fn recompute(&self, reason: String) -> Outcome {
        let Some(plan) =
            self.compiled.plan.as_ref().ok().filter(|plan| self.compiled.needs_its_plan || !plan.layouts().is_empty())
        else {
            return self.plain(reason);
        };
        let outcome = self.attempt(|| {
            let (started, host) = (Instant::now(), self.host());
            let mut run = Run::new(plan, &host);
            run.fill();
            let outcome = self.replace_rows(|visit| run.all_rows(visit), started, reason.clone(), &host.progress);
            Outcome { measurements: Some(run.measurements), ..outcome }
        });
        outcome.unwrap_or_else(|error: Error| Outcome {
            state_is_stale: true,
            ..self.plain(format!("its states could not be computed: {error}"))
        })
    }

    /// The last resort, whose error is the refresh's.
    fn plain(&self, reason: String) -> Outcome {
        match self.names_culprit && self.compiled.plan.is_ok() {
            true => pg::subtransaction(|| self.run_query(reason))
                .unwrap_or_else(|error| culprit::name_row(self.compiled, error).raise()),
            false => self.run_query(reason),
        }
    }

    fn run_query(&self, reason: String) -> Outcome {
        let (definition, progress) = (&self.compiled.definition, Progress::new(self.compiled.definition.result, 1));
        let is_new = Relation::open(definition.result, Lock::RowExclusive).is_new();
        // A volatile function fails in a parallel query during which a row has been written, so those wait.
        let query = |visit: &mut dyn FnMut(&[Value])| {
            let (mut waiting, mut count) = (Sorter::new(workspace()), 0);
            pg::view::run(definition.view, &mut |row| {
                progress.count_row();
                count += 1;
                if is_new { waiting.push_at((count, 0), row, 1) } else { visit(row) }
            });
            waiting.finish().each(|row, _| visit(row));
        };
        Outcome {
            measurements: Some(Measurements::new()),
            ..self.replace_rows(query, Instant::now(), reason, &progress)
        }
    }

    /// Leaves the table with the rows that `query` visits. A new one is loaded in bulk; any other may have
    /// readers, and is given only the difference.
    fn replace_rows(
        &self,
        query: impl FnOnce(&mut dyn FnMut(&[Value])),
        started: Instant,
        reason: String,
        progress: &Progress,
    ) -> Outcome {
        progress.next_step(Phase::ComputingRows);
        let table = Relation::open(self.compiled.definition.result, Lock::RowExclusive);
        let Some(mut loader) =
            direct::loader(&table, self.snapshot).filter(|_| self.is_first || self.compiled.frozen.is_none())
        else {
            let change = Change::new(self.compiled);
            let change = if self.is_first { change.sparing(None) } else { change }.until(query, self.snapshot);
            progress.enter(Phase::WritingRows);
            return Outcome::of(change, started, Some(reason), self.snapshot);
        };
        query(&mut |row| loader.insert(row));
        let (counts, ms) = (Counts { inserted: loader.rows, ..Counts::default() }, milliseconds_since(started));
        loader.finish(|| progress.enter(Phase::BuildingIndexes));
        self.snapshot.advance();
        Outcome { action: Action::Full, reason: Some(reason), counts, ms, ..Outcome::nothing() }
    }
}

/// Until it is measured: the cost of a changed row in a differential refresh, over that of a row in
/// a recompute.
pub fn prior_ratio(plan: &Plan) -> f64 {
    let is_vectorized = plan.stateful().all(|(description, _)| description.is_vectorized);
    if !plan.layouts().is_empty() && is_vectorized { 0.2 } else { 2.0 }
}

pub fn refresh(compiled: &Compiled, request: &Request, is_named: bool, snapshot: &Snapshot) -> Summary {
    let (definition, id, start) = (&compiled.definition, compiled.definition.id, pg::now());
    let sharing = compiled.sharing.as_ref().filter(|sharing| !sharing.pieces.is_empty());
    let of_workers = sharing.map(|sharing| workers::refresh(compiled, sharing, request.cause.on_workers(), snapshot));
    let sequence = capture::flush();
    snapshot.advance();
    let mut frontier = Frontier::find(id, snapshot).unwrap_or_default();
    let pending = Pending::new(definition, &frontier.position, snapshot);
    let crash = || (compiled.build.unlogged && Frontier::has_crashed(id)).then(|| storage::EMPTIED.into());
    let is_older_than_capture = request.is_fixed && capture::has_attached(id);
    let too_old = || is_older_than_capture.then(|| "its sources were altered after the transaction's snapshot".into());
    let forced = frontier.recompute.take().or_else(|| pending.reason.clone()).or_else(crash).or_else(too_old);
    let (load, is_by_hand) = (pending.load(definition.mode == Mode::Auto), is_named && request.cause == Cause::Hand);
    let has_work = !compiled.is_in_shards()
        && (forced.is_some()
            || load.changes > 0
            || sharing.map_or(compiled.build.is_always_due, |sharing| sharing.is_always_due)
            || is_by_hand && definition.mode == Mode::Full);
    // The frontier tells when the workers were last asked.
    if !has_work && !is_by_hand && pending.oldest.is_none() && sharing.is_none() {
        Failures::clear(id);
        return Summary { action: Action::NoData, reason: None, counts: Counts::default() };
    }
    check_clock(compiled, &frontier);
    let watch = has_work.then(|| Watch::begin(compiled.source_tables(), snapshot));
    let is_first = frontier.data_timestamp.is_none() && compiled.frozen.is_some() && !has_rows(definition, snapshot);
    let refresh =
        Refresh { compiled, pending: &pending, snapshot, is_first, names_culprit: request.cause != Cause::Commit };
    let timings = &mut frontier.statistics.timings;
    let run = || match (&compiled.plan, forced) {
        _ if !has_work => Outcome { state_is_stale: frontier.position.state_is_stale, ..Outcome::nothing() },
        (_, Some(reason)) => refresh.recompute(reason),
        (Err(_), _) => refresh.recompute(compiled.why_recomputed().unwrap_or_default()),
        _ if frontier.position.state_is_stale => {
            refresh.recompute("its states could not be computed the last time".into())
        }
        (Ok(plan), _) if definition.mode == Mode::Auto && timings.prefers_full(load, prior_ratio(plan)) => {
            refresh.recompute(format!("recomputing costs less than applying {} changes", load.changes))
        }
        (Ok(plan), _) => {
            let may_fan_out = settings::PARALLEL_DELTA_FAN_OUT.get()
                && compiled.is_parallel_safe
                && !super::fresh::is_unwatched()
                && pending.changes().len() > 1
                && !is_in_diamond(id);
            refresh.differential(plan, if may_fan_out { settings::PARALLEL_FAN_OUT_MAX.get() as usize } else { 0 })
        }
    };
    let mut outcome = compiled.as_owner(run);
    let has_read_sources = outcome.action == Action::Full || !compiled.plan.as_ref().is_ok_and(Plan::commutes);
    watch.filter(|_| has_read_sources).map_or(Ok(()), Watch::end).or_raise();
    match outcome.action {
        Action::Full => timings.record_full(outcome.ms),
        _ => timings.record_differential(load, outcome.ms),
    }
    if compiled.build.unlogged && outcome.action == Action::Full {
        Frontier::set_sentinel(id);
    }
    if let Some(Summary { action, reason, counts }) = of_workers {
        if outcome.action == Action::NoData || outcome.action == Action::Differential && action == Action::Full {
            (outcome.action, outcome.reason) = (action, reason);
        }
        outcome.counts = if compiled.is_in_shards() { counts } else { outcome.counts };
    }
    if is_older_than_capture {
        frontier.recompute = Some("capture began after the snapshot of the transaction that filled it".into());
    }
    // Its rows may now depend on the clock, so it stays due. The scheduler has to hear of that.
    if compiled.parses_times && outcome.state_is_stale {
        frontier.recompute = Some("it had a value that may have depended on the clock".into());
    }
    if compiled.parses_times && outcome.state_is_stale != frontier.position.state_is_stale {
        capture::note_catalog_change();
    }
    let Horizon { xmax, running } = snapshot.horizon();
    frontier.position =
        Position { xmax, running, refresher: (transaction::xid(), sequence), state_is_stale: outcome.state_is_stale };
    frontier.data_timestamp = Some(data_timestamp(compiled, request));
    let summary = Summary { action: outcome.action, reason: outcome.reason.clone(), counts: outcome.counts };
    record(compiled, frontier, outcome, (start, request), is_by_hand);
    summary
}

fn has_rows(definition: &Definition, snapshot: &Snapshot) -> bool {
    let mut has_any = false;
    Relation::open(definition.result, Lock::AccessShare).scan(snapshot, |_| has_any = true);
    has_any
}

/// By the clock of a transaction that began long ago, rows would no longer be frozen that have since lost their sources.
fn check_clock(compiled: &Compiled, frontier: &Frontier) {
    const HOUR: pg::Timestamp = 3_600_000_000;
    let is_late = frontier.data_timestamp.is_some_and(|last| last > transaction::start() + HOUR);
    if is_late && compiled.frozen.as_ref().is_some_and(|frozen| frozen.reads_clock) {
        let message = format!(
            "cannot refresh {} in a transaction that began long before its last refresh",
            compiled.definition.name()
        );
        Error::new(SqlState::SERIALIZATION_FAILURE, message)
            .detail("Its frozen rows would not be known as such.")
            .raise();
    }
}

/// The time of the snapshot, or of the oldest stream table read that is itself behind.
fn data_timestamp(compiled: &Compiled, request: &Request) -> pg::Timestamp {
    // That of a part is its stamp, which has to change at each refresh.
    if compiled.definition.is_part() {
        return request.taken_at;
    }
    let others = compiled.upstream.iter().filter(|id| !request.ids.contains(id)).filter_map(|id| Definition::find(*id));
    let behind = others
        .filter(|upstream| !upstream.is_immediate())
        .map(|upstream| pending::backlog(&upstream))
        .filter(|backlog| backlog.is_due);
    behind.filter_map(|backlog| backlog.data_timestamp).fold(request.taken_at, i64::min)
}

fn record(
    compiled: &Compiled,
    mut frontier: Frontier,
    outcome: Outcome,
    (start, request): (pg::Timestamp, &Request),
    is_by_hand: bool,
) {
    let (id, statistics, action, counts) =
        (compiled.definition.id, &mut frontier.statistics, outcome.action, outcome.counts);
    statistics.count(action, counts, (pg::now() - start) as f64 / 1e6, request.queue_wait);
    if let Some(measurements) = outcome.measurements {
        statistics.measurements = measurements;
        statistics.operators = compiled.plan.as_ref().map(Plan::outline).unwrap_or_default();
        statistics.scans = compiled.scans.iter().map(|(id, ((table, _), _))| (id.0, *table)).collect();
    }
    frontier.store(id);
    Failures::clear(id);
    super::announce(&compiled.definition, counts);
    // A row for every commit would outgrow the sources, so writers record only their recomputes.
    if is_by_hand || action == Action::Full || action == Action::Differential && request.cause != Cause::Commit {
        Entry { start, action, reason: outcome.reason.as_deref(), counts, queue_wait: request.queue_wait, error: None }
            .record(id);
    }
}
