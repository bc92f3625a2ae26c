//! Gives a stream table another query, or the same one bound anew.

use super::columns::{self, Alteration, Columns};
use super::compile::Compiled;
use super::{frozen_rows, protection, result_index, settings, state_tables, storage};
use crate::capture;
use crate::catalog::{self, Build, Definition, Frontier};
use crate::error::{Error, OrRaise, SqlState};
use crate::host::pending::Pending;
use crate::names::INTERNAL;
use crate::pg::lock::{self, Lock};
use crate::pg::query::{self, Analysed};
use crate::pg::{self, Local, Oid, Snapshot, extension, relation, session, spi, transaction};

/// The stream tables that are to be refreshed when the outermost `then_refill` ends, in order.
static TO_REFILL: Local<Option<Vec<i64>>> = Local::new(None);
static REFRESH: Local<fn(i64)> = Local::new(|_| ());

/// Called once, as the library is loaded.
pub fn install(refresh: fn(i64)) {
    REFRESH.set(refresh);
}

/// Runs `work`, and then refreshes the stream tables that it has left without their rows. A chain of them
/// is thus refreshed only once all have their new columns.
pub fn then_refill<T>(work: impl FnOnce() -> T) -> T {
    if TO_REFILL.with(|ids| ids.is_some() || ids.replace(Vec::new()).is_some()) {
        return work();
    }
    let outcome = pg::catch(work);
    let (ids, outcome) = (TO_REFILL.with(Option::take).unwrap_or_default(), outcome.or_raise());
    ids.into_iter().rev().for_each(REFRESH.get());
    outcome
}

/// Only within `then_refill`.
pub fn refill(id: i64) {
    if Frontier::find(id, &Snapshot::latest()).is_some_and(|frontier| frontier.data_timestamp.is_some()) {
        TO_REFILL.with(|ids| ids.as_mut().expect("a refill is expected").push(id));
    }
}

pub fn checked_columns(query: &Analysed) -> Columns {
    let (columns, mut seen) = (query.columns(), std::collections::BTreeSet::new());
    if let Some((name, _)) = columns.iter().find(|(name, _)| !seen.insert(name.clone())) {
        let error =
            Error::new(SqlState::DUPLICATE_COLUMN, format!("the query has more than one column named \"{name}\""));
        error.hint("Give each column a name of its own with AS.").raise();
    }
    columns
}

/// `name` is that of the stream table, without its schema.
pub fn store_view(query: Analysed, name: &str, result: Oid) -> Oid {
    let name = query::unused_name(INTERNAL, name, "query");
    let view = catalog::maintain(|| query.store(INTERNAL, &name));
    protection::revoke_all(view);
    extension::tie(view, result);
    view
}

/// Drops the definition's view, and returns one of the query.
pub fn replace_view(definition: &Definition, query: Analysed) -> Oid {
    let view = store_view(query, &relation::names(definition.result).unwrap_or_default().1, definition.result);
    capture::cleanup::discard(definition.view);
    extension::untie(definition.view);
    catalog::maintain(|| spi::execute(&format!("DROP VIEW {}", relation::name(definition.view))));
    view
}

/// The query with its columns in the order that the table will have them.
pub fn arranged<'a>(query: Analysed<'a>, alteration: &Alteration) -> Analysed<'a> {
    if alteration.keeps_order() {
        query
    } else {
        session::with_settings(settings::PRINTING, || query.reordered(&alteration.order))
    }
}

/// The columns of a query that is meant to be the definition's own, under the names that the table has for them.
fn as_renamed(definition: &Definition, query: &Analysed) -> Columns {
    let (of_view, of_table) = (columns::of(definition.view), columns::of(definition.result));
    let name = |name: String| {
        of_view.iter().position(|(known, _)| *known == name).map_or(name, |place| of_table[place].0.clone())
    };
    checked_columns(query).into_iter().map(|(old, ty)| (name(old), ty)).collect()
}

/// A view that is to be looked at, and then rolled back.
pub fn store_candidate(query: Analysed) -> Oid {
    catalog::maintain(|| query.store(INTERNAL, &format!("candidate_{}", transaction::xid())))
}

/// Whether the text means, as the current role and under its settings, the query that the stream table has.
pub fn means_its_query(definition: &Definition, sql: &str) -> bool {
    let is_same = |query: Analysed| {
        let alteration = Alteration::new(definition, &as_renamed(definition, &query));
        alteration.is_empty() && {
            let view = store_candidate(arranged(query, &alteration));
            spi::select(&format!("SELECT pg_get_viewdef({view}::oid) = pg_get_viewdef({}::oid)", definition.view))[0][0]
                == true.into()
        }
    };
    transaction::rolled_back(|| query::analyse(sql, is_same)).or_raise()
}

/// For a user's new query. The stream table is locked against all, and `definition` is yet to be stored.
pub fn replace_query(definition: &mut Definition, query: Analysed) {
    let alteration = Alteration::new(definition, &checked_columns(&query));
    alteration.announce(definition);
    definition.view = replace_view(definition, arranged(query, &alteration));
    if let Some(built) = Build::find(definition.id) {
        Build { spreads: Default::default(), ..built }.store(definition.id);
    }
    result_index::drop_all(definition);
    definition.settings = settings::of_session();
    alter_columns(&Definition::get(definition.id), definition, &alteration);
    Frontier::require_recompute(definition.id, "its query was replaced");
}

/// Gives the table of the definition `old` the columns of `new`. Returns the condition of the rows that are to stay
/// as they are, if there are any.
pub fn alter_columns(old: &Definition, new: &Definition, alteration: &Alteration) -> Option<String> {
    let old = Definition { frozen_where: new.frozen_where.as_ref().and(old.frozen_where.clone()), ..old.clone() };
    let frozen = frozen_rows::count(&old);
    as_its_owner(&old, || alteration.apply(&old, false));
    let old = Definition { settings: new.settings.clone(), ..old };
    frozen_rows::check_still_frozen(&old, frozen);
    let condition = new.frozen_where.as_ref().filter(|_| frozen > 0)?;
    frozen_rows::check_covered(&old, condition);
    old.frozen_where
}

pub fn as_its_owner<T>(definition: &Definition, work: impl FnOnce() -> T) -> T {
    settings::as_owner(definition, relation::owner(definition.result).expect("the table exists"), work)
}

/// Runs `work` as the owner, with names meaning what they did to the creator.
pub fn as_its_creator<T>(definition: &Definition, work: impl FnOnce() -> T) -> T {
    // Otherwise the session's temporary tables would come first.
    let path =
        crate::names::list([settings::search_path(definition), "pg_temp"].into_iter().filter(|part| !part.is_empty()));
    as_its_owner(definition, || session::with_settings([("search_path", &*path)], work))
}

/// Its plan, if the stored rows and states are that plan's, and its own log asks for nothing.
pub fn if_in_order(definition: &Definition) -> Option<Compiled> {
    let compiled = pg::subtransaction(|| Compiled::uncached(definition.id)).ok().filter(storage::is_usable)?;
    let snapshot = Snapshot::latest();
    let position = Frontier::find(definition.id, &snapshot)?.position;
    Pending::has_only_plain_marks(definition, &position, &snapshot).then_some(compiled)
}

/// Binds the same query anew, within `then_refill`. `sql` is read under the current role and settings.
/// `before` is its plan until now, if nothing has happened to its sources' values. The stored rows and states then
/// stand, if the new plan has states like the old and `is_same` says so too. Returns whether they do.
pub fn rebind(
    definition: &Definition,
    sql: &str,
    before: Option<&Compiled>,
    is_same: fn(&Compiled, &Compiled) -> bool,
) -> bool {
    let mut definition = definition.clone();
    let is_emptied = query::analyse(sql, |query| {
        let (old, wanted) = (columns::of(definition.result), as_renamed(&definition, &query));
        let alteration = Alteration::new(&definition, &wanted);
        definition.view = replace_view(&definition, arranged(query, &alteration));
        let is_alike =
            |(name, ty): &columns::Column| old.iter().any(|old| old.0 == *name && columns::is_stored_alike(&old.1, ty));
        let keeps_values = before.is_some() && alteration.retyped.iter().all(is_alike);
        if !alteration.is_empty() {
            lock::relation(definition.result, Lock::AccessExclusive);
            result_index::drop_all(&definition);
            alteration.announce(&definition);
            session::with_safe_path(|| alteration.apply(&definition, keeps_values));
        }
        let has_like_columns = old.len() == wanted.len() && !alteration.adds_columns() && wanted.iter().all(is_alike);
        !(alteration.is_empty() || keeps_values && has_like_columns)
    });
    definition.store();
    capture::note_catalog_change();
    capture::note_attached(definition.id);
    let after = Compiled::uncached(definition.id);
    let plans =
        before.filter(|before| !is_emptied && is_same(before, &after)).map(|before| (&before.plan, &after.plan));
    let stands = match plans {
        Some((Ok(old), Ok(new))) if state_tables::are_alike(old, new) => {
            (state_tables::convert(definition.id, old, new), true).1
        }
        Some((Err(_), Err(_))) => true,
        _ => false,
    };
    if stands {
        after.build.store(definition.id);
        catalog::set_dependencies(definition.id, &after.objects);
    } else {
        Frontier::require_recompute(definition.id, "its query was bound anew");
    }
    storage::prepare(&Compiled::get(definition.id, Lock::RowExclusive));
    capture::mark(&definition, None);
    if is_emptied {
        refill(definition.id);
    }
    stands
}
