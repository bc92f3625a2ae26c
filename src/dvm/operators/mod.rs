//! The physical operators. Each is one file or folder, with its rule, its state, its fill and its
//! description.

pub mod afresh;
pub mod aggregate;
mod context;
mod group_rows;
pub mod grouping;
mod interface;
pub mod join;
mod lane;
pub mod lateral;
pub mod linear;
mod matching;
pub mod recursion;
pub mod scan;
pub mod semi_join;
pub mod stored;
pub mod vectorized_agg;
pub mod window;

pub use context::{Context, Probe, Switches, Target};
pub use interface::{Cliff, Description, Filled, Operator, Work};
