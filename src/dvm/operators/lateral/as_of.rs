//! An as-of lookup: the last N rows of some key up to a time that the outer row gives, or the first N
//! from that time on.
//!
//! A changed row matters only to the outer rows from its own time to that of the Nth row after it. Rows
//! that have gone need not be counted: if one was among an outer row's N, then either fewer than N
//! follow it now, or one of those is new and is followed by itself.

use crate::dvm::delta::Delta;
use crate::dvm::expr::{Comparing, Comparison, Expr, JoinCondition, SortKey};
use crate::dvm::logical::tree::Limit;
use crate::dvm::operators::Work;
use crate::dvm::sql::{Binary, Input, Scalar, Select, Unary};
use crate::dvm::types::{Column, Columns, Family};
use std::rc::Rc;

/// Bounds the outer rows that a change of such a lookup's table matters to.
pub struct AsOf {
    part: Input,
    condition: JoinCondition,
    /// With the position of the part's operand.
    test: (Rc<Comparison>, usize),
    time: SortKey,
    count: i64,
    /// Of a changed row: the operand of each equality, its time, and that of the Nth row after it.
    keys: Vec<Column>,
    span: [Column; 2],
}

impl AsOf {
    /// `on` are all the predicates between the part and the limit.
    pub fn new(
        part: &Input,
        limit: &Limit,
        on: &[Expr],
        outer: &Columns,
        mut column_like: impl FnMut(&Expr) -> Column,
    ) -> Option<Self> {
        let (condition, time) = (JoinCondition::new(outer, &part.columns, on), limit.order.first()?.clone());
        let [test] = &condition.rest[..] else { return None };
        let (comparison, side) = test.compares(outer, &part.columns)?;
        let (operand, count) = (&comparison.operands[side], limit.last().filter(|count| *count > 0)?);
        let is_nearest_first =
            matches!(comparison.relation, Comparing::Ordering { lesser, .. } if (lesser == side) == time.descending);
        let is_time = operand.as_column() == Some(&time.column) && operand.ty.oid == time.column.ty.oid;
        let is_plain =
            time.column.ty.family != Family::Other && comparison.follows_order() && condition.can_group_right();
        (is_nearest_first && is_time && is_plain).then_some(())?;
        let (test, span) = ((comparison.clone(), side), [column_like(operand), column_like(operand)]);
        let keys = condition.right_operands().map(column_like).collect();
        Some(Self { part: part.clone(), condition, test, time, count, keys, span })
    }

    pub fn affected(&self, change: &Delta, outer: &Select, work: &mut Work) -> Vec<Select> {
        let ([from, until], time) = (&self.span, &self.time.column);
        let keys = || self.keys.iter().zip(self.condition.right_operands());
        let changed = Select::of(change).filter(&self.condition.right).compute_each(keys()).compute(from, time);
        let later = Select::of(&self.part)
            .filter(&self.condition.right)
            .filter(keys().map(|(key, operand)| Scalar::from(operand).same(key)))
            .filter(
                [Scalar::from(time).binary(if self.time.descending { Binary::Greater } else { Binary::Less }, from)],
            )
            .select([time])
            .order_by([&SortKey {
                column: time.clone(),
                descending: !self.time.descending,
                nulls_first: !self.time.descending,
            }]);
        let nth = Scalar::Subquery(Select { offset: self.count - 1, ..later.limit(1.into()) }.into());
        let spans = Select::of(changed).select(&self.keys).select([from]).compute(until, nth).weighted(1);
        let Some(spans) = work.sum([spans], &[&self.keys[..], &self.span].concat()) else { return Vec::new() };

        let (comparison, side) = self.test.clone();
        let equalities = self.condition.equalities.iter().zip(&self.keys);
        let rows = Select::of(outer.clone())
            .join(&spans)
            .filter(equalities.map(|((equality, side), key)| Scalar::compared(equality, *side, key)))
            .filter([Scalar::compared(&comparison, side, from)]);
        let is_before_end = Scalar::Compared { comparison, is_negated: true, side, other: Box::new(until.into()) };
        vec![rows.clone().filter([is_before_end]), rows.filter([Scalar::from(until).unary(Unary::IsNull)])]
    }
}
