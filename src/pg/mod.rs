//! All use of `pg_sys`, and all differences between server versions, behind safe types.
//!
//! A backend has one thread, and everything here but `init` runs inside a transaction on it.
//! A server error unwinds through Rust as a panic. Destructors then release nothing, and leave
//! that to the abort of the transaction; so a value that was made inside a subtransaction must
//! not outlive it.

mod allocator;
pub mod background;
pub mod call;
pub mod databases;
mod datum;
mod error;
pub mod explain;
pub mod extension;
mod ffi;
mod file;
mod hash;
pub mod hooks;
mod loader;
mod local;
pub mod lock;
pub mod lookup;
pub mod node;
pub mod notify;
pub mod object_access;
pub mod oids;
mod packed;
pub mod parallel;
pub mod planner;
pub mod progress;
pub mod query;
mod raw_node;
pub mod relation;
mod routines;
pub mod row_test;
mod scan;
pub mod session;
pub mod setting;
pub mod shared;
pub mod signals;
pub mod size;
mod snapshot;
pub mod spi;
pub mod substitute;
pub mod text;
pub mod text_form;
pub mod text_search;
mod time_zone;
pub mod transaction;
mod transient;
pub mod trigger;
mod type_cache;
mod types;
pub mod utility;
pub mod view;
mod writer;
pub mod written_row;

pub use crate::dvm::state::{Address, Condition as Key, Direction, Test};
pub use error::{boundary, catch, check_for_interrupts, check_stack_depth, log, notice, pause, warning};
pub use file::TempFile;
pub use hash::KeyHasher;
pub use loader::Loader;
pub use local::Local;
pub use packed::Packed;
pub use relation::Relation;
pub use routines::{comparator, divide, divide_interval, in_range, interpolate_intervals};
pub use scan::{IndexScan, Tuple};
pub use snapshot::{Horizon, Snapshot};
pub use time_zone::{
    fixed_length, largest_clock_change, largest_offset, may_lead_back, microseconds_as_compared, seconds_of,
    shifts_evenly, zone,
};
pub use transaction::subtransaction;
pub use transient::Transient;
pub use types::{builtins, composite_shapes, may_run_user_code, type_of};
pub use writer::Writer;

pgrx::pg_module_magic!();

/// The server's identifier of a relation, role or other object.
pub type Oid = u32;

/// Microseconds since 2000, as in `timestamptz`.
pub type Timestamp = i64;

pub const MAJOR_VERSION: u32 = pgrx::pg_sys::PG_MAJORVERSION_NUM;

pub const INTERVALS_CAN_BE_INFINITE: bool = MAJOR_VERSION >= 17;

/// Whether HAVING takes a condition that is a key of grouping sets as that key. Otherwise the server
/// tests the parts of the condition, even where a set lacks the key.
pub const HAVING_TESTS_WHOLE_KEYS: bool = MAJOR_VERSION >= 18;

pub fn now() -> Timestamp {
    // SAFETY: it only reads the clock.
    unsafe { pgrx::pg_sys::GetCurrentTimestamp() }
}

/// Whether PostgreSQL itself defines the object.
fn is_builtin(oid: pgrx::pg_sys::Oid) -> bool {
    oid.to_u32() < pgrx::pg_sys::FirstNormalObjectId
}

/// The values that are being dropped were left behind by an error.
static IS_ABANDONING: Local<bool> = Local::new(false);

/// Whether a destructor may call the server.
fn may_release() -> bool {
    !std::thread::panicking() && !IS_ABANDONING.get()
}

/// Allocates in memory that lasts as long as the current subtransaction.
fn in_transaction_memory<T>(allocate: impl FnOnce() -> T) -> T {
    use pgrx::pg_sys::{CurTransactionContext, MemoryContextSwitchTo};
    // SAFETY: both contexts outlive the call. After an error, whoever catches it sets the context.
    unsafe {
        let before = MemoryContextSwitchTo(CurTransactionContext);
        let result = allocate();
        MemoryContextSwitchTo(before);
        result
    }
}

/// Runs `work`, then frees what it had the server allocate.
pub fn with_scratch_memory<T>(work: impl FnOnce() -> T) -> T {
    use pgrx::pg_sys::*;
    // SAFETY: no safe type holds memory of the current context. After an error, the context goes
    // with its parent.
    unsafe {
        let scratch = AllocSetContextCreateInternal(CurTransactionContext, c"pg_trickle".as_ptr(), 0, 8 << 10, 8 << 20);
        let before = MemoryContextSwitchTo(scratch);
        let result = work();
        MemoryContextSwitchTo(before);
        MemoryContextDelete(scratch);
        result
    }
}
