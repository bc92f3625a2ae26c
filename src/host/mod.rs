//! The server's side of what operators work with: `Inputs`, `State` and `Evaluate`.

pub mod claims;
pub mod direct;
pub mod fan_out;
pub mod finder;
mod index_join;
pub mod overlays;
pub mod pending;
mod prefetch;
pub mod routines;
mod server;
mod slice;
mod state;
pub mod statements;
pub mod storage;
mod terms;

pub use server::{DELTA_SETTINGS, Scans, ServerHost, Writing};
