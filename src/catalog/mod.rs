//! Our catalog: definitions, what was built from them, frontiers and history.
//!
//! It is read as it is now, whatever the isolation level, and without checking any rights.

mod build;
mod definition;
pub mod dump;
mod frontier;
pub mod history;
pub mod settled;
mod sites;
mod table;

pub use build::{Build, Dependencies, Reader, Spreads, dependencies, dependencies_under, dependents, set_dependencies};
pub use definition::{Definition, Mode};
pub use frontier::{Frontier, Histogram, Position, Statistics};
pub use history::{Action, Failures, record_death, record_failure};
pub use sites::Site;
pub use table::{CatalogTable, oid_value};

use crate::error::{Error, Result, SqlState};
use crate::pg::hooks::Event;
use crate::pg::trigger::Firing;
use crate::pg::{Local, Oid, extension, relation, session, spi, text};

/// Whether the extension is installed in this database.
pub fn exists() -> bool {
    table::remembered(definition::DEFINITIONS.0, extension::relation).is_some()
}

pub fn table_of_definitions() -> Oid {
    definition::DEFINITIONS.oid()
}

/// The body of the trigger on each table of ours. We write them directly, which fires none.
pub fn protect(firing: &Firing) {
    if !relation::owner(firing.relation()).is_some_and(session::acts_as) {
        let message = format!("permission denied for table {}", relation::name(firing.relation()));
        Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message).detail("Only pg_trickle may write to it.").raise();
    }
}

static IS_MAINTAINING: Local<bool> = Local::new(false);

/// Whether the DDL that is running is our own.
pub fn is_maintaining() -> bool {
    IS_MAINTAINING.get()
}

/// That of the extension.
pub fn owner() -> Oid {
    relation::owner(definition::DEFINITIONS.oid()).expect("the catalog has an owner")
}

/// Runs DDL of ours as the current role.
pub fn quietly<T>(work: impl FnOnce() -> T) -> T {
    IS_MAINTAINING.during(true, || session::with_settings([("client_min_messages", "warning")], work))
}

/// Runs DDL of ours as the extension's owner, and on this node alone. `work` must evaluate nothing that a user wrote.
pub fn maintain<T>(work: impl FnOnce() -> T) -> T {
    session::as_role(owner(), || session::with_settings([("citus.enable_ddl_propagation", "off")], || quietly(work)))
}

static HAS_MATCHED: Local<bool> = Local::new(false);
static HAS_MATCHED_AND_COMMITTED: Local<bool> = Local::new(false);

/// An abort can undo an update of the extension, until that has committed.
pub fn on_event(event: Event) {
    match event {
        Event::Committed => HAS_MATCHED_AND_COMMITTED.set(HAS_MATCHED.get()),
        Event::Aborted | Event::SubtransactionAborted { .. } => HAS_MATCHED.set(HAS_MATCHED_AND_COMMITTED.get()),
        _ => {}
    }
}

/// Fails if the installed SQL objects are not those that this library expects.
pub fn check_version() -> Result<()> {
    if HAS_MATCHED.get() {
        return Ok(());
    }
    let library = env!("CARGO_PKG_VERSION");
    let rows = spi::select("SELECT extversion FROM pg_extension WHERE extname = 'pg_trickle'");
    let installed = rows.first().and_then(|row| text::of(&row[0])).unwrap_or_default();
    if installed != library {
        let message = format!("the pg_trickle library is version {library}, but the extension is at {installed}");
        let error = Error::new(SqlState::WRONG_STATE, message).detail("Changes are captured, but not yet applied.");
        return Err(error.hint("Run ALTER EXTENSION pg_trickle UPDATE."));
    }
    HAS_MATCHED.set(true);
    Ok(())
}

/// Removes all rows about a stream table, except its readers.
pub fn forget(id: i64) {
    crate::pg::lock::row(history::HISTORY.oid(), id, true);
    for table in [
        definition::DEFINITIONS,
        build::BUILDS,
        build::DEPENDENCIES_BY_ID,
        frontier::FRONTIERS,
        history::FAILURES,
        history::HISTORY,
    ] {
        table.delete(&[id.into()]);
    }
    frontier::SENTINELS.delete(&[id.into()]);
}
