//! Who asks for a refresh, and of what.

use crate::citus::message::Commit;
use crate::pg::Timestamp;
use std::time::Duration;

/// What has started a refresh.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Hand,
    Schedule,
    Commit,
}

impl Cause {
    pub fn on_workers(self) -> Commit {
        if self == Self::Schedule { Commit::AtOnce } else { Commit::Together }
    }
}

/// A refresh of some stream tables under one snapshot.
pub struct Request<'a> {
    /// Each after those that it reads.
    pub ids: &'a [i64],
    pub cause: Cause,
    pub queue_wait: Duration,
    pub taken_at: Timestamp,
    /// The snapshot is the transaction's, and so older than the locks.
    pub is_fixed: bool,
}
