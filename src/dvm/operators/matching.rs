//! Finds the left rows of a join whose number of matches has crossed zero.
//!
//! The old number is the new one less the summed weights of the matches in `d(R)`. Under plain
//! equalities, crossings are found key by key, and `L` is read only for keys that crossed. Otherwise
//! each changed right row looks up the left rows that it matches.

use super::{Context, Work};
use crate::dvm::access::{self, Case};
use crate::dvm::delta::Delta;
use crate::dvm::expr::{Bucket, Comparing, Comparison, Expr, JoinCondition};
use crate::dvm::logical::tree::Op;
use crate::dvm::sql::{self, Binary, Builtin, Input, JoinedBy, Name, Scalar, Select, Source, Unary, WEIGHT};
use crate::dvm::types::{Column, Columns};
use std::rc::Rc;

/// Of a key or a left row: its number, the matches that it has gained, and how many rows it stands for.
const NUMBER: Name = Name::Helper("id");
const GAIN: Name = Name::Helper("gain");
const COPIES: Name = Name::Helper("copies");
/// The number again, in a query that counts for each, and the count.
const COUNTED: Name = Name::Helper("counted");
const COUNT: Name = Name::Helper("found");
/// The weight of a delta that is joined to one that has `WEIGHT`.
const OTHER_WEIGHT: Name = Name::Helper("kw");

/// Finds which rows of one input have a match in another.
pub struct Matching {
    pub left: Input,
    left_columns: Vec<Column>,
    pub right: Input,
    pub on: Vec<Expr>,
    condition: JoinCondition,
    /// How a right row finds the left rows that it matches, and the reverse.
    to_left: Vec<Case>,
    to_right: Vec<Case>,
    /// The right operand of each equality, or the one bound.
    keys: Vec<Column>,
    /// For the number and the weight of a changed right row.
    partner: [Column; 2],
    /// The matches of a key can be counted through an index.
    is_indexed: bool,
    /// For the gain of a key, if that has at most one left row, which a filter may well have dropped.
    sparse_gain: Option<Column>,
    /// The column that is compared with the bound, if a state's index holds it with fewer digits.
    pub clamped: Option<Column>,
}

impl Matching {
    pub fn new(context: &Context, left: &Input, right: &Input, on: &[Expr]) -> Self {
        let (tree, condition) = (&context.tree, JoinCondition::new(&left.columns, &right.columns, on));
        let threshold = sql::threshold(right, on);
        let operands = match threshold {
            Some((comparison, side)) => vec![&comparison.operands[side]],
            None => condition.equalities.iter().map(|(comparison, side)| comparison.key(*side)).collect(),
        };
        let [to_left, to_right] =
            [[right, left], [left, right]].map(|[from, to]| access::cases(on.to_vec(), &from.columns, &[&to.columns]));
        let is_indexed = |case: &Case| {
            let probes = context.trace(right.id, access::paths(&case.on, &right.columns));
            JoinCondition::new(&left.columns, &right.columns, &case.on).equalities.is_empty()
                || !probes.is_empty() && probes.iter().all(|probe| context.is_served(probe))
        };
        let is_clamped = |column: &&Column| {
            let holders = context.trace(left.id, access::paths(on, &left.columns));
            column.ty.is_long_number() && holders.iter().all(|(holder, _)| !matches!(tree[*holder].op, Op::Scan(_)))
        };
        let compared = threshold.and_then(|(comparison, side)| comparison.operands[1 - side].as_column());
        let left_operands = condition.equalities.iter().map(|(comparison, side)| &comparison.operands[1 - side]);
        let joined_by: Columns = left_operands.filter_map(Expr::as_column).cloned().collect();
        let is_left_sparse = matches!(tree[left.id].op, Op::Filter(_))
            && context.keys.get(&left.id).is_some_and(|key| key.is_subset(&joined_by))
            && context.trace(left.id, access::paths(on, &left.columns)).iter().all(|probe| context.is_served(probe));
        Self {
            sparse_gain: is_left_sparse.then(|| tree.scratch_column(operands.len(), &tree.types.bigint)),
            left: left.clone(),
            left_columns: left.columns.iter().cloned().collect(),
            right: right.clone(),
            on: on.to_vec(),
            keys: operands.iter().enumerate().map(|(n, operand)| tree.scratch_column(n, &operand.ty)).collect(),
            partner: [0, 1].map(|n| tree.scratch_column(n, &tree.types.bigint)),
            is_indexed: to_right.iter().all(is_indexed),
            clamped: compared.filter(is_clamped).cloned(),
            condition,
            to_left,
            to_right,
        }
    }

    /// Whether no index or hash can tell which rows might match.
    pub fn compares_all_rows(&self) -> bool {
        let is_blind = |case: &Case| {
            !access::has_index_path(&access::paths(&case.on, &self.right.columns))
                && !access::has_index_path(&access::paths(&case.on, &self.left.columns))
        };
        self.condition.equalities.is_empty()
            && !self.condition.rest.is_empty()
            && !self.right.is_single_row
            && self.to_right.iter().all(is_blind)
    }

    fn is_as_written(&self, cases: &[Case]) -> bool {
        matches!(cases, [only] if only.on.len() == self.on.len())
    }

    /// For the rows of a delta.
    pub fn has_match(&self) -> Scalar {
        if self.is_as_written(&self.to_right) || !self.is_indexed {
            return sql::has_match(&self.right, &self.on);
        }
        Scalar::builtin(Builtin::Or, self.to_right.iter().map(|case| sql::has_match(&self.right, &case.on)))
    }

    /// Given the changes of both inputs: the old left rows that gained their first match, and
    /// negated, those that lost their last.
    pub fn crossings(&self, left: &Option<Delta>, right: &Option<Delta>, work: &mut Work) -> Option<Delta> {
        let right = right.as_ref()?;
        if let Some((comparison, side)) = sql::threshold(&self.right, &self.on) {
            return self.between_bounds(left, right, (comparison, side), work);
        }
        if !self.condition.rest.is_empty() || !self.is_as_written(&self.to_left) || !self.is_as_written(&self.to_right)
        {
            return self.crossings_by_row(left, right, work);
        }
        let equalities = || self.condition.equalities.iter().zip(&self.keys);
        let with_keys = |keys: &Delta| {
            let equal = equalities().map(|((comparison, side), key)| Scalar::compared(comparison, *side, key));
            Select::of(&self.left)
                .join(Source::Delta(keys.clone(), OTHER_WEIGHT))
                .filter(equal)
                .filter(&self.condition.left)
        };
        let operands =
            || self.condition.equalities.iter().map(|(comparison, side)| Scalar::from(comparison.key(*side)));
        let by_key = Select::of(right)
            .filter(operands().map(|operand| operand.unary(Unary::IsPresent)))
            .filter(&self.condition.right)
            .group_rows_by(operands())
            .compute_each(self.keys.iter().zip(operands()));
        let (mut gains, mut gain) =
            (work.sum([by_key.weighted(Scalar::builtin(Builtin::Sum, [WEIGHT]))], &self.keys)?, WEIGHT);
        if let Some(column) = &self.sparse_gain {
            // Only the keys that an old left row has are worth counting the matches of.
            let rows = with_keys(&gains).select(&self.keys).compute(column, OTHER_WEIGHT);
            let undone = left.iter().map(|change| rows.over(change).weighted(WEIGHT.value().unary(Unary::Negative)));
            let columns = Vec::from_iter(self.keys.iter().chain([column]).cloned());
            (gains, gain) = (work.sum(undone.chain([rows.clone().weighted(1)]), &columns)?, column.into());
        }
        let gains = Select::of(&gains).compute(NUMBER, Scalar::row_number()).select(&self.keys).compute(GAIN, gain);
        let has_key = equalities().map(|((comparison, side), key)| match &comparison.local_time {
            Some(local) if local.side == *side => Scalar::compared(comparison, 1 - side, key),
            _ => Scalar::from(&comparison.operands[*side]).same(key),
        });
        let matches = has_key.chain(self.condition.right.iter().map(Scalar::from)).collect();
        let crossed = work.sum([self.crossed(gains.compute(COPIES, 1), &self.keys, vec![matches])], &self.keys)?;
        work.sum(self.as_it_was(with_keys(&crossed), left, OTHER_WEIGHT.value()), &self.left_columns)
    }

    fn crossings_by_row(&self, left: &Option<Delta>, right: &Delta, work: &mut Work) -> Option<Delta> {
        // Every reading of a delta numbers its rows alike.
        let ([number, weight], width) = (&self.partner, self.left_columns.len());
        let numbered = Select::of(right).select(&self.right.columns).compute(number, Scalar::row_number());
        let partners = Select::of(&self.left).join(numbered.compute(weight, WEIGHT)).select(&self.partner);
        let pairs = self.to_left.iter().map(|case| partners.clone().filter(sql::exclusively(case)));
        let pairs = pairs.flat_map(|pairs| self.as_it_was(pairs, left, 1.into()));
        let (pairs, mut gains) = (work.sum(pairs, &[&self.left_columns[..], &self.partner].concat())?, work.sorter());
        // A pair comes once for each copy of its left row.
        pairs.rows.each(|pair, copies| {
            let gain = pair[width + 1].word().expect("a weight is a bigint");
            gains.push(&[&pair[..width], &[copies.into()]].concat(), gain);
        });
        let gains = Select::of(&work.finish(gains, &pairs.columns[..=width])?)
            .select(&self.left_columns)
            .compute_each([(NUMBER, Scalar::row_number()), (COPIES, number.into()), (GAIN, WEIGHT.value())]);
        let matches = self.to_right.iter().map(sql::exclusively).collect();
        work.sum([self.crossed(gains, &self.left_columns, matches)], &self.left_columns)
    }

    /// Of rows that had `GAIN` matches added, those that had none before or have none now. A match
    /// satisfies just one of `cases`.
    fn crossed(&self, gains: Select, columns: &[Column], cases: Vec<Vec<Scalar>>) -> Select {
        let gained = || Scalar::builtin(Builtin::Greatest, [GAIN.value(), 0.into()]);
        let matches = |rows: Select| {
            Select::of(Source::UnionAll(cases.iter().map(|case| rows.clone().join(&self.right).filter(case)).collect()))
        };
        let (rows, count) = if self.is_indexed {
            // One match more than were gained settles it.
            let found = matches(Select::default()).limit(gained().binary(Binary::Plus, 1));
            let count = Select::of(found).group_by(None::<Scalar>).compute(COUNT, Scalar::count());
            (Select::of(gains), Scalar::Subquery(count.into()))
        } else {
            let gains = gains.shared(Name::Helper("gains"));
            let found = matches(Select::of(&gains).select([NUMBER])).group_by([NUMBER]);
            let counts = found.compute(COUNTED, NUMBER).compute(COUNT, Scalar::count());
            let join = JoinedBy::Left(vec![NUMBER.value().binary(Binary::Equal, COUNTED)]);
            (
                Select::of(&gains).with(&gains).join_by(join, counts),
                Scalar::builtin(Builtin::Coalesce, [COUNT.value(), 0.into()]),
            )
        };
        let has_gained = GAIN.value().binary(Binary::Greater, 0);
        let weight = Scalar::builtin(Builtin::If, [has_gained, COPIES.value(), COPIES.value().unary(Unary::Negative)]);
        rows.filter([count.binary(Binary::Equal, gained())]).select(columns).weighted(weight)
    }

    /// When a bound moves, the rows that cross it lie between its old value and its new one.
    fn between_bounds(
        &self,
        left: &Option<Delta>,
        right: &Delta,
        (comparison, side): (&Rc<Comparison>, usize),
        work: &mut Work,
    ) -> Option<Delta> {
        let operand = Scalar::from(&comparison.operands[side]);
        let [old, new] = [Binary::Less, Binary::Greater].map(|sign| {
            let rows =
                Select::of(right).filter([WEIGHT.value().binary(sign, 0), operand.clone().unary(Unary::IsPresent)]);
            let bound = work.sum([rows.compute(&self.keys[0], &operand).weighted(1)], &self.keys)?;
            Some(Scalar::Subquery(Select::of(&bound).select(&self.keys).into()))
        });
        let test = |bound: &Scalar, is_negated| Scalar::Compared {
            comparison: comparison.clone(),
            is_negated,
            side,
            other: Box::new(bound.clone()),
        };
        let must_be_less = matches!(comparison.relation, Comparing::Ordering { lesser, .. } if lesser != side);
        // What follows for an index, from the operand being at most the bound or at least that.
        let implied = |bound: &Scalar, is_less: bool| {
            let slack = comparison.local_time.as_ref().map_or(0, |local| 2 * local.slack);
            let mut ends = match (&self.clamped, comparison.operands[1 - side].bucket.as_deref()) {
                (Some(column), _) => [column.into(), bound.clone()].map(|end: Scalar| end.unary(Unary::Clamped)),
                (_, Some(Bucket { column, reach: [before, after] })) => [
                    column.into(),
                    bound.clone().unary(Unary::Shifted(if is_less { after + slack } else { -before - slack })),
                ],
                _ => return None,
            };
            ends.rotate_left(usize::from(!is_less));
            Some(Scalar::Binary(Binary::AtMost, ends.into()))
        };
        let mut queries = Vec::new();
        for (passes, fails, weight) in [(&new, &old, 1), (&old, &new, -1)] {
            let Some(passes) = passes else { continue };
            let rows = Select::of(&self.left)
                .filter(fails.iter().map(|bound| test(bound, true)))
                .filter([test(passes, false)])
                .filter(
                    fails.iter().filter_map(|bound| implied(bound, !must_be_less)).chain(implied(passes, must_be_less)),
                );
            queries.extend(self.as_it_was(rows, left, weight.into()));
        }
        work.sum(queries, &self.left_columns)
    }

    /// Queries that add up to what `rows`, a query of the left input, gives of it before `change`.
    fn as_it_was(&self, rows: Select, change: &Option<Delta>, weight: Scalar) -> Vec<Select> {
        let rows = rows.select(&self.left_columns);
        let negated = WEIGHT.value().unary(Unary::Negative).binary(Binary::Times, &weight);
        let undone = change.as_ref().map(|change| rows.over(change).weighted(negated));
        [rows.weighted(weight)].into_iter().chain(undone).collect()
    }
}
