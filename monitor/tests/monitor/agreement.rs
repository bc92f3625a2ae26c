//! Prometheus and the built-in store, each scraping on its own, agree on the page's queries.

use std::collections::BTreeSet;

use pgtrickle_monitor::store;
use regex_lite::Regex;

use crate::support::{Browser, Database, Monitor, Prometheus, assert_same_result, wait_for};

/// Each side extrapolates from its own samples to the edges of a window, across a scrape or two.
const SAMPLING_ERROR: f64 = 0.25;
/// The least length of the windows, in scrapes.
const SCRAPES: usize = 10;

/// No quantile of so many refreshes falls just between two, where it could jump over empty buckets.
const BURST: usize = 31;

/// The queries that the page sends, with each stream table selected in turn.
fn queries_of_the_page(monitor: &Monitor) -> BTreeSet<String> {
    let browser = Browser::open(monitor);
    browser.evaluate("performance.setResourceTimingBufferSize(1e6)");
    browser.wait_for_mention("#detail-name", "<img");
    browser.click("#tables tr[title='public.totals']");
    browser.wait_for_texts("#sources td.name", &["public.orders"]);
    let queries = browser.evaluate(
        "performance.getEntriesByType('resource')
            .flatMap(({name}) => new URL(name).searchParams.getAll('query'))",
    );
    serde_json::from_value(queries).unwrap()
}

/// Waits until each side has taken `count` more scrapes, and returns the time in seconds.
fn after_scrapes(monitor: &Monitor, prometheus: &Prometheus, count: usize) -> i64 {
    let start = store::now();
    for api in [&monitor.api, &prometheus.api] {
        let scrapes = || api.query(&format!("pgtrickle_up[{}ms]", store::now() - start + 1));
        wait_for(scrapes, |found| found[0]["values"].get(count - 1).is_some());
    }
    store::now() / 1000
}

#[test]
fn both_stores_agree_on_the_queries_of_the_page() {
    let mut database = Database::create("agreement");
    database.create_shop();
    // A rate is extrapolated less far from a counter near zero, which would set the buckets apart.
    (0..BURST).for_each(|_| database.sell());
    database.execute("CREATE TABLE quiet (id int PRIMARY KEY)");
    database.create_stream_table("scheduled", "SELECT id FROM quiet", "1h");
    let monitor = Monitor::start(&[&database.conninfo()]);
    let mut prometheus = Prometheus::new();
    prometheus.start(&[&monitor]);
    let queries = queries_of_the_page(&monitor);

    // A burst of work with quiet on both sides, so that it does not matter who scraped when.
    let before = after_scrapes(&monitor, &prometheus, 1);
    after_scrapes(&monitor, &prometheus, SCRAPES / 2);
    (0..BURST).for_each(|_| database.sell());
    let end = after_scrapes(&monitor, &prometheus, SCRAPES / 2);
    let window = format!("[{}s]", end - before);
    let (start, end) = ((end - 2).to_string(), end.to_string());

    let any_window = Regex::new(r"\[\d+s\]").unwrap();
    let mut rates_compared = 0;
    // The raw samples, from which the page learns the scrape interval, differ in their times.
    // And only one side may have caught a moment of staleness during the burst.
    let is_comparable = |query: &&String| !query.ends_with(']') && !query.starts_with("max_over_time(");
    for query in queries.iter().filter(is_comparable) {
        let query = any_window.replace(query, &window);
        let is_rate = query.contains("rate(");
        let tolerance = if is_rate { SAMPLING_ERROR } else { 0.0 };
        let range = [("query", &*query), ("start", &start), ("end", &end), ("step", "1")];
        let instant = [("query", &*query), ("time", &end)];
        for (endpoint, form) in [("query", &instant[..]), ("query_range", &range)] {
            let [ours, theirs] = [&monitor.api, &prometheus.api].map(|api| api.post(endpoint, form).1);
            let compared = assert_same_result(&query, &ours, &theirs, tolerance);
            rates_compared += usize::from(is_rate && compared > 0);
        }
    }
    assert!(rates_compared >= 12, "{rates_compared} of {queries:#?}");
}
