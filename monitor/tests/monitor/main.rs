//! Tests of the monitor against a real server, Prometheus and Chromium.
//!
//! The server is the one that `scripts/server start` exports.

mod agreement;
mod alerts;
mod connection;
mod page;
mod promql;
mod screenshots;
mod support;
