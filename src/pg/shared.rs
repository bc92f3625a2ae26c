//! One value in shared memory, and the means for processes to wake each other.

use super::Local;
use pgrx::pg_sys;
use std::ffi::CStr;
use std::marker::PhantomData;

const NAME: &CStr = c"pg_trickle";

/// A server process. Waking one that has ended is harmless.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process(*mut pg_sys::Latch);

impl Process {
    pub fn current() -> Self {
        // SAFETY: every process that runs our code has an entry in the process array.
        Self(unsafe { &raw mut (*pg_sys::MyProc).procLatch })
    }

    /// Zero once it has ended.
    pub fn pid(self) -> i32 {
        // SAFETY: as in `wake`.
        unsafe { (&raw const (*self.0).owner_pid).read_volatile() }
    }

    pub fn wake(self) {
        // SAFETY: the process array is at one address in all processes, and is never freed.
        unsafe { pg_sys::SetLatch(self.0) }
    }
}

#[derive(Clone, Copy)]
struct Segment {
    size: usize,
    fill: unsafe fn(*mut u8),
    /// Once the server has made it.
    place: Option<(*mut u8, *mut pg_sys::LWLock)>,
}

static SEGMENT: Local<Option<Segment>> = Local::new(None);
static NEXT_REQUEST_HOOK: Local<pg_sys::shmem_request_hook_type> = Local::new(None);
static NEXT_STARTUP_HOOK: Local<pg_sys::shmem_startup_hook_type> = Local::new(None);

/// There is room for one of these. `T` must own no memory: it is never dropped, and a pointer into
/// one process's heap means nothing in another. A crash of any process resets it.
pub struct Shared<T>(PhantomData<fn() -> T>);

impl<T: Default> Shared<T> {
    pub const fn declare() -> Self {
        Self(PhantomData)
    }

    /// Called once, as the library is preloaded.
    pub fn reserve(&self) {
        // The server aligns to a cache line.
        const { assert!(align_of::<T>() <= 64) };
        assert!(SEGMENT.get().is_none());
        // SAFETY: the caller passes `size` bytes.
        let fill = |place: *mut u8| unsafe { place.cast::<T>().write(T::default()) };
        SEGMENT.set(Some(Segment { size: size_of::<T>(), fill, place: None }));
        // SAFETY: the hooks have the server's signatures, and a library is never unloaded.
        unsafe {
            NEXT_REQUEST_HOOK.set(pg_sys::shmem_request_hook);
            NEXT_STARTUP_HOOK.set(pg_sys::shmem_startup_hook);
            pg_sys::shmem_request_hook = Some(request);
            pg_sys::shmem_startup_hook = Some(start_up);
        }
    }

    /// Runs `work`, which must be brief and must not call the server, under an exclusive lock.
    /// Returns `None` if the library was not preloaded.
    #[inline]
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        struct Held(*mut pg_sys::LWLock);
        impl Drop for Held {
            fn drop(&mut self) {
                // SAFETY: it is held. No server error can have released it, since `work` raises none.
                unsafe { pg_sys::LWLockRelease(self.0) }
            }
        }
        let (value, lock) = SEGMENT.get()?.place?;
        // SAFETY: the value was filled in at start-up, and the lock makes this the only reference.
        unsafe {
            pg_sys::LWLockAcquire(lock, pg_sys::LWLockMode::LW_EXCLUSIVE);
            let _held = Held(lock);
            Some(work(&mut *value.cast()))
        }
    }
}

#[pgrx::pg_guard]
unsafe extern "C-unwind" fn request() {
    // SAFETY: this is the hook in which to ask.
    unsafe {
        if let Some(next) = NEXT_REQUEST_HOOK.get() {
            next();
        }
        pg_sys::RequestAddinShmemSpace(SEGMENT.get().expect("it is reserved").size);
        pg_sys::RequestNamedLWLockTranche(NAME.as_ptr(), 1);
    }
}

#[pgrx::pg_guard]
unsafe extern "C-unwind" fn start_up() {
    let segment = SEGMENT.get().expect("it is reserved");
    // SAFETY: only the postmaster runs this, before it forks any process that could use the value.
    unsafe {
        if let Some(next) = NEXT_STARTUP_HOOK.get() {
            next();
        }
        let mut found = false;
        let value = pg_sys::ShmemInitStruct(NAME.as_ptr(), segment.size, &raw mut found).cast();
        if !found {
            (segment.fill)(value);
        }
        let lock = &raw mut (*pg_sys::GetNamedLWLockTranche(NAME.as_ptr())).lock;
        SEGMENT.set(Some(Segment { place: Some((value, lock)), ..segment }));
    }
}
