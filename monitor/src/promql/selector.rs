//! Picks series by their labels.

use promql_parser::label::{MatchOp, Matcher};
use promql_parser::parser::{Expr, VectorSelector};
use regex_lite::Regex;

use super::{Error, Result, parse, unsupported};
use crate::exposition::{Labels, NAME};

enum Pattern {
    Text(String),
    Regex(Regex),
}

struct Condition {
    label: String,
    pattern: Pattern,
    negated: bool,
}

/// Conditions that must all hold. A missing label counts as an empty one.
pub struct Selector(Vec<Condition>);

impl Selector {
    /// Parses text that must be a selector and nothing more.
    pub fn parse(text: &str) -> Result<Self> {
        match parse(text)? {
            Expr::VectorSelector(selector) => Self::lower(&selector),
            _ => Err(Error::BadData(format!("{text:?} is not a series selector"))),
        }
    }

    pub(super) fn lower(selector: &VectorSelector) -> Result<Self> {
        if selector.offset.is_some() || selector.at.is_some() {
            return unsupported("the offset and @ modifiers");
        }
        if !selector.matchers.or_matchers.is_empty() {
            return unsupported("\"or\" between matchers");
        }
        let name = selector.name.as_ref();
        let name = name.map(|name| Matcher::new(MatchOp::Equal, NAME, name));
        let matchers = name.iter().chain(&selector.matchers.matchers);
        matchers.map(condition).collect::<Result<_>>().map(Self)
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|condition| {
            let value = labels.get(&condition.label).map_or("", String::as_str);
            let found = match &condition.pattern {
                Pattern::Text(text) => text == value,
                Pattern::Regex(regex) => regex.is_match(value),
            };
            found != condition.negated
        })
    }
}

fn condition(matcher: &Matcher) -> Result<Condition> {
    Ok(Condition {
        label: matcher.name.clone(),
        pattern: match matcher.op {
            MatchOp::Equal | MatchOp::NotEqual => Pattern::Text(matcher.value.clone()),
            MatchOp::Re(_) | MatchOp::NotRe(_) => Pattern::Regex(anchored(&matcher.value)?),
        },
        negated: matches!(matcher.op, MatchOp::NotEqual | MatchOp::NotRe(_)),
    })
}

/// Compiles a pattern to mean what it does in Prometheus, or refuses it.
///
/// The parser's own compilation takes `\w`, `\d` and `\s` to cover all of Unicode. In `regex_lite`
/// they are ASCII, as in Prometheus. What the two still read differently is refused.
fn anchored(pattern: &str) -> Result<Regex> {
    let ignores_case = Regex::new(r"\(\?[a-zA-Z]*i").expect("valid");
    let differs = (ignores_case.is_match(pattern) && !pattern.is_ascii())
        || [r"\<", r"\>", r"\b{"].iter().any(|s| pattern.contains(s));
    // Compiled alone first, since `a)|(b` would be valid once wrapped.
    match Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?s:{pattern})$"))) {
        Ok(regex) if !differs => Ok(regex),
        _ => unsupported(format!("the regular expression {pattern:?}")),
    }
}
