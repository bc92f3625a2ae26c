//! Carries errors between Rust and the server.

use super::{Local, ffi, text};
use crate::error::{Error, Result, SqlState};
use pgrx::pg_sys::{self, panic::CaughtError};
use std::any::Any;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;

/// The server's latest error. pgrx's copy loses its context, unknown SQLSTATEs and any text that
/// is not UTF-8.
static LATEST: Local<Option<Error>> = Local::new(None);

unsafe extern "C-unwind" fn remember(_: *mut c_void) {
    // SAFETY: the server calls this while it builds a report, which must not be copied into the
    // context that it lives in.
    unsafe {
        let before = pg_sys::MemoryContextSwitchTo(pg_sys::TopMemoryContext);
        let data = pg_sys::CopyErrorData();
        if (*data).elevel == pg_sys::PGERROR as i32 {
            let state = SqlState(std::array::from_fn(|n| ((*data).sqlerrcode >> (6 * n) & 0x3F) as u8 + b'0'));
            let mut error = Error::new(state, text::optional((*data).message).unwrap_or_default());
            error.detail = text::optional((*data).detail);
            error.hint = text::optional((*data).hint);
            error.context = text::optional((*data).context);
            LATEST.with(|latest| *latest = Some(error));
        }
        pg_sys::FreeErrorData(data);
        pg_sys::MemoryContextSwitchTo(before);
    }
}

fn error_of(payload: Box<dyn Any + Send>) -> Error {
    let payload = match payload.downcast::<Error>() {
        Ok(error) => return *error,
        Err(payload) => payload,
    };
    let message = match payload.downcast_ref::<CaughtError>() {
        Some(CaughtError::PostgresError(report)) => match LATEST.with(Option::take) {
            Some(error) => return error,
            None => report.message(),
        },
        Some(CaughtError::ErrorReport(report) | CaughtError::RustPanic { ereport: report, .. }) => report.message(),
        None => match payload.downcast_ref::<String>() {
            Some(message) => message.as_str(),
            None => payload.downcast_ref::<&str>().copied().unwrap_or("unknown panic"),
        },
    };
    Error::new(SqlState::INTERNAL, message)
}

/// Stops an error. The caller must then abort the transaction or subtransaction, or raise it again.
#[inline]
pub fn catch<T>(work: impl FnOnce() -> T) -> Result<T> {
    // SAFETY: the callback is off the stack again before it goes out of scope.
    unsafe {
        let previous = pg_sys::error_context_stack;
        let mut callback = pg_sys::ErrorContextCallback { previous, callback: Some(remember), arg: null_mut() };
        pg_sys::error_context_stack = &raw mut callback;
        let outcome = catch_unwind(AssertUnwindSafe(work));
        pg_sys::error_context_stack = previous;
        outcome.map_err(error_of)
    }
}

/// Wraps the whole body of a function that the server calls, and turns errors into its own.
///
/// # Safety
/// An error jumps over the caller, which must hold nothing that needs dropping.
#[inline]
pub unsafe fn boundary<T>(work: impl FnOnce() -> T) -> T {
    let mut data = match catch(work) {
        Ok(value) => return value,
        Err(error) => error_data(pg_sys::PGERROR, error),
    };
    // SAFETY: the report points only to the server's memory.
    unsafe { ffi::ThrowErrorData(&raw mut data) };
    unreachable!("an error does not return")
}

#[cold]
fn error_data(level: u32, error: Error) -> pg_sys::ErrorData {
    let optional = |words: &Option<String>| words.as_deref().map_or(null_mut(), text::allocate);
    pg_sys::ErrorData {
        elevel: level as i32,
        filename: c"pg_trickle".as_ptr(),
        sqlerrcode: error.state.0.iter().rev().fold(0, |code, digit| code << 6 | i32::from(digit - b'0')),
        message: text::allocate(&error.message),
        detail: optional(&error.detail),
        hint: optional(&error.hint),
        context: optional(&error.context),
        ..Default::default()
    }
}

fn report(level: u32, message: Error) {
    let mut data = error_data(level, message);
    // SAFETY: the closure holds nothing that needs dropping.
    unsafe { pg_sys::ffi::pg_guard_ffi_boundary(|| ffi::ThrowErrorData(&raw mut data)) }
}

pub fn notice(message: Error) {
    report(pg_sys::NOTICE, message);
}

/// Writes to the server's log, and never to the client.
pub fn log(message: Error) {
    report(pg_sys::LOG_SERVER_ONLY, message);
}

pub fn warning(message: Error) {
    report(pg_sys::WARNING, message);
}

#[inline]
pub fn check_for_interrupts() {
    pgrx::check_for_interrupts!();
}

pub fn check_stack_depth() {
    // SAFETY: it only compares addresses.
    unsafe { pg_sys::check_stack_depth() }
}
