//! Looks up what the operators need to know of a type.

use super::type_cache::{cache_entry, contained_types, field_types, is_deterministic};
use super::{is_builtin, lookup, text};
use crate::dvm::logical::tree::Builtins;
use crate::dvm::types::{Family, Type};
use pgrx::pg_sys::*;
use std::rc::Rc;
use std::string::String;

pub fn builtins() -> Builtins {
    let [boolean, bigint, bytes] = [BOOLOID, INT8OID, BYTEAOID].map(|oid| type_of(oid.to_u32(), -1, 0));
    Builtins { boolean, bigint, bytes }
}

/// Whether equal values have equal images, whatever the modifier.
pub(super) fn equal_is_identical(base: Oid, collation: Oid) -> bool {
    match base {
        BOOLOID | CHAROID | INT2OID | INT4OID | INT8OID | OIDOID | DATEOID | TIMEOID | TIMESTAMPOID
        | TIMESTAMPTZOID | UUIDOID | BYTEAOID | MONEYOID | BITOID | VARBITOID => true,
        TEXTOID | VARCHAROID | NAMEOID => is_deterministic(collation),
        // SAFETY: a lookup in the catalog cache.
        _ => !is_builtin(base) && unsafe { type_is_enum(base) },
    }
}

pub fn type_of(oid: u32, modifier: i32, collation: u32) -> Rc<Type> {
    let (oid, collation) = (Oid::from(oid), Oid::from(collation));
    // SAFETY: lookups in the catalog cache, which give NUL-terminated strings.
    unsafe {
        let mut base_modifier = modifier;
        let base = getBaseTypeAndTypmod(oid, &raw mut base_modifier);
        let entry = cache_entry(base);
        // A name may be read under another search path than it is printed under.
        let qualified = |object: Oid, print: &dyn Fn() -> *mut std::ffi::c_char| {
            text::string(if lookup::is_builtin(object.to_u32()) {
                print()
            } else {
                super::session::with_safe_path(print)
            })
        };
        let own_collation = get_typcollation(oid);
        let collation = if collation == InvalidOid || own_collation == InvalidOid { own_collation } else { collation };
        let is_bounded = |limit| (0..=limit).contains(&base_modifier);
        Rc::new(Type {
            oid: oid.to_u32(),
            modifier,
            collation: collation.to_u32(),
            sql: qualified(oid, &|| format_type_with_typemod(oid, modifier)),
            collate: match collation == own_collation {
                true => String::new(),
                false => format!(" COLLATE {}", qualified(collation, &|| generate_collation_name(collation))),
            },
            length: entry.typlen,
            by_value: entry.typbyval,
            family: match base {
                INT2OID | INT4OID | INT8OID => Family::Integer,
                BOOLOID | DATEOID | TIMEOID | TIMESTAMPOID | TIMESTAMPTZOID => Family::Ordinal,
                FLOAT4OID => Family::Float4,
                FLOAT8OID => Family::Float8,
                NUMERICOID => Family::Numeric,
                _ => Family::Other,
            },
            is_domain: base != oid,
            storable: entry.typtype != TYPTYPE_PSEUDO as std::ffi::c_char,
            packs: None,
            equals: (entry.eq_opr != InvalidOid).then(|| lookup::operator_sql(entry.eq_opr.to_u32())),
            sortable: entry.cmp_proc != InvalidOid,
            hashable: entry.hash_extended_proc != InvalidOid,
            equal_is_identical: equal_is_identical(base, collation)
                || base_modifier >= 0 && (base == NUMERICOID || base == BPCHAROID && is_deterministic(collation)),
            short: match base {
                VARCHAROID | BPCHAROID => is_bounded(200),
                NUMERICOID => base_modifier >= 0,
                _ => (1..=64).contains(&entry.typlen),
            },
        })
    }
}

/// Which fields each composite type within the type has. A value's hash changes along with this.
pub fn composite_shapes(ty: &Type) -> String {
    let fields = contained_types(ty.oid.into()).into_iter().flat_map(field_types);
    fields.map(|field| if field == InvalidOid { '-' } else { '+' }).collect()
}

/// Whether gathering statistics of the type could call a function that an ordinary user wrote.
pub fn may_run_user_code(ty: &Type) -> bool {
    // SAFETY: a lookup in the catalog cache.
    contained_types(ty.oid.into()).into_iter().any(|ty| !is_builtin(ty) && unsafe { type_is_range(ty) })
}
