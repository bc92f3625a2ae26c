//! SQL/JSON's aggregates, such as JSON_ARRAYAGG, are ordinary ones in a wrapper that the deparser
//! can print only whole. This takes the wrapper off, as the executor does.

use crate::pg::node::{Kind, Node};
use std::convert::Infallible;

/// The call in a wrapper, converted to the wrapper's type. `None` for any other node.
pub fn unwrapped(node: Node<'_>) -> Option<Node<'_>> {
    let (call, conversion) = node.json_aggregate()?;
    Some(conversion.map_or(call, |conversion| filled(conversion, call)))
}

/// A conversion with `value` in the place of its placeholder.
fn filled<'a>(conversion: Node<'a>, value: Node<'a>) -> Node<'a> {
    if matches!(conversion.kind(), Kind::CaseTestExpr) {
        return value;
    }
    let Ok(filled) = conversion.map_children(&mut |child| Ok::<_, Infallible>(filled(child, value)));
    filled
}
