//! Lets a window that wants only the first ranks keep only those and some successors.
//!
//! A partition may end with a *fence*: a row that stands for all that sort at or after its keys. Those are
//! not stored, and their changes are ignored. The fence is ranked like any row. If it comes within the
//! cap, the successors have run out and the partition is read again, this time with more of them. So
//! the cost of reading it is spread over ever more deletions.

use super::order::PartitionOrder;
use super::partition::Seek;
use crate::batch::{Row, Value};
use crate::dvm::expr::Access;
use crate::dvm::logical::tree::{NodeId, Op};
use crate::dvm::logical::window::{Window, WindowCall};
use crate::dvm::operators::Context;
use crate::dvm::state::Layout;
use crate::dvm::types::Column;

/// The successors that are kept at first, and how often their number may grow fourfold: where an index
/// finds more, and where that takes a scan.
const INDEXED: (i64, i64) = (32, 3);
const UNINDEXED: (i64, i64) = (1000, 15);

/// A fence's tie is this, less how often its reserve has grown. No row has so many copies.
const TIE: i64 = -1;

/// If a row's tie is that of a fence, how often its reserve has grown.
pub fn growth(tie: &Value) -> Option<i64> {
    tie.word().map(|tie| TIE.wrapping_sub(tie)).filter(|growth| (0..=UNINDEXED.1).contains(growth))
}

/// How a window's partitions are fenced.
pub struct Fences {
    cap: i64,
    /// The positions of the capped rank, and of the tie.
    rank: usize,
    tie: usize,
    /// An index gives the first rows of a partition.
    pub is_indexed: bool,
}

/// The sources that hold a column as it is, each with the attribute's name.
fn attributes(context: &Context, input: NodeId, column: &Column) -> Option<Vec<(NodeId, String)>> {
    let attribute = |(id, paths): (NodeId, Vec<(Column, Access)>)| match (&context.tree[id].op, &paths[..]) {
        (Op::Scan(scan), [(column, Access::Equal)]) => {
            scan.fields.iter().find(|(field, _)| field == column).map(|(_, name)| (id, name.clone()))
        }
        _ => None,
    };
    context.trace(input, vec![(column.clone(), Access::Equal)]).into_iter().map(attribute).collect()
}

/// Whether each source of the rows has a B-tree on the partition's columns and then the first sort key.
fn is_indexed(context: &Context, input: NodeId, window: &Window) -> Option<bool> {
    let leading = attributes(context, input, &window.order.first()?.column)?;
    let partition =
        window.partition.iter().map(|column| attributes(context, input, column)).collect::<Option<Vec<_>>>()?;
    let has_index = |(id, first): &(NodeId, String)| {
        let Op::Scan(scan) = &context.tree[*id].op else { return false };
        let is_of_partition =
            |key: &String| partition.iter().flatten().any(|(holder, name)| holder == id && name == key);
        let serves = |keys: &Vec<String>| {
            keys.get(partition.len()) == Some(first) && keys[..partition.len()].iter().all(is_of_partition)
        };
        scan.table.btrees.iter().any(serves)
    };
    Some(!leading.is_empty() && leading.iter().all(has_index))
}

impl Fences {
    /// `None` unless the window has a cap, and no value that depends on later rows.
    pub fn new(context: &Context, input: NodeId, window: &Window, layout: &Layout) -> Option<Self> {
        let can_fence =
            window.is_incremental() && !window.order.is_empty() && window.calls.iter().all(WindowCall::is_rank);
        let (rank, cap) = window.cap.as_ref().filter(|_| can_fence)?;
        Some(Self {
            cap: (*cap).clamp(0, i64::MAX / 4),
            rank: layout.position(rank),
            tie: layout.columns.len() + 1,
            is_indexed: is_indexed(context, input, window).unwrap_or(false),
        })
    }

    fn policy(&self) -> (i64, i64) {
        if self.is_indexed { INDEXED } else { UNINDEXED }
    }

    fn reserve(&self, growth: i64) -> i64 {
        self.policy().0 << (2 * growth.min(self.policy().1))
    }

    /// So many of a partition's first rows hold its fence, unless many of them are peers.
    pub fn enough_rows(&self, growth: i64) -> i64 {
        self.cap + 2 * self.reserve(growth)
    }

    pub fn growth_of(&self, row: &[Value]) -> Option<i64> {
        growth(&row[self.tie])
    }

    fn of_partition(&self, rows: &PartitionOrder, row: &Row) -> Option<Row> {
        rows.seek(row, Seek::Last).next().map(|last| last.values).filter(|last| self.growth_of(last).is_some())
    }

    /// Those of a partition's sorted changes that lie before its fence.
    pub fn within<'c>(&self, rows: &PartitionOrder, changes: &'c [(Row, i64)]) -> &'c [(Row, i64)] {
        match self.of_partition(rows, &changes[0].0) {
            Some(fence) => &changes[..changes.partition_point(|(row, _)| rows.compare_keys(row, &fence).is_lt())],
            None => changes,
        }
    }

    /// Now and then, as rows are inserted, moves the fence forward and deletes those that it then stands for.
    /// The partition's ranks are right, and none of its rows is long.
    pub fn trim(&self, rows: &PartitionOrder, changes: &[(Row, i64)]) {
        // That reads about so many rows, and so is done once in as many insertions, as their hashes fall.
        let period = (self.cap + self.reserve(0)) as u64;
        if !changes.iter().any(|(row, weight)| *weight > 0 && (rows.tie(row) as u64 >> 32).is_multiple_of(period)) {
            return;
        }
        let partition = &changes[0].0;
        let growth = self.of_partition(rows, partition).and_then(|fence| self.growth_of(&fence)).unwrap_or(0);
        let mut cutter = Cutter::new(self, rows, growth);
        for entry in rows.seek(partition, Seek::First) {
            match cutter.next(&entry.values) {
                Cut::Before => {}
                Cut::Fence(fence) => rows.state.write(Some(&entry), Some(&fence)),
                Cut::After => rows.state.write(Some(&entry), None),
            }
        }
        rows.state.publish();
    }
}

/// Where a row lies, with regard to a fence that is being placed.
pub enum Cut {
    Before,
    /// This takes its place.
    Fence(Row),
    After,
}

/// Places the fences among ranked rows that come in order, one partition after another.
pub struct Cutter<'a> {
    fences: &'a Fences,
    order: &'a PartitionOrder<'a>,
    growth: i64,
    /// The first row of the partition, or the latest that may come just before its fence.
    last: Option<Row>,
    successors: i64,
    pub has_fence: bool,
}

impl<'a> Cutter<'a> {
    pub fn new(fences: &'a Fences, order: &'a PartitionOrder<'a>, growth: i64) -> Self {
        Self { fences, order, growth: growth.min(fences.policy().1), last: None, successors: 0, has_fence: false }
    }

    pub fn next(&mut self, row: &[Value]) -> Cut {
        let (&Fences { rank, tie, .. }, order) = (self.fences, self.order);
        let owned = || Row::from_iter(row.iter().map(Value::owned));
        if self.last.as_ref().is_none_or(|last| order.compare_partitions(last, row).is_ne()) {
            (self.last, self.successors, self.has_fence) = (Some(owned()), 0, false);
        }
        self.successors += i64::from(row[rank].is_null());
        let beyond = self.successors - self.fences.reserve(self.growth);
        match self.last.as_ref() {
            _ if self.has_fence => return Cut::After,
            Some(last) if beyond > 0 && !order.is_long(row) && order.compare_keys(last, row).is_lt() => {
                let mut fence = owned();
                (fence[tie], self.has_fence) = ((TIE - self.growth).into(), true);
                return Cut::Fence(fence);
            }
            _ if beyond >= 0 => self.last = Some(owned()),
            _ => {}
        }
        Cut::Before
    }
}
