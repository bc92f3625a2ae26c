//! Restates the parts of an expression that would not do as the server prints them.
//!
//! NULLIF, IS DISTINCT FROM and `CASE x WHEN` are printed with no operator, so a user's equality would be
//! mistaken for a built-in one. And text that becomes a time is first checked for words such as `now`.

use super::Lowering;
use crate::frontend::volatility;
use crate::pg::node::{CaseExpr, Kind, Node, OpExpr, build};
use crate::pg::{self, lookup, oids};
use std::convert::Infallible;

/// Whether the node itself has such an equality.
pub fn hides_operator(node: Node) -> bool {
    match node.kind() {
        Kind::NullIfExpr(_) | Kind::DistinctExpr(_) => volatility::calls_user_function(node),
        Kind::CaseExpr(case) if case.subject().is_some() => {
            case.branches().iter().any(|when| volatility::calls_user_function(when.test()))
        }
        _ => false,
    }
}

fn with_children<'a>(node: Node<'a>, mut replace: impl FnMut(Node<'a>) -> Node<'a>) -> Node<'a> {
    let Ok(copy) = node.map_children(&mut |child| Ok::<_, Infallible>(replace(child)));
    copy
}

/// A conversion with `value` in the place of its placeholder.
pub fn filled<'a>(conversion: Node<'a>, value: Node<'a>) -> Node<'a> {
    if matches!(conversion.kind(), Kind::CaseTestExpr) {
        value
    } else {
        with_children(conversion, |child| filled(child, value))
    }
}

/// The same CASE, with its subject in each test.
fn searched<'a>(case: CaseExpr<'a>, subject: Node<'a>) -> Node<'a> {
    let test = |test: Node<'a>| {
        let own = test.cast::<OpExpr>().map(|call| call.operands()[0]);
        with_children(
            test,
            |operand| if own.is_none_or(|own| own == operand) { filled(operand, subject) } else { operand },
        )
    };
    let branches = Vec::from_iter(case.branches().into_iter().map(|when| (test(when.test()), when.result())));
    build::case(&branches, case.otherwise())
}

fn with_operator_shown(node: Node<'_>) -> Node<'_> {
    match node.kind() {
        // The NULL of a domain could break its constraints.
        Kind::NullIfExpr(test) => {
            let value = build::as_base_type(test.operands()[0]);
            let rest = build::case(&[(test.equality(), build::null(node.memory(), value.value_type()))], value);
            build::assigned(rest, node.value_type()).expect("a value fits its own type")
        }
        Kind::DistinctExpr(test) => {
            let [a, b] = [0, 1].map(|side| test.operands()[side]);
            let branches = [(build::is_null(a), build::is_not_null(b)), (build::is_null(b), build::is_not_null(a))];
            build::case(&branches, build::not(test.equality()))
        }
        Kind::CaseExpr(case) if let Some(subject) = case.subject() => searched(case, subject),
        _ => node,
    }
}

impl Lowering<'_> {
    pub fn printable<'n>(&self, bound: Node<'n>) -> Node<'n> {
        pg::check_stack_depth();
        let is_checked = |node| self.parses_times && volatility::parses_time(node);
        if !bound.any(|node, _| hides_operator(node) || is_checked(node)) {
            return bound;
        }
        let checked = |text: Node<'n>| match is_checked(bound) {
            true if oids::READABLE.contains(&lookup::base_type(text.type_oid())) => {
                build::call(self.helpers().steady, &[text])
            }
            _ => text,
        };
        let copy = with_children(bound, |child| checked(self.printable(child)));
        if hides_operator(copy) { with_operator_shown(copy) } else { copy }
    }
}
