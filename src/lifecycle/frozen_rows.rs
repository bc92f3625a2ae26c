//! Keeps a change of a definition from losing frozen rows, which cannot be computed again.

use super::redefine::as_its_owner;
use crate::batch::Row;
use crate::catalog::Definition;
use crate::error::{Error, SqlState};
use crate::frontend::frozen::Frozen;
use crate::pg::lock::Lock;
use crate::pg::{Relation, Snapshot};

/// The rows for which its condition holds, and `except` does not.
fn count_except(definition: &Definition, except: Option<&str>) -> u64 {
    let Some(condition) = &definition.frozen_where else { return 0 };
    as_its_owner(definition, || {
        let (table, mut count) = (Relation::open(definition.result, Lock::AccessShare), 0);
        let test = |condition| Frozen::parse(definition.result, condition).test(&table);
        let (mut frozen, mut excepted) = (test(condition), except.map(test));
        let mut counts = |row: Row| frozen.holds(&row) && !excepted.as_mut().is_some_and(|test| test.holds(&row));
        table.scan(&Snapshot::latest(), |tuple| count += u64::from(counts(tuple.row())));
        count
    })
}

pub fn count(definition: &Definition) -> u64 {
    count_except(definition, None)
}

fn refuse(definition: &Definition, why: &str) -> ! {
    Error::new(
        SqlState::WRONG_STATE,
        format!("rows of {} would cease to be frozen, and could be lost", definition.name()),
    )
    .detail(why)
    .hint("Keep that as it is. To give those rows up, first loosen frozen_where, or set it to an empty string.")
    .raise()
}

/// The same words can mean another condition under other settings, or for columns of other types. It had `before` frozen rows.
pub fn check_still_frozen(definition: &Definition, before: u64) {
    if before > 0 && count(definition) < before {
        refuse(
            definition,
            "Its condition would mean something else, with the columns' new types or under this session's TimeZone.",
        );
    }
}

/// For a condition that comes with a new query. The rows that are frozen have NULL in its new columns.
pub fn check_covered(definition: &Definition, new_condition: &str) {
    if definition.frozen_where.as_deref() != Some(new_condition) && count_except(definition, Some(new_condition)) > 0 {
        refuse(definition, "The condition that comes with the new query does not hold for them.");
    }
}

pub fn check_logged(definition: &Definition) {
    if definition.frozen_where.is_some() && Relation::open(definition.result, Lock::AccessShare).is_unlogged() {
        let message =
            format!("stream table {} cannot be unlogged, since a crash would lose its frozen rows", definition.name());
        Error::new(SqlState::WRONG_OBJECT_TYPE, message).raise();
    }
}
