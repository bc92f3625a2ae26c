//! Maintains a window, partition by partition.

use super::ordered::StoredWindow;
use super::rows::Sorter;
use super::run::Run;
use crate::batch::{Row, Value, pick};
use crate::dvm::delta::Delta;
use crate::dvm::operators::window::{Entry, OrderedState, TIE_HASH, WindowOperator};
use crate::dvm::plan::MAX_HASHED_COLUMNS;
use crate::dvm::tree::NodeId;
use crate::error::OrRaise;
use crate::pg::{self, KeyHasher, Writer, session};

/// A B-tree entry holds about 2,700 bytes.
const MAX_KEY_BYTES: usize = 2000;

impl Run<'_> {
    /// Whether the sort keys of a row of the state are too long for its index.
    fn length_test(&self, id: NodeId) -> impl Fn(&[Value]) -> bool + use<> {
        let (window, stage) = (self.plan.window(id), &self.plan.stages[&id]);
        let keys: Vec<_> = window
            .indexed_order()
            .iter()
            .filter(|key| !key.column.ty.short)
            .map(|key| stage.position(&key.column))
            .collect();
        move |row| keys.iter().map(|position| row[*position].size()).sum::<usize>() > MAX_KEY_BYTES
    }

    pub fn fill_window(&mut self, id: NodeId) -> u64 {
        let (table, is_long, mut count) = (self.open_state(id).table, self.length_test(id), 0);
        let mut writer = Writer::new(&table, self.snapshot);
        self.engine.query(&self.plan.window_fill(id), &mut |row| {
            writer.insert(&row.iter().map(Value::borrowed).chain([is_long(row).into()]).collect::<Vec<_>>());
            count += 1;
        });
        count
    }

    /// The input's changes as rows of the state, with no window values, by the hash of their partition.
    fn placed_changes(&self, id: NodeId, delta: &Delta) -> Sorter {
        let (window, stage, is_long) = (self.plan.window(id), &self.plan.stages[&id], self.length_test(id));
        let inputs: Vec<_> = stage.columns[..stage.columns.len() - window.calls.len()]
            .iter()
            .map(|column| delta.position(column))
            .collect();
        let partition: Vec<_> =
            window.partition.iter().take(MAX_HASHED_COLUMNS).map(|column| stage.position(column)).collect();
        let mut hashers = [&partition, stage.locator.positions()]
            .map(|positions| (KeyHasher::new(positions.iter().map(|own| &*stage.columns[*own].ty)), positions));
        let mut changes = Sorter::new();
        self.engine.rows(delta).rows.each(|values, weight| {
            let mut row = pick(values, &inputs);
            row.resize(stage.columns.len(), Value::Null);
            let [hash, identity] = hashers
                .each_mut()
                .map(|(hasher, positions)| hasher.hash(positions.iter().map(|position| &row[*position])));
            row.extend([hash.into(), (identity & TIE_HASH).into(), is_long(&row).into()]);
            changes.push_at((hash, identity as u32), &row, weight);
        });
        changes
    }

    pub fn window(&mut self, id: NodeId) -> Option<Delta> {
        let (plan, window, stage) = (self.plan, self.plan.window(id), &self.plan.stages[&id]);
        let changes = self.placed_changes(id, self.deltas.get(&plan.tree[id].inputs[0])?).finish();
        let (columns, table, server) =
            (Vec::from_iter(plan.tree[id].columns.iter().cloned()), self.open_state(id), self.engine.server());
        let shown = columns.iter().map(|column| stage.position(column)).collect();
        let state = StoredWindow::new(&table, window, stage, shown, self.snapshot);
        let budget = session::work_memory();
        let operator = WindowOperator::new(window, stage, &state, &server, budget);
        let is_incremental = window.is_incremental() && self.switches.incremental_windows;
        // The hashes of the partitions to recompute, and the last of them.
        let (mut stale, mut last_stale) = (Sorter::new(), None);
        let mut maintain = |gathered: &mut Vec<(Row, i64)>, is_whole: bool| {
            operator.sort(gathered);
            for changes in gathered.chunk_by(|(a, _), (b, _)| operator.compare_partitions(a, b).is_eq()) {
                let hash = operator.hash(&changes[0].0);
                let is_right = match is_incremental && is_whole && last_stale != Some(hash) {
                    true => operator.maintain(changes),
                    false => operator.apply(changes, drop).map(|()| false),
                };
                if !is_right.or_raise() && last_stale.replace(hash) != Some(hash) {
                    stale.push(&[hash.into()], 1);
                }
            }
            gathered.clear();
        };
        let (mut gathered, mut bytes) = (Vec::<(Row, i64)>::new(), 0);
        changes.blocks(|items| {
            for item in items {
                let is_whole = gathered.first().is_some_and(|(first, _)| operator.hash(first) != item.place.0);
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
        self.engine.note_memory(changes.peak);
        self.repair(id, &state, stale, is_incremental);
        self.engine.hold(state.output.replace(Sorter::new()), &columns)
    }

    /// Recomputes partitions, and writes the rows whose values differ.
    fn repair(&mut self, id: NodeId, state: &StoredWindow, hashes: Sorter, is_fallback: bool) {
        let (plan, stage) = (self.plan, &self.plan.stages[&id]);
        let key = [plan.tree.scratch_column(0, &plan.tree.types.bigint)];
        let Some(hashes) = self.engine.hold(hashes, &key) else { return };
        if is_fallback {
            self.engine.measured.note = Some(format!("{} partitions were recomputed", hashes.rows));
        }
        let (width, calls) = (stage.columns.len(), plan.window(id).calls.len());
        // The query's snapshot does not see these writes.
        let mut write = |row: &[Value]| {
            let (old, values) = row[1..].split_at(width + stage.extras.len());
            let old = Entry { address: pg::address_of(&row[0]), values: old.iter().map(Value::owned).collect() };
            let mut new = old.values.clone();
            new.splice(width - calls..width, values.iter().map(Value::owned));
            state.write(Some(&old), Some(&new));
        };
        let sql = plan.window_repairs(id, &hashes.item("h"), &key[0]);
        session::with_settings(super::run::DELTA_SETTINGS, || self.engine.query(&sql, &mut write));
        state.publish();
    }
}
