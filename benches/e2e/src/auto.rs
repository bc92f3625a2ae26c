//! Whether AUTO picks the cheaper of DIFFERENTIAL and FULL, however much has changed.

use harness::Mode;

use crate::twins::{Race, Twin, load};
use crate::{Options, Report};

/// One row in so many changes each round.
const STRIDES: [u32; 7] = [10_000, 1_000, 100, 10, 4, 2, 1];

pub fn run(options: &Options, names: &[String], report: &Report) {
    for template in load("workloads/auto", names) {
        let title = format!("AUTO on {}, by share of rows changed", template.name);
        report.table(&title, &["auto", "differential", "full", "auto/best"]);
        for stride in STRIDES {
            let mut workload = template.clone();
            workload.steps[0].script = template.steps[0].script.replace("{stride}", &stride.to_string());
            report.row(&format!("{}%", 100.0 / f64::from(stride)), || {
                let modes = [Mode::Auto, Mode::Differential, Mode::Full];
                let mut twins = modes.map(|mode| Twin::stream_table(mode, &[]));
                Race::new(options, &workload).run(&mut twins);
                let [auto, differential, full] = twins.map(|twin| twin.refresh.median());
                [auto, differential, full, auto / differential.min(full)]
            });
        }
    }
}
