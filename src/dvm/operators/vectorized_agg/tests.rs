use super::*;
use crate::batch::Kind;
use crate::batch::testing::{Decimal, batch_of, float8, or_null, seeded, values};
use crate::dvm::accumulators::Function;
use crate::dvm::kernel::{Arithmetic, Kernel, Number};
use crate::dvm::logical::aggregate::Aggregate;
use crate::dvm::testing::{MockEvaluate, RowFunction, aggregate, call, columns, compare, ty};
use crate::dvm::types::Family;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use std::cmp::Ordering;
use std::collections::BTreeMap;

const FLAG: usize = 0;
const TEXT: usize = 1;
const INTEGER: usize = 2;
const AMOUNT: usize = 4;
/// Computed, after the filter.
const SQUARE: usize = 6;

fn all_columns() -> Vec<Column> {
    use Family::*;
    columns([(Integer, 4), (Other, -1), (Integer, 4), (Integer, 8), (Numeric, -1), (Float8, 8), (Numeric, -1)])
}

fn passes(row: &Row) -> Value<'static> {
    row[INTEGER].word().map_or(Value::Null, |word| Value::Word((word != 1).into()))
}

fn square(row: &Row) -> Value<'static> {
    Decimal::of(&row[AMOUNT]).map_or(row[AMOUNT].clone(), |amount| amount.times(&amount).value())
}

/// A filter, a projection of nothing, and one of the square.
fn operators(native: bool) -> [Op; 3] {
    let columns = all_columns();
    let column = |position: usize| Kernel::Column(columns[position].clone());
    let expr =
        |sql: &str, ty, kernel| Expr { sql: sql.into(), kernel: native.then_some(kernel), ..Expr::new("", ty, []) };
    let differs = Kernel::Compare(Ordering::Equal, true, [column(INTEGER), Kernel::Constant(Some(1), None)].into());
    let product = Kernel::Arithmetic(Arithmetic::Multiply, Number::Decimal, [column(AMOUNT), column(AMOUNT)].into());
    [
        Op::Filter(vec![expr("passes", &ty(Family::Ordinal, 1), differs)]),
        Op::Map(Vec::new()),
        Op::Map(vec![(columns[SQUARE].clone(), expr("square", &columns[SQUARE].ty, product))]),
    ]
}

fn calls() -> impl Strategy<Value = Vec<(Function, Option<usize>)>> {
    let functions = select(&[Function::Count, Function::Sum, Function::Avg, Function::Min, Function::Max][..]);
    let call = (functions, TEXT..=SQUARE).prop_map(|call| match call {
        (Function::Sum | Function::Avg, TEXT) => (Function::Count, None),
        (function, argument) => (function, Some(argument)),
    });
    vec(call, 0..5)
}

/// Rows with their weight, and how much of it is deleted afterwards.
fn pages() -> impl Strategy<Value = Vec<Vec<(Row, i64, i64)>>> {
    let page = (prop::option::weighted(0.8, 0..3u32), 0..3i64).prop_flat_map(|(scale, band)| {
        let row = vec![
            or_null((0..2i64).prop_map(Value::Word)),
            values(Kind::Bytes, None),
            values(Kind::Narrow, None),
            if band == 0 {
                values(Kind::Wide, None)
            } else {
                (500 * band..500 * band + 500).prop_map(Value::Word).boxed()
            },
            values(Kind::Numeric, scale),
            or_null((-9..9).prop_map(|halves| float8(f64::from(halves) / 2.0))),
        ];
        vec((row, 1..3i64, 0..2i64), 0..140)
    });
    vec(page, 1..5)
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn pages_give_what_single_rows_give(
        keys in prop_oneof![Just(vec![]), Just(vec![FLAG]), subsequence(vec![FLAG, TEXT, INTEGER, AMOUNT, SQUARE], 1..3)],
        calls in calls(),
        pages in pages(),
        native: bool,
        drain_every in 1..9usize,
    ) {
        let (columns, operators) = (all_columns(), operators(native));
        let expressions = [("passes".into(), passes as RowFunction), ("square".into(), square)];
        let server = MockEvaluate { budget: None, expressions: expressions.into() };
        let definition = Aggregate { spelled_by: None,
            keys: keys.iter().map(|key| columns[*key].clone()).collect(),
            calls: calls.iter().map(|(function, argument)| call(*function, argument.map(|n| &columns[n]))).collect(),
        };
        let (accumulators, input) = (definition.accumulators(&server), &columns[..SQUARE]);
        let mut operator = VectorizedAggregateOperator::new(input, &operators.each_ref(), &definition.keys, &accumulators, &server);

        let insertions = pages.iter().map(|page| Vec::from_iter(page.iter().map(|(row, added, _)| (row.clone(), *added))));
        let deletions = pages.iter().map(|page| {
            Vec::from_iter(page.iter().filter(|(.., deleted)| *deleted > 0).map(|(row, _, deleted)| (row.clone(), -deleted)))
        });
        let changes = Vec::from_iter(insertions.chain(deletions));
        let (kinds, mut groups) = (Vec::from_iter(input.iter().map(|column| column.ty.kind())), BTreeMap::new());
        for pages in changes.chunks(drain_every) {
            pages.iter().for_each(|page| operator.push(batch_of(&kinds, page)));
            for (key, change) in operator.drain() {
                accumulators.merge(groups.entry(key).or_insert_with(|| accumulators.empty()), change)?;
            }
            prop_assert_eq!(operator.size(), 0);
        }
        let passed = changes.iter().flatten().filter(|(row, _)| passes(row) == Value::Word(1)).count();
        prop_assert_eq!(&operator.rows_passed, &[passed as u64; 3]);

        let mut expected = BTreeMap::<Row, Vec<Row>>::new();
        for (row, added, deleted) in pages.iter().flatten().filter(|(row, ..)| passes(row) == Value::Word(1)) {
            let row = [&row[..], &[square(row)]].concat();
            let key = keys.iter().map(|key| row[*key].clone()).collect();
            expected.entry(key).or_default().extend(vec![row; (added - deleted) as usize]);
        }
        prop_assert!(groups.keys().all(|key| expected.contains_key(key)));
        for (key, rows) in expected {
            let (mut group, mut results) = (groups.remove(&key).unwrap_or_else(|| accumulators.empty()), Row::new());
            group.settle();
            accumulators.finish(&group, &mut results, &server)?;
            prop_assert_eq!((group.rows, group.is_zero(), group.is_known()), (rows.len() as i64, rows.is_empty(), true));
            for (((function, argument), call), result) in calls.iter().zip(&definition.calls).zip(results) {
                let values = Vec::from_iter(rows.iter().map(|row| argument.map_or(&Value::Word(1), |n| &row[n])));
                let family = columns[argument.unwrap_or(FLAG)].ty.family;
                let expected = aggregate(*function, family, call.column.ty.family, &values);
                let is_tie = || matches!(function, Function::Min | Function::Max) && compare(family, &result, &expected).is_eq();
                prop_assert!(result == expected || is_tie() && values.contains(&&result), "{:?} for {:?}", result, expected);
            }
        }
    }
}

#[test]
fn changes_that_cancel_leave_no_group() {
    let (columns, server) = (columns([(Family::Integer, 4); 2]), MockEvaluate::default());
    let calls = [Function::Sum, Function::Min].map(|function| call(function, columns.last())).to_vec();
    let definition = Aggregate { spelled_by: None, keys: columns[..1].to_vec(), calls };
    let accumulators = definition.accumulators(&server);
    let mut operator = VectorizedAggregateOperator::new(&columns, &[], &definition.keys, &accumulators, &server);
    let rows = [([1, 5], 1), ([2, 5], -1), ([1, 5], -1), ([2, 6], 1)];
    operator.push(batch_of(&[Kind::Narrow; 2], &rows.map(|(row, weight)| (row.map(Value::Word).to_vec(), weight))));
    assert!(operator.size() > 0);
    assert_eq!(Vec::from_iter(operator.drain().into_iter().map(|(key, _)| key)), [[Value::Word(2)]]);
}

#[test]
fn a_page_of_worse_values_is_still_counted() {
    for (function, sign) in [(Function::Min, 1), (Function::Max, -1)] {
        let (columns, server) = (columns([(Family::Integer, 4)]), MockEvaluate::default());
        let definition = Aggregate { spelled_by: None, keys: Vec::new(), calls: vec![call(function, columns.first())] };
        let accumulators = definition.accumulators(&server);
        let mut operator = VectorizedAggregateOperator::new(&columns, &[], &[], &accumulators, &server);
        let (accumulator, mut expected) = (&accumulators.parts[0].0, accumulators.empty());
        for words in [0..100, 100..200, -1..99] {
            let rows = Vec::from_iter(words.map(|word| (vec![Value::Word(sign * word)], 1)));
            operator.push(batch_of(&[Kind::Narrow], &rows));
            rows.iter().for_each(|(row, weight)| accumulator.add(&mut expected.parts[0], &row[0], *weight));
        }
        let (_, mut found) = operator.drain().remove(0);
        [&mut found, &mut expected].into_iter().for_each(Group::settle);
        assert_eq!(found.parts, expected.parts);
    }
}
