//! From the view that holds a stream table's query to a tree of operators.
//!
//! `survey` expands the query's views and finds all that its rows depend on. If it meets no
//! obstacle, `lower` then makes the tree. Both read the server's analysed query through the handles
//! of `pg::node`.

#![forbid(unsafe_code)]

pub mod frozen;
pub mod lower;
pub mod survey;
mod volatility;
