//! Keeps the rows of a set-returning function in the order in which it gives them.
//!
//! The server does, and people rely on it under LIMIT and `row_number()`. So those rows are numbered,
//! and the number breaks ties. Pruning removes it wherever no one reads it.

use super::Lowering;
use crate::dvm::expr::{Expr, SortKey};
use crate::dvm::logical::tree::{NodeId, Op};
use crate::dvm::types::Column;

impl Lowering<'_> {
    pub fn numbered(&mut self, mut rows: NodeId) -> NodeId {
        let number = Expr::new("row_number() OVER ()", &self.tree.types.bigint, []);
        let ordinal = self.tree.compute(&mut rows, number);
        self.ordinals.push(ordinal);
        rows
    }

    pub fn ordinals_of(&self, rows: NodeId) -> Vec<Column> {
        self.ordinals.iter().filter(|ordinal| self.tree[rows].columns.contains(ordinal)).cloned().collect()
    }

    /// `order`, with its ties broken if `rows` come of such functions. The keys of the tables go
    /// first, so that the rows of one call stay together.
    pub fn with_set_order(&self, mut order: Vec<SortKey>, rows: NodeId) -> Vec<SortKey> {
        let ordinals = self.ordinals_of(rows);
        // Rows that the server computes in one go come in order already, and a sort would read them all.
        let is_in_order = order.is_empty() && !(self.tree[rows].free.is_empty() && self.tree.can_change(rows));
        if ordinals.is_empty() || is_in_order {
            return order;
        }
        let scans = self.tree.reachable(rows).into_iter().filter_map(|id| match &self.tree[id].op {
            Op::Scan(scan) => Some((scan, scan.table.keys.first()?)),
            _ => None,
        });
        let keys = scans.flat_map(|(scan, key)| scan.fields.iter().filter(|(_, name)| key.contains(name)));
        let keys =
            keys.map(|(column, _)| column).filter(|key| key.ty.sortable && self.tree[rows].columns.contains(key));
        for column in keys.chain(&ordinals) {
            if order.iter().all(|key| key.column != *column) {
                order.push(SortKey { column: column.clone(), descending: false, nulls_first: false });
            }
        }
        order
    }
}
