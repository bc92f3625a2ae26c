//! `create_or_replace_stream_table_concurrently`, and what any new query keeps.

use harness::{Cluster, Database, Mode, Session, Stream, literal, wait_until};

use crate::support::*;

/// `TOTALS` with a column in the middle and a wider type. It halts at a closed `Gate`.
const WIDER: Stream = Stream::new(
    "st_totals",
    "SELECT grp, max(public.gate(v)) AS most, count(*) AS n, sum(v::numeric) AS total FROM public.src GROUP BY grp",
);
/// `WIDER` as a table holds it that has had to keep the order of its columns.
const ARRANGED: Stream = Stream::new(
    "st_totals",
    "SELECT grp, count(*) AS n, sum(v::numeric) AS total, max(v) AS most FROM public.src GROUP BY grp",
);
const DOUBLED: Stream = Stream::new(
    "st_totals",
    "SELECT grp, count(*) AS n, sum(public.gate(v) * 2) AS total FROM public.src GROUP BY grp",
);

fn deploy_sql(stream: Stream, mode: Mode) -> String {
    let (name, query) = (literal(stream.name), literal(stream.query));
    format!("CALL pgtrickle.create_or_replace_stream_table_concurrently({name}, {query}, 'manual', '{mode}')")
}

fn gated(streams: &[Stream]) -> Database {
    let db = database_with(streams);
    Gate::install(&db);
    db.run("INSERT INTO src VALUES (500, 1, -1)");
    db
}

fn assert_follows(db: &Session, stream: Stream, mode: Mode) {
    write(db);
    match mode {
        Mode::Immediate => db.assert_current(stream),
        Mode::Full => db.assert_refreshes(stream),
        _ => db.assert_incremental(stream),
    }
}

fn internal_tables(db: &Session) -> i64 {
    db.count("pg_class WHERE relnamespace = 'pgtrickle_internal'::regnamespace AND relkind IN ('r', 'v')")
}

#[test]
fn writers_and_readers_go_on_from_any_mode_to_any_other() {
    let db = gated(&[]);
    db.run("SET lock_timeout = '5s'");
    let modes = [Mode::Differential, Mode::Immediate, Mode::Immediate, Mode::Full, Mode::Auto, Mode::Auto];
    let mut old = None;
    for (mode, stream) in modes.into_iter().zip([WIDER, DOUBLED, WIDER, DOUBLED, DOUBLED, WIDER]) {
        let gate = Gate::close(&db);
        let deployment = gate.halt(db.another(), &deploy_sql(stream, mode));
        db.run("UPDATE src SET v = v + 1 WHERE grp = 7");
        assert_eq!(db.stream_tables().len(), usize::from(old.is_some()));
        if old.is_some() {
            assert_eq!(db.count("st_totals"), 20);
        }
        drop(gate);
        deployment.succeeds();
        let identity = db.value("SELECT 'st_totals'::regclass::oid");
        assert_eq!(*old.get_or_insert(identity.clone()), identity);
        assert_eq!(db.value("SELECT refresh_mode FROM pgtrickle.pgt_status()"), mode.to_string());
        assert_follows(&db, stream, mode);
    }
}

#[test]
fn all_that_rests_on_the_table_stays() {
    let db = gated(&[]);
    let owner = db.login("owner", &["ALL ON src", "CREATE ON SCHEMA public"]);
    let reader = db.login("reader", &[]);
    owner.create(TOTALS);
    db.create(GRAND);
    owner.run(&format!(
        "CREATE UNIQUE INDEX mine ON st_totals (n, grp); CREATE INDEX partial ON st_totals ((grp + 1)) WHERE n > 0;
         ALTER TABLE st_totals ADD CONSTRAINT positive CHECK (n > 0), ENABLE ROW LEVEL SECURITY;
         CREATE POLICY few ON st_totals USING (grp < 2); GRANT SELECT (grp, n) ON st_totals TO {};
         CREATE VIEW shown AS SELECT grp, n FROM st_totals; COMMENT ON COLUMN st_totals.n IS 'rows';
         SELECT pgtrickle.subscribe('st_totals', 'news')",
        reader.server.user
    ));
    owner.notices();
    owner.run(&deploy_sql(WIDER, Mode::Differential));
    assert!(owner.notices().concat().contains("go at the end"));
    db.assert_refreshes(GRAND);
    assert_working(&db, &[ARRANGED, GRAND]);
    assert_eq!((reader.number("SELECT count(n) FROM st_totals"), owner.count("shown")), (2, 20));
    db.run("SET enable_seqscan = off");
    assert_eq!(db.count("st_totals WHERE grp + 1 = 3 AND n > 0"), 1);
    assert_eq!(db.count("st_totals WHERE n > 0"), 20);
    assert_eq!(
        db.count("pg_class WHERE relname IN ('mine', 'partial')")
            + db.count("pg_constraint WHERE conname = 'positive'"),
        3
    );
    assert_eq!(db.values("SELECT channel FROM pgtrickle.list_subscriptions()"), ["news"]);
    db.run("VACUUM FULL st_totals");
    assert_working(&db, &[ARRANGED, GRAND]);
}

#[test]
fn triggers_and_readers_get_only_the_difference() {
    let db = gated(&[TOTALS, GRAND]);
    db.refresh(GRAND);
    db.run(
        "CREATE TABLE seen (what text);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO public.seen VALUES (TG_OP); RETURN NULL; END';
         CREATE TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON st_totals FOR EACH ROW EXECUTE FUNCTION note()",
    );
    let query = format!("{} HAVING grp <> 3", TOTALS.query);
    let fewer = Stream::new(TOTALS.name, &query);
    db.run(&deploy_sql(fewer, Mode::Differential));
    assert_eq!(db.values("TABLE seen"), ["DELETE"]);
    db.assert_incremental(GRAND);
    assert_working(&db, &[fewer, GRAND]);
}

#[test]
fn large_values_survive_the_exchange_of_files() {
    let db = database();
    let query = |more| {
        format!(
            "SELECT id, (SELECT string_agg(md5((g * v)::text), '' ORDER BY g) FROM generate_series(1, 300) g) AS body{more} FROM src"
        )
    };
    for more in ["", ", v", ", grp", ""] {
        let query = query(more);
        let stream = Stream::new("st", &query);
        db.run(&deploy_sql(stream, Mode::Auto));
        write(&db);
        db.assert_refreshes(stream);
    }
    db.run("VACUUM FULL st");
    db.run("DROP TABLE st");
    assert_eq!(
        db.count("pg_class t WHERE relkind = 't' AND NOT EXISTS (SELECT FROM pg_class WHERE reltoastrelid = t.oid)"),
        0
    );
}

#[test]
fn an_old_snapshot_never_finds_the_table_empty() {
    let db = gated(&[TOTALS]);
    let reader = db.another();
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    let deployment = Running::start(db.another(), &deploy_sql(WIDER, Mode::Differential));
    deployment.settle(&db);
    assert_eq!(reader.count("st_totals"), 20);
    reader.run("COMMIT");
    deployment.succeeds();
    assert_working(&db, &[WIDER]);
}

#[test]
fn no_queue_forms_behind_a_long_writer_or_a_long_reader() {
    let db = gated(&[TOTALS]);
    db.run("SET lock_timeout = '5s'");
    for (long, stream) in [("UPDATE src SET v = 0 WHERE id = 150", WIDER), ("TABLE st_totals", DOUBLED)] {
        let slow = db.another();
        slow.run(&format!("BEGIN; {long}"));
        let deployment = Running::start(db.another(), &deploy_sql(stream, Mode::Differential));
        for _ in 0..2 {
            deployment.settle(&db);
            write(&db);
            assert_eq!(db.count("st_totals"), 20);
        }
        slow.run("COMMIT");
        deployment.succeeds();
        assert_working(&db, &[stream]);
    }
}

#[test]
fn a_cancel_or_an_error_leaves_the_old_table_and_nothing_else() {
    let db = gated(&[TOTALS]);
    let before = internal_tables(&db);
    let gate = Gate::close(&db);
    gate.halt(db.another(), &deploy_sql(WIDER, Mode::Differential)).cancel(&db);
    drop(gate);
    assert_working(&db, &[TOTALS]);
    wait_until("the scheduler has cleared it", || internal_tables(&db) == before);
    let failing = Stream::new(TOTALS.name, "SELECT grp, sum(1 / (v + 1)) AS total FROM src GROUP BY grp");
    db.refused(&deploy_sql(failing, Mode::Differential)).assert_code("22012").assert_mentions("st_totals");
    assert_working(&db, &[TOTALS]);
    db.run(&deploy_sql(WIDER, Mode::Differential));
    assert_working(&db, &[WIDER]);
    assert_eq!(db.count("pg_class WHERE relname ~ 'next'"), 0);
}

#[test]
fn it_needs_the_rights_of_any_other_definition_and_no_transaction() {
    let db = gated(&[TOTALS]);
    let stranger = db.login("stranger", &["ALL ON src"]);
    stranger.refused(&deploy_sql(WIDER, Mode::Auto)).assert_code("42501");
    stranger.refused(&deploy_sql(ROWS, Mode::Auto)).assert_code("42501");
    db.another().refused(&format!("BEGIN; {}", deploy_sql(WIDER, Mode::Auto))).assert_code("2D000");
    db.refused(&deploy_sql(TOTALS.named("src"), Mode::Auto)).assert_code("42P07");
    db.run(&deploy_sql(TOTALS, Mode::Differential));
    db.assert_maintained(TOTALS);
}

#[test]
fn columns_are_matched_by_name_and_a_new_type_passes_down() {
    let db = gated(&[TOTALS, GRAND]);
    let rows = Stream::new("copy", "SELECT grp, total FROM st_totals");
    db.create_in(Mode::Immediate, rows);
    db.run("CREATE INDEX by_n ON st_totals (n); CREATE INDEX by_total ON st_totals (total)");
    let replace = |stream: Stream| stream.alter_sql(&format!("query => {}", literal(stream.query)));
    db.run(&replace(WIDER));
    assert_eq!(db.value("SELECT pg_typeof(total) FROM copy"), "numeric");
    assert_working(&db, &[ARRANGED, GRAND]);
    db.assert_current(rows);

    let narrow = Stream::new(TOTALS.name, "SELECT grp, sum(v::numeric) AS total FROM src GROUP BY grp");
    db.notices();
    db.run(&replace(narrow));
    assert!(db.notices().concat().contains("by_n"));
    assert_eq!(db.values("SELECT relname FROM pg_class WHERE relname ^@ 'by_'"), ["by_total"]);
    let error = rejected(&db, &replace(Stream::new(TOTALS.name, "SELECT DISTINCT grp FROM src")));
    assert!(!error.assert_mentions("st_grand").text.contains("CASCADE"), "{error}");
    assert_working(&db, &[narrow, GRAND]);
}

#[test]
fn dropping_shuts_no_reader_out_of_the_source() {
    let db = database_with(&[TOTALS]);
    let reader = db.another();
    reader.run("BEGIN; TABLE src");
    db.run(&format!("SET lock_timeout = '5s'; {}", TOTALS.drop_sql()));
    reader.run("COMMIT");
    assert_eq!(db.count("pg_trigger WHERE tgrelid = 'src'::regclass"), 0);
}

/// Kills the server as each of the procedure's steps is about to commit, and once more in the middle of the fill.
/// `PGT_ROWS` sets the size.
#[test]
fn a_kill_at_each_step_under_load_leaves_a_table_that_works() {
    let (cluster, rows) = (Cluster::start(), harness::env_or("PGT_ROWS", 20_000));
    cluster.session().run("ALTER SYSTEM SET max_wal_size = '2GB'");
    let query = |more| {
        format!("SELECT aid, abalance, md5(aid::text) AS tag{more} FROM public.pgbench_accounts WHERE aid <= {rows}")
    };
    let queries = [query(", bid"), query(", abalance + 1 AS next")];
    let load = Pgbench::prepare(&cluster.session(), rows);
    cluster.session().run("CREATE EXTENSION pg_trickle");
    let mut current = 0;
    cluster.session().run(&deploy_sql(Stream::new("st", &queries[current]), Mode::Differential));
    for last in 1..=8 {
        let (db, traffic) = (cluster.session(), load.start(&format!("SELECT FROM st WHERE aid = {rows}")));
        let arguments =
            format!("'st', {}, 'manual', 'DIFFERENTIAL', NULL, NULL, false", literal(&queries[1 - current]));
        let mut step = 0;
        db.run("SET statement_timeout = '5min'");
        while step < last {
            step = db.number(&format!("SELECT pgtrickle_internal.deploy({arguments}, {step})"));
        }
        db.run(&format!("BEGIN; SELECT pgtrickle_internal.deploy({arguments}, {step})"));
        assert!(cluster.kill(db.pid));
        drop(traffic);
        // The sixth step is the switch.
        current = if last > 5 { 1 - current } else { current };
        assert_right(&cluster.session(), &queries[current]);
    }
    let (db, traffic) = (cluster.session(), load.start(&format!("SELECT FROM st WHERE aid = {rows}")));
    db.run("SET statement_timeout = '5min'");
    db.run(&deploy_sql(Stream::new("st", &queries[1 - current]), Mode::Differential));
    let [writer, reader] = traffic.longest_waits();
    println!("the longest transaction of a writer took {writer:?}, and of a reader {reader:?}");
    assert_right(&db, &queries[1 - current]);
    assert_eq!(db.count("pg_class WHERE relname ~ 'next'"), 0);
}

/// It compares in the server, since the table may be large.
fn assert_right(db: &Session, query: &str) {
    let stream = Stream::new("st", query);
    db.refresh(stream);
    assert_eq!(db.try_recompute_reason(stream).expect("the history is readable"), None);
    let digest =
        |from: &str| db.value(&format!("SELECT concat(count(*), ' ', sum(hashtext(t::text))) FROM ({from}) t"));
    assert_eq!(digest("TABLE st"), digest(query));
}
