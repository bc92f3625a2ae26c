//! Runs every file under `cases/` in each mode, and with each user setting flipped.

use std::path::Path;

use harness::case::Case;
use harness::runner::{FORCED_FAN_OUT, Fault, Runner, Variant};
use harness::{Mode, Server, env_or};

/// `PGT_CASES` is a comma-separated list of parts of case names, or of absolute paths.
fn chosen_cases() -> Vec<Case> {
    let all = Case::load(&Path::new(env!("CARGO_MANIFEST_DIR")).join("cases"));
    let mut chosen = Vec::new();
    for pattern in env_or("PGT_CASES", String::new()).split(',') {
        let before = chosen.len();
        if Path::new(pattern).is_absolute() {
            chosen.extend(Case::load(Path::new(pattern)));
        } else {
            chosen.extend(all.iter().filter(|case| case.name.contains(pattern)).cloned());
        }
        assert!(chosen.len() > before, "no case matches {pattern:?}");
    }
    chosen
}

fn run(variant: Variant, rounds: u32) {
    let (rounds, seed) = (env_or("PGT_ROUNDS", rounds), env_or("PGT_SEED", 1));
    let mut cases = chosen_cases();
    cases.retain(|case| variant.mode != Mode::Immediate || !case.has("deferred-only"));
    let major = Server::shared().connect("postgres").major_version();
    cases.retain(|case| case.runs_on(major));
    let mut runner = Runner::new(variant.clone());
    let mut failed = 0;
    for case in &cases {
        let Err(failure) = runner.run(case, rounds, seed) else { continue };
        // conda-forge builds PostgreSQL 16 without ICU.
        let lacks_icu = failure.fault == Fault::Invalid && failure.detail.contains("ICU is not supported");
        println!("{}{} {failure}", if lacks_icu { "skipped: " } else { "" }, case.name);
        failed += usize::from(!lacks_icu);
    }
    let total = cases.len();
    assert!(failed == 0, "{failed} of {total} cases fail with {variant} PGT_SEED={seed} PGT_ROUNDS={rounds}");
}

fn run_with(settings: &[&str]) {
    run(Variant::new(Mode::Differential, settings), 3);
}

/// The one that `PGT_MODE` and `PGT_SETTINGS` steer.
#[test]
fn defaults() {
    run(Variant::from_env(), 10);
}

#[test]
fn without_vectorized_aggregates() {
    run_with(&["pg_trickle.vectorized_aggregates=off"]);
}

#[test]
fn without_incremental_windows() {
    run_with(&["pg_trickle.incremental_windows=off"]);
}

#[test]
fn without_cost_based_planning() {
    run_with(&["pg_trickle.cost_based_planning=off"]);
}

#[test]
fn with_fan_out() {
    run_with(&FORCED_FAN_OUT);
}

#[test]
fn immediate_mode() {
    run(Variant::new(Mode::Immediate, &[]), 3);
}

#[test]
fn auto_mode() {
    run(Variant::new(Mode::Auto, &[]), 3);
}

#[test]
fn full_mode() {
    run(Variant::new(Mode::Full, &[]), 1);
}
