//! Heavyweight locks. But for `for_session`, they are held until the transaction ends.

use super::Oid;
use pgrx::pg_sys;

/// The mode of a lock on a relation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lock {
    AccessShare = 1,
    RowExclusive = 3,
    ShareUpdateExclusive = 4,
    /// Holds writers off.
    ShareRowExclusive = 6,
    AccessExclusive = 8,
}

pub fn relation(oid: Oid, lock: Lock) {
    // SAFETY: any OID can be locked.
    unsafe { pg_sys::LockRelationOid(oid.into(), lock as i32) }
}

/// Returns `false` if it would have to wait.
pub fn try_relation(oid: Oid, lock: Lock) -> bool {
    // SAFETY: any OID can be locked.
    unsafe { pg_sys::ConditionalLockRelationOid(oid.into(), lock as i32) }
}

/// Locks several relations. It waits for one at a time and holds none of the rest meanwhile, so
/// that it does not deadlock with those who take them in another order. If they are never all free
/// at once, it queues for each in turn.
pub fn relations(wanted: &[(Oid, Lock)]) {
    const ATTEMPTS: usize = 100;
    let mut order = wanted.to_vec();
    for _ in 0..ATTEMPTS {
        let Some(&(first, lock)) = order.first() else { return };
        relation(first, lock);
        let Some(busy) = order[1..].iter().position(|(oid, lock)| !try_relation(*oid, *lock)) else { return };
        for (oid, lock) in &order[..=busy] {
            // SAFETY: it was just taken, and nothing has been done under it.
            unsafe { pg_sys::UnlockRelationOid((*oid).into(), *lock as i32) }
        }
        order[..=busy + 1].rotate_right(1);
    }
    order.sort_unstable();
    order.into_iter().for_each(|(oid, lock)| relation(oid, lock));
}

/// Waits until a transaction that has committed has also told everyone of its DDL, and listens.
pub fn await_invalidations(xid: i64) {
    // SAFETY: any transaction but our own can be waited for.
    unsafe {
        if pg_sys::GetTopFullTransactionIdIfAny().value as i64 != xid {
            let (xid, null) = (pg_sys::TransactionId::from(xid as u32), std::ptr::null_mut());
            pg_sys::XactLockTableWait(xid, null, std::ptr::null_mut(), pg_sys::XLTW_Oper::XLTW_None);
        }
        pg_sys::AcceptInvalidationMessages();
    }
}

/// Locks the row of one of our tables that has this id, whether or not there is one. Returns
/// `false` if that would mean waiting and `wait` is not set.
pub fn row(table: Oid, id: i64, wait: bool) -> bool {
    let is_granted = object(table, (id as u32, 0), Sharing::Exclusive, wait);
    accept_invalidations();
    is_granted
}

/// Listens to what has been reported of the catalogs.
pub fn accept_invalidations() {
    // SAFETY: a transaction is open.
    unsafe { pg_sys::AcceptInvalidationMessages() }
}

/// Whether others may hold a lock at the same time, if they too share it.
#[derive(Clone, Copy)]
pub enum Sharing {
    Shared = pg_sys::RowExclusiveLock as isize,
    Exclusive = pg_sys::ExclusiveLock as isize,
}

/// Locks whatever two numbers stand for in one of our tables. With zero for the second, that is a row.
pub fn object(table: Oid, what: (u32, u16), sharing: Sharing, wait: bool) -> bool {
    // SAFETY: any tag can be locked.
    let outcome = unsafe { pg_sys::LockAcquire(&tag(table, what), sharing as i32, false, !wait) };
    outcome != pg_sys::LockAcquireResult::LOCKACQUIRE_NOT_AVAIL
}

/// Takes such a lock until it is let go or a transaction aborts, or lets it go.
pub fn for_session(table: Oid, what: (u32, u16), is_wanted: bool) {
    let (tag, mode) = (tag(table, what), Sharing::Exclusive as i32);
    // SAFETY: any tag can be locked. Letting go of a lock that is not held only warns.
    unsafe {
        if is_wanted {
            _ = pg_sys::LockAcquire(&tag, mode, true, false)
        } else {
            _ = pg_sys::LockRelease(&tag, mode, true)
        }
    }
}

/// No catalog has our table's OID, so the tag is ours alone.
fn tag(table: Oid, (number, kind): (u32, u16)) -> pg_sys::LOCKTAG {
    pg_sys::LOCKTAG {
        locktag_field1: super::databases::current(),
        locktag_field2: table,
        locktag_field3: number,
        locktag_field4: kind,
        locktag_type: pg_sys::LockTagType::LOCKTAG_OBJECT as u8,
        locktag_lockmethodid: pg_sys::DEFAULT_LOCKMETHOD as u8,
    }
}

/// Waits for the transactions of this database whose snapshots may not see the one with this id.
pub fn await_older_snapshots(xid: i64) {
    // SAFETY: it only waits.
    unsafe { pg_sys::WaitForOlderSnapshots((xid as u32).into(), false) }
}
