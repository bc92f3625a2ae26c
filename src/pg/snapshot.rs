//! Snapshots that we own, and can advance past our own writes.

use super::may_release;
use pgrx::pg_sys;

/// The server's snapshot, and whether it is no part of the transaction's own view of the data.
pub struct Snapshot(pub(super) pg_sys::Snapshot, bool);

impl Snapshot {
    pub(super) unsafe fn copy(of: pg_sys::Snapshot) -> Self {
        // SAFETY: the caller passes an MVCC snapshot. Pushing is the only exported way to copy one.
        unsafe {
            pg_sys::PushCopiedSnapshot(of);
            let copy = pg_sys::RegisterSnapshot(pg_sys::GetActiveSnapshot());
            pg_sys::PopActiveSnapshot();
            Self(copy, false)
        }
    }

    pub fn active() -> Self {
        // SAFETY: see `copy`. Callers are within a statement.
        unsafe { Self::copy(pg_sys::GetActiveSnapshot()) }
    }

    /// What a new statement would see at the transaction's isolation level.
    pub fn of_statement() -> Self {
        // SAFETY: see `copy`.
        unsafe { Self::copy(pg_sys::GetTransactionSnapshot()) }
    }

    /// All that has committed, whatever the isolation level.
    pub fn latest() -> Self {
        // SAFETY: see `copy`. No cache covers pg_trigger, so its snapshot is always taken afresh;
        // and unlike GetLatestSnapshot, this may be asked for in parallel mode.
        let mut latest = unsafe { Self::copy(pg_sys::GetCatalogSnapshot(pg_sys::TriggerRelationId)) };
        latest.1 = true;
        latest
    }

    /// Whether the server would count reads under it as a SERIALIZABLE transaction's own, though
    /// they are not.
    pub(super) fn would_take_needless_predicate_locks(&self) -> bool {
        // SAFETY: it reads a global.
        self.1 && unsafe { pg_sys::XactIsoLevel } == pg_sys::XACT_SERIALIZABLE as i32
    }

    /// Makes the transaction's own writes visible.
    pub fn advance(&self) {
        // SAFETY: the copy is ours alone.
        unsafe {
            pg_sys::CommandCounterIncrement();
            (*self.0).curcid = pg_sys::GetCurrentCommandId(false);
        }
    }

    /// Has SQL and functions read under this snapshot while `work` runs.
    pub fn activate<T>(&self, work: impl FnOnce() -> T) -> T {
        // SAFETY: it is popped again, here or by the abort.
        unsafe {
            pg_sys::PushActiveSnapshot(self.0);
            let result = work();
            pg_sys::PopActiveSnapshot();
            result
        }
    }

    /// The first transaction that had not begun, and those that were running, with their epochs.
    pub fn horizon(&self) -> (i64, Vec<i64>) {
        // SAFETY: `xip` has `xcnt` entries, all within 2^31 of the next transaction id.
        unsafe {
            let next = pg_sys::ReadNextFullTransactionId().value as i64;
            let widen =
                |xid: pg_sys::TransactionId| next + i64::from(xid.into_inner().wrapping_sub(next as u32) as i32);
            let running = (0..(*self.0).xcnt as usize).map(|n| widen(*(*self.0).xip.add(n)));
            (widen((*self.0).xmax), running.collect())
        }
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        if may_release() {
            // SAFETY: it was registered under the current resource owner.
            unsafe { pg_sys::UnregisterSnapshot(self.0) }
        }
    }
}
