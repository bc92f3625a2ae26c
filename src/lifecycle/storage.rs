//! Makes what a plan needs in the database: state tables, indexes, triggers and catalog rows.
//!
//! All of it is checked whenever a definition is compiled. So the same code creates a stream table,
//! follows DDL, repairs what has been dropped, and rebuilds after a restore or an upgrade.

use super::compile::Compiled;
use super::protection::{create_guard, revoke_all};
use super::{distribution, result_index, sites, state_tables, statistics};
use crate::capture::triggers::GUARD;
use crate::capture::{self, triggers};
use crate::catalog::{self, Build, Definition, Dependencies, Frontier, Mode, Reader, dump};
use crate::citus::message::Commit;
use crate::dvm::physical::Plan;
use crate::error::{Error, SqlState};
use crate::host::direct::{DirectWriter, has_users_triggers};
use crate::host::storage::Storage;
use crate::pg::lock::Lock;
use crate::pg::relation::Index;
use crate::pg::{Oid, Relation, Snapshot, relation, transaction};
use std::rc::Rc;

fn has_state(compiled: &Compiled) -> bool {
    state_tables::exist(compiled.definition.id, compiled.plan.as_ref().ok())
}

/// The shards of a distributed one get theirs from their parts.
fn has_guard(compiled: &Compiled) -> bool {
    let triggers = Relation::open(compiled.definition.result, Lock::AccessShare).triggers();
    compiled.is_in_shards() || triggers.iter().any(|trigger| trigger.name == GUARD && trigger.always)
}

/// Compiles a stream table, and makes what its plan reads in the place of Citus's tables.
pub fn shared_out(id: i64) -> Rc<Compiled> {
    let compiled = Compiled::get(id, Lock::RowExclusive);
    compiled.sharing.iter().for_each(|_| Definition::lock(id));
    with_partials(compiled, Commit::Together)
}

/// The same, for one who has compiled it and holds its lock.
pub fn with_partials(compiled: Rc<Compiled>, commit: Commit) -> Rc<Compiled> {
    let id = compiled.definition.id;
    match &compiled.sharing {
        Some(sharing) if compiled.blaming(|| sharing.prepare(commit)) => Compiled::get(id, Lock::RowExclusive),
        _ => compiled,
    }
}

/// Whether `prepare` would find nothing that bears on the rows, or on a dump.
pub fn is_prepared(compiled: &Compiled) -> bool {
    catalog::dependencies(compiled.definition.id) == compiled.objects && is_usable(compiled)
}

fn has_redefined_object(compiled: &Compiled, recorded: &Dependencies) -> bool {
    compiled.objects.iter().any(|(object, version)| recorded.get(object).is_some_and(|known| known != version))
}

/// The same, but that it may have come to rest on new objects, which changes no row.
pub fn is_usable(compiled: &Compiled) -> bool {
    let (definition, id) = (&compiled.definition, compiled.definition.id);
    Build::find(id).as_ref() == Some(&compiled.build)
        && !has_redefined_object(compiled, &catalog::dependencies(id))
        && has_state(compiled)
        && triggers::is_attached(id, &compiled.sources)
        && has_guard(compiled)
        && dump::is_current(definition)
}

/// The caller holds the stream table's lock. Returns whether its key has changed, on which the
/// plans of its readers rest.
pub fn prepare(compiled: &Compiled) -> bool {
    if compiled.is_recorded() {
        return false;
    }
    let (definition, id) = (&compiled.definition, compiled.definition.id);
    let (built, dependencies) = (Build::find(id), catalog::dependencies(id));
    check_no_new_session_policy(compiled, built.as_ref());
    match &built {
        None => rebuild(compiled, "it was restored from a dump"),
        Some(built)
            if built.fingerprint != compiled.build.fingerprint || has_redefined_object(compiled, &dependencies) =>
        {
            rebuild(compiled, "its query, or something that the query uses, has changed")
        }
        Some(built) if statistics::conflict(&built.spreads, &compiled.build.spreads) => {
            rebuild(compiled, "its states were chosen by other statistics")
        }
        Some(_) if !has_state(compiled) => rebuild(compiled, "a part of its state was dropped"),
        Some(built) if built.is_always_due && !compiled.build.is_always_due => {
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
    if compiled.sharing.is_none() {
        sites::remove_all(id);
    }
    let storage =
        describe(compiled, (!compiled.is_in_shards()).then(|| result_index::find_or_create(compiled)).flatten());
    compiled.storage.get_or_init(|| storage);
    compiled.is_recorded.set(true);
    let has_new_key = built.and_then(|built| built.key) != compiled.build.key;
    if has_new_key {
        relation::invalidate(definition.result);
        transaction::next_command();
    }
    has_new_key
}

/// What `prepare` would give, unless that has anything to do. It writes nothing, and needs no lock on the stream table.
pub fn find(compiled: &Compiled) -> Option<&Storage> {
    compiled.storage.get().or_else(|| {
        let index = result_index::find(compiled, &Relation::open(compiled.definition.result, Lock::AccessShare));
        let has_index = index.is_some() || compiled.locator.positions().is_empty();
        let storage = (has_index && is_usable(compiled)).then(|| describe(compiled, index))?;
        let id = compiled.definition.id;
        let may_be_emptied = compiled.build.unlogged && Frontier::has_crashed(id);
        compiled.is_recorded.set(!may_be_emptied && catalog::dependencies(id) == compiled.objects);
        Some(compiled.storage.get_or_init(|| storage))
    })
}

fn describe(compiled: &Compiled, result_index: Option<Oid>) -> Storage {
    let (definition, snapshot) = (&compiled.definition, Snapshot::latest());
    let table = Relation::open(definition.result, Lock::AccessShare);
    let key = Vec::from_iter(compiled.locator.positions().iter().map(|position| table.attributes()[*position].number));
    let follows_from_key = |index: &Index| {
        index.is_unique && table.is_in_default_order(index) && key.iter().all(|number| index.keys.contains(number))
    };
    let is_plain = |index: &Index| Some(index.oid) == result_index || index.is_complete && !index.keys.contains(&0);
    let has_conditions = |source: &Oid| {
        let mut all = Relation::try_open(*source, Lock::AccessShare).into_iter().flat_map(|source| source.triggers());
        all.any(|trigger| trigger.is_conditional && !triggers::NAMES.contains(&&*trigger.name))
    };
    let (looked_up_by, readers) =
        (compiled.plan.as_ref().ok().and_then(Plan::result_key), Reader::of(definition.id, &snapshot));
    Storage {
        result: definition.result,
        types: compiled.types.clone(),
        locator: compiled.locator.clone(),
        result_index,
        has_other_constraint: table.indexes().iter().any(|index| index.constrains && !follows_from_key(index)),
        has_users_triggers: has_users_triggers(&table),
        is_found_by_key: looked_up_by
            .zip(compiled.build.key.as_ref())
            .is_some_and(|(known, key)| known.len() == key.len()),
        states: state_tables::all(definition.id).collect(),
        is_inert: !table.has_checks() && table.indexes().iter().all(is_plain),
        with_conditions: readers.iter().map(|reader| reader.relation).filter(has_conditions).collect(),
        readers,
        found_at: snapshot.horizon(),
    }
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
    state_tables::drop_all(definition.id);
    compiled.plan.iter().for_each(state_tables::create);
    revoke_all(definition.view);
    definition.tie();
    relation::invalidate(definition.result);
    Frontier::require_recompute(definition.id, reason);
}

/// Makes its states and its index anew, whatever they seem to be. The caller holds its lock, and refreshes it next.
pub fn repair(compiled: &Compiled) {
    rebuild(compiled, "it was repaired");
    result_index::rebuild(&compiled.definition);
    transaction::next_command();
}

fn prepare_triggers(compiled: &Compiled) {
    let (definition, id) = (&compiled.definition, compiled.definition.id);
    if let Some(reason) = triggers::attach(id, &compiled.sources) {
        Frontier::require_recompute(id, &reason);
    }
    // After a restore, its sources' writers have just been held off anyway.
    if definition.mode == Mode::Immediate || capture::has_attached(id) {
        triggers::renew(id);
    }
    if !has_guard(compiled) {
        create_guard(definition.result, GUARD, "guard");
        Frontier::require_recompute(id, "the trigger that guards it was disabled or dropped");
    }
    if compiled.is_in_shards() {
        distribution::watch_for_conversion(definition);
    }
    dump::write(definition);
}

/// Removes all that was made for a stream table, other than the table and its view.
pub fn remove(definition: &Definition) {
    Definition::lock(definition.id);
    triggers::attach(definition.id, &Default::default());
    capture::cleanup::discard(definition.view);
    state_tables::drop_all(definition.id);
    sites::remove_all(definition.id);
    catalog::forget(definition.id);
    capture::note_catalog_change();
}

/// Deletes every row of the stream table. Users' triggers do not fire.
pub fn empty(definition: &Definition, lock: Lock) {
    let (table, snapshot) = (Relation::open(definition.result, lock), Snapshot::latest());
    let mut writer = DirectWriter::new(&table, &snapshot);
    table.scan(&snapshot, |tuple| writer.write(Some((tuple.address(), &tuple.row())), None));
    snapshot.advance();
}
