//! Tells which refresh a process has died in, even if that has taken the whole server through recovery.
//!
//! Shared memory does not outlive a crash, so each process keeps the ids in a small file while it refreshes.
//! One that is told to stop empties its file first.

use crate::error::{Error, SqlState};
use crate::names::joined;
use crate::pg::{self, Local, databases, signals};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

/// In the data directory. Backups leave its contents out.
const FOLDER: &str = "pg_stat_tmp";
/// Each note is at least this long, so that the next one covers it and the file keeps its size.
const NOTE_BYTES: usize = 64;

fn prefix() -> String {
    format!("pg_trickle_{}_", databases::current())
}

/// Runs `work`, with a note of the stream tables that it is for.
pub fn noting<T>(ids: &[i64], work: impl FnOnce() -> T) -> T {
    static FILE: Local<Option<File>> = Local::new(None);
    let write = |note: &str| {
        let written = FILE.with(|file| {
            let create = || {
                File::create(format!("{FOLDER}/{}{}", prefix(), std::process::id()))
                    .inspect(signals::empty_when_stopped)
            };
            let open = file.take().map_or_else(create, Ok)?;
            file.insert(open).write_all_at(format!("{note:NOTE_BYTES$}").as_bytes(), 0)
        });
        // A full disk is no reason not to refresh.
        written
            .err()
            .into_iter()
            .for_each(|error| pg::log(Error::new(SqlState::WARNING, format!("could not write to {FOLDER}: {error}"))));
    };
    let note = joined(ids, " ");
    write(&note);
    let outcome = work();
    write(&" ".repeat(note.len()));
    outcome
}

/// The file of each of this database's processes that has ended, and the ids that it has left there.
pub fn left_behind() -> Vec<(PathBuf, Vec<i64>)> {
    let of_ended = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.strip_prefix(&prefix())?.parse().ok()?;
        let note = (!signals::is_ours(pid)).then(|| fs::read_to_string(entry.path()).unwrap_or_default())?;
        Some((entry.path(), note.split_whitespace().filter_map(|id| id.parse().ok()).collect()))
    };
    fs::read_dir(FOLDER).into_iter().flatten().flatten().filter_map(of_ended).collect()
}
