//! Snapshots that we own, and can advance past our own writes.

use super::may_release;
use pgrx::pg_sys;
use std::cell::{Cell, RefCell};

/// One of the server's snapshots.
pub struct Snapshot {
    raw: Cell<pg_sys::Snapshot>,
    /// Those that it has been before, which scans may still be using.
    superseded: RefCell<Vec<Snapshot>>,
    /// What is read under it is no part of what a SERIALIZABLE transaction depends on.
    is_unwatched: bool,
}

/// The transactions that a snapshot does not see, with their epochs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Horizon {
    /// The first that had not begun.
    pub xmax: i64,
    pub running: Vec<i64>,
}

impl Horizon {
    /// Whether it sees all that the other does.
    pub fn includes(&self, other: &Self) -> bool {
        self.xmax >= other.xmax && self.running.iter().all(|xid| *xid >= other.xmax || other.running.contains(xid))
    }
}

impl Snapshot {
    pub(super) unsafe fn copy(of: pg_sys::Snapshot) -> Self {
        // SAFETY: the caller passes an MVCC snapshot. Pushing is the only exported way to copy one.
        unsafe {
            pg_sys::PushCopiedSnapshot(of);
            let copy = pg_sys::RegisterSnapshot(pg_sys::GetActiveSnapshot());
            pg_sys::PopActiveSnapshot();
            Self { raw: copy.into(), superseded: RefCell::default(), is_unwatched: false }
        }
    }

    pub(super) fn raw(&self) -> pg_sys::Snapshot {
        self.raw.get()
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
        unsafe { Self::copy(pg_sys::GetCatalogSnapshot(pg_sys::TriggerRelationId)) }.unwatched()
    }

    /// Like `latest`, but without what the statement that is under way has written. `None` if there is none.
    pub fn before_statement() -> Option<Self> {
        // SAFETY: there is an active snapshot, and the copy is ours alone.
        unsafe {
            let command = pg_sys::ActiveSnapshotSet().then(|| Self::active().command())?;
            let snapshot = Self::latest();
            (*snapshot.raw()).curcid = command;
            Some(snapshot)
        }
    }

    /// Has direct scans under it take no predicate locks.
    pub fn unwatched(mut self) -> Self {
        self.is_unwatched = true;
        self
    }

    /// Has the scans that begin from now on see all that has committed.
    pub fn renew(&self) {
        let other = Self::latest();
        self.raw.swap(&other.raw);
        self.superseded.borrow_mut().push(other);
    }

    /// How to scan the table, if not under the snapshot itself.
    pub(super) fn way_around_predicate_locks(&self, table: &super::Relation) -> Option<Unwatched> {
        // SAFETY: the table is open, and the caller keeps it so while it borrows the snapshot.
        self.is_unwatched.then(|| unsafe { Unwatched::new(table.raw, self.raw()) })?
    }

    /// Makes the transaction's own writes visible.
    pub fn advance(&self) {
        // SAFETY: the copy is ours alone.
        unsafe {
            pg_sys::CommandCounterIncrement();
            (*self.raw()).curcid = pg_sys::GetCurrentCommandId(false);
        }
    }

    /// The first of the transaction's own commands whose writes it does not see.
    pub fn command(&self) -> u32 {
        // SAFETY: the copy is registered.
        unsafe { (*self.raw()).curcid }
    }

    /// Has SQL and functions read under this snapshot while `work` runs.
    pub fn activate<T>(&self, work: impl FnOnce() -> T) -> T {
        // SAFETY: it is popped again, here or by the abort.
        unsafe {
            pg_sys::PushActiveSnapshot(self.raw());
            let result = work();
            pg_sys::PopActiveSnapshot();
            result
        }
    }

    pub fn horizon(&self) -> Horizon {
        // SAFETY: each array has that many entries, all within 2^31 of the next transaction id.
        unsafe {
            let (next, raw) = (pg_sys::ReadNextFullTransactionId().value as i64, &*self.raw());
            let widen =
                |xid: pg_sys::TransactionId| next + i64::from(xid.into_inner().wrapping_sub(next as u32) as i32);
            let (xids, count) =
                if raw.takenDuringRecovery { (raw.subxip, raw.subxcnt as usize) } else { (raw.xip, raw.xcnt as usize) };
            Horizon { xmax: widen(raw.xmax), running: (0..count).map(|n| widen(*xids.add(n))).collect() }
        }
    }

    /// Whether it sees the latest row of `pg_class` for the relation. If not, that may have been
    /// truncated or rewritten, and would then look empty.
    pub fn sees_definition_of(&self, relation: super::Oid) -> bool {
        // SAFETY: the catalog row is read before it is released.
        unsafe {
            let row =
                pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::RELOID as i32, pg_sys::Oid::from(relation).into());
            let Some(header) = row.as_ref().map(|row| &*row.t_data) else { return false };
            let is_frozen = u32::from(header.t_infomask) & pg_sys::HEAP_XMIN_FROZEN == pg_sys::HEAP_XMIN_FROZEN;
            let writer = header.t_choice.t_heap.t_xmin;
            pg_sys::ReleaseSysCache(row);
            is_frozen
                || pg_sys::TransactionIdIsCurrentTransactionId(writer)
                || !super::ffi::XidInMVCCSnapshot(writer, self.raw())
        }
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        if may_release() {
            // SAFETY: it was registered under the current resource owner.
            unsafe { pg_sys::UnregisterSnapshot(self.raw()) }
        }
    }
}

/// Reads a table in a SERIALIZABLE transaction without predicate locks. Only an MVCC snapshot takes those,
/// so the server scans all rows that are not dead, and each is then tested against the real snapshot.
pub(super) struct Unwatched {
    table: pg_sys::Relation,
    real: pg_sys::Snapshot,
    not_dead: Box<pg_sys::SnapshotData>,
}

impl Unwatched {
    /// `None` if there would be no such locks, or the table is not a heap.
    ///
    /// # Safety
    /// The table and the snapshot outlive its use.
    pub unsafe fn new(table: pg_sys::Relation, real: pg_sys::Snapshot) -> Option<Self> {
        // SAFETY: see above.
        unsafe {
            (super::transaction::is_serializable() && (*table).rd_tableam == pg_sys::GetHeapamTableAmRoutine()).then(
                || {
                    let snapshot_type = pg_sys::SnapshotType::SNAPSHOT_NON_VACUUMABLE;
                    let not_dead = pg_sys::SnapshotData {
                        snapshot_type,
                        vistest: pg_sys::GlobalVisTestFor(table),
                        ..Default::default()
                    };
                    Self { table, real, not_dead: not_dead.into() }
                },
            )
        }
    }

    /// What to scan under.
    pub fn scanned(&mut self) -> pg_sys::Snapshot {
        &raw mut *self.not_dead
    }

    /// # Safety
    /// The slot holds a row that the scan has just found.
    pub unsafe fn sees(&self, slot: *mut pg_sys::TupleTableSlot) -> bool {
        // SAFETY: see above, and the closure holds nothing that needs dropping.
        unsafe {
            let test = (*(*self.table).rd_tableam).tuple_satisfies_snapshot.expect("a table has the method");
            pg_sys::ffi::pg_guard_ffi_boundary(|| test(self.table, slot, self.real))
        }
    }
}
