//! Scalar expressions and predicates, with the subqueries that they may hold.
//!
//! `depth` limits subqueries. Other nesting ends by its odds.

use super::Generator;
use super::scope::{Column, Kind, exported};
use super::tables::domain;

const COMPARISONS: [&str; 7] = ["=", "<", ">=", "<>", "<=", ">", "="];

impl Generator {
    pub(super) fn constant(&mut self, kind: Kind) -> String {
        let value = self.tape.pick(domain(kind));
        match kind {
            Kind::Int => value.into(),
            Kind::Numeric => format!("({value})::numeric"),
            Kind::Text => format!("{value}::text"),
        }
    }

    /// A column of that kind, or else any column converted to it.
    pub(super) fn column(&mut self, kind: Kind, scope: &[Column]) -> String {
        let fitting: Vec<_> = scope.iter().filter(|column| column.kind == kind).collect();
        if !fitting.is_empty() {
            return self.tape.pick(&fitting).sql.clone();
        }
        if scope.is_empty() {
            return self.constant(kind);
        }
        let Column { sql, kind: from, .. } = self.tape.pick(scope);
        match (from, kind) {
            (Kind::Text, _) => format!("length({sql})"),
            (_, Kind::Text) => format!("({sql})::bigint::text"),
            (_, Kind::Int) => format!("({sql})::bigint"),
            (_, Kind::Numeric) => format!("({sql} * 0.5)"),
        }
    }

    pub(super) fn expression(&mut self, kind: Kind, scope: &[Column], depth: usize) -> String {
        self.part("expression", |g| {
            let choice = g.tape.weighted(&[26, 1, 3, 2, 1, 1, 3 * g.room(depth), 1]);
            let operand = |g: &mut Self| g.expression(kind, scope, depth);
            match choice {
                0 => g.column(kind, scope),
                1 => g.constant(kind),
                2 => {
                    let template = g.tape.pick(match kind {
                        Kind::Int => &["(# + @)", "(# - @)", "(# / nullif(@, 0))", "((# + @) % 3)"][..],
                        Kind::Numeric => &["(# + @)", "(# * @)", "(# * 2 - @)", "abs(# - @)"],
                        Kind::Text => &["(# || @)", "left(upper(#) || @, 2)"],
                    });
                    template.replace('#', &operand(g)).replace('@', &operand(g))
                }
                3 => format!("coalesce({}, {})", operand(g), g.constant(kind)),
                4 => format!("{}({}, {})", g.tape.pick(&["nullif", "greatest"]), operand(g), operand(g)),
                5 => format!("CASE WHEN {} THEN {} ELSE {} END", g.predicate(scope, depth), operand(g), operand(g)),
                7 => g.routine(kind, scope, depth),
                _ => g.scalar_subquery(kind, &exported(scope), depth - 1),
            }
        })
    }

    fn scalar_subquery(&mut self, kind: Kind, outer: &[Column], depth: usize) -> String {
        let choice = self.tape.weighted(&[8, 4, 2, usize::from(!outer.is_empty()) * 2]);
        if choice == 3 {
            return self.as_of(kind, outer, depth);
        }
        if choice == 0 {
            let input = self.filtered(outer, depth);
            let nested = depth.min(usize::from(self.tape.one_in(4)));
            let aggregate = self.aggregate(kind, &input.columns, nested);
            return format!("(SELECT {aggregate} FROM {})", input.sql);
        }
        let (input, alias) = (self.query(&[kind], outer, depth).sql, self.alias("q"));
        let sorted = format!("SELECT * FROM ({input}) {alias} ORDER BY 1{}", self.direction());
        match (choice, kind) {
            (1, _) => format!("({sorted} LIMIT 1)"),
            (_, Kind::Int) => format!("cardinality(ARRAY({sorted}))"),
            (_, Kind::Numeric) => format!("(ARRAY({sorted}))[2]"),
            (_, Kind::Text) => format!("array_to_string(ARRAY({sorted}), ',', '-')"),
        }
    }

    /// The value of the row that is nearest to an outer one, or now and then of the furthest.
    fn as_of(&mut self, kind: Kind, outer: &[Column], depth: usize) -> String {
        let input = self.source(&[], depth);
        let (value, time) = (self.column(kind, &input.columns), self.column(Kind::Int, &input.columns));
        let (operator, direction) = self.tape.pick(&[("<=", " DESC"), (">", ""), ("<", " DESC"), (">=", " DESC")]);
        let key = if self.tape.one_in(3) { "true".into() } else { self.equality(&input.columns, outer) };
        let (bound, offset) = (self.column(Kind::Int, outer), self.tape.weighted(&[3, 1]));
        format!(
            "(SELECT {value} FROM {} WHERE {key} AND {time} {operator} {bound} ORDER BY {time}{direction}, 1 LIMIT 1 OFFSET {offset})",
            input.sql
        )
    }

    pub(super) fn predicate(&mut self, scope: &[Column], depth: usize) -> String {
        self.part("predicate", |g| {
            let kind = g.kind();
            let choice = g.tape.weighted(&[5, 4, 3, 1, 1, 3, 1, 9 * g.room(depth)]);
            let operand = |g: &mut Self| g.expression(kind, scope, depth);
            match choice {
                0 => format!("{} {} {}", operand(g), g.tape.pick(&COMPARISONS[1..]), g.constant(kind)),
                1 => format!("{} {} {}", operand(g), g.tape.pick(&COMPARISONS), operand(g)),
                2 => format!("{} IS {}", operand(g), g.tape.pick(&["NOT NULL", "NULL", "NOT NULL"])),
                3 => format!("{} IS DISTINCT FROM {}", operand(g), operand(g)),
                4 => format!("{} IN ({}, {})", operand(g), g.constant(kind), g.constant(kind)),
                5 => format!(
                    "({} {} {})",
                    g.predicate(scope, depth),
                    g.tape.pick(&["OR", "AND", "OR"]),
                    g.predicate(scope, depth)
                ),
                6 => format!("({}) IS {}", g.predicate(scope, depth), g.tape.pick(&["NOT TRUE", "FALSE", "NOT FALSE"])),
                _ => g.subquery_test(kind, scope, depth - 1),
            }
        })
    }

    fn subquery_test(&mut self, kind: Kind, scope: &[Column], depth: usize) -> String {
        let outer = if self.tape.one_in(3) { Vec::new() } else { exported(scope) };
        let not = self.tape.pick(&["", "NOT "]);
        let (test, kinds) = match self.tape.weighted(&[5, 4, 1, 2]) {
            0 => (format!("{not}EXISTS"), vec![kind]),
            1 => (format!("{} {not}IN", self.column(kind, scope)), vec![kind]),
            2 => {
                let pair = [Kind::Int, kind].map(|kind| self.column(kind, scope));
                (format!("({}) {not}IN", pair.join(", ")), vec![Kind::Int, kind])
            }
            _ => {
                let (operator, quantifier) = (self.tape.pick(&COMPARISONS), self.tape.pick(&["ANY", "ALL"]));
                (format!("{} {operator} {quantifier}", self.column(kind, scope)), vec![kind])
            }
        };
        format!("{test} ({})", self.query(&kinds, &outer, depth).sql)
    }

    /// An equality between a column of each side.
    pub(super) fn equality(&mut self, left: &[Column], right: &[Column]) -> String {
        let kind = self.kind();
        let other = if kind == Kind::Numeric && self.tape.one_in(3) { Kind::Int } else { kind };
        format!("{} = {}", self.column(kind, left), self.column(other, right))
    }

    /// A condition between the two sides, most often an equality.
    pub(super) fn link(&mut self, left: &[Column], right: &[Column]) -> String {
        match self.tape.weighted(&[10, 2, 1, 2, 2]) {
            0 => self.equality(left, right),
            1 => {
                let operator = self.tape.pick(&["<", ">=", "<>", "IS NOT DISTINCT FROM"]);
                format!("{} {operator} {}", self.column(Kind::Int, left), self.column(Kind::Int, right))
            }
            2 => format!("({} OR {})", self.equality(left, right), self.equality(left, right)),
            3 => format!("{} AND {}", self.equality(left, right), self.link(left, right)),
            _ => {
                let [one, two] = if self.tape.one_in(2) { [left, right] } else { [right, left] };
                let [value, a, b] = [one, two, two].map(|side| self.column(Kind::Int, side));
                match self.tape.below(4) {
                    0 => format!("{value} IN ({a}, {b} - 1)"),
                    1 => format!("{value} = coalesce({a}, {b})"),
                    2 => format!("{value} BETWEEN {a} AND {b}"),
                    _ => format!("{value} = ANY (ARRAY[{a}] || ARRAY[{b}])"),
                }
            }
        }
    }

    pub(super) fn direction(&mut self) -> &'static str {
        ["", " DESC", " NULLS FIRST", " DESC NULLS LAST"][self.tape.weighted(&[4, 2, 1, 1])]
    }

    /// The items of an ORDER BY over `columns`, each in a direction of its own.
    pub(super) fn order(&mut self, columns: &[Column]) -> String {
        let items = columns.iter().map(|column| format!("{}{}", column.sql, self.direction()));
        items.collect::<Vec<_>>().join(", ")
    }
}
