//! The form in which a definition is dumped: a trigger on its view, which never fires.
//!
//! A trigger is schema, so any role that can dump the stream table dumps its definition too, and
//! each is restored by itself. Its argument holds the options, and its WHEN clause the table, by a
//! constant that the server binds and follows through renames.

use super::{Definition, Mode, maintain};
use crate::error::{Error, SqlState};
use crate::names::INTERNAL;
use crate::pg::lock::Lock;
use crate::pg::{Oid, Relation, Timestamp, relation, spi, text};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const TRIGGER: &str = "pg_trickle_definition";

/// Dumps hold this as JSON, so a field may only be added, and with a default.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Dumped {
    id: i64,
    query: String,
    schedule: Option<String>,
    refresh_mode: Mode,
    suspended: bool,
    atomic: bool,
    settings: BTreeMap<String, String>,
    #[serde(default)]
    frozen_where: Option<String>,
    #[serde(default)]
    late_binding: bool,
    #[serde(default)]
    channels: BTreeMap<String, Timestamp>,
}

fn argument(definition: &Definition) -> String {
    let Definition {
        id,
        query,
        schedule,
        mode,
        is_suspended,
        is_atomic,
        settings,
        frozen_where,
        is_late_binding,
        channels,
        ..
    } = definition.clone();
    let dumped = Dumped {
        id,
        query,
        schedule,
        refresh_mode: mode,
        suspended: is_suspended,
        atomic: is_atomic,
        settings,
        frozen_where,
        late_binding: is_late_binding,
        channels,
    };
    serde_json::to_string(&dumped).expect("strings can be written")
}

fn stored_argument(view: Oid) -> Option<String> {
    let triggers = Relation::try_open(view, Lock::AccessShare)?.triggers();
    triggers.into_iter().find(|trigger| trigger.name == TRIGGER)?.arguments.pop()
}

/// Whether a dump would hold the definition as it is now.
pub fn is_current(definition: &Definition) -> bool {
    stored_argument(definition.view) == Some(argument(definition))
}

pub fn write(definition: &Definition) {
    if is_current(definition) {
        return;
    }
    let [table, argument] = [definition.name(), argument(definition)].map(|words| text::literal(&words));
    maintain(|| {
        spi::execute(&format!(
            "CREATE OR REPLACE TRIGGER {TRIGGER} AFTER INSERT ON {} WHEN ({table}::regclass IS NULL)
             EXECUTE FUNCTION {INTERNAL}.definition({argument})",
            relation::name(definition.view),
        ));
    });
}

/// The definition that a restore has given the relation, if that is a view of ours.
pub fn read(view: Oid) -> Option<Definition> {
    let result = spi::oids(&format!(
        "SELECT refobjid FROM pg_trigger t JOIN pg_depend ON (classid, objid) = (t.tableoid, t.oid)
         WHERE tgrelid = {view} AND tgname = '{TRIGGER}' AND tgfoid = to_regproc('{INTERNAL}.definition')
           AND refclassid = 'pg_class'::regclass AND deptype = 'n'"
    ))
    .pop()?;
    let unreadable = |error| {
        let message = format!("could not read the definition of stream table {}", relation::name(result));
        let report = Error::new(SqlState::INVALID_DEFINITION, message).detail(format!("{error}."));
        report.hint("Restore it under the version of pg_trickle that dumped it, or a later one.").raise()
    };
    let Dumped {
        id,
        query,
        schedule,
        refresh_mode: mode,
        suspended,
        atomic,
        settings,
        frozen_where,
        late_binding,
        channels,
    } = serde_json::from_str(&stored_argument(view)?).unwrap_or_else(unreadable);
    Some(Definition {
        id,
        result,
        view,
        query,
        schedule,
        mode,
        is_suspended: suspended,
        is_atomic: atomic,
        settings,
        frozen_where,
        is_late_binding: late_binding,
        channels,
    })
}
