//! What a user asked for.

use super::table::{self, CatalogTable, oid_value, word};
use crate::batch::{Row, Value};
use crate::error::{Error, SqlState};
use crate::pg::{IndexScan, Oid, Snapshot, Timestamp, extension, lock, relation, text};
use std::collections::BTreeMap;

pub(super) const DEFINITIONS: CatalogTable = CatalogTable("definitions", "definitions_pkey");
const BY_RESULT: CatalogTable = CatalogTable("definitions", "definitions_result");

/// How a stream table is refreshed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Mode {
    Auto,
    Differential,
    Full,
    Immediate,
}

impl Mode {
    pub const NAMES: [(&str, Self); 4] = [
        ("AUTO", Self::Auto),
        ("DIFFERENTIAL", Self::Differential),
        ("FULL", Self::Full),
        ("IMMEDIATE", Self::Immediate),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }
}

/// A stream table's query and options.
#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    pub id: i64,
    /// The stream table itself.
    pub result: Oid,
    /// Holds the query.
    pub view: Oid,
    pub query: String,
    /// `None` in IMMEDIATE mode.
    pub schedule: Option<String>,
    pub mode: Mode,
    pub is_suspended: bool,
    /// It is refreshed together with the rest of its diamond.
    pub is_atomic: bool,
    pub settings: BTreeMap<String, String>,
    pub frozen_where: Option<String>,
    pub is_late_binding: bool,
    /// Those that are notified of its refreshes, each with when it was subscribed.
    pub channels: BTreeMap<String, Timestamp>,
}

/// Among the settings of a part on a worker of Citus: what it was made from.
const PART_OF: &str = "part of";

impl Definition {
    /// With the default options, and as yet no table and no settings.
    pub fn blank(sql: &str) -> Self {
        Self {
            id: 0,
            result: 0,
            view: 0,
            query: sql.into(),
            schedule: None,
            mode: Mode::Auto,
            is_suspended: false,
            is_atomic: true,
            settings: BTreeMap::new(),
            frozen_where: None,
            is_late_binding: false,
            channels: BTreeMap::new(),
        }
    }

    fn from_row(row: Row) -> Self {
        let text = |column: usize| text::of(&row[column]).unwrap_or_default();
        Self {
            id: word(&row[0]),
            result: word(&row[1]) as Oid,
            view: word(&row[2]) as Oid,
            query: text(3),
            schedule: text::of(&row[4]),
            mode: Mode::NAMES.iter().find(|(name, _)| *name == text(5)).map_or(Mode::Auto, |(_, mode)| *mode),
            is_suspended: text(6) == "SUSPENDED",
            is_atomic: text(7) == "atomic",
            settings: serde_json::from_str(&text(8)).unwrap_or_default(),
            // These columns are missing until the extension is updated from 0.1.0.
            frozen_where: row.get(9).and_then(text::of),
            is_late_binding: row.get(10).is_some_and(|flag| word(flag) != 0),
            channels: row
                .get(11)
                .and_then(text::of)
                .and_then(|json| serde_json::from_str(&json).ok())
                .unwrap_or_default(),
        }
    }

    /// A restored definition keeps its id, of which the sequence knows nothing.
    pub fn next_id() -> i64 {
        let mut ids = std::iter::repeat_with(|| relation::next_value(table::find("ids")));
        ids.find(|id| Self::find(*id).is_none()).expect("it is endless")
    }

    /// Includes those whose table was dropped while event triggers were off.
    pub fn ids() -> Vec<i64> {
        DEFINITIONS.rows(&[]).iter().map(|row| word(&row[0])).collect()
    }

    pub fn all() -> Vec<Self> {
        DEFINITIONS
            .rows(&[])
            .into_iter()
            .map(Self::from_row)
            .filter(|definition| relation::exists(definition.result))
            .collect()
    }

    /// Whether the database has a stream table.
    pub fn any() -> bool {
        let (table, snapshot) = (DEFINITIONS.open(lock::Lock::AccessShare), Snapshot::latest());
        let mut scan = IndexScan::new(&table, DEFINITIONS.index(), &snapshot);
        scan.seek(&[]);
        scan.forward().is_some()
    }

    pub fn find(id: i64) -> Option<Self> {
        DEFINITIONS.rows(&[id.into()]).pop().map(Self::from_row)
    }

    pub fn get(id: i64) -> Self {
        Self::find(id).unwrap_or_else(|| {
            Error::new(SqlState::UNDEFINED_TABLE, format!("stream table {id} does not exist")).raise()
        })
    }

    pub fn of_result(relation: Oid) -> Option<Self> {
        BY_RESULT.rows(&[oid_value(relation)]).pop().map(Self::from_row)
    }

    /// Includes those whose table is being dropped.
    pub fn of_any(relations: &[Oid]) -> Vec<Self> {
        let all = DEFINITIONS.rows(&[]).into_iter().map(Self::from_row);
        all.filter(|definition| relations.contains(&definition.result) || relations.contains(&definition.view))
            .collect()
    }

    pub fn store(&self) {
        let settings = serde_json::to_string(&self.settings).expect("strings can be written");
        let channels = serde_json::to_string(&self.channels).expect("strings can be written");
        let row = [
            self.id.into(),
            oid_value(self.result),
            oid_value(self.view),
            text::value(&self.query),
            self.schedule.as_deref().map_or(Value::Null, text::value),
            text::value(self.mode.name()),
            text::value(self.status()),
            text::value(if self.is_atomic { "atomic" } else { "none" }),
            text::value(&settings),
            self.frozen_where.as_deref().map_or(Value::Null, text::value),
            self.is_late_binding.into(),
            text::value(&channels),
        ];
        relation::invalidate(self.result);
        DEFINITIONS.put(1, &row);
        super::dump::write(self);
    }

    /// Takes the lock that a refresh or a change of the definition holds until it commits. Those
    /// who need several take them in the order of their ids, after their locks on tables.
    pub fn lock(id: i64) {
        lock::row(DEFINITIONS.oid(), id, true);
    }

    /// Keeps all that out, but not others who share it.
    pub fn share(id: i64) {
        lock::object(DEFINITIONS.oid(), (id as u32, 0), lock::Sharing::Shared, true);
    }

    pub fn try_lock(id: i64) -> bool {
        lock::row(DEFINITIONS.oid(), id, false)
    }

    pub fn status(&self) -> &'static str {
        if self.is_suspended { "SUSPENDED" } else { "ACTIVE" }
    }

    /// Whether writers maintain it.
    pub fn is_immediate(&self) -> bool {
        self.mode == Mode::Immediate && !self.is_suspended
    }

    pub fn mark_as_part(&mut self, design: &str) {
        self.settings.insert(PART_OF.into(), design.into());
    }

    pub fn is_part(&self) -> bool {
        self.settings.contains_key(PART_OF)
    }

    /// Has the server drop its view with its table, and its table with its view. The table of a part may be a
    /// shard, which has to outlast all else.
    pub fn tie(&self) {
        if self.is_part() {
            extension::untie(self.view);
            extension::drop_with(self.view, self.result);
        } else {
            extension::tie(self.view, self.result);
        }
    }

    /// Qualified, and quoted where it has to be.
    pub fn name(&self) -> String {
        relation::name(self.result)
    }
}
