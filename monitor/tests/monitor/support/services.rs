//! The monitor and Prometheus, and a client for the API that they share.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Process, agent, free_port, run, wait_for, wait_until_ready};

pub struct Api {
    pub address: String,
}

impl Api {
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The status and body of the reply to a GET.
    pub fn get(&self, path: &str) -> (u16, String) {
        self.get_with(path, &[])
    }

    pub fn get_with(&self, path: &str, headers: &[(&str, &str)]) -> (u16, String) {
        let request = agent().get(self.url() + path);
        let reply = headers.iter().fold(request, |request, &(name, value)| request.header(name, value)).call().unwrap();
        (reply.status().into(), reply.into_body().read_to_string().unwrap())
    }

    /// The status and body of the reply to a POST to one of the API's endpoints.
    pub fn post(&self, endpoint: &str, form: &[(&str, &str)]) -> (u16, Value) {
        let request = agent().post(format!("{}/api/v1/{endpoint}", self.url()));
        let reply = request.send_form(form.iter().copied()).unwrap();
        let status = reply.status().into();
        (status, serde_json::from_reader(reply.into_body().as_reader()).unwrap())
    }

    /// The series that a query gives now.
    pub fn query(&self, query: &str) -> Value {
        let (status, mut reply) = self.post("query", &[("query", query)]);
        assert_eq!(status, 200, "{query}: {reply}");
        reply["data"]["result"].take()
    }

    #[track_caller]
    pub fn wait_for_value(&self, query: &str, value: &str) {
        wait_for(|| self.query(query), |found| found[0]["value"][1] == value);
    }
}

pub struct Monitor {
    pub api: Api,
    _process: Process,
}

impl Monitor {
    pub fn command() -> Command {
        Command::new(env!("CARGO_BIN_EXE_pgtrickle-monitor"))
    }

    pub fn start(arguments: &[&str]) -> Self {
        Self::spawn(Self::command().args(arguments))
    }

    pub fn spawn(command: &mut Command) -> Self {
        let command = command.args(["--listen", "127.0.0.1:0"]);
        let mut process = Process::spawn(command.stdout(Stdio::piped()).stderr(Stdio::null()));
        let mut lines = BufReader::new(process.0.stdout.as_mut().unwrap()).lines();
        let url = lines.next().expect("the monitor starts").unwrap();
        let address = url.trim_start_matches("http://").trim_end_matches('/').into();
        Self { api: Api { address }, _process: process }
    }
}

pub struct Prometheus {
    pub api: Api,
    process: Option<Process>,
    directory: TempDir,
}

impl Prometheus {
    /// Picks its address, but does not start it.
    pub fn new() -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        let directory = TempDir::new().unwrap();
        Self { api: Api { address }, process: None, directory }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Gives it a past, from text in the OpenMetrics format.
    pub fn backfill(&self, samples: &str) {
        fs::write(self.path("past"), format!("{samples}# EOF\n")).unwrap();
        run(Command::new("promtool")
            .args(["tsdb", "create-blocks-from", "openmetrics", "past", "data"])
            .current_dir(&self.directory));
    }

    /// Starts it, scraping the monitors as often as the built-in store does.
    pub fn start(&mut self, monitors: &[&Monitor]) {
        let targets: Vec<_> = monitors.iter().map(|one| &one.api.address).collect();
        let config = json!({"scrape_configs": [{
            "job_name": "pg_trickle",
            "scrape_interval": "2s",
            "static_configs": [{"targets": targets}],
        }]});
        fs::write(self.path("config"), config.to_string()).unwrap();
        self.process = Some(Process::spawn(
            Command::new("prometheus")
                .args(["--config.file=config", "--storage.tsdb.path=data"])
                .args(["--log.level=error", "--web.listen-address", &self.api.address])
                .current_dir(&self.directory),
        ));
        wait_until_ready(&(self.api.url() + "/-/ready"));
    }

    pub fn stop(&mut self) {
        self.process = None;
    }
}

/// Each series' points, by its labels less those that Prometheus adds when it scrapes.
fn points(reply: &Value) -> BTreeMap<String, Vec<(f64, f64)>> {
    let result = reply["data"]["result"].as_array();
    let series = result.unwrap_or_else(|| panic!("{reply}")).iter().map(|series| {
        let mut labels = series["metric"].as_object().unwrap().clone();
        labels.retain(|name, _| name != "job" && name != "instance");
        let points = series["values"].as_array().cloned();
        let points = points.unwrap_or_else(|| vec![series["value"].clone()]);
        let parse = |point: &Value| (point[0].as_f64().unwrap(), point[1].as_str().unwrap().parse().unwrap());
        (json!(labels).to_string(), points.iter().map(parse).collect())
    });
    series.collect()
}

/// Checks for the same series and times, and values that differ by at most this share.
/// Returns how many of the values were finite and not zero.
pub fn assert_same_result(query: &str, ours: &Value, theirs: &Value, tolerance: f64) -> usize {
    let context = format!("{query}\nbuilt-in: {ours}\nPrometheus: {theirs}");
    let kinds = [ours, theirs].map(|reply| &reply["data"]["resultType"]);
    assert_eq!(kinds[0], kinds[1], "{context}");
    let (ours, theirs) = (points(ours), points(theirs));
    assert!(ours.keys().eq(theirs.keys()), "{context}");
    for (ours, theirs) in ours.values().zip(theirs.values()) {
        assert_eq!(ours.len(), theirs.len(), "{context}");
        for (&(our_time, a), &(their_time, b)) in ours.iter().zip(theirs) {
            let is_close = b.is_finite() && (a - b).abs() <= tolerance * b.abs();
            let agrees = is_close || a == b || (a.is_nan() && b.is_nan());
            assert!(our_time == their_time && agrees, "{a} and {b} at {our_time}: {context}");
        }
    }
    ours.values().flatten().filter(|(_, value)| value.is_normal()).count()
}
