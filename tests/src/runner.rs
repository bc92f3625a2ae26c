//! Runs cases: after every step, each stream table must equal its query.

use std::collections::HashMap;
use std::fmt;

use crate::case::Case;
use crate::churn::Churn;
use crate::{Database, Mode, Session, SqlError, Stream, env_or};

/// The settings that make a refresh fan out however small its deltas.
pub const FORCED_FAN_OUT: [&str; 2] = ["pg_trickle.parallel_delta_fan_out=on", "parallel_setup_cost=0"];

const DROP_SCHEMAS: &str = "
DO $$ DECLARE name text; BEGIN
  FOR name IN SELECT nspname FROM pg_namespace WHERE nspname !~ '^(pg|information_schema)' LOOP
    EXECUTE format('DROP SCHEMA %I CASCADE', name);
  END LOOP;
END $$;
CREATE SCHEMA public";

/// The mode and settings under which cases run.
#[derive(Clone, Debug)]
pub struct Variant {
    pub mode: Mode,
    pub settings: Vec<String>,
}

impl Variant {
    pub fn new(mode: Mode, settings: &[&str]) -> Self {
        let settings = settings.iter().map(ToString::to_string).collect();
        Self { mode, settings }
    }

    /// `PGT_MODE` and the comma-separated `PGT_SETTINGS`; DIFFERENTIAL and none by default.
    pub fn from_env() -> Self {
        let settings = env_or("PGT_SETTINGS", String::new());
        let settings: Vec<_> = settings.split_terminator(',').collect();
        Self::new(env_or("PGT_MODE", Mode::Differential), &settings)
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "PGT_MODE={} PGT_SETTINGS={}", self.mode, self.settings.join(","))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The set-up or a query fails on plain PostgreSQL.
    Invalid,
    Refused,
    Columns,
    Error,
    Wrong,
    Recomputed,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub fault: Fault,
    /// The SQLSTATE, if the server raised an error.
    pub code: Option<String>,
    pub detail: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}: {}", self.fault, self.detail)
    }
}

/// Runs cases one after another in a scratch database, which it empties between them.
pub struct Runner {
    variant: Variant,
    database: Database,
}

impl Runner {
    pub fn new(variant: Variant) -> Self {
        let database = Database::create();
        Self { variant, database }
    }

    /// Runs the case's steps, then `rounds` rounds of random changes.
    pub fn run(&mut self, case: &Case, rounds: u32, seed: u64) -> Result<(), Failure> {
        let mut run = Run {
            db: self.database.another(),
            mode: self.variant.mode,
            reads_fresh: self.variant.mode == Mode::Differential && self.variant.settings.is_empty(),
            case,
            when: "at creation".into(),
            recomputed: None,
            seen: HashMap::new(),
        };
        run.db.configure(&self.variant.settings);
        let outcome = run.all(if case.has("no-churn") { 0 } else { rounds }, seed);
        drop(run);
        let emptied = self.database.try_run(DROP_SCHEMAS);
        if emptied.is_err() {
            self.database = Database::create();
        }
        outcome.and(emptied.map(drop).map_err(|error| Failure {
            fault: Fault::Error,
            detail: format!("dropping the schemas: {error}"),
            code: Some(error.code),
        }))
    }
}

struct Run<'a> {
    db: Session,
    mode: Mode,
    /// Before each refresh, the tables are also compared under `pg_trickle.fresh_reads`.
    reads_fresh: bool,
    case: &'a Case,
    when: String,
    /// The first needless recompute. It is reported last, since a wrong result matters more.
    recomputed: Option<Failure>,
    /// The last refresh of each stream table that has been looked at.
    seen: HashMap<String, i64>,
}

impl Run<'_> {
    fn all(&mut self, rounds: u32, seed: u64) -> Result<(), Failure> {
        let case = self.case;
        self.blame(Fault::Invalid, "set-up", self.db.try_run(&case.setup))?;
        let seed = case.name.bytes().fold(seed, |hash, byte| hash.wrapping_mul(31) ^ u64::from(byte));
        let churn = (rounds > 0).then(|| Churn::new(&self.db, seed)).transpose();
        let mut churn = self.blame(Fault::Invalid, "churn", churn)?;
        case.streams().try_for_each(|stream| self.create(stream))?;
        case.streams().try_for_each(|stream| self.check_history(stream, true))?;
        for (index, step) in case.steps.iter().enumerate() {
            self.when = format!("after step {}", index + 1);
            self.blame(Fault::Error, "write", self.db.try_run(&step.script))?;
            self.refresh_all(step.may_recompute)?;
            if let Some(churn) = &mut churn {
                self.blame(Fault::Invalid, "churn", churn.remember_values(&self.db))?;
            }
        }
        if let Some(churn) = &mut churn {
            for round in 1..=rounds {
                self.when = format!("after random round {round}");
                self.when += &self.blame(Fault::Error, "write", churn.mutate(&self.db, case))?;
                self.refresh_all(false)?;
            }
        }
        self.recomputed.take().map_or(Ok(()), Err)
    }

    fn create(&self, stream: Stream) -> Result<(), Failure> {
        let Stream { name, query } = stream;
        self.blame(Fault::Invalid, name, self.db.try_run(query))?;
        self.blame(Fault::Refused, name, self.db.try_run(&stream.create_sql(self.mode)))?;
        let columns = |query: &str| self.blame(Fault::Error, name, self.db.try_describe(query));
        let (stored, wanted) = (columns(&format!("TABLE {name}"))?, columns(query)?);
        if stored != wanted {
            let detail = format!("has {stored:?}, the query has {wanted:?}");
            return Err(self.failure(Fault::Columns, name, detail));
        }
        self.compare(stream)
    }

    fn refresh_all(&mut self, may_recompute: bool) -> Result<(), Failure> {
        let may_recompute = may_recompute || self.mode == Mode::Full || self.case.has("may-recompute");
        if self.reads_fresh {
            self.compare_fresh(may_recompute)?;
        }
        for stream in self.case.streams() {
            if self.mode != Mode::Immediate {
                self.blame(Fault::Error, stream.name, self.db.try_run(&stream.refresh_sql()))?;
            }
            self.compare(stream)?;
        }
        self.case.streams().try_for_each(|stream| self.check_history(stream, may_recompute))
    }

    fn compare_fresh(&mut self, may_recompute: bool) -> Result<(), Failure> {
        let begin = "BEGIN; SET LOCAL pg_trickle.fresh_reads = on";
        self.blame(Fault::Error, "fresh read", self.db.try_run(begin))?;
        for stream in self.case.streams() {
            self.compare(stream)
                .map_err(|failure| Failure { detail: format!("read fresh, {}", failure.detail), ..failure })?;
            let method = self.db.fresh_method(stream);
            if !may_recompute
                && method != "pending changes"
                && !method.contains("too many")
                && !method.contains("that it reads")
            {
                self.recomputed = self.recomputed.take().or(Some(self.failure(Fault::Recomputed, stream.name, method)));
            }
        }
        self.blame(Fault::Error, "fresh read", self.db.try_run("COMMIT")).map(drop)
    }

    fn check_history(&mut self, stream: Stream, may_recompute: bool) -> Result<(), Failure> {
        let reasons = self.db.try_recomputes_since(stream, self.seen.entry(stream.name.into()).or_default());
        // AUTO may choose to, by what it has timed, and a busy machine can make any refresh very slow.
        let is_by_choice = |why: &String| self.mode == Mode::Auto && why.starts_with("recomputing costs less");
        let needless = self.blame(Fault::Error, stream.name, reasons)?.into_iter().find(|why| !is_by_choice(why));
        let failure = needless.filter(|_| !may_recompute).map(|why| self.failure(Fault::Recomputed, stream.name, why));
        self.recomputed = self.recomputed.take().or(failure);
        Ok(())
    }

    fn compare(&self, Stream { name, query }: Stream) -> Result<(), Failure> {
        let difference = if self.case.has("exact") {
            self.db.try_exact_difference(name, query)
        } else {
            self.db.try_difference(name, query)
        };
        match self.blame(Fault::Error, name, difference)? {
            Some(difference) => Err(self.failure(Fault::Wrong, name, difference)),
            None => Ok(()),
        }
    }

    fn failure(&self, fault: Fault, subject: &str, what: impl fmt::Display) -> Failure {
        let detail = format!("{subject}: {:.700}\n  {}", what.to_string(), self.when);
        Failure { fault, code: None, detail }
    }

    fn blame<T>(&self, fault: Fault, subject: &str, result: Result<T, SqlError>) -> Result<T, Failure> {
        result.map_err(|error| Failure { code: Some(error.code.clone()), ..self.failure(fault, subject, error) })
    }
}
