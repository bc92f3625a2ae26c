//! An anonymous record, or an array of them, in a form that a table can hold.
//!
//! The server's own form names the record's type by a number that only one backend knows. This one
//! holds the fields' names and types. It sorts and hashes as the record does.

use super::datum::DatumLayout;
use super::type_cache::{contained_types, field_types, live_cache_entry};
use super::{KeyHasher, check_stack_depth, is_builtin};
use crate::batch::Value;
use crate::dvm::types::{ColumnType, Type};
use crate::error::{Error, SqlState};
use pgrx::pg_sys::{self, Datum, Oid};
use serde::{Deserialize, Serialize};
use std::cmp::Ordering;
use std::ffi::{CStr, CString};

/// Its values are only ever those that `Packed::of` made.
#[derive(Serialize, Deserialize)]
pub enum Packed {
    Null,
    Plain { ty: u32, collation: u32, shape: Vec<u32>, value: Value<'static> },
    Record(Vec<Field>),
    Array { dimensions: Vec<i32>, lower_bounds: Vec<i32>, elements: Vec<Packed> },
}

#[derive(Serialize, Deserialize)]
pub struct Field {
    name: CString,
    ty: ColumnType,
    value: Packed,
}

fn layout(ty: Oid) -> DatumLayout {
    // SAFETY: lookups in the catalog cache.
    unsafe { DatumLayout::new(ty, pg_sys::get_typlen(ty), pg_sys::get_typbyval(ty)) }
}

/// All that decides how a value of the type is laid out. `ALTER TYPE` can change it.
fn shape(ty: Oid) -> Vec<u32> {
    let types = if is_builtin(ty) { Vec::new() } else { contained_types(ty) };
    types.into_iter().flat_map(|ty| [vec![ty], field_types(ty)].concat()).map(Oid::to_u32).collect()
}

/// The value as a datum, if its type is still as it was.
fn plain_datum(ty: u32, known: &[u32], value: &Value) -> Datum {
    if shape(ty.into()) != known {
        Error::new(SqlState::WRONG_STATE, "the type of a field of a stored record has changed").raise();
    }
    layout(ty.into()).allocate(value)
}

fn mismatch() -> ! {
    Error::new(SqlState::INVALID_PARAMETER, "the value is not a record of that kind").raise()
}

/// Orders by the first pair that differs.
fn compare_all<'a>(pairs: impl Iterator<Item = (&'a Packed, &'a Packed)>) -> Ordering {
    pairs.map(|(left, right)| left.compare(right)).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}

impl Packed {
    /// # Safety
    /// `datum` is of the type `ty`, unless it is null.
    pub(super) unsafe fn of(ty: Oid, collation: Oid, datum: Datum, is_null: bool) -> Self {
        check_stack_depth();
        // SAFETY: see above.
        unsafe {
            match ty {
                _ if is_null => Self::Null,
                pg_sys::RECORDOID => Self::of_record(datum),
                pg_sys::RECORDARRAYOID => Self::of_array(datum),
                _ if ty != pg_sys::UNKNOWNOID && pg_sys::get_typtype(ty) as u8 == pg_sys::TYPTYPE_PSEUDO => mismatch(),
                _ => Self::Plain {
                    ty: ty.to_u32(),
                    collation: collation.to_u32(),
                    shape: shape(ty),
                    value: layout(ty).read(datum, false).into_owned(),
                },
            }
        }
    }

    unsafe fn of_record(datum: Datum) -> Self {
        // SAFETY: the datum is a record, whose header names its descriptor.
        unsafe {
            let header = pg_sys::pg_detoast_datum(datum.cast_mut_ptr()).cast::<pg_sys::HeapTupleHeaderData>();
            let ty = (*header).t_choice.t_datum;
            let desc = pg_sys::lookup_rowtype_tupdesc_copy(ty.datum_typeid, ty.datum_typmod);
            let field = |attribute: &pg_sys::FormData_pg_attribute| {
                let mut is_null = false;
                let datum = pg_sys::GetAttributeByNum(header, attribute.attnum, &raw mut is_null);
                Field {
                    name: CStr::from_ptr(attribute.attname.data.as_ptr()).into(),
                    ty: (attribute.atttypid.to_u32(), attribute.atttypmod, attribute.attcollation.to_u32()),
                    value: Self::of(attribute.atttypid, attribute.attcollation, datum, is_null),
                }
            };
            let desc = pgrx::PgTupleDesc::from_pg_unchecked(desc);
            Self::Record(desc.iter().filter(|attribute| !attribute.attisdropped).map(field).collect())
        }
    }

    unsafe fn of_array(datum: Datum) -> Self {
        // SAFETY: the datum is an array of records. Its header is followed by its lengths and lower bounds.
        unsafe {
            let array = pg_sys::pg_detoast_datum(datum.cast_mut_ptr()).cast::<pg_sys::ArrayType>();
            let (mut datums, mut nulls, mut count) = (std::ptr::null_mut(), std::ptr::null_mut(), 0);
            let (ty, align) = (pg_sys::RECORDOID, pg_sys::TYPALIGN_DOUBLE as _);
            pg_sys::deconstruct_array(array, ty, -1, false, align, &raw mut datums, &raw mut nulls, &raw mut count);
            let depth = (*array).ndim as usize;
            let (dimensions, lower_bounds) = std::slice::from_raw_parts(array.add(1).cast(), 2 * depth).split_at(depth);
            let element = |n| Self::of(ty, pg_sys::InvalidOid, *datums.add(n), *nulls.add(n));
            let elements = (0..count as usize).map(element).collect();
            Self::Array { dimensions: dimensions.to_vec(), lower_bounds: lower_bounds.to_vec(), elements }
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("it is plain data")
    }

    pub(super) fn decode(bytes: &[u8]) -> Self {
        postcard::from_bytes(bytes).unwrap_or_else(|_| Error::damaged("a stored record").raise())
    }

    /// The field at a position from 1, or itself for 0, as a value of the type `wanted`.
    pub fn unpack(&self, position: usize, wanted: &Type) -> Value<'static> {
        let part = match self {
            _ if position == 0 => self,
            Self::Record(fields) => &fields.get(position - 1).unwrap_or_else(|| mismatch()).value,
            _ => mismatch(),
        };
        let ty = match part {
            Self::Null => return Value::Null,
            Self::Plain { ty, .. } => Oid::from(*ty),
            Self::Record(_) => pg_sys::RECORDOID,
            Self::Array { .. } => pg_sys::RECORDARRAYOID,
        };
        if ty.to_u32() != wanted.oid {
            mismatch();
        }
        // SAFETY: the datum was just made, of that type.
        unsafe { layout(ty).read(part.datum(), false).into_owned() }
    }

    fn datum(&self) -> Datum {
        check_stack_depth();
        let datums = |values: Vec<&Self>| -> (Vec<_>, Vec<_>) {
            values.into_iter().map(|value| (value.datum(), matches!(value, Self::Null))).unzip()
        };
        match self {
            Self::Null => Datum::null(),
            Self::Plain { ty, shape, value, .. } => plain_datum(*ty, shape, value),
            // SAFETY: each datum is of its field's type.
            Self::Record(fields) => unsafe {
                let desc = pg_sys::CreateTemplateTupleDesc(fields.len() as i32);
                for (number, Field { name, ty: (oid, modifier, collation), .. }) in (1..).zip(fields) {
                    pg_sys::TupleDescInitEntry(desc, number, name.as_ptr(), (*oid).into(), *modifier, 0);
                    pg_sys::TupleDescInitEntryCollation(desc, number, (*collation).into());
                }
                let (mut values, mut nulls) = datums(fields.iter().map(|field| &field.value).collect());
                let tuple =
                    pg_sys::heap_form_tuple(pg_sys::BlessTupleDesc(desc), values.as_mut_ptr(), nulls.as_mut_ptr());
                pg_sys::HeapTupleHeaderGetDatum((*tuple).t_data)
            },
            // SAFETY: the elements are records, as many as the dimensions say.
            Self::Array { dimensions, lower_bounds, elements } => unsafe {
                let (mut values, mut nulls) = datums(elements.iter().collect());
                Datum::from(pg_sys::construct_md_array(
                    values.as_mut_ptr(),
                    nulls.as_mut_ptr(),
                    dimensions.len() as i32,
                    dimensions.as_ptr().cast_mut(),
                    lower_bounds.as_ptr().cast_mut(),
                    pg_sys::RECORDOID,
                    -1,
                    false,
                    pg_sys::TYPALIGN_DOUBLE as _,
                ))
            },
        }
    }

    /// As the server orders records and arrays. Where it would fail, this goes by types and bytes.
    pub fn compare(&self, other: &Self) -> Ordering {
        check_stack_depth();
        match (self, other) {
            (Self::Record(left), Self::Record(right)) => {
                compare_all(left.iter().zip(right).map(|(left, right)| (&left.value, &right.value)))
                    .then(left.len().cmp(&right.len()))
            }
            (
                Self::Array { dimensions, lower_bounds, elements },
                Self::Array { dimensions: other_dimensions, lower_bounds: other_bounds, elements: others },
            ) => compare_all(elements.iter().zip(others))
                .then(elements.len().cmp(&others.len()))
                .then(dimensions.len().cmp(&other_dimensions.len()))
                .then((dimensions, lower_bounds).cmp(&(other_dimensions, other_bounds))),
            (
                Self::Plain { ty, collation, shape, value },
                Self::Plain { ty: other_type, collation: other_collation, shape: other_shape, value: other },
            ) => (ty, collation).cmp(&(other_type, other_collation)).then_with(|| {
                let entry = live_cache_entry((*ty).into());
                // SAFETY: the entry is valid, and both datums are of its type.
                unsafe {
                    if value == other || (*entry).cmp_proc == pg_sys::InvalidOid {
                        return value.cmp(other);
                    }
                    let (left, right) = (plain_datum(*ty, shape, value), plain_datum(*ty, other_shape, other));
                    let function = &raw mut (*entry).cmp_proc_finfo;
                    (pg_sys::FunctionCall2Coll(function, (*collation).into(), left, right).value() as i32).cmp(&0)
                }
            }),
            _ => self.rank().cmp(&other.rank()),
        }
    }

    fn rank(&self) -> u8 {
        match self {
            Self::Plain { .. } => 0,
            Self::Record(_) => 1,
            Self::Array { .. } => 2,
            Self::Null => 3,
        }
    }

    /// The same for all that compare as equal.
    pub fn hash(&self) -> i64 {
        check_stack_depth();
        let combined = |hash: i64, part: &Self| hash.wrapping_mul(31).wrapping_add(part.hash());
        match self {
            Self::Null => 0,
            Self::Plain { ty, collation, shape, value } => {
                plain_datum(*ty, shape, value);
                KeyHasher::from_oids([((*ty).into(), (*collation).into())].into_iter()).hash([value])
            }
            Self::Record(fields) => fields.iter().map(|field| &field.value).fold(1, combined),
            Self::Array { elements, .. } => elements.iter().fold(1, combined),
        }
    }
}
