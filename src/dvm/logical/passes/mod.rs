//! Passes over a finished OpTree. None depends on a setting or on statistics, because together
//! they decide what is stored.

pub mod keys;
pub mod prune;
pub mod top_n;
