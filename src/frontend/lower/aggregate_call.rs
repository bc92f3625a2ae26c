//! Lowers one call of an aggregate, and finds the least that it needs to know of its group.

use super::expression::constant;
use super::predicate::is_plain;
use super::risk::risk;
use super::select::sort_key;
use super::{Lowered, Lowering, guard};
use crate::dvm::accumulators::{BitOperation, Function, Method, Regression};
use crate::dvm::expr::{Expr, Risk, SortKey};
use crate::dvm::logical::aggregate::{AggregateCall, Fold, Percentile, Rule};
use crate::dvm::logical::tree::NodeId;
use crate::dvm::types::{Column, Family, Type};
use crate::pg::node::build::{self, OrderKey};
use crate::pg::node::{Aggref, Node, SortGroupClause, TargetEntry, ValueType, Var};
use crate::pg::{self, Oid, lookup, oids};

/// An array of more fractions than this is computed from the whole group.
const MAX_FRACTIONS: usize = 1000;

/// The accumulator for an aggregate of one argument, or of none.
pub fn fold_function(function: Oid, argument: Option<&Type>) -> Option<Function> {
    let is_number = argument.is_some_and(|ty| !matches!(ty.family, Family::Ordinal | Family::Other));
    let variance = |sample, root| is_number.then_some(Function::Variance { sample, root });
    let bits = |operation| argument.filter(|ty| Method::Bits.accepts(ty)).map(|_| Function::Bits(operation));
    match lookup::builtin_name(function).as_str() {
        "count" => Some(Function::Count),
        name @ ("sum" | "avg") if lookup::result_type(function) == oids::INTERVAL => {
            Some(Function::Intervals { mean: name == "avg", has_infinities: pg::INTERVALS_CAN_BE_INFINITE })
        }
        "sum" => is_number.then_some(Function::Sum),
        "avg" => is_number.then_some(Function::Avg),
        "variance" | "var_samp" => variance(true, false),
        "var_pop" => variance(false, false),
        "stddev" | "stddev_samp" => variance(true, true),
        "stddev_pop" => variance(false, true),
        "bit_and" => bits(BitOperation::And),
        "bit_or" => bits(BitOperation::Or),
        "bit_xor" => bits(BitOperation::Xor),
        _ => {
            // As the planner does, take an aggregate that names a sort operator for MIN or MAX.
            let ty = argument.filter(|ty| ty.sortable && ty.storable)?.oid;
            match Some(lookup::sort_operator(function)?) {
                operator if operator == lookup::less_operator(ty) => Some(Function::Min),
                operator if operator == lookup::greater_operator(ty) => Some(Function::Max),
                _ => None,
            }
        }
    }
}

impl<'a> Lowering<'a> {
    /// `leading` is how many elements of its result are read, if that is an array of which not all are.
    pub fn call(&mut self, written: Aggref<'a>, leading: Option<i64>, input: &mut NodeId) -> Lowered<AggregateCall> {
        // This is a copy: lowering changes subqueries, and the call is still to be compared with its uses.
        let call = written.without_json_formats();
        let ty = self.stored_type(call.node().value_type());
        let column = self.tree.column(&ty);
        match self.fold(call, input)? {
            Some(fold) => Ok(AggregateCall::folded(column, fold)),
            None => self.unfolded(call, column, leading, input),
        }
    }

    fn fold(&mut self, call: Aggref<'a>, input: &mut NodeId) -> Lowered<Option<Fold>> {
        let arguments: Vec<_> =
            call.arguments().into_iter().filter(|argument| !argument.is_junk()).map(TargetEntry::value).collect();
        let (ty, name) =
            (arguments.first().map(|argument| self.type_of(*argument)), lookup::function_sql(call.function()));
        if let Some(wanted) = Regression::named(&lookup::builtin_name(call.function())).filter(|_| !call.is_distinct())
        {
            let mut axis = |position: usize| self.filtered_argument(Some(arguments[position]), call.filter(), input);
            let axes = Vec::from_iter([axis(1)?, axis(0)?].into_iter().flatten());
            let point = Expr::new(
                format_args!("point({}, {})", axes[0], axes[1]),
                &self.ty(ValueType::plain(oids::POINT)),
                &axes,
            );
            let argument = Some(self.tree.compute(input, point.infallible()));
            return Ok(Some(Fold { function: Function::Regression(wanted), name, argument, distinct: false }));
        }
        let is_simple = arguments.len() <= 1 && !call.is_ordered_set();
        let Some(function) = fold_function(call.function(), ty.as_deref()).filter(|_| is_simple) else {
            return Ok(None);
        };
        let argument = self.filtered_argument(arguments.first().copied(), call.filter(), input)?;
        let distinct = call.is_distinct() && !matches!(function, Function::Min | Function::Max);
        Ok(Some(Fold { function, name, argument, distinct }))
    }

    fn unfolded(
        &mut self,
        call: Aggref<'a>,
        column: Column,
        leading: Option<i64>,
        input: &mut NodeId,
    ) -> Lowered<AggregateCall> {
        let (name, unfiltered) = (lookup::builtin_name(call.function()), call.with_filter(None));
        let filter = call.filter().map(|filter| self.condition(filter, input)).transpose()?;
        let filter = filter.map(|filter| self.tree.compute(input, filter));
        let is_flat_array = name == "array_agg" && lookup::argument_type_names(call.function()) == ["anynonarray"];
        let leading = leading.filter(|_| is_flat_array && call.has_order());
        let may_have_rule =
            call.is_distinct() || leading.is_some() || name.starts_with("percentile_") || name == "mode";
        let order = if may_have_rule { self.hold_arguments(unfiltered, call.filter(), input)? } else { None };
        let rule = match (order, leading) {
            (Some(_), _) if call.is_distinct() => Some(Rule::Distinct),
            (Some(order), Some(count)) => Some(Rule::Leading { order, count, filter: filter.clone() }),
            (Some(mut order), _) if name == "mode" => order.pop().map(Rule::Mode),
            (Some(order), _) => self.percentiles(call, order, input)?,
            (None, _) => None,
        };
        let is_null_over_no_rows = !name.is_empty() && !name.ends_with("count") && !call.is_ordered_set();
        let rule = rule.unwrap_or_else(|| Rule::Reread {
            name: lookup::function_name(call.function()),
            filter: filter.clone().filter(|_| is_null_over_no_rows),
        });

        let filter = filter.map(|filter| self.placeholder(&filter));
        let bound = match filter {
            None => self.bind_children(unfiltered.node(), input)?,
            Some(filter) => {
                self.past(build::is_not_true(filter), |this| this.bind_children(unfiltered.node(), input))?
            }
        };
        let mut bound = bound.cast::<Aggref>().expect("only its children were replaced").with_filter(filter);
        if !bound.has_order() && !bound.is_distinct() && !bound.is_star() {
            bound = bound.with_order(&self.inherited_order());
        }
        let (sql, columns) = self.print(self.packed(bound.node()));
        let risk = if matches!(rule, Rule::Distinct | Rule::Reread { .. }) { risk(bound.node()) } else { Risk::None };
        Ok(AggregateCall { expr: Expr { risk, ..Expr::new(sql, &column.ty, &columns) }, column, rule })
    }

    /// Makes a column of each argument that is not constant, and returns the call's order in terms of
    /// them. `None` if a state could not hold them in their order.
    fn hold_arguments(
        &mut self,
        call: Aggref<'a>,
        filter: Option<Node<'a>>,
        input: &mut NodeId,
    ) -> Lowered<Option<Vec<SortKey>>> {
        let is_variable = |argument: &TargetEntry| argument.value().contains::<Var>() || !is_plain(argument.value());
        let mut held = Vec::new();
        for argument in call.arguments().into_iter().filter(is_variable) {
            let (value, ty) = (argument.value(), self.stored_type(argument.value().value_type()));
            if !ty.storable
                || argument.reference() != 0 && !ty.sortable
                || filter.is_some() && !guard::may_be_null(value)
            {
                return Ok(None);
            }
            let column = self.filtered_argument(Some(value), filter, input)?.expect("there is an argument");
            self.computed.insert(value, column.clone());
            held.push((argument.reference(), column));
        }
        let key = |clause: SortGroupClause| {
            let (_, column) = held.iter().find(|(reference, _)| *reference == clause.reference())?;
            Some(sort_key(clause, column.clone()).ok())
        };
        Ok(call.order().into_iter().filter_map(key).collect())
    }

    fn percentiles(&mut self, call: Aggref<'a>, order: Vec<SortKey>, input: &mut NodeId) -> Lowered<Option<Rule>> {
        let (&[given], [order]) = (&call.direct_arguments()[..], &order[..]) else { return Ok(None) };
        let given = (is_plain(given) && order.column.ty.packs.is_none())
            .then(|| self.bind(given, input))
            .transpose()?
            .and_then(constant);
        let is_valid = |fractions: &Vec<f64>| {
            (1..=MAX_FRACTIONS).contains(&fractions.len())
                && fractions.iter().all(|fraction| (0.0..=1.0).contains(fraction))
        };
        let Some((given, fractions)) = given.and_then(|given| Some((given, given.floats().filter(is_valid)?))) else {
            return Ok(None);
        };
        let is_continuous = lookup::builtin_name(call.function()) == "percentile_cont";
        let wanted = fractions.into_iter().map(|fraction| Percentile { order: order.clone(), is_continuous, fraction });
        Ok(Some(Rule::Percentiles { wanted: wanted.collect(), is_array: given.type_oid() != oids::FLOAT8 }))
    }

    /// The argument, as a column that is NULL where the filter fails. For `*`, a constant.
    pub fn filtered_argument(
        &mut self,
        argument: Option<Node<'a>>,
        filter: Option<Node<'a>>,
        input: &mut NodeId,
    ) -> Lowered<Option<Column>> {
        let Some(filter) = filter else {
            let value = self.bind_optional(argument, input)?.map(|bound| self.stored(bound, Self::shaped));
            return Ok(value.map(|value| self.tree.compute(input, value)));
        };
        let filter = self.bind_condition(filter, input)?;
        let value = match argument {
            Some(argument) => self.past(build::is_not_true(filter), |this| this.bind(argument, input))?,
            None => build::boolean(self.memory, true),
        };
        // The NULL of a domain could break its constraints.
        let value = build::as_base_type(value);
        let filtered = build::case(&[(filter, value)], build::null(self.memory, value.value_type()));
        let filtered = self.stored(filtered, Self::shaped);
        Ok(Some(self.tree.compute(input, filtered)))
    }

    /// People write `array_agg(x) FROM (… ORDER BY …)`, and expect that order.
    fn inherited_order(&mut self) -> Vec<OrderKey<'a>> {
        let keys = self.scope().order.clone().into_iter().map(|key| {
            let operator = if key.descending { lookup::greater_operator } else { lookup::less_operator };
            let operator = operator(key.column.ty.unpacked_oid()).expect("the rows were sorted by it");
            OrderKey { value: self.placeholder(&key.column), operator, nulls_first: key.nulls_first }
        });
        keys.collect()
    }
}
