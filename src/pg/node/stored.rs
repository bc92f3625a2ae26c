//! Copies out the queries and expressions that the system catalogs hold.

use super::handle::Field;
use super::{Kind, Memory, NamedArgExpr, Node, Query, Var};
use crate::batch::Row;
use crate::pg::{Oid, Relation, raw_node, spi, text};
use pgrx::pg_sys;

/// A policy that limits what a role reads of a table.
pub struct Policy<'a> {
    pub name: String,
    /// The table is its first entry.
    pub condition: Node<'a>,
    pub is_permissive: bool,
}

impl<'a> Memory<'a> {
    /// One SELECT, as `query::analyse` takes it.
    pub fn analyse(self, sql: &str) -> Query<'a> {
        // SAFETY: the query is valid, and is copied.
        crate::pg::query::analyse(sql, |query| unsafe { self.make(|| raw_node::copy(std::ptr::from_mut(query.0))) })
    }

    pub fn view_query(self, view: &Relation) -> Query<'a> {
        assert!(view.class().relkind as u8 == pg_sys::RELKIND_VIEW, "only a view has a query");
        // SAFETY: the view is open, and its query is copied.
        unsafe { self.make(|| raw_node::copy(pg_sys::get_view_query(view.raw))) }
    }

    /// The expression of a generated column, as a query would read it that has the table at `entry`.
    pub fn generation_expression(self, table: &Relation, attribute: i16, entry: i32) -> Node<'a> {
        assert!(table.attributes().iter().any(|column| column.number == attribute), "the table has the column");
        // SAFETY: the table is open and has the column, and the expression is read anew.
        let expression: Node = unsafe { self.make(|| pg_sys::build_column_default(table.raw, attribute.into())) };
        expression.walk(|node, _| {
            if let Some(var) = node.cast::<Var>() {
                // SAFETY: the `Var` is valid, and is the new expression's own.
                unsafe { (*var.raw()).varno = entry };
            }
            true
        });
        expression
    }

    pub fn read_policies(self, table: Oid, role: Oid) -> Vec<Policy<'a>> {
        let rows = spi::select(&format!(
            "SELECT polname::text, polqual::text, polpermissive FROM pg_catalog.pg_policy WHERE polrelid = {table} AND polcmd IN ('r', '*')
             AND EXISTS (SELECT FROM unnest(polroles) r WHERE CASE r WHEN 0 THEN true ELSE pg_has_role({role}::oid, r, 'USAGE') END)
             ORDER BY oid"
        ));
        // SAFETY: the text is a node as the server wrote it.
        let parse = |condition: String| unsafe { self.make(|| pg_sys::stringToNode(text::allocate(&condition))) };
        let policy = |row: &Row| {
            Some(Policy {
                name: text::of(&row[0])?,
                condition: parse(text::of(&row[1])?),
                is_permissive: row[2] == true.into(),
            })
        };
        rows.iter().filter_map(policy).collect()
    }
}

impl<'a> Node<'a> {
    /// The defaults of the arguments that a call of a function or a window function leaves out.
    pub fn omitted_arguments(self) -> Vec<Self> {
        let (function, given) = match self.kind() {
            Kind::FuncExpr(call) if call.body().is_none() => (call.function(), call.arguments()),
            Kind::WindowFunc(call) => (call.function(), call.arguments()),
            _ => return Vec::new(),
        };
        // SAFETY: the arguments are those of a call of this function, whose row is read before it
        // is released. The defaults are read anew.
        let all: Vec<Self> = self.memory.enter(|| unsafe {
            let row =
                pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::PROCOID as i32, pg_sys::Oid::from(function).into());
            assert!(!row.is_null(), "function {function} exists");
            let given = raw_node::list(given.iter().map(|argument| argument.raw::<pg_sys::Node>()));
            let all = pg_sys::expand_function_arguments(given, false, self.type_oid().into(), row);
            pg_sys::ReleaseSysCache(row);
            Field::read(self.memory, all)
        });
        let given: Vec<_> =
            given.into_iter().map(|argument| argument.cast().map_or(argument, NamedArgExpr::value)).collect();
        all.into_iter().filter(|argument| !given.contains(argument)).collect()
    }
}
