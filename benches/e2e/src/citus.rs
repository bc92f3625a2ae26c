//! Each node's share of a refresh on Citus, beside that of running the query through Citus.
//!
//! The workers are reached through relays, which count the bytes that they send.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{fs, thread};

use harness::{Citus, Cluster, Session, Stream};

use crate::measure::{Samples, assert_differential, session};
use crate::{Options, Report};

const CHANGED_ROWS: u64 = 1000;
const SOCKET: &str = ".s.PGSQL.5432";

const STREAMS: [Stream; 3] = [
    Stream::new("by_tenant", "SELECT tenant, day, count(*) AS n, sum(units) AS units FROM usage GROUP BY 1, 2"),
    Stream::new("by_day", "SELECT day, count(*) AS n, avg(units) AS mean FROM usage GROUP BY 1"),
    Stream::new("top_10", "SELECT id, units FROM usage ORDER BY units DESC, id LIMIT 10"),
];

pub fn run(options: &Options, report: &Report) {
    for workers in [1, 2, 4] {
        let (mut citus, received) = (Citus::start(0), Arc::new(AtomicU64::new(0)));
        (0..workers).for_each(|_| citus.add_worker(|folder| relay(folder, received.clone())));
        let db = session(&citus.session(), options);
        // The time of a process that has ended could not be counted.
        db.run("SET citus.max_cached_conns_per_worker = 8; SET citus.max_cached_connection_lifetime = -1");
        db.run("SELECT run_command_on_all_nodes('ALTER SYSTEM SET max_parallel_workers_per_gather = 0')");
        db.run("SELECT run_command_on_all_nodes('SELECT pg_reload_conf()')");
        report.table(
            &format!("Workers: {workers}. CPU time in ms, and kB sent by the workers"),
            &["coordinator", "least worker", "most worker", "kB"],
        );
        for rows in [options.rows / 4, options.rows] {
            measure(&Nodes { citus: &citus, received: &received }, &db, options.rounds, rows, report);
        }
    }
}

fn measure(nodes: &Nodes, db: &Session, rounds: u32, rows: u64, report: &Report) {
    let insert = |first: u64, count: u64| {
        let values = "i % 200, i, date '2026-01-01' + (i / 200 % 30)::int, hashint8(i) & 1048575";
        db.run(&format!(
            "INSERT INTO usage SELECT {values} FROM generate_series({first}::int8, {first} + {count} - 1) i"
        ));
    };
    db.run("CREATE TABLE usage (tenant int, id bigint, day date, units int)");
    db.run("SELECT create_distributed_table('usage', 'tenant', shard_count => 8)");
    insert(0, rows);
    db.run("VACUUM ANALYZE usage");
    let mut next = rows;
    for stream in STREAMS {
        db.create(stream);
        let mut samples = [(); 2].map(|()| [(); 4].map(|()| Samples::default()));
        for _ in 0..=rounds {
            insert(next, CHANGED_ROWS);
            next += CHANGED_ROWS;
            for (sql, samples) in [&stream.refresh_sql(), stream.query].into_iter().zip(&mut samples) {
                nodes
                    .cost(|| drop(db.run(sql)))
                    .into_iter()
                    .zip(samples)
                    .for_each(|(cost, samples)| samples.push(cost));
            }
            assert_differential(db, stream);
        }
        db.assert_current(stream);
        db.run(&stream.drop_sql());
        for (way, samples) in ["refresh", "query"].into_iter().zip(samples) {
            report.row(&format!("{} {rows} {way}", stream.name), || samples.map(|samples| samples.median()));
        }
    }
    db.run("DROP TABLE usage");
}

struct Nodes<'a> {
    citus: &'a Citus,
    received: &'a AtomicU64,
}

impl Nodes<'_> {
    fn cost(&self, work: impl FnOnce()) -> [f64; 4] {
        let all = || Vec::from_iter([&self.citus.coordinator].into_iter().chain(&self.citus.workers).map(cpu_times));
        let (before, bytes) = (all(), self.received.load(Relaxed));
        work();
        let bytes = self.received.load(Relaxed) - bytes;
        let spent = |(after, before): (CpuTimes, CpuTimes)| {
            after.iter().map(|(pid, now)| now - before.get(pid).unwrap_or(&0)).sum::<u64>() as f64 / 1e6
        };
        let times = Vec::from_iter(all().into_iter().zip(before).map(spent));
        let of_workers = |pick| times[1..].iter().copied().reduce(pick).expect("there is a worker");
        [times[0], of_workers(f64::min as fn(_, _) -> _), of_workers(f64::max), bytes as f64 / 1000.0]
    }
}

/// The processes of a server, each with the nanoseconds for which it has run.
type CpuTimes = BTreeMap<u32, u64>;

fn cpu_times(node: &Cluster) -> CpuTimes {
    let first_number = |path: String| fs::read_to_string(path).ok()?.split_whitespace().next()?.parse::<u64>().ok();
    let postmaster = first_number(format!("{}/postmaster.pid", node.data().display())).expect("the server runs");
    let children =
        fs::read_to_string(format!("/proc/{postmaster}/task/{postmaster}/children")).expect("Linux lists them");
    let time = |pid: &str| Some((pid.parse().ok()?, first_number(format!("/proc/{pid}/schedstat"))?));
    children.split_whitespace().filter_map(time).collect()
}

/// Passes connections on to the server in `folder`, and returns its own folder.
fn relay(folder: &str, received: Arc<AtomicU64>) -> String {
    let (own, server) = (format!("{folder}/relay"), format!("{folder}/{SOCKET}"));
    fs::create_dir(&own).expect("the folder is made");
    let listener = UnixListener::bind(format!("{own}/{SOCKET}")).expect("the relay listens");
    fs::set_permissions(format!("{own}/{SOCKET}"), fs::Permissions::from_mode(0o777)).expect("the nodes may connect");
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = UnixStream::connect(&server).expect("the worker listens");
            let copies = [&client, &server].map(|stream| stream.try_clone().expect("a socket can be shared"));
            pass_on(copies, Arc::default());
            pass_on([server, client], received.clone());
        }
    });
    own
}

fn pass_on([mut from, mut to]: [UnixStream; 2], count: Arc<AtomicU64>) {
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            count.fetch_add(length as u64, Relaxed);
            if to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(std::net::Shutdown::Both);
    });
}
