//! Lowers a call that carries the body of its function: as an expression, a subquery or an item of FROM.

use super::guard::{self, Bind};
use super::{Lowered, Lowering, Output, no_rule};
use crate::dvm::expr::Expr;
use crate::dvm::logical::tree::{Collect, Limit, NodeId};
use crate::dvm::types::Column;
use crate::pg::lookup;
use crate::pg::node::{FuncExpr, Node, Param, Query, ValueType, build};

/// An argument of more nodes than this is computed once, however often the body reads it.
const MAX_REPEATED_NODES: usize = 200;

/// The bound arguments of a call, and how many scopes there were around it.
pub struct Arguments<'a> {
    values: Vec<Node<'a>>,
    scopes: usize,
}

/// The value of a body that only computes one.
fn only_expression(body: Query<'_>) -> Option<Node<'_>> {
    let [target] = body.targets()[..] else { return None };
    let has_rows = !body.range_table().is_empty() || !body.ctes().is_empty() || body.join_tree().condition().is_some();
    (!has_rows && body.is_row_by_row() && !body.has_set_returning_targets()).then(|| target.value())
}

fn unsupported<T>(call: FuncExpr) -> Lowered<T> {
    no_rule(&format!(
        "a call of {}() in this position, or with this type of result",
        lookup::function_name(call.function())
    ))
}

impl<'a> Lowering<'a> {
    /// Runs `work` with the call's arguments in scope. It is given the body, and the conditions under
    /// which that is not run.
    fn in_body<T>(
        &mut self,
        call: FuncExpr<'a>,
        input: &mut NodeId,
        work: impl FnOnce(&mut Self, Query<'a>, &[Node<'a>], &mut NodeId) -> Lowered<T>,
    ) -> Lowered<T> {
        let ((body, given), mut values) = (call.body().expect("it carries one"), Vec::new());
        let outside = self.may_fail;
        self.may_fail |= self.scopes.iter().any(|scope| scope.is_detached);
        for argument in given {
            let (value, mut nodes) = (self.bind(argument, input)?, 0);
            let is_large = value.any(|_, _| (nodes += 1, nodes > MAX_REPEATED_NODES).1);
            values.push(if is_large { self.held(value, input) } else { value });
        }
        self.may_fail = outside;
        let strict = values.iter().filter(|_| lookup::is_strict(call.function()));
        let (exits, before) = (Vec::from_iter(strict.map(|value| build::is_null(*value))), self.scope().exits.len());
        self.scope().exits.extend(&exits);
        self.arguments.push(Arguments { values, scopes: self.scopes.len() });
        let result = work(self, body, &exits, input);
        self.arguments.pop();
        self.scope().exits.truncate(before);
        result
    }

    fn held(&mut self, bound: Node<'a>, input: &mut NodeId) -> Node<'a> {
        let expr = self.expr(bound);
        let column = self.tree.compute(input, expr);
        self.placeholder(&column)
    }

    pub fn bind_argument(&mut self, parameter: Param<'a>) -> Lowered<Node<'a>> {
        let Arguments { values, scopes } = self.arguments.last().expect("only a body has arguments");
        let value = self.masked(values[parameter.number() as usize - 1], (self.scopes.len() - scopes) as u32);
        build::assigned(value, parameter.node().value_type()).map_or_else(|| no_rule("an argument of this type"), Ok)
    }

    /// `bind` is the way to bind a body that is an expression.
    pub fn bind_call(&mut self, call: FuncExpr<'a>, bind: Bind<'a>, input: &mut NodeId) -> Lowered<Node<'a>> {
        self.in_body(call, input, |this, body, exits, input| {
            let value = match only_expression(body) {
                _ if call.returns_set() => return unsupported(call),
                Some(expression) => bind(this, expression, input)?,
                None => this.detached(|this| this.first_value(call, body, input))?,
            };
            match build::assigned(value, call.node().value_type()) {
                Some(value) if exits.is_empty() => Ok(value),
                Some(value) if guard::may_be_null(value) => Ok(guard::unless(exits, value)),
                _ => unsupported(call),
            }
        })
    }

    /// A function gives its first row, and ignores the rest.
    fn first_value(&mut self, call: FuncExpr<'a>, body: Query<'a>, input: &mut NodeId) -> Lowered<Node<'a>> {
        let Output { node: mut rows, columns, order } = self.query(body)?;
        let [value] = &columns[..] else { return unsupported(call) };
        if !self.tree.is_single_row(rows) {
            self.check_limited(rows, &order)?;
            rows = self.tree.limit(rows, Limit { order, offset: 0, count: Some(1), with_ties: false });
        }
        let column = self.tree.column(&value.ty);
        let column = self.tree.collect(input, rows, Collect::Scalar(value.clone()), column);
        Ok(self.placeholder(&column))
    }

    /// Joins `input` with the rows of a call that returns a set, as columns of these types.
    pub fn join_call(&mut self, call: FuncExpr<'a>, types: &[ValueType], input: &mut NodeId) -> Lowered<Output> {
        self.in_body(call, input, |this, body, exits, input| {
            let mut output = this.query(body)?;
            if output.columns.len() != types.len() {
                return unsupported(call);
            }
            for (column, ty) in output.columns.iter_mut().zip(types) {
                let Some(value) = build::assigned(this.placeholder(column), *ty) else { return unsupported(call) };
                let value = this.expr(value);
                *column = this.tree.compute(&mut output.node, value);
            }
            let is_run: Vec<Expr> = exits.iter().map(|exit| this.expr(build::not(*exit))).collect();
            let rows = this.tree.filter(output.node, is_run);
            *input = this.tree.lateral(*input, rows, false, Vec::new());
            Ok(Output { node: *input, ..output })
        })
    }

    /// The column of a target that is such a call.
    pub fn join_target(&mut self, call: FuncExpr<'a>, input: &mut NodeId) -> Lowered<Column> {
        Ok(self.join_call(call, &[call.node().value_type()], input)?.columns.remove(0))
    }
}

/// The node as a call that returns a set, and carries its body.
pub fn set_call(node: Node<'_>) -> Option<FuncExpr<'_>> {
    node.cast::<FuncExpr>().filter(|call| call.returns_set() && call.body().is_some())
}
