//! Lowers window functions. Those that share a partitioning and an order share an operator.

use super::aggregate_call::fold_function;
use super::expression::{constant, constant_integer};
use super::predicate::is_plain;
use super::{Lowered, Lowering, guard, no_rule, record};
use crate::dvm::accumulators::{self, Method};
use crate::dvm::evaluate::RangeTest;
use crate::dvm::expr::{Expr, SortKey};
use crate::dvm::logical::frame::{Bound, Frame, FrameMode};
use crate::dvm::logical::tree::NodeId;
use crate::dvm::logical::window::{WindowCall, WindowFunction};
use crate::dvm::types::{Column, Family};
use crate::names::list;
use crate::pg::lookup::builtin_name;
use crate::pg::node::{FrameEdge, FrameExclusion, NamedArgExpr, Node, Query, SubLink, WindowClause, WindowFunc};
use crate::pg::{self, lookup, oids};

/// The calls over one partitioning and order.
struct Specification {
    partition: Vec<Column>,
    order: Vec<SortKey>,
    calls: Vec<WindowCall>,
}

/// Whether calls with no ORDER BY show the order in which their rows come, and nothing of peers.
/// People write them over `(… ORDER BY …)`, and expect that order.
fn goes_by_rows(calls: &[WindowFunc], frame: &Frame) -> bool {
    let names: Vec<_> = calls.iter().map(|call| builtin_name(call.function())).collect();
    let is_rank = |name: &String| name.ends_with("rank") || name == "cume_dist";
    let is_orderless = |name: &String| ["count", "sum", "avg", "min", "max"].contains(&name.as_str());
    !frame.excludes && !names.iter().any(is_rank) && (frame.mode == FrameMode::Rows || !names.iter().all(is_orderless))
}

/// The frame under which the call means the same if its peers are put in an order, if there is one.
fn frame_without_peers(call: WindowFunc, frame: &Frame) -> Option<Frame> {
    match builtin_name(call.function()).as_str() {
        "row_number" | "lag" | "lead" | "ntile" => Some(Frame::whole()),
        name if name.ends_with("rank") || name == "cume_dist" => None,
        _ => (frame.mode == FrameMode::Rows && !frame.excludes).then(|| frame.clone()),
    }
}

fn unpacked(column: &Column) -> String {
    column.ty.packs.map_or_else(|| column.to_string(), |ty| record::unpacked_sql(column, ty))
}

impl<'a> Lowering<'a> {
    pub fn windows(&mut self, query: Query<'a>, mut input: NodeId) -> Lowered<NodeId> {
        let mut functions = Vec::new();
        for target in query.targets() {
            target.value().walk(|node, _| {
                functions.extend(node.cast::<WindowFunc>());
                !node.is::<SubLink>()
            });
        }
        let (mut specifications, mut values) = (Vec::<Specification>::new(), Vec::new());
        for clause in query.windows() {
            let over_clause: Vec<_> =
                functions.iter().copied().filter(|function| function.window() == clause.number()).collect();
            if over_clause.is_empty() {
                continue;
            }
            let partition = self.key_columns(&clause.partition_by(), &mut input)?;
            let mut order = self.sort_keys(&clause.order_by(), &mut input)?;
            let mut frame = self.frame(clause, &mut input)?;
            if order.is_empty() && !self.scope().order.is_empty() && goes_by_rows(&over_clause, &frame) {
                order = self.scope().order.clone();
                frame = if frame.mode == FrameMode::Rows { frame } else { Frame::whole() };
            }
            let finer = self.with_set_order(order.clone(), input);
            for function in over_clause {
                let (order, frame) = match frame_without_peers(function, &frame).filter(|_| finer != order) {
                    Some(frame) => (finer.clone(), frame),
                    None => (order.clone(), frame.clone()),
                };
                let mut calls = Vec::new();
                values.push((function.node(), self.window_call(function, &frame, &mut calls, &mut input)?));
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
    fn window_call(
        &mut self,
        call: WindowFunc<'a>,
        frame: &Frame,
        calls: &mut Vec<WindowCall>,
        input: &mut NodeId,
    ) -> Lowered<Expr> {
        let ty = self.type_of(call.node());
        let arguments: Vec<_> = call.arguments().into_iter().map(Node::without_json_format).collect();
        if arguments.iter().any(|argument| argument.is::<NamedArgExpr>()) {
            return no_rule("a window function with named arguments");
        }
        let (name, name_sql) = (lookup::function_name(call.function()), lookup::function_sql(call.function()));
        let mut add = |this: &mut Self, name: Option<&str>, ty, sql, reads: &[Column], function| {
            let column = this.tree.column(ty);
            calls.push(WindowCall {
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
        let may_fold = call.is_aggregate() && arguments.len() <= 1;
        let method = match may_fold.then(|| fold_function(call.function(), first.as_deref())).flatten() {
            Some(accumulators::Function::Count) => Some(Method::Count),
            Some(accumulators::Function::Sum | accumulators::Function::Avg) => Some(Method::Sum),
            Some(accumulators::Function::Min) => Some(Method::Least),
            Some(accumulators::Function::Max) => Some(Method::Greatest),
            _ => None,
        };
        let Some(method) = method else {
            let mut columns = Vec::new();
            for argument in arguments {
                let filter = call.filter().filter(|_| guard::may_be_null(argument));
                columns.extend(self.filtered_argument(Some(argument), filter, input)?);
            }
            let function = self.positional(call, &columns, input)?;
            // A function that only picks a row's value can pick it packed.
            let (ty, arguments) = match function {
                WindowFunction::Other => (ty, list(columns.iter().map(unpacked))),
                _ => (self.stored_type(call.node().value_type()), list(&columns)),
            };
            let mut sql = format!("{name_sql}({})", if call.is_star() { "*".into() } else { arguments });
            if let Some(filter) = call.filter() {
                let filter = self.compute(filter, input)?;
                sql += &format!(" FILTER (WHERE {filter})");
                columns.push(filter);
            }
            return Ok(Expr::from(&add(self, Some(&name), &ty, sql, &columns, function)));
        };
        let mut argument = self.filtered_argument(arguments.first().copied(), call.filter(), input)?;
        let fold = |method, argument: &Option<Column>| WindowFunction::Fold {
            method,
            argument: argument.clone(),
            sliding: None,
        };
        let Some(value) = argument.as_mut().filter(|_| builtin_name(call.function()) == "avg") else {
            let sql = format!("{name_sql}({})", argument.as_ref().map_or("*".into(), Column::to_string));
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
    fn positional(&mut self, call: WindowFunc<'a>, columns: &[Column], input: &mut NodeId) -> Lowered<WindowFunction> {
        let second = match call.arguments().get(1) {
            Some(argument) if is_plain(*argument) => constant_integer(self.bind(*argument, input)?),
            Some(_) => None,
            None => Some(1),
        };
        let shift = |by| WindowFunction::Shift { value: columns[0].clone(), by, default: columns.get(2).cloned() };
        Ok(match (builtin_name(call.function()).as_str(), second) {
            _ if call.is_aggregate() => WindowFunction::Other,
            ("row_number", _) => WindowFunction::RowNumber,
            ("rank", _) => WindowFunction::Rank(None),
            ("dense_rank", _) => WindowFunction::DenseRank,
            ("lag", Some(rows)) => shift(-rows),
            ("lead", Some(rows)) => shift(rows),
            ("first_value" | "nth_value", Some(n)) => WindowFunction::Nth(columns[0].clone(), n),
            ("last_value", _) => WindowFunction::Last(columns[0].clone()),
            _ => WindowFunction::Other,
        })
    }

    fn frame(&mut self, clause: WindowClause<'a>, input: &mut NodeId) -> Lowered<Frame> {
        let (mode, mut excludes) = (clause.mode(), clause.exclusion() != FrameExclusion::NoOthers);
        let side = |preceding| if preceding { "PRECEDING" } else { "FOLLOWING" };
        let mut lower_edge = |edge| {
            let (preceding, offset, in_range) = match edge {
                FrameEdge::CurrentRow => {
                    let peers = if clause.order_by().is_empty() { Bound::Unbounded } else { Bound::Peers };
                    return Ok((
                        if mode == FrameMode::Rows { Bound::Rows(0) } else { peers },
                        "CURRENT ROW".to_string(),
                    ));
                }
                FrameEdge::Unbounded { preceding } => {
                    return Ok((Bound::Unbounded, format!("UNBOUNDED {}", side(preceding))));
                }
                FrameEdge::Offset { preceding, offset, in_range } => (preceding, self.bind(offset, input)?, in_range),
            };
            let expr = self.expr(offset);
            if !expr.columns.is_empty() {
                return no_rule("a frame offset that is not constant");
            }
            let bound = match (mode, constant(offset).filter(|offset| !offset.is_null()), constant_integer(offset)) {
                (FrameMode::Range, Some(constant), _) => {
                    let offset = constant.value().into_owned();
                    excludes |= lookup::base_type(constant.type_oid()) == oids::INTERVAL && pg::may_lead_back(&offset);
                    Bound::Range { preceding, test: RangeTest { function: in_range, offset, ty: expr.ty.clone() } }
                }
                (_, _, Some(rows @ 0..)) => Bound::Rows(if preceding { -rows } else { rows }),
                _ => {
                    excludes = true;
                    Bound::Unbounded
                }
            };
            Ok((bound, format!("{expr} {}", side(preceding))))
        };
        let [start, end] = clause.edges();
        let ((start, from), (end, to)) = (lower_edge(start)?, lower_edge(end)?);
        let keyword = match mode {
            FrameMode::Rows => "ROWS",
            FrameMode::Groups => "GROUPS",
            FrameMode::Range => "RANGE",
        };
        let excluded = match clause.exclusion() {
            FrameExclusion::NoOthers => "NO OTHERS",
            FrameExclusion::CurrentRow => "CURRENT ROW",
            FrameExclusion::Group => "GROUP",
            FrameExclusion::Ties => "TIES",
        };
        Ok(Frame { mode, start, end, excludes, sql: format!("{keyword} BETWEEN {from} AND {to} EXCLUDE {excluded}") })
    }
}
