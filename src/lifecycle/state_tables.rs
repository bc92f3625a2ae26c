//! Makes and drops the tables that hold a plan's states.

use super::protection::{create_guard, revoke_all};
use crate::catalog;
use crate::dvm::access::Paths;
use crate::dvm::expr::Access;
use crate::dvm::logical::tree::NodeId;
use crate::dvm::operators::Probe;
use crate::dvm::physical::Plan;
use crate::dvm::sql::{Scalar, Unary, print_scalar};
use crate::dvm::state::{Extra, Layout, Locator};
use crate::dvm::types::Type;
use crate::host::storage::{LONG_INDEX, MAIN_INDEX};
use crate::names::{INTERNAL, direction, leading, list};
use crate::pg::{self, Oid, extension, relation, spi};
use std::collections::BTreeSet;
use std::rc::Rc;

/// The start of the names of a stream table's state tables.
pub fn prefix(id: i64) -> String {
    format!("state_{id}")
}

/// Each with its name.
pub fn all(id: i64) -> impl Iterator<Item = (String, Oid)> {
    let names = (1..).map(move |number| format!("{}_{number}", prefix(id)));
    names.map_while(|name| extension::relation(&name).map(|oid| (name, oid)))
}

/// Whether the plan has the state tables and indexes that it needs, and no others.
pub fn exist(id: i64, plan: Option<&Plan>) -> bool {
    let mut layouts = plan.iter().flat_map(|plan| plan.layouts().values());
    let has_index = |layout: &Layout, suffix| relation::find(INTERNAL, &format!("{}{suffix}", layout.table)).is_some();
    all(id).count() == layouts.clone().count()
        && layouts.all(|layout| indexes(layout).into_iter().all(|(suffix, _)| has_index(layout, suffix)))
}

/// The layout's columns are `v0`, `v1` and so on.
pub fn create(plan: &Plan) {
    let probes = plan.probes();
    for (id, layout) in plan.layouts() {
        let names = (0..layout.columns.len()).map(|position| format!("v{position}"));
        let names = names.chain(layout.extras.iter().map(|(extra, _)| extra.name().into()));
        let keys = indexes(layout).into_iter().map(|(suffix, rest)| (format!("{}{suffix}", layout.table), rest));
        let probed = probed_indexes(*id, layout, &probes).into_iter().map(|rest| (String::new(), rest));
        create_table(
            &layout.table,
            names.zip(layout.types()).collect(),
            layout.churn.fillfactor(|| 0.0),
            keys.chain(probed),
        );
    }
}

/// It belongs to the extension, so that it is not dumped. Each index has a name, which may be empty, and a definition.
pub fn create_table(
    name: &str,
    columns: Vec<(String, Rc<Type>)>,
    fillfactor: u8,
    indexes: impl Iterator<Item = (String, String)>,
) {
    let table = format!("{INTERNAL}.{name}");
    let declared = list(columns.iter().map(super::columns::declaration));
    let commands = [
        format!("CREATE TABLE {table} ({declared}) USING heap WITH (fillfactor = {fillfactor})"),
        format!("ALTER TABLE {table} REPLICA IDENTITY FULL"),
    ];
    // ANALYZE runs as the table's owner, and can call functions of a user's range type.
    let unsampled = columns.iter().filter(|(name, ty)| name == Extra::Encoded.name() || pg::may_run_user_code(ty));
    let commands = commands
        .into_iter()
        .chain(unsampled.map(|(name, _)| format!("ALTER TABLE {table} ALTER {name} SET STATISTICS 0")))
        .chain(indexes.map(|(name, rest)| format!("CREATE INDEX {name} ON {table} {rest}")));
    catalog::maintain(|| commands.for_each(|command| spi::execute(&command)));
    let oid = relation::find(INTERNAL, name).expect("the table was just made");
    revoke_all(oid);
    create_guard(oid, "protect", "protect");
    catalog::maintain(|| spi::execute(&format!("ALTER EXTENSION pg_trickle ADD TABLE {table}")));
}

/// The suffix and the definition of each index that a state is maintained through.
fn indexes(layout: &Layout) -> Vec<(&'static str, String)> {
    match (&layout.order, &layout.locator) {
        (Some(order), _) => {
            let keys = order
                .keys
                .iter()
                .map(|key| format!("v{} {}", key.position, direction(key.descending, key.nulls_first)));
            let main = format!("(hash, {}tie)", leading(keys));
            match order.has_long_rows {
                true => vec![(MAIN_INDEX, main + " WHERE NOT long"), (LONG_INDEX, "(hash, tie) WHERE long".into())],
                false => vec![(MAIN_INDEX, main)],
            }
        }
        (None, Locator::Hash(_) | Locator::Image(_)) => vec![(MAIN_INDEX, "(hash)".into())],
        (None, Locator::Columns(key)) if key.is_empty() => Vec::new(),
        (None, Locator::Columns(key)) => {
            vec![(MAIN_INDEX, format!("({})", list(key.iter().map(|position| format!("v{position}")))))]
        }
    }
}

/// The definitions of the indexes through which other operators read a state.
fn probed_indexes(id: NodeId, layout: &Layout, probes: &BTreeSet<Probe>) -> BTreeSet<String> {
    // Of a window with a cap, only a few rows are output.
    let present = layout.present.as_ref().filter(|_| layout.order.is_some()).map(|rank| layout.position(rank));
    let index = |paths: &Paths| match (probed_index(layout, paths), present) {
        (Some(index), Some(rank)) => Some(format!("{index} WHERE v{rank} IS NOT NULL")),
        (None, Some(rank)) => Some(format!("(hash) WHERE v{rank} IS NOT NULL")),
        (index, None) => index,
    };
    probes.iter().filter(|(holder, _)| *holder == id).filter_map(|(_, paths)| index(paths)).collect()
}

fn probed_index(layout: &Layout, paths: &Paths) -> Option<String> {
    /// So many short values always fit an entry.
    const MAX_COLUMNS: usize = 3;
    let by = |wanted: Access, fits: fn(&Type) -> bool| {
        let found = paths.iter().filter(move |(column, access)| *access == wanted && fits(&column.ty));
        found.map(|(column, _)| layout.position(column))
    };
    let mut keys = Vec::new();
    for key in
        by(Access::Equal, Type::fits_btree).take(MAX_COLUMNS - 1).chain(by(Access::Range, Type::fits_btree).take(1))
    {
        keys.extend((!keys.contains(&key)).then_some(key));
    }
    if !keys.is_empty() {
        let has_key = |key: &[usize]| key.starts_with(&keys) || key.iter().all(|position| keys.contains(position));
        let is_served = matches!(&layout.locator, Locator::Columns(key) if !key.is_empty() && has_key(key));
        return (!is_served).then(|| format!("({})", list(keys.iter().map(|key| format!("v{key}")))));
    }
    let clamped = |key| format!("({})", print_scalar(&Scalar::Attribute(format!("v{key}")).unary(Unary::Clamped)));
    let hashed = by(Access::Equal, |ty| ty.hashable).map(|key| format!("USING hash (v{key})"));
    let inverted = by(Access::Element, |_| true).map(|key| format!("USING gin (v{key}) WITH (fastupdate = off)"));
    hashed.chain(inverted).chain(by(Access::Clamped, |_| true).map(clamped)).next()
}

/// Whether `convert` can make the states of the one plan those of the other.
pub fn are_alike(a: &Plan, b: &Plan) -> bool {
    let shape = |layout: &Rc<Layout>| {
        let types = layout.columns.iter().map(|column| (column.ty.stored_as(), column.ty.collation));
        let extras = layout.extras.iter().map(|(extra, _)| extra.name()).filter(|name| *name != Extra::Hash.name());
        let order =
            layout.order.as_ref().map(|order| (order.keys.clone(), order.has_long_rows, layout.locator.clone()));
        let key = (layout.locator.positions().to_vec(), matches!(layout.locator, Locator::Image(_)));
        (Vec::from_iter(types), Vec::from_iter(extras), order, key, layout.result_key.clone())
    };
    a.layouts().values().map(shape).eq(b.layouts().values().map(shape)) && a.scans_of_states() == b.scans_of_states()
}

/// Copies a stream table's states into tables of the new plan's types, if those differ. A key that may now be
/// too long for a B-tree gets a hash.
pub fn convert(id: i64, old: &Plan, new: &Plan) {
    let types = |plan: &Plan| Vec::from_iter(plan.layouts().values().map(|layout| layout.types()));
    if types(old) == types(new) {
        return;
    }
    let aside = catalog::Definition::next_id();
    hand_over(id, aside);
    create(new);
    for ((source, _), (old, new)) in all(aside).zip(old.layouts().values().zip(new.layouts().values())) {
        let column = |position| format!("v{position}");
        let extra = |(extra, _): &(Extra, _)| match old.extras.iter().any(|(kept, _)| kept == extra) {
            true => extra.name().into(),
            false => format!("{INTERNAL}.key_hash({})", list(new.locator.positions().iter().copied().map(column))),
        };
        let values = list((0..new.columns.len()).map(column).chain(new.extras.iter().map(extra)));
        catalog::maintain(|| {
            spi::execute(&format!("INSERT INTO {INTERNAL}.{} SELECT {values} FROM {INTERNAL}.{source}", new.table))
        });
    }
    drop_all(aside);
}

/// Makes the states of one stream table those of another, which has none.
pub fn hand_over(from: i64, to: i64) {
    for (number, (old, _)) in (1..).zip(all(from).collect::<Vec<_>>()) {
        let new = format!("{}_{number}", prefix(to));
        for suffix in ["", MAIN_INDEX, LONG_INDEX] {
            catalog::maintain(|| {
                spi::execute(&format!("ALTER TABLE IF EXISTS {INTERNAL}.{old}{suffix} RENAME TO {new}{suffix}"))
            });
        }
    }
}

pub fn drop_all(id: i64) {
    Vec::from_iter(all(id)).into_iter().for_each(|(_, table)| drop_table(table));
}

/// For a table that belongs to the extension.
pub fn drop_table(table: Oid) {
    let table = relation::name(table);
    catalog::maintain(|| spi::execute(&format!("ALTER EXTENSION pg_trickle DROP TABLE {table}; DROP TABLE {table}")));
}
