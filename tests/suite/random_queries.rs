//! Random queries under random changes. A wrong result, an error, a refusal or a needless
//! recompute is shrunk and written out as a case file, and the run goes on.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use harness::case::Case;
use harness::random::{Recipe, shrink};
use harness::runner::{FORCED_FAN_OUT, Failure, Fault, Runner, Variant};
use harness::{Mode, env_or};

/// Shared by the threads of one run.
struct Search {
    label: &'static str,
    variant: Variant,
    count: u64,
    first_seed: u64,
    next: AtomicU64,
    passed: AtomicU64,
    failed: AtomicU64,
    /// Queries that PostgreSQL itself cannot plan, such as some FULL JOINs. Others replace them.
    invalid: AtomicU64,
}

impl Search {
    fn work(&self) {
        let windows = env_or("PGT_WINDOWS", "on".to_string()) != "off";
        let mut runner = Runner::new(self.variant.clone());
        loop {
            let number = self.next.fetch_add(1, Relaxed);
            if number >= self.count + self.invalid.load(Relaxed) {
                return;
            }
            let mut recipe = Recipe::new(self.first_seed + number, windows, self.variant.mode != Mode::Immediate);
            let case = recipe.case();
            match runner.run(&case, 0, 0) {
                Ok(()) => drop(self.passed.fetch_add(1, Relaxed)),
                Err(failure) if failure.fault == Fault::Invalid => {
                    let invalid = self.invalid.fetch_add(1, Relaxed);
                    println!("{} {failure}", case.name);
                    assert!(invalid <= 2 + self.count / 100, "too many invalid queries");
                }
                Err(failure) => self.report(&mut runner, recipe, failure),
            }
        }
    }

    fn report(&self, runner: &mut Runner, mut recipe: Recipe, mut failure: Failure) {
        let mut case = recipe.case();
        // Each try at a crash or a timeout would cost a recovery or a minute.
        let slow = matches!(failure.code.as_ref().map(|code| &code[..2]), Some("08" | "57"));
        if self.failed.fetch_add(1, Relaxed) < env_or("PGT_SHRINK", 5) && !slow {
            case = shrink(recipe, |smaller| match runner.run(smaller, 0, 0) {
                Err(again) if (again.fault, &again.code) == (failure.fault, &failure.code) => {
                    failure = again;
                    true
                }
                _ => false,
            });
        }
        println!("{} {failure}", self.save(&case, &failure).display());
    }

    fn folder(&self) -> PathBuf {
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(self.label)
    }

    fn save(&self, case: &Case, failure: &Failure) -> PathBuf {
        let path = self.folder().join(case.name.replace('/', "_") + ".sql");
        let header = format!("{}\n{failure}", self.variant).replace('\n', "\n--  ");
        fs::write(&path, format!("-- {header}\n{case}")).expect("the case is written");
        path
    }
}

/// Each `series` draws queries of its own.
fn search(label: &'static str, series: u64, variant: Variant, count: u64, jobs: usize) {
    let search = Search {
        label,
        variant,
        count: env_or("PGT_COUNT", count),
        first_seed: env_or("PGT_SEED", 1) * 10_000_000 + series * 1_000_000,
        next: 0.into(),
        passed: 0.into(),
        failed: 0.into(),
        invalid: 0.into(),
    };
    let _ = fs::remove_dir_all(search.folder());
    fs::create_dir_all(search.folder()).expect("the folder for failures is made");
    std::thread::scope(|scope| {
        for _ in 0..env_or("PGT_JOBS", jobs) {
            scope.spawn(|| search.work());
        }
    });
    let (passed, failed) = (search.passed.load(Relaxed), search.failed.load(Relaxed));
    println!("{passed} random queries pass with {}", search.variant);
    assert!(failed == 0, "{failed} random queries fail: see {}", search.folder().display());
}

#[test]
fn quick() {
    search("quick", 0, Variant::from_env(), 150, 1);
}

#[test]
fn on_the_plain_paths() {
    let settings = [
        "pg_trickle.vectorized_aggregates=off",
        "pg_trickle.incremental_windows=off",
        "pg_trickle.cost_based_planning=off",
    ];
    search("plain", 1, Variant::new(Mode::Differential, &settings), 40, 1);
}

#[test]
fn with_fan_out() {
    search("fan_out", 2, Variant::new(Mode::Differential, &FORCED_FAN_OUT), 40, 1);
}

#[test]
fn immediate_mode() {
    search("immediate", 3, Variant::new(Mode::Immediate, &[]), 40, 1);
}

#[test]
#[ignore = "takes many minutes"]
fn random_queries_long() {
    search("long", 4, Variant::from_env(), 5_000, 2);
}
