//! Lowers a recursive CTE whose recursive term treats each row of the level before by itself. That term
//! is then an ordinary query of all the CTE's rows, each of which has its level beside it.

use super::trail::Trail;
use super::{Lowered, Lowering, Output, no_rule};
use crate::dvm::expr::Expr;
use crate::dvm::logical::tree::{NodeId, Op};
use crate::dvm::types::Column;
use crate::pg::node::{CommonTableExpr, EntryKind, Query, RangeTblEntry, RangeTblRef, SetOperationStmt};

fn entries(query: Query<'_>) -> impl Iterator<Item = RangeTblEntry<'_>> {
    query.node().queries().into_iter().flat_map(Query::range_table)
}

/// Whether the query reads the CTE through nothing but joins, filters and projections.
fn is_linear(query: Query, name: &str) -> bool {
    let is_own = |entry: RangeTblEntry| entry.is_self_reference() && entry.cte_name() == name;
    let leads_to_it = |entry: RangeTblEntry| {
        is_own(entry) || entry.kind() == EntryKind::Subquery && is_linear(entry.subquery(), name)
    };
    query.is_row_by_row() && query.range_table().into_iter().any(leads_to_it)
}

impl<'a> Lowering<'a> {
    /// The CTE belongs to the innermost scope.
    pub fn recursive(&mut self, cte: CommonTableExpr<'a>) -> Lowered<Output> {
        let (query, name) = (cte.query(), cte.name());
        let union = query
            .set_operations()
            .and_then(|root| root.cast::<SetOperationStmt>())
            .expect("a recursive CTE is a union");
        let term = union.right().cast::<RangeTblRef>().map(|term| query.entry(term.entry()).subquery());
        let types: Vec<_> = cte.column_types().into_iter().map(|ty| self.stored_type(ty)).collect();
        let has_rule = term.is_some_and(|term| is_linear(term, &name))
            && types.iter().all(|ty| ty.storable && (union.is_all() || ty.sortable))
            && Trail::is_supported(cte, &types);
        let is_input = |entry: RangeTblEntry| {
            entry.kind() == EntryKind::Relation || entry.kind() == EntryKind::Cte && !entry.is_self_reference()
        };
        // The server is quicker at rows that never change.
        if !has_rule || !entries(query).any(is_input) {
            let printed = self.printed_whole(cte);
            if printed.is_ok() || !has_rule {
                return printed;
            }
        }

        let level = self.tree.column(&self.tree.types.bigint.clone());
        let values: Vec<_> = types.iter().map(|ty| self.tree.column(ty)).collect();
        let trail = self.trail(cte, &level, &values);
        let stored = Vec::from_iter([level.clone()].into_iter().chain(values.clone()).chain(trail.columns()));
        let working = self.tree.add(Op::Working { columns: stored, is_distinct: !union.is_all() }, []);
        let goes_on = self.tree.filter(working, trail.continues(&self.tree));
        let previous = self.with_trail(&trail, goes_on, &values);
        self.scope().ctes.insert(name.clone(), previous);
        let terms =
            self.in_scope(query, |this| Ok([this.set_operation(union.left())?, this.set_operation(union.right())?]));
        self.scope().ctes.remove(&name);

        let mut branches = Vec::new();
        for (is_recursive, (mut rows, columns)) in [false, true].into_iter().zip(terms?) {
            let next = match is_recursive {
                true => Expr::new(format_args!("{level} + 1"), &level.ty, [&level]),
                false => Expr::new("0::int8", &level.ty, []),
            };
            let mut row = vec![self.tree.compute(&mut rows, next)];
            row.extend(self.converted(&mut rows, &columns, &types));
            let marks = trail.after(&row[1..], is_recursive);
            row.extend(marks.into_iter().map(|mark| self.tree.compute(&mut rows, mark)));
            branches.push((rows, row));
        }
        let rows = self.fixpoint(working, branches)?;
        Ok(self.with_trail(&trail, rows, &values))
    }

    fn fixpoint(&mut self, working: NodeId, branches: Vec<(NodeId, Vec<Column>)>) -> Lowered<NodeId> {
        let (derived, columns) = self.tree.union(branches);
        match self.tree[derived].free.is_empty() {
            true => Ok(self.tree.add(Op::Recursive(columns), [working, derived])),
            false => no_rule("a recursive CTE that reads an enclosing query"),
        }
    }
}
