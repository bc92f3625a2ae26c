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
        Expr { kernel, ..Expr::new(format_args!("{column} <= {bound}"), &self.types.boolean, [column]) }
    }

    pub fn limit(&mut self, mut input: NodeId, limit: Limit) -> NodeId {
        if !self[input].free.is_empty() || !self.can_change(input) {
            return self.add(Op::Limit(limit), [input]);
        }
        let functions = [WindowFunction::RowNumber, WindowFunction::Rank(None)];
        let ranks = self.rank(&mut input, "LIMIT", Vec::new(), limit.order, &functions);
        let last = limit.count.map(|count| if count == 0 { 0 } else { count.saturating_add(limit.offset) });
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
