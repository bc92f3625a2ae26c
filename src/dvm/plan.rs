//! An OpTree cut into stages. A stage keeps its rows in a state table, where later operators read
//! them as they would read a source.

use super::expr::{Column, Type};
use super::passes::{keys, prune, top_n};
use super::tree::{NodeId, Op, OpTree, Padding};
use std::collections::BTreeMap;
use std::rc::Rc;

/// A node that has several readers is stored once its SQL would name more tables than this.
const MAX_REPEATED_TABLES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StageKind {
    /// Groups with their accumulators.
    Accumulate,
    /// Groups that are read again from the input when they change.
    Reread,
    /// Outer rows with the results of their subquery.
    Lateral,
    /// Input rows in order, with their window values.
    Window,
    /// The last result of a query that has no delta rule.
    Afresh,
    /// The rows of an operator that would be costly to evaluate where it is read.
    Copy,
}

/// How a table's rows are found: by an index on the columns at these positions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Locator {
    /// With no columns, there is no index and the table is scanned.
    Columns(Vec<usize>),
    Hash(Vec<usize>),
}

/// A function takes at most 100 arguments, and a few columns find a row as well as all.
pub const MAX_HASHED_COLUMNS: usize = 64;

impl Locator {
    pub fn hash(positions: impl IntoIterator<Item = usize>) -> Self {
        let positions: Vec<_> = positions.into_iter().take(MAX_HASHED_COLUMNS).collect();
        if positions.is_empty() { Self::Columns(positions) } else { Self::Hash(positions) }
    }

    pub fn best(types: &[Rc<Type>], key: Vec<usize>) -> Self {
        let direct = key.len() <= 3 && key.iter().all(|position| types[*position].fits_btree());
        if direct { Self::Columns(key) } else { Self::hash(key) }
    }

    pub fn positions(&self) -> &[usize] {
        let (Self::Columns(positions) | Self::Hash(positions)) = self;
        positions
    }
}

/// The table holds `columns` as `v0`, `v1`..., then the locator's hash, then `extras`.
#[derive(Clone, Debug)]
pub struct Stage {
    pub kind: StageKind,
    /// The state table's name, without its schema.
    pub table: String,
    pub columns: Vec<Column>,
    pub extras: Vec<(&'static str, Rc<Type>)>,
    pub locator: Locator,
    /// Rows for which this column is NULL are state, but not output.
    pub present: Option<Column>,
}

impl Stage {
    pub fn position(&self, column: &Column) -> usize {
        self.columns.iter().position(|own| own == column).expect("the stage holds the column")
    }

    /// Every attribute of the state table.
    pub fn attributes(&self) -> Vec<(String, Rc<Type>)> {
        let values = self.columns.iter().enumerate().map(|(n, column)| (format!("v{n}"), column.ty.clone()));
        values.chain(self.extras.iter().map(|(name, ty)| (name.to_string(), ty.clone()))).collect()
    }
}

#[derive(Debug)]
pub struct Plan {
    pub tree: OpTree,
    pub root: NodeId,
    /// The result's columns, in order.
    pub columns: Vec<Column>,
    /// The positions of those that tell its rows apart.
    pub key: Option<Vec<usize>>,
    pub stages: BTreeMap<NodeId, Stage>,
    /// How many operators read each node.
    pub readers: Vec<u32>,
}

impl Plan {
    /// State tables are named after `prefix`. Fails with the reason if one cannot be made.
    pub fn new(mut tree: OpTree, input: NodeId, outputs: Vec<Column>, prefix: &str) -> Result<Self, String> {
        let (root, columns) = tree.union(vec![(input, outputs)]);
        let keys = keys::derive(&tree, root);
        top_n::cap_ranks(&mut tree, root);
        prune::prune(&mut tree, root, &keys);
        let order = tree.reachable(root);
        let mut readers = vec![0; tree.size()];
        order.iter().flat_map(|id| &tree[*id].inputs).for_each(|input| readers[input.0] += 1);
        let key = keys.get(&root).map(|key| (0..columns.len()).filter(|n| key.contains(&columns[*n])).collect());
        let mut plan = Self { tree, root, columns, key, stages: BTreeMap::new(), readers };
        let mut tables = vec![1; plan.tree.size()];
        for id in order {
            tables[id.0] = plan.tree[id].inputs.iter().map(|input| tables[input.0]).sum::<usize>().max(1);
            if let Some(kind) = plan.stage_kind(id, tables[id.0]) {
                let stage = plan.lay_out(id, kind, format!("{prefix}_{}", plan.stages.len() + 1), &keys)?;
                plan.stages.insert(id, stage);
                tables[id.0] = 1;
            }
        }
        Ok(plan)
    }

    pub fn is_stage(&self, id: NodeId, kind: StageKind) -> bool {
        self.stages.get(&id).is_some_and(|stage| stage.kind == kind)
    }

    /// For an aggregate whose rows are the result's, and mostly tell its state: the position in the
    /// result of each of its columns.
    pub fn shown_groups(&self, id: NodeId) -> Option<Vec<usize>> {
        let (Op::Union(columns), Op::Aggregate(aggregate)) = (&self.tree[self.root].op, &self.tree[id].op) else {
            return None;
        };
        let is_last = self.tree[self.root].inputs == [id] && self.is_stage(id, StageKind::Accumulate);
        let own = Some(&self.stages.get(&id)?.columns)
            .filter(|own| is_last && own.len() == columns.len() && aggregate.is_told_by_values())?;
        own.iter().map(|column| columns.iter().position(|(_, from)| from[0] == *column)).collect()
    }

    /// Whether the result's rows can be found by these columns. Of a group that is looked up in the
    /// result, only the keys are known.
    pub fn can_locate_by(&self, key: &[usize]) -> bool {
        let last = self.tree[self.root].inputs[0];
        match (self.shown_groups(last), &self.tree[last].op) {
            (Some(shown), Op::Aggregate(aggregate)) => {
                key.iter().all(|own| shown[..aggregate.keys.len()].contains(own))
            }
            _ => true,
        }
    }

    /// Whether the node has a delta of its own. A correlated one is only evaluated, row by row.
    pub fn has_delta(&self, id: NodeId) -> bool {
        self.tree[id].free.is_empty() && !matches!(self.tree[id].op, Op::Collect(..))
    }

    fn stage_kind(&self, id: NodeId, tables: usize) -> Option<StageKind> {
        let node = &self.tree[id];
        match &node.op {
            _ if !self.has_delta(id) => None,
            Op::Aggregate(aggregate) if aggregate.accumulates() => Some(StageKind::Accumulate),
            Op::Aggregate(_) => Some(StageKind::Reread),
            Op::Lateral { .. } if self.tree.can_change(node.inputs[1]) => Some(StageKind::Lateral),
            Op::Window(_) => Some(StageKind::Window),
            Op::Opaque { .. } => Some(StageKind::Afresh),
            // No index lookup reaches into a full join.
            Op::Outer(Padding::Full, _) if self.is_joined(id) => Some(StageKind::Copy),
            _ if self.readers[id.0] > 1 && tables > MAX_REPEATED_TABLES => Some(StageKind::Copy),
            _ => None,
        }
    }

    /// Whether a join reads the node with no stateful operator in between.
    fn is_joined(&self, id: NodeId) -> bool {
        let readers =
            self.tree.reachable(self.root).into_iter().filter(|reader| self.tree[*reader].inputs.contains(&id));
        readers.into_iter().any(|reader| match self.tree[reader].op {
            Op::Join(_) | Op::Outer(..) | Op::Semi(..) => true,
            Op::Filter(_) | Op::Map(_) | Op::Union(_) => self.is_joined(reader),
            _ => false,
        })
    }

    fn lay_out(&mut self, id: NodeId, kind: StageKind, table: String, keys: &keys::Keys) -> Result<Stage, String> {
        let types = self.tree.types.clone();
        let first = self.tree.column(&types.boolean);
        let node = &self.tree[id];
        let of = |id: NodeId| self.tree[id].columns.iter().cloned();
        let mut stage = Stage {
            kind,
            table,
            columns: of(id).collect(),
            extras: vec![("hash", types.bigint.clone())],
            locator: Locator::hash(0..node.columns.len()),
            present: None,
        };
        match (&node.op, kind) {
            (Op::Aggregate(aggregate), _) => {
                stage.columns = aggregate.columns();
                stage.locator = Locator::hash(0..aggregate.keys.len());
                if kind == StageKind::Accumulate {
                    let keys: Vec<_> = aggregate.keys.iter().map(|key| key.ty.clone()).collect();
                    stage.locator = Locator::best(&keys, (0..keys.len()).collect());
                    stage.extras.push(("state", types.bytes));
                }
            }
            (Op::Lateral { pad }, StageKind::Lateral) => {
                stage.columns = of(node.inputs[0]).chain(of(node.inputs[1])).chain([first.clone()]).collect();
                stage.locator = Locator::hash(0..of(node.inputs[0]).len());
                stage.present = Some(first).filter(|_| !pad && !self.tree.is_single_row(node.inputs[1]));
            }
            (Op::Window(window), _) => {
                stage.columns = of(node.inputs[0]).chain(window.calls.iter().map(|call| call.column.clone())).collect();
                let inputs = &self.tree[node.inputs[0]].columns;
                let key = keys.get(&node.inputs[0]).filter(|key| key.is_subset(inputs)).unwrap_or(inputs);
                stage.locator = Locator::hash(key.iter().map(|column| stage.position(column)));
                stage.extras.extend([("tie", types.bigint), ("long", types.boolean)]);
                stage.present = window.cap.as_ref().map(|(rank, _)| rank.clone());
            }
            _ => {}
        }
        match stage.columns.iter().find(|column| !column.ty.storable) {
            Some(column) => Err(format!("an intermediate result of type {}", column.ty.sql)),
            None if stage.columns.len() > 1590 => Err("an intermediate result of over 1,590 columns".into()),
            None => Ok(stage),
        }
    }
}
