//! The current transaction and its subtransactions.

use super::{catch, text};
use crate::error::{OrRaise, Result};
use pgrx::pg_sys;

/// Runs `work`, and undoes it if it fails.
pub fn subtransaction<T>(work: impl FnOnce() -> T) -> Result<T> {
    nested(work, true)
}

/// Runs `work`, and undoes it.
pub fn rolled_back<T>(work: impl FnOnce() -> T) -> Result<T> {
    nested(work, false)
}

fn nested<T>(work: impl FnOnce() -> T, keep: bool) -> Result<T> {
    // A subtransaction can change the catalogs only once the changes before it have taken effect.
    if !is_parallel() {
        next_command();
    }
    // SAFETY: this is the sequence that PL/pgSQL uses for an exception block.
    unsafe {
        let (memory, owner) = (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner);
        pg_sys::BeginInternalSubTransaction(std::ptr::null());
        let outcome = catch(work);
        pg_sys::CurrentMemoryContext = memory;
        if keep && outcome.is_ok() {
            pg_sys::ReleaseCurrentSubTransaction();
        } else {
            pg_sys::RollbackAndReleaseCurrentSubTransaction();
        }
        (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner) = (memory, owner);
        outcome
    }
}

/// The top-level transaction's id, with its epoch. Assigns one if there is none.
pub fn xid() -> i64 {
    // SAFETY: a transaction is open.
    unsafe { pg_sys::GetTopFullTransactionId().value as i64 }
}

/// Lets the subtransaction write while a parallel query runs, when it could no longer be given an id.
pub fn assign_id() {
    // SAFETY: a transaction is open.
    unsafe { pg_sys::GetCurrentTransactionId() };
}

pub fn start() -> super::Timestamp {
    // SAFETY: it reads a global.
    unsafe { pg_sys::GetCurrentTransactionStartTimestamp() }
}

/// Numbers subtransactions in the order in which they begin.
#[inline]
pub fn subtransaction_id() -> u32 {
    // SAFETY: it reads a global.
    unsafe { pg_sys::GetCurrentSubTransactionId() }
}

/// Whether all statements share one snapshot, as under REPEATABLE READ.
pub fn has_fixed_snapshot() -> bool {
    // SAFETY: it reads a global.
    unsafe { pg_sys::XactIsoLevel >= pg_sys::XACT_REPEATABLE_READ as i32 }
}

pub fn is_serializable() -> bool {
    // SAFETY: it reads a global.
    unsafe { pg_sys::XactIsoLevel == pg_sys::XACT_SERIALIZABLE as i32 }
}

/// Whether parallel workers may be running, or this process is one.
pub fn is_parallel() -> bool {
    // SAFETY: it reads a global.
    unsafe { pg_sys::IsInParallelMode() }
}

/// Tells apart the portals and subtransactions, whose end closes the files that were opened under them.
pub fn resource_owner() -> usize {
    // SAFETY: it reads a global.
    unsafe { pg_sys::CurrentResourceOwner as usize }
}

/// The number of the current command, which is noted as one that has written.
#[inline]
pub fn writing_command() -> u32 {
    // SAFETY: a transaction is open, and this is no parallel worker, since it writes.
    unsafe { pg_sys::GetCurrentCommandId(true) }
}

/// Makes the transaction read-only while `work` runs.
pub fn read_only<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: it sets a global, and sets it back.
    unsafe {
        let before = std::ptr::replace(&raw mut pg_sys::XactReadOnly, true);
        let outcome = catch(work);
        pg_sys::XactReadOnly = before;
        outcome.or_raise()
    }
}

pub fn is_standby() -> bool {
    // SAFETY: it reads shared memory.
    unsafe { pg_sys::RecoveryInProgress() }
}

/// Fails, naming `what`, in a read-only transaction.
pub fn require_writable(what: &str) {
    // SAFETY: the name is NUL-terminated.
    unsafe { pg_sys::PreventCommandIfReadOnly(text::allocate(what)) }
}

/// Makes the transaction's writes visible to snapshots taken from now on.
pub fn next_command() {
    // SAFETY: a transaction is open.
    unsafe { pg_sys::CommandCounterIncrement() }
}
