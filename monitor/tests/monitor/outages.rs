//! The page while the scheduler is off, the server restarts or is down, and the monitor is gone.

use crate::support::{Browser, Cluster, Monitor};

#[test]
fn the_page_follows_the_server_down() {
    let cluster = Cluster::start();
    cluster.execute("CREATE EXTENSION pg_trickle; CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (LIKE a)");
    cluster.execute(
        "SELECT pgtrickle.create_stream_table('of_' || t, 'SELECT id FROM ' || t, '1s') FROM unnest('{a,b}'::text[]) t",
    );
    let monitor = Monitor::start(&[&cluster.conninfo()]);
    let browser = Browser::open(&monitor);
    browser.wait_for_texts("#sources td.name", &["public.a"]);
    browser.wait_for_mention("#health-summary", "checks pass");
    assert!(!browser.texts("#findings").concat().contains("restarted"));

    cluster.execute("ALTER SYSTEM SET pg_trickle.enabled = off");
    cluster.control("restart");
    cluster.execute("INSERT INTO a VALUES (1)");
    browser.wait_for_mention("#findings", "The server restarted at");
    browser.wait_for_mention("#findings", "pg_trickle.enabled is off");
    browser.wait_for_mention("#advice", "pg_trickle.enabled is off");

    cluster.control("stop");
    browser.wait_for_mention("#problem", "The figures are from");
    browser.click("#tables tr[title='public.of_b']");
    assert_eq!(browser.texts("#detail-name"), ["public.of_b"]);
    assert_ne!(browser.texts("#sources td.name"), ["public.a"]);
    browser.wait_for_texts("#sources td.name", &["public.b"]);
    // A page that is opened during the outage has the last figures too.
    browser.go(&format!("{}/?anew#name=public.of_a", monitor.api.url()));
    browser.wait_for_texts("#sources td.name", &["public.a"]);
    browser.wait_for_texts("#problem strong", &["Cannot read the database"]);

    cluster.control("start");
    browser.wait_for_mention("#findings", "The database could not be read at about");
    drop(monitor);
    browser.wait_for_mention("#problem", "does not answer");
    browser.click("#tables tr[title='public.of_b']");
    assert_eq!(browser.texts("#detail-name"), ["public.of_b"]);
    assert_eq!(browser.texts("#sources td, #operators td, #detail canvas"), [""; 0]);
}
