//! Shows how far a fill has got, in `pg_stat_progress_copy` and in `pgt_fill_progress`.

use super::Oid;
use pgrx::pg_sys;
use std::cell::Cell;

const ROWS_SLOT: i32 = 2;
const COMMAND_SLOT: i32 = 4;
const COPY_FROM: i64 = 1;
/// The phase, the step and the number of steps follow one another from here.
const PHASE_SLOT: i32 = 17;

/// In the order of their names in the view.
#[derive(Clone, Copy)]
pub enum Phase {
    ComputingState = 1,
    BuildingIndexes,
    ComputingRows,
    WritingRows,
}

/// The fill of one table. It shows nothing until its first step.
pub struct Progress {
    relation: Oid,
    steps: usize,
    step: Cell<usize>,
    rows: Cell<i64>,
}

impl Progress {
    pub fn new(relation: Oid, steps: usize) -> Self {
        Self { relation, steps, step: Cell::new(0), rows: Cell::new(0) }
    }

    pub fn next_step(&self, phase: Phase) {
        self.step.set((self.step.get() + 1).min(self.steps));
        self.rows.set(0);
        self.enter(phase);
    }

    /// Starts the report anew, since a command that has run in between may have ended it.
    pub fn enter(&self, phase: Phase) {
        let own = (PHASE_SLOT..).zip([phase as i64, self.step.get() as i64, self.steps as i64]);
        // SAFETY: these write the backend's own status entry, which has twenty slots.
        unsafe {
            pg_sys::pgstat_progress_start_command(
                pg_sys::ProgressCommandType::PROGRESS_COMMAND_COPY,
                self.relation.into(),
            );
            for (slot, value) in own.chain([(COMMAND_SLOT, COPY_FROM), (ROWS_SLOT, self.rows.get())]) {
                pg_sys::pgstat_progress_update_param(slot, value);
            }
        }
    }

    #[inline]
    pub fn count_row(&self) {
        self.rows.update(|rows| rows + 1);
        if self.rows.get() % 1024 == 0 && self.step.get() > 0 {
            // SAFETY: as in `enter`.
            unsafe { pg_sys::pgstat_progress_update_param(ROWS_SLOT, self.rows.get()) }
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.step.get() > 0 {
            // SAFETY: as in `enter`. It raises no error.
            unsafe { pg_sys::pgstat_progress_end_command() }
        }
    }
}
