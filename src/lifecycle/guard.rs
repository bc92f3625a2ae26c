//! Refuses all writes to a stream table but those of a refresh or a restore.

use super::restore;
use crate::catalog::Definition;
use crate::error::{Error, SqlState};
use crate::pg::trigger::{self, Firing};
use crate::pg::{Local, Oid};

/// The table that our MERGE is writing, and the depth at which its triggers fire.
static MERGING: Local<(Oid, i32)> = Local::new((0, 0));

/// The body of the guard trigger.
pub fn fire(firing: &Firing) {
    let table = firing.relation();
    if MERGING.get() == (table, trigger::depth()) {
        return;
    }
    match Definition::of_result(table) {
        // `pg_dump --table` carries the trigger to where the table is an ordinary one.
        None => {}
        Some(definition) if firing.is_insert() && restore::may_load(&definition) => restore::begin_load(&definition),
        Some(definition) => {
            Error::new(SqlState::WRONG_OBJECT_TYPE, format!("cannot change stream table {}", definition.name()))
                .detail("Only a refresh may write to it.")
                .hint("Change its sources instead.")
                .raise()
        }
    }
}

/// Lets through the one statement that `merge` runs, but not those of the triggers that it fires.
pub fn merging<T>(table: Oid, merge: impl FnOnce() -> T) -> T {
    MERGING.during((table, trigger::depth() + 1), merge)
}
