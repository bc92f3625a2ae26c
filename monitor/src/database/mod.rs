//! Reads `pgtrickle.metrics()` over one connection, which is made anew whenever it is lost.
//!
//! A scrape never fails: an outage is reported in its metrics, and so reaches the page and the alert
//! rules by the same way as everything else.

mod connector;
mod conninfo;
mod password_file;

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, SimpleQueryMessage};

use self::connector::{Connection, Connector};
use crate::exposition::{self, Samples};

/// One implicit transaction, which leaves no state behind in a pooled session.
const QUERY: &str = "SET TRANSACTION READ ONLY; SET LOCAL statement_timeout = '8s'; \
                     SELECT pgtrickle.metrics()";
/// For a server that has gone silent, and so does not enforce the timeout above.
const TIMEOUT: Duration = Duration::from_secs(9);

const UP: &str = "\
# HELP pgtrickle_up Whether the monitor could read the database's metrics.
# TYPE pgtrickle_up gauge
pgtrickle_up";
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
        let outcome = timeout(TIMEOUT, self.read(&mut session.connection))
            .await
            .unwrap_or_else(|_| Err(anyhow!("the database did not answer in time")))
            .and_then(|text| Scrape::parse(format!("{UP} 1\n{}\n", text.trim_end())))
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

    /// Holds the connection while it waits, so that one abandoned in mid-query is closed.
    async fn read(&self, kept: &mut Option<Connection>) -> Result<String> {
        let connection = match kept.take().filter(|kept| !kept.client.is_closed()) {
            Some(connection) => connection,
            None => self.connector.connect().await?,
        };
        let text = read_metrics(&connection.client).await;
        *kept = Some(connection);
        text
    }
}

async fn read_metrics(client: &Client) -> Result<String> {
    let messages = client.simple_query(QUERY).await.map_err(|error| match error.code() {
        Some(&SqlState::INVALID_SCHEMA_NAME | &SqlState::UNDEFINED_FUNCTION) => {
            anyhow!(error).context("the extension pg_trickle is not in this database")
        }
        _ => anyhow!(error).context("could not read pgtrickle.metrics()"),
    })?;
    let text = messages.iter().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => row.get(0),
        _ => None,
    });
    Ok(text.context("pgtrickle.metrics() returned nothing")?.into())
}
