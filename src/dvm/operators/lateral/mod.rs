//! Correlated subqueries that are not joins: find the outer rows affected, evaluate the subquery
//! for them again, and take the difference from what is stored.
//!
//! The state holds each outer row with each of its results, or padded if it has none. Its last
//! column is true for an outer row's first result and NULL for padding, so the outer rows can be
//! read back. Rows are affected by hash; one affected needlessly gives no difference.

mod as_of;
mod dependency;

use super::stored::StoredRows;
use super::{Cliff, Context, Description, Filled, Operator, Work};
use crate::dvm::access::{self, Paths};
use crate::dvm::delta::Delta;
use crate::dvm::expr::Access;
use crate::dvm::logical::tree::{Collect, NodeId, Op};
use crate::dvm::sql::{Binary, Builtin, Input, JoinedBy, Name, Scalar, Select, Source, Unary, WEIGHT};
use crate::dvm::state::{Extra, Layout};
use crate::dvm::types::Column;
use dependency::{Dependency, OuterValues};
use std::rc::Rc;

/// The image of the values that the subquery reads of an outer row, there and beside its results.
const ARGUMENTS: Name = Name::Helper("arguments");
const EVALUATED: Name = Name::Helper("evaluated");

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
    outer_values: OuterValues,
    rows: StoredRows,
    cliff: Option<Cliff>,
}

fn cliff(
    context: &Context,
    [outer, subquery]: [&Input; 2],
    dependencies: &[Dependency],
    values: &OuterValues,
) -> Option<Cliff> {
    let tree = &context.tree;
    let has_path = |is_wanted: &dyn Fn(&Paths) -> bool| {
        let changing = dependencies
            .iter()
            .filter(|dependency| tree.can_change(dependency.part.id) && !dependency.part.is_single_row);
        changing
            .filter(|dependency| !dependency.is_as_of())
            .any(|dependency| dependency.paths(&values.columns).any(|paths| is_wanted(&paths)))
    };
    let (effect, remedy) = match &tree[subquery.id].op {
        Op::Collect(Collect::Array(..), _) if outer.is_single_row => {
            ("read all rows of an ARRAY subquery when one of them changes", "Keep such an array short.")
        }
        _ if outer.is_single_row => return None,
        _ if has_path(&|paths| !access::has_index_path(paths)) => (
            "evaluate a subquery again for every outer row",
            "Correlate the subquery by an equality, or write it as a join.",
        ),
        _ if has_path(&|paths| {
            !access::has_equality(paths) && paths.iter().any(|(_, access)| *access == Access::Range)
        }) =>
        {
            (
                "evaluate a subquery again for all outer rows in a range",
                "Correlate the subquery by an equality too, or use a window function.",
            )
        }
        _ => return None,
    };
    Some(Cliff { effect: effect.into(), remedy: Some(remedy) })
}

impl Reevaluate {
    /// With `pad`, an outer row with no result is output all the same.
    pub fn new(context: &Context, id: NodeId, pad: bool) -> Self {
        let Ok([outer, subquery]) = <[Input; 2]>::try_from(context.inputs(id)) else {
            unreachable!("it has two inputs")
        };
        let is_first = context.tree.scratch_column(1, &context.tree.types.boolean);
        let mut outer_values = OuterValues { columns: outer.columns.clone(), computed: Vec::new(), scratch: 2 };
        let dependencies = Dependency::all(context, subquery.id, &mut outer_values);
        let computed = outer_values.computed.iter().map(|(column, _)| column);
        let columns =
            outer.columns.iter().chain(&subquery.columns).chain(computed).chain([&is_first]).cloned().collect();
        let present = Some(is_first.clone()).filter(|_| !pad && !subquery.is_single_row);
        Self {
            id,
            rows: StoredRows::new(context, id, Layout { present, ..context.new_layout(columns, outer.columns.len()) }),
            cliff: cliff(context, [&outer, &subquery], &dependencies, &outer_values),
            dependencies,
            outer_values,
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
            .select(self.outer_columns.iter().chain(made()))
            .compute_each(self.outer_values.computed.iter().map(|(column, expr)| (column, expr)))
    }
}

impl Operator for Reevaluate {
    fn reads(&self) -> Vec<NodeId> {
        [self.outer.id].into_iter().chain(self.dependencies.iter().map(|dependency| dependency.part.id)).collect()
    }

    fn step(&self, changes: &[Option<Delta>], work: &mut Work) -> Option<Delta> {
        let (change, outer) = (changes[0].as_ref(), &self.outer_columns);
        let (columns, mut affected) = (&self.outer_values.columns, Vec::new());
        let stored = Select::of(&self.rows.layout).select(columns).select([Extra::Hash]);
        for (dependency, delta) in self.dependencies.iter().zip(&changes[1..]) {
            let rows = delta.iter().flat_map(|delta| dependency.affected(delta, &stored, columns, work));
            affected.extend(rows.map(|rows| self.rows.hashes_in(rows)));
        }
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
        Description { cliff: self.cliff.clone(), ..Description::new("Lateral", "reevaluate_affected_rows") }
    }

    fn layout(&self) -> Option<&Rc<Layout>> {
        Some(&self.rows.layout)
    }

    fn fill(&self, work: &mut Work) -> Filled {
        self.rows.fill(self.evaluate(Select::of(&self.outer)), work)
    }

    fn lookups(&self) -> Vec<(NodeId, Paths)> {
        let paths = self.dependencies.iter().flat_map(|dependency| dependency.paths(&self.outer_values.columns));
        let plain = paths.filter(access::has_index_path);
        plain.map(|paths| (self.id, paths)).chain(self.dependencies.iter().flat_map(Dependency::lookups)).collect()
    }
}
