//! Lowers conditions, where NULL counts as false. That lets subqueries and comparisons with the
//! clock become semi joins.

use super::{Lowered, Lowering, no_rule};
use crate::dvm::expr::Expr;
use crate::dvm::tree::{Afresh, Match, NodeId, Op};
use crate::pg::{node, volatility};
use pgrx::pg_sys::{self, BoolExpr, BoolExprType, Node, NodeTag, SubLink, SubLinkType};

/// The operands of an AND, OR or NOT.
unsafe fn operands(node: *mut Node, operator: BoolExprType::Type) -> Option<Vec<*mut Node>> {
    node::cast::<BoolExpr>(node, NodeTag::T_BoolExpr)
        .filter(|logic| logic.boolop == operator)
        .map(|logic| node::items(logic.args))
}

pub unsafe fn conjuncts(node: *mut Node) -> Vec<*mut Node> {
    match operands(node, BoolExprType::AND_EXPR) {
        Some(parts) => parts.into_iter().flat_map(|part| conjuncts(part)).collect(),
        None => Vec::from_iter((!node.is_null()).then_some(node)),
    }
}

/// The conjuncts that every branch of an OR has. Repeating them outside it shows join keys.
unsafe fn common_conjuncts(node: *mut Node) -> Vec<*mut Node> {
    let branches: Vec<_> =
        operands(node, BoolExprType::OR_EXPR).into_iter().flatten().map(|branch| conjuncts(branch)).collect();
    let is_common = |wanted: &*mut Node| {
        branches.iter().all(|branch| branch.iter().any(|own| pg_sys::equal(own.cast(), wanted.cast())))
    };
    branches.first().into_iter().flatten().copied().filter(is_common).collect()
}

/// Whether it has no subquery and does not read the clock.
pub unsafe fn is_plain(node: *mut Node) -> bool {
    !node::any(node, |node, _| node::tag(node) == NodeTag::T_SubLink) && !volatility::reads_clock(node)
}

/// Whether it reads a column or aggregate of its own query, or of one around that.
unsafe fn reads_rows(root: *mut Node) -> bool {
    node::any(root, |node, depth| match node::tag(node) {
        NodeTag::T_Var => (*node.cast::<pg_sys::Var>()).varlevelsup >= depth,
        NodeTag::T_Aggref => (*node.cast::<pg_sys::Aggref>()).agglevelsup >= depth,
        _ => false,
    })
}

/// Of a comparison with a value that is the same for all rows and can change: that operand.
unsafe fn moving_bound(node: *mut Node) -> Option<*mut Node> {
    let call = node::cast::<pg_sys::OpExpr>(node, NodeTag::T_OpExpr)?;
    let operands: [*mut Node; 2] = node::items(call.args).try_into().ok()?;
    let side = (0..2)
        .find(|side| !is_plain(operands[*side]) && !reads_rows(operands[*side]) && reads_rows(operands[1 - side]))?;
    Some(operands[side])
}

impl Lowering {
    /// The rows of `input` that satisfy `condition`.
    pub unsafe fn restrict(&mut self, mut input: NodeId, condition: *mut Node) -> Lowered<NodeId> {
        // HAVING may test a grouping key, whose parts are gone.
        if let Some(key) = self.computed.get(&condition).map(Expr::from) {
            // Before version 18, the server tests the parts all the same, even where a set lacks the key.
            let has_sets = !(*self.scope().query).groupingSets.is_null();
            return match has_sets && node::tag(condition) == NodeTag::T_BoolExpr && crate::pg::MAJOR_VERSION < 18 {
                true => no_rule("HAVING on a condition that is a key of grouping sets"),
                false => Ok(self.tree.filter(input, vec![key])),
            };
        }
        let (plain, rest): (Vec<_>, Vec<_>) =
            conjuncts(condition).into_iter().partition(|conjunct| is_plain(*conjunct));
        let implied: Vec<_> = plain.iter().flat_map(|conjunct| common_conjuncts(*conjunct)).collect();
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

    unsafe fn restrict_by(&mut self, mut input: NodeId, conjunct: *mut Node) -> Lowered<NodeId> {
        let negated = operands(conjunct, BoolExprType::NOT_EXPR).map(|operands| operands[0]);
        let tested = negated.unwrap_or(conjunct);
        let link = node::cast::<SubLink>(tested, NodeTag::T_SubLink).filter(|_| !self.computed.contains_key(&tested));
        if let Some(link) = link
            && matches!(
                link.subLinkType,
                SubLinkType::EXISTS_SUBLINK | SubLinkType::ANY_SUBLINK | SubLinkType::ALL_SUBLINK
            )
        {
            return self.restrict_by_sublink(input, link, negated.is_some());
        }
        if let Some(bound) = moving_bound(conjunct) {
            return self.compare_with_bound(Match::Semi, input, conjunct, bound);
        }
        let predicate = self.condition(conjunct, &mut input)?;
        Ok(self.tree.filter(input, vec![predicate]))
    }

    /// An expression over `input` that is true exactly when the condition is.
    pub unsafe fn condition(&mut self, condition: *mut Node, input: &mut NodeId) -> Lowered<Expr> {
        let bound = self.bind_condition(condition, input)?;
        Ok(self.expr(bound))
    }

    pub unsafe fn bind_condition(&mut self, condition: *mut Node, input: &mut NodeId) -> Lowered<*mut Node> {
        if self.computed.contains_key(&condition) || !volatility::reads_clock(condition) {
            return self.bind(condition, input);
        }
        if let Some(bound) = moving_bound(condition) {
            let mark = self.column_for(condition);
            *input =
                self.detached(|this| this.compare_with_bound(Match::Mark(mark.clone()), *input, condition, bound))?;
            return Ok(self.placeholder(&mark));
        }
        let Some(logic) = node::cast::<BoolExpr>(condition, NodeTag::T_BoolExpr) else {
            return self.bind(condition, input);
        };
        if logic.boolop == BoolExprType::NOT_EXPR {
            let pushed = pg_sys::negate_clause(node::items(logic.args)[0]);
            return if operands(pushed, BoolExprType::NOT_EXPR).is_some() {
                self.bind(condition, input)
            } else {
                self.bind_condition(pushed, input)
            };
        }
        self.bind_logic(logic, Self::bind_condition, input)
    }

    /// Joins `input` with the one row that holds the bound.
    unsafe fn compare_with_bound(
        &mut self,
        kind: Match,
        mut input: NodeId,
        comparison: *mut Node,
        bound: *mut Node,
    ) -> Lowered<NodeId> {
        // The bound is the same for all rows, whichever of them reach it.
        let (mut row, exits) = (self.tree.unit(), std::mem::take(&mut self.scope().exits));
        let has_subquery = node::any(bound, |node, _| node::tag(node) == NodeTag::T_SubLink);
        let value = if has_subquery {
            self.compute(bound, &mut row)?
        } else {
            let (value, sql) = (self.column_for(bound), format!("SELECT {}", self.print(bound).0));
            row = self.tree.add(Op::Opaque { sql, yields: vec![value.clone()], why: Afresh::Clock }, []);
            value
        };
        self.scope().exits = exits;
        self.computed.insert(bound, value);
        let test = self.lower(comparison, &mut input);
        self.computed.remove(&bound);
        Ok(self.tree.semi(kind, input, row, vec![test?]))
    }
}
