//! Correlated subqueries that are not joins: find the outer rows affected, evaluate the subquery
//! for them again, and take the difference from what is stored.
//!
//! The state holds each outer row with each of its results, or padded if it has none. Its last
//! column is true for an outer row's first result and NULL for padding, so the outer rows can be
//! read back. Rows are affected by hash; one affected needlessly gives no difference.

use crate::dvm::delta::{Delta, Rules};
use crate::dvm::expr::Expr;
use crate::dvm::plan::{MAX_HASHED_COLUMNS, Plan};
use crate::dvm::sql::{INTERNAL, all, hash_of, joined, leading, list};
use crate::dvm::tree::{NodeId, Op, Padding};

impl Plan {
    /// The uncorrelated parts of the subquery. Each comes with predicates that one of its rows must
    /// satisfy, together with an outer row, to matter to that outer row.
    pub fn subquery_inputs(&self, id: NodeId) -> Vec<(NodeId, Vec<Expr>)> {
        let outer = &self.tree[self.tree[id].inputs[0]].columns;
        let (mut found, mut waiting) = (Vec::new(), vec![(self.tree[id].inputs[1], Vec::<Expr>::new())]);
        while let Some((id, mut above)) = waiting.pop() {
            let node = &self.tree[id];
            if self.has_delta(id) {
                above.retain(|predicate| predicate.columns.is_subset(&(outer | &node.columns)));
                found.push((id, above));
                continue;
            }
            for (position, input) in node.inputs.iter().enumerate() {
                let predicates = match (&node.op, position) {
                    (Op::Filter(on) | Op::Join(on), _) => [&above[..], on].concat(),
                    (Op::Semi(_, on) | Op::Outer(Padding::Left, on), 1) => on.clone(),
                    (Op::Map(_) | Op::Semi(..) | Op::Outer(Padding::Left, _) | Op::Lateral { .. }, 0) => above.clone(),
                    _ => Vec::new(),
                };
                waiting.push((*input, predicates));
            }
        }
        found
    }

    /// The state's rows for the outer rows that `outer` gives. The subquery runs once for each
    /// combination of the values that it reads.
    pub fn evaluate_subquery(&self, id: NodeId, outer: &str) -> String {
        let (left, right) = (self.tree[id].inputs[0], self.tree[id].inputs[1]);
        let first = self.stages[&id].columns.last().expect("the state marks first results");
        let read = Vec::from_iter(&self.tree[right].free & &self.tree[left].columns);
        let images = read.chunks(MAX_HASHED_COLUMNS).map(|columns| format!("{INTERNAL}.image({})", list(columns)));
        let image = joined(images.chain(["''::bytea".into()]), " || ");
        let results = leading(&self.tree[right].columns);
        format!(
            "WITH o AS MATERIALIZED (SELECT {image} AS image, * FROM ({outer}) o), \
             e AS MATERIALIZED (SELECT image, {results}{first} FROM (SELECT DISTINCT ON (image) {}image FROM o) k, \
             LATERAL (SELECT {results}row_number() OVER () = 1 AS {first} FROM {}) r) \
             SELECT {}{results}{first} FROM o LEFT JOIN e USING (image)",
            leading(&read),
            self.item(right),
            leading(&self.tree[left].columns),
        )
    }
}

impl Rules<'_> {
    pub fn reevaluate(&mut self, id: NodeId) -> Option<Delta> {
        let (plan, stage) = (self.plan, &self.plan.stages[&id]);
        let left = plan.tree[id].inputs[0];
        let outer = self.columns(left);
        let change = self.input(id, 0);
        let mut affected = Vec::from_iter(
            change.iter().map(|delta| format!("SELECT {}, 1::int8 FROM {}", hash_of(&outer), delta.item("d"))),
        );
        for (input, on) in plan.subquery_inputs(id) {
            let Some(delta) = self.deltas.get(&input) else { continue };
            // Beside other conditions, equalities would no longer drive an index lookup.
            let condition = plan.condition(left, input, &on);
            let is_rest = |predicate| condition.rest.iter().any(|rest| std::ptr::eq(*rest, predicate));
            let on = all(on.iter().filter(|predicate| condition.equalities.is_empty() || !is_rest(*predicate)));
            affected.push(format!(
                "SELECT hash, 1::int8 FROM {} WHERE EXISTS (SELECT FROM {} WHERE {on})",
                stage.item("s"),
                delta.item("d")
            ));
        }
        let old = self.stored_rows(id, &affected);

        let first = stage.columns.last().expect("the state marks first results");
        let stored = old
            .iter()
            .map(|old| format!("SELECT {}w FROM {} WHERE {first} IS NOT FALSE", leading(&outer), old.item("d")));
        let changed = change.iter().map(|delta| format!("SELECT {}w FROM {}", leading(&outer), delta.item("d")));
        let current = self.engine.run(&stored.chain(changed).collect::<Vec<_>>(), &outer);
        let new = current.map(|current| {
            let weighted = format!("SELECT {}w FROM {}", leading(&outer), current.item("d"));
            let copies = format!("SELECT {} FROM ({weighted}) d, LATERAL {INTERNAL}.copies(w) n", list(&outer));
            format!("SELECT *, 1::int8 FROM ({}) n", plan.evaluate_subquery(id, &copies))
        });
        self.replace(id, old, new)
    }

    /// The stage's rows whose hash one of the queries gives.
    pub fn stored_rows(&mut self, id: NodeId, hashes: &[String]) -> Option<Delta> {
        let stage = &self.plan.stages[&id];
        let hash = [self.plan.tree.scratch_column(0, &self.plan.tree.types.bigint)];
        let hashes = self.engine.run(hashes, &hash)?;
        let query = format!(
            "SELECT {}1::int8 FROM {} JOIN {} ON hash = {}",
            leading(&stage.columns),
            stage.item("s"),
            hashes.item("h"),
            hash[0]
        );
        self.engine.run(&[query], &stage.columns)
    }

    /// The change of a stage that puts the rows of `new` in the place of `old`.
    pub fn replace(&mut self, id: NodeId, old: Option<Delta>, new: impl IntoIterator<Item = String>) -> Option<Delta> {
        let columns = &self.plan.stages[&id].columns;
        let old = old.map(|old| format!("SELECT {}-w FROM {}", leading(columns), old.item("d")));
        self.engine.run(&new.into_iter().chain(old).collect::<Vec<_>>(), columns)
    }
}
