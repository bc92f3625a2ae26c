//! The rows of a recursive CTE, each with its level. The recursive term reads them as it would any input,
//! so `dR[i] = step(dR[i-1], new(S)) + step(old(R[i-1]), dS)` follows from the ordinary rules. The plan
//! feeds what that term gives back in here, a level at a time and the lowest first. Each level is thus
//! final before the next is touched, and no row that never existed runs round a cycle.
//!
//! Under UNION a row stands at the lowest level at which it is derived, and its derivations are counted
//! for every level. When it loses its level, its other derivations go back to wait for their turn. If
//! those came of a cycle through the row itself, they have been cancelled by then.

use super::stored::StoredRows;
use super::{Context, Description, Operator, Work};
use crate::batch::sorted::{Place, Sorter};
use crate::batch::{Row, Value};
use crate::dvm::delta::Delta;
use crate::dvm::evaluate::{Comparator, compare_keys};
use crate::dvm::logical::tree::NodeId;
use crate::dvm::state::{Extra, Layout, Locator};
use crate::dvm::types::{Column, Columns};
use crate::error::{Error, OrRaise};
use serde::{Deserialize, Serialize};
use std::rc::Rc;

/// Keeps the rows of all levels of UNION ALL.
pub struct Levels(StoredRows);

impl Levels {
    pub fn new(context: &Context, id: NodeId) -> Self {
        Self(StoredRows::of_output(context, id))
    }
}

impl Operator for Levels {
    fn reads(&self) -> Vec<NodeId> {
        Vec::new()
    }

    fn step(&self, changes: &[Option<Delta>], work: &mut Work) -> Option<Delta> {
        self.0.store(changes.first()?.clone()?, work)
    }

    fn describe(&self) -> Description {
        Description::new("WorkTable", "rows_by_level")
    }

    fn layout(&self) -> Option<&Rc<Layout>> {
        Some(&self.0.layout)
    }
}

/// How often a row is derived at one level.
#[derive(Serialize, Deserialize)]
struct Derivations {
    level: i64,
    /// Its values, if equal ones can differ.
    spelling: Option<Row>,
    count: i64,
}

/// Keeps the rows of all levels of UNION.
pub struct DistinctLevels {
    /// The level, and then the values.
    columns: Vec<Column>,
    layout: Rc<Layout>,
}

/// What one level makes of the stored rows.
struct Outcome {
    change: Sorter,
    deferred: Sorter,
}

impl DistinctLevels {
    pub fn new(context: &Context, columns: &[Column]) -> Self {
        let mut layout = context.new_layout(columns.to_vec(), 0);
        layout.locator = Locator::best(&layout.types(), (1..columns.len()).collect());
        layout.extras.push((Extra::Encoded, context.tree.types.bytes.clone()));
        Self { columns: columns.to_vec(), layout: Rc::new(layout) }
    }

    /// `changes` are of one level, and have equal values.
    fn change_row(
        &self,
        changes: &[(Row, i64)],
        place: Place,
        order: &[Comparator],
        outcome: &mut Outcome,
        work: &Work,
    ) {
        let (row, width, mut old, mut all) = (&changes[0].0, self.columns.len(), None, Vec::<Derivations>::new());
        work.state().find(row, place, &mut |address, stored| {
            if compare_keys(order, &stored[1..], &row[1..]).is_eq() {
                let decoded = postcard::from_bytes(stored[width + 1].bytes().unwrap_or_default());
                all = decoded.map_err(|_| Error::damaged("the state of a recursion")).or_raise();
                old = Some((address, Row::from_iter(stored[..width].iter().map(Value::owned))));
            }
            old.is_none()
        });
        let level = row[0].word().expect("a level is a bigint");
        let has_spellings = self.columns[1..].iter().any(|column| !column.ty.equal_is_identical);
        for (row, count) in changes {
            let spelling = has_spellings.then(|| row[1..].to_vec());
            match all.iter_mut().find(|known| known.level == level && known.spelling == spelling) {
                Some(known) => known.count += count,
                None => all.push(Derivations { level, spelling, count: *count }),
            }
        }
        all.retain(|derivations| derivations.count != 0);
        all.sort_by_key(|derivations| derivations.level);
        if all.iter().any(|derivations| derivations.count < 0) {
            Error::damaged("the state of a recursion").raise();
        }
        let row_of = |derivations: &Derivations| {
            [&[derivations.level.into()], derivations.spelling.as_deref().unwrap_or(&row[1..])].concat()
        };
        let new = all.first().filter(|first| first.level <= level).map(row_of);
        if new.is_none() {
            all.iter().for_each(|derivations| outcome.deferred.push(&row_of(derivations), derivations.count));
        }
        old.iter().for_each(|(_, row)| outcome.change.push(row, -1));
        new.iter().for_each(|row| outcome.change.push(row, 1));
        let encoded = || postcard::to_stdvec(&all).expect("writing to memory succeeds");
        let new = new.map(|row| [row, vec![place.0.into(), encoded().into()]].concat());
        work.state().write(old.map(|(address, _)| (address, &[][..])), new.as_deref());
    }
}

impl Operator for DistinctLevels {
    fn reads(&self) -> Vec<NodeId> {
        Vec::new()
    }

    fn step(&self, changes: &[Option<Delta>], work: &mut Work) -> Option<Delta> {
        let (level, mut placer, mut placed) =
            (changes.first()?.as_ref()?, self.layout.placer(work.evaluate), work.sorter());
        level.rows.each(|row, weight| placed.push_at(placer.place(row), row, weight));
        let order = Vec::from_iter(self.columns[1..].iter().map(|column| work.evaluate.comparator(&column.ty)));
        let compare = |(a, _): &(Row, i64), (b, _): &(Row, i64)| compare_keys(&order, &a[1..], &b[1..]);
        let mut outcome = Outcome { change: work.sorter(), deferred: work.sorter() };
        placed.finish().places(|items| {
            let mut rows =
                Vec::from_iter(items.iter().map(|item| (item.values().map(Value::into_owned).collect(), item.weight)));
            rows.sort_by(compare);
            for equal in rows.chunk_by(|a, b| compare(a, b).is_eq()) {
                self.change_row(equal, items[0].place, &order, &mut outcome, work);
            }
        });
        work.deferred = work.finish(outcome.deferred, &self.columns);
        work.finish(outcome.change, &self.columns)
    }

    fn describe(&self) -> Description {
        Description::new("WorkTable", "derivations_by_level")
    }

    fn layout(&self) -> Option<&Rc<Layout>> {
        Some(&self.layout)
    }
}

/// The CTE as its readers see it. It reads the two terms, but is given the change of all levels.
pub struct Recursion {
    terms: NodeId,
    columns: Columns,
}

impl Recursion {
    pub fn new(context: &Context, id: NodeId) -> Self {
        Self { terms: context.tree[id].inputs[1], columns: context.tree[id].columns.clone() }
    }
}

impl Operator for Recursion {
    fn reads(&self) -> Vec<NodeId> {
        vec![self.terms]
    }

    fn step(&self, changes: &[Option<Delta>], work: &mut Work) -> Option<Delta> {
        work.narrowed(changes[0].as_ref()?, &self.columns)
    }

    fn describe(&self) -> Description {
        Description::new("Recursion", "level_by_level")
    }
}
