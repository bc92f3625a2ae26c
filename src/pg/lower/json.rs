//! SQL/JSON's aggregates, such as JSON_ARRAYAGG, are ordinary ones in a wrapper that the deparser
//! can print only whole. These take the wrapper off, as the executor does.

use crate::pg::node;
use pgrx::pg_sys::{self, Node, NodeTag};
use std::convert::Infallible;

/// The call in a wrapper, converted to the wrapper's type. `None` for any other node.
pub unsafe fn unwrapped(node: *mut Node) -> Option<*mut Node> {
    let wrapper = node::cast::<pg_sys::JsonConstructorExpr>(node, NodeTag::T_JsonConstructorExpr)?;
    let call: *mut Node = Some(wrapper.func.cast()).filter(|call: &*mut Node| !call.is_null())?;
    Some(if wrapper.coercion.is_null() { call } else { filled(wrapper.coercion.cast(), call) })
}

/// A conversion with `value` in the place of its placeholder.
unsafe fn filled(conversion: *mut Node, value: *mut Node) -> *mut Node {
    if node::tag(conversion) == NodeTag::T_CaseTestExpr {
        return value;
    }
    let fill = |child: *mut Node| Ok::<_, Infallible>(if child.is_null() { child } else { filled(child, value) });
    let Ok(filled) = node::map_children(conversion, fill);
    filled
}

/// An argument of such a call, without its FORMAT clause.
pub unsafe fn argument(node: *mut Node) -> *mut Node {
    node::cast::<pg_sys::JsonValueExpr>(node, NodeTag::T_JsonValueExpr).map_or(node, |own| own.formatted_expr.cast())
}
