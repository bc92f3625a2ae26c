//! Lowers references to the whole row of an item of FROM.

use super::{Lowered, Lowering};
use crate::dvm::expr::Expr;
use crate::dvm::logical::tree::NodeId;
use crate::dvm::types::Column;
use crate::names::{identifier, list};
use crate::pg::node::{Node, Var};
use crate::pg::oids;

impl<'a> Lowering<'a> {
    /// Makes the entry's whole row a column, if the query reads it. An outer join then pads it.
    ///
    /// No table can hold an anonymous record, so a flag stands in for one until `whole_record`.
    pub fn add_whole_row(&mut self, index: i32, mut rows: NodeId) -> Lowered<NodeId> {
        let (query, mut whole) = (self.scope().query, None);
        query.node().walk(|node, depth| {
            let is_whole = |var: &Var| (var.entry(), var.attribute(), var.levels_up() + 1) == (index, 0, depth);
            whole = whole.or(node.cast().filter(is_whole));
            whole.is_none()
        });
        let Some(whole) = whole else { return Ok(rows) };
        let column = match whole.type_oid() == oids::RECORD {
            true => self.tree.compute(&mut rows, self.tree.truth()),
            false => self.named_row(whole.node(), query.columns_of(index), &mut rows)?,
        };
        self.scope().columns.insert((index, 0), column);
        Ok(rows)
    }

    /// The whole row that `var` means, or NULL where an outer join has padded its flag.
    pub fn whole_record(&mut self, var: Var<'a>, flag: &Column, input: &mut NodeId) -> Lowered<Column> {
        let fields = self.scope().query.columns_of(var.entry());
        let row = self.named_row(var.node(), fields, input)?;
        let padded = Expr::new(format_args!("CASE WHEN {flag} THEN {row} END"), &row.ty, [flag, &row]);
        Ok(self.tree.compute(input, padded))
    }

    /// Makes a column of `row`, out of its fields. `ROW()` alone would lose their names.
    pub fn named_row(&mut self, row: Node<'a>, fields: Vec<(String, Node<'a>)>, input: &mut NodeId) -> Lowered<Column> {
        let column =
            |(_, field): &(_, Node<'a>)| self.lower(*field, input).map(|value| self.tree.compute(input, value));
        let columns = fields.iter().map(column).collect::<Lowered<Vec<_>>>()?;
        let ty = self.type_of(row);
        let named = fields.iter().zip(&columns).map(|((name, _), column)| format!("{column} AS {}", identifier(name)));
        let sql = match row.type_oid() == oids::RECORD {
            true => format!("SELECT r.*::record FROM (SELECT {}) r", list(named)),
            false => format!("ROW({})::{}", list(&columns), ty.sql),
        };
        Ok(self.tree.compute(input, Expr::new(sql, &ty, &columns)))
    }
}
