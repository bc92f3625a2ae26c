//! Recognises the expressions that have kernels.

use super::time_kernel;
use crate::batch::{Value, numeric};
use crate::dvm::kernel::{self, Arithmetic, Conversion, Kernel, Number};
use crate::dvm::types::Column;
use crate::pg::node::{CaseExpr, Const, Kind, Logic, Node, ScalarArrayOpExpr};
use crate::pg::{self, Oid, lookup, oids};
use std::cmp::Ordering;
use std::collections::HashMap;

/// Each element of a list is a pass over the page. The server hashes a longer one.
const MAX_LIST: usize = 32;

/// What the leaves of an expression stand for.
#[derive(Clone, Copy)]
struct Leaves<'a> {
    /// By the id of their placeholders.
    columns: &'a HashMap<u32, Column>,
    /// The value after the nearest CASE.
    subject: Option<&'a Kernel>,
}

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
pub fn derive(node: Node, columns: &HashMap<u32, Column>) -> Option<Kernel> {
    Leaves { columns, subject: None }.derive(node)
}

impl Leaves<'_> {
    fn derive(self, node: Node) -> Option<Kernel> {
        pg::check_stack_depth();
        let inner = |node| self.derive(node);
        match node.kind() {
            Kind::Var(var) => Some(Kernel::Column(self.columns[&(var.entry() as u32)].clone())),
            Kind::CaseTestExpr => self.subject.cloned(),
            // An integer relabelled as an OID is no longer ordered as one, but has the same image.
            Kind::RelabelType(cast) => inner(cast.value()),
            Kind::Const(value) => Some(constant(value.type_oid(), value.value())),
            Kind::OpExpr(call) => {
                let (name, [left, right]) = (builtin_operator(call.operator())?, call.operands().try_into().ok()?);
                let (types, operands) = ([left, right].map(Node::type_oid), [inner(left)?, inner(right)?]);
                match arithmetic(&name) {
                    Some(operation) if types.iter().all(|ty| number(*ty).is_some()) => {
                        Some(Kernel::Arithmetic(operation, number(node.type_oid())?, operands.into()))
                    }
                    Some(operation) => time_kernel::shift(operation, types[0], operands[0].clone(), right.cast()?),
                    None => comparison(&name, types, call.input_collation(), operands),
                }
            }
            Kind::ScalarArrayOpExpr(call) => self.list(call),
            Kind::FuncExpr(call) if crate::timescaledb::is_time_bucket(call.function()) => {
                time_kernel::time_bucket(&call.arguments(), &|node| self.derive(node))
            }
            Kind::FuncExpr(call) => {
                let (name, arguments) = (lookup::builtin_name(call.function()), call.arguments());
                self.cast(&name, &arguments, node.type_oid())
                    .or_else(|| time_kernel::call(&name, &arguments, node.type_oid(), &|node| self.derive(node)))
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
            Kind::CaseExpr(case) => self.case(case),
            Kind::CoalesceExpr(call) => {
                let (last, earlier) = call.arguments().split_last().map(|(last, rest)| (*last, rest.to_vec()))?;
                earlier.into_iter().rev().try_fold(inner(last)?, |otherwise, argument| {
                    let value = inner(argument).filter(Kernel::is_cheap_to_repeat)?;
                    Some(Kernel::Choose([Kernel::IsNull(value.clone().into()), otherwise, value].into()))
                })
            }
            _ => None,
        }
    }

    fn case(self, case: CaseExpr) -> Option<Kernel> {
        let subject = case.subject().and_then(|subject| self.derive(subject)).filter(Kernel::is_cheap_to_repeat);
        let in_test = Leaves { subject: subject.as_ref(), ..self };
        case.branches().into_iter().rev().try_fold(self.derive(case.otherwise())?, |otherwise, when| {
            Some(Kernel::Choose([in_test.derive(when.test())?, self.derive(when.result())?, otherwise].into()))
        })
    }

    /// IN, and any other comparison with ANY or ALL of a constant array.
    fn list(self, call: ScalarArrayOpExpr) -> Option<Kernel> {
        let (name, [value, array]) = (builtin_operator(call.operator())?, call.operands().try_into().ok()?);
        let (ty, elements) =
            array.cast::<Const>()?.elements().filter(|(_, all)| (1..=MAX_LIST).contains(&all.len()))?;
        let (types, left) = ([value.type_oid(), ty], self.derive(value).filter(Kernel::is_cheap_to_repeat)?);
        let test = |element| comparison(&name, types, call.input_collation(), [left.clone(), constant(ty, element)]);
        let tests = elements.into_iter().map(test).collect::<Option<_>>()?;
        Some(if call.is_any() { Kernel::Or(tests) } else { Kernel::And(tests) })
    }

    /// A cast between numbers, or a rounding.
    fn cast(self, function: &str, arguments: &[Node], result: Oid) -> Option<Kernel> {
        let (value, rest) = arguments.split_first()?;
        let (from, inner) = (value.type_oid(), || self.derive(*value).map(Box::new));
        let word = |node: &Node| node.cast::<Const>()?.value().word();
        let round = |places: i64, digits| {
            Some(Kernel::Convert(Conversion::Round { places: places.try_into().ok()?, digits }, inner()?))
        };
        match (function, from, rest) {
            ("int2" | "int4" | "int8" | "numeric", oids::INT2 | oids::INT4 | oids::INT8, []) => {
                Some(Kernel::Cast(number(result)?, inner()?))
            }
            ("int2" | "int4" | "int8", oids::NUMERIC, []) => {
                Some(Kernel::Cast(number(result)?, round(0, None)?.into()))
            }
            ("int2" | "int4" | "int8", oids::FLOAT8, []) => {
                Some(Kernel::Cast(number(result)?, Kernel::Convert(Conversion::FromFloat, inner()?).into()))
            }
            ("float8", _, []) if number(from).is_some() => Some(Kernel::Convert(Conversion::ToFloat, inner()?)),
            ("round", oids::NUMERIC, []) => round(0, None),
            ("round", oids::NUMERIC, [places]) => round(word(places)?, None),
            // A modifier is four more than the digits in its upper half and the places in its lower.
            ("numeric", oids::NUMERIC, [modifier]) => {
                let modifier = word(modifier).filter(|modifier| *modifier >= 4)? - 4;
                round(modifier & 0xFFFF, Some((modifier >> 16) as u32))
            }
            _ => None,
        }
    }
}

fn builtin_operator(operator: Oid) -> Option<String> {
    lookup::is_builtin(operator).then(|| lookup::operator_name(operator))
}

fn constant(ty: Oid, value: Value) -> Kernel {
    let decimal = value.bytes().filter(|_| ty == oids::NUMERIC).and_then(numeric::to_scaled);
    match (value, decimal) {
        (_, Some((word, scale))) => Kernel::Constant(Some(word), Some(scale)),
        (Value::Word(word), _) => Kernel::Constant(Some(word), None),
        (Value::Bytes(bytes), _) => Kernel::Bytes(Some(bytes.into())),
        (Value::Null, _) if ty == oids::NUMERIC => Kernel::Constant(None, Some(0)),
        (Value::Null, _) if pg::type_of(ty, -1, 0).by_value => Kernel::Constant(None, None),
        (Value::Null, _) => Kernel::Bytes(None),
    }
}

fn arithmetic(operator: &str) -> Option<Arithmetic> {
    match operator {
        "+" => Some(Arithmetic::Add),
        "-" => Some(Arithmetic::Subtract),
        "*" => Some(Arithmetic::Multiply),
        "/" => Some(Arithmetic::Divide),
        "%" => Some(Arithmetic::Remainder),
        _ => None,
    }
}

fn comparison(operator: &str, types: [Oid; 2], collation: Oid, operands: [Kernel; 2]) -> Option<Kernel> {
    let (ordering, negated) = match operator {
        "<" => (Ordering::Less, false),
        ">=" => (Ordering::Less, true),
        "=" => (Ordering::Equal, false),
        "<>" => (Ordering::Equal, true),
        ">" => (Ordering::Greater, false),
        "<=" => (Ordering::Greater, true),
        _ => return None,
    };
    let is_alike = types[0] == types[1];
    if types.iter().all(|ty| number(*ty).is_some()) || is_alike && is_ordinal(types[0]) {
        return Some(Kernel::Compare(ordering, negated, operands.into()));
    }
    let ty = (is_alike && ordering.is_eq()).then(|| pg::type_of(types[0], -1, collation))?;
    match operands {
        [value, Kernel::Bytes(Some(bytes))] if ty.oid == oids::BPCHAR => {
            let operands = [Kernel::Trimmed(value.into()), Kernel::Bytes(Some(kernel::trimmed(&bytes).into()))];
            comparison(operator, [oids::TEXT; 2], collation, operands)
        }
        _ if !ty.equal_is_identical => None,
        _ if ty.by_value => Some(Kernel::Compare(ordering, negated, operands.into())),
        [value, Kernel::Bytes(Some(bytes))] => {
            let equal = Kernel::Spelled(value.into(), bytes);
            Some(if negated { Kernel::Not(equal.into()) } else { equal })
        }
        _ => None,
    }
}
