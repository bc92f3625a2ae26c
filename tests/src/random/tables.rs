//! The tables of a random case, and the changes made to them.

use fastrand::Rng;

use super::scope::Kind;
use crate::case::Step;

pub const TABLES: usize = 3;
pub const COLUMNS: [(&str, Kind); 5] =
    [("id", Kind::Int), ("a", Kind::Int), ("b", Kind::Int), ("n", Kind::Numeric), ("s", Kind::Text)];
const STEPS: usize = 6;

/// The values that tables hold and that queries compare with.
pub fn domain(kind: Kind) -> &'static [&'static str] {
    match kind {
        Kind::Int => &["1", "2", "0", "3"],
        Kind::Numeric => &["1.0", "1.00", "2.5", "-0.75", "2"],
        Kind::Text => &["'a'", "'b'", "'ab'", "''"],
    }
}

pub struct Tables {
    keyed: [bool; TABLES],
}

impl Tables {
    pub fn new(rng: &mut Rng) -> Self {
        Self { keyed: std::array::from_fn(|_| rng.bool()) }
    }

    pub fn keyed(&self) -> Vec<bool> {
        self.keyed.to_vec()
    }

    pub fn setup(&self, rng: &mut Rng) -> String {
        let mut sql = String::new();
        for table in 0..TABLES {
            let key = if self.keyed[table] { " PRIMARY KEY" } else { "" };
            let b = pick(rng, &["int", "bigint"]);
            let n = pick(rng, &["numeric", "numeric(8,2)"]);
            sql += &format!("CREATE TABLE t{table} (id int{key}, a int, b {b}, n {n}, s text);\n");
            if rng.bool() {
                let columns = pick(rng, &["a", "b", "a, b", "s, n DESC"]);
                sql += &format!("CREATE INDEX ON t{table} ({columns});\n");
            }
            // A key is taken to be hot unless the statistics of a large table say otherwise.
            if rng.u32(..4) == 0 {
                sql += &format!("INSERT INTO t{table} SELECT g, g, g, g, g FROM generate_series(1, 1000) g;\n");
                sql += &format!("ANALYZE t{table};\nDELETE FROM t{table};\n");
            }
            let rows = rng.usize(3..=8);
            sql += &format!("{};\n", self.insert(rng, table, rows));
            if rng.u32(..3) == 0 {
                sql += &format!("ANALYZE t{table};\n");
            }
        }
        sql
    }

    /// Each step has a statement a line.
    pub fn steps(&self, rng: &mut Rng) -> Vec<Step> {
        let step = |_| Step {
            script: (0..rng.usize(1..=6)).map(|_| self.change(rng) + ";\n").collect(),
            may_recompute: false,
        };
        (0..STEPS).map(step).collect()
    }

    fn insert(&self, rng: &mut Rng, table: usize, count: usize) -> String {
        let mut rows: Vec<String> = Vec::new();
        for _ in 0..count {
            let mut row = COLUMNS.map(|(_, kind)| value(rng, kind).to_string());
            if self.keyed[table] {
                row[0] = rng.u32(..12).to_string();
            }
            let copy = rows.last().filter(|_| !self.keyed[table] && rng.u32(..3) == 0);
            rows.push(copy.cloned().unwrap_or(format!("({})", row.join(", "))));
        }
        let conflicts = if self.keyed[table] { " ON CONFLICT DO NOTHING" } else { "" };
        format!("INSERT INTO t{table} VALUES {}{conflicts}", rows.join(", "))
    }

    fn change(&self, rng: &mut Rng) -> String {
        let table = rng.usize(..TABLES);
        let (column, kind) = pick(rng, &COLUMNS[1..]);
        let rows = if rng.bool() {
            let offset = rng.u32(..4);
            format!("ctid = (SELECT ctid FROM t{table} ORDER BY {column}, id, a, b, n, s OFFSET {offset} LIMIT 1)")
        } else {
            let (column, kind) = pick(rng, &COLUMNS);
            format!("{column} IS NOT DISTINCT FROM {}", value(rng, kind))
        };
        match rng.u32(..40) {
            0 => format!("DELETE FROM t{table}"),
            1 => format!("UPDATE t{table} SET a = b, b = a"),
            2..4 => format!("UPDATE t{table} SET id = (SELECT max(id) + 1 FROM t{table}) WHERE id = {}", rng.u32(..4)),
            4..12 => format!("DELETE FROM t{table} WHERE {rows}"),
            12..26 => format!("UPDATE t{table} SET {column} = {} WHERE {rows}", value(rng, kind)),
            _ => {
                let count = rng.usize(1..=3);
                self.insert(rng, table, count)
            }
        }
    }
}

fn pick<T: Copy>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())]
}

fn value(rng: &mut Rng, kind: Kind) -> &'static str {
    if rng.u32(..5) == 0 { "NULL" } else { pick(rng, domain(kind)) }
}
