//! Semi, anti and mark joins: `d(L ⋉ R) = d(L) ⋉ new(R)`, plus the rows of `old(L)` whose number of
//! matches crossed zero.

use super::matching::Matching;
use super::{Cliff, Context, Description, Operator, Work};
use crate::dvm::access::Paths;
use crate::dvm::delta::Delta;
use crate::dvm::expr::{Access, Expr};
use crate::dvm::logical::tree::{Match, NodeId};
use crate::dvm::sql::{self, Scalar, Select, Unary, WEIGHT};
use crate::dvm::types::Column;

/// Keeps, drops or marks each left row, by whether it has a match.
pub struct SemiJoin {
    name: &'static str,
    kind: Match,
    matching: Matching,
    columns: Vec<Column>,
}

impl SemiJoin {
    pub fn new(context: &Context, id: NodeId, kind: &Match, on: &[Expr]) -> Self {
        let inputs = context.inputs(id);
        let matching = Matching::new(context, &inputs[0], &inputs[1], on);
        Self { name: context.tree[id].kind(), kind: kind.clone(), matching, columns: context.columns(id) }
    }

    /// The node's columns of some left rows.
    fn marked(&self, rows: &Delta, is_matched: Scalar) -> Select {
        let value = |column: &Column| match &self.kind {
            Match::Mark(mark) if mark == column => is_matched.clone(),
            _ => column.into(),
        };
        Select::of(rows).compute_each(self.columns.iter().map(|column| (column, value(column))))
    }
}

impl Operator for SemiJoin {
    fn reads(&self) -> Vec<NodeId> {
        vec![self.matching.left.id, self.matching.right.id]
    }

    fn step(&self, changes: &[Option<Delta>], work: &mut Work) -> Option<Delta> {
        let tested = |delta: &Delta| {
            let has_match = self.matching.has_match();
            let is_kept = match self.kind {
                Match::Semi => Some(has_match.clone()),
                Match::Anti => Some(has_match.clone().unary(Unary::Not)),
                Match::Mark(_) => None,
            };
            self.marked(delta, has_match).filter(is_kept).weighted(WEIGHT)
        };
        let mut queries = Vec::from_iter(changes[0].as_ref().map(tested));
        if let Some(crossed) = self.matching.crossings(&changes[0], &changes[1], work) {
            let outcomes: &[bool] = match self.kind {
                Match::Semi => &[true],
                Match::Anti => &[false],
                Match::Mark(_) => &[true, false],
            };
            queries.extend(outcomes.iter().map(|&is_matched| {
                let weight = if is_matched { WEIGHT.value() } else { WEIGHT.value().unary(Unary::Negative) };
                self.marked(&crossed, is_matched.into()).weighted(weight)
            }));
        }
        work.sum(queries, &self.columns)
    }

    fn describe(&self) -> Description {
        let has_bound = sql::threshold(&self.matching.right, &self.matching.on).is_some();
        let cliff = self.matching.compares_all_rows().then(|| Cliff {
            effect: "compare some rows of a subquery with all outer rows".into(),
            remedy: Some("Match them by an equality. Write NOT IN of several columns as NOT EXISTS."),
        });
        Description { cliff, ..Description::new(self.name, if has_bound { "moving_bound" } else { "match_counts" }) }
    }

    fn lookups(&self) -> Vec<(NodeId, Paths)> {
        let clamped = self.matching.clamped.iter().map(|column| vec![(column.clone(), Access::Clamped)]);
        clamped.map(|paths| (self.matching.left.id, paths)).collect()
    }
}
