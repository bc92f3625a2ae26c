//! Grouping and DISTINCT.
//!
//! Where every call has an accumulator, a change is folded into the stored groups. Otherwise the
//! changed groups are read again from the input.

mod accumulate;
mod changes;
mod group_rows;
mod in_result;
mod reduce;
mod reread;

pub use accumulate::Accumulate;
pub use reread::Reread;
