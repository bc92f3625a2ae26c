//! Creates and alters stream tables.

use super::arguments::Arguments;
use super::{owned, require_owner};
use crate::capture;
use crate::catalog::{self, Build, Definition, Frontier, Mode};
use crate::dvm::state::Churn;
use crate::dvm::types::Type;
use crate::error::{Error, OrRaise, SqlState};
use crate::frontend::survey::Obstacle;
use crate::lifecycle::compile::Compiled;
use crate::lifecycle::{protection, result_index, settings, storage};
use crate::names::{INTERNAL, identifier, joined, list};
use crate::pg::call::{Call, Output};
use crate::pg::lock::{self, Lock};
use crate::pg::query::{self, Analysed};
use crate::pg::{self, Oid, Relation, Snapshot, extension, relation, spi, transaction};
use crate::refresh;
use std::collections::BTreeSet;
use std::rc::Rc;

type Columns = Vec<(String, Rc<Type>)>;

const LOADED_FILLFACTOR: u8 = 82;

/// What creation does if the stream table is there already.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfExists {
    Fail,
    Keep,
    Replace,
}

pub fn create(call: &Call, if_exists: IfExists) -> Output {
    transaction::require_writable("create_stream_table()");
    catalog::check_version().or_raise();
    let (name, sql, initialize) =
        (call.required_text(0, "name"), call.required_text(1, "query"), call.boolean(4).unwrap_or(true));
    let options = Arguments {
        schedule: call.text(2).or(Some("manual".into())),
        mode: call.text(3),
        status: None,
        diamond_consistency: call.text(5),
    };
    let Some((schema, table)) = query::place_of_new(&name) else {
        Error::new(SqlState::FEATURE_NOT_SUPPORTED, "a stream table cannot be temporary")
            .hint("Name an ordinary schema.")
            .raise()
    };
    match (relation::find(&schema, &table).map(|oid| (oid, Definition::of_result(oid))), if_exists) {
        (None, _) => create_new((&schema, &table), sql, &options, initialize),
        (Some((_, Some(existing))), IfExists::Keep) => {
            pg::notice(Error::remark(format!("stream table {} already exists, skipping", existing.name())))
        }
        (Some((_, Some(existing))), IfExists::Replace) => {
            change(require_owner(existing), Some(sql), &options, initialize)
        }
        (Some((oid, _)), _) => {
            let error =
                Error::new(SqlState::DUPLICATE_TABLE, format!("relation {} already exists", relation::name(oid)));
            error.hint("Choose another name, or replace a stream table with create_or_replace_stream_table().").raise()
        }
    }
    Output::Nothing
}

fn create_new((schema, table): (&str, &str), sql: String, options: &Arguments, initialize: bool) {
    let mut definition = Definition {
        id: 0,
        result: 0,
        view: 0,
        query: sql.clone(),
        schedule: None,
        mode: Mode::Auto,
        is_suspended: false,
        is_atomic: true,
        settings: settings::of_session(),
    };
    options.apply(&mut definition);
    let name = format!("{}.{}", identifier(schema), identifier(table));
    query::analyse(&sql, |query| {
        let columns = list(
            checked_columns(&query).iter().map(|(name, ty)| format!("{} {}{}", identifier(name), ty.sql, ty.collate)),
        );
        catalog::quietly(|| {
            spi::execute(&format!("CREATE TABLE {name} ({columns}); ALTER TABLE {name} REPLICA IDENTITY FULL"))
        });
        definition.result = relation::find(schema, table).expect("the table was just made");
        definition.view = store_view(query, definition.result);
    });
    definition.id = Definition::next_id();
    definition.store();
    Frontier::require_recompute(definition.id, "it is being filled for the first time");
    let compiled = accept(&definition);
    let rows = || compiled.as_owner(|| pg::view::estimate(definition.view));
    let is_grouped = compiled.plan.as_ref().is_ok_and(|plan| plan.churn() == Churn::Groups);
    let fillfactor = if is_grouped { Churn::Groups } else { Churn::Scattered }.fillfactor(rows);
    let set = |percent| catalog::quietly(|| spi::execute(&format!("ALTER TABLE {name} SET (fillfactor = {percent})")));
    // The server prunes a page at each visit once it is over its fillfactor, so the fill stays below that.
    set(fillfactor.min(LOADED_FILLFACTOR));
    settle(&definition, initialize || definition.mode == Mode::Immediate);
    set(fillfactor);
}

fn checked_columns(query: &Analysed) -> Columns {
    let (columns, mut seen) = (query.columns(), BTreeSet::new());
    if let Some((name, _)) = columns.iter().find(|(name, _)| !seen.insert(name.clone())) {
        let error =
            Error::new(SqlState::DUPLICATE_COLUMN, format!("the query has more than one column named \"{name}\""));
        error.hint("Give each column a name of its own with AS.").raise();
    }
    columns
}

fn store_view(query: Analysed, result: Oid) -> Oid {
    let name = query::unused_name(INTERNAL, &relation::names(result).unwrap_or_default().1, "query");
    let view = catalog::maintain(|| query.store(INTERNAL, &name));
    protection::revoke_all(view);
    extension::tie(view, result);
    view
}

/// Drops the definition's view, and returns one of the query.
pub fn replace_view(definition: &Definition, query: Analysed) -> Oid {
    let view = store_view(query, definition.result);
    capture::cleanup::discard(definition.view);
    extension::untie(definition.view);
    catalog::maintain(|| spi::execute(&format!("DROP VIEW {}", relation::name(definition.view))));
    view
}

/// Refuses a query that the mode cannot take, and says what a refresh will cost.
fn accept(definition: &Definition) -> Rc<Compiled> {
    refresh::with_upstream([definition.id], Lock::AccessShare, |_| true);
    let (compiled, name, mode) = (Compiled::get(definition.id, Lock::RowExclusive), definition.name(), definition.mode);
    let refuse = |why: Option<String>, hint: &str| {
        if let Some(why) = why {
            Error::new(
                SqlState::FEATURE_NOT_SUPPORTED,
                format!("stream table {name} cannot be {}: {why}", mode.name()),
            )
            .hint(hint)
            .raise();
        }
    };
    if let (Some(source), Mode::Differential | Mode::Immediate) = (compiled.uncapturable, mode) {
        let error = Error::new(
            SqlState::INSUFFICIENT_PRIVILEGE,
            format!("permission denied to capture changes of {}", relation::name(source)),
        );
        error.hint("The stream table's owner needs the TRIGGER privilege on it.").raise();
    }
    match (&compiled.plan, mode) {
        (_, Mode::Immediate) => refuse(compiled.why_not_immediate(), "Use refresh mode AUTO, with a schedule."),
        (Err(Obstacle::Unseen(_)), Mode::Differential) => {
            refuse(compiled.why_recomputed(), "Use refresh mode AUTO, which recomputes such a query.")
        }
        (Err(Obstacle::Clock(_)), Mode::Differential) => {
            refuse(
                compiled.why_recomputed(),
                "Give the function that argument, as in \"f(x, now())\", or use refresh mode AUTO.",
            );
        }
        _ => {}
    }
    if mode != Mode::Full {
        advise(&compiled, &name);
    }
    for source in compiled.relations.iter().filter(|oid| Relation::open(**oid, Lock::AccessShare).has_policies()) {
        let message = format!(
            "the row-level security policies of {} do not apply to the readers of stream table {name}",
            relation::name(*source)
        );
        pg::notice(
            Error::remark(message).hint("It holds the rows that its owner may see. Give it policies of its own."),
        );
    }
    // Its owner has now chosen to have it refreshed under whichever policies there are.
    if let Some(built) = Build::find(definition.id) {
        Build { under_policy: compiled.build.under_policy, ..built }.store(definition.id);
    }
    compiled
}

fn advise(compiled: &Compiled, name: &str) {
    if let Some(why) = compiled.why_recomputed() {
        pg::notice(Error::remark(format!("stream table {name} will always be recomputed: {why}")));
    }
    if let Some(what) = compiled.part_without_rule() {
        pg::notice(Error::remark(format!(
            "stream table {name} has {what}, which will be recomputed whenever its tables change"
        )));
    }
    let cliffs = compiled.plan.iter().flat_map(|plan| plan.cliffs()).map(|(_, cliff)| cliff);
    for cliff in BTreeSet::from_iter(cliffs) {
        let notice = Error::remark(format!("refreshes of {name} will {}", cliff.effect));
        pg::notice(cliff.remedy.into_iter().fold(notice, Error::hint));
    }
}

/// Sets up capture and state, and fills the table if asked to.
fn settle(definition: &Definition, fill: bool) {
    capture::note_catalog_change();
    if definition.schedule.as_ref().is_some_and(|schedule| schedule != "manual") && !crate::settings::is_preloaded() {
        let warning = Error::new(
            SqlState::WARNING,
            format!("the schedule of {} will not run, since pg_trickle is not preloaded", definition.name()),
        );
        pg::warning(warning.hint("Add pg_trickle to shared_preload_libraries and restart, or refresh it by hand."));
    }
    if fill {
        return refresh::by_hand(definition.id, |_, _| ());
    }
    Definition::lock(definition.id);
    storage::prepare(&Compiled::get(definition.id, Lock::RowExclusive));
}

pub fn alter(call: &Call) -> Output {
    transaction::require_writable("alter_stream_table()");
    let options = Arguments {
        schedule: call.text(2),
        mode: call.text(3),
        status: call.text(4),
        diamond_consistency: call.text(5),
    };
    change(owned(call), call.text(1), &options, true);
    Output::Nothing
}

/// Takes no lock if nothing changes, as in most runs of a deployment.
fn change(found: Definition, sql: Option<String>, options: &Arguments, fill: bool) {
    catalog::check_version().or_raise();
    let new_query = sql.as_ref().filter(|sql| !has_query(&found, sql));
    let (mut definition, was_immediate) = (found.clone(), found.is_immediate());
    options.apply(&mut definition);
    definition.query = sql.clone().unwrap_or(definition.query);
    if new_query.is_none() && definition == found {
        return;
    }
    // Writers must learn at once whether it is theirs to maintain, and how.
    let concerns_writers = definition.is_immediate() != was_immediate || was_immediate && new_query.is_some();
    let readers = if concerns_writers { catalog::Reader::of(found.id, &Snapshot::latest()) } else { Vec::new() };
    let own_lock = (found.result, if new_query.is_some() { Lock::AccessExclusive } else { Lock::RowExclusive });
    lock::relations(
        &readers.iter().map(|reader| (reader.relation, Lock::ShareRowExclusive)).chain([own_lock]).collect::<Vec<_>>(),
    );
    readers.iter().for_each(|reader| relation::invalidate(reader.relation));
    Definition::lock(found.id);
    let latest = require_owner(Definition::get(found.id));
    if latest != found {
        return change(latest, sql, options, fill);
    }
    if let Some(sql) = new_query {
        query::analyse(sql, |query| replace_query(&mut definition, query));
    }
    definition.store();
    capture::note_catalog_change();
    if new_query.is_some() || definition.mode != found.mode || definition.is_immediate() && !was_immediate {
        accept(&definition);
        settle(&definition, new_query.is_some() && fill || definition.is_immediate());
    }
}

/// Whether the text means, in this session, the query that the stream table already has.
fn has_query(definition: &Definition, sql: &str) -> bool {
    let is_same = |query: Analysed| {
        checked_columns(&query);
        let view = catalog::maintain(|| query.store(INTERNAL, &format!("candidate_{}", transaction::xid())));
        let same = format!("SELECT pg_get_viewdef({view}::oid) = pg_get_viewdef({}::oid)", definition.view);
        spi::select(&same)[0][0] == true.into()
    };
    definition.settings == settings::of_session()
        && transaction::rolled_back(|| query::analyse(sql, is_same)).or_raise()
}

fn replace_query(definition: &mut Definition, query: Analysed) {
    let columns = checked_columns(&query);
    (definition.view, definition.settings) = (replace_view(definition, query), settings::of_session());
    if let Some(built) = Build::find(definition.id) {
        Build { spreads: Default::default(), ..built }.store(definition.id);
    }
    result_index::drop_all(definition);
    replace_columns(definition, &columns);
    Frontier::require_recompute(definition.id, "its query was replaced");
}

/// Keeps the columns, with their indexes and grants, as far as their names still agree.
fn replace_columns(definition: &Definition, columns: &Columns) {
    let old = Relation::open(definition.result, Lock::AccessExclusive).attributes();
    let kept = old.iter().zip(columns).take_while(|(old, (name, _))| old.name == *name).count();
    let retyped = old.iter().zip(columns).take(kept).filter(|(old, (_, ty))| old.ty() != *ty);
    let actions =
        retyped.map(|(_, (name, ty))| format!("ALTER {} TYPE {}{} USING NULL", identifier(name), ty.sql, ty.collate));
    let actions = actions.chain(old[kept..].iter().map(|old| format!("DROP {}", identifier(&old.name))));
    let actions: Vec<_> = actions
        .chain(columns[kept..].iter().map(|(name, ty)| format!("ADD {} {}{}", identifier(name), ty.sql, ty.collate)))
        .collect();
    if !actions.is_empty() {
        storage::empty(definition, Lock::AccessExclusive);
        catalog::quietly(|| spi::execute(&format!("ALTER TABLE {} {}", definition.name(), joined(actions, ", "))));
    }
}
