//! Runs a step of a join with no statement, by looking its keys up in a B-tree.
//!
//! The rows come in the order of their keys. Those that share one, as the halves of an update do, share
//! its lookup.

use super::finder::KeyScan;
use super::prefetch::Prefetcher;
use super::statements::Held;
use crate::batch::sorted::{Item, SortedRows, Sorter};
use crate::batch::{Value, Values, pick};
use crate::dvm::inputs::{KeyJoin, Origin};
use crate::dvm::types::{Family, Type};
use crate::pg::lock::Lock;
use crate::pg::{IndexScan, Oid, Relation, Snapshot};
use hashbrown::HashMap;
use std::hash::BuildHasher;
use std::ops::Range;
use std::rc::Rc;

/// Reading a whole table into a hash costs about as much as looking up this share of its rows.
const LOOKED_UP_SHARE: f64 = 0.25;
const MANY_ROWS: u64 = 10_000;
/// Keys go to the prefetcher in slices of this many.
const SLICE_KEYS: usize = 256;

/// A `KeyJoin` that an index serves.
pub struct IndexJoin<'a> {
    join: &'a KeyJoin,
    table: Relation,
    index: Oid,
    /// The table's column for each field.
    columns: Vec<usize>,
    /// Which of the join's keys the index is searched by, in its order.
    searched: Vec<usize>,
    walk_by: Option<usize>,
}

impl<'a> IndexJoin<'a> {
    /// `None` if the server's planner may know better, for so many rows.
    pub fn new(join: &'a KeyJoin, rows: &Held) -> Option<Self> {
        let table = Relation::open(join.table, Lock::AccessShare);
        let is_alone = table.has_storage() && (join.only || !table.may_have_children());
        let are_many = |count| count > MANY_ROWS && count as f64 > LOOKED_UP_SHARE * table.rows();
        if !is_alone || are_many(rows.rows.count) && table.rows() > MANY_ROWS as f64 {
            return None;
        }
        let attributes = table.attributes();
        let column = |name: &String| attributes.iter().position(|attribute| attribute.name == *name);
        let columns: Vec<_> = join.fields.iter().map(column).collect::<Option<_>>()?;
        let key = |number: &i16| join.keys.iter().position(|(_, field)| attributes[columns[*field]].number == *number);
        let (index, searched) = table.indexes().into_iter().find_map(|index| {
            let searched: Vec<_> = index.keys.iter().map_while(key).collect();
            let settles = searched.len() == join.keys.len() || index.is_unique && searched.len() == index.keys.len();
            (settles && index.is_complete && index.suits_any_snapshot && table.is_in_default_order(&index))
                .then_some((index.oid, searched))
        })?;
        // A wider key that overflows the column's type would start a walk in the wrong place.
        let (first, field) = join.keys[searched[0]];
        let is_ordered = |ty: Rc<Type>| {
            matches!(ty.family, Family::Integer | Family::Ordinal) && (ty.length == 8 || ty.oid == rows.types[first].0)
        };
        let walk_by = Some(columns[field]).filter(|column| is_ordered(attributes[*column].ty()));
        Some(Self { join, table, index, columns, searched, walk_by })
    }

    /// Splits rows into runs that have one key, and leaves out those in whose key is a NULL.
    fn runs<'v>(&self, items: &'v [Item]) -> (Vec<Value<'v>>, Vec<Range<usize>>) {
        let (mut keys, mut runs, width) = (Vec::new(), Vec::<Range<usize>>::new(), self.join.keys.len());
        for (position, item) in items.iter().enumerate() {
            let start = keys.len();
            keys.extend(self.join.keys.iter().map(|(at, _)| item.values().nth(*at).expect("the row has the key")));
            let (earlier, key) = keys.split_at(start);
            match runs.last_mut() {
                _ if key.iter().any(Value::is_null) => {}
                Some(run) if run.end == position && earlier[start - width..] == *key => run.end += 1,
                _ => {
                    runs.push(position..position + 1);
                    continue;
                }
            }
            keys.truncate(start);
        }
        (keys, runs)
    }

    /// Adds the rows joined with the table, less its `change`, which has the fields at those positions.
    /// Returns how many pages it asked for ahead.
    pub fn run(
        &self,
        rows: &SortedRows,
        change: Option<(&Change, &[usize])>,
        sum: &mut Sorter,
        snapshot: &Snapshot,
    ) -> u64 {
        let open = || IndexScan::new(&self.table, self.index, snapshot);
        let (mut scan, mut ahead, mut prefetcher) = (KeyScan::new(open()), None, Prefetcher::new());
        let width = self.join.keys.len();
        rows.blocks(|items| {
            let ((keys, runs), mut previous) = (self.runs(items), Vec::new());
            for (keys, runs) in keys.chunks(SLICE_KEYS * width).zip(runs.chunks(SLICE_KEYS)) {
                for key in keys.chunks(width).take(if prefetcher.is_on { SLICE_KEYS } else { 0 }) {
                    prefetcher.ask(&self.table, ahead.get_or_insert_with(open), &pick(key, &self.searched));
                }
                for (key, run) in keys.chunks(width).zip(runs) {
                    // A hash may agree by chance. An index may hold only some keys, or hold them in fewer bytes.
                    let mut add = |fields: &[Value], weight: i64| {
                        if self.join.keys.iter().zip(key).any(|((_, field), value)| fields[*field] != *value) {
                            return;
                        }
                        for member in &items[run.clone()] {
                            previous.clear();
                            previous.extend(member.values());
                            let value = |origin: &Origin| match origin {
                                Origin::Previous(position) => &previous[*position],
                                Origin::Field(field) => &fields[*field],
                            };
                            sum.push_each(self.join.columns.iter().map(value), member.weight * weight);
                        }
                    };
                    let searched = (width > 1).then(|| pick(key, &self.searched));
                    scan.each(searched.as_deref().unwrap_or(key), self.walk_by, |tuple| {
                        let mut fields = Values::new();
                        self.columns.iter().for_each(|column| fields.push(tuple.get(*column)));
                        add(&fields, 1);
                        true
                    });
                    if let Some((change, positions)) = change {
                        change.each(key, |row| add(&pick(&row.values().collect::<Values>(), positions), -row.weight));
                    }
                }
                prefetcher.end_slice(runs.len() as u64);
            }
        });
        prefetcher.pages
    }
}

/// The change of a joined table, by the hash of its keys.
pub struct Change {
    rows: Rc<SortedRows>,
    /// The positions of the keys.
    keys: Vec<usize>,
    /// For each row, the one before it that has its hash.
    before: Vec<Option<u32>>,
    last: HashMap<u64, u32>,
}

fn hash(key: &[Value]) -> u64 {
    foldhash::fast::FixedState::default().hash_one(key)
}

impl Change {
    /// `None` unless the rows are in memory. They have the join's fields at `positions`. One that is among
    /// `known` is not made again.
    pub fn of(
        join: &KeyJoin,
        rows: &Rc<SortedRows>,
        positions: &[usize],
        known: &mut Vec<Rc<Self>>,
    ) -> Option<Rc<Self>> {
        let keys = Vec::from_iter(join.keys.iter().map(|(_, field)| positions[*field]));
        if let Some(change) = known.iter().find(|change| Rc::ptr_eq(&change.rows, rows) && change.keys == keys) {
            return Some(change.clone());
        }
        let count = u32::try_from(rows.count).ok().filter(|_| rows.is_in_memory())?;
        let (mut last, mut key) = (HashMap::with_capacity(count as usize / 2), Vec::new());
        let chain = |number: u32| {
            key.clear();
            key.extend(keys.iter().filter_map(|position| rows.item(number as usize).values().nth(*position)));
            last.insert(hash(&key), number)
        };
        let before = (0..count).map(chain).collect();
        known.push(Rc::new(Self { rows: rows.clone(), keys, before, last }));
        known.last().cloned()
    }

    /// Visits each row that may have the key.
    #[inline]
    fn each(&self, key: &[Value], mut visit: impl FnMut(Item)) {
        let first = self.last.get(&hash(key)).copied();
        std::iter::successors(first, |number| self.before[*number as usize])
            .for_each(|number| visit(self.rows.item(number as usize)));
    }
}
