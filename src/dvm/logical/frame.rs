//! Window frames.

use crate::dvm::evaluate::RangeTest;

/// What a frame's offsets count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FrameMode {
    Rows,
    #[default]
    Range,
    Groups,
}

/// One end of a frame.
#[derive(Clone, Debug, Default)]
pub enum Bound {
    #[default]
    Unbounded,
    /// The current row's peers.
    Peers,
    /// So many rows after the current one.
    Rows(i64),
    Range {
        preceding: bool,
        test: RangeTest,
    },
}

/// The rows that a function sees from the current one.
#[derive(Clone, Debug, Default)]
pub struct Frame {
    pub mode: FrameMode,
    pub start: Bound,
    pub end: Bound,
    /// It has an EXCLUDE clause, or an offset that is not a plain constant or can point the wrong way.
    pub excludes: bool,
    pub sql: String,
}

impl Frame {
    pub fn whole() -> Self {
        let sql = "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING".into();
        Self { mode: FrameMode::Rows, sql, ..Self::default() }
    }

    /// How many rows before and after the current one a ROWS frame names.
    pub fn reach(&self) -> [i64; 2] {
        let rows = [&self.start, &self.end].map(|bound| if let Bound::Rows(rows) = bound { *rows } else { 0 });
        [-rows[0].min(rows[1]).min(0), rows[0].max(rows[1]).max(0)]
    }

    /// Whether it is a RANGE frame from some way before the current row to it or beyond.
    pub fn trails_by_value(&self) -> bool {
        matches!(self.start, Bound::Range { preceding: true, .. })
            && matches!(self.end, Bound::Peers | Bound::Range { preceding: false, .. })
    }
}
