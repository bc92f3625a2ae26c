//! Follows DDL. Most of it only makes a stream table check its definition at its next refresh.

use super::{compile, frozen_rows, late_binding, partitions, redefine, restore, storage};
use crate::capture::{self, triggers};
use crate::catalog::{self, Build, Definition, Frontier, Reader};
use crate::error::{Error, SqlState};
use crate::frontend::frozen::Frozen;
use crate::pg::lock::Lock;
use crate::pg::{Local, Oid, Relation, Snapshot, extension, relation, session, spi, text_search};
use std::collections::{BTreeMap, BTreeSet};

/// What a command made or altered. A trigger or a policy stands for its table, and a cast for its type.
const ALTERED: &str = "
    WITH altered AS (SELECT objid FROM pg_event_trigger_ddl_commands() WHERE objid IS NOT NULL AND command_tag <> 'COMMENT')
    SELECT objid FROM altered
    UNION SELECT tgrelid FROM altered JOIN pg_trigger t ON t.oid = objid
    UNION SELECT polrelid FROM altered JOIN pg_policy p ON p.oid = objid
    UNION SELECT castsource FROM altered JOIN pg_cast c ON c.oid = objid";

/// Has a row if the command has only made empty tables.
const ONLY_NEW_TABLES: &str = "
    SELECT FROM pg_event_trigger_ddl_commands() HAVING bool_or(command_tag = 'CREATE TABLE')
    AND bool_and(command_tag IN ('CREATE TABLE', 'CREATE INDEX', 'CREATE SEQUENCE', 'ALTER SEQUENCE'))";

const DROPPED: &str = "SELECT objid FROM pg_event_trigger_dropped_objects() WHERE objsubid = 0 AND NOT is_temporary";

/// The tables that have lost a trigger or a policy.
const STRIPPED: &str = "
    SELECT c.oid FROM pg_event_trigger_dropped_objects() d JOIN pg_namespace n ON nspname = address_names[1]
    JOIN pg_class c ON relnamespace = n.oid AND relname = address_names[2] WHERE object_type IN ('trigger', 'policy')";

/// The reasons for which the server rewrites a table.
const NEW_PERSISTENCE: i64 = 1;
const NEW_VALUES: i64 = 4;

/// The text search configurations that definitions name, as they were when the command began.
static CONFIGURATIONS: Local<BTreeMap<String, Oid>> = Local::new(BTreeMap::new());

/// The body of the event triggers.
pub fn follow(event: Option<&str>) {
    if catalog::is_maintaining() || extension::is_being_installed() {
        return;
    }
    match event {
        Some("ddl_command_end") => after_command(),
        _ if !catalog::exists() || !Definition::any() => {}
        Some("ddl_command_start") => note_configurations(),
        Some("sql_drop") => after_drop(),
        Some("table_rewrite") => before_rewrite(),
        _ => {}
    }
}

fn after_command() {
    if !catalog::exists() {
        Error::new(SqlState::DEPENDENT_OBJECTS, "cannot rename or move the catalog of pg_trickle").raise();
    }
    let altered = spi::oids(ALTERED);
    // The library may not have been loaded in time to see the statement itself.
    altered.iter().copied().for_each(restore::adopt);
    if !Definition::any() {
        return;
    }
    // `pg_restore --disable-triggers` loads rows without a word, and then enables the triggers.
    if altered.contains(&catalog::table_of_definitions()) {
        restore::adopt_rows();
    }
    follow_configurations();
    altered.iter().filter_map(|oid| Definition::of_result(*oid)).for_each(|definition| follow_result(&definition));
    late_binding::after_command(&altered);
    let tables = || altered.iter().copied().filter(|oid| relation::exists(*oid));
    let (above, below) =
        (tables().flat_map(relation::ancestors), BTreeSet::from_iter(tables().flat_map(relation::glimpse_family)));
    // A new table changes no other, and IMMEDIATE tables have nothing to do about an empty one.
    if !spi::select(ONLY_NEW_TABLES).is_empty() {
        return notify(&Vec::from_iter(above), &below, capture::mark_for_later);
    }
    // Any other command on a table can change its whole family. A detached one is in that no more.
    let objects = Vec::from_iter(above.chain(below.iter().copied()).chain(altered.iter().copied()));
    let roots =
        tables().flat_map(|table| Reader::of_relation(table, &Snapshot::latest())).filter(|reader| reader.source.1);
    let members =
        BTreeSet::from_iter(roots.map(|root| root.id)).into_iter().flat_map(|id| Reader::of(id, &Snapshot::latest()));
    let known =
        BTreeSet::from_iter(members.filter(|reader| altered.contains(&reader.source.0)).map(|reader| reader.relation));
    let is_whole = tables().all(|table| relation::ancestors(table).is_empty()) && !known.is_empty();
    let candidates = if is_whole { &(&below ^ &known) | &tables().collect() } else { &below | &known };
    notify(&objects, &candidates, capture::mark);
}

fn after_drop() {
    let (dropped, stripped) = (spi::oids(DROPPED), spi::oids(STRIPPED));
    let gone = Definition::of_any(&dropped);
    let named = if gone.is_empty() { Vec::new() } else { spi::oids(&format!("{DROPPED} AND original")) };
    for definition in gone {
        // Only a restore drops the view by name, and it will go on to drop the table.
        if named.contains(&definition.view) {
            storage::remove(&definition)
        } else {
            super::dropping::forget(&definition)
        }
    }
    let candidates =
        dropped.iter().copied().filter(|oid| !Reader::of_relation(*oid, &Snapshot::latest()).is_empty()).collect();
    notify(&[dropped, stripped].concat(), &candidates, capture::mark);
}

/// A rewrite fires no trigger.
fn before_rewrite() {
    let row = &spi::select("SELECT pg_event_trigger_table_rewrite_oid(), pg_event_trigger_table_rewrite_reason()")[0];
    let (table, reasons) = (row[0].word().unwrap_or(0) as Oid, row[1].word().unwrap_or(0));
    let mark =
        |id, reason: &str| Definition::find(id).iter().for_each(|definition| capture::mark(definition, Some(reason)));
    if reasons & NEW_PERSISTENCE != 0 {
        let readers = Reader::of_relation(table, &Snapshot::latest()).into_iter().map(|reader| reader.id);
        let ids: BTreeSet<_> = readers.chain(catalog::dependents(table)).collect();
        ids.into_iter().filter(|id| Frontier::has_crashed(*id)).for_each(|id| mark(id, storage::EMPTIED));
    }
    if reasons & NEW_VALUES == 0 {
        return;
    }
    if let Some(definition) = Definition::of_result(table) {
        compile::refuse_new_columns(&definition);
    }
    // The server refuses to convert a column that a query names, but not one that is part of a whole row.
    for reader in Reader::of_relation(table, &Snapshot::latest()) {
        let columns = Relation::open(reader.source.0, Lock::AccessShare).attributes();
        let is_read = |number| reader.attributes.iter().any(|[read, _]| *read == number);
        if columns.iter().all(|column| column.is_virtual || is_read(column.number)) {
            mark(reader.id, &format!("a column of {} was rewritten", relation::name(table)));
        }
    }
}

/// Marks the stream tables that rest on the objects. The `candidates` may have joined or left their sources.
pub fn notify(objects: &[Oid], candidates: &BTreeSet<Oid>, mark: fn(&Definition, Option<&str>)) {
    let readers = |object: &Oid| Reader::of_relation(*object, &Snapshot::latest()).into_iter().map(|reader| reader.id);
    let ids: BTreeSet<_> =
        objects.iter().flat_map(|object| catalog::dependents(*object).into_iter().chain(readers(object))).collect();
    for definition in ids.into_iter().filter_map(Definition::find) {
        let reason = triggers::follow_families(definition.id, candidates, partitions::arrive);
        relation::invalidate(definition.result);
        if reason.is_some() { capture::mark(&definition, reason.as_deref()) } else { mark(&definition, None) }
    }
}

/// Refuses what would break a stream table.
fn follow_result(definition: &Definition) {
    // A restore makes the table's parts one by one.
    if Build::find(definition.id).is_none() {
        return;
    }
    session::with_safe_path(|| compile::check_columns(definition));
    let table = definition.result;
    if let Some(condition) = &definition.frozen_where {
        redefine::as_its_owner(definition, || Frozen::parse(table, condition));
        frozen_rows::check_logged(definition);
    }
    if !spi::oids(&format!("SELECT inhrelid FROM pg_inherits WHERE {table} IN (inhrelid, inhparent)")).is_empty() {
        let message = format!("stream table {} cannot be a partition, a parent or a child", definition.name());
        Error::new(SqlState::WRONG_OBJECT_TYPE, message).hint("Use a view with UNION ALL.").raise();
    }
    let triggers = Relation::open(table, Lock::AccessShare).triggers();
    if triggers.iter().any(|trigger| trigger.name == triggers::GUARD && trigger.is_disabled)
        && restore::may_load(definition)
    {
        restore::begin_load(definition);
    }
}

fn note_configurations() {
    let names =
        Definition::all().into_iter().filter_map(|mut definition| definition.settings.remove(text_search::SETTING));
    let names: BTreeSet<_> = names.collect();
    let found = names.into_iter().filter_map(|name| text_search::find(&name).map(|oid| (name, oid))).collect();
    CONFIGURATIONS.with(|known| *known = found);
}

/// Gives definitions the new names of their creators' default configurations.
fn follow_configurations() {
    for (old, oid) in CONFIGURATIONS.with(std::mem::take) {
        let Some(new) = text_search::name(oid).filter(|_| text_search::find(&old).is_none()) else { continue };
        for found in
            Definition::all().iter().filter(|definition| definition.settings.get(text_search::SETTING) == Some(&old))
        {
            Definition::lock(found.id);
            if let Some(mut definition) = Definition::find(found.id) {
                definition.settings.insert(text_search::SETTING.into(), new.clone());
                definition.store();
            }
        }
    }
}
