//! Binds and prints scalar expressions.

use super::predicate::is_plain;
use super::{Lowered, Lowering, bucket, guard, json, kernel, no_rule, record, risk};
use crate::dvm::expr::Expr;
use crate::dvm::logical::tree::NodeId;
use crate::dvm::sql::{Scalar, print_scalar};
use crate::dvm::types::{Column, Type};
use crate::frontend::survey::Obstacle;
use crate::frontend::volatility;
use crate::pg::node::{Const, FieldSelect, Kind, Node, Param, RowExpr, ValueType, Var, build};
use crate::pg::{self, lookup, oids};
use std::rc::Rc;

/// The value of a bound expression, if it is constant.
pub fn constant(bound: Node<'_>) -> Option<Const<'_>> {
    bound.folded().cast()
}

pub fn constant_integer(bound: Node) -> Option<i64> {
    constant(bound).filter(|constant| constant.is_by_value())?.value().word()
}

/// The fields of an anonymous record that has names of its own for them, as a join's row does.
fn named_fields(row: RowExpr<'_>) -> Option<Vec<(String, Node<'_>)>> {
    let names = row.names();
    let is_named = row.node().type_oid() == oids::RECORD && (1..).zip(&names).any(|(n, name)| *name != format!("f{n}"));
    is_named.then(|| names.into_iter().zip(row.fields()).collect())
}

impl<'a> Lowering<'a> {
    pub fn ty(&mut self, ty: ValueType) -> Rc<Type> {
        self.types.entry(ty).or_insert_with(|| pg::type_of(ty.oid, ty.modifier, ty.collation)).clone()
    }

    pub fn type_of(&mut self, node: Node) -> Rc<Type> {
        self.ty(node.value_type())
    }

    /// A new column of the expression's type.
    pub fn column_for(&mut self, node: Node) -> Column {
        let ty = self.type_of(node);
        self.tree.column(&ty)
    }

    /// A bound expression that reads the column.
    pub fn placeholder(&mut self, column: &Column) -> Node<'a> {
        self.placeholders.insert(column.id, column.clone());
        let Type { oid, modifier, collation, .. } = *column.ty;
        let value = build::variable(self.memory, column.id as i32, ValueType { oid, modifier, collation });
        column.ty.packs.map_or(value, |record| self.unpacked(value, record))
    }

    /// Binds an expression. Its subqueries are joined to `input`.
    pub fn bind(&mut self, node: Node<'a>, input: &mut NodeId) -> Lowered<Node<'a>> {
        if let Some(column) = self.computed.get(&node).cloned() {
            let value = self.placeholder(&column);
            // A parameter is a column of the subquery itself.
            return Ok(if node.is::<Param>() { value } else { self.masked(value, 0) });
        }
        if let Some(bound) = self.bind_timed(node, input)? {
            return Ok(bound);
        }
        if let Some(what) = volatility::clock(node) {
            return Err(Obstacle::Clock(what));
        }
        if let Some(call) = json::unwrapped(node) {
            return self.bind(call, input);
        }
        match node.kind() {
            Kind::Var(var) => self.bind_var(var, input),
            Kind::Param(parameter) if parameter.is_argument() => self.bind_argument(parameter),
            Kind::FuncExpr(call) if call.body().is_some() => self.bind_call(call, Self::bind, input),
            Kind::SubLink(link) => self.detached(|this| this.sublink(link, input)),
            Kind::Aggref(call) => self.bind_aggregate(node, call.levels_up()),
            Kind::GroupingFunc(call) => self.bind_aggregate(node, call.levels_up()),
            Kind::WindowFunc(_) => no_rule("a window function in this position"),
            Kind::RowExpr(row) if let Some(fields) = named_fields(row) => {
                self.named_row(node, fields, input).map(|row| self.placeholder(&row))
            }
            Kind::CaseExpr(case) if !is_plain(node) => self.bind_case(case, input),
            Kind::CoalesceExpr(_) => self.bind_coalesce(node, input),
            Kind::BoolExpr(logic) => self.bind_logic(logic, Self::bind, input),
            _ => self.bind_children(node, input),
        }
    }

    pub fn bind_optional(&mut self, node: Option<Node<'a>>, input: &mut NodeId) -> Lowered<Option<Node<'a>>> {
        node.map(|node| self.bind(node, input)).transpose()
    }

    pub fn bind_children(&mut self, node: Node<'a>, input: &mut NodeId) -> Lowered<Node<'a>> {
        let outside = self.may_fail;
        self.may_fail |= self.scopes.iter().any(|scope| scope.is_detached) && guard::may_fail(node);
        let bound = node.map_children(&mut |child| self.bind(child, input))?;
        self.may_fail = outside;
        match bound.cast::<FieldSelect>() {
            Some(field) if field.row().type_oid() == oids::RECORD => {
                // The NULL that tells the field's type could break a domain's constraints.
                if lookup::base_type(bound.type_oid()) != bound.type_oid() {
                    return no_rule("a field of an anonymous record that is of a domain");
                }
                Ok(self.field(field))
            }
            _ => Ok(bound),
        }
    }

    fn bind_var(&mut self, var: Var<'a>, input: &mut NodeId) -> Lowered<Node<'a>> {
        self.levels_up(var.levels_up(), |this| {
            let scope = this.scope();
            if let Some(mut column) = scope.columns.get(&(var.entry(), var.attribute())).cloned() {
                if var.attribute() == 0 && var.type_oid() == oids::RECORD && column.ty.oid != oids::RECORD {
                    column = this.whole_record(var, &column, input)?;
                }
                let value = this.placeholder(&column);
                return Ok(this.masked(value, 0));
            }
            match scope.query.entry(var.entry()).join_column(var) {
                Some(meaning) => this.bind(meaning, input),
                None => no_rule("a reference to a whole row in this position"),
            }
        })
    }

    /// A bound expression as the deparser prints it, and the columns that it reads.
    pub fn print(&self, bound: Node) -> (String, Vec<Column>) {
        let mut columns = Vec::new();
        let sql = self.printable(bound).sql(|id| {
            let column = &self.placeholders[&(id as u32)];
            columns.push(column.clone());
            column.to_string()
        });
        (sql, columns)
    }

    /// A bound expression as the operators take it.
    pub fn expr(&mut self, bound: Node) -> Expr {
        let mut expr = self.operand(bound);
        expr.comparison = self.comparison(bound).map(Rc::new);
        if let Some(comparison) = &expr.comparison
            && let Some(local) = &comparison.local_time
        {
            let zoned = 1 - local.side;
            expr.sql = print_scalar(&Scalar::compared(comparison, zoned, &comparison.operands[zoned]));
        }
        if expr.ty.oid == oids::BOOL {
            (expr.disjuncts, expr.paths) = (self.disjuncts(bound, &expr), self.index_paths(bound, &expr));
        }
        expr
    }

    /// Like `expr`, but it does not look for a comparison.
    pub fn operand(&mut self, bound: Node) -> Expr {
        if let Some(var) = bound.cast::<Var>() {
            return Expr::from(&self.placeholders[&(var.entry() as u32)]);
        }
        let (mut sql, columns) = self.print(bound);
        let mut ty = self.type_of(bound);
        if ty.oid == oids::UNKNOWN {
            (sql, ty) = (format!("{sql}::text"), self.ty(ValueType::plain(oids::TEXT)));
        }
        let folded = bound.folded();
        Expr {
            cost: folded.cost(),
            kernel: kernel::derive(folded, &self.placeholders),
            risk: risk::risk(folded),
            bucket: bucket::derive(folded, &self.placeholders).filter(|_| !folded.is::<Var>()).map(Rc::new),
            ..Expr::new(sql, &ty, &columns)
        }
    }

    /// Binds and prints.
    pub fn lower(&mut self, node: Node<'a>, input: &mut NodeId) -> Lowered<Expr> {
        let bound = self.bind(node, input)?;
        Ok(self.expr(bound))
    }

    /// Makes an expression a column of `input` that a state could hold.
    pub fn compute(&mut self, node: Node<'a>, input: &mut NodeId) -> Lowered<Column> {
        let bound = self.bind(node, input)?;
        let expr = self.stored(bound, Self::expr);
        Ok(self.tree.compute(input, expr))
    }

    /// A bound expression as `print` makes it, but packed if need be.
    pub fn stored(&mut self, bound: Node, print: fn(&mut Self, Node) -> Expr) -> Expr {
        if !record::is_anonymous(bound.type_oid()) {
            return print(self, bound);
        }
        Expr { ty: self.stored_type(bound.value_type()), ..self.expr(self.packed(bound)) }
    }

    /// Makes columns of `input` that hold these, as of those types.
    pub fn converted(&mut self, input: &mut NodeId, columns: &[Column], types: &[Rc<Type>]) -> Vec<Column> {
        let convert = |(column, ty)| {
            let bound = self.placeholder(column);
            let converted = self.convert(bound, ty);
            self.tree.compute(input, converted)
        };
        columns.iter().zip(types).map(convert).collect()
    }

    /// The expression as one of type `ty`, which it can be implicitly converted to.
    pub fn convert(&mut self, bound: Node, ty: &Rc<Type>) -> Expr {
        let mut expr = self.stored(build::coerced(bound, ty.unpacked_oid()), Self::expr);
        if expr.ty.collation != ty.collation {
            expr.sql = format!("({expr} COLLATE {})", lookup::collation_sql(ty.collation));
        }
        Expr { ty: ty.clone(), ..expr }
    }
}
