//! The server's lists and parse trees as raw pointers, for the wrappers. `node` is the safe view.
//!
//! # Safety
//! Every function takes valid nodes or null, which live in the current memory context or longer.

#![allow(unsafe_op_in_unsafe_fn)]

use super::boundary;
use pgrx::pg_sys::{self, List, Node, NodeTag, Query, RangeTblEntry};
use std::ffi::c_void;

pub unsafe fn make<'a, T>(tag: NodeTag) -> &'a mut T {
    let node = pg_sys::palloc0(size_of::<T>());
    (*node.cast::<Node>()).type_ = tag;
    &mut *node.cast()
}

pub unsafe fn copy<T>(node: *mut T) -> *mut T {
    pg_sys::copyObjectImpl(node.cast()).cast()
}

pub unsafe fn tag(node: *mut Node) -> NodeTag {
    node.as_ref().map_or(NodeTag::T_Invalid, |node| node.type_)
}

/// The node as a `T`, if it has that type's tag.
pub unsafe fn cast<'a, T>(node: *mut Node, wanted: NodeTag) -> Option<&'a mut T> {
    (tag(node) == wanted).then(|| &mut *node.cast())
}

unsafe fn cells<'a>(list: *mut List) -> &'a [pg_sys::ListCell] {
    list.as_ref().map_or(&[], |list| std::slice::from_raw_parts(list.elements, list.length as usize))
}

pub unsafe fn items<T>(list: *mut List) -> Vec<*mut T> {
    cells(list).iter().map(|cell| cell.ptr_value.cast()).collect()
}

/// The items of a list that holds no null.
pub unsafe fn each<'a, T>(list: *mut List) -> Vec<&'a mut T> {
    items::<T>(list).into_iter().map(|item| &mut *item).collect()
}

pub unsafe fn oids(list: *mut List) -> Vec<pg_sys::Oid> {
    cells(list).iter().map(|cell| cell.oid_value).collect()
}

pub unsafe fn integers(list: *mut List) -> Vec<i32> {
    cells(list).iter().map(|cell| cell.int_value).collect()
}

/// The text of a list of `String` nodes.
pub unsafe fn strings(list: *mut List) -> Vec<String> {
    each::<pg_sys::String>(list).into_iter().map(|name| super::text::string(name.sval)).collect()
}

pub unsafe fn list<T>(items: impl IntoIterator<Item = *mut T>) -> *mut List {
    items.into_iter().fold(std::ptr::null_mut(), |list, item| pg_sys::lappend(list, item.cast()))
}

pub unsafe fn range_table<'a>(query: *mut Query) -> Vec<&'a mut RangeTblEntry> {
    each((*query).rtable)
}

/// The entry at a range table index, which counts from one.
pub unsafe fn range_entry<'a>(query: *mut Query, index: i32) -> &'a mut RangeTblEntry {
    &mut *cells((*query).rtable)[index as usize - 1].ptr_value.cast()
}

/// A `Var` for each column of the entry, with its name. Dropped columns are left out.
pub unsafe fn expand(entry: *mut RangeTblEntry, index: i32) -> Vec<(String, *mut Node)> {
    let (mut names, mut vars) = (std::ptr::null_mut(), std::ptr::null_mut());
    #[cfg(not(feature = "pg18"))]
    pg_sys::expandRTE(entry, index, 0, -1, false, &raw mut names, &raw mut vars);
    #[cfg(feature = "pg18")]
    pg_sys::expandRTE(
        entry,
        index,
        0,
        pg_sys::VarReturningType::VAR_RETURNING_DEFAULT,
        -1,
        false,
        &raw mut names,
        &raw mut vars,
    );
    strings(names).into_iter().zip(items(vars)).collect()
}

/// What holds a relation's `requiredPerms` and `selectedCols`.
#[cfg(feature = "pg15")]
pub unsafe fn permissions(_: *mut Query, entry: &mut RangeTblEntry) -> &mut RangeTblEntry {
    entry
}

#[cfg(not(feature = "pg15"))]
pub unsafe fn permissions(query: *mut Query, entry: &mut RangeTblEntry) -> &mut pg_sys::RTEPermissionInfo {
    &mut *pg_sys::getRTEPermissionInfo((*query).rteperminfos, entry)
}

unsafe extern "C-unwind" fn collect(child: *mut Node, found: *mut c_void) -> bool {
    (*found.cast::<Vec<*mut Node>>()).extend((!child.is_null()).then_some(child));
    false
}

/// The nodes right below one of a statement that has been parsed but not analysed.
pub unsafe fn raw_children(node: *mut Node) -> Vec<*mut Node> {
    let mut found = Vec::new();
    pg_sys::raw_expression_tree_walker(node, Some(collect), (&raw mut found).cast());
    found
}

/// The nodes right below an expression, a list or a query. The aliases of joins are left out.
pub unsafe fn children(node: *mut Node) -> Vec<*mut Node> {
    pg_sys::check_stack_depth();
    let mut found = Vec::new();
    let context = (&raw mut found).cast();
    match tag(node) {
        NodeTag::T_Query => {
            pg_sys::query_tree_walker(node.cast(), Some(collect), context, pg_sys::QTW_IGNORE_JOINALIASES as i32)
        }
        _ => pg_sys::expression_tree_walker(node, Some(collect), context),
    };
    found
}

/// Visits the nodes from the top down, each with the number of queries entered on the way to it.
/// Goes below a node only if `visit` returns true.
pub unsafe fn walk(root: *mut Node, mut visit: impl FnMut(*mut Node, u32) -> bool) {
    let mut waiting = vec![(root, 0)];
    while let Some((node, depth)) = waiting.pop() {
        if !node.is_null() && visit(node, depth) {
            let depth = depth + u32::from(tag(node) == NodeTag::T_Query);
            waiting.extend(children(node).into_iter().rev().map(|child| (child, depth)));
        }
    }
}

pub unsafe fn any(root: *mut Node, mut test: impl FnMut(*mut Node, u32) -> bool) -> bool {
    let mut found = false;
    walk(root, |node, depth| {
        found = found || test(node, depth);
        !found
    });
    found
}

/// The queries at or below a node.
pub unsafe fn queries(root: *mut Node) -> Vec<*mut Query> {
    let mut found = Vec::new();
    walk(root, |node, _| {
        found.extend((tag(node) == NodeTag::T_Query).then_some(node.cast::<Query>()));
        true
    });
    found
}

/// A copy of an expression with each child replaced. The server only ever calls back to hand over
/// or take a pointer, so `replace` is free to fail.
pub unsafe fn map_children<E>(
    node: *mut Node,
    replace: impl FnMut(*mut Node) -> Result<*mut Node, E>,
) -> Result<*mut Node, E> {
    unsafe extern "C-unwind" fn exchange(child: *mut Node, with: *mut c_void) -> *mut Node {
        boundary(|| (*with.cast::<&mut dyn FnMut(*mut Node) -> *mut Node>())(child))
    }
    let mutate = |mut with: &mut dyn FnMut(*mut Node) -> *mut Node| {
        #[cfg(feature = "pg15")]
        let (exchange, mutator) = (
            std::mem::transmute::<unsafe extern "C-unwind" fn(_, _) -> _, unsafe extern "C-unwind" fn() -> _>(exchange),
            pg_sys::expression_tree_mutator,
        );
        #[cfg(not(feature = "pg15"))]
        let mutator = pg_sys::expression_tree_mutator_impl;
        mutator(node, Some(exchange), (&raw mut with).cast())
    };
    let mut old = Vec::new();
    mutate(&mut |child| {
        old.push(child);
        child
    });
    let mut new = old.into_iter().map(replace).collect::<Result<Vec<_>, E>>()?.into_iter();
    Ok(mutate(&mut |_| new.next().expect("both passes see the same children")))
}
