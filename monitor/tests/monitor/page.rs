//! The page in Chromium, as an operator uses it, on the built-in store and on Prometheus.

use serde_json::json;

use crate::support::{AWKWARD_NAME, Browser, Database, Monitor, Prometheus, wait_for};

const NAMES: &str = "#tables td.name";

#[test]
fn works_on_the_built_in_store() {
    let mut database = Database::create("built_in");
    let monitor = Monitor::start(&[&database.conninfo()]);
    let browser = Browser::open(&monitor);
    tour(&browser, &mut database);
    shows_each_state(&browser, &mut database);

    browser.type_over("#query", "count(pgtrickle_up)\n");
    browser.wait_for_mention("#query-note.error", "does not support the aggregation count");
    drop(monitor);
    browser.wait_for_mention("#problem", "pgtrickle-monitor does not answer");
}

#[test]
fn works_on_prometheus() {
    let mut database = Database::create("prometheus");
    let mut prometheus = Prometheus::new();
    let monitor = Monitor::start(&["--prometheus", &prometheus.api.url(), &database.conninfo()]);
    prometheus.start(&[&monitor]);
    let browser = Browser::open(&monitor);
    tour(&browser, &mut database);

    browser.type_over("#query", "count(pgtrickle_up) * 42\n");
    browser.wait_for_texts("#query-chart .u-series + .u-series .u-value", &["42"]);
    prometheus.stop();
    browser.wait_for_mention("#problem", "could not query Prometheus");

    // The stream tables of a second database are kept apart from those of the first.
    let mut other = Database::create("prometheus_other");
    other.execute("CREATE TABLE elsewhere (id int PRIMARY KEY)");
    other.create_stream_table("copied", "SELECT id FROM elsewhere", "manual");
    let exporter = Monitor::start(&[&other.conninfo()]);
    prometheus.start(&[&monitor, &exporter]);
    browser.wait_for_mention("#target", &exporter.api.address);
    browser.click(&format!("#target [value^='{} ']", exporter.api.address));
    browser.wait_for_texts(NAMES, &["public.copied"]);
    browser.wait_for_texts("#health-summary", &["checked only by this database's own monitor"]);

    // A link leads to its own database, whichever is on show.
    let link = browser.evaluate("location.href");
    browser.go(&format!("{}/#database={}&name=public.totals", monitor.api.url(), database.name));
    browser.wait_for_texts("#sources td.name", &["public.orders"]);
    browser.wait_for_mention("#health-summary", "checks pass");
    browser.go(link.as_str().unwrap());
    browser.wait_for_texts("#sources td.name", &["public.elsewhere"]);
    drop(exporter);
    browser.wait_for_texts("#problem strong", &["No metrics"]);
}

fn tour(browser: &Browser, database: &mut Database) {
    browser.wait_for_texts("#empty h2", &["No stream tables yet"]);
    database.create_shop();
    browser.wait_for_texts(NAMES, &[AWKWARD_NAME, "public.totals"]);
    browser.wait_for_texts("#empty h2", &[]);
    let awkward_node = AWKWARD_NAME.trim_start_matches("public.");
    browser.wait_for_texts("#graph .node", &["orders", "totals", awkward_node]);
    assert_eq!(browser.texts("#graph path").len(), 2);

    sorts_and_searches(browser);
    shows_one_stream_table(browser, database);

    browser.type_over("#query", "max by (stream_table) (pgtrickle_stream_table_info)\n");
    browser.wait_for_texts("#query-note", &["2 series"]);
    browser.wait_for_mention("#query-chart .u-legend", "<img src=x onerror=alert(1)>");
    assert_eq!(browser.evaluate("document.querySelector('main img')"), json!(null));
    assert_eq!(browser.errors(), json!([]));
    helps_with_queries(browser);

    database.set_open(false);
    browser.wait_for_mention("#problem", "is not currently accepting connections");
    database.set_open(true);
    browser.wait_for_texts("#problem", &[]);
}

fn helps_with_queries(browser: &Browser) {
    const BOX: &str = "document.querySelector('#query').value";
    browser.type_over("#query", "sum by action (pgtrickle_up)\n");
    browser.wait_for_mention("#query-note.error", "unexpected");
    browser.wait_for_mention("#query-note.error", "\"action\"");
    browser.wait_for_mention("#query-note.error", "A query looks like this: sum by");
    browser.wait_for_mention("#metrics button", "pgtrickle_staleness_seconds");

    browser.type_over("#query", "sum by (stream_table) (pgtrickle_stalenes_second{stream_table!='x'})\n");
    browser.wait_for_mention("#query-note", "pgtrickle_stalenes_second is not among the monitor's metrics");
    browser.wait_for_texts("#suggestions button", &["pgtrickle_staleness_seconds"]);
    browser.click("#suggestions button");
    browser.wait_for_texts("#query-note", &["2 series"]);
    assert_eq!(browser.evaluate(BOX), "sum by (stream_table) (pgtrickle_staleness_seconds{stream_table!='x'})");

    browser.type_over("#query", "pgtrickle_up{nothing='like it'}\n");
    browser.wait_for_mention("#query-note", "Check the labels");
    browser.type_over("#query", "max(log_by");
    browser.wait_for_texts("#suggestions button", &["pgtrickle_source_log_bytes"]);
    browser.click("#suggestions button");
    assert_eq!(browser.evaluate(BOX), "max(pgtrickle_source_log_bytes");
}

fn sorts_and_searches(browser: &Browser) {
    browser.click("#tables th.name button");
    browser.click("#tables th.name button");
    browser.wait_for_texts(NAMES, &["public.totals", AWKWARD_NAME]);
    browser.type_over("#search", "ORDERS");
    browser.wait_for_texts(NAMES, &["public.totals"]);
    browser.wait_for_texts("#graph .node", &["orders", "totals"]);
    browser.type_over("#search", "nothing like it");
    browser.wait_for_texts("#shown", &["0 of 2 stream tables match"]);
    browser.type_over("#search", "");
    browser.wait_for_texts(NAMES, &["public.totals", AWKWARD_NAME]);
}

fn shows_one_stream_table(browser: &Browser, database: &mut Database) {
    browser.click("#graph .node[title^='public.totals']");
    browser.wait_for_texts("#detail-name", &["public.totals"]);
    browser.wait_for_texts("#sources td.name", &["public.orders"]);
    browser.wait_for_mention("#operators tbody", "Aggregate");

    // The name must survive the trip into a query, or these charts would stay blank.
    browser.click("#graph .node[title*='<img']");
    browser.wait_for_texts("#detail-name", &[AWKWARD_NAME]);
    let is_positive = |text: &String| text.contains(|digit| matches!(digit, '1'..='9'));
    for figures in ["#throughput .u-value", "#latency .u-value", "#operators .number"] {
        let look = || {
            database.sell();
            browser.texts(figures)
        };
        wait_for(look, |texts| texts.iter().any(is_positive));
    }
    database.execute("INSERT INTO orders (region, amount) VALUES (2, 10)");
    browser.click("#tables tr[title='public.totals']");
    browser.wait_for_texts("#detail-state", &["pending"]);
    wait_for(|| browser.texts("#staleness .u-value"), |texts| texts.iter().any(is_positive));
}

fn shows_each_state(browser: &Browser, database: &mut Database) {
    database.execute("CREATE TABLE parts (id int PRIMARY KEY)");
    for name in ["fresh", "late", "suspended"] {
        database.create_stream_table(name, "SELECT id FROM parts", "1s");
    }
    database.create_stream_table("failing", "SELECT 100 / id AS share FROM parts", "1s");
    database.execute(
        "SELECT pgtrickle.alter_stream_table('suspended', status => 'SUSPENDED');
         SELECT pgtrickle.create_stream_table('unfilled', 'SELECT id FROM parts', 'manual',
                                              initialize => false)",
    );
    let mut blocker = database.connect();
    blocker.batch_execute("BEGIN; LOCK late IN EXCLUSIVE MODE").unwrap();
    database.execute("INSERT INTO parts VALUES (0)");
    for state in ["failing", "late", "suspended", "unfilled", "fresh"] {
        browser.wait_for_mention(&format!("#graph [data-state={state}]"), state);
    }
    browser.click("#tables tr[title='public.late']");
    browser.wait_for_mention("#advice", "No stream table upstream holds it back");
    browser.click("#tables tr[title='public.suspended']");
    browser.wait_for_mention("#advice pre", "alter_stream_table('public.suspended', status => 'ACTIVE')");
    browser.click("#states [data-state=failing]");
    browser.wait_for_texts(NAMES, &["public.failing"]);
    database.execute("SELECT pgtrickle.drop_stream_table('failing')");
    browser.wait_for_texts(NAMES, &[]);
}
