//! Lowers conditions, where NULL counts as false. That lets subqueries and comparisons with the
//! clock become semi joins.

use super::bound::MovingBound;
use super::{Lowered, Lowering, no_rule};
use crate::dvm::expr::Expr;
use crate::dvm::logical::tree::{Match, NodeId};
use crate::frontend::volatility;
use crate::pg;
use crate::pg::node::{BoolExpr, FuncExpr, Logic, Node, SubLink, SubLinkKind, build};

/// The operands of an AND, OR or NOT.
fn operands(node: Node<'_>, operator: Logic) -> Option<Vec<Node<'_>>> {
    node.cast::<BoolExpr>().filter(|logic| logic.operator() == operator).map(BoolExpr::operands)
}

pub fn conjuncts(node: Node<'_>) -> Vec<Node<'_>> {
    operands(node, Logic::And).map_or_else(|| vec![node], |parts| parts.into_iter().flat_map(conjuncts).collect())
}

/// The conjuncts that every branch of an OR has. Repeating them outside it shows join keys.
fn common_conjuncts<'a>(node: Node<'a>) -> Vec<Node<'a>> {
    let branches: Vec<_> = operands(node, Logic::Or).into_iter().flatten().map(conjuncts).collect();
    let is_common =
        |wanted: &Node<'a>| branches.iter().all(|branch| branch.iter().any(|conjunct| conjunct.is_like(*wanted)));
    branches.first().into_iter().flatten().copied().filter(is_common).collect()
}

/// Whether it has no subquery and does not read the clock.
pub fn is_plain(node: Node) -> bool {
    !node.contains::<SubLink>() && !volatility::reads_clock(node)
}

impl<'a> Lowering<'a> {
    /// The rows of `input` that satisfy `condition`.
    pub fn restrict(&mut self, mut input: NodeId, condition: Option<Node<'a>>) -> Lowered<NodeId> {
        // HAVING may test a grouping key, whose parts are gone.
        if let Some(condition) = condition
            && let Some(key) = self.computed.get(&condition).map(Expr::from)
        {
            let has_sets = self.scope().query.has_grouping_sets();
            return match has_sets && condition.is::<BoolExpr>() && !pg::HAVING_TESTS_WHOLE_KEYS {
                true => no_rule("HAVING on a condition that is a key of grouping sets"),
                false => Ok(self.tree.filter(input, vec![key])),
            };
        }
        let (plain, rest): (Vec<_>, Vec<_>) =
            condition.into_iter().flat_map(conjuncts).partition(|conjunct| is_plain(*conjunct));
        let implied: Vec<_> = plain.iter().copied().flat_map(common_conjuncts).collect();
        let plain = plain
            .into_iter()
            .chain(implied)
            .map(|conjunct| self.lower(conjunct, &mut input))
            .collect::<Lowered<Vec<_>>>()?;
        // What reads an enclosing query goes last, so that the rest can be maintained by itself.
        let (local, correlated) =
            plain.into_iter().partition(|predicate| predicate.columns.is_subset(&self.tree[input].columns));
        input = self.tree.filter(input, local);
        for conjunct in rest {
            input = self.restrict_by(input, conjunct)?;
        }
        Ok(self.tree.filter(input, correlated))
    }

    fn restrict_by(&mut self, mut input: NodeId, conjunct: Node<'a>) -> Lowered<NodeId> {
        let negated = operands(conjunct, Logic::Not).map(|operands| operands[0]);
        let tested = negated.unwrap_or(conjunct);
        if let Some(link) = tested.cast::<SubLink>()
            && !self.computed.contains_key(&tested)
            && matches!(link.kind(), SubLinkKind::Exists | SubLinkKind::Any | SubLinkKind::All)
        {
            return self.restrict_by_sublink(input, link, negated.is_some());
        }
        if let Some(test) = MovingBound::of(conjunct) {
            return self.compare_with_bound(Match::Semi, input, &test);
        }
        let predicate = self.condition(conjunct, &mut input)?;
        Ok(self.tree.filter(input, vec![predicate]))
    }

    /// An expression over `input` that is true exactly when the condition is.
    pub fn condition(&mut self, condition: Node<'a>, input: &mut NodeId) -> Lowered<Expr> {
        let bound = self.bind_condition(condition, input)?;
        Ok(self.expr(bound))
    }

    pub fn bind_condition(&mut self, condition: Node<'a>, input: &mut NodeId) -> Lowered<Node<'a>> {
        if self.computed.contains_key(&condition) || !volatility::reads_clock(condition) {
            return self.bind(condition, input);
        }
        if let Some(test) = MovingBound::of(condition) {
            return self.bind_match(&test, input);
        }
        if let Some(call) = condition.cast::<FuncExpr>().filter(|call| call.body().is_some()) {
            return self.bind_call(call, Self::bind_condition, input);
        }
        let Some(logic) = condition.cast::<BoolExpr>() else { return self.bind(condition, input) };
        if logic.operator() == Logic::Not {
            let pushed = build::negation(logic.operands()[0]);
            return match operands(pushed, Logic::Not) {
                Some(_) => self.bind(condition, input),
                None => self.bind_condition(pushed, input),
            };
        }
        self.bind_logic(logic, Self::bind_condition, input)
    }
}
