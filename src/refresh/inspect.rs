//! Looks at a stream table without changing it: its plan, and whether it equals its query.

use super::on_demand::by_hand;
use super::result::Change;
use crate::batch::Value;
use crate::batch::sorted::{Item, Sorter};
use crate::catalog::{Build, Frontier};
use crate::dvm::evaluate::{Comparator, compare_nullable};
use crate::dvm::types::{Family, Type};
use crate::error::{Error, OrRaise, SqlState};
use crate::host::routines::workspace;
use crate::lifecycle::compile::Compiled;
use crate::pg::lock::Lock;
use crate::pg::{self, KeyHasher, Snapshot, transaction};
use serde_json::json;

pub fn explain(id: i64) -> serde_json::Value {
    let (compiled, snapshot) = (Compiled::get(id, Lock::AccessShare), Snapshot::latest());
    let measurements = Frontier::find(id, &snapshot).unwrap_or_default().statistics.measurements;
    let describe = || match &compiled.plan {
        Ok(plan)
            if plan.layouts().is_empty()
                || Build::find(id).is_some_and(|built| built.fingerprint == compiled.build.fingerprint) =>
        {
            plan.explain(&measurements, &|query| compiled.statements.writing.estimate(&query))
        }
        Ok(_) => {
            let message = format!("stream table {} has no plan until it is refreshed", compiled.definition.name());
            Error::new(SqlState::WRONG_STATE, message)
                .detail("It has been restored, or something that its query uses has changed.")
                .raise()
        }
        Err(_) => {
            let (rows, strategy) =
                (compiled.estimated_rows(), if compiled.is_in_shards() { "on_workers" } else { "recompute" });
            let last = measurements.get(&0).cloned().unwrap_or_default();
            let operator = json!({
                "id": 0, "type": "Query", "strategy": strategy, "reason": compiled.why_recomputed(), "inputs": [],
                "estimated_rows": rows as u64, "actual_rows": last.rows, "time_ms": last.ms, "peak_bytes": last.peak_bytes,
            });
            json!({ "estimated_cost": rows, "original_cost": rows, "operator_order": ["Query"], "original_order": ["Query"], "parallel_workers": 0, "operators": [operator] })
        }
    };
    snapshot.activate(|| compiled.as_owner(describe))
}

/// Refreshes, counts the rows that are missing or should not be there, and rolls back.
pub fn verify(id: i64) -> i64 {
    let count = |compiled: &Compiled, snapshot: &Snapshot| {
        compiled.as_owner(|| {
            let different = Change::to_query(compiled, snapshot).sorted().rows;
            // What is left may differ only as a reordered sum would, or as 1.0 does from 1.00.
            let exact: Vec<_> =
                (0..compiled.types.len()).filter(|position| tolerance(&compiled.types[*position]).is_none()).collect();
            let (mut hasher, mut similar) =
                (KeyHasher::new(exact.iter().map(|position| &*compiled.types[*position])), Sorter::new(workspace()));
            different.each(|row, weight| {
                similar.push_at((hasher.hash(exact.iter().map(|position| &row[*position])), 0), row, weight)
            });
            let (tests, mut wrong): (Vec<_>, _) = (compiled.types.iter().map(|ty| likeness(ty)).collect(), 0);
            similar.finish().places(|items| wrong += unpaired(items, &tests));
            if let Some(call) = compiled.unordered_call.as_ref().filter(|_| wrong > 0) {
                let message =
                    format!("rows of {} may differ only in the order within {call}", compiled.definition.name());
                pg::notice(
                    Error::remark(message)
                        .detail("It has no ORDER BY, so any order is right, and each run can give another.")
                        .hint("Give it an ORDER BY, to have its rows compared."),
                );
            }
            wrong
        })
    };
    transaction::rolled_back(|| by_hand(id, count)).or_raise()
}

fn tolerance(ty: &Type) -> Option<f64> {
    match ty.family {
        Family::Float4 => Some(1e-4),
        Family::Float8 => Some(1e-9),
        _ => None,
    }
}

type Likeness = Box<dyn Fn(&Value, &Value) -> bool>;

fn likeness(ty: &Type) -> Likeness {
    let (tolerance, is_single) = (tolerance(ty), ty.family == Family::Float4);
    let order: Option<Comparator> = ty.sortable.then(|| pg::comparator(ty));
    let float = move |value: &Value| {
        value
            .word()
            .map(|bits| if is_single { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits as u64) })
    };
    Box::new(move |a, b| {
        let is_close =
            |(tolerance, (a, b)): (f64, (f64, f64))| (a - b).abs() <= tolerance * a.abs().max(b.abs()).max(1.0);
        a == b
            || order.as_ref().is_some_and(|order| compare_nullable(order, a, b).is_eq())
            || tolerance.zip(float(a).zip(float(b))).is_some_and(is_close)
    })
}

/// Cancels each missing row against a surplus one that is like it, and counts the rest.
fn unpaired(items: &[Item], tests: &[Likeness]) -> i64 {
    let mut weights: Vec<_> = items.iter().map(|item| item.weight).collect();
    for missing in (0..items.len()).filter(|position| items[*position].weight > 0) {
        pg::check_for_interrupts();
        for surplus in 0..items.len() {
            let paired = weights[missing].min(-weights[surplus]);
            if paired > 0
                && tests
                    .iter()
                    .zip(items[missing].values().zip(items[surplus].values()))
                    .all(|(is_like, (a, b))| is_like(&a, &b))
            {
                weights[missing] -= paired;
                weights[surplus] += paired;
            }
        }
    }
    weights.iter().map(|weight| weight.abs()).sum()
}
