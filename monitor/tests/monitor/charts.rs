//! Over six hours, the charts still show what lasted for one scrape.

use pgtrickle_monitor::store;

use crate::support::{Browser, Database, Monitor, Prometheus};

const INTERVAL: i64 = 15;
const SCRAPES: i64 = 400;

/// How many pixels of the chart of refresh times have the colour of its first line.
const PAINTED: &str = "(canvas => {
    const {data} = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height);
    return data.filter((_, at) => at % 4 == 0 && data.slice(at, at + 4).join() == '47,116,208,255').length;
})(document.querySelector('#latency canvas'))";

/// The last 100 minutes. `early` was late once long ago, and had one refresh. `recent` was late just now.
fn past() -> String {
    let end = store::now() / 1000 - 1;
    let mut text = String::new();
    let mut add = |series: &str, value: &dyn Fn(i64) -> f64| {
        for age in (0..SCRAPES).rev() {
            text += &format!("pgtrickle_{series} {} {}\n", value(age), end - age * INTERVAL);
        }
    };
    add("up", &|_| 1.0);
    // A step is 72 seconds, so most of five scrapes in a row are not the last of theirs.
    for (name, incident) in (0..5).map(|n| (format!("early{n}"), 200 + n)).chain([("recent".into(), 0)]) {
        let label = format!("stream_table=\"{name}\"");
        add(&format!("stream_table_info{{{label},status=\"ACTIVE\"}}"), &|_| 1.0);
        add(&format!("staleness_seconds{{{label}}}"), &|age| if age == incident { 15.0 } else { 0.05 });
        let refreshes = |age| if age > incident { 1.0 } else { 2.0 };
        add(&format!("refresh_duration_seconds_count{{{label}}}"), &refreshes);
        add(&format!("refresh_duration_seconds_sum{{{label}}}"), &refreshes);
    }
    text
}

#[test]
fn incidents_show_over_six_hours() {
    let database = Database::create("charts");
    let mut prometheus = Prometheus::new();
    let monitor = Monitor::start(&["--prometheus", &prometheus.api.url(), &database.conninfo()]);
    let browser = Browser::open(&monitor);
    prometheus.backfill(&past());
    prometheus.start(&[]);
    browser.click("#range [value='21600']");
    browser.wait_for_mention("#tables", "recent");
    for name in ["recent", "early0", "early1", "early2", "early3", "early4"] {
        browser.click(&format!("#tables tr[title={name}]"));
        browser.wait_for_texts("#detail-name, #staleness-peak", &[name, "peak 15 s"]);
        // A dot is five pixels across, and a line between neighbouring points about one.
        let painted = browser.evaluate(PAINTED);
        assert!(painted.as_u64().unwrap() >= 8, "{name}: {painted}");
    }
}
