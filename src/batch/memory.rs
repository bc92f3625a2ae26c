//! Allocations whose size is up to a user's data. Where Rust would end the process, these raise an error.

use crate::error::{Error, SqlState};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static MAY_FAIL: AtomicBool = AtomicBool::new(false);

/// Whether the allocation that is under way is one of these.
pub fn may_fail() -> bool {
    MAY_FAIL.load(Relaxed)
}

/// Makes room for so many more items.
#[inline]
pub fn reserve<T>(items: &mut Vec<T>, more: usize) {
    if items.capacity() - items.len() < more {
        grow(items, more);
    }
}

#[cold]
fn grow<T>(items: &mut Vec<T>, more: usize) {
    MAY_FAIL.store(true, Relaxed);
    let outcome = items.try_reserve(more).or_else(|_| items.try_reserve_exact(more));
    MAY_FAIL.store(false, Relaxed);
    if outcome.is_err() {
        let bytes = items.len().saturating_add(more).saturating_mul(size_of::<T>());
        Error::new(SqlState::OUT_OF_MEMORY, "out of memory")
            .detail(format!("Failed on request of size {bytes}."))
            .raise();
    }
}

#[inline]
pub fn append(bytes: &mut Vec<u8>, more: &[u8]) {
    reserve(bytes, more.len());
    bytes.extend_from_slice(more);
}

#[inline]
pub fn copy(bytes: &[u8]) -> Vec<u8> {
    let mut copy = Vec::new();
    append(&mut copy, bytes);
    copy
}

/// Gives it this length. Its contents are then of no use.
pub fn resize(bytes: &mut Vec<u8>, length: usize) {
    reserve(bytes, length.saturating_sub(bytes.len()));
    bytes.resize(length, 0);
}
