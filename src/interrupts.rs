//! Lets the code that needs no server answer a cancel while it plans.

use std::sync::OnceLock;

static CHECK: OnceLock<fn()> = OnceLock::new();

/// `check` raises an error if the work is to stop.
pub fn install(check: fn()) {
    CHECK.get_or_init(|| check);
}

#[inline]
pub fn check() {
    CHECK.get().into_iter().for_each(|check| check());
}
