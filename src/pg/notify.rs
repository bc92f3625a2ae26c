//! NOTIFY.

use super::{ffi, text};
use pgrx::pg_sys;

pub fn is_channel(name: &str) -> bool {
    (1..pg_sys::NAMEDATALEN as usize).contains(&text::encode(name).len())
}

/// Listeners hear of it if the transaction commits.
pub fn send(channel: &str, payload: &str) {
    // SAFETY: both strings are NUL-terminated, and the server copies them.
    unsafe { ffi::Async_Notify(text::allocate(channel), text::allocate(payload)) }
}
