//! Stream tables on subscribers and standbys, in publications, and behind PgBouncer.

use std::process::{Child, Stdio};

use harness::{Cluster, Mode, Server, Session, Stream, wait_until};

use crate::support::*;

fn subscribe(subscriber: &Session, name: &str, publisher: &Cluster, database: &str) {
    let conninfo = publisher.conninfo(database);
    subscriber.run(&format!("CREATE SUBSCRIPTION {name} CONNECTION {conninfo} PUBLICATION changes"));
}

fn wait_until_copied(from: &Session, to: &Session, stream: Stream) {
    wait_until(&format!("{} is replicated", stream.name), || contents(from, stream) == contents(to, stream));
}

#[test]
fn on_a_logical_subscriber_from_the_first_table_sync() {
    let clusters = [Cluster::start(), Cluster::start()];
    let (primary, db) = (clusters[0].session(), clusters[1].session());
    primary.run(&format!("{TABLES}{DATA} CREATE PUBLICATION changes FOR TABLE src, dim"));
    db.run(&format!("CREATE EXTENSION pg_trickle;{TABLES}"));
    db.create_all(Mode::Differential, &ALL);
    let (scheduled, immediate) = (TOTALS.named("scheduled"), JOINED.named("immediate"));
    db.create_scheduled("0s", scheduled);
    db.create_in(Mode::Immediate, immediate);
    subscribe(&db, "feed", &clusters[0], "postgres");
    let catch_up = |check: fn(&Session, Stream)| {
        for table in ["src", "dim"] {
            wait_until_copied(&primary, &db, ROWS.named(table));
        }
        ALL.into_iter().for_each(|stream| check(&db, stream));
        db.assert_current(immediate);
        db.wait_until_current(scheduled);
    };
    catch_up(Session::assert_incremental);
    write(&primary);
    catch_up(Session::assert_incremental);
    primary.run("TRUNCATE src; INSERT INTO src VALUES (1, 1, 1)");
    catch_up(Session::assert_refreshes);
}

#[test]
fn several_publishers_feed_one_partitioned_source() {
    let (publishers, subscriber) = (Cluster::start(), Cluster::start());
    let db = subscriber.session();
    let table = "CREATE TABLE sale (shop text, id int, amount int, PRIMARY KEY (shop, id))";
    db.run(&format!("CREATE EXTENSION pg_trickle; {table} PARTITION BY LIST (shop)"));
    let stream = Stream::new("st", "SELECT shop, count(*) AS n, sum(amount) AS total FROM sale GROUP BY shop");
    db.create(stream);
    let shops = ["east", "west"].map(|name| {
        publishers.session().run(&format!("CREATE DATABASE {name}"));
        let shop = publishers.server.connect(name);
        shop.run(&format!(
            "{table}; INSERT INTO sale SELECT '{name}', g, 1 FROM generate_series(1, 50) g;
             CREATE PUBLICATION changes FOR TABLE sale"
        ));
        db.run(&format!("CREATE TABLE {name} PARTITION OF sale FOR VALUES IN ('{name}')"));
        subscribe(&db, name, &publishers, name);
        shop
    });
    wait_until("both shops are copied", || db.count("sale") == 100);
    db.assert_refreshes(stream);
    for shop in &shops {
        shop.run("UPDATE sale SET amount = 5 WHERE id < 20; DELETE FROM sale WHERE id > 40");
    }
    wait_until("both shops' changes arrive", || db.count("sale") == 80);
    db.assert_incremental(stream);
}

#[test]
fn a_standby_serves_reads_and_carries_on_when_promoted() {
    let primary = Cluster::start();
    let db = furnish(primary.session(), &ALL);
    let scheduled = TOTALS.named("scheduled");
    db.create_scheduled("0s", scheduled);
    let standby = primary.base_backup(&["--write-recovery-conf"]);
    let replica = standby.session();
    assert_working(&db, &ALL);
    write(&db);
    for stream in [TOTALS, RUNNING, ROWS.named("src")] {
        wait_until_copied(&db, &replica, stream);
    }
    assert_eq!(replica.count("pgtrickle.pgt_status()"), 5);
    replica.refused(&TOTALS.refresh_sql()).assert_code("25006");
    primary.stop("immediate");
    assert_eq!(replica.value("SELECT pg_promote()"), "t");
    assert_working(&replica, &ALL);
    replica.wait_until_current(scheduled);
}

#[test]
fn a_stream_table_can_be_published() {
    let (publisher, subscriber) = (Cluster::start(), Cluster::start());
    let keyless = Stream::new("keyless", "SELECT grp FROM src");
    let streams = [ROWS, keyless];
    let (db, copy) = (furnish(publisher.session(), &streams), subscriber.session());
    db.run("CREATE PUBLICATION changes FOR TABLE st_rows, keyless");
    copy.run("CREATE TABLE st_rows (id int PRIMARY KEY, grp int, v int); CREATE TABLE keyless (grp int)");
    subscribe(&copy, "feed", &publisher, "postgres");
    for change in
        ["", "UPDATE src SET grp = 3 WHERE id < 30", "TRUNCATE src; INSERT INTO src VALUES (100, 1, 1), (5, 1, 1)"]
    {
        db.run(change);
        assert_working(&db, &streams);
        streams.into_iter().for_each(|stream| wait_until_copied(&db, &copy, stream));
    }
}

#[test]
fn a_publication_of_all_tables_breaks_no_refresh() {
    let db = database();
    db.run("CREATE PUBLICATION everything FOR ALL TABLES");
    let streams = [&ALL[..], &[GRAND]].concat();
    db.create_all(Mode::Differential, &streams);
    for _ in 0..3 {
        assert_working(&db, &streams);
    }
    db.run(&RUNNING.drop_sql());
}

/// A PgBouncer in transaction mode, on a socket in the cluster's folder.
struct Pooler(Child);

impl Pooler {
    const PORT: u16 = 6432;

    fn start(cluster: &Cluster) -> Self {
        let Server { host, port, user } = &cluster.server;
        let settings = format!(
            "[databases]\npostgres = host={host} port={port} user={user}\n\
             [pgbouncer]\nunix_socket_dir = {host}\nlisten_port = {}\nauth_type = any\n\
             pool_mode = transaction\nserver_round_robin = 1\n",
            Self::PORT
        );
        std::fs::write(cluster.folder().join("pgbouncer.ini"), settings).expect("it is written");
        let debian = std::path::Path::new("/usr/sbin/pgbouncer");
        let mut command = cluster.as_server_user(if debian.exists() { debian } else { "pgbouncer".as_ref() });
        Self(command.arg("pgbouncer.ini").stderr(Stdio::null()).spawn().expect("pgbouncer is installed"))
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
fn behind_pgbouncer_in_transaction_mode() {
    let cluster = Cluster::start();
    let _pooler = Pooler::start(&cluster);
    let pooled = Server { port: Pooler::PORT, ..cluster.server.clone() };
    let clients = [(); 3].map(|()| pooled.connect("postgres"));
    // Three transactions at once fill the pool with backends, which then take turns.
    for sql in ["BEGIN; SELECT 1", "COMMIT"] {
        clients.iter().for_each(|client| drop(client.run(sql)));
    }
    let db = furnish(pooled.connect("postgres"), &ALL);
    assert_ne!(db.value("SELECT pg_backend_pid()"), db.value("SELECT pg_backend_pid()"));
    let immediate = TOTALS.named("immediate");
    db.create_in(Mode::Immediate, immediate);
    for client in &clients {
        assert_working(client, &ALL);
        db.assert_current(immediate);
    }
}
