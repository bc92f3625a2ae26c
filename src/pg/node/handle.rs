//! Declares typed handles, and reads their fields as Rust values.

use super::{Memory, Node};
use crate::pg::{Oid, raw_node, text};
use pgrx::pg_sys::{self, List};
use std::ffi::c_char;

/// A node that is known to be of one kind, or [`Node`] for any.
pub trait Handle<'a>: Copy + Into<Node<'a>> {
    /// `None` if the node is of another kind.
    fn of(node: Node<'a>) -> Option<Self>;
}

impl<'a> Handle<'a> for Node<'a> {
    fn of(node: Node<'a>) -> Option<Self> {
        Some(node)
    }
}

/// A value that a field of type `Raw` can be read as.
pub(super) trait Field<'a, Raw> {
    /// # Safety
    /// `raw` is a field of a valid node of `memory`. If it is a list, it holds items of this kind.
    unsafe fn read(memory: Memory<'a>, raw: Raw) -> Self;
}

/// `Name(tag) { accessor: Type = field, }` declares a handle for the server's struct of that name.
/// Only what a list holds (nodes, OIDs or integers) is taken on trust: all else is checked.
macro_rules! handles {
    ($(
        $(#[$doc:meta])*
        $name:ident($tag:ident) { $($(#[$field_doc:meta])* $visibility:vis $accessor:ident: $ty:ty = $field:ident,)* }
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub struct $name<'a>(Node<'a>);

        impl<'a> Handle<'a> for $name<'a> {
            fn of(node: Node<'a>) -> Option<Self> {
                (node.tag() == pg_sys::NodeTag::$tag).then_some(Self(node))
            }
        }

        impl<'a> From<$name<'a>> for Node<'a> {
            fn from(handle: $name<'a>) -> Self {
                handle.0
            }
        }

        impl<'a> $name<'a> {
            pub fn node(self) -> Node<'a> {
                self.0
            }

            pub(super) fn raw(self) -> *mut pg_sys::$name {
                self.0.raw()
            }

            $(
                $(#[$field_doc])*
                $visibility fn $accessor(self) -> $ty {
                    // SAFETY: the node is valid, and its tag says that it is this struct.
                    unsafe { Field::read(self.0.memory, (*self.raw()).$field) }
                }
            )*
        }
    )*};
}

/// `Raw => Type: |raw| value;` lets a field that is no pointer be read as that type.
macro_rules! plain_fields {
    ($($from:ty => $to:ty: |$raw:ident| $value:expr;)*) => {$(
        impl Field<'_, $from> for $to {
            unsafe fn read(_: Memory, $raw: $from) -> Self {
                $value
            }
        }
    )*};
}

pub(super) use {handles, plain_fields};

plain_fields! {
    bool => bool: |raw| raw;
    i16 => i16: |raw| raw;
    i32 => i32: |raw| raw;
    u32 => u32: |raw| raw;
    c_char => u8: |raw| raw as u8;
    pg_sys::Oid => Oid: |raw| raw.to_u32();
}

/// Whether a pointer is set, or a list has items.
impl<T> Field<'_, *mut T> for bool {
    unsafe fn read(_: Memory, raw: *mut T) -> Self {
        !raw.is_null()
    }
}

impl Field<'_, *mut c_char> for String {
    unsafe fn read(_: Memory, raw: *mut c_char) -> Self {
        // SAFETY: a node's strings are null or NUL-terminated.
        unsafe { text::string(raw) }
    }
}

impl<'a, T, H: Handle<'a>> Field<'a, *mut T> for Option<H> {
    unsafe fn read(memory: Memory<'a>, raw: *mut T) -> Self {
        // SAFETY: what is below a node is valid, and in the same memory.
        unsafe { memory.optional(raw) }.map(|node| H::of(node).expect("the field holds this kind of node"))
    }
}

impl<'a, T, H: Handle<'a>> Field<'a, *mut T> for H {
    unsafe fn read(memory: Memory<'a>, raw: *mut T) -> Self {
        // SAFETY: the caller's promise is the same.
        unsafe { Option::<H>::read(memory, raw) }.expect("the field is set")
    }
}

impl<'a, H: Handle<'a>> Field<'a, *mut List> for Vec<H> {
    unsafe fn read(memory: Memory<'a>, raw: *mut List) -> Self {
        // SAFETY: the list holds nodes.
        unsafe { raw_node::items::<pg_sys::Node>(raw).into_iter().map(|item| H::read(memory, item)).collect() }
    }
}

impl<'a> Field<'a, *mut List> for Vec<Option<Node<'a>>> {
    unsafe fn read(memory: Memory<'a>, raw: *mut List) -> Self {
        // SAFETY: the list holds nodes and nulls.
        unsafe { raw_node::items::<pg_sys::Node>(raw).into_iter().map(|item| memory.optional(item)).collect() }
    }
}

impl Field<'_, *mut List> for Vec<Oid> {
    unsafe fn read(_: Memory, raw: *mut List) -> Self {
        // SAFETY: the list holds OIDs.
        unsafe { raw_node::oids(raw) }.into_iter().map(pg_sys::Oid::to_u32).collect()
    }
}

impl Field<'_, *mut List> for Vec<i32> {
    unsafe fn read(_: Memory, raw: *mut List) -> Self {
        // SAFETY: the list holds integers.
        unsafe { raw_node::integers(raw) }
    }
}

impl Field<'_, *mut List> for Vec<String> {
    unsafe fn read(_: Memory, raw: *mut List) -> Self {
        // SAFETY: the list holds strings.
        unsafe { raw_node::strings(raw) }
    }
}
