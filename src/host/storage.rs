//! Where a stream table's rows and states are.

use crate::catalog::Reader;
use crate::dvm::state::Locator;
use crate::dvm::types::Type;
use crate::pg::{Horizon, Oid};
use std::collections::BTreeMap;
use std::rc::Rc;

/// The relations that have been made for a plan.
pub struct Storage {
    /// The stream table, and the types of its columns.
    pub result: Oid,
    pub types: Vec<Rc<Type>>,
    pub locator: Locator,
    /// The index that serves the locator, unless that has no columns.
    pub result_index: Option<Oid>,
    /// A user has put a unique index or an exclusion constraint on it that rows with different keys can violate.
    pub has_other_constraint: bool,
    pub has_users_triggers: bool,
    /// The last operator looks its rows up by the stream table's very key. Otherwise one of them can
    /// take the place of another, which is an update.
    pub is_found_by_key: bool,
    /// By name.
    pub states: BTreeMap<String, Oid>,
    /// Writing to the stream table evaluates nothing of a user's: no check, and no expression of an index.
    pub is_inert: bool,
    pub readers: Vec<Reader>,
    /// The sources on which a user's trigger has a WHEN clause, which may run before a row is captured.
    pub with_conditions: Vec<Oid>,
    /// A snapshot that sees as much as this sees all of the above.
    pub found_at: Horizon,
}

/// The end of the name of a state table's main index, and of its index of long rows.
pub const MAIN_INDEX: &str = "_key";
pub const LONG_INDEX: &str = "_long";
