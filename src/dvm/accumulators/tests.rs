use super::*;
use crate::batch::Kind;
use crate::batch::numeric::Special;
use crate::batch::testing::{Decimal, decimal, decimals, float4, float8, or_null, seeded, values};
use crate::dvm::logical::aggregate::Aggregate;
use crate::dvm::testing::{MockEvaluate, aggregate, call, columns, compare, float_of};
use crate::error::SqlState;
use num_bigint::BigInt;
use num_traits::{Signed, Zero};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

/// One call over one group.
struct Fixture {
    accumulators: Accumulators,
    stored: Group,
    values: Vec<Value<'static>>,
}

/// Values to insert with their weights, and which of the group's to delete.
type Step = (Vec<(Value<'static>, usize)>, Vec<Index>);

fn steps(values: impl Strategy<Value = Value<'static>>, most: usize) -> impl Strategy<Value = Vec<Step>> {
    vec((vec((values, select(&[1, 1, 1, 3][..])), 0..most), vec(any::<Index>(), 0..2 * most)), 1..6)
}

impl Fixture {
    fn new(function: Function, ty: (Family, i16)) -> Self {
        let aggregate =
            Aggregate { spelled_by: None, keys: Vec::new(), calls: vec![call(function, columns([ty]).first())] };
        let accumulators = aggregate.accumulators(&MockEvaluate::default());
        Self { stored: accumulators.empty(), accumulators, values: Vec::new() }
    }

    fn state_of(&self, changes: &[(Value, i64)]) -> Group {
        let mut group = self.accumulators.empty();
        for (value, weight) in changes {
            group.rows += weight;
            let parts = self.accumulators.parts.iter().zip(&mut group.parts);
            parts.for_each(|((accumulator, _), part)| accumulator.add(part, value, *weight));
        }
        group
    }

    /// Merges the changes in two pieces, later one first, so a deletion may precede its insertion.
    fn change(&mut self, changes: &[(Value, i64)]) {
        let (earlier, later) = changes.split_at(changes.len() / 2);
        let mut change = self.state_of(later);
        self.accumulators.merge(&mut change, Group::decode(&self.state_of(earlier).encode()).unwrap()).unwrap();
        self.accumulators.merge(&mut self.stored, change).unwrap();
        self.stored.settle();
        self.stored = Group::decode(&self.stored.encode()).unwrap();
    }

    fn step(&mut self, (inserted, deleted): Step) {
        let mut changes = Vec::from_iter(inserted.iter().map(|(value, copies)| (value.clone(), *copies as i64)));
        self.values.extend(inserted.into_iter().flat_map(|(value, copies)| vec![value; copies]));
        for index in deleted.iter().take(self.values.len()) {
            changes.push((self.values.remove(index.index(self.values.len())), -1));
        }
        self.change(&changes);
    }

    fn result(&self) -> Result<Value<'static>> {
        let mut row = Row::new();
        self.accumulators.finish(&self.stored, &mut row, &MockEvaluate::default())?;
        Ok(row.remove(0))
    }

    fn assert_empties(mut self) {
        self.change(&Vec::from_iter(self.values.iter().map(|value| (value.clone(), -1))));
        assert!(self.stored.is_zero(), "{:?} is left", self.stored);
    }
}

fn result(function: Function, ty: (Family, i16), changes: &[(Value, i64)]) -> Result<Value<'static>> {
    let mut fixture = Fixture::new(function, ty);
    fixture.change(changes);
    fixture.result()
}

const INTEGER: (Family, i16) = (Family::Integer, 4);
const BIGINT: (Family, i16) = (Family::Integer, 8);
const NUMERIC: (Family, i16) = (Family::Numeric, -1);
const FLOAT4: (Family, i16) = (Family::Float4, 4);
const FLOAT8: (Family, i16) = (Family::Float8, 8);

/// Types with values whose sums are exact even as floats.
fn exact_inputs(most: usize) -> impl Strategy<Value = ((Family, i16), Vec<Step>)> {
    let floats = || {
        let odd = select(&[-0.0, -0.0, 0.0, f32::NAN, f32::INFINITY, f32::NEG_INFINITY][..]);
        prop_oneof![4 => (-99..99i8).prop_map(|quarters| f32::from(quarters) / 4.0), 1 => odd]
    };
    let inputs = vec![
        (INTEGER, values(Kind::Narrow, None)),
        (BIGINT, values(Kind::Wide, None)),
        (NUMERIC, values(Kind::Numeric, None)),
        (FLOAT4, or_null(floats().prop_map(float4))),
        (FLOAT8, or_null(floats().prop_map(|value| float8(value.into())))),
    ];
    select(inputs).prop_flat_map(move |(ty, values)| (Just(ty), steps(values, most)))
}

/// A finite float as a multiple of the least one.
fn units(value: f64) -> BigInt {
    let (exponent, fraction) = ((value.to_bits() >> 52) & 0x7FF, value.to_bits() & ((1 << 52) - 1));
    let units = if exponent == 0 { fraction.into() } else { BigInt::from(fraction | (1 << 52)) << (exponent - 1) };
    if value < 0.0 { -units } else { units }
}

fn finite_floats() -> impl Strategy<Value = Value<'static>> {
    use prop::num::f64::{NEGATIVE, NORMAL, POSITIVE, SUBNORMAL};
    let any = (POSITIVE | NEGATIVE | NORMAL | SUBNORMAL).prop_map(|value| value / 256.0);
    prop_oneof![-1e3..1e3, any, select(&[1e300, -1e300, 5e-324, 1.0, f64::EPSILON / 2.0][..])].prop_map(float8)
}

/// `n Σx² - (Σx)²`, as the sum of the squared differences of all pairs.
fn spread(values: &[Decimal]) -> Decimal {
    let pairs = values.iter().enumerate().flat_map(|(n, a)| values[..n].iter().map(move |b| a.minus(b)));
    pairs.fold(Decimal::new(0, 0), |sum, difference| sum.plus(&difference.times(&difference)))
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn counts_sums_and_means_follow_their_inputs(
        function in select(&[Function::Count, Function::Sum, Function::Sum, Function::Avg][..]),
        (ty, steps) in exact_inputs(6),
    ) {
        let (mut fixture, family) = (Fixture::new(function, ty), call(function, columns([ty]).first()).column.ty.family);
        for step in steps {
            fixture.step(step);
            prop_assert_eq!(fixture.result()?, aggregate(function, ty.0, family, &Vec::from_iter(&fixture.values)));
        }
        fixture.assert_empties();
    }

    #[test]
    fn a_float_sum_is_the_nearest_float(steps in steps(finite_floats(), 6)) {
        let mut fixture = Fixture::new(Function::Sum, FLOAT8);
        for step in steps {
            fixture.step(step);
            if !fixture.values.is_empty() {
                let exact: BigInt = fixture.values.iter().map(|value| units(float_of(Family::Float8, value))).sum();
                let (sum, error) = (float_of(Family::Float8, &fixture.result()?), |sum| (units(sum) - &exact).abs());
                prop_assert!(error(sum) <= error(sum.next_up()) && error(sum) <= error(sum.next_down()));
            }
        }
        fixture.assert_empties();
    }

    #[test]
    fn numeric_variances_follow_their_inputs(
        sample: bool,
        root: bool,
        steps in steps(or_null(decimals().prop_map(|decimal| decimal.value())), 4),
    ) {
        let mut fixture = Fixture::new(Function::Variance { sample, root }, NUMERIC);
        for step in steps {
            fixture.step(step);
            let values = Vec::from_iter(fixture.values.iter().filter_map(Decimal::of));
            let (spread, count, result) = (spread(&values), values.len(), fixture.result()?);
            if count <= sample.into() || spread.units.is_zero() {
                prop_assert_eq!(result, if count <= sample.into() { Value::Null } else { decimal(0, 0) });
                continue;
            }
            let variance = spread.over(&Decimal::new(count * (count - usize::from(sample)), 0));
            let result = Decimal::of(&result).unwrap();
            prop_assert_eq!(result.scale, variance.scale);
            let square = |half: i32| (&result.units * 2i32 + half).pow(2);
            let is_root = (square(-1)..square(1)).contains(&(variance.at(2 * variance.scale) * 4));
            prop_assert!(if root { is_root } else { result == variance }, "{:?} from {:?}", result, variance);
        }
        fixture.assert_empties();
    }

    #[test]
    fn float_variances_do_not_cancel(sample: bool, root: bool, steps in steps((1e9..1e9 + 1.0).prop_map(float8), 6)) {
        let mut fixture = Fixture::new(Function::Variance { sample, root }, FLOAT8);
        for step in steps {
            fixture.step(step);
            let values = Vec::from_iter(fixture.values.iter().map(|value| float_of(Family::Float8, value)));
            if values.len() <= sample.into() {
                prop_assert_eq!(fixture.result()?, Value::Null);
                continue;
            }
            let squares: f64 = values.iter().flat_map(|a| values.iter().map(move |b| (a - b).powi(2))).sum();
            let variance = squares / (2 * values.len() * (values.len() - usize::from(sample))) as f64;
            let expected = if root { variance.sqrt() } else { variance };
            prop_assert!((float_of(Family::Float8, &fixture.result()?) - expected).abs() <= expected * 1e-12);
        }
    }

    #[test]
    fn an_extreme_is_right_or_unknown(
        function in select(&[Function::Min, Function::Max][..]),
        (ty, steps) in prop_oneof![
            1 => exact_inputs(30),
            3 => (Just(INTEGER), steps((0..300i64).prop_map(Value::Word), 120)),
            1 => (Just((Family::Other, -1)), steps((0..9u8, 0..900usize).prop_map(|(byte, n)| vec![byte; n].into()), 9)),
        ],
    ) {
        let mut fixture = Fixture::new(function, ty);
        for step in steps {
            fixture.step(step);
            if !fixture.stored.is_known() {
                fixture.stored = fixture.accumulators.empty();
                fixture.change(&Vec::from_iter(fixture.values.iter().map(|value| (value.clone(), 1))));
            }
            let (result, expected) = (fixture.result()?, aggregate(function, ty.0, ty.0, &Vec::from_iter(&fixture.values)));
            prop_assert!(result == expected || fixture.values.contains(&result) && compare(ty.0, &result, &expected).is_eq());
        }
        fixture.assert_empties();
    }
}

#[test]
fn runners_up_replace_a_deleted_minimum() {
    let mut fixture = Fixture::new(Function::Min, INTEGER);
    fixture.change(&Vec::from_iter((0..100).rev().map(|word| (Value::Word(word), 1))));
    for word in 0..16 {
        assert_eq!((fixture.stored.is_known(), fixture.result().unwrap()), (true, Value::Word(word)));
        fixture.change(&[(Value::Word(word), -1)]);
    }
    assert!(!fixture.stored.is_known());
}

#[test]
fn a_deleted_value_leaves_no_trace() {
    let sum = |ty, kept: Value<'static>, deleted: Value<'static>| {
        assert_eq!(result(Function::Sum, ty, &[(kept.clone(), 1), (deleted.clone(), 1), (deleted, -1)]).unwrap(), kept);
    };
    sum(NUMERIC, decimal(10, 1), decimal(2555, 3));
    sum(NUMERIC, decimal(10, 1), Special::NaN.bytes().into());
    sum(FLOAT8, float8(1e-300), float8(1e300));
    sum(FLOAT8, float8(-0.0), float8(0.0));
    sum(FLOAT4, float4(-0.1), float4(f32::INFINITY));
}

#[test]
fn a_sum_beyond_its_type_is_an_error() {
    let cases = [(INTEGER, Value::Word(4), 1 << 61), (FLOAT4, float4(f32::MAX), 2), (FLOAT8, float8(f64::MAX), 2)];
    for (ty, value, weight) in cases {
        assert_eq!(result(Function::Sum, ty, &[(value, weight)]).unwrap_err().state, SqlState::OUT_OF_RANGE);
    }
}

#[test]
fn a_variance_over_an_infinity_is_nan() {
    let variance = Function::Variance { sample: true, root: false };
    assert_eq!(result(variance, FLOAT8, &[(float8(f64::INFINITY), 2)]).unwrap(), float8(f64::NAN));
    let infinity = Special::Infinity.bytes().into();
    assert_eq!(result(variance, NUMERIC, &[(infinity, 2)]).unwrap(), Special::NaN.bytes().into());
}

#[test]
fn a_group_keeps_only_the_spellings_that_rows_have() {
    let aggregate = Aggregate { spelled_by: None, keys: columns([NUMERIC]), calls: Vec::new() };
    let accumulators = aggregate.accumulators(&MockEvaluate::default());
    let (short, long, mut group) = (vec![decimal(10, 1)], vec![decimal(100, 2)], accumulators.empty());
    for (key, rows) in [(&short, 1), (&long, 2), (&short, -1)] {
        accumulators.merge(&mut group, accumulators.group(key, rows, Vec::new())).unwrap();
    }
    assert_eq!((group.rows, group.spellings), (2, vec![(long, 2)]));
}

#[test]
fn a_damaged_state_is_an_error() {
    let (mut sum, count) = (Fixture::new(Function::Sum, INTEGER), Fixture::new(Function::Count, INTEGER));
    let bytes = sum.stored.encode();
    assert!((0..bytes.len()).all(|length| Group::decode(&bytes[..length]).is_err()));
    assert_eq!(sum.accumulators.merge(&mut sum.stored, count.stored).unwrap_err().state, SqlState::DATA_CORRUPTED);
}
