//! Types, columns and scalar expressions.
//!
//! Every column has an id that is unique in its tree and is its name in SQL. An expression is
//! printed once, by the server's deparser, in terms of those names; it is then valid wherever its
//! columns are in scope, and is never looked into again.

use super::operators::kernel::Kernel;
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
    /// The type's own `=`, as SQL.
    pub equals: Option<String>,
    pub sortable: bool,
    pub hashable: bool,
    /// Equal values are also identical.
    pub equal_is_identical: bool,
    /// No value is too long for a B-tree entry.
    pub short: bool,
}

impl Type {
    pub fn kind(&self) -> Kind {
        match (self.by_value, self.family) {
            (true, _) if self.length <= 4 => Kind::Narrow,
            (true, _) => Kind::Wide,
            (false, Family::Numeric) => Kind::Numeric,
            (false, _) => Kind::Bytes,
        }
    }

    /// Whether a B-tree can hold every value.
    pub fn fits_btree(&self) -> bool {
        self.sortable && self.short
    }

    /// A typed NULL. A cast would trip a domain's `NOT NULL`.
    pub fn null(&self) -> String {
        match self.is_domain {
            true => format!("(SELECT NULL::{} WHERE false){}", self.sql, self.collate),
            false => format!("NULL::{}{}", self.sql, self.collate),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Column {
    pub id: u32,
    pub ty: Rc<Type>,
}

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

/// A strict B-tree operator applied to two expressions.
#[derive(Clone, Debug)]
pub struct Comparison {
    pub operands: [Expr; 2],
    pub operator: String,
    pub relation: Relation,
    pub local_time: Option<LocalTime>,
}

/// An operand with no time zone that is compared with one that has. Where the clocks change, local
/// times are not in the order of their instants, and two can be the same instant.
#[derive(Clone, Debug)]
pub struct LocalTime {
    pub side: usize,
    /// The operand as a `timestamptz`.
    pub instant: Expr,
    /// The most seconds by which the clocks change.
    pub slack: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Relation {
    /// Agrees with the grouping of either operand.
    Equal,
    /// `<` and its kin, with the operator that is its negation.
    Ordering { negator: String },
}

#[derive(Clone, Debug)]
pub struct Expr {
    /// Needs no parentheses around it.
    pub sql: String,
    pub ty: Rc<Type>,
    pub columns: Columns,
    /// The same computation over Arrow arrays, where there is one.
    pub kernel: Option<Kernel>,
    pub comparison: Option<Rc<Comparison>>,
    /// The cost of one evaluation, in simple operators.
    pub cost: f64,
}

impl Expr {
    /// An expression that we write ourselves.
    pub fn new<'a>(sql: impl Display, ty: &Rc<Type>, columns: impl IntoIterator<Item = &'a Column>) -> Self {
        Self {
            sql: format!("({sql})"),
            ty: ty.clone(),
            columns: columns.into_iter().cloned().collect(),
            kernel: None,
            comparison: None,
            cost: 1.0,
        }
    }

    pub fn as_column(&self) -> Option<&Column> {
        match &self.kernel {
            Some(Kernel::Column(column)) => Some(column),
            _ => None,
        }
    }

    pub fn reads_any(&self, columns: &Columns) -> bool {
        !self.columns.is_disjoint(columns)
    }

    /// For an equality between an expression over `first` and one over `second`: the comparison,
    /// and the position in it of the operand over `second`.
    pub fn equates(&self, first: &Columns, second: &Columns) -> Option<(&Comparison, usize)> {
        self.compares(first, second).filter(|(comparison, _)| comparison.relation == Relation::Equal)
    }

    /// Like `equates`, for any comparison.
    pub fn compares(&self, first: &Columns, second: &Columns) -> Option<(&Comparison, usize)> {
        let comparison = self.comparison.as_deref()?;
        let over = |side: usize, columns| {
            let operand = &comparison.operands[side];
            !operand.columns.is_empty() && operand.columns.is_subset(columns)
        };
        (0..2).find(|side| over(*side, second) && over(1 - side, first)).map(|side| (comparison, side))
    }
}

impl Comparison {
    /// The comparison under `operator`, with `other` in place of one operand.
    pub fn with(&self, operator: &str, side: usize, other: impl Display) -> String {
        let [first, second] = [0, 1].map(|own| if own == side { other.to_string() } else { self.key(own).to_string() });
        let Some(local) = &self.local_time else { return format!("({first} {operator} {second})") };
        let mut sql = format!("{first}::timestamptz {operator} {second}::timestamptz");
        // These follow from that, and can use an index on the local time.
        let [less, greater] = if local.side == 0 { ['<', '>'] } else { ['>', '<'] };
        for (_, bound, sign) in [(less, ">=", '-'), (greater, "<=", '+')].iter().filter(|own| !operator.contains(own.0))
        {
            if side != local.side {
                let (operand, slack) = (&self.operands[local.side], local.slack);
                sql += &format!(" AND {operand} {bound} {other}::timestamp {sign} interval '{slack} s'");
            }
        }
        format!("({sql})")
    }

    /// An operand, in a form whose values differ only if they compare differently.
    pub fn key(&self, side: usize) -> &Expr {
        self.local_time.as_ref().filter(|local| local.side == side).map_or(&self.operands[side], |local| &local.instant)
    }

    /// Whether an operand has `value` as its `key`.
    pub fn has_key(&self, side: usize, value: &Column) -> String {
        match self.local_time.as_ref().filter(|local| local.side == side) {
            Some(_) => self.with(&self.operator, 1 - side, value),
            None => format!("{} {} {value}", self.operands[side], value.ty.equals.as_deref().unwrap_or("=")),
        }
    }
}

impl From<&Column> for Expr {
    fn from(column: &Column) -> Self {
        let kernel = Some(Kernel::Column(column.clone()));
        Self { sql: column.to_string(), kernel, cost: 0.0, ..Self::new("", &column.ty, [column]) }
    }
}

impl Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.sql)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct SortKey {
    pub column: Column,
    pub descending: bool,
    pub nulls_first: bool,
}

impl SortKey {
    pub fn direction(&self) -> String {
        let nulls = if self.nulls_first { "FIRST" } else { "LAST" };
        format!("{} NULLS {nulls}", if self.descending { "DESC" } else { "ASC" })
    }
}

impl Display for SortKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.column, self.direction())
    }
}
