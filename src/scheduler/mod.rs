//! Keeps stream tables fresh. `docs/scheduler.md` describes what users see of it.

pub mod graph;
pub mod queue;
