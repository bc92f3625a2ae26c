//! Trims logs and history where no scheduler does.

use crate::capture;
use crate::catalog::{Definition, Reader};
use crate::pg::Snapshot;
use std::collections::BTreeSet;

pub fn has_scheduler() -> bool {
    crate::settings::is_preloaded() && crate::settings::ENABLED.get()
}

/// Does for one stream table what the scheduler would.
pub fn tidy(id: i64) {
    let readers: BTreeSet<_> = Reader::of(id, &Snapshot::latest()).iter().map(|reader| reader.relation).collect();
    readers.into_iter().for_each(|relation| _ = capture::cleanup::trim(relation));
    capture::cleanup::trim_marks(&Definition::get(id));
    crate::catalog::history::prune(id);
}
