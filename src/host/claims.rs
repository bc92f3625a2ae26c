//! The locks of refreshes that run side by side. Each takes those of one table in one order, and goes
//! through the tables in one order, so they cannot deadlock.

use crate::batch::sorted::SortedRows;
use crate::pg::lock::{self, Sharing};
use crate::pg::{Oid, Snapshot};
use std::collections::BTreeSet;

/// Past this many places, the whole table is claimed, to spare the server's table of locks.
const MOST_PLACES: u64 = 32;
const WHOLE_TABLE: (u32, u16) = (0, 1);
const ONE_PLACE: u16 = 2;

/// Keeps other transactions from the rows of a table that have the same places as these, and has the
/// snapshot see what they have done.
pub fn claim(table: Oid, rows: &SortedRows, snapshot: &Snapshot) {
    let mut places = BTreeSet::new();
    if rows.count <= 2 * MOST_PLACES {
        rows.blocks(|items| places.extend(items.iter().map(|item| item.place.1)));
    }
    if (1..=MOST_PLACES).contains(&(places.len() as u64)) {
        lock::object(table, WHOLE_TABLE, Sharing::Shared, true);
        places.into_iter().for_each(|place| _ = lock::object(table, (place, ONE_PLACE), Sharing::Exclusive, true));
    } else if rows.count > 0 {
        lock::object(table, WHOLE_TABLE, Sharing::Exclusive, true);
    }
    snapshot.renew();
}
