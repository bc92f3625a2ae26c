//! End-to-end benchmarks, on the server that `PGHOST`, `PGPORT` and `PGUSER` name.
//!
//! Each compares like with like in one run, and checks that the stream tables are right. Times
//! are medians in milliseconds, after one warm-up round.

mod auto;
mod citus;
mod cold;
mod everyday;
mod hypertable;
mod measure;
mod memory;
mod pgbench;
mod report;
mod scheduler;
mod sliding;
mod tpch;
mod twins;
mod workloads;

use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};
use harness::Mode;

use pgbench::Upkeep;
use report::Report;

const PLATEAU_MINUTES: u32 = 10;

/// End-to-end benchmarks of pg_trickle. With no command, runs all that need no other extension.
#[derive(Parser)]
struct Arguments {
    #[command(subcommand)]
    benchmark: Option<Benchmark>,
    #[command(flatten)]
    options: Options,
}

#[derive(Args)]
struct Options {
    /// Rows in the main table; `memory` and the last size of `growth` take ten times as many
    #[arg(long, global = true, default_value_t = 1_000_000)]
    rows: u64,
    /// Timed rounds
    #[arg(long, global = true, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// A setting for every session
    #[arg(long, global = true, value_name = "NAME=VALUE")]
    set: Vec<String>,
    /// `workloads`, `reordering`, `cold`: time a twin stream table with this setting changed
    #[arg(long, global = true, value_name = "NAME=VALUE")]
    versus: Vec<String>,
    /// `workloads`: the refresh mode
    #[arg(long, global = true, default_value = "DIFFERENTIAL")]
    mode: Mode,
    /// `tpch`: the scale factor
    #[arg(long, global = true, default_value_t = 0.5)]
    scale: f64,
    /// `tpch`: the queries to run, as in 1,6,17 [default: all]
    #[arg(long, global = true, value_delimiter = ',', value_parser = clap::value_parser!(u8).range(1..=22))]
    queries: Vec<u8>,
    /// `immediate`, `scheduled`: the length of each pgbench run
    #[arg(long, global = true, default_value_t = 10)]
    seconds: u32,
}

impl Options {
    /// The twin's settings: `--versus`, or else `default`.
    fn versus_or(&self, default: &str) -> Vec<String> {
        if self.versus.is_empty() { vec![default.into()] } else { self.versus.clone() }
    }
}

#[derive(Args, Default)]
struct Choice {
    /// Parts of the names of the workloads to run
    names: Vec<String>,
}

#[derive(Subcommand)]
enum Benchmark {
    /// Each workload against REFRESH MATERIALIZED VIEW
    Workloads(Choice),
    /// Ordinary reports over a shop: refresh, fill and disk against a materialized view's
    Everyday(Choice),
    /// The 22 queries of TPC-H against REFRESH MATERIALIZED VIEW
    Tpch,
    /// A backend's peak memory in a bulk insert and in its refresh
    Memory,
    /// Time and WAL for the same change as the table grows [default: window_append]
    Growth(Choice),
    /// AUTO against DIFFERENTIAL and FULL, from 0.01% to 100% of the rows changed
    Auto(Choice),
    /// Each reordering rule against the order as written
    Reordering(Choice),
    /// A join with and without prefetching, on a cold cache and on a warm one
    Cold,
    /// The scheduler: fan-out, a bulk load, freshness and an idle database
    Scheduler,
    /// pgbench with three stream tables at 1s against none
    Scheduled,
    /// The size of the log, history and state under minutes of pgbench
    Plateau {
        #[arg(default_value_t = PLATEAU_MINUTES)]
        minutes: u32,
    },
    /// pgbench with three IMMEDIATE stream tables against none
    Immediate,
    /// A "last hour" aggregate against REFRESH MATERIALIZED VIEW
    Sliding,
    /// An hourly rollup over a hypertable against a continuous aggregate. Needs PGT_ENGINE=timescaledb
    Hypertable,
    /// Each node's share of a refresh on one, two and four workers. Needs PGT_ENGINE=citus
    Citus,
}

impl Benchmark {
    fn all() -> Vec<Self> {
        let any = Choice::default;
        vec![
            Self::Workloads(any()),
            Self::Everyday(any()),
            Self::Tpch,
            Self::Memory,
            Self::Growth(any()),
            Self::Auto(any()),
            Self::Reordering(any()),
            Self::Cold,
            Self::Scheduler,
            Self::Scheduled,
            Self::Plateau { minutes: PLATEAU_MINUTES },
            Self::Immediate,
            Self::Sliding,
        ]
    }

    fn run(&self, options: &Options, report: &Report) {
        match self {
            Self::Workloads(choice) => workloads::against_full(options, &choice.names, report),
            Self::Everyday(choice) => everyday::run(options, &choice.names, report),
            Self::Tpch => tpch::run(options, report),
            Self::Memory => memory::run(options, report),
            Self::Growth(choice) => workloads::growth(options, &choice.names, report),
            Self::Auto(choice) => auto::run(options, &choice.names, report),
            Self::Reordering(choice) => workloads::reordering(options, &choice.names, report),
            Self::Cold => cold::run(options, report),
            Self::Scheduler => scheduler::run(options, report),
            Self::Scheduled => pgbench::run(options, Upkeep::EverySecond, report),
            Self::Plateau { minutes } => pgbench::plateau(options, *minutes, report),
            Self::Immediate => pgbench::run(options, Upkeep::Immediate, report),
            Self::Sliding => sliding::run(options, report),
            Self::Hypertable => hypertable::run(options, report),
            Self::Citus => citus::run(options, report),
        }
    }
}

fn main() -> ExitCode {
    let Arguments { benchmark, options } = Arguments::parse();
    let report = Report::default();
    for benchmark in benchmark.map_or_else(Benchmark::all, |one| vec![one]) {
        report.attempt("the benchmark", || benchmark.run(&options, &report));
    }
    report.exit_code()
}
