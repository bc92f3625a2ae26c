//! Finds the outer rows that a change within a correlated subquery can matter to.
//!
//! A row of an uncorrelated part matters only if it satisfies the predicates above it. Within a nested
//! subquery those read the rows of the subquery around it, so the way out leads through these. Their
//! current rows suffice, since one that has changed is followed by itself.

use super::as_of::AsOf;
use crate::dvm::access::{self, Paths};
use crate::dvm::delta::Delta;
use crate::dvm::expr::{Access, Expr, JoinCondition, Risk};
use crate::dvm::logical::tree::{Limit, NodeId, Op, Padding};
use crate::dvm::operators::{Context, Work};
use crate::dvm::sql::{Input, Scalar, Select};
use crate::dvm::types::{Column, Columns};

/// Rows of these parts that together satisfy the predicates.
#[derive(Clone, Default)]
struct Combination {
    parts: Vec<NodeId>,
    on: Vec<Expr>,
}

impl Combination {
    /// Adds what any row of the node comes of.
    fn add(&mut self, context: &Context, id: NodeId) {
        let node = &context.tree[id];
        match &node.op {
            _ if context.has_delta(id) => self.parts.push(id),
            Op::Filter(on) | Op::Join(on) => {
                self.on.extend(on.iter().cloned());
                node.inputs.iter().for_each(|input| self.add(context, *input));
            }
            Op::Map(_)
            | Op::Semi(..)
            | Op::Outer(Padding::Left, _)
            | Op::Lateral { .. }
            | Op::Limit(_)
            | Op::Window(_) => self.add(context, node.inputs[0]),
            _ => {}
        }
    }
}

/// What stands between a node of the subquery and the outer row.
#[derive(Clone, Default)]
struct Above<'a> {
    /// What the node's rows must satisfy.
    on: Vec<Expr>,
    /// Those that do go straight to this.
    limit: Option<&'a Limit>,
    /// The rows of the subqueries around it.
    around: Combination,
}

impl<'a> Above<'a> {
    fn of_input(&self, context: &'a Context, outer: &Columns, id: NodeId, position: usize) -> Self {
        let (node, mut around) = (&context.tree[id], self.around.clone());
        if position == 1 && matches!(node.op, Op::Semi(..) | Op::Outer(Padding::Left, _) | Op::Lateral { .. }) {
            around.add(context, node.inputs[0]);
            let known: Columns =
                around.parts.iter().flat_map(|part| &context.tree[*part].columns).chain(outer).cloned().collect();
            around.on.extend(self.on.iter().cloned());
            around.on.retain(|predicate| predicate.columns.is_subset(&known));
        }
        let (on, limit) = match (&node.op, position) {
            (Op::Filter(on), _) => ([&self.on[..], on].concat(), self.limit),
            (Op::Map(_), _) => (self.on.clone(), self.limit),
            (Op::Join(on), _) => ([&self.on[..], on].concat(), None),
            (Op::Semi(_, on) | Op::Outer(Padding::Left, on), 1) => (on.clone(), None),
            (Op::Semi(..) | Op::Outer(Padding::Left, _) | Op::Lateral { .. }, 0) => (self.on.clone(), None),
            (Op::Limit(limit), _) => (Vec::new(), Some(limit)),
            _ => (Vec::new(), None),
        };
        Self { on, limit, around }
    }
}

/// What the state holds of an outer row.
pub struct OuterValues {
    pub columns: Columns,
    /// Those of them that are stored only so that an index can have them.
    pub computed: Vec<(Column, Expr)>,
    /// The number of the next scratch column.
    pub scratch: usize,
}

impl OuterValues {
    /// The predicate, with a stored column in the place of what it computes of the outer row.
    fn indexable(&mut self, context: &Context, predicate: Expr) -> Expr {
        let Some((comparison, side)) = predicate.compares(&(&predicate.columns - &self.columns), &self.columns) else {
            return predicate;
        };
        let operand = &comparison.operands[side];
        let can_store = operand.risk <= Risk::Overflow && operand.ty.storable && comparison.local_time.is_none();
        if operand.as_column().is_some() || !can_store {
            return predicate;
        }
        let position = self.computed.iter().position(|(_, known)| known.sql == operand.sql).unwrap_or_else(|| {
            let column = self.scratch_column(context, operand);
            self.columns.insert(column.clone());
            self.computed.push((column, operand.clone()));
            self.computed.len() - 1
        });
        comparison.with_operand(side, Expr::from(&self.computed[position].0), &context.tree.types.boolean)
    }

    fn scratch_column(&mut self, context: &Context, like: &Expr) -> Column {
        self.scratch += 1;
        context.tree.scratch_column(self.scratch - 1, &like.ty)
    }
}

/// An uncorrelated part of the subquery.
pub struct Dependency {
    pub part: Input,
    /// The parts of enclosing subqueries by which it reaches the outer rows, in that order.
    through: Vec<Input>,
    /// Its row matters to an outer row only if they satisfy all the predicates of one of these.
    cases: Vec<Vec<Expr>>,
    as_of: Option<AsOf>,
}

impl Dependency {
    pub fn all(context: &Context, subquery: NodeId, outer: &mut OuterValues) -> Vec<Self> {
        let (mut found, mut waiting) = (Vec::new(), vec![(subquery, Above::default())]);
        while let Some((id, above)) = waiting.pop() {
            if context.has_delta(id) {
                found.push(Self::new(context, id, above, outer));
                continue;
            }
            let inputs = context.tree[id].inputs.iter().enumerate();
            waiting.extend(
                inputs.map(|(position, input)| (*input, above.of_input(context, &outer.columns, id, position))),
            );
        }
        found
    }

    fn new(context: &Context, id: NodeId, above: Above, outer: &mut OuterValues) -> Self {
        let (part, mut through) = (context.planned[&id].clone(), Vec::new());
        let (mut known, mut on) = (part.columns.clone(), [&above.on[..], &above.around.on].concat());
        let leads_to = |on: &[Expr], from: &Columns, to: &Columns| {
            on.iter().any(|predicate| predicate.equates(from, to).is_some()) && from.is_disjoint(to)
        };
        while !leads_to(&on, &known, &outer.columns)
            && let Some(next) = (above.around.parts.iter().map(|part| &context.planned[part]))
                .find(|next| leads_to(&on, &known, &next.columns) && next.columns.is_disjoint(&outer.columns))
        {
            known.extend(next.columns.iter().cloned());
            through.push(next.clone());
        }
        let (has_equality, all) = (leads_to(&on, &known, &outer.columns), &known | &outer.columns);
        // It need not risk an error on rows that were never together.
        on.retain(|predicate| {
            let is_needless =
                || !JoinCondition::new(&outer.columns, &known, std::slice::from_ref(predicate)).rest.is_empty();
            predicate.columns.is_subset(&all) && !(has_equality && predicate.risk == Risk::Any && is_needless())
        });
        let is_complete = on.len() == above.on.len() && above.around.on.is_empty() && through.is_empty();
        let cases = access::cases(on, &known, &[&outer.columns]).into_iter();
        let cases: Vec<Vec<_>> = cases
            .map(|case| case.on.into_iter().map(|predicate| outer.indexable(context, predicate)).collect())
            .collect();
        let as_of = match (above.limit, &cases[..]) {
            (Some(limit), [on]) if is_complete => {
                AsOf::new(&part, limit, on, &outer.columns.clone(), |like| outer.scratch_column(context, like))
            }
            _ => None,
        };
        Self { part, through, cases, as_of }
    }

    /// Queries whose rows are those of `outer` that the change can matter to, perhaps more than once.
    pub fn affected(&self, change: &Delta, outer: &Select, columns: &Columns, work: &mut Work) -> Vec<Select> {
        if let Some(as_of) = &self.as_of {
            return as_of.affected(change, outer, work);
        }
        let joined = |rows: Select, on: &[Expr]| self.through.iter().fold(rows.join(change), Select::join).filter(on);
        let query = |on: &Vec<Expr>| match access::paths(on, columns)
            .iter()
            .all(|(_, access)| matches!(access, Access::Equal | Access::Computed))
        {
            true => Select::of(outer.clone()).filter([Scalar::Exists(joined(Select::default(), on).into())]),
            // The server drives only an equality from the inner side of EXISTS.
            false => joined(Select::of(outer.clone()), on),
        };
        self.cases.iter().map(query).collect()
    }

    /// Each way in which it looks up the outer rows.
    pub fn paths(&self, outer: &Columns) -> impl Iterator<Item = Paths> {
        self.cases.iter().map(|on| access::paths(on, outer))
    }

    /// How it looks up the rows of the parts in between.
    pub fn lookups(&self) -> Vec<(NodeId, Paths)> {
        let mut known = self.part.columns.clone();
        let lookup = |part: &Input| {
            known.extend(part.columns.iter().cloned());
            (
                part.id,
                access::paths(
                    self.cases[0].iter().filter(|predicate| predicate.columns.is_subset(&known)),
                    &part.columns,
                ),
            )
        };
        self.through.iter().map(lookup).collect()
    }

    pub fn is_as_of(&self) -> bool {
        self.as_of.is_some()
    }
}
