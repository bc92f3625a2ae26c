//! What a writer owes an IMMEDIATE stream table.
//!
//! A table's error fails the commit only if its owner could have put a trigger on the sources. Any
//! other table is *stopped* by its error, and so is one that can no longer be kept right. Writers
//! leave a stopped table to the scheduler, until a refresh of it succeeds.

use crate::capture;
use crate::catalog::{self, Definition, Failures, Reader};
use crate::error::{Error, Origin, Result, SqlState};
use crate::lifecycle::compile::Compiled;
use crate::pg::relation::{self, Privilege};
use crate::pg::{self, Snapshot};
use std::rc::Rc;
use std::time::Duration;

/// What a writer is to do about a stream table.
pub enum Standing {
    /// Maintain it, or fail.
    Binding(Rc<Compiled>),
    /// Try to maintain it.
    Unprivileged(Rc<Compiled>),
    Unfit(Error),
}

impl Standing {
    /// `compiled` is the outcome of compiling it.
    pub fn of(id: i64, compiled: Result<Rc<Compiled>>) -> Self {
        match compiled.and_then(|compiled| compiled.check_fit().map(|()| compiled)) {
            Ok(compiled) if compiled.owner_may_trigger => Self::Binding(compiled),
            Ok(compiled) => Self::Unprivileged(compiled),
            Err(error) if is_cancel(&error) => error.raise(),
            // That says nothing of the table, and to stop it would break its promise for no reason.
            Err(error) if !error.state.may_be_avoidable() && owner_may_trigger(&Definition::get(id)) => error.raise(),
            Err(error) => Self::Unfit(error),
        }
    }
}

/// Its plan, unless the commit will leave it as it is.
pub fn if_maintained(id: i64) -> Option<Rc<Compiled>> {
    match Standing::of(id, Compiled::without_locks(id)) {
        Standing::Binding(compiled) => Some(compiled),
        Standing::Unprivileged(compiled) => Some(compiled).filter(|_| !is_stopped(id)),
        Standing::Unfit(_) => None,
    }
}

/// For a stream table that has no plan to tell.
pub fn owner_may_trigger(definition: &Definition) -> bool {
    let readers = Reader::of(definition.id, &Snapshot::latest());
    relation::owner(definition.result)
        .is_some_and(|owner| readers.iter().all(|reader| relation::allows(reader.source.0, owner, Privilege::Trigger)))
}

pub fn is_cancel(error: &Error) -> bool {
    (error.state, error.origin) == (SqlState::CANCELED, Origin::Interrupt)
}

pub fn is_stopped(id: i64) -> bool {
    Failures::of(id).consecutive > 0
}

pub fn stop(definition: &Definition, error: &Error) {
    capture::mark_for_scheduler(definition);
    if !is_stopped(definition.id) && Definition::try_lock(definition.id) {
        catalog::record_failure(definition.id, pg::now(), Duration::ZERO, error);
        let warning = Error::new(SqlState::WARNING, format!("stream table {} has stopped", definition.name()))
            .detail("It keeps its rows, and catches up once it can be refreshed again.");
        pg::warning(warning.hint("Its owner finds the cause in last_error of pgtrickle.pgt_status()."));
    }
}
