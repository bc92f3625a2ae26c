//! Statements that run in the background, and a gate that halts a refresh half-way.

use std::thread::{self, JoinHandle};

use harness::{Row, Session, SqlError, Stream, wait_until};

/// Halts at a closed `Gate` on a row with `v = -1`.
pub const GATED: Stream =
    Stream::new("st_gated", "SELECT grp, sum(public.gate(v)) AS total FROM public.src GROUP BY grp");

/// A statement that another session is running.
pub struct Running {
    pub pid: i32,
    thread: JoinHandle<Result<Vec<Row>, SqlError>>,
}

impl Running {
    pub fn start(session: Session, sql: &str) -> Self {
        let (pid, sql) = (session.pid, sql.to_string());
        Self { pid, thread: thread::spawn(move || session.try_run(&sql)) }
    }

    /// Waits until the statement has either ended or blocked on a lock.
    pub fn settle(&self, db: &Session) {
        let waits = format!("pg_locks WHERE pid = {} AND NOT granted", self.pid);
        wait_until("the statement ends or blocks", || self.thread.is_finished() || db.count(&waits) > 0);
    }

    pub fn cancel(self, db: &Session) {
        db.run(&format!("SELECT pg_cancel_backend({})", self.pid));
        self.fails().assert_code("57014").assert_mentions("user request");
    }

    #[track_caller]
    pub fn succeeds(self) {
        self.thread.join().expect("no panic").expect("the statement succeeds");
    }

    #[track_caller]
    pub fn fails(self) -> SqlError {
        self.thread.join().expect("no panic").expect_err("the statement fails")
    }
}

/// While one exists, `gate(-1)` waits.
pub struct Gate(Session);

impl Gate {
    /// Defines `gate(int)`, which returns its argument.
    pub fn install(db: &Session) {
        db.run(
            "CREATE FUNCTION public.gate(v int) RETURNS int IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS
             'BEGIN IF v = -1 THEN PERFORM pg_advisory_xact_lock_shared(1); END IF; RETURN v; END'",
        );
    }

    pub fn close(db: &Session) -> Self {
        let keeper = db.another();
        keeper.run("SELECT pg_advisory_lock(1)");
        Self(keeper)
    }

    /// Starts `sql` in `session`, and returns once it waits at the gate.
    pub fn halt(&self, session: Session, sql: &str) -> Running {
        let running = Running::start(session, sql);
        running.settle(&self.0);
        if running.thread.is_finished() {
            panic!("it did not wait at the gate: {:?}", running.thread.join());
        }
        running
    }

    /// Waits until a process whose `backend_type` matches is at the gate, and returns its id.
    pub fn visitor(&self, backend_type: &str) -> i32 {
        let waiting = format!(
            "pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'
             AND backend_type ~* '{backend_type}'"
        );
        // A worker leaves the gate now and then, so one look must both find it and name it.
        let mut found = Vec::new();
        wait_until(&format!("a {backend_type} is at the gate"), || {
            found = self.0.values(&format!("SELECT pid FROM {waiting}"));
            !found.is_empty()
        });
        found[0].parse().expect("a process id")
    }
}
