//! The stream tables that a stream table reads, which must not lead back to it.

use super::compile::Compiled;
use crate::catalog::Definition;
use crate::error::{Error, SqlState};
use crate::names::joined;
use crate::pg::{self, lock::Lock};

/// `ids` and all the stream tables that they read, each after those that it reads.
pub fn with_upstream(ids: impl IntoIterator<Item = i64>, lock: Lock, follow: impl Fn(i64) -> bool) -> Vec<i64> {
    let mut order = Vec::new();
    ids.into_iter().for_each(|id| visit(id, lock, &follow, &mut Vec::new(), &mut order));
    order
}

/// Refuses a query that would have the stream table `id` read itself.
pub fn check_no_cycle(id: i64, query: &Compiled) {
    let mut order = Vec::new();
    query
        .upstream
        .iter()
        .for_each(|upstream| visit(*upstream, Lock::AccessShare, &|_| true, &mut vec![id], &mut order));
}

fn visit(id: i64, lock: Lock, follow: &dyn Fn(i64) -> bool, path: &mut Vec<i64>, order: &mut Vec<i64>) {
    if let Some(start) = path.iter().position(|visited| *visited == id) {
        let names = path[start..].iter().chain([&id]).map(|id| Definition::get(*id).name());
        let error = Error::new(
            SqlState::INVALID_DEFINITION,
            format!("stream tables cannot form a cycle: {}", joined(names, " reads ")),
        );
        error.hint("Use a recursive CTE within one stream table.").raise();
    }
    if !order.contains(&id) {
        pg::check_stack_depth();
        path.push(id);
        Compiled::get(id, lock)
            .upstream
            .iter()
            .filter(|upstream| follow(**upstream))
            .for_each(|upstream| visit(*upstream, lock, follow, path, order));
        order.extend(path.pop());
    }
}
