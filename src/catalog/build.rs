//! What was derived from a definition. None of it is dumped.

use super::table::{CatalogTable, oid_value, word};
use crate::batch::{Row, Value};
use crate::dvm::logical::passes::statistics::Spread;
use crate::pg::relation::SourceId;
use crate::pg::{Oid, Snapshot, text};
use std::collections::BTreeMap;

pub(super) const BUILDS: CatalogTable = CatalogTable("builds", "builds_pkey");
const DEPENDENCIES: CatalogTable = CatalogTable("dependencies", "dependencies_pkey");
pub(super) const DEPENDENCIES_BY_ID: CatalogTable = CatalogTable("dependencies", "dependencies_id");
const READERS: CatalogTable = CatalogTable("readers", "readers_pkey");
const READERS_BY_ID: CatalogTable = CatalogTable("readers", "readers_id");

/// By table and attribute number.
pub type Spreads = BTreeMap<Oid, BTreeMap<i16, Spread>>;

/// A stream table with none has been restored from a dump.
#[derive(Clone, Debug, PartialEq)]
pub struct Build {
    /// Of the query's meaning and of the layout of its state.
    pub fingerprint: i64,
    /// It has an input that is not captured, and so is always out of date.
    pub is_always_due: bool,
    /// A crash would empty one of its tables.
    pub unlogged: bool,
    pub window_strategy: String,
    /// Row-level security on a source applies to its owner.
    pub under_policy: bool,
    /// The positions of the columns that tell its rows apart.
    pub key: Option<Vec<usize>>,
    /// The statistics that its states were chosen by.
    pub spreads: Spreads,
}

impl Build {
    pub fn find(id: i64) -> Option<Self> {
        Self::under(id, &Snapshot::latest())
    }

    pub fn under(id: i64, snapshot: &Snapshot) -> Option<Self> {
        let row = BUILDS.rows_under(snapshot, &[id.into()]).pop()?;
        let window_strategy = text::of(&row[4]).unwrap_or_default();
        Some(Self {
            fingerprint: word(&row[1]),
            is_always_due: word(&row[2]) != 0,
            unlogged: word(&row[3]) != 0,
            window_strategy,
            // These columns are missing until the extension is updated from 0.1.0.
            under_policy: row.get(5).is_some_and(|flag| word(flag) != 0),
            key: row.get(6).and_then(text::of).and_then(|key| serde_json::from_str(&key).ok()),
            spreads: row
                .get(7)
                .and_then(text::of)
                .and_then(|json| serde_json::from_str(&json).ok())
                .unwrap_or_default(),
        })
    }

    pub fn store(&self, id: i64) {
        BUILDS.put(
            1,
            &[
                id.into(),
                self.fingerprint.into(),
                self.is_always_due.into(),
                self.unlogged.into(),
                text::value(&self.window_strategy),
                self.under_policy.into(),
                self.key.as_ref().map_or(Value::Null, |key| text::value(&format!("{key:?}")).into_owned()),
                text::value(&serde_json::to_string(&self.spreads).expect("its keys are numbers")),
            ],
        );
    }
}

/// The stream tables that DDL on the object may matter to.
pub fn dependents(object: Oid) -> Vec<i64> {
    DEPENDENCIES.rows(&[oid_value(object)]).iter().map(|row| word(&row[1])).collect()
}

/// The objects that a stream table rests on, each with a hash of what matters of its definition.
pub type Dependencies = BTreeMap<Oid, i64>;

pub fn dependencies(id: i64) -> Dependencies {
    dependencies_under(id, &Snapshot::latest())
}

pub fn dependencies_under(id: i64, snapshot: &Snapshot) -> Dependencies {
    DEPENDENCIES_BY_ID
        .rows_under(snapshot, &[id.into()])
        .iter()
        .map(|row| (word(&row[0]) as Oid, word(&row[2])))
        .collect()
}

pub fn set_dependencies(id: i64, objects: &Dependencies) {
    DEPENDENCIES_BY_ID.delete(&[id.into()]);
    for (object, version) in objects {
        DEPENDENCIES.insert(&[oid_value(*object), id.into(), (*version).into()]);
    }
}

/// A stream table's use of one table: a source, or one of its partitions or children.
#[derive(Clone, Debug, PartialEq)]
pub struct Reader {
    pub relation: Oid,
    pub id: i64,
    pub source: SourceId,
    /// The number of each attribute that is read: in the source, and in the relation.
    pub attributes: Vec<[i16; 2]>,
    /// Changes whenever the relation's capture triggers do. Zero for a partitioned table.
    pub trigger_version: i64,
}

impl Reader {
    fn from_row(row: Row) -> Self {
        let (numbers, _) = row[4].bytes().unwrap_or_default().as_chunks::<2>();
        Self {
            relation: word(&row[0]) as Oid,
            id: word(&row[1]),
            source: (word(&row[2]) as Oid, word(&row[3]) != 0),
            attributes: numbers.as_chunks::<2>().0.iter().map(|pair| pair.map(i16::from_le_bytes)).collect(),
            trigger_version: word(&row[5]),
        }
    }

    pub fn all() -> Vec<Self> {
        READERS.rows(&[]).into_iter().map(Self::from_row).collect()
    }

    pub fn of(id: i64, snapshot: &Snapshot) -> Vec<Self> {
        READERS_BY_ID.rows_under(snapshot, &[id.into()]).into_iter().map(Self::from_row).collect()
    }

    pub fn of_relation(relation: Oid, snapshot: &Snapshot) -> Vec<Self> {
        READERS.rows_under(snapshot, &[oid_value(relation)]).into_iter().map(Self::from_row).collect()
    }

    fn key(&self) -> [Value<'static>; 4] {
        [oid_value(self.relation), self.id.into(), oid_value(self.source.0), self.source.1.into()]
    }

    pub fn store(&self) {
        let attributes: Vec<u8> = self.attributes.iter().flatten().flat_map(|number| number.to_le_bytes()).collect();
        READERS.put(4, &[&self.key()[..], &[attributes.into(), self.trigger_version.into()]].concat());
    }

    pub fn delete(&self) {
        READERS.delete(&self.key());
    }
}
