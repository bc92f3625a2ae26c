//! State that holds an operator's own rows and their hash, and nothing else.

use super::{Context, Description, Filled, Operator, Work};
use crate::batch::{Value, Values, pick};
use crate::dvm::delta::Delta;
use crate::dvm::logical::tree::NodeId;
use crate::dvm::sql::{Binary, Builtin, Name, Scalar, Select, Unary, WEIGHT};
use crate::dvm::state::{Extra, Layout, Pairing, apply};
use crate::dvm::types::Column;
use std::rc::Rc;

/// What the operators that keep such a state have in common.
pub struct StoredRows {
    pub layout: Rc<Layout>,
    /// The node's columns.
    output: Vec<Column>,
    /// For the hashes of the rows that are looked up.
    hash: Column,
}

impl StoredRows {
    pub fn new(context: &Context, id: NodeId, layout: Layout) -> Self {
        let hash = context.tree.scratch_column(0, &context.tree.types.bigint);
        Self { layout: Rc::new(layout), output: context.columns(id), hash }
    }

    /// A state of just the node's columns.
    pub fn of_output(context: &Context, id: NodeId) -> Self {
        let layout = context.new_layout(context.columns(id), context.tree[id].columns.len());
        Self::new(context, id, Layout { locator: layout.locator.clone().or_image(&layout.types()), ..layout })
    }

    /// Stores the rows of a query.
    pub fn fill(&self, rows: Select, work: &mut Work) -> Filled {
        let (state, mut placer, mut count) = (work.state(), self.layout.placer(work.evaluate), 0);
        work.inputs.query_in_bulk(&rows.only(self.layout.columns.iter().map(Name::from)), &mut |values| {
            let mut row: Values = values.iter().map(Value::borrowed).collect();
            row.push(placer.place(&row).0.into());
            state.write(None, Some(&row));
            count += 1;
        });
        count.into()
    }

    /// Has a query give the hash that the state keeps for rows with these keys.
    pub fn hashes_of(&self, rows: Select, keys: &[Column]) -> Select {
        rows.compute(&self.hash, Scalar::builtin(Builtin::KeyHash, keys)).weighted(1)
    }

    /// Has a query of stored rows give their hashes.
    pub fn hashes_in(&self, rows: Select) -> Select {
        rows.group_by([Extra::Hash]).compute(&self.hash, Extra::Hash).weighted(1)
    }

    /// The stored rows whose hash one of those queries gives.
    pub fn with_hashes(&self, hashes: impl IntoIterator<Item = Select>, work: &mut Work) -> Option<Delta> {
        let hashes = work.sum(hashes, std::slice::from_ref(&self.hash))?;
        let rows = Select::of(&self.layout)
            .join(&hashes)
            .filter([Scalar::from(Extra::Hash).binary(Binary::Equal, &self.hash)]);
        work.sum([rows.select(&self.layout.columns).weighted(1)], &self.layout.columns)
    }

    /// Puts the rows of the queries `new` in the place of `old`, and returns the node's delta.
    pub fn replace(
        &self,
        old: Option<Select>,
        new: impl IntoIterator<Item = Select>,
        work: &mut Work,
    ) -> Option<Delta> {
        let queries = new.into_iter().map(|rows| rows.weighted(1)).chain(old);
        let change = work.sum(queries, &self.layout.columns)?;
        self.store(change, work)
    }

    /// Stored rows as a weighted query that takes them away.
    pub fn removal(&self, rows: &Delta) -> Select {
        Select::of(rows).select(&self.layout.columns).weighted(WEIGHT.value().unary(Unary::Negative))
    }

    /// Applies a change of the state, and returns the node's delta.
    pub fn store(&self, change: Delta, work: &mut Work) -> Option<Delta> {
        let layout = &self.layout;
        let (mut placer, mut rows, positions) =
            (layout.placer(work.evaluate), work.sorter(), change.positions(&layout.columns));
        change.rows.each(|values, weight| {
            let mut row = pick(values, &positions);
            let place = placer.place(&row);
            row.push(place.0.into());
            rows.push_at(place, &row, weight);
        });
        apply(&rows.finish(), layout.locator.positions(), Pairing::ByKey, work.state());
        if layout.present.is_none() && self.output.len() == change.columns.len() {
            return Some(change);
        }
        let present = layout.present.iter().map(|column| Scalar::from(column).unary(Unary::IsPresent));
        work.sum([Select::of(&change).filter(present).select(&self.output).weighted(WEIGHT)], &self.output)
    }
}

/// Keeps the rows of an operator that has no state, where they would be costly to compute each time
/// that they are read.
pub struct Materialized {
    inner: Box<dyn Operator>,
    definition: Select,
    rows: StoredRows,
}

impl Materialized {
    pub fn new(context: &Context, id: NodeId, inner: Box<dyn Operator>) -> Self {
        Self { inner, definition: context.definition(id), rows: StoredRows::of_output(context, id) }
    }
}

impl Operator for Materialized {
    fn reads(&self) -> Vec<NodeId> {
        self.inner.reads()
    }

    fn step(&self, changes: &[Option<Delta>], work: &mut Work) -> Option<Delta> {
        let change = self.inner.step(changes, work)?;
        self.rows.store(change, work)
    }

    fn describe(&self) -> Description {
        self.inner.describe()
    }

    fn layout(&self) -> Option<&Rc<Layout>> {
        Some(&self.rows.layout)
    }

    fn fill(&self, work: &mut Work) -> Filled {
        self.rows.fill(self.definition.clone(), work)
    }
}
