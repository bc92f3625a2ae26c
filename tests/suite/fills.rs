//! Large tables are loaded in bulk, and joined through their indexes.

use harness::{Mode, Stream};

use crate::support::*;

const MANY: &str =
    "INSERT INTO src SELECT g, g % 20, g FROM generate_series(1000, 13000) g; CREATE INDEX ON src (grp); ANALYZE";
const PARALLEL: &str = "SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; SET min_parallel_table_scan_size = 0";

#[test]
fn what_is_loaded_in_bulk_and_in_parallel_can_be_maintained() {
    let db = database();
    db.run(&format!("{MANY}; {PARALLEL}"));
    let others = [
        Stream::new("pairs", "SELECT id / 2 AS pair, max(v) FROM src GROUP BY 1"),
        Stream::new(
            "long",
            "SELECT id, lag(repeat(md5(v::text), 1 + 4000 * (id % 3000 = 0)::int)) OVER (ORDER BY id) FROM src",
        ),
        Stream::new(
            "halves",
            "WITH RECURSIVE up AS (SELECT id, v FROM src UNION SELECT up.id, s.v FROM up JOIN src s ON s.id = up.v / 8) TABLE up",
        ),
    ];
    let streams = [&ALL[..], &others].concat();
    db.create_all(Mode::Differential, &streams);
    for change in ["UPDATE src SET v = v + 1 WHERE id % 7 = 0 OR id % 3000 = 0", "DELETE FROM src WHERE id > 12000"] {
        db.run(change);
        db.assert_all_incremental(&streams);
    }
    db.run("CREATE TABLE copy AS TABLE src; TRUNCATE src; INSERT INTO src TABLE copy");
    streams.iter().for_each(|stream| db.assert_refreshes(*stream));
    db.run("DELETE FROM src WHERE id > 9000");
    db.assert_all_incremental(&streams);
}

#[test]
fn a_fill_shows_its_phase_and_its_rows() {
    let db = database();
    Gate::install(&db);
    db.run(&format!("{MANY}; INSERT INTO src VALUES (20000, 1, -1)"));
    let stream = Stream::new("st", "SELECT grp, sum(gate(v)) FROM src GROUP BY grp");
    let (gate, creator) = (Gate::close(&db), db.another());
    let (pid, sql) = (creator.pid, stream.create_sql(Mode::Differential));
    let creation = std::thread::spawn(move || creator.run(&sql));
    db.wait_until_blocked(pid);
    let shown = db.value(&format!(
        "SELECT (step, steps, phase, rows > 10000) FROM pgtrickle.pgt_fill_progress WHERE pid = {pid}"
    ));
    drop(gate);
    creation.join().expect("no panic");
    assert_eq!(shown, "(1,2,\"computing state\",t)");
    assert_eq!(db.count("pgtrickle.pgt_fill_progress"), 0);
}

#[test]
fn keys_of_other_widths_and_of_several_columns_are_joined() {
    let db = database();
    db.run(
        "CREATE TABLE wide (id bigint PRIMARY KEY, small int2, name text, other uuid);
         CREATE TABLE narrow (small int2, name text, other uuid UNIQUE, extra int, PRIMARY KEY (small, name));
         INSERT INTO wide SELECT g, g % 50, 'n' || g % 3, md5(g::text)::uuid FROM generate_series(-20, 300) g;
         INSERT INTO narrow SELECT g / 3, 'n' || g % 3, md5(g::text)::uuid, g FROM generate_series(-30, 200) g",
    );
    let streams = [
        Stream::new(
            "by_width",
            "SELECT w.id, s.v, n.extra FROM wide w JOIN src s USING (id) JOIN narrow n ON n.small = w.id",
        ),
        Stream::new("by_two", "SELECT w.id, n.extra FROM wide w LEFT JOIN narrow n USING (name, small)"),
        Stream::new("by_unique", "SELECT w.id, n.extra FROM wide w JOIN narrow n USING (other, name)"),
    ];
    db.create_all(Mode::Differential, &streams);
    for change in [
        "INSERT INTO wide SELECT g + (1::bigint << 32), NULL, 'n1' FROM generate_series(1, 60) g",
        "INSERT INTO wide SELECT g + 65536, g, NULL FROM generate_series(1, 60) g",
        "UPDATE wide SET small = small + 1, name = 'n' || id % 2; UPDATE narrow SET extra = -extra; UPDATE src SET v = -v",
        "DELETE FROM narrow WHERE small % 2 = 0; DELETE FROM wide WHERE id % 5 = 0",
    ] {
        db.run(change);
        db.assert_all_incremental(&streams);
    }
}

#[test]
fn a_volatile_function_can_run_in_a_parallel_first_fill() {
    let db = database();
    db.run(&format!(
        "{MANY}; {PARALLEL}; SET parallel_leader_participation = on;
         CREATE FUNCTION counted(v int) RETURNS bigint PARALLEL SAFE LANGUAGE plpgsql AS 'BEGIN RETURN v + count(*) FROM public.dim; END'"
    ));
    let stream = Stream::new("st", "SELECT id, counted(v) FROM src");
    db.create_in(Mode::Auto, stream);
    db.assert_current(stream);
}
