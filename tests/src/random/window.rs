//! Window functions with every kind of frame, and top-N filters.

use super::Generator;
use super::scope::{Column, Kind, Named, Query, Source, list, select_list};

/// The windows of one SELECT.
///
/// Without a key, the SELECT uses only `columns`, and all functions that depend on a row's
/// position share one order over all of them: two orders could pair up equal rows in two ways.
struct Windows {
    columns: Vec<Column>,
    key: Option<Column>,
    /// The name and definition of the shared order, once something uses it.
    shared: Option<(String, String)>,
}

impl Windows {
    fn clause(&self) -> String {
        let clause = |(name, order): &(String, String)| format!(" WINDOW {name} AS ({order})");
        self.shared.as_ref().map(clause).unwrap_or_default()
    }
}

impl Generator {
    pub(super) fn window_query(&mut self, kinds: &[Kind], outer: &[Column], depth: usize) -> Query {
        let (input, mut windows) = self.window_input(outer, depth);
        let items = kinds.iter().enumerate().map(|(index, &kind)| {
            match self.tape.weighted(&[4, if index == 0 { 0 } else { 5 }, 1]) {
                0 => self.window_call(kind, &mut windows),
                1 => self.expression(kind, &windows.columns, 0),
                _ => {
                    let call = self.window_call(kind, &mut windows);
                    format!("greatest({call}, {})", self.column(kind, &windows.columns))
                }
            }
        });
        let items = select_list(items);
        let distinct = if self.tape.one_in(12) { "DISTINCT " } else { "" };
        let sql = format!("SELECT {distinct}{items} FROM {}{}", input.sql, windows.clause());
        Query { sql, rows: input.rows }
    }

    pub(super) fn top_n(&mut self, kinds: &[Kind], outer: &[Column], depth: usize) -> Query {
        let (input, mut windows) = self.window_input(outer, depth);
        let rank = match self.tape.pick(&["row_number", "rank", "row_number", "dense_rank"]) {
            "row_number" => format!("row_number() OVER ({})", self.total_order(&mut windows)),
            function => format!("{function}() OVER ({})", self.partial_order(&windows.columns)),
        };
        let outputs = [&[Column::computed(rank, Kind::Int)], &windows.columns[..]].concat();
        let items = select_list(outputs.iter().map(|column| column.sql.clone()));
        let ranked = self.aliased(Named {
            sql: format!("(SELECT {items} FROM {}{})", input.sql, windows.clause()),
            kinds: outputs.iter().map(|column| column.kind).collect(),
            rows: input.rows,
        });
        let bound = self.tape.pick(&["<= 2", "= 1", "< 4", "= 2", "BETWEEN 2 AND 3"]);
        let items = select_list(self.items(kinds, &ranked.columns, 0));
        let sql = format!("SELECT {items} FROM {} WHERE {} {bound}", ranked.sql, ranked.columns[0].sql);
        Query { sql, rows: input.rows }
    }

    fn window_input(&mut self, outer: &[Column], depth: usize) -> (Source, Windows) {
        let input = if self.tape.one_in(6) {
            let kinds = [Kind::Int, self.kind()];
            self.grouped(&kinds, outer, depth)
        } else {
            self.filtered(outer, depth)
        };
        let count = if input.key.is_some() { input.columns.len() } else { 2 + self.tape.below(3) };
        let columns = self.tape.some(&input.columns, count);
        let windows = Windows { columns, key: input.key.clone(), shared: None };
        (input, windows)
    }

    fn window_call(&mut self, kind: Kind, windows: &mut Windows) -> String {
        let columns = windows.columns.clone();
        let value = self.column(kind, &columns);
        let int = usize::from(kind == Kind::Int);
        let numeric = usize::from(kind == Kind::Numeric);
        let positional = match self.tape.weighted(&[8, 3, 3, 3 * int, 3 * int, numeric]) {
            0 => return self.window_aggregate(kind, windows),
            1 => {
                let function = self.tape.pick(&["lag", "lead"]);
                match self.tape.below(3) {
                    0 => format!("{function}({value})"),
                    1 => format!("{function}({value}, {})", self.tape.pick(&[2, 0, 3, -1])),
                    _ => format!("{function}({value}, 2, {})", self.expression(kind, &columns, 0)),
                }
            }
            2 => {
                let call = self.tape.pick(&["first_value(#)", "last_value(#)", "nth_value(#, 2)"]);
                let order = self.total_order(windows);
                return format!("{} OVER ({order}{})", call.replace('#', &value), self.ordered_frame());
            }
            3 => self.tape.pick(&["row_number()", "row_number()", "ntile(3)"]).into(),
            4 => {
                let function = self.tape.pick(&["rank", "dense_rank"]);
                return format!("{function}() OVER ({})", self.partial_order(&columns));
            }
            _ => {
                let function = self.tape.pick(&["percent_rank", "cume_dist"]);
                return format!("round(({function}() OVER ({}))::numeric, 3)", self.partial_order(&columns));
            }
        };
        format!("{positional} OVER ({})", self.total_order(windows))
    }

    fn window_aggregate(&mut self, kind: Kind, windows: &mut Windows) -> String {
        let columns = windows.columns.clone();
        let (template, argument) = self.aggregate_template(kind);
        let window = match self.tape.weighted(&[2, 2, 5, 3, 2]) {
            0 => self.partition(&columns),
            1 => self.partial_order(&columns),
            2 => self.total_order(windows) + &self.ordered_frame(),
            3 => {
                let (partition, kind) = (self.partition(&columns), self.tape.pick(&[Kind::Int, Kind::Numeric]));
                let by = format!("{}{}", self.column(kind, &columns), self.direction());
                format!("{partition} ORDER BY {by}{}", self.frame("RANGE"))
            }
            _ => self.partial_order(&columns) + &self.frame("GROUPS"),
        };
        let suffix = format!("{} OVER ({})", self.filter(&columns), window.trim_start());
        template.replace('#', &self.expression(argument, &columns, 0)).replace('@', &suffix)
    }

    fn partition(&mut self, columns: &[Column]) -> String {
        match self.tape.weighted(&[3, 6, 1]) {
            0 => String::new(),
            count => format!("PARTITION BY {}", list(&self.tape.some(columns, count))),
        }
    }

    /// An order that may leave ties.
    fn partial_order(&mut self, columns: &[Column]) -> String {
        let count = 1 + self.tape.below(2);
        let by = self.tape.some(columns, count);
        format!("{} ORDER BY {}", self.partition(columns), self.order(&by)).trim_start().into()
    }

    /// An order in which only interchangeable rows tie.
    fn total_order(&mut self, windows: &mut Windows) -> String {
        if let Some(key) = &windows.key {
            return format!("{}, {}", self.partial_order(&windows.columns), key.sql);
        }
        let (name, _) = windows.shared.get_or_insert_with(|| {
            let by = self.tape.some(&windows.columns, windows.columns.len());
            let order = format!("{} ORDER BY {}", self.partition(&windows.columns), self.order(&by));
            (self.alias("o"), order.trim_start().into())
        });
        name.clone()
    }

    /// A frame for a total order, with a leading space unless it is the default one.
    fn ordered_frame(&mut self) -> String {
        match self.tape.weighted(&[2, 6, 1, 1]) {
            0 => String::new(),
            1 => self.frame("ROWS"),
            2 => self.frame("GROUPS"),
            _ => " RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING".into(),
        }
    }

    fn frame(&mut self, unit: &str) -> String {
        const BOUNDS: [&str; 7] = [
            "UNBOUNDED PRECEDING",
            "2 PRECEDING",
            "1 PRECEDING",
            "CURRENT ROW",
            "1 FOLLOWING",
            "2 FOLLOWING",
            "UNBOUNDED FOLLOWING",
        ];
        let start = self.tape.weighted(&[3, 3, 3, 2, 1, 1]);
        let end = if start <= 3 && !self.tape.one_in(2) { BOUNDS[3] } else { self.tape.pick(&BOUNDS[start.max(1)..]) };
        let exclusions = ["", " EXCLUDE CURRENT ROW", " EXCLUDE GROUP", " EXCLUDE TIES"];
        let exclusion = exclusions[self.tape.weighted(&[15, 1, 1, 1])];
        format!(" {unit} BETWEEN {} AND {end}{exclusion}", BOUNDS[start])
    }
}
