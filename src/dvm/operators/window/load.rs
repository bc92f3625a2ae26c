//! Has the server compute whole partitions, and stores them: in a fill, and when successors have run out.

use super::fence::{Cut, Cutter, Fences};
use super::operator::OrderedWindow;
use super::order::PartitionOrder;
use super::ordered::StoredWindow;
use super::partition::{OrderedState, Seek};
use super::recompute::{self, FIRST_COPIES};
use crate::batch::{Row, Value, Values, pick};
use crate::dvm::delta::Delta;
use crate::dvm::operators::Work;
use crate::dvm::sql::{Name, Scalar, Select, Source, Unary};

type Visit<'a> = &'a mut dyn FnMut(&[Value]);
/// Runs a query.
type Runner<'a> = &'a dyn Fn(&Select, Visit);

impl OrderedWindow {
    /// Visits the state's rows for some whole partitions of the input, in order.
    fn compute(&self, partitions: Source, run: Runner, visit: Visit) {
        let (query, mut count) =
            (recompute::all_rows(&self.window, partitions, &self.input.columns, &self.identity), 0);
        run(&query, &mut |values| {
            let mut row: Values = values.iter().map(Value::borrowed).collect();
            if let Some(Value::Word(tie)) = row.last_mut().filter(|_| !self.identity.is_empty()) {
                (*tie, count) = (*tie + count, (count + 1) % FIRST_COPIES);
            }
            row.push(self.is_long(values).into());
            visit(&row);
        });
    }

    /// The same, with each partition cut off by a fence. Returns whether the last has one.
    fn compute_fenced(&self, partitions: Source, mut cutter: Cutter, run: Runner, visit: Visit) -> bool {
        self.compute(partitions, run, &mut |row| match cutter.next(row) {
            Cut::Before => visit(row),
            Cut::Fence(fence) => visit(&fence),
            Cut::After => {}
        });
        cutter.has_fence
    }

    /// The same for a single partition, of which the server then needs to sort only the first rows.
    fn compute_one(&self, rows: Select, (fences, growth): (&Fences, i64), run: Runner, work: &Work, visit: Visit) {
        let (state, limit) = (self.stored(work), fences.enough_rows(growth));
        let (order, rows) = (self.order(&state, work), rows.select(&self.input.columns));
        let sorted = rows.clone().order_by(self.window.partition.iter().map(Name::from)).order_by(&self.window.order);
        let (cutter, mut first, mut count) = (|| Cutter::new(fences, &order, growth), work.sorter(), 0);
        let has_fence = self.compute_fenced(sorted.limit(limit.into()).into(), cutter(), run, &mut |row| {
            first.push_at((count, 0), row, 1);
            count += 1;
        });
        match has_fence || count < limit {
            true => first.finish().each(|row, _| visit(row)),
            false => _ = self.compute_fenced(rows.into(), cutter(), run, visit),
        }
    }

    fn order<'a>(&self, state: &'a StoredWindow, work: &Work<'a>) -> PartitionOrder<'a> {
        PartitionOrder::new(&self.window, &self.layout, state, work.evaluate, 0)
    }

    /// Stores all rows that the state is to have, and returns their number.
    pub(super) fn load(&self, work: &Work) -> u64 {
        let (state, stored, mut count) = (work.state(), self.stored(work), 0);
        let run: Runner = &|query, visit| work.inputs.query_in_bulk(query, visit);
        let store: Visit = &mut |row| {
            state.write(None, Some(row));
            count += 1;
        };
        match (&self.fences, Source::from(&self.input)) {
            (None, all) => self.compute(all, run, store),
            (Some(fences), all) if self.window.partition.is_empty() => {
                self.compute_one(Select::of(all), (fences, 0), run, work, store)
            }
            (Some(fences), all) => {
                _ = self.compute_fenced(all, Cutter::new(fences, &self.order(&stored, work), 0), run, store)
            }
        }
        count
    }

    /// Reads the partitions of these fences again.
    pub(super) fn reload(&self, fences: &Fences, reached: &Delta, state: &StoredWindow, work: &mut Work) {
        work.measured.note =
            Some(format!("{} partitions ran out of successors, and were read again", reached.rows.count));
        let (partition, inputs) = (&self.window.partition, work.inputs);
        let (positions, order, mut growth) = (self.layout.positions(partition), self.order(state, work), 0);
        let run: Runner = &|query, visit| inputs.query(query, visit);
        let store: Visit = &mut |row| state.write(None, Some(&Row::from_iter(row.iter().map(Value::owned))));
        state.publish();
        reached.rows.each(|fence, _| {
            growth = growth.max(fences.growth_of(fence).unwrap_or(0) + 1);
            let fence = Row::from_iter(fence.iter().map(Value::owned));
            [Seek::First, Seek::Long]
                .into_iter()
                .flat_map(|seek| order.seek(&fence, seek))
                .for_each(|entry| state.write(Some(&entry), None));
        });
        if fences.is_indexed || partition.is_empty() {
            return reached.rows.each(|fence, _| {
                let (values, mut key) = (pick(fence, &positions), work.sorter());
                key.push(&values, 1);
                let key = Delta::new(key.finish(), partition).expect("it has a row");
                // As a subquery, a key lets an index give the rows in order.
                let tests = partition.iter().zip(&values).map(|(column, value)| match value {
                    Value::Null => Scalar::from(column).unary(Unary::IsNull),
                    _ => Scalar::Subquery(Select::of(&key).select([column]).into()).same(column),
                });
                self.compute_one(Select::of(&self.input).filter(tests), (fences, growth), run, work, store);
            });
        }
        let mut keys = work.sorter();
        reached.rows.each(|fence, _| keys.push(&pick(fence, &positions), 1));
        let keys = work.finish(keys, partition).expect("a fence was reached");
        for partitions in self.partitions.of(&[&keys], work) {
            self.compute_fenced(partitions, Cutter::new(fences, &order, growth), run, store);
        }
    }
}
