//! What a query computes: the OpTree, the ways to build one, and the passes over it.

pub mod aggregate;
mod build;
mod build_groups;
mod build_windows;
pub mod frame;
pub mod passes;
pub mod set_operation;
pub mod tree;
pub mod window;
