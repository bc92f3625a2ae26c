//! Whether the row-level policies of a table depend on the session that evaluates them.

use crate::pg::volatility::{self, Dependence};
use crate::pg::{Oid, is_builtin, node, spi, text};
use pgrx::pg_sys::{self, Node, NodeTag, SQLValueFunctionOp};

/// The name of a policy that limits what `role` reads of the table, and that can ask the session.
pub fn of_session(table: Oid, role: Oid) -> Option<String> {
    let policies = spi::select(&format!(
        "SELECT polname::text, polqual::text FROM pg_policy WHERE polrelid = {table} AND polcmd IN ('r', '*')
         AND EXISTS (SELECT FROM unnest(polroles) r WHERE CASE r WHEN 0 THEN true ELSE pg_has_role({role}::oid, r, 'USAGE') END)"
    ));
    // SAFETY: the text is a node as the server wrote it.
    let reads_session = |condition: String| unsafe {
        node::any(pg_sys::stringToNode(text::allocate(&condition)).cast(), |node, _| asks(node))
    };
    policies.iter().find(|row| text::of(&row[1]).is_some_and(reads_session)).and_then(|row| text::of(&row[0]))
}

/// A function of a user's that is not immutable may well read a setting.
unsafe fn asks(node: *mut Node) -> bool {
    let keyword = node::cast::<pg_sys::SQLValueFunction>(node, NodeTag::T_SQLValueFunction);
    keyword.is_some_and(|keyword| keyword.op == SQLValueFunctionOp::SVFOP_SESSION_USER)
        || volatility::functions(node).into_iter().any(|function| match is_builtin(function) {
            true => ["current_setting", "session_user"].contains(&&*volatility::name(function)),
            false => volatility::of(function) != Dependence::Nothing,
        })
}
