//! Grouping and DISTINCT.
//!
//! Where every call has an accumulator, a change is folded into the stored groups. Percentiles keep
//! their values in order. Otherwise the changed groups are read again from the input.

mod accumulate;
mod changes;
mod in_result;
mod percentile;
mod reduce;
mod reread;

pub use accumulate::Accumulate;
pub use percentile::Percentiles;
pub use reread::Reread;
