//! The bodies of functions that are written in SQL.
//!
//! A call that is to be inlined carries its body, as a subquery after its last argument. Whatever walks
//! the query then meets the body, and the call keeps its type. The server must not evaluate or print it.

use super::{FuncExpr, Node, Query, SubLink, SubLinkKind};
use crate::pg::{ffi, raw_node, view};
use pgrx::pg_sys::{self, NodeTag, SysCacheIdentifier::PROCOID};
use std::ptr::{from_mut, null_mut};

/// The OID of that language.
const SQL_LANGUAGE: u32 = 14;

/// A copy of the function's row of `pg_proc`.
unsafe fn catalog_row(function: pg_sys::Oid) -> pg_sys::HeapTuple {
    // SAFETY: the row is copied before it is released.
    unsafe {
        let row = pg_sys::SearchSysCache1(PROCOID as i32, function.into());
        assert!(!row.is_null(), "the function exists");
        let copy = pg_sys::heap_copytuple(row);
        pg_sys::ReleaseSysCache(row);
        copy
    }
}

/// The one statement of a body, if it is a SELECT. `call` has all its arguments, in their places.
unsafe fn analysed(row: pg_sys::HeapTuple, call: *mut pg_sys::FuncExpr) -> Option<*mut pg_sys::Query> {
    // SAFETY: both columns of the row hold text, and the first is a node as the server wrote it.
    unsafe {
        let column = |number: u32| {
            let mut is_null = false;
            let datum = pg_sys::SysCacheGetAttr(PROCOID as i32, row, number as i16, &raw mut is_null);
            (!is_null).then(|| pg_sys::text_to_cstring(datum.cast_mut_ptr()))
        };
        if let Some(stored) = column(pg_sys::Anum_pg_proc_prosqlbody) {
            let mut node = pg_sys::stringToNode(stored).cast::<pg_sys::Node>();
            while raw_node::tag(node) == NodeTag::T_List {
                [node] = raw_node::items(node.cast())[..].try_into().ok()?;
            }
            return raw_node::cast::<pg_sys::Query>(node, NodeTag::T_Query).map(from_mut);
        }
        let source = column(pg_sys::Anum_pg_proc_prosrc)?;
        let [statement] = raw_node::items::<pg_sys::RawStmt>(pg_sys::pg_parse_query(source))[..] else { return None };
        (raw_node::tag((*statement).stmt) == NodeTag::T_SelectStmt).then(|| {
            let parameters = ffi::prepare_sql_fn_parse_info(row, call.cast(), (*call).inputcollid);
            pg_sys::parse_analyze_withcb(statement, source, Some(ffi::sql_fn_parser_setup), parameters, null_mut())
        })
    }
}

impl<'a> FuncExpr<'a> {
    /// # Safety
    /// The call has no body yet, and its memory is current.
    unsafe fn all_arguments(self, row: pg_sys::HeapTuple) -> *mut pg_sys::List {
        // SAFETY: the arguments are those of a call of this function. The list is a new one.
        unsafe {
            pg_sys::list_copy(pg_sys::expand_function_arguments(
                (*self.raw()).args,
                false,
                (*self.raw()).funcresulttype,
                row,
            ))
        }
    }

    /// The function's body, with its names as the search path now has them, if that is one SELECT which
    /// the current role may run. It fails as calling the function would.
    pub fn read_body(self) -> Option<Query<'a>> {
        let memory = self.node().memory;
        self.body().is_none().then_some(())?;
        // SAFETY: the call is valid, and all is made in its memory. Only a copy of it is changed.
        memory.enter(|| unsafe {
            let (row, call) = (catalog_row((*self.raw()).funcid), raw_node::copy(self.raw()));
            let is_sql =
                (*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_proc>(row)).prolang == SQL_LANGUAGE.into();
            (*call).args = self.all_arguments(row);
            let body = is_sql.then(|| analysed(row, call))??;
            let is_select = (*body).commandType == pg_sys::CmdType::CMD_SELECT && !(*body).hasModifyingCTE;
            (is_select && view::may_run(body)).then(|| memory.optional(body)?.cast())?
        })
    }

    /// Has the call carry a body, and the defaults of the arguments that it leaves out.
    pub fn attach(self, body: Query<'a>) {
        assert!(self.body().is_none(), "a call has one body");
        // SAFETY: the call is valid, and all that is put into it is of its memory.
        self.node().memory.enter(|| unsafe {
            let link = raw_node::make::<pg_sys::SubLink>(NodeTag::T_SubLink);
            (link.subLinkType, link.subselect) = (pg_sys::SubLinkType::MULTIEXPR_SUBLINK, body.raw().cast());
            let arguments = self.all_arguments(catalog_row((*self.raw()).funcid));
            (*self.raw()).args = pg_sys::lappend(arguments, from_mut(link).cast());
        });
    }

    /// The body that it carries, and its arguments.
    pub fn body(self) -> Option<(Query<'a>, Vec<Node<'a>>)> {
        let mut arguments = self.arguments();
        let link = arguments.pop()?.cast::<SubLink>().filter(|link| link.kind() == SubLinkKind::Body)?;
        Some((link.query(), arguments))
    }
}

impl Node<'_> {
    /// Whether a call at or below the node carries a body.
    pub fn has_bodies(self) -> bool {
        self.any(|node, _| node.cast::<SubLink>().is_some_and(|link| link.kind() == SubLinkKind::Body))
    }
}
