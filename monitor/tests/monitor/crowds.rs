//! The page with 180 stream tables, by keyboard and on a phone. The metrics are made up, to fix each figure.

use crate::support::{Browser, Database, Monitor};

const TABLES: usize = 180;
/// So many of them are a chain, which is too long for the window.
const CHAIN: usize = 9;
const FOCUSED: &str = "document.activeElement.title";
const FIRST_NAMES: &str = "#tables tr:nth-child(-n + 3) td.name";

/// `t0`, `t1` and so on, all due within a second, with the first few as stale as given.
fn publish(database: &mut Database, tables: usize, staleness: &[u32]) {
    let table = |number: usize| {
        let label = format!("stream_table=\"public.t{number}\"");
        let source = if number > TABLES - CHAIN { format!("t{}", number - 1) } else { "orders".into() };
        format!(
            "pgtrickle_stream_table_info{{{label},status=\"ACTIVE\",refresh_mode=\"AUTO\",schedule=\"1s\"}} 1
             pgtrickle_dependency_info{{{label},source=\"public.{source}\"}} 1
             pgtrickle_schedule_seconds{{{label}}} 1
             pgtrickle_staleness_seconds{{{label}}} {}\n",
            staleness.get(number).unwrap_or(&0)
        )
    };
    database.replace_metrics(&format!("'{}'", (0..tables).map(table).collect::<String>()));
}

#[track_caller]
fn assert_graph_is_lower_than(browser: &Browser, pixels: u64) {
    let height = browser.evaluate("document.querySelector('#graph').scrollHeight");
    assert!(height.as_u64().unwrap() < pixels, "{height}");
}

#[track_caller]
fn assert_page_fits(browser: &Browser) {
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth - document.documentElement.clientWidth"), 0);
}

#[test]
fn a_crowd_stays_usable() {
    let mut database = Database::create("crowd");
    publish(&mut database, TABLES, &[15, 70, 30]);
    let monitor = Monitor::start(&[&database.conninfo()]);
    let browser = Browser::open(&monitor);
    browser.wait_for_texts(FIRST_NAMES, &["public.t1", "public.t2", "public.t0"]);
    browser.wait_for_texts("#detail-name", &["public.t1"]);
    assert_eq!(browser.texts("#graph .node").len(), TABLES + 1);
    assert_graph_is_lower_than(&browser, 900);

    keeps_the_focus(&browser, &mut database);

    browser.click("#lineage");
    browser.wait_for_texts("#graph .node", &["orders", "t0"]);
    browser.click("#lineage");
    works_on_a_phone(&browser, &mut database);
}

fn keeps_the_focus(browser: &Browser, database: &mut Database) {
    browser.press("#tables tr[title='public.t0']", "\n");
    publish(database, TABLES, &[90, 70, 30]);
    browser.wait_for_texts(FIRST_NAMES, &["public.t0", "public.t1", "public.t2"]);
    assert_eq!(browser.evaluate(FOCUSED), "public.t0");

    // One table fewer has the graph drawn anew.
    browser.press("#graph .node[title^='public.t0:']", "\n");
    publish(database, TABLES - 1, &[]);
    browser.wait_for_texts("#states button", &["179 fresh"]);
    assert_eq!(browser.evaluate(FOCUSED), "public.t0: fresh");
}

fn works_on_a_phone(browser: &Browser, database: &mut Database) {
    const IS_IN_VIEW: &str = "(({top, bottom}) => top >= 0 && bottom <= innerHeight)(
        document.querySelector('#detail-name').getBoundingClientRect())";
    browser.shrink_to_phone();
    browser.wait_for_value(IS_IN_VIEW, false);
    browser.click("#tables tr[title='public.t3'] td.state");
    browser.wait_for_texts("#detail-name", &["public.t3"]);
    browser.wait_for_value(IS_IN_VIEW, true);
    assert_graph_is_lower_than(browser, 900);
    assert_page_fits(browser);

    // Nor do tables that share no source make one column, which would be 7,900 pixels tall.
    let apart = "SELECT string_agg(format('pgtrickle_stream_table_info{stream_table=\"t%s\"} 1
                 pgtrickle_dependency_info{stream_table=\"t%1$s\",source=\"s%1$s\"} 1', n), E'\\n')";
    database.replace_metrics(&format!("({apart} FROM generate_series(1, {TABLES}) n)"));
    browser.wait_for_texts("#states button", &["180 unfilled"]);
    assert_graph_is_lower_than(browser, 3000);

    let word = "x".repeat(200);
    browser.type_over("#query", &format!("g {word}\n"));
    browser.wait_for_mention("#query-note.error", &word);
    database.replace_metrics(&format!("'{word}'"));
    browser.wait_for_mention("#problem", &word);
    assert_page_fits(browser);
}
