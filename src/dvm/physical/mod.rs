//! The physical plan: an operator for each node of the OpTree, and the state that each keeps.

mod choose;
mod cliffs;
mod explain;
mod fixpoint;
mod hot_keys;
mod plan;
mod probes;
mod run;

pub use plan::Plan;
pub use run::{Host, Run};

#[cfg(test)]
mod tests;
