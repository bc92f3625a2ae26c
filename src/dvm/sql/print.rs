//! Prints a query as text.

use super::tree::{Binary, Builtin, JoinedBy, Name, Scalar, Select, SortBy, Source, Unary, WEIGHT};
use crate::dvm::accumulators::Method;
use crate::dvm::delta::Delta;
use crate::dvm::expr::{Comparing, Comparison};
use crate::dvm::logical::frame::FrameMode;
use crate::dvm::logical::window::Window;
use crate::dvm::state::MAX_HASHED_COLUMNS;
use crate::names::{INTERNAL, direction, identifier};
use std::fmt::{self, Display, Write};

/// The name of the relation that `Source::Previous` reads.
pub const PREVIOUS: &str = "previous";

/// `name_of` gives the relation that holds each delta that the query reads.
pub fn print(query: &Select, name_of: &mut dyn FnMut(&Delta) -> String) -> String {
    let mut printer = Printer { text: String::new(), aliases: 0, name_of };
    printer.select(query);
    printer.text
}

pub fn print_without_deltas(query: &Select) -> String {
    print(query, &mut |_| unreachable!("it reads no delta"))
}

/// For a value that reads no delta.
pub fn print_scalar(scalar: &Scalar) -> String {
    let mut printer = Printer { text: String::new(), aliases: 0, name_of: &mut |_| unreachable!("it reads no delta") };
    printer.scalar(scalar);
    printer.text
}

impl Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Column(id) => write!(f, "c{id}"),
            Self::Helper(name) => f.write_str(name),
            Self::Numbered(name, number) => write!(f, "{name}{number}"),
        }
    }
}

struct Printer<'a> {
    text: String,
    aliases: usize,
    name_of: &'a mut dyn FnMut(&Delta) -> String,
}

impl Printer<'_> {
    fn put(&mut self, words: impl Display) -> &mut Self {
        write!(self.text, "{words}").expect("writing to memory succeeds");
        self
    }

    /// Prints `before` and the items, or nothing if there are none.
    fn each<T>(
        &mut self,
        (before, between): (&str, &str),
        items: impl IntoIterator<Item = T>,
        mut print: impl FnMut(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        for (position, item) in items.into_iter().enumerate() {
            self.text += if position == 0 { before } else { between };
            print(self, item);
        }
        self
    }

    fn scalars(&mut self, separators: (&str, &str), scalars: &[Scalar]) -> &mut Self {
        self.each(separators, scalars, Self::scalar)
    }

    fn order(&mut self, keys: impl IntoIterator<Item = SortBy>) -> &mut Self {
        self.each((" ORDER BY ", ", "), keys, |this, key| {
            this.put(key.name).put(" ").put(direction(key.descending, key.nulls_first))
        })
    }

    fn select(&mut self, query: &Select) -> &mut Self {
        crate::interrupts::check();
        self.each(("WITH ", ", "), &query.with, |this, shared| {
            this.put(shared.name).put(" AS MATERIALIZED ").subquery(&shared.query).put(" ")
        });
        self.put("SELECT");
        if !query.distinct_on.is_empty() {
            self.scalars((" DISTINCT ON (", ", "), &query.distinct_on).put(")");
        }
        self.each((" ", ", "), &query.targets, |this, (name, value)| match value {
            Scalar::Name(same) if same == name => this.put(name),
            _ => this.scalar(value).put(" AS ").put(name),
        });
        for (position, item) in query.from.iter().enumerate() {
            match &item.join {
                JoinedBy::Cross => self.put(if position == 0 { " FROM " } else { " CROSS JOIN " }).source(&item.source),
                JoinedBy::Left(on) => self.put(" LEFT JOIN ").source(&item.source).put(" ON ").conjunction(on),
                JoinedBy::Full(on) => self.put(" FULL JOIN ").source(&item.source).put(" ON ").conjunction(on),
            };
        }
        self.scalars((" WHERE ", " AND "), &query.filter);
        if let Some(keys) = &query.groups {
            self.put(if keys.is_empty() { " GROUP BY ()" } else { "" }).scalars((" GROUP BY ", ", "), keys);
        }
        self.scalars((" HAVING ", " AND "), &query.having).order(query.order.iter().copied());
        if query.offset != 0 {
            self.put(" OFFSET ").put(query.offset);
        }
        match &query.limit {
            Some(count) if query.with_ties => self.put(" FETCH FIRST (").scalar(count).put(") ROWS WITH TIES"),
            Some(count) => self.put(" LIMIT ").scalar(count),
            None => self,
        }
    }

    fn subquery(&mut self, query: &Select) -> &mut Self {
        self.put("(").select(query).put(")")
    }

    fn source(&mut self, source: &Source) -> &mut Self {
        let names = |columns: &[_], more: &[Name]| columns.iter().map(Name::from).chain(more.iter().copied()).collect();
        let names: Vec<Name> = match source {
            Source::Table(table) => (self.put(if table.only { "ONLY " } else { "" }).put(&table.name), Vec::new()).1,
            Source::Text(sql, columns) => (self.put("(").put(sql).put(")"), names(columns, &[])).1,
            Source::State(layout) => {
                self.put(INTERNAL).put(".").put(&layout.table);
                names(&layout.columns, &Vec::from_iter(layout.extras.iter().map(|(extra, _)| Name::from(*extra))))
            }
            Source::Delta(delta, weight) => {
                self.text += &(self.name_of)(delta);
                names(&delta.columns, &[*weight])
            }
            Source::Previous(columns) => (self.put(PREVIOUS), names(columns, &[WEIGHT])).1,
            Source::Query(query) => (self.subquery(query), Vec::new()).1,
            Source::Lateral(query) => (self.put("LATERAL ").subquery(query), Vec::new()).1,
            Source::UnionAll(branches) => {
                (self.each(("(", " UNION ALL "), branches, Self::select).put(")"), Vec::new()).1
            }
            Source::SharedQuery(shared) => (self.put(shared.name), Vec::new()).1,
            Source::Copies(count) => (self.put(INTERNAL).put(".copies(").scalar(count).put(")"), Vec::new()).1,
        };
        self.aliases += 1;
        let (alias, end) = (Name::Numbered("t", self.aliases), if names.is_empty() { "" } else { ")" });
        self.put(" ").put(alias).each(("(", ", "), names, |this, name| this.put(name)).put(end)
    }

    fn conjunction(&mut self, predicates: &[Scalar]) -> &mut Self {
        if predicates.is_empty() { self.put(true) } else { self.scalars(("(", " AND "), predicates).put(")") }
    }

    /// What it prints needs no parentheses around it.
    fn scalar(&mut self, scalar: &Scalar) -> &mut Self {
        match scalar {
            Scalar::Name(name) => self.put(name),
            Scalar::Integer(value @ 0..) => self.put(value),
            Scalar::Integer(value) => self.put("(").put(value).put(")"),
            Scalar::Boolean(value) => self.put(value),
            Scalar::Null(ty) => self.put("(").put(ty.null()).put(")"),
            Scalar::Attribute(name) => self.put(identifier(name)),
            Scalar::Address => self.put("ctid"),
            Scalar::Expression(expr) => self.put(expr),
            Scalar::Aggregate(call) => self.put(&call.expr),
            Scalar::WindowCall { window, call, tie } => self.window_call(window, *call, *tie),
            Scalar::Compared { comparison, is_negated, side, other } => {
                self.compared(comparison, *is_negated, *side, other)
            }
            Scalar::Same(ty, operands) => self.infix(ty.equals.as_deref().unwrap_or("="), operands),
            Scalar::Unary(function, value) => {
                let (before, after) = match function {
                    Unary::Shifted(seconds) => {
                        return self.put("(").scalar(value).put(format_args!(" + interval '{seconds} s')"));
                    }
                    Unary::Negative => ("(- ", ")"),
                    Unary::Not => ("(NOT ", ")"),
                    Unary::IsNull => ("(", " IS NOT DISTINCT FROM NULL)"),
                    Unary::IsPresent => ("(", " IS DISTINCT FROM NULL)"),
                    Unary::IsNotFalse => ("(", " IS NOT FALSE)"),
                    Unary::IsNotTrue => ("(", " IS NOT TRUE)"),
                    Unary::Clamped => ("trunc(least(greatest(", ", -1e30), 1e30), 10)"),
                    Unary::ToBigint => ("", "::int8"),
                };
                self.put(before).scalar(value).put(after)
            }
            Scalar::Binary(operator, operands) => self.infix(symbol(*operator), operands),
            Scalar::Builtin(function, arguments) => self.builtin(*function, arguments),
            Scalar::Exists(query) => self.put("EXISTS ").subquery(query),
            Scalar::Subquery(query) => self.subquery(query),
            Scalar::ArrayOf(query) => self.put("ARRAY").subquery(query),
        }
    }

    fn infix(&mut self, operator: &str, [a, b]: &[Scalar; 2]) -> &mut Self {
        self.put("(").scalar(a).put(" ").put(operator).put(" ").scalar(b).put(")")
    }

    fn call(&mut self, function: impl Display, arguments: &[Scalar]) -> &mut Self {
        self.put(function).put("(").scalars(("", ", "), arguments).put(")")
    }

    fn builtin(&mut self, function: Builtin, arguments: &[Scalar]) -> &mut Self {
        match (function, arguments) {
            (Builtin::And, _) => self.conjunction(arguments),
            (Builtin::Or, _) => self.scalars(("(", " OR "), arguments).put(")"),
            (Builtin::Array, _) => self.put("ARRAY[").scalars(("", ", "), arguments).put("]"),
            (Builtin::Coalesce, _) => self.call("coalesce", arguments),
            (Builtin::Greatest, _) => self.call("greatest", arguments),
            (Builtin::KeyHash, []) => self.put("0::int8"),
            (Builtin::KeyHash, _) => {
                self.call(format_args!("{INTERNAL}.key_hash"), &arguments[..arguments.len().min(MAX_HASHED_COLUMNS)])
            }
            (Builtin::Image, []) => self.put("''::bytea"),
            (Builtin::Image, _) => {
                let chunks = arguments.chunks(MAX_HASHED_COLUMNS);
                self.each(("(", " || "), chunks, |this, chunk| this.call(format_args!("{INTERNAL}.image"), chunk))
                    .put(")")
            }
            (Builtin::If, _) => {
                let parts = ["(CASE WHEN ", " THEN ", " ELSE "].into_iter().zip(arguments);
                self.each(("", ""), parts, |this, (keyword, value)| this.put(keyword).scalar(value)).put(" END)")
            }
            (Builtin::RowNumber, _) => self.put("(row_number() OVER ())"),
            (Builtin::Count, _) => self.put("count(*)"),
            (Builtin::Sum, _) => self.call("sum", arguments),
            (Builtin::Accumulate(method), _) => {
                let code = Method::ALL.iter().position(|listed| *listed == method).expect("every method has a code");
                self.put(INTERNAL).put(".accumulate(").put(code).scalars((", ", ", "), arguments).put("::int8)")
            }
        }
    }

    fn window_call(&mut self, window: &Window, call: usize, tie: Option<Name>) -> &mut Self {
        let call = &window.calls[call];
        let tie = tie.filter(|_| call.tells_peers_apart());
        // A call that has no use for its frame drops it, since a RANGE offset allows no second key.
        let frame = if call.tells_peers_apart() && call.frame.mode != FrameMode::Rows { "" } else { &call.frame.sql };
        self.put(&call.sql).put(" OVER (").each(("PARTITION BY ", ", "), &window.partition, |this, key| this.put(key));
        self.order(window.order.iter().map(SortBy::from).chain(tie.map(SortBy::from))).put(" ").put(frame).put(")")
    }

    fn compared(&mut self, comparison: &Comparison, is_negated: bool, side: usize, other: &Scalar) -> &mut Self {
        let operator = match &comparison.relation {
            Comparing::Ordering { negator, .. } if is_negated => negator,
            _ => &comparison.operator,
        };
        let cast = if comparison.local_time.is_some() { "::timestamptz" } else { "" };
        self.each(("(", &format!(" {operator} ")), 0..2, |this, position| {
            if position == side { this.scalar(other) } else { this.put(&comparison.operands[position]) }.put(cast)
        });
        // These follow from that, and can use an index on the local time.
        if let Some(local) = comparison.local_time.as_ref().filter(|local| local.side != side) {
            let [less, greater] = if local.side == 0 { ['<', '>'] } else { ['>', '<'] };
            let bounds = [(less, " >= ", " - "), (greater, " <= ", " + ")];
            for (_, bound, sign) in bounds.into_iter().filter(|(unbounded, ..)| !operator.contains(*unbounded)) {
                self.put(" AND ").put(&comparison.operands[local.side]).put(bound).scalar(other).put("::timestamp");
                self.put(sign).put(format_args!("interval '{} s'", local.slack));
            }
        }
        self.put(")")
    }
}

fn symbol(operator: Binary) -> &'static str {
    match operator {
        Binary::Plus => "+",
        Binary::Times => "*",
        Binary::Remainder => "%",
        Binary::BitAnd => "&",
        Binary::Equal => "=",
        Binary::NotEqual => "<>",
        Binary::Less => "<",
        Binary::AtMost => "<=",
        Binary::Greater => ">",
    }
}
