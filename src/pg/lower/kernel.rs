//! Recognises the expressions that have kernels.

use super::expression::builtin_name;
use crate::batch::numeric;
use crate::dvm::expr::Column;
use crate::dvm::operators::kernel::{Arithmetic, Kernel, Number};
use crate::pg::datum::Layout;
use crate::pg::{is_builtin, node, text, types};
use pgrx::pg_sys::{self, Node, NodeTag, Oid};
use std::cmp::Ordering;
use std::collections::HashMap;

type Columns = HashMap<u32, Column>;

fn number(ty: Oid) -> Option<Number> {
    match ty {
        pg_sys::INT2OID => Some(Number::Integer { bits: 16 }),
        pg_sys::INT4OID => Some(Number::Integer { bits: 32 }),
        pg_sys::INT8OID => Some(Number::Integer { bits: 64 }),
        pg_sys::NUMERICOID => Some(Number::Decimal),
        _ => None,
    }
}

fn is_ordinal(ty: Oid) -> bool {
    [pg_sys::BOOLOID, pg_sys::DATEOID, pg_sys::TIMEOID, pg_sys::TIMESTAMPOID, pg_sys::TIMESTAMPTZOID].contains(&ty)
}

/// `node` is bound, and its constants are folded.
pub unsafe fn derive(node: *mut Node, columns: &Columns) -> Option<Kernel> {
    pg_sys::check_stack_depth();
    let inner = |node: *mut pg_sys::Expr| derive(node.cast(), columns);
    match node::tag(node) {
        NodeTag::T_Var => Some(Kernel::Column(columns[&((*node.cast::<pg_sys::Var>()).varno as u32)].clone())),
        NodeTag::T_RelabelType => {
            // An integer relabelled as an OID is no longer ordered as one, but has the same image.
            inner((*node.cast::<pg_sys::RelabelType>()).arg)
        }
        NodeTag::T_Const => constant(&*node.cast()),
        NodeTag::T_OpExpr => operator(&*node.cast(), columns),
        NodeTag::T_FuncExpr => {
            let call = &*node.cast::<pg_sys::FuncExpr>();
            let [argument] = node::items::<Node>(call.args)[..] else { return None };
            let is_cast = matches!(builtin_name(call.funcid).as_str(), "int2" | "int4" | "int8" | "numeric");
            let from_integer = matches!(number(pg_sys::exprType(argument)), Some(Number::Integer { .. }));
            (is_cast && from_integer)
                .then(|| Some(Kernel::Cast(number(call.funcresulttype)?, derive(argument, columns)?.into())))?
        }
        NodeTag::T_BoolExpr => {
            let logic = &*node.cast::<pg_sys::BoolExpr>();
            let mut parts = node::items(logic.args).into_iter().map(inner).collect::<Option<Vec<_>>>()?;
            Some(match logic.boolop {
                pg_sys::BoolExprType::AND_EXPR => Kernel::And(parts),
                pg_sys::BoolExprType::OR_EXPR => Kernel::Or(parts),
                _ => Kernel::Not(parts.pop()?.into()),
            })
        }
        NodeTag::T_NullTest => {
            let test = Some(&*node.cast::<pg_sys::NullTest>()).filter(|test| !test.argisrow)?;
            let is_null = Kernel::IsNull(inner(test.arg)?.into());
            Some(if test.nulltesttype == pg_sys::NullTestType::IS_NULL { is_null } else { Kernel::Not(is_null.into()) })
        }
        NodeTag::T_CaseExpr => {
            let case = Some(&*node.cast::<pg_sys::CaseExpr>()).filter(|case| case.arg.is_null())?;
            number(case.casetype).map(drop).or(is_ordinal(case.casetype).then_some(()))?;
            let mut branches = node::each::<pg_sys::CaseWhen>(case.args).into_iter().rev();
            branches.try_fold(inner(case.defresult)?, |otherwise, when| {
                Some(Kernel::Choose([inner(when.expr)?, inner(when.result)?, otherwise].into()))
            })
        }
        _ => None,
    }
}

unsafe fn constant(value: &pg_sys::Const) -> Option<Kernel> {
    let own =
        Layout::new(value.consttype, value.constlen as i16, value.constbyval).read(value.constvalue, value.constisnull);
    match number(value.consttype) {
        Some(Number::Decimal) if own.is_null() => Some(Kernel::Constant(None, Some(0))),
        Some(Number::Decimal) => {
            numeric::to_scaled(own.bytes()?).map(|(word, scale)| Kernel::Constant(Some(word), Some(scale)))
        }
        None if !is_ordinal(value.consttype) => None,
        _ => Some(Kernel::Constant(own.word(), None)),
    }
}

unsafe fn operator(call: &pg_sys::OpExpr, columns: &Columns) -> Option<Kernel> {
    let [left, right] = node::items::<Node>(call.args)[..] else { return None };
    let name = is_builtin(call.opno).then(|| text::string(pg_sys::get_opname(call.opno)))?;
    let types = [left, right].map(|operand| pg_sys::exprType(operand));
    let operands = || Some(Box::new([derive(left, columns)?, derive(right, columns)?]));
    if types == [pg_sys::TEXTOID; 2] && matches!(name.as_str(), "=" | "<>") && types::is_deterministic(call.inputcollid)
    {
        let word = node::cast::<pg_sys::Const>(right, NodeTag::T_Const)?;
        let bytes = Layout::Varlena.read(word.constvalue, word.constisnull).bytes()?.to_vec();
        let equal = Kernel::Spelled(derive(left, columns)?.into(), bytes);
        return Some(if name == "=" { equal } else { Kernel::Not(equal.into()) });
    }
    let are_numbers = types.iter().all(|ty| number(*ty).is_some());
    let compare = |ordering, negated| {
        (are_numbers || types[0] == types[1] && is_ordinal(types[0]))
            .then(|| Some(Kernel::Compare(ordering, negated, operands()?)))?
    };
    let calculate = |operation| {
        are_numbers.then(|| Some(Kernel::Arithmetic(operation, number(call.opresulttype)?, operands()?)))?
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
