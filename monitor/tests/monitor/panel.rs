//! The panel shows the table that the address names, with what it reads and what reads it.

use serde_json::json;

use crate::support::{AWKWARD_NAME, Browser, Database, Monitor};

#[test]
fn the_panel_follows_links_among_sources_and_readers() {
    let mut database = Database::create("panel");
    database.create_shop();
    database.execute("CREATE TABLE regions (region int PRIMARY KEY)");
    database.create_stream_table("joined", "SELECT id FROM orders JOIN regions USING (region)", "manual");
    database.execute("INSERT INTO orders (region, amount) VALUES (1, 1), (1, 2), (1, 3)");
    database.execute("SELECT pgtrickle.refresh_stream_table('joined')");
    database.execute("INSERT INTO orders (region, amount) VALUES (1, 4)");
    let monitor = Monitor::start(&[&database.conninfo()]);
    let browser = Browser::open(&monitor);
    let link = |rest: &str| format!("{}/#{rest}", monitor.api.url());
    let full_link = |name: &str| link(&format!("database={}&name={name}", database.name));
    browser.wait_for_texts("#database", &[&database.name]);

    // A link without its database still works, and gains it.
    browser.go(&link("name=public.joined"));
    browser.wait_for_texts("#sources td.name", &["public.orders", "public.regions"]);
    assert_eq!(browser.evaluate("location.href"), full_link("public.joined"));
    browser.wait_for_mention("#operators", "Scan orders");
    browser.wait_for_mention("#operators", "Scan regions");
    browser.wait_for_texts("#sources td:nth-child(2)", &["1", "0"]);
    browser.wait_for_texts("#readers-note", &["no stream table"]);

    browser.click("#sources a[title='public.orders']");
    browser.wait_for_texts("#detail-state", &["source"]);
    browser.wait_for_texts("#readers td", &["public.joined", "pending", "1", "public.totals", "pending", "4"]);
    browser.click("#readers a[title='public.totals']");
    browser.wait_for_texts("#readers td.name", &[AWKWARD_NAME]);
    browser.click("#readers a");
    browser.wait_for_texts("#detail-name", &[AWKWARD_NAME]);
    browser.back();
    browser.wait_for_texts("#detail-name", &["public.totals"]);

    browser.go(&link("database=other&name=public.totals"));
    browser.wait_for_mention("#advice", "This link is for the database other");
    assert_eq!(browser.texts("#figures, #tables [aria-current=true]"), [""; 0]);
    browser.click("#tables tr[title='public.joined']");
    assert_eq!(browser.evaluate("location.href"), full_link("public.joined"));

    // Version 0.1.0 of the extension lacks two families.
    database.replace_metrics(
        "regexp_replace(real_metrics(), '^pgtrickle_(pending_changes|operator_source_info).*$', '', 'gn')",
    );
    browser.wait_for_texts("#pending-title", &["Pending, slowest reader"]);
    browser.wait_for_texts("#sources td:nth-child(2)", &["4", "0"]);
    browser.wait_for_mention("#operators", "Scan change_log");

    database.execute("SELECT pgtrickle.drop_stream_table('joined')");
    browser.wait_for_texts("#detail-name, #detail-state", &["public.joined", "not found"]);
    browser.wait_for_mention("#advice", "dropped or renamed");
    assert_eq!(browser.texts("#figures"), [""; 0]);
    assert_eq!(browser.errors(), json!([]));
}
