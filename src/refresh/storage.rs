//! Makes what a plan needs in the database: state tables, indexes, triggers and catalog rows.
//!
//! All of it is checked whenever a definition is compiled. So the same code creates a stream table,
//! follows DDL, repairs what has been dropped, and rebuilds after a restore or an upgrade.

use super::compile::Compiled;
use super::result::GUARD;
use crate::capture::{self, triggers};
use crate::catalog::{self, Build, Definition, Frontier};
use crate::dvm::plan::{Locator, Plan, Stage, StageKind};
use crate::dvm::sql::{INTERNAL, identifier, leading, list};
use crate::dvm::tree::NodeId;
use crate::error::{Error, SqlState};
use crate::pg::lock::Lock;
use crate::pg::{Oid, Relation, query, relation, spi, text};
use std::collections::BTreeMap;

pub struct StateTable {
    pub oid: Oid,
    /// On the locator, or for a window on the order.
    pub index: Option<Oid>,
    /// On a window's rows whose keys are too long for that.
    pub long_index: Option<Oid>,
}

pub struct Storage {
    pub result_index: Option<Oid>,
    /// A user has put a unique index or an exclusion constraint on the stream table.
    pub has_unique_index: bool,
    pub states: BTreeMap<NodeId, StateTable>,
}

/// The start of the names of a stream table's state tables.
pub fn prefix(id: i64) -> String {
    format!("state_{id}")
}

fn state_tables(id: i64) -> impl Iterator<Item = Oid> {
    (1..).map_while(move |number| relation::find(INTERNAL, &format!("{}_{number}", prefix(id))))
}

/// Lets `reader`, and no one else, select from a relation of ours.
pub fn share(oid: Oid, reader: Option<Oid>) {
    catalog::maintain(|| {
        let commands = spi::select(&format!(
            "SELECT DISTINCT format('REVOKE ALL ON %s FROM %s', oid::regclass, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
             FROM pg_class, aclexplode(relacl) WHERE oid = {oid} AND grantee NOT IN (relowner, {reader})
             UNION ALL SELECT format('GRANT SELECT ON %s TO %I', {oid}::regclass, rolname) FROM pg_roles WHERE oid = {reader}",
            reader = reader.map_or(1, u64::from),
        ));
        commands.iter().filter_map(|row| text::of(&row[0])).for_each(|command| spi::execute(&command));
    });
}

/// Whether a stream table that has been restored from a dump has its triggers and its index yet.
/// Those are restored after all data.
pub fn is_restored(compiled: &Compiled) -> bool {
    let table = Relation::open(compiled.definition.result, Lock::AccessShare);
    has_guard(&table)
        && own_indexes(&table, &index_prefix(compiled.definition.id)).is_empty()
            == compiled.locator.positions().is_empty()
        && triggers::are_in_place(compiled.definition.id, &compiled.sources)
}

pub fn has_guard(table: &Relation) -> bool {
    table.triggers().iter().any(|trigger| trigger.name == GUARD && trigger.always)
}

/// The caller holds the stream table's lock.
pub fn prepare(compiled: &Compiled) {
    if compiled.storage.get().is_some() {
        return;
    }
    let (definition, id) = (&compiled.definition, compiled.definition.id);
    let built = Build::find(id);
    let stages = compiled.plan.as_ref().map_or(0, |plan| plan.stages.len());
    if built.as_ref().is_none_or(|built| built.fingerprint != compiled.build.fingerprint)
        || state_tables(id).count() != stages
    {
        drop_state(id);
        compiled.plan.iter().for_each(create_state);
        relation::tie(definition.view, definition.result);
        relation::invalidate(definition.result);
        let reason = if built.is_some() {
            "its query, or something that the query uses, has changed"
        } else {
            "it was restored from a dump"
        };
        Frontier::require_recompute(id, reason);
    }
    if built.as_ref().is_some_and(|built| built.restless && !compiled.build.restless) {
        Frontier::require_recompute(id, "changes to what it reads could not be seen until now");
    }
    if built.as_ref() != Some(&compiled.build) {
        compiled.build.store(id);
        capture::note_catalog_change();
    }
    catalog::set_dependencies(id, &compiled.objects);
    if let Some(reason) = triggers::attach(id, &compiled.sources) {
        Frontier::require_recompute(id, &reason);
    }
    if !has_guard(&Relation::open(definition.result, Lock::AccessShare)) {
        create_guard(definition);
        Frontier::require_recompute(id, "the trigger that guards it was disabled or dropped");
    }
    let state = |stage: &Stage| {
        let find = |suffix| relation::find(INTERNAL, &format!("{}{suffix}", stage.table));
        let oid = find("").unwrap_or_else(|| {
            Error::new(SqlState::UNDEFINED_TABLE, format!("state table {} does not exist", stage.table)).raise()
        });
        StateTable { oid, index: find("_key"), long_index: find("_long") }
    };
    let storage = Storage {
        result_index: result_index(compiled),
        has_unique_index: Relation::open(definition.result, Lock::AccessShare)
            .indexes()
            .iter()
            .any(|index| index.constrains),
        states: compiled.plan.iter().flat_map(|plan| &plan.stages).map(|(id, stage)| (*id, state(stage))).collect(),
    };
    compiled.storage.get_or_init(|| storage);
}

fn create_guard(definition: &Definition) {
    let table = definition.name();
    catalog::maintain(|| {
        spi::execute(&format!(
            "CREATE OR REPLACE TRIGGER {GUARD} BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON {table} EXECUTE FUNCTION {INTERNAL}.guard();
             ALTER TABLE {table} ENABLE ALWAYS TRIGGER {GUARD}"
        ));
    });
}

fn index_prefix(id: i64) -> String {
    format!("pg_trickle_{id}_")
}

fn own_indexes(table: &Relation, prefix: &str) -> Vec<relation::Index> {
    table
        .indexes()
        .into_iter()
        .filter(|index| relation::names(index.oid).is_some_and(|(_, name)| name.starts_with(prefix)))
        .collect()
}

/// Drops the indexes that we have put on a stream table.
pub fn drop_indexes(definition: &Definition) {
    let indexes = own_indexes(&Relation::open(definition.result, Lock::AccessExclusive), &index_prefix(definition.id));
    catalog::maintain(|| {
        indexes.iter().for_each(|index| spi::execute(&format!("DROP INDEX {}", relation::name(index.oid))))
    });
}

/// An index for an earlier locator stays, since dropping it would block readers.
fn result_index(compiled: &Compiled) -> Option<Oid> {
    let (definition, positions) = (&compiled.definition, compiled.locator.positions());
    let open = || Relation::open(definition.result, Lock::AccessShare);
    let attributes = open().attributes();
    let columns = list(positions.iter().map(|position| identifier(&attributes[*position].name)));
    let (columns, keys) = match &compiled.locator {
        _ if positions.is_empty() => return None,
        Locator::Columns(_) => (columns, positions.iter().map(|position| attributes[*position].number).collect()),
        Locator::Hash(_) => (format!("{INTERNAL}.key_hash({columns})"), vec![0]),
    };
    let name = format!("{}{:x}", index_prefix(definition.id), crc32fast::hash(list(positions).as_bytes()));
    let find = || {
        own_indexes(&open(), &name)
            .into_iter()
            .find(|index| index.is_btree && index.is_complete && index.keys == keys)
            .map(|index| index.oid)
    };
    find().or_else(|| {
        let (schema, _) = relation::names(definition.result)?;
        let name = identifier(&query::unused_name(&schema, &name, "key"));
        catalog::maintain(|| spi::execute(&format!("CREATE INDEX {name} ON {} ({columns})", definition.name())));
        find()
    })
}

/// State tables belong to the extension, so that they are not dumped.
fn create_state(plan: &Plan) {
    let probes = plan.probes();
    for (id, stage) in &plan.stages {
        let (table, attributes) = (format!("{INTERNAL}.{}", stage.table), stage.attributes());
        let columns = list(attributes.iter().map(|(name, ty)| format!("{name} {}{}", ty.sql, ty.collate)));
        // Where all rows of a page change at once, room for them keeps the updates out of the indexes.
        let is_rewritten =
            stage.kind == StageKind::Accumulate || stage.kind == StageKind::Window && plan.window(*id).shifts_rows();
        let fill = if is_rewritten { 45 } else { 90 };
        let mut commands = vec![
            format!("CREATE TABLE {table} ({columns}) USING heap WITH (fillfactor = {fill})"),
            format!("ALTER TABLE {table} REPLICA IDENTITY FULL"),
        ];
        // ANALYZE runs as the table's owner, and can call functions of a user's range type.
        let unsafe_types = attributes.iter().filter(|(name, ty)| name == "state" || crate::pg::may_run_user_code(ty));
        commands.extend(unsafe_types.map(|(name, _)| format!("ALTER TABLE {table} ALTER {name} SET STATISTICS 0")));
        commands.extend(
            indexes(plan, *id)
                .into_iter()
                .map(|(suffix, rest)| format!("CREATE INDEX {}{suffix} ON {table} {rest}", stage.table)),
        );
        let mut probed: Vec<_> = probes
            .iter()
            .filter(|(holder, _)| holder == id)
            .filter_map(|(_, columns)| columns.iter().find(|column| column.ty.fits_btree() || column.ty.hashable))
            .collect();
        probed.sort();
        probed.dedup();
        for column in probed.into_iter().filter(
            |column| !matches!(&stage.locator, Locator::Columns(key) if key.first() == Some(&stage.position(column))),
        ) {
            commands.push(format!(
                "CREATE INDEX ON {table} USING {} (v{})",
                if column.ty.fits_btree() { "btree" } else { "hash" },
                stage.position(column)
            ));
        }
        catalog::maintain(|| commands.iter().for_each(|command| spi::execute(command)));
        relation::find(INTERNAL, &stage.table).into_iter().for_each(|oid| share(oid, None));
        catalog::maintain(|| spi::execute(&format!("ALTER EXTENSION pg_trickle ADD TABLE {table}")));
    }
}

/// The suffix and the definition of each index that a stage is maintained through.
fn indexes(plan: &Plan, id: NodeId) -> Vec<(&'static str, String)> {
    let stage = &plan.stages[&id];
    if stage.kind == StageKind::Window {
        let window = plan.window(id);
        let order = leading(
            window.indexed_order().iter().map(|key| format!("v{} {}", stage.position(&key.column), key.direction())),
        );
        return match window.may_be_long() {
            true => {
                vec![("_key", format!("(hash, {order}tie) WHERE NOT long")), ("_long", "(hash, tie) WHERE long".into())]
            }
            false => vec![("_key", format!("(hash, {order}tie)"))],
        };
    }
    match &stage.locator {
        Locator::Hash(_) => vec![("_key", "(hash)".into())],
        Locator::Columns(key) if key.is_empty() => Vec::new(),
        Locator::Columns(key) => {
            vec![("_key", format!("({})", list(key.iter().map(|position| format!("v{position}")))))]
        }
    }
}

fn drop_state(id: i64) {
    for table in state_tables(id).collect::<Vec<_>>().into_iter().map(relation::name) {
        catalog::maintain(|| {
            spi::execute(&format!("ALTER EXTENSION pg_trickle DROP TABLE {table}; DROP TABLE {table}"))
        });
    }
}

/// Removes all that was made for a stream table, other than the table and its view.
pub fn remove(definition: &Definition) {
    Definition::lock(definition.id);
    triggers::attach(definition.id, &Default::default());
    capture::cleanup::discard(definition.view);
    drop_state(definition.id);
    catalog::forget(definition.id);
    capture::note_catalog_change();
}
