//! The last resort when memory runs out. Rust would abort, and the server would take that for a crash and
//! restart. This ends only the one process, in good order. Large allocations go through `batch::memory`,
//! and fail with an ordinary error.

use crate::batch::memory;
use pgrx::pg_sys;
use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;
static IS_ENDING: AtomicBool = AtomicBool::new(false);

/// Whether the process is ending from within an allocation, so that none of our state can be used.
pub(super) fn is_ending() -> bool {
    IS_ENDING.load(Relaxed)
}

#[inline]
fn checked(block: *mut u8) -> *mut u8 {
    if block.is_null() && !memory::may_fail() {
        end_process();
    }
    block
}

#[cold]
fn end_process() {
    IS_ENDING.store(true, Relaxed);
    let mut report = pg_sys::ErrorData {
        elevel: pg_sys::FATAL as i32,
        filename: c"pg_trickle".as_ptr(),
        sqlerrcode: super::error::code_of(crate::error::SqlState::OUT_OF_MEMORY),
        message: c"out of memory".as_ptr().cast_mut(),
        ..Default::default()
    };
    // SAFETY: the server copies the report into memory that it keeps for this, and exits without unwinding.
    unsafe { super::ffi::ThrowErrorData(&raw mut report) }
}

// SAFETY: each method is the system allocator's, but for not returning where that has failed.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: see above.
        checked(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: see above.
        checked(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: see above.
        checked(unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: see above.
        unsafe { System.dealloc(block, layout) }
    }
}
