//! A query that wants only the first rows keeps only those and some successors.

use harness::{Database, Session, Stream};

const LATEST: Stream = Stream::new(
    "latest",
    "SELECT * FROM (SELECT id, tenant, at, row_number() OVER (PARTITION BY tenant ORDER BY at DESC, id) AS n FROM event) e WHERE n <= 5",
);
const OTHERS: [Stream; 5] = [
    Stream::new("first_page", "SELECT id, at FROM event ORDER BY at DESC NULLS LAST, note, id LIMIT 10 OFFSET 3"),
    Stream::new("with_ties", "SELECT at / 3000 AS era, tenant FROM event ORDER BY 1 DESC FETCH FIRST 4 ROWS WITH TIES"),
    Stream::new("each_tenant", "SELECT DISTINCT ON (tenant) tenant, id FROM event ORDER BY tenant, at DESC, id"),
    Stream::new(
        "ranked",
        "SELECT * FROM (SELECT tenant, at / 40 AS era, dense_rank() OVER (PARTITION BY tenant ORDER BY at / 40 DESC) AS n FROM event) e WHERE n < 3",
    ),
    Stream::new("closing", "SELECT tenant, (array_agg(id ORDER BY at DESC, id))[1] AS last FROM event GROUP BY tenant"),
];

fn events(indexes: &str) -> Database {
    let db = Database::create();
    db.run(&format!(
        "CREATE TABLE event (id int PRIMARY KEY, tenant int, at int, note text);
         INSERT INTO event SELECT g, nullif(g % 3, 0), g, 'note' FROM generate_series(1, 30000) g; {indexes}; ANALYZE"
    ));
    db
}

fn stored_rows(db: &Session) -> i64 {
    let tables = db.values("SELECT oid::regclass FROM pg_class WHERE relname ~ '^state_' AND relkind = 'r'");
    tables.iter().map(|table| db.count(table)).sum()
}

#[test]
fn few_rows_are_kept_however_many_arrive() {
    let db = events("CREATE INDEX ON event (tenant, at)");
    db.create(LATEST);
    assert!(stored_rows(&db) < 150);
    for round in 1..=20 {
        db.run(&format!("INSERT INTO event SELECT g, nullif(g % 3, 0), g FROM generate_series({round} * 500 + 29501, {round} * 500 + 30000) g"));
        db.assert_incremental(LATEST);
    }
    assert!(stored_rows(&db) < 1000);
}

#[test]
fn an_index_finds_the_successors() {
    let db = events("CREATE INDEX ON event (tenant, at)");
    db.create(LATEST);
    db.run("DELETE FROM event WHERE tenant = 1 AND at > 29000");
    db.run("BEGIN");
    let rows_read = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'event'";
    let before = db.number(rows_read);
    db.refresh(LATEST);
    assert!((1..1000).contains(&(db.number(rows_read) - before)));
    db.assert_maintained(LATEST);
}

#[test]
fn the_leaders_stay_right_as_their_successors_run_out() {
    let indexes = ["", "CREATE INDEX ON event (tenant, at); CREATE INDEX ON event (at)"];
    for (indexes, is_incremental) in indexes.into_iter().flat_map(|indexes| [(indexes, "on"), (indexes, "off")]) {
        let (db, streams) = (events(indexes), [&[LATEST][..], &OTHERS].concat());
        db.run(&format!("SET pg_trickle.incremental_windows = {is_incremental}"));
        streams.iter().for_each(|stream| db.create(*stream));
        for change in [
            "DELETE FROM event WHERE at > 29990",
            "UPDATE event SET at = at + 20000 WHERE id % 5000 = 1",
            "DELETE FROM event WHERE at > 25000 AND tenant IS DISTINCT FROM 2",
            "UPDATE event SET note = repeat(md5(id::text), 90) WHERE at > 24000 AND id % 100 = 2",
            "UPDATE event SET at = -at WHERE at > 20000",
            "INSERT INTO event SELECT g, 4, 7, 'tied' FROM generate_series(40001, 43000) g",
            "INSERT INTO event SELECT g, g % 5, nullif(g, 50500) FROM generate_series(50001, 56000) g",
            "DELETE FROM event WHERE at > 50 OR at IS NULL",
            "DELETE FROM event",
        ] {
            db.run(change);
            db.assert_all_incremental(&streams);
        }
    }
}
