//! Lowers the clock, and comparisons with it or with any other value that is the same for all rows.
//!
//! A largest expression that reads only the clock is an input of one row, so `current_date` costs
//! nothing until midnight. A comparison with such a value is a test for a match against that row: only
//! the rows between its old value and its new one are looked at.

use super::expression::constant;
use super::predicate::is_plain;
use super::{Lowered, Lowering, guard};
use crate::dvm::expr::{Comparing, Comparison, Expr};
use crate::dvm::logical::tree::{Afresh, Match, NodeId, Op};
use crate::dvm::types::Column;
use crate::frontend::volatility;
use crate::pg::node::{FuncExpr, Kind, Node, OpExpr, build};
use crate::pg::{self, lookup, oids, text};

/// A comparison of a row's value with one that is the same for all rows, and can change.
pub struct MovingBound<'a> {
    comparison: OpExpr<'a>,
    value: Node<'a>,
    bound: Node<'a>,
    /// For a comparison of the time between the two: the operator between the value and the bound, once
    /// this has been added to the bound.
    shifted: Option<(&'static str, String)>,
}

/// Each inequality with its negation, and with the one that compares the other way round.
const INEQUALITIES: [[&str; 3]; 4] = [["<", ">=", ">"], ["<=", ">", ">="], [">", "<=", "<"], [">=", "<", "<="]];

/// Whether it reads a column or aggregate of its own query or of one around that, or an argument.
fn reads_rows(root: Node) -> bool {
    root.any(|node, depth| match node.kind() {
        Kind::Var(var) => var.levels_up() >= depth,
        Kind::Aggref(call) => call.levels_up() >= depth,
        Kind::Param(parameter) => parameter.is_argument() && depth == 0,
        _ => false,
    })
}

fn is_bound(node: Node) -> bool {
    !is_plain(node) && !reads_rows(node)
}

fn has_only_clock(root: Node) -> bool {
    use Kind::*;
    let is_other = |node: Node, _| {
        matches!(
            node.kind(),
            Var(_) | Param(_) | SubLink(_) | Aggref(_) | WindowFunc(_) | GroupingFunc(_) | CaseTestExpr
        )
    };
    !root.any(is_other) && !root.returns_set()
}

fn builtin_operation(node: Node<'_>) -> Option<(String, [Node<'_>; 2])> {
    let call = node.cast::<OpExpr>().filter(|call| lookup::is_builtin(call.operator()))?;
    Some((lookup::operator_name(call.operator()), call.operands().try_into().ok()?))
}

/// Of `extract(epoch FROM x)`, `x`.
fn in_seconds(node: Node<'_>) -> Option<Node<'_>> {
    let call = node.cast::<FuncExpr>().filter(|call| lookup::builtin_name(call.function()) == "extract")?;
    let [unit, value] = call.arguments()[..] else { return None };
    text::of(&constant(unit).filter(|_| is_plain(unit))?.value())?.eq_ignore_ascii_case("epoch").then_some(value)
}

impl<'a> MovingBound<'a> {
    pub fn of(node: Node<'a>) -> Option<Self> {
        let comparison = node.cast::<OpExpr>().filter(|_| node.type_oid() == oids::BOOL)?;
        let operands: [Node; 2] = comparison.operands().try_into().ok()?;
        let plain = (0..2).find(|side| is_bound(operands[*side]) && reads_rows(operands[1 - side]));
        let plain =
            plain.map(|side| Self { comparison, value: operands[1 - side], bound: operands[side], shifted: None });
        plain.or_else(|| (0..2).find_map(|side| Self::of_elapsed(comparison, side)))
    }

    /// `now() - at < c` is `at > now() - c`, exactly, where `c` is counted as intervals are compared.
    fn of_elapsed(comparison: OpExpr<'a>, side: usize) -> Option<Self> {
        let (operator, operands) = builtin_operation(comparison.node())?;
        let (seconds, limit) = (in_seconds(operands[side]), operands[1 - side]);
        let (_, times) = builtin_operation(seconds.unwrap_or(operands[side])).filter(|(name, _)| name == "-")?;
        let clock = (0..2).find(|side| is_bound(times[*side]) && reads_rows(times[1 - side]))?;
        let limit =
            (is_plain(limit) && !reads_rows(limit)).then(|| constant(limit))?.filter(|limit| !limit.is_null())?;
        let span = match (times.map(Node::type_oid), limit.type_oid()) {
            ([oids::DATE, oids::DATE], oids::INT4) => format!("({})", limit.value().word()?),
            ([oids::TIMESTAMP, oids::TIMESTAMP] | [oids::TIMESTAMPTZ, oids::TIMESTAMPTZ], ty) => {
                let microseconds = match ty {
                    oids::INTERVAL => pg::microseconds_as_compared(&limit.value())?,
                    oids::NUMERIC => {
                        let (units, scale) = crate::batch::numeric::to_scaled(limit.value().bytes()?)?;
                        units.checked_mul(10i64.pow(6u32.checked_sub(scale.into())?))?
                    }
                    _ => return None,
                };
                format!("interval '{microseconds} microseconds'")
            }
            _ => return None,
        };
        let [same, _, reversed] = INEQUALITIES.into_iter().find(|[name, ..]| *name == operator)?;
        let shifted =
            (if (side == 0) == (clock == 1) { same } else { reversed }, format!("{} {span}", ["-", "+"][clock]));
        Some(Self { comparison, value: times[1 - clock], bound: times[clock], shifted: Some(shifted) })
    }
}

impl<'a> Lowering<'a> {
    pub fn is_clock_input(&mut self, node: Node<'a>) -> bool {
        volatility::reads_clock(node) && has_only_clock(node) && self.type_of(node).storable
    }

    /// Binds an expression that reads the clock, unless only its parts are of interest.
    pub fn bind_timed(&mut self, node: Node<'a>, input: &mut NodeId) -> Lowered<Option<Node<'a>>> {
        if !self.reads_clock || !volatility::reads_clock(node) {
            return Ok(None);
        }
        if self.is_clock_input(node) {
            let (value, sql) = (self.column_for(node), format!("SELECT {}", self.print(node).0));
            let row = self.tree.add(Op::Opaque { sql, yields: vec![value.clone()], why: Afresh::Clock }, []);
            *input = self.tree.join(vec![*input, row], Vec::new());
            return Ok(Some(self.placeholder(&value)));
        }
        let is_timed = |test: &MovingBound| {
            guard::is_comparison(test.comparison.operator()) && volatility::reads_clock(test.bound)
        };
        let Some(test) = MovingBound::of(node).filter(is_timed) else { return Ok(None) };
        let is_met = self.bind_match(&test, input)?;
        let are_known =
            [self.bind(build::is_not_null(test.value), input)?, self.bind(build::is_not_null(test.bound), input)?];
        let [yes, no] = [true, false].map(|truth| build::boolean(self.memory, truth));
        let branches = [(is_met, yes), (build::all_of(self.memory, &are_known), no)];
        Ok(Some(build::case(&branches, build::null(self.memory, node.value_type()))))
    }

    /// Whether the comparison is true.
    pub fn bind_match(&mut self, test: &MovingBound<'a>, input: &mut NodeId) -> Lowered<Node<'a>> {
        let mark = self.column_for(test.comparison.node());
        *input = self.detached(|this| this.compare_with_bound(Match::Mark(mark.clone()), *input, test))?;
        Ok(self.placeholder(&mark))
    }

    /// Joins `input` with the one row that holds the bound.
    pub fn compare_with_bound(&mut self, kind: Match, mut input: NodeId, test: &MovingBound<'a>) -> Lowered<NodeId> {
        // The bound is the same for all rows, whichever of them reach it.
        let (mut row, exits) = (self.tree.unit(), std::mem::take(&mut self.scope().exits));
        let bound = self.compute(test.bound, &mut row)?;
        self.scope().exits = exits;
        let mut predicate = match &test.shifted {
            None => {
                self.computed.insert(test.bound, bound);
                let bound = self.bind_children(test.comparison.node(), &mut input);
                self.computed.remove(&test.bound);
                self.expr(bound?)
            }
            Some((operator, shift)) => {
                let bound =
                    self.tree.compute(&mut row, Expr::new(format_args!("{bound} {shift}"), &bound.ty, [&bound]));
                let value = self.lower(test.value, &mut input)?;
                self.inequality(value, operator, &bound)
            }
        };
        // A column can be stored and indexed, if no range of another leads to its rows.
        if let Some((comparison, side)) = predicate.compares(&self.tree[row].columns, &self.tree[input].columns) {
            let operand = &comparison.operands[side];
            if comparison.is_ordering()
                && comparison.local_time.is_none()
                && operand.bucket.is_none()
                && operand.as_column().is_none()
            {
                let column = self.tree.compute(&mut input, operand.clone());
                predicate = comparison.with_operand(side, Expr::from(&column), &predicate.ty);
            }
        }
        Ok(self.tree.semi(kind, input, row, vec![predicate]))
    }

    /// Of two times of one type.
    fn inequality(&self, value: Expr, operator: &str, bound: &Column) -> Expr {
        let [_, negator, _] = INEQUALITIES.into_iter().find(|[name, ..]| *name == operator).expect("it is one of them");
        let relation = Comparing::Ordering { negator: negator.into(), lesser: usize::from(operator.starts_with('>')) };
        let comparison =
            Comparison { operands: [value, bound.into()], operator: operator.into(), relation, local_time: None };
        let predicate = comparison.with_operand(1, bound.into(), &self.tree.types.boolean);
        Expr { paths: Vec::from_iter(super::index_paths::bucket_range(&predicate, 0)), ..predicate }
    }
}
