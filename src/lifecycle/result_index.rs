//! The index through which a refresh finds a stream table's rows.

use super::compile::Compiled;
use crate::catalog::{self, Definition};
use crate::dvm::state::Locator;
use crate::names::{INTERNAL, identifier, list};
use crate::pg::lock::{self, Lock};
use crate::pg::relation::{self, Index};
use crate::pg::{self, Oid, Relation, query, spi};

const PREFIX: &str = "pg_trickle_";

/// Ends the name of our index. It tells what a hash is of, and changes when the hashes do.
fn suffix(compiled: &Compiled) -> String {
    let positions = compiled.locator.positions();
    let shapes: String = positions.iter().map(|position| pg::composite_shapes(&compiled.types[*position])).collect();
    let of = if matches!(compiled.locator, Locator::Image(_)) { "image" } else { "" };
    format!("_{:x}", crc32fast::hash((list(positions) + &shapes + of).as_bytes()))
}

/// The indexes that we have put on the table, each with its name.
fn ours(table: &Relation) -> Vec<(Index, String)> {
    let named = table.indexes().into_iter().filter_map(|index| Some((relation::names(index.oid)?.1, index)));
    named
        .filter(|(name, index)| name.starts_with(PREFIX) && !index.constrains)
        .map(|(name, index)| (index, name))
        .collect()
}

/// The index that serves the locator. A user's key does, if it is on the same columns.
pub fn find(compiled: &Compiled, table: &Relation) -> Option<Oid> {
    let (suffix, attributes) = (suffix(compiled) + "_key", table.attributes());
    let (numbers, declared): (Vec<_>, _) = match &compiled.locator {
        Locator::Columns(key) => (key.iter().map(|position| attributes[*position].number).collect(), table.indexes()),
        Locator::Hash(_) | Locator::Image(_) => (vec![0], Vec::new()),
    };
    let declared = declared.into_iter().filter(|index| index.is_key() && table.is_in_default_order(index));
    let made = ours(table).into_iter().filter(|(_, name)| name.contains(&suffix)).map(|(index, _)| index);
    declared
        .chain(made)
        .find(|index| index.is_btree && index.is_complete && index.keys == numbers)
        .map(|index| index.oid)
}

/// What the index of a locator is on. `name` gives a column as SQL.
pub fn keys(locator: &Locator, name: impl Fn(usize) -> String) -> String {
    let columns = list(locator.positions().iter().copied().map(name));
    match locator {
        Locator::Columns(_) => columns,
        Locator::Hash(_) => format!("{INTERNAL}.key_hash({columns})"),
        Locator::Image(_) => format!("{INTERNAL}.key_hash({INTERNAL}.image({columns}))"),
    }
}

/// A locator with no columns needs none.
pub fn find_or_create(compiled: &Compiled) -> Option<Oid> {
    let (definition, positions) = (&compiled.definition, compiled.locator.positions());
    let open = || Relation::open(definition.result, Lock::AccessShare);
    if positions.is_empty() {
        return None;
    }
    let found = find(compiled, &open());
    found.or_else(|| {
        let attributes = open().attributes();
        let keys = keys(&compiled.locator, |position| identifier(&attributes[position].name));
        let (schema, _) = relation::names(definition.result)?;
        let name = query::unused_name(&schema, &format!("{PREFIX}{}{}", definition.id, suffix(compiled)), "key");
        catalog::maintain(|| {
            spi::execute(&format!("CREATE INDEX {} ON {} ({keys})", identifier(&name), definition.name()))
        });
        find(compiled, &open())
    })
}

/// Whether a restore has made whichever index the table was dumped with.
pub fn is_restored(compiled: &Compiled, table: &Relation) -> bool {
    compiled.locator.positions().is_empty() || !ours(table).is_empty() || find(compiled, table).is_some()
}

fn drop_each(indexes: impl IntoIterator<Item = Oid>) {
    catalog::maintain(|| {
        indexes.into_iter().for_each(|oid| spi::execute(&format!("DROP INDEX {}", relation::name(oid))))
    });
}

pub fn rebuild(definition: &Definition) {
    let indexes = ours(&Relation::open(definition.result, Lock::RowExclusive));
    catalog::maintain(|| {
        indexes.iter().for_each(|(index, _)| spi::execute(&format!("REINDEX INDEX {}", relation::name(index.oid))))
    });
}

/// Drops the indexes that we have put on a stream table.
pub fn drop_all(definition: &Definition) {
    let indexes = ours(&Relation::open(definition.result, Lock::AccessExclusive));
    drop_each(indexes.iter().map(|(index, _)| index.oid));
}

/// Drops our indexes for earlier keys. A refresh leaves those, since it must not block readers.
/// This waits for no one, and returns `false` if it would have had to.
pub fn drop_superseded(compiled: &Compiled) -> bool {
    let table = Relation::open(compiled.definition.result, Lock::AccessShare);
    let (indexes, in_use) = (ours(&table), find(compiled, &table));
    drop(table);
    // An index that is not valid may be the work of a REINDEX that is still running.
    let valid = indexes.iter().filter(|(index, _)| index.is_complete).map(|(index, _)| index.oid);
    let superseded: Vec<_> = valid.filter(|oid| in_use.is_some_and(|used| used != *oid)).collect();
    superseded.is_empty() || {
        let is_free = lock::try_relation(compiled.definition.result, Lock::AccessExclusive);
        drop_each(superseded.into_iter().filter(|_| is_free));
        is_free
    }
}
