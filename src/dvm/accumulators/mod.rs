//! The state of a group. Any two states of one aggregate can be added, and a deletion is an
//! insertion of negative weight, so the change of a group is itself a state.

mod bits;
mod exact;
mod extremes;
mod intervals;
mod pairs;
mod sum;
#[cfg(test)]
mod tests;

pub use bits::{BitOperation, Bits};
pub use extremes::Extremes;
pub use intervals::Intervals;
pub use pairs::{Pairs, Regression};
pub use sum::Sum;

use super::evaluate::{Comparator, Evaluate};
use crate::batch::{Row, Value};
use crate::dvm::types::{Column, Family, Type};
use crate::error::{Error, Result};
use serde::{Deserialize, Serialize};
use std::rc::Rc;

/// An aggregate function that has accumulators.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    Count,
    Sum,
    Avg,
    Variance {
        sample: bool,
        root: bool,
    },
    Min,
    Max,
    /// SUM or AVG.
    Intervals {
        mean: bool,
        has_infinities: bool,
    },
    Bits(BitOperation),
    /// Its argument is a `point` of x and y.
    Regression(Regression),
    /// The sum of some counts: zero if there are none.
    Total,
    /// The one value of a group that is not NULL.
    Only,
}

impl Function {
    /// Whether its values over the parts of a group give its value over the whole.
    pub fn has_partials(self) -> bool {
        use Function::*;
        matches!(self, Count | Sum | Avg | Min | Max | Intervals { .. } | Bits(_))
    }

    /// For a mean, the sum that it divides by a count.
    pub fn sum_of_mean(self) -> Option<Self> {
        match self {
            Self::Avg => Some(Self::Sum),
            Self::Intervals { mean: true, has_infinities } => Some(Self::Intervals { mean: false, has_infinities }),
            _ => None,
        }
    }

    pub fn ignores_copies(self) -> bool {
        matches!(self, Self::Min | Self::Max | Self::Bits(BitOperation::And | BitOperation::Or))
    }
}

/// What one accumulator keeps of its argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Count,
    Sum,
    SumOfSquares,
    Least,
    Greatest,
    Intervals,
    Bits,
    Pairs,
    Only,
}

impl Method {
    /// In the order of their codes in SQL.
    pub const ALL: [Self; 9] = {
        use Method::*;
        [Count, Sum, SumOfSquares, Least, Greatest, Intervals, Bits, Pairs, Only]
    };

    pub fn accepts(self, ty: &Type) -> bool {
        match self {
            Self::Count | Self::Only => true,
            Self::Sum | Self::SumOfSquares => !matches!(ty.family, Family::Ordinal | Family::Other),
            Self::Least | Self::Greatest => ty.sortable,
            Self::Intervals | Self::Pairs => ty.length == 16,
            Self::Bits => ty.family == Family::Integer || bits::STRING_TYPES.contains(&ty.oid),
        }
    }
}

/// The state of one accumulator in one group.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Part {
    Count(i64),
    Sum(Sum),
    Extremes(Extremes),
    Intervals(Intervals),
    Bits(Bits),
    Pairs(Box<Pairs>),
}

/// One method over one type of argument.
#[derive(Clone)]
pub struct Accumulator {
    pub method: Method,
    pub family: Family,
    /// Puts the best value first. Only for the methods that keep `Extremes`.
    pub order: Option<Comparator>,
}

impl Accumulator {
    pub fn new(method: Method, ty: &Type, server: &dyn Evaluate) -> Self {
        let order = matches!(method, Method::Least | Method::Greatest).then(|| {
            let compare = server.comparator(ty);
            let greatest = method == Method::Greatest;
            // Values that are equal but not identical are kept apart.
            Rc::new(move |a: &Value, b: &Value| {
                if greatest { compare(b, a) } else { compare(a, b) }.then_with(|| a.cmp(b))
            }) as Comparator
        });
        let by_image = || (method == Method::Only).then(|| Rc::new(|a: &Value, b: &Value| a.cmp(b)) as Comparator);
        Self { method, family: ty.family, order: order.or_else(by_image) }
    }

    pub fn empty(&self) -> Part {
        match self.method {
            Method::Count => Part::Count(0),
            Method::Sum | Method::SumOfSquares => Part::Sum(Sum::default()),
            Method::Least | Method::Greatest | Method::Only => Part::Extremes(Extremes::default()),
            Method::Intervals => Part::Intervals(Intervals::default()),
            Method::Bits => Part::Bits(Bits::default()),
            Method::Pairs => Part::Pairs(Box::default()),
        }
    }

    fn order(&self) -> &Comparator {
        self.order.as_ref().expect("extremes have an order")
    }

    pub fn add(&self, part: &mut Part, value: &Value, weight: i64) {
        match part {
            _ if value.is_null() => {}
            Part::Count(count) => *count += weight,
            Part::Sum(sum) => sum.add(self.family, value, self.method == Method::SumOfSquares, weight),
            Part::Extremes(extremes) => extremes.add(value, weight, self.order()),
            Part::Intervals(intervals) => intervals.add(value, weight),
            Part::Bits(bits) => bits.add(value, weight),
            Part::Pairs(pairs) => pairs.add(value, weight),
        }
    }

    pub fn merge(&self, part: &mut Part, other: Part) -> Result<()> {
        match (part, other) {
            (Part::Count(count), Part::Count(other)) => *count += other,
            (Part::Sum(sum), Part::Sum(other)) => sum.merge(self.family, other),
            (Part::Extremes(extremes), Part::Extremes(other)) => extremes.merge(other, self.order()),
            (Part::Intervals(intervals), Part::Intervals(other)) => intervals.merge(other),
            (Part::Bits(bits), Part::Bits(other)) => bits.merge(other),
            (Part::Pairs(pairs), Part::Pairs(other)) => pairs.merge(*other),
            _ => return Err(Error::damaged("the state of a group")),
        }
        Ok(())
    }
}

impl Part {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("writing to memory succeeds")
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        postcard::from_bytes(bytes).map_err(|_| Error::damaged("the state of a group"))
    }

    fn is_zero(&self) -> bool {
        match self {
            Self::Count(count) => *count == 0,
            Self::Sum(sum) => sum.is_zero(),
            Self::Extremes(extremes) => extremes.is_zero(),
            Self::Intervals(intervals) => *intervals == Intervals::default(),
            Self::Bits(bits) => bits.is_zero(),
            Self::Pairs(pairs) => pairs.is_zero(),
        }
    }
}

/// The state of a group, or a change of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub rows: i64,
    /// Where equal keys can differ, as `1.0` and `1.00` do: the rows that have each spelling. The
    /// group shows one that a row still has.
    pub spellings: Vec<(Row, i64)>,
    pub parts: Vec<Part>,
}

impl Group {
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.encode_into(&mut bytes);
        bytes
    }

    pub fn encode_into(&self, bytes: &mut Vec<u8>) {
        bytes.clear();
        *bytes = postcard::to_extend(self, std::mem::take(bytes)).expect("writing to memory succeeds");
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        postcard::from_bytes(bytes).map_err(|_| Error::damaged("the state of a group"))
    }

    pub fn is_zero(&self) -> bool {
        self.rows == 0 && self.spellings.is_empty() && self.parts.iter().all(Part::is_zero)
    }

    /// Trims the state once every change is in it.
    pub fn settle(&mut self) {
        for part in &mut self.parts {
            if let Part::Extremes(extremes) = part {
                extremes.settle();
            }
        }
    }

    /// Whether the state gives the group's values. If not, the group has to be read again.
    pub fn is_known(&self) -> bool {
        self.parts.iter().all(|part| if let Part::Extremes(extremes) = part { extremes.best().is_some() } else { true })
    }
}

/// The accumulators of one aggregate. Calls share them: `sum(x)` and `avg(x)` need only one.
pub struct Accumulators {
    pub parts: Vec<(Accumulator, Column)>,
    /// Each call's function and result type, and the parts that it reads.
    calls: Vec<(Function, Rc<Type>, Vec<usize>)>,
    pub has_spellings: bool,
    /// The part that counts the rows whose spelling a group may show, unless it may show any.
    spelled_by: Option<usize>,
}

impl Accumulators {
    pub fn new(keys: &[Column]) -> Self {
        let has_spellings = keys.iter().any(|key| !key.ty.equal_is_identical);
        Self { parts: Vec::new(), calls: Vec::new(), has_spellings, spelled_by: None }
    }

    pub fn add_call(
        &mut self,
        function: Function,
        argument: Option<&Column>,
        result: &Rc<Type>,
        server: &dyn Evaluate,
    ) {
        let methods: &[_] = match function {
            Function::Count => &[Method::Count],
            Function::Sum | Function::Avg | Function::Total => &[Method::Sum],
            Function::Variance { .. } => &[Method::Sum, Method::SumOfSquares],
            Function::Min => &[Method::Least],
            Function::Max => &[Method::Greatest],
            Function::Intervals { .. } => &[Method::Intervals],
            Function::Bits(_) => &[Method::Bits],
            Function::Regression(_) => &[Method::Pairs],
            Function::Only => &[Method::Only],
        };
        let parts = argument.into_iter().flat_map(|argument| methods.iter().map(move |method| (*method, argument)));
        let parts = parts.map(|(method, argument)| self.part(method, argument, server)).collect();
        self.calls.push((function, result.clone(), parts));
    }

    /// Has each group show the keys of a row in which `argument` is not NULL.
    pub fn spell_by(&mut self, argument: &Column, server: &dyn Evaluate) {
        self.spelled_by = Some(self.part(Method::Count, argument, server));
    }

    fn part(&mut self, method: Method, argument: &Column, server: &dyn Evaluate) -> usize {
        self.parts.iter().position(|(part, column)| part.method == method && column == argument).unwrap_or_else(|| {
            self.parts.push((Accumulator::new(method, &argument.ty, server), argument.clone()));
            self.parts.len() - 1
        })
    }

    /// A group of rows that all have exactly this key.
    pub fn group(&self, key: &Row, rows: i64, parts: Vec<Part>) -> Group {
        let spelled =
            if let Some(Part::Count(count)) = self.spelled_by.map(|part| &parts[part]) { *count } else { rows };
        let spellings = Vec::from_iter((self.has_spellings && spelled != 0).then(|| (key.clone(), spelled)));
        Group { rows, spellings, parts }
    }

    pub fn empty(&self) -> Group {
        self.group(&Row::new(), 0, self.parts.iter().map(|(accumulator, _)| accumulator.empty()).collect())
    }

    pub fn merge(&self, group: &mut Group, other: Group) -> Result<()> {
        group.rows += other.rows;
        for (key, rows) in other.spellings {
            match group.spellings.iter_mut().find(|(spelling, _)| *spelling == key) {
                Some((_, total)) => *total += rows,
                None => group.spellings.push((key, rows)),
            }
        }
        group.spellings.retain(|(_, rows)| *rows != 0);
        let mut parts = self.parts.iter().zip(&mut group.parts).zip(other.parts);
        parts.try_for_each(|(((accumulator, _), part), other)| accumulator.merge(part, other))
    }

    /// The state of a group that shows these values, if each of its rows has every argument.
    pub fn guess(&self, values: &[Value]) -> Option<Group> {
        let calls = || self.calls.iter().zip(values);
        let rows = calls()
            .filter(|((function, ..), _)| *function == Function::Count)
            .map(|(_, count)| count.word())
            .max()??;
        let part = |part: usize| {
            let shows = |(function, _, parts): &(Function, _, Vec<usize>)| {
                matches!(function, Function::Count | Function::Sum) && parts[..] == [part]
            };
            match calls().find(|(call, _)| shows(call))? {
                ((Function::Count, ..), count) => count.word().map(Part::Count),
                (_, Value::Null) => Some(Part::Sum(Sum::default())),
                ((_, ty, _), total) => Sum::resumed(ty.family, total, rows).map(Part::Sum),
            }
        };
        Some(Group { rows, spellings: Vec::new(), parts: (0..self.parts.len()).map(part).collect::<Option<_>>()? })
    }

    /// Appends the value of each call.
    pub fn finish(&self, group: &Group, row: &mut Row, server: &dyn Evaluate) -> Result<()> {
        for (function, ty, parts) in &self.calls {
            let part = |n: usize| parts.get(n).and_then(|part| group.parts.get(*part));
            let family = parts.first().map_or(Family::Other, |part| self.parts[*part].0.family);
            row.push(match (function, part(0), part(1)) {
                (Function::Count, None, _) => Value::Word(group.rows),
                (Function::Count, Some(Part::Count(count)), _) => Value::Word(*count),
                (Function::Sum, Some(Part::Sum(sum)), _) => sum.total(ty.family)?,
                (Function::Avg, Some(Part::Sum(sum)), _) => sum.mean(family, server)?,
                (Function::Variance { sample, root }, Some(Part::Sum(sum)), Some(Part::Sum(squares))) => {
                    sum.variance(squares, family, *sample, *root, server)?
                }
                (Function::Intervals { mean, has_infinities }, Some(Part::Intervals(intervals)), _) => {
                    intervals.finish(*mean, *has_infinities, server)?
                }
                (Function::Bits(operation), Some(Part::Bits(bits)), _) => bits.finish(*operation)?,
                (Function::Regression(wanted), Some(Part::Pairs(pairs)), _) => pairs.finish(*wanted)?,
                (Function::Total, Some(Part::Sum(sum)), _) => sum.total(ty.family)?.word().unwrap_or(0).into(),
                (_, Some(Part::Extremes(extremes)), _) => extremes.best().unwrap_or(Value::Null),
                _ => return Err(Error::damaged("the state of a group")),
            });
        }
        Ok(())
    }
}
