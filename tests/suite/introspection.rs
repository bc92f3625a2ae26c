//! The functions that say what stream tables read, what they have done, and what a query would cost.

use harness::{Mode, Session, Stream, literal, wait_until};

use crate::support::*;

/// Each row as one line.
fn lines(db: &Session, columns: &str, from: &str) -> Vec<String> {
    db.values(&format!("SELECT concat_ws(' ', {columns}) FROM pgtrickle.{from}"))
}

#[test]
fn sources_are_the_relations_that_hold_rows() {
    let db = database_with(&[TOTALS]);
    db.run(
        "CREATE TABLE parted (grp int, \"a,b\" int, unused int) PARTITION BY LIST (grp); CREATE TABLE part PARTITION OF parted DEFAULT;
         CREATE VIEW shown AS TABLE parted; CREATE MATERIALIZED VIEW kept AS TABLE dim",
    );
    db.create_in(Mode::Auto, Stream::new("st", "SELECT n, \"a,b\" FROM st_totals JOIN shown USING (grp)"));
    db.create_in(Mode::Auto, Stream::new("unseen", "TABLE kept"));
    let sources = |name| {
        lines(&db, "source_table, source_oid::regclass, source_type, columns_used", &format!("list_sources('{name}')"))
    };
    assert_eq!(
        sources("st"),
        ["public.parted parted table {grp,\"a,b\"}", "public.st_totals st_totals stream_table {grp,n}"]
    );
    assert_eq!(sources("unseen"), ["public.kept kept materialized_view"]);
}

#[test]
fn the_tree_draws_the_readers_of_a_table_once() {
    let db = database_with(&[
        JOINED,
        Stream::new("top", "SELECT count(*) FROM st_joined"),
        Stream::new("alone", "SELECT 1"),
    ]);
    let tree = [
        "public.alone 0 stream_table ACTIVE",
        "public.dim 0 table",
        "`- public.st_joined 1 stream_table ACTIVE",
        "   `- public.top 2 stream_table ACTIVE",
        "public.src 0 table",
        "`- public.st_joined (as above) 1 stream_table ACTIVE",
    ];
    assert_eq!(lines(&db, "tree_line, depth, node_type, status", "dependency_tree()"), tree);
}

#[test]
fn each_reader_has_its_own_backlog() {
    let db = database_with(&[ROWS, TOTALS]);
    db.run("INSERT INTO src VALUES (900, 1, 1), (901, 1, 1)");
    db.refresh(ROWS);
    let backlogs = lines(&db, "stream_table, source_table, pending_rows, buffer_bytes > 0", "change_buffer_sizes()");
    assert_eq!(backlogs, ["public.st_rows public.src 0 t", "public.st_totals public.src 2 t"]);
    let metrics = Metrics::read(&db);
    let pending = |table| metrics.of(table, "pending_changes", ",source=\"public.src\"");
    assert_eq!([pending("st_rows"), pending("st_totals")], [Some(0.0), Some(2.0)]);
    assert_eq!(
        metrics
            .0
            .keys()
            .filter(|series| series.contains("operator_source_info") && series.contains("public.src"))
            .count(),
        2
    );
}

#[test]
fn the_timeline_and_the_statistics_count_every_refresh() {
    let db = database_with(&[ROWS, TOTALS]);
    write(&db);
    db.refresh(ROWS);
    let timeline = |most| lines(&db, "stream_table, action", &format!("refresh_timeline({most})"));
    assert_eq!(timeline("2"), ["public.st_rows DIFFERENTIAL", "public.st_totals FULL"]);
    assert_eq!((timeline("").len(), timeline("NULL").len(), timeline("0").len()), (3, 3, 0));
    db.create_scheduled("0s", RATIO);
    db.create(RUNNING);
    db.run("UPDATE src SET v = 0 WHERE id = 9");
    let statistics =
        |columns, name| lines(&db, columns, &format!("pg_stat_stream_tables WHERE pgt_name = '{name}'")).concat();
    wait_until("it fails and falls behind", || statistics("stale, failed_refreshes > 0", "st_ratio") == "t t");
    assert_eq!(statistics("total_refreshes - failed_refreshes, successful_refreshes", "st_ratio"), "1 1");
    let columns =
        "total_refreshes, stale, avg_duration_ms > 0, last_refresh_at <= now(), table_bytes > 0, state_bytes > 0";
    assert_eq!([statistics(columns, "st_rows"), statistics(columns, "st_running")], ["2 f t t t f", "1 f t t t t"]);
}

#[test]
fn a_role_sees_what_it_may_read_and_waits_for_no_lock() {
    let db = database_with(&[ROWS, TOTALS, GRAND]);
    let reader = db.login("reader", &["SELECT ON st_grand"]);
    db.run("BEGIN; LOCK src, st_rows, st_totals, st_grand");
    assert_eq!(lines(&reader, "pgt_name, total_refreshes", "pg_stat_stream_tables"), ["st_grand 1"]);
    assert_eq!(reader.run("TABLE pgtrickle.pgt_stream_tables").len(), 3);
    assert_eq!(lines(&reader, "stream_table, reason", "refresh_timeline()"), ["public.st_grand"]);
    assert_eq!(lines(&reader, "stream_table", "change_buffer_sizes()"), ["public.st_grand"]);
    assert_eq!(lines(&reader, "node, status", "dependency_tree()"), ["public.st_totals", "public.st_grand ACTIVE"]);
    assert_eq!(lines(&reader, "source_table", "list_sources('st_grand')"), ["public.st_totals"]);
    reader.refused("SELECT pgtrickle.list_sources('st_rows')").assert_code("42501");
}

#[test]
fn a_query_is_validated_without_making_or_holding_anything() {
    let db = database();
    let analyst = db.login("analyst", &["SELECT, TRIGGER ON src"]);
    db.run("INSERT INTO src SELECT g, 1, g FROM generate_series(1000, 30000) g; ANALYZE src");
    let (before, writer) = (inventory(&db), db.another());
    writer.run("BEGIN; DELETE FROM src WHERE id = 1");
    for (query, wanted) in [
        ("select sum(v) from SRC;", None),
        ("SELECT v, random() FROM src", Some(("WARN", "random"))),
        ("SELECT a.id FROM src a JOIN src b USING (v)", Some(("WARN", "CREATE INDEX"))),
        ("SELECT nothing FROM src", Some(("ERROR", "nothing"))),
        ("SELECT v, v FROM src", Some(("ERROR", "more than one column"))),
        ("TABLE dim", Some(("ERROR", "permission denied"))),
        ("DELETE FROM src", Some(("ERROR", "SELECT"))),
    ] {
        let found =
            lines(&analyst, "severity, result", &format!("validate_query({}) WHERE severity <> 'OK'", literal(query)))
                .concat();
        assert!(
            wanted.map_or(found.is_empty(), |(severity, words)| found.starts_with(severity) && found.contains(words)),
            "{query}: {found}"
        );
        assert!(!found.contains("pgtrickle_internal"), "{found}");
    }
    assert_eq!(inventory(&db), before);
}

#[test]
fn maintain_allows_a_refresh_and_no_more() {
    let db = database_with(&[TOTALS, RATIO]);
    let reader = db.login("reader", &["SELECT ON st_totals"]);
    reader.refused(&TOTALS.refresh_sql()).assert_code("42501");
    if db.major_version() >= 17 {
        let job = db.login("job", &["MAINTAIN ON st_totals, st_ratio"]);
        db.run("UPDATE src SET v = 0 WHERE id = 9");
        job.refresh(TOTALS);
        db.assert_maintained(TOTALS);
        assert!(!job.refused(&RATIO.refresh_sql()).assert_code("22012").text.contains("(9)"));
        job.refused(&TOTALS.alter_sql("status => 'SUSPENDED'")).assert_code("42501");
    }
}

#[test]
fn verify_says_when_only_an_open_order_may_differ() {
    let stream = Stream::new("st", "SELECT grp, string_agg(id::text, ',') AS ids FROM src GROUP BY grp");
    let db = database_with(&[stream]);
    db.run("CREATE INDEX backwards ON src (id DESC); CLUSTER src USING backwards");
    db.notices();
    assert!(db.number("SELECT pgtrickle.verify_stream_table('st')") > 0);
    assert!(db.notices().concat().contains("order within string_agg"));
}
