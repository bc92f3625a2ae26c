//! The rows of a window's partitions, in order. Each has the input's columns, the window values, and
//! then the hash, the tie and whether it is long.

use crate::batch::Row;
use crate::dvm::state::{Cursor, StoredRow};

/// The bits of a tie that hold the row's hash.
pub const TIE_HASH: i64 = -1 << 32;

/// Where a scan of a row's partition starts, and which way it goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seek {
    First,
    /// Backward.
    Last,
    /// At the row's place or after it.
    From,
    /// Backward, from before the row's place.
    Before,
    /// Backward, only the rows that differ from it in nothing but their copy number.
    Copies,
    /// Only the rows whose sort keys are too long for the index.
    Long,
}

/// A state as a window seeks in it.
pub trait OrderedState {
    /// Gives the rows of every partition that has the row's hash.
    fn seek(&self, row: &Row, seek: Seek) -> Cursor<'_>;
    /// Inserts, updates or deletes. Scans see it only after `publish`.
    fn write(&self, old: Option<&StoredRow>, new: Option<&Row>);
    fn publish(&self);
}
