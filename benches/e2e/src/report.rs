//! Prints tables of figures, and remembers whether anything failed.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;

#[derive(Default)]
pub struct Report {
    failed: Cell<bool>,
}

impl Report {
    pub fn table(&self, title: &str, columns: &[&str]) {
        let heads: String = columns.iter().map(|column| format!("{column:>15}")).collect();
        println!("\n{title}\n{:28}{heads}", "");
    }

    /// Measures one row and prints it. NaN stands for a figure that does not apply.
    pub fn row<const N: usize>(&self, label: &str, measure: impl FnOnce() -> [f64; N]) -> Option<[f64; N]> {
        let figures = self.attempt(label, measure)?;
        let cell = |x: f64| {
            if x.is_nan() { format!("{:>15}", "-") } else { format!("{x:15.2}") }
        };
        println!("{label:28}{}", figures.map(cell).concat());
        Some(figures)
    }

    /// The harness panics on an error or a wrong result. That fails the run, but does not end it.
    pub fn attempt<T>(&self, label: &str, work: impl FnOnce() -> T) -> Option<T> {
        let outcome = catch_unwind(AssertUnwindSafe(work)).ok();
        if outcome.is_none() {
            println!("{label} failed");
            self.failed.set(true);
        }
        outcome
    }

    pub fn exit_code(&self) -> ExitCode {
        if self.failed.get() { ExitCode::FAILURE } else { ExitCode::SUCCESS }
    }
}
