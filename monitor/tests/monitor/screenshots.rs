//! Retakes the manual's screenshots, of 3 and of 200 stream tables under load.

use std::time::{Duration, Instant};
use std::{env, fs, thread};

use crate::support::{Browser, Database, Monitor};

/// Fills the charts, unless `SCREENSHOT_SECONDS` asks for less.
const LOAD_SECONDS: u64 = 310;

fn take(name: &str, stream_tables: usize, setup: &str, selected: &str) {
    let mut database = Database::named(name.into());
    database.execute(include_str!("screenshots/shop.sql"));
    database.execute(setup);
    // As the owner, the monitor sees why a refresh fails.
    database.execute(&format!("GRANT {} TO {}", env::var("PGUSER").unwrap(), database.name));
    let monitor = Monitor::start(&[&database.conninfo()]);
    let seconds = env::var("SCREENSHOT_SECONDS").map_or(LOAD_SECONDS, |text| text.parse().unwrap());
    let end = Instant::now() + Duration::from_secs(seconds);

    thread::scope(|scope| {
        let camera = scope.spawn(|| {
            thread::sleep(end.saturating_duration_since(Instant::now()));
            let browser = Browser::open(&monitor);
            browser.wait_for_mention("#tables", selected);
            assert_eq!(browser.texts("#tables tbody tr").len(), stream_tables);
            browser.click(&format!("#graph .node[title^='{selected}:']"));
            browser.wait_for_texts("#detail-name", &[selected]);
            browser.type_over("#query", "\n");
            browser.wait_for_mention("#query-note", "series");
            browser.click("h1");
            browser.evaluate("scrollTo(0, 0)");
            let path = format!("../docs/monitor-{stream_tables}.png");
            fs::write(path, browser.screenshot()).unwrap();
        });
        while !camera.is_finished() {
            database.execute("CALL trade()");
            thread::sleep(Duration::from_millis(100));
        }
    });
}

#[test]
#[ignore = "takes minutes, and rewrites a file in docs/"]
fn three_stream_tables() {
    take("shop", 3, "", "public.region_sales");
}

#[test]
#[ignore = "takes minutes, and rewrites a file in docs/"]
fn two_hundred_stream_tables() {
    take("reports", 200, include_str!("screenshots/reports.sql"), "public.order_shares");
}
