//! An aggregate whose calls all have accumulators. The changes are reduced to the change of each
//! group, and each of those is added to its stored group.

use super::changes::each_group;
use super::in_result::InResult;
use super::reduce::{Feed, Pipeline, Reduction};
use crate::batch::sorted::{SortedRows, Sorter};
use crate::batch::{Row, Value, Values, pick};
use crate::dvm::accumulators::{Accumulators, Group};
use crate::dvm::delta::Delta;
use crate::dvm::evaluate::compare_keys;
use crate::dvm::logical::aggregate::Aggregate;
use crate::dvm::logical::tree::NodeId;
use crate::dvm::operators::group_rows::GroupRows;
use crate::dvm::operators::{Context, Description, Filled, Operator, Work};
use crate::dvm::state::{Churn, Extra, Layout, Locator};
use crate::dvm::types::Column;
use crate::error::{Error, OrRaise};
use std::rc::Rc;

/// Keeps each group's row with its accumulators.
pub struct Accumulate {
    aggregate: Aggregate,
    layout: Rc<Layout>,
    /// The node's columns.
    output: Vec<Column>,
    groups: GroupRows,
    pipeline: Pipeline,
    is_vectorized: bool,
    in_result: Option<InResult>,
}

/// What folding has done.
struct Folded {
    output: Option<Sorter>,
    /// The keys of groups that have to be read again. They are no longer stored.
    exhausted: Sorter,
    groups: u64,
}

impl Accumulate {
    pub fn new(context: &Context, id: NodeId, aggregate: &Aggregate) -> Self {
        let (mut layout, keys) = (context.new_layout(aggregate.columns(), 0), aggregate.keys.len());
        let positions =
            context.positions_in_result(id, &layout.columns).filter(|_| aggregate.state_follows_from_values());
        layout.locator = Locator::best(&layout.types(), (0..keys).collect());
        layout.extras.push((Extra::Encoded, context.tree.types.bytes.clone()));
        (layout.churn, layout.result_key) =
            (Churn::Groups, positions.as_ref().map(|positions| positions[..keys].to_vec()));
        Self {
            aggregate: aggregate.clone(),
            layout: Rc::new(layout),
            output: context.columns(id),
            groups: GroupRows::new(context, id, &aggregate.keys),
            pipeline: Pipeline::below(context, id),
            is_vectorized: context.switches.vectorized_aggregates,
            in_result: positions.map(|positions| InResult::new(positions, &aggregate.keys)),
        }
    }

    fn reduce(&self, accumulators: &Accumulators, feed: Feed, work: &mut Work) -> SortedRows {
        let Self { aggregate, layout, is_vectorized, .. } = self;
        Reduction { aggregate, accumulators, layout, is_vectorized: *is_vectorized }.of(feed, work)
    }

    /// With no `output`, the state is empty.
    fn fold(&self, accumulators: &Accumulators, changes: &SortedRows, output: Option<Sorter>, work: &Work) -> Folded {
        let (state, keys) = (work.state(), &self.aggregate.keys);
        let order: Vec<_> = keys.iter().map(|key| work.evaluate.comparator(&key.ty)).collect();
        let (positions, encoded_at) = (self.layout.positions(&self.output), self.layout.columns.len() + 1);
        let (mut folded, mut encoded) = (Folded { output, exhausted: work.sorter(), groups: 0 }, Vec::new());
        each_group(changes, accumulators, &order, |key, mut group, place| {
            let mut found = None;
            if let Some(output) = &mut folded.output {
                state.find(key, place, &mut |address, row| {
                    if compare_keys(&order, row, key).is_eq() {
                        let stored = Group::decode(row[encoded_at].bytes().unwrap_or_default()).or_raise();
                        let change = std::mem::replace(&mut group, stored);
                        accumulators.merge(&mut group, change).or_raise();
                        output.push(&pick(row, &positions), -1);
                        found = Some((address, &[][..]));
                    }
                    found.is_none()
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
                    accumulators.finish(&group, &mut values, work.evaluate).or_raise();
                    group.encode_into(&mut encoded);
                    let key = group.spellings.first().map_or(key, |(spelling, _)| spelling);
                    let mut row: Values = key.iter().chain(&values).map(Value::borrowed).collect();
                    row.extend([place.0.into(), encoded[..].into()]);
                    folded.output.iter_mut().for_each(|output| output.push(&pick(&row, &positions), 1));
                    return state.write(found, Some(&row));
                }
            }
            if found.is_some() {
                state.write(found, None);
            }
        });
        folded
    }
}

impl Operator for Accumulate {
    fn reads(&self) -> Vec<NodeId> {
        Vec::from_iter(self.pipeline.not_from_log.map(|_| self.pipeline.nodes[0]))
    }

    fn step(&self, changes: &[Option<Delta>], work: &mut Work) -> Option<Delta> {
        let feed = match changes {
            [delta] => Feed::Delta(&self.pipeline, delta.as_ref()?),
            _ => Feed::Log(&self.pipeline),
        };
        let accumulators = self.aggregate.accumulators(work.evaluate);
        let changes = Some(self.reduce(&accumulators, feed, work)).filter(|changes| changes.count > 0)?;
        work.inputs.claim(&self.layout, &changes);
        if let Some(in_result) = &self.in_result {
            let mut output = None;
            work.inputs
                .with_result(&mut |rows| output = Some(in_result.fold(&accumulators, &changes, Some(rows), work)));
            return work.finish(output?, &self.layout.columns);
        }
        let Folded { mut output, exhausted, .. } = self.fold(&accumulators, &changes, Some(work.sorter()), work);
        if let Some(keys) = work.finish(exhausted, &self.aggregate.keys) {
            work.measured.note = Some(format!("{} groups ran out of runners-up, and were read again", keys.rows.count));
            work.state().publish();
            let groups = self.reduce(&accumulators, Feed::Rows(self.groups.of(&[&keys], work)), work);
            output = self.fold(&accumulators, &groups, output, work).output;
        }
        work.finish(output?, &self.output)
    }

    fn commutes(&self) -> bool {
        !self.aggregate.may_reread()
    }

    fn describe(&self) -> Description {
        match self.pipeline.not_from_log {
            None => Description { is_vectorized: true, ..Description::new("VectorizedAggregate", "vectorized") },
            Some(reason) if self.is_vectorized => {
                Description::new("Aggregate", "vectorized_accumulators").because(reason)
            }
            Some(reason) => Description::new("Aggregate", "sql").because(reason),
        }
    }

    fn layout(&self) -> Option<&Rc<Layout>> {
        Some(&self.layout)
    }

    fn fill(&self, work: &mut Work) -> Filled {
        let accumulators = self.aggregate.accumulators(work.evaluate);
        let groups = self.reduce(&accumulators, Feed::All((&self.groups.input).into()), work);
        let Some(in_result) = &self.in_result else {
            return self.fold(&accumulators, &groups, None, work).groups.into();
        };
        let output = work.finish(in_result.fold(&accumulators, &groups, None, work), &self.layout.columns);
        Filled { rows: output.as_ref().map_or(0, |output| output.rows.count), output }
    }
}
