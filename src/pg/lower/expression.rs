//! Binds and prints scalar expressions.

use super::predicate::is_plain;
use super::{Lowered, Lowering, guard, kernel, no_rule};
use crate::dvm::expr::{Column, Comparison, Expr, LocalTime, Relation, SortKey, Type};
use crate::dvm::tree::NodeId;
use crate::pg::survey::Obstacle;
use crate::pg::{node, text, time_zone, type_of, types, volatility};
use pgrx::pg_sys::{self, Node, NodeTag, Oid, Var};
use std::ptr::null_mut;
use std::rc::Rc;

/// The value of a bound expression, if it is constant.
pub unsafe fn constant<'a>(bound: *mut Node) -> Option<&'a mut pg_sys::Const> {
    node::cast(pg_sys::eval_const_expressions(null_mut(), bound), NodeTag::T_Const)
}

pub unsafe fn constant_integer(bound: *mut Node) -> Option<i64> {
    let value = constant(bound).filter(|value| value.constbyval)?;
    crate::pg::datum::Layout::Word(value.constlen as u8).read(value.constvalue, value.constisnull).word()
}

/// The function's name as SQL.
pub unsafe fn function_name(function: Oid) -> String {
    let schema = pg_sys::get_namespace_name(pg_sys::get_func_namespace(function));
    text::string(pg_sys::quote_qualified_identifier(schema, pg_sys::get_func_name(function)))
}

/// The name of one of PostgreSQL's own functions, and otherwise nothing.
pub unsafe fn builtin_name(function: Oid) -> String {
    if crate::pg::is_builtin(function) { text::string(pg_sys::get_func_name(function)) } else { String::new() }
}

/// The fields of an anonymous record that has names of its own for them, as a join's row does.
unsafe fn named_fields(row: &pg_sys::RowExpr) -> Option<Vec<(String, *mut Node)>> {
    let names = node::strings(row.colnames);
    let is_named = row.row_typeid == pg_sys::RECORDOID && (1..).zip(&names).any(|(n, name)| *name != format!("f{n}"));
    is_named.then(|| names.into_iter().zip(node::items(row.args)).collect())
}

impl Lowering {
    pub unsafe fn ty(&mut self, oid: Oid, modifier: i32, collation: Oid) -> Rc<Type> {
        let key = (oid.to_u32(), modifier, collation.to_u32());
        self.types.entry(key).or_insert_with(|| type_of(key.0, key.1, key.2)).clone()
    }

    pub unsafe fn type_of(&mut self, node: *mut Node) -> Rc<Type> {
        self.ty(pg_sys::exprType(node), pg_sys::exprTypmod(node), pg_sys::exprCollation(node))
    }

    /// A new column of the expression's type.
    pub unsafe fn column_for(&mut self, node: *mut Node) -> Column {
        let ty = self.type_of(node);
        self.tree.column(&ty)
    }

    pub unsafe fn placeholder(&mut self, column: &Column) -> *mut Node {
        self.placeholders.insert(column.id, column.clone());
        pg_sys::makeVar(column.id as i32, 1, column.ty.oid.into(), column.ty.modifier, column.ty.collation.into(), 0)
            .cast()
    }

    /// Binds an expression. Its subqueries are joined to `input`.
    pub unsafe fn bind(&mut self, node: *mut Node, input: &mut NodeId) -> Lowered<*mut Node> {
        if node.is_null() {
            return Ok(node);
        }
        if let Some(column) = self.computed.get(&node).cloned() {
            let value = self.placeholder(&column);
            // A parameter is a column of the subquery itself.
            return Ok(if node::tag(node) == NodeTag::T_Param { value } else { self.masked(value, 0) });
        }
        if let Some(what) = volatility::clock(node) {
            return Err(Obstacle::Clock(what));
        }
        #[cfg(not(feature = "pg15"))]
        if let Some(call) = super::json::unwrapped(node) {
            return self.bind(call, input);
        }
        match node::tag(node) {
            NodeTag::T_Var => self.bind_var(&*node.cast(), input),
            NodeTag::T_SubLink => self.detached(|this| this.sublink(&*node.cast(), input)),
            NodeTag::T_Aggref => self.bind_aggregate(node, (*node.cast::<pg_sys::Aggref>()).agglevelsup),
            NodeTag::T_GroupingFunc => self.bind_aggregate(node, (*node.cast::<pg_sys::GroupingFunc>()).agglevelsup),
            NodeTag::T_WindowFunc => no_rule("a window function in this position"),
            NodeTag::T_RowExpr if let Some(fields) = named_fields(&*node.cast()) => {
                self.named_row(node, fields, input).map(|row| self.placeholder(&row))
            }
            NodeTag::T_CaseExpr if !is_plain(node) => self.bind_case(&*node.cast(), input),
            NodeTag::T_CoalesceExpr => self.bind_coalesce(&*node.cast(), input),
            NodeTag::T_BoolExpr => self.bind_logic(&*node.cast(), Self::bind, input),
            _ => self.bind_children(node, input),
        }
    }

    pub unsafe fn bind_children(&mut self, node: *mut Node, input: &mut NodeId) -> Lowered<*mut Node> {
        let outside = self.may_fail;
        self.may_fail |= self.scopes.iter().any(|scope| scope.is_detached) && guard::may_fail(node);
        let bound = node::map_children(node, |child| self.bind(child, input))?;
        self.may_fail = outside;
        if let Some(select) = node::cast::<pg_sys::FieldSelect>(bound, NodeTag::T_FieldSelect)
            && node::cast::<Var>(select.arg.cast(), NodeTag::T_Var).is_some_and(|var| var.vartype == pg_sys::RECORDOID)
        {
            return no_rule("a field of an anonymous record");
        }
        Ok(bound)
    }

    unsafe fn bind_var(&mut self, var: &Var, input: &mut NodeId) -> Lowered<*mut Node> {
        self.levels_up(var.varlevelsup, |this| {
            let scope = this.scope();
            if let Some(mut column) = scope.columns.get(&(var.varno, var.varattno)).cloned() {
                if var.varattno == 0 && column.ty.oid != var.vartype.to_u32() && var.vartype == pg_sys::RECORDOID {
                    column = this.whole_record(var, &column, input)?;
                }
                let value = this.placeholder(&column);
                return Ok(this.masked(value, 0));
            }
            let entry = node::range_entry(scope.query, var.varno);
            match entry.rtekind == pg_sys::RTEKind::RTE_JOIN && var.varattno > 0 {
                true => this.bind(node::items(entry.joinaliasvars)[var.varattno as usize - 1], input),
                false => no_rule("a reference to a whole row in this position"),
            }
        })
    }

    /// A bound expression as the deparser prints it, and the columns that it reads.
    pub unsafe fn print(&mut self, bound: *mut Node) -> (String, Vec<Column>) {
        let (copy, mut columns) = (node::copy(bound), Vec::<Column>::new());
        node::walk(copy, |node, _| {
            if let Some(var) = node::cast::<Var>(node, NodeTag::T_Var) {
                let column = &self.placeholders[&(var.varno as u32)];
                let position = columns.iter().position(|own| own == column).unwrap_or_else(|| {
                    columns.push(column.clone());
                    columns.len() - 1
                });
                (var.varno, var.varattno) = (1, position as i16 + 1);
                (var.varnosyn, var.varattnosyn) = (1, var.varattno);
            }
            true
        });
        // The deparser takes the names from a plan of one table.
        let names = columns.iter().map(|column| pg_sys::makeString(text::allocate(&column.to_string())));
        let entry = node::make::<pg_sys::RangeTblEntry>(NodeTag::T_RangeTblEntry);
        (entry.rtekind, entry.eref) =
            (pg_sys::RTEKind::RTE_VALUES, pg_sys::makeAlias(c"t".as_ptr(), node::list(names)));
        let plan = node::make::<pg_sys::PlannedStmt>(NodeTag::T_PlannedStmt);
        plan.rtable = node::list([std::ptr::from_mut(entry)]);
        let context = pg_sys::deparse_context_for_plan_tree(plan, node::list([text::allocate("t")]));
        (text::string(pg_sys::deparse_expression(copy, context, false, true)), columns)
    }

    pub unsafe fn expr(&mut self, bound: *mut Node) -> Expr {
        let mut expr = self.operand(bound);
        expr.comparison = self.comparison(bound).map(Rc::new);
        if let Some(comparison) = expr.comparison.as_deref()
            && let Some(local) = &comparison.local_time
        {
            expr.sql = comparison.with(&comparison.operator, 1 - local.side, &comparison.operands[1 - local.side]);
        }
        expr
    }

    unsafe fn operand(&mut self, bound: *mut Node) -> Expr {
        if let Some(var) = node::cast::<Var>(bound, NodeTag::T_Var) {
            return Expr::from(&self.placeholders[&(var.varno as u32)]);
        }
        let (mut sql, columns) = self.print(bound);
        let mut ty = self.type_of(bound);
        if ty.oid == pg_sys::UNKNOWNOID.to_u32() {
            (sql, ty) = (format!("{sql}::text"), self.ty(pg_sys::TEXTOID, -1, pg_sys::InvalidOid));
        }
        let mut expr = Expr::new(sql, &ty, &columns);
        let folded = pg_sys::eval_const_expressions(null_mut(), bound);
        let mut cost = pg_sys::QualCost::default();
        pg_sys::cost_qual_eval_node(&raw mut cost, folded, null_mut());
        expr.cost = cost.per_tuple / pg_sys::DEFAULT_CPU_OPERATOR_COST;
        expr.kernel = kernel::derive(folded, &self.placeholders);
        expr
    }

    /// Binds and prints.
    pub unsafe fn lower(&mut self, node: *mut Node, input: &mut NodeId) -> Lowered<Expr> {
        let bound = self.bind(node, input)?;
        Ok(self.expr(bound))
    }

    /// Makes an expression a column of `input`.
    pub unsafe fn compute(&mut self, node: *mut Node, input: &mut NodeId) -> Lowered<Column> {
        let expr = self.lower(node, input)?;
        Ok(self.tree.compute(input, expr))
    }

    /// The expression as one of type `ty`, which it can be implicitly converted to.
    pub unsafe fn convert(&mut self, bound: *mut Node, ty: &Rc<Type>) -> Expr {
        let converted = pg_sys::coerce_to_common_type(null_mut(), bound, ty.oid.into(), c"UNION".as_ptr());
        let mut expr = self.expr(converted);
        if expr.ty.collation != ty.collation {
            expr.sql =
                format!("({expr} COLLATE {})", text::string(pg_sys::generate_collation_name(ty.collation.into())));
        }
        Expr { ty: ty.clone(), ..expr }
    }

    unsafe fn comparison(&mut self, bound: *mut Node) -> Option<Comparison> {
        let call = node::cast::<pg_sys::OpExpr>(bound, NodeTag::T_OpExpr)?;
        let operands: [*mut Node; 2] = node::items(call.args).try_into().ok()?;
        let strategies = operands.map(|operand| {
            let family = types::cache_entry(pg_sys::exprType(operand)).btree_opf;
            pg_sys::get_op_opfamily_strategy(call.opno, family) as u32
        });
        // Each operand must be compared here as it is grouped and indexed by itself.
        let agrees = |operand: &*mut Node| {
            let own = pg_sys::exprCollation(*operand);
            own == call.inputcollid || own == pg_sys::DEFAULT_COLLATION_OID && types::is_deterministic(call.inputcollid)
        };
        let negator = pg_sys::get_negator(call.opno);
        let relation = match strategies {
            _ if strategies[0] != strategies[1] || !operands.iter().all(agrees) || !pg_sys::op_strict(call.opno) => {
                return None;
            }
            [pg_sys::BTEqualStrategyNumber, _] => Relation::Equal,
            [1..=5, _] if negator != pg_sys::InvalidOid => Relation::Ordering { negator: types::operator_sql(negator) },
            _ => return None,
        };
        let operands = operands.map(|operand| self.operand(operand));
        let local_time = self.local_time(&operands);
        Some(Comparison { operands, operator: types::operator_sql(call.opno), relation, local_time })
    }

    unsafe fn local_time(&mut self, operands: &[Expr; 2]) -> Option<LocalTime> {
        const DAY: i64 = 24 * 3600;
        let types = operands.each_ref().map(|operand| pg_sys::getBaseType(operand.ty.oid.into()));
        let side = (0..2).find(|side| types[1 - side] == pg_sys::TIMESTAMPTZOID && types[*side] != types[1 - side])?;
        let (local, slack) = (&operands[side], time_zone::largest_clock_change());
        let is_uneven = slack >= if types[side] == pg_sys::DATEOID { DAY } else { 1 };
        (is_uneven && operands.iter().all(|operand| !operand.columns.is_empty())).then(|| {
            let zoned = self.ty(pg_sys::TIMESTAMPTZOID, -1, pg_sys::InvalidOid);
            LocalTime { side, instant: Expr::new(format_args!("{local}::timestamptz"), &zoned, &local.columns), slack }
        })
    }

    pub unsafe fn sort_key(&mut self, clause: &pg_sys::SortGroupClause, column: Column) -> Lowered<SortKey> {
        let entry = types::cache_entry(column.ty.oid.into());
        match clause.sortop == entry.lt_opr || clause.sortop == entry.gt_opr {
            true => Ok(SortKey { column, descending: clause.sortop == entry.gt_opr, nulls_first: clause.nulls_first }),
            false => no_rule("ORDER BY with USING"),
        }
    }
}
