//! The case file format, shared by tests and workloads.
//!
//! A case is plain SQL: the set-up, then `-- stream: NAME` before each query, then `-- step`
//! before each change. `-- step: any` allows a recompute after that step. `-- option:` takes
//! `exact` (compare numbers as text), `no-churn`, `may-recompute`, `deferred-only`, and `from-16` or
//! its kin for the oldest PostgreSQL that can run the case.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::Stream;

const OPTIONS: [&str; 7] = ["exact", "no-churn", "may-recompute", "deferred-only", "from-16", "from-17", "from-18"];

#[derive(Clone, Debug, Default)]
pub struct Step {
    pub script: String,
    pub may_recompute: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Case {
    /// The folder and the file's stem, as in `joins/inner`.
    pub name: String,
    pub setup: String,
    /// Each stream table's name and query, in order of creation.
    pub queries: Vec<(String, String)>,
    pub steps: Vec<Step>,
    pub options: Vec<String>,
}

impl Case {
    pub fn parse(name: &str, text: &str) -> Self {
        let mut case = Self { name: name.into(), ..Self::default() };
        for line in text.lines() {
            if let Some(name) = line.strip_prefix("-- stream:") {
                case.queries.push((name.trim().into(), String::new()));
            } else if let Some(options) = line.strip_prefix("-- option:") {
                case.options.extend(options.split_whitespace().map(Into::into));
            } else if let marker @ ("-- step" | "-- step: any") = line.trim_end() {
                case.steps.push(Step { script: String::new(), may_recompute: marker.ends_with("any") });
            } else {
                let section = match (case.steps.last_mut(), case.queries.last_mut()) {
                    (Some(step), _) => &mut step.script,
                    (None, Some((_, query))) => query,
                    (None, None) => &mut case.setup,
                };
                section.extend([line, "\n"]);
            }
        }
        for (_, query) in &mut case.queries {
            *query = query.trim().trim_end_matches(';').into();
        }
        assert!(!case.queries.is_empty(), "{name} has no stream");
        for option in &case.options {
            assert!(OPTIONS.contains(&option.as_str()), "{name}: unknown option {option}");
        }
        case
    }

    /// The case in the file `path`, or all those below the folder, sorted by name.
    pub fn load(path: &Path) -> Vec<Self> {
        if path.is_dir() {
            let entries = path.read_dir().expect("the folder is readable");
            let mut paths: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
            paths.retain(|path| path.is_dir() || path.extension().is_some_and(|e| e == "sql"));
            paths.sort();
            return paths.iter().flat_map(|path| Self::load(path)).collect();
        }
        let text =
            std::fs::read_to_string(path).unwrap_or_else(|error| panic!("could not read {}: {error}", path.display()));
        let folder = path.parent().and_then(Path::file_name).unwrap_or_default();
        let stem = path.file_stem().unwrap_or_default();
        let name = format!("{}/{}", folder.display(), stem.display());
        vec![Self::parse(&name, &text)]
    }

    pub fn has(&self, option: &str) -> bool {
        self.options.iter().any(|given| given == option)
    }

    pub fn runs_on(&self, major: i64) -> bool {
        !(major + 1..=18).any(|later| self.has(&format!("from-{later}")))
    }

    pub fn streams(&self) -> impl Iterator<Item = Stream<'_>> {
        self.queries.iter().map(|(name, query)| Stream::new(name, query))
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if !self.options.is_empty() {
            writeln!(f, "-- option: {}", self.options.join(" "))?;
        }
        writeln!(f, "{}", self.setup.trim_end())?;
        for (name, query) in &self.queries {
            writeln!(f, "\n-- stream: {name}\n{query};")?;
        }
        for step in &self.steps {
            let any = if step.may_recompute { ": any" } else { "" };
            writeln!(f, "\n-- step{any}\n{}", step.script.trim_end())?;
        }
        Ok(())
    }
}
