//! Carries errors between Rust and the server.

use super::{Local, ffi, text};
use crate::error::{Error, Origin, Result, SqlState, Subject};
use pgrx::pg_sys::{self, panic::CaughtError};
use std::any::Any;
use std::ffi::{CStr, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;

/// A report's origin goes through the server as the name of the routine that raised it.
const ROUTINES: [(Origin, &CStr); 2] = [(Origin::Extension, c"pg_trickle"), (Origin::Interrupt, c"ProcessInterrupts")];

/// The last error that any `catch` has seen. That of a parallel worker passes by all those that began
/// after the worker did.
static LAST_ERROR: Local<Option<Error>> = Local::new(None);

pub(super) fn code_of(state: SqlState) -> i32 {
    state.0.iter().rev().fold(0, |code, digit| code << 6 | i32::from(digit - b'0'))
}

fn state_of(code: i32) -> SqlState {
    SqlState(std::array::from_fn(|n| (code >> (6 * n) & 0x3F) as u8 + b'0'))
}

/// # Safety
/// Its strings are null or NUL-terminated.
unsafe fn copy_of(data: &pg_sys::ErrorData) -> Error {
    // SAFETY: see above.
    let words = |text: *const std::ffi::c_char| unsafe { text::optional(text) };
    let mut error = Error::new(state_of(data.sqlerrcode), words(data.message).unwrap_or_default());
    (error.detail, error.hint, error.context) = (words(data.detail), words(data.hint), words(data.context));
    let routine = words(data.funcname).unwrap_or_default();
    let known = ROUTINES.iter().find(|(_, name)| name.to_bytes() == routine.as_bytes());
    error.origin = known.map_or(Origin::Server, |(origin, _)| *origin);
    error.particulars.subject = Subject {
        schema: words(data.schema_name),
        table: words(data.table_name),
        column: words(data.column_name),
        data_type: words(data.datatype_name),
        constraint: words(data.constraint_name),
    };
    error.particulars.query = words(data.internalquery);
    error.particulars.position = if data.internalquery.is_null() { data.cursorpos } else { data.internalpos };
    error
}

/// Keeps the server's latest error for a `catch`, with the context that arose within that. pgrx's
/// copy loses the context, unknown SQLSTATEs and any text that is not UTF-8.
unsafe extern "C-unwind" fn remember(latest: *mut c_void) {
    if super::allocator::is_ending() {
        return;
    }
    // SAFETY: `catch` passes the place. The server calls this while it builds a report, which must
    // not be copied into the context that it lives in.
    unsafe {
        let before = pg_sys::MemoryContextSwitchTo(pg_sys::TopMemoryContext);
        let data = pg_sys::CopyErrorData();
        if (*data).elevel == pg_sys::PGERROR as i32 {
            let error = copy_of(&*data);
            LAST_ERROR.with(|last| *last = Some(error.clone()));
            *latest.cast::<Option<Error>>() = Some(error);
        }
        pg_sys::FreeErrorData(data);
        pg_sys::MemoryContextSwitchTo(before);
    }
}

fn error_of(payload: Box<dyn Any + Send>, latest: Option<Error>) -> Error {
    let payload = match payload.downcast::<Error>() {
        Ok(error) => return *error,
        Err(payload) => payload,
    };
    let message = match payload.downcast_ref::<CaughtError>() {
        Some(CaughtError::PostgresError(report)) => {
            let last = LAST_ERROR.with(Option::take).filter(|last| last.message == report.message());
            let bare = || Error::new(state_of(report.sql_error_code() as i32), report.message());
            return latest.or(last).unwrap_or_else(|| Error { origin: Origin::Server, ..bare() });
        }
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
        let (previous, mut latest) = (pg_sys::error_context_stack, None::<Error>);
        let arg = (&raw mut latest).cast();
        let mut callback = pg_sys::ErrorContextCallback { previous, callback: Some(remember), arg };
        pg_sys::error_context_stack = &raw mut callback;
        let outcome = catch_unwind(AssertUnwindSafe(work));
        pg_sys::error_context_stack = previous;
        outcome.map_err(|payload| error_of(payload, latest))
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
        Err(error) => error_data(pg_sys::PGERROR, for_client(error)),
    };
    // SAFETY: the report points only to the server's memory.
    unsafe { ffi::ThrowErrorData(&raw mut data) };
    unreachable!("an error does not return")
}

/// Every error leaves through here, so none can give an owner's text away.
#[cold]
fn for_client(error: Error) -> Error {
    let Some(censored) = error.censored() else { return error };
    // A failure to log it must not take its place.
    _ = catch(|| log(error));
    censored
}

#[cold]
fn error_data(level: u32, error: Error) -> pg_sys::ErrorData {
    let optional = |words: &Option<String>| words.as_deref().map_or(null_mut(), text::allocate);
    let (particulars, subject) = (&error.particulars, &error.particulars.subject);
    let (cursorpos, internalpos) =
        if particulars.query.is_some() { (0, particulars.position) } else { (particulars.position, 0) };
    let routine = ROUTINES.iter().find(|(origin, _)| *origin == error.origin);
    pg_sys::ErrorData {
        elevel: level as i32,
        filename: c"pg_trickle".as_ptr(),
        funcname: routine.map_or(std::ptr::null(), |(_, name)| name.as_ptr()),
        sqlerrcode: code_of(error.state),
        message: text::allocate(&error.message),
        detail: optional(&error.detail),
        hint: optional(&error.hint),
        context: optional(&error.context),
        schema_name: optional(&subject.schema),
        table_name: optional(&subject.table),
        column_name: optional(&subject.column),
        datatype_name: optional(&subject.data_type),
        constraint_name: optional(&subject.constraint),
        cursorpos,
        internalpos,
        internalquery: optional(&particulars.query),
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

/// Sleeps, and answers a cancel before and after.
pub fn pause(time: std::time::Duration) {
    check_for_interrupts();
    std::thread::sleep(time);
    check_for_interrupts();
}

pub fn check_stack_depth() {
    // SAFETY: it only compares addresses.
    unsafe { pg_sys::check_stack_depth() }
}
