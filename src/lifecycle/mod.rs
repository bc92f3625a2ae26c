//! The life of a stream table between refreshes: compiling its definition, making and repairing its
//! storage, following DDL, restoring and dropping it.

pub mod audit;
pub mod blame;
pub mod compile;
pub mod ddl;
pub mod dropping;
pub mod guard;
pub mod protection;
pub mod restore;
pub mod result_index;
mod result_key;
pub mod settings;
mod state_tables;
mod statistics;
pub mod storage;
