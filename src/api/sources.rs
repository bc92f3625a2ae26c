//! What stream tables read: `list_sources()`, `dependency_tree()` and `change_buffer_sizes()`.

use super::cells::{array, words};
use super::observed::Observed;
use super::{is_visible, visible};
use crate::batch::{Row, Value};
use crate::catalog::{self, Definition, Reader, oid_value};
use crate::names::INTERNAL;
use crate::pg::call::{Call, Output};
use crate::pg::relation::{self, kinds};
use crate::pg::{self, Oid, Snapshot, spi, text};
use std::collections::{BTreeMap, BTreeSet};

/// The relations that hold its rows, by name. Views are looked through, and a parent stands for its partitions.
fn sources(definition: &Definition) -> BTreeMap<String, Oid> {
    let readers = Reader::of(definition.id, &Snapshot::latest());
    let captured = BTreeSet::from_iter(readers.iter().map(|reader| reader.source.0));
    let members = BTreeSet::from_iter(readers.iter().map(|reader| reader.relation));
    let objects = catalog::dependencies(definition.id);
    let is_uncaptured = |oid: &Oid| {
        ![0, kinds::VIEW].contains(&relation::kind(*oid))
            && *oid != definition.result
            && !members.contains(oid)
            && !relation::ancestors(*oid).iter().any(|above| objects.contains_key(above))
    };
    let all = captured.into_iter().chain(objects.keys().copied().filter(is_uncaptured));
    let is_users = |oid: &Oid| relation::names(*oid).is_some_and(|(schema, _)| schema != INTERNAL);
    all.filter(is_users).map(|oid| (relation::name(oid), oid)).collect()
}

fn kind(source: Oid) -> &'static str {
    match relation::kind(source) {
        kinds::FOREIGN_TABLE => "foreign_table",
        kinds::MATERIALIZED_VIEW => "materialized_view",
        _ if Definition::of_result(source).is_some() => "stream_table",
        _ => "table",
    }
}

/// Those whose changes are captured. NULL if the source's are not.
fn columns_used(readers: &[Reader], source: Oid) -> Value<'static> {
    let own = Vec::from_iter(readers.iter().filter(|reader| reader.source.0 == source));
    if own.is_empty() {
        return Value::Null;
    }
    let used =
        BTreeSet::from_iter(own.iter().flat_map(|reader| &reader.attributes).map(|[number, _]| i64::from(*number)));
    let all =
        spi::select(&format!("SELECT attnum, attname::text FROM pg_attribute WHERE attrelid = {source} ORDER BY 1"));
    let names = all.iter().filter(|row| row[0].word().is_some_and(|number| used.contains(&number)));
    array("text", names.filter_map(|row| text::of(&row[1])))
}

pub fn list(call: &Call) -> Output {
    let definition = visible(call);
    let readers = Reader::of(definition.id, &Snapshot::latest());
    let row =
        |(name, oid): (String, Oid)| vec![words(&name), oid_value(oid), words(kind(oid)), columns_used(&readers, oid)];
    Output::Rows(sources(&definition).into_iter().map(row).collect())
}

pub fn buffer_sizes(_: &Call) -> Output {
    let (Observed { tables, sources }, mut rows) = (Observed::now(), Vec::new());
    for table in &tables {
        for (oid, pending) in &table.sources {
            let [pending, bytes] = [*pending, sources[oid].log_bytes].map(|number| Value::from(number as i64));
            rows.push(vec![words(&table.name), words(&sources[oid].name), oid_value(*oid), pending, bytes]);
        }
    }
    Output::Rows(rows)
}

/// Each source, with the stream tables that read it beneath.
#[derive(Default)]
struct Tree {
    tables: BTreeMap<Oid, Definition>,
    readers: BTreeMap<Oid, BTreeMap<String, Oid>>,
    /// A table's readers are drawn only once, or each diamond would double the lines.
    drawn: BTreeSet<Oid>,
    rows: Vec<Row>,
}

impl Tree {
    /// `lead` goes before its own name, and `margin` before the lines beneath it.
    fn draw(&mut self, (name, oid): (String, Oid), depth: i64, lead: &str, margin: &str) {
        pg::check_stack_depth();
        let mut readers = self.readers.get(&oid).cloned().unwrap_or_default();
        let note = if self.drawn.insert(oid) || std::mem::take(&mut readers).is_empty() { "" } else { " (as above)" };
        let table = self.tables.get(&oid);
        self.rows.push(vec![
            words(&format!("{lead}{name}{note}")),
            words(&name),
            words(kind(oid)),
            depth.into(),
            table.map_or(Value::Null, |table| words(table.status())),
            table.map_or(Value::Null, |table| words(table.mode.name())),
        ]);
        while let Some(reader) = readers.pop_first() {
            let (branch, trunk) = if readers.is_empty() { ("`- ", "   ") } else { ("|- ", "|  ") };
            self.draw(reader, depth + 1, &format!("{margin}{branch}"), &format!("{margin}{trunk}"));
        }
    }
}

pub fn tree(_: &Call) -> Output {
    let (mut tree, mut roots) = (Tree::default(), BTreeMap::new());
    let visible = Definition::all().into_iter().filter(is_visible);
    tree.tables = visible.map(|definition| (definition.result, definition)).collect();
    for (result, definition) in &tree.tables {
        let sources = sources(definition);
        if sources.is_empty() {
            roots.insert(definition.name(), *result);
        }
        for (name, source) in sources {
            tree.readers.entry(source).or_default().insert(definition.name(), *result);
            if !tree.tables.contains_key(&source) {
                roots.insert(name, source);
            }
        }
    }
    roots.into_iter().for_each(|root| tree.draw(root, 0, "", ""));
    Output::Rows(tree.rows)
}
