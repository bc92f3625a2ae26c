//! The nodes of SQL/JSON, which came in versions 16 and 17.

use super::{Kind, Node};

#[cfg(feature = "pg15")]
impl<'a> Node<'a> {
    pub(super) fn json_kind(self) -> Option<Kind<'a>> {
        None
    }

    pub fn json_aggregate(self) -> Option<(Self, Option<Self>)> {
        None
    }

    pub fn without_json_format(self) -> Self {
        self
    }
}

#[cfg(not(feature = "pg15"))]
mod since_16 {
    use super::{Kind, Node};
    use crate::pg::node::Handle;
    use crate::pg::node::handle::{Field, handles};
    use pgrx::pg_sys::{self, NodeTag};

    handles! {
        /// JSON_OBJECT, JSON_ARRAYAGG and their kin.
        JsonConstructorExpr(T_JsonConstructorExpr) {
            arguments: Vec<Node<'a>> = args,
            call: Option<Node<'a>> = func,
            conversion: Option<Node<'a>> = coercion,
        }

        /// A value with its FORMAT clause.
        JsonValueExpr(T_JsonValueExpr) {
            formatted: Node<'a> = formatted_expr,
        }
    }

    impl<'a> Node<'a> {
        pub(in crate::pg::node) fn json_kind(self) -> Option<Kind<'a>> {
            match self.tag() {
                NodeTag::T_JsonValueExpr => Some(Kind::Clause),
                NodeTag::T_JsonIsPredicate => Some(Kind::JsonIsPredicate),
                #[cfg(not(feature = "pg16"))]
                NodeTag::T_JsonBehavior => Some(Kind::Clause),
                #[cfg(not(feature = "pg16"))]
                NodeTag::T_JsonExpr => Some(Kind::JsonExpr),
                _ => Some(Kind::JsonConstructorExpr { arguments: self.cast::<JsonConstructorExpr>()?.arguments() }),
            }
        }

        /// Of JSON_ARRAYAGG or JSON_OBJECTAGG: the ordinary call within, and any conversion of its
        /// result, in which a `CaseTestExpr` stands for that.
        pub fn json_aggregate(self) -> Option<(Self, Option<Self>)> {
            let wrapper = self.cast::<JsonConstructorExpr>()?;
            Some((wrapper.call()?, wrapper.conversion()))
        }

        /// An argument of such a call, without its FORMAT clause.
        pub fn without_json_format(self) -> Self {
            self.cast().map_or(self, JsonValueExpr::formatted)
        }
    }
}
