//! Lets `ALTER COLUMN TYPE` through, with the stream tables following in the same transaction.
//!
//! The server refuses while a view depends on the column. So our views' dependencies on the table's columns are
//! deleted, and after the statement each query is bound anew. A stream table whose own column then changes is
//! altered in turn, which comes through here again for those that read it.

use super::columns::{self, is_stored_alike};
use super::compile::Compiled;
use super::{make_way, redefine, settings};
use crate::capture;
use crate::catalog::{self, Definition};
use crate::error::Error;
use crate::names::list;
use crate::pg::lock::{self, Lock};
use crate::pg::{self, Oid, relation, session, spi, text};

/// A stream table while its source is being altered.
struct SetAside {
    definition: Definition,
    /// Its text as it was written, if that still means its query. A printed query has casts that were only
    /// implied, and those would be wrong for the new type.
    is_as_written: bool,
    sql: String,
    before: Option<Compiled>,
}

fn readers_of(table: Oid, columns: &[String]) -> Vec<Definition> {
    let views = spi::oids(&format!(
        "SELECT ev_class FROM pg_depend JOIN pg_rewrite r ON (r.tableoid, r.oid) = (classid, objid)
         JOIN pg_attribute ON (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, attrelid, attnum)
         WHERE attrelid IN ({}) AND attname::text IN ({})",
        list(relation::glimpse_family(table)),
        list(columns.iter().map(|name| text::literal(name))),
    ));
    if views.is_empty() { Vec::new() } else { Definition::of_any(&views) }
}

fn files(table: Oid) -> Vec<Oid> {
    spi::oids(&format!(
        "SELECT relfilenode FROM pg_class WHERE oid IN ({}) ORDER BY oid",
        list(relation::glimpse_family(table))
    ))
}

/// `statement` changes the types of these columns. It is called before any lock or check of rights.
pub fn around(table: Oid, columns: &[String], statement: &mut dyn FnMut()) {
    let may_alter = relation::owner(table).is_some_and(session::acts_as) && catalog::exists();
    // Only we may change the columns of a stream table.
    let is_followed =
        || catalog::check_version().is_ok() && (catalog::is_maintaining() || Definition::of_result(table).is_none());
    if !may_alter || readers_of(table, columns).is_empty() || !is_followed() {
        return statement();
    }
    let affected = make_way::resting_on(relation::glimpse_family(table));
    make_way::stop_refreshes(&affected.iter().map(|definition| definition.id).collect());
    let readers = readers_of(table, columns).into_iter().map(|definition| definition.result);
    let tables = relation::glimpse_family(table).into_iter().chain(readers);
    lock::relations(&Vec::from_iter(tables.map(|table| (table, Lock::AccessExclusive))));
    relation::family(table, Lock::AccessExclusive);
    capture::flush();
    pg::transaction::next_command();
    redefine::then_refill(|| {
        let all = Vec::from_iter(readers_of(table, columns).into_iter().map(|definition| set_aside(definition, table)));
        let (old_columns, old_files) = (columns::of(table), files(table));
        statement();
        pg::transaction::next_command();
        let is_alike = |(name, new): &columns::Column| {
            old_columns.iter().all(|old| old.0 != *name || is_stored_alike(&old.1, new))
        };
        let keeps_values = files(table) == old_files && columns::of(table).iter().all(is_alike);
        all.iter().for_each(|aside| follow(aside, keeps_values));
    });
}

fn set_aside(definition: Definition, table: Oid) -> SetAside {
    Definition::lock(definition.id);
    let as_written =
        || redefine::as_its_creator(&definition, || redefine::means_its_query(&definition, &definition.query));
    let is_as_written = pg::subtransaction(as_written)
        .unwrap_or_else(|error| if error.state.may_be_avoidable() { false } else { error.raise() });
    let printed = || {
        text::of(&spi::select(&format!("SELECT pg_get_viewdef({}::oid)", definition.view))[0][0]).unwrap_or_default()
    };
    let sql =
        if is_as_written { definition.query.clone() } else { session::with_settings(settings::PRINTING, printed) };
    let before = redefine::if_in_order(&definition);
    catalog::maintain(|| {
        spi::execute(&format!(
            "DELETE FROM pg_depend USING pg_rewrite r WHERE (classid, objid, ev_class) = (r.tableoid, r.oid, {}::oid)
             AND refclassid = 'pg_class'::regclass AND refobjid IN ({}) AND refobjsubid > 0",
            definition.view,
            list(relation::glimpse_family(table)),
        ))
    });
    SetAside { definition, is_as_written, sql, before }
}

fn follow(SetAside { definition, is_as_written, sql, before }: &SetAside, keeps_values: bool) {
    let (name, before) = (definition.name(), before.as_ref().filter(|_| keeps_values));
    // In a diamond, it may have been bound anew already, on the way down the other side.
    let current = Definition::get(definition.id);
    let before = before.filter(|_| current.view == definition.view);
    let rebind = || redefine::rebind(&current, sql, before, Compiled::rests_on_same_objects);
    let attempt = || {
        if *is_as_written {
            redefine::as_its_creator(&current, rebind)
        } else {
            redefine::as_its_owner(&current, rebind)
        }
    };
    match pg::catch(attempt) {
        Ok(true) => {}
        Ok(false) => redefine::refill(definition.id),
        Err(error) if !error.state.may_be_avoidable() => error.raise(),
        Err(error) => {
            let message = format!("stream table {name} cannot follow the new type: {error}");
            let refusal = Error { detail: error.detail, ..Error::new(error.state, message) };
            refusal
                .hint("In the same transaction, first give it another query, or drop what stands in its way.")
                .raise()
        }
    }
}
