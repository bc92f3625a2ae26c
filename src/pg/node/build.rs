//! Makes new expressions out of others, which they share and leave unchanged.

use super::{Aggref, ArrayExpr, CaseExpr, DistinctExpr, Memory, Node, NullIfExpr, ScalarArrayOpExpr, ValueType};
use crate::pg::{Oid, raw_node};
use pgrx::pg_sys::{self, NodeTag};
use std::ptr::{from_mut, null_mut};

/// A test of a CASE, and its result.
pub type Branch<'a> = (Node<'a>, Node<'a>);

/// A `Var` that belongs to no query, and has `number` as its entry.
pub fn variable(memory: Memory<'_>, number: i32, ty: ValueType) -> Node<'_> {
    // SAFETY: it only allocates.
    unsafe { memory.make(|| pg_sys::makeVar(number, 1, ty.oid.into(), ty.modifier, ty.collation.into(), 0)) }
}

pub fn boolean(memory: Memory<'_>, value: bool) -> Node<'_> {
    // SAFETY: it only allocates.
    unsafe { memory.make(|| pg_sys::makeBoolConst(value, false)) }
}

pub fn null(memory: Memory<'_>, ty: ValueType) -> Node<'_> {
    // SAFETY: it looks the type up, and allocates.
    unsafe { memory.make(|| pg_sys::makeNullConst(ty.oid.into(), ty.modifier, ty.collation.into())) }
}

pub fn not(condition: Node<'_>) -> Node<'_> {
    // SAFETY: the operand is valid.
    unsafe { condition.memory.make(|| pg_sys::make_notclause(condition.raw())) }
}

/// Like `not`, but pushed down into the condition as far as it goes.
pub fn negation(condition: Node<'_>) -> Node<'_> {
    // SAFETY: the operand is valid.
    unsafe { condition.memory.make(|| pg_sys::negate_clause(condition.raw())) }
}

pub fn is_not_true(condition: Node<'_>) -> Node<'_> {
    // SAFETY: the node has its struct's tag, and a valid operand.
    unsafe {
        condition.memory.make(|| {
            let test = raw_node::make::<pg_sys::BooleanTest>(NodeTag::T_BooleanTest);
            (test.arg, test.booltesttype) = (condition.raw(), pg_sys::BoolTestType::IS_NOT_TRUE);
            from_mut(test)
        })
    }
}

/// Of the value itself, and never of the fields of a row.
pub fn is_null(value: Node<'_>) -> Node<'_> {
    negation(is_not_null(value))
}

/// AND, which of no conditions is true.
pub fn all_of<'a>(memory: Memory<'a>, conditions: &[Node<'a>]) -> Node<'a> {
    // SAFETY: the operands are valid.
    unsafe {
        memory.make(|| {
            pg_sys::make_ands_explicit(raw_node::list(
                conditions.iter().map(|condition| condition.raw::<pg_sys::Node>()),
            ))
        })
    }
}

/// OR, which of no conditions is false.
pub fn any_of<'a>(memory: Memory<'a>, conditions: &[Node<'a>]) -> Node<'a> {
    match conditions {
        [] => boolean(memory, false),
        [only] => *only,
        // SAFETY: the operands are valid.
        _ => unsafe {
            memory.make(|| {
                pg_sys::make_orclause(raw_node::list(
                    conditions.iter().map(|condition| condition.raw::<pg_sys::Node>()),
                ))
            })
        },
    }
}

pub fn integer(memory: Memory<'_>, value: i32) -> Node<'_> {
    // SAFETY: it only allocates, and the datum is of the type.
    unsafe { memory.make(|| pg_sys::makeConst(pg_sys::INT4OID, -1, pg_sys::InvalidOid, 4, value.into(), false, true)) }
}

/// A call of a function whose last argument is `anyelement`.
pub fn call<'a>(function: Oid, arguments: &[Node<'a>]) -> Node<'a> {
    let (last, others) = arguments.split_last().expect("it has an argument");
    let (mut types, mut count) = (null_mut(), 0);
    // SAFETY: a lookup in the catalog cache, which gives that many types. The operands are checked against them.
    unsafe {
        last.memory.make(|| {
            let result = pg_sys::get_func_signature(function.into(), &raw mut types, &raw mut count);
            let given = others.iter().map(|other| other.type_oid().into()).chain([pg_sys::ANYELEMENTOID]);
            assert!(given.eq(std::slice::from_raw_parts(types, count as usize).iter().copied()));
            let ty =
                if result == pg_sys::ANYELEMENTOID { last.value_type() } else { ValueType::plain(result.to_u32()) };
            pg_sys::makeFuncExpr(
                function.into(),
                ty.oid.into(),
                raw_node::list(arguments.iter().map(|argument| argument.raw::<pg_sys::Node>())),
                ty.collation.into(),
                last.collation().into(),
                pg_sys::CoercionForm::COERCE_EXPLICIT_CALL,
            )
        })
    }
}

/// The value converted as for an assignment, if it can be.
pub fn assigned(value: Node<'_>, ty: ValueType) -> Option<Node<'_>> {
    let (context, form) = (pg_sys::CoercionContext::COERCION_ASSIGNMENT, pg_sys::CoercionForm::COERCE_EXPLICIT_CAST);
    // SAFETY: the operand is valid, and the parser's state is optional. Only a copy is given collations.
    value.memory.enter(|| unsafe {
        let (raw, from) = (value.raw(), value.type_oid().into());
        let converted =
            pg_sys::coerce_to_target_type(null_mut(), raw, from, ty.oid.into(), ty.modifier, context, form, -1);
        if converted.is_null() || converted == raw {
            return value.memory.optional(converted);
        }
        let copy = raw_node::copy(converted);
        pg_sys::assign_expr_collations(null_mut(), copy);
        value.memory.optional(copy)
    })
}

pub fn is_not_null(value: Node<'_>) -> Node<'_> {
    // SAFETY: the node has its struct's tag, and a valid operand.
    unsafe {
        value.memory.make(|| {
            let test = raw_node::make::<pg_sys::NullTest>(NodeTag::T_NullTest);
            (test.arg, test.nulltesttype) = (value.raw(), pg_sys::NullTestType::IS_NOT_NULL);
            from_mut(test)
        })
    }
}

/// `CASE [subject] WHEN … ELSE otherwise END`, of the type that `like` has.
///
/// # Safety
/// Each result fits that type, and the subject fits the placeholders in the tests.
unsafe fn case_like<'a>(
    like: Node<'a>,
    subject: Option<Node<'a>>,
    branches: &[Branch<'a>],
    otherwise: Node<'a>,
) -> Node<'a> {
    // SAFETY: each node has its struct's tag and valid operands. See above for their types.
    unsafe {
        let when = |(test, result): &Branch<'a>| {
            let when = raw_node::make::<pg_sys::CaseWhen>(NodeTag::T_CaseWhen);
            (when.expr, when.result) = (test.raw(), result.raw());
            from_mut(when)
        };
        like.memory.make(|| {
            let case = raw_node::make::<pg_sys::CaseExpr>(NodeTag::T_CaseExpr);
            (case.casetype, case.casecollid) = (like.type_oid().into(), like.collation().into());
            (case.arg, case.args) = (Node::raw_or_null(subject), raw_node::list(branches.iter().map(when)));
            case.defresult = otherwise.raw();
            from_mut(case)
        })
    }
}

/// `CASE WHEN … ELSE otherwise END`, of the type of `otherwise`.
pub fn case<'a>(branches: &[Branch<'a>], otherwise: Node<'a>) -> Node<'a> {
    for (_, result) in branches {
        otherwise.check_replacement(*result);
    }
    // SAFETY: the results were checked, and there is no subject.
    unsafe { case_like(otherwise, None, branches, otherwise) }
}

/// The value as one of the type under its domains.
pub fn as_base_type(value: Node<'_>) -> Node<'_> {
    let (ValueType { oid, mut modifier, collation }, form) =
        (value.value_type(), pg_sys::CoercionForm::COERCE_EXPLICIT_CAST);
    // SAFETY: a domain's values are those of its base type, and the operand is not overwritten.
    unsafe {
        let base = pg_sys::getBaseTypeAndTypmod(oid.into(), &raw mut modifier);
        value.memory.make(|| pg_sys::applyRelabelType(value.raw(), base, modifier, collation.into(), form, -1, false))
    }
}

/// The value converted to a type as a branch of UNION would be. Fails if it cannot be.
pub fn coerced(value: Node<'_>, ty: Oid) -> Node<'_> {
    // SAFETY: the operand is valid, and the parser's state is optional.
    unsafe {
        value.memory.make(|| pg_sys::coerce_to_common_type(null_mut(), value.raw(), ty.into(), c"UNION".as_ptr()))
    }
}

impl<'a> CaseExpr<'a> {
    fn check_subject(self, new: Option<Node<'a>>) -> Option<Node<'a>> {
        self.subject().map(|old| old.check_replacement(new.expect("this CASE has a subject")))
    }

    /// A CASE of the same type, with these parts in the place of its own.
    pub fn with_parts(self, subject: Option<Node<'a>>, branches: &[Branch<'a>], otherwise: Node<'a>) -> Node<'a> {
        assert_eq!(self.branches().len(), branches.len(), "each branch is replaced by one");
        for (old, (_, result)) in self.branches().into_iter().zip(branches) {
            old.result().check_replacement(*result);
        }
        let (subject, otherwise) = (self.check_subject(subject), self.otherwise().check_replacement(otherwise));
        // SAFETY: the subject and the results fit the places of those that they replace.
        unsafe { case_like(self.node(), subject, branches, otherwise) }
    }

    /// One of its tests as a condition that can stand outside it, given its subject.
    pub fn condition(self, subject: Option<Node<'a>>, test: Node<'a>) -> Node<'a> {
        let Some(subject) = self.check_subject(subject) else { return test };
        let [yes, no] = [true, false].map(|value| boolean(test.memory, value));
        // SAFETY: both results are boolean, and the subject fits the place of the one that it replaces.
        unsafe { case_like(no, Some(subject), &[(test, yes)], no) }
    }
}

/// # Safety
/// The operator takes these operands, and gives a boolean.
unsafe fn test<'a>(operator: Oid, collation: pg_sys::Oid, [left, right]: [Node<'a>; 2]) -> Node<'a> {
    // SAFETY: see above. The operands are valid, and of the same memory.
    unsafe {
        left.memory.make(|| {
            pg_sys::make_opclause(
                operator.into(),
                pg_sys::BOOLOID,
                false,
                left.raw(),
                right.raw(),
                pg_sys::InvalidOid,
                collation,
            )
        })
    }
}

impl<'a> DistinctExpr<'a> {
    /// The equality by which it compares values that are not NULL.
    pub fn equality(self) -> Node<'a> {
        let operands = self.operands();
        // SAFETY: the node is valid, and these are its own operator and operands.
        unsafe { test(self.operator(), (*self.raw()).inputcollid, [operands[0], operands[1]]) }
    }
}

impl<'a> NullIfExpr<'a> {
    pub fn equality(self) -> Node<'a> {
        let operands = self.operands();
        // SAFETY: the node is valid, and these are its own operator and operands.
        unsafe { test(self.operator(), (*self.raw()).inputcollid, [operands[0], operands[1]]) }
    }
}

impl<'a> ScalarArrayOpExpr<'a> {
    /// For ANY of a list, as IN gives: the test of each element.
    pub fn alternatives(self) -> Option<Vec<Node<'a>>> {
        let [value, list] = self.operands()[..] else { return None };
        let list = list.cast::<ArrayExpr>().filter(|list| self.is_any() && !list.is_nested())?;
        // SAFETY: the node is valid, and its operator takes the value and an element.
        let test = |element| unsafe { test(self.operator(), (*self.raw()).inputcollid, [value, element]) };
        Some(list.elements().into_iter().map(test).collect())
    }
}

/// A key for the ORDER BY of an aggregate.
pub struct OrderKey<'a> {
    pub value: Node<'a>,
    pub operator: Oid,
    pub nulls_first: bool,
}

impl<'a> Aggref<'a> {
    /// A copy of the call and all below it, after `change`.
    ///
    /// # Safety
    /// `change` leaves the copy valid, and puts into it only new nodes or those of its memory.
    unsafe fn changed(self, change: impl FnOnce(&mut pg_sys::Aggref)) -> Self {
        // SAFETY: see above. Nothing else points to the copy yet.
        unsafe {
            self.node().memory.make(|| {
                let copy = raw_node::copy(self.raw());
                change(&mut *copy);
                copy
            })
        }
    }

    /// A copy of the call and all below it, with this FILTER.
    pub fn with_filter(self, filter: Option<Node<'a>>) -> Self {
        // SAFETY: the filter is optional, and of the same memory.
        unsafe { self.changed(|call| call.aggfilter = Node::raw_or_null(filter)) }
    }

    /// A copy of the call and all below it, without the FORMAT clauses of SQL/JSON on its arguments.
    pub fn without_json_formats(self) -> Self {
        // SAFETY: nothing is changed yet.
        let copy = unsafe { self.changed(|_| {}) };
        for argument in copy.arguments() {
            // SAFETY: the entry is the copy's own, and its value stays of the same type.
            unsafe { (*argument.raw()).expr = argument.value().without_json_format().raw() };
        }
        copy
    }

    /// A copy of the call, which has no ORDER BY or DISTINCT, with this ORDER BY.
    pub fn with_order(self, keys: &[OrderKey<'a>]) -> Self {
        assert!(!self.has_order() && !self.is_distinct(), "the call's arguments have no references yet");
        // SAFETY: each new clause refers to a new argument, and the lists are the copy's own.
        unsafe {
            self.changed(|call| {
                for (reference, key) in (1..).zip(keys) {
                    let position = raw_node::items::<pg_sys::Node>(call.args).len() as i16 + 1;
                    let argument = pg_sys::makeTargetEntry(key.value.raw(), position, null_mut(), true);
                    let clause = raw_node::make::<pg_sys::SortGroupClause>(NodeTag::T_SortGroupClause);
                    ((*argument).ressortgroupref, clause.tleSortGroupRef) = (reference, reference);
                    (clause.sortop, clause.nulls_first) = (key.operator.into(), key.nulls_first);
                    call.args = pg_sys::lappend(call.args, argument.cast());
                    call.aggorder = pg_sys::lappend(call.aggorder, from_mut(clause).cast());
                }
            })
        }
    }
}
