//! Window functions that share a partitioning and an order, and LIMIT and DISTINCT ON as ranks.

use super::frame::{Bound, Frame, FrameMode};
use crate::dvm::accumulators::Method;
use crate::dvm::expr::SortKey;
use crate::dvm::types::{Column, Columns};

/// Neighbours are buffered up to this distance.
const MAX_REACH: i64 = 100_000;
/// An index has at most 32 columns, and the hash and the tie take two.
const MAX_INDEXED_KEYS: usize = 30;

/// What a window function computes.
#[derive(Clone, Debug)]
pub enum WindowFunction {
    RowNumber,
    /// With the row number that it is derived from.
    Rank(Option<Column>),
    DenseRank,
    /// LAG or LEAD: the value so many rows on, or the default.
    Shift {
        value: Column,
        by: i64,
        default: Option<Column>,
    },
    /// The value of the frame's nth row, from one.
    Nth(Column, i64),
    Last(Column),
    /// With, for a sliding range, the frame's count of values and its first sort key.
    Fold {
        method: Method,
        argument: Option<Column>,
        sliding: Option<[Column; 2]>,
    },
    /// The count or the first sort key that a sliding call keeps.
    Derived,
    Other,
}

/// How a function is followed row by row. `docs/windows.md` describes each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    Ordinal,
    PeerCount,
    Neighbour,
    /// The frame starts with the partition: each value follows from the one before.
    Running,
    /// The frame is buffered as it moves.
    Moving,
    /// The frame is too wide to buffer: rows are added as they enter and subtracted as they leave.
    Sliding,
    Whole,
    Recompute,
}

impl Strategy {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ordinal => "ordered_btree",
            Self::PeerCount => "peer_counts",
            Self::Neighbour => "ring_buffer",
            Self::Running => "running_value",
            Self::Moving => "moving_frame",
            Self::Sliding => "sliding_sum",
            Self::Whole => "whole_partition",
            Self::Recompute => "partition_recompute",
        }
    }
}

/// One window function.
#[derive(Clone, Debug)]
pub struct WindowCall {
    pub column: Column,
    /// The function that the user wrote. `None` for one that only serves another.
    pub name: Option<String>,
    /// The call up to OVER.
    pub sql: String,
    pub reads: Columns,
    pub frame: Frame,
    pub function: WindowFunction,
}

impl WindowCall {
    pub fn strategy(&self) -> Strategy {
        let frame = &self.frame;
        match &self.function {
            WindowFunction::RowNumber => Strategy::Ordinal,
            WindowFunction::Rank(_) | WindowFunction::DenseRank => Strategy::PeerCount,
            WindowFunction::Shift { by, .. } if by.abs() <= MAX_REACH => Strategy::Neighbour,
            WindowFunction::Other | WindowFunction::Shift { .. } => Strategy::Recompute,
            WindowFunction::Nth(_, n) if !(1..=MAX_REACH).contains(n) => Strategy::Recompute,
            _ if frame.excludes
                || frame.mode == FrameMode::Groups
                || frame.reach().iter().any(|rows| *rows > MAX_REACH) =>
            {
                Strategy::Recompute
            }
            WindowFunction::Fold { sliding: Some(_), .. } | WindowFunction::Derived => Strategy::Sliding,
            _ => match (&frame.start, &frame.end) {
                (Bound::Unbounded, Bound::Unbounded) => Strategy::Whole,
                (Bound::Unbounded, _) => Strategy::Running,
                (_, Bound::Unbounded) => Strategy::Recompute,
                _ => Strategy::Moving,
            },
        }
    }

    pub fn is_rank(&self) -> bool {
        matches!(self.function, WindowFunction::RowNumber | WindowFunction::Rank(_) | WindowFunction::DenseRank)
    }

    /// Whether its value depends on the order among peers.
    pub fn tells_peers_apart(&self) -> bool {
        match self.function {
            WindowFunction::RowNumber | WindowFunction::Shift { .. } => true,
            WindowFunction::Rank(_) | WindowFunction::DenseRank | WindowFunction::Other => false,
            // EXCLUDE goes by peers.
            _ => self.frame.mode == FrameMode::Rows && !self.frame.excludes,
        }
    }

    fn helpers(&self) -> Vec<Column> {
        match &self.function {
            WindowFunction::Rank(number) => Vec::from_iter(number.clone()),
            WindowFunction::Fold { sliding: Some(helpers), .. } => helpers.to_vec(),
            _ => Vec::new(),
        }
    }
}

/// The functions over one partitioning and order.
#[derive(Clone, Debug)]
pub struct Window {
    pub partition: Vec<Column>,
    pub order: Vec<SortKey>,
    /// A call comes after those that it reads.
    pub calls: Vec<WindowCall>,
    /// Rows past this rank have no values and are not output.
    pub cap: Option<(Column, i64)>,
}

impl Window {
    pub fn reads(&self) -> Columns {
        let keys = self.partition.iter().chain(self.order.iter().map(|key| &key.column));
        keys.chain(self.calls.iter().flat_map(|call| &call.reads)).cloned().collect()
    }

    /// Whether a change can be followed row by row, without recomputing its partition.
    pub fn is_incremental(&self) -> bool {
        self.order.len() <= MAX_INDEXED_KEYS
            && self.partition.iter().all(|column| column.ty.sortable)
            && self.calls.iter().all(|call| call.strategy() != Strategy::Recompute)
    }

    /// The sort keys that the state's index holds. A recomputed partition needs none.
    pub fn indexed_order(&self) -> &[SortKey] {
        if self.is_incremental() { &self.order } else { &[] }
    }

    /// Whether a row's sort keys can be too long for the index. Such rows have one of their own.
    pub fn may_be_long(&self) -> bool {
        self.indexed_order().iter().any(|key| !key.column.ty.short)
    }

    /// Whether one change can alter the values of all the rows after it.
    pub fn shifts_rows(&self) -> bool {
        let shifts = |call: &WindowCall| !matches!(call.strategy(), Strategy::Neighbour | Strategy::Moving);
        self.cap.is_none() && self.calls.iter().any(shifts)
    }

    pub fn retain(&mut self, needed: &Columns) {
        let helpers: Columns =
            self.calls.iter().filter(|call| needed.contains(&call.column)).flat_map(WindowCall::helpers).collect();
        self.calls.retain(|call| needed.contains(&call.column) || helpers.contains(&call.column));
    }

    pub fn cap_at(&mut self, rank: &Column, bound: i64) {
        if self.cap.is_none() && self.calls.iter().any(|call| call.column == *rank && call.is_rank()) {
            self.cap = Some((rank.clone(), bound));
        }
    }
}
