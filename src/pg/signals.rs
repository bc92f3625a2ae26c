//! What our background processes do on a signal: make way, or leave word that they did not fail.

use super::background::{TYPE_PREFIX, die, pqsignal};
use pgrx::pg_sys;
use std::ffi::{CStr, c_int};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed};

// None of these raises an error.
unsafe extern "C-unwind" {
    fn StatementCancelHandler(signal: c_int);
    fn SignalHandlerForCrashExit(signal: c_int);
    safe fn ftruncate(file: RawFd, length: i64) -> c_int;
    pub(super) safe fn kill(pid: c_int, signal: c_int) -> c_int;
}

static MAY_YIELD: AtomicBool = AtomicBool::new(false);
static HAS_YIELDED: AtomicBool = AtomicBool::new(false);
static EMPTIED_FILE: AtomicI32 = AtomicI32::new(-1);

/// # Safety
/// Signals are still blocked, in a background process that has just started.
pub(super) unsafe fn install() {
    unsafe extern "C-unwind" fn on_request(signal: c_int) {
        if MAY_YIELD.load(Relaxed) {
            HAS_YIELDED.store(true, Relaxed);
            // SAFETY: it is a signal handler.
            unsafe { StatementCancelHandler(signal) }
        }
    }
    unsafe extern "C-unwind" fn on_stop(signal: c_int) {
        ftruncate(EMPTIED_FILE.load(Relaxed), 0);
        // SAFETY: these are the server's handlers of the two signals.
        unsafe { if signal == pg_sys::SIGQUIT as c_int { SignalHandlerForCrashExit(signal) } else { die(signal) } }
    }
    // SAFETY: the handlers only do what is safe in one.
    unsafe {
        pqsignal(pg_sys::SIGUSR2 as c_int, on_request);
        pqsignal(pg_sys::SIGTERM as c_int, on_stop);
        pqsignal(pg_sys::SIGQUIT as c_int, on_stop);
    }
}

/// Has the file emptied if the process is told to stop, as it is when another has crashed. It must stay open.
pub fn empty_when_stopped(file: &std::fs::File) {
    EMPTIED_FILE.store(file.as_raw_fd(), Relaxed);
}

/// Lets `ask_to_yield` cancel `work`, which must not fail. Returns also whether that was asked.
pub fn yielding<T>(work: impl FnOnce() -> T) -> (T, bool) {
    MAY_YIELD.store(true, Relaxed);
    let outcome = work();
    MAY_YIELD.store(false, Relaxed);
    let has_yielded = HAS_YIELDED.swap(false, Relaxed);
    if has_yielded {
        // SAFETY: the flag is written as a signal handler does. The request may have come too late.
        unsafe { (&raw mut pg_sys::QueryCancelPending).write_volatile(0) };
    }
    (outcome, has_yielded)
}

/// Whether it is one of our background processes.
pub fn is_ours(pid: i32) -> bool {
    // SAFETY: the result is null or NUL-terminated.
    unsafe {
        let kind = pg_sys::GetBackgroundWorkerTypeByPid(pid);
        !kind.is_null() && CStr::from_ptr(kind).to_bytes().starts_with(TYPE_PREFIX.as_bytes())
    }
}

/// Returns `false`, having done nothing, unless the process is ours.
pub fn ask_to_yield(pid: i32) -> bool {
    pid > 0 && is_ours(pid) && kill(pid, pg_sys::SIGUSR2 as c_int) == 0
}
