//! Window functions that share a partitioning and an order, and LIMIT and DISTINCT ON as ranks.
//!
//! The state holds every input row with its window values, under a B-tree on (hash of the
//! partition, order, tie). The tie is a hash of the row in its upper half and a copy number in its
//! lower, so that every row has one fixed place. A change is applied to the state, and then the
//! values around it are computed again until they agree with those stored. Where only the first ranks
//! are wanted, a `fence` keeps most of the other rows out.

mod fence;
mod load;
mod maintain;
mod operator;
mod order;
mod ordered;
mod partition;
mod recompute;
mod stretch;
mod tracker;

pub use operator::OrderedWindow;
