//! Refreshes stream tables.
//!
//! A refresh first locks the tables that it reads against DDL, then the stream tables in the order
//! of their ids, and only then takes the one snapshot under which it reads everything. Results,
//! state and frontiers commit together, so a crash or a cancel loses nothing.

mod announce;
mod culprit;
mod diamonds;
pub mod fresh;
pub mod immediate;
pub mod inspect;
mod on_demand;
pub mod part;
mod request;
mod result;
mod side_by_side;
mod single;
mod standing;
mod tidy;
mod together;
mod workers;

pub use announce::announce;
pub use on_demand::{Scheduled, by_hand, scheduled, take_rows};
