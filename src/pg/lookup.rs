//! What the system catalogs say of functions, operators, types and collations, by OID.
//!
//! Any OID may be passed: one that names nothing gives an empty answer or a server error.

use super::{Oid, text, type_cache};
use pgrx::pg_sys::{self, SysCacheIdentifier};

/// Whether PostgreSQL itself defines the object.
pub fn is_builtin(object: Oid) -> bool {
    super::is_builtin(object.into())
}

/// The name of one of PostgreSQL's own functions, and otherwise nothing.
pub fn builtin_name(function: Oid) -> String {
    if is_builtin(function) { function_name(function) } else { String::new() }
}

fn valid(oid: pg_sys::Oid) -> Option<Oid> {
    (oid != pg_sys::InvalidOid).then(|| oid.to_u32())
}

/// Columns of OIDs from the catalog row that a cache holds under one OID. Zeros are left out.
///
/// # Safety
/// The cache has one key, which is an OID, and its catalog has these attributes.
unsafe fn oid_columns(cache: SysCacheIdentifier::Type, key: Oid, numbers: impl IntoIterator<Item = i16>) -> Vec<Oid> {
    let cache = cache as i32;
    // SAFETY: see above. The row is read before it is released.
    unsafe {
        let Some(row) = pg_sys::SearchSysCache1(cache, pg_sys::Oid::from(key).into()).as_mut() else {
            return Vec::new();
        };
        let read = |number| pg_sys::SysCacheGetAttr(cache, row, number, &mut false).value() as Oid;
        let oids = numbers.into_iter().map(read).filter(|oid| *oid != 0).collect();
        pg_sys::ReleaseSysCache(row);
        oids
    }
}

fn schema_sql(schema: Oid) -> String {
    // SAFETY: a lookup in the catalog cache, which gives null or a NUL-terminated name.
    text::quoted(&unsafe { text::string(pg_sys::get_namespace_name(schema.into())) })
}

/// How a function is declared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Volatility {
    Immutable,
    Stable,
    Volatile,
}

pub fn function_volatility(function: Oid) -> Volatility {
    // SAFETY: a lookup in the catalog cache.
    match unsafe { pg_sys::func_volatile(function.into()) } as u8 {
        pg_sys::PROVOLATILE_IMMUTABLE => Volatility::Immutable,
        pg_sys::PROVOLATILE_STABLE => Volatility::Stable,
        _ => Volatility::Volatile,
    }
}

pub fn function_name(function: Oid) -> String {
    // SAFETY: a lookup in the catalog cache, which gives null or a NUL-terminated name.
    unsafe { text::string(pg_sys::get_func_name(function.into())) }
}

/// The function's name as SQL, with its schema.
pub fn function_sql(function: Oid) -> String {
    // SAFETY: a lookup in the catalog cache.
    let schema = unsafe { pg_sys::get_func_namespace(function.into()) };
    format!("{}.{}", schema_sql(schema.to_u32()), text::quoted(&function_name(function)))
}

/// The types of the function's arguments, by their names in the catalog, such as `int4`.
pub fn argument_type_names(function: Oid) -> Vec<String> {
    let (mut types, mut count) = (std::ptr::null_mut(), 0);
    // SAFETY: the server gives that many types, and each one's row is read before it is released.
    unsafe {
        pg_sys::get_func_signature(function.into(), &raw mut types, &raw mut count);
        let name = |position| {
            let row = pg_sys::typeidType(*types.add(position));
            let name = text::string(pg_sys::typeTypeName(row));
            pg_sys::ReleaseSysCache(row);
            name
        };
        (0..count as usize).map(name).collect()
    }
}

pub fn result_type(function: Oid) -> Oid {
    // SAFETY: a lookup in the catalog cache.
    unsafe { pg_sys::get_func_rettype(function.into()) }.to_u32()
}

/// The function's name as SQL, with its schema and the types of its arguments.
pub fn function_signature(function: Oid) -> String {
    // SAFETY: a lookup in the catalog cache, which gives a NUL-terminated name.
    unsafe { text::string(pg_sys::format_procedure_qualified(function.into())) }
}

pub fn is_strict(function: Oid) -> bool {
    // SAFETY: a lookup in the catalog cache.
    unsafe { pg_sys::func_strict(function.into()) }
}

pub fn is_leakproof(function: Oid) -> bool {
    // SAFETY: a lookup in the catalog cache.
    unsafe { pg_sys::get_func_leakproof(function.into()) }
}

/// The functions that an aggregate is made of. Any other function has none.
pub fn support_functions(aggregate: Oid) -> Vec<Oid> {
    // SAFETY: these are the attributes of pg_aggregate from `aggtransfn` to `aggmfinalfn`.
    unsafe { oid_columns(SysCacheIdentifier::AGGFNOID, aggregate, 4..=11) }
}

/// The operator by which the aggregate's result is the first of its inputs, as for MIN and MAX.
pub fn sort_operator(aggregate: Oid) -> Option<Oid> {
    // SAFETY: this is `aggsortop` of pg_aggregate.
    unsafe { oid_columns(SysCacheIdentifier::AGGFNOID, aggregate, [16]) }.pop()
}

pub fn operator_name(operator: Oid) -> String {
    // SAFETY: a lookup in the catalog cache, which gives null or a NUL-terminated name.
    unsafe { text::string(pg_sys::get_opname(operator.into())) }
}

/// An operator as SQL that means it under any search path that starts with `pg_catalog`.
pub fn operator_sql(operator: Oid) -> String {
    let name = operator_name(operator);
    if is_builtin(operator) {
        return name;
    }
    // SAFETY: this is `oprnamespace` of pg_operator.
    let schema = unsafe { oid_columns(SysCacheIdentifier::OPEROID, operator, [3]) }.pop();
    format!("OPERATOR({}.{name})", schema_sql(schema.expect("the operator exists")))
}

pub fn negator(operator: Oid) -> Option<Oid> {
    // SAFETY: a lookup in the catalog cache.
    valid(unsafe { pg_sys::get_negator(operator.into()) })
}

pub fn is_strict_operator(operator: Oid) -> bool {
    // SAFETY: lookups in the catalog cache.
    unsafe { pg_sys::op_strict(operator.into()) }
}

/// What an operator means to a B-tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    Less,
    LessOrEqual,
    Equal,
    GreaterOrEqual,
    Greater,
}

/// The operator's place in the default B-tree family of the type, if it has one.
pub fn strategy(operator: Oid, ty: Oid) -> Option<Strategy> {
    use Strategy::*;
    let family = type_cache::cache_entry(ty.into()).btree_opf;
    // SAFETY: a lookup in the catalog cache.
    let number = unsafe { pg_sys::get_op_opfamily_strategy(operator.into(), family) };
    [Less, LessOrEqual, Equal, GreaterOrEqual, Greater].get((number as usize).checked_sub(1)?).copied()
}

/// The `<` that sorts the type upward.
pub fn less_operator(ty: Oid) -> Option<Oid> {
    valid(type_cache::cache_entry(ty.into()).lt_opr)
}

/// The `>` that sorts the type downward.
pub fn greater_operator(ty: Oid) -> Option<Oid> {
    valid(type_cache::cache_entry(ty.into()).gt_opr)
}

/// The type's name as SQL.
pub fn type_sql(ty: Oid) -> String {
    // SAFETY: a lookup in the catalog cache, which gives a NUL-terminated name.
    unsafe { text::string(pg_sys::format_type_be(ty.into())) }
}

/// The type under any domains.
pub fn base_type(ty: Oid) -> Oid {
    // SAFETY: lookups in the catalog cache.
    unsafe { pg_sys::getBaseType(ty.into()) }.to_u32()
}

/// The type of arrays of it.
pub fn array_type(ty: Oid) -> Option<Oid> {
    // SAFETY: a lookup in the catalog cache.
    valid(unsafe { pg_sys::get_array_type(ty.into()) })
}

pub fn is_domain_or_pseudo_type(ty: Oid) -> bool {
    // SAFETY: a lookup in the catalog cache.
    matches!(unsafe { pg_sys::get_typtype(ty.into()) } as u8, pg_sys::TYPTYPE_DOMAIN | pg_sys::TYPTYPE_PSEUDO)
}

/// The type, and the types that its values hold.
pub fn contained_types(ty: Oid) -> Vec<Oid> {
    type_cache::contained_types(ty.into()).into_iter().map(pg_sys::Oid::to_u32).collect()
}

pub fn input_function(ty: Oid) -> Oid {
    let (mut function, mut parameter) = (pg_sys::InvalidOid, pg_sys::InvalidOid);
    // SAFETY: a lookup in the catalog cache, which writes to the places given.
    unsafe { pg_sys::getTypeInputInfo(ty.into(), &raw mut function, &raw mut parameter) };
    function.to_u32()
}

pub fn output_function(ty: Oid) -> Oid {
    let mut function = pg_sys::InvalidOid;
    // SAFETY: a lookup in the catalog cache, which writes to the places given.
    unsafe { pg_sys::getTypeOutputInfo(ty.into(), &raw mut function, &mut false) };
    function.to_u32()
}

/// The function that casts the type to `json`, if a function does.
pub fn cast_to_json(ty: Oid) -> Option<Oid> {
    cast_function(ty, pg_sys::JSONOID.to_u32())
}

/// The function that casts the one type to the other, if a function does.
pub fn cast_function(ty: Oid, target: Oid) -> Option<Oid> {
    let (mut function, context) = (pg_sys::InvalidOid, pg_sys::CoercionContext::COERCION_EXPLICIT);
    // SAFETY: lookups in the catalog cache, which write to the place given.
    let path = unsafe { pg_sys::find_coercion_pathway(target.into(), ty.into(), context, &raw mut function) };
    (path == pg_sys::CoercionPathType::COERCION_PATH_FUNC).then(|| function.to_u32())
}

/// The collation's name as SQL.
pub fn collation_sql(collation: Oid) -> String {
    // SAFETY: a lookup in the catalog cache, which gives a NUL-terminated name.
    unsafe { text::string(pg_sys::generate_collation_name(collation.into())) }
}

/// Whether only identical strings are equal under the collation. True of no collation at all.
pub fn is_deterministic(collation: Oid) -> bool {
    type_cache::is_deterministic(collation.into())
}
