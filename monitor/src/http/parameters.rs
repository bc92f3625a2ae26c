//! The parameters of a request to the query API, in the forms that Prometheus accepts.

use chrono::DateTime;
use promql_parser::util::parse_duration;

use crate::promql::{Error, Result};
use crate::store::Millis;

/// Names and values, in order. An empty value counts as none.
pub struct Parameters(Vec<(String, String)>);

impl Parameters {
    pub fn decode(form: &[u8]) -> Self {
        let pairs = form_urlencoded::parse(form).into_owned();
        Self(pairs.filter(|(_, value)| !value.is_empty()).collect())
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        let named = self.0.iter().filter(move |(key, _)| key == name);
        named.map(|(_, value)| value.as_str())
    }

    pub fn optional<T>(&self, name: &str, parse: fn(&str) -> Option<T>) -> Result<Option<T>> {
        let invalid = |text| format!("invalid parameter {name:?}: cannot parse {text:?}");
        let parse = |text| parse(text).ok_or_else(|| Error::BadData(invalid(text)));
        self.all(name).next().map(parse).transpose()
    }

    pub fn required<T>(&self, name: &str, parse: fn(&str) -> Option<T>) -> Result<T> {
        self.optional(name, parse)?.ok_or_else(|| Error::BadData(format!("missing parameter {name:?}")))
    }
}

/// Seconds since the epoch, or RFC 3339.
pub fn time(text: &str) -> Option<Millis> {
    match text.parse() {
        Ok(seconds) => from_seconds(seconds),
        Err(_) => Some(DateTime::parse_from_rfc3339(text).ok()?.timestamp_millis()),
    }
}

/// Seconds, or a duration such as `1m30s`.
pub fn duration(text: &str) -> Option<Millis> {
    match text.parse() {
        Ok(seconds) => from_seconds(seconds),
        Err(_) => parse_duration(text).ok()?.as_millis().try_into().ok(),
    }
}

fn from_seconds(seconds: f64) -> Option<Millis> {
    (seconds.abs() < 1e15).then(|| (seconds * 1000.0).round() as Millis)
}
