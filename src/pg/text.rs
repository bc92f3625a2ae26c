//! Text between the server's encoding and Rust's.
//!
//! In a database that is not UTF-8, each byte stands for the character of that number. That is
//! lossless for every encoding, and we only ever hand such text back.

use crate::batch::Value;
use pgrx::pg_sys;
use std::borrow::Cow;
use std::ffi::{CStr, c_char};

fn is_utf8() -> bool {
    // SAFETY: it reads a global.
    unsafe { pg_sys::GetDatabaseEncoding() == pg_sys::pg_enc::PG_UTF8 as i32 }
}

pub fn decode(bytes: &[u8]) -> String {
    match bytes.is_ascii() || is_utf8() {
        true => String::from_utf8_lossy(bytes).into_owned(),
        false => bytes.iter().copied().map(char::from).collect(),
    }
}

pub fn encode(text: &str) -> Cow<'_, [u8]> {
    match text.is_ascii() || is_utf8() {
        true => text.as_bytes().into(),
        false => text.chars().map(|character| u8::try_from(character).unwrap_or(b'?')).collect(),
    }
}

/// A value of type `text`.
pub fn value(text: &str) -> Value<'_> {
    Value::Bytes(encode(text))
}

/// The text of a value of type `text`.
pub fn of(value: &Value) -> Option<String> {
    value.bytes().map(decode)
}

/// The text as a string constant in SQL.
pub fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', r"\\").replace('\'', "''"))
}

/// The name as SQL, quoted only if it has to be.
pub fn quoted(name: &str) -> String {
    // SAFETY: both strings are NUL-terminated.
    unsafe { string(pg_sys::quote_identifier(allocate(name))) }
}

/// A copy in the server's current memory context.
pub(super) fn allocate(text: &str) -> *mut c_char {
    let bytes = encode(text);
    // SAFETY: it reads no more than the length given.
    unsafe { pg_sys::pnstrdup(if bytes.is_empty() { c"".as_ptr() } else { bytes.as_ptr().cast() }, bytes.len()) }
}

/// # Safety
/// `text` is null or NUL-terminated.
pub(super) unsafe fn optional(text: *const c_char) -> Option<String> {
    // SAFETY: see above.
    (!text.is_null()).then(|| decode(unsafe { CStr::from_ptr(text) }.to_bytes()))
}

/// # Safety
/// As for `optional`.
pub(super) unsafe fn string(text: *const c_char) -> String {
    // SAFETY: see above.
    unsafe { optional(text) }.unwrap_or_default()
}
