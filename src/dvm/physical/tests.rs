//! Each operator against recomputation: after any changes, the result equals the query run afresh.

use super::Plan;
use crate::batch::testing::{or_null, seeded};
use crate::batch::{Row, Value};
use crate::dvm::accumulators::{Function, Method};
use crate::dvm::expr::{Comparing, Comparison, Expr, SortKey};
use crate::dvm::kernel::{Arithmetic, Kernel, Number};
use crate::dvm::logical::aggregate::{AggregateCall, Rule};
use crate::dvm::logical::frame::{Bound, Frame};
use crate::dvm::logical::passes::statistics::Spread;
use crate::dvm::logical::tree::*;
use crate::dvm::logical::window;
use crate::dvm::memory::MemoryHost;
use crate::dvm::operators::{Switches, Target};
use crate::dvm::sql::{Input, Select, definition};
use crate::dvm::testing::{MockEvaluate, call, ty};
use crate::dvm::types::{Column, Family, Type};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::TestRunner;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::rc::Rc;

const TABLES: usize = 3;
const IDS: i64 = 24;

/// A node, with the columns to select of it.
type Rows = (NodeId, Vec<Column>);

/// Builds a query over tables that each have an id, a group and a value.
struct Query {
    tree: OpTree,
    texts: BTreeMap<String, Select>,
    /// The same rows, if no plain query of the tree can give them.
    unrolled: Option<Rows>,
}

fn storable(ty: Rc<Type>) -> Rc<Type> {
    Rc::new(Type { storable: true, ..Type::clone(&ty) })
}

impl Query {
    fn new() -> Self {
        let [boolean, bigint, bytes] =
            [ty(Family::Ordinal, 1), ty(Family::Integer, 8), ty(Family::Other, -1)].map(storable);
        Self { tree: OpTree::new(Builtins { boolean, bigint, bytes }), texts: BTreeMap::new(), unrolled: None }
    }

    /// Only the first table has indexes.
    fn scan(&mut self, oid: u32) -> (NodeId, [Column; 3]) {
        let (columns, names) =
            ([(); 3].map(|()| self.tree.column(&storable(ty(Family::Integer, 4)))), ["0", "1", "2"].map(String::from));
        let indexed = if oid == 0 { names.to_vec() } else { Vec::new() };
        let table = Rc::new(Table { oid, keys: vec![names[..1].to_vec()], indexed, ..Table::default() });
        (self.tree.add(Op::Scan(Scan { table, fields: columns.iter().cloned().zip(names).collect() }), []), columns)
    }

    /// `a = b`, or `a < b`.
    fn compare(&self, a: &Column, ordering: Ordering, b: &Column) -> Expr {
        let relation =
            if ordering.is_eq() { Comparing::Equal } else { Comparing::Ordering { negator: String::new(), lesser: 0 } };
        let comparison =
            Comparison { operands: [a.into(), b.into()], operator: String::new(), relation, local_time: None };
        let kernel = Kernel::Compare(ordering, false, [a, b].map(|column| Kernel::Column(column.clone())).into());
        Expr {
            kernel: Some(kernel),
            comparison: Some(comparison.into()),
            ..Expr::new("", &self.tree.types.boolean, [a, b])
        }
    }

    fn call(&mut self, function: Function, argument: Option<&Column>) -> AggregateCall {
        let call = call(function, argument);
        AggregateCall { column: self.tree.column(&storable(call.column.ty.clone())), ..call }
    }

    fn group(&mut self, rows: NodeId, keys: &[Column], calls: Vec<AggregateCall>) -> Rows {
        let columns = keys.iter().chain(calls.iter().map(|call| &call.column)).cloned().collect();
        (self.tree.aggregate(rows, keys.to_vec(), calls), columns)
    }

    /// What the node means, with no state anywhere.
    fn recomputed(&self, id: NodeId) -> Input {
        let node = &self.tree[id];
        let rows = definition(node, &Vec::from_iter(node.inputs.iter().map(|input| self.recomputed(*input))));
        Input { id, columns: node.columns.clone(), rows: rows.into(), is_single_row: false }
    }
}

fn ascending(column: &Column) -> SortKey {
    SortKey { column: column.clone(), descending: false, nulls_first: false }
}

/// A table, an id, and the rest of the row that takes that id, if any does.
type Write = (usize, i64, Option<(Value<'static>, Value<'static>)>);

fn writes(count: std::ops::Range<usize>) -> impl Strategy<Value = Vec<Write>> {
    let word = |most: i64| or_null((0..most).prop_map(Value::Word));
    vec((0..TABLES, 0..IDS, prop::option::weighted(0.7, (word(3), word(40)))), count)
}

/// `strategies` are among those of its plan, with every switch on.
fn assert_maintained(strategies: &[&str], build: impl Fn(&mut Query) -> Rows) {
    let cases = (writes(0..50), vec(writes(0..14), 1..5), any::<[bool; 5]>());
    let check = |(initial, steps, flags): (Vec<Write>, Vec<Vec<Write>>, [bool; 5])| {
        let [vectorized_aggregates, incremental_windows, cost_based_planning, takes_rows, is_cramped] = flags;
        let mut query = Query::new();
        let (root, columns) = build(&mut query);
        let (plain, wanted) = query.unrolled.clone().unwrap_or((root, columns.clone()));
        let afresh = Select::of(&query.recomputed(plain)).select(&wanted);
        let switches = Switches { vectorized_aggregates, incremental_windows, cost_based_planning };
        let spread = Spread { rows: 1, distinct: 1, commonest: 1, is_guess: false };
        let target = Target { prefix: "state".into(), holds_all_rows: true };
        let plan = Plan::new(query.tree, (root, columns), target, switches, (&|_, _| spread, &|_, _| 1.0)).unwrap();
        if flags[..3] == [true; 3] {
            let chosen = Vec::from_iter(plan.outline().into_iter().map(|(.., strategy)| strategy));
            assert!(strategies.iter().all(|wanted| chosen.contains(&wanted.to_string())), "{chosen:?}");
        }
        let row = |(_, id, rest): &Write| rest.clone().map(|(group, value)| vec![(*id).into(), group, value]);
        let rows = |table| {
            BTreeMap::from_iter(initial.iter().filter(|write| write.0 == table).map(|write| (write.1, row(write))))
        };
        let tables = (0..TABLES).map(|table| rows(table).into_values().flatten().collect::<Vec<Row>>());
        let evaluate = MockEvaluate { budget: is_cramped.then_some(300), ..MockEvaluate::default() };
        let mut host = MemoryHost::new(&plan, tables.collect(), evaluate);
        (host.takes_rows, host.texts) = (takes_rows, query.texts);
        host.fill();
        for writes in steps {
            writes.iter().for_each(|write| host.replace(write.0, write.1, row(write)));
            prop_assert_eq!(host.refresh(), host.sorted_rows(&afresh));
        }
        Ok(())
    };
    TestRunner::new(seeded(48)).run(&cases, check).unwrap();
}

#[test]
fn accumulators_over_the_log() {
    assert_maintained(&["vectorized"], |query| {
        let (rows, [id, group, value]) = query.scan(0);
        let rows = query.tree.filter(rows, vec![query.compare(&group, Ordering::Less, &id)]);
        let calls = [Function::Sum, Function::Min, Function::Max].map(|function| query.call(function, Some(&value)));
        query.group(rows, &[group], calls.into())
    });
}

#[test]
fn groups_that_the_result_holds() {
    assert_maintained(&["vectorized"], |query| {
        let (rows, [_, group, value]) = query.scan(0);
        let calls = vec![query.call(Function::Count, None), query.call(Function::Sum, Some(&value))];
        query.group(rows, &[group], calls)
    });
}

#[test]
fn accumulators_over_a_join_of_three() {
    assert_maintained(&["delta_terms", "vectorized_accumulators"], |query| {
        let [(a, [_, a_group, _]), (b, [b_id, b_group, _]), (c, [c_id, _, value])] =
            [0, 1, 2].map(|oid| query.scan(oid));
        let on = vec![query.compare(&a_group, Ordering::Equal, &b_group), query.compare(&b_id, Ordering::Equal, &c_id)];
        let (rows, call) = (query.tree.join(vec![a, b, c], on), query.call(Function::Min, Some(&value)));
        query.group(rows, &[], vec![call])
    });
}

#[test]
fn groups_that_are_read_again() {
    assert_maintained(&["reread_changed_groups"], |query| {
        let (rows, [_, group, value]) = query.scan(0);
        let call = AggregateCall {
            rule: Rule::Reread { name: String::new(), filter: None },
            ..query.call(Function::Sum, Some(&value))
        };
        query.group(rows, &[group], vec![call])
    });
}

#[test]
fn a_running_sum_and_a_rank() {
    assert_maintained(&["ordered_state"], |query| {
        let (rows, [id, group, value]) = query.scan(0);
        let sum = window::WindowFunction::Fold { method: Method::Sum, argument: Some(id.clone()), sliding: None };
        let calls = [sum, window::WindowFunction::Rank(None)].map(|function| window::WindowCall {
            column: query.tree.column(&query.tree.types.bigint.clone()),
            name: None,
            sql: String::new(),
            reads: [id.clone()].into(),
            frame: Frame { end: Bound::Peers, ..Frame::default() },
            function,
        });
        let columns = vec![id, calls[0].column.clone(), calls[1].column.clone()];
        let order = vec![SortKey { descending: true, ..ascending(&value) }];
        (query.tree.window(rows, vec![group], order, calls.into()), columns)
    });
}

#[test]
fn the_first_few() {
    assert_maintained(&["top_n"], |query| {
        let (rows, [id, group, value]) = query.scan(0);
        let limit =
            Limit { order: vec![ascending(&group), ascending(&id)], offset: 0, count: Some(3), with_ties: false };
        (query.tree.limit(rows, limit), vec![id, value])
    });
}

#[test]
fn a_correlated_subquery() {
    for pad in [false, true] {
        assert_maintained(&["reevaluate_affected_rows"], |query| {
            let [(outer, [_, outer_group, _]), (inner, [id, group, value])] = [0, 1].map(|oid| query.scan(oid));
            let inner = query.tree.filter(inner, vec![query.compare(&group, Ordering::Equal, &outer_group)]);
            let inner = query
                .tree
                .limit(inner, Limit { order: vec![ascending(&id)], offset: 1, count: Some(2), with_ties: false });
            (query.tree.lateral(outer, inner, pad, Vec::new()), vec![outer_group, value])
        });
    }
}

#[test]
fn a_full_join_that_is_stored() {
    assert_maintained(&["inner_plus_anti", "delta_terms"], |query| {
        let [(a, [a_id, group, _]), (b, [b_id, ..]), (c, [c_id, _, value])] = [0, 1, 2].map(|oid| query.scan(oid));
        let full = query.tree.add(Op::Outer(Padding::Full, vec![query.compare(&a_id, Ordering::Equal, &b_id)]), [a, b]);
        (query.tree.join(vec![full, c], vec![query.compare(&b_id, Ordering::Equal, &c_id)]), vec![group, b_id, value])
    });
}

#[test]
fn matches_are_counted() {
    for (right_table, has_inequality) in [(0, false), (0, true), (1, false), (1, true)] {
        assert_maintained(&["match_counts"], |query| {
            let [(left, [_, group, value]), (right, [_, other_group, other_value])] =
                [2, right_table].map(|oid| query.scan(oid));
            let mut on = vec![query.compare(&group, Ordering::Equal, &other_group)];
            on.extend(has_inequality.then(|| query.compare(&other_value, Ordering::Less, &value)));
            let mark = query.tree.column(&query.tree.types.boolean.clone());
            (query.tree.semi(Match::Mark(mark.clone()), left, right, on), vec![group, mark])
        });
    }
}

#[test]
fn a_bound_that_moves() {
    assert_maintained(&["moving_bound"], |query| {
        let [(left, [id, _, value]), (right, [_, _, other])] = [0, 1].map(|oid| query.scan(oid));
        let call = query.call(Function::Max, Some(&other));
        let (bound, most) = query.group(right, &[], vec![call]);
        (query.tree.semi(Match::Anti, left, bound, vec![query.compare(&value, Ordering::Less, &most[0])]), vec![id])
    });
}

/// From the ids of the first table, along edges from an id of the second to its group. With UNION ALL, an
/// edge has to lead downward. So no way that matters has more than four edges.
#[test]
fn a_recursion_with_and_without_cycles() {
    for (is_distinct, strategy) in [(true, "derivations_by_level"), (false, "rows_by_level")] {
        assert_maintained(&[strategy], |query| {
            let step = |query: &mut Query, (rows, from): Rows| {
                let (edges, [id, group, _]) = query.scan(1);
                let mut on = vec![query.compare(&from[0], Ordering::Equal, &id)];
                on.extend((!is_distinct).then(|| query.compare(&group, Ordering::Less, &id)));
                (query.tree.join(vec![rows, edges], on), vec![group])
            };
            let (start, [id, ..]) = query.scan(0);
            let mut levels = vec![(start, vec![id.clone()])];
            // An edge leads to one of three nodes, so no path needs more steps.
            for level in 0..3 {
                levels.push(step(query, levels[level].clone()));
            }
            let (all, nodes) = query.tree.union(levels);
            query.unrolled = Some((if is_distinct { query.tree.distinct(all, nodes.clone()) } else { all }, nodes));

            let bigint = query.tree.types.bigint.clone();
            let columns = vec![query.tree.column(&bigint), query.tree.column(&id.ty)];
            let working = query.tree.add(Op::Working { columns: columns.clone(), is_distinct }, []);
            let (next, to) = step(query, (working, columns[1..].to_vec()));
            let one = || Kernel::Constant(Some(1), None);
            let more = Kernel::Arithmetic(
                Arithmetic::Add,
                Number::Integer { bits: 64 },
                [Kernel::Column(columns[0].clone()), one()].into(),
            );
            let terms = [(start, one(), &columns[..0], id), (next, more, &columns[..1], to[0].clone())].map(
                |(mut rows, kernel, reads, node)| {
                    let level = query
                        .tree
                        .compute(&mut rows, Expr { kernel: Some(kernel), ..Expr::new("level", &bigint, reads) });
                    (rows, vec![level, node])
                },
            );
            let (terms, derived) = query.tree.union(terms.into());
            (query.tree.add(Op::Recursive(derived), [working, terms]), columns[1..].to_vec())
        });
    }
}

#[test]
fn a_query_with_no_rule_in_a_union() {
    assert_maintained(&["recompute", "linear"], |query| {
        let [(a, [_, group, _]), (b, [.., value])] = [0, 1].map(|oid| query.scan(oid));
        query.texts.insert("groups".into(), Select::of(&query.recomputed(a)).select([&group]));
        let (yields, why) = (vec![query.tree.column(&group.ty)], Afresh::NoRule(String::new()));
        let opaque = query.tree.add(Op::Opaque { sql: "groups".into(), yields: yields.clone(), why }, [a]);
        query.tree.union(vec![(opaque, yields), (b, vec![value])])
    });
}
