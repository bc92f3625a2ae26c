//! The parts of `pgtrickle-monitor`.
//!
//! ```text
//! database -> exposition -> store -> promql -> http -> the page
//!     `-------- /metrics, /api/diagnosis -------^
//! ```

pub mod database;
pub mod exposition;
pub mod http;
pub mod promql;
pub mod recorder;
pub mod store;
