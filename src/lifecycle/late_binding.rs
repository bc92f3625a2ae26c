//! Has a late-binding stream table read whichever relations bear the names in its query.
//!
//! That is done at the end of the command that gives a relation such a name. Two such commands could deadlock
//! over it, so there it waits only a moment. The next refresh, or the drop of the old relation, then does it.

use super::compile::Compiled;
use super::{make_way, redefine, settings, upstream};
use crate::catalog::{self, Build, Definition};
use crate::error::{Error, Result, SqlState};
use crate::pg::lock::{self, Lock};
use crate::pg::{self, Oid, query, relation, session, spi};

const PATIENCE: [(&str, &str); 1] = [("lock_timeout", "200ms")];

/// Whether a name in the query, as it was written, is now that of a relation that it does not read. It takes no lock.
pub fn names_another(definition: &Definition) -> bool {
    let path = query::schemas_in(settings::search_path(definition));
    let resolve = |(schema, name): (Option<String>, String)| match schema {
        Some(schema) => relation::find(&schema, &name),
        None => path.iter().find_map(|schema| relation::find(schema, &name)),
    };
    let named: Vec<_> = query::relation_names(&definition.query).into_iter().filter_map(resolve).collect();
    let read = spi::oids(&format!(
        "SELECT refobjid FROM pg_depend JOIN pg_rewrite r ON (r.tableoid, r.oid) = (classid, objid)
         WHERE ev_class = {} AND refclassid = 'pg_class'::regclass",
        definition.view
    ));
    named.iter().any(|relation| !read.contains(relation))
}

/// The late-binding stream tables whose text may name one of these objects, or a relation in one that is a schema.
fn naming(objects: &[Oid]) -> Vec<Definition> {
    let mut all = Vec::from_iter(Definition::all().into_iter().filter(|definition| definition.is_late_binding));
    let names: Vec<_> =
        objects.iter().filter_map(|oid| Some(relation::names(*oid)?.1.to_lowercase().replace('"', "\"\""))).collect();
    let schemas = format!("SELECT oid FROM pg_namespace WHERE oid = ANY('{{{}}}')", crate::names::list(objects));
    let has_schema = !all.is_empty() && !spi::oids(&schemas).is_empty();
    all.retain(|definition| {
        has_schema && names_another(definition)
            || names.iter().any(|name| definition.query.to_lowercase().contains(name))
    });
    all
}

/// At the end of a command that has made or altered these objects.
pub fn after_command(altered: &[Oid]) {
    for definition in naming(altered) {
        match session::with_settings(PATIENCE, || follow(&definition)) {
            Ok(()) => {}
            Err(error) if error.state.is_contention() => crate::capture::mark_for_scheduler(&definition),
            // The next command may give the name out again.
            Err(error) if error.state == SqlState::UNDEFINED_TABLE => {}
            Err(error) => {
                let message = format!(
                    "stream table {} goes on reading what it did: {}",
                    definition.name(),
                    error.censored().unwrap_or(error)
                );
                pg::warning(
                    Error::new(SqlState::WARNING, message).hint("Give it a query that suits the new relation."),
                );
            }
        }
    }
}

/// Before a refresh, or before a relation that it reads is dropped. Returns whether it may have changed.
pub fn catch_up(definition: &Definition) -> bool {
    let is_due = definition.is_late_binding && names_another(definition);
    if let Some(error) = is_due.then(|| follow(definition).err()).flatten().filter(|error| error.state.is_contention())
    {
        error.raise();
    }
    is_due
}

/// The definition, once it has caught up.
pub fn bound_now(definition: Definition) -> Definition {
    if catch_up(&definition) { Definition::get(definition.id) } else { definition }
}

/// An error has left all as it was.
fn follow(found: &Definition) -> Result<()> {
    let reads_another = |definition: &Definition| {
        let named =
            redefine::as_its_creator(definition, || query::analyse(&definition.query, |query| query.relations()));
        named != query::relations_of_view(definition.view)
    };
    let attempt = || {
        if Build::find(found.id).is_none()
            || catalog::check_version().is_err()
            || !pg::transaction::rolled_back(|| reads_another(found)).unwrap_or_else(|error| error.raise())
        {
            return;
        }
        make_way::stop_refreshes(&[found.id].into());
        lock::relations(&[(found.view, Lock::AccessExclusive), (found.result, Lock::RowExclusive)]);
        Definition::lock(found.id);
        if let Some(definition) = Definition::find(found.id).filter(|now| now.is_late_binding && reads_another(now)) {
            let before = redefine::if_in_order(&definition);
            let rebind = || redefine::rebind(&definition, &definition.query, before.as_ref(), Compiled::means_the_same);
            redefine::then_refill(|| {
                redefine::as_its_creator(&definition, rebind);
                upstream::check_no_cycle(found.id, &Compiled::get(found.id, Lock::RowExclusive));
            });
        }
    };
    pg::subtransaction(attempt).map_err(|error| {
        if error.state.may_be_avoidable() || error.state.is_contention() { error } else { error.raise() }
    })
}
