//! Headless Chromium, driven through WebDriver.

use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Monitor, Process, agent, free_port, wait_for, wait_until_ready};

pub struct Browser {
    /// The session's URL.
    url: String,
    _driver: Process,
    _scratch: TempDir,
}

fn post(url: &str, body: Value) -> Value {
    try_post(url, &body).unwrap_or_else(|reply| panic!("{url} {body}: {reply}"))
}

fn try_post(url: &str, body: &Value) -> Result<Value, Value> {
    let reply = agent().post(url).send(body.to_string()).unwrap();
    let is_success = reply.status().is_success();
    let mut reply: Value = serde_json::from_reader(reply.into_body().as_reader()).unwrap();
    if is_success { Ok(reply["value"].take()) } else { Err(reply["value"].take()) }
}

impl Browser {
    pub fn open(monitor: &Monitor) -> Self {
        let (port, scratch) = (free_port(), TempDir::new().unwrap());
        let driver = Process::spawn(
            Command::new("chromedriver")
                .arg(format!("--port={port}"))
                .env("TMPDIR", scratch.path())
                .stdout(Stdio::null()),
        );
        let url = format!("http://127.0.0.1:{port}");
        wait_until_ready(&format!("{url}/status"));

        let mut arguments = vec![
            "--headless",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-dev-shm-usage",
            "--disable-gpu",
            "--disable-quic",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--window-size=1600,1140",
        ];
        // Chromium's sandbox does not work for root.
        if scratch.path().metadata().unwrap().uid() == 0 {
            arguments.push("--no-sandbox");
        }
        let capabilities = json!({"capabilities": {"alwaysMatch": {
            "goog:chromeOptions": {"args": arguments},
            "goog:loggingPrefs": {"browser": "SEVERE"},
        }}});
        let session = post(&format!("{url}/session"), capabilities);
        let browser = Self {
            url: format!("{url}/session/{}", session["sessionId"].as_str().unwrap()),
            _driver: driver,
            _scratch: scratch,
        };
        browser.go(&monitor.api.url());
        browser
    }

    fn command(&self, path: &str, body: Value) -> Value {
        post(&format!("{}/{path}", self.url), body)
    }

    /// Changes the address. If only the part after `#` differs, the page is not loaded anew.
    pub fn go(&self, url: &str) {
        self.command("url", json!({"url": url}));
    }

    pub fn back(&self) {
        self.command("back", json!({}));
    }

    /// Makes the window as large as a phone's screen.
    pub fn shrink_to_phone(&self) {
        let screen = json!({"width": 390, "height": 760, "deviceScaleFactor": 1, "mobile": false});
        self.command("goog/cdp/execute", json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": screen}));
    }

    /// The value of a JavaScript expression.
    pub fn evaluate(&self, expression: &str) -> Value {
        let script = format!("return {expression}");
        self.command("execute/sync", json!({"script": script, "args": []}))
    }

    /// The text of each visible element that a CSS selector names.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let texts = self.evaluate(&format!(
            "[...document.querySelectorAll({})]
                .filter(found => found.checkVisibility({{visibilityProperty: true}}))
                .map(found => found.textContent)",
            json!(selector)
        ));
        serde_json::from_value(texts).unwrap()
    }

    #[track_caller]
    pub fn wait_for_texts(&self, selector: &str, expected: &[&str]) {
        wait_for(|| self.texts(selector), |texts| texts == expected);
    }

    #[track_caller]
    pub fn wait_for_mention(&self, selector: &str, part: &str) {
        wait_for(|| self.texts(selector), |texts| texts.concat().contains(part));
    }

    /// Waits until a JavaScript expression has this value.
    #[track_caller]
    pub fn wait_for_value(&self, expression: &str, expected: impl Into<Value>) {
        let expected = expected.into();
        wait_for(|| self.evaluate(expression), |value| *value == expected);
    }

    fn act(&self, selector: &str, action: &str, body: Value) {
        let attempt = || {
            let found = self.command("element", json!({"using": "css selector", "value": selector}));
            let id = found.as_object().unwrap().values().next().unwrap();
            try_post(&format!("{}/element/{}/{action}", self.url, id.as_str().unwrap()), &body)
        };
        // The page may draw the element anew just after it has been found.
        let is_stale = |reply: &Value| reply["error"] == "stale element reference";
        std::iter::repeat_with(attempt)
            .take(20)
            .find(|outcome| !outcome.as_ref().is_err_and(is_stale))
            .expect("the element stays")
            .unwrap();
    }

    pub fn click(&self, selector: &str) {
        self.act(selector, "click", json!({}));
    }

    /// Gives an element the focus, and types. A newline presses Enter.
    pub fn press(&self, selector: &str, keys: &str) {
        self.act(selector, "value", json!({"text": keys}));
    }

    /// Types over what a box holds. A newline presses Enter.
    pub fn type_over(&self, selector: &str, text: &str) {
        const SELECT_ALL_AND_DELETE: &str = "\u{e009}a\u{e000}\u{e003}";
        self.press(selector, &format!("{SELECT_ALL_AND_DELETE}{text}"));
    }

    /// Exceptions, failed requests and policy violations since the last call.
    pub fn errors(&self) -> Value {
        self.command("se/log", json!({"type": "browser"}))
    }

    /// The window's contents, as a PNG.
    pub fn screenshot(&self) -> Vec<u8> {
        let capture = json!({"cmd": "Page.captureScreenshot", "params": {}});
        let reply = self.command("goog/cdp/execute", capture);
        openssl::base64::decode_block(reply["data"].as_str().unwrap()).unwrap()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = agent().delete(&self.url).call();
    }
}
