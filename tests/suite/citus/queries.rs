//! Which queries are kept where, and that each equals the same query over ordinary tables.

use harness::case::Case;
use harness::random::Recipe;
use harness::{Citus, Mode, Session, SqlError, Stream, env_or, literal};

use super::{is_distributed, shop, write};

const IN_SHARDS: [&str; 8] = [
    "SELECT tenant, id, amount * 2 AS twice FROM sales WHERE amount > 40",
    "SELECT h.tenant, h.id, count(s.id) AS n FROM shops h LEFT JOIN sales s ON (s.tenant, shop) = (h.tenant, h.id) AND amount > 80 GROUP BY 1, 2",
    "SELECT tenant, percentile_disc(0.5) WITHIN GROUP (ORDER BY amount) AS median FROM sales GROUP BY 1",
    "SELECT tenant, id, sum(amount) OVER (PARTITION BY tenant ORDER BY id) AS running FROM sales",
    "SELECT DISTINCT ON (tenant, shop) tenant, shop, id FROM sales ORDER BY tenant, shop, id DESC",
    "SELECT tenant, id, (SELECT max(amount) FROM sales s WHERE s.tenant = h.tenant AND shop = h.id) AS most FROM shops h",
    "SELECT tenant, id FROM shops h WHERE NOT EXISTS (SELECT FROM sales s WHERE s.tenant = h.tenant AND shop = h.id AND amount > 85)",
    "SELECT tenant, id FROM shops UNION SELECT tenant, shop + 1 FROM sales",
];

const COMBINED: [&str; 11] = [
    "SELECT count(*) AS n, sum(amount) AS total, min(day) AS first, avg(id) AS mean, bool_or(amount > 90) AS large FROM sales",
    "SELECT count(*) AS n, sum(amount) AS total FROM sales WHERE amount < 0",
    "SELECT day, count(DISTINCT shop) AS shops, sum(amount) FILTER (WHERE shop < 9) AS some FROM sales GROUP BY 1 HAVING count(*) > 80",
    "SELECT DISTINCT tier, region FROM shops",
    "SELECT id, amount FROM sales ORDER BY amount DESC, id LIMIT 7 OFFSET 2",
    "SELECT * FROM (SELECT day, id, rank() OVER (PARTITION BY day ORDER BY amount) FROM sales) r WHERE rank <= 2",
    "SELECT day, shop % 3 AS third, sum(amount) AS total FROM sales GROUP BY ROLLUP (1, 2)",
    "SELECT name, n FROM regions LEFT JOIN (SELECT region, count(*) AS n FROM shops GROUP BY 1) c ON region = id",
    // The key of a padded row is NULL on every shard.
    "SELECT s.tenant, count(*) AS n FROM shops h LEFT JOIN sales s ON (s.tenant, shop) = (h.tenant, h.id) AND amount > 85 GROUP BY 1",
    "SELECT day, percentile_disc(0.5) WITHIN GROUP (ORDER BY amount) AS median FROM sales GROUP BY 1",
    "SELECT id, day FROM sales WHERE amount > 80",
];

const RECOMPUTED: [&str; 3] = [
    "SELECT tier, count(*) AS n FROM sales JOIN shops h ON h.id = shop GROUP BY 1",
    "SELECT tenant, id FROM sales WHERE amount > (SELECT 1.9 * avg(amount) FROM sales)",
    "SELECT upper(name) AS name FROM regions",
];

/// Citus cannot run every query, so this reads copies of the tables.
fn difference(db: &Session, Stream { name, query }: Stream, tables: &[&str]) -> Result<Option<String>, SqlError> {
    db.run("BEGIN");
    tables.iter().for_each(|table| _ = db.run(&format!("CREATE TEMP TABLE {table} AS TABLE public.{table}")));
    let difference = db.try_difference(name, query);
    db.run("ROLLBACK");
    difference
}

#[test]
#[ignore = "needs Citus"]
fn each_kind_of_query_is_kept_as_near_its_rows_as_it_can_be() {
    let (_citus, db) = shop();
    db.run("SET citus.enable_repartition_joins = on");
    let queries = Vec::from_iter(IN_SHARDS.iter().chain(&COMBINED).chain(&RECOMPUTED));
    let names = Vec::from_iter((0..queries.len()).map(|number| format!("result_{number}")));
    let streams = Vec::from_iter(names.iter().zip(queries).map(|(name, query)| Stream::new(name, query)));
    for &stream in &streams {
        db.notices();
        db.create(stream);
        let is_recomputed = db.notices().iter().any(|notice| notice.contains("will always be recomputed"));
        let expected = (IN_SHARDS.contains(&stream.query), RECOMPUTED.contains(&stream.query));
        assert_eq!((is_distributed(&db, stream), is_recomputed), expected, "{}", stream.query);
    }
    for _ in 0..3 {
        write(&db);
        for &stream in &streams {
            db.refresh(stream);
            assert_eq!(difference(&db, stream, &["regions", "shops", "sales"]).unwrap(), None, "{}", stream.query);
            let reason = db.try_recompute_reason(stream).unwrap();
            assert_eq!(reason.is_some(), RECOMPUTED.contains(&stream.query), "{reason:?}: {}", stream.query);
        }
    }
}

#[test]
#[ignore = "needs Citus"]
fn parts_run_under_the_creators_settings_and_follow_partitions() {
    let (_citus, db) = shop();
    db.run(
        r#"SET TimeZone = 'Asia/Tokyo'; SET DateStyle = 'SQL, DMY';
           CREATE TABLE "it's" (tenant int, at timestamptz, value float8) PARTITION BY RANGE (at);
           CREATE TABLE early PARTITION OF "it's" FOR VALUES FROM (MINVALUE) TO ('2026-01-03');
           SELECT create_distributed_table('"it''s"', 'tenant');
           INSERT INTO "it's" SELECT i, '2026-01-01'::timestamptz + i * interval '1 hour', i / 7.0 FROM generate_series(0, 47) i"#,
    );
    let daily =
        Stream::new("daily", r#"SELECT at::date AS day, max(value) AS most, 'a\''b' AS note FROM "it's" GROUP BY 1"#);
    db.create(daily);
    for change in [
        r#"CREATE TABLE late PARTITION OF "it's" DEFAULT"#,
        r#"INSERT INTO "it's" SELECT tenant, at + interval '2 days', value FROM "it's""#,
        "DROP TABLE early",
        r#"TRUNCATE "it's""#,
    ] {
        db.run(change);
        db.refresh(daily);
        assert_eq!(difference(&db, daily, &[r#""it's""#]).unwrap(), None, "after {change}");
    }
}

/// Makes the tables in `spread` equal to those in `plain`, by changing only the rows that differ.
fn copy_changes(db: &Session) {
    for table in ["t0", "t1", "t2"] {
        db.run(&format!("DELETE FROM plain.{table} WHERE id IS NULL"));
        let [old, new] = ["spread", "plain"]
            .map(|schema| db.values(&format!("SELECT (id, a, b, n, s)::text FROM {schema}.{table}")));
        let copies = |rows: &[String], row: &String| rows.iter().filter(|other| *other == row).count();
        let changed = old.iter().chain(&new).filter(|row| copies(&old, row) != copies(&new, row));
        let is_row = |row: &String| {
            let same = |column| format!("{column} IS NOT DISTINCT FROM ({}::spread.{table}).{column}", literal(row));
            format!(" OR {}", ["id", "a", "b", "n", "s"].map(same).join(" AND "))
        };
        let changed = format!("false{}", String::from_iter(changed.map(is_row)));
        db.run(&format!("DELETE FROM spread.{table} WHERE {changed}"));
        db.run(&format!("INSERT INTO spread.{table} SELECT * FROM plain.{table} WHERE {changed}"));
    }
}

/// Few random queries would otherwise join or group by it.
fn by_distribution_column(query: &str) -> String {
    let is_other_integer = |rest: &str| rest.starts_with(['a', 'b']) && !rest[1..].starts_with(char::is_alphanumeric);
    let renamed = |rest: &str| if is_other_integer(rest) { format!("id{}", &rest[1..]) } else { rest.into() };
    Vec::from_iter(query.split('.').map(renamed)).join(".")
}

/// Returns whether it was maintained from changes.
fn run_case(db: &Session, case: &Case, seed: u64) -> bool {
    let plain = db.another();
    db.run("DROP SCHEMA IF EXISTS plain, spread CASCADE; CREATE SCHEMA plain; CREATE SCHEMA spread");
    plain.run(&format!(
        "SET search_path = plain; SET citus.enable_ddl_propagation = off; {}",
        case.setup.replace("public.", "plain.")
    ));
    db.run("SET search_path = spread");
    db.run(&case.setup.replace("public.", "spread."));
    db.run("TRUNCATE t0, t1, t2");
    let third =
        if seed.is_multiple_of(3) { "create_distributed_table('t2', 'id')" } else { "create_reference_table('t2')" };
    // Citus cannot sort out some views.
    if db
        .try_run(&format!("SELECT {third}, create_distributed_table('t1', 'id'), create_distributed_table('t0', 'id')"))
        .is_err()
    {
        return false;
    }
    copy_changes(db);
    for stream in case.streams() {
        if plain.try_run(&format!("CREATE VIEW {0} AS {1}; TABLE {0}", stream.name, stream.query)).is_err() {
            return false;
        }
        // What is left to Citus is up to Citus, which runs few of these.
        let findings = db.values(&format!("SELECT result FROM pgtrickle.validate_query({})", literal(stream.query)));
        if findings.iter().any(|finding| finding.contains("will always be recomputed")) {
            return false;
        }
        db.create_in(Mode::Differential, stream);
    }
    for step in &case.steps {
        plain.run(&step.script);
        copy_changes(db);
        for stream in case.streams() {
            db.refresh(stream);
            let problem = db.try_difference(stream.name, &format!("TABLE plain.{}", stream.name)).unwrap();
            assert_eq!(problem.or(db.try_recompute_reason(stream).unwrap()), None, "{case}");
        }
    }
    true
}

#[test]
#[ignore = "needs Citus"]
fn random_queries_equal_those_over_ordinary_tables() {
    let (citus, count, first) = (Citus::start(2), env_or("PGT_COUNT", 60), env_or("PGT_SEED", 1) * 1_000_000);
    let is_maintained = |seed: &u64| {
        let mut case = Recipe::new(*seed, true, false).case();
        case.queries.iter_mut().for_each(|(_, query)| *query = by_distribution_column(query));
        println!("{}", case.name);
        run_case(&citus.session(), &case, *seed)
    };
    let maintained = (first..first + count).filter(is_maintained).count() as u64;
    println!("{maintained} of {count} were maintained");
    assert!(maintained > count / 5);
}

#[test]
#[ignore = "needs Citus"]
fn a_join_under_another_equality_is_not_taken_for_co_located() {
    let (_citus, db) = shop();
    for (on, is_maintained) in [("s.tenant::text = h.tenant", true), ("s.tenant::bpchar = h.tenant::bpchar", false)] {
        let query = literal(&format!("SELECT s.tenant FROM sales s JOIN shops h ON {on}"));
        let warnings = db.count(&format!("pgtrickle.validate_query({query}) WHERE result ~ 'recomputed'"));
        assert_eq!(warnings == 0, is_maintained, "{on}");
    }
}
