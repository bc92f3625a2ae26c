//! Each expression that has a kernel gives what the server's evaluator does, on random input.

use harness::{Database, Stream};

/// With daylight saving of an hour, of half an hour and at midnight; with a skipped day; and with neither.
const ZONES: [&str; 8] = [
    "Europe/Oslo",
    "America/Sao_Paulo",
    "Australia/Lord_Howe",
    "Pacific/Apia",
    "America/Havana",
    "Asia/Kathmandu",
    "AAA3BBB,M3.2.0/0,M11.1.0/0",
    "UTC",
];

/// Groups by each expression beside the row's id, so that every value is compared, as text.
fn assert_agree(db: &Database, expressions: &[String], changes: &[&str]) {
    let keys: Vec<_> = expressions.iter().enumerate().map(|(n, expression)| format!("{expression} AS e{n}")).collect();
    let numbers: Vec<_> = (1..=keys.len() + 1).map(|number| number.to_string()).collect();
    let query =
        format!("SELECT id + 0 AS id, {}, count(*) FROM sample GROUP BY {}", keys.join(", "), numbers.join(", "));
    let stream = Stream::new("st", &query);
    db.run("SET pg_trickle.cost_based_planning = off");
    db.create(stream);
    assert!(db.plan(stream).to_string().contains("VectorizedAggregate"));
    for change in changes {
        db.run(change);
        db.assert_incremental(stream);
        let differing = format!("(SELECT st::text FROM st EXCEPT SELECT q::text FROM ({query}) q) d");
        assert_eq!(db.values(&format!("SELECT * FROM {differing} LIMIT 1")), [""; 0], "after {change}");
    }
    db.run(&format!("{}; TRUNCATE sample", stream.drop_sql()));
}

fn time_expressions() -> Vec<String> {
    let units = ["second", "minute", "Hour", "day", "week", "month", "quarter", "year"];
    let parts = ["year", "quarter", "month", "day", "doy", "dow", "isodow", "week", "isoyear"];
    let mut all = Vec::new();
    for time in ["instant", "local"] {
        all.extend(units.map(|unit| format!("date_trunc('{unit}', {time})")));
        all.extend(
            parts
                .iter()
                .chain(&["hour", "minute", "second", "epoch"])
                .map(|part| format!("extract({part} FROM {time})")),
        );
        all.extend(["hour", "epoch"].map(|part| format!("date_part('{part}', {time})")));
        all.extend(["date", "timestamp", "timestamptz"].map(|ty| format!("{time}::{ty}")));
        all.extend(
            ["7 minutes", "3 days 1 hour"].map(|width| format!("date_bin('{width}', {time}, '2001-02-03 04:05')")),
        );
        all.extend(
            ["+ interval '90 minutes'", "- interval '1 day'", "AT TIME ZONE 'America/St_Johns'"]
                .map(|rest| format!("{time} {rest}")),
        );
    }
    all.extend(parts.map(|part| format!("extract({part} FROM day)")));
    all.extend(
        ["day::timestamptz", "date_trunc('month', day)", "date_trunc('day', instant, 'Asia/Beirut')"].map(String::from),
    );
    all
}

#[test]
fn times_agree_in_any_zone() {
    let db = Database::create();
    db.run("CREATE TABLE sample (id serial, instant timestamptz, local timestamp, day date); SELECT setseed(0.3)");
    let insert = |times: &str| {
        format!(
            "INSERT INTO sample (instant, local, day) SELECT t, t AT TIME ZONE 'UTC', t::date FROM ({times}) times (t)"
        )
    };
    let changes = [
        insert("SELECT timestamptz '1850-01-01Z' + random() * interval '90000 days' FROM generate_series(1, 400)"),
        // The hours around each change of the clocks, both as instants and as what the clocks show.
        insert(
            "SELECT d + q * interval '15 minutes' FROM generate_series(timestamptz '2011-01-01Z', '2012-01-05Z', '24 hours') d,
             generate_series(-60, 156) q WHERE extract(timezone FROM d) <> extract(timezone FROM d + interval '24 hours')",
        ),
        insert("VALUES (NULL), (timestamptz '2099-12-31 23:00Z'), ('2000-01-01Z'), ('1999-12-31 23:59:59.999999Z')"),
        insert("VALUES (timestamptz '0044-03-15 BC'), ('2300-07-01'), ('12000-01-01')"),
        "DELETE FROM sample WHERE id % 3 = 0".into(),
    ];
    for zone in ZONES {
        db.run(&format!("SET TimeZone = '{zone}'"));
        assert_agree(&db, &time_expressions(), &changes.each_ref().map(String::as_str));
    }
}

#[test]
fn numbers_choices_and_lists_agree() {
    let db = Database::create();
    db.run(
        "CREATE TYPE mood AS ENUM ('low', 'even', 'high');
         CREATE TABLE sample (id serial, whole int, price numeric(12,3), free numeric, ratio float8, word text, mood mood,
             code char(5) GENERATED ALWAYS AS (word) STORED);
         SELECT setseed(0.7)",
    );
    let expressions = [
        "price::int",
        "price::numeric(12,1)",
        "price::numeric(15,5)",
        "round(price)",
        "round(price, 2)",
        "round(free, 1)",
        "price::float8",
        "whole::float8",
        "ratio::bigint",
        "coalesce(whole, id, 0)",
        "coalesce(price, 0)",
        "coalesce(price, free, 1.50)",
        "coalesce(word, 'none')",
        "coalesce(ratio, 0.5)",
        "whole IN (1, 2, 3)",
        "whole NOT IN (1, NULL)",
        "price > ALL ('{1.5, 2}')",
        "word IN ('w1', 'w2')",
        "word::char(4) IN ('w1 ', 'w2')",
        "code <> 'w1  '",
        "code IN ('w2', '')",
        "mood NOT IN ('low', 'high')",
        "CASE whole WHEN 1 THEN 'one' WHEN 2 THEN word END",
        "CASE mood WHEN 'low' THEN price ELSE 0 END",
        "CASE WHEN word <> 'w1' THEN ratio WHEN whole > 2 THEN NULL ELSE 1 END",
    ];
    let changes = [
        "INSERT INTO sample (whole, price, free, ratio, word, mood)
         SELECT nullif(g % 7, 0) - 3, nullif(g % 9, 0) * round(random() * 4000 - 2000) / 8, round(random()::numeric * 9 - 4, 2),
             nullif(g % 11, 0) * (g - 700) / 2.0, 'w' || nullif(g % 4, 0), (enum_range(NULL::mood))[g % 4]
         FROM generate_series(1, 1500) g",
        "UPDATE sample SET free = round(free, id % 5) * 1e15, ratio = ratio * 1e13 WHERE id % 3 = 0",
        "UPDATE sample SET free = 'NaN' WHERE id % 50 = 0",
        "DELETE FROM sample WHERE id % 2 = 0",
    ];
    assert_agree(&db, &expressions.map(String::from), &changes);
}

#[test]
fn sums_and_extremes_of_floats_stay_exact() {
    let db = Database::create();
    db.run("CREATE TABLE sample (id serial, grp int, x float8, y float4, z numeric); SELECT setseed(0.1)");
    let stream =
        Stream::new("st", "SELECT grp, sum(x), min(x), max(x) AS x, min(y) AS y, max(z) AS z FROM sample GROUP BY grp");
    db.create(stream);
    for scale in ["1", "1e-7", "1e12", "10 ^ (random() * 40 - 20)"] {
        db.run(&format!(
            "INSERT INTO sample (grp, x, y, z) SELECT g % 7, nullif(g % 13, 0) * (random() - 0.3) * {scale}, random() - 0.5,
             round(random()::numeric, length('{scale}')) FROM generate_series(1, 3000) g"
        ));
        db.assert_incremental(stream);
    }
    db.run("DELETE FROM sample; INSERT INTO sample (grp, x) SELECT g, 0.1 FROM generate_series(0, 6) g");
    db.assert_incremental(stream);
    assert_eq!(db.count("st WHERE sum = 0.1"), 7);
}
