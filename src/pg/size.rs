//! The limits on the size of a query.

use super::raw_node;
use crate::error::{Error, SqlState};
use pgrx::pg_sys::{Node, NodeTag};

/// Of tables, subqueries and joins, with views expanded.
const MAX_RANGE_ENTRIES: usize = 1000;
/// Of expressions and queries within one another.
const MAX_DEPTH: usize = 1000;

/// Fails if a query is past the limits.
pub fn check_limits(range_entries: usize, depth: usize) {
    let detail = if range_entries > MAX_RANGE_ENTRIES {
        format!("It has more than {MAX_RANGE_ENTRIES} tables, subqueries and joins.")
    } else if depth > MAX_DEPTH {
        format!("It is nested more than {MAX_DEPTH} levels deep.")
    } else {
        return;
    };
    let error = Error::new(SqlState::TOO_COMPLEX, "the query of the stream table is too complex");
    error.detail(detail).hint("Split it into several stream tables that read one another.").raise()
}

/// Refuses a parsed statement that is past the limits even as written, since analysing it can take
/// time and memory that grow with the square of its size.
///
/// # Safety
/// The statement is valid.
pub(super) unsafe fn check_size(statement: *mut Node) {
    let (mut waiting, mut range_entries) = (vec![(statement, 0)], 0);
    while let Some((node, depth)) = waiting.pop() {
        // SAFETY: it is a node of the statement.
        let tag = unsafe { raw_node::tag(node) };
        range_entries +=
            usize::from(matches!(tag, NodeTag::T_RangeVar | NodeTag::T_RangeSubselect | NodeTag::T_JoinExpr));
        check_limits(range_entries, depth);
        let depth = depth + usize::from(tag != NodeTag::T_List);
        // SAFETY: as above.
        waiting.extend(unsafe { raw_node::raw_children(node) }.into_iter().map(|child| (child, depth)));
    }
}
