//! Incremental view maintenance for PostgreSQL. `docs/architecture.md` is the map.

pub mod batch;
pub mod dvm;
pub mod error;
pub mod graph;
pub mod interrupts;
pub mod names;
pub mod schedule;
pub mod scheduler;

#[cfg(feature = "server")]
mod api;
#[cfg(feature = "server")]
pub mod capture;
#[cfg(feature = "server")]
pub mod catalog;
#[cfg(feature = "server")]
pub mod citus;
#[cfg(feature = "server")]
pub mod frontend;
#[cfg(feature = "server")]
pub mod host;
#[cfg(feature = "server")]
pub mod lifecycle;
#[cfg(feature = "server")]
pub mod pg;
#[cfg(feature = "server")]
pub mod refresh;
#[cfg(feature = "server")]
pub mod settings;
#[cfg(feature = "server")]
pub mod timescaledb;
