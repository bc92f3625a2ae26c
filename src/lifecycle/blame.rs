//! Ties an error to the stream table in whose refresh it arose.

use crate::catalog::Definition;
use crate::citus::exchange::SEQUENTIAL_HINT;
use crate::error::{Blame, Error, SqlState};
use crate::pg::{self, Oid, relation, session};

/// Runs work for a stream table. Its errors can quote data, so they are marked as the owner's, and
/// lose their text if they leave the extension for any other role.
pub fn blaming<T>(definition: &Definition, work: impl FnOnce() -> T) -> T {
    blaming_as(definition.id, &definition.name(), relation::owner(definition.result), work)
}

pub fn blaming_as<T>(id: i64, name: &str, owner: Option<Oid>, work: impl FnOnce() -> T) -> T {
    let is_for_owner = owner.is_some_and(session::acts_as);
    pg::catch(work).unwrap_or_else(|error| blamed(error, Blame { id, name: name.into(), is_for_owner }).raise())
}

fn blamed(mut error: Error, blame: Blame) -> Error {
    if error.particulars.blame.is_some() {
        return error;
    }
    let misses_name = [SqlState::UNDEFINED_TABLE, SqlState::UNDEFINED_FUNCTION, SqlState::UNDEFINED_OBJECT];
    // Only users' functions leave a context, and Citus's workers.
    if misses_name.contains(&error.state) && error.context.is_some() && error.hint.as_deref() != Some(SEQUENTIAL_HINT) {
        error = error.hint(
            "A refresh runs with search_path set to pg_catalog. Qualify the names in the function's body, \
             or give the function a SET search_path clause.",
        );
    }
    let inner = error.context.map(|inner| inner + "\n").unwrap_or_default();
    error.context = Some(format!("{inner}refresh of stream table {}", blame.name));
    error.particulars.blame = Some(blame);
    error
}

/// Called with an error that a recompute is about to make up for. One that is our own fault must not
/// pass quietly: the tests fail on this warning.
pub fn warn_of_bug(error: &Error, definition: &Definition) {
    if error.is_bug() {
        let message = format!("pg_trickle recomputes {} after an internal error: {error}", definition.name());
        let warning = Error { detail: error.detail.clone(), ..Error::new(error.state, message) };
        pg::warning(warning.hint("The rows are right, but this is a bug. Please report it."));
    }
}
