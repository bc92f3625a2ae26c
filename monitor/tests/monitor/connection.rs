//! How the monitor reaches the database, and what it says when it cannot.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::support::{Cluster, Monitor, wait_for};

/// Starts a monitor in the cluster's directory, which is also its home.
fn monitor(cluster: &Cluster, conninfo: &str, variables: &[(&str, &str)]) -> Monitor {
    Monitor::spawn(
        Monitor::command()
            .arg(conninfo)
            .current_dir(cluster.path(""))
            .env_clear()
            .env("HOME", cluster.path(""))
            .env("PGPORT", cluster.port.to_string())
            .envs([("PGHOST", "localhost"), ("PGHOSTADDR", "127.0.0.1")])
            .envs([("PGUSER", "watcher"), ("PGDATABASE", "postgres")])
            .envs(variables.iter().copied()),
    )
}

#[track_caller]
fn assert_reports(monitor: &Monitor, expected: &str) {
    let (status, metrics) = monitor.api.get("/metrics");
    assert!(status == 200 && metrics.contains(expected), "no {expected:?} in {metrics}");
}

const UP: &str = "\npgtrickle_up 1\n";

#[test]
fn outlasts_a_late_start_a_missing_extension_and_restarts() {
    let cluster = Cluster::start();
    cluster.control("stop");
    let monitor = monitor(&cluster, "password=se:cret", &[]);
    monitor.api.wait_for_value("pgtrickle_up", "0");
    assert_reports(&monitor, "could not connect");

    cluster.control("start");
    assert_reports(&monitor, "the extension pg_trickle is not in this database");
    cluster.execute("CREATE EXTENSION pg_trickle");
    monitor.api.wait_for_value("pgtrickle_scheduler_queue_depth", "0");

    cluster.control("stop -m immediate");
    monitor.api.wait_for_value("pgtrickle_up", "0");
    assert_eq!(monitor.api.query("pgtrickle_scheduler_queue_depth").to_string(), "[]");
    cluster.control("start");
    monitor.api.wait_for_value("pgtrickle_up", "1");

    let started = || {
        let metrics = monitor.api.get("/metrics").1;
        metrics.lines().find_map(|line| line.strip_prefix("pgtrickle_server_start_time_seconds ")?.parse::<f64>().ok())
    };
    let before = wait_for(started, Option::is_some);
    cluster.crash();
    wait_for(started, |after| *after > before);
}

#[test]
fn tls_and_passwords_work_as_in_libpq() {
    let cluster = Cluster::start();
    cluster.execute("CREATE EXTENSION pg_trickle");
    let refused = "certificate verify failed";
    for (conninfo, expected) in [
        ("", UP),
        ("sslmode=require", UP),
        ("sslmode=disable", "no encryption"),
        ("password=wrong", "password authentication failed"),
        ("sslmode=verify-full sslrootcert=server.crt", UP),
        ("postgresql://?sslmode=verify-full&sslrootcert=server.crt", UP),
        ("sslmode=verify-ca sslrootcert=server.crt host=127.0.0.1", UP),
        ("sslmode=verify-full sslrootcert=server.crt host=127.0.0.1", refused),
        ("sslmode=verify-ca sslrootcert=stranger.crt", refused),
        ("sslmode=require sslrootcert=stranger.crt", refused),
        ("sslrootcert=system", refused),
        ("user=localhost sslcert=server.crt sslkey=server.key", UP),
    ] {
        println!("{conninfo}");
        assert_reports(&monitor(&cluster, conninfo, &[("PGPASSWORD", "se:cret")]), expected);
    }

    let passwords = cluster.path(".pgpass");
    fs::write(&passwords, "*:*:*:other:no\nlocalhost:*:postgres:watcher:se\\:cret\n").unwrap();
    for (mode, expected) in [(0o600, UP), (0o644, "password missing")] {
        fs::set_permissions(&passwords, Permissions::from_mode(mode)).unwrap();
        assert_reports(&monitor(&cluster, "", &[]), expected);
    }
}

#[test]
fn bad_arguments_are_refused_at_once() {
    for (argument, expected) in [
        ("--listen=9188", "invalid socket address"),
        ("--prometheus=localhost:9090", "takes a URL"),
        ("--error-text=maybe", "possible values: on, off"),
        ("port=x password=hunter2", "`port`"),
        ("service=x", "unknown option `service`"),
        ("sslmode=maybe", "invalid sslmode"),
        ("sslmode=verify-full", "needs sslrootcert"),
        ("host=127.0.0.1 sslmode=verify-ca sslrootcert=/none", "could not load /none"),
    ] {
        let output = Monitor::command().arg(argument).env("HOME", "/none").output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains(expected), "{argument}: {message}");
        assert!(!message.contains("hunter2"));
    }
}
