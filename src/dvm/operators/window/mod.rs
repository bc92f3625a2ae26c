//! Window functions that share a partitioning and an order, and LIMIT and DISTINCT ON as ranks.
//!
//! The state holds every input row with its window values, under a B-tree on (hash of the
//! partition, order, tie). The tie is a hash of the row in its upper half and a copy number in its
//! lower, so that every row has one fixed place. A change is applied to the state, and then the
//! values around it are computed again until they agree with those stored.

mod frame;
mod maintain;
mod run;
mod tracker;

pub use frame::{Bound, Frame, Mode, RangeTest};
pub use maintain::{Entry, OrderedState, Seek, TIE_HASH, WindowOperator};

use super::accumulators::Method;
use crate::dvm::expr::{Column, Columns, Expr, Family, SortKey};
use crate::dvm::plan::{MAX_HASHED_COLUMNS, Plan, StageKind};
use crate::dvm::sql::{INTERNAL, clause, hash_of, joined, leading, list};
use crate::dvm::tree::{Limit, NodeId, Op, OpTree};

/// Neighbours are buffered up to this distance.
const MAX_REACH: i64 = 100_000;
/// An index has at most 32 columns, and the hash and the tie take two.
const MAX_INDEXED_KEYS: usize = 30;

#[derive(Clone, Debug)]
pub enum Function {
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

#[derive(Clone, Debug)]
pub struct Call {
    pub column: Column,
    /// The function that the user wrote. `None` for one that only serves another.
    pub name: Option<String>,
    /// The call up to OVER.
    pub sql: String,
    pub reads: Columns,
    pub frame: Frame,
    pub function: Function,
}

impl Call {
    pub fn strategy(&self) -> Strategy {
        let frame = &self.frame;
        match &self.function {
            Function::RowNumber => Strategy::Ordinal,
            Function::Rank(_) | Function::DenseRank => Strategy::PeerCount,
            Function::Shift { by, .. } if by.abs() <= MAX_REACH => Strategy::Neighbour,
            Function::Other | Function::Shift { .. } => Strategy::Recompute,
            Function::Nth(_, n) if !(1..=MAX_REACH).contains(n) => Strategy::Recompute,
            _ if frame.excludes || frame.mode == Mode::Groups || frame.reach().iter().any(|rows| *rows > MAX_REACH) => {
                Strategy::Recompute
            }
            Function::Fold { sliding: Some(_), .. } | Function::Derived => Strategy::Sliding,
            _ => match (&frame.start, &frame.end) {
                (Bound::Unbounded, Bound::Unbounded) => Strategy::Whole,
                (Bound::Unbounded, _) => Strategy::Running,
                (_, Bound::Unbounded) => Strategy::Recompute,
                _ => Strategy::Moving,
            },
        }
    }

    fn helpers(&self) -> Vec<Column> {
        match &self.function {
            Function::Rank(number) => Vec::from_iter(number.clone()),
            Function::Fold { sliding: Some(helpers), .. } => helpers.to_vec(),
            _ => Vec::new(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Window {
    pub partition: Vec<Column>,
    pub order: Vec<SortKey>,
    /// A call comes after those that it reads.
    pub calls: Vec<Call>,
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
        let shifts = |call: &Call| !matches!(call.strategy(), Strategy::Neighbour | Strategy::Moving);
        self.cap.is_none() && self.calls.iter().any(shifts)
    }

    pub fn retain(&mut self, needed: &Columns) {
        let helpers: Columns =
            self.calls.iter().filter(|call| needed.contains(&call.column)).flat_map(Call::helpers).collect();
        self.calls.retain(|call| needed.contains(&call.column) || helpers.contains(&call.column));
    }

    pub fn cap_at(&mut self, rank: &Column, bound: i64) {
        let is_rank =
            |call: &Call| matches!(call.function, Function::RowNumber | Function::Rank(_) | Function::DenseRank);
        if self.cap.is_none() && self.calls.iter().any(|call| call.column == *rank && is_rank(call)) {
            self.cap = Some((rank.clone(), bound));
        }
    }

    /// A call with its OVER clause. `tie` orders peers wherever the call can tell them apart.
    pub fn call_sql(&self, call: &Call, tie: Option<&str>) -> String {
        let by_row = match call.function {
            Function::RowNumber | Function::Shift { .. } => true,
            Function::Rank(_) | Function::DenseRank | Function::Other => false,
            // EXCLUDE goes by peers, which the tie would part.
            _ => call.frame.mode == Mode::Rows && !call.frame.excludes,
        };
        let order = self.order.iter().map(SortKey::to_string).chain(tie.filter(|_| by_row).map(String::from));
        // A call that has no use for its frame drops it, since a RANGE offset allows no second key.
        let frame = if by_row && call.frame.mode != Mode::Rows { "" } else { &call.frame.sql };
        format!("{} OVER ({}{} {frame})", call.sql, clause("PARTITION BY", &self.partition), clause("ORDER BY", order))
    }

    /// Adds the window values, as `n0`, `n1`..., to the rows of a query that has a column `tie`.
    fn values(&self, rows: &str) -> String {
        let keys = self.partition.iter().filter(|column| column.ty.sortable).map(Column::to_string);
        let order = list(keys.chain(self.order.iter().map(SortKey::to_string)).chain(["tie".into()]));
        let calls =
            self.calls.iter().enumerate().map(|(n, call)| format!("{} AS u{n}", self.call_sql(call, Some("tie"))));
        let rank = self
            .cap
            .as_ref()
            .and_then(|(rank, bound)| Some((self.calls.iter().position(|call| call.column == *rank)?, bound)));
        let value = |n| {
            rank.map_or(format!("u{n} AS n{n}"), |(rank, bound)| {
                format!("CASE WHEN u{rank} <= {bound} THEN u{n} END AS n{n}")
            })
        };
        format!(
            "SELECT *, {} FROM (SELECT *, {} FROM ({rows} ORDER BY {order}) r) u",
            list((0..self.calls.len()).map(value)),
            list(calls)
        )
    }

    fn new_values(&self) -> impl Iterator<Item = String> {
        (0..self.calls.len()).map(|n| format!("n{n}"))
    }
}

impl Plan {
    pub fn window(&self, id: NodeId) -> &Window {
        let Op::Window(window) = &self.tree[id].op else { unreachable!("the stage is a window") };
        window
    }

    /// Whether the last stage is a window in which a change reaches only the rows beside it.
    pub fn changes_neighbours(&self) -> bool {
        let last = self.stages.last_key_value().filter(|(_, stage)| stage.kind == StageKind::Window);
        last.is_some_and(|(id, _)| self.window(*id).cap.is_none() && !self.window(*id).shifts_rows())
    }

    /// The stage's columns, hash and tie, for all rows of its input.
    pub fn window_fill(&self, id: NodeId) -> String {
        let (window, stage, input) = (self.window(id), &self.stages[&id], self.tree[id].inputs[0]);
        // Rows that never change are never looked for, and keep the order in which they are made.
        let positions = if self.tree.can_change(input) { stage.locator.positions() } else { &[] };
        let identity = hash_of(positions.iter().map(|position| &stage.columns[*position]));
        let inputs = leading(&self.tree[input].columns);
        let rows = format!(
            "SELECT {inputs}({identity} & {TIE_HASH}) + row_number() OVER () % 2147483648 AS tie FROM {}",
            self.item(input)
        );
        format!(
            "SELECT {inputs}{}{}, tie FROM ({}) v",
            leading(window.new_values()),
            hash_of(&window.partition),
            window.values(&rows)
        )
    }

    /// Each stored row whose values are wrong, with its address before it and the right values after,
    /// in the partitions that `hashes`, an item of FROM, lists in its column `key`.
    pub fn window_repairs(&self, id: NodeId, hashes: &str, key: &Column) -> String {
        let (window, stage) = (self.window(id), &self.stages[&id]);
        let part = |filter| {
            format!(
                "SELECT s.ctid AS address, s.* FROM {} JOIN {hashes} ON hash = {key} WHERE {filter}",
                stage.item("s")
            )
        };
        let filters: &[_] = if window.may_be_long() { &["NOT long", "long"] } else { &["true"] };
        let rows = format!("SELECT * FROM ({}) p", joined(filters.iter().map(part), " UNION ALL "));
        let pairs: Vec<_> = window.calls.iter().map(|call| call.column.to_string()).zip(window.new_values()).collect();
        let differs = pairs.chunks(MAX_HASHED_COLUMNS).map(|pairs| {
            let (old, new): (Vec<_>, Vec<_>) = pairs.iter().cloned().unzip();
            format!("{INTERNAL}.image({}) <> {INTERNAL}.image({})", list(old), list(new))
        });
        format!(
            "SELECT address, {}hash, tie, long, {} FROM ({}) v WHERE {}",
            leading(&stage.columns),
            list(window.new_values()),
            window.values(&rows),
            joined(differs, " OR ")
        )
    }
}

impl OpTree {
    /// Adds the calls that the given ones need beside them.
    pub fn window(&mut self, input: NodeId, partition: Vec<Column>, order: Vec<SortKey>, given: Vec<Call>) -> NodeId {
        let (mut calls, bigint) = (Vec::new(), self.types.bigint.clone());
        for mut call in given {
            let (strategy, frame, reads) = (call.strategy(), call.frame.clone(), call.reads.clone());
            let mut helper = |ty, sql, function| {
                let column = self.column(ty);
                calls.push(Call {
                    column: column.clone(),
                    name: None,
                    sql,
                    reads: reads.clone(),
                    frame: frame.clone(),
                    function,
                });
                column
            };
            match &mut call.function {
                Function::Rank(number) => *number = Some(helper(&bigint, "row_number()".into(), Function::RowNumber)),
                Function::Fold { method, argument, sliding }
                    if strategy == Strategy::Moving && frame.trails_by_value() && subtracts(*method, argument) =>
                {
                    let count = format!("count({})", argument.as_ref().map_or("*".into(), Column::to_string));
                    let key = &order[0].column;
                    *sliding = Some([
                        helper(&bigint, count, Function::Derived),
                        helper(&key.ty, format!("first_value({key})"), Function::Derived),
                    ]);
                }
                _ => {}
            }
            calls.push(call);
        }
        self.add(Op::Window(Window { partition, order, calls, cap: None }), [input])
    }

    /// Numbers or ranks the rows, on behalf of the construct `name`.
    pub fn rank(
        &mut self,
        input: &mut NodeId,
        name: &str,
        partition: Vec<Column>,
        order: Vec<SortKey>,
        functions: &[Function],
    ) -> Vec<Column> {
        let bigint = self.types.bigint.clone();
        let calls: Vec<_> = functions
            .iter()
            .map(|function| {
                let sql = if matches!(function, Function::RowNumber) { "row_number()" } else { "rank()" };
                Call {
                    column: self.column(&bigint),
                    name: Some(name.into()),
                    sql: sql.into(),
                    reads: Columns::new(),
                    frame: Frame::default(),
                    function: function.clone(),
                }
            })
            .collect();
        let columns = calls.iter().map(|call| call.column.clone()).collect();
        *input = self.window(*input, partition, order, calls);
        columns
    }

    pub fn at_most(&self, column: &Column, bound: i64) -> Expr {
        use super::kernel::Kernel;
        let operands = [Kernel::Column(column.clone()), Kernel::Constant(Some(bound), None)];
        let kernel = Some(Kernel::Compare(std::cmp::Ordering::Greater, true, operands.into()));
        Expr { kernel, ..Expr::new(format_args!("{column} <= {bound}"), &self.types.boolean, [column]) }
    }

    pub fn limit(&mut self, mut input: NodeId, limit: Limit) -> NodeId {
        if !self[input].free.is_empty() || !self.can_change(input) {
            return self.add(Op::Limit(limit), [input]);
        }
        let functions = [Function::RowNumber, Function::Rank(None)];
        let ranks = self.rank(&mut input, "LIMIT", Vec::new(), limit.order, &functions);
        let last = limit.count.map(|count| if count == 0 { 0 } else { count.saturating_add(limit.offset) });
        let mut bounds = Vec::from_iter(last.map(|last| self.at_most(&ranks[usize::from(limit.with_ties)], last)));
        bounds.extend(
            (limit.offset > 0)
                .then(|| Expr::new(format_args!("{} > {}", ranks[0], limit.offset), &self.types.boolean, [&ranks[0]])),
        );
        self.filter(input, bounds)
    }
}

/// Whether taking a value out of a sum gives exactly the sum of the others, scale included.
fn subtracts(method: Method, argument: &Option<Column>) -> bool {
    let exact = |column: &Column| {
        column.ty.family == Family::Integer || column.ty.family == Family::Numeric && column.ty.modifier >= 0
    };
    method == Method::Count || method == Method::Sum && argument.as_ref().is_some_and(exact)
}
