//! The address of a server, and the client programs that talk to it.

use std::process::Command;

use crate::{Session, SqlError, env_or, wait_until};

/// Where a server listens, and as whom to log in.
#[derive(Clone, Debug)]
pub struct Server {
    pub host: String,
    pub port: u16,
    pub user: String,
}

impl Server {
    /// The throwaway server that `scripts/server start` exported. There is no default address.
    pub fn shared() -> Self {
        let variable =
            |name| std::env::var(name).unwrap_or_else(|_| panic!("{name} is unset: eval \"$(scripts/server start)\""));
        Self { host: variable("PGHOST"), port: env_or("PGPORT", 5432), user: variable("PGUSER") }
    }

    pub fn try_connect(&self, database: &str) -> Result<Session, SqlError> {
        Session::open(self, database)
    }

    /// Connects, waiting out start-up and crash recovery.
    #[track_caller]
    pub fn connect(&self, database: &str) -> Session {
        wait_for_session(|| self.try_connect(database), &self.host)
    }

    /// A client program from `PATH`, such as `pg_dump`, aimed at this server.
    pub fn client(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("PGHOST", &self.host).env("PGPORT", self.port.to_string()).env("PGUSER", &self.user);
        command
    }
}

#[track_caller]
fn wait_for_session(open: impl Fn() -> Result<Session, SqlError>, host: &str) -> Session {
    let mut session = None;
    wait_until(&format!("the server at {host} accepts connections"), || {
        match open() {
            Ok(opened) => session = Some(opened),
            Err(error) => assert!(error.is_disconnection(), "{error}"),
        }
        session.is_some()
    });
    session.expect("the wait ended")
}

/// Runs a program that must succeed, and returns what it printed.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    let done = command.output().unwrap_or_else(|error| panic!("could not run {command:?}: {error}"));
    let printed = String::from_utf8_lossy(&done.stdout).into_owned();
    let complaints = String::from_utf8_lossy(&done.stderr);
    assert!(done.status.success(), "{command:?}\n{printed}{complaints}");
    printed
}
