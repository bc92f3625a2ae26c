//! Builds windows, and LIMIT as a filter on a rank.

use super::frame::Frame;
use super::tree::{Limit, NodeId, Op, OpTree};
use super::window::{Strategy, Window, WindowCall, WindowFunction};
use crate::dvm::accumulators::Method;
use crate::dvm::expr::{Expr, SortKey};
use crate::dvm::kernel::Kernel;
use crate::dvm::types::{Column, Columns, Family};

impl OpTree {
    /// Adds the calls that the given ones need beside them.
    pub fn window(
        &mut self,
        input: NodeId,
        partition: Vec<Column>,
        order: Vec<SortKey>,
        given: Vec<WindowCall>,
    ) -> NodeId {
        let (mut calls, bigint) = (Vec::new(), self.types.bigint.clone());
        for mut call in given {
            let (strategy, frame, reads) = (call.strategy(), call.frame.clone(), call.reads.clone());
            let mut helper = |ty, sql, function| {
                let column = self.column(ty);
                calls.push(WindowCall {
                    column: column.clone(),
                    name: None,
                    sql,
                    reads: reads.clone(),
                    frame: frame.clone(),
                    function,
                });
                column
            };
            match &mut call.function {
                WindowFunction::Rank(number) => {
                    *number = Some(helper(&bigint, "row_number()".into(), WindowFunction::RowNumber))
                }
                WindowFunction::Fold { method, argument, sliding }
                    if strategy == Strategy::Moving && frame.trails_by_value() && subtracts(*method, argument) =>
                {
                    let count = format!("count({})", argument.as_ref().map_or("*".into(), Column::to_string));
                    let key = &order[0].column;
                    *sliding = Some([
                        helper(&bigint, count, WindowFunction::Derived),
                        helper(&key.ty, format!("first_value({key})"), WindowFunction::Derived),
                    ]);
                }
                _ => {}
            }
            calls.push(call);
        }
        self.add(Op::Window(Window { partition, order, calls, cap: None }), [input])
    }

    /// Numbers or ranks the rows, on behalf of the construct `name`.
    pub fn rank(
        &mut self,
        input: &mut NodeId,
        name: &str,
        partition: Vec<Column>,
        order: Vec<SortKey>,
        functions: &[WindowFunction],
    ) -> Vec<Column> {
        let bigint = self.types.bigint.clone();
        let calls: Vec<_> = functions
            .iter()
            .map(|function| {
                let sql = if matches!(function, WindowFunction::RowNumber) { "row_number()" } else { "rank()" };
                WindowCall {
                    column: self.column(&bigint),
                    name: Some(name.into()),
                    sql: sql.into(),
                    reads: Columns::new(),
                    frame: Frame::default(),
                    function: function.clone(),
                }
            })
            .collect();
        let columns = calls.iter().map(|call| call.column.clone()).collect();
        *input = self.window(*input, partition, order, calls);
        columns
    }

    pub fn at_most(&self, column: &Column, bound: i64) -> Expr {
        let operands = [Kernel::Column(column.clone()), Kernel::Constant(Some(bound), None)];
        let kernel = Some(Kernel::Compare(std::cmp::Ordering::Greater, true, operands.into()));
        Expr { kernel, ..Expr::new(format_args!("{column} <= {bound}"), &self.types.boolean, [column]).infallible() }
    }

    pub fn limit(&mut self, mut input: NodeId, limit: Limit) -> NodeId {
        if !self[input].free.is_empty() || !self.can_change(input) {
            return self.add(Op::Limit(limit), [input]);
        }
        if let Some(narrowed) = limit.last().and_then(|last| self.leaders_only(input, &limit.order, last)) {
            input = narrowed;
        }
        self.limit_each(input, Vec::new(), limit)
    }

    /// Where rows come of a window that sorts them as the limit does, none past its rank `last` can be
    /// within the limit. Saying so spares renumbering them.
    fn leaders_only(&mut self, id: NodeId, order: &[SortKey], last: i64) -> Option<NodeId> {
        let (op, mut input) = (self[id].op.clone(), *self[id].inputs.first()?);
        let Op::Window(mut window) = op else {
            input = matches!(op, Op::Map(_)).then(|| self.leaders_only(input, order, last))??;
            return Some(self.add(op, [input]));
        };
        let is_first_key =
            |call: &&WindowCall| order.first().is_some_and(|key| key.column == call.column && !key.descending);
        let rank = match window.calls.iter().find(is_first_key).filter(|call| call.is_rank()) {
            _ if !window.partition.is_empty() || window.order.is_empty() => return None,
            Some(call) => call.column.clone(),
            None if order.starts_with(&window.order) => {
                let rank =
                    self.rank(&mut input, "LIMIT", Vec::new(), Vec::new(), &[WindowFunction::Rank(None)]).remove(0);
                let Op::Window(added) = &self[input].op else { unreachable!("a rank is a window's") };
                window.calls.extend(added.calls.iter().cloned());
                rank
            }
            None => return None,
        };
        let rows = self.add(Op::Window(window), [self[id].inputs[0]]);
        Some(self.filter(rows, vec![self.at_most(&rank, last)]))
    }

    /// Applies the limit to each partition by itself.
    pub fn limit_each(&mut self, mut input: NodeId, partition: Vec<Column>, limit: Limit) -> NodeId {
        let (functions, last) = ([WindowFunction::RowNumber, WindowFunction::Rank(None)], limit.last());
        let ranks = self.rank(&mut input, "LIMIT", partition, limit.order, &functions);
        let mut bounds = Vec::from_iter(last.map(|last| self.at_most(&ranks[usize::from(limit.with_ties)], last)));
        bounds.extend(
            (limit.offset > 0)
                .then(|| Expr::new(format_args!("{} > {}", ranks[0], limit.offset), &self.types.boolean, [&ranks[0]])),
        );
        self.filter(input, bounds)
    }
}

/// Whether taking a value out of a sum gives exactly the sum of the others, scale included.
fn subtracts(method: Method, argument: &Option<Column>) -> bool {
    let exact = |column: &Column| {
        column.ty.family == Family::Integer || column.ty.family == Family::Numeric && column.ty.modifier >= 0
    };
    method == Method::Count || method == Method::Sum && argument.as_ref().is_some_and(exact)
}
