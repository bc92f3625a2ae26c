//! Where a stream table has parts on Citus's workers, and how far the coordinator has got with each.

use super::table::CatalogTable;
use crate::pg::{Oid, extension, text};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const SITES: CatalogTable = CatalogTable("sites", "sites_pkey");

/// The parts of one piece.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Site {
    /// The distributed table whose shards are asked.
    pub table: Oid,
    pub is_in_shard: bool,
    pub owner: Oid,
    /// By shard: the stamp of the rows that the coordinator has.
    pub stamps: BTreeMap<i64, i64>,
}

impl Site {
    /// In the order of the pieces. A catalog of 0.1.0 has no table of them.
    pub fn all(id: i64) -> Vec<Self> {
        let row = extension::relation(SITES.0).and_then(|_| SITES.rows(&[id.into()]).pop());
        row.and_then(|row| serde_json::from_str(&text::of(&row[1])?).ok()).unwrap_or_default()
    }

    /// Of the stream tables that have any.
    pub fn ids() -> Vec<i64> {
        extension::relation(SITES.0).iter().flat_map(|_| SITES.rows(&[])).filter_map(|row| row[0].word()).collect()
    }

    /// The caller holds the stream table's lock.
    pub fn store_all(id: i64, sites: &[Self]) {
        match sites {
            [] => SITES.delete(&[id.into()]),
            _ => SITES.put(1, &[id.into(), text::value(&serde_json::to_string(sites).expect("it can be written"))]),
        }
    }
}
