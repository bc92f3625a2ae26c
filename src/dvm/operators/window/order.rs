//! Which partition a row of a window's state is in, and where in it.

use super::partition::{OrderedState, Seek};
use crate::batch::{Row, Value};
use crate::dvm::evaluate::{Comparator, Evaluate, compare_nullable};
use crate::dvm::logical::window::Window;
use crate::dvm::state::{Cursor, IndexColumn, Layout};
use std::cmp::Ordering;

/// A sort key, with its type's order.
pub struct ComparedKey {
    pub position: usize,
    pub descending: bool,
    pub nulls_first: bool,
    compare: Comparator,
}

impl ComparedKey {
    pub fn new(IndexColumn { position, descending, nulls_first }: IndexColumn, compare: Comparator) -> Self {
        Self { position, descending, nulls_first, compare }
    }

    /// The keys of an ordered state.
    pub fn all(layout: &Layout, evaluate: &dyn Evaluate) -> Vec<Self> {
        let keys = layout.order.iter().flat_map(|order| &order.keys);
        keys.map(|key| Self::new(*key, evaluate.comparator(&layout.columns[key.position].ty))).collect()
    }
}

pub fn compare_by(keys: &[ComparedKey], a: &[Value], b: &[Value]) -> Ordering {
    let mut keys = keys.iter().map(|key| {
        let (a, b) = (&a[key.position], &b[key.position]);
        let is_reversed = if a.is_null() || b.is_null() { key.nulls_first } else { key.descending };
        if is_reversed { compare_nullable(&key.compare, b, a) } else { compare_nullable(&key.compare, a, b) }
    });
    keys.find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal)
}

/// Compares the rows of a window's state, and reads them in order.
pub struct PartitionOrder<'a> {
    pub state: &'a dyn OrderedState,
    pub evaluate: &'a dyn Evaluate,
    partition: Vec<(usize, Comparator)>,
    pub order: Vec<ComparedKey>,
    /// The columns before the hash.
    width: usize,
    /// The bytes of rows that a walk may buffer.
    pub budget: usize,
}

impl<'a> PartitionOrder<'a> {
    pub fn new(
        window: &Window,
        layout: &Layout,
        state: &'a dyn OrderedState,
        evaluate: &'a dyn Evaluate,
        budget: usize,
    ) -> Self {
        let sortable = window.partition.iter().filter(|column| column.ty.sortable);
        let partition = sortable.map(|column| (layout.position(column), evaluate.comparator(&column.ty))).collect();
        Self {
            state,
            evaluate,
            partition,
            order: ComparedKey::all(layout, evaluate),
            width: layout.columns.len(),
            budget,
        }
    }

    fn extra(&self, row: &[Value], offset: usize) -> i64 {
        row[self.width + offset].word().unwrap_or(0)
    }

    pub fn hash(&self, row: &[Value]) -> i64 {
        self.extra(row, 0)
    }

    pub fn is_long(&self, row: &[Value]) -> bool {
        self.extra(row, 2) != 0
    }

    pub fn tie(&self, row: &Row) -> i64 {
        self.extra(row, 1)
    }

    pub fn set_tie(&self, row: &mut Row, tie: i64) {
        row[self.width + 1] = Value::Word(tie);
    }

    pub fn compare_partitions(&self, a: &[Value], b: &[Value]) -> Ordering {
        let mut keys =
            self.partition.iter().map(|(position, compare)| compare_nullable(compare, &a[*position], &b[*position]));
        self.hash(a).cmp(&self.hash(b)).then_with(|| keys.find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal))
    }

    pub fn compare_keys(&self, a: &[Value], b: &[Value]) -> Ordering {
        compare_by(&self.order, a, b)
    }

    pub fn compare_places(&self, a: &Row, b: &Row) -> Ordering {
        self.compare_keys(a, b).then_with(|| self.tie(a).cmp(&self.tie(b)))
    }

    /// Puts changes in the order that `maintain` takes, a deletion before its insertion.
    pub fn sort(&self, changes: &mut [(Row, i64)]) {
        changes.sort_unstable_by(|(a, a_weight), (b, b_weight)| {
            self.compare_partitions(a, b).then_with(|| self.compare_places(a, b)).then(a_weight.cmp(b_weight))
        });
    }

    pub fn seek(&self, row: &Row, seek: Seek) -> Cursor<'_> {
        // An index scan that is asked again after its end starts over.
        let rows = self.state.seek(row, seek).fuse();
        let row = row.clone();
        Box::new(rows.filter(move |entry| self.compare_partitions(&entry.values, &row).is_eq()))
    }
}
