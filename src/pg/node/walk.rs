//! Goes through the nodes below a node, or copies it with others in their place.

use super::{Handle, Kind, Node, Query};
use crate::pg::raw_node;

impl<'a> Node<'a> {
    /// The nodes right below an expression, a list or a query. The aliases of joins are left out.
    pub fn children(self) -> Vec<Self> {
        // SAFETY: the node is valid, and so are those below it.
        unsafe { raw_node::children(self.raw()).into_iter().filter_map(|child| self.memory.optional(child)).collect() }
    }

    /// Visits the nodes from the top down, each with the number of queries entered on the way to it.
    /// Goes below a node only if `visit` returns true.
    pub fn walk(self, mut visit: impl FnMut(Self, u32) -> bool) {
        // SAFETY: the node is valid, and so are those below it.
        unsafe {
            raw_node::walk(self.raw(), |raw, depth| self.memory.optional(raw).is_some_and(|node| visit(node, depth)))
        }
    }

    /// Whether a node at or below this one passes a test, which is given what `walk` gives.
    pub fn any(self, mut test: impl FnMut(Self, u32) -> bool) -> bool {
        let mut found = false;
        self.walk(|node, depth| {
            found = found || test(node, depth);
            !found
        });
        found
    }

    /// Whether a node at or below this one is an `H`.
    pub fn contains<H: Handle<'a>>(self) -> bool {
        self.any(|node, _| node.is::<H>())
    }

    /// The queries at or below the node.
    pub fn queries(self) -> Vec<Query<'a>> {
        let mut found = Vec::new();
        self.walk(|node, _| {
            found.extend(node.cast::<Query>());
            true
        });
        found
    }

    /// A copy with each of the nearest expressions below it replaced, from left to right. The lists
    /// and clauses on the way to them are copied, and subqueries are left as they are.
    ///
    /// # Panics
    /// If a replacement is of another type, and could be folded to a value.
    pub fn map_children<E>(self, replace: &mut dyn FnMut(Self) -> Result<Self, E>) -> Result<Self, E> {
        let exchange = |raw| {
            // SAFETY: it is null, or a node below this one.
            let Some(old) = (unsafe { self.memory.optional(raw) }) else { return Ok(raw) };
            let new =
                if old.is_expression() { old.check_replacement(replace(old)?) } else { old.map_children(replace)? };
            Ok(new.raw())
        };
        // SAFETY: the node is valid, each replacement fits, and the copy is made in their memory.
        unsafe {
            let copy = self.memory.enter(|| raw_node::map_children(self.raw(), exchange))?;
            Ok(self.memory.make(|| copy))
        }
    }

    /// Gives `new`, if it may take this expression's place. When the server folds constants, it
    /// reads a value as the type that the place calls for, so the type may change only where there
    /// will be no value.
    pub(super) fn check_replacement(self, new: Self) -> Self {
        assert!(
            new.is_expression() && (new.folds_to_no_value() || new.type_oid() == self.type_oid()),
            "an expression was replaced by one of another type"
        );
        new
    }

    fn folds_to_no_value(self) -> bool {
        match self.kind() {
            Kind::Var(_) | Kind::Aggref(_) | Kind::WindowFunc(_) => true,
            Kind::Const(constant) => constant.is_null(),
            Kind::CaseExpr(case) => {
                crate::pg::check_stack_depth();
                case.otherwise().folds_to_no_value()
                    && case.branches().iter().all(|when| when.result().folds_to_no_value())
            }
            _ => false,
        }
    }
}
