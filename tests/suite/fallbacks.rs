//! A recompute keeps the rows right after a bug of ours, and the tests must hear of that bug.

use harness::case::Case;
use harness::runner::{Fault, Runner, Variant};
use harness::{Cluster, Mode, Stream};

use crate::support::*;

#[test]
fn a_malformed_statement_or_damaged_state_fails_the_test() {
    let cluster = Cluster::start();
    let repeated = Stream::new("repeated", "SELECT grp FROM src EXCEPT ALL SELECT grp FROM dim");
    let db = furnish(cluster.session(), &[RUNNING, repeated]);
    db.run("DELETE FROM pgtrickle_internal.state_1_1; ALTER FUNCTION pgtrickle_internal.copies RENAME TO lost");
    write(&db);
    for (stream, code) in [(RUNNING, "XX001"), (repeated, "XX000")] {
        db.try_run(&stream.refresh_sql()).expect_err("it warns").assert_code(code).assert_mentions("this is a bug");
        db.assert_current(stream);
    }
    assert!(cluster.take_log().contains("after an internal error"));
}

#[test]
fn a_needless_recompute_fails_a_case_in_every_incremental_mode() {
    let case =
        Case::parse("truncated", "CREATE TABLE t AS SELECT 1 AS v;\n-- stream: st\nTABLE t\n-- step\nTRUNCATE t");
    for mode in [Mode::Differential, Mode::Auto, Mode::Immediate] {
        let failure = Runner::new(Variant::new(mode, &[])).run(&case, 0, 1).expect_err("it is recomputed");
        assert_eq!(failure.fault, Fault::Recomputed, "{mode}: {failure}");
    }
}
