//! A host with no server, for tests: tables and states are in memory, and queries are interpreted.

mod host;
mod interpreter;
mod state;

pub use host::MemoryHost;
