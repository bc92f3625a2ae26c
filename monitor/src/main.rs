//! The command line of `pgtrickle-monitor`.

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::{Arc, RwLock};

use anyhow::{Context, Result};
use clap::{Arg, ArgMatches, Command, value_parser};
use pgtrickle_monitor::database::Database;
use pgtrickle_monitor::http::{self, Backend, ErrorText, Prometheus};
use pgtrickle_monitor::recorder;
use pgtrickle_monitor::store::Store;
use tokio::net::TcpListener;

/// Syntax trees are walked recursively; this fits the deepest that `promql` lets through.
const QUERY_STACK_BYTES: usize = 32 << 20;
/// Bounds how many queries hold memory at once.
const QUERY_THREADS: usize = 8;

fn command() -> Command {
    Command::new(env!("CARGO_PKG_NAME"))
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .arg(
            Arg::new("listen")
                .long("listen")
                .value_name("ADDRESS:PORT")
                .value_parser(value_parser!(SocketAddr))
                .default_value("127.0.0.1:9188")
                .help("Where to serve the page, /metrics and the query API"),
        )
        .arg(
            Arg::new("prometheus")
                .long("prometheus")
                .value_name("URL")
                .help("Answer queries from this Prometheus instead of the built-in store"),
        )
        .arg(
            Arg::new("error-text")
                .long("error-text")
                .value_name("on|off")
                .value_parser(["on", "off"])
                .hide_possible_values(true)
                .help(
                    "Whether the page shows why a refresh failed, which can quote data \
             [default: only to this machine, when listening on loopback]",
                ),
        )
        .arg(Arg::new("conninfo").value_name("CONNINFO").help(
            "Database name, key=value settings or postgresql:// URL; \
             PGHOST and its kin fill in the rest",
        ))
}

async fn serve(arguments: &ArgMatches) -> Result<()> {
    let conninfo = arguments.get_one::<String>("conninfo");
    let database = Arc::new(Database::new(conninfo.map_or("", String::as_str))?);
    let backend = match arguments.get_one::<String>("prometheus") {
        Some(url) => Backend::Prometheus(Prometheus::new(url)?),
        None => {
            let store = Arc::new(RwLock::new(Store::default()));
            tokio::spawn(recorder::run(database.clone(), store.clone()));
            Backend::BuiltIn(store)
        }
    };
    let address: &SocketAddr = arguments.get_one("listen").expect("it has a default");
    let error_text = match arguments.get_one::<String>("error-text").map(String::as_str) {
        Some("on") => ErrorText::Everyone,
        Some(_) => ErrorText::Nobody,
        None => ErrorText::default_for(*address),
    };
    let listener = TcpListener::bind(address).await.with_context(|| format!("could not listen on {address}"))?;
    println!("http://{}/", listener.local_addr()?);
    Ok(axum::serve(listener, http::router(database, backend, error_text)).await?)
}

fn run(arguments: &ArgMatches) -> Result<()> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_stack_size(QUERY_STACK_BYTES)
        .max_blocking_threads(QUERY_THREADS)
        .build()?
        .block_on(serve(arguments))
}

fn main() -> ExitCode {
    match run(&command().get_matches()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
