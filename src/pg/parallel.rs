//! Parallel workers, which share the leader's snapshot, locks, role and settings. No one may write
//! to a table while they run. An error in any of them, or its death, is raised in the leader.

use super::{Snapshot, boundary, in_transaction_memory, may_release, text};
use pgrx::pg_sys;
use std::ffi::CStr;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering};

const KEY: u64 = 1;

/// The start of the shared memory. The job follows it.
#[repr(C)]
struct Header {
    files: pg_sys::SharedFileSet,
    claims: AtomicU64,
    job_length: usize,
}

/// The memory that a leader and its workers share.
pub struct TeamMemory(*mut Header);

impl TeamMemory {
    pub fn job(&self) -> &[u8] {
        // SAFETY: the leader wrote the job before it launched anyone.
        unsafe { std::slice::from_raw_parts(self.0.add(1).cast(), (*self.0).job_length) }
    }

    /// The next number from zero on that no one else has been given.
    pub fn claim(&self) -> u64 {
        // SAFETY: the memory is attached.
        unsafe { &(*self.0).claims }.fetch_add(1, Ordering::Relaxed)
    }

    fn files(&self) -> *mut pg_sys::FileSet {
        // SAFETY: the memory is attached.
        unsafe { &raw mut (*self.0).files.fs }
    }
}

/// A leader's parallel workers.
pub struct Team {
    context: *mut pg_sys::ParallelContext,
    shared: TeamMemory,
}

impl Team {
    pub fn shared(&self) -> &TeamMemory {
        &self.shared
    }

    /// Returns how many workers there were slots for, which may be none.
    pub fn launch(&self) -> usize {
        // SAFETY: the context has been set up.
        unsafe {
            pg_sys::LaunchParallelWorkers(self.context);
            (*self.context).nworkers_launched as usize
        }
    }

    pub fn wait(&self) {
        // SAFETY: as in `launch`.
        unsafe { pg_sys::WaitForParallelWorkersToFinish(self.context) }
    }
}

/// Runs `lead` in parallel mode. `entry` is a symbol that `parallel_worker!` has exported.
pub fn run<T>(entry: &CStr, workers: usize, job: &[u8], lead: impl FnOnce(&Team) -> T) -> T {
    let size = (size_of::<Header>() + job.len()).next_multiple_of(pg_sys::ALIGNOF_BUFFER as usize);
    // SAFETY: this is the sequence that README.parallel gives. The abort undoes it after an error.
    unsafe {
        pg_sys::EnterParallelMode();
        let context = pg_sys::CreateParallelContext(c"pg_trickle".as_ptr(), entry.as_ptr(), workers as i32);
        (*context).estimator.space_for_chunks += size;
        (*context).estimator.number_of_keys += 1;
        pg_sys::InitializeParallelDSM(context);
        let header = pg_sys::shm_toc_allocate((*context).toc, size).cast::<Header>();
        header.write(Header { files: Default::default(), claims: AtomicU64::new(0), job_length: job.len() });
        header.add(1).cast::<u8>().copy_from_nonoverlapping(job.as_ptr(), job.len());
        pg_sys::SharedFileSetInit(&raw mut (*header).files, (*context).seg);
        pg_sys::shm_toc_insert((*context).toc, KEY, header.cast());
        let result = lead(&Team { context, shared: TeamMemory(header) });
        pg_sys::DestroyParallelContext(context);
        pg_sys::ExitParallelMode();
        result
    }
}

/// Exports a `fn(&TeamMemory, worker's number, &Snapshot)` as the entry point of workers.
#[macro_export]
macro_rules! parallel_worker {
    ($symbol:ident => $function:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $symbol(segment: *mut std::ffi::c_void, contents: *mut std::ffi::c_void) {
            let function = $function;
            // SAFETY: the server calls it as a parallel worker's entry point.
            unsafe { $crate::pg::parallel::enter(segment, contents, function) }
        }
    };
}

/// # Safety
/// The arguments are those of a parallel worker's entry point, which holds nothing to drop.
pub unsafe fn enter(
    segment: *mut std::ffi::c_void,
    contents: *mut std::ffi::c_void,
    work: fn(&TeamMemory, usize, &Snapshot),
) {
    // SAFETY: the leader put the header under the key, and the server has restored its snapshot.
    unsafe {
        boundary(|| {
            let header = pg_sys::shm_toc_lookup(contents.cast(), KEY, false).cast::<Header>();
            pg_sys::SharedFileSetAttach(&raw mut (*header).files, segment.cast());
            work(&TeamMemory(header), pg_sys::ParallelWorkerNumber as usize, &Snapshot::active());
        });
    }
}

/// A file of blocks that others may open once its writer has dropped it.
pub struct SharedFile<'a>(*mut pg_sys::BufFile, PhantomData<&'a TeamMemory>);

impl<'a> SharedFile<'a> {
    pub fn create(shared: &'a TeamMemory, name: &str) -> Self {
        // SAFETY: the set is attached, and the name is NUL-terminated.
        Self(
            in_transaction_memory(|| unsafe { pg_sys::BufFileCreateFileSet(shared.files(), text::allocate(name)) }),
            PhantomData,
        )
    }

    pub fn open(shared: &'a TeamMemory, name: &str) -> Option<Self> {
        const READ_ONLY: i32 = 0;
        // SAFETY: as in `create`.
        let file = in_transaction_memory(|| unsafe {
            pg_sys::BufFileOpenFileSet(shared.files(), text::allocate(name), READ_ONLY, true)
        });
        (!file.is_null()).then(|| Self(file, PhantomData))
    }

    pub fn append(&mut self, block: &[u8]) {
        for bytes in [&block.len().to_ne_bytes(), block] {
            // SAFETY: the file is open, and the bytes are only read.
            unsafe { pg_sys::BufFileWrite(self.0, bytes.as_ptr() as _, bytes.len()) }
        }
    }

    /// Returns `false` at the end.
    pub fn next(&mut self, block: &mut Vec<u8>) -> bool {
        // SAFETY: the file is open, and each buffer has the length that is read.
        let read = |into: &mut [u8]| unsafe {
            pg_sys::BufFileRead(self.0, into.as_mut_ptr().cast(), into.len()) == into.len()
        };
        let mut length = [0; size_of::<usize>()];
        read(&mut length) && {
            block.resize(usize::from_ne_bytes(length), 0);
            assert!(read(block), "a shared file ended early");
            true
        }
    }
}

impl Drop for SharedFile<'_> {
    fn drop(&mut self) {
        if may_release() {
            // SAFETY: the file is open.
            unsafe { pg_sys::BufFileClose(self.0) }
        }
    }
}
