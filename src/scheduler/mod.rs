//! Keeps stream tables fresh. `docs/scheduler.md` describes what users see of it.
//!
//! ```text
//! commit -> board -> launcher -> database (one process each) -> pool -> worker
//!                                  directory, graph, queue
//! ```
//!
//! `crate::graph` and `queue` make the decisions, and need no server.

pub mod queue;

#[cfg(feature = "server")]
mod processes;
#[cfg(feature = "server")]
pub use processes::*;
