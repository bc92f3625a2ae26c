//! Maintains an aggregate that has accumulators.
//!
//! The changes are first reduced to the change of each group. Those are sorted by key, which
//! brings together the ones that were flushed at different times or spelt differently, and each
//! sum is then folded into its stored group.

use super::apply::Sink;
use super::locate::Finder;
use super::rows::{Item, Place, Rows, Sorter};
use super::run::Run;
use super::storage::StateTable;
use crate::batch::{Batch, BatchBuilder, Row, Value, Values, pick};
use crate::dvm::delta::Delta;
use crate::dvm::expr::Column;
use crate::dvm::operators::accumulators::{Accumulators, Group, Method, Part};
use crate::dvm::operators::aggregate::{Aggregate, rows_of_groups};
use crate::dvm::operators::vectorized_agg::VectorizedAggregateOperator;
use crate::dvm::operators::{Comparator, compare_nullable};
use crate::dvm::plan::MAX_HASHED_COLUMNS;
use crate::dvm::sql::{INTERNAL, clause, leading, list};
use crate::dvm::tree::{NodeId, Op};
use crate::error::{Error, OrRaise};
use crate::pg::{self, Writer, session};
use std::cmp::Ordering;

/// Where the rows to aggregate come from.
enum Input {
    /// The log, through these nodes.
    Pipeline(Vec<NodeId>),
    Delta(Delta),
    /// Items of FROM, whose rows each count once.
    Tables(Vec<String>),
}

/// What folding has done.
struct Folded {
    output: Option<Sorter>,
    /// The keys of groups that have to be read again. They are no longer stored.
    exhausted: Sorter,
    groups: u64,
}

fn compare_keys(order: &[Comparator], a: &[Value], b: &[Value]) -> Ordering {
    order
        .iter()
        .zip(a.iter().zip(b))
        .map(|(compare, (a, b))| compare_nullable(compare, a, b))
        .find(|own| own.is_ne())
        .unwrap_or(Ordering::Equal)
}

impl<'a> Run<'a> {
    pub fn aggregate(&self, id: NodeId) -> &'a Aggregate {
        let Op::Aggregate(aggregate) = &self.plan.tree[id].op else { unreachable!("the stage is an aggregate") };
        aggregate
    }

    pub fn accumulate(&mut self, id: NodeId) -> Option<Delta> {
        let (plan, aggregate) = (self.plan, self.aggregate(id));
        let input = match plan.pipeline(id, self.switches) {
            Ok(chain) => Input::Pipeline(chain),
            Err(_) => Input::Delta(self.deltas.get(&plan.tree[id].inputs[0])?.clone()),
        };
        let accumulators = Accumulators::new(aggregate, &self.engine.server());
        let changes = Some(self.reduce(id, &accumulators, input)).filter(|changes| changes.count > 0)?;
        if let Some(shown) = plan.shown_groups(id) {
            let output = self.fold_into_result(id, &accumulators, &changes, &shown, false);
            return self.engine.hold(output, &plan.stages[&id].columns);
        }
        let Folded { output, exhausted, .. } = self.fold(id, &accumulators, &changes, Some(Sorter::new()));
        let output = match self.engine.hold(exhausted, &aggregate.keys) {
            Some(keys) => {
                self.engine.measured.note =
                    Some(format!("{} groups ran out of runners-up, and were read again", keys.rows));
                let keys = [format!("SELECT {}w FROM {}", leading(&aggregate.keys), keys.item("d"))];
                let tables = self.with_rules(|rules| rows_of_groups(plan, id, &keys, rules.engine));
                let groups = self.reduce(id, &accumulators, Input::Tables(tables));
                self.fold(id, &accumulators, &groups, output).output
            }
            None => output,
        };
        self.engine.hold(output?, &Vec::from_iter(plan.tree[id].columns.iter().cloned()))
    }

    pub fn fill_groups(&mut self, id: NodeId) -> u64 {
        let accumulators = Accumulators::new(self.aggregate(id), &self.engine.server());
        let groups = self.reduce(id, &accumulators, Input::Tables(vec![self.plan.item(self.plan.tree[id].inputs[0])]));
        let Some(shown) = self.plan.shown_groups(id) else { return self.fold(id, &accumulators, &groups, None).groups };
        let rows = self.fold_into_result(id, &accumulators, &groups, &shown, true);
        self.deltas.extend(self.engine.hold(rows, &self.plan.stages[&id].columns).map(|rows| (id, rows)));
        self.deltas.get(&id).map_or(0, |rows| rows.rows)
    }

    /// Rows of a key and an encoded group.
    fn reduce(&mut self, id: NodeId, accumulators: &Accumulators, input: Input) -> Rows {
        let (mut placer, mut changes) = (Self::placer(&self.plan.stages[&id]), Sorter::new());
        let mut encoded = Vec::new();
        let mut emit = |key: Row, group: Group| {
            group.encode_into(&mut encoded);
            let row: Values = key.iter().map(Value::borrowed).chain([encoded[..].into()]).collect();
            changes.push_at(placer.place(&key), &row, 1);
        };
        if self.aggregate(id).keys.is_empty() && matches!(input, Input::Tables(_)) {
            emit(Row::new(), accumulators.empty());
        }
        match input {
            input if self.switches.vectorized_aggregates => self.reduce_pages(id, accumulators, input, &mut emit),
            Input::Delta(delta) => self.reduce_in_sql(id, accumulators, &delta.item("d"), "d.w", &mut emit),
            Input::Tables(items) => {
                items.iter().for_each(|from| self.reduce_in_sql(id, accumulators, from, "1::int8", &mut emit))
            }
            Input::Pipeline(_) => unreachable!("a pipeline is vectorized"),
        }
        let changes = changes.finish();
        self.engine.note_memory(changes.peak);
        changes
    }

    fn reduce_pages(
        &mut self,
        id: NodeId,
        accumulators: &Accumulators,
        input: Input,
        emit: &mut dyn FnMut(Row, Group),
    ) {
        let (tree, aggregate, server) = (&self.plan.tree, self.aggregate(id), self.engine.server());
        let (columns, steps): (Vec<Column>, Vec<_>) = match &input {
            Input::Pipeline(chain) => (
                tree[chain[0]].op.makes().into_iter().collect(),
                chain[1..].iter().map(|step| &tree[*step].op).collect(),
            ),
            _ => (aggregate.reads().into_iter().collect(), Vec::new()),
        };
        let mut operator = VectorizedAggregateOperator::new(&columns, &steps, &aggregate.keys, accumulators, &server);
        let (budget, mut peak, mut rows) = (session::work_memory(), 0, 0);
        let mut push = |page: Batch| {
            rows += page.len() as u64;
            operator.push(page);
            peak = peak.max(operator.size());
            if operator.size() > budget {
                operator.drain().into_iter().for_each(|(key, group)| emit(key, group));
            }
        };
        let new_page = || BatchBuilder::new(columns.iter().map(|column| column.ty.kind()));
        let mut page = new_page();
        let mut add = |row: &[Value], weight| {
            page.push(row, weight);
            if page.is_full() {
                push(std::mem::replace(&mut page, new_page()).finish());
            }
        };
        match &input {
            Input::Delta(delta) => {
                let positions: Vec<_> = columns.iter().map(|column| delta.position(column)).collect();
                self.engine.rows(delta).rows.each(|row, weight| add(&pick(row, &positions), weight));
            }
            Input::Tables(items) => items.iter().for_each(|from| {
                self.engine.query(&format!("SELECT {} FROM {from}", list(&columns)), &mut |row| add(row, 1))
            }),
            Input::Pipeline(chain) => {
                let Op::Scan(scan) = &tree[chain[0]].op else { unreachable!("a pipeline starts with a scan") };
                self.pending.read((scan.table.oid, !scan.table.only), &self.compiled.scans[&chain[0]], &mut push);
            }
        }
        if !page.is_empty() {
            push(page.finish());
        }
        operator.drain().into_iter().for_each(|(key, group)| emit(key, group));
        self.engine.note_memory(peak);
        if let Input::Pipeline(chain) = input {
            for (node, rows) in chain.iter().zip([rows].iter().chain(&operator.rows_passed)) {
                self.measurements.entry(node.0).or_default().rows = *rows;
            }
        }
    }

    fn reduce_in_sql(
        &self,
        id: NodeId,
        accumulators: &Accumulators,
        from: &str,
        weight: &str,
        emit: &mut dyn FnMut(Row, Group),
    ) {
        let keys = &self.aggregate(id).keys;
        let code = |method| Method::ALL.iter().position(|own| *own == method).expect("every method has a code");
        let parts = accumulators
            .parts
            .iter()
            .map(|(own, argument)| format!("{INTERNAL}.accumulate({}, {argument}, {weight})", code(own.method)));
        let spellings = keys
            .chunks(MAX_HASHED_COLUMNS)
            .filter(|_| accumulators.has_spellings)
            .map(|keys| format!("{INTERNAL}.image({})", list(keys)));
        let groups = clause("GROUP BY", keys.iter().map(Column::to_string).chain(spellings));
        let sql = format!(
            "SELECT {}{}sum({weight})::int8 FROM {from}{groups} HAVING count(*) > 0",
            leading(keys),
            leading(parts)
        );
        self.engine.query(&sql, &mut |row| {
            let (key, rest) = row.split_at(keys.len());
            let (key, (rows, parts)) =
                (key.iter().map(Value::owned).collect(), rest.split_last().expect("the weights are summed"));
            let parts = parts.iter().map(|part| Part::decode(part.bytes().unwrap_or_default()).or_raise()).collect();
            let group = accumulators.group(&key, rows.word().unwrap_or(0), parts);
            emit(key, group);
        });
    }

    fn fold(&mut self, id: NodeId, accumulators: &Accumulators, changes: &Rows, output: Option<Sorter>) -> Folded {
        let (stage, keys, server) = (&self.plan.stages[&id], &self.aggregate(id).keys, self.engine.server());
        let order: Vec<_> = keys.iter().map(|key| pg::comparator(&key.ty)).collect();
        let shown: Vec<_> = self.plan.tree[id].columns.iter().map(|column| stage.position(column)).collect();
        let (StateTable { table, index, .. }, state) = (self.open_state(id), stage.columns.len() + 1);
        let mut finder = Finder::new(&table, index, &stage.locator, self.snapshot);
        let mut writer = Writer::new(&table, self.snapshot);
        let mut folded = Folded { output, exhausted: Sorter::new(), groups: 0 };
        let mut encoded = Vec::new();
        each_group(changes, accumulators, &order, |key, mut group, place| {
            let mut address = None;
            if let Some(output) = &mut folded.output {
                finder.visit(key, place, |tuple| {
                    let row: Values = tuple.values().collect();
                    if compare_keys(&order, &row, key).is_eq() {
                        let stored = Group::decode(row[state].bytes().unwrap_or_default()).or_raise();
                        let change = std::mem::replace(&mut group, stored);
                        accumulators.merge(&mut group, change).or_raise();
                        output.push(&pick(&row, &shown), -1);
                        address = Some(tuple.address());
                    }
                    address.is_none()
                });
            }
            folded.groups += 1;
            group.settle();
            match group.rows {
                ..0 => Error::damaged("the state of a group").raise(),
                0 if !keys.is_empty() => {}
                _ if !group.is_known() => folded.exhausted.push(key, 1),
                _ => {
                    let mut values = Row::new();
                    accumulators.finish(&group, &mut values, &server).or_raise();
                    group.encode_into(&mut encoded);
                    let key = group.spellings.first().map_or(key, |(spelling, _)| spelling);
                    let mut row: Values = key.iter().chain(&values).map(Value::borrowed).collect();
                    row.extend([place.0.into(), encoded[..].into()]);
                    folded.output.iter_mut().for_each(|output| output.push(&pick(&row, &shown), 1));
                    return writer.write(address.map(|address| (address, &[][..])), Some(&row));
                }
            }
            address.into_iter().for_each(|address| writer.delete(address));
        });
        self.snapshot.advance();
        folded
    }
}

/// Visits each key once, with the sum of its changes.
pub fn each_group(
    changes: &Rows,
    accumulators: &Accumulators,
    order: &[Comparator],
    mut visit: impl FnMut(&[Value], Group, Place),
) {
    changes.places(|items| match items {
        [only] if only.weight == 1 => {
            let (key, group) = decode(only);
            visit(&key, group, only.place);
        }
        _ => sum_by_key(items, accumulators, order)
            .into_iter()
            .for_each(|(key, group)| visit(&key, group, items[0].place)),
    });
}

fn decode<'a>(item: &Item<'a>) -> (Values<'a>, Group) {
    let mut key: Values = item.values().collect();
    let group = Group::decode(key.pop().as_ref().and_then(Value::bytes).unwrap_or_default()).or_raise();
    (key, group)
}

/// Adds up the changes of one place whose keys are equal.
fn sum_by_key<'a>(items: &[Item<'a>], accumulators: &Accumulators, order: &[Comparator]) -> Vec<(Values<'a>, Group)> {
    let mut changes: Vec<_> = items.iter().flat_map(|item| (0..item.weight).map(|_| decode(item))).collect();
    changes.sort_by(|(a, _), (b, _)| compare_keys(order, a, b));
    changes.dedup_by(|(key, group), (kept_key, kept)| {
        let same = compare_keys(order, key, kept_key).is_eq();
        if same {
            accumulators.merge(kept, std::mem::replace(group, accumulators.empty())).or_raise();
        }
        same
    });
    changes
}
