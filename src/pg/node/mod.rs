//! Analysed queries and their expressions, as safe handles.
//!
//! A handle is a pointer that may be copied freely. All of this module relies on three invariants:
//!
//! - A `Node<'a>` points to a valid node, which lives with all below it in the `Memory<'a>` that it
//!   carries. Whatever makes or changes nodes therefore allocates in that memory, whichever context
//!   is current.
//! - A typed handle, such as `Var<'a>`, points to a node with that tag.
//! - Fields are copied in and out through the pointer. No reference to a node outlives a call, so
//!   handles may alias, and a query may be changed while others point into it.

pub mod build;
mod deparse;
mod expression;
mod function;
mod handle;
mod json;
mod kind;
mod query;
mod stored;
mod walk;

pub use expression::*;
pub use handle::Handle;
pub use kind::Kind;
pub use query::*;
pub use stored::Policy;

use super::{Oid, ffi, raw_node};
use pgrx::pg_sys;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::ptr::{NonNull, null_mut};

/// The memory that a family of nodes lives in.
///
/// `'a` is invariant, so that nodes of two memories cannot be put into one another.
#[derive(Clone, Copy)]
pub struct Memory<'a> {
    context: pg_sys::MemoryContext,
    lifetime: PhantomData<fn(&'a ()) -> &'a ()>,
}

/// Runs `work` with a new memory, which is freed afterwards along with its nodes.
pub fn with_memory<T>(work: impl for<'a> FnOnce(Memory<'a>) -> T) -> T {
    // SAFETY: it reads a global.
    super::with_scratch_memory(|| {
        work(Memory { context: unsafe { pg_sys::CurrentMemoryContext }, lifetime: PhantomData })
    })
}

impl<'a> Memory<'a> {
    /// Has the server allocate here while `work` runs.
    fn enter<T>(self, work: impl FnOnce() -> T) -> T {
        // SAFETY: both contexts outlive the call. After an error, whoever catches it sets the context.
        unsafe {
            let before = pg_sys::MemoryContextSwitchTo(self.context);
            let result = work();
            pg_sys::MemoryContextSwitchTo(before);
            result
        }
    }

    /// # Safety
    /// `raw` is null, or a valid node of this memory.
    unsafe fn optional<T>(self, raw: *mut T) -> Option<Node<'a>> {
        NonNull::new(raw.cast()).map(|raw| Node { raw, memory: self })
    }

    /// Runs `make` in this memory, and takes its result as an `H`.
    ///
    /// # Safety
    /// `make` gives a valid node, made of what it allocates and of nodes of this memory.
    unsafe fn make<H: Handle<'a>, T>(self, make: impl FnOnce() -> *mut T) -> H {
        // SAFETY: see above.
        unsafe { self.optional(self.enter(make)) }.and_then(H::of).expect("the server gives a node of this kind")
    }
}

/// A type as an expression has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ValueType {
    pub oid: Oid,
    pub modifier: i32,
    pub collation: Oid,
}

impl ValueType {
    /// With no modifier and no collation.
    pub fn plain(oid: Oid) -> Self {
        Self { oid, modifier: -1, collation: 0 }
    }

    /// From the three lists in which a node keeps the types of its columns.
    fn zip(oids: Vec<Oid>, modifiers: Vec<i32>, collations: Vec<Oid>) -> Vec<Self> {
        let parts = oids.into_iter().zip(modifiers).zip(collations);
        parts.map(|((oid, modifier), collation)| Self { oid, modifier, collation }).collect()
    }
}

/// A node of any kind. `==` tells whether two are the very same node; see also [`Node::is_like`].
#[derive(Clone, Copy)]
pub struct Node<'a> {
    raw: NonNull<pg_sys::Node>,
    memory: Memory<'a>,
}

impl PartialEq for Node<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.raw == other.raw
    }
}

impl Eq for Node<'_> {}

impl Hash for Node<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.raw.hash(state);
    }
}

/// The server raises an error where a method for expressions is given another kind of node.
impl<'a> Node<'a> {
    fn raw<T>(self) -> *mut T {
        self.raw.as_ptr().cast()
    }

    fn raw_or_null<T>(node: Option<Self>) -> *mut T {
        node.map_or(null_mut(), Self::raw)
    }

    fn tag(self) -> pg_sys::NodeTag {
        // SAFETY: the node is valid.
        unsafe { raw_node::tag(self.raw()) }
    }

    pub fn memory(self) -> Memory<'a> {
        self.memory
    }

    /// The node as an `H`, if it is one.
    pub fn cast<H: Handle<'a>>(self) -> Option<H> {
        H::of(self)
    }

    pub fn is<H: Handle<'a>>(self) -> bool {
        H::of(self).is_some()
    }

    /// Whether the two are written alike, all the way down.
    pub fn is_like(self, other: Self) -> bool {
        // SAFETY: both nodes are valid.
        unsafe { pg_sys::equal(self.raw(), other.raw()) }
    }

    pub fn type_oid(self) -> Oid {
        // SAFETY: the node is valid.
        unsafe { pg_sys::exprType(self.raw()) }.to_u32()
    }

    pub fn collation(self) -> Oid {
        // SAFETY: the node is valid.
        unsafe { pg_sys::exprCollation(self.raw()) }.to_u32()
    }

    pub fn value_type(self) -> ValueType {
        // SAFETY: the node is valid.
        let modifier = unsafe { pg_sys::exprTypmod(self.raw()) };
        ValueType { oid: self.type_oid(), modifier, collation: self.collation() }
    }

    /// The types of the fields of the row that the expression gives, if the server can tell them.
    pub fn field_types(self) -> Vec<Oid> {
        // SAFETY: the node is valid, and the result is null or a descriptor that we need not release.
        let desc = unsafe {
            let desc = pg_sys::get_expr_result_tupdesc(self.raw(), true);
            (!desc.is_null()).then(|| pgrx::PgTupleDesc::from_pg_unchecked(desc))
        };
        desc.iter().flat_map(|desc| desc.iter()).map(|field| field.atttypid.to_u32()).collect()
    }

    pub fn returns_set(self) -> bool {
        // SAFETY: the node is valid.
        unsafe { pg_sys::expression_returns_set(self.raw()) }
    }

    /// The functions that the node itself calls.
    pub fn functions(self) -> Vec<Oid> {
        unsafe extern "C-unwind" fn collect(function: pg_sys::Oid, found: *mut std::ffi::c_void) -> bool {
            // SAFETY: `found` is the vector below.
            unsafe { (*found.cast::<Vec<Oid>>()).push(function.to_u32()) };
            false
        }
        let mut found = Vec::<Oid>::new();
        // SAFETY: the node is valid, and the vector outlives the call.
        unsafe { pg_sys::check_functions_in_node(self.raw(), Some(collect), (&raw mut found).cast()) };
        found
    }

    /// What the planner takes one evaluation to cost, in simple operators.
    pub fn cost(self) -> f64 {
        let mut cost = pg_sys::QualCost::default();
        // SAFETY: the node is valid, and the planner's state is optional.
        unsafe { pg_sys::cost_qual_eval_node(&raw mut cost, self.raw(), null_mut()) };
        cost.per_tuple / pg_sys::DEFAULT_CPU_OPERATOR_COST
    }

    /// The expression with its constant parts evaluated.
    pub fn folded(self) -> Self {
        if self.has_bodies() {
            return self;
        }
        // SAFETY: the node is valid, and the planner's state is optional.
        unsafe { self.memory.make(|| pg_sys::eval_const_expressions(null_mut(), self.raw())) }
    }
}

/// A copy of the node as its own query would have written it, from `depth` subqueries down.
pub fn lifted<'a, H: Handle<'a>>(node: H, depth: u32) -> H {
    let node: Node = node.into();
    // SAFETY: the node is valid, and only the copy is changed.
    unsafe {
        node.memory.make(|| {
            let copy = raw_node::copy(node.raw::<pg_sys::Node>());
            ffi::IncrementVarSublevelsUp(copy, -(depth as i32), depth as i32);
            copy
        })
    }
}
