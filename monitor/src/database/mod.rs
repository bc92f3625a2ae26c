//! Reads the metrics and the diagnosis over one connection, which is made anew whenever it is lost.
//!
//! A scrape never fails: an outage is reported in its metrics, and so reaches the page and the alert
//! rules by the same way as everything else.

mod connector;
mod conninfo;
mod diagnosis;
mod password_file;

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, SimpleQueryMessage};

use self::connector::{Connection, Connector};
pub use self::diagnosis::Errors;
use crate::exposition::{self, Samples};

/// With its query, one implicit transaction, which leaves no state behind in a pooled session.
const PREAMBLE: &str = "SET TRANSACTION READ ONLY; SET LOCAL statement_timeout = '8s';";
/// When the server started, in seconds. After a crash the postmaster stays, but the checkpointer is new.
const START_TIME: &str = "round(extract(epoch FROM greatest(pg_postmaster_start_time(), \
    (SELECT min(backend_start) FROM pg_stat_get_activity(NULL) WHERE backend_type = 'checkpointer'))), 3)";
/// For a server that has gone silent, and so does not enforce the timeout above.
const TIMEOUT: Duration = Duration::from_secs(9);

const UP: &str = "\
# HELP pgtrickle_up Whether the monitor could read the database's metrics.
# TYPE pgtrickle_up gauge
pgtrickle_up";
const DATABASE: &str = "\
# HELP pgtrickle_database_info The database that the monitor reads.
# TYPE pgtrickle_database_info gauge
pgtrickle_database_info";
const STARTED: &str = "\
# HELP pgtrickle_server_start_time_seconds When the server last started or recovered from a crash.
# TYPE pgtrickle_server_start_time_seconds gauge
pgtrickle_server_start_time_seconds";
const ERROR: &str = "\
# HELP pgtrickle_scrape_error_info Why the monitor could not read the database's metrics.
# TYPE pgtrickle_scrape_error_info gauge
pgtrickle_scrape_error_info";

/// The metrics at one moment, as text and parsed.
pub struct Scrape {
    pub text: String,
    pub samples: Samples,
}

impl Scrape {
    fn parse(text: String) -> Result<Self> {
        let samples = exposition::parse(&text)?;
        Ok(Self { text, samples })
    }
}

#[derive(Default)]
struct Session {
    connection: Option<Connection>,
    last_error: Option<String>,
}

pub struct Database {
    connector: Connector,
    session: Mutex<Session>,
}

impl Database {
    /// Checks the settings, but does not connect yet.
    pub fn new(conninfo: &str) -> Result<Self> {
        let settings = conninfo::resolve(conninfo, |name| std::env::var(name).ok());
        Ok(Self {
            connector: settings.and_then(Connector::new).context("invalid connection settings")?,
            session: Mutex::default(),
        })
    }

    pub async fn scrape(&self) -> Scrape {
        let mut session = self.session.lock().await;
        let query = format!("SELECT pgtrickle.metrics(), current_database(), {START_TIME}");
        let outcome = session
            .select(&self.connector, &query, "metrics")
            .await
            .and_then(|[metrics, name, started]| {
                let (metrics, name) = (metrics.trim_end(), exposition::escape(&name));
                Scrape::parse(format!("{UP} 1\n{DATABASE}{{database=\"{name}\"}} 1\n{STARTED} {started}\n{metrics}\n"))
            })
            .map_err(|error| format!("{error:#}"));

        let error = outcome.as_ref().err().cloned();
        if error != session.last_error {
            eprintln!("{}", error.as_deref().unwrap_or("reading metrics again"));
            session.last_error = error;
        }
        outcome.unwrap_or_else(|error| {
            let message = exposition::escape(&error);
            Scrape::parse(format!("{UP} 0\n{ERROR}{{message=\"{message}\"}} 1\n")).expect("the message is escaped")
        })
    }

    /// What `health_check()` finds, and why stream tables fail if `errors` asks for that.
    pub async fn diagnose(&self, errors: Errors) -> Result<Value> {
        let [json] =
            self.session.lock().await.select(&self.connector, &diagnosis::query(errors), "health_check").await?;
        Ok(serde_json::from_str(&json)?)
    }
}

impl Session {
    /// The one row of a query that calls the extension's `function`.
    async fn select<const N: usize>(
        &mut self,
        connector: &Connector,
        query: &str,
        function: &str,
    ) -> Result<[String; N]> {
        // The connection is held here meanwhile, so that one abandoned in mid-query is closed.
        let attempt = async {
            let connection = match self.connection.take().filter(|kept| !kept.client.is_closed()) {
                Some(connection) => connection,
                None => connector.connect().await?,
            };
            let row = read_row(&connection.client, query, function).await;
            self.connection = Some(connection);
            row
        };
        timeout(TIMEOUT, attempt).await.unwrap_or_else(|_| Err(anyhow!("the database did not answer in time")))
    }
}

async fn read_row<const N: usize>(client: &Client, query: &str, function: &str) -> Result<[String; N]> {
    let messages = client.simple_query(&format!("{PREAMBLE} {query}")).await.map_err(|error| match error.code() {
        Some(&SqlState::INVALID_SCHEMA_NAME | &SqlState::UNDEFINED_FUNCTION) => {
            anyhow!(error).context("the extension pg_trickle is not in this database")
        }
        _ => anyhow!(error).context(format!("could not read pgtrickle.{function}()")),
    })?;
    let row = messages.iter().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => {
            let values: Option<Vec<_>> = (0..N).map(|column| row.get(column).map(String::from)).collect();
            values?.try_into().ok()
        }
        _ => None,
    });
    row.with_context(|| format!("pgtrickle.{function}() returned nothing"))
}
