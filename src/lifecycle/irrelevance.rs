//! Proves from its bounds that a partition's rows cannot matter to a stream table. It runs as the owner.

use super::compile::Compiled;
use crate::batch::{BatchBuilder, Value};
use crate::catalog::Reader;
use crate::dvm::evaluate::Evaluate;
use crate::dvm::expr::Expr;
use crate::dvm::logical::tree::{NodeId, Op, Padding, Scan, Table};
use crate::dvm::operators::Context;
use crate::dvm::sql::{self, Scalar, Select, Source};
use crate::dvm::types::{Column, Family};
use crate::host::routines::Routines;
use crate::host::statements::TRUSTED;
use crate::pg::lock::Lock;
use crate::pg::spi::Statement;
use crate::pg::{Relation, relation, session};
use crate::timescaledb;

fn scans<'a>(compiled: &'a Compiled, reader: &Reader) -> Option<(&'a Context, Vec<(NodeId, &'a Scan)>)> {
    let context = &compiled.plan.as_ref().ok()?.context;
    let ids = compiled.scans.iter().filter(|(_, (source, _))| *source == reader.source).map(|(id, _)| *id);
    Some((
        context,
        ids.filter_map(|id| if let Op::Scan(scan) = &context.tree[id].op { Some((id, scan)) } else { None }).collect(),
    ))
}

/// Whether the server's planner finds that no row of it can pass the first filter of any scan.
pub fn is_filtered_out(compiled: &Compiled, reader: &Reader) -> bool {
    let Some((context, scans)) = scans(compiled, reader) else { return false };
    scans.into_iter().all(|(id, scan)| {
        let Some(Op::Filter(on) | Op::Join(on)) =
            <[_; 1]>::try_from(context.readers_of(id)).ok().map(|[next]| &context.tree[next].op)
        else {
            return false;
        };
        let partition = Table { name: relation::name(reader.relation), only: true, ..Table::default() };
        let fields = scan.fields.iter().map(|(column, name)| (column, Scalar::Attribute(name.clone())));
        let local = on.iter().filter(|predicate| predicate.columns.is_subset(&context.tree[id].columns));
        let query = Select::of(Select::of(Source::Table(partition.into())).compute_each(fields)).filter(local);
        let estimate = || Statement::prepare(&sql::print_without_deltas(&query), &[], TRUSTED).estimate(&[]);
        session::with_settings([("constraint_exclusion", "on")], estimate) == (0.0, 0.0)
    })
}

/// The way from a column of the result down to one of a scan: the expressions on it, each a time bucket of
/// the next. Every row that a row of the scan adds to, in any state, then has that row's bucket.
fn trace(context: &Context, scan: NodeId, mut column: Column) -> Option<(Column, Vec<&Expr>)> {
    let (mut id, mut buckets) = (context.root, Vec::new());
    while id != scan {
        let node = &context.tree[id];
        match &node.op {
            Op::Union(columns) if node.inputs.len() == 1 => {
                column = columns.iter().find(|(new, _)| *new == column)?.1[0].clone()
            }
            Op::Map(computed) if let Some((_, expr)) = computed.iter().find(|(made, _)| *made == column) => {
                column = expr.as_column().or(expr.bucket.as_ref().map(|bucket| &bucket.column))?.clone();
                buckets.push(expr);
            }
            Op::Aggregate(aggregate) if aggregate.keys.contains(&column) => {}
            Op::Outer(Padding::Left, _) if context.tree[node.inputs[0]].columns.contains(&column) => {}
            Op::Map(_) | Op::Filter(_) | Op::Join(_) | Op::Stored => {}
            _ => return None,
        }
        id = *node.inputs.iter().find(|input| context.tree[**input].columns.contains(&column))?;
        (context.readers_of(id).len() == 1).then_some(())?;
    }
    Some((column, buckets))
}

/// Whether all rows of the result that it adds to are frozen. What states hold of those then need not be right.
pub fn is_frozen(compiled: &Compiled, reader: &Reader) -> bool {
    let prove = || {
        let (frozen, (context, scans)) = (compiled.frozen.as_ref()?, scans(compiled, reader)?);
        let (position, [(id, scan)]) = (frozen.bounded_column?, &scans[..]) else { return None };
        let (column, buckets) = trace(context, *id, context.result[position].clone())?;
        let name = &scan.fields.iter().find(|(field, _)| *field == column)?.1;
        let end = relation::upper_bound(reader.relation, name)
            .or_else(|| timescaledb::chunk_end(reader.relation, name))
            .filter(|_| matches!(column.ty.family, Family::Integer | Family::Ordinal))?;
        let mut last = Value::Word(end.checked_sub(1)?);
        for expr in buckets.into_iter().rev() {
            let [read] = &Vec::from_iter(expr.columns.iter().cloned())[..] else { return None };
            let mut batch = BatchBuilder::new([read.ty.kind()]);
            batch.push(&[last], 1);
            last =
                Routines::default().evaluator(expr, std::slice::from_ref(read))(&batch.finish()).value(0).into_owned();
        }
        let mut row = vec![Value::Null; compiled.types.len()];
        row[position] = last;
        Some(frozen.test(&Relation::open(compiled.definition.result, Lock::AccessShare)).holds(&row))
    };
    prove().unwrap_or(false)
}
