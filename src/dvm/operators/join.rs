//! Inner and outer joins.
//!
//! Inner: `d(A1 ⋈ … ⋈ An)` has one term for each changed input `i`. In it, `Ai` is its delta, the
//! changed inputs before it are old, and all others are new. An old input is distributed:
//! `T ⋈ old(A) = T ⋈ new(A) - T ⋈ d(A)`, with `T` computed once, so that indexes on `A` serve and
//! the SQL grows with the square of `n`. Weights multiply; a NULL condition is no match.
//!
//! Outer: the inner join, plus the padded anti join of each preserved side.

use crate::dvm::cost::JoinGraph;
use crate::dvm::delta::{Delta, Lookup, PREVIOUS, Rules, Step, Term};
use crate::dvm::expr::{Column, Columns, Expr};
use crate::dvm::sql::{all, joined, leading};
use crate::dvm::tree::{NodeId, Op, Padding};

/// Past this many inputs, the server is not asked to try every order.
const MAX_FREELY_ORDERED: usize = 4;

/// What has been joined so far in one term.
struct Partial<'a> {
    items: Vec<String>,
    columns: Columns,
    /// The columns of `PREVIOUS`.
    previous: Vec<Option<Column>>,
    waiting: Vec<&'a Expr>,
    steps: Vec<Step>,
}

impl Rules<'_> {
    pub fn join_terms(&mut self, id: NodeId, on: &[Expr]) -> Vec<Term> {
        let inputs = &self.plan.tree[id].inputs;
        let mut changed: Vec<_> =
            (0..inputs.len()).filter_map(|n| Some((n, self.filtered_input(id, n, on)?))).collect();
        if changed.is_empty() {
            return Vec::new();
        }
        // Later terms have more old inputs, and so more steps: give them the smaller deltas.
        changed.sort_by_key(|(_, delta)| std::cmp::Reverse(if self.cost_based { delta.rows } else { 0 }));
        let graph = JoinGraph::new(self.plan, id, on, self.engine);
        let terms = changed.iter().enumerate().map(|(n, (start, delta))| {
            let order = match (self.cost_based, n) {
                (true, _) => graph.best_order(*start),
                (false, 0) => (0..inputs.len()).collect(),
                (false, _) => graph.connected_order(*start),
            };
            self.term(id, on, &order, (*start, delta), &changed[..n])
        });
        terms.collect()
    }

    /// Filters before joining, so that a change which fails the filter makes no term.
    ///
    /// Precondition: the predicate reads only this input, and no row of it is padded. Within an
    /// outer join this holds for the inner part, which is all that the result is used for.
    fn filtered_input(&mut self, id: NodeId, position: usize, on: &[Expr]) -> Option<Delta> {
        let delta = self.input(id, position)?;
        let input = self.plan.tree[id].inputs[position];
        let own: Vec<_> = on.iter().filter(|p| p.columns.is_subset(&self.plan.tree[input].columns)).collect();
        if own.is_empty() || !self.cost_based {
            return Some(delta);
        }
        let columns = self.columns(input);
        self.engine
            .run(&[format!("SELECT {}w FROM {} WHERE {}", leading(&columns), delta.item("d"), all(own))], &columns)
    }

    fn term(
        &self,
        id: NodeId,
        on: &[Expr],
        order: &[usize],
        (start, delta): (usize, &Delta),
        old: &[(usize, Delta)],
    ) -> Term {
        let (plan, inputs) = (self.plan, &self.plan.tree[id].inputs);
        let mut partial = Partial {
            items: Vec::new(),
            columns: Columns::new(),
            previous: delta.columns.clone(),
            waiting: on.iter().collect(),
            steps: Vec::new(),
        };
        let ordered = inputs.len() > MAX_FREELY_ORDERED;
        let wanted = &plan.tree[id].columns;
        for &position in order {
            let input = inputs[position];
            let change = old.iter().find(|(old, _)| *old == position).map(|(_, delta)| delta);
            if change.is_some() && partial.items.len() > 1 {
                partial.cut(wanted, None, ordered);
            }
            partial.columns.extend(plan.tree[input].columns.iter().cloned());
            partial.items.push(match position == start {
                true => Delta { name: PREVIOUS.into(), ..delta.clone() }.item("p"),
                false => plan.item(input),
            });
            if change.is_some() {
                partial.cut(wanted, change, ordered);
            }
        }
        if partial.items.len() > 1 {
            partial.cut(wanted, None, ordered);
        }
        let lookup = order
            .get(1)
            .filter(|_| order[0] == start)
            .and_then(|next| self.lookup(delta, inputs[start], inputs[*next], on));
        Term { start: delta.name.clone(), lookup, steps: partial.steps }
    }

    fn lookup(&self, delta: &Delta, from: NodeId, into: NodeId, on: &[Expr]) -> Option<Lookup> {
        let tree = &self.plan.tree;
        on.iter().filter_map(|p| p.equates(&tree[from].columns, &tree[into].columns)).find_map(|(comparison, side)| {
            let (key, target) = (comparison.operands[1 - side].as_column()?, comparison.operands[side].as_column()?);
            let (holder, columns) = self.plan.trace(into, std::slice::from_ref(target)).pop()?;
            let Op::Scan(scan) = &tree[holder].op else { return None };
            let (_, attribute) = scan.fields.iter().find(|(own, _)| *own == columns[0] && own.ty.oid == key.ty.oid)?;
            let lookup = Lookup { position: delta.position(key), table: scan.table.oid, attribute: attribute.clone() };
            scan.table.indexed.contains(attribute).then_some(lookup)
        })
    }

    pub fn outer_join(&mut self, id: NodeId, padding: Padding, on: &[Expr]) -> Option<Delta> {
        let (plan, columns) = (self.plan, self.columns(id));
        let terms = self.join_terms(id, on);
        let mut queries = Vec::new();
        for side in 0..if padding == Padding::Full { 2 } else { 1 } {
            let (kept, other) = (plan.tree[id].inputs[side], plan.tree[id].inputs[1 - side]);
            let pad = |column: &Column| {
                if plan.tree[kept].columns.contains(column) { column.to_string() } else { column.ty.null() }
            };
            let targets = leading(columns.iter().map(pad));
            if let Some(delta) = self.input(id, side) {
                queries.push(format!(
                    "SELECT {targets}w FROM {} WHERE NOT {}",
                    delta.item("d"),
                    plan.has_match(other, on)
                ));
            }
            if let Some(crossed) = self.crossings(kept, other, on) {
                queries.push(format!("SELECT {targets}-w FROM {}", crossed.item("d")));
            }
        }
        self.engine.run_terms(&terms, &queries, &columns)
    }
}

impl Partial<'_> {
    /// Ends a step. With `change`, the last item is wanted in its old state.
    fn cut(&mut self, wanted: &Columns, change: Option<&Delta>, ordered: bool) {
        let ready: Vec<_> =
            self.waiting.extract_if(.., |predicate| predicate.columns.is_subset(&self.columns)).collect();
        self.columns
            .retain(|column| wanted.contains(column) || self.waiting.iter().any(|p| p.columns.contains(column)));
        let query = |weight: &str, items: &[String]| {
            format!(
                "SELECT {}{weight} FROM {} WHERE {}",
                leading(&self.columns),
                joined(items, " CROSS JOIN "),
                all(&ready)
            )
        };
        let mut queries = vec![query("p.w", &self.items)];
        queries.extend(change.map(|change| query("-p.w * d.w", &[self.items[0].clone(), change.item("d")])));
        let types =
            self.columns.iter().map(|column| (column.ty.oid, column.ty.modifier, column.ty.collation)).collect();
        let previous = std::mem::replace(&mut self.previous, self.columns.iter().cloned().map(Some).collect());
        let is_key = |position: &usize| {
            previous[*position].as_ref().is_some_and(|own| ready.iter().any(|p| p.columns.contains(own)))
        };
        let carried = previous.iter().map(|column| self.previous.iter().position(|own| own == column)).collect();
        self.steps.push(Step { queries, types, keys: (0..previous.len()).filter(is_key).collect(), carried, ordered });
        self.items = vec![format!("{PREVIOUS} p({}w)", leading(&self.columns))];
    }
}
