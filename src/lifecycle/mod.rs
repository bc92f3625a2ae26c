//! The life of a stream table between refreshes: compiling its definition, making and repairing its
//! storage, following DDL, restoring and dropping it.

pub mod audit;
pub mod blame;
pub mod chunks;
pub mod columns;
pub mod compile;
pub mod ddl;
pub mod distribution;
pub mod dropping;
pub mod file_swap;
pub mod frozen_rows;
pub mod guard;
mod irrelevance;
pub mod late_binding;
pub mod make_way;
pub mod part;
pub mod partials;
pub mod partitions;
pub mod protection;
pub mod redefine;
pub mod restore;
pub mod result_index;
mod result_key;
pub mod retyping;
pub mod settings;
pub mod sites;
pub mod state_tables;
mod statistics;
pub mod storage;
pub mod successor;
pub mod upstream;
