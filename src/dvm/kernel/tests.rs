use super::*;
use crate::batch::testing::{Decimal, batch_of, decimal, integers, or_null, seeded, values};
use crate::batch::{Kind, Row, Value};
use crate::dvm::testing::columns;
use crate::dvm::types::Family;
use num_traits::Zero;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

const INTEGER: usize = 0;
const BIGINT: usize = 1;
const DECIMALS: [usize; 2] = [2, 3];
const BOOLEAN: usize = 4;
const TEXT: usize = 5;

fn inputs() -> Vec<Column> {
    use Family::*;
    columns([(Integer, 4), (Integer, 8), (Numeric, -1), (Numeric, -1), (Ordinal, 1), (Other, -1)])
}

fn column(position: usize) -> Kernel {
    Kernel::Column(inputs().remove(position))
}

fn on_page<T>(rows: &[Row], run: impl FnOnce(&Page) -> T) -> T {
    let columns = inputs();
    let kinds = Vec::from_iter(columns.iter().map(|column| column.ty.kind()));
    run(&Page { batch: &batch_of(&kinds, &Vec::from_iter(rows.iter().map(|row| (row.clone(), 1)))), columns: &columns })
}

/// The server would report an error.
#[derive(Debug, PartialEq)]
struct Fails;

fn number(value: Decimal, number: Number) -> Result<Value<'static>, Fails> {
    let Number::Integer { bits } = number else { return Ok(value.value()) };
    let word = i64::try_from(value.units).map_err(|_| Fails)?;
    matches!(word >> (bits - 1), 0 | -1).then_some(Value::Word(word)).ok_or(Fails)
}

fn evaluate(kernel: &Kernel, row: &Row) -> Result<Value<'static>, Fails> {
    let boolean = |truth: Option<bool>| truth.map_or(Value::Null, |truth| Value::Word(truth.into()));
    let pair = |operands: &[Kernel; 2]| {
        Ok(Decimal::of(&evaluate(&operands[0], row)?).zip(Decimal::of(&evaluate(&operands[1], row)?)))
    };
    let decided_by = |parts: &[Kernel], decisive: i64| {
        let values = parts.iter().map(|part| evaluate(part, row)).collect::<Result<Vec<_>, _>>()?;
        let outcomes = [Value::Word(decisive), Value::Null];
        Ok(outcomes.into_iter().find(|outcome| values.contains(outcome)).unwrap_or(Value::Word(1 - decisive)))
    };
    Ok(match kernel {
        Kernel::Column(column) => row[column.id as usize - 1].clone(),
        Kernel::Constant(None, _) => Value::Null,
        Kernel::Constant(Some(word), scale) => scale.map_or(Value::Word(*word), |scale| decimal(*word, scale.into())),
        Kernel::Arithmetic(operation, result, operands) => {
            let Some((a, b)) = pair(operands)? else { return Ok(Value::Null) };
            let value = match operation {
                Arithmetic::Add => a.plus(&b),
                Arithmetic::Subtract => a.minus(&b),
                Arithmetic::Multiply => a.times(&b),
                _ if b.units.is_zero() => return Err(Fails),
                _ if *result == Number::Decimal => panic!("only the server divides numerics"),
                Arithmetic::Divide => Decimal::new(a.units / b.units, 0),
                Arithmetic::Remainder => Decimal::new(a.units % b.units, 0),
            };
            number(value, *result)?
        }
        Kernel::Cast(result, inner) => {
            Decimal::of(&evaluate(inner, row)?).map_or(Ok(Value::Null), |value| number(value, *result))?
        }
        Kernel::Compare(ordering, negated, operands) => {
            boolean(pair(operands)?.map(|(a, b)| (a.compare(&b) == *ordering) != *negated))
        }
        Kernel::Spelled(inner, bytes) => boolean(evaluate(inner, row)?.bytes().map(|value| value == bytes)),
        Kernel::And(parts) => decided_by(parts, 0)?,
        Kernel::Or(parts) => decided_by(parts, 1)?,
        Kernel::Not(inner) => boolean(evaluate(inner, row)?.word().map(|word| word == 0)),
        Kernel::IsNull(inner) => boolean(Some(evaluate(inner, row)?.is_null())),
        Kernel::Bytes(_) | Kernel::Trimmed(_) | Kernel::Convert(..) | Kernel::Time(..) => {
            panic!("it is tested against the server")
        }
        Kernel::Choose(parts) => {
            evaluate(&parts[if evaluate(&parts[0], row)? == Value::Word(1) { 1 } else { 2 }], row)?
        }
    })
}

type Kernels = BoxedStrategy<Kernel>;

/// Well-typed expressions of the types integer, bigint, numeric and boolean.
fn kernels(depth: u32) -> [Kernels; 4] {
    let constants = |bits, scales: BoxedStrategy<Option<u8>>| {
        (prop::option::weighted(0.9, integers(bits)), scales).prop_map(|(word, scale)| Kernel::Constant(word, scale))
    };
    if depth == 0 {
        let scales = prop_oneof![4 => 0..3u8, 1 => 0..=MAX_SCALE].prop_map(Some).boxed();
        let spelled = vec(0..2u8, 0..2).prop_map(|bytes| Kernel::Spelled(column(TEXT).into(), bytes));
        return [
            prop_oneof![2 => Just(column(INTEGER)), 1 => constants(32, Just(None).boxed())].boxed(),
            prop_oneof![2 => Just(column(BIGINT)), 1 => constants(64, Just(None).boxed())].boxed(),
            prop_oneof![2 => select(DECIMALS.map(column).to_vec()), 1 => constants(64, scales)].boxed(),
            prop_oneof![Just(column(BOOLEAN)), spelled].boxed(),
        ];
    }
    let [integer, bigint, numeric, boolean] = kernels(depth - 1);
    let choose = |operand: &Kernels| {
        [boolean.clone(), operand.clone(), operand.clone()].prop_map(|parts| Kernel::Choose(parts.into()))
    };
    let whole = prop_oneof![integer.clone(), bigint.clone()].boxed();
    let numbers = |operand: &Kernels, number: Number| {
        use Arithmetic::*;
        let operands = (
            select(&[Add, Add, Subtract, Multiply, Multiply, Divide, Remainder][..]),
            [operand.clone(), operand.clone()],
        );
        prop_oneof![
            1 => operand.clone(),
            4 => operands.prop_map(move |(operation, operands)| Kernel::Arithmetic(operation, number, operands.into())),
            1 => whole.clone().prop_map(move |inner| Kernel::Cast(number, inner.into())),
            2 => choose(operand),
        ]
        .boxed()
    };
    let compare = |operand: &Kernels| {
        (
            select(&[Ordering::Less, Ordering::Equal, Ordering::Greater][..]),
            any::<bool>(),
            [operand.clone(), operand.clone()],
        )
            .prop_map(|(ordering, negated, operands)| Kernel::Compare(ordering, negated, operands.into()))
    };
    let anything = prop_oneof![whole.clone(), numeric.clone(), boolean.clone(), Just(column(TEXT))];
    let booleans = prop_oneof![
        compare(&whole),
        compare(&numeric),
        compare(&boolean),
        vec(boolean.clone(), 1..4).prop_map(Kernel::And),
        vec(boolean.clone(), 1..4).prop_map(Kernel::Or),
        boolean.clone().prop_map(|inner| Kernel::Not(inner.into())),
        anything.prop_map(|inner| Kernel::IsNull(inner.into())),
        choose(&boolean),
    ];
    [
        numbers(&integer, Number::Integer { bits: 32 }),
        numbers(&bigint, Number::Integer { bits: 64 }),
        numbers(&numeric, Number::Decimal),
        booleans.boxed(),
    ]
}

fn pages() -> impl Strategy<Value = Vec<Row>> {
    (0..4u32, prop::option::weighted(0.9, 0..19u32)).prop_flat_map(|(first, second)| {
        let row = vec![
            values(Kind::Narrow, None),
            values(Kind::Wide, None),
            values(Kind::Numeric, Some(first)),
            values(Kind::Numeric, second),
            or_null((0..2i64).prop_map(Value::Word)),
            values(Kind::Bytes, None),
        ];
        vec(row, 1..8)
    })
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn a_kernel_is_right_or_gives_up(
        kernel in prop::strategy::Union::new((1..4).flat_map(kernels)),
        rows in pages(),
    ) {
        if let Some(vector) = on_page(&rows, |page| kernel.vector(page)) {
            for (position, row) in rows.iter().enumerate() {
                prop_assert_eq!(Ok(vector.value(position).into_owned()), evaluate(&kernel, row));
            }
        }
    }
}

#[test]
fn an_upper_bound_is_the_greatest_integer_that_passes() {
    for ordering in [Ordering::Less, Ordering::Equal, Ordering::Greater] {
        for (negated, swapped) in [(false, 0), (false, 1), (true, 0), (true, 1)] {
            let mut operands = [column(INTEGER), Kernel::Constant(Some(3), None)];
            operands.rotate_left(swapped);
            let kernel = Kernel::Compare(ordering, negated, operands.into());
            let greatest = (0..=9).rfind(|word| evaluate(&kernel, &vec![Value::Word(*word)]) == Ok(Value::Word(1)));
            assert_eq!(kernel.upper_bound().map(|(_, bound)| bound), greatest.filter(|word| *word < 9));
        }
    }
}

#[test]
fn ordinary_values_need_no_server() {
    let text = Value::from(b"a".to_vec());
    let row = vec![Value::Word(7), Value::Word(-2), decimal(1050, 2), decimal(5, 1), Value::Word(1), text];
    let rows = [row, vec![Value::Null; 6]];
    let arithmetic = |operation, number, a, b| Kernel::Arithmetic(operation, number, [a, b].into());
    let whole = |operation| arithmetic(operation, Number::Integer { bits: 64 }, column(INTEGER), column(BIGINT));
    let numeric = |operation| arithmetic(operation, Number::Decimal, column(DECIMALS[0]), column(DECIMALS[1]));
    let less = Kernel::Compare(Ordering::Less, false, [column(DECIMALS[1]), column(DECIMALS[0])].into());
    let condition = Kernel::And(vec![less, column(BOOLEAN), Kernel::Spelled(column(TEXT).into(), b"a".into())]);
    let cases = [
        (whole(Arithmetic::Divide), Value::Word(-3)),
        (whole(Arithmetic::Remainder), Value::Word(1)),
        (numeric(Arithmetic::Subtract), decimal(1000, 2)),
        (numeric(Arithmetic::Multiply), decimal(5250, 3)),
        (Kernel::Cast(Number::Decimal, column(INTEGER).into()), decimal(7, 0)),
        (Kernel::Choose([condition, column(DECIMALS[0]), Kernel::Constant(None, Some(0))].into()), decimal(1050, 2)),
    ];
    for (kernel, expected) in cases {
        let vector = on_page(&rows, |page| kernel.vector(page)).unwrap();
        assert_eq!([vector.value(0), vector.value(1)], [expected, Value::Null]);
    }
}
