//! Reads a stream table as its stored rows plus its pending delta: under `pg_trickle.fresh_reads`, and for a
//! transaction that has changed the sources of an IMMEDIATE one.
//!
//! The frontier and the log are ordinary rows, so the reader's snapshot sees a matching pair. The plan runs
//! from there as the owner, over states that keep their writes in memory. Wherever that would not do, the
//! query is run instead, which is always right. Nothing is written, and no refresh is waited for.

mod evaluate;
mod planning;
mod reading;

pub use planning::{
    add_stale, end_transaction, is_unwatched, is_wanted, on_turning_on, refuse_shards, suspended, unwatched, watched,
};
pub use reading::forget;

use crate::pg::substitute::{self, Handlers};

pub fn install() {
    planning::begin();
    substitute::install(Handlers {
        treatment: planning::treatment,
        note_plain: planning::note_plain,
        open: reading::open,
        is_unwatched: planning::is_unwatched,
        needs_one_process: planning::needs_one_process,
    });
}
