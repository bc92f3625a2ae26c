//! Which rows of a stream table count as the same row, for those who keep a copy or refer to it.

use harness::{Cluster, Session, Stream, wait_until};

use crate::support::*;

const KEYED: Stream = Stream::new(
    "keyed",
    "SELECT d.grp, upper(d.label) AS label, sum(s.v) AS total FROM dim d LEFT JOIN src s USING (grp) GROUP BY d.grp",
);
/// Nothing shows that its `id` is a key.
const OBSCURE: Stream = Stream::new("obscure", "SELECT id + 0 AS id, v FROM src");
const CHANGE: &str = "UPDATE src SET v = v + 1000 WHERE id < 30; UPDATE dim SET label = label || '!'";

/// Whether the last refresh inserted, updated and deleted rows.
fn kinds_of_writes(db: &Session, stream: Stream) -> String {
    let kinds = "concat(rows_inserted > 0, rows_updated > 0, rows_deleted > 0)";
    db.value(&format!("SELECT {kinds} FROM {}", stream.latest_refresh()))
}

#[test]
fn a_row_that_keeps_its_key_is_updated() {
    let db = database_with(&[KEYED]);
    db.run("ALTER TABLE src ADD code text NOT NULL DEFAULT gen_random_uuid() UNIQUE");
    for query in [
        KEYED.query,
        "SELECT grp, total + 1 AS more FROM keyed",
        "SELECT grp, label, count(*) FROM dim JOIN src USING (grp) GROUP BY 1, 2",
        "SELECT code, v FROM src",
        "SELECT s.id, d.label, k.total FROM src s JOIN dim d USING (grp) LEFT JOIN keyed k ON k.grp = d.grp",
        "SELECT d.grp, t.total FROM dim d JOIN (SELECT grp, sum(v) AS total FROM src GROUP BY 1) t USING (grp)",
        "SELECT DISTINCT ON (grp) grp, id, v FROM src ORDER BY grp, v DESC",
        "SELECT grp, row_number() OVER (PARTITION BY grp ORDER BY v) AS place, v FROM src",
        "SELECT grp, sum(v) FROM src GROUP BY ROLLUP (grp)",
        "SELECT 'sum' AS what, sum(v) FROM src UNION ALL SELECT 'most', max(v) FROM src",
        "WITH t AS (SELECT id, v, grp FROM src) SELECT id, (SELECT max(label) FROM dim WHERE grp <= t.grp) FROM t",
        "SELECT s.id, d.grp, s.v FROM src s FULL JOIN dim d ON d.grp = s.id",
    ] {
        let stream = Stream::new("st", query);
        db.create(stream);
        db.run(CHANGE);
        db.assert_incremental(stream);
        assert_eq!(kinds_of_writes(&db, stream), "ftf", "{query}");
        db.run(&stream.drop_sql());
    }
}

#[test]
fn a_key_that_the_user_adds_is_followed_downstream_too() {
    let above = Stream::new("above", "SELECT id, -v AS v FROM obscure");
    let db = database_with(&[OBSCURE, above]);
    db.run(
        "ALTER TABLE obscure ADD PRIMARY KEY (id);
         CREATE TABLE pins (id int REFERENCES obscure ON DELETE CASCADE); INSERT INTO pins VALUES (1)",
    );
    db.run(CHANGE);
    db.assert_refreshes(above);
    assert_eq!([OBSCURE, above].map(|stream| kinds_of_writes(&db, stream)), ["ftf", "ftf"]);
    assert_eq!(db.count("pins"), 1);
    db.run("DROP TABLE pins; ALTER TABLE obscure DROP CONSTRAINT obscure_pkey");
    assert_working(&db, &[OBSCURE, above]);
}

#[test]
fn a_subscriber_with_a_primary_key_keeps_up() {
    let cluster = Cluster::start();
    let db = furnish(cluster.session(), &[KEYED, OBSCURE]);
    db.run("CREATE PUBLICATION changes FOR TABLE keyed, obscure");
    db.run("SELECT pg_create_logical_replication_slot('feed', 'pgoutput')");
    db.run("CREATE DATABASE mirror");
    let mirror = cluster.server.connect("mirror");
    mirror.run("CREATE TABLE keyed (grp int PRIMARY KEY, label text, total int8); CREATE TABLE obscure (id int PRIMARY KEY, v int)");
    let conninfo = cluster.conninfo("postgres");
    mirror
        .run(&format!("CREATE SUBSCRIPTION feed CONNECTION {conninfo} PUBLICATION changes WITH (create_slot = false)"));
    for _ in 0..3 {
        for stream in [KEYED, OBSCURE] {
            db.refresh(stream);
            wait_until("it is replicated", || contents(&mirror, stream) == contents(&db, stream));
        }
        db.run(CHANGE);
    }
}

#[test]
fn triggers_see_deletions_before_insertions() {
    let db = database_with(&[OBSCURE]);
    db.run(
        "CREATE TABLE mirror (id int PRIMARY KEY, v int); INSERT INTO mirror TABLE obscure;
         CREATE FUNCTION copy_row() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             DELETE FROM public.mirror WHERE id = OLD.id;
             INSERT INTO public.mirror SELECT NEW.* WHERE TG_OP <> 'DELETE';
             RETURN NULL;
         END $$;
         CREATE TRIGGER copy_row AFTER INSERT OR UPDATE OR DELETE ON obscure FOR EACH ROW EXECUTE FUNCTION copy_row()",
    );
    db.run(CHANGE);
    db.assert_incremental(OBSCURE);
    db.assert_current(OBSCURE.named("mirror"));
}
