//! Whole queries: plain selects, set operations, CTEs, LIMIT and DISTINCT ON.

use super::Generator;
use super::scope::{Column, Kind, Named, Query, Source, list, select_list};

impl Generator {
    /// A query with columns of these kinds, which may refer to `outer`.
    pub(super) fn query(&mut self, kinds: &[Kind], outer: &[Column], depth: usize) -> Query {
        self.part("query", |g| {
            let (room, windows) = (g.room(depth), usize::from(g.windows));
            match g.tape.weighted(&[16, 14, 9 * room, 4 * room, 4, 2 * windows, 10 * windows, 3 * windows]) {
                0 => g.select(kinds, outer, depth),
                1 => g.grouped_query(kinds, outer, depth),
                2 => g.set_operation(kinds, outer, depth - 1),
                3 => g.with(kinds, outer, depth),
                4 => g.limit(kinds, outer, depth),
                5 => g.distinct_on(kinds, outer, depth),
                6 => g.window_query(kinds, outer, depth),
                _ => g.top_n(kinds, outer, depth),
            }
        })
    }

    pub(super) fn items(&mut self, kinds: &[Kind], scope: &[Column], depth: usize) -> Vec<String> {
        kinds.iter().map(|&kind| self.expression(kind, scope, depth)).collect()
    }

    fn select(&mut self, kinds: &[Kind], outer: &[Column], depth: usize) -> Query {
        let Source { sql, mut columns, mut rows, .. } = self.filtered(outer, depth);
        if self.tape.one_in(6) {
            columns.extend_from_slice(outer);
        }
        let mut items = self.items(kinds, &columns, depth);
        if self.tape.one_in(15) {
            items[0] = format!("unnest(ARRAY[{}, {}])", items[0], self.column(kinds[0], &columns));
            rows *= 2;
        }
        let distinct = if self.tape.one_in(5) { "DISTINCT " } else { "" };
        let order = if self.tape.one_in(20) { " ORDER BY 1" } else { "" };
        let sql = format!("SELECT {distinct}{} FROM {sql}{order}", select_list(items));
        Query { sql, rows }
    }

    fn set_operation(&mut self, kinds: &[Kind], outer: &[Column], depth: usize) -> Query {
        let (left, right) = (self.query(kinds, outer, depth), self.query(kinds, outer, depth));
        let operation = self.tape.pick(&["UNION", "EXCEPT", "INTERSECT", "UNION", "EXCEPT"]);
        let all = self.tape.pick(&[" ALL", ""]);
        Query { sql: format!("({}) {operation}{all} ({})", left.sql, right.sql), rows: left.rows + right.rows }
    }

    fn with(&mut self, kinds: &[Kind], outer: &[Column], depth: usize) -> Query {
        let name = self.alias("w");
        let (head, defined) = if self.tape.one_in(3) {
            (format!("RECURSIVE {name} AS"), self.recursion(&name, depth - 1))
        } else {
            let how = self.tape.pick(&["", "", " MATERIALIZED", " NOT MATERIALIZED"]);
            let kinds = self.kinds();
            (format!("{name} AS{how}"), self.subquery(kinds, outer, depth - 1))
        };
        self.named.push(Named { sql: name, ..defined.clone() });
        let body = self.query(kinds, outer, depth);
        self.named.pop();
        let body_sql = if body.sql.starts_with("WITH") {
            format!("SELECT * FROM ({}) {}", body.sql, self.alias("q"))
        } else {
            body.sql
        };
        Query { sql: format!("WITH {head} {} {body_sql}", defined.sql), rows: body.rows }
    }

    /// The query of a CTE called `name`. It ends, as its values or its levels are few.
    fn recursion(&mut self, name: &str, depth: usize) -> Named {
        let (first, other) = (self.filtered(&[], depth.min(1)), self.source(&[], depth.min(1)));
        let previous = self.aliased(Named { sql: name.into(), kinds: vec![Kind::Int; 2], rows: 4 });
        let (own, both) = (&previous.columns[..1], [&previous.columns[..1], &other.columns].concat());
        let (start, next) = (self.column(Kind::Int, &first.columns), self.expression(Kind::Int, &both, depth.min(1)));
        let (join, on, level) =
            (self.tape.pick(&["JOIN", "JOIN", "LEFT JOIN"]), self.link(own, &other.columns), &previous.columns[1].sql);
        let (union, count, end) = match self.tape.below(3) {
            0 if first.rows * other.rows < 100 => ("UNION ALL", format!("{level} + 1"), format!("{level} < 2")),
            1 => ("UNION", format!("({level} + 1) % 3"), self.predicate(&both, depth.min(1))),
            _ => ("UNION", level.clone(), "true".into()),
        };
        let sql = format!(
            "(SELECT ({start})::bigint AS c0, 0 AS c1 FROM {} {union} SELECT ({next})::bigint % 7, {count} FROM {} {join} {} ON {on} WHERE {end})",
            first.sql, previous.sql, other.sql
        );
        Named { sql, kinds: vec![Kind::Int; 2], rows: if union == "UNION" { 10 } else { 60 } }
    }

    fn limit(&mut self, kinds: &[Kind], outer: &[Column], depth: usize) -> Query {
        let input = self.filtered(outer, depth);
        let items = select_list(self.items(kinds, &input.columns, 0));
        let count = self.tape.pick(&[2, 1, 3, 5, 2, 3, 4, 0]);
        let lead = self.tape.some(&input.columns, 1);
        let (lead, outputs) = (self.order(&lead), self.order_by_outputs(kinds));
        let tail = match self.tape.weighted(&[3, 2, 2, 1, 2]) {
            0 => format!("{outputs} LIMIT {count}"),
            1 => format!("{lead}, {outputs} LIMIT {count}"),
            2 => format!("{outputs} LIMIT {count} OFFSET {}", 1 + self.tape.below(2)),
            3 => format!("{lead}, {outputs} OFFSET {count}"),
            _ => format!("{lead} FETCH FIRST {count} ROWS WITH TIES"),
        };
        Query { sql: format!("SELECT {items} FROM {} ORDER BY {tail}", input.sql), rows: input.rows }
    }

    fn distinct_on(&mut self, kinds: &[Kind], outer: &[Column], depth: usize) -> Query {
        let input = self.filtered(outer, depth);
        let items = select_list(self.items(kinds, &input.columns, 0));
        let count = 1 + self.tape.below(2);
        let keys = self.tape.some(&input.columns, count);
        let order = format!("{}, {}", self.order(&keys), self.order_by_outputs(kinds));
        Query {
            sql: format!("SELECT DISTINCT ON ({}) {items} FROM {} ORDER BY {order}", list(&keys), input.sql),
            rows: input.rows.min(12),
        }
    }

    /// Orders by every output column, so that tied rows are equal.
    fn order_by_outputs(&mut self, kinds: &[Kind]) -> String {
        let positions = (1..).zip(kinds).map(|(n, &kind)| Column::computed(format!("{n}"), kind));
        let shuffled = self.tape.some(&positions.collect::<Vec<_>>(), kinds.len());
        self.order(&shuffled)
    }
}
