//! Lowers what makes rows out of values: set-returning functions, VALUES, XMLTABLE and JSON_TABLE.

use super::call::set_call;
use super::{Lowered, Lowering};
use crate::dvm::logical::tree::{NodeId, Op};
use crate::names::{identifier, list};
use crate::pg::node::{EntryKind, FuncExpr, Node, RangeTblEntry, RangeTblFunction, Var};

impl<'a> Lowering<'a> {
    /// Joins each row of `input` with the rows of these expressions, which are evaluated in step.
    pub fn generate(&mut self, sets: &[Node<'a>], input: &mut NodeId) -> Lowered<()> {
        if sets.is_empty() {
            return Ok(());
        }
        if let [only] = sets
            && let Some(call) = set_call(*only)
        {
            let column = self.join_target(call, input)?;
            self.computed.insert(*only, column);
            return Ok(());
        }
        let exprs = sets.iter().map(|set| self.lower(*set, input)).collect::<Lowered<Vec<_>>>()?;
        let yields: Vec<_> = exprs.iter().map(|expr| self.tree.column(&expr.ty)).collect();
        self.computed.extend(sets.iter().copied().zip(yields.iter().cloned()));
        let reads = exprs.iter().flat_map(|expr| expr.columns.clone()).collect();
        let rows = self.tree.add(Op::Generate { sql: format!("SELECT {}", list(exprs)), yields, reads }, []);
        let rows = self.numbered(rows);
        *input = self.tree.lateral(*input, rows, false, Vec::new());
        Ok(())
    }

    /// Such an item of FROM. Subqueries in its arguments are evaluated first.
    pub fn generator(&mut self, entry: RangeTblEntry<'a>, index: i32) -> Lowered<NodeId> {
        let (mut arguments, mut reads) = (self.tree.unit(), Vec::new());
        let fields = Vec::from_iter(self.scope().query.columns_of(index).into_iter().map(|(_, field)| field));
        let attribute = |field: &Node| (index, field.cast::<Var>().expect("only a join has other columns").attribute());
        if let ([only], false) = (&entry.functions()[..], entry.with_ordinality())
            && let Some(call) = set_call(only.call())
        {
            let output =
                self.join_call(call, &Vec::from_iter(fields.iter().map(|field| field.value_type())), &mut arguments)?;
            self.scope().columns.extend(fields.iter().map(attribute).zip(output.columns));
            self.scope().order = output.order;
            return Ok(output.node);
        }
        let mut print = |this: &mut Self, node: Node<'a>| {
            let bound = this.bind(node, &mut arguments)?;
            let (sql, columns) = this.print(bound);
            reads.extend(columns);
            Ok(sql)
        };
        let sql = match entry.kind() {
            EntryKind::Values => {
                let mut rows = Vec::new();
                for row in entry.values() {
                    let values = row.into_iter().map(|value| print(self, value)).collect::<Lowered<Vec<_>>>()?;
                    rows.push(format!("({})", list(values)));
                }
                format!("VALUES {}", list(rows))
            }
            EntryKind::TableFunction => format!("SELECT * FROM {} f", print(self, entry.table_function().node())?),
            _ => {
                let mut calls = Vec::new();
                for function in entry.functions() {
                    let sql = print(self, function.call())?;
                    calls.push(self.function_item(function, sql));
                }
                let ordinality = if entry.with_ordinality() { " WITH ORDINALITY" } else { "" };
                format!("SELECT * FROM ROWS FROM ({}){ordinality} f", list(calls))
            }
        };
        let yields = Vec::from_iter(fields.iter().map(|field| self.column_for(*field)));
        self.scope().columns.extend(fields.iter().map(attribute).zip(yields.iter().cloned()));
        let is_constant = reads.is_empty() || entry.kind() == EntryKind::Values;
        let rows = self.tree.add(Op::Generate { sql, yields, reads: reads.into_iter().collect() }, []);
        let rows = if is_constant { rows } else { self.numbered(rows) };
        Ok(self.tree.lateral(arguments, rows, false, Vec::new()))
    }

    /// An item of ROWS FROM, given its call as SQL.
    fn function_item(&mut self, function: RangeTblFunction<'a>, sql: String) -> String {
        // The clock, or a body, may have taken the place of the call.
        let is_call =
            function.call().cast().is_some_and(|call: FuncExpr| call.is_plain_call() && call.body().is_none());
        if !is_call || self.is_clock_input(function.call()) {
            return format!("CAST({sql} AS {})", self.type_of(function.call()).sql);
        }
        let declare = |(name, ty): (String, _)| {
            let ty = self.ty(ty);
            format!("{} {}{}", identifier(&name), ty.sql, ty.collate)
        };
        let columns = list(function.column_names().into_iter().zip(function.column_types()).map(declare));
        if columns.is_empty() { sql } else { format!("{sql} AS ({columns})") }
    }
}
