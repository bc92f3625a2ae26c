//! Differential view maintenance: the OpTree, its delta rules and its costs. Needs no server.
//!
//! Every operator maps weighted rows to weighted rows. `d(X)` is the change of `X` since the last
//! refresh, `new(X)` its rows now, and `old(X) = new(X) - d(X)`.

mod build;
pub mod cost;
pub mod delta;
pub mod explain;
pub mod expr;
pub mod operators;
mod passes;
pub mod plan;
pub mod sql;
pub mod tree;
