//! Finds the row of a source that a refresh has failed on.
//!
//! Each table is read again, through the expressions that need no other table. A row's key is given out before
//! those are evaluated on it. The last key is blamed only if the very same error follows.

use crate::dvm::expr::Expr;
use crate::dvm::logical::tree::{NodeId, Op, Padding, Scan};
use crate::dvm::operators::Context;
use crate::dvm::sql::{self, Builtin, Name, Scalar, Select, Source};
use crate::dvm::types::Columns;
use crate::error::Error;
use crate::lifecycle::compile::Compiled;
use crate::names::{identifier, list};
use crate::pg::spi::{Options, Statement};
use crate::pg::{self, text};

const KEY: Name = Name::Helper("row_key");
const OUTCOME: Name = Name::Helper("outcome");

/// Adds the row to the error of a refresh, where that can be told.
pub fn name_row(compiled: &Compiled, mut error: Error) -> Error {
    let Some(plan) = compiled.plan.as_ref().ok().filter(|_| error.is_of_data()) else { return error };
    let row = compiled.scans.keys().find_map(|id| match &plan.context.tree[*id].op {
        Op::Scan(scan) => failing_row(&plan.context, *id, scan, &error),
        _ => None,
    });
    if let Some(row) = &row {
        error.detail =
            Some(format!("{}It fails on {row}.", error.detail.map(|detail| detail + "\n").unwrap_or_default()));
    }
    error.particulars.row = row;
    error
}

/// What is evaluated for one row of the scan, whose columns it reads from outside. `None` if nothing can fail.
fn evaluation(context: &Context, scan: NodeId) -> Option<Select> {
    let (mut id, mut known, mut may_fail) = (scan, context.tree[scan].op.makes(), false);
    let mut rows = Select::default().select(&known);
    let local = |all: Vec<&Expr>, known: &Columns| {
        Vec::from_iter(all.into_iter().filter(|expr| expr.columns.is_subset(known)).cloned())
    };
    while let [reader] = context.readers_of(id) {
        let node = &context.tree[*reader];
        // A limit keeps the planner from changing the order of the steps.
        let fenced = Select::of(Select { limit: Some(1.into()), ..rows.clone() }).select(&known);
        rows = match &node.op {
            Op::Filter(on) | Op::Join(on) => {
                let on = local(on.iter().collect(), &known);
                may_fail |= on.iter().any(Expr::may_fail);
                fenced.filter(&on)
            }
            Op::Map(computed) => {
                let computed = Vec::from_iter(computed.iter().filter(|(_, expr)| expr.columns.is_subset(&known)));
                may_fail |= computed.iter().any(|(_, expr)| expr.may_fail());
                known.extend(computed.iter().map(|(column, _)| column.clone()));
                fenced.compute_each(computed.iter().map(|(column, expr)| (column, expr)))
            }
            Op::Outer(Padding::Left, _) | Op::Semi(..) | Op::Lateral { .. } if node.inputs[0] == id => rows,
            Op::Stored => rows,
            _ => break,
        };
        id = *reader;
    }
    may_fail.then(|| Select::of(rows).compute(OUTCOME, Scalar::builtin(Builtin::Image, &known)))
}

fn failing_row(context: &Context, id: NodeId, scan: &Scan, error: &Error) -> Option<String> {
    let (evaluation, bytes) = (evaluation(context, id)?, &context.tree.types.bytes);
    let names = scan.table.keys.first().filter(|key| !key.is_empty()).cloned().unwrap_or(vec!["ctid".into()]);
    let key = Expr::new(format_args!("ROW({})::text", list(names.iter().map(|name| identifier(name)))), bytes, []);
    let fields = scan.fields.iter().map(|(column, name)| (column, Scalar::Attribute(name.clone())));
    let rows = Select::of(Source::Table(scan.table.clone())).compute(KEY, &key).compute_each(fields);
    let announcement = Select::default().compute(OUTCOME, Scalar::Null(bytes.clone()));
    let in_turn = Select::of(Source::UnionAll(vec![announcement, evaluation])).select([OUTCOME]).limit(2.into());
    let query = Select::of(rows).join(Source::Lateral(in_turn.into())).select([KEY, OUTCOME]);
    let mut last = None;
    // The owner's rights and policies apply, so that it learns no key that it may not read.
    let run = || {
        Statement::prepare(&sql::print_without_deltas(&query), &[], Options::default())
            .run(&[], &mut |row| last = text::of(&row[0]))
    };
    let again = pg::subtransaction(run).err()?;
    if !again.state.may_be_avoidable() {
        again.raise();
    }
    let key = last.filter(|_| (again.state, &again.message) == (error.state, &error.message))?;
    Some(format!(
        "the row of {} where ({}) = {key}",
        scan.table.name,
        list(names.iter().map(|name| text::quoted(name)))
    ))
}
