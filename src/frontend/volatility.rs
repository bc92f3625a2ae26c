//! What a function's value depends on, besides its arguments. One that is not known is not trusted.

use crate::pg::lookup::{self, Volatility};
use crate::pg::node::{Kind, Node, SQLValueFunction};
use crate::pg::{Oid, oids};
use std::collections::HashMap;
use std::sync::LazyLock;

/// `stable_functions.txt` says what each of these means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dependence {
    /// It is immutable, or depends only on settings that a refresh restores.
    Nothing,
    Prints,
    PrintsJson,
    Parses,
    Labels,
    TextSearch,
    Clock,
    Today,
    Unseen,
}

/// By name and argument types.
static LISTED: LazyLock<HashMap<&str, Dependence>> = LazyLock::new(|| {
    let (mut listed, mut dependence) = (HashMap::new(), Dependence::Unseen);
    let lines = include_str!("stable_functions.txt").lines().filter(|line| !line.starts_with('#'));
    for word in lines.flat_map(str::split_whitespace) {
        match word {
            "[settings]" => dependence = Dependence::Nothing,
            "[prints]" => dependence = Dependence::Prints,
            "[prints_json]" => dependence = Dependence::PrintsJson,
            "[parses]" => dependence = Dependence::Parses,
            "[labels]" => dependence = Dependence::Labels,
            "[text_search]" => dependence = Dependence::TextSearch,
            "[clock]" => dependence = Dependence::Clock,
            "[today]" => dependence = Dependence::Today,
            heading if heading.starts_with('[') => dependence = Dependence::Unseen,
            signature => _ = listed.insert(signature, dependence),
        }
    }
    listed
});

/// As in `date_trunc(text,timestamptz)`.
fn signature(function: Oid) -> String {
    format!("{}({})", lookup::function_name(function), lookup::argument_type_names(function).join(","))
}

pub fn of(function: Oid) -> Dependence {
    match lookup::function_volatility(function) {
        Volatility::Immutable => Dependence::Nothing,
        _ if lookup::is_builtin(function) => LISTED.get(&*signature(function)).copied().unwrap_or(Dependence::Unseen),
        _ => Dependence::Unseen,
    }
}

/// The function, for a message about why it is not trusted.
pub fn describe(function: Oid) -> String {
    let is_stable = lookup::function_volatility(function) == Volatility::Stable;
    format!("the {} function {}()", if is_stable { "stable" } else { "volatile" }, lookup::function_name(function))
}

/// The node as SQL, if it reads the clock by itself.
pub fn clock(node: Node) -> Option<String> {
    if let Some(keyword) = node.cast::<SQLValueFunction>() {
        // The other keywords name a role, a schema or a database.
        return (node.type_oid() != oids::NAME).then(|| keyword.sql());
    }
    // Its body says it better.
    if matches!(node.kind(), Kind::FuncExpr(call) if call.body().is_some()) {
        return None;
    }
    let function = node.functions().into_iter().find(|function| of(*function) == Dependence::Clock)?;
    Some(lookup::function_name(function) + "()")
}

pub fn reads_clock(root: Node) -> bool {
    root.any(|node, _| clock(node).is_some())
}

/// Whether the node itself makes values from text that can be checked for words such as `now`.
pub fn parses_readable(node: Node) -> bool {
    let is_readable = |text: &Node| oids::READABLE.contains(&lookup::base_type(text.type_oid()));
    match node.kind() {
        Kind::CoerceViaIO(cast) => is_readable(&cast.value()),
        Kind::FuncExpr(call) => {
            of(call.function()) == Dependence::Parses && call.arguments().last().is_some_and(is_readable)
        }
        _ => false,
    }
}

/// Whether one of those values may be a time.
pub fn parses_time(node: Node) -> bool {
    let may_be_time = |ty| ty == oids::RECORD || of(lookup::input_function(ty)) == Dependence::Today;
    parses_readable(node) && lookup::contained_types(node.type_oid()).into_iter().any(may_be_time)
}

/// Whether the node itself calls a function that is not one of PostgreSQL's.
pub fn calls_user_function(node: Node) -> bool {
    !node.functions().into_iter().all(lookup::is_builtin)
}
