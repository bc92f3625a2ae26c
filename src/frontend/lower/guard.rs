//! Keeps a subquery from failing on rows that never reach it.
//!
//! CASE, COALESCE, FILTER, AND and OR leave a part of an expression unevaluated for some rows, but a
//! subquery in that part becomes a join of all rows. So within it, a value that goes to a function
//! which might fail is NULL for the rows that have left by then.

use super::{Lowered, Lowering};
use crate::dvm::logical::tree::NodeId;
use crate::pg::node::{BoolExpr, CaseExpr, Kind, Logic, Node, build};
use crate::pg::{Oid, lookup};

/// A way to bind an expression: as a value, or as a condition.
pub type Bind<'a> = fn(&mut Lowering<'a>, Node<'a>, &mut NodeId) -> Lowered<Node<'a>>;

/// The value, or NULL if one of the conditions holds. They are tested in order.
pub fn unless<'a>(exits: &[Node<'a>], value: Node<'a>) -> Node<'a> {
    let null = build::null(value.memory(), value.value_type());
    build::case(&Vec::from_iter(exits.iter().map(|exit| (*exit, null))), value)
}

/// Whether `unless` can take the value. The NULL of a domain could break its constraints.
pub fn may_be_null(value: Node) -> bool {
    !lookup::is_domain_or_pseudo_type(value.type_oid())
}

pub fn is_comparison(operator: Oid) -> bool {
    lookup::is_builtin(operator) && ["=", "<>", "<", "<=", ">", ">="].contains(&&*lookup::operator_name(operator))
}

/// Whether the node itself might raise an error. A comparison does not, and so its operands stay
/// columns that an index can serve.
pub fn may_fail(node: Node) -> bool {
    match node.kind() {
        Kind::OpExpr(call) if is_comparison(call.operator()) => false,
        Kind::CoerceToDomain | Kind::ArrayCoerceExpr | Kind::CoerceViaIO(_) => true,
        Kind::RowCompareExpr(_) | Kind::Aggref(_) => false,
        _ => !node.functions().into_iter().all(lookup::is_leakproof),
    }
}

impl<'a> Lowering<'a> {
    /// Runs `work`, which binds what only the rows that fail the bound condition `exit` reach.
    pub fn past<T>(&mut self, exit: Node<'a>, work: impl FnOnce(&mut Self) -> T) -> T {
        self.scope().exits.push(exit);
        let result = work(self);
        self.scope().exits.pop();
        result
    }

    /// Runs `work`, which makes an operator of a part of the expression that is being bound.
    pub fn detached<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let may_fail = std::mem::take(&mut self.may_fail);
        let before = std::mem::replace(&mut self.scope().is_detached, true);
        let result = work(self);
        (self.may_fail, self.scope().is_detached) = (may_fail, before);
        result
    }

    /// A bound value of the query that is so many levels up, as the current place may use it.
    pub fn masked(&self, value: Node<'a>, levels: u32) -> Node<'a> {
        let scope = &self.scopes[self.scopes.len() - 1 - levels as usize];
        match self.may_fail && scope.is_detached && !scope.exits.is_empty() && may_be_null(value) {
            true => unless(&scope.exits, value),
            false => value,
        }
    }

    pub fn bind_case(&mut self, case: CaseExpr<'a>, input: &mut NodeId) -> Lowered<Node<'a>> {
        let outside = self.scope().exits.len();
        let (subject, mut branches) = (self.bind_optional(case.subject(), input)?, Vec::new());
        let bind_test: Bind<'a> = if subject.is_none() { Self::bind_condition } else { Self::bind };
        for when in case.branches() {
            let test = bind_test(self, when.test(), input)?;
            let is_taken = case.condition(subject, test);
            branches.push((test, self.past(build::is_not_true(is_taken), |this| this.bind(when.result(), input))?));
            self.scope().exits.push(is_taken);
        }
        let otherwise = self.bind(case.otherwise(), input)?;
        self.scope().exits.truncate(outside);
        Ok(case.with_parts(subject, &branches, otherwise))
    }

    pub fn bind_coalesce(&mut self, coalesce: Node<'a>, input: &mut NodeId) -> Lowered<Node<'a>> {
        self.bind_in_turn(coalesce, build::is_not_null, Self::bind, input)
    }

    pub fn bind_logic(&mut self, logic: BoolExpr<'a>, bind: Bind<'a>, input: &mut NodeId) -> Lowered<Node<'a>> {
        let exit = |operand| if logic.operator() == Logic::And { build::not(operand) } else { operand };
        self.bind_in_turn(logic.node(), exit, bind, input)
    }

    /// Binds the operands of a node. `exit` gives the condition under which one is the last to be
    /// evaluated.
    fn bind_in_turn(
        &mut self,
        node: Node<'a>,
        exit: impl Fn(Node<'a>) -> Node<'a>,
        bind: Bind<'a>,
        input: &mut NodeId,
    ) -> Lowered<Node<'a>> {
        let outside = self.scope().exits.len();
        let bound = node.map_children(&mut |operand| {
            let operand = bind(self, operand, input)?;
            self.scope().exits.push(exit(operand));
            Ok(operand)
        })?;
        self.scope().exits.truncate(outside);
        Ok(bound)
    }
}
