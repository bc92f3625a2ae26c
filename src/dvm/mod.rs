//! Differential view maintenance. Needs no server.
//!
//! Every operator maps weighted rows to weighted rows. `d(X)` is the change of `X` since the last
//! refresh, `new(X)` its rows now, and `old(X) = new(X) - d(X)`.
//!
//! `logical` says what a query computes, and `physical` chooses one of the `operators` for each part.
//! Those reach the server only through `inputs`, `state` and `evaluate`.

pub mod access;
pub mod accumulators;
pub mod cost;
pub mod delta;
pub mod evaluate;
pub mod expr;
pub mod inputs;
pub mod kernel;
pub mod logical;
#[cfg(test)]
mod memory;
pub mod operators;
pub mod physical;
pub mod simd;
pub mod sql;
pub mod state;
#[cfg(test)]
mod testing;
pub mod types;
