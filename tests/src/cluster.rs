//! Private clusters, for tests that crash, copy or replicate a server.
//!
//! A cluster lives in a temporary folder and listens only on a socket there. Under root, its
//! programs run as the owner of `PGDATA`.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

use crate::{Server, Session, literal, output, wait_until};

const SETTINGS: &str = "
listen_addresses = ''
port = 5432
fsync = off
shared_buffers = 64MB
wal_level = logical
max_worker_processes = 32
max_prepared_transactions = 4
wal_retrieve_retry_interval = 100ms";

pub struct Cluster {
    pub server: Server,
    folder: TempDir,
    /// Where the server's programs are. When empty, they come from `PATH`.
    bin: PathBuf,
}

impl Cluster {
    /// A new running cluster that preloads what the shared server does.
    pub fn start() -> Self {
        let cluster = Self::init(Path::new(""));
        cluster.launch();
        cluster
    }

    /// A new cluster, not yet running, from the programs in `bin`.
    pub fn init(bin: &Path) -> Self {
        let cluster = Self::empty(bin);
        // Small WAL segments make a cluster quick to create and to copy.
        let options = "-U postgres -A trust -E UTF8 --locale=C --no-sync --data-checksums --wal-segsize=1";
        output(cluster.program("initdb").args(options.split(' ')));
        let preloaded = Server::shared().connect("postgres").value("SHOW shared_preload_libraries");
        cluster.configure(SETTINGS);
        cluster.configure(&format!("shared_preload_libraries = {}", literal(&preloaded)));
        cluster
    }

    fn empty(bin: &Path) -> Self {
        // Not TMPDIR: the server's user must reach it, and a socket's path must be short.
        let folder = TempDir::with_prefix_in("pg_trickle_cluster", "/tmp").expect("a folder");
        if let Some((user, group)) = server_user() {
            chown(&folder, Some(user), Some(group)).expect("the folder changes hands");
        }
        let host = folder.path().display().to_string();
        let server = Server { host, port: 5432, user: "postgres".into() };
        Self { server, folder, bin: bin.into() }
    }

    /// A running copy made by pg_basebackup with these extra options.
    pub fn base_backup(&self, options: &[&str]) -> Self {
        let copy = Self::empty(&self.bin);
        let mut backup = self.program("pg_basebackup");
        output(backup.args(["--checkpoint=fast", "--no-sync", "-D"]).arg(copy.data()).args(options));
        copy.launch();
        copy
    }

    /// Has it start from other programs the next time, as after a new package is installed.
    pub fn use_programs(&mut self, bin: &Path) {
        self.bin = bin.into();
    }

    /// Empties the server's log, and returns what it held.
    pub fn take_log(&self) -> String {
        let path = self.folder().join("log");
        let log = String::from_utf8_lossy(&fs::read(&path).unwrap_or_default()).into_owned();
        let _ = fs::File::options().write(true).truncate(true).open(path);
        log
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn data(&self) -> PathBuf {
        self.folder().join("data")
    }

    /// Appends to postgresql.conf, for the next start.
    pub fn configure(&self, lines: &str) {
        let file = fs::File::options().append(true).open(self.data().join("postgresql.conf"));
        writeln!(file.expect("postgresql.conf opens"), "{lines}").expect("it is written");
    }

    /// One of the server's programs, aimed at this cluster.
    pub fn program(&self, name: &str) -> Command {
        self.as_server_user(self.bin.join(name))
    }

    /// Any program, run in this cluster's folder as the user that the server runs as.
    pub fn as_server_user(&self, program: impl AsRef<Path>) -> Command {
        let mut command = self.server.client(&program.as_ref().to_string_lossy());
        command.current_dir(self.folder()).env("PGDATA", self.data()).env("HOME", self.folder());
        if let Some((user, group)) = server_user() {
            command.uid(user).gid(group);
        }
        command
    }

    pub fn launch(&self) {
        let socket = format!("-k {}", self.server.host);
        output(self.program("pg_ctl").args(["start", "-l", "log", "-o", &socket]));
    }

    /// `mode` is pg_ctl's: `fast`, or `immediate` for a crash.
    pub fn stop(&self, mode: &str) {
        output(self.program("pg_ctl").args(["stop", "-m", mode]));
    }

    /// A superuser's session in the database `postgres`.
    pub fn session(&self) -> Session {
        self.server.connect("postgres")
    }

    /// A connection string for a subscription.
    pub fn conninfo(&self, database: &str) -> String {
        let Server { host, port, user } = &self.server;
        literal(&format!("host={host} port={port} user={user} dbname={database}"))
    }

    /// Sends SIGKILL to one of this cluster's processes, and waits for the recovery that follows.
    /// Returns false if the cluster has no such process any more.
    #[must_use]
    pub fn kill(&self, pid: i32) -> bool {
        let witness = self.session();
        let ours = witness.count(&format!("pg_stat_activity WHERE pid = {pid}")) == 1;
        if !ours || kill_process(Pid::from_raw(pid).expect("not zero"), Signal::KILL).is_err() {
            return false;
        }
        wait_until("the server restarts", || witness.try_run("SELECT").is_err());
        drop(self.session());
        true
    }

    /// The extension's background processes: the launcher, schedulers and refresh workers.
    pub fn background_workers(&self) -> Vec<i32> {
        let workers = "SELECT pid FROM pg_stat_activity WHERE backend_type ~* 'trickle' ORDER BY backend_type";
        let pids = self.session().values(workers);
        pids.iter().map(|pid| pid.parse().expect("a process id")).collect()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = self.program("pg_ctl").args(["stop", "-m", "immediate"]).output();
        let log = self.take_log();
        if std::thread::panicking() {
            eprintln!(
                "the log of {} ends:\n{}",
                self.server.host,
                &log[log.floor_char_boundary(log.len().saturating_sub(3000))..]
            );
        } else if let Some(line) = log.lines().find(|line| line.contains("after an internal error")) {
            panic!("a recompute made up for a bug: {line}");
        }
    }
}

/// The user and group to switch to, if this process is root's.
fn server_user() -> Option<(u32, u32)> {
    geteuid().is_root().then(|| {
        let data = std::env::var("PGDATA").expect("PGDATA is set");
        let owner = fs::metadata(data).expect("PGDATA exists");
        (owner.uid(), owner.gid())
    })
}

/// A process's resident private memory in bytes, which leaves out shared buffers.
pub fn anonymous_memory(pid: i32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?;
    Some(line.trim_end_matches("kB").trim().parse::<u64>().ok()? * 1024)
}
