//! Errors and notices speak of what the user made, and say what to do.

use harness::{Mode, Stream};

use crate::support::*;

#[test]
fn what_stands_in_the_way_of_ddl_is_the_stream_table() {
    let db = database_with(&[TOTALS, GRAND]);
    db.run("ALTER TABLE st_totals RENAME TO renamed");
    for ddl in ["DROP TABLE src", "ALTER TABLE src DROP v", "ALTER TABLE src ALTER v TYPE text"] {
        let error = db.refused(ddl);
        assert!(!error.assert_mentions("renamed").text.contains("pgtrickle_internal"), "{error}");
    }
    db.notices();
    db.run("DROP TABLE src CASCADE");
    let told = db.notices().concat();
    assert!(told.contains("renamed") && told.contains("st_grand") && !told.contains("pgtrickle_internal"), "{told}");
}

#[test]
fn a_primary_key_on_which_a_grouping_relies_stays() {
    let db = database_with(&[Stream::new("by_key", "SELECT d.grp, label, count(*) FROM dim d, src GROUP BY d.grp")]);
    db.refused("ALTER TABLE dim DROP CONSTRAINT dim_pkey").assert_mentions("table by_key depends");
}

#[test]
fn a_mistake_in_the_query_has_its_position() {
    let db = database();
    for (query, position) in [("SELECT id, nope FROM src", 12), ("SELECT id FROM WHERE", 16)] {
        let error = rejected(&db, &Stream::new("st", query).create_sql(Mode::Auto));
        assert_eq!(error.position, Some((position, query.into())));
    }
}

#[test]
fn an_unqualified_name_in_a_function_gets_a_hint() {
    let db = database();
    db.run(
        "CREATE FUNCTION twice(v int) RETURNS int IMMUTABLE RETURN 2 * v;
         CREATE FUNCTION in_plpgsql(v int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN twice(v); END';
         CREATE FUNCTION in_sql(v int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT twice(v)'",
    );
    for query in ["SELECT in_plpgsql(v) FROM src", "SELECT in_sql(v) FROM src"] {
        rejected(&db, &Stream::new("st", query).create_sql(Mode::Auto)).assert_mentions("search_path");
    }
}

#[test]
fn creation_says_that_policies_do_not_reach_its_readers() {
    let db = database_with(&[ROWS]);
    assert!(!db.notices().concat().contains("policies"));
    db.run("ALTER TABLE src ENABLE ROW LEVEL SECURITY");
    db.create(TOTALS);
    assert!(db.notices().concat().contains("policies of public.src do not apply to the readers"));
}
