//! Lowers an analysed query into an OpTree.
//!
//! An expression is first *bound*: copied, with each reference to a table, subquery, aggregate or
//! window function replaced by a placeholder `Var` whose `varno` is a column's id. The server's
//! deparser then prints it.

mod aggregate;
mod aggregate_call;
mod bound;
mod bucket;
mod call;
mod comparison;
mod expression;
mod from;
mod generator;
mod guard;
mod index_paths;
mod json;
mod kernel;
mod predicate;
mod printable;
mod printed_cte;
mod record;
mod recursion;
mod risk;
mod select;
mod set_operation;
mod set_order;
mod shape;
mod sublink;
mod time_kernel;
mod trail;
mod whole_row;
mod window;

use super::survey::{Expanded, Obstacle};
use super::volatility;
use crate::dvm::expr::SortKey;
use crate::dvm::logical::tree::{NodeId, OpTree, Table};
use crate::dvm::types::{Column, Type};
use crate::pg::node::{Memory, Node, Query, ValueType};
use crate::pg::relation::SourceId;
use crate::pg::{self, Oid};
use std::cell::OnceCell;
use std::collections::HashMap;
use std::rc::Rc;

/// Grouping sets and CTEs can multiply a query's operators. Past this, it is recomputed.
const MAX_OPERATORS: usize = 20_000;

type Lowered<T> = Result<T, Obstacle>;

fn no_rule<T>(what: &str) -> Lowered<T> {
    Err(Obstacle::NoRule(what.into()))
}

/// The rows of a query.
#[derive(Clone)]
struct Output {
    node: NodeId,
    columns: Vec<Column>,
    /// Its ORDER BY, which a reader that has none of its own goes by.
    order: Vec<SortKey>,
}

/// What the `Var`s of one query mean.
struct Scope<'a> {
    query: Query<'a>,
    /// By range table index and attribute number.
    columns: HashMap<(i32, i16), Column>,
    /// The aggregates and GROUPING calls, once the rows are grouped.
    aggregates: Vec<(Node<'a>, Column)>,
    /// Bound conditions. A row for which one holds never reaches the part that is being bound.
    exits: Vec<Node<'a>>,
    /// That part is to be evaluated by an operator of its own, and so for all rows.
    is_detached: bool,
    /// The CTEs that have been lowered, by name.
    ctes: HashMap<String, Output>,
    /// The order of the only item of FROM.
    order: Vec<SortKey>,
}

/// A tree in the making.
struct Lowering<'a> {
    memory: Memory<'a>,
    tree: OpTree,
    /// The innermost last.
    scopes: Vec<Scope<'a>>,
    /// Nodes that an operator below has computed, and that are bound to its column.
    computed: HashMap<Node<'a>, Column>,
    /// The columns that placeholders stand for, by id.
    placeholders: HashMap<u32, Column>,
    types: HashMap<ValueType, Rc<Type>>,
    tables: HashMap<SourceId, Rc<Table>>,
    key_of: KeyOf,
    /// What is being bound goes to a function that might fail.
    may_fail: bool,
    /// The columns that number the rows of set-returning functions.
    ordinals: Vec<Column>,
    /// Of the calls whose bodies are being lowered, the innermost last.
    arguments: Vec<call::Arguments<'a>>,
    reads_clock: bool,
    /// The query makes times of text, which is then checked first.
    parses_times: bool,
    helpers: OnceCell<record::Helpers>,
}

/// Gives the positions of the columns that tell a table's rows apart, if it is a stream table.
pub type KeyOf = fn(Oid) -> Option<Vec<usize>>;

/// The tree, its root and the query's columns. Constants are printed under the current settings.
pub fn lower(
    Expanded { query, parses_times }: Expanded,
    key_of: KeyOf,
) -> Result<(OpTree, NodeId, Vec<Column>), Obstacle> {
    let mut lowering = Lowering {
        memory: query.node().memory(),
        tree: OpTree::new(pg::builtins()),
        scopes: Vec::new(),
        computed: HashMap::new(),
        placeholders: HashMap::new(),
        types: HashMap::new(),
        tables: HashMap::new(),
        key_of,
        may_fail: false,
        ordinals: Vec::new(),
        arguments: Vec::new(),
        reads_clock: volatility::reads_clock(query.node()),
        parses_times,
        helpers: OnceCell::new(),
    };
    let output = lowering.query(query)?;
    Ok((lowering.tree, output.node, output.columns))
}

impl<'a> Lowering<'a> {
    fn scope(&mut self) -> &mut Scope<'a> {
        self.scopes.last_mut().expect("a query is being lowered")
    }

    /// Runs `work` as from the query that is so many levels up.
    fn levels_up<T>(&mut self, levels: u32, work: impl FnOnce(&mut Self) -> T) -> T {
        let inner = self.scopes.split_off(self.scopes.len() - levels as usize);
        let result = work(self);
        self.scopes.extend(inner);
        result
    }
}
