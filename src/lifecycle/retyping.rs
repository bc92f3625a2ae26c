//! Lets `ALTER COLUMN TYPE` through, with the stream tables following in the same transaction.
//!
//! The server refuses while a view depends on the column. So our views' dependencies on those columns are
//! deleted, and after the statement each query is bound anew. A stream table whose own column then changes is
//! altered in turn, which comes through here again for those that read it.

use super::columns::{self, is_stored_alike};
use super::compile::Compiled;
use super::{make_way, redefine, settings, sites};
use crate::batch::Row;
use crate::capture;
use crate::catalog::{self, Definition};
use crate::citus::message::Commit;
use crate::error::{Error, OrRaise, Result, SqlState};
use crate::names::list;
use crate::pg::lock::{self, Lock};
use crate::pg::{self, Oid, query, relation, session, spi, text};
use std::collections::BTreeSet;

/// A stream table while its source is being altered.
struct SetAside {
    definition: Definition,
    /// Its text as it was written still means its query. That is the better one to bind, since a printed query has
    /// casts that were only implied, and those would be wrong for the new type.
    is_as_written: bool,
    printed: String,
    uses: Uses,
    /// The roles whose code its query could run until now.
    authors: BTreeSet<Oid>,
    before: Option<Compiled>,
}

/// What the query of a view depends on.
struct Uses {
    /// Relations, each with the number of a column.
    columns: Vec<Row>,
    /// The owners of its functions, operators and types.
    authors: BTreeSet<Oid>,
}

impl Uses {
    fn of(view: Oid) -> Self {
        let rule =
            format!("pg_depend JOIN pg_rewrite r ON (r.tableoid, r.oid, ev_class) = (classid, objid, {view}::oid)");
        let columns = spi::select(&format!(
            "SELECT DISTINCT refobjid, refobjsubid FROM {rule} WHERE refclassid = 'pg_class'::regclass AND deptype = 'n' AND refobjid <> {view} ORDER BY 1, 2"
        ));
        let authors = spi::oids(&format!(
            "SELECT owner FROM {rule} JOIN (SELECT tableoid, oid, proowner FROM pg_proc UNION ALL SELECT tableoid, oid, oprowner FROM pg_operator
                UNION ALL SELECT tableoid, oid, typowner FROM pg_type) o (class, id, owner) ON (class, id) = (refclassid, refobjid)"
        ));
        Self { columns, authors: authors.into_iter().collect() }
    }
}

/// A condition on `pg_attribute`.
fn retyped(table: Oid, columns: &[String]) -> String {
    let names = list(columns.iter().map(|name| text::literal(name)));
    format!("attrelid IN ({}) AND attname::text IN ({names})", list(relation::glimpse_family(table)))
}

fn owners_of_types(retyped: &str) -> Vec<Oid> {
    spi::oids(&format!("SELECT typowner FROM pg_attribute JOIN pg_type t ON t.oid = atttypid WHERE {retyped}"))
}

fn readers_of(table: Oid, columns: &[String]) -> Vec<Definition> {
    let views = spi::oids(&format!(
        "SELECT ev_class FROM pg_depend JOIN pg_rewrite r ON (r.tableoid, r.oid) = (classid, objid)
         JOIN pg_attribute ON (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, attrelid, attnum)
         WHERE {}",
        retyped(table, columns),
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
        let retyped = retyped(table, columns);
        let all =
            Vec::from_iter(readers_of(table, columns).into_iter().map(|definition| set_aside(definition, &retyped)));
        let (old_columns, old_files) = (columns::of(table), files(table));
        statement();
        pg::transaction::next_command();
        let is_alike = |(name, new): &columns::Column| {
            old_columns.iter().all(|old| old.0 != *name || is_stored_alike(&old.1, new))
        };
        let keeps_values = files(table) == old_files && columns::of(table).iter().all(is_alike);
        // The statement may also have dropped a column, with CASCADE.
        let left = all.iter().filter(|aside| relation::exists(aside.definition.result));
        left.for_each(|aside| follow(aside, keeps_values, &owners_of_types(&retyped)));
    });
}

fn set_aside(definition: Definition, retyped: &str) -> SetAside {
    Definition::lock(definition.id);
    sites::remove_parts(definition.id, Commit::Together);
    let as_written =
        || redefine::as_its_creator(&definition, || redefine::means_its_query(&definition, &definition.query));
    let is_as_written = pg::subtransaction(as_written)
        .unwrap_or_else(|error| if error.state.may_be_avoidable() { false } else { error.raise() });
    let printed = || {
        text::of(&spi::select(&format!("SELECT pg_get_viewdef({}::oid)", definition.view))[0][0]).unwrap_or_default()
    };
    let (printed, uses) = (session::with_settings(settings::PRINTING, printed), Uses::of(definition.view));
    let authors = uses.authors.iter().copied().chain(owners_of_types(retyped)).collect();
    let before = redefine::if_in_order(&definition);
    catalog::maintain(|| {
        spi::execute(&format!(
            "DELETE FROM pg_depend USING pg_rewrite r, pg_attribute WHERE (classid, objid, ev_class) = (r.tableoid, r.oid, {}::oid)
             AND (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, attrelid, attnum) AND {retyped}",
            definition.view,
        ))
    });
    SetAside { definition, is_as_written, printed, uses, authors, before }
}

impl SetAside {
    /// A type brings its casts, operators and checks, which would run as the stream table's owner. Only one who has the
    /// owner's rights can agree to those of a further role.
    fn check_authors<'a>(&self, mut authors: impl Iterator<Item = &'a Oid>, is_by_owner: bool) {
        let owner = relation::owner(self.definition.result).expect("the table exists");
        let acts_as_owner =
            |role| spi::select(&format!("SELECT pg_has_role({role}::oid, {owner}::oid, 'USAGE')"))[0][0] == true.into();
        if let Some(role) = authors.find(|role| !is_by_owner && !self.authors.contains(role) && !acts_as_owner(**role))
        {
            let message =
                format!("it would run code of the role {} with its owner's rights", session::role_name(*role));
            Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message)
                .detail("Only a role that has those rights can allow that.")
                .raise();
        }
    }

    /// Runs `work` on one form of the query, in the surroundings that it is meant for.
    fn with_text<T>(&self, is_as_written: bool, work: impl FnOnce(&str) -> T) -> T {
        match is_as_written {
            true => redefine::as_its_creator(&self.definition, || work(&self.definition.query)),
            false => redefine::as_its_owner(&self.definition, || work(&self.printed)),
        }
    }

    fn would_use(&self, is_as_written: bool) -> Result<Uses> {
        pg::transaction::rolled_back(|| {
            self.with_text(is_as_written, |sql| Uses::of(query::analyse(sql, redefine::store_candidate)))
        })
    }
}

fn follow(aside: &SetAside, keeps_values: bool, type_owners: &[Oid]) {
    let SetAside { definition, before, .. } = aside;
    let (name, before) = (definition.name(), before.as_ref().filter(|_| keeps_values));
    // In a diamond, it may have been bound anew already, on the way down the other side.
    let current = Definition::get(definition.id);
    let before = before.filter(|_| current.view == definition.view);
    let is_by_owner = relation::owner(definition.result).is_some_and(session::acts_as);
    let attempt = || {
        aside.check_authors(type_owners.iter(), is_by_owner);
        // A column that the statement has added could join a `*`, or take over a name.
        let reads_the_same = || aside.would_use(true).is_ok_and(|uses| uses.columns == aside.uses.columns);
        let is_as_written = aside.is_as_written && reads_the_same();
        aside.check_authors(aside.would_use(is_as_written).or_raise().authors.iter(), is_by_owner);
        aside.with_text(is_as_written, |sql| redefine::rebind(&current, sql, before, Compiled::rests_on_same_objects))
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
