//! Tests of the monitor against a real server, Prometheus and Chromium.
//!
//! The server is the one that `scripts/server start` exports.

mod agreement;
mod alerts;
mod causes;
mod charts;
mod connection;
mod crowds;
mod outages;
mod page;
mod panel;
mod promql;
mod screenshots;
mod support;
