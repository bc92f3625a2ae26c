//! Lowers GROUP BY and aggregates. Grouping sets become a union of plain groupings.

use super::expression::{builtin_name, function_name};
use super::select::target;
use super::{Lowered, Lowering, MAX_OPERATORS, guard, no_rule};
use crate::dvm::expr::{Column, Expr, Family};
use crate::dvm::operators::accumulators::Function;
use crate::dvm::operators::aggregate::{Call, Fold};
use crate::dvm::tree::NodeId;
use crate::pg::{ffi, node, types};
use pgrx::pg_sys::{self, Aggref, GroupingFunc, Node, NodeTag, Query, SortGroupClause, TargetEntry, Var};
use std::ptr::null_mut;

/// What the targets and HAVING of a grouped query read.
#[derive(Default)]
struct Uses {
    /// Each with the position of its key.
    keys: Vec<(*mut Node, usize)>,
    /// The distinct aggregates, as if written in the query itself.
    calls: Vec<*mut Node>,
    groupings: Vec<*mut Node>,
}

/// Writes out references to the columns of joins and to grouping keys, so that equal expressions
/// are equal nodes.
unsafe fn flatten(query: &mut Query, node: *mut Node) -> *mut Node {
    #[cfg(feature = "pg18")]
    let node = if query.hasGroupRTE { pg_sys::flatten_group_exprs(null_mut(), query, node) } else { node };
    #[cfg(feature = "pg15")]
    return pg_sys::flatten_join_alias_vars(query, node);
    #[cfg(not(feature = "pg15"))]
    pg_sys::flatten_join_alias_vars(null_mut(), query, node)
}

/// The node as its own query would have written it, from `depth` subqueries down.
unsafe fn lifted(node: *mut Node, depth: u32) -> *mut Node {
    let copy = node::copy(node);
    ffi::IncrementVarSublevelsUp(copy, -(depth as i32), depth as i32);
    copy
}

unsafe fn add_once(known: &mut Vec<*mut Node>, node: *mut Node) {
    if !known.iter().any(|own| pg_sys::equal(own.cast(), node.cast())) {
        known.push(node);
    }
}

/// Columns that are read but not grouped by, since a primary key is, are added to `keys`.
unsafe fn uses(query: &Query, keys: &mut Vec<*mut Node>) -> Uses {
    let mut uses = Uses::default();
    for root in [query.targetList.cast(), query.havingQual] {
        node::walk(root, |node, depth| {
            let key =
                (depth == 0).then(|| keys.iter().position(|key| pg_sys::equal(key.cast(), node.cast()))).flatten();
            match (node::tag(node), key) {
                (_, Some(key)) => uses.keys.push((node, key)),
                (NodeTag::T_Var, _) if (*node.cast::<Var>()).varlevelsup == depth => {
                    add_once(keys, lifted(node, depth))
                }
                (NodeTag::T_Aggref, _) if (*node.cast::<Aggref>()).agglevelsup == depth => {
                    add_once(&mut uses.calls, lifted(node, depth))
                }
                (NodeTag::T_GroupingFunc, _) if (*node.cast::<GroupingFunc>()).agglevelsup == depth => {
                    uses.groupings.push(lifted(node, depth))
                }
                _ => return true,
            }
            false
        });
    }
    uses
}

/// The accumulator for an aggregate of one argument, or of none.
pub unsafe fn fold_function(function: pg_sys::Oid, argument: Option<&crate::dvm::expr::Type>) -> Option<Function> {
    let is_number = argument.is_some_and(|ty| !matches!(ty.family, Family::Ordinal | Family::Other));
    let variance = |sample, root| is_number.then_some(Function::Variance { sample, root });
    match builtin_name(function).as_str() {
        "count" => Some(Function::Count),
        name @ ("sum" | "avg") if pg_sys::get_func_rettype(function) == pg_sys::INTERVALOID => {
            Some(Function::Intervals { mean: name == "avg", has_infinities: crate::pg::MAJOR_VERSION >= 17 })
        }
        "sum" => is_number.then_some(Function::Sum),
        "avg" => is_number.then_some(Function::Avg),
        "variance" | "var_samp" => variance(true, false),
        "var_pop" => variance(false, false),
        "stddev" | "stddev_samp" => variance(true, true),
        "stddev_pop" => variance(false, true),
        _ => {
            // As the planner does, take an aggregate that names a sort operator for MIN or MAX.
            let entry = types::cache_entry(argument.filter(|ty| ty.sortable && ty.storable)?.oid.into());
            let row = pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::AGGFNOID as i32, function.into()).as_mut()?;
            const AGGSORTOP: i16 = 16;
            let operator =
                pg_sys::SysCacheGetAttr(pg_sys::SysCacheIdentifier::AGGFNOID as i32, row, AGGSORTOP, &mut false);
            let operator = pg_sys::Oid::from(operator.value() as u32);
            pg_sys::ReleaseSysCache(row);
            [(entry.lt_opr, Function::Min), (entry.gt_opr, Function::Max)]
                .into_iter()
                .find(|(own, _)| *own == operator)
                .map(|(_, function)| function)
        }
    }
}

impl Lowering {
    pub unsafe fn group(&mut self, query: &mut Query, mut input: NodeId) -> Lowered<NodeId> {
        query.targetList = flatten(query, query.targetList.cast()).cast();
        query.havingQual = flatten(query, query.havingQual);
        let mut clauses = node::each::<SortGroupClause>(query.groupClause);
        let mut expressions: Vec<_> = clauses.iter_mut().map(|clause| target(query, clause)).collect();
        let references: Vec<_> = clauses.iter().map(|clause| clause.tleSortGroupRef as i32).collect();
        let uses = uses(query, &mut expressions);
        let sets: Vec<_> = expressions.iter().copied().filter(|key| pg_sys::expression_returns_set(*key)).collect();
        self.generate(&sets, &mut input)?;
        let keys = expressions.iter().map(|key| self.compute(*key, &mut input)).collect::<Lowered<Vec<_>>>()?;
        if let Some(key) = keys.iter().find(|key| key.ty.equals.is_none()) {
            return no_rule(&format!("an ungrouped column of type {}", key.ty.sql));
        }
        let is_grouped_column = |node: *mut Node| {
            query.groupingSets.is_null() && expressions.iter().any(|key| pg_sys::equal(key.cast(), node.cast()))
        };
        let reads_other = |node, _| node::tag(node) == NodeTag::T_Var && !is_grouped_column(node);
        if uses.calls.iter().any(|call| node::any((*call.cast::<Aggref>()).aggdirectargs.cast(), reads_other)) {
            return no_rule("a direct argument of an aggregate that is not a plain grouping column");
        }
        // Lowering changes subqueries, and the calls are still to be compared with their uses.
        let calls =
            uses.calls.iter().map(|call| self.call(node::copy(*call), &mut input)).collect::<Lowered<Vec<_>>>()?;
        let sets = match query.groupingSets.is_null() {
            true => vec![references.clone()],
            false => node::items(ffi::expand_grouping_sets(query.groupingSets, query.groupDistinct, -1))
                .into_iter()
                .map(|set| node::integers(set))
                .collect(),
        };
        let mut branches = Vec::new();
        for set in &sets {
            let is_grouped = |position: usize| references.get(position).is_none_or(|reference| set.contains(reference));
            branches.push(self.grouping_set(input, (&keys, &is_grouped), &calls, &uses.groupings, set));
            if self.tree.size() > MAX_OPERATORS {
                return no_rule("this many grouping sets");
            }
        }
        let (rows, columns) = if branches.len() == 1 { branches.remove(0) } else { self.tree.union(branches) };
        let (keys, values) = columns.split_at(keys.len());
        self.computed.extend(uses.keys.iter().map(|(node, key)| (*node, keys[*key].clone())));
        // One expression can be two keys, of which a grouping set has only one.
        for target in node::each::<TargetEntry>(query.targetList) {
            let key = references.iter().position(|reference| *reference == target.ressortgroupref as i32);
            self.computed.extend(key.map(|key| (target.expr.cast(), keys[key].clone())));
        }
        let scope = self.scope();
        for (expression, key) in expressions.into_iter().zip(keys).rev() {
            if let Some(var) = node::cast::<Var>(expression, NodeTag::T_Var).filter(|var| var.varlevelsup == 0) {
                scope.columns.insert((var.varno, var.varattno), key.clone());
            }
        }
        scope.aggregates = uses.calls.into_iter().chain(uses.groupings).zip(values.iter().cloned()).collect();
        Ok(rows)
    }

    /// Binds an aggregate of the query that is so many levels up.
    pub unsafe fn bind_aggregate(&mut self, node: *mut Node, levels: u32) -> Lowered<*mut Node> {
        let (wanted, scope) = (lifted(node, levels), &self.scopes[self.scopes.len() - 1 - levels as usize]);
        match scope.aggregates.iter().find(|(own, _)| pg_sys::equal(own.cast(), wanted.cast())).cloned() {
            Some((_, column)) => {
                let value = self.placeholder(&column);
                Ok(self.masked(value, levels))
            }
            None => no_rule("an aggregate in this position"),
        }
    }

    /// Gives all keys, then the calls, then the values of GROUPING.
    unsafe fn grouping_set(
        &mut self,
        input: NodeId,
        (keys, is_grouped): (&[Column], &dyn Fn(usize) -> bool),
        calls: &[Call],
        groupings: &[*mut Node],
        set: &[i32],
    ) -> (NodeId, Vec<Column>) {
        let calls: Vec<_> =
            calls.iter().map(|call| Call { column: self.tree.column(&call.column.ty), ..call.clone() }).collect();
        let values: Vec<_> = calls.iter().map(|call| call.column.clone()).collect();
        let own = keys.iter().enumerate().filter(|(position, _)| is_grouped(*position)).map(|(_, key)| key.clone());
        let (mut rows, grouped) = self.tree.aggregate(input, own.collect(), calls);
        let (mut grouped, mut columns) = (grouped.into_iter(), Vec::new());
        for (position, key) in keys.iter().enumerate() {
            let own = is_grouped(position).then(|| grouped.next()).flatten();
            columns.push(own.unwrap_or_else(|| self.tree.compute(&mut rows, Expr::new(key.ty.null(), &key.ty, []))));
        }
        columns.extend(values);
        for grouping in groupings {
            let references = node::integers((*grouping.cast::<GroupingFunc>()).refs);
            let bits = references.iter().fold(0, |bits, reference| bits << 1 | i32::from(!set.contains(reference)));
            let value = Expr::new(bits, &self.type_of(*grouping), []);
            columns.push(self.tree.compute(&mut rows, value));
        }
        (rows, columns)
    }

    unsafe fn call(&mut self, node: *mut Node, input: &mut NodeId) -> Lowered<Call> {
        let (call, column) = (&*node.cast::<Aggref>(), self.column_for(node));
        #[cfg(not(feature = "pg15"))]
        for argument in node::each::<TargetEntry>(call.args) {
            argument.expr = super::json::argument(argument.expr.cast()).cast();
        }
        let arguments: Vec<*mut Node> =
            node::each::<TargetEntry>(call.args).iter().filter(|own| !own.resjunk).map(|own| own.expr.cast()).collect();
        let ty = arguments.first().map(|argument| self.type_of(*argument));
        // DISTINCT stores its arguments, which an anonymous record cannot be.
        let can_store = call.aggdistinct.is_null() || ty.as_ref().is_some_and(|ty| ty.storable);
        let is_simple = arguments.len() <= 1 && call.aggkind as u8 == b'n' && can_store;
        if let Some(function) = is_simple.then(|| fold_function(call.aggfnoid, ty.as_deref())).flatten() {
            let argument = self.filtered_argument(arguments.first().copied(), call.aggfilter.cast(), input)?;
            let distinct = !call.aggdistinct.is_null() && !matches!(function, Function::Min | Function::Max);
            return Ok(Call::folded(column, Fold { function, name: function_name(call.aggfnoid), argument, distinct }));
        }
        let unfiltered = node::copy(node).cast::<Aggref>();
        (*unfiltered).aggfilter = null_mut();
        let filter = self.bind_condition(call.aggfilter.cast(), input)?;
        let mut bind = |this: &mut Self| this.bind_children(unfiltered.cast(), input);
        let bound = if filter.is_null() { bind(self) } else { self.past(guard::is_not_true(filter), bind) };
        let bound = &mut *bound?.cast::<Aggref>();
        bound.aggfilter = filter.cast();
        if bound.aggorder.is_null() && bound.aggdistinct.is_null() && !bound.aggstar {
            self.inherit_order(bound);
        }
        let (sql, columns) = self.print(std::ptr::from_mut(bound).cast());
        Ok(Call { expr: Expr::new(sql, &column.ty, &columns), column, fold: None })
    }

    /// The argument, as a column that is NULL where the filter fails. For `*`, a constant.
    pub unsafe fn filtered_argument(
        &mut self,
        argument: Option<*mut Node>,
        filter: *mut Node,
        input: &mut NodeId,
    ) -> Lowered<Option<Column>> {
        if filter.is_null() {
            return argument.map(|argument| self.compute(argument, input)).transpose();
        }
        let when = node::make::<pg_sys::CaseWhen>(NodeTag::T_CaseWhen);
        when.expr = self.bind_condition(filter, input)?.cast();
        let value = match argument {
            Some(argument) => self.past(guard::is_not_true(when.expr.cast()), |this| this.bind(argument, input))?,
            None => pg_sys::makeBoolConst(true, false),
        };
        // The NULL of a domain could break its constraints.
        let (mut modifier, collation) = (pg_sys::exprTypmod(value), pg_sys::exprCollation(value));
        let base = pg_sys::getBaseTypeAndTypmod(pg_sys::exprType(value), &raw mut modifier);
        when.result = pg_sys::applyRelabelType(
            value,
            base,
            modifier,
            collation,
            pg_sys::CoercionForm::COERCE_EXPLICIT_CAST,
            -1,
            false,
        )
        .cast();
        let case = node::make::<pg_sys::CaseExpr>(NodeTag::T_CaseExpr);
        (case.casetype, case.casecollid) = (base, collation);
        (case.args, case.defresult) =
            (node::list([std::ptr::from_mut(when)]), pg_sys::makeNullConst(base, modifier, collation).cast());
        let filtered = self.expr(std::ptr::from_mut(case).cast());
        Ok(Some(self.tree.compute(input, filtered)))
    }

    /// People write `array_agg(x) FROM (… ORDER BY …)`, and expect that order.
    unsafe fn inherit_order(&mut self, call: &mut Aggref) {
        for (reference, key) in (1..).zip(self.scope().order.clone()) {
            let entry = types::cache_entry(key.column.ty.oid.into());
            let position = node::items::<Node>(call.args).len() as i16 + 1;
            let argument = pg_sys::makeTargetEntry(self.placeholder(&key.column).cast(), position, null_mut(), true);
            let clause = node::make::<SortGroupClause>(NodeTag::T_SortGroupClause);
            ((*argument).ressortgroupref, clause.tleSortGroupRef) = (reference, reference);
            (clause.sortop, clause.nulls_first) =
                (if key.descending { entry.gt_opr } else { entry.lt_opr }, key.nulls_first);
            call.args = pg_sys::lappend(call.args, argument.cast());
            call.aggorder = pg_sys::lappend(call.aggorder, std::ptr::from_mut(clause).cast());
        }
    }
}
