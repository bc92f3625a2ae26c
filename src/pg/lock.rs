//! Heavyweight locks. All are held until the transaction ends.

use super::Oid;
use pgrx::pg_sys;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    AccessShare = 1,
    RowExclusive = 3,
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

/// Locks the row of one of our tables that has this id, whether or not there is one. Returns
/// `false` if that would mean waiting and `wait` is not set.
pub fn row(table: Oid, id: i64, wait: bool) -> bool {
    // SAFETY: any tag can be locked. No catalog has our table's OID, so the tag is ours alone.
    unsafe {
        let tag = pg_sys::LOCKTAG {
            locktag_field1: pg_sys::MyDatabaseId.to_u32(),
            locktag_field2: table,
            locktag_field3: id as u32,
            locktag_field4: 0,
            locktag_type: pg_sys::LockTagType::LOCKTAG_OBJECT as u8,
            locktag_lockmethodid: pg_sys::DEFAULT_LOCKMETHOD as u8,
        };
        let outcome = pg_sys::LockAcquire(&tag, pg_sys::ExclusiveLock as i32, false, !wait);
        pg_sys::AcceptInvalidationMessages();
        outcome != pg_sys::LockAcquireResult::LOCKACQUIRE_NOT_AVAIL
    }
}
