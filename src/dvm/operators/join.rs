//! Inner and outer joins.
//!
//! Inner: `d(A1 ⋈ … ⋈ An)` has one term for each changed input `i`. In it, `Ai` is its delta, the
//! changed inputs before it are old, and all others are new. An old input is distributed:
//! `T ⋈ old(A) = T ⋈ new(A) - T ⋈ d(A)`, with `T` computed once, so that indexes on `A` serve and
//! the SQL grows with the square of `n`. Weights multiply; a NULL condition is no match.
//!
//! Outer: the inner join, plus the padded anti join of each preserved side.

use super::matching::Matching;
use super::{Context, Description, Operator, Work};
use crate::dvm::access;
use crate::dvm::cost::JoinGraph;
use crate::dvm::delta::Delta;
use crate::dvm::expr::{Access, Comparing, Expr};
use crate::dvm::inputs::{KeyJoin, Lookup, Origin, Step, Term};
use crate::dvm::logical::tree::{NodeId, Op, Padding, Scan};
use crate::dvm::sql::{self, Binary, Input, Name, Scalar, Select, Source, Unary, WEIGHT};
use crate::dvm::types::{Column, Columns};

/// Past this many inputs, the server is not asked to try every order.
const MAX_FREELY_ORDERED: usize = 4;

/// The weight of the delta that is taken from an input, to give its old rows.
const CHANGE_WEIGHT: Name = Name::Helper("dw");

/// An equality through which one column's values are looked up in an index of a source.
struct IndexedEquality {
    key: Column,
    target: Column,
    table: u32,
    attribute: String,
}

/// The inner join of any number of inputs.
pub struct InnerJoin {
    inputs: Vec<Input>,
    /// For each input that is just a table.
    scans: Vec<Option<Scan>>,
    /// For each input, whether it is the few rows of a table that pass some filter.
    are_rare: Vec<bool>,
    on: Vec<Expr>,
    columns: Columns,
    indexed: Vec<IndexedEquality>,
    is_cost_based: bool,
}

impl InnerJoin {
    pub fn new(context: &Context, id: NodeId, on: &[Expr]) -> Self {
        let inputs = context.inputs(id);
        let indexed_equality = |[key, target]: [&Expr; 2]| {
            let (key, target) = (key.as_column()?.clone(), target.as_column()?.clone());
            let input = inputs.iter().find(|input| input.columns.contains(&target))?;
            let (holder, columns) = context.trace(input.id, vec![(target.clone(), Access::Equal)]).pop()?;
            let (column, Access::Equal) = &columns[0] else { return None };
            let Op::Scan(scan) = &context.tree[holder].op else { return None };
            let (_, name) = scan.fields.iter().find(|(field, _)| field == column && field.ty.oid == key.ty.oid)?;
            let equality = IndexedEquality { key, target, table: scan.table.oid, attribute: name.clone() };
            scan.table.indexed.contains(name).then_some(equality)
        };
        let scan = |input: &Input| match &context.tree[input.id].op {
            Op::Scan(scan) if !context.layouts.contains_key(&input.id) => Some(scan.clone()),
            _ => None,
        };
        let comparisons = on.iter().filter_map(|predicate| predicate.comparison.as_deref());
        let equalities = comparisons.filter(|comparison| comparison.relation == Comparing::Equal);
        let pairs = equalities.map(|equality| &equality.operands).flat_map(|[a, b]| [[a, b], [b, a]]);
        Self {
            indexed: pairs.filter_map(indexed_equality).collect(),
            scans: inputs.iter().map(scan).collect(),
            are_rare: inputs.iter().map(|input| matches!(context.tree[input.id].op, Op::Stored)).collect(),
            inputs,
            on: on.to_vec(),
            columns: context.tree[id].columns.clone(),
            is_cost_based: context.switches.cost_based_planning,
        }
    }

    fn terms(&self, changes: &[Option<Delta>], work: &mut Work) -> Vec<Term> {
        let filtered = |(position, delta): (usize, &Option<Delta>)| {
            Some((position, self.filtered(position, delta.as_ref()?, work)?))
        };
        let mut changed: Vec<_> = changes.iter().enumerate().filter_map(filtered).collect();
        if changed.is_empty() {
            return Vec::new();
        }
        // Later terms have more old inputs, and so more steps: give them the smaller deltas.
        changed.sort_by_key(|(_, delta)| std::cmp::Reverse(if self.is_cost_based { delta.rows.count } else { 0 }));
        let graph = JoinGraph::for_ordering(&self.inputs, &self.on, &|query| work.inputs.estimate(&query));
        let terms = changed.iter().enumerate().map(|(n, (start, delta))| {
            let order = match (self.is_cost_based, n) {
                (true, _) => graph.best_order(*start),
                (false, 0) => (0..self.inputs.len()).collect(),
                (false, _) => graph.connected_order(*start),
            };
            self.term(&order, (*start, delta), &changed[..n])
        });
        terms.collect()
    }

    /// Filters before joining, so that a change which fails the filter makes no term.
    ///
    /// Precondition: the predicate reads only this input, and no row of it is padded. Within an
    /// outer join this holds for the inner part, which is all that the result is used for.
    fn filtered(&self, position: usize, delta: &Delta, work: &mut Work) -> Option<Delta> {
        let columns = &self.inputs[position].columns;
        let local: Vec<_> = self.on.iter().filter(|predicate| predicate.columns.is_subset(columns)).collect();
        if local.is_empty() || !self.is_cost_based {
            return Some(delta.clone());
        }
        work.sum(
            [Select::of(delta).filter(local).select(columns).weighted(WEIGHT)],
            &Vec::from_iter(columns.iter().cloned()),
        )
    }

    fn term(&self, order: &[usize], (start, delta): (usize, &Delta), old: &[(usize, Delta)]) -> Term {
        // The delta has been `filtered`, and some step must still be made.
        let is_applied = |predicate: &Expr| {
            self.is_cost_based && order.len() > 1 && predicate.columns.is_subset(&self.inputs[start].columns)
        };
        let mut partial = PartialTerm {
            join: self,
            sources: Vec::new(),
            looked_up: Vec::new(),
            columns: Columns::new(),
            previous: delta.columns.clone(),
            waiting: self.on.iter().filter(|predicate| !is_applied(predicate)).collect(),
            steps: Vec::new(),
        };
        let mut follows_rare_rows = false;
        for &position in order {
            let input = &self.inputs[position];
            let change = old.iter().find(|(old, _)| *old == position).map(|(_, delta)| delta);
            // The server knows nothing of a delta's values, so what it is given at once it may put in a poor order.
            let joined = Vec::from_iter(partial.columns.iter().cloned());
            let has_keys = self.is_cost_based
                && self.scans[position].as_ref().is_some_and(|scan| partial.keys_into(scan, &joined).is_some());
            if (change.is_some() || has_keys || follows_rare_rows) && partial.sources.len() > 1 {
                partial.end_step(None, None);
            }
            follows_rare_rows = self.is_cost_based && self.are_rare[position];
            let is_next_to_previous = matches!(partial.sources[..], [Source::Previous(_)])
                && !partial.waiting.iter().any(|predicate| predicate.columns.is_subset(&partial.columns));
            partial.columns.extend(input.columns.iter().cloned());
            partial.looked_up.extend((position != start).then_some(&input.columns));
            partial.sources.push(if position == start {
                Source::Previous(delta.columns.clone())
            } else {
                input.into()
            });
            let scan = self.scans[position].as_ref().filter(|_| is_next_to_previous);
            let by_keys = scan.and_then(|scan| Some((scan, partial.keys_into(scan, &partial.previous)?)));
            if change.is_some() || by_keys.is_some() {
                partial.end_step(change, by_keys);
            }
        }
        if partial.sources.len() > 1 {
            partial.end_step(None, None);
        }
        let lookup = order.get(1).filter(|_| order[0] == start).and_then(|next| {
            let [from, into] = [start, *next].map(|position| &self.inputs[position].columns);
            let found =
                self.indexed.iter().find(|equality| from.contains(&equality.key) && into.contains(&equality.target))?;
            Some(Lookup {
                position: delta.position(&found.key),
                table: found.table,
                attribute: found.attribute.clone(),
            })
        });
        Term { start: delta.clone(), lookup, steps: partial.steps }
    }
}

impl Operator for InnerJoin {
    fn reads(&self) -> Vec<NodeId> {
        self.inputs.iter().map(|input| input.id).collect()
    }

    fn step(&self, changes: &[Option<Delta>], work: &mut Work) -> Option<Delta> {
        let terms = self.terms(changes, work);
        work.sum_with_terms(&terms, [], &Vec::from_iter(self.columns.iter().cloned()))
    }

    fn describe(&self) -> Description {
        Description::new("InnerJoin", "delta_terms")
    }
}

/// What has been joined so far in one term.
struct PartialTerm<'a> {
    join: &'a InnerJoin,
    sources: Vec<Source>,
    /// The columns of those that are inputs.
    looked_up: Vec<&'a Columns>,
    columns: Columns,
    /// The columns of `Source::Previous`.
    previous: Vec<Column>,
    waiting: Vec<&'a Expr>,
    steps: Vec<Step>,
}

impl PartialTerm<'_> {
    /// The keys of a `KeyJoin` of rows of these columns with the table, if nothing else is asked of its rows
    /// then, and an index may serve it.
    fn keys_into(&self, scan: &Scan, previous: &[Column]) -> Option<Vec<(usize, usize)>> {
        let key = |[from, into]: [&Expr; 2]| {
            let (a, b) = (from.as_column()?, into.as_column()?);
            // An operand can be its column under another type or collation.
            let is_alike = a.ty.is_equal_only_if_identical_to(&b.ty) && from.ty.is_equal_only_if_identical_to(&into.ty);
            let position = previous.iter().position(|column| column == a).filter(|_| is_alike)?;
            Some((position, scan.fields.iter().position(|(field, _)| field == b)?))
        };
        let equality = |predicate: &&Expr| {
            let [a, b] = &predicate.comparison.as_ref().filter(|test| test.relation == Comparing::Equal)?.operands;
            key([a, b]).or_else(|| key([b, a]))
        };
        let is_at_hand = |column| previous.contains(column) || scan.fields.iter().any(|(field, _)| field == column);
        let is_of_table = |predicate: &Expr| scan.fields.iter().any(|(field, _)| predicate.columns.contains(field));
        let ready =
            self.waiting.iter().filter(|predicate| predicate.columns.iter().all(is_at_hand) && is_of_table(predicate));
        let mut keys: Vec<_> = ready.map(equality).collect::<Option<_>>()?;
        let leads = |(_, field): &(usize, usize)| {
            scan.table.btrees.iter().any(|index| index.first() == Some(&scan.fields[*field].1))
        };
        let first = keys.iter().position(leads)?;
        keys.swap(0, first);
        Some(keys)
    }

    /// With `change`, the last source is wanted as it was before that.
    fn end_step(&mut self, change: Option<&Delta>, by_keys: Option<(&Scan, Vec<(usize, usize)>)>) {
        let ready: Vec<_> =
            self.waiting.extract_if(.., |predicate| predicate.columns.is_subset(&self.columns)).collect();
        let is_read_by =
            |predicates: &[&Expr], column| predicates.iter().any(|predicate| predicate.columns.contains(column));
        self.columns.retain(|column| {
            self.join.columns.contains(column)
                || self.waiting.iter().any(|predicate| predicate.columns.contains(column))
        });
        let query = |sources: &[Source]| Select::product(sources).filter(ready.iter().copied()).select(&self.columns);
        let (on, given) = (ready.iter().copied().cloned().collect(), self.previous.iter().cloned().collect());
        let cases = access::cases(on, &given, &std::mem::take(&mut self.looked_up));
        let joined = |case| Select::product(&self.sources).filter(sql::exclusively(case)).select(&self.columns);
        let mut queries = Vec::from_iter(cases.iter().map(|case| joined(case).weighted(WEIGHT)));
        queries.extend(change.map(|change| {
            let weight = WEIGHT.value().unary(Unary::Negative).binary(Binary::Times, CHANGE_WEIGHT);
            query(&[self.sources[0].clone(), Source::Delta(change.clone(), CHANGE_WEIGHT)]).weighted(weight)
        }));
        let previous = std::mem::replace(&mut self.previous, self.columns.iter().cloned().collect());
        let by_keys = by_keys.filter(|_| cases.len() == 1);
        let fields = by_keys.iter().flat_map(|(scan, _)| &scan.fields).map(|(field, _)| field);
        let origin = |column| match previous.iter().position(|held| held == column) {
            Some(position) => Origin::Previous(position),
            None => Origin::Field(fields.clone().position(|field| field == column).expect("the table has the column")),
        };
        self.steps.push(Step {
            queries,
            change: change
                .filter(|_| by_keys.is_some())
                .map(|change| (change.clone(), change.positions(fields.clone()))),
            key_join: by_keys.as_ref().map(|(scan, keys)| KeyJoin {
                table: scan.table.oid,
                only: scan.table.only,
                fields: scan.fields.iter().map(|(_, name)| name.clone()).collect(),
                keys: keys.clone(),
                columns: self.columns.iter().map(origin).collect(),
            }),
            types: self.columns.iter().map(|column| column.ty.column_type()).collect(),
            keys: (0..previous.len()).filter(|position| is_read_by(&ready, &previous[*position])).collect(),
            carried: previous.iter().map(|column| self.previous.iter().position(|kept| kept == column)).collect(),
            is_ordered: self.join.inputs.len() > MAX_FREELY_ORDERED,
        });
        self.sources = vec![Source::Previous(self.previous.clone())];
    }
}

/// A left or a full join.
pub struct OuterJoin {
    inner: InnerJoin,
    /// For each side whose rows are kept, how they match those of the other.
    kept: Vec<Matching>,
}

impl OuterJoin {
    pub fn new(context: &Context, id: NodeId, padding: Padding, on: &[Expr]) -> Self {
        let inner = InnerJoin::new(context, id, on);
        let sides = 0..if padding == Padding::Full { 2 } else { 1 };
        let kept = sides.map(|side| Matching::new(context, &inner.inputs[side], &inner.inputs[1 - side], on)).collect();
        Self { inner, kept }
    }
}

impl Operator for OuterJoin {
    fn reads(&self) -> Vec<NodeId> {
        self.inner.reads()
    }

    fn step(&self, changes: &[Option<Delta>], work: &mut Work) -> Option<Delta> {
        let (terms, mut queries) = (self.inner.terms(changes, work), Vec::new());
        let columns = Vec::from_iter(self.inner.columns.iter().cloned());
        for (side, matching) in self.kept.iter().enumerate() {
            let pad = |column: &Column| match self.inner.inputs[side].columns.contains(column) {
                true => Scalar::from(column),
                false => Scalar::Null(column.ty.clone()),
            };
            let padded =
                |rows: &Delta| Select::of(rows).compute_each(columns.iter().map(|column| (column, pad(column))));
            if let Some(delta) = &changes[side] {
                queries.push(padded(delta).filter([matching.has_match().unary(Unary::Not)]).weighted(WEIGHT));
            }
            if let Some(crossed) = matching.crossings(&changes[side], &changes[1 - side], work) {
                queries.push(padded(&crossed).weighted(WEIGHT.value().unary(Unary::Negative)));
            }
        }
        work.sum_with_terms(&terms, queries, &columns)
    }

    fn describe(&self) -> Description {
        Description::new(if self.kept.len() == 1 { "LeftJoin" } else { "FullJoin" }, "inner_plus_anti")
    }
}
