//! Eight writers and the scheduler, through cancels, kills and DDL, for `PGT_SOAK_SECONDS`.
//!
//! The kills come in the first two thirds. The rest is calm, so that the same processes live long
//! enough to show a leak.

use std::time::{Duration, Instant};

use harness::{Cluster, Session, anonymous_memory, env_or, wait_until};

use crate::support::{archive, bank};

const KILLS: u32 = 20;

/// Audits the totals, and cancels fresh reads and refreshes, scheduled and by hand, for a while.
fn disturb(cluster: &Cluster, span: Duration, rng: &mut fastrand::Rng) {
    let (db, start) = (cluster.session(), Instant::now());
    while start.elapsed() < span {
        bank::audit(&db).expect("the tables are readable");
        bank::audit_fresh(&db);
        archive::migrate(&db, rng);
        archive::audit(&db);
        let stream = bank::STREAMS[rng.usize(..bank::STREAMS.len())];
        for sql in [stream.refresh_sql(), format!("SET pg_trickle.fresh_reads = on; TABLE {}", stream.name)] {
            if let Err(error) = db.another().try_run(&format!("SET statement_timeout = {}; {sql}", rng.u32(1..30))) {
                error.assert_code("57014");
            }
        }
        if rng.u32(..20) == 0 {
            db.run("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE backend_type ~* 'trickle' AND xact_start IS NOT NULL");
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

fn kill_one(cluster: &Cluster, rng: &mut fastrand::Rng) {
    wait_until("a process is killed", || {
        let writers =
            "SELECT pid FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";
        let victim = match rng.bool() {
            true => rng.choice(cluster.background_workers()),
            false => rng.choice(cluster.session().values(writers)).and_then(|pid| pid.parse().ok()),
        };
        victim.is_some_and(|pid| cluster.kill(pid))
    });
}

#[test]
#[ignore = "takes 15 minutes"]
fn soak() {
    let duration = Duration::from_secs(env_or("PGT_SOAK_SECONDS", 900));
    let mut rng = fastrand::Rng::with_seed(env_or("PGT_SEED", 1));
    let cluster = Cluster::start();
    let db = cluster.session();
    db.run(&format!("CREATE EXTENSION pg_trickle; {}; {}", bank::TABLES, archive::TABLES));
    for (stream, options) in archive::STREAMS {
        db.run(&stream.call_sql("create_stream_table", options));
    }
    for (stream, schedule) in bank::STREAMS.into_iter().zip(["0s", "100ms", "1s"]) {
        db.create_scheduled(schedule, stream);
    }
    let write = |session: &mut Session, writer, rng: &mut _| {
        let outcome = if writer < 2 { archive::write(session, rng) } else { bank::transfer(session, writer, rng) };
        if let Err(error) = outcome {
            assert!(error.is_disconnection(), "a writer failed: {error}");
            *session = session.another();
        }
    };
    bank::beside_writers(&db, write, || {
        for _ in 0..KILLS {
            disturb(&cluster, duration * 2 / 3 / KILLS, &mut rng);
            kill_one(&cluster, &mut rng);
        }
        disturb(&cluster, duration / 9, &mut rng);
        let workers = cluster.background_workers().into_iter();
        let warm: Vec<_> = workers.filter_map(|pid| Some((pid, anonymous_memory(pid)?))).collect();
        disturb(&cluster, duration * 2 / 9, &mut rng);
        let survivors = warm.iter().filter_map(|&(pid, before)| Some((pid, before, anonymous_memory(pid)?)));
        let survivors: Vec<_> = survivors.collect();
        assert!(!survivors.is_empty(), "no background process lived through the calm");
        for (pid, before, after) in survivors {
            println!("process {pid}: {} kB, then {} kB", before >> 10, after >> 10);
            assert!(after <= before + before / 4 + (8 << 20), "process {pid} keeps growing");
        }
    });
    let db = cluster.session();
    bank::STREAMS.into_iter().for_each(|stream| db.wait_until_current(stream));
    archive::STREAMS.into_iter().for_each(|(stream, _)| db.wait_until_current(stream));
    let log = std::fs::read(cluster.folder().join("log")).expect("the log is readable");
    let crashes = String::from_utf8_lossy(&log).matches("terminating any other active").count();
    assert_eq!(crashes, KILLS as usize, "the server crashed by itself");
}
