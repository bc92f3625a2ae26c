//! Closes relations to all but their rightful writers.

use crate::catalog;
use crate::names::INTERNAL;
use crate::pg::lock::Lock;
use crate::pg::{Oid, Relation, relation, spi, text, transaction};

/// Takes away whatever default privileges, or an earlier release, have granted on a relation of ours.
pub fn revoke_all(oid: Oid) {
    let commands = spi::select(&format!(
        "SELECT DISTINCT format('REVOKE ALL ON %s FROM %s', oid::regclass, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
         FROM pg_class, aclexplode(relacl) WHERE oid = {oid} AND grantee <> relowner"
    ));
    catalog::maintain(|| {
        commands.iter().filter_map(|row| text::of(&row[0])).for_each(|command| spi::execute(&command))
    });
}

/// Puts a trigger before every statement that writes to the table.
pub fn create_guard(table: Oid, trigger: &str, function: &str) {
    catalog::maintain(|| {
        spi::execute(&format!(
            "CREATE OR REPLACE TRIGGER {trigger} BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON {}
             EXECUTE FUNCTION {INTERNAL}.{function}()",
            relation::name(table)
        ));
        transaction::next_command();
        Relation::open(table, Lock::ShareRowExclusive).enable_always(trigger);
    });
}
