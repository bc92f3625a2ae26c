//! What the server's caches hold of a type.

use pgrx::pg_sys::*;

/// The operators and support functions of the type under any domains. The server goes on writing
/// to the entry, so no reference to it may be kept. It lasts as long as the backend.
pub(super) fn live_cache_entry(oid: Oid) -> *mut TypeCacheEntry {
    let wanted = TYPECACHE_EQ_OPR
        | TYPECACHE_LT_OPR
        | TYPECACHE_GT_OPR
        | TYPECACHE_CMP_PROC_FINFO
        | TYPECACHE_HASH_EXTENDED_PROC_FINFO
        | TYPECACHE_BTREE_OPFAMILY;
    // SAFETY: lookups in the catalog cache.
    unsafe { lookup_type_cache(getBaseType(oid), wanted as i32) }
}

/// A copy of what [`live_cache_entry`] holds now.
pub(super) fn cache_entry(oid: Oid) -> TypeCacheEntry {
    // SAFETY: the entry is valid.
    unsafe { *live_cache_entry(oid) }
}

pub(super) fn is_deterministic(collation: Oid) -> bool {
    // SAFETY: a lookup in the catalog cache.
    collation == InvalidOid || unsafe { get_collation_isdeterministic(collation) }
}

/// The type, and the types that its values hold.
pub(super) fn contained_types(ty: Oid) -> Vec<Oid> {
    let (mut found, mut waiting) = (Vec::new(), vec![ty]);
    while let Some(ty) = waiting.pop() {
        if ty == InvalidOid || found.contains(&ty) {
            continue;
        }
        found.push(ty);
        // SAFETY: lookups in the catalog cache.
        waiting.extend(unsafe {
            [getBaseType(ty), get_element_type(ty), get_range_subtype(ty), get_multirange_range(ty)]
        });
        waiting.extend(field_types(ty));
    }
    found
}

/// Of a composite type, with `InvalidOid` for each field that was dropped. Others have none.
pub(super) fn field_types(ty: Oid) -> Vec<Oid> {
    // SAFETY: lookups in the catalog cache, and the descriptor is a copy.
    unsafe {
        if get_typtype(ty) as u8 != TYPTYPE_COMPOSITE {
            return Vec::new();
        }
        let desc = pgrx::PgTupleDesc::from_pg_unchecked(lookup_rowtype_tupdesc_copy(ty, -1));
        desc.iter().map(|attribute| attribute.atttypid).collect()
    }
}
