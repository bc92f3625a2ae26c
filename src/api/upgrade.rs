//! The part of `ALTER EXTENSION pg_trickle UPDATE` that SQL cannot do.

use crate::capture;
use crate::catalog::{Definition, Failures};
use crate::lifecycle::{protection, redefine, settings};
use crate::pg::call::{Call, Output};
use crate::pg::{self, extension, query, relation, session};
use crate::refresh::immediate;

/// Brings the definitions of 0.1.0 into the form in which they are dumped. Each stream table keeps its
/// rows, and rebuilds its state at its next refresh.
pub fn upgrade(_: &Call) -> Output {
    immediate::shield_commit();
    extension::outside_script(|| {
        for definition in Definition::all() {
            let definition = pg::subtransaction(|| with_collations(definition.clone())).unwrap_or_else(|error| {
                if !error.state.may_be_avoidable() {
                    error.raise();
                }
                pg::warning(error.hint(format!("Replace the query of {} before you dump it.", definition.name())));
                definition
            });
            definition.store();
            protection::revoke_all(definition.view);
            definition.tie();
            capture::triggers::renew(definition.id);
            // Its refreshes have been failing for want of this update.
            Failures::clear(definition.id);
            capture::mark(&definition, None);
        }
    });
    Output::Nothing
}

/// 0.1.0 stored views with columns of no one collation, which no dump could restore.
fn with_collations(mut definition: Definition) -> Definition {
    let text = || session::with_settings(settings::PRINTING, || query::view_with_collations(definition.view));
    if let Some((sql, owner)) = session::with_safe_path(text).zip(relation::owner(definition.result)) {
        let replace = |query: query::Analysed| redefine::replace_view(&definition, query);
        definition.view = settings::as_owner(&definition, owner, || query::analyse(&sql, replace));
    }
    definition
}
