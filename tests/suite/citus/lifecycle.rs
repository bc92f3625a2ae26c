//! Altering, repairing and dropping from the coordinator; rights; and what is refused.

use harness::{Citus, Mode, Server, Stream, literal, output, wait_until};

use super::{BEST, BY_REGION, BY_TENANT, CHAIN, is_distributed, on_workers, shop, shop_with_chain, write};

#[test]
#[ignore = "needs Citus"]
fn alterations_and_migrations_reach_the_parts() {
    let (_citus, db) = shop_with_chain();
    let wider = BY_TENANT.query.replace("AS total", "AS total, count(*) AS n");
    let by_tenant = Stream::new(BY_TENANT.name, &wider);
    let best =
        Stream::new(BEST.name, "SELECT tenant, name, total FROM by_tenant ORDER BY total DESC, tenant, name LIMIT 5");
    for change in [
        by_tenant.alter_sql(&format!("query => {}", literal(by_tenant.query))),
        "ALTER TABLE sales ALTER amount TYPE numeric(12,3)".into(),
        "ALTER TABLE regions ALTER name TYPE varchar(80)".into(),
        "ALTER TABLE sales ADD note text".into(),
        "CREATE INDEX ON by_tenant (total)".into(),
        "SELECT pgtrickle.repair_stream_table('by_tenant'), pgtrickle.repair_stream_table('by_region')".into(),
        by_tenant.alter_sql("refresh_mode => 'FULL'") + ";" + &BY_REGION.alter_sql("refresh_mode => 'FULL'"),
        by_tenant.alter_sql("refresh_mode => 'DIFFERENTIAL'")
            + ";"
            + &BY_REGION.alter_sql("refresh_mode => 'DIFFERENTIAL'"),
        format!(
            "CALL pgtrickle.create_or_replace_stream_table_concurrently('best', {}, 'manual', 'DIFFERENTIAL')",
            literal(&best.query.replace("FROM by_tenant", "FROM by_tenant WHERE n > 0"))
        ),
    ] {
        write(&db);
        db.run(&change);
        for stream in [by_tenant, BY_REGION, best] {
            db.assert_refreshes(stream);
            assert_eq!(
                db.number(&format!("SELECT pgtrickle.verify_stream_table('{}')", stream.name)),
                0,
                "after {change}"
            );
        }
    }
    write(&db);
    db.assert_all_incremental(&[by_tenant, BY_REGION, best]);
    let updated = db.number(&format!("SELECT rows_updated FROM {}", by_tenant.latest_refresh()));
    assert!(updated > 0 && db.value("SELECT pgtrickle.metrics()").contains("by_tenant"));
    assert_eq!(db.values("SELECT source_table FROM pgtrickle.list_sources('best')"), ["public.by_tenant"]);
}

#[test]
#[ignore = "needs Citus"]
fn nothing_is_left_on_the_workers_after_a_drop_or_a_rollback() {
    let (citus, db) = shop();
    let create = CHAIN.map(|stream| stream.create_sql(Mode::Auto)).join(";");
    for script in [
        format!("BEGIN; {create}; ROLLBACK"),
        format!("{create}; {}; {}; DROP TABLE by_tenant", BEST.drop_sql(), BY_REGION.drop_sql()),
        format!("{}, 1 / (random() * 0)::int", BY_REGION.create_sql(Mode::Auto)),
        format!("{create}; DROP TABLE regions CASCADE"),
        "ALTER TABLE sales DROP day CASCADE".into(),
    ] {
        if script.starts_with("ALTER") {
            db.create(Stream::new("two", "SELECT count(day) FROM sales UNION ALL SELECT count(*) FROM shops"));
        }
        assert_eq!(db.try_run(&script).is_err(), script.contains("random"));
        assert_eq!(db.count("pgtrickle_internal.definitions") + db.count("pgtrickle_internal.sites"), 0);
        assert_eq!(db.count("pg_class WHERE relname ~ '^partials_'"), 0);
        for left in [
            "pgtrickle_internal.definitions",
            "pg_trigger WHERE tgname ~ '^pg_trickle'",
            "pg_class WHERE relname ~ '^(part|state)_'",
        ] {
            assert_eq!(on_workers(&citus, left), 0, "{left} after {script}");
        }
    }
}

#[test]
#[ignore = "needs Citus"]
fn what_cannot_be_kept_right_is_refused() {
    let (_citus, db) = shop_with_chain();
    db.run("CREATE TABLE notes (id int, region int); CREATE VIEW seen AS TABLE notes");
    let noted = Stream::new("noted", "SELECT count(*) AS n FROM seen");
    db.create(noted);
    let across = "SELECT tenant, name, max(amount) OVER () AS total FROM sales, regions";
    for (sql, words) in [
        (BY_REGION.named("live").create_sql(Mode::Immediate), "cannot be IMMEDIATE"),
        (BY_TENANT.alter_sql("refresh_mode => 'IMMEDIATE'"), "cannot be IMMEDIATE"),
        (BY_TENANT.alter_sql(&format!("query => {}", literal(across))), "cannot maintain"),
        (BY_TENANT.alter_sql("frozen_where => 'total < 0'"), "cannot maintain"),
        ("SET pg_trickle.fresh_reads = on; SELECT * FROM by_tenant WHERE tenant = 't1'".into(), "fresh"),
        ("SET pg_trickle.fresh_reads = on; TABLE by_region".into(), "fresh"),
        ("DELETE FROM by_tenant".into(), "cannot change stream table"),
        ("SELECT undistribute_table('shops')".into(), "cannot have Citus convert"),
        (
            "SELECT alter_distributed_table('sales', shard_count => 6, cascade_to_colocated => true)".into(),
            "cannot have Citus convert",
        ),
        ("SELECT create_distributed_table('notes', 'id')".into(), "triggers"),
        ("SET citus.enable_unsafe_triggers = on; SELECT create_distributed_table('notes', 'id')".into(), "notes"),
        ("ALTER TABLE notes ADD FOREIGN KEY (region) REFERENCES regions".into(), "cannot have Citus convert"),
    ] {
        db.try_run(&sql).expect_err(&sql).assert_mentions(words);
    }
    db.run(&BEST.drop_sql());
    db.refused("SELECT undistribute_table('by_tenant')").assert_mentions("cannot have Citus convert");
    write(&db);
    db.run("INSERT INTO notes VALUES (1, 1)");
    db.assert_all_incremental(&[BY_TENANT, BY_REGION, noted]);
}

#[test]
#[ignore = "needs Citus"]
fn a_view_that_is_replaced_or_made_again_is_followed() {
    let (_citus, db) = shop();
    db.run("CREATE VIEW large AS SELECT * FROM sales WHERE amount > 50");
    let streams = [
        Stream::new("spread", "SELECT tenant, count(*) AS n FROM large GROUP BY 1"),
        Stream::new("whole", "SELECT count(*) AS n FROM large"),
    ];
    streams
        .iter()
        .for_each(|stream| _ = db.run(&stream.call_sql("create_stream_table", "'manual', late_binding => true")));
    for change in [
        "CREATE OR REPLACE VIEW large AS SELECT * FROM sales WHERE amount > 60",
        "CREATE VIEW next AS SELECT * FROM sales WHERE amount > 70; ALTER VIEW large RENAME TO old; ALTER VIEW next RENAME TO large; DROP VIEW old CASCADE",
    ] {
        db.run(change);
        write(&db);
        streams.into_iter().for_each(|stream| db.assert_refreshes(stream));
    }
    db.run("DROP VIEW large CASCADE");
    assert_eq!(db.count("pg_class WHERE relname IN ('spread', 'whole')"), 0);
}

#[test]
#[ignore = "needs Citus"]
fn an_ordinary_role_keeps_its_own_and_reaches_no_others() {
    let (citus, db) = shop();
    db.run("CREATE ROLE ada LOGIN; CREATE ROLE bob LOGIN; GRANT CREATE ON SCHEMA public TO ada; GRANT SELECT ON sales TO bob");
    db.run("GRANT SELECT, TRIGGER ON regions, shops, sales TO ada");
    let [ada, bob] =
        ["ada", "bob"].map(|user| Server { user: user.into(), ..citus.coordinator.server.clone() }.connect("postgres"));
    CHAIN.into_iter().for_each(|stream| ada.create_scheduled("100ms", stream));
    assert!(is_distributed(&db, BY_TENANT));
    write(&db);
    CHAIN.into_iter().for_each(|stream| ada.wait_until_current(stream));
    ada.run(&format!("BEGIN; {}; TABLE by_tenant; COMMIT", BEST.refresh_sql()));

    db.run("ALTER TABLE shops ENABLE ROW LEVEL SECURITY");
    db.run("CREATE POLICY paying ON shops USING (tier = 'paid')");
    let counted = Stream::new("counted", "SELECT count(*) AS n FROM shops");
    ada.run(&format!("{}; {}", BEST.drop_sql(), BY_TENANT.drop_sql()));
    ada.create(counted);
    db.run("UPDATE shops SET tier = 'paid' WHERE id < 10");
    ada.assert_incremental(counted);
    assert_eq!(ada.number("TABLE counted"), 35);
    db.run("ALTER TABLE shops DISABLE ROW LEVEL SECURITY");
    ada.create_all(Mode::Auto, &[BY_TENANT, BEST]);

    let id = db.value("SELECT pgt_id FROM pgtrickle.pgt_stream_tables WHERE pgt_name = 'by_region'");
    let version = db.value("SELECT extversion FROM pg_extension WHERE extname = 'pg_trickle'");
    let removal = format!(
        r#"{{"version": "{version}", "piece": [{id}, 0], "is_in_shard": false, "commit": "AtOnce", "task": "Remove"}}"#
    );
    bob.refused(&format!("SELECT pgtrickle_internal.part('sales', '{removal}') FROM sales")).assert_code("42501");
    let design = r#"{"query": {"fragments": ["SELECT"], "tables": []}, "tables": [], "is_single": false, "owner": "bob", "mode": "AUTO", "settings": {}}"#;
    let making = removal.replace(", 0]", ", 9]").replace(r#""Remove""#, &format!(r#"{{"Make": {design}}}"#));
    bob.refused(&format!("SELECT pgtrickle_internal.part('sales', '{making}') FROM sales")).assert_code("42501");
    bob.try_run("SELECT pgtrickle_internal.part('sales', 'nonsense') FROM sales")
        .unwrap_err()
        .assert_mentions("cannot read");

    CHAIN.iter().for_each(|stream| _ = db.run(&format!("ALTER TABLE {} OWNER TO postgres", stream.name)));
    write(&db);
    CHAIN.into_iter().for_each(|stream| db.assert_refreshes(stream));
}

#[test]
#[ignore = "needs Citus"]
fn frozen_rows_outlast_their_shards_rows() {
    let (_citus, db) = shop();
    let daily = Stream::new("daily", "SELECT tenant, day, sum(amount) AS total FROM sales GROUP BY 1, 2");
    db.run(&daily.call_sql("create_stream_table", "'manual', frozen_where => $$day < '2026-01-03'$$"));
    db.run(&format!("CREATE TABLE before AS {}", daily.query));
    db.run("DELETE FROM sales WHERE day < '2026-01-03'");
    db.run("SELECT pgtrickle.repair_stream_table('daily')");
    db.assert_current(Stream::new(daily.name, "TABLE before"));
}

#[test]
#[ignore = "needs Citus"]
fn a_migration_can_make_tables_and_stream_tables_in_one_transaction() {
    let (_citus, db) = shop();
    let streams = [
        Stream::new("spread", "SELECT tenant, count(*) AS n FROM visits GROUP BY 1"),
        Stream::new("whole", "SELECT count(*) AS n FROM visits"),
    ];
    let begin = |mode: &str| {
        db.run(&format!("BEGIN; SET LOCAL citus.multi_shard_modify_mode = {mode}"));
        db.run("CREATE TABLE visits (tenant int); SELECT create_distributed_table('visits', 'tenant')");
        db.run("INSERT INTO visits SELECT i % 9 FROM generate_series(1, 90) i");
    };
    for stream in streams {
        begin("parallel");
        db.try_run(&stream.create_sql(Mode::Auto)).unwrap_err().assert_mentions("begin it with SET LOCAL");
        db.run("ROLLBACK");
    }
    begin("sequential");
    db.create_all(Mode::Differential, &streams);
    db.run("DELETE FROM visits WHERE tenant < 4");
    db.assert_all_incremental(&streams);
    db.run("COMMIT");
    db.assert_all_incremental(&streams);
    // Parts beside several connections would wait for one another's locks on a reference table.
    db.run("BEGIN; SET LOCAL citus.force_max_query_parallelization = on; DELETE FROM sales WHERE id = 3");
    db.try_run(&BY_REGION.create_sql(Mode::Auto)).unwrap_err().assert_code("40P01");
    db.run("ROLLBACK");
}

#[test]
#[ignore = "needs Citus"]
fn a_scheduled_refill_holds_no_writer_off() {
    let (citus, db) = shop();
    db.run("CREATE ROLE ada LOGIN; GRANT SELECT, TRIGGER ON sales TO ada");
    db.run("CREATE FUNCTION gate(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(7); RETURN $1; END'");
    let gated = Stream::new("gated", "SELECT sum(gate(shop)) AS total FROM sales");
    db.create_scheduled("50ms", gated);
    let worker = citus.workers[0].session();
    worker.run("SELECT pg_advisory_lock(7)");
    db.run("ALTER TABLE gated OWNER TO ada");
    wait_until("the refill is under way", || worker.count("pg_locks WHERE locktype = 'advisory' AND NOT granted") > 0);
    db.run("SET lock_timeout = '5s'; UPDATE sales SET shop = shop + 1");
    worker.run("SELECT pg_advisory_unlock(7)");
    db.wait_until_current(gated);
}

#[test]
#[ignore = "needs Citus"]
fn a_dump_restores_on_another_cluster_as_ordinary_tables() {
    let (citus, db) = shop();
    CHAIN.into_iter().for_each(|stream| db.create_scheduled("100ms", stream));
    let other = Citus::start(1);
    let dump = citus.coordinator.folder().join("dump.sql");
    output(citus.coordinator.server.client("pg_dump").args(["postgres", "--file"]).arg(&dump));
    output(
        other.coordinator.server.client("psql").args(["-X", "-v", "ON_ERROR_STOP=1", "postgres", "--file"]).arg(&dump),
    );
    let db = other.session();
    write(&db);
    CHAIN.into_iter().for_each(|stream| db.assert_refreshes(stream));
    write(&db);
    CHAIN.into_iter().for_each(|stream| db.wait_until_current(stream));
    assert_eq!(on_workers(&other, "pg_class WHERE relname ~ '_query$'"), 0);
}
