//! The query for what is said in words, and so has no place among the metrics.

use super::START_TIME;

/// Whether to read the error messages of stream tables, which can quote data.
#[derive(Clone, Copy)]
pub enum Errors {
    Read,
    Skip,
}

/// Gives one JSON object. `docs/monitor.md` describes it.
pub(super) fn query(errors: Errors) -> String {
    let errors = match errors {
        Errors::Read => {
            "(SELECT coalesce(json_object_agg(name, last_error), '{}')
              FROM pgtrickle.pgt_status() WHERE consecutive_errors > 0)"
        }
        Errors::Skip => "NULL",
    };
    format!(
        "SELECT json_build_object(
            'database', current_database(), 'role', current_user, 'started', {START_TIME},
            'checks', (SELECT coalesce(json_agg(checks), '[]') FROM pgtrickle.health_check() checks),
            'errors', {errors})"
    )
}
