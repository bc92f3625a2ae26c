//! A stand-in for the server, and aggregates computed the plain way.

use super::accumulators::Function;
use super::evaluate::{Comparator, Evaluate, Evaluator, Evenness, Hasher, InRange, RangeTest};
use super::logical::aggregate::{AggregateCall, Fold};
use crate::batch::numeric::Special;
use crate::batch::sorted::{BlockFile, Workspace};
use crate::batch::testing::{Decimal, batch_of, float4, float8, rows_of};
use crate::batch::{Image, Row, Value, pick};
use crate::dvm::expr::Expr;
use crate::dvm::types::{Column, Family, Type};
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::rc::Rc;

/// A type without a modifier. `length` is -1 for one that is passed by reference.
pub fn ty(family: Family, length: i16) -> Rc<Type> {
    let by_value = length > 0;
    Rc::new(Type {
        family,
        length,
        by_value,
        modifier: -1,
        sortable: true,
        short: by_value,
        equal_is_identical: matches!(family, Family::Integer | Family::Other),
        ..Type::default()
    })
}

/// A call of the result type that PostgreSQL gives it.
pub fn call(function: Function, argument: Option<&Column>) -> AggregateCall {
    let given = argument.map_or(ty(Family::Other, -1), |column| column.ty.clone());
    let ty = match (function, given.family, given.length) {
        (Function::Count, ..) | (Function::Sum, Family::Integer, 4) => ty(Family::Integer, 8),
        (Function::Min | Function::Max, ..) | (Function::Sum, Family::Float4, _) => given,
        (_, Family::Float4 | Family::Float8, _) => ty(Family::Float8, 8),
        _ => ty(Family::Numeric, -1),
    };
    AggregateCall::folded(
        Column { id: 0, ty },
        Fold { function, name: String::new(), argument: argument.cloned(), distinct: false },
    )
}

pub fn columns(types: impl IntoIterator<Item = (Family, i16)>) -> Vec<Column> {
    types.into_iter().zip(1..).map(|((family, length), id)| Column { id, ty: ty(family, length) }).collect()
}

pub fn float_of(family: Family, value: &Value) -> f64 {
    let bits = value.word().unwrap();
    if family == Family::Float4 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits as u64) }
}

/// A NaN or infinite numeric as a float, and any other as zero.
fn special_of(value: &Value) -> f64 {
    let floats =
        [(Special::NaN, f64::NAN), (Special::Infinity, f64::INFINITY), (Special::NegativeInfinity, -f64::INFINITY)];
    floats.iter().find(|(special, _)| value.bytes() == Some(&special.bytes())).map_or(0.0, |(_, float)| *float)
}

/// PostgreSQL's order, in which NaN is greatest.
pub fn compare(family: Family, a: &Value, b: &Value) -> Ordering {
    let floats = |a: f64, b: f64| a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()));
    match family {
        Family::Float4 | Family::Float8 => floats(float_of(family, a), float_of(family, b)),
        Family::Numeric => match (Decimal::of(a), Decimal::of(b)) {
            (Some(a), Some(b)) => a.compare(&b),
            _ => floats(special_of(a), special_of(b)),
        },
        _ => a.cmp(b),
    }
}

/// Of equal extremes, the last. Floats are added in order.
pub fn aggregate(function: Function, argument: Family, result: Family, values: &[&Value<'static>]) -> Value<'static> {
    let values = Vec::from_iter(values.iter().copied().filter(|value| !value.is_null()));
    match function {
        Function::Count => Value::Word(values.len() as i64),
        _ if values.is_empty() => Value::Null,
        Function::Min => values.into_iter().rev().min_by(|a, b| compare(argument, a, b)).unwrap().clone(),
        Function::Max => values.into_iter().max_by(|a, b| compare(argument, a, b)).unwrap().clone(),
        Function::Variance { .. } => unimplemented!("variances have a test of their own"),
        _ if matches!(argument, Family::Float4 | Family::Float8) => {
            let sum = values.iter().fold(-0.0, |sum, value| sum + float_of(argument, value));
            let value = if function == Function::Avg { (0.0 + sum) / values.len() as f64 } else { sum };
            let value = if value.is_nan() { f64::NAN } else { value };
            if result == Family::Float4 { float4(value as f32) } else { float8(value) }
        }
        _ => match values.iter().map(|value| special_of(value)).sum::<f64>() {
            0.0 => {
                let sum = values.iter().fold(Decimal::new(0, 0), |sum, value| sum.plus(&Decimal::of(value).unwrap()));
                match (function, result) {
                    (Function::Avg, _) => sum.over(&Decimal::new(values.len(), 0)).value(),
                    (_, Family::Integer) => Value::Word(sum.units.try_into().unwrap()),
                    _ => sum.value(),
                }
            }
            f64::INFINITY => Special::Infinity.bytes().into(),
            f64::NEG_INFINITY => Special::NegativeInfinity.bytes().into(),
            _ => Special::NaN.bytes().into(),
        },
    }
}

pub type RowFunction = fn(&Row) -> Value<'static>;

#[derive(Default)]
pub struct MockEvaluate {
    /// What each expression computes, by its SQL.
    pub expressions: BTreeMap<String, RowFunction>,
    /// The bytes that an operator may keep in memory, if there is a limit.
    pub budget: Option<usize>,
}

/// It has few values in either half, so that keys collide.
pub fn key_hash(key: &[Value]) -> i64 {
    let hash = i64::from(crc32fast::hash(&Image::of(key)));
    ((hash % 5) << 32) + hash % 3
}

impl BlockFile for Vec<Vec<u8>> {
    fn blocks(&self) -> usize {
        self.len()
    }

    fn append(&mut self, block: &[u8]) {
        self.push(block.into());
    }

    fn read(&self, block: usize, into: &mut Vec<u8>) {
        self[block].clone_into(into);
    }
}

impl Evaluate for MockEvaluate {
    fn comparator(&self, ty: &Type) -> Comparator {
        let family = ty.family;
        Rc::new(move |a, b| {
            assert!(!a.is_null() && !b.is_null(), "a NULL was compared");
            compare(family, a, b)
        })
    }

    fn evaluator(&self, expr: &Expr, columns: &[Column]) -> Evaluator {
        let (function, kind, width) = (self.expressions[&expr.sql], expr.ty.kind(), columns.len());
        Box::new(move |batch| {
            assert_eq!(batch.columns.len(), width);
            let values = Vec::from_iter(rows_of(batch).iter().map(|(row, _)| (vec![function(row)], 1)));
            batch_of(&[kind], &values).columns.remove(0)
        })
    }

    fn divide(&self, dividend: &[u8], divisor: &[u8]) -> Vec<u8> {
        Decimal::of(&dividend.into()).unwrap().over(&Decimal::of(&divisor.into()).unwrap()).stored()
    }

    fn divide_interval(&self, _: &[u8], _: i64) -> Vec<u8> {
        unreachable!("there are no intervals")
    }

    fn interpolate_intervals(&self, _: &[u8], _: &[u8], _: f64) -> Vec<u8> {
        unreachable!("there are no intervals")
    }

    fn evenness(&self, _: &RangeTest, _: &Type, _: bool) -> Option<Evenness> {
        None
    }

    fn in_range(&self, test: &RangeTest, _: &Type) -> InRange {
        let offset = test.offset.word().unwrap();
        Rc::new(move |value, base, subtract, less| {
            let (value, bound) =
                (value.word().unwrap(), base.word().unwrap() + if subtract { -offset } else { offset });
            if less { value <= bound } else { value >= bound }
        })
    }

    fn hasher(&self, _: &[&Type]) -> Hasher {
        Box::new(|row, positions| key_hash(&pick(row, positions)))
    }

    fn workspace(&self) -> Workspace {
        let new_file = || Box::new(Vec::<Vec<u8>>::new()) as _;
        Workspace { budget: self.budget.unwrap_or(usize::MAX), new_file, check_for_interrupts: || () }
    }

    fn check_for_interrupts(&self) {}
}
