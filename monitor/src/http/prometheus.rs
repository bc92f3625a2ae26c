//! Passes the query API on to a real Prometheus, so that the page talks to one origin either way.

use std::time::Duration;

use anyhow::{Result, ensure};
use axum::http::{StatusCode, Uri};
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};

use super::api::{Endpoint, Reply};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: u64 = 64 << 20;

pub struct Prometheus {
    agent: Agent,
    /// May hold a password, so it appears in no message.
    url: String,
}

impl Prometheus {
    pub fn new(url: &str) -> Result<Self> {
        let is_valid = url
            .parse::<Uri>()
            .is_ok_and(|uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.query().is_none());
        ensure!(is_valid, "--prometheus takes a URL such as http://localhost:9090");
        let tls = TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(RootCerts::PlatformVerifier);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_global(Some(TIMEOUT));
        Ok(Self { agent: config.build().into(), url: url.trim_end_matches('/').into() })
    }

    pub(super) fn forward(&self, endpoint: Endpoint, form: &[u8]) -> Reply {
        self.post(endpoint, form).unwrap_or_else(|error| {
            let message = format!("could not query Prometheus: {error}");
            Reply::error(StatusCode::SERVICE_UNAVAILABLE, "unavailable", message)
        })
    }

    fn post(&self, endpoint: Endpoint, form: &[u8]) -> Result<Reply> {
        let response = self
            .agent
            .post(format!("{}{}", self.url, endpoint.path()))
            .content_type("application/x-www-form-urlencoded")
            .send(form)?;
        let status = response.status();
        let body = response.into_body();
        ensure!(body.mime_type() == Some("application/json"), "its reply ({status}) is not JSON");
        let json = body.into_with_config().limit(MAX_REPLY_BYTES).read_to_string()?;
        Ok(Reply { status, json })
    }
}
