//! A plan is a value. What a refresh runs, what EXPLAIN shows and what is stored are all read from it.

use super::choose::choose;
use super::fixpoint::Loop;
use super::hot_keys;
use crate::dvm::logical::passes::statistics::{Selectivity, Statistics};
use crate::dvm::logical::passes::{self, keys, prune, top_n};
use crate::dvm::logical::tree::{NodeId, Op, OpTree};
use crate::dvm::operators::{Cliff, Context, Description, Operator, Switches, Target};
use crate::dvm::sql::{Input, Select, state_rows};
use crate::dvm::state::{Churn, Layout};
use crate::dvm::types::Column;
use std::collections::BTreeMap;
use std::rc::Rc;

/// A table has at most 1,600 columns, and a state needs a few for itself.
const MAX_STATE_COLUMNS: usize = 1590;

/// Each is a table, and takes a few entries of the server's table of locks.
const MAX_STATES: usize = 500;

/// One turn of a differential refresh.
pub(super) struct Turn {
    pub id: NodeId,
    pub reads: Vec<NodeId>,
    /// The deltas that no later turn reads.
    pub releases: Vec<NodeId>,
}

/// How a query is maintained.
pub struct Plan {
    pub context: Context,
    /// Each after its inputs.
    pub(super) operators: BTreeMap<NodeId, Box<dyn Operator>>,
    pub(super) turns: Vec<Turn>,
    /// By the node of each recursive CTE.
    pub(super) loops: BTreeMap<NodeId, Loop>,
    pub(super) hot_keys: Vec<(NodeId, Cliff)>,
    /// The positions of the result's columns that tell its rows apart.
    pub key: Option<Vec<usize>>,
}

impl Plan {
    /// Fails with the reason if one cannot be made.
    pub fn new(
        mut tree: OpTree,
        rows: (NodeId, Vec<Column>),
        target: Target,
        switches: Switches,
        (statistics, selectivity): (Statistics, Selectivity),
    ) -> Result<Self, String> {
        let (written, result) = tree.union(vec![rows]);
        let key = keys::derive(&tree, written).remove(&written);
        let key = key.map(|key| (0..result.len()).filter(|n| key.contains(&result[*n])).collect());
        let root = passes::reshape(&mut tree, written, statistics, selectivity);
        let keys = keys::derive(&tree, root);
        top_n::cap_ranks(&mut tree, root);
        prune::prune(&mut tree, root, &keys);
        let (order, mut readers) = (tree.reachable(root), BTreeMap::<_, Vec<_>>::new());
        for &id in &order {
            tree[id].inputs.iter().for_each(|input| readers.entry(*input).or_default().push(id));
        }
        let (planned, layouts) = Default::default();
        let mut context = Context { tree, root, result, keys, readers, switches, target, planned, layouts };
        let (mut operators, mut tables) = (BTreeMap::new(), BTreeMap::new());
        for id in order {
            let named = context.tree[id].inputs.iter().map(|input| tables[input]).fold(0, usize::saturating_add).max(1);
            let named = if matches!(context.tree[id].op, Op::Recursive(_)) { 1 } else { named };
            let operator = choose(&context, id, named);
            tables.insert(id, if operator.layout().is_some() { 1 } else { named });
            enter(&mut context, id, operator.layout())?;
            if context.layouts.len() > MAX_STATES {
                return Err(format!("a query that needs more than {MAX_STATES} states"));
            }
            operators.insert(id, operator);
        }
        let turns = turns(&operators, root);
        let loops = operators.keys().filter_map(|id| Some((*id, Loop::of(&context.tree, *id, &turns)?))).collect();
        Ok(Self { turns, loops, hot_keys: hot_keys::find(&context, statistics), context, operators, key })
    }

    /// The states, each after those that its operator reads.
    pub fn layouts(&self) -> &BTreeMap<NodeId, Rc<Layout>> {
        &self.context.layouts
    }

    /// For each state, which of the query's scans it holds rows of.
    pub fn scans_of_states(&self) -> Vec<Vec<usize>> {
        let tree = &self.context.tree;
        let scans = |id: NodeId| {
            Vec::from_iter(tree.reachable(id).into_iter().filter(|id| matches!(tree[*id].op, Op::Scan(_))))
        };
        let all = scans(self.context.root);
        self.layouts()
            .keys()
            .map(|id| scans(*id).iter().filter_map(|scan| all.binary_search(scan).ok()).collect())
            .collect()
    }

    fn last_layout(&self) -> Option<&Rc<Layout>> {
        self.layouts().values().next_back()
    }

    /// How the last state changes, and with it most likely the result.
    pub fn churn(&self) -> Churn {
        self.last_layout().map_or(Churn::Scattered, |layout| layout.churn)
    }

    /// The result's columns by which the last operator looks up its rows there, if it does.
    pub fn result_key(&self) -> Option<&[usize]> {
        self.last_layout()?.result_key.as_deref()
    }

    /// Whether the result's rows can be found by these columns.
    pub fn can_locate_by(&self, key: &[usize]) -> bool {
        self.result_key().is_none_or(|known| key.iter().all(|position| known.contains(position)))
    }

    /// It is the same for two plans only if they compute the same, in the same way.
    pub fn meaning(&self) -> Vec<String> {
        let nodes = self.operators.keys().map(|id| format!("{id:?} {:?}", self.context.tree[*id]));
        nodes.chain([format!("{:?}", self.context.result)]).collect()
    }

    /// Whether refreshes with different changes can run side by side.
    pub fn commutes(&self) -> bool {
        self.turns.iter().all(|turn| self.operators[&turn.id].commutes())
    }

    /// Whether a refresh runs few statements, and looks nothing up.
    pub fn is_short(&self) -> bool {
        self.turns.len() <= 3 && self.commutes()
    }

    /// The result's rows, from the states as they are.
    pub fn rows(&self) -> Select {
        Select::of(&self.context.planned[&self.context.root]).select(&self.context.result)
    }

    /// Those of the operators that have a state.
    pub fn stateful(&self) -> impl Iterator<Item = (Description, &Layout)> {
        self.layouts().iter().map(|(id, layout)| (self.operators[id].describe(), &**layout))
    }
}

/// Makes the node's rows available to those that read it.
fn enter(context: &mut Context, id: NodeId, layout: Option<&Rc<Layout>>) -> Result<(), String> {
    let columns = context.tree[id].columns.clone();
    let rows = match layout.filter(|layout| layout.result_key.is_none()) {
        Some(layout) => state_rows(layout, &columns),
        None => context.definition(id),
    };
    context
        .planned
        .insert(id, Input { id, columns, rows: Rc::new(rows), is_single_row: context.tree.is_single_row(id) });
    let Some(layout) = layout else { return Ok(()) };
    context.layouts.insert(id, layout.clone());
    match layout.columns.iter().find(|column| !column.ty.storable) {
        Some(column) => Err(format!("an intermediate result of type {}", column.ty.sql)),
        None if layout.columns.len() > MAX_STATE_COLUMNS => Err("an intermediate result of over 1,590 columns".into()),
        None => Ok(()),
    }
}

/// The operators whose deltas the root's comes of, in order.
fn turns(operators: &BTreeMap<NodeId, Box<dyn Operator>>, root: NodeId) -> Vec<Turn> {
    let (mut wanted, mut turns) = (std::collections::BTreeSet::from([root]), Vec::new());
    for (&id, operator) in operators.iter().rev() {
        if wanted.contains(&id) {
            let reads = operator.reads();
            let releases = reads.iter().copied().filter(|input| wanted.insert(*input)).collect();
            turns.push(Turn { id, reads, releases });
        }
    }
    turns.reverse();
    turns
}
