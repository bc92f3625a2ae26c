//! Operators that treat each row by itself: `d(f(X)) = f(d(X))`, with the weights passed on.

use super::{Context, Description, Operator, Work};
use crate::dvm::delta::Delta;
use crate::dvm::logical::tree::NodeId;
use crate::dvm::sql::{Select, WEIGHT};
use crate::dvm::types::Column;

/// A filter, a projection, or a LATERAL join with rows that depend on no table.
pub struct RowByRow {
    name: &'static str,
    input: NodeId,
    definition: Select,
    columns: Vec<Column>,
    is_lateral: bool,
}

impl RowByRow {
    pub fn new(context: &Context, id: NodeId) -> Self {
        let node = &context.tree[id];
        Self {
            name: node.kind(),
            input: node.inputs[0],
            definition: context.definition(id),
            columns: context.columns(id),
            is_lateral: node.inputs.len() > 1,
        }
    }
}

impl Operator for RowByRow {
    fn reads(&self) -> Vec<NodeId> {
        vec![self.input]
    }

    fn step(&self, changes: &[Option<Delta>], work: &mut Work) -> Option<Delta> {
        work.sum([self.definition.over(changes[0].as_ref()?).weighted(WEIGHT)], &self.columns)
    }

    fn commutes(&self) -> bool {
        !self.is_lateral
    }

    fn describe(&self) -> Description {
        Description::new(self.name, "linear")
    }
}

/// UNION ALL, or with one input, the same rows under new names.
pub struct UnionAll {
    name: &'static str,
    inputs: Vec<NodeId>,
    /// Each column with the one that it comes from in each input.
    sources: Vec<(Column, Vec<Column>)>,
}

impl UnionAll {
    pub fn new(context: &Context, id: NodeId, sources: &[(Column, Vec<Column>)]) -> Self {
        Self { name: context.tree[id].kind(), inputs: context.tree[id].inputs.clone(), sources: sources.to_vec() }
    }

    /// The delta itself, if each of its columns becomes exactly one of the union's.
    fn renamed(&self, input: usize, delta: &Delta) -> Option<Delta> {
        let rename = |old: &Column| {
            let (new, _) = self.sources.iter().find(|(new, from)| from[input] == *old && new.ty == old.ty)?;
            Some(new.clone())
        };
        let columns: Vec<_> = delta.columns.iter().map(rename).collect::<Option<_>>()?;
        (columns.len() == self.sources.len()).then(|| Delta { rows: delta.rows.clone(), columns })
    }
}

impl Operator for UnionAll {
    fn reads(&self) -> Vec<NodeId> {
        self.inputs.clone()
    }

    fn step(&self, changes: &[Option<Delta>], work: &mut Work) -> Option<Delta> {
        let changed: Vec<_> =
            changes.iter().enumerate().filter_map(|(input, delta)| Some((input, delta.as_ref()?))).collect();
        if let [(input, delta)] = changed[..]
            && let Some(renamed) = self.renamed(input, delta)
        {
            return Some(renamed);
        }
        let branch = |(input, delta): (usize, &Delta)| {
            Select::of(delta).compute_each(self.sources.iter().map(|(new, from)| (new, &from[input]))).weighted(WEIGHT)
        };
        work.sum(changed.into_iter().map(branch), &Vec::from_iter(self.sources.iter().map(|(new, _)| new.clone())))
    }

    fn commutes(&self) -> bool {
        true
    }

    fn describe(&self) -> Description {
        Description::new(self.name, "linear")
    }
}

/// A node with no delta: its rows depend on no table, or are computed anew for each outer row.
pub struct Unmaintained(pub Description);

impl Operator for Unmaintained {
    fn reads(&self) -> Vec<NodeId> {
        Vec::new()
    }

    fn step(&self, _: &[Option<Delta>], _: &mut Work) -> Option<Delta> {
        None
    }

    fn describe(&self) -> Description {
        self.0.clone()
    }
}
