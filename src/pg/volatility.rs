//! What a function's value depends on, besides its arguments. One that is not known is not trusted.

#![allow(unsafe_op_in_unsafe_fn)]

use super::{is_builtin, node, text};
use crate::dvm::sql::joined;
use pgrx::pg_sys::{self, Node, NodeTag, Oid};
use std::collections::HashMap;
use std::sync::LazyLock;

/// `stable_functions.txt` says what each of these means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dependence {
    /// It is immutable, or depends only on settings that a refresh restores.
    Nothing,
    Prints,
    PrintsJson,
    Parses,
    Labels,
    TextSearch,
    Clock,
    Today,
    Unseen,
}

/// By name and argument types.
static LISTED: LazyLock<HashMap<&str, Dependence>> = LazyLock::new(|| {
    let (mut listed, mut dependence) = (HashMap::new(), Dependence::Unseen);
    let lines = include_str!("stable_functions.txt").lines().filter(|line| !line.starts_with('#'));
    for word in lines.flat_map(str::split_whitespace) {
        match word {
            "[settings]" => dependence = Dependence::Nothing,
            "[prints]" => dependence = Dependence::Prints,
            "[prints_json]" => dependence = Dependence::PrintsJson,
            "[parses]" => dependence = Dependence::Parses,
            "[labels]" => dependence = Dependence::Labels,
            "[text_search]" => dependence = Dependence::TextSearch,
            "[clock]" => dependence = Dependence::Clock,
            "[today]" => dependence = Dependence::Today,
            heading if heading.starts_with('[') => dependence = Dependence::Unseen,
            signature => _ = listed.insert(signature, dependence),
        }
    }
    listed
});

pub fn name(function: Oid) -> String {
    // SAFETY: a lookup in the catalog cache, which gives null or a NUL-terminated name.
    unsafe { text::string(pg_sys::get_func_name(function)) }
}

/// As in `date_trunc(text,timestamptz)`.
fn signature(function: Oid) -> String {
    let (mut types, mut count) = (std::ptr::null_mut(), 0);
    // SAFETY: the server gives that many types, and each one's row is read before it is released.
    unsafe {
        pg_sys::get_func_signature(function, &raw mut types, &raw mut count);
        let type_name = |position| {
            let row = pg_sys::typeidType(*types.add(position));
            let name = text::string(pg_sys::typeTypeName(row));
            pg_sys::ReleaseSysCache(row);
            name
        };
        format!("{}({})", name(function), joined((0..count as usize).map(type_name), ","))
    }
}

pub fn of(function: Oid) -> Dependence {
    // SAFETY: a lookup in the catalog cache.
    match unsafe { pg_sys::func_volatile(function) } as u8 {
        pg_sys::PROVOLATILE_IMMUTABLE => Dependence::Nothing,
        _ if is_builtin(function) => LISTED.get(&*signature(function)).copied().unwrap_or(Dependence::Unseen),
        _ => Dependence::Unseen,
    }
}

/// The function, for a message about why it is not trusted.
pub fn describe(function: Oid) -> String {
    // SAFETY: a lookup in the catalog cache.
    let is_stable = unsafe { pg_sys::func_volatile(function) } as u8 == pg_sys::PROVOLATILE_STABLE;
    format!("the {} function {}()", if is_stable { "stable" } else { "volatile" }, name(function))
}

/// The functions that the node itself calls.
pub unsafe fn functions(node: *mut Node) -> Vec<Oid> {
    unsafe extern "C-unwind" fn collect(function: Oid, found: *mut std::ffi::c_void) -> bool {
        (*found.cast::<Vec<Oid>>()).push(function);
        false
    }
    let mut found = Vec::new();
    pg_sys::check_functions_in_node(node, Some(collect), (&raw mut found).cast());
    found
}

/// The node as SQL, if it reads the clock by itself.
pub unsafe fn clock(node: *mut Node) -> Option<String> {
    match node::cast::<pg_sys::SQLValueFunction>(node, NodeTag::T_SQLValueFunction) {
        Some(value) => (value.type_ != pg_sys::NAMEOID).then(|| keyword(value)),
        None => functions(node).into_iter().find(|own| of(*own) == Dependence::Clock).map(|own| name(own) + "()"),
    }
}

/// Such as `CURRENT_DATE` or `SESSION_USER`.
pub unsafe fn keyword(value: &mut pg_sys::SQLValueFunction) -> String {
    text::string(pg_sys::deparse_expression(std::ptr::from_mut(value).cast(), std::ptr::null_mut(), false, false))
}

pub unsafe fn reads_clock(root: *mut Node) -> bool {
    node::any(root, |node, _| clock(node).is_some())
}
