//! The part of PromQL that the built-in store answers.
//!
//! A query is first lowered to a [`Query`], which can express only what is supported. Anything else
//! is refused there, whatever the store holds, and so never yields a wrong number.

mod evaluate;
mod functions;
mod plan;
mod selector;
mod syntax;

pub use evaluate::{Points, Steps, evaluate};
pub use plan::Query;
pub use selector::Selector;

/// Why a query has no answer, by Prometheus's error types.
#[derive(Debug, PartialEq)]
pub enum Error {
    /// The request is malformed, or asks for what is not supported.
    BadData(String),
    /// The request is sound but cannot be answered on this data.
    Execution(String),
}

pub type Result<T> = std::result::Result<T, Error>;

fn unsupported<T>(what: impl std::fmt::Display) -> Result<T> {
    Err(Error::BadData(format!("the built-in store does not support {what}; use --prometheus for all of PromQL")))
}

/// Bounds the depth of a syntax tree.
const MAX_QUERY_BYTES: usize = 4096;

fn parse(text: &str) -> Result<promql_parser::parser::Expr> {
    if text.len() > MAX_QUERY_BYTES {
        return unsupported(format!("queries longer than {MAX_QUERY_BYTES} bytes"));
    }
    syntax::parse(text).map_err(|message| Error::BadData(format!("parse error: {message}")))
}
