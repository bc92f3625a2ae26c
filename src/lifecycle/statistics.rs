//! The statistics by which a plan's states are chosen.
//!
//! Each figure is read from the server once, and then kept with the stream table. An ANALYZE therefore
//! never changes what is stored.

use crate::catalog::{self, Build, Spreads};
use crate::dvm::expr::Expr;
use crate::dvm::logical::passes::statistics::Spread;
use crate::dvm::logical::tree::{Scan, Table};
use crate::dvm::sql::{Scalar, Select, Source};
use crate::host::statements::Statements;
use crate::pg::lock::Lock;
use crate::pg::{self, Relation, spi};
use std::cell::RefCell;

/// A table of fewer rows says little of what it will hold.
const TELLING_ROWS: u64 = 1000;

/// A table of fewer rows stays in the processor's caches.
const LARGE_ROWS: u64 = 10_000;

/// What ANALYZE reads by default.
const SAMPLE_ROWS: f64 = 30_000.0;

/// Those of one stream table.
pub struct FrozenStatistics(RefCell<Spreads>);

impl FrozenStatistics {
    pub fn of(id: i64) -> Self {
        Self(Build::find(id).map(|built| built.spreads).unwrap_or_default().into())
    }

    pub fn spread(&self, table: &Table, name: &str) -> Spread {
        let number = number_of(table, name);
        let unknown = || Spread::unknown(table.indexed.iter().any(|indexed| indexed == name));
        let mut spreads = self.0.borrow_mut();
        *spreads
            .entry(table.oid)
            .or_default()
            .entry(number)
            .or_insert_with(|| read(table, number).unwrap_or_else(unknown))
    }

    /// It is kept like the spread of an attribute that no table has, as the rows of its commonest value.
    pub fn selectivity(&self, scan: &Scan, predicates: &[Expr]) -> f64 {
        let attributes = scan.fields.iter().map(|(field, name)| (field, Scalar::Attribute(name.clone())));
        let all = Select::of(Select::of(Source::Table(scan.table.clone())).compute_each(attributes));
        let estimate = || {
            // The server's guess for a table with no statistics says nothing.
            let analysed =
                scan.fields.first().is_some_and(|(_, name)| read(&scan.table, number_of(&scan.table, name)).is_some());
            let rows = |query: &Select| match pg::subtransaction(|| Statements::default().estimate(query)) {
                Err(error) if !error.state.may_be_avoidable() => error.raise(),
                estimate => estimate.ok().map(|rows| rows as u64),
            };
            let figures = analysed.then(|| rows(&all).zip(rows(&all.clone().filter(predicates)))).flatten();
            let (rows, commonest) = figures.filter(|(rows, _)| *rows >= LARGE_ROWS).unwrap_or((1, 1));
            Spread { rows, distinct: 1, commonest, is_guess: false }
        };
        let number = -1 - (scan.fields.first().map_or(0, |(field, _)| field.id) & 0x7FFF) as i16;
        let spread = *self.0.borrow_mut().entry(scan.table.oid).or_default().entry(number).or_insert_with(estimate);
        spread.commonest as f64 / spread.rows as f64
    }

    pub fn into_spreads(self) -> Spreads {
        self.0.into_inner()
    }
}

fn number_of(table: &Table, name: &str) -> i16 {
    let attributes = Relation::open(table.oid, Lock::AccessShare).attributes();
    attributes.iter().find(|attribute| attribute.name == name).expect("the query reads it").number
}

fn read(table: &Table, attribute: i16) -> Option<Spread> {
    let sql = format!(
        "SELECT reltuples::int8,
                greatest(stadistinct, -stadistinct * reltuples, 1)::int8,
                (reltuples * CASE stakind1 WHEN 1 THEN stanumbers1[1] ELSE 0 END)::int8
         FROM pg_statistic JOIN pg_class c ON c.oid = starelid
         WHERE starelid = {} AND staattnum = {attribute} AND reltuples >= {TELLING_ROWS}
         ORDER BY stainherit = {}",
        table.oid, table.only
    );
    let row = catalog::maintain(|| spi::select(&sql)).into_iter().next()?;
    let [rows, distinct, commonest] = [0, 1, 2].map(|position| row[position].word().unwrap_or(0) as u64);
    Some(Spread { rows, distinct, commonest: beyond_chance(commonest, rows).max(rows / distinct), is_guess: false })
}

/// Among many values that are equally common, a sample has some several times by chance. This takes three
/// standard errors off the rows that the commonest seems to have.
fn beyond_chance(commonest: u64, rows: u64) -> u64 {
    let unsampled_per_sampled = (rows as f64 / SAMPLE_ROWS - 1.0).max(0.0);
    commonest.saturating_sub((3.0 * (commonest as f64 * unsampled_per_sampled).sqrt()) as u64)
}

/// Whether two plans were given different figures for some attribute.
pub fn conflict(a: &Spreads, b: &Spreads) -> bool {
    let differs = |table, attribute, spread| {
        b.get(table).and_then(|of_table| of_table.get(attribute)).is_some_and(|other| other != spread)
    };
    a.iter().any(|(table, spreads)| spreads.iter().any(|(attribute, spread)| differs(table, attribute, spread)))
}
