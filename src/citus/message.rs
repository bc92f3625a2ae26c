//! What the coordinator and a part say to each other, as JSON. Values go as text, since their stored form
//! can hold OIDs, which differ between nodes.

use crate::catalog::Mode;
use crate::dvm::state::Counts;
use crate::error::{Error, Result, SqlState};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A query with a gap for the name of each shard that it reads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Template {
    /// Text and numbers of tables, in turn.
    fragments: Vec<String>,
    tables: Vec<String>,
}

impl Template {
    /// No text of a user's can hold this character.
    const MARK: char = '\0';

    pub fn gap(table: usize) -> String {
        format!("{0}{table}{0}", Self::MARK)
    }

    pub fn new(sql: &str, tables: Vec<String>) -> Self {
        Self { fragments: sql.split(Self::MARK).map(String::from).collect(), tables }
    }

    /// `name` gives what to read in the place of a table. `None` if the template is malformed.
    pub fn filled(&self, name: impl Fn(&str) -> String) -> Option<String> {
        let names = Vec::from_iter(self.tables.iter().map(|table| name(table)));
        let fragments = self.fragments.iter().enumerate();
        fragments
            .map(
                |(place, text)| {
                    if place % 2 == 0 { Some(text.clone()) } else { names.get(text.parse::<usize>().ok()?).cloned() }
                },
            )
            .collect()
    }
}

/// What is asked of the parts of one piece.
#[derive(Serialize, Deserialize)]
pub struct Request {
    /// That of the coordinator's library.
    version: String,
    /// The stream table's id on the coordinator, and the number of the piece.
    pub piece: (i64, usize),
    /// The shard that is asked holds the rows. Otherwise a table beside it does, and its changes are sent back.
    pub is_in_shard: bool,
    pub commit: Commit,
    pub task: Task,
}

impl Request {
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    pub fn new(piece: (i64, usize), is_in_shard: bool, commit: Commit, task: Task) -> Self {
        Self { version: Self::VERSION.into(), piece, is_in_shard, commit, task }
    }

    pub fn parse(json: &str) -> Result<Self> {
        serde_json::from_str(json).ok().filter(|request: &Self| request.version == Self::VERSION).ok_or_else(|| {
            let message = format!("a worker with pg_trickle {} cannot read the coordinator's request", Self::VERSION);
            Error::new(SqlState::WRONG_STATE, message).hint("Install the same version on every node.")
        })
    }
}

/// When the workers commit what they are asked to do.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Commit {
    /// With the coordinator's transaction, which may yet roll the definition back.
    Together,
    /// Each by itself, for the scheduler. One that would have to wait for a writer gives up.
    AtOnce,
}

/// What to do with each part.
#[derive(Serialize, Deserialize)]
pub enum Task {
    /// Makes it, unless it is as designed. That holds its sources' writers off until the worker commits.
    Make(Design),
    /// `stamps` has, by shard, that of the rows that the coordinator has.
    Refresh {
        design: Design,
        stamps: BTreeMap<i64, i64>,
    },
    Remove,
}

/// A part that was made from another design is made anew.
#[derive(Clone, Serialize, Deserialize)]
pub struct Design {
    pub query: Template,
    /// The coordinator's OIDs of the tables. Another table can come to have the name of one.
    pub tables: Vec<u32>,
    pub is_single: bool,
    pub owner: String,
    pub mode: Mode,
    pub settings: BTreeMap<String, String>,
}

/// Each with its weight.
pub type Rows = Vec<(Vec<Option<String>>, i64)>;

/// Each shard answers with any number of `Rows`, and one `Report`.
#[derive(Serialize, Deserialize)]
pub enum Answer {
    /// With the shard's id.
    Rows(i64, Rows),
    Report(Report),
}

/// How the refresh of a part went.
#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    pub shard: i64,
    pub hashes: [i64; 2],
    /// Changes whenever its rows may have.
    pub stamp: i64,
    /// The rows that were sent are all that it has, and not the changes since the coordinator's stamp.
    pub is_whole: bool,
    /// The part is not as designed, and nothing was done.
    pub is_missing: bool,
    pub had_work: bool,
    /// Why it was recomputed.
    pub recomputed: Option<String>,
    pub counts: Counts,
}
