//! Shows the parts of an aggregate's argument, where those can be evaluated by themselves.

use super::Lowering;
use crate::dvm::expr::{Expr, Risk, Shape};
use crate::dvm::types::Family;
use crate::pg::lookup;
use crate::pg::node::{Kind, Node};

impl Lowering<'_> {
    /// Like `expr`, with its shape.
    pub fn shaped(&mut self, bound: Node) -> Expr {
        let expr = self.expr(bound);
        let is_exact = |expr: &Expr| matches!(expr.ty.family, Family::Integer | Family::Numeric);
        let shape = match bound.kind() {
            _ if expr.columns.len() < 2 || expr.risk == Risk::Any || expr.ty.collation != 0 => None,
            Kind::CaseExpr(case) if case.subject().is_none() => {
                let branches = case
                    .branches()
                    .into_iter()
                    .map(|when| (self.expr(when.test()), self.shaped(when.result())))
                    .collect();
                Some(Shape::Choice(branches, self.shaped(case.otherwise())))
            }
            Kind::OpExpr(call)
                if lookup::is_builtin(call.operator()) && lookup::operator_name(call.operator()) == "*" =>
            {
                let factors = Vec::from_iter(call.operands().into_iter().map(|factor| self.shaped(factor)));
                factors.try_into().ok().filter(|factors: &[Expr; 2]| factors.iter().all(is_exact)).map(Shape::Product)
            }
            _ => None,
        };
        Expr { shape: shape.map(Into::into), ..expr }
    }
}
