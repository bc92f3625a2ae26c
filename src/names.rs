//! Names and lists, as statements and messages spell them.

use std::fmt::Display;

/// The schema of state tables, defining views and helper functions.
pub const INTERNAL: &str = "pgtrickle_internal";

pub fn joined(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    joined(items, ", ")
}

/// A list that more items follow.
pub fn leading(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| format!("{item}, ")).collect()
}

/// `keyword` and the items, or nothing if there are none.
pub fn clause(keyword: &str, items: impl IntoIterator<Item = impl Display>) -> String {
    let items = list(items);
    if items.is_empty() { items } else { format!(" {keyword} {items}") }
}

pub fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// What follows a sort key.
pub fn direction(descending: bool, nulls_first: bool) -> String {
    format!("{} NULLS {}", if descending { "DESC" } else { "ASC" }, if nulls_first { "FIRST" } else { "LAST" })
}
