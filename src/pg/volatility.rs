//! What an expression's value depends on, besides its arguments.

#![allow(unsafe_op_in_unsafe_fn)]

use super::{is_builtin, node, text};
use pgrx::pg_sys::{self, Node, NodeTag, Oid};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dependence {
    /// At most on settings that a refresh restores, such as TimeZone.
    Nothing,
    Clock(String),
    /// On something that is not captured: tables, the role, or chance.
    Unseen(String),
}

const CLOCKS: [&str; 4] = ["now", "transaction_timestamp", "statement_timestamp", "clock_timestamp"];

/// Built-in STABLE functions whose names start so depend only on settings and their arguments.
const SETTLED: [&str; 37] = [
    "age",
    "anytextcat",
    "array_in",
    "array_out",
    "array_to_",
    "cash_",
    "concat",
    "convert",
    "date",
    "domain_in",
    "enum_",
    "extract",
    "generate_series",
    "in_range",
    "interval",
    "json",
    "length",
    "make_timestamptz",
    "money",
    "multirange_",
    "numeric",
    "overlaps",
    "phraseto_",
    "plainto_",
    "quote_",
    "range_",
    "record_",
    "row_to_json",
    "textanycat",
    "time",
    "to_char",
    "to_date",
    "to_json",
    "to_number",
    "to_t",
    "ts_",
    "websearch_",
];

/// These read values from text, which for a date or time may be `now` or `today`.
const PARSERS: [&str; 3] = ["_in", "_record", "_recordset"];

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

/// The type, and the types that its values hold.
pub unsafe fn contained_types(ty: Oid) -> Vec<Oid> {
    let (mut found, mut waiting) = (Vec::new(), vec![ty]);
    while let Some(ty) = waiting.pop() {
        if ty == pg_sys::InvalidOid || found.contains(&ty) {
            continue;
        }
        found.push(ty);
        waiting.extend([
            pg_sys::getBaseType(ty),
            pg_sys::get_element_type(ty),
            pg_sys::get_range_subtype(ty),
            pg_sys::get_multirange_range(ty),
        ]);
        if pg_sys::get_typtype(ty) as u8 == pg_sys::TYPTYPE_COMPOSITE {
            let desc = pgrx::PgTupleDesc::from_pg_unchecked(pg_sys::lookup_rowtype_tupdesc_copy(ty, -1));
            waiting.extend(desc.iter().map(|attribute| attribute.atttypid));
        }
    }
    found
}

/// Of the node itself, not of those below it.
pub unsafe fn dependence(node: *mut Node) -> Dependence {
    if let Some(value) = node::cast::<pg_sys::SQLValueFunction>(node, NodeTag::T_SQLValueFunction) {
        let name = text::string(pg_sys::deparse_expression(node, std::ptr::null_mut(), false, false));
        return if value.type_ == pg_sys::NAMEOID { Dependence::Unseen(name) } else { Dependence::Clock(name) };
    }
    let mut all = functions(node).into_iter().map(|function| of_function(function, node));
    all.find(|dependence| *dependence != Dependence::Nothing).unwrap_or(Dependence::Nothing)
}

unsafe fn of_function(function: Oid, node: *mut Node) -> Dependence {
    use pg_sys::{DATEOID, TIMEOID, TIMESTAMPOID, TIMESTAMPTZOID, TIMETZOID};
    let volatility = pg_sys::func_volatile(function) as u8;
    if volatility == pg_sys::PROVOLATILE_IMMUTABLE {
        return Dependence::Nothing;
    }
    let name = text::string(pg_sys::get_func_name(function));
    let is_stable = volatility == pg_sys::PROVOLATILE_STABLE;
    let unseen = Dependence::Unseen(format!("the {} function {name}()", if is_stable { "stable" } else { "volatile" }));
    if !is_builtin(function) {
        return unseen;
    }
    if CLOCKS.contains(&name.as_str())
        || name == "age" && pg_sys::get_func_nargs(function) == 1 && pg_sys::exprType(node) == pg_sys::INTERVALOID
    {
        return Dependence::Clock(format!("{name}()"));
    }
    let is_settled = name == "format" || name != "timeofday" && SETTLED.iter().any(|prefix| name.starts_with(prefix));
    let arguments: Vec<_> = argument_types(node).into_iter().flat_map(|ty| contained_types(ty)).collect();
    // The text of a regclass or its kin comes from the catalogs.
    let names_objects = |ty: &Oid| {
        is_builtin(*ty) && *ty != pg_sys::REGCONFIGOID && text::string(pg_sys::format_type_be(*ty)).starts_with("reg")
    };
    if !is_stable
        || !is_settled
        || arguments.iter().any(names_objects)
        || name == "age" && arguments == [pg_sys::XIDOID]
    {
        return unseen;
    }
    let result = contained_types(pg_sys::exprType(node));
    let gives_time = result.iter().any(|ty| [DATEOID, TIMEOID, TIMETZOID, TIMESTAMPOID, TIMESTAMPTZOID].contains(ty));
    let takes_zone_of_today = result == [TIMETZOID] && !arguments.contains(&TIMESTAMPTZOID);
    match gives_time && PARSERS.iter().any(|suffix| name.ends_with(suffix)) || takes_zone_of_today {
        true => Dependence::Unseen(format!(
            "a conversion to {} that can read the clock",
            text::string(pg_sys::format_type_be(result[0]))
        )),
        false => Dependence::Nothing,
    }
}

pub unsafe fn argument_types(node: *mut Node) -> Vec<Oid> {
    let arguments = match node::tag(node) {
        NodeTag::T_FuncExpr => node::items((*node.cast::<pg_sys::FuncExpr>()).args),
        NodeTag::T_OpExpr => node::items((*node.cast::<pg_sys::OpExpr>()).args),
        NodeTag::T_WindowFunc => node::items((*node.cast::<pg_sys::WindowFunc>()).args),
        NodeTag::T_CoerceViaIO => vec![(*node.cast::<pg_sys::CoerceViaIO>()).arg.cast()],
        NodeTag::T_Aggref => return node::oids((*node.cast::<pg_sys::Aggref>()).aggargtypes),
        _ => Vec::new(),
    };
    arguments.into_iter().map(|argument: *mut Node| pg_sys::exprType(argument)).collect()
}

pub unsafe fn reads_clock(root: *mut Node) -> bool {
    node::any(root, |node, _| matches!(dependence(node), Dependence::Clock(_)))
}
