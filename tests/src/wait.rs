//! Waiting on conditions. The limit only turns a hang into a failure.

use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `condition` holds; `what` completes "gave up waiting until".
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
