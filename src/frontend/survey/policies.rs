//! Whether the row-level policies of a table depend on the session that evaluates them.

use crate::frontend::volatility::{self, Dependence};
use crate::pg::node::{Memory, Node, SQLValueFunction};
use crate::pg::{Oid, lookup};

/// The name of a policy that limits what `role` reads of the table, and that can ask the session.
pub fn of_session(memory: Memory, table: Oid, role: Oid) -> Option<String> {
    let mut policies = memory.read_policies(table, role).into_iter();
    policies.find(|(_, condition)| condition.any(|node, _| asks_session(node))).map(|(name, _)| name)
}

/// A function of a user's that is not immutable may well read a setting.
fn asks_session(node: Node) -> bool {
    node.cast().is_some_and(SQLValueFunction::is_session_user)
        || node.functions().into_iter().any(|function| match lookup::is_builtin(function) {
            true => ["current_setting", "session_user"].contains(&&*lookup::function_name(function)),
            false => volatility::of(function) != Dependence::Nothing,
        })
}
