//! Random inserts, updates and deletes on a case's tables, built from values they have held.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::case::Case;
use crate::{Session, SqlError};

const COLUMNS: &str = "
SELECT c.oid::regclass::text, quote_ident(a.attname), a.attnotnull,
       a.atttypid IN ('int4'::regtype, 'int8'::regtype) AND EXISTS (
           SELECT FROM pg_index WHERE indrelid = c.oid AND indisunique AND indkey[0] = a.attnum)
FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid
WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition
  AND c.relnamespace::regnamespace::text !~ '^(pg|information_schema)'
  AND a.attnum > 0 AND NOT a.attisdropped AND a.attgenerated = '' AND a.attidentity <> 'a'";

/// For each column, the constants to draw from.
type Table = BTreeMap<String, BTreeSet<String>>;

pub struct Churn {
    rng: Rng,
    tables: BTreeMap<String, Table>,
}

impl Churn {
    /// Call it before the stream tables exist, so that it sees the sources alone.
    pub fn new(db: &Session, seed: u64) -> Result<Self, SqlError> {
        let mut tables = BTreeMap::<String, Table>::new();
        for row in db.try_run(COLUMNS)? {
            let row: Vec<String> = row.into_iter().flatten().collect();
            let [table, column, not_null, is_key] = row.try_into().expect("four columns");
            let seen = tables.entry(table).or_default().entry(column).or_default();
            if is_key == "t" {
                seen.extend((900..912).map(|spare| format!("'{spare}'")));
            }
            if not_null == "f" {
                seen.insert("NULL".into());
            }
        }
        let rng = Rng::with_seed(seed);
        let mut churn = Self { rng, tables };
        churn.remember_values(db)?;
        Ok(churn)
    }

    pub fn remember_values(&mut self, db: &Session) -> Result<(), SqlError> {
        for (table, columns) in &mut self.tables {
            for (column, seen) in columns {
                let values = format!("SELECT quote_nullable({column}) FROM {table} ORDER BY 1 LIMIT 200");
                seen.extend(db.try_run(&values)?.into_iter().flatten().flatten());
            }
        }
        Ok(())
    }

    /// Commits a few changes, skipping any that a constraint or one of the queries rejects.
    /// Returns the statements applied.
    pub fn mutate(&mut self, db: &Session, case: &Case) -> Result<String, SqlError> {
        let queries: String = case.streams().map(|s| format!("{}\n;", s.query)).collect();
        let mut applied = String::new();
        for _ in 0..self.rng.usize(2..=8) {
            let statement = self.statement();
            match db.try_run(&format!("{statement}; {queries}")) {
                Ok(_) => applied += &format!("\n    {statement:.300};"),
                Err(error) if matches!(&error.code[..2], "21" | "22" | "23") => {}
                Err(error) => return Err(error),
            }
        }
        Ok(applied)
    }

    fn statement(&mut self) -> String {
        let rng = &mut self.rng;
        let (table, columns) = rng.choice(&self.tables).expect("the case has a table");
        let names: Vec<_> = columns.keys().map(String::as_str).collect();
        let values = columns.values();
        let row: Vec<_> = values.map(|seen| rng.choice(seen).map_or("NULL", String::as_str)).collect();
        let some_rows = format!(
            "(tableoid, ctid) IN (SELECT tableoid, ctid FROM {table} t ORDER BY md5((t.*)::text || {}) LIMIT {})",
            rng.u32(..999),
            rng.u32(1..=2),
        );
        let column = rng.usize(..names.len());
        match rng.u32(..10) {
            0 => format!("DELETE FROM {table} WHERE {some_rows}"),
            1..5 => format!("UPDATE {table} SET {} = {} WHERE {some_rows}", names[column], row[column]),
            _ => format!("INSERT INTO {table} ({}) VALUES ({})", names.join(", "), row.join(", ")),
        }
    }
}
