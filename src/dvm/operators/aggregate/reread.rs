//! Any aggregate: compute the changed groups again, and take the difference from what is stored. A
//! change costs its whole group.

use crate::dvm::access::Paths;
use crate::dvm::delta::Delta;
use crate::dvm::logical::aggregate::{Aggregate, AggregateCall, Rule};
use crate::dvm::logical::tree::{NodeId, Op, OpTree};
use crate::dvm::operators::group_rows::GroupRows;
use crate::dvm::operators::stored::StoredRows;
use crate::dvm::operators::{Cliff, Context, Description, Filled, Operator, Work};
use crate::dvm::sql::{Select, grouped};
use crate::dvm::state::Layout;
use std::rc::Rc;

/// Keeps each group's row, and reads the group again when it changes.
pub struct Reread {
    aggregate: Aggregate,
    groups: GroupRows,
    rows: StoredRows,
    /// A limit keeps its groups small.
    is_capped: bool,
}

fn is_capped(tree: &OpTree, id: NodeId) -> bool {
    match (&tree[id].op, &tree[id].inputs[..]) {
        (Op::Window(window), _) => window.cap.is_some(),
        (Op::Map(_) | Op::Filter(_) | Op::Union(_), [input]) => is_capped(tree, *input),
        _ => false,
    }
}

impl Reread {
    pub fn new(context: &Context, id: NodeId, aggregate: &Aggregate) -> Self {
        let rows = StoredRows::new(context, id, context.new_layout(aggregate.columns(), aggregate.keys.len()));
        let groups = GroupRows::new(context, id, &aggregate.keys);
        Self { aggregate: aggregate.clone(), is_capped: is_capped(&context.tree, groups.input.id), groups, rows }
    }
}

impl Operator for Reread {
    fn reads(&self) -> Vec<NodeId> {
        vec![self.groups.input.id]
    }

    fn step(&self, changes: &[Option<Delta>], work: &mut Work) -> Option<Delta> {
        let change = &work.narrowed(changes[0].as_ref()?, &self.aggregate.reads())?;
        let old = self.rows.with_hashes([self.rows.hashes_of(Select::of(change), &self.aggregate.keys)], work);
        let rows = self.groups.of(&Vec::from_iter([change].into_iter().chain(&old)), work);
        let new = rows.into_iter().map(|rows| grouped(&self.aggregate, rows));
        self.rows.replace(old.map(|old| self.rows.removal(&old)), new, work)
    }

    fn describe(&self) -> Description {
        let (description, Aggregate { keys, calls, .. }) =
            (Description::new("Aggregate", "reread_changed_groups"), &self.aggregate);
        let name = |call: &AggregateCall| {
            if let Rule::Reread { name, .. } = &call.rule { Some(format!("{name}()")) } else { None }
        };
        let key = keys.iter().find(|key| !key.ty.sortable || !key.ty.storable);
        let (cause, remedy) = match (key, calls.iter().find_map(name)) {
            (Some(key), _) => {
                (format!("a key of type {}", key.ty.sql), "Group by a value that can be sorted and stored.")
            }
            (_, Some(name)) if !self.is_capped => {
                (name, "Keep the groups small, or have the call take only some rows, with FILTER or DISTINCT.")
            }
            _ => return description.because("it reads only the distinct or the leading rows"),
        };
        let rows = if keys.is_empty() { "all rows" } else { "the whole group of each changed row" };
        let cliff = Cliff { effect: format!("read {rows}, for {cause}"), remedy: Some(remedy) };
        Description { cliff: Some(cliff), ..description.because("a function or key has no accumulator") }
    }

    fn layout(&self) -> Option<&Rc<Layout>> {
        Some(&self.rows.layout)
    }

    fn fill(&self, work: &mut Work) -> Filled {
        self.rows.fill(grouped(&self.aggregate, (&self.groups.input).into()), work)
    }

    fn lookups(&self) -> Vec<(NodeId, Paths)> {
        vec![self.groups.lookup()]
    }
}
