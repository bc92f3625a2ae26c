//! Aggregates, GROUP BY, grouping sets and HAVING.

use super::Generator;
use super::scope::{Column, Kind, Query, Source, exported, list, select_list};

/// Calls that no window takes, or that show the order of their rows. Their argument is of their own kind.
fn ordered_templates(kind: Kind) -> &'static [&'static str] {
    match kind {
        Kind::Int => &[
            "(percentile_disc(0.5) WITHIN GROUP (ORDER BY #)@)",
            "(percentile_disc(ARRAY[0.9, 0.3]) WITHIN GROUP (ORDER BY # DESC)@)[2]",
            "(mode() WITHIN GROUP (ORDER BY #)@)",
            "(array_agg(# ORDER BY # NULLS FIRST)@)[2]",
            "cardinality(array_agg(DISTINCT # ORDER BY #)@)",
            "(regr_count(#, nullif(#, 1) ORDER BY #)@)",
        ],
        Kind::Numeric => &[
            "(array_agg(# ORDER BY # DESC)@)[1]",
            "round((percentile_cont(0.25) WITHIN GROUP (ORDER BY #)@)::numeric, 4)",
            "(mode() WITHIN GROUP (ORDER BY # DESC)@)",
            "round((covar_pop(#, abs(#) ORDER BY #)@ + 1e-7)::numeric, 4)",
        ],
        Kind::Text => &[
            "string_agg(#, ',' ORDER BY #)@",
            "string_agg(DISTINCT #, ',' ORDER BY #)@",
            "array_to_string((array_agg(# ORDER BY #)@)[:2], ',', '-')",
            "(percentile_disc(1) WITHIN GROUP (ORDER BY #)@)",
        ],
    }
}

impl Generator {
    pub(super) fn grouped_query(&mut self, kinds: &[Kind], outer: &[Column], depth: usize) -> Query {
        let groups = self.grouped(kinds, outer, depth);
        let aggregates = &groups.columns[groups.columns.len() - kinds.len()..];
        let items = aggregates.iter().map(|aggregate| match self.tape.one_in(2) {
            true => self.expression(aggregate.kind, &groups.columns, depth),
            false => aggregate.sql.clone(),
        });
        let sql = format!("SELECT {} FROM {}", select_list(items), groups.sql);
        Query { sql, rows: groups.rows }
    }

    /// From FROM to HAVING. Its columns are the keys, then an aggregate of each of `kinds`.
    pub(super) fn grouped(&mut self, kinds: &[Kind], outer: &[Column], depth: usize) -> Source {
        let input = self.filtered(outer, depth);
        let count = [1, 0, 2, 3][self.tape.weighted(&[8, 3, 4, 1])];
        let mut columns = self.tape.some(&input.columns, count);
        let mut sql = input.sql;
        let rows = if count == 0 { 1 } else { input.rows.min(5 * count) };
        if count > 0 {
            let keys = list(&columns);
            let clause = match self.tape.weighted(&[16, 3, 1, 1, 1]) {
                0 => keys,
                1 => {
                    let key = &mut columns[0];
                    let key_sql = format!("coalesce({}, {})", key.sql, self.constant(key.kind));
                    *key = Column::computed(key_sql, key.kind);
                    list(&columns)
                }
                sets => {
                    columns.push(Column::computed(format!("grouping({keys})"), Kind::Int));
                    match sets {
                        2 => format!("ROLLUP ({keys})"),
                        3 => format!("CUBE ({keys})"),
                        _ => format!("GROUPING SETS (({keys}), ({}), ())", columns[0].sql),
                    }
                }
            };
            sql += &format!(" GROUP BY {clause}");
        }
        for &kind in kinds {
            columns.push(Column::computed(self.aggregate(kind, &input.columns, depth), kind));
        }
        if self.tape.one_in(5) {
            sql += &format!(" HAVING {}", self.predicate(&columns, depth));
        }
        Source { sql, columns, rows, key: None }
    }

    /// `scope` must hold no outer column, or the call could belong to the outer query.
    pub(super) fn aggregate(&mut self, kind: Kind, scope: &[Column], depth: usize) -> String {
        let (template, argument) = self.aggregate_template(kind);
        let template = match self.tape.weighted(&[8, 2, 3]) {
            1 => template.replace('#', "DISTINCT #"),
            2 => self.tape.pick(ordered_templates(kind)).into(),
            _ => template.into(),
        };
        let argument = if template.contains("ORDER BY") {
            self.column(kind, scope)
        } else {
            self.expression(argument, scope, depth)
        };
        template.replace('#', &argument).replace('@', &self.filter(scope))
    }

    /// A call that gives `kind`, and the kind of its argument. `#` stands for the argument, and
    /// `@` for the place of FILTER and OVER. Quotients of numerics are rounded, because their
    /// length depends on the scale of the inputs.
    pub(super) fn aggregate_template(&mut self, kind: Kind) -> (&'static str, Kind) {
        use Kind::{Int, Numeric, Text};
        self.tape.pick(match kind {
            Int => &[
                ("count(*)@", Int),
                ("(sum(#)@)::bigint", Int),
                ("count(#)@", Int),
                ("min(#)@", Int),
                ("max(#)@", Int),
                ("count(*)@", Int),
                ("(sum(#)@)::bigint", Int),
                ("count(#)@", Text),
                ("(bool_or(# > 1)@)::int", Int),
                ("bit_xor(#)@", Int),
            ][..],
            Numeric => &[
                ("sum(#)@", Numeric),
                ("sum(#)@", Int),
                ("avg(#)@", Int),
                ("round(avg(#)@, 3)", Numeric),
                ("min(#)@", Numeric),
                ("max(#)@", Numeric),
                ("round(var_pop(#)@, 3)", Int),
            ],
            Text => &[("min(#)@", Text), ("max(#)@", Text)],
        })
    }

    pub(super) fn filter(&mut self, scope: &[Column]) -> String {
        match self.tape.one_in(6) {
            true => format!(" FILTER (WHERE {})", self.predicate(&exported(scope), 0)),
            false => String::new(),
        }
    }
}
