//! Given the same samples, the built-in store answers as Prometheus does, or refuses.

use std::collections::{BTreeMap, BTreeSet};

use pgtrickle_monitor::exposition;
use pgtrickle_monitor::http::api::{self, Endpoint};
use pgtrickle_monitor::store::{self, Store};
use serde_json::Value;

use crate::support::{Database, Monitor, Prometheus, assert_same_result};

const SCRAPES: i64 = 60;

/// Counters that reset or begin late, gauges with special values, and histograms of each shape.
fn scrape(index: i64) -> Vec<(String, f64)> {
    let i = index as f64;
    let mut samples = vec![
        (r#"c_total{t="steady",k="x"}"#.into(), 100.0 + 3.0 * i),
        (r#"c_total{t="resets",k="x"}"#.into(), (index % 17 * 5) as f64),
        (r#"c_total{t="idle"}"#.into(), 7.0),
        (r#"d_total{t="idle"}"#.into(), i),
        (r#"g{t="é",k="x"}"#.into(), (i * 0.7).sin()),
        (r#"g{t="a\"b\\c,}",k="x"}"#.into(), i),
        (r#"g{t="ab",k="y"}"#.into(), [1.5, f64::NAN, f64::INFINITY, -2.0][index as usize % 4]),
        (r#"g{t="abc",k="y"}"#.into(), 4.0),
    ];
    if index >= 25 {
        samples.push((r#"c_total{t="late",k="y"}"#.into(), 500.0 + i * i));
    }
    for (name, speeds) in [
        ("spread", &[1.0, 4.0, 9.0, 10.0][..]),
        ("slow", &[0.0, 0.0, 1.0, 5.0]),
        ("unused", &[0.0, 0.0, 0.0, 0.0]),
        ("falling", &[3.0, 2.0, 6.0, 7.0]),
        ("unbounded", &[1.0, 2.0]),
    ] {
        for (bound, speed) in ["0.1", "0.5", "10", "+Inf"].iter().zip(speeds) {
            samples.push((format!(r#"h_bucket{{t="{name}",le="{bound}"}}"#), speed * (i + 9.0)));
        }
    }
    samples
}

struct Pair {
    store: Store,
    prometheus: Prometheus,
    /// In seconds. No sample falls on a whole second, where the versions of Prometheus differ.
    start: i64,
}

impl Pair {
    fn new() -> Self {
        let start = store::now() / 1000 - 3600;
        let mut store = Store::default();
        let mut past = BTreeMap::<String, String>::new();
        for index in 0..SCRAPES {
            let time = (start + 2 * index) * 1000 + [250, 500, 375][index as usize % 3];
            let mut text = String::new();
            for (series, value) in scrape(index) {
                let line = format!("{series} {value}");
                text += &format!("{line}\n");
                *past.entry(series).or_default() += &format!("{line} {}\n", time as f64 / 1000.0);
            }
            store.record(time, exposition::parse(&text).unwrap());
        }
        let mut prometheus = Prometheus::new();
        prometheus.backfill(&past.into_values().collect::<String>());
        prometheus.start(&[]);
        Self { store, prometheus, start }
    }

    fn time(&self, offset: i64) -> String {
        (self.start + offset).to_string()
    }

    /// The built-in store's reply and Prometheus's, whose statuses must be `status`.
    fn ask(&self, endpoint: Endpoint, form: &[(&str, &str)], status: u16) -> [Value; 2] {
        let mut encoded = form_urlencoded::Serializer::new(String::new());
        let encoded = encoded.extend_pairs(form).finish();
        let ours = api::answer(&self.store, endpoint, encoded.as_bytes());
        let theirs = self.prometheus.api.post(endpoint.path().trim_start_matches("/api/v1/"), form);
        let statuses = (ours.status.as_u16(), theirs.0);
        assert_eq!(statuses, (status, status), "{form:?}\n{}\n{}", ours.json, theirs.1);
        [serde_json::from_str(&ours.json).unwrap(), theirs.1]
    }

    fn compare(&self, endpoint: Endpoint, form: &[(&str, &str)]) -> usize {
        let [ours, theirs] = self.ask(endpoint, form, 200);
        assert_same_result(&format!("{form:?}"), &ours, &theirs, 1e-9)
    }
}

#[test]
fn values_equal_those_of_prometheus() {
    let pair = Pair::new();
    let (start, end, middle) = (pair.time(-10), pair.time(450), pair.time(61));
    for query in [
        "g",
        "(g)",
        r#"g{t="a\"b\\c,}"}"#,
        r#"g{t!="ab",k='y'}"#,
        r#"g{t=~"ab|é"}"#,
        r#"g{t!~"\\w+"}"#,
        r#"g{t=~"(?i)AB."}"#,
        r#"{__name__=~"._total",k=""}"#,
        "rate(c_total[10s])",
        "rate(c_total[3s])",
        "increase(c_total[1m])",
        "increase((c_total[1h]))",
        "max_over_time(g[7s])",
        "min_over_time(g[1s])",
        "min_over_time(g[5s])",
        "max_over_time(c_total[1m])",
        "sum(rate(c_total[20s]))",
        "sum by (k) (g)",
        "avg by (k, missing) (g)",
        "min(g) by (k)",
        "max without (t) (g)",
        r#"sum by (__name__) ({t="idle"})"#,
        "max(sum by (k) (increase(c_total[15s])))",
        "histogram_quantile(0.5, h_bucket)",
        "histogram_quantile(0.95, rate(h_bucket[30s]))",
        "histogram_quantile(1, h_bucket)",
        r#"histogram_quantile(0.3, sum by (le) (rate(h_bucket{t=~"s.*"}[9s])))"#,
    ] {
        let form = [("query", query), ("start", &start), ("end", &end), ("step", "3s")];
        assert!(pair.compare(Endpoint::QueryRange, &form) > 0, "{query}");
        pair.compare(Endpoint::Query, &[("query", query), ("time", &middle)]);
    }
    for query in [
        "g[9s]",
        "missing",
        "sum(missing)",
        "histogram_quantile(0.5, g)",
        "histogram_quantile(0, h_bucket)",
        "histogram_quantile(-1, h_bucket)",
        "histogram_quantile(2, h_bucket)",
        "histogram_quantile(NaN, h_bucket)",
    ] {
        pair.compare(Endpoint::Query, &[("query", query), ("time", &middle)]);
    }
    let written = chrono::DateTime::from_timestamp(pair.start + 9, 0).unwrap().to_rfc3339();
    assert!(pair.compare(Endpoint::Query, &[("query", "g"), ("time", &written)]) > 0);

    let selectors = [("match[]", "c_total"), ("match[]", r#"{k="y"}"#)];
    for (end, count) in [(pair.time(20), 5), (end, 6)] {
        let form = [&selectors[..], &[("start", &start), ("end", &end)]].concat();
        let [ours, theirs] = pair.ask(Endpoint::Series, &form, 200).map(|reply| {
            let series = reply["data"].as_array().unwrap().iter();
            series.map(Value::to_string).collect::<BTreeSet<_>>()
        });
        assert_eq!((ours.len(), ours), (count, theirs));
    }
}

#[test]
fn errors_equal_those_of_prometheus() {
    let pair = Pair::new();
    let time = pair.time(60);
    let range = |query, start, end, step| vec![("query", query), ("start", start), ("end", end), ("step", step)];
    for (endpoint, form, status) in [
        (Endpoint::Query, vec![], 400),
        (Endpoint::Query, vec![("query", "sum(")], 400),
        (Endpoint::Query, vec![("query", "rate(g)")], 400),
        (Endpoint::Query, vec![("query", r#"{t=""}"#)], 400),
        (Endpoint::Query, vec![("query", r#"g{t=~"("}"#)], 400),
        (Endpoint::Query, vec![("query", "g"), ("time", "noon")], 400),
        (Endpoint::Query, vec![("query", r#"rate({t="idle"}[1m])"#), ("time", &time)], 422),
        (Endpoint::QueryRange, vec![("query", "g")], 400),
        (Endpoint::QueryRange, range("g", "2", "1", "1"), 400),
        (Endpoint::QueryRange, range("g", "1", "2", "0"), 400),
        (Endpoint::QueryRange, range("g", "1", "2", "-1"), 400),
        (Endpoint::QueryRange, range("g", "1", "20000", "1"), 400),
        (Endpoint::QueryRange, range("g[1m]", "1", "2", "1"), 400),
        (Endpoint::Series, vec![], 400),
        (Endpoint::Series, vec![("match[]", "sum(g)")], 400),
    ] {
        let [ours, theirs] = pair.ask(endpoint, &form, status);
        assert_eq!(ours["status"], "error");
        assert_eq!(ours["errorType"], theirs["errorType"], "{form:?}");
    }
}

#[test]
fn the_rest_of_promql_is_refused_and_does_no_harm() {
    let database = Database::create("refusals");
    let monitor = Monitor::start(&[&database.conninfo()]);
    for query in [
        "1",
        "-g",
        "g + g",
        "g > 0",
        "g offset 1m",
        "rate(g[1m] @ 5)",
        "rate(g[5m:1m])",
        "max_over_time(g[5m:1m])",
        "irate(g[1m])",
        "count(g)",
        "sum(topk(1, g))",
        "histogram_quantile(1 / 2, g)",
        r#"g{t="a" or t="b"}"#,
        r#"g{t=~"(?i)é"}"#,
        r#"g{t=~"[a&&b]"}"#,
        "g[1e300]",
        &format!("g{}", "+g".repeat(2000)),
        &format!("{}g g", "g+".repeat(2000)),
        &format!("{}g", "-".repeat(4000)),
        &format!("{}g{}", "(".repeat(9000), ")".repeat(9000)),
    ] {
        let (status, reply) = monitor.api.post("query", &[("query", query)]);
        assert_eq!((status, &reply["errorType"]), (400, &"bad_data".into()), "{query}");
    }
    let deep = format!("{}pgtrickle_up{}", "sum(".repeat(800), ")".repeat(800));
    monitor.api.wait_for_value(&deep, "1");
}
