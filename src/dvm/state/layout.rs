//! The columns and indexes of a state.

use crate::batch::sorted::Place;
use crate::batch::{Image, Value, pick};
use crate::dvm::evaluate::{Evaluate, Hasher};
use crate::dvm::types::{Column, Family, Type};
use std::rc::Rc;

/// A function takes at most 100 arguments, and a few columns find a row as well as all.
pub const MAX_HASHED_COLUMNS: usize = 64;

/// The OID of the type of an image.
const BYTEA: u32 = 17;

/// How a table's rows are found: by an index on the columns at these positions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Locator {
    /// With no columns, there is no index and the table is scanned.
    Columns(Vec<usize>),
    Hash(Vec<usize>),
    /// The hash of their image, which finds only identical values.
    Image(Vec<usize>),
}

impl Locator {
    pub fn hash(positions: impl IntoIterator<Item = usize>) -> Self {
        let positions: Vec<_> = positions.into_iter().take(MAX_HASHED_COLUMNS).collect();
        if positions.is_empty() { Self::Columns(positions) } else { Self::Hash(positions) }
    }

    /// The columns themselves where a B-tree can hold them, and otherwise their hash.
    pub fn best(types: &[Rc<Type>], key: Vec<usize>) -> Self {
        let is_direct = key.len() <= 3 && key.iter().all(|position| types[*position].fits_btree());
        if is_direct { Self::Columns(key) } else { Self::hash(key) }
    }

    /// For a table in which only identical rows are looked for: a locator that tells them apart even if
    /// one of their types has no hash function.
    pub fn or_image(self, types: &[Rc<Type>]) -> Self {
        match self {
            Self::Hash(positions) if positions.iter().any(|position| types[*position].hashes_alike()) => {
                Self::Image(positions)
            }
            other => other,
        }
    }

    pub fn positions(&self) -> &[usize] {
        let (Self::Columns(positions) | Self::Hash(positions) | Self::Image(positions)) = self;
        positions
    }
}

/// Gives rows with equal keys the same place, and keeps places in key order where that is cheap.
pub struct Placer<'a> {
    positions: &'a [usize],
    hasher: Hasher,
    is_ordered: bool,
}

impl<'a> Placer<'a> {
    /// `types` are those of the table's columns.
    pub fn new(locator: &'a Locator, types: &[Rc<Type>], evaluate: &dyn Evaluate) -> Self {
        let keys: Vec<_> = locator.positions().iter().map(|position| &*types[*position]).collect();
        let is_ordered = matches!(locator, Locator::Columns(_))
            && keys.first().is_some_and(|ty| matches!(ty.family, Family::Integer | Family::Ordinal));
        let hasher = match locator {
            Locator::Image(_) => {
                let mut of_bytes = evaluate.hasher(&[&Type { oid: BYTEA, ..Type::default() }]);
                Box::new(move |row: &[Value], positions: &[usize]| {
                    of_bytes(&[Image::of(&pick(row, positions)).into()], &[0])
                })
            }
            _ => evaluate.hasher(&keys),
        };
        Self { positions: locator.positions(), hasher, is_ordered }
    }

    /// Under a hash locator, the place starts with the hash.
    #[inline]
    pub fn place(&mut self, row: &[Value]) -> Place {
        let hash = (self.hasher)(row, self.positions);
        (if self.is_ordered { row[self.positions[0]].word().unwrap_or(i64::MAX) } else { hash }, hash as u32)
    }
}

/// A column that a state has for its operator's own use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extra {
    /// A `bigint`: the hash of the locator's columns, or in an ordered state, of the partition's.
    Hash,
    /// A `bytea` that only the operator can read.
    Encoded,
    /// A `bigint` that orders rows whose keys are equal.
    Tie,
    /// A `boolean`: the row's keys are too long for the main index.
    Long,
}

impl Extra {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Hash => "hash",
            Self::Encoded => "state",
            Self::Tie => "tie",
            Self::Long => "long",
        }
    }
}

/// A column of a state, as an index sorts it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IndexColumn {
    pub position: usize,
    pub descending: bool,
    pub nulls_first: bool,
}

/// An index on the hash, these keys and the tie.
#[derive(Clone, Debug)]
pub struct OrderedIndex {
    pub keys: Vec<IndexColumn>,
    /// Rows can be too long for it. Those have an index on only the hash and the tie.
    pub has_long_rows: bool,
}

/// Which of a state's rows a change tends to reach. Storage is tuned by it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Churn {
    Scattered,
    /// The same rows are updated again and again.
    Groups,
    /// The few rows beside it.
    Neighbours,
    /// All the rows after it.
    Followers,
}

impl Churn {
    /// Of more groups than this, a refresh seldom changes most.
    const FEW_GROUPS: f64 = 30_000.0;

    /// The percentage to fill pages to, for a table of about so many rows. Where all rows of a page change
    /// at once, room for them keeps the updates out of the indexes.
    pub fn fillfactor(self, rows: impl FnOnce() -> f64) -> u8 {
        match self {
            Self::Followers => 45,
            Self::Groups if rows() <= Self::FEW_GROUPS => 45,
            _ => 90,
        }
    }
}

/// A state's rows hold `columns`, and then `extras`.
#[derive(Clone, Debug)]
pub struct Layout {
    /// The state table's name, without its schema.
    pub table: String,
    pub columns: Vec<Column>,
    pub extras: Vec<(Extra, Rc<Type>)>,
    pub locator: Locator,
    /// If there is one, it is the main index, and the locator only gives the tie.
    pub order: Option<OrderedIndex>,
    /// Rows for which this column is NULL are state, but not output.
    pub present: Option<Column>,
    pub churn: Churn,
    /// The stream table's own rows stand in for most of the state's. The operator knows these of its
    /// columns when it looks one up.
    pub result_key: Option<Vec<usize>>,
}

impl Layout {
    pub fn position(&self, column: &Column) -> usize {
        self.columns.iter().position(|held| held == column).expect("the state holds the column")
    }

    pub fn positions<'a>(&self, columns: impl IntoIterator<Item = &'a Column>) -> Vec<usize> {
        columns.into_iter().map(|column| self.position(column)).collect()
    }

    /// The position of an extra in the state's rows.
    pub fn extra(&self, extra: Extra) -> usize {
        self.columns.len() + self.extras.iter().position(|(held, _)| *held == extra).expect("the state has the extra")
    }

    /// Of the columns, and then of the extras.
    pub fn types(&self) -> Vec<Rc<Type>> {
        self.columns.iter().map(|column| &column.ty).chain(self.extras.iter().map(|(_, ty)| ty)).cloned().collect()
    }

    pub fn placer(&self, evaluate: &dyn Evaluate) -> Placer<'_> {
        Placer::new(&self.locator, &self.types(), evaluate)
    }
}
