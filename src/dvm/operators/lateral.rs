//! Correlated subqueries that are not joins: find the outer rows affected, evaluate the subquery
//! for them again, and take the difference from what is stored.
//!
//! The state holds each outer row with each of its results, or padded if it has none. Its last
//! column is true for an outer row's first result and NULL for padding, so the outer rows can be
//! read back. Rows are affected by hash; one affected needlessly gives no difference.

use super::semi_join::JoinCondition;
use super::stored::StoredRows;
use super::{Context, Description, Filled, Operator, Work};
use crate::dvm::delta::Delta;
use crate::dvm::expr::Expr;
use crate::dvm::logical::tree::{NodeId, Op, Padding};
use crate::dvm::sql::{Binary, Builtin, Input, JoinedBy, Name, Scalar, Select, Source, Unary, WEIGHT};
use crate::dvm::state::Layout;
use crate::dvm::types::Column;
use std::rc::Rc;

/// The image of the values that the subquery reads of an outer row, there and beside its results.
const ARGUMENTS: Name = Name::Helper("arguments");
const EVALUATED: Name = Name::Helper("evaluated");

/// An uncorrelated part of the subquery.
struct Dependency {
    id: NodeId,
    /// What one of its rows must satisfy, together with an outer row, to matter to that outer row.
    on: Vec<Expr>,
    /// The outer columns that those predicates equate with its own.
    equated: Vec<Column>,
}

/// Evaluates a subquery again for the outer rows that a change can affect.
pub struct Reevaluate {
    id: NodeId,
    outer: Input,
    outer_columns: Vec<Column>,
    subquery: Input,
    /// The outer columns that it reads.
    arguments: Vec<Column>,
    dependencies: Vec<Dependency>,
    is_first: Column,
    rows: StoredRows,
}

/// The parts of the subquery that have a delta, each with the predicates above it.
fn uncorrelated_parts(context: &Context, subquery: NodeId) -> Vec<(NodeId, Vec<Expr>)> {
    let (mut found, mut waiting) = (Vec::new(), vec![(subquery, Vec::<Expr>::new())]);
    while let Some((id, above)) = waiting.pop() {
        if context.has_delta(id) {
            found.push((id, above));
            continue;
        }
        let node = &context.tree[id];
        for (position, input) in node.inputs.iter().enumerate() {
            let predicates = match (&node.op, position) {
                (Op::Filter(on) | Op::Join(on), _) => [&above[..], on].concat(),
                (Op::Semi(_, on) | Op::Outer(Padding::Left, on), 1) => on.clone(),
                (Op::Map(_) | Op::Semi(..) | Op::Outer(Padding::Left, _) | Op::Lateral { .. }, 0) => above.clone(),
                _ => Vec::new(),
            };
            waiting.push((*input, predicates));
        }
    }
    found
}

impl Reevaluate {
    /// With `pad`, an outer row with no result is output all the same.
    pub fn new(context: &Context, id: NodeId, pad: bool) -> Self {
        let Ok([outer, subquery]) = <[Input; 2]>::try_from(context.inputs(id)) else {
            unreachable!("it has two inputs")
        };
        let dependency = |(id, mut on): (NodeId, Vec<Expr>)| {
            let columns = &context.tree[id].columns;
            on.retain(|predicate| predicate.columns.is_subset(&(&outer.columns | columns)));
            // Beside other conditions, equalities would no longer drive an index lookup.
            if !JoinCondition::new(&outer.columns, columns, &on).equalities.is_empty() {
                on.retain(|predicate| {
                    JoinCondition::new(&outer.columns, columns, std::slice::from_ref(predicate)).rest.is_empty()
                });
            }
            Dependency { id, equated: context.compared(outer.id, columns, &on, false), on }
        };
        let is_first = context.tree.scratch_column(1, &context.tree.types.boolean);
        let columns = outer.columns.iter().chain(&subquery.columns).chain([&is_first]).cloned().collect();
        let present = Some(is_first.clone()).filter(|_| !pad && !subquery.is_single_row);
        Self {
            id,
            rows: StoredRows::new(context, id, Layout { present, ..context.new_layout(columns, outer.columns.len()) }),
            dependencies: uncorrelated_parts(context, subquery.id).into_iter().map(dependency).collect(),
            arguments: Vec::from_iter(&context.tree[subquery.id].free & &outer.columns),
            outer_columns: outer.columns.iter().cloned().collect(),
            outer,
            subquery,
            is_first,
        }
    }

    /// The state's rows for some outer rows. The subquery runs once for each combination of the
    /// values that it reads.
    fn evaluate(&self, outer: Select) -> Select {
        let outer =
            outer.select(&self.outer_columns).compute(ARGUMENTS, Scalar::builtin(Builtin::Image, &self.arguments));
        let outer = outer.shared(Name::Helper("outer_rows"));
        let distinct = Select::of(&outer).distinct_on([ARGUMENTS]).select(&self.arguments).select([ARGUMENTS]);
        let results = Select::of(&self.subquery)
            .select(&self.subquery.columns)
            .compute(&self.is_first, Scalar::row_number().binary(Binary::Equal, 1));
        let made = || self.subquery.columns.iter().chain([&self.is_first]);
        let evaluated =
            Select::of(distinct).join(Source::Lateral(results.into())).compute(EVALUATED, ARGUMENTS).select(made());
        let evaluated = evaluated.shared(Name::Helper("results"));
        Select::of(&outer)
            .with(&outer)
            .with(&evaluated)
            .join_by(JoinedBy::Left(vec![ARGUMENTS.value().binary(Binary::Equal, EVALUATED)]), &evaluated)
            .select(&self.rows.layout.columns)
    }
}

impl Operator for Reevaluate {
    fn reads(&self) -> Vec<NodeId> {
        [self.outer.id].into_iter().chain(self.dependencies.iter().map(|dependency| dependency.id)).collect()
    }

    fn step(&self, changes: &[Option<Delta>], work: &mut Work) -> Option<Delta> {
        let (change, outer) = (changes[0].as_ref(), &self.outer_columns);
        let affected = self.dependencies.iter().zip(&changes[1..]).filter_map(|(dependency, delta)| {
            Some(self.rows.hashes_where(Scalar::Exists(Select::of(delta.as_ref()?).filter(&dependency.on).into())))
        });
        let changed = change.map(|change| self.rows.hashes_of(Select::of(change), outer));
        let old = self.rows.with_hashes(changed.into_iter().chain(affected), work);

        let stored =
            old.iter().map(|old| Select::of(old).filter([Scalar::from(&self.is_first).unary(Unary::IsNotFalse)]));
        let current = stored.chain(change.map(Select::of)).map(|rows| rows.select(outer).weighted(WEIGHT));
        let new =
            work.sum(current, outer).map(|rows| self.evaluate(Select::of(&rows).join(Source::Copies(WEIGHT.value()))));
        self.rows.replace(old.map(|old| self.rows.removal(&old)), new, work)
    }

    fn describe(&self) -> Description {
        Description::new("Lateral", "reevaluate_affected_rows")
    }

    fn layout(&self) -> Option<&Rc<Layout>> {
        Some(&self.rows.layout)
    }

    fn fill(&self, work: &mut Work) -> Filled {
        self.rows.fill(self.evaluate(Select::of(&self.outer)), work)
    }

    fn lookups(&self) -> Vec<(NodeId, Vec<Column>)> {
        self.dependencies.iter().map(|dependency| (self.id, dependency.equated.clone())).collect()
    }
}
