//! Lowers subqueries in expressions.
//!
//! `x op ANY (q)` is true if some row of `q` makes the test true, else NULL if some row makes it
//! NULL, else false. `x op ALL (q)` is `NOT (x NOT op ANY (q))`.

use super::expression::constant_integer;
use super::predicate::conjuncts;
use super::{Lowered, Lowering, Output, guard, no_rule, record};
use crate::dvm::expr::Expr;
use crate::dvm::logical::aggregate::AggregateCall;
use crate::dvm::logical::tree::{Collect, Match, NodeId};
use crate::dvm::types::{Column, Columns};
use crate::names::joined;
use crate::pg::lookup;
use crate::pg::node::{Node, Param, SubLink, SubLinkKind, ValueType, build};

/// An EXISTS, ANY or ALL, as a search for a row of `rows` that passes `test`.
struct Search<'a> {
    rows: NodeId,
    /// Bound. `None` for EXISTS.
    test: Option<Node<'a>>,
    /// The subquery is true when there is no such row.
    negated: bool,
}

/// The references of a test to its subquery's columns.
fn parameters(test: Node<'_>) -> Vec<Param<'_>> {
    let mut found = Vec::new();
    test.walk(|node, _| {
        found.extend(node.cast::<Param>().filter(|parameter| !parameter.is_argument()));
        !node.is::<SubLink>()
    });
    found
}

fn position(parameter: Param) -> usize {
    parameter.number() as usize - 1
}

impl<'a> Lowering<'a> {
    /// A bound expression for the subquery's value. What it needs is joined to `input`.
    pub fn sublink(&mut self, link: SubLink<'a>, input: &mut NodeId) -> Lowered<Node<'a>> {
        let column = match link.kind() {
            SubLinkKind::Exists | SubLinkKind::Any | SubLinkKind::All => self.search_value(link, input)?,
            SubLinkKind::Scalar => self.scalar(link, 0, input)?,
            SubLinkKind::Array => self.array(link, input)?,
            SubLinkKind::RowCompare => {
                let test = link.test().expect("it compares two rows");
                for parameter in parameters(test) {
                    let column = self.scalar(link, position(parameter), input)?;
                    self.computed.insert(parameter.node(), column);
                }
                return self.bind(test, input);
            }
            SubLinkKind::Body | SubLinkKind::Other => return no_rule("this kind of subquery"),
        };
        Ok(self.placeholder(&column))
    }

    fn array(&mut self, link: SubLink<'a>, input: &mut NodeId) -> Lowered<Column> {
        let Output { node: rows, columns, order } = self.query(link.query())?;
        let (element, ty) = (columns[0].ty.clone(), self.type_of(link.node()));
        let array = match element.packs {
            Some(_) => self.ty(ValueType::plain(lookup::array_type(element.oid).expect("a base type has one"))),
            None => ty.clone(),
        };
        let array = self.tree.column(&array);
        let array = self.tree.collect(input, rows, Collect::Array(columns[0].clone(), order), array);
        let Some(packed) = element.packs else { return Ok(array) };
        let sql = format!("ARRAY(SELECT {} FROM unnest({array}) element)", record::unpacked_sql("element", packed));
        Ok(self.tree.compute(input, Expr::new(sql, &ty, [&array])))
    }

    fn scalar(&mut self, link: SubLink<'a>, position: usize, input: &mut NodeId) -> Lowered<Column> {
        let mut output = self.query(link.query())?;
        let exits = self.scope().exits.clone();
        // It fails by itself if it has more than one row.
        if !exits.is_empty() && !self.tree[output.node].free.is_empty() && !self.tree.is_single_row(output.node) {
            let is_reached = self.expr(guard::unless(&exits, build::boolean(self.memory, true)));
            output.node = self.tree.filter(output.node, vec![is_reached]);
        }
        let value = output.columns[position].clone();
        let column = self.tree.column(&value.ty);
        Ok(self.tree.collect(input, output.node, Collect::Scalar(value), column))
    }

    fn search(&mut self, link: SubLink<'a>, input: &mut NodeId) -> Lowered<Search<'a>> {
        let query = link.query();
        // A limit that lets a row through does not change whether there is one.
        if link.test().is_none() && query.offset().is_none() && query.limit().and_then(constant_integer) > Some(0) {
            query.remove_limit();
        }
        let output = self.query(query)?;
        for parameter in link.test().into_iter().flat_map(parameters) {
            self.computed.insert(parameter.node(), output.columns[position(parameter)].clone());
        }
        let (test, negated) = (self.bind_optional(link.test(), input)?, link.kind() == SubLinkKind::All);
        Ok(Search { rows: output.node, test: if negated { test.map(build::negation) } else { test }, negated })
    }

    fn matches(&mut self, kind: Match, input: NodeId, search: &Search) -> NodeId {
        let on = search.test.into_iter().flat_map(conjuncts).map(|conjunct| self.expr(conjunct)).collect();
        self.tree.semi(kind, input, search.rows, on)
    }

    pub fn restrict_by_sublink(&mut self, mut input: NodeId, link: SubLink<'a>, negated: bool) -> Lowered<NodeId> {
        let search = self.search(link, &mut input)?;
        if negated == search.negated {
            return Ok(self.matches(Match::Semi, input, &search));
        }
        input = self.matches(Match::Anti, input, &search);
        let unknown = self.unknown(&search, &mut input);
        let known = unknown.map(|unknown| Expr::new(format_args!("NOT {unknown}"), &unknown.ty, &unknown.columns));
        Ok(self.tree.filter(input, Vec::from_iter(known)))
    }

    fn search_value(&mut self, link: SubLink<'a>, input: &mut NodeId) -> Lowered<Column> {
        let (search, boolean) = (self.search(link, input)?, self.tree.types.boolean.clone());
        let found = self.tree.column(&boolean);
        *input = self.matches(Match::Mark(found.clone()), *input, &search);
        let Some(unknown) = self.unknown(&search, input) else { return Ok(found) };
        let sql = format!("CASE WHEN {found} THEN {} WHEN NOT {unknown} THEN {} END", !search.negated, search.negated);
        Ok(self.tree.compute(input, Expr::new(sql, &boolean, unknown.columns.iter().chain([&found]))))
    }

    fn mark(&mut self, input: &mut NodeId, rows: NodeId, on: Vec<Expr>) -> Column {
        let mark = self.tree.column(&self.tree.types.boolean.clone());
        *input = self.tree.semi(Match::Mark(mark.clone()), *input, rows, on);
        mark
    }

    /// Whether some row makes the test NULL. `None` for EXISTS.
    fn unknown(&mut self, search: &Search, input: &mut NodeId) -> Option<Expr> {
        let test = self.expr(search.test?);
        let is_null = |expr: &Expr| expr.is_null(&test.ty);
        let inner = self.tree[search.rows].columns.clone();
        let outer: Columns = &test.columns - &inner;
        let Some((comparison, side)) = test.compares(&outer, &inner) else {
            let of_rows = self.unknown_of_rows(search, &test, input);
            return of_rows.or_else(|| Some(Expr::from(&self.mark(input, search.rows, vec![is_null(&test)]))));
        };
        // A strict comparison is NULL only if an operand is, so two facts of the subquery settle it.
        let (left, right) = (&comparison.operands[1 - side], &comparison.operands[side]);
        let [has_rows, has_null] = match self.tree[search.rows].free.is_empty() {
            true => self.count_nulls(input, search.rows, right),
            false => [Vec::new(), vec![is_null(right)]].map(|on| self.mark(input, search.rows, on)),
        };
        let sql = format!("{has_null} OR {has_rows} AND {}", is_null(left));
        Some(Expr::new(sql, &test.ty, left.columns.iter().chain([&has_rows, &has_null])))
    }

    /// Strict comparisons of two rows' fields are NULL only if a field is, and few rows have such a field.
    /// So only those are compared with all the rows of the other side.
    fn unknown_of_rows(&mut self, search: &Search, test: &Expr, input: &mut NodeId) -> Option<Expr> {
        let (inner, boolean) = (self.tree[search.rows].columns.clone(), &test.ty);
        let (outer, mut nulls) = (&test.columns - &inner, [Vec::new(), Vec::new()]);
        for part in conjuncts(search.test.filter(|_| self.tree[search.rows].free.is_empty())?) {
            let part = self.expr(part);
            let (comparison, side) = part.compares(&outer, &inner)?;
            nulls
                .iter_mut()
                .zip([1 - side, side])
                .for_each(|(nulls, side)| nulls.push(comparison.operands[side].is_null(boolean)));
        }
        let [in_outer, in_inner] =
            nulls.map(|nulls| Expr::new(joined(&nulls, " OR "), boolean, nulls.iter().flat_map(|null| &null.columns)));
        let compared = Vec::from_iter(&test.columns & &inner);
        compared.iter().all(|column| column.ty.sortable && column.ty.storable).then_some(())?;
        let partial = self.tree.filter(search.rows, vec![in_inner]);
        let partial = self.tree.distinct(partial, compared);
        let marks = [(partial, None), (search.rows, Some(in_outer))]
            .map(|(rows, guard)| self.mark(input, rows, guard.into_iter().chain([test.is_null(boolean)]).collect()));
        Some(Expr::new(joined(&marks, " OR "), boolean, &marks))
    }

    /// Joins `input` with one row that says whether there are any `rows`, and any with a NULL.
    fn count_nulls(&mut self, input: &mut NodeId, mut rows: NodeId, value: &Expr) -> [Column; 2] {
        let (types, value) = (self.tree.types.clone(), self.tree.compute(&mut rows, value.clone()));
        let [all, present] = [0, 1].map(|_| self.tree.column(&types.bigint));
        let calls = vec![AggregateCall::count(all.clone(), None), AggregateCall::count(present.clone(), Some(value))];
        let mut counts = self.tree.aggregate(rows, Vec::new(), calls);
        let facts = [format!("{all} > 0"), format!("{all} > {present}")];
        let facts = facts.map(|sql| self.tree.compute(&mut counts, Expr::new(sql, &types.boolean, [&all, &present])));
        *input = self.tree.join(vec![*input, counts], Vec::new());
        facts
    }
}
