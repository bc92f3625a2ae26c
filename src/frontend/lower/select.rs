//! Lowers one query, clause by clause, in the order in which SQL evaluates them.

use super::expression::{constant, constant_integer};
use super::{Lowered, Lowering, MAX_OPERATORS, Output, Scope, no_rule};
use crate::dvm::expr::{Expr, SortKey};
use crate::dvm::logical::tree::{Afresh, Limit, NodeId, Op};
use crate::dvm::logical::window::WindowFunction;
use crate::dvm::types::Column;
use crate::pg::node::{Node, Query, SortGroupClause, TargetEntry};
use crate::pg::{self, lookup};

/// Such a subquery is printed whole, with each CTE written out wherever it is read.
const MAX_CORRELATED_READS: usize = 100;

pub fn sort_key(clause: SortGroupClause, column: Column) -> Lowered<SortKey> {
    let operator = Some(clause.sort_operator());
    let descending = operator == lookup::greater_operator(column.ty.unpacked_oid());
    match descending || operator == lookup::less_operator(column.ty.unpacked_oid()) {
        true => Ok(SortKey { column, descending, nulls_first: clause.nulls_first() }),
        false => no_rule("ORDER BY with USING"),
    }
}

impl<'a> Lowering<'a> {
    pub fn query(&mut self, query: Query<'a>) -> Lowered<Output> {
        let output = self.in_scope(query, |this| this.clauses(query))?;
        let rows = &self.tree[output.node];
        match rows.free.is_empty() || rows.correlated_reads <= MAX_CORRELATED_READS {
            true => Ok(output),
            false => {
                no_rule(&format!("a correlated subquery that reads tables and CTEs over {MAX_CORRELATED_READS} times"))
            }
        }
    }

    pub fn in_scope<T>(&mut self, query: Query<'a>, work: impl FnOnce(&mut Self) -> Lowered<T>) -> Lowered<T> {
        pg::check_stack_depth();
        pg::check_for_interrupts();
        if self.tree.size() > MAX_OPERATORS {
            return no_rule("a query of this size");
        }
        self.scopes.push(Scope {
            query,
            columns: Default::default(),
            aggregates: Vec::new(),
            exits: Vec::new(),
            is_detached: false,
            ctes: Default::default(),
            order: Vec::new(),
        });
        // A query may be lowered twice, so what it computes is forgotten afterwards.
        let outside = self.computed.clone();
        let output = work(self);
        self.computed = outside;
        self.scopes.pop();
        output
    }

    fn clauses(&mut self, query: Query<'a>) -> Lowered<Output> {
        let is_grouped = query.has_aggregates()
            || !query.group_by().is_empty()
            || query.has_grouping_sets()
            || query.having().is_some();
        let (is_sorted, is_distinct) = (!query.order_by().is_empty(), !query.distinct().is_empty());
        let mut rows = match query.set_operations() {
            None => self.join_tree(query.join_tree())?,
            Some(root) => self.set_operations(query, root)?,
        };
        if is_grouped {
            rows = self.group(query, rows)?;
            self.scope().order.clear();
            rows = self.restrict(rows, query.having())?;
        }
        if query.has_window_functions() {
            rows = self.windows(query, rows)?;
        }
        // With an ORDER BY that needs none of the sets, the server expands them after DISTINCT ON.
        let is_set_key = |target: TargetEntry| target.reference() != 0 && target.value().returns_set();
        let expands_last = query.has_set_returning_targets()
            && query.has_distinct_on()
            && is_sorted
            && !query.targets().into_iter().any(is_set_key);
        if expands_last {
            rows = self.distinct_on(query, rows)?;
        }
        if query.has_set_returning_targets() {
            rows = self.set_returning_targets(query, rows)?;
        }
        let mut columns = Vec::new();
        for target in query.targets().into_iter().filter(|target| !target.is_junk()) {
            columns.push(self.target_column(target.value(), &mut rows)?);
        }
        let has_limit = query.limit().is_some() || query.offset().is_some();
        let order = match () {
            () if self.scopes.len() == 1 && !has_limit && !query.has_distinct_on() => Vec::new(),
            () if !is_sorted && !is_distinct => self.scope().order.clone(),
            () => self.sort_keys(&query.order_by(), &mut rows)?,
        };
        if query.has_distinct_on() && !expands_last {
            rows = self.distinct_on(query, rows)?;
        } else if !query.has_distinct_on() && is_distinct {
            rows = self.tree.distinct(rows, columns.clone());
        }
        if has_limit {
            rows = self.limit(query, rows, order.clone())?;
        }
        Ok(Output { node: rows, columns, order })
    }

    fn distinct_on(&mut self, query: Query<'a>, mut rows: NodeId) -> Lowered<NodeId> {
        let keys = self.key_columns(&query.distinct(), &mut rows)?;
        let mut within = match &query.order_by()[..] {
            [] => self.scope().order.clone(),
            clauses => self.sort_keys(clauses, &mut rows)?,
        };
        within = self.with_set_order(within, rows);
        within.retain(|key| !keys.contains(&key.column));
        let number = self.tree.rank(&mut rows, "DISTINCT ON", keys, within, &[WindowFunction::RowNumber]);
        Ok(self.tree.filter(rows, vec![self.tree.at_most(&number[0], 1)]))
    }

    /// A target is computed once, however many clauses refer to it.
    fn target_column(&mut self, expression: Node<'a>, input: &mut NodeId) -> Lowered<Column> {
        let column = self.compute(expression, input)?;
        self.computed.insert(expression, column.clone());
        Ok(column)
    }

    pub fn key_columns(&mut self, clauses: &[SortGroupClause<'a>], input: &mut NodeId) -> Lowered<Vec<Column>> {
        let query = self.scope().query;
        clauses.iter().map(|clause| self.target_column(query.key(*clause), input)).collect()
    }

    pub fn sort_keys(&mut self, clauses: &[SortGroupClause<'a>], input: &mut NodeId) -> Lowered<Vec<SortKey>> {
        let columns = self.key_columns(clauses, input)?;
        clauses.iter().zip(columns).map(|(clause, column)| sort_key(*clause, column)).collect()
    }

    /// The targets that return sets are evaluated together, in step, for each row.
    fn set_returning_targets(&mut self, query: Query<'a>, mut input: NodeId) -> Lowered<NodeId> {
        let targets = query.targets().into_iter().map(TargetEntry::value);
        let sets: Vec<_> =
            targets.filter(|target| !self.computed.contains_key(target) && target.returns_set()).collect();
        self.generate(&sets, &mut input)?;
        Ok(input)
    }

    /// Fails for rows that are to be cut off in no order, if a recursion in them may have no other end.
    pub fn check_limited(&self, rows: NodeId, order: &[SortKey]) -> Lowered<()> {
        let is_recursive =
            |id: &NodeId| matches!(self.tree[*id].op, Op::Recursive(_) | Op::Opaque { why: Afresh::NoRule(_), .. });
        match order.is_empty() && self.tree.reachable(rows).iter().any(is_recursive) {
            true => no_rule("a recursive CTE under a LIMIT with no ORDER BY"),
            false => Ok(()),
        }
    }

    fn limit(&mut self, query: Query<'a>, mut input: NodeId, order: Vec<SortKey>) -> Lowered<NodeId> {
        let with_ties = query.limits_with_ties();
        let offset = self.bind_optional(query.offset(), &mut input)?;
        let count = self.bind_optional(query.limit(), &mut input)?;
        self.check_limited(input, &order)?;
        let order = if with_ties { order } else { self.with_set_order(order, input) };
        if [offset, count].into_iter().flatten().all(|bound| constant(bound).is_some()) {
            return match (offset.and_then(constant_integer).unwrap_or(0), count.and_then(constant_integer)) {
                (..0, _) | (_, Some(..0)) => no_rule("a negative LIMIT or OFFSET"),
                (0, None) => Ok(input),
                (offset, count) => Ok(self.tree.limit(input, Limit { order, offset, count, with_ties })),
            };
        }
        let [offset, count] = [offset, count].map(|bound| match bound {
            None => Expr::new("NULL::int8", &self.tree.types.bigint, []),
            Some(bound) => self.expr(bound),
        });
        let ranks = self.tree.rank(
            &mut input,
            "LIMIT",
            Vec::new(),
            order,
            &[WindowFunction::RowNumber, WindowFunction::Rank(None)],
        );
        let (number, rank, skipped) = (&ranks[0], &ranks[usize::from(with_ties)], format!("coalesce({offset}, 0)"));
        let sql = format!("{number} > {skipped} AND ({count} = 0 OR {rank} - {skipped} > {count}) IS NOT TRUE");
        let within =
            Expr::new(sql, &self.tree.types.boolean, offset.columns.iter().chain(&count.columns).chain([number, rank]));
        Ok(self.tree.filter(input, vec![within]))
    }
}
