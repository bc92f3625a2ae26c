//! Lowers one query, clause by clause, in the order in which SQL evaluates them.

use super::expression::constant_integer;
use super::{Lowered, Lowering, MAX_OPERATORS, Output, Scope, no_rule};
use crate::dvm::expr::{Column, Expr, SortKey};
use crate::dvm::operators::set_operation::SetOperation;
use crate::dvm::operators::window::Function;
use crate::dvm::sql::list;
use crate::dvm::tree::{Afresh, Limit, NodeId, Op};
use crate::pg::node;
use pgrx::pg_sys::{self, List, Node, NodeTag, Query, SortGroupClause, TargetEntry};

/// The expression that a clause of ORDER BY, GROUP BY or DISTINCT refers to.
pub unsafe fn target(query: *mut Query, clause: &mut SortGroupClause) -> *mut Node {
    pg_sys::get_sortgroupclause_expr(clause, (*query).targetList)
}

impl Lowering {
    pub unsafe fn query(&mut self, query: *mut Query) -> Lowered<Output> {
        pg_sys::check_stack_depth();
        crate::pg::check_for_interrupts();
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
        let output = self.clauses(&mut *query);
        self.computed = outside;
        self.scopes.pop();
        output
    }

    unsafe fn clauses(&mut self, query: &mut Query) -> Lowered<Output> {
        let is_grouped = query.hasAggs
            || !query.groupClause.is_null()
            || !query.groupingSets.is_null()
            || !query.havingQual.is_null();
        let mut rows = match query.setOperations.is_null() {
            true => self.join_tree(&*query.jointree)?,
            false => self.set_operations(query)?,
        };
        if is_grouped {
            rows = self.group(query, rows)?;
            self.scope().order.clear();
            rows = self.restrict(rows, query.havingQual)?;
        }
        if query.hasWindowFuncs {
            rows = self.windows(query, rows)?;
        }
        // With an ORDER BY that needs none of the sets, the server expands them after DISTINCT ON.
        let is_set_key =
            |key: &mut TargetEntry| key.ressortgroupref != 0 && pg_sys::expression_returns_set(key.expr.cast());
        let expands_last = query.hasTargetSRFs
            && query.hasDistinctOn
            && !query.sortClause.is_null()
            && !node::each(query.targetList).into_iter().any(is_set_key);
        if expands_last {
            rows = self.distinct_on(query, rows)?;
        }
        if query.hasTargetSRFs {
            rows = self.set_returning(query, rows)?;
        }
        let mut columns = Vec::new();
        for target in node::each::<TargetEntry>(query.targetList).into_iter().filter(|target| !target.resjunk) {
            columns.push(self.target_column(target.expr.cast(), &mut rows)?);
        }
        let has_limit = !query.limitCount.is_null() || !query.limitOffset.is_null();
        let order = match () {
            () if self.scopes.len() == 1 && !has_limit && !query.hasDistinctOn => Vec::new(),
            () if query.sortClause.is_null() && query.distinctClause.is_null() => self.scope().order.clone(),
            () => self.sort_keys(query.sortClause, &mut rows)?,
        };
        if query.hasDistinctOn && !expands_last {
            rows = self.distinct_on(query, rows)?;
        } else if !query.hasDistinctOn && !query.distinctClause.is_null() {
            rows = self.tree.distinct(rows, columns.clone());
        }
        if has_limit {
            rows = self.limit(query, rows, order.clone())?;
        }
        Ok(Output { node: rows, columns, order })
    }

    unsafe fn distinct_on(&mut self, query: &Query, mut rows: NodeId) -> Lowered<NodeId> {
        let keys = self.key_columns(query.distinctClause, &mut rows)?;
        let mut within = match query.sortClause.is_null() {
            true => self.scope().order.clone(),
            false => self.sort_keys(query.sortClause, &mut rows)?,
        };
        within = self.with_set_order(within, rows);
        within.retain(|key| !keys.contains(&key.column));
        let number = self.tree.rank(&mut rows, "DISTINCT ON", keys, within, &[Function::RowNumber]);
        Ok(self.tree.filter(rows, vec![self.tree.at_most(&number[0], 1)]))
    }

    /// A target is computed once, however many clauses refer to it.
    pub unsafe fn target_column(&mut self, expression: *mut Node, input: &mut NodeId) -> Lowered<Column> {
        let column = self.compute(expression, input)?;
        self.computed.insert(expression, column.clone());
        Ok(column)
    }

    pub unsafe fn key_columns(&mut self, clauses: *mut List, input: &mut NodeId) -> Lowered<Vec<Column>> {
        let query = self.scope().query;
        node::each(clauses).into_iter().map(|clause| self.target_column(target(query, clause), input)).collect()
    }

    pub unsafe fn sort_keys(&mut self, clauses: *mut List, input: &mut NodeId) -> Lowered<Vec<SortKey>> {
        let columns = self.key_columns(clauses, input)?;
        node::each(clauses).into_iter().zip(columns).map(|(clause, column)| self.sort_key(clause, column)).collect()
    }

    /// The targets that return sets are evaluated together, in step, for each row.
    unsafe fn set_returning(&mut self, query: &Query, mut input: NodeId) -> Lowered<NodeId> {
        let targets = node::each::<TargetEntry>(query.targetList).into_iter().map(|target| target.expr.cast::<Node>());
        let sets: Vec<_> = targets
            .filter(|target| !self.computed.contains_key(target) && pg_sys::expression_returns_set(*target))
            .collect();
        self.generate(&sets, &mut input)?;
        Ok(input)
    }

    pub unsafe fn generate(&mut self, sets: &[*mut Node], input: &mut NodeId) -> Lowered<()> {
        if sets.is_empty() {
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

    unsafe fn limit(&mut self, query: &Query, mut input: NodeId, order: Vec<SortKey>) -> Lowered<NodeId> {
        let with_ties = query.limitOption == pg_sys::LimitOption::LIMIT_OPTION_WITH_TIES;
        let (offset, count) = (self.bind(query.limitOffset, &mut input)?, self.bind(query.limitCount, &mut input)?);
        let is_recursive = |id: &NodeId| matches!(self.tree[*id].op, Op::Opaque { why: Afresh::NoRule(_), .. });
        // The recursion may have no other end.
        if order.is_empty() && self.tree.reachable(input).iter().any(is_recursive) {
            return no_rule("a recursive CTE under a LIMIT with no ORDER BY");
        }
        let order = if with_ties { order } else { self.with_set_order(order, input) };
        let is_constant = |bound: *mut Node| bound.is_null() || super::expression::constant(bound).is_some();
        let value = |bound: *mut Node| (!bound.is_null()).then(|| constant_integer(bound)).flatten();
        if is_constant(offset) && is_constant(count) {
            return match (value(offset).unwrap_or(0), value(count)) {
                (..0, _) | (_, Some(..0)) => no_rule("a negative LIMIT or OFFSET"),
                (0, None) => Ok(input),
                (offset, count) => Ok(self.tree.limit(input, Limit { order, offset, count, with_ties })),
            };
        }
        let [offset, count] = [offset, count].map(|bound| match bound.is_null() {
            true => Expr::new("NULL::int8", &self.tree.types.bigint, []),
            false => self.expr(bound),
        });
        let ranks =
            self.tree.rank(&mut input, "LIMIT", Vec::new(), order, &[Function::RowNumber, Function::Rank(None)]);
        let (number, rank, skipped) = (&ranks[0], &ranks[usize::from(with_ties)], format!("coalesce({offset}, 0)"));
        let sql = format!("{number} > {skipped} AND ({count} = 0 OR {rank} - {skipped} > {count}) IS NOT TRUE");
        let within =
            Expr::new(sql, &self.tree.types.boolean, offset.columns.iter().chain(&count.columns).chain([number, rank]));
        Ok(self.tree.filter(input, vec![within]))
    }

    /// The query's targets refer to its leftmost branch, and mean the result.
    unsafe fn set_operations(&mut self, query: &Query) -> Lowered<NodeId> {
        let (rows, columns) = self.set_operation(query.setOperations)?;
        for (target, column) in node::each::<TargetEntry>(query.targetList).into_iter().zip(columns) {
            self.computed.insert(target.expr.cast(), column);
        }
        Ok(rows)
    }

    unsafe fn set_operation(&mut self, item: *mut Node) -> Lowered<(NodeId, Vec<Column>)> {
        pg_sys::check_stack_depth();
        let Some(operation) = node::cast::<pg_sys::SetOperationStmt>(item, NodeTag::T_SetOperationStmt) else {
            let entry = node::range_entry(self.scope().query, (*item.cast::<pg_sys::RangeTblRef>()).rtindex);
            return self.query(entry.subquery).map(|output| (output.node, output.columns));
        };
        let types = node::oids(operation.colTypes)
            .into_iter()
            .zip(node::integers(operation.colTypmods))
            .zip(node::oids(operation.colCollations));
        let types: Vec<_> = types.map(|((oid, modifier), collation)| self.ty(oid, modifier, collation)).collect();
        let mut branches = Vec::new();
        for branch in Self::branches(operation) {
            let (mut rows, columns) = self.set_operation(branch)?;
            let convert = |(column, ty)| {
                let bound = self.placeholder(column);
                let converted = self.convert(bound, ty);
                self.tree.compute(&mut rows, converted)
            };
            let columns = columns.iter().zip(&types).map(convert).collect();
            branches.push((rows, columns));
        }
        let kind = match (operation.op, operation.all) {
            (pg_sys::SetOperation::SETOP_UNION, all) => {
                let (rows, columns) = self.tree.union(branches);
                return Ok((if all { rows } else { self.tree.distinct(rows, columns.clone()) }, columns));
            }
            (pg_sys::SetOperation::SETOP_INTERSECT, false) => SetOperation::Intersect,
            (pg_sys::SetOperation::SETOP_INTERSECT, true) => SetOperation::IntersectAll,
            (_, false) => SetOperation::Except,
            (_, true) => SetOperation::ExceptAll,
        };
        Ok(self.tree.set_operation(kind, branches.try_into().expect("it has two sides")))
    }

    /// The sides of a set operation. A chain of unions of the same types is one union.
    unsafe fn branches(operation: &pg_sys::SetOperationStmt) -> Vec<*mut Node> {
        let (mut found, mut waiting) = (Vec::new(), vec![operation.rarg, operation.larg]);
        while let Some(item) = waiting.pop() {
            let same = |a: *mut List, b: *mut List| pg_sys::equal(a.cast(), b.cast());
            match node::cast::<pg_sys::SetOperationStmt>(item, NodeTag::T_SetOperationStmt) {
                Some(inner)
                    if [operation.op, inner.op] == [pg_sys::SetOperation::SETOP_UNION; 2]
                        && (inner.all || !operation.all)
                        && same(inner.colTypes, operation.colTypes)
                        && same(inner.colCollations, operation.colCollations) =>
                {
                    waiting.extend([inner.rarg, inner.larg]);
                }
                _ => found.push(item),
            }
        }
        found
    }
}
