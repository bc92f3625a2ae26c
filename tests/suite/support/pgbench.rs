//! Two pgbench clients, a writer and a reader, and the longest time that each has taken.

use std::path::Path;
use std::process::{Child, Stdio};
use std::time::Duration;

use harness::{Server, Session, output, wait_until};
use tempfile::TempDir;

pub struct Pgbench {
    server: Server,
    rows: u32,
}

impl Pgbench {
    /// Makes pgbench's tables, with so many accounts.
    pub fn prepare(db: &Session, rows: u32) -> Self {
        let scale = rows.div_ceil(100_000).to_string();
        output(db.server.client("pgbench").args(["--initialize", "--quiet", "--scale", &scale, "postgres"]));
        Self { server: db.server.clone(), rows }
    }

    /// Returns once both are connected.
    pub fn start(&self, read: &str) -> Traffic {
        let folder = tempfile::tempdir().expect("a folder");
        let write = format!(
            "\\set aid random(1, {})\nUPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid = :aid",
            self.rows
        );
        let clients = [("writer", &*write), ("reader", read)].map(|(name, script)| {
            std::fs::write(folder.path().join(format!("{name}.sql")), format!("{script};\n"))
                .expect("the script is written");
            let options =
                format!("--no-vacuum --rate=200 --time=600 --file={name}.sql --log --log-prefix={name}_log postgres");
            let mut command = self.server.client("pgbench");
            command.args(options.split(' ')).current_dir(&folder).stdout(Stdio::null()).stderr(Stdio::null());
            command.spawn().expect("pgbench starts")
        });
        let db = self.server.connect("postgres");
        wait_until("pgbench runs", || {
            db.count("pg_stat_activity WHERE application_name = 'pgbench' AND query ~ 'aid'") == 2
        });
        Traffic { db, folder, clients }
    }
}

pub struct Traffic {
    db: Session,
    folder: TempDir,
    clients: [Child; 2],
}

impl Traffic {
    /// Of the writer and of the reader. Asserts that neither has met an error.
    pub fn longest_waits(mut self) -> [Duration; 2] {
        assert!(self.clients.iter_mut().all(|client| client.try_wait().expect("it is our child").is_none()));
        // Losing its connection makes pgbench write out its log.
        self.db.run("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'pgbench'");
        self.clients.iter_mut().for_each(|client| drop(client.wait()));
        ["writer", "reader"].map(|name| longest(self.folder.path(), name))
    }
}

/// A line of the log has the time since the transaction was due third, and how late it began last, in microseconds.
fn longest(folder: &Path, name: &str) -> Duration {
    let paths = folder.read_dir().expect("the folder is readable").flatten().map(|entry| entry.path());
    let logs = paths.filter(|path| path.to_string_lossy().contains(&format!("{name}_log")));
    let text: String = logs.map(|path| std::fs::read_to_string(path).expect("the log is readable")).collect();
    let time = |line: &str| {
        let fields: Vec<u64> = line.split(' ').map(|field| field.parse().expect("a number")).collect();
        fields[2] - fields[6]
    };
    Duration::from_micros(text.lines().map(time).max().unwrap_or(0))
}

impl Drop for Traffic {
    fn drop(&mut self) {
        for client in &mut self.clients {
            let _ = (client.kill(), client.wait());
        }
    }
}
