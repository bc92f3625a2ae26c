//! Shrinks a failing random case: first the query, then the changes.

use std::collections::HashSet;

use super::Recipe;
use crate::case::Case;

const QUERY_ATTEMPTS: usize = 120;

/// A smaller case for which `fails` still holds.
pub fn shrink(mut recipe: Recipe, mut fails: impl FnMut(&Case) -> bool) -> Case {
    let mut best = recipe.case();
    let mut tried = HashSet::new();
    'smaller: loop {
        let size = best.to_string().len();
        for tape in recipe.tape.simplifications() {
            let mut candidate = Recipe { tape, ..recipe };
            let case = candidate.case();
            let text = case.to_string();
            if text.len() < size && tried.len() < QUERY_ATTEMPTS && tried.insert(text) && fails(&case) {
                (recipe, best) = (candidate, case);
                continue 'smaller;
            }
        }
        break;
    }
    let mut keep_if_failing = |best: &mut Case, edit: &dyn Fn(&mut Case)| {
        let mut case = best.clone();
        edit(&mut case);
        if fails(&case) {
            *best = case;
        }
    };
    for step in (0..best.steps.len()).rev() {
        keep_if_failing(&mut best, &|case| drop(case.steps.remove(step)));
    }
    for step in 0..best.steps.len() {
        for line in (0..best.steps[step].script.lines().count()).rev() {
            keep_if_failing(&mut best, &|case| {
                let mut lines: Vec<_> = case.steps[step].script.lines().collect();
                lines.remove(line);
                case.steps[step].script = lines.join("\n");
            });
        }
    }
    best
}
