//! Lowers window functions. Those that share a partitioning and an order share an operator.

use super::aggregate::fold_function;
use super::expression::{builtin_name, constant, constant_integer, function_name};
use super::{Lowered, Lowering, guard, no_rule};
use crate::dvm::expr::{Column, Expr, Family, SortKey};
use crate::dvm::operators::accumulators::{self, Method};
use crate::dvm::operators::window::{Bound, Call, Frame, Function, Mode, RangeTest};
use crate::dvm::sql::list;
use crate::dvm::tree::NodeId;
use crate::pg::datum::Layout;
use crate::pg::{node, text, time_zone};
use pgrx::pg_sys::{self, Node, NodeTag, Query, WindowClause, WindowFunc};

/// The calls over one partitioning and order.
struct Specification {
    partition: Vec<Column>,
    order: Vec<SortKey>,
    calls: Vec<Call>,
}

/// Whether calls with no ORDER BY show the order in which their rows come, and nothing of peers.
/// People write them over `(… ORDER BY …)`, and expect that order.
unsafe fn goes_by_rows(calls: &[&&mut WindowFunc], frame: &Frame) -> bool {
    let names: Vec<_> = calls.iter().map(|call| builtin_name(call.winfnoid)).collect();
    let is_rank = |name: &String| name.ends_with("rank") || name == "cume_dist";
    let is_orderless = |name: &String| ["count", "sum", "avg", "min", "max"].contains(&name.as_str());
    !frame.excludes && !names.iter().any(is_rank) && (frame.mode == Mode::Rows || !names.iter().all(is_orderless))
}

/// The frame under which the call means the same if its peers are put in an order, if there is one.
unsafe fn frame_without_peers(call: &WindowFunc, frame: &Frame) -> Option<Frame> {
    match builtin_name(call.winfnoid).as_str() {
        "row_number" | "lag" | "lead" | "ntile" => Some(Frame::whole()),
        name if name.ends_with("rank") || name == "cume_dist" => None,
        _ => (frame.mode == Mode::Rows && !frame.excludes).then(|| frame.clone()),
    }
}

impl Lowering {
    pub unsafe fn windows(&mut self, query: &Query, mut input: NodeId) -> Lowered<NodeId> {
        let mut functions = Vec::new();
        node::walk(query.targetList.cast(), |node, _| {
            functions.extend(node::cast::<WindowFunc>(node, NodeTag::T_WindowFunc));
            node::tag(node) != NodeTag::T_SubLink
        });
        let (mut specifications, mut values) = (Vec::<Specification>::new(), Vec::new());
        for clause in node::each::<WindowClause>(query.windowClause) {
            let own: Vec<_> = functions.iter().filter(|function| function.winref == clause.winref).collect();
            if own.is_empty() {
                continue;
            }
            let (partition, mut order) = (
                self.key_columns(clause.partitionClause, &mut input)?,
                self.sort_keys(clause.orderClause, &mut input)?,
            );
            let mut frame = self.frame(clause, &mut input)?;
            if order.is_empty() && !self.scope().order.is_empty() && goes_by_rows(&own, &frame) {
                order = self.scope().order.clone();
                frame = if frame.mode == Mode::Rows { frame } else { Frame::whole() };
            }
            let finer = self.with_set_order(order.clone(), input);
            for function in own {
                let (order, frame) = match frame_without_peers(function, &frame).filter(|_| finer != order) {
                    Some(frame) => (finer.clone(), frame),
                    None => (order.clone(), frame.clone()),
                };
                let (node, mut calls) = (std::ptr::from_ref::<WindowFunc>(function).cast_mut().cast(), Vec::new());
                values.push((node, self.window_call(function, &frame, &mut calls, &mut input)?));
                match specifications.iter_mut().find(|known| known.partition == partition && known.order == order) {
                    Some(known) => known.calls.extend(calls),
                    None => specifications.push(Specification { partition: partition.clone(), order, calls }),
                }
            }
        }
        for Specification { partition, order, calls } in specifications {
            input = self.tree.window(input, partition, order, calls);
        }
        for (node, value) in values {
            let column = self.tree.compute(&mut input, value);
            self.computed.insert(node, column);
        }
        Ok(input)
    }

    /// Adds the calls that the function needs, and returns its value in terms of them.
    unsafe fn window_call(
        &mut self,
        call: &WindowFunc,
        frame: &Frame,
        calls: &mut Vec<Call>,
        input: &mut NodeId,
    ) -> Lowered<Expr> {
        let (arguments, ty) = (node::items::<Node>(call.args), self.ty(call.wintype, -1, call.wincollid));
        #[cfg(not(feature = "pg15"))]
        let arguments: Vec<_> = arguments.into_iter().map(|argument| super::json::argument(argument)).collect();
        if arguments.iter().any(|argument| node::tag(*argument) == NodeTag::T_NamedArgExpr) {
            return no_rule("a window function with named arguments");
        }
        let name = text::string(pg_sys::get_func_name(call.winfnoid));
        let mut add = |this: &mut Self, name: Option<&str>, ty, sql, reads: &[Column], function| {
            let column = this.tree.column(ty);
            calls.push(Call {
                column: column.clone(),
                name: name.map(String::from),
                sql,
                reads: reads.iter().cloned().collect(),
                frame: frame.clone(),
                function,
            });
            column
        };
        let first = arguments.first().map(|argument| self.type_of(*argument));
        let method = match (call.winagg && arguments.len() <= 1)
            .then(|| fold_function(call.winfnoid, first.as_deref()))
            .flatten()
        {
            Some(accumulators::Function::Count) => Some(Method::Count),
            Some(accumulators::Function::Sum | accumulators::Function::Avg) => Some(Method::Sum),
            Some(accumulators::Function::Min) => Some(Method::Least),
            Some(accumulators::Function::Max) => Some(Method::Greatest),
            _ => None,
        };
        let Some(method) = method else {
            let mut columns = Vec::new();
            for argument in arguments {
                let is_guarded = !call.aggfilter.is_null() && guard::may_be_null(argument);
                let filter = if is_guarded { call.aggfilter.cast() } else { std::ptr::null_mut() };
                columns.extend(self.filtered_argument(Some(argument), filter, input)?);
            }
            let function = self.positional(call, &columns, input)?;
            let mut sql =
                format!("{}({})", function_name(call.winfnoid), if call.winstar { "*".into() } else { list(&columns) });
            if !call.aggfilter.is_null() {
                let filter = self.compute(call.aggfilter.cast(), input)?;
                sql += &format!(" FILTER (WHERE {filter})");
                columns.push(filter);
            }
            return Ok(Expr::from(&add(self, Some(&name), &ty, sql, &columns, function)));
        };
        let mut argument = self.filtered_argument(arguments.first().copied(), call.aggfilter.cast(), input)?;
        let fold =
            |method, argument: &Option<Column>| Function::Fold { method, argument: argument.clone(), sliding: None };
        let Some(value) = argument.as_mut().filter(|_| builtin_name(call.winfnoid) == "avg") else {
            let sql = format!(
                "{}({})",
                function_name(call.winfnoid),
                argument.as_ref().map_or("*".into(), Column::to_string)
            );
            return Ok(Expr::from(&add(self, Some(&name), &ty, sql, argument.as_slice(), fold(method, &argument))));
        };
        if value.ty.family == Family::Float4 {
            *value = self.tree.compute(input, Expr::new(format_args!("{value}::float8"), &ty, [&*value]));
        }
        let (value, bigint) = (value.clone(), self.tree.types.bigint.clone());
        let total = if value.ty.family == Family::Integer && value.ty.length < 8 { &bigint } else { &ty };
        let total =
            add(self, Some(&name), total, format!("sum({value})"), argument.as_slice(), fold(Method::Sum, &argument));
        let count =
            add(self, None, &bigint, format!("count({value})"), argument.as_slice(), fold(Method::Count, &argument));
        Ok(Expr::new(format_args!("{total}::{} / {count}", ty.sql), &ty, [&total, &count]))
    }

    /// The rule of a function that is not an aggregate.
    unsafe fn positional(&mut self, call: &WindowFunc, columns: &[Column], input: &mut NodeId) -> Lowered<Function> {
        let second = match node::items::<Node>(call.args).get(1) {
            Some(argument) if super::predicate::is_plain(*argument) => constant_integer(self.bind(*argument, input)?),
            Some(_) => None,
            None => Some(1),
        };
        let shift = |by| Function::Shift { value: columns[0].clone(), by, default: columns.get(2).cloned() };
        Ok(match (builtin_name(call.winfnoid).as_str(), second) {
            _ if call.winagg => Function::Other,
            ("row_number", _) => Function::RowNumber,
            ("rank", _) => Function::Rank(None),
            ("dense_rank", _) => Function::DenseRank,
            ("lag", Some(rows)) => shift(-rows),
            ("lead", Some(rows)) => shift(rows),
            ("first_value" | "nth_value", Some(n)) => Function::Nth(columns[0].clone(), n),
            ("last_value", _) => Function::Last(columns[0].clone()),
            _ => Function::Other,
        })
    }

    unsafe fn frame(&mut self, clause: &WindowClause, input: &mut NodeId) -> Lowered<Frame> {
        use pg_sys::*;
        let has = |option: u32| clause.frameOptions as u32 & option != 0;
        let (mode, keyword) = match () {
            () if has(FRAMEOPTION_ROWS) => (Mode::Rows, "ROWS"),
            () if has(FRAMEOPTION_GROUPS) => (Mode::Groups, "GROUPS"),
            () => (Mode::Range, "RANGE"),
        };
        let mut excludes = has(FRAMEOPTION_EXCLUSION);
        // Each flag of the frame's end is twice that of its start.
        let mut edge = |shift: u32, offset: *mut Node, in_range: Oid| {
            let preceding = has((FRAMEOPTION_START_UNBOUNDED_PRECEDING | FRAMEOPTION_START_OFFSET_PRECEDING) << shift);
            let side = if preceding { "PRECEDING" } else { "FOLLOWING" };
            if has(FRAMEOPTION_START_CURRENT_ROW << shift) {
                let peers = if clause.orderClause.is_null() { Bound::Unbounded } else { Bound::Peers };
                return Ok((if mode == Mode::Rows { Bound::Rows(0) } else { peers }, "CURRENT ROW".to_string()));
            }
            if offset.is_null() {
                return Ok((Bound::Unbounded, format!("UNBOUNDED {side}")));
            }
            let offset = self.bind(offset, input)?;
            let expr = self.expr(offset);
            if !expr.columns.is_empty() {
                return no_rule("a frame offset that is not constant");
            }
            let bound = match (mode, constant(offset).filter(|value| !value.constisnull), constant_integer(offset)) {
                (Mode::Range, Some(value), _) => {
                    let offset = Layout::of(&expr.ty).read(value.constvalue, false).into_owned();
                    excludes |= getBaseType(value.consttype) == INTERVALOID && time_zone::may_lead_back(&offset);
                    Bound::Range {
                        preceding,
                        test: RangeTest { function: in_range.to_u32(), offset, ty: expr.ty.clone() },
                    }
                }
                (_, _, Some(rows @ 0..)) => Bound::Rows(if preceding { -rows } else { rows }),
                _ => {
                    excludes = true;
                    Bound::Unbounded
                }
            };
            Ok((bound, format!("{expr} {side}")))
        };
        let ((start, from), (end, to)) =
            (edge(0, clause.startOffset, clause.startInRangeFunc)?, edge(1, clause.endOffset, clause.endInRangeFunc)?);
        let exclusions = [
            (FRAMEOPTION_EXCLUDE_CURRENT_ROW, "CURRENT ROW"),
            (FRAMEOPTION_EXCLUDE_GROUP, "GROUP"),
            (FRAMEOPTION_EXCLUDE_TIES, "TIES"),
        ];
        let excluded = exclusions.iter().find(|(option, _)| has(*option)).map_or("NO OTHERS", |(_, what)| what);
        Ok(Frame { mode, start, end, excludes, sql: format!("{keyword} BETWEEN {from} AND {to} EXCLUDE {excluded}") })
    }
}
