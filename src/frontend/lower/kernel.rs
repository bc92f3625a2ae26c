//! Recognises the expressions that have kernels.

use crate::batch::numeric;
use crate::dvm::kernel::{Arithmetic, Kernel, Number};
use crate::dvm::types::Column;
use crate::pg::lookup::builtin_name;
use crate::pg::node::{Const, Kind, Logic, Node, OpExpr};
use crate::pg::{self, Oid, lookup, oids};
use std::cmp::Ordering;
use std::collections::HashMap;

/// The columns that placeholders stand for, by id.
type Placeholders = HashMap<u32, Column>;

fn number(ty: Oid) -> Option<Number> {
    match ty {
        oids::INT2 => Some(Number::Integer { bits: 16 }),
        oids::INT4 => Some(Number::Integer { bits: 32 }),
        oids::INT8 => Some(Number::Integer { bits: 64 }),
        oids::NUMERIC => Some(Number::Decimal),
        _ => None,
    }
}

fn is_ordinal(ty: Oid) -> bool {
    [oids::BOOL, oids::DATE, oids::TIME, oids::TIMESTAMP, oids::TIMESTAMPTZ].contains(&ty)
}

/// `node` is bound, and its constants are folded.
pub fn derive(node: Node, columns: &Placeholders) -> Option<Kernel> {
    pg::check_stack_depth();
    let inner = |node| derive(node, columns);
    match node.kind() {
        Kind::Var(var) => Some(Kernel::Column(columns[&(var.entry() as u32)].clone())),
        // An integer relabelled as an OID is no longer ordered as one, but has the same image.
        Kind::RelabelType(cast) => inner(cast.value()),
        Kind::Const(value) => constant(value),
        Kind::OpExpr(call) => operator(call, columns),
        Kind::FuncExpr(call) => {
            let [argument] = call.arguments()[..] else { return None };
            let is_cast = matches!(builtin_name(call.function()).as_str(), "int2" | "int4" | "int8" | "numeric");
            let from_integer = matches!(number(argument.type_oid()), Some(Number::Integer { .. }));
            (is_cast && from_integer).then(|| Some(Kernel::Cast(number(node.type_oid())?, inner(argument)?.into())))?
        }
        Kind::BoolExpr(logic) => {
            let mut parts = logic.operands().into_iter().map(inner).collect::<Option<Vec<_>>>()?;
            Some(match logic.operator() {
                Logic::And => Kernel::And(parts),
                Logic::Or => Kernel::Or(parts),
                Logic::Not => Kernel::Not(parts.pop()?.into()),
            })
        }
        Kind::NullTest(test) if !test.tests_fields() => {
            let is_null = Kernel::IsNull(inner(test.value())?.into());
            Some(if test.is_negated() { Kernel::Not(is_null.into()) } else { is_null })
        }
        Kind::CaseExpr(case)
            if case.subject().is_none() && (number(node.type_oid()).is_some() || is_ordinal(node.type_oid())) =>
        {
            case.branches().into_iter().rev().try_fold(inner(case.otherwise())?, |otherwise, when| {
                Some(Kernel::Choose([inner(when.test())?, inner(when.result())?, otherwise].into()))
            })
        }
        _ => None,
    }
}

fn constant(constant: Const) -> Option<Kernel> {
    match number(constant.type_oid()) {
        Some(Number::Decimal) if constant.is_null() => Some(Kernel::Constant(None, Some(0))),
        Some(Number::Decimal) => {
            numeric::to_scaled(constant.value().bytes()?).map(|(word, scale)| Kernel::Constant(Some(word), Some(scale)))
        }
        None if !is_ordinal(constant.type_oid()) => None,
        _ => Some(Kernel::Constant(constant.value().word(), None)),
    }
}

fn operator(call: OpExpr, columns: &Placeholders) -> Option<Kernel> {
    let [left, right] = call.operands()[..] else { return None };
    let name = lookup::is_builtin(call.operator()).then(|| lookup::operator_name(call.operator()))?;
    let types = [left, right].map(Node::type_oid);
    let operands = || Some(Box::new([derive(left, columns)?, derive(right, columns)?]));
    if types == [oids::TEXT; 2]
        && matches!(name.as_str(), "=" | "<>")
        && lookup::is_deterministic(call.input_collation())
    {
        let bytes = right.cast::<Const>()?.value().bytes()?.to_vec();
        let equal = Kernel::Spelled(derive(left, columns)?.into(), bytes);
        return Some(if name == "=" { equal } else { Kernel::Not(equal.into()) });
    }
    let are_numbers = types.iter().all(|ty| number(*ty).is_some());
    let compare = |ordering, negated| {
        (are_numbers || types[0] == types[1] && is_ordinal(types[0]))
            .then(|| Some(Kernel::Compare(ordering, negated, operands()?)))?
    };
    let calculate = |operation| {
        are_numbers.then(|| Some(Kernel::Arithmetic(operation, number(call.node().type_oid())?, operands()?)))?
    };
    match name.as_str() {
        "<" => compare(Ordering::Less, false),
        ">=" => compare(Ordering::Less, true),
        "=" => compare(Ordering::Equal, false),
        "<>" => compare(Ordering::Equal, true),
        ">" => compare(Ordering::Greater, false),
        "<=" => compare(Ordering::Greater, true),
        "+" => calculate(Arithmetic::Add),
        "-" => calculate(Arithmetic::Subtract),
        "*" => calculate(Arithmetic::Multiply),
        "/" => calculate(Arithmetic::Divide),
        "%" => calculate(Arithmetic::Remainder),
        _ => None,
    }
}
