//! An aggregate whose groups are the stream table's own rows.
//!
//! A row that shows a count and sums usually tells its group's whole state. The state table then
//! holds only the exceptions, such as groups with NULL arguments, and a change costs one write.

use super::changes::each_group;
use crate::batch::sorted::{Place, SortedRows, Sorter};
use crate::batch::{Row, Value, Values, pick};
use crate::dvm::accumulators::{Accumulators, Group};
use crate::dvm::inputs::ResultRows;
use crate::dvm::operators::Work;
use crate::dvm::state::{Address, State};
use crate::dvm::types::Column;
use crate::error::{Error, OrRaise};

/// How the aggregate's columns lie in the stream table.
pub struct InResult {
    keys: Vec<Column>,
    /// The position there of each of the aggregate's columns.
    positions: Vec<usize>,
    /// The aggregate's column at each position.
    sources: Vec<usize>,
}

impl InResult {
    pub fn new(positions: Vec<usize>, keys: &[Column]) -> Self {
        let sources = (0..positions.len()).filter_map(|column| positions.iter().position(|at| *at == column)).collect();
        Self { keys: keys.to_vec(), positions, sources }
    }

    #[inline]
    fn find_row(&self, result: &dyn ResultRows, key: &[Value]) -> Option<(Address, Values<'static>)> {
        let wanted: Values =
            self.sources.iter().map(|source| key.get(*source).map_or(Value::Null, Value::borrowed)).collect();
        let mut found = None;
        result.find(&wanted, &mut |address, row| {
            let has_key = key.iter().zip(&self.positions).all(|(value, position)| *value == row[*position]);
            found = has_key.then(|| (address, row.iter().map(Value::owned).collect()));
            !has_key
        });
        found
    }

    fn find_exception(&self, state: &dyn State, key: &[Value], place: Place) -> Option<(Address, Group)> {
        let mut found = None;
        state.find(key, place, &mut |address, row| {
            let decode = || Group::decode(row[self.positions.len() + 1].bytes().unwrap_or_default()).or_raise();
            found = (row[..key.len()] == *key).then(|| (address, decode()));
            found.is_none()
        });
        found
    }

    /// Returns the change of the aggregate's columns, less what `result` has taken. With no `result`,
    /// there are no groups yet.
    pub fn fold(
        &self,
        accumulators: &Accumulators,
        changes: &SortedRows,
        result: Option<&dyn ResultRows>,
        work: &Work,
    ) -> Sorter {
        let order: Vec<_> = self.keys.iter().map(|key| work.evaluate.comparator(&key.ty)).collect();
        let (state, mut output, mut values, mut encoded) = (work.state(), work.sorter(), Row::new(), Vec::new());
        let has_exceptions = !state.is_empty();
        each_group(changes, accumulators, &order, |key, change, place| {
            let old = result.and_then(|result| self.find_row(result, key));
            let (exception, stored) =
                (has_exceptions && old.is_some()).then(|| self.find_exception(state, key, place)).flatten().unzip();
            let group = match &old {
                Some((_, row)) => {
                    let stored = stored.or_else(|| accumulators.guess(&pick(row, &self.positions[key.len()..])));
                    let mut group = stored.ok_or_else(|| Error::damaged("the state of a group")).or_raise();
                    accumulators.merge(&mut group, change).or_raise();
                    group
                }
                None => change,
            };
            if group.rows < 0 {
                Error::damaged("the state of a group").raise();
            }
            values.clear();
            if group.rows > 0 {
                values.extend(key.iter().map(Value::owned));
                accumulators.finish(&group, &mut values, work.evaluate).or_raise();
            }
            let is_exception = group.rows > 0 && accumulators.guess(&values[key.len()..]).as_ref() != Some(&group);
            if is_exception || exception.is_some() {
                group.encode_into(&mut encoded);
                let row: Values =
                    values.iter().map(Value::borrowed).chain([place.0.into(), encoded[..].into()]).collect();
                state.write(exception.map(|address| (address, &[][..])), is_exception.then_some(&row));
            }
            let old = old.as_ref().map(|(address, row)| (*address, &row[..]));
            let new = (group.rows > 0).then(|| pick(&values, &self.sources));
            if old.map(|(_, row)| row) != new.as_deref()
                && !result.is_some_and(|result| result.offer(old, new.as_deref()))
            {
                old.into_iter().for_each(|(_, row)| output.push(&pick(row, &self.positions), -1));
                new.into_iter().for_each(|_| output.push(&values, 1));
            }
        });
        output
    }
}
