//! Converts between the server's datums and values.

use super::{ffi, is_builtin};
use crate::batch::{Value, memory};
use crate::dvm::types::Type;
use crate::error::Error;
use pgrx::pg_sys::{self, Datum};
use pgrx::varlena;

/// How a type's datums are represented.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DatumLayout {
    Word(u8),
    Fixed(usize),
    Varlena,
    /// A composite, whose fields may be compressed.
    Row,
    CString,
}

impl DatumLayout {
    pub fn new(oid: pg_sys::Oid, length: i16, by_value: bool) -> Self {
        // SAFETY: a lookup in the catalog cache.
        let is_row = || oid == pg_sys::RECORDOID || !is_builtin(oid) && unsafe { pg_sys::type_is_rowtype(oid) };
        match length {
            _ if by_value => Self::Word(length as u8),
            -1 if is_row() => Self::Row,
            -1 => Self::Varlena,
            -2 => Self::CString,
            _ => Self::Fixed(length as usize),
        }
    }

    pub fn of(ty: &Type) -> Self {
        Self::new(ty.oid.into(), ty.length, ty.by_value)
    }

    /// # Safety
    /// `desc` is a valid descriptor.
    pub unsafe fn all(desc: pg_sys::TupleDesc) -> Vec<Self> {
        // SAFETY: see above.
        let desc = unsafe { pgrx::PgTupleDesc::from_pg_unchecked(desc) };
        desc.iter().map(|attribute| Self::new(attribute.atttypid, attribute.attlen, attribute.attbyval)).collect()
    }

    /// # Safety
    /// `datum` has this layout and lives for `'a`.
    #[inline(always)]
    pub unsafe fn read<'a>(self, datum: Datum, is_null: bool) -> Value<'a> {
        let (word, pointer) = (datum.value() as i64, datum.cast_mut_ptr::<pg_sys::varlena>());
        // SAFETY: see above.
        unsafe {
            match self {
                _ if is_null => Value::Null,
                Self::Word(bytes) => Value::Word(word << (64 - 8 * bytes) >> (64 - 8 * bytes)),
                Self::Fixed(length) => std::slice::from_raw_parts(pointer.cast::<u8>(), length).into(),
                Self::CString => std::ffi::CStr::from_ptr(pointer.cast()).to_bytes_with_nul().into(),
                Self::Varlena if varlena::varatt_is_4b_u(pointer) => contents(pointer).into(),
                Self::Varlena if varlena::varatt_is_1b(pointer) && !varlena::varatt_is_1b_e(pointer) => {
                    contents(pointer).into()
                }
                Self::Varlena | Self::Row => self.expand(pointer),
            }
        }
    }

    /// Decompresses a datum, so that its image does not depend on how it was stored.
    #[inline(never)]
    unsafe fn expand(self, stored: *mut pg_sys::varlena) -> Value<'static> {
        // SAFETY: as for `read`. Only copies that were made here are freed.
        unsafe {
            let plain = pg_sys::pg_detoast_datum(stored);
            let value = if self == Self::Row {
                let header = plain.cast::<pg_sys::HeapTupleHeaderData>();
                let fields = (*header).t_choice.t_datum;
                let desc = pg_sys::lookup_rowtype_tupdesc_copy(fields.datum_typeid, fields.datum_typmod);
                let flat = ffi::toast_flatten_tuple_to_datum(header, varlena::varsize_any(plain) as u32, desc);
                let value = memory::copy(contents(flat.cast_mut_ptr()));
                pg_sys::pfree(flat.cast_mut_ptr());
                pg_sys::FreeTupleDesc(desc);
                value
            } else {
                memory::copy(contents(plain))
            };
            if plain != stored {
                pg_sys::pfree(plain.cast());
            }
            value.into()
        }
    }

    /// A datum in the server's current memory context.
    pub fn allocate(self, value: &Value) -> Datum {
        // SAFETY: the space has the length that `write` needs.
        unsafe { self.write(value, || pg_sys::palloc(4 + value.bytes().map_or(0, <[u8]>::len)).cast()) }
    }

    /// # Safety
    /// `space` gives aligned room for the value's bytes and four more.
    #[inline]
    unsafe fn write(self, value: &Value, space: impl FnOnce() -> *mut u8) -> Datum {
        let (header, bytes) = match (self, value) {
            (_, Value::Null) => return Datum::null(),
            (Self::Word(_), Value::Word(word)) => return Datum::from(*word),
            (Self::Varlena | Self::Row, Value::Bytes(bytes)) => (4, bytes),
            (Self::Fixed(length), Value::Bytes(bytes)) if length == bytes.len() => (0, bytes),
            (Self::CString, Value::Bytes(bytes)) if bytes.last() == Some(&0) => (0, bytes),
            _ => Error::damaged("a stored value").raise(),
        };
        let start = space();
        // SAFETY: see above.
        unsafe {
            if header > 0 {
                varlena::set_varsize_4b(start.cast(), (header + bytes.len()) as i32);
            }
            start.add(header).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        }
        Datum::from(start)
    }
}

#[inline]
unsafe fn contents<'a>(plain: *const pg_sys::varlena) -> &'a [u8] {
    // SAFETY: the caller passes a varlena that is neither compressed nor external.
    unsafe { std::slice::from_raw_parts(varlena::vardata_any(plain).cast(), varlena::varsize_any_exhdr(plain)) }
}

/// Room for one datum, which is valid until the next is put there.
#[derive(Clone, Default)]
pub struct Holder(Vec<u64>);

impl Holder {
    #[inline]
    pub fn hold(&mut self, layout: DatumLayout, value: &Value) -> Datum {
        let space = || {
            memory::reserve(&mut self.0, value.bytes().map_or(0, <[u8]>::len) / 8 + 2);
            self.0.as_mut_ptr().cast()
        };
        // SAFETY: the vector is empty, so its capacity is what was reserved.
        unsafe { layout.write(value, space) }
    }
}

/// Reads one attribute, counted from zero.
///
/// # Safety
/// The slot holds a tuple that has the attribute, with that layout, for `'a`.
#[inline(always)]
pub unsafe fn attribute<'a>(slot: *mut pg_sys::TupleTableSlot, position: usize, layout: DatumLayout) -> Value<'a> {
    // SAFETY: see above.
    unsafe {
        deform(slot, position + 1);
        layout.read(*(*slot).tts_values.add(position), *(*slot).tts_isnull.add(position))
    }
}

/// Whether an attribute has the same bytes in two rows, be those the value's or its place in TOAST.
///
/// # Safety
/// Both slots have been deformed as far as the attribute, which has that layout.
#[inline]
pub unsafe fn is_stored_alike(slots: [*mut pg_sys::TupleTableSlot; 2], position: usize, layout: DatumLayout) -> bool {
    // SAFETY: see above.
    unsafe {
        let [(a, a_is_null), (b, b_is_null)] =
            slots.map(|slot| (*(*slot).tts_values.add(position), *(*slot).tts_isnull.add(position)));
        let stored = |datum: Datum| {
            std::slice::from_raw_parts(datum.cast_mut_ptr::<u8>(), varlena::varsize_any(datum.cast_mut_ptr()))
        };
        match layout {
            _ if a_is_null || b_is_null => a_is_null == b_is_null,
            DatumLayout::Varlena | DatumLayout::Row => stored(a) == stored(b),
            _ => layout.read(a, false) == layout.read(b, false),
        }
    }
}

/// # Safety
/// The slot holds a tuple of at least `count` attributes.
#[inline]
pub unsafe fn deform(slot: *mut pg_sys::TupleTableSlot, count: usize) {
    // SAFETY: see above.
    unsafe {
        if ((*slot).tts_nvalid as usize) < count {
            pg_sys::slot_getsomeattrs_int(slot, count as i32);
        }
    }
}
