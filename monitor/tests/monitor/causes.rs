//! The page says why a stream table fails or is late, and shows an error only to those who may see it.

use serde_json::{Value, json};

use crate::support::{Browser, Database, Monitor, wait_for};

const SECRET: &str = "<img src=x> secret";

/// The errors in the diagnosis that a monitor with these arguments gives, to a request with these headers.
fn errors(database: &Database, arguments: &[&str], headers: &[(&str, &str)]) -> Value {
    let monitor = Monitor::start(&[arguments, &[&database.conninfo()]].concat());
    assert!(!monitor.api.get("/metrics").1.contains("secret"));
    let (status, reply) = monitor.api.get_with("/api/diagnosis", headers);
    let mut reply: Value = serde_json::from_str(&reply).unwrap();
    assert!(status == 200 && !reply["data"]["checks"].to_string().contains("secret"), "{reply}");
    reply["data"]["errors"].take()
}

#[test]
fn trouble_is_explained() {
    let mut database = Database::create("causes");
    database.execute("CREATE TABLE parts (id int PRIMARY KEY, size text)");
    for (name, query, schedule) in [
        ("shares", "SELECT 100 / id AS share FROM parts", "1s"),
        ("middle", "SELECT share FROM shares", "1s"),
        ("report", "SELECT share FROM middle", "1s"),
        ("sizes", "SELECT size::int FROM parts", "1s"),
        ("by_hand", "SELECT id FROM parts", "manual"),
        ("waiting", "SELECT id FROM by_hand", "1s"),
    ] {
        database.create_stream_table(name, query, schedule);
    }
    database.execute(&format!("INSERT INTO parts VALUES (0, '{SECRET}')"));
    let monitor = Monitor::start(&[&database.conninfo()]);
    let browser = Browser::open(&monitor);
    browser.wait_for_texts("#states button", &["2 failing", "3 late", "1 pending"]);
    browser.wait_for_mention("#findings [data-state=failing]", "public.shares");

    browser.click("#tables tr[title='public.waiting']");
    browser.wait_for_mention("#advice", "Held back by public.by_hand");
    browser.wait_for_mention("#advice", "refreshed only by hand");
    // The table in between only passes the delay on.
    browser.click("#tables tr[title='public.report']");
    browser.wait_for_texts("#advice p", &["Held back by public.shares, which is failing."]);
    browser.wait_for_texts("tr[title='public.report'] .cause", &["held back by public.shares"]);
    browser.click("#advice a");
    browser.wait_for_texts("#detail-name", &["public.shares"]);
    browser.wait_for_mention("#advice", &format!("hidden from the monitor's role, {}", database.name));
    browser.wait_for_mention("#advice", "keeps its last good rows, and no change is lost. The scheduler tries again");

    database.execute(&format!("GRANT {} TO {}", std::env::var("PGUSER").unwrap(), database.name));
    browser.wait_for_mention("#advice .message", "division by zero");
    browser.wait_for_mention("tr[title='public.sizes'] .cause", SECRET);
    browser.click("#tables tr[title='public.sizes']");
    browser.wait_for_mention("#advice .message", SECRET);
    assert_eq!(browser.evaluate("document.querySelector('main img')"), json!(null));

    let proxied = [("X-Forwarded-For", "192.0.2.1")];
    assert_eq!(errors(&database, &[], &proxied), json!(null));
    assert_eq!(errors(&database, &["--error-text=off"], &[]), json!(null));
    assert!(errors(&database, &["--error-text=on"], &proxied)["public.sizes"].as_str().unwrap().contains(SECRET));

    let discreet = Monitor::start(&["--error-text=off", &database.conninfo()]);
    browser.go(&format!("{}/#name=public.sizes", discreet.api.url()));
    browser.wait_for_mention("#advice", "shown here only with --error-text on");
    assert!(!browser.texts("body").concat().contains("secret"));

    // The statements on offer run as they are.
    let statements = browser.texts("#advice pre");
    let error: String = database.client.query_one(&statements[0], &[]).unwrap().get(0);
    assert!(error.contains(SECRET), "{error}");
    database.execute("UPDATE parts SET id = 1, size = '1'");
    database.execute(&statements[1]);
    browser.wait_for_texts("#detail-state", &["fresh"]);
    wait_for(|| browser.texts("#findings [data-state=failing], #advice p"), Vec::is_empty);
}
