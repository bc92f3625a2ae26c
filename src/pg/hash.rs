//! Hashes keys so that equal ones agree. The hashes are stored, so they must not change.

use super::datum::{DatumLayout, Holder};
use super::{ffi, type_cache, types};
use crate::batch::Value;
use crate::dvm::types::Type;
use pgrx::pg_sys;

enum Method {
    Image,
    Function(*mut pg_sys::FmgrInfo, pg_sys::Oid, DatumLayout),
    /// Equal values can differ, and the type has no hash function.
    Nothing,
}

/// Hashes keys of given types.
pub struct KeyHasher {
    methods: Vec<Method>,
    holder: Holder,
}

/// The finalizer of SplitMix64.
#[inline]
fn mix(mut word: u64) -> u64 {
    word = (word ^ word >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    word = (word ^ word >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    word ^ word >> 31
}

impl KeyHasher {
    pub fn new<'a>(types: impl IntoIterator<Item = &'a Type>) -> Self {
        Self::from_oids(types.into_iter().map(|ty| (ty.oid.into(), ty.collation.into())))
    }

    /// Each type comes with its collation.
    pub(super) fn from_oids(types: impl Iterator<Item = (pg_sys::Oid, pg_sys::Oid)>) -> Self {
        let method = |(oid, collation)| {
            let live = type_cache::live_cache_entry(oid);
            // SAFETY: the entry is valid, and lasts as long as the backend.
            let (entry, function) = unsafe { (*live, &raw mut (*live).hash_extended_proc_finfo) };
            if entry.eq_opr == pg_sys::InvalidOid || types::equal_is_identical(entry.type_id, collation) {
                return Method::Image;
            }
            if entry.hash_extended_proc == pg_sys::InvalidOid {
                return Method::Nothing;
            }
            let collation = if collation == pg_sys::InvalidOid { entry.typcollation } else { collation };
            let layout = DatumLayout::new(oid, entry.typlen, entry.typbyval);
            Method::Function(function, collation, layout)
        };
        Self { methods: types.map(method).collect(), holder: Holder::default() }
    }

    #[inline]
    pub fn hash<'a>(&mut self, values: impl IntoIterator<Item = &'a Value<'a>>) -> i64 {
        let mut hash = 0;
        for (method, value) in self.methods.iter().zip(values) {
            // SAFETY: the datum has the function's type, and the bytes have their length.
            let part = unsafe {
                match (method, value) {
                    (Method::Nothing, _) | (_, Value::Null) => 0x9E37_79B9_7F4A_7C15,
                    (Method::Image, Value::Word(word)) => *word as u64,
                    (Method::Image, Value::Bytes(bytes)) => {
                        ffi::hash_bytes_extended(bytes.as_ptr(), bytes.len() as i32, 0)
                    }
                    (Method::Function(function, collation, layout), _) => {
                        let datum = self.holder.hold(*layout, value);
                        pg_sys::FunctionCall2Coll(*function, *collation, datum, 0.into()).value() as u64
                    }
                }
            };
            hash = mix(u64::wrapping_add(hash, part).wrapping_add(1));
        }
        hash as i64
    }
}
