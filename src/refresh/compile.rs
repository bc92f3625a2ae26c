//! Compiles a definition into a plan. Each backend keeps the plan until something that it was made
//! from changes: the definition, a table, its statistics, a function, or anyone's rights.

use super::engine::Statements;
use super::storage::{self, Storage};
use crate::batch::codec::Field;
use crate::capture::triggers::Sources;
use crate::catalog::{self, Build, Definition, Mode};
use crate::dvm::expr::Type;
use crate::dvm::plan::{Locator, Plan};
use crate::dvm::tree::{Afresh, NodeId, Op};
use crate::error::{Error, OrRaise, SqlState};
use crate::pg::lock::{self, Lock};
use crate::pg::survey::{self, Obstacle, Survey};
use crate::pg::{self, Local, Oid, Relation, hooks, lower, relation, session, spi};
use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

/// Of state tables and of what is stored in them. A change makes every stream table recompute.
const STATE_VERSION: u32 = 1;

/// The creator's values of these are kept, and a refresh runs under them.
pub const KEPT_SETTINGS: [&str; 11] = [
    "TimeZone",
    "DateStyle",
    "IntervalStyle",
    "extra_float_digits",
    "bytea_output",
    "xmlbinary",
    "lc_monetary",
    "lc_numeric",
    "lc_time",
    "timezone_abbreviations",
    "default_text_search_config",
];

/// The SQL that we print means what it should under these.
const FIXED_SETTINGS: [(&str, &str); 7] = [
    ("standard_conforming_strings", "on"),
    ("array_nulls", "on"),
    ("transform_null_equals", "off"),
    ("quote_all_identifiers", "off"),
    ("xmloption", "content"),
    ("row_security", "on"),
    ("jit", "off"),
];

/// Constants that are printed under these are read back exactly under any.
const PRINT_SETTINGS: [(&str, &str); 3] =
    [("DateStyle", "ISO"), ("IntervalStyle", "iso_8601"), ("extra_float_digits", "3")];

pub struct Compiled {
    pub definition: Definition,
    pub owner: Oid,
    /// Without one, every refresh is a recompute.
    pub plan: Result<Plan, Obstacle>,
    /// Of the stream table's columns.
    pub types: Vec<Rc<Type>>,
    pub locator: Locator,
    pub sources: Sources,
    /// The source's attributes that each scan reads.
    pub scans: BTreeMap<NodeId, Vec<Field>>,
    /// A source that may not be captured, since no one involved has TRIGGER on it.
    pub uncapturable: Option<Oid>,
    /// Every relation that is read.
    pub relations: BTreeSet<Oid>,
    /// Those, the stream table, and the functions and types that users have defined.
    pub objects: BTreeSet<Oid>,
    /// How a change is reported of each user-defined type that the generated SQL may name.
    type_keys: BTreeSet<Oid>,
    /// The stream tables that it reads.
    pub upstream: Vec<i64>,
    pub build: Build,
    pub is_parallel_safe: bool,
    pub statements: Statements,
    pub(super) storage: OnceCell<Storage>,
}

static CACHE: Local<BTreeMap<i64, Rc<Compiled>>> = Local::new(BTreeMap::new());

fn cached(id: i64) -> Option<Rc<Compiled>> {
    CACHE.with(|cache| {
        match hooks::PLANS.take() {
            Some(changed) if changed.is_empty() => {}
            Some(changed) => cache.retain(|_, compiled| {
                !changed
                    .iter()
                    .any(|relation| compiled.objects.contains(relation) || compiled.type_keys.contains(relation))
            }),
            None => cache.clear(),
        }
        cache.get(&id).cloned()
    })
}

/// Runs `work` as the stream table's owner, under its creator's settings.
pub fn as_owner<T>(definition: &Definition, owner: Oid, work: impl FnOnce() -> T) -> T {
    let kept = definition.settings.iter().filter(|(name, _)| KEPT_SETTINGS.contains(&name.as_str()));
    session::as_role(owner, || {
        session::with_settings(kept.map(|(name, value)| (&**name, &**value)).chain(FIXED_SETTINGS), work)
    })
}

/// Fails unless the table has the view's columns, as it does unless someone has altered it.
pub fn check_columns(definition: &Definition) -> Vec<Rc<Type>> {
    let [stored, wanted] = [definition.result, definition.view]
        .map(|oid| Relation::open(oid, Lock::AccessShare).attributes().iter().map(|own| own.ty()).collect::<Vec<_>>());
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

    /// Like `get`, for a caller that has called it before in this transaction.
    pub fn current(id: i64, lock: Lock) -> Rc<Self> {
        cached(id).unwrap_or_else(|| {
            lock::relation(Definition::get(id).result, lock);
            let compiled = Rc::new(pg::with_scratch_memory(|| Self::new(Definition::get(id))));
            CACHE.with(|cache| cache.insert(id, compiled.clone()));
            compiled
        })
    }

    /// Whether nothing that it was made from is known to have changed.
    pub fn is_valid(self: &Rc<Self>) -> bool {
        cached(self.definition.id).is_some_and(|known| Rc::ptr_eq(&known, self))
    }

    fn new(definition: Definition) -> Self {
        catalog::check_version().or_raise();
        let owner = Relation::open(definition.result, Lock::AccessShare).owner();
        if !relation::allows(definition.view, owner, relation::Privilege::Select) {
            storage::share(definition.view, Some(owner));
        }
        as_owner(&definition.clone(), owner, || {
            survey::survey(definition.view, owner, |mut survey, query| {
                // Refreshes read the log and state, which bypass rights, so have the server check them.
                spi::check_rights(&format!("SELECT * FROM {}", relation::name(definition.view)));
                let uncapturable =
                    survey.sources.iter().find(|(_, source)| !source.may_capture).map(|((oid, _), _)| *oid);
                if let (Some(oid), Mode::Auto | Mode::Full) = (uncapturable, definition.mode) {
                    survey.obstacles.insert(Obstacle::Unseen(format!(
                        "{}, on which the owner has no TRIGGER privilege",
                        relation::name(oid)
                    )));
                    survey.sources.retain(|_, source| source.may_capture);
                }
                let lowered = survey
                    .obstacles
                    .first()
                    .cloned()
                    .map_or_else(|| session::with_settings(PRINT_SETTINGS, || lower::lower(query)), Err);
                let plan = lowered.and_then(|(tree, root, columns)| {
                    Plan::new(tree, root, columns, &storage::prefix(definition.id)).map_err(Obstacle::NoRule)
                });
                Self::assemble(definition, owner, plan, survey, uncapturable)
            })
        })
    }

    fn assemble(
        definition: Definition,
        owner: Oid,
        mut plan: Result<Plan, Obstacle>,
        survey: Survey,
        uncapturable: Option<Oid>,
    ) -> Self {
        let types = check_columns(&definition);
        let locator = plan.as_ref().map_or_else(|_| Locator::hash(0..types.len()), |plan| plan.locator.clone());
        if definition.mode == Mode::Full && plan.is_ok() {
            plan = Err(Obstacle::NoRule("refresh mode FULL".into()));
        }
        let (sources, scans) = match &plan {
            Ok(plan) => scans(plan),
            Err(_) => {
                (survey.sources.iter().map(|(id, source)| (*id, source.attributes.clone())).collect(), BTreeMap::new())
            }
        };
        let is_unlogged = |oid: &Oid| Relation::open(*oid, Lock::AccessShare).is_unlogged();
        let build = Build {
            fingerprint: fingerprint(&survey.signature, plan.as_ref().ok()),
            restless: survey.reads_clock
                || survey.obstacles.iter().any(|obstacle| !matches!(obstacle, Obstacle::NoRule(_))),
            unlogged: survey.relations.iter().chain([&definition.result]).any(is_unlogged),
            window_strategy: plan.as_ref().map_or("[]".into(), |plan| plan.window_strategy().to_string()),
        };
        Self {
            owner,
            plan,
            types,
            locator,
            sources,
            scans,
            uncapturable,
            type_keys: survey.objects.iter().copied().map(hooks::type_key).collect(),
            objects: survey.relations.iter().chain(&survey.objects).chain([&definition.result]).copied().collect(),
            upstream: survey.relations.iter().filter_map(|oid| Some(Definition::of_result(*oid)?.id)).collect(),
            relations: survey.relations,
            build,
            is_parallel_safe: survey.is_parallel_safe,
            statements: Statements::default(),
            storage: OnceCell::new(),
            definition,
        }
    }

    pub fn as_owner<T>(&self, work: impl FnOnce() -> T) -> T {
        as_owner(&self.definition, self.owner, work)
    }

    /// Only after `storage::prepare`.
    pub(super) fn storage(&self) -> &Storage {
        self.storage.get().expect("the storage has been prepared")
    }

    /// The construct of a stage that is run afresh whenever its inputs change.
    pub fn stage_without_rule(&self) -> Option<&str> {
        let plan = self.plan.as_ref().ok()?;
        plan.stages.keys().find_map(|id| {
            if let Op::Opaque { why: Afresh::NoRule(what), .. } = &plan.tree[*id].op {
                Some(what.as_str())
            } else {
                None
            }
        })
    }

    /// Why every refresh is a recompute.
    pub fn why_recomputed(&self) -> Option<String> {
        Some(match self.plan.as_ref().err()? {
            _ if self.definition.mode == Mode::Full => "its refresh mode is FULL".into(),
            Obstacle::Unseen(what) => format!("changes cannot be seen in {what}"),
            Obstacle::Clock(what) => format!("it reads {what} other than as the bound of a filter"),
            Obstacle::Policy(what) => format!("{what} applies to its owner"),
            Obstacle::NoRule(what) => format!("there is no delta rule for {what}"),
        })
    }
}

fn scans(plan: &Plan) -> (Sources, BTreeMap<NodeId, Vec<Field>>) {
    let (mut sources, mut scans) = (Sources::new(), BTreeMap::new());
    for id in plan.tree.reachable(plan.root) {
        let Op::Scan(scan) = &plan.tree[id].op else { continue };
        let numbers: BTreeMap<_, _> = Relation::open(scan.table.oid, Lock::AccessShare)
            .attributes()
            .into_iter()
            .map(|own| (own.name, own.number))
            .collect();
        let fields: Vec<_> = scan
            .fields
            .iter()
            .map(|(column, name)| Field { attribute: numbers[name], type_oid: column.ty.oid })
            .collect();
        sources
            .entry((scan.table.oid, !scan.table.only))
            .or_default()
            .extend(fields.iter().map(|field| field.attribute));
        scans.insert(id, fields);
    }
    (sources, scans)
}

fn fingerprint(signature: &[u8], plan: Option<&Plan>) -> i64 {
    let stages = plan.iter().flat_map(|plan| plan.stages.values()).map(|stage| {
        let types: Vec<_> = stage.columns.iter().map(|column| super::engine::column_type(&column.ty)).collect();
        (stage.kind as u8, types, stage.locator.positions())
    });
    let layout = postcard::to_stdvec(&(STATE_VERSION, pg::MAJOR_VERSION, plan.is_some(), stages.collect::<Vec<_>>()))
        .expect("writing to memory succeeds");
    let bytes = pg::builtins().bytes;
    pg::KeyHasher::new([&*bytes, &*bytes]).hash(&[signature.into(), layout.into()])
}
