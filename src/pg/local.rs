//! State that belongs to one backend.

use std::cell::RefCell;

/// Unlike a thread-local, it is not dropped at exit, when the server can no longer be called.
pub struct Local<T>(RefCell<T>);

// SAFETY: a backend has one thread, and we start no other.
unsafe impl<T> Sync for Local<T> {}

impl<T> Local<T> {
    pub const fn new(value: T) -> Self {
        Self(RefCell::new(value))
    }

    #[inline]
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        work(&mut self.0.borrow_mut())
    }
}

impl<T: Copy> Local<T> {
    pub fn get(&self) -> T {
        self.with(|value| *value)
    }

    pub fn set(&self, new: T) {
        self.with(|value| *value = new);
    }

    /// Holds `new` while `work` runs, and no longer, even if it fails.
    pub fn during<R>(&self, new: T, work: impl FnOnce() -> R) -> R {
        struct Restore<'a, T: Copy>(&'a Local<T>, T);
        impl<T: Copy> Drop for Restore<'_, T> {
            fn drop(&mut self) {
                self.0.set(self.1);
            }
        }
        let _restore = Restore(self, self.0.replace(new));
        work()
    }
}
