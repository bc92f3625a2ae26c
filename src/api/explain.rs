//! A stream table's plan, as JSON and as a tree. Its estimates come from the sources' statistics,
//! so only the owner may see it.

use super::{owned, require_owner};
use crate::catalog::Definition;
use crate::names::list;
use crate::pg::call::{Call, Output};
use crate::pg::text;
use crate::refresh::inspect;
use serde_json::Value;
use std::collections::BTreeSet;

pub fn by_id(call: &Call) -> Output {
    call.bigint(0).map_or(Output::Null, |id| Output::Json(inspect::explain(require_owner(Definition::get(id)).id)))
}

pub fn by_name(call: &Call) -> Output {
    Output::Json(inspect::explain(owned(call).id))
}

pub fn tree(call: &Call) -> Output {
    let definition = owned(call);
    let plan = inspect::explain(definition.id);
    let order = |key: &str| list(plan[key].as_array().into_iter().flatten().filter_map(Value::as_str));
    let mut lines = vec![format!(
        "{} ({})  cost={} as written={}",
        definition.name(),
        definition.mode.name(),
        plan["estimated_cost"],
        plan["original_cost"]
    )];
    let operators = plan["operators"].as_array().map_or(&[][..], Vec::as_slice);
    let (mut waiting, mut shown) = (Vec::from_iter(operators.last().map(|root| (root, 1))), BTreeSet::new());
    while let Some((operator, depth)) = waiting.pop() {
        let indent = "  ".repeat(depth);
        if !shown.insert(operator["id"].as_u64()) {
            lines.push(format!("{indent}-> {} (as above)", title(operator)));
            continue;
        }
        lines.push(format!("{indent}-> {}  {}", title(operator), figures(operator)));
        lines.extend(operator["reason"].as_str().map(|reason| format!("{indent}     {reason}")));
        for cliff in operator["cliffs"].as_array().into_iter().flatten() {
            lines.extend(cliff["effect"].as_str().map(|effect| format!("{indent}     Refreshes will {effect}")));
            lines.extend(cliff["remedy"].as_str().map(|remedy| format!("{indent}     {remedy}")));
        }
        let inputs = operator["inputs"].as_array().into_iter().flatten().rev();
        waiting.extend(
            inputs.filter_map(|id| operators.iter().find(|known| known["id"] == *id)).map(|input| (input, depth + 1)),
        );
    }
    lines.extend([
        format!("Order as chosen: {}", order("operator_order")),
        format!("Order as written: {}", order("original_order")),
    ]);
    Output::Rows(lines.iter().map(|line| vec![text::value(line).into_owned()]).collect())
}

fn title(operator: &Value) -> String {
    let word = |key: &str| operator[key].as_str().unwrap_or_default();
    format!("{} [{}]", format!("{} {}", word("type"), word("table")).trim_end(), word("strategy"))
}

fn figures(operator: &Value) -> String {
    let always = [("estimated", "estimated_rows"), ("rows", "actual_rows"), ("ms", "time_ms"), ("bytes", "peak_bytes")];
    let if_any = [
        ("hits", "buffer_hits"),
        ("misses", "buffer_misses"),
        ("prefetched", "prefetched_pages"),
        ("workers", "parallel_workers"),
    ];
    let shown = always.into_iter().chain(if_any.into_iter().filter(|(_, key)| operator[key].as_u64() > Some(0)));
    shown.map(|(label, key)| format!("{label}={}", operator[key])).collect::<Vec<_>>().join(" ")
}
