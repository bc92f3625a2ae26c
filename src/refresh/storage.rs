//! Makes what a plan needs in the database: state tables, indexes, triggers and catalog rows.
//!
//! All of it is checked whenever a definition is compiled. So the same code creates a stream table,
//! follows DDL, repairs what has been dropped, and rebuilds after a restore or an upgrade.

use super::compile::Compiled;
use super::result::GUARD;
use super::result_index;
use crate::capture::{self, triggers};
use crate::catalog::{self, Build, Definition, Frontier, Mode, dump};
use crate::dvm::plan::{Locator, Plan, Stage, StageKind};
use crate::dvm::sql::{INTERNAL, leading, list};
use crate::dvm::tree::NodeId;
use crate::error::{Error, SqlState};
use crate::pg::lock::Lock;
use crate::pg::{Oid, Relation, extension, relation, spi, text, transaction};
use std::collections::BTreeMap;

/// An open state table.
pub struct StateTable {
    pub table: Relation,
    /// On the locator, or for a window on the order.
    pub index: Option<Oid>,
    /// On a window's rows whose keys are too long for that.
    pub long_index: Option<Oid>,
}

pub struct Storage {
    pub result_index: Option<Oid>,
    /// A user has put a unique index or an exclusion constraint on the stream table.
    pub has_unique_index: bool,
    /// Each with its name.
    states: BTreeMap<NodeId, (Oid, String)>,
}

impl Storage {
    /// The indexes are found only once the table is locked, since `REINDEX CONCURRENTLY` gives their
    /// names to new ones and then stops maintaining the old.
    pub fn open_state(&self, id: NodeId) -> StateTable {
        let (oid, name) = &self.states[&id];
        let table = Relation::open(*oid, Lock::RowExclusive);
        let [index, long_index] = ["_key", "_long"].map(|suffix| relation::find(INTERNAL, &format!("{name}{suffix}")));
        StateTable { table, index, long_index }
    }
}

/// The start of the names of a stream table's state tables.
pub fn prefix(id: i64) -> String {
    format!("state_{id}")
}

fn state_tables(id: i64) -> impl Iterator<Item = Oid> {
    (1..).map_while(move |number| extension::relation(&format!("{}_{number}", prefix(id))))
}

/// Takes away whatever default privileges, or an earlier release, have granted on a relation of ours.
pub fn revoke_all(oid: Oid) {
    let commands = spi::select(&format!(
        "SELECT DISTINCT format('REVOKE ALL ON %s FROM %s', oid::regclass, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
         FROM pg_class, aclexplode(relacl) WHERE oid = {oid} AND grantee <> relowner"
    ));
    catalog::maintain(|| {
        commands.iter().filter_map(|row| text::of(&row[0])).for_each(|command| spi::execute(&command))
    });
}

fn has_guard(definition: &Definition) -> bool {
    let triggers = Relation::open(definition.result, Lock::AccessShare).triggers();
    triggers.iter().any(|trigger| trigger.name == GUARD && trigger.always)
}

/// Whether the plan has the state tables and indexes that it needs, and no others.
fn has_state(compiled: &Compiled) -> bool {
    let stages = compiled.plan.iter().flat_map(|plan| plan.stages.iter().map(move |stage| (plan, stage)));
    let has_indexes = |(plan, (id, stage)): (&Plan, (&NodeId, &Stage))| {
        indexes(plan, *id)
            .iter()
            .all(|(suffix, _)| relation::find(INTERNAL, &format!("{}{suffix}", stage.table)).is_some())
    };
    state_tables(compiled.definition.id).count() == stages.clone().count() && stages.into_iter().all(has_indexes)
}

/// Whether `prepare` would find nothing that bears on the rows, or on a dump.
pub fn is_prepared(compiled: &Compiled) -> bool {
    let (definition, id) = (&compiled.definition, compiled.definition.id);
    Build::find(id).as_ref() == Some(&compiled.build)
        && catalog::dependencies(id) == compiled.objects
        && has_state(compiled)
        && triggers::is_attached(id, &compiled.sources)
        && has_guard(definition)
        && dump::is_current(definition)
}

/// The caller holds the stream table's lock. Returns whether its key has changed, on which the
/// plans of its readers rest.
pub fn prepare(compiled: &Compiled) -> bool {
    if compiled.storage.get().is_some() {
        return false;
    }
    let (definition, id) = (&compiled.definition, compiled.definition.id);
    let (built, dependencies) = (Build::find(id), catalog::dependencies(id));
    check_no_new_session_policy(compiled, built.as_ref());
    let is_redefined = |(object, version)| dependencies.get(object).is_some_and(|known| known != version);
    match &built {
        None => rebuild(compiled, "it was restored from a dump"),
        Some(built) if built.fingerprint != compiled.build.fingerprint || compiled.objects.iter().any(is_redefined) => {
            rebuild(compiled, "its query, or something that the query uses, has changed")
        }
        Some(_) if !has_state(compiled) => rebuild(compiled, "a part of its state was dropped"),
        Some(built) if built.restless && !compiled.build.restless => {
            Frontier::require_recompute(id, "changes to what it reads could not be seen until now")
        }
        Some(built) if built.unlogged && Frontier::has_crashed(id) => Frontier::require_recompute(id, EMPTIED),
        Some(_) => {}
    }
    if built.as_ref() != Some(&compiled.build) {
        compiled.build.store(id);
        capture::note_catalog_change();
    }
    if dependencies != compiled.objects {
        catalog::set_dependencies(id, &compiled.objects);
        // Other backends have plans that take the old ones for stored.
        relation::invalidate(definition.result);
    }
    prepare_triggers(compiled);
    let storage = Storage {
        result_index: result_index::find_or_create(compiled),
        has_unique_index: Relation::open(definition.result, Lock::AccessShare)
            .indexes()
            .iter()
            .any(|index| index.constrains),
        states: compiled
            .plan
            .iter()
            .flat_map(|plan| &plan.stages)
            .zip(state_tables(id))
            .map(|((id, stage), oid)| (*id, (oid, stage.table.clone())))
            .collect(),
    };
    compiled.storage.get_or_init(|| storage);
    let has_new_key = built.and_then(|built| built.key) != compiled.build.key;
    if has_new_key {
        relation::invalidate(definition.result);
        transaction::next_command();
    }
    has_new_key
}

/// Why a stream table over unlogged tables is recomputed.
pub const EMPTIED: &str = "an unlogged table may have been emptied";

/// A refresh would keep the rows that one session may see, or none. Only an owner who creates or
/// alters the stream table under such a policy can mean that.
fn check_no_new_session_policy(compiled: &Compiled, built: Option<&Build>) {
    if let Some(policy) = compiled.session_policy.as_ref().filter(|_| built.is_some_and(|built| !built.under_policy)) {
        let message = format!("cannot refresh {}: {policy} now applies to its owner", compiled.definition.name());
        Error::new(SqlState::WRONG_STATE, message)
            .detail("The policy can depend on the session, and a refresh belongs to none.")
            .hint("Exempt the owner from the policy. To refresh under it all the same, change the refresh mode.")
            .raise();
    }
}

fn rebuild(compiled: &Compiled, reason: &str) {
    let definition = &compiled.definition;
    drop_state(definition.id);
    compiled.plan.iter().for_each(create_state);
    revoke_all(definition.view);
    extension::tie(definition.view, definition.result);
    relation::invalidate(definition.result);
    Frontier::require_recompute(definition.id, reason);
}

fn prepare_triggers(compiled: &Compiled) {
    let (definition, id) = (&compiled.definition, compiled.definition.id);
    if let Some(reason) = triggers::attach(id, &compiled.sources) {
        Frontier::require_recompute(id, &reason);
    }
    if definition.mode == Mode::Immediate {
        triggers::announce_writes(id);
    }
    if !has_guard(definition) {
        create_guard(definition.result, GUARD, "guard");
        Frontier::require_recompute(id, "the trigger that guards it was disabled or dropped");
    }
    dump::write(definition);
}

/// Puts a trigger before every statement that writes to the table.
fn create_guard(table: Oid, trigger: &str, function: &str) {
    catalog::maintain(|| {
        spi::execute(&format!(
            "CREATE OR REPLACE TRIGGER {trigger} BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON {}
             EXECUTE FUNCTION {INTERNAL}.{function}()",
            relation::name(table)
        ));
        transaction::next_command();
        Relation::open(table, Lock::ShareRowExclusive).enable_always(trigger);
    });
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
        let oid = relation::find(INTERNAL, &stage.table).expect("the table was just made");
        revoke_all(oid);
        create_guard(oid, "protect", "protect");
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
