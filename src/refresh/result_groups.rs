//! Maintains an aggregate whose groups are the stream table's own rows.
//!
//! A row that shows a count and sums usually tells its group's whole state. The state table then
//! holds only the exceptions, such as groups with NULL arguments, and a change costs one write.

use super::apply::Sink;
use super::groups::each_group;
use super::locate::{Finder, Placer};
use super::result::Direct;
use super::rows::{Rows, Sorter};
use super::run::Run;
use super::storage::StateTable;
use crate::batch::{Row, Value, Values, pick};
use crate::dvm::operators::accumulators::{Accumulators, Group};
use crate::dvm::tree::NodeId;
use crate::error::{Error, OrRaise};
use crate::pg::lock::Lock;
use crate::pg::{self, Relation, Writer};

impl Run<'_> {
    /// `shown` has the position in the stream table of each of the stage's columns. Returns the
    /// change of those columns, less what it has written to the stream table itself.
    pub fn fold_into_result(
        &mut self,
        id: NodeId,
        accumulators: &Accumulators,
        changes: &Rows,
        shown: &[usize],
        is_fill: bool,
    ) -> Sorter {
        let (compiled, stage, server) = (self.compiled, &self.plan.stages[&id], self.engine.server());
        let order: Vec<_> = self.aggregate(id).keys.iter().map(|key| pg::comparator(&key.ty)).collect();
        let sources: Vec<_> =
            (0..shown.len()).filter_map(|column| shown.iter().position(|own| *own == column)).collect();
        let result = Relation::open(compiled.definition.result, Lock::RowExclusive);
        let StateTable { table: state, index, .. } = self.open_state(id);
        let mut rows =
            (!is_fill).then(|| Finder::new(&result, compiled.storage().result_index, &compiled.locator, self.snapshot));
        let mut exceptions =
            (!is_fill && state.pages() > 0).then(|| Finder::new(&state, index, &stage.locator, self.snapshot));
        // Otherwise one group can take the place of another, which is an update of its row.
        let is_key = compiled.build.key.as_ref().is_some_and(|key| key.len() == order.len());
        let mut direct =
            Direct::new(&result, self.snapshot).filter(|_| !is_fill && is_key && !compiled.storage().has_unique_index);
        let (mut placer, mut writer, mut output) =
            (Placer::new(&compiled.locator, &compiled.types), None, Sorter::new());
        let (mut values, mut encoded) = (Row::new(), Vec::new());
        each_group(changes, accumulators, &order, |key, change, place| {
            let (mut old, mut exception, mut group) = (None, None, None);
            if let Some(rows) = &mut rows {
                let wanted: Values =
                    sources.iter().map(|source| key.get(*source).map_or(Value::Null, Value::borrowed)).collect();
                rows.visit(&wanted, placer.place(&wanted), |tuple| {
                    let row: Values = tuple.values().map(Value::into_owned).collect();
                    old = key
                        .iter()
                        .zip(shown)
                        .all(|(value, position)| *value == row[*position])
                        .then(|| (tuple.address(), row));
                    old.is_none()
                });
            }
            if let (Some(exceptions), Some(_)) = (&mut exceptions, &old) {
                exceptions.visit(key, place, |tuple| {
                    if key.iter().enumerate().all(|(column, value)| *value == tuple.get(column)) {
                        group = Some(Group::decode(tuple.get(shown.len() + 1).bytes().unwrap_or_default()).or_raise());
                        exception = Some(tuple.address());
                    }
                    exception.is_none()
                });
            }
            let group = match &old {
                Some((_, row)) => {
                    let stored = group.or_else(|| accumulators.guess(&pick(row, &shown[key.len()..])));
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
                accumulators.finish(&group, &mut values, &server).or_raise();
            }
            let is_exception = group.rows > 0 && accumulators.guess(&values[key.len()..]).as_ref() != Some(&group);
            if is_exception || exception.is_some() {
                group.encode_into(&mut encoded);
                let row: Values =
                    values.iter().map(Value::borrowed).chain([place.0.into(), encoded[..].into()]).collect();
                let writer = writer.get_or_insert_with(|| Writer::new(&state, self.snapshot));
                writer.write(exception.map(|address| (address, &[][..])), is_exception.then_some(&row));
            }
            let (old, new) = (
                old.as_ref().map(|(address, row)| (*address, &row[..])),
                (group.rows > 0).then(|| pick(&values, &sources)),
            );
            match &mut direct {
                _ if old.map(|(_, row)| row) == new.as_deref() => {}
                Some(direct) => {
                    self.written.count(old.is_some(), new.is_some());
                    direct.write(old, new.as_deref());
                }
                None => {
                    old.into_iter().for_each(|(_, row)| output.push(&pick(row, shown), -1));
                    new.into_iter().for_each(|_| output.push(&values, 1));
                }
            }
        });
        self.snapshot.advance();
        output
    }
}
