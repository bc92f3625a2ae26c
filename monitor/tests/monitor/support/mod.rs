//! The programs that the tests run. Each ends when its handle is dropped.

mod browser;
mod cluster;
mod database;
mod services;

use std::fmt::Debug;
use std::net::TcpListener;
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::{Duration, Instant};

pub use browser::Browser;
pub use cluster::Cluster;
pub use database::{AWKWARD_NAME, Database};
pub use services::{Monitor, Prometheus, assert_same_result};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(90);

/// Looks again and again until what it sees is accepted, and returns that.
#[track_caller]
pub fn wait_for<T: Debug>(mut look: impl FnMut() -> T, accept: impl Fn(&T) -> bool) -> T {
    let start = Instant::now();
    loop {
        let seen = look();
        if accept(&seen) {
            return seen;
        }
        assert!(start.elapsed() < PATIENCE, "gave up; last saw {seen:#?}");
        sleep(Duration::from_millis(200));
    }
}

/// Runs a command to its end, which must be a success.
#[track_caller]
pub fn run(command: &mut Command) {
    let output = command.output();
    let output = output.unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let printed = [output.stdout, output.stderr].concat();
    let printed = String::from_utf8_lossy(&printed);
    assert!(output.status.success(), "{command:?}: {printed}");
}

pub fn free_port() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.local_addr().unwrap().port()
}

/// An HTTP client for which an error status is a reply like any other.
fn agent() -> ureq::Agent {
    let config = ureq::Agent::config_builder().proxy(None);
    let config = config.timeout_global(Some(PATIENCE));
    config.http_status_as_error(false).build().into()
}

/// Waits until a server that is starting answers at this URL.
fn wait_until_ready(url: &str) {
    let status = || agent().get(url).call().ok().map(|reply| reply.status());
    wait_for(status, |status| status.is_some_and(|status| status == 200));
}

struct Process(Child);

impl Process {
    fn spawn(command: &mut Command) -> Self {
        let child = command.spawn();
        Self(child.unwrap_or_else(|error| panic!("{command:?}: {error}")))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
