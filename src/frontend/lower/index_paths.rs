//! Finds how an index can serve a predicate that is not a comparison of plain columns.

use super::Lowering;
use super::predicate::conjuncts;
use crate::dvm::access::MAX_CASES;
use crate::dvm::expr::{Access, Comparing, Expr, IndexPath, Risk};
use crate::pg::lookup::{self, Strategy};
use crate::pg::node::{BoolExpr, DistinctExpr, Kind, Logic, Node};

/// The operators of ranges, arrays and the like that GiST or GIN indexes serve.
const OVERLAPS: [&str; 7] = ["&&", "@>", "<@", "<<", "<<=", ">>", ">>="];

/// The arguments of a COALESCE, and of any within it.
fn coalesced(node: Node<'_>) -> Vec<Node<'_>> {
    match node.kind() {
        Kind::CoalesceExpr(call) => call.arguments().into_iter().flat_map(coalesced).collect(),
        _ => vec![node],
    }
}

impl Lowering<'_> {
    /// `expr` is the bound expression as it is printed.
    pub fn disjuncts(&mut self, bound: Node, expr: &Expr) -> Vec<Vec<Expr>> {
        let alternatives = match bound.kind() {
            // Each case is evaluated on rows that an earlier one would have settled.
            _ if expr.columns.len() < 2 || expr.risk == Risk::Any => None,
            Kind::BoolExpr(logic) if logic.operator() == Logic::Or => Some(logic.operands()),
            Kind::BoolExpr(logic) => return self.null_safe_equality(logic).unwrap_or_default(),
            Kind::ScalarArrayOpExpr(call) => call.alternatives(),
            Kind::OpExpr(call) => return self.coalesced_equality(&call.operands(), expr).unwrap_or_default(),
            _ => None,
        };
        let alternatives = alternatives.filter(|all| all.len() <= MAX_CASES).into_iter().flatten();
        alternatives
            .map(|alternative| conjuncts(alternative).into_iter().map(|part| self.expr(part)).collect())
            .collect()
    }

    fn null_safe_equality(&mut self, logic: BoolExpr) -> Option<Vec<Vec<Expr>>> {
        let distinct = logic.operands()[0].cast::<DistinctExpr>().filter(|_| logic.operator() == Logic::Not)?;
        let equality = self.expr(distinct.equality());
        let nulls =
            equality.comparison.as_ref()?.operands.iter().map(|operand| operand.is_null(&equality.ty)).collect();
        Some(vec![vec![equality], nulls])
    }

    fn coalesced_equality(&mut self, operands: &[Node], expr: &Expr) -> Option<Vec<Vec<Expr>>> {
        let comparison =
            expr.comparison.as_ref().filter(|test| test.relation == Comparing::Equal && test.local_time.is_none())?;
        let side = operands.iter().position(|operand| (2..=MAX_CASES).contains(&coalesced(*operand).len()))?;
        let arguments = Vec::from_iter(coalesced(operands[side]).into_iter().map(|argument| self.operand(argument)));
        let whole = &comparison.operands[side].ty;
        let case = |position: usize| {
            let earlier = arguments[..position].iter().map(|argument| argument.is_null(&expr.ty));
            earlier.chain([comparison.with_operand(side, arguments[position].clone(), &expr.ty)]).collect()
        };
        let is_alike = |argument: &Expr| (argument.ty.oid, argument.ty.collation) == (whole.oid, whole.collation);
        arguments.iter().all(is_alike).then(|| (0..arguments.len()).map(case).collect())
    }

    pub fn index_paths(&mut self, bound: Node, expr: &Expr) -> Vec<IndexPath> {
        match bound.kind() {
            _ if expr.columns.len() < 2 => Vec::new(),
            Kind::ScalarArrayOpExpr(call) if call.is_any() => self.membership(call.operator(), &call.operands(), expr),
            Kind::OpExpr(call) if OVERLAPS.contains(&&*lookup::operator_name(call.operator())) => {
                let columns =
                    call.operands().into_iter().filter_map(|operand| self.operand(operand).as_column().cloned());
                columns.map(|column| IndexPath { column, access: Access::Overlap, implied: None }).collect()
            }
            _ => (0..2).filter_map(|side| bucket_range(expr, side)).collect(),
        }
    }

    /// For `value = ANY (array)`.
    fn membership(&mut self, operator: u32, operands: &[Node], expr: &Expr) -> Vec<IndexPath> {
        let [value, array] = [0, 1].map(|side| self.operand(operands[side]));
        if lookup::strategy(operator, value.ty.oid) != Some(Strategy::Equal) {
            return Vec::new();
        }
        let is_alike =
            lookup::array_type(value.ty.oid) == Some(array.ty.oid) && value.ty.collation == array.ty.collation;
        let by_value =
            value.as_column().map(|column| IndexPath { column: column.clone(), access: Access::Equal, implied: None });
        let by_element = array.as_column().filter(|_| is_alike).map(|column| {
            let contains =
                Expr::new(format_args!("{array} OPERATOR(pg_catalog.@>) ARRAY[{value}]"), &expr.ty, &expr.columns);
            IndexPath { column: column.clone(), access: Access::Element, implied: Some(contains) }
        });
        by_value.into_iter().chain(by_element).collect()
    }
}

/// For a comparison of a time bucket, at `side`, with another time.
pub fn bucket_range(expr: &Expr, side: usize) -> Option<IndexPath> {
    let comparison = expr.comparison.as_ref()?;
    let [own, other] = [side, 1 - side].map(|side| &comparison.operands[side]);
    let mut bucket = own.bucket.as_deref()?.clone();
    if own.ty.oid != other.ty.oid {
        bucket.reach = bucket.reach.map(|seconds| seconds + 2 * crate::pg::largest_clock_change());
    }
    let implied = match comparison.relation {
        Comparing::Equal => bucket.around(other, &expr.ty),
        Comparing::Ordering { lesser, .. } => bucket.bounded(other, lesser == side, &expr.ty),
        Comparing::Unequal => return None,
    };
    Some(IndexPath { implied: Some(implied), column: bucket.column, access: Access::Range })
}
