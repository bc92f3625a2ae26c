//! A server of a test's own, which it may restart, and which asks for TLS and a password.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::{free_port, run};

pub struct Cluster {
    pub port: u16,
    directory: TempDir,
}

impl Cluster {
    /// The role `watcher` has the password `se:cret`; the role `localhost` logs in by certificate.
    /// `server.crt` and `stranger.crt` are self-signed, for the name `localhost`.
    pub fn start() -> Self {
        let (port, directory) = (free_port(), TempDir::new_in("/tmp").unwrap());
        if directory.path().metadata().unwrap().uid() == 0 {
            // PostgreSQL does not run as root, so borrow the user of the shared server.
            let shared = fs::metadata(std::env::var("PGDATA").expect("PGDATA")).unwrap();
            chown(&directory, Some(shared.uid()), Some(shared.gid())).unwrap();
        }
        let cluster = Self { port, directory };
        cluster.run("initdb -D data -U postgres -A trust --locale C --no-sync");
        for name in ["server", "stranger"] {
            cluster.run(&format!(
                "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=localhost \
                 -keyout {name}.key -out {name}.crt"
            ));
        }
        let socket = cluster.directory.path().display();
        let settings = format!(
            "port = {port}
             listen_addresses = '127.0.0.1'
             unix_socket_directories = '{socket}'
             shared_preload_libraries = 'pg_trickle'
             ssl = on
             ssl_cert_file = '../server.crt'
             ssl_key_file = '../server.key'
             ssl_ca_file = '../server.crt'"
        );
        fs::write(cluster.path("data/postgresql.auto.conf"), settings).unwrap();
        let access = "local all postgres trust
                      hostssl all watcher 127.0.0.1/32 scram-sha-256
                      hostssl all localhost 127.0.0.1/32 cert\n";
        fs::write(cluster.path("data/pg_hba.conf"), access).unwrap();
        cluster.control("start");
        cluster.execute(
            "CREATE ROLE watcher LOGIN PASSWORD 'se:cret' IN ROLE pg_monitor;
             CREATE ROLE localhost LOGIN IN ROLE pg_monitor",
        );
        cluster
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Runs one of `pg_ctl`'s actions.
    pub fn control(&self, action: &str) {
        self.run(&format!("pg_ctl -D data -l log {action}"));
    }

    /// Connects as the superuser, through the socket.
    pub fn conninfo(&self) -> String {
        format!("host={} port={} user=postgres dbname=postgres", self.directory.path().display(), self.port)
    }

    fn connect(&self) -> postgres::Client {
        postgres::Client::connect(&self.conninfo(), postgres::NoTls).unwrap()
    }

    pub fn execute(&self, sql: &str) {
        self.connect().batch_execute(sql).unwrap();
    }

    /// Kills a session of its own, so that the server recovers under the same postmaster.
    pub fn crash(&self) {
        let mut client = self.connect();
        let pid: i32 = client.query_one("SELECT pg_backend_pid()", &[]).unwrap().get(0);
        run(self.command("sh").args(["-c", &format!("kill -KILL {pid}")]));
    }

    fn run(&self, line: &str) {
        let mut words = line.split_whitespace();
        run(self.command(words.next().unwrap()).args(words));
    }

    fn command(&self, program: &str) -> Command {
        let owner = self.directory.path().metadata().unwrap();
        let mut command = Command::new(program);
        command.uid(owner.uid()).gid(owner.gid());
        command.current_dir(&self.directory).env_remove("PGPORT");
        command
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let stop = ["-D", "data", "-m", "immediate", "stop"];
        let _ = self.command("pg_ctl").args(stop).output();
    }
}
