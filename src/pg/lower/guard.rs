//! Keeps a subquery from failing on rows that never reach it.
//!
//! CASE, COALESCE, FILTER, AND and OR leave a part of an expression unevaluated for some rows, but a
//! subquery in that part becomes a join of all rows. So within it, a value that goes to a function
//! which might fail is NULL for the rows that have left by then.

use super::{Lowered, Lowering};
use crate::dvm::tree::NodeId;
use crate::pg::{is_builtin, node, text, volatility};
use pgrx::pg_sys::{self, BoolExprType, CaseExpr, CaseWhen, Node, NodeTag};

pub type Bind = unsafe fn(&mut Lowering, *mut Node, &mut NodeId) -> Lowered<*mut Node>;

pub unsafe fn is_not_true(condition: *mut Node) -> *mut Node {
    let test = node::make::<pg_sys::BooleanTest>(NodeTag::T_BooleanTest);
    (test.arg, test.booltesttype) = (condition.cast(), pg_sys::BoolTestType::IS_NOT_TRUE);
    std::ptr::from_mut(test).cast()
}

unsafe fn is_not_null(value: *mut Node) -> *mut Node {
    let test = node::make::<pg_sys::NullTest>(NodeTag::T_NullTest);
    (test.arg, test.nulltesttype) = (value.cast(), pg_sys::NullTestType::IS_NOT_NULL);
    std::ptr::from_mut(test).cast()
}

unsafe fn when(condition: *mut Node, result: *mut Node) -> *mut CaseWhen {
    let when = node::make::<CaseWhen>(NodeTag::T_CaseWhen);
    (when.expr, when.result) = (condition.cast(), result.cast());
    when
}

/// `CASE [subject] whens ELSE otherwise END`.
unsafe fn case(subject: *mut Node, whens: impl IntoIterator<Item = *mut CaseWhen>, otherwise: *mut Node) -> *mut Node {
    let case = node::make::<CaseExpr>(NodeTag::T_CaseExpr);
    (case.casetype, case.casecollid) = (pg_sys::exprType(otherwise), pg_sys::exprCollation(otherwise));
    (case.arg, case.args, case.defresult) = (subject.cast(), node::list(whens), otherwise.cast());
    std::ptr::from_mut(case).cast()
}

/// The value, or NULL if one of the conditions holds. They are tested in order.
pub unsafe fn unless(exits: &[*mut Node], value: *mut Node) -> *mut Node {
    let null = pg_sys::makeNullConst(pg_sys::exprType(value), pg_sys::exprTypmod(value), pg_sys::exprCollation(value));
    case(std::ptr::null_mut(), exits.iter().map(|exit| when(*exit, null.cast())), value)
}

/// Whether `unless` can take the value. The NULL of a domain could break its constraints.
pub unsafe fn may_be_null(value: *mut Node) -> bool {
    !matches!(pg_sys::get_typtype(pg_sys::exprType(value)) as u8, pg_sys::TYPTYPE_DOMAIN | pg_sys::TYPTYPE_PSEUDO)
}

/// Whether the node itself might raise an error. A comparison does not, and so its operands stay
/// columns that an index can serve.
pub unsafe fn may_fail(node: *mut Node) -> bool {
    let compares = |call: &mut pg_sys::OpExpr| {
        is_builtin(call.opno)
            && ["=", "<>", "<", "<=", ">", ">="].contains(&&*text::string(pg_sys::get_opname(call.opno)))
    };
    match node::tag(node) {
        NodeTag::T_OpExpr if node::cast(node, NodeTag::T_OpExpr).is_some_and(compares) => false,
        NodeTag::T_CoerceToDomain | NodeTag::T_ArrayCoerceExpr | NodeTag::T_CoerceViaIO => true,
        NodeTag::T_RowCompareExpr | NodeTag::T_Aggref => false,
        _ => volatility::functions(node).into_iter().any(|function| !pg_sys::get_func_leakproof(function)),
    }
}

impl Lowering {
    /// Runs `work`, which binds what only the rows that fail the bound condition `exit` reach.
    pub unsafe fn past<T>(&mut self, exit: *mut Node, work: impl FnOnce(&mut Self) -> T) -> T {
        self.scope().exits.push(exit);
        let result = work(self);
        self.scope().exits.pop();
        result
    }

    /// Runs `work`, which makes an operator of a part of the expression that is being bound.
    pub unsafe fn detached<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let may_fail = std::mem::take(&mut self.may_fail);
        let before = std::mem::replace(&mut self.scope().is_detached, true);
        let result = work(self);
        (self.may_fail, self.scope().is_detached) = (may_fail, before);
        result
    }

    /// A bound value of the query that is so many levels up, as the current place may use it.
    pub unsafe fn masked(&mut self, value: *mut Node, levels: u32) -> *mut Node {
        let scope = &self.scopes[self.scopes.len() - 1 - levels as usize];
        match self.may_fail && scope.is_detached && !scope.exits.is_empty() && may_be_null(value) {
            true => unless(&scope.exits, value),
            false => value,
        }
    }

    pub unsafe fn bind_case(&mut self, given: &CaseExpr, input: &mut NodeId) -> Lowered<*mut Node> {
        let (bound, outside) = (node::make::<CaseExpr>(NodeTag::T_CaseExpr), self.scope().exits.len());
        let (subject, mut whens) = (self.bind(given.arg.cast(), input)?, Vec::new());
        for own in node::each::<CaseWhen>(given.args) {
            let bind: Bind = if subject.is_null() { Self::bind_condition } else { Self::bind };
            let test = bind(self, own.expr.cast(), input)?;
            let [yes, no] = [true, false].map(|value| pg_sys::makeBoolConst(value, false));
            let is_taken = if subject.is_null() { test } else { case(subject, [when(test, yes)], no) };
            whens.push(when(test, self.past(is_not_true(is_taken), |this| this.bind(own.result.cast(), input))?));
            self.scope().exits.push(is_taken);
        }
        let defresult = self.bind(given.defresult.cast(), input)?.cast();
        *bound = CaseExpr { arg: subject.cast(), args: node::list(whens), defresult, ..*given };
        self.scope().exits.truncate(outside);
        Ok(std::ptr::from_mut(bound).cast())
    }

    pub unsafe fn bind_coalesce(&mut self, given: &pg_sys::CoalesceExpr, input: &mut NodeId) -> Lowered<*mut Node> {
        let bound = node::make::<pg_sys::CoalesceExpr>(NodeTag::T_CoalesceExpr);
        *bound =
            pg_sys::CoalesceExpr { args: self.bind_in_turn(given.args, is_not_null, Self::bind, input)?, ..*given };
        Ok(std::ptr::from_mut(bound).cast())
    }

    pub unsafe fn bind_logic(
        &mut self,
        logic: &pg_sys::BoolExpr,
        bind: Bind,
        input: &mut NodeId,
    ) -> Lowered<*mut Node> {
        let exit: unsafe fn(*mut Node) -> *mut Node = match logic.boolop {
            BoolExprType::AND_EXPR => |part| pg_sys::make_notclause(part.cast()).cast(),
            _ => |part| part,
        };
        Ok(pg_sys::makeBoolExpr(logic.boolop, self.bind_in_turn(logic.args, exit, bind, input)?, -1).cast())
    }

    /// `exit` gives the condition under which a part is the last to be evaluated.
    unsafe fn bind_in_turn(
        &mut self,
        parts: *mut pg_sys::List,
        exit: unsafe fn(*mut Node) -> *mut Node,
        bind: Bind,
        input: &mut NodeId,
    ) -> Lowered<*mut pg_sys::List> {
        let (outside, mut bound) = (self.scope().exits.len(), Vec::new());
        for part in node::items::<Node>(parts) {
            let part = bind(self, part, input)?;
            self.scope().exits.push(exit(part));
            bound.push(part);
        }
        self.scope().exits.truncate(outside);
        Ok(node::list(bound))
    }
}
