//! Incremental view maintenance for PostgreSQL. `docs/architecture.md` is the map.

pub mod batch;
pub mod dvm;
pub mod error;
pub mod schedule;
pub mod scheduler;
