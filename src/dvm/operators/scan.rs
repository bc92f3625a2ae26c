//! A source: its delta is its log, consolidated.

use super::{Context, Description, Operator, Work};
use crate::dvm::delta::Delta;
use crate::dvm::kernel::{Kernel, Page};
use crate::dvm::logical::tree::{NodeId, Op, Scan};
use crate::dvm::types::Column;

/// Reads the changes of a user's table.
pub struct LogScan {
    id: NodeId,
    columns: Vec<Column>,
    /// These drop changes while they are still in columns.
    filters: Vec<Kernel>,
}

impl LogScan {
    pub fn new(context: &Context, id: NodeId, scan: &Scan) -> Self {
        // The scan's only reader would drop those changes too.
        let predicates = match context.readers_of(id) {
            [reader] if context.has_delta(*reader) && context.switches.cost_based_planning => {
                if let Op::Filter(on) | Op::Join(on) = &context.tree[*reader].op { &on[..] } else { &[] }
            }
            _ => &[],
        };
        let local = predicates.iter().filter(|predicate| predicate.columns.is_subset(&context.tree[id].columns));
        let filters = local.filter_map(|predicate| predicate.kernel.clone()).collect();
        Self { id, columns: scan.fields.iter().map(|(column, _)| column.clone()).collect(), filters }
    }
}

impl Operator for LogScan {
    fn reads(&self) -> Vec<NodeId> {
        Vec::new()
    }

    /// The rows that are counted for it are those in the log.
    fn step(&self, _: &[Option<Delta>], work: &mut Work) -> Option<Delta> {
        let mut rows = work.sorter();
        work.inputs.changes(self.id, &mut |mut batch| {
            work.measured.rows += batch.len() as u64;
            for filter in &self.filters {
                if let Some(mask) = filter.mask(&Page { batch: &batch, columns: &self.columns }) {
                    batch = batch.filter(&mask);
                }
            }
            let mut row = Vec::new();
            for (position, weight) in batch.weights.values().iter().enumerate() {
                row.clear();
                row.extend(batch.row(position));
                rows.push(&row, *weight);
            }
        });
        work.finish(rows, &self.columns)
    }

    fn commutes(&self) -> bool {
        true
    }

    fn describe(&self) -> Description {
        Description::new("Scan", "change_log")
    }
}
