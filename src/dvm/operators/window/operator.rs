//! Takes a window through a refresh, partition by partition.

use super::fence::Fences;
use super::maintain::PartitionWalker;
use super::ordered::StoredWindow;
use super::partition::{OrderedState, TIE_HASH};
use super::recompute;
use crate::batch::sorted::{SortedRows, Sorter};
use crate::batch::{Row, Value, pick};
use crate::dvm::delta::Delta;
use crate::dvm::logical::tree::NodeId;
use crate::dvm::logical::window::{Strategy, Window, WindowCall};
use crate::dvm::operators::group_rows::GroupRows;
use crate::dvm::operators::{Cliff, Context, Description, Filled, Operator, Work};
use crate::dvm::sql::Input;
use crate::dvm::state::{
    Churn, Extra, IndexColumn, Layout, Locator, MAX_HASHED_COLUMNS, OrderedIndex, StoredRow, address_of,
};
use crate::dvm::types::Column;
use crate::error::OrRaise;
use std::rc::Rc;

/// A B-tree entry holds about 2,700 bytes.
const MAX_KEY_BYTES: usize = 2000;

/// Keeps the input's rows in order, with their window values.
pub struct OrderedWindow {
    pub(super) window: Rc<Window>,
    pub(super) input: Input,
    pub(super) layout: Rc<Layout>,
    /// The node's columns.
    output: Vec<Column>,
    /// The positions of the sort keys that have no bound on their length.
    long_keys: Vec<usize>,
    /// The columns whose hash starts a tie.
    pub(super) identity: Vec<Column>,
    pub(super) fences: Option<Fences>,
    pub(super) partitions: GroupRows,
    /// For the hashes of the partitions to recompute.
    hash: Column,
    /// Why every changed partition is recomputed.
    recomputes: Option<&'static str>,
}

fn layout(context: &Context, window: &Window, input: &Input) -> Layout {
    let columns = input.columns.iter().chain(window.calls.iter().map(|call| &call.column)).cloned().collect();
    let (mut layout, types) = (context.new_layout(columns, 0), &context.tree.types);
    let key = context.keys.get(&input.id).filter(|key| key.is_subset(&input.columns)).unwrap_or(&input.columns);
    let keys = window.indexed_order().iter().map(|key| IndexColumn {
        position: layout.position(&key.column),
        descending: key.descending,
        nulls_first: key.nulls_first,
    });
    layout.order = Some(OrderedIndex { keys: keys.collect(), has_long_rows: window.may_be_long() });
    layout.locator = Locator::hash(layout.positions(key));
    layout.extras.extend([(Extra::Tie, types.bigint.clone()), (Extra::Long, types.boolean.clone())]);
    layout.present = window.cap.as_ref().map(|(rank, _)| rank.clone());
    layout.churn = match window.cap {
        Some(_) => Churn::Scattered,
        None if window.shifts_rows() => Churn::Followers,
        None => Churn::Neighbours,
    };
    layout
}

impl OrderedWindow {
    pub fn new(context: &Context, id: NodeId, window: &Window) -> Self {
        let (window, input) = (Rc::new(window.clone()), context.inputs(id).remove(0));
        let layout = layout(context, &window, &input);
        // Rows that never change are never looked for, and keep the order in which they are made.
        let identity = if context.tree.can_change(input.id) { layout.locator.positions() } else { &[] };
        let identity: Vec<_> = identity.iter().map(|position| layout.columns[*position].clone()).collect();
        Self {
            output: context.columns(id),
            long_keys: layout
                .positions(window.indexed_order().iter().map(|key| &key.column).filter(|key| !key.ty.short)),
            identity,
            fences: Fences::new(context, input.id, &window, &layout),
            partitions: GroupRows::new(context, id, &window.partition),
            hash: context.tree.scratch_column(0, &context.tree.types.bigint),
            recomputes: match (window.is_incremental(), context.switches.incremental_windows) {
                (true, true) => None,
                (true, false) => Some("pg_trickle.incremental_windows is off"),
                (false, _) => Some("a function or frame has no incremental rule"),
            },
            layout: Rc::new(layout),
            window,
            input,
        }
    }

    /// Whether the sort keys of a row of the state are too long for its index.
    pub(super) fn is_long(&self, row: &[Value]) -> bool {
        self.long_keys.iter().map(|position| row[*position].size()).sum::<usize>() > MAX_KEY_BYTES
    }

    pub(super) fn stored<'a>(&self, work: &Work<'a>) -> StoredWindow<'a> {
        StoredWindow::new(&self.layout, &self.output, work)
    }

    /// The input's changes as rows of the state, with no window values, by the hash of their partition.
    fn placed(&self, delta: &Delta, work: &Work) -> SortedRows {
        let (layout, inputs) = (&self.layout, delta.positions(&self.input.columns));
        let partition = layout.positions(self.window.partition.iter().take(MAX_HASHED_COLUMNS));
        let mut hashers = [&partition, layout.locator.positions()].map(|positions| {
            let types: Vec<_> = positions.iter().map(|position| &*layout.columns[*position].ty).collect();
            (work.evaluate.hasher(&types), positions)
        });
        let mut changes = work.sorter();
        delta.rows.each(|values, weight| {
            let mut row = pick(values, &inputs);
            row.resize(layout.columns.len(), Value::Null);
            let [hash, identity] = hashers.each_mut().map(|(hasher, positions)| hasher(&row, positions));
            row.extend([hash.into(), (identity & TIE_HASH).into(), self.is_long(&row).into()]);
            changes.push_at((hash, identity as u32), &row, weight);
        });
        changes.finish()
    }

    /// Applies the changes, and returns the hashes of the partitions whose values are not yet right.
    fn walk(&self, changes: &SortedRows, state: &StoredWindow, work: &Work) -> Sorter {
        let budget = work.evaluate.workspace().budget;
        let walker = PartitionWalker::new(&self.window, &self.layout, state, work.evaluate, budget);
        let (mut stale, mut last_stale) = (work.sorter(), None);
        let mut maintain = |gathered: &mut Vec<(Row, i64)>, is_whole: bool| {
            walker.sort(gathered);
            for changes in gathered.chunk_by(|(a, _), (b, _)| walker.compare_partitions(a, b).is_eq()) {
                let changes = self.fences.as_ref().map_or(changes, |fences| fences.within(&walker, changes));
                let Some(hash) = changes.first().map(|(row, _)| walker.hash(row)) else { continue };
                let is_right = match self.recomputes.is_none() && is_whole && last_stale != Some(hash) {
                    true => walker.maintain(changes),
                    false => walker.apply(changes, drop).map(|()| false),
                };
                if is_right.or_raise() {
                    self.fences.iter().for_each(|fences| fences.trim(&walker, changes));
                } else if last_stale.replace(hash) != Some(hash) {
                    stale.push(&[hash.into()], 1);
                }
            }
            gathered.clear();
        };
        let (mut gathered, mut bytes) = (Vec::<(Row, i64)>::new(), 0);
        changes.blocks(|items| {
            for item in items {
                let is_whole = gathered.first().is_some_and(|(first, _)| walker.hash(first) != item.place.0);
                if is_whole || bytes > budget {
                    maintain(&mut gathered, is_whole);
                    bytes = 0;
                }
                let row: Row = item.values().map(Value::into_owned).collect();
                bytes += row.iter().map(Value::size).sum::<usize>();
                gathered.push((row, item.weight));
            }
        });
        maintain(&mut gathered, true);
        stale
    }

    /// Recomputes partitions, and writes the rows whose values differ.
    fn repair(&self, hashes: &Delta, state: &StoredWindow, work: &mut Work) {
        if self.recomputes.is_none() {
            work.measured.note = Some(format!("{} partitions were recomputed", hashes.rows.count));
        }
        let (width, calls) = (self.layout.columns.len(), self.window.calls.len());
        // The query does not see these writes.
        work.inputs.query(&recompute::repairs(&self.window, &self.layout, hashes), &mut |row| {
            let (old, values) = row[1..].split_at(width + self.layout.extras.len());
            let old = StoredRow { address: address_of(&row[0]), values: old.iter().map(Value::owned).collect() };
            let mut new = old.values.clone();
            new.splice(width - calls..width, values.iter().map(Value::owned));
            state.write(Some(&old), Some(&new));
        });
    }

    fn strategy_of(&self, call: &WindowCall) -> &'static str {
        match &self.window.cap {
            _ if !self.window.is_incremental() => Strategy::Recompute.name(),
            Some((rank, _)) if *rank == call.column => "top_n",
            _ => call.strategy().name(),
        }
    }
}

impl Operator for OrderedWindow {
    fn reads(&self) -> Vec<NodeId> {
        vec![self.input.id]
    }

    fn step(&self, changes: &[Option<Delta>], work: &mut Work) -> Option<Delta> {
        let changes = self.placed(changes[0].as_ref()?, work);
        work.measured.note_memory(changes.peak);
        let state = self.stored(work);
        let stale = self.walk(&changes, &state, work);
        if let Some(hashes) = work.finish(stale, std::slice::from_ref(&self.hash)) {
            self.repair(&hashes, &state, work);
        }
        let reached = work.finish(state.reached.replace(work.sorter()), &self.layout.columns);
        if let Some((fences, reached)) = self.fences.as_ref().zip(reached) {
            self.reload(fences, &reached, &state, work);
        }
        work.finish(state.into_output(), &self.output)
    }

    fn describe(&self) -> Description {
        let description = match self.recomputes {
            Some(reason) => Description::new("Window", Strategy::Recompute.name()).because(reason),
            None => Description::new("Window", if self.window.cap.is_some() { "top_n" } else { "ordered_state" }),
        };
        let functions = self.window.calls.iter().filter_map(|call| Some((call.name.clone()?, self.strategy_of(call))));
        let cliff = (!self.window.is_incremental()).then(|| {
            let cause = self.window.calls.iter().filter(|call| call.strategy() == Strategy::Recompute);
            let cause = cause
                .filter_map(|call| call.name.as_ref())
                .next()
                .map_or("a window".into(), |name| format!("{name}()"));
            let rows =
                if self.window.partition.is_empty() { "all rows" } else { "the whole partition of each changed row" };
            let remedy = "Keep the partitions small, or use a function and a frame that have an incremental rule.";
            Cliff { effect: format!("read {rows}, for {cause}"), remedy: Some(remedy) }
        });
        Description { functions: functions.collect(), cliff, ..description }
    }

    fn layout(&self) -> Option<&Rc<Layout>> {
        Some(&self.layout)
    }

    fn fill(&self, work: &mut Work) -> Filled {
        self.load(work).into()
    }
}
