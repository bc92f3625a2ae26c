//! Creates, alters and drops stream tables.

use super::arguments::Options;
use super::{owned, require_owner};
use crate::capture;
use crate::catalog::{self, Definition, Frontier, Mode};
use crate::dvm::expr::Type;
use crate::dvm::plan::StageKind;
use crate::dvm::sql::{INTERNAL, identifier, joined, list};
use crate::error::{Error, OrRaise, SqlState};
use crate::pg::call::{Call, Output};
use crate::pg::lock::{self, Lock};
use crate::pg::query::{self, Analysed};
use crate::pg::survey::Obstacle;
use crate::pg::{self, Oid, Relation, Snapshot, relation, session, spi, transaction};
use crate::refresh::compile::{Compiled, KEPT_SETTINGS};
use crate::refresh::{self, immediate, result, storage};
use std::collections::BTreeSet;
use std::rc::Rc;

type Columns = Vec<(String, Rc<Type>)>;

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
    let options = Options {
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

fn create_new((schema, table): (&str, &str), sql: String, options: &Options, initialize: bool) {
    let mut definition = Definition {
        id: 0,
        result: 0,
        view: 0,
        query: sql.clone(),
        schedule: None,
        mode: Mode::Auto,
        is_suspended: false,
        is_atomic: true,
        settings: current_settings(),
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
    let compiled = accept(&definition, true);
    // Room on each page lets a changed row stay on it, and out of the indexes.
    let is_grouped = compiled
        .plan
        .as_ref()
        .is_ok_and(|plan| plan.stages.values().last().is_some_and(|stage| stage.kind == StageKind::Accumulate));
    catalog::quietly(|| {
        spi::execute(&format!("ALTER TABLE {name} SET (fillfactor = {})", if is_grouped { 45 } else { 85 }))
    });
    settle(&definition, initialize || definition.mode == Mode::Immediate);
}

fn current_settings() -> std::collections::BTreeMap<String, String> {
    KEPT_SETTINGS.iter().map(|name| (name.to_string(), session::setting(name))).collect()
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

/// The name shows in the server's messages about DDL that the query stands in the way of.
pub fn view_name(result: Oid) -> String {
    query::unused_name(INTERNAL, &relation::names(result).unwrap_or_default().1, "query")
}

fn store_view(query: Analysed, result: Oid) -> Oid {
    let view = catalog::maintain(|| query.store(INTERNAL, &view_name(result)));
    storage::share(view, relation::owner(result));
    view
}

/// Refuses a query that the mode cannot take. For a new query, says what a refresh will cost.
fn accept(definition: &Definition, is_new: bool) -> Rc<Compiled> {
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
        (_, Mode::Immediate) => refuse(immediate::obstacle(&compiled), "Use refresh mode AUTO, with a schedule."),
        (Err(Obstacle::Unseen(_)), Mode::Differential) => {
            refuse(compiled.why_recomputed(), "Use refresh mode AUTO, which recomputes such a query.")
        }
        (Err(Obstacle::Clock(_)), Mode::Differential) => {
            refuse(
                compiled.why_recomputed(),
                "Compare a column with the clock in WHERE, as in \"at > now() - interval '1 day'\", or use refresh mode AUTO.",
            );
        }
        _ => {}
    }
    if is_new && mode != Mode::Full {
        advise(&compiled, &name);
    }
    compiled
}

fn advise(compiled: &Compiled, name: &str) {
    if let Some(why) = compiled.why_recomputed() {
        pg::notice(Error::remark(format!("stream table {name} will always be recomputed: {why}")));
    }
    if let Some(what) = compiled.stage_without_rule() {
        pg::notice(Error::remark(format!(
            "stream table {name} has {what}, which will be recomputed whenever its tables change"
        )));
    }
    let missing: BTreeSet<_> = compiled
        .plan
        .iter()
        .flat_map(|plan| plan.probes().into_iter().filter_map(|probe| plan.missing_index(&probe)))
        .collect();
    for index in missing {
        pg::notice(Error::remark(format!("refreshes of {name} will scan a source, unless you run: {index}")));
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
    let options =
        Options { schedule: call.text(2), mode: call.text(3), status: call.text(4), diamond_consistency: call.text(5) };
    change(owned(call), call.text(1), &options, true);
    Output::Nothing
}

fn change(found: Definition, sql: Option<String>, options: &Options, fill: bool) {
    catalog::check_version().or_raise();
    let (mut planned, was_immediate) = (found.clone(), found.is_immediate());
    options.apply_state(&mut planned);
    // Writers must learn at once whether it is theirs to maintain, and how.
    let concerns_writers = planned.is_immediate() != was_immediate || was_immediate && sql.is_some();
    let readers = if concerns_writers { catalog::Reader::of(found.id, &Snapshot::latest()) } else { Vec::new() };
    let own = (found.result, if sql.is_some() { Lock::AccessExclusive } else { Lock::RowExclusive });
    lock::relations(
        &readers.iter().map(|reader| (reader.relation, Lock::ShareRowExclusive)).chain([own]).collect::<Vec<_>>(),
    );
    readers.iter().for_each(|reader| relation::invalidate(reader.relation));
    Definition::lock(found.id);
    let before = require_owner(Definition::get(found.id));
    if (before.mode, before.is_suspended) != (found.mode, found.is_suspended) {
        return change(before, sql, options, fill);
    }
    let mut definition = before.clone();
    options.apply(&mut definition);
    let has_new_query =
        sql.is_some_and(|sql| query::analyse(&sql, |query| replace_query(&mut definition, query, &sql)));
    definition.store();
    capture::note_catalog_change();
    if has_new_query || definition.mode != before.mode || definition.is_immediate() && !was_immediate {
        accept(&definition, true);
        settle(&definition, has_new_query && fill || definition.is_immediate());
    }
}

/// Returns `false` if the query is the one that the stream table already has.
fn replace_query(definition: &mut Definition, query: Analysed, sql: &str) -> bool {
    let columns = checked_columns(&query);
    let old_view = std::mem::replace(&mut definition.view, store_view(query, definition.result));
    let same = format!("SELECT pg_get_viewdef({old_view}::oid) = pg_get_viewdef({}::oid)", definition.view);
    let is_same = session::with_safe_path(|| spi::select(&same))[0][0] == true.into()
        && definition.settings == current_settings();
    let unused = if is_same { std::mem::replace(&mut definition.view, old_view) } else { old_view };
    capture::cleanup::discard(unused);
    catalog::maintain(|| spi::execute(&format!("DROP VIEW {}", relation::name(unused))));
    definition.query = sql.into();
    if !is_same {
        definition.settings = current_settings();
        relation::tie(definition.view, definition.result);
        storage::drop_indexes(definition);
        replace_columns(definition, &columns);
        Frontier::require_recompute(definition.id, "its query was replaced");
    }
    !is_same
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
        result::empty(definition);
        catalog::quietly(|| spi::execute(&format!("ALTER TABLE {} {}", definition.name(), joined(actions, ", "))));
    }
}

pub fn drop(call: &Call) -> Output {
    let (definition, cascade) = (owned(call), call.boolean(1).unwrap_or(false));
    spi::execute(&format!("DROP TABLE {} {}", definition.name(), if cascade { "CASCADE" } else { "RESTRICT" }));
    if Definition::find(definition.id).is_some() {
        // Event triggers are off.
        super::ddl::forget(&definition);
    }
    Output::Nothing
}
