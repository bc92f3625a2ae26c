//! SQL/JSON's aggregates, such as JSON_ARRAYAGG, are ordinary ones in a wrapper that the deparser
//! can print only whole. This takes the wrapper off, as the executor does.

use super::printable::filled;
use crate::pg::node::Node;

/// The call in a wrapper, converted to the wrapper's type. `None` for any other node.
pub fn unwrapped(node: Node<'_>) -> Option<Node<'_>> {
    let (call, conversion) = node.json_aggregate()?;
    Some(conversion.map_or(call, |conversion| filled(conversion, call)))
}
