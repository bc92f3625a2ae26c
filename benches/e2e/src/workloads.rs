//! The workloads against REFRESH MATERIALIZED VIEW, against a plain path, and at several sizes.

use harness::Mode;
use harness::case::Case;

use crate::twins::{Race, Twin, load};
use crate::{Options, Report};

pub fn against_full(options: &Options, names: &[String], report: &Report) {
    let columns =
        ["write_plain", "write/plain", "refresh", "versus", "full", "full/refresh", "full/upkeep", "versus/refresh"];
    report.table(&format!("Workloads at {} rows, {}", options.rows, options.mode), &columns);
    for workload in load("workloads", names) {
        report.row(&workload.name, || {
            let mut twins = vec![Twin::materialized_view(), Twin::stream_table(options.mode, &[])];
            if !options.versus.is_empty() {
                twins.push(Twin::stream_table(options.mode, &options.versus));
            }
            Race::new(options, &workload).run(&mut twins);
            let (write_plain, full) = (twins[0].write.median(), twins[0].refresh.median());
            let (write, refresh) = (twins[1].write.median(), twins[1].refresh.median());
            let upkeep = refresh + (write - write_plain).max(0.001);
            let refresh = if options.mode == Mode::Immediate { f64::NAN } else { refresh };
            let versus = twins.get(2).map_or(f64::NAN, |twin| twin.refresh.median());
            [write_plain, write / write_plain, refresh, versus, full, full / refresh, full / upkeep, versus / refresh]
        });
    }
}

pub const VERSUS_COLUMNS: [&str; 3] = ["refresh", "versus", "versus/refresh"];

/// Times a stream table beside a twin that has `settings`, for `VERSUS_COLUMNS`.
pub fn versus(race: &Race, settings: &[String]) -> [f64; 3] {
    let mut twins = [&[], settings].map(|settings| Twin::stream_table(Mode::Differential, settings));
    race.run(&mut twins);
    let [refresh, versus] = twins.map(|twin| twin.refresh.median());
    [refresh, versus, versus / refresh]
}

pub fn reordering(options: &Options, names: &[String], report: &Report) {
    let settings = options.versus_or("pg_trickle.cost_based_planning=off");
    report.table(&format!("Reordering rules, versus {}", settings.join(" ")), &VERSUS_COLUMNS);
    for workload in load("workloads/reordering", names) {
        report.row(&workload.name, || versus(&Race::new(options, &workload), &settings));
    }
}

pub fn growth(options: &Options, names: &[String], report: &Report) {
    let default = ["window_append".to_string()];
    for workload in load("workloads", if names.is_empty() { &default } else { names }) {
        let title = format!("Growth of {}; ratios are to the size before", workload.name);
        report.table(&title, &["refresh", "WAL kB", "time ratio", "WAL ratio"]);
        let mut before = [f64::NAN; 4];
        for rows in [options.rows / 10, options.rows, options.rows * 10] {
            let figures = report.row(&format!("{rows} rows"), || {
                let (time, wal) = time_and_wal(options, &workload, rows);
                [time, wal, time / before[0], wal / before[1]]
            });
            before = figures.unwrap_or([f64::NAN; 4]);
        }
    }
}

fn time_and_wal(options: &Options, workload: &Case, rows: u64) -> (f64, f64) {
    let mut twins = [Twin::stream_table(Mode::Differential, &[])];
    Race { rows, ..Race::new(options, workload) }.run(&mut twins);
    (twins[0].refresh.median(), twins[0].wal_bytes.median() / 1024.0)
}
