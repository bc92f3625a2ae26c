//! How an index can find the rows that satisfy some predicates.
//!
//! The server follows a comparison of a plain column by itself. Anything else has to be spelled out
//! for it: a disjunction as one lookup for each case, and a range or a containment that is implied.

use super::expr::{Access, Comparing, Expr};
use super::types::{Column, Columns};

/// A condition is split into at most this many cases.
pub const MAX_CASES: usize = 8;

/// The columns by which one lookup can go.
pub type Paths = Vec<(Column, Access)>;

/// Whether the predicate reads both some of `columns` and something else.
pub fn links(predicate: &Expr, columns: &Columns) -> bool {
    predicate.reads_any(columns) && !predicate.columns.is_subset(columns)
}

/// The ways to the rows that have `columns`, from the other values that the predicates read.
pub fn paths<'a>(on: impl IntoIterator<Item = &'a Expr>, columns: &Columns) -> Paths {
    let of_one = |predicate: &Expr| {
        let compared = predicate.compares(&(&predicate.columns - columns), columns).and_then(|(comparison, side)| {
            let access = match comparison.relation {
                Comparing::Equal => Access::Equal,
                Comparing::Ordering { .. } => Access::Range,
                Comparing::Unequal => return None,
            };
            Some((comparison.operands[side].as_column()?.clone(), access))
        });
        let read = &predicate.columns & columns;
        let others = predicate.paths.iter().filter(|path| read.len() == 1 && read.contains(&path.column));
        let found = Vec::from_iter(compared.into_iter().chain(others.map(|path| (path.column.clone(), path.access))));
        if found.is_empty() { read.into_iter().map(|column| (column, Access::Computed)).collect() } else { found }
    };
    on.into_iter().filter(|predicate| links(predicate, columns)).flat_map(of_one).collect()
}

pub fn has_equality(paths: &Paths) -> bool {
    paths.iter().any(|(_, access)| *access == Access::Equal)
}

pub fn has_index_path(paths: &Paths) -> bool {
    paths.iter().any(|(_, access)| *access < Access::Computed)
}

/// One of the ways in which a condition can hold.
#[derive(Clone)]
pub struct Case {
    pub on: Vec<Expr>,
    /// The conjuncts of the earlier cases. Without the rows that satisfy those, no two cases overlap.
    pub unless: Vec<Vec<Expr>>,
}

impl Case {
    fn usable<'a>(&'a self, known: &'a Columns) -> impl Iterator<Item = &'a Expr> {
        self.on.iter().filter(|predicate| predicate.columns.is_subset(known))
    }

    fn needs_help(&self, known: &Columns, target: &Columns) -> bool {
        self.on.iter().any(|predicate| !predicate.disjuncts.is_empty() || !predicate.paths.is_empty())
            && !has_equality(&paths(self.usable(known), target))
    }

    fn split(&self, known: &Columns, target: &Columns) -> Option<Vec<Self>> {
        let can_split = |predicate: &Expr| {
            !predicate.disjuncts.is_empty() && predicate.columns.is_subset(known) && links(predicate, target)
        };
        let position = self.on.iter().position(can_split).filter(|_| self.needs_help(known, target))?;
        let disjuncts = &self.on[position].disjuncts;
        let case = |number: usize| Self {
            on: [&self.on[..position], &disjuncts[number], &self.on[position + 1..]].concat(),
            unless: [&self.unless, &disjuncts[..number]].concat(),
        };
        Some((0..disjuncts.len()).map(case).collect())
    }

    fn add_implied(&mut self, known: &Columns, target: &Columns) {
        let paths =
            self.usable(known).filter(|predicate| links(predicate, target)).flat_map(|predicate| &predicate.paths);
        let implied = paths.filter(|path| target.contains(&path.column)).filter_map(|path| path.implied.clone());
        self.on.extend(Vec::from_iter(implied));
    }
}

/// The cases through which rows that have each of `targets` in turn are found, starting from `given`.
pub fn cases(on: Vec<Expr>, given: &Columns, targets: &[&Columns]) -> Vec<Case> {
    let (mut cases, mut known) = (vec![Case { on, unless: Vec::new() }], given.clone());
    for target in targets {
        known.extend(target.iter().cloned());
        let mut next = 0;
        while let Some(case) = cases.get(next) {
            match case.split(&known, target).filter(|parts| cases.len() + parts.len() <= MAX_CASES + 1) {
                Some(parts) => drop(cases.splice(next..=next, parts)),
                None => next += 1,
            }
        }
        cases
            .iter_mut()
            .filter(|case| case.needs_help(&known, target))
            .for_each(|case| case.add_implied(&known, target));
    }
    cases
}
