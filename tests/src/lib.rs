//! The harness of the black-box tests and the end-to-end benchmarks.
//!
//! It uses only the extension's public SQL interface, on the server that `PGHOST`, `PGPORT` and
//! `PGUSER` name. Methods panic on an error, except those whose name starts with `try_`.

pub mod case;
mod churn;
mod citus;
mod cluster;
mod compare;
mod database;
pub mod random;
pub mod runner;
mod server;
mod session;
mod stream;
pub mod tpch;
mod wait;

use std::fmt::Debug;
use std::str::FromStr;

pub use citus::Citus;
pub use cluster::{Cluster, anonymous_memory};
pub use database::Database;
pub use server::{Server, output};
pub use session::{Row, Session, SqlError, literal};
pub use stream::{Mode, Stream};
pub use wait::wait_until;

/// The value of an environment variable, or `default` when it is unset.
pub fn env_or<T: FromStr<Err: Debug>>(name: &str, default: T) -> T {
    std::env::var(name)
        .map_or(default, |text| text.parse().unwrap_or_else(|error| panic!("{name}={text} is not valid: {error:?}")))
}
