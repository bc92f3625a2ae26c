//! Semi, anti and mark joins.
//!
//! `d(L ⋉ R) = d(L) ⋉ new(R)`, plus the rows of `old(L)` whose number of matches crossed zero. The
//! old number is the new one less the summed weights of the matches in `d(R)`. Under equalities,
//! crossings are found key by key, and `L` is read only for keys that crossed.

use super::{Context, Description, Operator, Work};
use crate::dvm::delta::Delta;
use crate::dvm::expr::{Comparison, Expr};
use crate::dvm::logical::tree::{Match, NodeId};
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

/// A join condition, by what its conjuncts read.
#[derive(Default)]
pub struct JoinCondition {
    /// Each with the position of its operand over the right input.
    pub equalities: Vec<(Rc<Comparison>, usize)>,
    pub left: Vec<Expr>,
    pub right: Vec<Expr>,
    pub rest: Vec<Expr>,
}

impl JoinCondition {
    pub fn new(left: &Columns, right: &Columns, on: &[Expr]) -> Self {
        let mut condition = Self::default();
        for predicate in on {
            match predicate.equates(left, right) {
                Some((comparison, side)) => condition.equalities.push((comparison.clone(), side)),
                None if predicate.columns.is_subset(right) => condition.right.push(predicate.clone()),
                None if predicate.columns.is_subset(left) => condition.left.push(predicate.clone()),
                None => condition.rest.push(predicate.clone()),
            }
        }
        condition
    }
}

/// Finds which rows of one input have a match in another.
pub struct Matching {
    left: Input,
    left_columns: Vec<Column>,
    right: Input,
    on: Vec<Expr>,
    condition: JoinCondition,
    /// The right operand of each equality, or the one bound.
    keys: Vec<Column>,
    /// The matches of a key can be counted through an index.
    is_indexed: bool,
}

impl Matching {
    pub fn new(context: &Context, left: &Input, right: &Input, on: &[Expr]) -> Self {
        let condition = JoinCondition::new(&left.columns, &right.columns, on);
        let operands = match sql::threshold(right, on) {
            Some((comparison, side)) => vec![&comparison.operands[side]],
            None => condition.equalities.iter().map(|(comparison, side)| comparison.key(*side)).collect(),
        };
        let keys =
            operands.iter().enumerate().map(|(n, operand)| context.tree.scratch_column(n, &operand.ty)).collect();
        let probes = context.trace(right.id, &context.compared(right.id, &left.columns, on, false));
        let is_indexed = condition.equalities.is_empty()
            || !probes.is_empty() && probes.iter().all(|probe| context.unindexed(probe).is_none());
        let left_columns = left.columns.iter().cloned().collect();
        Self { left: left.clone(), left_columns, right: right.clone(), on: on.to_vec(), condition, keys, is_indexed }
    }

    pub fn has_match(&self) -> Scalar {
        sql::has_match(&self.right, &self.on)
    }

    /// Given the changes of both inputs: the old left rows that gained their first match, and
    /// negated, those that lost their last.
    pub fn crossings(&self, left: &Option<Delta>, right: &Option<Delta>, work: &mut Work) -> Option<Delta> {
        let right = right.as_ref()?;
        if let Some((comparison, side)) = sql::threshold(&self.right, &self.on) {
            return self.between_bounds(left, right, (comparison, side), work);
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
        if !self.condition.rest.is_empty() {
            let touched = work.sum([by_key.weighted(1)], &self.keys)?;
            let candidates = work.sum(self.as_it_was(with_keys(&touched), left, 1.into()), &self.left_columns)?;
            return self.crossings_among(&candidates, right, work);
        }
        let gains = work.sum([by_key.weighted(Scalar::builtin(Builtin::Sum, [WEIGHT]))], &self.keys)?;
        let gains = Select::of(&gains).compute(NUMBER, Scalar::row_number()).select(&self.keys).compute(GAIN, WEIGHT);
        let has_key = equalities().map(|((comparison, side), key)| match &comparison.local_time {
            Some(local) if local.side == *side => Scalar::compared(comparison, 1 - side, key),
            _ => Scalar::from(&comparison.operands[*side]).same(key),
        });
        let matches = has_key.chain(self.condition.right.iter().map(Scalar::from)).collect();
        let crossed = work.sum([self.crossed(gains.compute(COPIES, 1), &self.keys, matches)], &self.keys)?;
        work.sum(self.as_it_was(with_keys(&crossed), left, OTHER_WEIGHT.value()), &self.left_columns)
    }

    /// Where a predicate is no equality, matches are counted for each left row.
    fn crossings_among(&self, candidates: &Delta, right: &Delta, work: &mut Work) -> Option<Delta> {
        // Both readings of a delta number its rows alike.
        let numbered = |number| Select::of(candidates).compute(number, Scalar::row_number()).select(&self.left_columns);
        let gained = Select::of(numbered(COUNTED))
            .join(right)
            .filter(&self.on)
            .group_by([COUNTED])
            .select([COUNTED])
            .compute(GAIN, Scalar::builtin(Builtin::Sum, [WEIGHT]).unary(Unary::ToBigint));
        let gains = Select::of(numbered(NUMBER).compute(COPIES, WEIGHT))
            .join(gained)
            .filter([NUMBER.value().binary(Binary::Equal, COUNTED), GAIN.value().binary(Binary::NotEqual, 0)])
            .select([NUMBER, GAIN, COPIES])
            .select(&self.left_columns);
        let matches = self.on.iter().map(Scalar::from).collect();
        work.sum([self.crossed(gains, &self.left_columns, matches)], &self.left_columns)
    }

    /// Of rows that had `GAIN` matches added, those that had none before or have none now.
    fn crossed(&self, gains: Select, columns: &[Column], matches: Vec<Scalar>) -> Select {
        let gained = || Scalar::builtin(Builtin::Greatest, [GAIN.value(), 0.into()]);
        let (rows, count) = if self.is_indexed {
            // One match more than were gained settles it.
            let found = Select::of(&self.right).filter(matches).limit(gained().binary(Binary::Plus, 1));
            let count = Select::of(found).group_by(None::<Scalar>).compute(COUNT, Scalar::count());
            (Select::of(gains), Scalar::Subquery(count.into()))
        } else {
            let gains = gains.shared(Name::Helper("gains"));
            let found = Select::of(&gains).join(&self.right).filter(matches).group_by([NUMBER]);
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
        let mut queries = Vec::new();
        for (passes, fails, weight) in [(&new, &old, 1), (&old, &new, -1)] {
            let Some(passes) = passes else { continue };
            let rows = Select::of(&self.left)
                .filter(fails.iter().map(|bound| test(bound, true)))
                .filter([test(passes, false)]);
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

/// Keeps, drops or marks each left row, by whether it has a match.
pub struct SemiJoin {
    name: &'static str,
    kind: Match,
    matching: Matching,
    definition: Select,
    columns: Vec<Column>,
}

impl SemiJoin {
    pub fn new(context: &Context, id: NodeId, kind: &Match, on: &[Expr]) -> Self {
        let inputs = context.inputs(id);
        let matching = Matching::new(context, &inputs[0], &inputs[1], on);
        Self {
            name: context.tree[id].kind(),
            kind: kind.clone(),
            matching,
            definition: context.definition(id),
            columns: context.columns(id),
        }
    }
}

impl Operator for SemiJoin {
    fn reads(&self) -> Vec<NodeId> {
        vec![self.matching.left.id, self.matching.right.id]
    }

    fn step(&self, changes: &[Option<Delta>], work: &mut Work) -> Option<Delta> {
        let mut queries = Vec::from_iter(changes[0].as_ref().map(|delta| self.definition.over(delta).weighted(WEIGHT)));
        if let Some(crossed) = self.matching.crossings(&changes[0], &changes[1], work) {
            let outcomes: &[bool] = match self.kind {
                Match::Semi => &[true],
                Match::Anti => &[false],
                Match::Mark(_) => &[true, false],
            };
            queries.extend(outcomes.iter().map(|&is_matched| {
                let value = |column: &Column| match &self.kind {
                    Match::Mark(mark) if mark == column => Scalar::from(is_matched),
                    _ => column.into(),
                };
                let weight = if is_matched { WEIGHT.value() } else { WEIGHT.value().unary(Unary::Negative) };
                Select::of(&crossed)
                    .compute_each(self.columns.iter().map(|column| (column, value(column))))
                    .weighted(weight)
            }));
        }
        work.sum(queries, &self.columns)
    }

    fn describe(&self) -> Description {
        let has_bound = sql::threshold(&self.matching.right, &self.matching.on).is_some();
        Description::new(self.name, if has_bound { "moving_bound" } else { "match_counts" })
    }
}
