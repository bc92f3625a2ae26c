//! The SQL that operators run: a typed tree, and its one printer.
//!
//! Users' expressions are leaves of the tree. Every value in a query has a name of its own, so no name
//! is ever qualified, and a part means the same wherever it is put.

mod definition;
mod print;
mod tree;

pub use definition::{Input, definition, exclusively, grouped, has_match, state_rows, threshold};
pub use print::{PREVIOUS, print, print_scalar, print_without_deltas};
pub use tree::{Binary, Builtin, Joined, JoinedBy, Name, Scalar, Select, SharedQuery, SortBy, Source, Unary, WEIGHT};
