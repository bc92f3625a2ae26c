//! Runs one workload in several ways side by side, each on its own copy of the tables.
//!
//! A workload is a case file in which `{rows}` and `{round}` are filled in. Its one step is the
//! change of each round.

use std::path::Path;

use harness::case::Case;
use harness::{Database, Mode, Server, Session, Stream};

use crate::Options;
use crate::measure::{Samples, assert_differential, session, timed, verify};

/// The workloads in `folder`, below benches/, whose names contain any of `names`; or all.
pub fn load(folder: &str, names: &[String]) -> Vec<Case> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(folder);
    let prefix = format!("{}/", path.file_name().unwrap_or_default().display());
    let own = Case::load(&path).into_iter().filter_map(|case| {
        let name = case.name.strip_prefix(&prefix)?.to_string();
        let chosen = names.is_empty() || names.iter().any(|part| name.contains(part));
        chosen.then_some(Case { name, ..case })
    });
    let cases: Vec<_> = own.collect();
    assert!(!cases.is_empty(), "no workload in {folder} matches {names:?}");
    cases
}

/// One way to keep the result: a stream table, or with no mode a materialized view.
#[derive(Clone)]
pub struct Twin {
    mode: Option<Mode>,
    settings: Vec<String>,
    pub write: Samples,
    pub refresh: Samples,
    pub wal_bytes: Samples,
}

impl Twin {
    pub fn materialized_view() -> Self {
        Self { mode: None, ..Self::stream_table(Mode::Full, &[]) }
    }

    pub fn stream_table(mode: Mode, settings: &[String]) -> Self {
        Self {
            mode: Some(mode),
            settings: settings.to_vec(),
            write: Samples::default(),
            refresh: Samples::default(),
            wal_bytes: Samples::default(),
        }
    }

    fn refresh(&mut self, db: &Session, result: Stream) {
        let sql = match self.mode {
            None => format!("REFRESH MATERIALIZED VIEW {}", result.name),
            Some(Mode::Immediate) => return self.refresh.push(0.0),
            Some(_) => result.refresh_sql(),
        };
        let start = db.value("SELECT pg_current_wal_insert_lsn()");
        self.refresh.push(timed(db, &sql));
        self.wal_bytes.push(db.number(&format!("SELECT pg_current_wal_insert_lsn() - '{start}'")) as f64);
        if self.mode == Some(Mode::Differential) {
            assert_differential(db, result);
        }
    }
}

pub struct Race<'a> {
    pub options: &'a Options,
    pub workload: &'a Case,
    pub rows: u64,
    pub server: Server,
    /// Called before each refresh, if the server is to be restarted then.
    pub restart: Option<&'a dyn Fn()>,
}

impl<'a> Race<'a> {
    pub fn new(options: &'a Options, workload: &'a Case) -> Self {
        Self { options, workload, rows: options.rows, server: Server::shared(), restart: None }
    }

    /// Fills in each twin's samples.
    pub fn run(&self, twins: &mut [Twin]) {
        let db = Database::on(&self.server);
        let result = self.workload.streams().next().expect("a workload has a stream");
        let sized = |sql: &str| sql.replace("{rows}", &self.rows.to_string());
        let enter = |index: usize, twin: &Twin| {
            let session = session(&db, self.options);
            session.run(&format!("CREATE SCHEMA IF NOT EXISTS twin{index}; SET search_path = twin{index}"));
            session.configure(&twin.settings);
            session
        };
        let enter_all = |twins: &[Twin]| twins.iter().enumerate().map(|(i, twin)| enter(i, twin)).collect();
        let mut sessions: Vec<Session> = enter_all(twins);
        for (twin, session) in twins.iter().zip(&sessions) {
            session.run(&sized(&self.workload.setup));
            session.run("VACUUM ANALYZE");
            session.run(&match twin.mode {
                Some(mode) => result.create_sql(mode),
                None => format!("CREATE MATERIALIZED VIEW {} AS {}", result.name, result.query),
            });
        }
        sessions[0].run("VACUUM ANALYZE");
        sessions[0].run("CHECKPOINT");
        for round in 0..=self.options.rounds {
            let change = sized(&self.workload.steps[0].script).replace("{round}", &round.to_string());
            for index in 0..twins.len() {
                twins[index].write.push(timed(&sessions[index], &change));
                if let Some(restart) = self.restart {
                    restart();
                    sessions = enter_all(twins);
                }
                twins[index].refresh(&sessions[index], result);
            }
        }
        for (_, session) in twins.iter().zip(&sessions).filter(|(twin, _)| twin.mode.is_some()) {
            verify(session, result);
        }
    }
}
