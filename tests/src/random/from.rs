//! FROM items: tables, subqueries, functions and joins of every kind.

use super::Generator;
use super::scope::{Column, Kind, Named, Source, columns_of, exported};
use super::tables::{COLUMNS, TABLES};

const JOINS: [&str; 6] = ["JOIN", "LEFT JOIN", "JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"];
const TABLE_ROWS: usize = 7;
const MOST_ROWS: usize = 150;

impl Generator {
    /// A FROM item with an optional WHERE, which mostly refers to `outer` if there is one.
    pub(super) fn filtered(&mut self, outer: &[Column], depth: usize) -> Source {
        let mut source = self.source(outer, depth);
        let mut conditions = Vec::new();
        if !outer.is_empty() && !self.tape.one_in(3) {
            conditions.push(self.link(&source.columns, outer));
        }
        if self.tape.one_in(3) {
            conditions.push(self.predicate(&[&source.columns, outer].concat(), depth));
        }
        if !conditions.is_empty() {
            source.sql += &format!(" WHERE {}", conditions.join(" AND "));
        }
        source
    }

    pub(super) fn source(&mut self, outer: &[Column], depth: usize) -> Source {
        let source = self.part("source", |g| {
            let (room, named) = (g.room(depth), g.named.len().min(1));
            match g.tape.weighted(&[16, 16 * named, 1, 20 * room, 20 * room, 3 * room, 4 * room]) {
                0 => g.table(),
                1 => {
                    let named = g.tape.pick(&g.named);
                    g.scans += 1;
                    g.aliased(named)
                }
                2 => g.values(),
                3 => {
                    let kinds = g.kinds();
                    let subquery = g.subquery(kinds, outer, depth - 1);
                    g.aliased(subquery)
                }
                4 => g.join(outer, depth - 1),
                5 => g.join_using(outer, depth - 1),
                _ => g.lateral(outer, depth - 1),
            }
        });
        if source.rows > MOST_ROWS { self.thinned(source) } else { source }
    }

    fn table(&mut self) -> Source {
        self.scans += 1;
        let (table, alias) = (self.tape.below(TABLES), self.alias("q"));
        let columns = COLUMNS.map(|(name, kind)| Column { sql: format!("{alias}.{name}"), kind, plain: true });
        Source {
            sql: format!("t{table} {alias}"),
            key: self.keyed[table].then(|| columns[0].clone()),
            columns: columns.into(),
            rows: TABLE_ROWS,
        }
    }

    fn values(&mut self) -> Source {
        let (int, text) = (self.constant(Kind::Int), self.constant(Kind::Text));
        let alias = self.alias("q");
        Source {
            sql: format!("(VALUES (1, 'a'), ({int}, NULL), (NULL, {text}), (1, 'a')) {alias} (c0, c1)"),
            columns: columns_of(&alias, &[Kind::Int, Kind::Text]),
            rows: 4,
            key: None,
        }
    }

    pub(super) fn subquery(&mut self, kinds: Vec<Kind>, outer: &[Column], depth: usize) -> Named {
        let outer = if self.tape.one_in(2) { outer } else { &[] };
        let query = self.query(&kinds, outer, depth);
        Named { sql: format!("({})", query.sql), kinds, rows: query.rows }
    }

    pub(super) fn aliased(&mut self, named: Named) -> Source {
        let alias = self.alias("q");
        Source {
            sql: format!("{} {alias}", named.sql),
            columns: columns_of(&alias, &named.kinds),
            rows: named.rows,
            key: None,
        }
    }

    /// The distinct values of two of a large source's columns.
    fn thinned(&mut self, source: Source) -> Source {
        let kinds = vec![Kind::Int, self.kind()];
        let [a, b] = [0, 1].map(|index| self.column(kinds[index], &source.columns));
        let sql = format!("(SELECT DISTINCT {a} AS c0, {b} AS c1 FROM {})", source.sql);
        self.aliased(Named { sql, kinds, rows: 20 })
    }

    fn join(&mut self, outer: &[Column], depth: usize) -> Source {
        let (left, right) = (self.source(outer, depth), self.source(outer, depth));
        let columns = [&left.columns[..], &right.columns].concat();
        let (mut rows, join) = (left.rows * right.rows, self.tape.pick(&JOINS));
        let sql = if self.tape.one_in(12) {
            format!("({} CROSS JOIN {})", left.sql, right.sql)
        } else {
            rows = rows / 4 + left.rows;
            // PostgreSQL runs a FULL JOIN only on an equality.
            let mut on = match join {
                "FULL JOIN" => self.equality(&left.columns, &right.columns),
                _ => self.link(&left.columns, &right.columns),
            };
            if self.tape.one_in(4) {
                on += &format!(" AND {}", self.predicate(&columns, depth.min(1)));
            }
            format!("({} {join} {} ON {on})", left.sql, right.sql)
        };
        Source { sql, columns, rows, key: None }
    }

    /// USING or NATURAL. Each side's columns are renamed so that they share just one name.
    fn join_using(&mut self, outer: &[Column], depth: usize) -> Source {
        let shared = self.alias("k");
        let mut columns = vec![Column::computed(shared.clone(), Kind::Int)];
        let mut rows = 1;
        let [left, right] = [(); 2].map(|()| {
            let side = if self.tape.one_in(2) {
                let kinds = vec![self.kind(), Kind::Int];
                self.subquery(kinds, outer, depth)
            } else {
                self.scans += 1;
                let sql = format!("t{}", self.tape.below(TABLES));
                Named { sql, kinds: COLUMNS.map(|(_, kind)| kind).into(), rows: TABLE_ROWS }
            };
            let alias = self.alias("q");
            let mut names: Vec<_> = (0..side.kinds.len()).map(|i| format!("{alias}_{i}")).collect();
            names[1].clone_from(&shared);
            for (name, &kind) in names.iter().zip(&side.kinds) {
                columns.push(Column { sql: format!("{alias}.{name}"), kind, plain: true });
            }
            rows *= side.rows;
            format!("{} {alias} ({})", side.sql, names.join(", "))
        });
        let join = self.tape.pick(&JOINS);
        let sql = if self.tape.one_in(3) {
            format!("({left} NATURAL {join} {right})")
        } else {
            format!("({left} {join} {right} USING ({shared}))")
        };
        Source { sql, columns, rows: rows / 4 + TABLE_ROWS, key: None }
    }

    fn lateral(&mut self, outer: &[Column], depth: usize) -> Source {
        let left = self.source(outer, depth);
        let mut right = if self.tape.one_in(8) {
            let sql = format!("rows_of({})", self.column(Kind::Int, &left.columns));
            self.aliased(Named { sql, kinds: vec![Kind::Int, Kind::Text], rows: 3 })
        } else if self.tape.one_in(3) {
            let (alias, bound) = (self.alias("q"), self.column(Kind::Int, &left.columns));
            Source {
                sql: format!("generate_series(1, {bound} % 4) WITH ORDINALITY {alias} (c0, c1)"),
                columns: columns_of(&alias, &[Kind::Int; 2]),
                rows: 3,
                key: None,
            }
        } else {
            let kinds = self.kinds();
            let query = self.query(&kinds, &exported(&left.columns), depth);
            self.aliased(Named { sql: format!("({})", query.sql), kinds, rows: query.rows })
        };
        let join = self.tape.pick(&JOINS[..2]);
        let on = if self.tape.one_in(4) { self.link(&left.columns, &right.columns) } else { "true".into() };
        right.columns.extend(left.columns);
        Source {
            sql: format!("({} {join} LATERAL {} ON {on})", left.sql, right.sql),
            rows: left.rows * right.rows / 2 + 1,
            ..right
        }
    }
}
