//! The OpTree: a query as relational operators over bags of rows.
//!
//! Nodes live in an arena, each after its inputs, so a node may have several readers and passes
//! need no recursion. Until pruning, most operators pass all their input columns on.

use super::aggregate::Aggregate;
use super::window::Window;
use crate::dvm::expr::{Bucket, Expr, SortKey};
use crate::dvm::types::{Column, Columns, Type};
use std::rc::Rc;

/// A node's place in its tree. It is greater than those of its inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub usize);

/// A user's table, with its partitions or children unless `only`.
#[derive(Debug, Default)]
pub struct Table {
    pub oid: u32,
    /// Qualified and quoted.
    pub name: String,
    pub only: bool,
    /// The attribute names of each key, the steadiest first.
    pub keys: Vec<Vec<String>>,
    /// The attributes of a key that no two rows can ever share, if it has one.
    pub enforced_key: Vec<String>,
    /// The attribute that leads each index.
    pub indexed: Vec<String>,
    /// The attributes of each B-tree that covers every row, as far as its keys are attributes.
    pub btrees: Vec<Vec<String>>,
    pub has_expression_index: bool,
    /// Scanning it costs about as much as a lookup.
    pub is_tiny: bool,
}

/// The reading of some columns of a table.
#[derive(Clone, Debug)]
pub struct Scan {
    pub table: Rc<Table>,
    /// Each column with its attribute's name, unquoted.
    pub fields: Vec<(Column, String)>,
}

/// Which rows a test for a match keeps.
#[derive(Clone, Debug)]
pub enum Match {
    Semi,
    Anti,
    /// Keeps every row, and says in a new column whether it has a match.
    Mark(Column),
}

/// Which sides of an outer join keep their rows that have no match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Padding {
    Left,
    Full,
}

/// How a subquery's rows become one value.
#[derive(Clone, Debug)]
pub enum Collect {
    Exists,
    Scalar(Column),
    Array(Column, Vec<SortKey>),
}

/// ORDER BY with LIMIT and OFFSET.
#[derive(Clone, Debug)]
pub struct Limit {
    pub order: Vec<SortKey>,
    pub offset: i64,
    pub count: Option<i64>,
    pub with_ties: bool,
}

impl Limit {
    /// The place of the last row that it lets through, ties aside.
    pub fn last(&self) -> Option<i64> {
        self.count.map(|count| if count == 0 { 0 } else { count.saturating_add(self.offset) })
    }
}

/// Why a query has to be run afresh to learn its changes.
#[derive(Clone, Debug)]
pub enum Afresh {
    /// It reads the clock and nothing else.
    Clock,
    /// It has a construct with no delta rule. The operator's inputs are the tables that it reads.
    NoRule(String),
}

/// What a node computes of its inputs.
#[derive(Clone, Debug)]
pub enum Op {
    Scan(Scan),
    /// Rows that depend on no table: VALUES or a function, as a query giving `yields`.
    Generate {
        sql: String,
        yields: Vec<Column>,
        reads: Columns,
    },
    Filter(Vec<Expr>),
    /// Adds computed columns.
    Map(Vec<(Column, Expr)>),
    /// The inner join of any number of inputs.
    Join(Vec<Expr>),
    Outer(Padding, Vec<Expr>),
    Semi(Match, Vec<Expr>),
    /// Evaluates the second input for each row of the first, whose columns it reads.
    Lateral {
        pad: bool,
    },
    /// UNION ALL: each column with the one it comes from in each input.
    Union(Vec<(Column, Vec<Column>)>),
    Aggregate(Aggregate),
    Window(Window),
    /// Only within a correlated subquery, or over constant rows. Elsewhere a limit is a filter on a rank.
    Limit(Limit),
    /// Turns its input into one value, as a subquery in an expression does.
    Collect(Collect, Column),
    /// Its input's rows, which are stored, so that nothing above it can meet those that were left out below.
    Barrier,
    /// Its input's rows, which are kept in a state since they are few.
    Stored,
    /// The rows of a recursive CTE, as its recursive term reads them. The first column is the level.
    Working {
        columns: Vec<Column>,
        is_distinct: bool,
    },
    /// The rows of its first input, a `Working`, once they are just those that its second derives. It has the
    /// columns of that one, in the same order.
    Recursive(Vec<Column>),
    /// A query, giving `yields`, that is printed whole.
    Opaque {
        sql: String,
        yields: Vec<Column>,
        why: Afresh,
    },
}

/// An operator with its inputs, and the columns that it gives.
#[derive(Clone, Debug)]
pub struct Node {
    pub op: Op,
    pub inputs: Vec<NodeId>,
    pub columns: Columns,
    /// The columns of enclosing queries that this node or its inputs read.
    pub free: Columns,
    /// How many relations it names for each outer row, one that is read twice counting twice.
    pub correlated_reads: usize,
    can_change: bool,
    is_single_row: bool,
}

impl Node {
    /// What plans call it.
    pub fn kind(&self) -> &'static str {
        match &self.op {
            Op::Scan(_) => "Scan",
            Op::Generate { .. } => "Values",
            Op::Filter(_) => "Filter",
            Op::Union(_) if self.inputs.len() > 1 => "UnionAll",
            Op::Map(_) | Op::Union(_) => "Project",
            Op::Join(_) => "InnerJoin",
            Op::Outer(Padding::Left, _) => "LeftJoin",
            Op::Outer(Padding::Full, _) => "FullJoin",
            Op::Semi(Match::Semi, _) => "SemiJoin",
            Op::Semi(Match::Anti, _) => "AntiJoin",
            Op::Semi(Match::Mark(_), _) => "MarkJoin",
            Op::Lateral { .. } => "Lateral",
            Op::Aggregate(_) => "Aggregate",
            Op::Window(_) => "Window",
            Op::Limit(_) => "Limit",
            Op::Barrier => "SecurityBarrier",
            Op::Stored => "Materialize",
            Op::Working { .. } => "WorkTable",
            Op::Recursive(_) => "Recursion",
            Op::Collect(..) | Op::Opaque { .. } => "Subquery",
        }
    }
}

impl Op {
    /// One row with no columns.
    pub fn unit() -> Self {
        Self::Generate { sql: "SELECT".into(), yields: Vec::new(), reads: Columns::new() }
    }

    pub fn is_unit(&self) -> bool {
        matches!(self, Self::Generate { sql, .. } if sql == "SELECT")
    }

    /// The columns that the operator itself reads.
    pub fn reads(&self) -> Columns {
        let of = |exprs: &mut dyn Iterator<Item = &Expr>| exprs.flat_map(|e| e.columns.clone()).collect::<Columns>();
        let keys = |order: &[SortKey]| order.iter().map(|key| key.column.clone()).collect::<Columns>();
        match self {
            Self::Scan(_) | Self::Lateral { .. } | Self::Opaque { .. } => Columns::new(),
            Self::Collect(Collect::Exists, _) | Self::Barrier | Self::Stored | Self::Working { .. } => Columns::new(),
            Self::Recursive(derived) => derived.iter().cloned().collect(),
            Self::Generate { reads, .. } => reads.clone(),
            Self::Filter(on) | Self::Join(on) | Self::Outer(_, on) | Self::Semi(_, on) => of(&mut on.iter()),
            Self::Map(computed) => of(&mut computed.iter().map(|(_, expr)| expr)),
            Self::Union(columns) => columns.iter().flat_map(|(_, from)| from.clone()).collect(),
            Self::Aggregate(aggregate) => aggregate.reads(),
            Self::Window(window) => window.reads(),
            Self::Limit(limit) => keys(&limit.order),
            Self::Collect(Collect::Scalar(value), _) => [value.clone()].into(),
            Self::Collect(Collect::Array(value, order), _) => &keys(order) | &[value.clone()].into(),
        }
    }

    /// The columns that the operator makes.
    pub fn makes(&self) -> Columns {
        match self {
            Self::Scan(scan) => scan.fields.iter().map(|(column, _)| column.clone()).collect(),
            Self::Generate { yields, .. } | Self::Opaque { yields, .. } => yields.iter().cloned().collect(),
            Self::Working { columns, .. } => columns.iter().cloned().collect(),
            Self::Map(computed) => computed.iter().map(|(column, _)| column.clone()).collect(),
            Self::Semi(Match::Mark(column), _) | Self::Collect(_, column) => [column.clone()].into(),
            Self::Union(columns) => columns.iter().map(|(column, _)| column.clone()).collect(),
            Self::Aggregate(aggregate) => aggregate.columns().into_iter().collect(),
            Self::Window(window) => window.calls.iter().map(|call| call.column.clone()).collect(),
            _ => Columns::new(),
        }
    }

    /// Whether the columns of the input at `position` go on to the output.
    pub fn passes(&self, position: usize) -> bool {
        match self {
            Self::Union(_) | Self::Aggregate(_) | Self::Collect(..) | Self::Opaque { .. } => false,
            Self::Semi(..) | Self::Recursive(_) => position == 0,
            _ => true,
        }
    }
}

/// The types of the columns that we add.
#[derive(Clone, Debug, Default)]
pub struct Builtins {
    pub boolean: Rc<Type>,
    pub bigint: Rc<Type>,
    pub bytes: Rc<Type>,
}

/// The nodes of one query.
#[derive(Debug)]
pub struct OpTree {
    nodes: Vec<Node>,
    next_column: u32,
    pub types: Builtins,
}

impl OpTree {
    pub fn new(types: Builtins) -> Self {
        Self { nodes: Vec::new(), next_column: 0, types }
    }

    pub fn column(&mut self, ty: &Rc<Type>) -> Column {
        self.next_column += 1;
        Column { id: self.next_column, ty: ty.clone() }
    }

    /// A column for use within one delta rule. The same `number` gives the same name.
    pub fn scratch_column(&self, number: usize, ty: &Rc<Type>) -> Column {
        Column { id: self.next_column + 1 + number as u32, ty: ty.clone() }
    }

    pub fn add(&mut self, op: Op, inputs: impl Into<Vec<NodeId>>) -> NodeId {
        let inputs = inputs.into();
        let (mut columns, mut free) = (op.makes(), op.reads());
        for (position, input) in inputs.iter().enumerate() {
            free.extend(self[*input].free.iter().cloned());
            if op.passes(position) {
                columns.extend(self[*input].columns.iter().cloned());
            }
        }
        free.retain(|column| !inputs.iter().any(|input| self[*input].columns.contains(column)));
        let reads = |input: &Node| if input.free.is_empty() { 1 } else { input.correlated_reads.max(1) };
        let correlated_reads = inputs.iter().map(|input| reads(&self[*input])).fold(0, usize::saturating_add);
        let is_source = matches!(op, Op::Scan(_) | Op::Opaque { .. } | Op::Working { .. });
        let (can_change, is_single_row) =
            (is_source || inputs.iter().any(|input| self.can_change(*input)), self.gives_one_row(&op, &inputs));
        self.nodes.push(Node { op, inputs, columns, free, correlated_reads, can_change, is_single_row });
        NodeId(self.nodes.len() - 1)
    }

    pub fn size(&self) -> usize {
        self.nodes.len()
    }

    /// `root` and all that it reads, inputs first.
    pub fn reachable(&self, root: NodeId) -> Vec<NodeId> {
        let (mut found, mut waiting) = (std::collections::BTreeSet::new(), vec![root]);
        while let Some(id) = waiting.pop() {
            if found.insert(id) {
                waiting.extend(&self[id].inputs);
            }
        }
        found.into_iter().collect()
    }

    /// Offers each node under `root` to `replace`, inputs first, and returns the new root. A replacement
    /// has at least the columns of the node.
    pub fn rewrite(&mut self, root: NodeId, mut replace: impl FnMut(&mut Self, NodeId) -> Option<NodeId>) -> NodeId {
        let mut replaced = std::collections::HashMap::new();
        for id in self.reachable(root) {
            let inputs: Vec<_> = self[id].inputs.iter().map(|input| replaced[input]).collect();
            let current = if inputs == self[id].inputs { id } else { self.add(self[id].op.clone(), inputs) };
            replaced.insert(id, replace(self, current).unwrap_or(current));
        }
        replaced[&root]
    }

    /// If a column of the node is a time bucket of another that it has: that bucket.
    pub fn bucket(&self, id: NodeId, column: &Column) -> Option<Rc<Bucket>> {
        let mut maker = &self[id];
        while !maker.op.makes().contains(column) {
            maker = maker.inputs.iter().map(|input| &self[*input]).find(|input| input.columns.contains(column))?;
        }
        let Op::Map(computed) = &maker.op else { return None };
        let bucket = computed.iter().find(|(made, _)| made == column)?.1.bucket.clone();
        bucket.filter(|bucket| self[id].columns.contains(&bucket.column))
    }

    /// Whether the node's rows can differ between two refreshes.
    pub fn can_change(&self, id: NodeId) -> bool {
        self[id].can_change
    }

    /// Whether the node always has exactly one row.
    pub fn is_single_row(&self, id: NodeId) -> bool {
        self[id].is_single_row
    }

    fn gives_one_row(&self, op: &Op, inputs: &[NodeId]) -> bool {
        match op {
            Op::Aggregate(aggregate) => aggregate.keys.is_empty(),
            Op::Collect(..) | Op::Opaque { why: Afresh::Clock, .. } => true,
            Op::Generate { .. } => op.is_unit(),
            Op::Join(on) if !on.is_empty() => false,
            Op::Union(_) if inputs.len() > 1 => false,
            Op::Map(_) | Op::Union(_) | Op::Join(_) | Op::Lateral { .. } => {
                inputs.iter().all(|input| self.is_single_row(*input))
            }
            _ => false,
        }
    }
}

impl std::ops::Index<NodeId> for OpTree {
    type Output = Node;

    /// Every walk of the tree comes through here, and so answers a cancel.
    fn index(&self, id: NodeId) -> &Node {
        crate::interrupts::check();
        &self.nodes[id.0]
    }
}

impl std::ops::IndexMut<NodeId> for OpTree {
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id.0]
    }
}
