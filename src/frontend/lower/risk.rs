//! Tells which expressions can be evaluated on more rows than the query itself would.
//!
//! A mistake here costs a recompute, and never a wrong row.

use super::guard::is_comparison;
use crate::dvm::expr::Risk;
use crate::pg::lookup;
use crate::pg::node::{Kind, Node};

/// They fail on no value that people store, or else on all.
const HARMLESS: [&str; 22] = [
    "numeric_add",
    "numeric_sub",
    "numeric_mul",
    "numeric_uminus",
    "date_trunc",
    "date_bin",
    "date_part",
    "extract",
    "date",
    "timestamp",
    "timestamptz",
    "lower",
    "upper",
    "length",
    "textcat",
    "textlike",
    "texticlike",
    "jsonb_object_field",
    "jsonb_object_field_text",
    "string_agg",
    "json_agg",
    "jsonb_agg",
];

fn of_function(function: u32) -> Risk {
    let (name, arguments) = (lookup::builtin_name(function), lookup::argument_type_names(function));
    let is_arithmetic = |prefix| name.starts_with(prefix) && ["pl", "mi", "mul"].iter().any(|end| name.ends_with(end));
    match (name.as_str(), &Vec::from_iter(arguments.iter().map(String::as_str))[..]) {
        _ if lookup::is_leakproof(function) || HARMLESS.contains(&name.as_str()) => Risk::None,
        ("numeric", ["int2" | "int4" | "int8"]) | ("array_agg", ["anynonarray"]) => Risk::None,
        _ if ["int", "float", "date_", "timestamp"].into_iter().any(is_arithmetic) => Risk::Overflow,
        ("date_pli" | "date_mii" | "date_pl_interval" | "date_mi_interval", _) => Risk::Overflow,
        (
            "timestamp_pl_interval" | "timestamp_mi_interval" | "timestamptz_pl_interval" | "timestamptz_mi_interval",
            _,
        ) => Risk::Overflow,
        _ => Risk::Any,
    }
}

fn of_node(node: Node) -> Risk {
    use Kind::*;
    match node.kind() {
        OpExpr(call) if is_comparison(call.operator()) => Risk::None,
        ScalarArrayOpExpr(call) if is_comparison(call.operator()) => Risk::None,
        DistinctExpr(call) if is_comparison(call.operator()) => Risk::None,
        ArrayExpr(array) if !array.is_nested() => Risk::None,
        OpExpr(_) | FuncExpr(_) | NullIfExpr(_) | ScalarArrayOpExpr(_) | DistinctExpr(_) | Aggref(_) => {
            node.functions().into_iter().map(of_function).max().unwrap_or(Risk::Any)
        }
        Var(_) | Const(_) | List | Clause | BoolExpr(_) | BooleanTest | NullTest(_) | CaseExpr(_) | CaseTestExpr
        | CoalesceExpr(_) | MinMaxExpr | RelabelType(_) | CollateExpr | FieldSelect(_) => Risk::None,
        _ => Risk::Any,
    }
}

/// Of a bound expression.
pub fn risk(bound: Node) -> Risk {
    let mut risk = Risk::None;
    bound.walk(|node, _| {
        risk = risk.max(of_node(node));
        risk < Risk::Any
    });
    risk
}
