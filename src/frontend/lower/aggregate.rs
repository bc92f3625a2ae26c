//! Lowers GROUP BY and aggregates. A few grouping sets become a union of plain groupings, and many become one.

use super::{Lowered, Lowering, MAX_OPERATORS, no_rule};
use crate::dvm::expr::Expr;
use crate::dvm::logical::aggregate::AggregateCall;
use crate::dvm::logical::tree::{NodeId, Op};
use crate::dvm::types::Column;
use crate::names::{leading, list};
use crate::pg::node::{
    Aggref, Const, GroupingFunc, Handle, Kind, Node, Query, SubscriptingRef, TargetEntry, Var, lifted,
};
use std::collections::HashMap;

/// An array of which more elements than this are read is taken to be read whole.
const MAX_LEADING: i64 = 1000;

/// More grouping sets than this share one grouping.
const MAX_SEPARATE_SETS: usize = 16;

/// Whether a set has the key at a position.
type HasKey<'a> = &'a dyn Fn(&[i32], usize) -> bool;

fn grouping_value(grouping: GroupingFunc, set: &[i32]) -> i32 {
    grouping.references().iter().fold(0, |bits, reference| bits << 1 | i32::from(!set.contains(reference)))
}

/// What the targets and HAVING of a grouped query read.
#[derive(Default)]
struct Uses<'a> {
    /// Each with the position of its key.
    keys: Vec<(Node<'a>, usize)>,
    /// The distinct aggregates, as if written in the query itself.
    calls: Vec<Aggref<'a>>,
    /// For each of those, how many of its first elements are read, if no more of it is.
    leading: Vec<Option<i64>>,
    groupings: Vec<GroupingFunc<'a>>,
}

impl<'a> Uses<'a> {
    fn add_call(&mut self, call: Aggref<'a>, leading: Option<i64>) {
        let position = add_once(&mut self.calls, call);
        match self.leading.get_mut(position) {
            Some(known) => *known = known.zip(leading).map(|(known, more)| known.max(more)),
            None => self.leading.push(leading),
        }
    }
}

/// The last element that a constant subscript or slice reads.
fn last_read(subscript: SubscriptingRef) -> Option<i64> {
    let [Some(last)] = subscript.upper_bounds()[..] else { return None };
    last.cast::<Const>()?.value().word().filter(|last| (1..=MAX_LEADING).contains(last))
}

/// Returns its position.
fn add_once<'a, H: Handle<'a>>(known: &mut Vec<H>, new: H) -> usize {
    known.iter().position(|old| Node::is_like((*old).into(), new.into())).unwrap_or_else(|| {
        known.push(new);
        known.len() - 1
    })
}

/// Columns that are read but not grouped by, since a primary key is, are added to `keys`.
fn uses<'a>(query: Query<'a>, keys: &mut Vec<Node<'a>>) -> Uses<'a> {
    let (mut uses, mut subscripted) = (Uses::default(), HashMap::new());
    for root in query.targets().into_iter().map(TargetEntry::value).chain(query.having()) {
        root.walk(|node, depth| {
            let key = (depth == 0).then(|| keys.iter().position(|key| key.is_like(node))).flatten();
            match (node.kind(), key) {
                (_, Some(key)) => uses.keys.push((node, key)),
                (Kind::Var(var), _) if var.levels_up() == depth => _ = add_once(keys, lifted(node, depth)),
                (Kind::SubscriptingRef(subscript), _) => {
                    subscripted.insert(subscript.container(), last_read(subscript));
                    return true;
                }
                (Kind::Aggref(call), _) if call.levels_up() == depth => {
                    uses.add_call(lifted(call, depth), subscripted.remove(&node).flatten())
                }
                (Kind::GroupingFunc(call), _) if call.levels_up() == depth => uses.groupings.push(lifted(call, depth)),
                _ => return true,
            }
            false
        });
    }
    uses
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
        let calls = uses.calls.iter().zip(&uses.leading).map(|(call, leading)| self.call(*call, *leading, &mut input));
        let calls = calls.collect::<Lowered<Vec<_>>>()?;
        let sets = if query.has_grouping_sets() { query.grouping_sets() } else { vec![references.clone()] };
        let mut branches = Vec::new();
        let has_key =
            |set: &[i32], position: usize| references.get(position).is_none_or(|reference| set.contains(reference));
        // A set with no keys has a row even if there is no input, and so stays by itself.
        let is_shareable = |set: &&Vec<i32>| {
            sets.len() > MAX_SEPARATE_SETS && !set.is_empty() && keys.iter().all(|key| key.ty.packs.is_none())
        };
        let (shared, separate): (Vec<_>, Vec<_>) = sets.iter().partition(is_shareable);
        if !shared.is_empty() {
            branches.push(self.shared_sets(input, (&keys, &has_key), &calls, &uses.groupings, &shared));
        }
        for set in separate {
            let is_grouped = |position: usize| has_key(set, position);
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

    /// Like `grouping_set` for many sets at once, with one grouping. Each row is joined with a row for each set,
    /// which has its number, its values of GROUPING, and whether it has each key.
    fn shared_sets(
        &mut self,
        input: NodeId,
        (keys, has_key): (&[Column], HasKey),
        calls: &[AggregateCall],
        groupings: &[GroupingFunc],
        sets: &[&Vec<i32>],
    ) -> (NodeId, Vec<Column>) {
        let (types, mut of_groupings) = (self.tree.types.clone(), Vec::new());
        for grouping in groupings {
            let ty = self.type_of(grouping.node());
            of_groupings.push(self.tree.column(&ty));
        }
        let (number, flags) =
            (self.tree.column(&types.bigint), Vec::from_iter(keys.iter().map(|_| self.tree.column(&types.boolean))));
        let row = |(number, set): (usize, &&Vec<i32>)| {
            let (values, flags) = (
                groupings.iter().map(|grouping| grouping_value(*grouping, set)),
                (0..keys.len()).map(|key| has_key(set, key)),
            );
            format!("({number}::int8, {}{})", leading(values), list(flags))
        };
        let (sql, yields) = (
            format!("VALUES {}", list(sets.iter().enumerate().map(row))),
            [std::slice::from_ref(&number), &of_groupings[..], &flags].concat(),
        );
        let sets = self.tree.add(Op::Generate { sql, yields, reads: Default::default() }, []);
        let mut rows = self.tree.join(vec![input, sets], Vec::new());
        let shown = |(key, flag): (&Column, &Column)| {
            let value =
                Expr::new(format_args!("CASE WHEN {flag} THEN {key} ELSE {} END", key.ty.null()), &key.ty, [flag, key]);
            self.tree.compute(&mut rows, value.infallible())
        };
        let keys = Vec::from_iter(keys.iter().zip(&flags).map(shown));
        let calls = self.copies_of(calls);
        let columns = keys.iter().chain(calls.iter().map(|call| &call.column)).chain(&of_groupings).cloned().collect();
        (self.tree.aggregate(rows, [vec![number], of_groupings, keys].concat(), calls), columns)
    }

    fn copies_of(&mut self, calls: &[AggregateCall]) -> Vec<AggregateCall> {
        calls.iter().map(|call| AggregateCall { column: self.tree.column(&call.column.ty), ..call.clone() }).collect()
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
        let calls = self.copies_of(calls);
        let values: Vec<_> = calls.iter().map(|call| call.column.clone()).collect();
        let in_set = keys.iter().enumerate().filter(|(position, _)| is_grouped(*position)).map(|(_, key)| key.clone());
        let (mut rows, mut columns) = (self.tree.aggregate(input, in_set.collect(), calls), Vec::new());
        for (position, key) in keys.iter().enumerate() {
            let absent = Expr::new(key.ty.null(), &key.ty, []);
            columns.push(if is_grouped(position) { key.clone() } else { self.tree.compute(&mut rows, absent) });
        }
        columns.extend(values);
        for grouping in groupings {
            let value = Expr::new(grouping_value(*grouping, set), &self.type_of(grouping.node()), []);
            columns.push(self.tree.compute(&mut rows, value));
        }
        (rows, columns)
    }
}
