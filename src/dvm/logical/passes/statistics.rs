//! Tells whether a key is hot: whether so many rows stand behind one value of it that keeping state
//! costs less than reading them again.

use super::keys;
use crate::dvm::expr::Expr;
use crate::dvm::logical::tree::{NodeId, Op, OpTree, Scan, Table};
use crate::dvm::types::{Column, Columns};
use serde::{Deserialize, Serialize};

/// Reading this many rows again takes about as long as the least refresh.
pub const HOT_ROWS: f64 = 200.0;

/// The planner's guess at the values of an expression.
const COMPUTED_VALUES: f64 = 200.0;

/// How the values of one attribute are spread over its table.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spread {
    pub rows: u64,
    pub distinct: u64,
    /// The rows that have the commonest value.
    pub commonest: u64,
    pub is_guess: bool,
}

impl Spread {
    /// What is assumed of a table that is still small, or has no statistics. State that proves needless
    /// costs a little at every change, but its lack is a cliff. People index what has many values.
    pub fn unknown(is_indexed: bool) -> Self {
        Self { rows: 1_000_000, distinct: if is_indexed { 10_000 } else { 20 }, commonest: 5_000, is_guess: true }
    }

    /// Of a guess, the spread of a single row.
    pub fn unless_guessed(self) -> Self {
        if self.is_guess { Self { rows: 1, distinct: 1, commonest: 0, ..self } } else { self }
    }
}

/// Gives the spread of a table's attribute.
pub type Statistics<'a> = &'a dyn Fn(&Table, &str) -> Spread;

/// Gives the share of a table's rows that pass some predicates, or 1 if the table is small.
pub type Selectivity<'a> = &'a dyn Fn(&Scan, &[Expr]) -> f64;

/// What is known of the rows of one node.
pub struct Estimates<'a> {
    pub tree: &'a OpTree,
    pub rows: NodeId,
    pub statistics: Statistics<'a>,
}

impl Estimates<'_> {
    /// That of the attribute which the column holds, if it is not computed.
    fn spread(&self, column: &Column) -> Option<Spread> {
        let (mut node, mut column) = (&self.tree[self.rows], column);
        loop {
            match &node.op {
                Op::Scan(scan) => {
                    let (_, name) = scan.fields.iter().find(|(field, _)| field == column)?;
                    return Some((self.statistics)(&scan.table, name));
                }
                Op::Union(columns) => column = &columns.iter().find(|(made, _)| made == column)?.1[0],
                Op::Map(computed) if let Some((_, expr)) = computed.iter().find(|(made, _)| made == column) => {
                    column = expr.as_column()?;
                }
                _ => {}
            }
            node = node.inputs.iter().map(|input| &self.tree[*input]).find(|input| input.columns.contains(column))?;
        }
    }

    pub fn distinct(&self, column: &Column) -> f64 {
        match column.ty.oid == self.tree.types.boolean.oid {
            true => 2.0,
            false => self.spread(column).map_or(COMPUTED_VALUES, |spread| spread.distinct as f64),
        }
    }

    pub fn is_key(&self, columns: &Columns) -> bool {
        keys::derive(self.tree, self.rows).get(&self.rows).is_some_and(|key| key.is_subset(columns))
    }

    /// The most rows that agree on the columns. A join is taken to have as many as its largest table.
    pub fn hottest(&self, columns: &Columns) -> f64 {
        if self.is_key(columns) {
            return 1.0;
        }
        let sizes = self.tree.reachable(self.rows).into_iter().filter_map(|id| match &self.tree[id].op {
            Op::Scan(scan) => Some((self.statistics)(&scan.table, &scan.fields.first()?.1).rows),
            _ => None,
        });
        let share = |column| {
            self.spread(column).map_or(1.0 / COMPUTED_VALUES, |spread| spread.commonest as f64 / spread.rows as f64)
        };
        sizes.max().unwrap_or(0) as f64 * columns.iter().map(share).fold(1.0, f64::min)
    }
}
