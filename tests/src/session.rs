//! One connection. Statements use the simple protocol, so every value arrives as text.

use std::cell::RefCell;
use std::error::Error;
use std::fmt;
use std::io::{Read, Write};
use std::sync::mpsc::{Receiver, channel};

use postgres::error::{DbError, ErrorPosition};
use postgres::fallible_iterator::FallibleIterator;
use postgres::types::Type;
use postgres::{Client, Config, NoTls, SimpleQueryMessage};

use crate::{Server, wait_until};

pub type Row = Vec<Option<String>>;

/// Quotes text as an SQL string constant.
pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// A report from the server, or a broken connection (SQLSTATE 08006).
#[derive(Clone, Debug, Default)]
pub struct SqlError {
    pub code: String,
    pub hint: Option<String>,
    /// The schema, table and constraint that it is about.
    pub subject: Box<[Option<String>; 3]>,
    /// The character at fault in a query other than the statement, and that query.
    pub position: Option<(u32, String)>,
    /// The message, then the detail, hint and context, a line each.
    pub text: String,
}

impl SqlError {
    pub fn is_disconnection(&self) -> bool {
        self.code == "08006" || self.code.starts_with("57P")
    }

    /// Whether the server said no, as opposed to timing out, deadlocking, crashing or panicking.
    pub fn is_refusal(&self) -> bool {
        !matches!(&self.code[..2], "08" | "40" | "57" | "XX") && self.code != "55P03"
    }

    #[track_caller]
    pub fn assert_code(&self, code: &str) -> &Self {
        assert_eq!(self.code, code, "{self}");
        self
    }

    /// Ignores letter case.
    #[track_caller]
    pub fn assert_mentions(&self, words: &str) -> &Self {
        let found = self.text.to_lowercase().contains(&words.to_lowercase());
        assert!(found, "no mention of {words:?} in {self}");
        self
    }
}

impl From<&DbError> for SqlError {
    fn from(report: &DbError) -> Self {
        let message = Some(report.message());
        let lines = [message, report.detail(), report.hint(), report.where_()];
        Self {
            code: report.code().code().into(),
            hint: report.hint().map(Into::into),
            subject: [report.schema(), report.table(), report.constraint()].map(|name| name.map(Into::into)).into(),
            position: match report.position() {
                Some(ErrorPosition::Internal { position, query }) => Some((*position, query.clone())),
                _ => None,
            },
            text: lines.into_iter().flatten().collect::<Vec<_>>().join("\n"),
        }
    }
}

impl From<postgres::Error> for SqlError {
    fn from(error: postgres::Error) -> Self {
        let lost = || Self { code: "08006".into(), text: format!("{error}: {:?}", error.source()), ..Self::default() };
        error.as_db_error().map_or_else(lost, Into::into)
    }
}

impl fmt::Display for SqlError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "[{}] {}", self.code, self.text)
    }
}

pub struct Session {
    pub server: Server,
    pub database: String,
    /// The backend's process id.
    pub pid: i32,
    client: RefCell<Client>,
    notices: Receiver<String>,
    /// The warnings of internal errors, for which a recompute has made up.
    bugs: Receiver<SqlError>,
}

impl Session {
    pub(crate) fn open(server: &Server, database: &str) -> Result<Self, SqlError> {
        let ((sender, notices), (bug_sender, bugs)) = (channel(), channel());
        let client = Config::new()
            .host(&server.host)
            .port(server.port)
            .user(&server.user)
            .dbname(database)
            .notice_callback(move |notice| match SqlError::from(&notice) {
                bug if bug.code.starts_with("XX") => drop(bug_sender.send(bug)),
                notice => drop(sender.send(notice.text)),
            })
            .connect(NoTls)?;
        let (server, client) = (server.clone(), RefCell::new(client));
        let mut session = Self { server, database: database.into(), pid: 0, client, notices, bugs };
        // The time limit turns an unwanted block into a failure. JIT only slows tiny queries.
        let rows = session.try_run("SET statement_timeout = '60s'; SET jit = off; SELECT pg_backend_pid()")?;
        session.pid = first_value(rows).parse().expect("a process id");
        Ok(session)
    }

    /// Another connection to the same database, as the same user.
    pub fn another(&self) -> Session {
        self.server.connect(&self.database)
    }

    pub fn major_version(&self) -> i64 {
        self.number("SHOW server_version_num") / 10_000
    }

    /// Runs one or more statements, and returns the rows of them all. A warning of an internal error
    /// counts as that error.
    pub fn try_run(&self, sql: &str) -> Result<Vec<Row>, SqlError> {
        let messages = self.client.borrow_mut().simple_query(sql)?;
        if let Some(bug) = self.bugs.try_iter().last() {
            return Err(bug);
        }
        let rows = messages.iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some((0..row.len()).map(|i| row.get(i).map(Into::into)).collect()),
            _ => None,
        });
        Ok(rows.collect())
    }

    #[track_caller]
    pub fn run(&self, sql: &str) -> Vec<Row> {
        match self.try_run(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("{error}\nin: {sql:.600}"),
        }
    }

    /// The first value of the first row; NULL is the empty string.
    #[track_caller]
    pub fn value(&self, sql: &str) -> String {
        let rows = self.run(sql);
        assert!(!rows.is_empty(), "no row from: {sql}");
        first_value(rows)
    }

    /// The first value of each row.
    #[track_caller]
    pub fn values(&self, sql: &str) -> Vec<String> {
        let rows = self.run(sql).into_iter();
        rows.map(|row| first_value(vec![row])).collect()
    }

    #[track_caller]
    pub fn number(&self, sql: &str) -> i64 {
        self.value(sql).parse().expect("an integer")
    }

    /// How many rows `from` has: a table's name, with a WHERE if need be.
    #[track_caller]
    pub fn count(&self, from: &str) -> i64 {
        self.number(&format!("SELECT count(*) FROM {from}"))
    }

    /// The error of a statement that the server must refuse.
    #[track_caller]
    pub fn refused(&self, sql: &str) -> SqlError {
        let Err(error) = self.try_run(sql) else {
            panic!("accepted: {sql:.600}");
        };
        assert!(error.is_refusal(), "{error}\nin: {sql:.600}");
        error
    }

    /// The names and types of a query's columns.
    pub fn try_describe(&self, query: &str) -> Result<Vec<(String, Type)>, SqlError> {
        let statement = self.client.borrow_mut().prepare(query)?;
        let columns = statement.columns().iter();
        Ok(columns.map(|c| (c.name().into(), c.type_().clone())).collect())
    }

    /// Applies `name=value` settings to the session.
    pub fn configure(&self, settings: &[impl AsRef<str>]) {
        for setting in settings {
            let (name, value) = setting.as_ref().split_once('=').expect("name=value");
            let (name, value) = (literal(name), literal(value));
            self.run(&format!("SELECT set_config({name}, {value}, false)"));
        }
    }

    /// The notices and warnings received since the last call.
    pub fn notices(&self) -> Vec<String> {
        self.notices.try_iter().collect()
    }

    /// The payloads that have come by NOTIFY since the last call.
    pub fn notifications(&self) -> Vec<String> {
        let mut client = self.client.borrow_mut();
        let payloads: Result<_, _> = client.notifications().iter().map(|note| Ok(note.payload().to_owned())).collect();
        payloads.expect("the connection is open")
    }

    /// Runs `COPY ... FROM STDIN`, with a line for each of `rows`.
    pub fn copy_in(&self, sql: &str, rows: impl IntoIterator<Item: fmt::Display>) {
        let mut client = self.client.borrow_mut();
        let mut writer = client.copy_in(sql).expect("COPY starts");
        for row in rows {
            writeln!(writer, "{row}").expect("COPY takes the row");
        }
        writer.finish().expect("COPY ends");
    }

    /// Runs `COPY ... TO STDOUT`.
    pub fn copy_out(&self, sql: &str) -> String {
        let mut client = self.client.borrow_mut();
        let mut text = String::new();
        let mut reader = client.copy_out(sql).expect("COPY starts");
        reader.read_to_string(&mut text).expect("COPY ends");
        text
    }

    /// Waits until the backend `pid` is waiting for a lock.
    #[track_caller]
    pub fn wait_until_blocked(&self, pid: i32) {
        let waits = format!("pg_locks WHERE pid = {pid} AND NOT granted");
        wait_until("the other session blocks", || self.count(&waits) > 0);
    }
}

fn first_value(rows: Vec<Row>) -> String {
    let first = rows.into_iter().flatten().next();
    first.flatten().unwrap_or_default()
}
