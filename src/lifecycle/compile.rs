//! Compiles a definition into a plan. Each backend keeps the plan until something that it was made
//! from changes: the definition, a table, its statistics, a function, or anyone's rights.

use super::blame::{blaming, blaming_as, warn_of_bug};
use super::distribution::Sharing;
use super::statistics::FrozenStatistics;
use super::{result_key, settings, state_tables};
use crate::batch::codec::Field;
use crate::capture::triggers::Sources;
use crate::catalog::{self, Build, Definition, Dependencies, Mode, Spreads};
use crate::dvm::logical::tree::Op;
use crate::dvm::operators::Target;
use crate::dvm::physical::Plan;
use crate::dvm::state::Locator;
use crate::dvm::types::Type;
use crate::error::{Error, OrRaise, SqlState};
use crate::frontend::frozen::Frozen;
use crate::frontend::lower;
use crate::frontend::survey::{self, Obstacle, Survey};
use crate::host::statements::StatementsByPurpose;
use crate::host::storage::Storage;
use crate::host::{DELTA_SETTINGS, Scans};
use crate::pg::lock::{self, Lock};
use crate::pg::relation::{self, Privilege};
use crate::pg::{self, Local, Oid, Relation, hooks, session, text_search, view};
use std::cell::{Cell, OnceCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

/// Of state tables and of what is stored in them. A change makes every stream table recompute.
const STATE_VERSION: u32 = 2;

/// A definition, with its plan and all that the plan rests on.
pub struct Compiled {
    pub definition: Definition,
    pub owner: Oid,
    /// Without one, every refresh is a recompute.
    pub plan: Result<Plan, Obstacle>,
    /// What is left to Citus's workers, if it reads their tables.
    pub sharing: Option<Sharing>,
    /// Of the stream table's columns.
    pub types: Vec<Rc<Type>>,
    pub locator: Locator,
    pub frozen: Option<Frozen>,
    pub sources: Sources,
    pub scans: Scans,
    /// A source that may not be captured, since no one involved has TRIGGER on it.
    pub uncapturable: Option<Oid>,
    /// The owner itself has TRIGGER on every source, and so could fail their writers anyway.
    pub owner_may_trigger: bool,
    /// A policy that applies to the owner, and whose outcome is up to the session.
    pub session_policy: Option<String>,
    /// Every relation that is read.
    pub relations: BTreeSet<Oid>,
    /// Those, the stream table, and all else that its rows depend on.
    pub objects: Dependencies,
    /// How a change is reported of each user-defined type that the generated SQL may name.
    type_keys: BTreeSet<Oid>,
    /// The stream tables that it reads.
    pub upstream: Vec<i64>,
    pub upstream_tables: Vec<Oid>,
    /// Its meaning is in its own view and its tables: in no other view, function, type or policy.
    pub rests_on_tables_alone: bool,
    /// It calls a function, or is under a policy, whose outcome may be up to the session.
    pub may_ask_session: bool,
    pub build: Build,
    pub is_parallel_safe: bool,
    /// Its plan checks the text that it makes times of, and fails while that says `now` or the like.
    pub parses_times: bool,
    /// The query itself would not do for the plan: it has no such check, or a function in it or Citus may take
    /// other snapshots.
    pub needs_its_plan: bool,
    /// A call whose result depends on the order in which it happens to get its rows.
    pub unordered_call: Option<String>,
    pub statements: StatementsByPurpose,
    pub(super) storage: OnceCell<Storage>,
    pub(super) is_recorded: Cell<bool>,
    name: String,
}

static CACHE: Local<BTreeMap<i64, Rc<Compiled>>> = Local::new(BTreeMap::new());

fn cached(id: i64) -> Option<Rc<Compiled>> {
    CACHE.with(|cache| {
        match hooks::PLANS.take() {
            Some(changed) if changed.is_empty() => {}
            Some(changed) => cache.retain(|_, compiled| {
                !changed
                    .iter()
                    .any(|relation| compiled.objects.contains_key(relation) || compiled.type_keys.contains(relation))
            }),
            None => cache.clear(),
        }
        let is_outdated = |plan: &Plan| plan.context.switches != crate::settings::switches();
        cache.get(&id).filter(|compiled| !compiled.plan.as_ref().is_ok_and(is_outdated)).cloned()
    })
}

/// Fails unless the table has the view's columns, as it does unless someone has altered it.
pub fn check_columns(definition: &Definition) -> Vec<Rc<Type>> {
    let [stored, wanted] = [definition.result, definition.view].map(|oid| {
        Relation::open(oid, Lock::AccessShare).attributes().iter().map(|column| column.ty()).collect::<Vec<_>>()
    });
    if stored != wanted {
        refuse_new_columns(definition);
    }
    stored
}

pub fn refuse_new_columns(definition: &Definition) -> ! {
    Error::new(SqlState::WRONG_OBJECT_TYPE, format!("cannot change the columns of stream table {}", definition.name()))
        .detail("It must have exactly the columns of its query.")
        .hint("Give it a new query with pgtrickle.alter_stream_table().")
        .raise()
}

impl Compiled {
    /// On return, the stream table is locked in `lock`, and all that it reads against DDL.
    pub fn get(id: i64, lock: Lock) -> Rc<Self> {
        if let Some(known) = cached(id) {
            lock::relation(known.definition.result, lock);
            known.relations.iter().for_each(|relation| lock::relation(*relation, Lock::AccessShare));
        }
        Self::current(id, lock)
    }

    /// Unless this backend has yet to compile it, or to compile it again.
    pub fn known(id: i64) -> Option<Rc<Self>> {
        cached(id)
    }

    /// Like `get`, but it keeps none of the locks.
    pub fn without_locks(id: i64) -> crate::error::Result<Rc<Self>> {
        cached(id).map_or_else(|| pg::transaction::rolled_back(|| Self::current(id, Lock::AccessShare)), Ok)
    }

    /// Locks the tables that its plan looks rows up in.
    pub fn lock_sources(&self) {
        if !self.plan.as_ref().is_ok_and(Plan::commutes) {
            self.relations.iter().for_each(|relation| lock::relation(*relation, Lock::AccessShare));
        }
    }

    /// Like `get`, for a caller that has called it before in this transaction.
    pub fn current(id: i64, lock: Lock) -> Rc<Self> {
        cached(id).unwrap_or_else(|| {
            lock::relation(Definition::get(id).result, lock);
            let compiled = Rc::new(Self::uncached(id));
            CACHE.with(|cache| cache.insert(id, compiled.clone()));
            compiled
        })
    }

    /// Whether nothing that it was made from is known to have changed.
    pub fn is_valid(self: &Rc<Self>) -> bool {
        cached(self.definition.id).is_some_and(|known| Rc::ptr_eq(&known, self))
    }

    /// Compiles it anew, and keeps nothing. The caller has locked the stream table.
    pub fn uncached(id: i64) -> Self {
        catalog::check_version().or_raise();
        let definition = Definition::get(id);
        let owner = Relation::open(definition.result, Lock::AccessShare).owner();
        let compile = || settings::as_owner(&definition, owner, || Self::new(definition.clone(), owner));
        blaming(&definition, || pg::with_scratch_memory(compile))
    }

    fn new(definition: Definition, owner: Oid) -> Self {
        let text_search = definition.settings.get(text_search::SETTING).cloned().unwrap_or_default();
        survey::survey(definition.view, owner, &text_search, |mut survey, query| {
            // Refreshes read the log and state, which bypass rights, so have the server check them.
            view::check_rights(definition.view);
            let mut sharing = Sharing::of(&definition, owner, &survey);
            if sharing.is_some() && survey.parses_times {
                survey.obstacles.insert(Obstacle::NoRule("a time that is made of text on Citus".into()));
            }
            let uncapturable = survey.sources.iter().find(|(_, source)| !source.may_capture).map(|((oid, _), _)| *oid);
            if let Some(name) = uncapturable.map(relation::name) {
                survey
                    .obstacles
                    .insert(Obstacle::Unseen(format!("{name}, on which the owner has no TRIGGER privilege")));
                survey.sources.retain(|_, source| source.may_capture);
            }
            let statistics = FrozenStatistics::of(definition.id);
            let plan = || plan(&definition, query, &statistics, sharing.as_mut());
            let plan = survey.obstacles.first().cloned().map_or_else(plan, Err);
            Self::assemble(definition, owner, (plan, statistics.into_spreads(), sharing), survey, uncapturable)
        })
    }

    fn assemble(
        definition: Definition,
        owner: Oid,
        (mut plan, spreads, mut sharing): (Result<Plan, Obstacle>, Spreads, Option<Sharing>),
        mut survey: Survey,
        uncapturable: Option<Oid>,
    ) -> Self {
        crate::timescaledb::check_stream_table(definition.result);
        let types = check_columns(&definition);
        let key = result_key::key(&Relation::open(definition.result, Lock::AccessShare), plan.as_ref().ok());
        let locator = key.clone().map_or_else(|| Locator::hash(0..types.len()), |key| Locator::best(&types, key));
        let locator = locator.or_image(&types);
        let frozen = definition.frozen_where.as_ref().map(|condition| Frozen::parse(definition.result, condition));
        let may_thaw = frozen.as_ref().is_some_and(|frozen| frozen.may_thaw);
        if may_thaw && plan.is_ok() {
            plan = Err(Obstacle::NoRule("a frozen_where that can cease to hold as time passes".into()));
        }
        if definition.mode == Mode::Full && plan.is_ok() {
            plan = Err(Obstacle::NoRule("refresh mode FULL".into()));
        }
        let surveyed = survey.sources.iter().map(|(id, source)| (*id, source.attributes.clone()));
        let (mut sources, scans) = plan.as_ref().map_or_else(|_| (surveyed.clone().collect(), Scans::new()), scans);
        if let Some(sharing) = &mut sharing {
            sharing.settle(plan.is_ok());
            survey.relations.extend(sources.keys().map(|(table, _)| table));
            sources.extend(surveyed.filter(|((table, _), _)| sharing.reads(*table)));
        }
        let is_unlogged = |oid: &Oid| Relation::open(*oid, Lock::AccessShare).is_unlogged();
        let build = Build {
            fingerprint: fingerprint(&survey.signature, plan.as_ref().ok()),
            is_always_due: survey.reads_clock
                || sharing.is_some()
                || may_thaw
                || survey.parses_times && plan.is_err()
                || survey.obstacles.iter().any(|obstacle| !matches!(obstacle, Obstacle::NoRule(_))),
            unlogged: survey.relations.iter().chain([&definition.result]).any(is_unlogged),
            window_strategy: plan.as_ref().map_or("[]".into(), |plan| plan.window_strategy().to_string()),
            under_policy: survey.obstacles.iter().any(|obstacle| matches!(obstacle, Obstacle::Policy(_))),
            key,
            spreads,
        };
        let mut objects: Dependencies =
            survey.relations.iter().chain([&definition.result]).map(|oid| (*oid, 0)).collect();
        objects.extend(survey.objects.iter().map(|(oid, definition)| (*oid, digest(&[definition]))));
        let (upstream, upstream_tables) =
            survey.relations.iter().filter_map(|oid| Some((Definition::of_result(*oid)?.id, *oid))).unzip();
        let is_plain_table = |oid: &Oid| {
            relation::kind(*oid) != relation::kinds::VIEW && !Relation::open(*oid, Lock::AccessShare).has_policies()
        };
        Self {
            rests_on_tables_alone: survey.objects.is_empty()
                && survey.relations.iter().all(|oid| *oid == definition.view || is_plain_table(oid)),
            may_ask_session: survey.calls_distrusted || build.under_policy,
            upstream,
            upstream_tables,
            owner,
            plan,
            types,
            locator,
            frozen,
            owner_may_trigger: sources.keys().all(|(oid, _)| relation::allows(*oid, owner, Privilege::Trigger)),
            session_policy: survey.session_policy,
            sources,
            scans,
            uncapturable,
            type_keys: survey.objects.keys().copied().map(hooks::type_key).collect(),
            objects,

            relations: survey.relations,
            build,
            is_parallel_safe: survey.is_parallel_safe,
            parses_times: survey.parses_times,
            needs_its_plan: survey.parses_times || survey.inlined_calls > 0 || sharing.is_some(),
            sharing,
            unordered_call: survey.unordered_call,
            statements: StatementsByPurpose::default(),
            storage: OnceCell::new(),
            is_recorded: Cell::new(false),
            name: definition.name(),
            definition,
        }
    }

    /// Without their partitions or children.
    pub fn source_tables(&self) -> impl Iterator<Item = Oid> {
        self.sources.keys().map(|(table, _)| *table)
    }

    pub fn as_owner<T>(&self, work: impl FnOnce() -> T) -> T {
        settings::as_owner(&self.definition, self.owner, work)
    }

    /// Like `as_owner`, for a plan's changes. Most of those run few statements or none, and changing the
    /// settings would be most of their cost. So there it is done only around each statement.
    pub fn applying_changes<T>(self: &Rc<Self>, work: impl FnOnce() -> T) -> T {
        if !self.storage().is_inert || self.frozen.is_some() || !self.plan.as_ref().is_ok_and(Plan::is_short) {
            return self.as_owner(|| session::with_settings(DELTA_SETTINGS, work));
        }
        let (this, is_quiet) = (self.clone(), !session::acts_as(self.owner));
        let around = move |statement: &mut dyn FnMut()| {
            session::with_safe_path(|| settings::with_kept(&this.definition, is_quiet, statement))
        };
        session::as_role_deferring(self.owner, Rc::new(around), work)
    }

    /// Called with an error that a recompute is about to make up for.
    pub fn warn_of_bug(&self, error: &Error) {
        // The clock can go back a little, and a row that was frozen is then not as the changes expect.
        if error.state != SqlState::DATA_CORRUPTED || !self.frozen.as_ref().is_some_and(|frozen| frozen.reads_clock) {
            warn_of_bug(error, &self.definition);
        }
    }

    /// Whether it reads the same tables, and calls the same functions as they were, whichever views it goes through.
    pub fn rests_on_same_objects(&self, other: &Self) -> bool {
        let others = |compiled: &Self| {
            Vec::from_iter(
                compiled
                    .objects
                    .clone()
                    .into_iter()
                    .filter(|(oid, version)| *version != 0 || !compiled.relations.contains(oid)),
            )
        };
        self.sources == other.sources
            && others(self) == others(other)
            && self.build.is_always_due == other.build.is_always_due
    }

    /// Whether the two plans are the same, operator for operator.
    pub fn means_the_same(&self, other: &Self) -> bool {
        let meaning = |compiled: &Self| compiled.plan.as_ref().ok().map(Plan::meaning);
        self.rests_on_same_objects(other) && meaning(self).is_some_and(|own| Some(own) == meaning(other))
    }

    pub fn blaming<T>(&self, work: impl FnOnce() -> T) -> T {
        blaming_as(self.definition.id, &self.name, Some(self.owner), work)
    }

    /// Whether its storage is in order, and the catalog has all that it rests on.
    pub fn is_recorded(&self) -> bool {
        self.is_recorded.get()
    }

    /// Only after `storage::prepare`, or `storage::find`.
    pub fn storage(&self) -> &Storage {
        self.storage.get().expect("the storage has been prepared")
    }

    /// Whether it is a distributed table, all of whose rows are on Citus's workers.
    pub fn is_in_shards(&self) -> bool {
        self.sharing.as_ref().is_some_and(Sharing::is_in_shards)
    }

    /// By the server's planner. Citus has no estimate, and may not be able to plan the query as it was written.
    pub fn estimated_rows(&self) -> f64 {
        if self.sharing.is_some() { 0.0 } else { view::estimate(self.definition.view) }
    }

    /// Fails if it is distributed, and Citus's workers cannot maintain its shards.
    pub fn check_distribution(&self) -> crate::error::Result<()> {
        self.sharing.as_ref().map_or(Ok(()), |sharing| sharing.check_fit(|| self.why_recomputed()))
    }

    /// Why the stream table cannot be IMMEDIATE.
    pub fn why_not_immediate(&self) -> Option<String> {
        match &self.plan {
            _ if self.sharing.is_some() => Some("it reads Citus's tables, whose writers commit on other nodes".into()),
            _ if self.parses_times => Some("it makes a time of text, which could say \"now\"".into()),
            Ok(_) | Err(Obstacle::NoRule(_)) => self.build.is_always_due.then(|| "it reads the clock".into()),
            Err(_) => self.why_recomputed(),
        }
    }

    /// Fails if DDL or a change of rights has made an IMMEDIATE table what creation would refuse.
    pub fn check_fit(&self) -> crate::error::Result<()> {
        self.check_distribution()?;
        let Some(why) = self.why_not_immediate().filter(|_| self.definition.is_immediate()) else { return Ok(()) };
        let message = format!("stream table {} can no longer be IMMEDIATE: {why}", self.definition.name());
        Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message).hint("Undo that, or use refresh mode AUTO."))
    }

    /// The construct that is computed afresh whenever its tables change.
    pub fn part_without_rule(&self) -> Option<String> {
        self.plan.as_ref().ok()?.stateful().find_map(|(description, _)| description.without_rule)
    }

    /// Why every refresh is a recompute.
    pub fn why_recomputed(&self) -> Option<String> {
        Some(match self.plan.as_ref().err()? {
            _ if self.definition.mode == Mode::Full => "its refresh mode is FULL".into(),
            _ if self.sharing.as_ref().is_some_and(|sharing| !sharing.pieces.is_empty()) => return None,
            Obstacle::Unseen(what) => format!("changes cannot be seen in {what}"),
            Obstacle::Clock(what) => format!("it reads {what} within a call"),
            Obstacle::Policy(what) => format!("{what} applies to its owner"),
            Obstacle::NoRule(what) => format!("there is no delta rule for {what}"),
        })
    }
}

fn plan(
    definition: &Definition,
    query: survey::Expanded,
    statistics: &FrozenStatistics,
    sharing: Option<&mut Sharing>,
) -> Result<Plan, Obstacle> {
    let key_of = |table| Build::find(Definition::of_result(table)?.id)?.key;
    // Every part is folded and printed here, even one that the query itself would never reach.
    let lowered = pg::subtransaction(|| session::with_settings(settings::PRINTING, || lower::lower(query, key_of)));
    let (mut tree, root, columns) = lowered.unwrap_or_else(|error| {
        if !error.state.may_be_avoidable() {
            error.raise();
        }
        warn_of_bug(&error, definition);
        Err(Obstacle::NoRule(format!("a part of it that fails by itself ({error})")))
    })?;
    let rows = match sharing {
        Some(sharing) => sharing.share_out(&mut tree, (root, columns)).map_err(Obstacle::NoRule)?,
        None => (root, columns),
    };
    let (prefix, switches) = (state_tables::prefix(definition.id), crate::settings::switches());
    let spread = |table: &_, attribute: &_| statistics.spread(table, attribute);
    let selectivity = |scan: &_, predicates: &_| statistics.selectivity(scan, predicates);
    let target = Target { prefix, holds_all_rows: definition.frozen_where.is_none() };
    Plan::new(tree, rows, target, switches, (&spread, &selectivity)).map_err(Obstacle::NoRule)
}

fn scans(plan: &Plan) -> (Sources, Scans) {
    let (mut sources, mut scans) = (Sources::new(), BTreeMap::new());
    for id in plan.context.tree.reachable(plan.context.root) {
        let Op::Scan(scan) = &plan.context.tree[id].op else { continue };
        let numbers: BTreeMap<_, _> = Relation::open(scan.table.oid, Lock::AccessShare)
            .attributes()
            .into_iter()
            .map(|column| (column.name, column.number))
            .collect();
        let fields: Vec<_> = scan
            .fields
            .iter()
            .map(|(column, name)| Field { attribute: numbers[name], type_oid: column.ty.oid })
            .collect();
        let source = (scan.table.oid, !scan.table.only);
        sources.entry(source).or_default().extend(fields.iter().map(|field| field.attribute));
        scans.insert(id, (source, fields));
    }
    (sources, scans)
}

fn fingerprint(signature: &[u8], plan: Option<&Plan>) -> i64 {
    digest(&[signature, &layout_of(plan)])
}

fn layout_of(plan: Option<&Plan>) -> Vec<u8> {
    let states =
        plan.iter().flat_map(|plan| plan.layouts().values().zip(plan.scans_of_states())).map(|(layout, scans)| {
            let types: Vec<_> = layout.types().iter().map(|ty| ty.column_type()).collect();
            let order = layout
                .order
                .iter()
                .flat_map(|order| &order.keys)
                .map(|key| (key.position, key.descending, key.nulls_first));
            (
                types,
                layout.extras.len(),
                layout.locator.positions(),
                order.collect::<Vec<_>>(),
                &layout.result_key,
                scans,
            )
        });
    postcard::to_stdvec(&(STATE_VERSION, pg::MAJOR_VERSION, plan.is_some(), states.collect::<Vec<_>>()))
        .expect("writing to memory succeeds")
}

fn digest(parts: &[&[u8]]) -> i64 {
    let (bytes, values) = (pg::builtins().bytes, Vec::from_iter(parts.iter().map(|part| (*part).into())));
    pg::KeyHasher::new(parts.iter().map(|_| &*bytes)).hash(&values)
}
