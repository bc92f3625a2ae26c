//! A small change to large tables reads few rows, or else creation has said that it will not.

use harness::{Database, Mode, Session, Stream};

/// The large tables have twenty times as many.
const FEW_ROWS: i64 = 1_000;

fn library() -> Database {
    let db = Database::create();
    db.run(
        "CREATE TABLE branch (id int PRIMARY KEY, town text);
         CREATE TABLE member (id int PRIMARY KEY, name text, mentor int, friends int[], age int);
         CREATE TABLE loan (id int PRIMARY KEY, branch int, member int, clerk int, at timestamptz, fee numeric, genre text);
         CREATE TABLE tariff (branch int, since timestamptz, price int, PRIMARY KEY (branch, since));
         CREATE TABLE band (id int PRIMARY KEY, low int, high int);
         INSERT INTO branch SELECT g, 'town ' || g % 2 FROM generate_series(0, 4) g;
         INSERT INTO member SELECT g, 'member ' || g, nullif(g / 3, 0), ARRAY[g - 1, g + 5], g FROM generate_series(1, 20000) g;
         INSERT INTO loan SELECT g, g % 4, g, g * 11 % 20000, '2024-01-01'::timestamptz + g * interval '1 hour', g * 7 % 20011, 'genre ' || g % 7
         FROM generate_series(1, 20000) g;
         INSERT INTO tariff SELECT b, '2024-01-01'::timestamptz + d * interval '7 days', d FROM generate_series(0, 3) b, generate_series(0, 120) d;
         INSERT INTO band SELECT g, g * 40, g * 40 + 40 FROM generate_series(0, 500) g;
         CREATE INDEX ON member (mentor); CREATE INDEX ON member (age); CREATE INDEX ON member USING gin (friends);
         CREATE INDEX ON loan (branch, fee); CREATE INDEX ON loan (member); CREATE INDEX ON loan (clerk); CREATE INDEX ON loan (at);
         CREATE INDEX ON band (low, high);
         ANALYZE; SET max_parallel_workers_per_gather = 0",
    );
    db
}

#[track_caller]
fn rows_read_by_refresh(db: &Session, stream: Stream) -> i64 {
    let rows_read = "SELECT sum(seq_tup_read + coalesce(idx_tup_fetch, 0)) FROM pg_stat_xact_user_tables";
    db.run("BEGIN");
    let before = db.number(rows_read);
    db.refresh(stream);
    let read = db.number(rows_read) - before;
    // Within the transaction, the clock stands still.
    db.assert_maintained(stream);
    db.run("COMMIT");
    read
}

/// Creates it, with no notice, and refreshes it after the change.
#[track_caller]
fn assert_cheap(db: &Session, query: &str, change: &str) {
    let stream = Stream::new("st", query);
    db.create(stream);
    assert_eq!(db.notices(), [""; 0], "{query}");
    db.run(change);
    let read = rows_read_by_refresh(db, stream);
    assert!(
        read <= FEW_ROWS,
        "{read} rows were read for {query}\n{}",
        db.values("SELECT pgtrickle.explain_stream_table('st')").join("\n")
    );
    db.run(&stream.drop_sql());
}

const MOVE_BRANCH: &str = "UPDATE branch SET town = town || '.' WHERE id = 1";
const CHANGE_LOAN: &str = "UPDATE loan SET fee = fee + 9000, genre = 'genre 1', clerk = clerk + 1 WHERE id = 7001";
const CHANGE_MEMBER: &str = "UPDATE member SET name = name || '.', age = age + 1 WHERE id = 3000";

#[test]
fn a_join_with_a_few_rows_of_a_table_does_not_read_that() {
    let db = library();
    let stream =
        Stream::new("st", "SELECT l.id, l.fee, m.name FROM loan l JOIN member m ON m.id = l.member WHERE m.age < 300");
    db.create(stream);
    db.run("UPDATE loan SET fee = fee + 1 WHERE id <= 4000");
    db.run("BEGIN");
    let members_read = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'member'";
    let before = db.number(members_read);
    db.refresh(stream);
    assert!(db.number(members_read) - before < 10);
    db.run("COMMIT; UPDATE member SET age = 20000 - age WHERE id % 100 = 7; DELETE FROM loan WHERE id % 9 = 7");
    db.assert_incremental(stream);
}

#[test]
fn a_hot_key_is_not_read_again() {
    let db = library();
    for query in [
        "SELECT town, count(*), avg(fee) FROM branch b JOIN loan l ON l.branch = b.id GROUP BY town",
        "SELECT b.id, town, count(l.id), max(at) FROM branch b LEFT JOIN loan l ON l.branch = b.id GROUP BY b.id",
        "SELECT town, genre, sum(age) FROM branch b LEFT JOIN loan l ON l.branch = b.id LEFT JOIN member m ON m.id = l.member GROUP BY 1, 2",
        "SELECT town, count(DISTINCT genre) FROM branch b JOIN loan l ON l.branch = b.id GROUP BY town",
        "SELECT sum(fee * length(town)), count(clerk) FILTER (WHERE town > 'town 1') FROM branch b FULL JOIN loan l ON l.branch = b.id",
        "SELECT town, count(DISTINCT clerk), percentile_disc(0.5) WITHIN GROUP (ORDER BY fee) FROM branch b JOIN loan l ON l.branch = b.id GROUP BY b.id",
        "SELECT id FROM loan l WHERE fee = (SELECT max(fee) FROM loan WHERE branch = l.branch)",
        "SELECT town, (SELECT sum(fee) FROM loan WHERE branch = b.id) FROM branch b",
        "SELECT town, l.id FROM branch b, LATERAL (SELECT id FROM loan WHERE branch = b.id ORDER BY fee DESC, id LIMIT 3) l",
    ] {
        assert_cheap(&db, query, &format!("{MOVE_BRANCH}; {CHANGE_LOAN}"));
    }
}

#[test]
fn rows_that_one_join_drops_are_not_multiplied_by_another() {
    let db = library();
    db.run("CREATE TABLE visit AS SELECT g % 400 AS clerk, g % 60 AS minutes FROM generate_series(1, 20000) g");
    db.run(
        "CREATE INDEX ON visit (clerk); DELETE FROM branch WHERE id <> 1; UPDATE loan SET clerk = id % 400; ANALYZE",
    );
    assert_cheap(
        &db,
        "SELECT town, sum(l.member / (minutes + 1)) FROM loan l JOIN visit USING (clerk) JOIN branch b ON b.id = l.branch GROUP BY 1",
        "UPDATE loan SET member = member + 1 WHERE id < 200 AND (branch <> 1 OR id = 1)",
    );
}

#[test]
fn no_call_reads_its_group_again() {
    let db = library();
    for calls in [
        "percentile_cont(0.5) WITHIN GROUP (ORDER BY fee), percentile_disc(ARRAY[0.1, 0.9]) WITHIN GROUP (ORDER BY at) FILTER (WHERE fee > 9)",
        "mode() WITHIN GROUP (ORDER BY clerk), string_agg(DISTINCT genre, ','), corr(fee, id), bit_or(clerk)",
        "(array_agg(fee ORDER BY abs(id - 7001), id))[1] AS first, (array_agg(id ORDER BY fee DESC, id))[1:3] AS dearest",
    ] {
        assert_cheap(&db, &format!("SELECT branch, sum(fee), {calls} FROM loan GROUP BY ROLLUP (branch)"), CHANGE_LOAN);
    }
}

#[test]
fn lookups_go_by_an_index() {
    let db = library();
    for query in [
        "SELECT m.name, l.id, fee FROM member m LEFT JOIN loan l ON l.member = m.id OR l.clerk = m.id",
        "SELECT m.name, l.id, fee FROM member m JOIN loan l ON l.clerk IS NOT DISTINCT FROM m.mentor",
        "SELECT m.name, b.id FROM member m LEFT JOIN band b ON age >= low AND age < high",
        "SELECT name, (SELECT sum(fee) FROM loan WHERE member IN (m.id - 1, m.id)) FROM member m",
        "SELECT name, (SELECT sum(fee) FROM loan WHERE member = ANY (m.friends)) FROM member m",
        "SELECT name, fee FROM member m JOIN loan l ON l.member = ANY (m.friends)",
        "SELECT id, (SELECT max((SELECT name FROM member c WHERE c.id = l.clerk)) FROM loan l WHERE l.member = m.id) FROM member m",
        "SELECT id, name, paid, served FROM (SELECT member AS id, sum(fee) AS paid FROM loan GROUP BY 1) a
         FULL JOIN (SELECT clerk AS id, count(*) AS served FROM loan GROUP BY 1) b USING (id) FULL JOIN member USING (id)",
        "SELECT member, sum(fee) FROM loan GROUP BY 1 HAVING sum(fee) > (SELECT avg(fee) FROM loan)",
        "SELECT id FROM loan a WHERE EXISTS (SELECT FROM loan b WHERE b.branch = a.branch AND b.clerk <> a.clerk)",
        "SELECT to_tsvector('simple', name) FROM member",
    ] {
        assert_cheap(&db, query, &format!("{CHANGE_LOAN}; {CHANGE_MEMBER}; UPDATE band SET high = high - 3 WHERE id = 9"));
    }
    assert_cheap(
        &db,
        "SELECT id, (SELECT price FROM tariff WHERE branch = l.branch AND since <= l.at ORDER BY since DESC LIMIT 1) FROM loan l",
        "INSERT INTO tariff VALUES (1, '2024-02-01 12:00', 5)",
    );
}

#[test]
fn a_recursion_costs_the_rows_that_change() {
    let db = library();
    for union in ["UNION", "UNION ALL"] {
        let query = format!(
            "WITH RECURSIVE line AS (SELECT id, id AS top FROM member {union} SELECT m.id, top FROM line JOIN member m ON m.mentor = line.id)
             SELECT top, sum(fee) FROM line JOIN loan ON member = line.id GROUP BY 1"
        );
        assert_cheap(
            &db,
            &query,
            "UPDATE member SET mentor = mentor + 1 WHERE id = 6000; DELETE FROM member WHERE id = (SELECT max(id) FROM member)",
        );
    }
}

#[test]
fn the_passing_of_time_costs_the_rows_that_it_changes() {
    let db = library();
    db.run("UPDATE loan SET at = now() - id * interval '1 hour'; ANALYZE loan");
    for query in [
        "SELECT id FROM loan WHERE now() - at < interval '30 days'",
        "SELECT id, at + interval '2 months' > now() AS is_live FROM loan",
        "SELECT id FROM loan WHERE coalesce(at, 'infinity') > now() - interval '1 year' AND at + fee * interval '1 hour' < now()",
        "SELECT member, current_date - max(at)::date AS days, CASE WHEN max(at) < now() - interval '90 days' THEN 1 END FROM loan GROUP BY 1",
        "SELECT branch, sum(fee), now() FROM loan GROUP BY 1",
    ] {
        assert_cheap(&db, query, CHANGE_LOAN);
    }
}

#[test]
fn a_time_bucket_is_read_as_a_range() {
    let db = library();
    db.run("SET timezone = 'Europe/Oslo'");
    for bucket in
        ["date_trunc('day', at)", "at::date", "date_bin('2 days', at, '2024-01-01')", "(at AT TIME ZONE 'UTC')::date"]
    {
        let query = format!("SELECT {bucket}, max(fee) FROM loan GROUP BY 1");
        assert_cheap(&db, &query, "UPDATE loan SET fee = -fee WHERE id BETWEEN 5000 AND 5100");
        db.run("UPDATE loan SET fee = abs(fee) WHERE fee < 0");
    }
}

#[test]
fn creation_and_explain_name_each_cliff() {
    let db = library();
    for (query, words) in [
        (
            "SELECT branch, sum(fee), string_agg(genre, ',') FROM loan GROUP BY 1",
            "whole group of each changed row, for string_agg()",
        ),
        (
            "SELECT id, ntile(4) OVER (PARTITION BY branch ORDER BY id) FROM loan",
            "whole partition of each changed row, for ntile()",
        ),
        ("SELECT l.id FROM loan l JOIN member m ON m.name = l.genre", r#"CREATE INDEX ON public.member ("name");"#),
        ("SELECT l.id FROM loan l JOIN member m ON m.id = l.fee + 1", r#"what the query makes of "fee""#),
        ("SELECT id, (SELECT count(*) FROM loan WHERE genre LIKE b.town) FROM branch b", "for every outer row"),
        ("SELECT town, stddev(fee) FROM branch b JOIN loan l ON l.branch = b.id GROUP BY 1", "behind a hot key"),
        ("SELECT id FROM loan WHERE (member, clerk) NOT IN (SELECT id, age FROM member)", "as NOT EXISTS"),
    ] {
        let stream = Stream::new("st", query);
        db.create(stream);
        for said in [db.notices(), db.values("SELECT pgtrickle.explain_stream_table('st')")] {
            assert!(said.iter().any(|line| line.contains(words)), "{query}: {said:#?}");
        }
        db.run(&stream.drop_sql());
    }
    db.create(Stream::new("tiny", "SELECT a.id FROM branch a JOIN branch b USING (town)"));
    assert_eq!(db.notices(), [""; 0]);
}

#[test]
fn a_factor_that_is_infinite_is_not_taken_out_of_a_sum() {
    let (db, stream) =
        (Database::create(), Stream::new("st", "SELECT sum(x * rate) FROM amount JOIN rate USING (unit)"));
    db.run("CREATE TABLE amount (unit int, x int); CREATE TABLE rate (unit int, rate numeric)");
    db.run("INSERT INTO amount VALUES (1, 2), (1, -1); INSERT INTO rate VALUES (1, 1)");
    db.create(stream);
    db.run("UPDATE rate SET rate = 'Infinity'");
    db.assert_recomputes(stream);
}

#[test]
fn a_key_that_can_repeat_is_not_grouped_by_alone() {
    let query = "SELECT t.id, t.name, count(DISTINCT x), mode() WITHIN GROUP (ORDER BY x), avg(x), count(*) AS n FROM t JOIN u USING (id) GROUP BY 1, 2";
    for repeat in
        ["ALTER TABLE t DROP CONSTRAINT t_pkey; INSERT INTO t", "CREATE TABLE child () INHERITS (t); INSERT INTO child"]
    {
        let (db, stream) = (Database::create(), Stream::new("st", query));
        db.run("CREATE TABLE t (id int PRIMARY KEY, name text); CREATE TABLE u (id int, x int)");
        db.run("INSERT INTO t VALUES (1, 'a'); INSERT INTO u VALUES (1, 1), (1, 2)");
        db.create(stream);
        db.run(&format!("{repeat} VALUES (1, 'b')"));
        db.assert_refreshes(stream);
    }
}

#[test]
fn new_statistics_change_no_state_until_the_query_is_replaced() {
    let (db, query) = (library(), "SELECT name, (SELECT count(*) FROM loan WHERE member = m.id) FROM member m");
    let (stream, wider) = (Stream::new("st", query), query.replace("name,", "name, id,"));
    let keeps_counts = || db.plan(stream).to_string().contains("VectorizedAggregate");
    db.create(stream);
    db.run("UPDATE loan SET member = 1 WHERE id % 2 = 0; ANALYZE loan");
    db.assert_incremental(stream);
    assert!(!keeps_counts());
    db.run(&Stream::new("st", &wider).call_sql("create_or_replace_stream_table", "NULL"));
    assert!(keeps_counts());
}

#[test]
fn rows_with_no_null_are_not_compared_with_all_others() {
    let (db, stream) =
        (library(), Stream::new("st", "SELECT id FROM loan WHERE (member, clerk) NOT IN (SELECT id, age FROM member)"));
    db.create_in(Mode::Auto, stream);
    db.run("UPDATE loan SET clerk = member WHERE id % 100 = 0; UPDATE member SET age = 0 WHERE id % 100 = 1");
    assert!(rows_read_by_refresh(&db, stream) < 100_000);
}
