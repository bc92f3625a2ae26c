//! The role and the settings under which a refresh runs, whoever starts it.

use crate::catalog::Definition;
use crate::pg::{Oid, session, text_search};
use std::collections::BTreeMap;

/// The creator's values of these are kept, and a refresh runs under them.
const KEPT: [&str; 11] = [
    "TimeZone",
    "DateStyle",
    "IntervalStyle",
    "extra_float_digits",
    "bytea_output",
    "xmlbinary",
    "lc_monetary",
    "lc_numeric",
    "lc_time",
    "timezone_abbreviations",
    text_search::SETTING,
];

/// Any other value of these could change what our SQL means, drop rows from it, or fail it.
const FIXED: [(&str, &str); 16] = [
    ("standard_conforming_strings", "on"),
    ("backslash_quote", "safe_encoding"),
    ("array_nulls", "on"),
    ("transform_null_equals", "off"),
    ("quote_all_identifiers", "off"),
    ("xmloption", "content"),
    ("row_security", "on"),
    ("gin_fuzzy_search_limit", "0"),
    ("restrict_nonsystem_relation_kind", ""),
    ("plpgsql.extra_errors", "none"),
    ("plpgsql.check_asserts", "on"),
    ("exit_on_error", "off"),
    ("jit", "off"),
    ("citus.enable_repartition_joins", "on"),
    ("timescaledb.enable_columnarscan", "on"),
    ("timescaledb.enable_cagg_rewrites", "off"),
];

/// Constants that are printed under these are read back exactly under any.
pub const PRINTING: [(&str, &str); 3] =
    [("DateStyle", "ISO"), ("IntervalStyle", "iso_8601"), ("extra_float_digits", "3")];

/// What a query that is given now keeps.
pub fn of_session() -> BTreeMap<String, String> {
    let path =
        crate::names::list(session::users_schemas_on_path().iter().map(|schema| crate::names::identifier(schema)));
    KEPT.iter().map(|name| (name.to_string(), session::setting(name))).chain([(SEARCH_PATH.into(), path)]).collect()
}

/// It is kept too, but serves only to bind the query's text anew.
const SEARCH_PATH: &str = "search_path";

/// That of the creator, with only the schemas that were there. 0.1.0 did not keep it.
pub fn search_path(definition: &Definition) -> &str {
    definition.settings.get(SEARCH_PATH).map_or("public", String::as_str)
}

/// Whether a refresh would run under what the session has now.
pub fn are_those_of_session(definition: &Definition) -> bool {
    KEPT.iter().all(|name| definition.settings.get(*name) == Some(&session::setting(name)))
}

/// Runs `work` as the stream table's owner, under its creator's settings.
pub fn as_owner<T>(definition: &Definition, owner: Oid, work: impl FnOnce() -> T) -> T {
    let is_quiet = !session::acts_as(owner);
    session::as_role(owner, || with_kept(definition, is_quiet, work))
}

/// Notices can quote data, as errors can, so another role than the owner has it `is_quiet`.
pub fn with_kept<T>(definition: &Definition, is_quiet: bool, work: impl FnOnce() -> T) -> T {
    // A configuration that has been dropped matters only to a query that uses it, which then fails.
    let is_gone = |name: &str, value: &str| {
        name == text_search::SETTING && !value.starts_with("pg_catalog.") && text_search::find(value).is_none()
    };
    let kept = definition.settings.iter().map(|(name, value)| (&**name, &**value));
    let kept = kept.filter(|(name, value)| KEPT.contains(name) && !is_gone(name, value));
    session::with_settings(kept.chain(FIXED).chain(is_quiet.then_some(("client_min_messages", "error"))), work)
}
