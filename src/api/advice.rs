//! What a query will cost to keep up to date: the notices of creation, and `validate_query()`.

use super::define;
use crate::catalog::{self, Definition};
use crate::citus;
use crate::error::{Error, OrRaise};
use crate::lifecycle::compile::Compiled;
use crate::lifecycle::{columns, redefine, storage};
use crate::pg::call::{Call, Output};
use crate::pg::lock::Lock;
use crate::pg::{Relation, query, relation, session, text, transaction};
use std::collections::BTreeSet;

/// What remarks call a stream table, in short and in full. One that is only on trial has no name.
fn titles(name: Option<&str>) -> (&str, String) {
    name.map_or(("it", "it".into()), |name| (name, format!("stream table {name}")))
}

/// Where a refresh will cost more than the changes.
pub fn on_cost(compiled: &Compiled, name: Option<&str>) -> Vec<Error> {
    let (name, title) = titles(name);
    let whole = compiled.why_recomputed().map(|why| format!("{title} will always be recomputed: {why}"));
    let part = compiled
        .part_without_rule()
        .map(|what| format!("{title} has {what}, which will be recomputed whenever its tables change"));
    let cliffs = compiled.plan.iter().flat_map(|plan| plan.cliffs()).map(|(_, cliff)| cliff);
    let cliffs = BTreeSet::from_iter(cliffs).into_iter().map(|cliff| {
        let remark = Error::remark(format!("refreshes of {name} will {}", cliff.effect));
        cliff.remedy.into_iter().fold(remark, Error::hint)
    });
    let pieces = compiled.sharing.iter().flat_map(|sharing| &sharing.pieces);
    let copy = pieces.into_iter().any(|piece| piece.is_copy).then(|| {
        Error::remark(format!("the coordinator will keep a copy of the distributed rows that {title} reads"))
            .hint("Group or partition by the distribution column, or use aggregates that can be added up.")
    });
    whole.into_iter().chain(part).map(Error::remark).chain(cliffs).chain(copy).collect()
}

pub fn on_policies(compiled: &Compiled, name: Option<&str>) -> Vec<Error> {
    let (_, title) = titles(name);
    let guarded = compiled.relations.iter().filter(|oid| Relation::open(**oid, Lock::AccessShare).has_policies());
    let remark = |source| {
        Error::remark(format!("the row-level security policies of {source} do not apply to the readers of {title}"))
            .hint("It holds the rows that its owner may see. Give it policies of its own.")
    };
    guarded.map(|source| remark(relation::name(*source))).collect()
}

/// A check's name, its result and its severity.
type Finding = [String; 3];

fn finding(check: &str, result: impl Into<String>, severity: &str) -> Finding {
    [check.into(), result.into(), severity.into()]
}

fn with_hint(report: &Error) -> String {
    report.hint.as_ref().map_or(report.message.clone(), |hint| format!("{report}. {hint}"))
}

/// Compiles the query as creation would, and rolls that back. It makes no trigger, and so holds up no writer.
pub fn validate(call: &Call) -> Output {
    transaction::require_writable("validate_query()");
    let sql = call.required_text(0, "query");
    let findings =
        transaction::rolled_back(|| findings(&storage::shared_out(on_trial(&sql).id))).unwrap_or_else(|error| {
            if !error.state.may_be_avoidable() {
                error.raise();
            }
            vec![finding("query", with_hint(&error), "ERROR")]
        });
    Output::Rows(findings.iter().map(|row| row.iter().map(|words| text::value(words).into_owned()).collect()).collect())
}

/// Whether a query reads any of Citus's tables.
pub fn reads_shards(sql: &str) -> bool {
    let reads = || Compiled::uncached(on_trial(sql).id).sharing.is_some();
    citus::tables::is_loaded() && transaction::rolled_back(reads).or_raise()
}

/// A stream table of the current role's, with neither rows nor capture.
fn on_trial(sql: &str) -> Definition {
    catalog::check_version().or_raise();
    let (mut definition, table) = (define::blank(sql), format!("trial_{}", transaction::xid()));
    query::analyse(sql, |query| {
        definition.result = columns::create_internal(&table, &redefine::checked_columns(&query), session::user());
        definition.view = redefine::store_view(query, &table, definition.result);
    });
    definition.id = Definition::next_id();
    definition.store();
    definition
}

fn findings(compiled: &Compiled) -> Vec<Finding> {
    let warn = |check, remarks: Vec<Error>| {
        Vec::from_iter(remarks.iter().map(|remark| finding(check, with_hint(remark), "WARN")))
    };
    let mut all = vec![finding("query", "it can define a stream table", "OK")];
    match warn("cost", on_cost(compiled, None)) {
        warnings if warnings.is_empty() => all.push(finding("cost", "a refresh will cost only the changes", "OK")),
        warnings => all.extend(warnings),
    }
    let immediate = compiled.why_not_immediate().map(|why| format!("it cannot be IMMEDIATE: {why}"));
    all.push(finding("immediate", immediate.unwrap_or("it can be IMMEDIATE".into()), "OK"));
    all.extend(warn("policies", on_policies(compiled, None)));
    all
}
