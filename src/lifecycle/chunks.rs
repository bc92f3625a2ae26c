//! Follows the chunks of hypertables as they come and go. TimescaleDB does that within functions and writes, and fires no event trigger.
//!
//! A new chunk has its triggers and its readers before its first row. Splitting one moves rows within a source, and so
//! is no change. Whatever is missed here, a refresh finds a chunk without a reader or the reverse, and recomputes.

use super::{ddl, partitions};
use crate::capture::{self, triggers};
use crate::catalog::{self, Definition, Reader};
use crate::pg::lock::Lock;
use crate::pg::object_access::{self, Handlers};
use crate::pg::utility::Departure;
use crate::pg::{Oid, Relation, Snapshot, hooks, relation, session, transaction};
use crate::timescaledb::{EXTENSION, compression, is_chunk, is_hypertable};

/// Called once, as the library is loaded.
pub fn install() {
    if hooks::is_preloading() && session::setting("shared_preload_libraries").contains(&*EXTENSION.to_string_lossy()) {
        object_access::install(Handlers { after_inheritance_change, before_drop, before_truncation });
    }
}

fn readers(table: Oid) -> Vec<Reader> {
    if catalog::exists() { Reader::of_relation(table, &Snapshot::latest()) } else { Vec::new() }
}

fn after_inheritance_change(chunk: Oid, hypertable: Oid) {
    if !catalog::exists() || !is_hypertable(hypertable) || catalog::check_version().is_err() {
        return;
    }
    transaction::next_command();
    if !relation::is_member(chunk, hypertable) {
        let through_hypertable = readers(chunk).into_iter().filter(|reader| reader.source.0 == hypertable);
        let how = Departure::Detach { parent: hypertable, is_concurrent: false };
        return through_hypertable.for_each(|reader| partitions::depart(&reader, how));
    }
    // TimescaleDB is about to copy the row triggers to the chunk, as a role that may not make ours.
    triggers::make_internal(hypertable);
    let is_empty = Relation::open(chunk, Lock::AccessShare).pages() == 0;
    ddl::notify(&[hypertable, chunk], &[chunk].into(), if is_empty { capture::mark_for_later } else { capture::mark });
}

/// By now its large values and its compressed rows are gone, so it cannot be read.
fn before_drop(table: Oid) {
    // Any other table may be a part of our catalog.
    if catalog::exists() && is_chunk(table) {
        let reason = "a chunk of a source was dropped or merged";
        readers(table).iter().for_each(|reader| partitions::depart_unread(reader, reason));
    }
}

/// TimescaleDB truncates a compressed chunk by naming its second table, which has no trigger.
fn before_truncation(table: Oid) {
    let chunk =
        (catalog::exists() && !catalog::is_maintaining()).then(|| compression::chunk_stored_in(table)).flatten();
    for definition in chunk.into_iter().flat_map(readers).filter_map(|reader| Definition::find(reader.id)) {
        capture::mark(&definition, Some("a compressed chunk of a source was truncated"));
    }
}
