//! Gives a table the files of another, as CLUSTER does with the copy that it has made. The table keeps its OID,
//! and so all that depends on it. Both are locked against all, and have one owner.

use super::columns;
use crate::catalog;
use crate::names::{INTERNAL, identifier, list};
use crate::pg::lock::Lock;
use crate::pg::{Oid, Relation, relation, spi, text, transaction};

fn texts(sql: &str) -> Vec<String> {
    spi::select(sql).iter().filter_map(|row| text::of(&row[0])).collect()
}

/// Whether nothing needs to see its rows change one by one, and its owner can make a twin of it.
pub fn is_possible(table: Oid) -> bool {
    let sql = format!(
        "SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
         WHERE c.oid = {table} AND relpersistence = 'p' AND has_schema_privilege(relowner, n.oid, 'CREATE')
         AND relam = (SELECT oid FROM pg_am WHERE amname = 'heap')
         AND NOT EXISTS (SELECT FROM pg_publication_tables WHERE (schemaname, tablename) = (nspname, relname))
         AND NOT EXISTS (SELECT FROM pg_class WHERE reltablespace <> 0
                         AND (oid = c.oid OR oid IN (SELECT indexrelid FROM pg_index WHERE indrelid = c.oid)))"
    );
    !spi::select(&sql).is_empty() && !crate::host::direct::has_users_triggers(&Relation::open(table, Lock::AccessShare))
}

/// What its rows have to satisfy, as actions of ALTER TABLE.
fn constraints(table: Oid) -> Vec<String> {
    texts(&format!(
        "SELECT 'ADD ' || pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = {table} AND contype IN ('c', 'p', 'u', 'x')
         UNION ALL SELECT format('ALTER %I SET NOT NULL', attname) FROM pg_attribute WHERE attrelid = {table} AND attnum > 0 AND attnotnull
         ORDER BY 1"
    ))
}

/// Makes an empty table whose rows are stored as the other's are, with its constraints and its users' indexes.
pub fn create_twin(table: Oid, name: &str) {
    let (open, mut gaps) = (Relation::open(table, Lock::AccessShare), Vec::new());
    let (attributes, count) =
        (open.attributes(), spi::oids(&format!("SELECT relnatts FROM pg_class WHERE oid = {table}"))[0] as i16);
    let column = |number| match attributes.iter().find(|column| column.number == number) {
        Some(column) => columns::declaration(&(column.name.clone(), column.ty())),
        None => {
            gaps.push(format!("DROP pg_trickle_gap_{number}"));
            format!("pg_trickle_gap_{number} boolean")
        }
    };
    spi::execute(&format!(
        "CREATE TABLE {name} ({}) USING heap WITH (fillfactor = {})",
        list((1..=count).map(column)),
        open.fillfactor()
    ));
    gaps.iter().chain(&constraints(table)).for_each(|action| spi::execute(&format!("ALTER TABLE {name} {action}")));
    // A definition goes on with the index's method, after its name and its table.
    let indexes = texts(&format!(
        "SELECT head || 'ON ' || {} || substr(pg_get_indexdef(indexrelid), length(head || format('%I ON %s ', relname, indrelid::regclass)))
         FROM pg_index JOIN pg_class c ON c.oid = indexrelid, concat('CREATE ', CASE WHEN indisunique THEN 'UNIQUE ' END, 'INDEX ') head
         WHERE indrelid = {table} AND indisvalid AND NOT relname ^@ 'pg_trickle_'
         AND NOT EXISTS (SELECT FROM pg_constraint WHERE (conrelid, conindid) = (indrelid, indexrelid))",
        text::literal(name)
    ));
    indexes.iter().for_each(|command| spi::execute(command));
}

/// Whether the rows of the one would do for the other.
pub fn are_twins(a: Oid, b: Oid) -> bool {
    let numbers = |table| {
        Vec::from_iter(Relation::open(table, Lock::AccessShare).attributes().iter().map(|column| column.number))
    };
    let width = |table| spi::oids(&format!("SELECT relnatts FROM pg_class WHERE oid = {table}"));
    (columns::of(a), numbers(a), width(a), constraints(a), relation::owner(a))
        == (columns::of(b), numbers(b), width(b), constraints(b), relation::owner(b))
}

fn swap_files(a: Oid, b: Oid) {
    const FILES: [&str; 8] = [
        "relfilenode",
        "reltablespace",
        "reltoastrelid",
        "relpages",
        "reltuples",
        "relallvisible",
        "relfrozenxid",
        "relminmxid",
    ];
    spi::execute(&format!(
        "UPDATE pg_class c SET ({}) = ({}) FROM pg_class other WHERE (c.oid, other.oid) IN (({a}, {b}), ({b}, {a})) AND c.oid IN ({a}, {b})",
        list(FILES),
        list(FILES.map(|column| format!("other.{column}"))),
    ));
    transaction::next_command();
}

/// Swaps the rows of two tables, with their TOAST tables, and leaves their indexes as they are.
fn swap_heaps(a: Oid, b: Oid) {
    swap_files(a, b);
    spi::execute(&format!(
        "UPDATE pg_depend SET refobjid = c.oid FROM pg_class c
         WHERE c.oid IN ({a}, {b}) AND (classid, objid, deptype) = (c.tableoid, reltoastrelid, 'i')"
    ));
    // The server names a TOAST table after its table, and expects no other to have that name.
    for suffix in ["_swapped", ""] {
        spi::execute(&format!(
            "UPDATE pg_class t SET relname = concat('pg_toast_', c.oid, CASE relkind WHEN 'i' THEN '_index' END, '{suffix}')
             FROM (SELECT oid, reltoastrelid FROM pg_class WHERE oid IN ({a}, {b})) c JOIN pg_index ON indrelid = c.reltoastrelid
             WHERE t.oid IN (indrelid, indexrelid) AND indisvalid"
        ));
    }
    transaction::next_command();
}

/// Empties the table at once. Its indexes are then of no use until `take_rows`.
pub fn discard_rows(table: Oid) {
    let (name, spare) = (relation::name(table), format!("discarded_{table}"));
    catalog::maintain(|| {
        spi::execute(&format!("CREATE TABLE {INTERNAL}.{} (LIKE {name}) USING heap", identifier(&spare)));
        swap_heaps(table, relation::find(INTERNAL, &spare).expect("the table was just made"));
        spi::execute(&format!("DROP TABLE {INTERNAL}.{}", identifier(&spare)));
    });
}

/// Gives an emptied table the rows and the indexes of its twin, which is then good only to be dropped.
pub fn take_rows(table: Oid, twin: Oid) {
    let pairs = spi::select(&format!(
        "WITH shapes AS (
             SELECT indrelid, indexrelid, concat_ws(' ', relam, indisunique, indnullsnotdistinct, indnkeyatts, indkey, indclass, indcollation,
                 indoption, reloptions, pg_get_expr(indexprs, indrelid), 'WHERE', pg_get_expr(indpred, indrelid),
                 ARRAY(SELECT attoptions::text FROM pg_attribute WHERE attrelid = indexrelid ORDER BY attnum)) AS shape
             FROM pg_index JOIN pg_class c ON c.oid = indexrelid WHERE indrelid = {table} OR indrelid = {twin} AND indisvalid AND NOT indcheckxmin),
         numbered AS (SELECT *, row_number() OVER (PARTITION BY indrelid, shape) AS copy FROM shapes)
         SELECT own.indexrelid, other.indexrelid FROM numbered own
         LEFT JOIN numbered other ON (other.indrelid, other.shape, other.copy) = ({twin}::oid, own.shape, own.copy) WHERE own.indrelid = {table}"
    ));
    catalog::maintain(|| {
        swap_heaps(table, twin);
        let oids = pairs.iter().map(|pair| [0, 1].map(|side| pair[side].word().map(|oid| oid as Oid)));
        let (paired, single): (Vec<_>, Vec<_>) = oids.partition(|[_, other]| other.is_some());
        paired.into_iter().filter_map(|[own, other]| own.zip(other)).for_each(|(own, other)| swap_files(own, other));
        // It has been made since the twin was.
        single
            .into_iter()
            .filter_map(|[own, _]| own)
            .for_each(|own| spi::execute(&format!("REINDEX INDEX {}", relation::name(own))));
    });
}
