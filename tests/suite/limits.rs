//! Large queries, tables and values, other encodings, and long work.

use harness::{Database, Mode, Server, Stream, wait_until};

use crate::support::*;

/// Queries that grow in different ways.
fn shapes(size: usize) -> [String; 5] {
    let joins: String = (1..=size).map(|n| format!(" JOIN src t{n} USING (id)")).collect();
    [
        format!("{}TABLE src{}", "SELECT id, v FROM (".repeat(size), ") q WHERE v > 0".repeat(size)),
        format!("SELECT id{} AS x FROM src", " + v".repeat(size * 10)),
        format!("{}SELECT id FROM src", "SELECT v AS id FROM src UNION ALL ".repeat(size)),
        format!("{}SELECT id FROM src{}", "SELECT id FROM src WHERE v IN (".repeat(size), ")".repeat(size)),
        format!("SELECT id, t0.v FROM src t0{joins}"),
    ]
}

#[test]
fn large_real_queries_are_ordinary() {
    let db = database();
    for query in shapes(20) {
        let stream = Stream::new("st", &query);
        db.create(stream);
        assert_working(&db, &[stream]);
        db.run(&stream.drop_sql());
    }
}

#[test]
fn a_query_past_the_limits_is_refused_without_a_crash() {
    let db = database();
    for query in [1_200, 5_000].into_iter().flat_map(shapes) {
        let error = rejected(&db, &Stream::new("st", &query).create_sql(Mode::Differential));
        // The server's own parser gives up on the deepest with a syntax error.
        assert!(error.code.starts_with("54") || error.code == "42601", "{error}");
    }
}

#[test]
fn a_table_of_1600_columns() {
    let db = Database::create();
    let columns: Vec<_> = (0..1600).map(|n| format!("(g + {n})::smallint AS c{n}")).collect();
    db.run(&format!("CREATE TABLE wide AS SELECT {} FROM generate_series(1, 5) g", columns.join(", ")));
    let streams = [
        Stream::new("everything", "SELECT * FROM wide WHERE c0 > 1"),
        Stream::new("ends", "SELECT c0, sum(c1599) FROM wide GROUP BY c0"),
    ];
    db.create_all(Mode::Differential, &streams);
    db.run("INSERT INTO wide TABLE wide; UPDATE wide SET c1599 = NULL WHERE c0 = 2; DELETE FROM wide WHERE c0 = 3");
    db.assert_all_incremental(&streams);
}

#[test]
fn a_value_of_100_megabytes() {
    let db = Database::create();
    db.run("CREATE TABLE document (id int PRIMARY KEY, version int, body text)");
    let copy = Stream::new("copy", "TABLE document");
    let sizes = Stream::new("sizes", "SELECT version, sum(length(body)) FROM document GROUP BY 1");
    db.create_all(Mode::Differential, &[copy, sizes]);
    for change in [
        "INSERT INTO document VALUES (1, 1, repeat(md5('a'), 3300000))",
        "UPDATE document SET version = 2",
        "DELETE FROM document",
    ] {
        db.run(change);
        db.refresh(copy);
        db.assert_incremental(sizes);
        let digest = |table| db.run(&format!("SELECT id, version, md5(body) FROM {table}"));
        assert_eq!(digest("copy"), digest("document"));
    }
}

/// The names and values are not UTF-8 on the server, so the comparison stays there too.
fn works_in(options: &str, e_acute: &str) {
    let db = Database::bare(&Server::shared(), &format!("TEMPLATE template0 LOCALE 'C' {options}"));
    db.run(&format!(
        "CREATE EXTENSION pg_trickle;
         CREATE TABLE wörter (id int, größe text);
         INSERT INTO wörter VALUES (1, 'ä'), (2, 'Z'), (3, {e_acute}), (4, 'a')"
    ));
    let filtered = format!("SELECT id, größe || 'ß' AS wort FROM wörter WHERE größe <> {e_acute}");
    let streams = [
        Stream::new("gefiltert", &filtered),
        Stream::new("zählung", "SELECT größe, count(*) FROM wörter GROUP BY 1"),
        Stream::new("ränder", "SELECT min(größe), max(größe) FROM wörter"),
        Stream::new("ränge", "SELECT id, rank() OVER (ORDER BY größe) FROM wörter"),
    ];
    db.create_all(Mode::Differential, &streams);
    db.run(&format!(
        "INSERT INTO wörter VALUES (5, {e_acute}), (6, 'Ü' || {e_acute}), (7, 'B'); DELETE FROM wörter WHERE id = 2"
    ));
    for stream @ Stream { name, query } in streams {
        db.refresh(stream);
        assert_eq!(db.last_action(stream), "DIFFERENTIAL");
        let wrong = format!("((TABLE {name} EXCEPT ALL {query}) UNION ALL ({query} EXCEPT ALL TABLE {name})) wrong");
        assert_eq!(db.count(&wrong), 0, "{name}");
    }
    db.refused(&Stream::new("fehler", "TABLE nötig").create_sql(Mode::Auto)).assert_mentions("nötig");
    assert_eq!(db.count("pgtrickle.pgt_status() WHERE name LIKE '%zählung%'"), 1);
}

#[test]
fn a_latin1_database() {
    works_in("ENCODING 'LATIN1'", r"E'\xe9'");
}

#[test]
fn an_sql_ascii_database() {
    works_in("ENCODING 'SQL_ASCII'", r"E'\xe9'");
}

#[test]
fn an_icu_database() {
    if database().count("pg_collation WHERE collprovider = 'i' AND collname <> 'unicode'") == 0 {
        return println!("skipped: this server was built without ICU");
    }
    works_in("ENCODING 'UTF8' LOCALE_PROVIDER icu ICU_LOCALE 'de'", "'é'");
}

#[test]
fn an_endless_refresh_answers_a_cancel() {
    let endless = Stream::new(
        "st",
        "SELECT count(*) FROM src a, src b, src c WHERE a.v + b.v <> c.v AND least(a.id, b.id, c.id) > 195",
    );
    let db = database_with(&[endless]);
    db.run("INSERT INTO src SELECT g, 1, g FROM generate_series(1000, 20000) g");
    let refresh = Running::start(db.another(), &endless.refresh_sql());
    let busy = format!(
        "pg_stat_activity WHERE pid = {} AND state = 'active' AND clock_timestamp() - query_start > '300 ms'",
        refresh.pid
    );
    wait_until("the refresh is under way", || db.count(&busy) == 1);
    refresh.cancel(&db);
    assert_eq!(db.number("TABLE st"), 125);
}

/// Any of the server's channels will do: a progress view, the activity text, or a notice.
#[test]
fn a_first_fill_reports_its_progress() {
    let db = database();
    Gate::install(&db);
    db.run("INSERT INTO src SELECT g, 1, g FROM generate_series(1000, 120000) g; INSERT INTO src VALUES (500, 1, -1)");
    let stream = Stream::new("st", "SELECT id, gate(v) FROM src");
    let (gate, creator) = (Gate::close(&db), db.another());
    let (pid, sql) = (creator.pid, stream.create_sql(Mode::Differential));
    let creation = std::thread::spawn(move || (creator.run(&sql), creator.notices()).1);
    db.wait_until_blocked(pid);
    let views = db.values("SELECT viewname FROM pg_views WHERE viewname LIKE 'pg_stat_progress%'");
    let in_view = views.iter().any(|view| db.count(&format!("{view} WHERE pid = {pid}")) > 0);
    let in_activity = db.count(&format!("pg_stat_activity WHERE pid = {pid} AND query ~* 'fill'")) > 0;
    drop(gate);
    let in_notice = creation.join().expect("no panic").concat().contains("rows");
    assert!(in_view || in_activity || in_notice);
}
