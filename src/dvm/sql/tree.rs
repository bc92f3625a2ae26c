//! Queries as values, and the ways to put them together.

use crate::dvm::accumulators::Method;
use crate::dvm::delta::Delta;
use crate::dvm::expr::{Comparison, Expr, SortKey};
use crate::dvm::logical::aggregate::AggregateCall;
use crate::dvm::logical::tree::Table;
use crate::dvm::logical::window::Window;
use crate::dvm::state::{Extra, Layout};
use crate::dvm::types::{Column, Type};
use std::collections::BTreeMap;
use std::rc::Rc;

/// What a value is called within a query.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Name {
    Column(u32),
    /// A value that a rule needs for itself.
    Helper(&'static str),
    /// One of several such values.
    Numbered(&'static str, usize),
}

/// The weight of a delta's rows, unless it is given another name.
pub const WEIGHT: Name = Name::Helper("w");

/// A function of one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unary {
    Negative,
    Not,
    /// These two test the value itself, and never the fields of a row.
    IsNull,
    IsPresent,
    IsNotFalse,
    IsNotTrue,
    /// A number cut down to a few dozen digits, which keeps the order of numbers.
    Clamped,
    /// A time, so many seconds later.
    Shifted(i64),
    ToBigint,
}

/// An operator on numbers or times, or an equality of images or arrays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    Plus,
    Times,
    Remainder,
    BitAnd,
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
}

/// A function of any number of values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Builtin {
    And,
    Or,
    Array,
    Coalesce,
    Greatest,
    /// The hash that a state keeps of these values.
    KeyHash,
    /// Bytes that are the same only for identical values.
    Image,
    /// `CASE`, of a condition, a result and perhaps another result.
    If,
    /// Numbers the rows as they come.
    RowNumber,
    /// The aggregates. `Accumulate` takes a value and its weight, and gives an encoded `Part`.
    Count,
    Sum,
    Accumulate(Method),
}

/// A value.
#[derive(Clone)]
pub enum Scalar {
    Name(Name),
    Integer(i64),
    Boolean(bool),
    Null(Rc<Type>),
    /// A column of the user's table that the query reads, by its name there.
    Attribute(String),
    /// The address of the row of the one state that the query reads.
    Address,
    /// These three are the user's.
    Expression(Rc<Expr>),
    Aggregate(Rc<AggregateCall>),
    /// One of the window's calls. `tie` orders peers wherever the call can tell them apart.
    WindowCall {
        window: Rc<Window>,
        call: usize,
        tie: Option<Name>,
    },
    /// A user's comparison or its negation, with `other` in the place of one operand.
    Compared {
        comparison: Rc<Comparison>,
        is_negated: bool,
        side: usize,
        other: Box<Scalar>,
    },
    /// The type's own equality.
    Same(Rc<Type>, Box<[Scalar; 2]>),
    Unary(Unary, Box<Scalar>),
    Binary(Binary, Box<[Scalar; 2]>),
    Builtin(Builtin, Vec<Scalar>),
    Exists(Rc<Select>),
    Subquery(Rc<Select>),
    ArrayOf(Rc<Select>),
}

/// Rows to select from.
#[derive(Clone)]
pub enum Source {
    Table(Rc<Table>),
    /// A query of the user's that is printed whole, and the columns that it gives.
    Text(String, Vec<Column>),
    State(Rc<Layout>),
    /// With the name of its weight.
    Delta(Delta, Name),
    /// The rows of the step before, in a term of a join. They have a `WEIGHT`.
    Previous(Vec<Column>),
    Query(Rc<Select>),
    /// A query that reads the sources before it.
    Lateral(Rc<Select>),
    UnionAll(Vec<Select>),
    /// The query, or one around it, has this in `with`.
    SharedQuery(Rc<SharedQuery>),
    /// So many rows with no columns.
    Copies(Scalar),
}

/// A query that is run once, however often it is read.
pub struct SharedQuery {
    pub name: Name,
    pub query: Select,
}

/// How a source is joined to those before it.
#[derive(Clone)]
pub enum JoinedBy {
    Cross,
    Left(Vec<Scalar>),
    Full(Vec<Scalar>),
}

/// One item of FROM.
#[derive(Clone)]
pub struct Joined {
    pub join: JoinedBy,
    pub source: Source,
}

/// One item of ORDER BY.
#[derive(Clone, Copy)]
pub struct SortBy {
    pub name: Name,
    pub descending: bool,
    pub nulls_first: bool,
}

/// A query.
#[derive(Clone, Default)]
pub struct Select {
    pub with: Vec<Rc<SharedQuery>>,
    pub from: Vec<Joined>,
    pub filter: Vec<Scalar>,
    /// With no keys, all rows form one group.
    pub groups: Option<Vec<Scalar>>,
    pub having: Vec<Scalar>,
    pub targets: Vec<(Name, Scalar)>,
    /// It keeps one of the rows that agree on these.
    pub distinct_on: Vec<Scalar>,
    pub order: Vec<SortBy>,
    pub offset: i64,
    pub limit: Option<Scalar>,
    pub with_ties: bool,
}

fn all_of<T: Into<U>, U>(items: impl IntoIterator<Item = T>) -> Vec<U> {
    items.into_iter().map(Into::into).collect()
}

impl Select {
    pub fn of(source: impl Into<Source>) -> Self {
        Self::default().join(source)
    }

    pub fn product(sources: impl IntoIterator<Item: Into<Source>>) -> Self {
        sources.into_iter().fold(Self::default(), Self::join)
    }

    /// Selects all that this one does, from it.
    pub fn wrapped(self) -> Self {
        let names: Vec<_> = self.targets.iter().map(|(name, _)| *name).collect();
        Self::of(self).select(names)
    }

    /// The same query, with other rows in the place of its first source.
    pub fn over(&self, source: impl Into<Source>) -> Self {
        let mut query = self.clone();
        query.from[0].source = source.into();
        query
    }

    pub fn with(mut self, shared: &Rc<SharedQuery>) -> Self {
        self.with.push(shared.clone());
        self
    }

    pub fn join(self, source: impl Into<Source>) -> Self {
        self.join_by(JoinedBy::Cross, source)
    }

    pub fn join_by(mut self, join: JoinedBy, source: impl Into<Source>) -> Self {
        self.from.push(Joined { join, source: source.into() });
        self
    }

    pub fn filter(mut self, predicates: impl IntoIterator<Item: Into<Scalar>>) -> Self {
        self.filter.extend(predicates.into_iter().map(Into::into));
        self
    }

    pub fn group_by(self, keys: impl IntoIterator<Item: Into<Scalar>>) -> Self {
        Self { groups: Some(all_of(keys)), ..self }
    }

    /// Groups by the keys, and gives no row if it is given none.
    pub fn group_rows_by(self, keys: impl IntoIterator<Item: Into<Scalar>>) -> Self {
        Self { having: vec![Scalar::count().binary(Binary::Greater, 0)], ..self.group_by(keys) }
    }

    pub fn distinct_on(self, keys: impl IntoIterator<Item: Into<Scalar>>) -> Self {
        Self { distinct_on: all_of(keys), ..self }
    }

    pub fn order_by(mut self, keys: impl IntoIterator<Item: Into<SortBy>>) -> Self {
        self.order.extend(keys.into_iter().map(Into::into));
        self
    }

    pub fn limit(self, count: Scalar) -> Self {
        Self { limit: Some(count), ..self }
    }

    /// Selects values under the names that they have.
    pub fn select(self, names: impl IntoIterator<Item: Into<Name>>) -> Self {
        self.compute_each(names.into_iter().map(Into::into).map(|name| (name, name)))
    }

    pub fn compute(self, name: impl Into<Name>, value: impl Into<Scalar>) -> Self {
        self.compute_each([(name, value)])
    }

    pub fn compute_each(mut self, targets: impl IntoIterator<Item = (impl Into<Name>, impl Into<Scalar>)>) -> Self {
        self.targets.extend(targets.into_iter().map(|(name, value)| (name.into(), value.into())));
        self
    }

    /// Keeps just these of its targets, in this order.
    pub fn only(mut self, names: impl IntoIterator<Item = Name>) -> Self {
        let mut targets: BTreeMap<_, _> = std::mem::take(&mut self.targets).into_iter().collect();
        self.compute_each(names.into_iter().map(|name| (name, targets.remove(&name).expect("the query selects it"))))
    }

    /// Selects the rows' weight, which comes last.
    pub fn weighted(self, weight: impl Into<Scalar>) -> Self {
        self.compute(WEIGHT, weight.into().unary(Unary::ToBigint))
    }

    pub fn shared(self, name: Name) -> Rc<SharedQuery> {
        Rc::new(SharedQuery { name, query: self })
    }
}

impl Scalar {
    pub fn builtin(function: Builtin, arguments: impl IntoIterator<Item: Into<Self>>) -> Self {
        Self::Builtin(function, all_of(arguments))
    }

    pub fn count() -> Self {
        Self::Builtin(Builtin::Count, Vec::new())
    }

    pub fn row_number() -> Self {
        Self::Builtin(Builtin::RowNumber, Vec::new())
    }

    pub fn unary(self, function: Unary) -> Self {
        Self::Unary(function, Box::new(self))
    }

    pub fn binary(self, operator: Binary, other: impl Into<Self>) -> Self {
        Self::Binary(operator, Box::new([self, other.into()]))
    }

    pub fn same(self, column: &Column) -> Self {
        Self::Same(column.ty.clone(), Box::new([self, column.into()]))
    }

    pub fn compared(comparison: &Rc<Comparison>, side: usize, other: impl Into<Self>) -> Self {
        Self::Compared { comparison: comparison.clone(), is_negated: false, side, other: Box::new(other.into()) }
    }
}

impl Name {
    pub fn value(self) -> Scalar {
        Scalar::Name(self)
    }
}

/// Declares conversions.
macro_rules! conversions {
    ($($from:ty => $to:ty: $convert:expr,)*) => {$(
        impl From<$from> for $to {
            fn from(value: $from) -> Self {
                let convert: fn($from) -> $to = $convert;
                convert(value)
            }
        }
    )*};
}

conversions! {
    &Column => Name: |column| Name::Column(column.id),
    Extra => Name: |extra| Name::Helper(extra.name()),
    Name => Scalar: Scalar::Name,
    &Column => Scalar: |column| Scalar::Name(column.into()),
    Extra => Scalar: |extra| Scalar::Name(extra.into()),
    i64 => Scalar: Scalar::Integer,
    bool => Scalar: Scalar::Boolean,
    &Expr => Scalar: |expr| Scalar::Expression(Rc::new(expr.clone())),
    &Scalar => Scalar: |scalar| scalar.clone(),
    Name => SortBy: |name| SortBy { name, descending: false, nulls_first: false },
    &SortKey => SortBy: |key| SortBy { name: (&key.column).into(), descending: key.descending, nulls_first: key.nulls_first },
    Select => Source: |query| Source::Query(Rc::new(query)),
    &Delta => Source: |delta| Source::Delta(delta.clone(), WEIGHT),
    &Rc<Layout> => Source: |layout| Source::State(layout.clone()),
    &Rc<SharedQuery> => Source: |shared| Source::SharedQuery(shared.clone()),
    &Source => Source: |source| source.clone(),
}
