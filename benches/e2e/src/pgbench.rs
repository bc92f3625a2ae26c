//! The share of pgbench's tpcb-like throughput that three IMMEDIATE stream tables leave.

use harness::{Database, Mode, Stream, output};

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

pub fn run(options: &Options, report: &Report) {
    let scale = (options.rows / 100_000).max(1).to_string();
    let title = format!("pgbench tpcb-like at scale {scale} with {CLIENTS} clients, in TPS");
    report.table(&title, &["none", "immediate", "immediate/none"]);
    let databases = [(); 2].map(|()| {
        let db = Database::create();
        output(db.server.client("pgbench").args(["-i", "-q", "-s", &scale, &db.database]));
        db.run("CREATE INDEX ON pgbench_history (tid)");
        db
    });
    databases[1].create_all(Mode::Immediate, &STREAMS);
    let mut samples = [Samples::default(), Samples::default()];
    for _ in 0..=options.rounds {
        for (db, samples) in databases.iter().zip(&mut samples) {
            samples.push(throughput(db, options));
        }
    }
    report.row("three stream tables", || {
        let checker = session(&databases[1], options);
        STREAMS.into_iter().for_each(|stream| verify(&checker, stream));
        let [none, immediate] = samples.map(|samples| samples.median());
        [none, immediate, immediate / none]
    });
}

fn throughput(db: &Database, options: &Options) -> f64 {
    let settings: String = options.set.iter().map(|setting| format!(" -c {setting}")).collect();
    let mut pgbench = db.server.client("pgbench");
    pgbench.env("PGOPTIONS", settings).args(["-n", "-c", CLIENTS, "-j", "2", "-T"]);
    let printed = output(pgbench.args([&options.seconds.to_string(), &db.database]));
    assert!(printed.contains("number of failed transactions: 0 "), "{printed}");
    let tps = printed.lines().find_map(|line| line.strip_prefix("tps = ")?.split(' ').next()?.parse().ok());
    tps.expect("pgbench reports its throughput")
}
