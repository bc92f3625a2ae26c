//! What `promtool` makes of the metrics and the alert rules.

use std::fs::{self, File};
use std::process::Command;

use regex_lite::Regex;
use tempfile::NamedTempFile;

use crate::support::{Database, Monitor, run};

#[test]
fn rules_are_valid_and_fire_when_they_should() {
    run(Command::new("promtool").args(["check", "rules", "alerts.yml"]));
    run(Command::new("promtool").args(["test", "rules", "tests/alerts.yml"]));
}

fn checked_metrics(monitor: &Monitor) -> String {
    let (_, metrics) = monitor.api.get("/metrics");
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, &metrics).unwrap();
    run(Command::new("promtool").args(["check", "metrics"]).stdin(File::open(&file).unwrap()));
    metrics
}

#[test]
fn metrics_are_valid_and_include_all_that_the_rules_and_the_manual_name() {
    let mut database = Database::create("metrics");
    let monitor = Monitor::start(&[&database.conninfo()]);
    assert!(checked_metrics(&monitor).contains("\npgtrickle_up 1\n"));

    database.create_shop();
    database.create_stream_table("scheduled", "SELECT id FROM orders", "1h");
    database.sell();
    let healthy = checked_metrics(&monitor);
    database.set_open(false);
    let down = checked_metrics(&monitor);
    assert!(down.contains("\npgtrickle_up 0\n"));

    let served = healthy + &down;
    let named = [include_str!("../../alerts.yml"), include_str!("../../../docs/monitor.md")];
    for name in Regex::new(r"pgtrickle_\w+").unwrap().find_iter(&named.concat()) {
        let name = name.as_str().trim_end_matches("_bucket");
        assert!(served.contains(&format!("# TYPE {name} ")), "{name}");
    }
}
