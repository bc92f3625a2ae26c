//! Money moving between accounts: a load for many writers, with a total that never changes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fastrand::Rng;
use harness::{Session, SqlError, Stream};

pub const WRITERS: u64 = 8;

pub const TABLES: &str = "
CREATE TABLE branch (id int PRIMARY KEY, name text);
CREATE TABLE account (id int PRIMARY KEY, branch int NOT NULL, balance int NOT NULL);
CREATE INDEX ON account (branch);
INSERT INTO branch SELECT g, 'branch ' || g FROM generate_series(0, 9) g;
INSERT INTO account SELECT g, g % 10, 100 FROM generate_series(0, 199) g";

/// In each, `balance` adds up to 20,000.
pub const STREAMS: [Stream; 3] = [
    Stream::new(
        "by_branch",
        "SELECT branch, count(*) AS n, sum(balance) AS balance, min(balance) AS low FROM account GROUP BY branch",
    ),
    Stream::new("named", "SELECT a.id, b.name, a.balance FROM account a JOIN branch b ON b.id = a.branch"),
    Stream::new(
        "ranked",
        "SELECT id, balance, rank() OVER (PARTITION BY branch ORDER BY balance) AS place FROM account",
    ),
];

/// One transaction, a statement at a time. Rows are locked in one order, so the writers cannot
/// deadlock by themselves.
pub fn transfer(db: &Session, writer: u64, rng: &mut Rng) -> Result<(), SqlError> {
    let (from, to, amount) = (rng.u32(..100), rng.u32(100..200), rng.i32(-50..50));
    let (branch, spare) = (rng.u32(..10), 1000 + writer);
    let aside = match rng.u32(..3) {
        0 => format!("UPDATE branch SET name = 'branch {amount}' WHERE id = {branch}"),
        1 => format!("INSERT INTO account VALUES ({spare}, {branch}, 0) ON CONFLICT DO NOTHING"),
        _ => format!("DELETE FROM account WHERE id = {spare}"),
    };
    let statements = [
        "BEGIN",
        &aside,
        &format!("UPDATE account SET balance = balance - {amount} WHERE id = {from}"),
        "SAVEPOINT mistake",
        &format!("UPDATE account SET balance = balance + 1000 WHERE id = {from}"),
        "ROLLBACK TO mistake",
        &format!("UPDATE account SET balance = balance + {amount}, branch = {branch} WHERE id = {to}"),
        if rng.u32(..5) == 0 { "ROLLBACK" } else { "COMMIT" },
    ];
    statements.iter().try_for_each(|sql| db.try_run(sql).map(drop))
}

/// Asserts that no stream table shows money made or lost.
pub fn audit(db: &Session) -> Result<(), SqlError> {
    for Stream { name, .. } in STREAMS {
        let total = db.try_run(&format!("SELECT sum(balance) FROM {name}"))?;
        assert_eq!(total[0][0].as_deref(), Some("20000"), "the total of {name}");
    }
    Ok(())
}

/// Asserts that each stream table, read fresh, equals its query under the same snapshot.
pub fn audit_fresh(db: &Session) {
    db.run("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL pg_trickle.fresh_reads = on");
    STREAMS.into_iter().for_each(|stream| db.assert_current(stream));
    db.run("COMMIT");
}

/// Runs `foreground` while each writer calls `write` over and over with a session of its own.
pub fn beside_writers(db: &Session, write: impl Fn(&mut Session, u64, &mut Rng) + Sync, foreground: impl FnOnce()) {
    /// Stops the writers even if the foreground panics.
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let (stop, write) = (&AtomicBool::new(false), &write);
    std::thread::scope(|scope| {
        let _stop = Stop(stop);
        for writer in 0..WRITERS {
            let (mut session, mut rng) = (db.another(), Rng::with_seed(writer));
            scope.spawn(move || {
                while !stop.load(Relaxed) {
                    write(&mut session, writer, &mut rng);
                }
            });
        }
        foreground();
    });
}
