//! Prometheus's query API, answered from the built-in store.

use std::fmt::Display;

use axum::http::StatusCode;
use serde_json::{Value, json};

use super::parameters::{Parameters, duration, time};
use crate::exposition::Labels;
use crate::promql::{Error, Points, Query, Result, Selector, Steps, evaluate};
use crate::store::{self, Millis, Store};

#[derive(Clone, Copy)]
pub enum Endpoint {
    Query,
    QueryRange,
    Series,
}

impl Endpoint {
    pub fn path(self) -> &'static str {
        match self {
            Self::Query => "/api/v1/query",
            Self::QueryRange => "/api/v1/query_range",
            Self::Series => "/api/v1/series",
        }
    }
}

pub struct Reply {
    pub status: StatusCode,
    pub json: String,
}

impl Reply {
    pub(super) fn error(status: StatusCode, kind: &str, message: impl Display) -> Self {
        let json = json!({"status": "error", "errorType": kind, "error": message.to_string()});
        let json = json.to_string();
        Self { status, json }
    }

    pub(super) fn internal(message: impl Display) -> Self {
        Self::error(StatusCode::INTERNAL_SERVER_ERROR, "internal", message)
    }
}

/// Answers a request whose parameters are the URL-encoded `form`.
pub fn answer(store: &Store, endpoint: Endpoint, form: &[u8]) -> Reply {
    let parameters = Parameters::decode(form);
    let data = match endpoint {
        Endpoint::Query => instant_query(store, &parameters),
        Endpoint::QueryRange => range_query(store, &parameters),
        Endpoint::Series => series(store, &parameters),
    };
    match data {
        Ok(data) => Reply { status: StatusCode::OK, json: format!(r#"{{"status":"success","data":{data}}}"#) },
        Err(Error::BadData(message)) => Reply::error(StatusCode::BAD_REQUEST, "bad_data", message),
        Err(Error::Execution(message)) => Reply::error(StatusCode::UNPROCESSABLE_ENTITY, "execution", message),
    }
}

fn instant_query(store: &Store, parameters: &Parameters) -> Result<String> {
    let time = parameters.optional("time", time)?;
    let steps = Steps::instant(time.unwrap_or_else(store::now));
    let query = query(parameters)?;
    let result = evaluate(store, &query, &steps)?.into_iter();
    Ok(match query {
        Query::Samples(_) => matrix(result),
        Query::Vector(_) => {
            typed_result("vector", result.map(|(labels, points)| json!({"metric": labels, "value": point(&points[0])})))
        }
    })
}

fn range_query(store: &Store, parameters: &Parameters) -> Result<String> {
    let steps = Steps::range(
        parameters.required("start", time)?,
        parameters.required("end", time)?,
        parameters.required("step", duration)?,
    )?;
    match query(parameters)? {
        Query::Samples(_) => Err(Error::BadData("invalid expression type \"range vector\" for range query".into())),
        query => Ok(matrix(evaluate(store, &query, &steps)?.into_iter())),
    }
}

fn series(store: &Store, parameters: &Parameters) -> Result<String> {
    let selectors = parameters.all("match[]").map(Selector::parse);
    let selectors = selectors.collect::<Result<Vec<_>>>()?;
    if selectors.is_empty() {
        return Err(Error::BadData("no match[] parameter provided".into()));
    }
    let start = parameters.optional("start", time)?;
    let after = start.map_or(Millis::MIN, |start| start - 1);
    let until = parameters.optional("end", time)?.unwrap_or(Millis::MAX);
    let found = store
        .series()
        .filter(|series| selectors.iter().any(|one| one.matches(series.labels)))
        .filter(|series| series.samples(after, until).next().is_some());
    Ok(array(found.map(|series| json!(series.labels))))
}

fn query(parameters: &Parameters) -> Result<Query> {
    // Ignoring this one would change the answer.
    if parameters.all("lookback_delta").next().is_some() {
        let message = "the built-in store does not support lookback_delta";
        return Err(Error::BadData(message.into()));
    }
    Query::parse(parameters.all("query").next().unwrap_or_default())
}

fn matrix(result: impl Iterator<Item = (Labels, Points)>) -> String {
    let series =
        result.map(|(labels, points)| json!({"metric": labels, "values": points.iter().map(point).collect::<Value>()}));
    typed_result("matrix", series)
}

fn typed_result(kind: &str, series: impl Iterator<Item = Value>) -> String {
    format!(r#"{{"resultType":"{kind}","result":{}}}"#, array(series))
}

/// Prints one item at a time: a tree of them all would take many times the memory of its text.
fn array(items: impl Iterator<Item = Value>) -> String {
    let items: Vec<_> = items.map(|item| item.to_string()).collect();
    format!("[{}]", items.join(","))
}

fn point(&(time, value): &(Millis, f64)) -> Value {
    let value = match value {
        f64::INFINITY => "+Inf".into(),
        f64::NEG_INFINITY => "-Inf".into(),
        _ => value.to_string(),
    };
    json!([time as f64 / 1000.0, value])
}
