//! A window over one small table, maintained by the operator and checked against the reference.

use super::super::PartitionWalker;
use super::memory::Memory;
use super::reference::recomputed;
use crate::batch::{Image, Row, Value};
use crate::dvm::accumulators::Method;
use crate::dvm::evaluate::RangeTest;
use crate::dvm::expr::SortKey;
use crate::dvm::logical::frame::{Bound, Frame, FrameMode};
use crate::dvm::logical::tree::{Builtins, Op, OpTree};
use crate::dvm::logical::window::{Window, WindowCall, WindowFunction};
use crate::dvm::state::{Churn, IndexColumn, Layout, Locator, OrderedIndex};
use crate::dvm::testing::{MockEvaluate, ty};
use crate::dvm::types::{Column, Columns, Family, Type};
use std::collections::BTreeMap;
use std::rc::Rc;

/// The input's columns. `PRICE` is a numeric of one scale, and `AMOUNT` one of any.
pub const ID: usize = 0;
pub const PARTITION: usize = 1;
pub const KEY: usize = 2;
pub const SECOND_KEY: usize = 3;
pub const INTEGER: usize = 4;
pub const BIGINT: usize = 5;
pub const PRICE: usize = 6;
pub const AMOUNT: usize = 7;
pub const FLOAT: usize = 8;
pub const INPUTS: usize = 9;

/// The second key with this value counts as too long for the index.
pub const LONG: i64 = 9;

#[derive(Clone, Copy, Debug)]
pub enum Edge {
    Unbounded,
    Peers,
    Rows(i64),
    Preceding(i64),
    Following(i64),
}

#[derive(Clone, Copy, Debug)]
pub enum What {
    RowNumber,
    Rank,
    DenseRank,
    Shift(i64, Option<usize>),
    Nth(usize, i64),
    Last(usize),
    Fold(Method, Option<usize>),
}

#[derive(Clone, Debug, Default)]
pub struct Definition {
    /// For each sort key: whether it descends, and whether NULLs are first.
    pub order: Vec<(bool, bool)>,
    pub calls: Vec<(What, [Edge; 2])>,
    /// On the first call that is a rank.
    pub cap: Option<i64>,
    /// Ties come from `ID` alone, so that an update can keep its place.
    pub keyed: bool,
    pub budget: Option<usize>,
}

pub struct Fixture {
    definition: Definition,
    pub window: Window,
    layout: Layout,
    pub state: Memory,
    pub table: Vec<Row>,
}

fn frame(edges: [Edge; 2]) -> Frame {
    let range = |preceding, offset| Bound::Range {
        preceding,
        test: RangeTest { function: 0, offset: Value::Word(offset), ty: ty(Family::Integer, 4) },
    };
    let [start, end] = edges.map(|edge| match edge {
        Edge::Unbounded => Bound::Unbounded,
        Edge::Peers => Bound::Peers,
        Edge::Rows(rows) => Bound::Rows(rows),
        Edge::Preceding(offset) => range(true, offset),
        Edge::Following(offset) => range(false, offset),
    });
    let mode = if edges.iter().any(|edge| matches!(edge, Edge::Rows(_))) { FrameMode::Rows } else { FrameMode::Range };
    Frame { mode, start, end, ..Frame::default() }
}

fn call(tree: &mut OpTree, inputs: &[Column], what: What, edges: [Edge; 2]) -> WindowCall {
    let (bigint, input) = (ty(Family::Integer, 8), |position: usize| inputs[position].clone());
    let (function, ty) = match what {
        What::RowNumber => (WindowFunction::RowNumber, bigint),
        What::Rank => (WindowFunction::Rank(None), bigint),
        What::DenseRank => (WindowFunction::DenseRank, bigint),
        What::Shift(by, default) => {
            (WindowFunction::Shift { value: input(INTEGER), by, default: default.map(input) }, bigint)
        }
        What::Nth(value, n) => (WindowFunction::Nth(input(value), n), input(value).ty),
        What::Last(value) => (WindowFunction::Last(input(value)), input(value).ty),
        What::Fold(method, argument) => {
            let result = match (method, argument) {
                (Method::Count, _) | (_, None) => bigint,
                (Method::Sum, Some(BIGINT)) => ty(Family::Numeric, -1),
                (_, Some(argument)) => input(argument).ty,
            };
            (WindowFunction::Fold { method, argument: argument.map(input), sliding: None }, result)
        }
    };
    let column = tree.column(&ty);
    WindowCall { column, name: None, sql: String::new(), reads: Columns::new(), frame: frame(edges), function }
}

impl Fixture {
    pub fn new(definition: Definition, table: Vec<Row>) -> Self {
        let (integer, bigint, numeric) = (ty(Family::Integer, 4), ty(Family::Integer, 8), ty(Family::Numeric, -1));
        let long = Rc::new(Type { short: false, ..Type::clone(&integer) });
        let price = Rc::new(Type { modifier: 1, ..Type::clone(&numeric) });
        let types = [&integer, &integer, &integer, &long, &integer, &bigint, &price, &numeric, &ty(Family::Float8, 8)];
        let mut tree = OpTree::new(Builtins { bigint: bigint.clone(), ..Builtins::default() });
        let inputs = types.map(|ty| tree.column(ty)).to_vec();
        let input = tree.add(Op::Generate { sql: String::new(), yields: inputs.clone(), reads: Columns::new() }, []);
        let order = definition.order.iter().zip(&inputs[KEY..]).map(|((descending, nulls_first), column)| SortKey {
            column: column.clone(),
            descending: *descending,
            nulls_first: *nulls_first,
        });
        let calls =
            Vec::from_iter(definition.calls.iter().map(|(what, edges)| call(&mut tree, &inputs, *what, *edges)));
        let id = tree.window(input, vec![inputs[PARTITION].clone()], order.collect(), calls.clone());
        let Op::Window(mut window) = tree[id].op.clone() else { unreachable!() };
        if let Some(cap) = definition.cap {
            calls.iter().for_each(|call| window.cap_at(&call.column, cap));
        }
        let mut layout = Layout {
            order: None,
            churn: Churn::Scattered,
            result_key: None,
            table: String::new(),
            columns: inputs.into_iter().chain(window.calls.iter().map(|call| call.column.clone())).collect(),
            extras: Vec::new(),
            locator: Locator::hash([]),
            present: None,
        };
        let key = |key: &SortKey| IndexColumn {
            position: layout.position(&key.column),
            descending: key.descending,
            nulls_first: key.nulls_first,
        };
        let keys = Vec::from_iter(window.indexed_order().iter().map(key));
        let state = Memory::new(keys.iter().map(|key| (key.position, key.descending, key.nulls_first)).collect());
        layout.order = Some(OrderedIndex { keys, has_long_rows: true });
        let this = Self { definition, window, layout, state, table };
        let rows = this.table.iter().zip(1..).map(|(row, copy)| this.state_row(row, copy));
        this.state.load(recomputed(&this.window, &this.layout, rows.collect()));
        this
    }

    /// Both hashes have few values, so that they collide.
    fn state_row(&self, input: &Row, copy: i64) -> Row {
        let identity = if self.definition.keyed { &input[..=ID] } else { &input[..] };
        let tie = (i64::from(crc32fast::hash(&Image::of(identity)) % 8) - 4) << 32;
        let long = self.window.indexed_order().len() > 1 && input[SECOND_KEY] == Value::Word(LONG);
        let mut row = input.clone();
        row.resize(self.layout.columns.len(), Value::Null);
        row.extend([input[PARTITION].word().unwrap_or(0) % 2, tie + copy, long.into()].map(Value::Word));
        row
    }

    /// Applies changes and checks the state. Returns whether no partition had to be recomputed.
    pub fn change(&mut self, deleted: &[Row], inserted: &[Row]) -> bool {
        let mut weights = BTreeMap::<Row, i64>::new();
        for row in deleted {
            self.table.remove(self.table.iter().position(|stored| stored == row).unwrap());
            *weights.entry(self.state_row(row, 0)).or_default() -= 1;
        }
        for row in inserted {
            self.table.push(row.clone());
            *weights.entry(self.state_row(row, 0)).or_default() += 1;
        }
        let mut changes = Vec::from_iter(weights.into_iter().filter(|(_, weight)| *weight != 0));
        self.state.reads.set(0);
        self.state.writes.set(0);
        let given_up = self.maintain(&mut changes).unwrap();
        let (reads, writes) = (self.state.reads.get(), self.state.writes.get());

        let (mut stored, expected) = (self.state.rows(), recomputed(&self.window, &self.layout, self.state.rows()));
        stored.retain(|row| !given_up.contains(&row[PARTITION]));
        assert_eq!(stored.iter().find(|row| !expected.contains(row)), None, "expected {expected:?}");
        assert_eq!(sorted(expected.iter().map(|row| &row[..INPUTS])), sorted(self.table.iter().map(|row| &row[..])));
        let place = |row: &Row| {
            let keys = &row[PARTITION..KEY + self.window.order.len()];
            [keys, &row[self.layout.columns.len()..]].concat()
        };
        assert!(expected.windows(2).all(|pair| place(&pair[0]) != place(&pair[1])), "two rows share a place");

        self.state.load(expected);
        self.state.reads.set(reads);
        self.state.writes.set(writes);
        given_up.is_empty()
    }

    pub fn with_operator<T>(&self, run: impl FnOnce(&PartitionWalker) -> T) -> T {
        let (server, budget) = (MockEvaluate::default(), self.definition.budget.unwrap_or(usize::MAX));
        run(&PartitionWalker::new(&self.window, &self.layout, &self.state, &server, budget))
    }

    pub fn weighted(&self, row: &Row, weight: i64) -> (Row, i64) {
        (self.state_row(row, 0), weight)
    }

    /// The partitions that have to be recomputed.
    pub fn maintain(&self, changes: &mut [(Row, i64)]) -> crate::error::Result<Vec<Value<'static>>> {
        self.with_operator(|operator| {
            operator.sort(changes);
            let mut given_up = Vec::new();
            for changes in changes.chunk_by(|a, b| operator.compare_partitions(&a.0, &b.0).is_eq()) {
                given_up.extend((!operator.maintain(changes)?).then(|| changes[0].0[PARTITION].clone()));
            }
            Ok(given_up)
        })
    }
}

fn sorted<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}
