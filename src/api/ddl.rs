//! Follows DDL. Most of it only makes a stream table check its definition at its next refresh.

use super::define::view_name;
use crate::capture::{self, triggers};
use crate::catalog::{self, Definition, Reader};
use crate::dvm::sql::identifier;
use crate::error::{Error, SqlState};
use crate::pg::call::{Call, Output};
use crate::pg::lock::{self, Lock};
use crate::pg::{Oid, Relation, Snapshot, relation, session, spi};
use crate::refresh::{compile, storage};
use std::collections::BTreeSet;

/// What a command made or altered, and the parents of those that are tables.
const ALTERED: &str = "
    WITH altered AS (SELECT objid FROM pg_event_trigger_ddl_commands() WHERE objid IS NOT NULL AND command_tag <> 'COMMENT')
    SELECT objid FROM altered UNION SELECT inhparent FROM altered JOIN pg_inherits ON inhrelid = objid
    UNION SELECT tgrelid FROM altered JOIN pg_trigger t ON t.oid = objid";

const DROPPED: &str = "
    SELECT objid FROM pg_event_trigger_dropped_objects() WHERE classid = 'pg_class'::regclass AND objsubid = 0 AND NOT is_temporary";

/// The tables that have lost a trigger or a policy.
const STRIPPED: &str = "
    SELECT c.oid FROM pg_event_trigger_dropped_objects() d JOIN pg_namespace n ON nspname = address_names[1]
    JOIN pg_class c ON relnamespace = n.oid AND relname = address_names[2] WHERE object_type IN ('trigger', 'policy')";

/// The table whose values are about to be converted, with no trigger fired.
const REWRITTEN: &str =
    "SELECT pg_event_trigger_table_rewrite_oid() WHERE pg_event_trigger_table_rewrite_reason() & 4 <> 0";

fn oids(query: &str) -> Vec<Oid> {
    session::with_safe_path(|| spi::select(query))
        .iter()
        .filter_map(|row| row[0].word())
        .map(|oid| oid as Oid)
        .collect()
}

pub fn follow(call: &Call) -> Output {
    if catalog::is_maintaining() || !catalog::exists() || !Definition::any() {
        return Output::Nothing;
    }
    match call.event().as_deref() {
        Some("sql_drop") => {
            let (dropped, stripped) = (oids(DROPPED), oids(STRIPPED));
            if !dropped.is_empty() {
                let named = oids(&format!("{DROPPED} AND original"));
                for definition in Definition::of_any(&dropped) {
                    // Only a restore drops the view by name, and it will go on to drop the table.
                    if named.contains(&definition.view) { storage::remove(&definition) } else { forget(&definition) }
                }
            }
            notify(&[dropped, stripped].concat());
        }
        Some("table_rewrite") => oids(REWRITTEN).into_iter().for_each(follow_rewrite),
        _ => {
            let altered = oids(ALTERED);
            altered.iter().filter_map(|oid| Definition::of_result(*oid)).for_each(|own| follow_result(&own));
            notify(&altered);
        }
    }
    Output::Nothing
}

/// The table and its view go together.
pub fn forget(definition: &Definition) {
    if Definition::find(definition.id).is_none() {
        return;
    }
    storage::remove(definition);
    if relation::exists(definition.view) {
        catalog::maintain(|| spi::execute(&format!("DROP VIEW {} CASCADE", relation::name(definition.view))));
    } else if let Some(owner) = relation::owner(definition.result) {
        session::as_role(owner, || spi::execute(&format!("DROP TABLE {} CASCADE", definition.name())));
    }
}

/// The server refuses to convert a column that a query names, but not one that is part of a whole row.
fn follow_rewrite(table: Oid) {
    if let Some(definition) = Definition::of_result(table) {
        compile::refuse_new_columns(&definition);
    }
    for reader in Reader::of_relation(table, &Snapshot::latest()) {
        let columns = Relation::open(reader.source.0, Lock::AccessShare).attributes();
        if columns.iter().all(|own| own.is_virtual || reader.attributes.iter().any(|[read, _]| *read == own.number)) {
            let reason = format!("a column of {} was rewritten", relation::name(table));
            Definition::find(reader.id).iter().for_each(|definition| capture::mark(definition, Some(&reason)));
        }
    }
}

/// Takes the locks for dropping a stream table, all at once. A writer of an
/// IMMEDIATE one holds a source, and will want the stream table in order to commit.
pub fn lock_with_sources(table: Oid) {
    let Some(definition) = catalog::exists().then(|| Definition::of_result(table)).flatten().filter(super::is_owner)
    else {
        return;
    };
    let mut locks: Vec<_> =
        Reader::of(definition.id, &Snapshot::latest()).iter().map(triggers::lock_to_leave).collect();
    locks.push((table, Lock::AccessExclusive));
    lock::relations(&locks);
}

fn notify(objects: &[Oid]) {
    let readers = |object: &Oid| Reader::of_relation(*object, &Snapshot::latest()).into_iter().map(|reader| reader.id);
    let ids: BTreeSet<_> =
        objects.iter().flat_map(|object| catalog::dependents(*object).into_iter().chain(readers(object))).collect();
    for definition in ids.into_iter().filter_map(Definition::find) {
        let reason = triggers::follow_families(definition.id);
        relation::invalidate(definition.result);
        capture::mark(&definition, reason.as_deref());
    }
}

/// Refuses what would break a stream table, and keeps its view's name and reader in step.
fn follow_result(definition: &Definition) {
    // A restore makes the table's parts one by one.
    if catalog::Build::find(definition.id).is_none() {
        return;
    }
    session::with_safe_path(|| compile::check_columns(definition));
    let table = definition.result;
    if !oids(&format!("SELECT inhrelid FROM pg_inherits WHERE {table} IN (inhrelid, inhparent)")).is_empty() {
        let message = format!("stream table {} cannot be a partition, a parent or a child", definition.name());
        Error::new(SqlState::WRONG_OBJECT_TYPE, message).hint("Use a view with UNION ALL.").raise();
    }
    storage::share(definition.view, relation::owner(table));
    let name = |oid| relation::names(oid).unwrap_or_default().1;
    if !name(definition.view).starts_with(&format!("{}_query", name(table))) && name(table).len() < 50 {
        catalog::maintain(|| {
            spi::execute(&format!(
                "ALTER VIEW {} RENAME TO {}",
                relation::name(definition.view),
                identifier(&view_name(table))
            ))
        });
    }
}
