//! Cuts a query into the pieces that workers maintain, and the rest, which the coordinator computes from them.

use super::message::Template;
use super::placement::{self, Place, Places};
use super::tables::Distribution;
use crate::dvm::accumulators::Function;
use crate::dvm::expr::Expr;
use crate::dvm::logical::aggregate::{Aggregate, AggregateCall, Fold, Rule};
use crate::dvm::logical::passes::keys::{self, Keys};
use crate::dvm::logical::passes::top_n;
use crate::dvm::logical::tree::{NodeId, Op, OpTree, Scan, Table};
use crate::dvm::logical::window::{Window, WindowCall};
use crate::dvm::sql::{Input, Select, definition, print_without_deltas};
use crate::dvm::types::{Column, Columns, Family};
use crate::pg::Oid;
use std::collections::BTreeMap;
use std::rc::Rc;

/// Each is a stream table for every shard.
const MAX_PIECES: usize = 16;
/// A piece is printed with a copy of a node for each of its readers.
const MAX_PRINTED_NODES: usize = 5000;

/// A query that each group of shards maintains.
pub struct Piece {
    pub query: Template,
    pub columns: Vec<Column>,
    /// The tables that it reads, in the order of the template's.
    pub tables: Vec<Oid>,
    /// A distributed table, beside each of whose shards there is a part.
    pub beside: Oid,
    /// It reads only reference tables, and so has a part beside just the first shard.
    pub is_single: bool,
    /// The positions of the columns by which the coordinator looks its rows up.
    pub key: Vec<usize>,
    /// It has a row for each row of a distributed table, though the query has fewer.
    pub is_copy: bool,
}

/// A query over Citus's tables. An error is what it has that keeps it from being cut.
pub struct Splitter<'a> {
    tree: &'a mut OpTree,
    root: NodeId,
    tables: &'a BTreeMap<Oid, Distribution>,
    places: Places,
    keys: Keys,
    /// Each with the scan that stands for it on the coordinator.
    pieces: Vec<(Piece, NodeId)>,
}

impl<'a> Splitter<'a> {
    pub fn new(tree: &'a mut OpTree, root: NodeId, tables: &'a BTreeMap<Oid, Distribution>) -> Self {
        Self {
            places: placement::derive(tree, root, tables),
            keys: keys::derive(tree, root),
            tree,
            root,
            tables,
            pieces: Vec::new(),
        }
    }

    /// If the shards can compute the whole query: their group, and the columns that say where a row is.
    pub fn whole(&self) -> Option<(i64, &Columns)> {
        let Place::Shards(on) = &self.places[&self.root] else { return None };
        Some((on.group, &on.sure_keys))
    }

    pub fn into_whole(self, columns: Vec<Column>) -> Result<Piece, String> {
        self.piece(self.root, columns)
    }

    /// The coordinator's root, and each piece with the scan of it there, whose table is yet to be filled in.
    pub fn into_pieces(mut self) -> Result<(NodeId, Vec<(Piece, NodeId)>), String> {
        top_n::cap_ranks(self.tree, self.root);
        let (central, raw) = (self.central_nodes(), self.raw_nodes());
        let wanted: Columns = central.iter().flat_map(|id| self.tree[*id].op.reads()).collect();
        let mut made = BTreeMap::new();
        for &id in &central {
            let (mut op, inputs) = (self.tree[id].op.clone(), self.tree[id].inputs.clone());
            let is_cut = |input: &NodeId| central.binary_search(input).is_err();
            let is_on_shards = |input: &NodeId| is_cut(input) && matches!(self.places[input], Place::Shards(_));
            let shortcut = match (&mut op, &inputs[..]) {
                (Op::Opaque { .. }, _) if inputs.iter().any(is_cut) => {
                    return Err("a construct over Citus's tables that has none by itself".into());
                }
                (Op::Union(_), _) => None,
                (_, [_, _, ..]) if inputs.iter().any(|input| raw[input]) => {
                    return Err("a join that needs the rows of a distributed table on other nodes".into());
                }
                (Op::Aggregate(aggregate), [input]) if is_on_shards(input) && self.tree[id].free.is_empty() => {
                    self.regroup_partial_groups(aggregate, *input)?
                }
                (Op::Window(window), [input]) => match window.cap.take() {
                    Some(cap) if is_on_shards(input) => self.rank_leaders(window, cap, *input, &wanted)?,
                    _ => None,
                },
                _ => None,
            };
            for input in inputs.iter().filter(|input| shortcut.is_none() && is_cut(input)) {
                if !made.contains_key(input) {
                    let is_copy = raw[input] && !raw[&self.root];
                    made.insert(*input, self.gather(*input, *input, &wanted, is_copy)?);
                }
            }
            let node =
                shortcut.unwrap_or_else(|| self.tree.add(op, Vec::from_iter(inputs.iter().map(|input| made[input]))));
            made.insert(id, node);
        }
        Ok((made[&self.root], self.pieces))
    }

    /// The root and the nodes below it, down to those that are left to the workers. Inputs come first.
    fn central_nodes(&self) -> Vec<NodeId> {
        let mut central = std::collections::BTreeSet::from([self.root]);
        for id in self.tree.reachable(self.root).into_iter().rev() {
            if central.contains(&id) {
                let stays = |input: &&NodeId| {
                    matches!(self.places[input], Place::Coordinator)
                        || !self.tree[**input].free.is_empty()
                        || self.scans(**input).is_empty()
                };
                central.extend(self.tree[id].inputs.iter().filter(stays));
            }
        }
        central.into_iter().collect()
    }

    /// Whether each node has about as many rows as a distributed table.
    fn raw_nodes(&self) -> BTreeMap<NodeId, bool> {
        let mut raw = BTreeMap::new();
        for id in self.tree.reachable(self.root) {
            let is_raw = match &self.tree[id].op {
                Op::Scan(_) => matches!(self.places[&id], Place::Shards(_)),
                Op::Aggregate(_) | Op::Collect(..) | Op::Window(Window { cap: Some(_), .. }) => false,
                _ => self.tree[id].inputs.iter().any(|input| raw[input]),
            };
            raw.insert(id, is_raw);
        }
        raw
    }

    /// The tables at or below a node.
    fn scans(&self, id: NodeId) -> Vec<Rc<Table>> {
        let table = |id| if let Op::Scan(scan) = &self.tree[id].op { Some(scan.table.clone()) } else { None };
        self.tree.reachable(id).into_iter().filter_map(table).collect()
    }

    /// A grouping of the shards' own groups, if those tell enough.
    fn regroup_partial_groups(&mut self, whole: &Aggregate, input: NodeId) -> Result<Option<NodeId>, String> {
        let (mut keys, mut partials, mut calls, mut means) = (whole.keys.clone(), Vec::new(), Vec::new(), Vec::new());
        for call in &whole.calls {
            let (column, bigint) = (call.column.clone(), self.tree.types.bigint.clone());
            let mut add = |tree: &mut OpTree, column: Column, partial: Fold| {
                let (held, function) = (tree.column(&column.ty), partial.function);
                partials.push(AggregateCall::folded(held.clone(), partial));
                calls.push(AggregateCall::internal(
                    column,
                    if function == Function::Count { Function::Total } else { function },
                    &held,
                ));
            };
            match &call.rule {
                Rule::Distinct | Rule::Fold(Fold { distinct: true, .. }) => {
                    keys.extend(call.expr.columns.iter().cloned());
                    calls.push(call.clone());
                }
                Rule::Fold(fold) if fold.function.has_partials() => match fold.function.sum_of_mean() {
                    // A sum of reals would be rounded to a real.
                    Some(_) if fold.argument.as_ref().is_some_and(|value| value.ty.family == Family::Float4) => {
                        return Ok(None);
                    }
                    Some(function) => {
                        let [total, count] = [&column.ty, &bigint].map(|ty| self.tree.column(ty));
                        add(self.tree, total.clone(), Fold { function, name: "sum".into(), ..fold.clone() });
                        add(
                            self.tree,
                            count.clone(),
                            Fold { function: Function::Count, name: "count".into(), ..fold.clone() },
                        );
                        means.push((column, Expr::mean(&total, &count)));
                    }
                    None => add(self.tree, column, fold.clone()),
                },
                _ => return Ok(None),
            }
        }
        if whole.spelled_by.is_some() || keys.iter().any(|key| !key.ty.sortable || !key.ty.storable) {
            return Ok(None);
        }
        let partial = self.tree.aggregate(input, keys, partials);
        self.places.insert(partial, self.places[&input].clone());
        let rows =
            self.add_piece(partial, self.tree[partial].columns.clone(), &whole.keys.iter().cloned().collect(), false)?;
        let groups = self.tree.aggregate(rows, whole.keys.clone(), calls);
        Ok(Some(self.tree.map(groups, means)))
    }

    /// A row that is within the first so many of all is so within its shard too.
    fn rank_leaders(
        &mut self,
        window: &Window,
        (rank, bound): (Column, i64),
        input: NodeId,
        wanted: &Columns,
    ) -> Result<Option<NodeId>, String> {
        if !window.calls.iter().all(WindowCall::is_rank) {
            return Ok(None);
        }
        let ranked = self.tree.add(Op::Window(window.clone()), [input]);
        let leaders = self.tree.add(Op::Filter(vec![self.tree.at_most(&rank, bound)]), [ranked]);
        self.places.insert(leaders, self.places[&input].clone());
        let rows = self.gather(leaders, input, wanted, false)?;
        Ok(Some(self.tree.add(Op::Window(window.clone()), [rows])))
    }

    /// Makes a piece of the rows of `id`, with those columns of `like` that are wanted.
    fn gather(&mut self, id: NodeId, like: NodeId, wanted: &Columns, is_copy: bool) -> Result<NodeId, String> {
        let (columns, key) = (&self.tree[like].columns & wanted, self.keys.get(&like).cloned());
        let key = key.filter(|key| key.is_subset(&columns)).unwrap_or_default();
        self.add_piece(id, columns, &key, is_copy)
    }

    fn add_piece(&mut self, id: NodeId, columns: Columns, key: &Columns, is_copy: bool) -> Result<NodeId, String> {
        if self.pieces.len() == MAX_PIECES {
            return Err(format!("a query that needs more than {MAX_PIECES} partial results from the workers"));
        }
        let columns = Vec::from_iter(columns);
        let key = (0..columns.len()).filter(|position| key.contains(&columns[*position])).collect();
        let fields =
            columns.iter().enumerate().map(|(position, column)| (column.clone(), attribute(position))).collect();
        let scan = self.tree.add(Op::Scan(Scan { table: Rc::default(), fields }), []);
        self.pieces.push((Piece { key, is_copy, ..self.piece(id, columns)? }, scan));
        Ok(scan)
    }

    fn piece(&self, id: NodeId, columns: Vec<Column>) -> Result<Piece, String> {
        if let Some(column) = columns.iter().find(|column| !column.ty.storable) {
            return Err(format!("an intermediate result of type {}", column.ty.sql));
        }
        let is_hashed = |table: &Oid| matches!(self.tables.get(table), Some(Distribution::Hashed { .. }));
        let (read, is_single) = (self.scans(id), matches!(self.places[&id], Place::Anywhere));
        let tables = Vec::from_iter(read.iter().map(|table| table.oid));
        let beside = tables.iter().chain(self.tables.keys()).copied().find(is_hashed);
        let beside = beside.ok_or("a query whose only tables on Citus are reference tables")?;
        let query =
            Template::new(&self.print(id, &columns, &tables)?, read.iter().map(|table| table.name.clone()).collect());
        Ok(Piece { query, columns, tables, beside, is_single, key: Vec::new(), is_copy: false })
    }

    /// With a gap for the name of each table.
    fn print(&self, root: NodeId, columns: &[Column], tables: &[Oid]) -> Result<String, String> {
        let mut printed = BTreeMap::<NodeId, (Input, usize)>::new();
        for id in self.tree.reachable(root) {
            let mut node = self.tree[id].clone();
            if let Op::Scan(Scan { table, .. }) = &mut node.op {
                let number = tables.iter().position(|oid| *oid == table.oid).expect("it is read");
                *table = Rc::new(Table { name: Template::gap(number), only: table.only, ..Table::default() });
            }
            let (inputs, sizes): (Vec<_>, Vec<_>) = node.inputs.iter().map(|input| printed[input].clone()).unzip();
            let size = sizes.into_iter().sum::<usize>() + 1;
            if size > MAX_PRINTED_NODES {
                return Err("a query that is too large to send to the workers".into());
            }
            let rows = Rc::new(definition(&node, &inputs));
            printed.insert(id, (Input { id, columns: node.columns, rows, is_single_row: false }, size));
        }
        let typed = |column: &Column| {
            Expr::new(format_args!("{column}::{}{}", column.ty.sql, column.ty.collate), &column.ty, [column])
        };
        let targets = Vec::from_iter(columns.iter().map(|column| (column, typed(column))));
        Ok(print_without_deltas(
            &Select::of(&printed[&root].0).compute_each(targets.iter().map(|(column, value)| (*column, value))),
        ))
    }
}

/// The name of a column in the table that holds a piece's rows on the coordinator.
pub fn attribute(position: usize) -> String {
    format!("v{position}")
}
