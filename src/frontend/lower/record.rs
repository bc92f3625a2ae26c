//! Anonymous records, and arrays of them. No table can hold one, so a column holds it *packed*
//! (`pg/packed.rs`), and an expression that reads the column unpacks it.

use super::Lowering;
use crate::dvm::types::Type;
use crate::names::INTERNAL;
use crate::pg::node::{FieldSelect, FuncExpr, Node, ValueType, build};
use crate::pg::{self, Oid, lookup, oids, spi};
use std::rc::Rc;

/// Our functions, which the lowering puts into people's expressions.
#[derive(Clone, Copy)]
pub struct Helpers {
    pub steady: Oid,
    pack: Oid,
    unpack: Oid,
    unpack_field: Oid,
}

impl Helpers {
    fn find() -> Self {
        let names = "unnest(ARRAY['steady', 'pack', 'unpack', 'unpack_field']) name";
        let found = spi::oids(&format!("SELECT ('{INTERNAL}.' || name)::regproc::oid FROM {names}"));
        Self { steady: found[0], pack: found[1], unpack: found[2], unpack_field: found[3] }
    }
}

pub fn is_anonymous(ty: Oid) -> bool {
    [oids::RECORD, oids::RECORD_ARRAY].contains(&ty)
}

/// SQL for a packed value as one of the type `ty`.
pub fn unpacked_sql(value: impl std::fmt::Display, ty: Oid) -> String {
    format!("{INTERNAL}.unpack({value}, NULL::{})", lookup::type_sql(ty))
}

impl<'a> Lowering<'a> {
    pub fn helpers(&self) -> Helpers {
        *self.helpers.get_or_init(Helpers::find)
    }

    /// The type of a column that a state could hold, for values of `ty`.
    pub fn stored_type(&mut self, ty: ValueType) -> Rc<Type> {
        if !is_anonymous(ty.oid) {
            return self.ty(ty);
        }
        let packed = pg::type_of(lookup::result_type(self.helpers().pack), -1, 0);
        Rc::new(Type { packs: Some(ty.oid), ..Type::clone(&packed) })
    }

    /// A bound expression in the form that its `stored_type` has.
    pub fn packed<'n>(&self, bound: Node<'n>) -> Node<'n> {
        match bound.cast::<FuncExpr>() {
            _ if !is_anonymous(bound.type_oid()) => bound,
            Some(call) if call.function() == self.helpers().unpack => call.arguments()[0],
            _ => build::call(self.helpers().pack, &[bound]),
        }
    }

    pub fn unpacked(&self, packed: Node<'a>, ty: Oid) -> Node<'a> {
        build::call(self.helpers().unpack, &[packed, build::null(self.memory, ValueType::plain(ty))])
    }

    /// A field of a bound record, for which the server would find no name to print.
    pub fn field(&self, field: FieldSelect<'a>) -> Node<'a> {
        let (ty, position) = (field.node().value_type(), build::integer(self.memory, field.position().into()));
        build::call(self.helpers().unpack_field, &[self.packed(field.row()), position, build::null(self.memory, ty)])
    }
}
