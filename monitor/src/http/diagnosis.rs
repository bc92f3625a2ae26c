//! `/api/diagnosis`: the health checks, and the error messages for those who may see them.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::header::{FORWARDED, HOST, VIA};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::api::Reply;
use crate::database::{Database, Errors};

/// For how long an answer is given again, so that many open pages cost the database no more than one.
const SHELF_LIFE: Duration = Duration::from_secs(1);

/// Who is shown the error messages of stream tables, which can quote data.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ErrorText {
    Everyone,
    /// Requests that name this machine, and show no sign of a proxy.
    Local,
    Nobody,
}

impl ErrorText {
    pub fn default_for(listen: SocketAddr) -> Self {
        if listen.ip().to_canonical().is_loopback() { Self::Local } else { Self::Nobody }
    }

    fn is_shown(self, request: &HeaderMap) -> bool {
        self == Self::Everyone || (self == Self::Local && is_local(request))
    }
}

/// A proxy brings others to a loopback address, and so does a site that points its own name there.
fn is_local(request: &HeaderMap) -> bool {
    let is_proxied = request.keys().any(|name| {
        name == FORWARDED || name == VIA || name == "x-real-ip" || name.as_str().starts_with("x-forwarded-")
    });
    let authority = request.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let is_loopback = |host: &str| {
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.to_canonical().is_loopback())
    };
    !is_proxied && authority.is_some_and(|authority| is_loopback(authority.host()))
}

pub struct Diagnosis {
    database: Arc<Database>,
    error_text: ErrorText,
    latest: Mutex<Option<(Instant, Result<Value, String>)>>,
}

impl Diagnosis {
    pub fn new(database: Arc<Database>, error_text: ErrorText) -> Self {
        Self { database, error_text, latest: Mutex::default() }
    }

    pub async fn answer(&self, request: &HeaderMap) -> Reply {
        match self.read().await {
            Ok(mut data) => {
                if !self.error_text.is_shown(request) {
                    data["errors"] = Value::Null;
                }
                Reply { status: StatusCode::OK, json: json!({"status": "success", "data": data}).to_string() }
            }
            Err(message) => Reply::error(StatusCode::SERVICE_UNAVAILABLE, "unavailable", message),
        }
    }

    async fn read(&self) -> Result<Value, String> {
        let mut latest = self.latest.lock().await;
        if let Some((_, outcome)) = latest.as_ref().filter(|(time, _)| time.elapsed() < SHELF_LIFE) {
            return outcome.clone();
        }
        let errors = if self.error_text == ErrorText::Nobody { Errors::Skip } else { Errors::Read };
        let outcome = self.database.diagnose(errors).await.map_err(|error| format!("{error:#}"));
        *latest = Some((Instant::now(), outcome.clone()));
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn error_text_is_off_by_default_except_on_loopback() {
        let default = |address: &str| ErrorText::default_for(address.parse().unwrap());
        assert_eq!(["127.0.0.1:1", "[::1]:1", "[::ffff:127.0.0.1]:1"].map(default), [ErrorText::Local; 3]);
        assert_eq!(["0.0.0.0:1", "[::]:1", "192.0.2.1:1"].map(default), [ErrorText::Nobody; 3]);
    }

    #[test]
    fn only_a_direct_request_to_this_machine_is_local() {
        for (headers, expected) in [
            (&[("host", "localhost:9188")][..], true),
            (&[("host", "127.0.0.1")], true),
            (&[("host", "[::1]:9188")], true),
            (&[], false),
            (&[("host", "localhost.example:9188")], false),
            (&[("host", "127.0.0.1:9188"), ("x-forwarded-for", "192.0.2.1")], false),
            (&[("host", "127.0.0.1:9188"), ("forwarded", "for=192.0.2.1")], false),
        ] {
            let request = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
            let shown = [ErrorText::Everyone, ErrorText::Local, ErrorText::Nobody].map(|who| who.is_shown(&request));
            assert_eq!(shown, [true, expected, false], "{headers:?}");
        }
    }
}
