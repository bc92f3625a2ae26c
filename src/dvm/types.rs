//! Types and columns.

use crate::batch::Kind;
use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::rc::Rc;

/// The types that have native kernels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Family {
    Integer,
    /// Ordered like its machine word, but not a number: dates, times and booleans.
    Ordinal,
    Float4,
    Float8,
    Numeric,
    #[default]
    Other,
}

/// A type with its modifier and collation.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Type {
    pub oid: u32,
    pub modifier: i32,
    pub collation: u32,
    /// As written in a cast.
    pub sql: String,
    /// The `COLLATE` clause, or nothing.
    pub collate: String,
    pub length: i16,
    pub by_value: bool,
    pub family: Family,
    pub is_domain: bool,
    /// A table can have a column of it.
    pub storable: bool,
    /// The type of anonymous record, or of an array of them, that its values stand for.
    pub packs: Option<u32>,
    /// The type's own `=`, as SQL.
    pub equals: Option<String>,
    pub sortable: bool,
    pub hashable: bool,
    /// Equal values are also identical.
    pub equal_is_identical: bool,
    /// No value is too long for a B-tree entry.
    pub short: bool,
}

/// A type's OID, modifier and collation: all that the server needs to hold its values.
pub type ColumnType = (u32, i32, u32);

impl Type {
    pub fn column_type(&self) -> ColumnType {
        (self.oid, self.modifier, self.collation)
    }

    pub fn stored_as(&self) -> u32 {
        crate::batch::stored_as(self.oid)
    }

    /// The type that expressions see.
    pub fn unpacked_oid(&self) -> u32 {
        self.packs.unwrap_or(self.oid)
    }

    pub fn kind(&self) -> Kind {
        match (self.by_value, self.family) {
            (true, _) if self.length <= 4 => Kind::Narrow,
            (true, _) => Kind::Wide,
            (false, Family::Numeric) => Kind::Numeric,
            (false, _) => Kind::Bytes,
        }
    }

    /// Whether a value of this type and one of the other are equal exactly when they are identical. A length
    /// or a scale pads values, unless the type is a `varchar`.
    pub fn is_equal_only_if_identical_to(&self, other: &Self) -> bool {
        const VARCHAR: u32 = 1043;
        let is_same = (self.oid, self.collation) == (other.oid, other.collation)
            && (self.modifier == other.modifier || self.oid == VARCHAR);
        is_same && self.equal_is_identical || [self, other].iter().all(|ty| ty.family == Family::Integer)
    }

    /// Whether a B-tree can hold every value.
    pub fn fits_btree(&self) -> bool {
        self.sortable && self.short
    }

    /// Whether it is a `numeric` with no bound on its digits.
    pub fn is_long_number(&self) -> bool {
        self.family == Family::Numeric && !self.short
    }

    /// Whether the key hash has to give all its values the same hash.
    pub fn hashes_alike(&self) -> bool {
        self.equals.is_some() && !self.hashable && !self.equal_is_identical
    }

    /// A typed NULL. A cast would trip a domain's `NOT NULL`.
    pub fn null(&self) -> String {
        match self.is_domain {
            true => format!("(SELECT NULL::{} WHERE false){}", self.sql, self.collate),
            false => format!("NULL::{}{}", self.sql, self.collate),
        }
    }
}

/// A column of a plan. Its id is unique in its tree, and is its name in SQL.
#[derive(Clone, Debug)]
pub struct Column {
    pub id: u32,
    pub ty: Rc<Type>,
}

/// A set of columns, in the order of their ids.
pub type Columns = BTreeSet<Column>;

impl PartialEq for Column {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Column {}

impl PartialOrd for Column {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Column {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.id.cmp(&other.id)
    }
}

impl Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "c{}", self.id)
    }
}
