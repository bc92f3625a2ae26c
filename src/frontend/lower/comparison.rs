//! Recognises the comparisons that a key or an index can serve.

use super::Lowering;
use crate::dvm::expr::{Comparing, Comparison, Expr, LocalTime};
use crate::pg::lookup::{self, Strategy};
use crate::pg::node::{Node, OpExpr, ValueType};
use crate::pg::{self, oids};

impl Lowering<'_> {
    pub fn comparison(&mut self, bound: Node) -> Option<Comparison> {
        let call = bound.cast::<OpExpr>()?;
        let (operator, collation) = (call.operator(), call.input_collation());
        let operands: [Node; 2] = call.operands().try_into().ok()?;
        let strategies_of = |operator| operands.map(|operand| lookup::strategy(operator, operand.type_oid()));
        let equality =
            lookup::negator(operator).filter(|negator| strategies_of(*negator) == [Some(Strategy::Equal); 2]);
        let strategies = strategies_of(equality.unwrap_or(operator));
        // Each operand must be compared here as it is grouped and indexed by itself.
        let agrees = |operand: &Node| {
            operand.collation() == collation
                || operand.collation() == oids::DEFAULT_COLLATION && lookup::is_deterministic(collation)
        };
        if strategies[0] != strategies[1] || !operands.iter().all(agrees) || !lookup::is_strict_operator(operator) {
            return None;
        }
        let relation = match strategies[0]? {
            Strategy::Equal if equality.is_some() => Comparing::Unequal,
            Strategy::Equal => Comparing::Equal,
            strategy => Comparing::Ordering {
                negator: lookup::operator_sql(lookup::negator(operator)?),
                lesser: usize::from(matches!(strategy, Strategy::Greater | Strategy::GreaterOrEqual)),
            },
        };
        let operands = operands.map(|operand| self.operand(operand));
        let local_time = self.local_time(&operands);
        if relation == Comparing::Unequal && local_time.is_some() {
            return None;
        }
        Some(Comparison { operands, operator: lookup::operator_sql(operator), relation, local_time })
    }

    fn local_time(&mut self, operands: &[Expr; 2]) -> Option<LocalTime> {
        const DAY: i64 = 24 * 3600;
        let types = operands.each_ref().map(|operand| lookup::base_type(operand.ty.oid));
        let side = (0..2).find(|side| types[1 - side] == oids::TIMESTAMPTZ && types[*side] != types[1 - side])?;
        let (local, slack) = (&operands[side], pg::largest_clock_change());
        let is_uneven = slack >= if types[side] == oids::DATE { DAY } else { 1 };
        (is_uneven && operands.iter().all(|operand| !operand.columns.is_empty())).then(|| {
            let zoned = self.ty(ValueType::plain(oids::TIMESTAMPTZ));
            LocalTime { side, instant: Expr::new(format_args!("{local}::timestamptz"), &zoned, &local.columns), slack }
        })
    }
}
