//! The change of an operator's rows.

use super::types::Column;
use crate::batch::sorted::SortedRows;
use std::rc::Rc;

/// Consolidated weighted rows. Never empty.
#[derive(Clone)]
pub struct Delta {
    pub rows: Rc<SortedRows>,
    pub columns: Vec<Column>,
}

impl Delta {
    pub fn new(rows: SortedRows, columns: &[Column]) -> Option<Self> {
        (rows.count > 0).then(|| Self { rows: Rc::new(rows), columns: columns.to_vec() })
    }

    pub fn position(&self, column: &Column) -> usize {
        self.columns.iter().position(|held| held == column).expect("the delta holds the column")
    }

    pub fn positions<'a>(&self, columns: impl IntoIterator<Item = &'a Column>) -> Vec<usize> {
        columns.into_iter().map(|column| self.position(column)).collect()
    }
}
