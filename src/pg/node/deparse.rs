//! Prints nodes, with the server's deparser.

use super::{CommonTableExpr, Node, Query, SQLValueFunction, Var};
use crate::pg::{raw_node, text};
use pgrx::pg_sys::{self, NodeTag};
use std::ptr::{from_mut, null_mut};

impl Node<'_> {
    /// An expression as SQL. Its `Var`s are told apart by their entries alone, and `name` is asked
    /// once for the name of each, in the order in which they first appear.
    pub fn sql(self, mut name: impl FnMut(i32) -> String) -> String {
        // SAFETY: the node is valid.
        let copy: Self = unsafe { self.memory.make(|| raw_node::copy(self.raw::<pg_sys::Node>())) };
        let mut entries = Vec::new();
        copy.walk(|node, _| {
            if let Some(var) = node.cast::<Var>() {
                let position = entries.iter().position(|entry| *entry == var.entry()).unwrap_or_else(|| {
                    entries.push(var.entry());
                    entries.len() - 1
                });
                let (raw, attribute) = (var.raw(), position as i16 + 1);
                // SAFETY: the `Var` is valid, and is the copy's own.
                unsafe {
                    ((*raw).varno, (*raw).varattno, (*raw).varnosyn, (*raw).varattnosyn) = (1, attribute, 1, attribute)
                };
            }
            true
        });
        let names: Vec<_> = entries.into_iter().map(&mut name).collect();
        // SAFETY: the deparser takes the names from a plan of one table, which has a column for each `Var`.
        unsafe {
            let names = raw_node::list(names.iter().map(|name| pg_sys::makeString(text::allocate(name))));
            let entry = raw_node::make::<pg_sys::RangeTblEntry>(NodeTag::T_RangeTblEntry);
            (entry.rtekind, entry.eref) = (pg_sys::RTEKind::RTE_VALUES, pg_sys::makeAlias(c"t".as_ptr(), names));
            let plan = raw_node::make::<pg_sys::PlannedStmt>(NodeTag::T_PlannedStmt);
            plan.rtable = raw_node::list([from_mut(entry)]);
            let context = pg_sys::deparse_context_for_plan_tree(plan, raw_node::list([text::allocate("t")]));
            text::string(pg_sys::deparse_expression(copy.raw(), context, false, true))
        }
    }

    /// The node as the catalogs would store it, with OIDs in the place of names.
    pub fn serialized(self) -> Vec<u8> {
        // SAFETY: the node is valid, and the result is NUL-terminated.
        unsafe { std::ffi::CStr::from_ptr(pg_sys::nodeToString(self.raw())) }.to_bytes().to_vec()
    }
}

impl SQLValueFunction<'_> {
    /// Such as `CURRENT_DATE`.
    pub fn sql(self) -> String {
        // SAFETY: the node is valid, and needs no context.
        unsafe { text::string(pg_sys::deparse_expression(self.raw().cast(), null_mut(), false, false)) }
    }
}

impl<'a> Query<'a> {
    /// `WITH … SELECT`, of some of this query's CTEs and with no targets.
    pub fn with_only(self, ctes: &[CommonTableExpr<'a>]) -> Self {
        // SAFETY: the node has its struct's tag, and all that a SELECT must have.
        unsafe {
            self.node().memory.make(|| {
                let query = raw_node::make::<pg_sys::Query>(NodeTag::T_Query);
                (query.commandType, query.hasRecursive) = (pg_sys::CmdType::CMD_SELECT, self.has_recursive());
                query.jointree = pg_sys::makeFromExpr(null_mut(), null_mut());
                query.cteList = raw_node::list(ctes.iter().map(|cte| cte.raw()));
                from_mut(query)
            })
        }
    }

    pub fn sql(self) -> String {
        // SAFETY: the query is valid, and what the deparser puts into it is made in its memory.
        self.node().memory.enter(|| unsafe { text::string(pg_sys::pg_get_querydef(self.raw(), false)) })
    }
}
