//! What an operator keeps between refreshes: its layout, and the interface through which it is read
//! and written.

mod apply;
mod layout;
mod overlay;
mod table;
mod unstored;

pub use apply::{Counts, Pairing, apply};
pub use layout::{Churn, Extra, IndexColumn, Layout, Locator, MAX_HASHED_COLUMNS, OrderedIndex, Placer};
pub use overlay::{OverlaidState, Overlay, added_address};
pub use table::{
    Address, Condition, Cursor, Direction, KeyedRows, State, StateIndex, StoredRow, Test, address_of, tid,
};
pub use unstored::UnstoredRows;
