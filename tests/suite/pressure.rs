//! Little memory, queries that grow, refreshes that run away or die, and rows that fail.

use harness::{Cluster, Mode, Session, Stream, output, wait_until};

use crate::support::*;

/// A session that can take only so many more megabytes, as under strict overcommit.
fn capped(cluster: &Cluster, megabytes: u64) -> Session {
    let db = cluster.session();
    db.run("SET work_mem = '4MB'; SET maintenance_work_mem = '4MB'; SET max_parallel_workers = 0");
    let status = std::fs::read_to_string(format!("/proc/{}/status", db.pid)).expect("the backend is on this machine");
    let size =
        status.lines().find_map(|line| line.strip_prefix("VmSize:")?.trim_end_matches("kB").trim().parse::<u64>().ok());
    let limit = (size.expect("it has a size") << 10) + (megabytes << 20);
    output(cluster.as_server_user("prlimit").args([format!("--as={limit}"), format!("--pid={}", db.pid)]));
    db
}

#[test]
fn large_values_fit_under_a_cap_and_too_little_memory_is_an_error() {
    let cluster = Cluster::start();
    let db = cluster.session();
    db.run(
        "CREATE EXTENSION pg_trickle; CREATE TABLE docs (id int PRIMARY KEY, hits int, body text);
         INSERT INTO docs SELECT g, 0, repeat(md5(g::text), 100000) FROM generate_series(1, 50) g",
    );
    let (copy, roomy) = (Stream::new("copy", "TABLE docs"), capped(&cluster, 100));
    roomy.create(copy);
    roomy.run("UPDATE docs SET hits = 1");
    let error = capped(&cluster, 6).try_run(&copy.refresh_sql()).expect_err("there is no room");
    assert_eq!(error.code, "53200", "{error}");
    roomy.refresh(copy);
    let digest = |table| db.run(&format!("SELECT id, hits, length(body) FROM {table} ORDER BY id"));
    assert_eq!((digest("copy"), db.last_action(copy)), (digest("docs"), "DIFFERENTIAL".into()));
}

/// Queries whose plans could grow far faster than their text.
fn growing() -> [String; 5] {
    let each = |count: usize, part: &dyn Fn(usize) -> String| (1..=count).map(part).collect::<String>();
    let doubling = each(24, &|n| format!(", c{n} AS (SELECT greatest(a.v, b.v) AS v FROM c{0} a, c{0} b)", n - 1));
    [
        format!(
            "SELECT grp, (WITH c0 AS (SELECT v FROM src WHERE id = dim.grp){doubling} SELECT v FROM c24) AS v FROM dim"
        ),
        format!("WITH c0 AS (SELECT max(v) AS v FROM src){doubling} TABLE c24"),
        format!("{}SELECT id FROM src{}", "SELECT id FROM src WHERE v IN (".repeat(30), ")".repeat(30)),
        format!(
            "SELECT count(*) AS n, sum(v) AS total FROM src WHERE id > 198 GROUP BY CUBE (id{})",
            each(11, &|n| format!(", v % {}", n + 1))
        ),
        format!(
            "SELECT t0.id, t20.v FROM src t0{}",
            each(20, &|n| format!(" LEFT JOIN src t{n} ON t{n}.id = t{}.v", n - 1))
        ),
    ]
}

#[test]
fn growing_queries_stay_under_a_cap() {
    let cluster = Cluster::start();
    let db = furnish(cluster.session(), &[]);
    db.run("CREATE INDEX ON src (v)");
    for query in growing() {
        let (stream, small) = (Stream::new("st", &query), capped(&cluster, 300));
        small.create_in(Mode::Auto, stream);
        write(&db);
        small.refresh(stream);
        db.assert_current(stream);
        db.run(&stream.drop_sql());
    }
}

#[test]
fn a_table_whose_worker_has_died_is_backed_off() {
    let cluster = Cluster::start();
    let db = furnish(cluster.session(), &[]);
    Gate::install(&db);
    db.create_scheduled("0s", GATED);
    db.create_scheduled("0s", TOTALS);
    let gate = Gate::close(&db);
    db.run("INSERT INTO src VALUES (500, 1, -1)");
    assert!(cluster.kill(gate.visitor("trickle")));
    let db = cluster.session();
    wait_until("the death is reported", || health(&db, "worker_deaths").contains("st_gated"));
    write(&db);
    db.wait_until_current(TOTALS);
    db.assert_incremental(GATED);
    assert!(health(&db, "worker_deaths").starts_with("OK"));
}

#[test]
fn a_command_stops_a_scheduled_refresh_that_is_in_its_way() {
    let db = database();
    Gate::install(&db);
    db.create_scheduled("0s", GATED);
    let gate = Gate::close(&db);
    db.run("INSERT INTO src VALUES (500, 1, -1)");
    for command in [
        "SELECT pgtrickle.pause_stream_table('st_gated'); SELECT pgtrickle.resume_stream_table('st_gated')",
        &GATED.alter_sql("schedule => '1ms'"),
        "DROP TABLE st_gated",
    ] {
        gate.visitor("trickle");
        assert!(health(&db, "failures").starts_with("OK"));
        db.run(command);
    }
    assert!(db.stream_tables().is_empty());
}

#[test]
fn tables_that_turn_slow_together_starve_no_other() {
    let (db, quick) = (database(), Stream::new("quick", "TABLE dim"));
    Gate::install(&db);
    db.create_scheduled("0s", quick);
    ["one", "two", "three", "four"].into_iter().for_each(|name| db.create_scheduled("0s", GATED.named(name)));
    let gate = Gate::close(&db);
    db.run("INSERT INTO src VALUES (500, 1, -1)");
    gate.visitor("trickle");
    db.run("UPDATE dim SET label = 'new' WHERE grp = 1");
    db.wait_until_current(quick);
}

#[test]
fn a_waiting_commit_holds_few_locks_however_many_partitions_there_are() {
    let db = database();
    db.run("CREATE TABLE parted (grp int, v int) PARTITION BY LIST (grp)");
    db.run(
        &(0..100)
            .map(|n| format!("CREATE TABLE part_{n} PARTITION OF parted FOR VALUES IN ({n});"))
            .collect::<String>(),
    );
    for query in ["SELECT sum(v) FROM parted", "SELECT label, v FROM parted JOIN dim USING (grp)"] {
        let (stream, writer) = (Stream::new("st", query), db.another());
        db.create_in(Mode::Immediate, stream);
        writer.run("INSERT INTO parted VALUES (5, 1)");
        db.run(&format!("BEGIN; {}", stream.refresh_sql()));
        let insert = Running::start(writer, "INSERT INTO parted VALUES (5, 2)");
        db.wait_until_blocked(insert.pid);
        let locks = db.count(&format!("pg_locks WHERE pid = {}", insert.pid));
        db.run("COMMIT");
        insert.succeeds();
        assert!(locks < 40, "{locks} locks for {query}");
        db.assert_maintained(stream);
        db.run(&stream.drop_sql());
    }
}

#[test]
fn cascaded_drops_from_several_sessions_do_not_deadlock() {
    let db = database();
    for _ in 0..5 {
        db.run("CREATE VIEW a AS TABLE src; CREATE VIEW b AS TABLE dim; CREATE VIEW c AS TABLE src");
        for (name, from) in [("ab", "a JOIN b"), ("bc", "b JOIN c"), ("ca", "c JOIN a")] {
            db.create(Stream::new(name, &format!("SELECT grp, count(*) FROM {from} USING (grp) GROUP BY grp")));
        }
        let sessions = ["a", "b", "c"].map(|view| (db.another(), format!("DROP VIEW {view} CASCADE")));
        sessions.map(|(session, sql)| Running::start(session, &sql)).into_iter().for_each(Running::succeeds);
        assert!(db.stream_tables().is_empty());
    }
}

#[test]
fn a_bad_row_is_named_and_not_tried_again_until_something_changes() {
    let db = database();
    db.run(
        "CREATE SEQUENCE calls;
         CREATE FUNCTION count_call() RETURNS bigint LANGUAGE plpgsql AS 'BEGIN RETURN nextval(''public.calls''); END';
         CREATE FUNCTION counted(int) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN public.count_call() > 0; END';
         UPDATE dim SET label = grp",
    );
    let stream =
        Stream::new("st", "SELECT grp % 2 AS half, sum(label::int) AS total FROM dim WHERE counted(grp) GROUP BY 1");
    db.create_scheduled("0s", stream);
    db.create_scheduled("0s", Stream::new("reader", "TABLE st"));
    db.run("UPDATE dim SET label = 'seven' WHERE grp = 7");
    let error = || db.value("SELECT max(last_error) FROM pgtrickle.pgt_status()");
    wait_until("the refresh fails", || error().contains("the row of public.dim where (grp) = (7)"));
    db.refused(&stream.refresh_sql()).assert_mentions("(grp) = (7)");
    let [calls, failures] =
        ["last_value FROM calls", "max(consecutive_errors) FROM pgtrickle.pgt_status()"].map(|what| {
            let db = &db;
            move || db.number(&format!("SELECT {what}"))
        });
    let (calls_before, failures_before) = (calls(), failures());
    wait_until("it is tried again", || failures() > failures_before);
    assert_eq!(calls(), calls_before);
    assert!(health(&db, "failures").starts_with("ERROR"));
    wait_until("its reader is late", || health(&db, "staleness").starts_with("WARN 1 held back: public.reader."));
    db.run("UPDATE dim SET label = '70' WHERE grp = 7");
    db.wait_until_current(stream);
}
