//! What an expression depends on besides its tables: definitions, the clock and settings.

use harness::{Database, Mode, Stream, literal};

use crate::support::*;

#[test]
fn every_stable_built_in_function_is_in_a_list() {
    let lines =
        include_str!("../../src/frontend/stable_functions.txt").lines().filter(|line| !line.starts_with(['#', '[']));
    let entries: Vec<_> = lines.flat_map(str::split_whitespace).map(|entry| entry.replace('*', "%")).collect();
    let db = Database::create();
    let unlisted = db.values(&format!(
        "WITH functions AS (
             SELECT proname, format('%s(%s)', proname, (
                 SELECT string_agg(typname, ',' ORDER BY n)
                 FROM unnest(proargtypes) WITH ORDINALITY u (type, n) JOIN pg_type t ON t.oid = type)) AS signature
             FROM pg_proc WHERE provolatile = 's' AND oid < 16384
         )
         SELECT signature FROM functions WHERE NOT EXISTS (
             SELECT FROM string_to_table({}, ' ') entry WHERE signature = entry OR proname LIKE replace(entry, '_', '\\_'))",
        literal(&entries.join(" "))
    ));
    assert!(unlisted.is_empty(), "{unlisted:?}");
}

#[test]
fn an_input_that_cannot_be_seen_is_refused_or_recomputed() {
    let db = database();
    db.run(
        "CREATE TABLE rate AS SELECT 10 AS percent;
         CREATE FUNCTION current_rate() RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT percent FROM public.rate); END';
         CREATE FUNCTION tax(v int, percent int DEFAULT current_rate()) RETURNS int IMMUTABLE RETURN v * percent;
         CREATE FUNCTION waited(since date, until date DEFAULT current_date) RETURNS int IMMUTABLE RETURN until - since;
         CREATE FUNCTION in_tokyo(day date) RETURNS text SET timezone = 'Asia/Tokyo' RETURN day::timestamptz::text;
         CREATE FUNCTION twice() RETURNS int LANGUAGE sql AS 'SELECT 1; SELECT percent FROM public.rate';
         CREATE FUNCTION sum_to(n int) RETURNS int LANGUAGE sql AS 'SELECT CASE n WHEN 0 THEN 0 ELSE n + public.sum_to(n - 1) END';
         CREATE TYPE state AS ENUM ('open');
         CREATE FUNCTION caption(state) RETURNS json RETURN (SELECT to_json(percent) FROM rate);
         CREATE CAST (state AS json) WITH FUNCTION caption;
         CREATE TABLE things AS SELECT 1 AS v, date '2020-01-01' AS day, 'open'::state AS state, 'pg_class'::regclass AS class,
             'english'::regconfig AS language, jsonb '{\"at\": \"today\"}' AS doc, 'today' AS words",
    );
    for (major, expression) in [
        (15, "tax(v)"),
        (15, "waited(day)"),
        (15, "xmlelement(NAME item, class)::text"),
        (15, "concat(language)"),
        (15, "to_jsonb(ROW(class))"),
        (15, "to_jsonb(state)"),
        (15, "in_tokyo(day)"),
        (15, "twice()"),
        (15, "sum_to(v)"),
        (15, "(v || ':00')::timetz"),
        (15, "(SELECT at FROM json_to_record(doc::json) r (at date))"),
        (15, "current_setting('work_mem')"),
        (15, "current_user"),
        (16, "JSON_OBJECT('state': state RETURNING text)"),
        (17, "JSON_VALUE(doc, '$.at' RETURNING date)"),
    ] {
        if db.major_version() >= major {
            let query = format!("SELECT {expression} AS value FROM things");
            let stream = Stream::new("st", &query);
            rejected(&db, &stream.create_sql(Mode::Differential)).assert_code("0A000");
            db.create_in(Mode::Auto, stream);
            db.run("UPDATE rate SET percent = percent + 1");
            db.assert_recomputes(stream);
            db.run(&stream.drop_sql());
        }
    }
}

#[test]
fn the_notice_says_how_to_declare_a_function_in_another_language() {
    let (db, stream) = (database(), Stream::new("st", "SELECT id, doubled(v) FROM src"));
    db.run("CREATE FUNCTION doubled(v int) RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN 2 * v; END'");
    db.create_in(Mode::Auto, stream);
    let notice = db.notices().concat();
    db.run(notice.split_once("run: ").and_then(|(_, rest)| rest.strip_suffix(')')).expect("it has a command"));
    assert_working(&db, &[stream]);
}

#[test]
fn the_validity_of_text_follows_its_type() {
    let db = database();
    if db.major_version() >= 16 {
        let stream = Stream::new(
            "st",
            "SELECT pg_input_is_valid(label, 'public.state') AS a, pg_input_is_valid(label, 'date') AS b FROM dim",
        );
        db.run("CREATE TYPE state AS ENUM ('group 1')");
        db.create(stream);
        db.run("ALTER TYPE state ADD VALUE 'group 2'");
        db.assert_refreshes(stream);
        db.run("INSERT INTO dim VALUES (30, 'today'), (31, 'group 2')");
        db.assert_incremental(stream);
    }
}

#[test]
fn no_setting_of_a_writers_changes_an_immediate_table() {
    let db = database();
    db.run(
        r"CREATE TABLE posts AS SELECT g AS id, ARRAY[g % 10, 100 + g] AS tags FROM generate_series(1, 3000) g;
          CREATE INDEX ON posts USING gin (tags);
          CREATE TABLE searches (id serial PRIMARY KEY, tags int[] DEFAULT '{3}', at timestamptz DEFAULT '2024-03-01 12:00+00');
          CREATE FUNCTION shadowed(v int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS
          'DECLARE w int; BEGIN DECLARE w int; BEGIN SELECT v, v INTO w; RETURN w; END; END'; ANALYZE",
    );
    let streams = [
        Stream::new("found", "SELECT s.id, count(*) FROM searches s JOIN posts p ON p.tags @> s.tags GROUP BY 1"),
        Stream::new(
            "printed",
            r"SELECT shadowed(id), at::text, (at - '2020-01-01')::text AS age, (id / 7::float8)::text AS ratio, id::money::text AS money,
                     int4send(id)::text AS bytes, quote_ident('a') || 'b\c' AS words, '{NULL}'::text[] AS nothing,
                     to_tsvector('running dogs ' || id), id = NULL AS unknown, sum(id) OVER (ORDER BY id)
              FROM searches",
        ),
    ];
    db.create_all(Mode::Immediate, &streams);
    let flips = db.run(
        "SELECT name, value FROM pg_settings, unnest(CASE vartype
             WHEN 'bool' THEN ARRAY[(setting = 'off')::text] WHEN 'enum' THEN enumvals
             WHEN 'string' THEN ARRAY['German', 'Asia/Tokyo', 'all', 'view', 'simple', 'Australia']
             ELSE ARRAY[min_val, '10'] END) value
         WHERE context = 'user' AND name !~ '_timeout$|read_only|^(debug_print|log_|trace_|client_enc|transaction_|exit_on)'
         UNION ALL VALUES ('plpgsql.extra_errors', 'all'), ('exit_on_error', 'on')",
    );
    let mut tried = 0;
    for flip in flips {
        let [name, value] = [0, 1].map(|column| literal(flip[column].as_deref().expect("no NULL")));
        let writer = db.another();
        if writer.try_run(&format!("SELECT set_config({name}, {value}, false)")).is_ok() {
            let written = writer.try_run("DELETE FROM public.searches; INSERT INTO public.searches DEFAULT VALUES");
            written.unwrap_or_else(|error| panic!("{name} = {value}: {error}"));
            for stream in streams {
                let difference = db.try_exact_difference(stream.name, stream.query).expect("they compare");
                assert_eq!(difference, None, "{name} = {value}");
            }
            tried += 1;
        }
    }
    assert!(tried > 200, "{tried}");
    streams.into_iter().for_each(|stream| db.assert_maintained(stream));
}
