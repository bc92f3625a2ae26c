//! The share of pgbench's tpcb-like throughput that three stream tables leave, and the room they take.

use harness::{Database, Mode, Stream, output, wait_until};

use crate::measure::{Samples, session, verify};
use crate::{Options, Report};

const CLIENTS: &str = "4";

const STREAMS: [Stream; 3] = [
    Stream::new("by_branch", "SELECT bid, sum(abalance) AS total, count(*) AS n FROM pgbench_accounts GROUP BY bid"),
    Stream::new(
        "by_teller_branch",
        "SELECT t.bid, sum(h.delta) AS moved, count(*) AS n FROM pgbench_history h JOIN pgbench_tellers t USING (tid) GROUP BY t.bid",
    ),
    Stream::new("overdrawn", "SELECT aid, abalance FROM pgbench_accounts WHERE abalance < 0"),
];

/// What keeps the stream tables current.
#[derive(Clone, Copy)]
pub enum Upkeep {
    Immediate,
    EverySecond,
}

fn bank(options: &Options, upkeep: Option<Upkeep>) -> Database {
    let db = Database::create();
    output(db.server.client("pgbench").args(["-i", "-q", "-s", &scale(options).to_string(), &db.database]));
    db.run("CREATE INDEX ON pgbench_history (tid)");
    match upkeep {
        Some(Upkeep::Immediate) => db.create_all(Mode::Immediate, &STREAMS),
        Some(Upkeep::EverySecond) => STREAMS.into_iter().for_each(|stream| db.create_scheduled("1s", stream)),
        None => {}
    }
    db
}

fn scale(options: &Options) -> u64 {
    (options.rows / 100_000).max(1)
}

fn check(db: &Database, options: &Options) {
    wait_until("nothing is pending", || db.value("SELECT pgtrickle.metrics() ~ 'pending_changes{[^}]*} [1-9]'") == "f");
    let checker = session(db, options);
    STREAMS.into_iter().for_each(|stream| verify(&checker, stream));
}

pub fn run(options: &Options, upkeep: Upkeep, report: &Report) {
    let title = format!("pgbench tpcb-like at scale {} with {CLIENTS} clients, in TPS", scale(options));
    let columns = match upkeep {
        Upkeep::Immediate => ["none", "immediate", "immediate/none"],
        Upkeep::EverySecond => ["none", "at 1s", "1s/none"],
    };
    report.table(&title, &columns);
    let databases = [None, Some(upkeep)].map(|upkeep| bank(options, upkeep));
    let mut samples = [Samples::default(), Samples::default()];
    for _ in 0..=options.rounds {
        for (db, samples) in databases.iter().zip(&mut samples) {
            samples.push(throughput(db, options, options.seconds));
        }
    }
    report.row("three stream tables", || {
        check(&databases[1], options);
        let [none, kept] = samples.map(|samples| samples.median());
        [none, kept, kept / none]
    });
}

/// The size of the extension's tables after each minute of load.
pub fn plateau(options: &Options, minutes: u32, report: &Report) {
    report.table("pgbench tpcb-like with three stream tables at 1s: sizes in MB", &["TPS", "log", "history", "state"]);
    let db = bank(options, Some(Upkeep::EverySecond));
    let megabytes = |which: &str| {
        let tables = "pg_class WHERE relnamespace = 'pgtrickle_internal'::regnamespace AND relkind = 'r'";
        db.number(&format!("SELECT sum(pg_total_relation_size(oid)) FROM {tables} AND relname {which}")) as f64 / 1e6
    };
    for minute in 1..=minutes {
        report.row(&format!("minute {minute}"), || {
            let tps = throughput(&db, options, 60);
            [tps, megabytes("= 'changes'"), megabytes("= 'history'"), megabytes("NOT IN ('changes', 'history')")]
        });
    }
    report.attempt("the check", || check(&db, options));
}

fn throughput(db: &Database, options: &Options, seconds: u32) -> f64 {
    let settings: String = options.set.iter().map(|setting| format!(" -c {setting}")).collect();
    let mut pgbench = db.server.client("pgbench");
    pgbench.env("PGOPTIONS", settings).args(["-n", "-c", CLIENTS, "-j", "2", "-T"]);
    let printed = output(pgbench.args([&seconds.to_string(), &db.database]));
    assert!(printed.contains("number of failed transactions: 0 "), "{printed}");
    let tps = printed.lines().find_map(|line| line.strip_prefix("tps = ")?.split(' ').next()?.parse().ok());
    tps.expect("pgbench reports its throughput")
}
