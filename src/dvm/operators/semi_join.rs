//! Semi, anti and mark joins.
//!
//! `d(L ⋉ R) = d(L) ⋉ new(R)`, plus the rows of `old(L)` whose number of matches crossed zero. The
//! old number is the new one less the summed weights of the matches in `d(R)`. Under equalities,
//! crossings are found key by key, and `L` is read only for keys that crossed.

use crate::dvm::delta::{Delta, Rules};
use crate::dvm::expr::{Column, Comparison, Expr, Relation};
use crate::dvm::plan::Plan;
use crate::dvm::sql::{all, clause, leading};
use crate::dvm::tree::{Match, NodeId};

/// A join condition, by what its conjuncts read.
#[derive(Default)]
pub struct Condition<'a> {
    /// Each with the position of its operand over the right input.
    pub equalities: Vec<(&'a Comparison, usize)>,
    pub left: Vec<&'a Expr>,
    pub right: Vec<&'a Expr>,
    pub rest: Vec<&'a Expr>,
}

impl Plan {
    pub fn condition<'a>(&self, left: NodeId, right: NodeId, on: &'a [Expr]) -> Condition<'a> {
        let (left, right) = (&self.tree[left].columns, &self.tree[right].columns);
        let mut condition = Condition::default();
        for predicate in on {
            match predicate.equates(left, right) {
                Some(equality) => condition.equalities.push(equality),
                None if predicate.columns.is_subset(right) => condition.right.push(predicate),
                None if predicate.columns.is_subset(left) => condition.left.push(predicate),
                None => condition.rest.push(predicate),
            }
        }
        condition
    }

    /// For a single inequality against a single row: it, and the position of that row's operand.
    pub fn threshold<'a>(&self, right: NodeId, on: &'a [Expr]) -> Option<(&'a Comparison, usize)> {
        let [predicate] = on else { return None };
        let bound = &self.tree[right].columns;
        let found = predicate.compares(&(&predicate.columns - bound), bound)?;
        (found.0.relation != Relation::Equal && self.tree.is_single_row(right)).then_some(found)
    }
}

impl Rules<'_> {
    pub fn semi_join(&mut self, id: NodeId, kind: &Match, on: &[Expr]) -> Option<Delta> {
        let (inputs, columns) = (&self.plan.tree[id].inputs, self.columns(id));
        let mut queries =
            Vec::from_iter(self.input(id, 0).map(|delta| self.plan.row_by_row(id, &delta.item("d"), "d.w")));
        if let Some(crossed) = self.crossings(inputs[0], inputs[1], on) {
            let outcomes: &[_] = match kind {
                Match::Semi => &[("true", "w")],
                Match::Anti => &[("false", "-w")],
                Match::Mark(_) => &[("true", "w"), ("false", "-w")],
            };
            for (matched, weight) in outcomes {
                let target = |column: &Column| match kind {
                    Match::Mark(mark) if mark == column => matched.to_string(),
                    _ => column.to_string(),
                };
                queries.push(format!(
                    "SELECT {}{weight} FROM {}",
                    leading(columns.iter().map(target)),
                    crossed.item("d")
                ));
            }
        }
        self.engine.run(&queries, &columns)
    }

    /// The old rows of `left` that gained their first match, and negated, those that lost their last.
    pub fn crossings(&mut self, left: NodeId, right: NodeId, on: &[Expr]) -> Option<Delta> {
        let change = self.deltas.get(&right)?.clone();
        if let Some(threshold) = self.plan.threshold(right, on) {
            return self.between_bounds(left, &change, threshold);
        }
        let condition = self.plan.condition(left, right, on);
        let columns = self.columns(left);
        let operands = || condition.equalities.iter().map(|(comparison, side)| comparison.key(*side));
        let keys: Vec<_> =
            operands().enumerate().map(|(n, operand)| self.plan.tree.scratch_column(n, &operand.ty)).collect();
        let equalities = || condition.equalities.iter().zip(&keys);
        let left_has_key =
            equalities().map(|((comparison, side), key)| comparison.with(&comparison.operator, *side, key));
        let left_has_key = all(left_has_key.chain(condition.left.iter().map(ToString::to_string)));
        let by_key = |weight: &str| {
            let present = operands().map(|key| format!("{key} IS DISTINCT FROM NULL"));
            let filter = all(present.chain(condition.right.iter().map(ToString::to_string)));
            let groups = clause("GROUP BY", 1..=keys.len());
            format!(
                "SELECT {}{weight}::int8 FROM {} WHERE {filter}{groups} HAVING count(*) > 0",
                leading(operands()),
                change.item("d")
            )
        };
        let compared = self.plan.compared(right, &self.plan.tree[left].columns, on, false);
        let probes = self.plan.trace(right, &compared);
        let indexed = keys.is_empty()
            || !probes.is_empty() && probes.iter().all(|probe| self.plan.missing_index(probe).is_none());

        if condition.rest.is_empty() {
            let gains = self.engine.run(&[by_key("sum(w)")], &keys)?;
            let equal = equalities().map(|((comparison, side), key)| comparison.has_key(*side, key));
            let matches = all(equal.chain(condition.right.iter().map(ToString::to_string)));
            let gains =
                format!("SELECT row_number() OVER () AS id, *, w AS gain, 1::int8 AS copies FROM {}", gains.item("d"));
            let crossed = self.crossed(&gains, &keys, right, &matches, indexed)?;
            return self.old_rows(left, &format!(", {} WHERE {left_has_key}", crossed.item("k")), "k.w");
        }
        let touched = self.engine.run(&[by_key("1")], &keys)?;
        let candidates = self.old_rows(left, &format!(", {} WHERE {left_has_key}", touched.item("k")), "1")?;
        let numbered = format!("(SELECT row_number() OVER () AS id, * FROM {}) l", candidates.item("d"));
        let gains = format!(
            "SELECT id, {}gain, w AS copies FROM {numbered} JOIN \
             (SELECT id, sum(r.w)::int8 AS gain FROM {numbered} JOIN {} ON {} GROUP BY id) g USING (id) WHERE gain <> 0",
            leading(&columns),
            change.item("r"),
            all(on),
        );
        self.crossed(&gains, &columns, right, &all(on), indexed)
    }

    /// Of rows that had `gain` matches added, those that had none before or have none now.
    fn crossed(
        &mut self,
        gains: &str,
        columns: &[Column],
        right: NodeId,
        matches: &str,
        indexed: bool,
    ) -> Option<Delta> {
        let right = self.plan.item(right);
        let (joined, count) = match indexed {
            // One match more than were gained settles it.
            true => (
                String::new(),
                format!("(SELECT count(*) FROM (SELECT FROM {right} WHERE {matches} LIMIT greatest(gain, 0) + 1) m)"),
            ),
            false => (
                format!(
                    " LEFT JOIN (SELECT id, count(*) AS found FROM x JOIN {right} ON {matches} GROUP BY id) m USING (id)"
                ),
                "coalesce(found, 0)".into(),
            ),
        };
        let query = format!(
            "WITH x AS ({gains}) SELECT {}CASE WHEN gain > 0 THEN copies ELSE -copies END FROM x{joined} WHERE {count} = greatest(gain, 0)",
            leading(columns),
        );
        self.engine.run(&[query], columns)
    }

    /// When a bound moves, the rows that cross it lie between its old value and its new one.
    fn between_bounds(
        &mut self,
        left: NodeId,
        change: &Delta,
        (comparison, side): (&Comparison, usize),
    ) -> Option<Delta> {
        let Relation::Ordering { negator } = &comparison.relation else { unreachable!("a threshold is an inequality") };
        let operand = &comparison.operands[side];
        let bound = [self.plan.tree.scratch_column(0, &operand.ty)];
        let [old, new] = ["<", ">"].map(|sign| {
            let query = format!(
                "SELECT {operand}, 1::int8 FROM {} WHERE w {sign} 0 AND {operand} IS DISTINCT FROM NULL",
                change.item("d")
            );
            self.engine.run(&[query], &bound).map(|delta| format!("(SELECT {} FROM {})", bound[0], delta.item("b")))
        });
        let mut queries = Vec::new();
        for (passes, fails, weight) in [(&new, &old, "1"), (&old, &new, "-1")] {
            let Some(passes) = passes else { continue };
            let fails = fails.iter().map(|bound| comparison.with(negator, side, bound));
            let range = all(fails.chain([comparison.with(&comparison.operator, side, passes)]));
            queries.extend(self.old_row_queries(left, &format!(" WHERE {range}"), weight));
        }
        self.engine.run(&queries, &self.columns(left))
    }

    fn old_rows(&mut self, id: NodeId, rest: &str, weight: &str) -> Option<Delta> {
        let queries = self.old_row_queries(id, rest, weight);
        self.engine.run(&queries, &self.columns(id))
    }

    /// `SELECT columns, weight FROM old(id) rest`.
    fn old_row_queries(&self, id: NodeId, rest: &str, weight: &str) -> Vec<String> {
        let targets = leading(&self.plan.tree[id].columns);
        let new = format!("SELECT {targets}({weight})::int8 FROM {}{rest}", self.plan.item(id));
        let change = self
            .deltas
            .get(&id)
            .map(|delta| format!("SELECT {targets}-d.w * ({weight}) FROM {}{rest}", delta.item("d")));
        [new].into_iter().chain(change).collect()
    }
}
