//! What is particular to Citus. `docs/scaling-out.md` says what a user sees.
//!
//! Citus has no snapshot across nodes, so the work stays where the rows are. A query is cut into *pieces*
//! that each group of co-located shards can compute by itself. A *part* is an ordinary stream table that
//! maintains one piece for one such group, on its worker.

pub mod exchange;
pub mod message;
mod placement;
pub mod split;
pub mod tables;
