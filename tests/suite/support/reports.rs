//! Reads `metrics()` and `health_check()`.

use std::collections::BTreeMap;

use harness::Session;

/// Each sample, by its name and labels as they are written.
pub struct Metrics(pub BTreeMap<String, f64>);

impl Metrics {
    /// Asserts that every sample is in a family with a HELP and a TYPE, and that none is repeated.
    #[track_caller]
    pub fn read(db: &Session) -> Self {
        let text = db.value("SELECT pgtrickle.metrics()");
        let mut samples = BTreeMap::new();
        for line in text.lines().filter(|line| !line.starts_with('#')) {
            let (series, value) = line.rsplit_once(' ').expect("a series and a value");
            let name = series.split('{').next().expect("a name");
            let family = ["_bucket", "_sum", "_count"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name);
            assert!(["HELP", "TYPE"].iter().all(|word| text.contains(&format!("# {word} {family} "))), "{line}");
            assert!(samples.insert(series.to_owned(), value.parse().expect("a number")).is_none(), "{line}");
        }
        Self(samples)
    }

    #[track_caller]
    pub fn value(&self, series: &str) -> f64 {
        *self.0.get(series).unwrap_or_else(|| panic!("no {series} in {:#?}", self.0))
    }

    /// The sample of `pgtrickle_<name>` for a stream table in `public`, with any further labels.
    pub fn of(&self, table: &str, name: &str, labels: &str) -> Option<f64> {
        self.0.get(&format!("pgtrickle_{name}{{stream_table=\"public.{table}\"{labels}}}")).copied()
    }
}

/// A check's severity and detail.
#[track_caller]
pub fn health(db: &Session, check: &str) -> String {
    db.value(&format!("SELECT severity || ' ' || detail FROM pgtrickle.health_check() WHERE check_name = '{check}'"))
}
