//! Lowers GROUP BY and aggregates. Grouping sets become a union of plain groupings.

use super::{Lowered, Lowering, MAX_OPERATORS, no_rule};
use crate::dvm::accumulators::{BitOperation, Function};
use crate::dvm::expr::Expr;
use crate::dvm::logical::aggregate::{AggregateCall, Fold};
use crate::dvm::logical::tree::NodeId;
use crate::dvm::types::{Column, Family, Type};
use crate::pg::node::build::{self, OrderKey};
use crate::pg::node::{Aggref, GroupingFunc, Handle, Kind, Node, Query, TargetEntry, Var, lifted};
use crate::pg::{self, Oid, lookup, oids};

/// What the targets and HAVING of a grouped query read.
#[derive(Default)]
struct Uses<'a> {
    /// Each with the position of its key.
    keys: Vec<(Node<'a>, usize)>,
    /// The distinct aggregates, as if written in the query itself.
    calls: Vec<Aggref<'a>>,
    groupings: Vec<GroupingFunc<'a>>,
}

fn add_once<'a, H: Handle<'a>>(known: &mut Vec<H>, new: H) {
    if !known.iter().any(|old| Node::is_like((*old).into(), new.into())) {
        known.push(new);
    }
}

/// Columns that are read but not grouped by, since a primary key is, are added to `keys`.
fn uses<'a>(query: Query<'a>, keys: &mut Vec<Node<'a>>) -> Uses<'a> {
    let mut uses = Uses::default();
    for root in query.targets().into_iter().map(TargetEntry::value).chain(query.having()) {
        root.walk(|node, depth| {
            let key = (depth == 0).then(|| keys.iter().position(|key| key.is_like(node))).flatten();
            match (node.kind(), key) {
                (_, Some(key)) => uses.keys.push((node, key)),
                (Kind::Var(var), _) if var.levels_up() == depth => add_once(keys, lifted(node, depth)),
                (Kind::Aggref(call), _) if call.levels_up() == depth => add_once(&mut uses.calls, lifted(call, depth)),
                (Kind::GroupingFunc(call), _) if call.levels_up() == depth => uses.groupings.push(lifted(call, depth)),
                _ => return true,
            }
            false
        });
    }
    uses
}

/// The accumulator for an aggregate of one argument, or of none.
pub fn fold_function(function: Oid, argument: Option<&Type>) -> Option<Function> {
    let is_number = argument.is_some_and(|ty| !matches!(ty.family, Family::Ordinal | Family::Other));
    let variance = |sample, root| is_number.then_some(Function::Variance { sample, root });
    let bits = |operation| argument.filter(|ty| ty.family == Family::Integer).map(|_| Function::Bits(operation));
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
    pub fn group(&mut self, query: Query<'a>, mut input: NodeId) -> Lowered<NodeId> {
        query.flatten_references();
        let clauses = query.group_by();
        let mut expressions: Vec<_> = clauses.iter().map(|clause| query.key(*clause)).collect();
        let references: Vec<_> = clauses.iter().map(|clause| clause.reference() as i32).collect();
        let uses = uses(query, &mut expressions);
        let set_returning: Vec<_> = expressions.iter().copied().filter(|key| key.returns_set()).collect();
        self.generate(&set_returning, &mut input)?;
        let keys = expressions.iter().map(|key| self.compute(*key, &mut input)).collect::<Lowered<Vec<_>>>()?;
        if let Some(key) = keys.iter().find(|key| key.ty.equals.is_none()) {
            return no_rule(&format!("an ungrouped column of type {}", key.ty.sql));
        }
        let is_grouped_column = |node| !query.has_grouping_sets() && expressions.iter().any(|key| key.is_like(node));
        let reads_other = |node: Node<'a>, _| node.is::<Var>() && !is_grouped_column(node);
        if uses.calls.iter().flat_map(|call| call.direct_arguments()).any(|argument| argument.any(reads_other)) {
            return no_rule("a direct argument of an aggregate that is not a plain grouping column");
        }
        let calls = uses.calls.iter().map(|call| self.call(*call, &mut input)).collect::<Lowered<Vec<_>>>()?;
        let sets = if query.has_grouping_sets() { query.grouping_sets() } else { vec![references.clone()] };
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
        for target in query.targets() {
            let key = references.iter().position(|reference| *reference == target.reference() as i32);
            self.computed.extend(key.map(|key| (target.value(), keys[key].clone())));
        }
        let scope = self.scope();
        for (expression, key) in expressions.into_iter().zip(keys).rev() {
            if let Some(var) = expression.cast::<Var>().filter(|var| var.levels_up() == 0) {
                scope.columns.insert((var.entry(), var.attribute()), key.clone());
            }
        }
        let calls = uses.calls.into_iter().map(Aggref::node).chain(uses.groupings.into_iter().map(GroupingFunc::node));
        scope.aggregates = calls.zip(values.iter().cloned()).collect();
        Ok(rows)
    }

    /// Binds an aggregate of the query that is so many levels up.
    pub fn bind_aggregate(&mut self, node: Node<'a>, levels: u32) -> Lowered<Node<'a>> {
        let (wanted, scope) = (lifted(node, levels), &self.scopes[self.scopes.len() - 1 - levels as usize]);
        match scope.aggregates.iter().find(|(call, _)| call.is_like(wanted)).cloned() {
            Some((_, column)) => {
                let value = self.placeholder(&column);
                Ok(self.masked(value, levels))
            }
            None => no_rule("an aggregate in this position"),
        }
    }

    /// Gives all keys, then the calls, then the values of GROUPING.
    fn grouping_set(
        &mut self,
        input: NodeId,
        (keys, is_grouped): (&[Column], &dyn Fn(usize) -> bool),
        calls: &[AggregateCall],
        groupings: &[GroupingFunc],
        set: &[i32],
    ) -> (NodeId, Vec<Column>) {
        let calls: Vec<_> = calls
            .iter()
            .map(|call| AggregateCall { column: self.tree.column(&call.column.ty), ..call.clone() })
            .collect();
        let values: Vec<_> = calls.iter().map(|call| call.column.clone()).collect();
        let in_set = keys.iter().enumerate().filter(|(position, _)| is_grouped(*position)).map(|(_, key)| key.clone());
        let (mut rows, grouped) = self.tree.aggregate(input, in_set.collect(), calls);
        let (mut grouped, mut columns) = (grouped.into_iter(), Vec::new());
        for (position, key) in keys.iter().enumerate() {
            let column = is_grouped(position).then(|| grouped.next()).flatten();
            columns.push(column.unwrap_or_else(|| self.tree.compute(&mut rows, Expr::new(key.ty.null(), &key.ty, []))));
        }
        columns.extend(values);
        for grouping in groupings {
            let references = grouping.references();
            let bits = references.iter().fold(0, |bits, reference| bits << 1 | i32::from(!set.contains(reference)));
            let value = Expr::new(bits, &self.type_of(grouping.node()), []);
            columns.push(self.tree.compute(&mut rows, value));
        }
        (rows, columns)
    }

    fn call(&mut self, written: Aggref<'a>, input: &mut NodeId) -> Lowered<AggregateCall> {
        // This is a copy: lowering changes subqueries, and the call is still to be compared with its uses.
        let call = written.without_json_formats();
        let column = self.column_for(call.node());
        let arguments: Vec<_> =
            call.arguments().into_iter().filter(|argument| !argument.is_junk()).map(TargetEntry::value).collect();
        let ty = arguments.first().map(|argument| self.type_of(*argument));
        // DISTINCT stores its arguments, which an anonymous record cannot be.
        let can_store = !call.is_distinct() || ty.as_ref().is_some_and(|ty| ty.storable);
        let is_simple = arguments.len() <= 1 && !call.is_ordered_set() && can_store;
        if is_simple && let Some(function) = fold_function(call.function(), ty.as_deref()) {
            let argument = self.filtered_argument(arguments.first().copied(), call.filter(), input)?;
            let distinct = call.is_distinct() && !matches!(function, Function::Min | Function::Max);
            let name = lookup::function_sql(call.function());
            return Ok(AggregateCall::folded(column, Fold { function, name, argument, distinct }));
        }
        let unfiltered = call.with_filter(None).node();
        let filter = call.filter().map(|filter| self.bind_condition(filter, input)).transpose()?;
        let bound = match filter {
            None => self.bind_children(unfiltered, input)?,
            Some(filter) => self.past(build::is_not_true(filter), |this| this.bind_children(unfiltered, input))?,
        };
        let mut bound = bound.cast::<Aggref>().expect("only its children were replaced").with_filter(filter);
        if !bound.has_order() && !bound.is_distinct() && !bound.is_star() {
            bound = bound.with_order(&self.inherited_order());
        }
        let (sql, columns) = self.print(bound.node());
        Ok(AggregateCall { expr: Expr::new(sql, &column.ty, &columns), column, fold: None })
    }

    /// The argument, as a column that is NULL where the filter fails. For `*`, a constant.
    pub fn filtered_argument(
        &mut self,
        argument: Option<Node<'a>>,
        filter: Option<Node<'a>>,
        input: &mut NodeId,
    ) -> Lowered<Option<Column>> {
        let Some(filter) = filter else {
            return argument.map(|argument| self.compute(argument, input)).transpose();
        };
        let filter = self.bind_condition(filter, input)?;
        let value = match argument {
            Some(argument) => self.past(build::is_not_true(filter), |this| this.bind(argument, input))?,
            None => build::boolean(self.memory, true),
        };
        // The NULL of a domain could break its constraints.
        let value = build::as_base_type(value);
        let filtered = self.expr(build::case(&[(filter, value)], build::null(self.memory, value.value_type())));
        Ok(Some(self.tree.compute(input, filtered)))
    }

    /// People write `array_agg(x) FROM (… ORDER BY …)`, and expect that order.
    fn inherited_order(&mut self) -> Vec<OrderKey<'a>> {
        let keys = self.scope().order.clone().into_iter().map(|key| {
            let operator = if key.descending { lookup::greater_operator } else { lookup::less_operator };
            let operator = operator(key.column.ty.oid).expect("the rows were sorted by it");
            OrderKey { value: self.placeholder(&key.column), operator, nulls_first: key.nulls_first }
        });
        keys.collect()
    }
}
