//! Lowers subqueries in expressions.
//!
//! `x op ANY (q)` is true if some row of `q` makes the test true, else NULL if some row makes it
//! NULL, else false. `x op ALL (q)` is `NOT (x NOT op ANY (q))`.

use super::predicate::conjuncts;
use super::{Lowered, Lowering, Output, guard, no_rule};
use crate::dvm::expr::{Column, Columns, Expr};
use crate::dvm::operators::aggregate::Call;
use crate::dvm::tree::{Collect, Match, NodeId};
use crate::pg::node;
use pgrx::pg_sys::{self, Node, NodeTag, Param, SubLink, SubLinkType};

/// An EXISTS, ANY or ALL, as a search for a row of `rows` that passes `test`.
struct Search {
    rows: NodeId,
    /// Bound. Null for EXISTS.
    test: *mut Node,
    /// The subquery is true when there is no such row.
    negated: bool,
}

/// The references of a test to its subquery's columns.
unsafe fn parameters(test: *mut Node) -> Vec<*mut Node> {
    let mut found = Vec::new();
    node::walk(test, |node, _| {
        found.extend((node::tag(node) == NodeTag::T_Param).then_some(node));
        node::tag(node) != NodeTag::T_SubLink
    });
    found
}

unsafe fn position(parameter: *mut Node) -> usize {
    (*parameter.cast::<Param>()).paramid as usize - 1
}

impl Lowering {
    /// A bound expression for the subquery's value. What it needs is joined to `input`.
    pub unsafe fn sublink(&mut self, link: &SubLink, input: &mut NodeId) -> Lowered<*mut Node> {
        let node: *mut Node = std::ptr::from_ref(link).cast_mut().cast();
        let column = match link.subLinkType {
            SubLinkType::EXISTS_SUBLINK | SubLinkType::ANY_SUBLINK | SubLinkType::ALL_SUBLINK => {
                self.search_value(link, input)?
            }
            SubLinkType::EXPR_SUBLINK => self.scalar(link, 0, input)?,
            SubLinkType::ARRAY_SUBLINK => {
                let Output { node: rows, columns, order } = self.query(link.subselect.cast())?;
                let array = self.column_for(node);
                self.tree.collect(input, rows, Collect::Array(columns[0].clone(), order), array)
            }
            SubLinkType::ROWCOMPARE_SUBLINK => {
                for parameter in parameters(link.testexpr) {
                    let column = self.scalar(link, position(parameter), input)?;
                    self.computed.insert(parameter, column);
                }
                return self.bind(link.testexpr, input);
            }
            _ => return no_rule("this kind of subquery"),
        };
        Ok(self.placeholder(&column))
    }

    unsafe fn scalar(&mut self, link: &SubLink, position: usize, input: &mut NodeId) -> Lowered<Column> {
        let mut output = self.query(link.subselect.cast())?;
        let exits = self.scope().exits.clone();
        // It fails by itself if it has more than one row.
        if !exits.is_empty() && !self.tree[output.node].free.is_empty() && !self.tree.is_single_row(output.node) {
            let is_reached = self.expr(guard::unless(&exits, pg_sys::makeBoolConst(true, false)));
            output.node = self.tree.filter(output.node, vec![is_reached]);
        }
        let value = output.columns[position].clone();
        let column = self.tree.column(&value.ty);
        Ok(self.tree.collect(input, output.node, Collect::Scalar(value), column))
    }

    unsafe fn search(&mut self, link: &SubLink, input: &mut NodeId) -> Lowered<Search> {
        let query = &mut *link.subselect.cast::<pg_sys::Query>();
        let only_limits = query.limitOffset.is_null() && !query.limitCount.is_null();
        if link.testexpr.is_null() && only_limits && super::expression::constant_integer(query.limitCount) > Some(0) {
            query.limitCount = std::ptr::null_mut();
        }
        let output = self.query(query)?;
        for parameter in parameters(link.testexpr) {
            self.computed.insert(parameter, output.columns[position(parameter)].clone());
        }
        let (test, negated) = (self.bind(link.testexpr, input)?, link.subLinkType == SubLinkType::ALL_SUBLINK);
        Ok(Search { rows: output.node, test: if negated { pg_sys::negate_clause(test) } else { test }, negated })
    }

    unsafe fn matches(&mut self, kind: Match, input: NodeId, search: &Search) -> NodeId {
        let on = conjuncts(search.test).into_iter().map(|conjunct| self.expr(conjunct)).collect();
        self.tree.semi(kind, input, search.rows, on)
    }

    pub unsafe fn restrict_by_sublink(&mut self, mut input: NodeId, link: &SubLink, negated: bool) -> Lowered<NodeId> {
        let search = self.search(link, &mut input)?;
        if negated == search.negated {
            return Ok(self.matches(Match::Semi, input, &search));
        }
        input = self.matches(Match::Anti, input, &search);
        let unknown = self.unknown(&search, &mut input);
        let known = unknown.map(|unknown| Expr::new(format_args!("NOT {unknown}"), &unknown.ty, &unknown.columns));
        Ok(self.tree.filter(input, Vec::from_iter(known)))
    }

    unsafe fn search_value(&mut self, link: &SubLink, input: &mut NodeId) -> Lowered<Column> {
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
    unsafe fn unknown(&mut self, search: &Search, input: &mut NodeId) -> Option<Expr> {
        let test = (!search.test.is_null()).then(|| self.expr(search.test))?;
        let is_null =
            |expr: &Expr| Expr::new(format_args!("{expr} IS NOT DISTINCT FROM NULL"), &test.ty, &expr.columns);
        let inner = self.tree[search.rows].columns.clone();
        let outer: Columns = &test.columns - &inner;
        let Some((comparison, side)) = test.compares(&outer, &inner) else {
            return Some(Expr::from(&self.mark(input, search.rows, vec![is_null(&test)])));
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

    /// Joins `input` with one row that says whether there are any `rows`, and any with a NULL.
    fn count_nulls(&mut self, input: &mut NodeId, mut rows: NodeId, value: &Expr) -> [Column; 2] {
        let (types, value) = (self.tree.types.clone(), self.tree.compute(&mut rows, value.clone()));
        let [all, present] = [0, 1].map(|_| self.tree.column(&types.bigint));
        let calls = vec![Call::count(all.clone(), None), Call::count(present.clone(), Some(value))];
        let (mut counts, _) = self.tree.aggregate(rows, Vec::new(), calls);
        let facts = [format!("{all} > 0"), format!("{all} > {present}")];
        let facts = facts.map(|sql| self.tree.compute(&mut counts, Expr::new(sql, &types.boolean, [&all, &present])));
        *input = self.tree.join(vec![*input, counts], Vec::new());
        facts
    }
}
