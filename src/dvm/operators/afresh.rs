//! A query with no delta rule: run it again, and take the difference from its last result.

use super::stored::StoredRows;
use super::{Context, Description, Filled, Operator, Work};
use crate::dvm::delta::Delta;
use crate::dvm::logical::tree::{Afresh, NodeId};
use crate::dvm::sql::Select;
use crate::dvm::state::Layout;
use std::rc::Rc;

/// Runs whenever one of its tables has changed, or if it reads the clock, at every refresh.
pub struct Rerun {
    why: Afresh,
    tables: Vec<NodeId>,
    definition: Select,
    rows: StoredRows,
}

impl Rerun {
    pub fn new(context: &Context, id: NodeId, why: &Afresh) -> Self {
        let (tables, rows) = (context.tree[id].inputs.clone(), StoredRows::of_output(context, id));
        Self { why: why.clone(), tables, definition: context.definition(id), rows }
    }
}

impl Operator for Rerun {
    fn reads(&self) -> Vec<NodeId> {
        self.tables.clone()
    }

    fn step(&self, changes: &[Option<Delta>], work: &mut Work) -> Option<Delta> {
        if matches!(self.why, Afresh::NoRule(_)) && changes.is_empty() {
            return None;
        }
        let old = Select::of(&self.rows.layout).select(&self.rows.layout.columns).weighted(-1);
        self.rows.replace(Some(old), [self.definition.clone()], work)
    }

    fn describe(&self) -> Description {
        match &self.why {
            Afresh::Clock => Description::new("Clock", "evaluate"),
            Afresh::NoRule(_) if self.tables.is_empty() => Description::new("Subquery", "constant"),
            Afresh::NoRule(what) => Description {
                without_rule: Some(what.clone()),
                ..Description::new("Subquery", "recompute").because(format!("{what} has no delta rule"))
            },
        }
    }

    fn layout(&self) -> Option<&Rc<Layout>> {
        Some(&self.rows.layout)
    }

    fn fill(&self, work: &mut Work) -> Filled {
        self.rows.fill(self.definition.clone(), work)
    }
}
