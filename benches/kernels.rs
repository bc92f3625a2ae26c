//! The parts that need no server, each beside a plain row-by-row way to do the same work.
//! Both ways must give the same answer before either is timed.

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use hashbrown::HashMap;
use pg_trickle::batch::codec::{self, Field};
use pg_trickle::batch::sorted::Workspace;
use pg_trickle::batch::{Batch, BatchBuilder, Image, PAGE_ROWS, Row, Value, numeric};
use pg_trickle::dvm::accumulators::{Function, Group};
use pg_trickle::dvm::evaluate::RangeTest;
use pg_trickle::dvm::evaluate::{Comparator, Evaluate, Evaluator, Evenness, Hasher, InRange};
use pg_trickle::dvm::expr::Expr;
use pg_trickle::dvm::kernel::{Arithmetic, Kernel, Number, Page};
use pg_trickle::dvm::logical::aggregate::{Aggregate, AggregateCall, Fold};
use pg_trickle::dvm::operators::grouping::Grouping;
use pg_trickle::dvm::operators::vectorized_agg::VectorizedAggregateOperator;
use pg_trickle::dvm::types::{Column, Family, Type};
use std::cmp::Ordering;
use std::hint::black_box;
use std::rc::Rc;

const ROWS: usize = 64 * PAGE_ROWS;

const KEY: usize = 0;
const LABEL: usize = 1;
const QUANTITY: usize = 2;
const PRICE: usize = 3;

/// The same changes as rows and as pages.
struct Changes {
    columns: Vec<Column>,
    rows: Vec<(Row, i64)>,
    pages: Vec<Batch>,
}

fn ty(family: Family, length: i16) -> Rc<Type> {
    Rc::new(Type { family, length, by_value: length > 0, equal_is_identical: true, ..Type::default() })
}

impl Changes {
    /// Every fourth row deletes the one before it.
    fn new(keys: u32) -> Self {
        let types = [ty(Family::Integer, 4), ty(Family::Other, -1), ty(Family::Integer, 4), ty(Family::Numeric, -1)];
        let row = |n: usize| {
            let deletes = n % 4 == 3;
            let random = |salt: usize| crc32fast::hash(&((n - usize::from(deletes)) * 4 + salt).to_le_bytes());
            let values = vec![
                Value::Word((random(KEY) % keys).into()),
                format!("label {:05}", random(KEY) % keys).into_bytes().into(),
                Value::Word((random(QUANTITY) % 1000).into()),
                numeric::from_scaled((random(PRICE) % 100_000).into(), 2).into(),
            ];
            (values, if deletes { -1 } else { 1 })
        };
        let columns = (1..).zip(types).map(|(id, ty)| Column { id, ty }).collect();
        let mut this = Self { columns, rows: (0..ROWS).map(row).collect(), pages: Vec::new() };
        this.pages = this.build().collect();
        this
    }

    fn build(&self) -> impl Iterator<Item = Batch> {
        self.rows.chunks(PAGE_ROWS).map(|rows| {
            let mut builder = BatchBuilder::new(self.columns.iter().map(|column| column.ty.kind()));
            rows.iter().for_each(|(row, weight)| builder.push(row, *weight));
            builder.finish()
        })
    }
}

fn compare<A, B>(criterion: &mut Criterion, name: &str, batched: impl Fn() -> A, by_row: impl Fn() -> B) {
    let mut group = criterion.benchmark_group(name);
    group.throughput(Throughput::Elements(ROWS as u64));
    group.bench_function("batched", |bencher| bencher.iter(black_box(&batched)));
    group.bench_function("by_row", |bencher| bencher.iter(black_box(&by_row)));
    group.finish();
}

fn codec(criterion: &mut Criterion) {
    let changes = Changes::new(100);
    let fields = [1, 2, 3, 4].map(|attribute| Field { attribute, type_oid: 0 });
    let encode = || Vec::from_iter(changes.build().map(|page| codec::encode(&page, &fields)));
    let encode_rows = || Vec::from_iter(changes.rows.iter().map(|(row, weight)| (Image::of(row), *weight)));
    let (pages, images) = (encode(), encode_rows());
    let decode = || Vec::from_iter(pages.iter().map(|bytes| codec::decode(bytes, &fields).unwrap()));
    let decode_rows = || Vec::from_iter(images.iter().map(|(image, weight)| (Vec::from_iter(Image(image)), *weight)));
    assert!(decode() == changes.pages && decode_rows() == changes.rows);
    compare(criterion, "encode", encode, encode_rows);
    compare(criterion, "decode", decode, decode_rows);
}

fn cents(price: &Value) -> i64 {
    price.bytes().and_then(numeric::to_scaled).unwrap().0
}

fn kernels(criterion: &mut Criterion) {
    let changes = Changes::new(100);
    let column = |position: usize| Kernel::Column(changes.columns[position].clone());
    let pages = || changes.pages.iter().map(|batch| Page { batch, columns: &changes.columns });

    let less = |position, bound| Kernel::Compare(Ordering::Less, false, [column(position), bound].into());
    let filter = Kernel::And(vec![
        less(QUANTITY, Kernel::Constant(Some(500), None)),
        less(PRICE, Kernel::Constant(Some(500), Some(0))),
    ]);
    let passes = |row: &Row| row[QUANTITY].word().is_some_and(|word| word < 500) && cents(&row[PRICE]) < 50_000;
    let batched = || pages().map(|page| filter.mask(&page).unwrap().true_count()).sum::<usize>();
    let by_row = || changes.rows.iter().filter(|(row, _)| passes(row)).count();
    assert_eq!(batched(), by_row());
    compare(criterion, "filter", batched, by_row);

    let operands = [Kernel::Cast(Number::Decimal, column(QUANTITY).into()), column(PRICE)];
    let product = Kernel::Arithmetic(Arithmetic::Multiply, Number::Decimal, operands.into());
    let multiply = |row: &Row| row[QUANTITY].word()?.checked_mul(cents(&row[PRICE]));
    let batched = || Vec::from_iter(pages().map(|page| product.vector(&page).unwrap()));
    let by_row = || Vec::from_iter(changes.rows.iter().map(|(row, _)| multiply(row)));
    let products = batched().into_iter().flat_map(|page| (0..PAGE_ROWS).map(move |row| Some(cents(&page.value(row)))));
    assert!(products.eq(by_row()));
    compare(criterion, "multiply", batched, by_row);
}

fn grouping(criterion: &mut Criterion) {
    for (name, positions, keys) in [
        ("integer", KEY..=KEY, 100),
        ("integer", KEY..=KEY, 10_000),
        ("text", LABEL..=LABEL, 100),
        ("both", KEY..=LABEL, 100),
    ] {
        let changes = Changes::new(keys);
        let batched = || {
            let mut grouping = Grouping::new(positions.clone().count());
            let groups = |page: &Batch| grouping.groups(&Vec::from_iter(&page.columns[positions.clone()]), page.len());
            Vec::from_iter(changes.pages.iter().map(groups))
        };
        let by_row = || {
            let mut numbers = HashMap::new();
            Vec::from_iter(changes.rows.iter().map(|(row, _)| {
                let next = numbers.len() as u32;
                *numbers.entry(&row[positions.clone()]).or_insert(next)
            }))
        };
        assert!(batched().concat() == by_row());
        compare(criterion, &format!("group_{name}_{keys}"), batched, by_row);
    }
}

/// Counts, sums and extremes of integers need nothing of a server but the order of words.
struct Words;

impl Evaluate for Words {
    fn comparator(&self, _: &Type) -> Comparator {
        Rc::new(|a, b| a.word().cmp(&b.word()))
    }

    fn evaluator(&self, _: &Expr, _: &[Column]) -> Evaluator {
        unreachable!("there is no expression")
    }

    fn divide(&self, _: &[u8], _: &[u8]) -> Vec<u8> {
        unreachable!("there is no mean")
    }

    fn divide_interval(&self, _: &[u8], _: i64) -> Vec<u8> {
        unreachable!("there are no intervals")
    }

    fn interpolate_intervals(&self, _: &[u8], _: &[u8], _: f64) -> Vec<u8> {
        unreachable!("there are no intervals")
    }

    fn in_range(&self, _: &RangeTest, _: &Type) -> InRange {
        unreachable!("there is no window")
    }

    fn evenness(&self, _: &RangeTest, _: &Type, _: bool) -> Option<Evenness> {
        unreachable!("there are no windows")
    }

    fn hasher(&self, _: &[&Type]) -> Hasher {
        unreachable!("nothing is stored")
    }

    fn workspace(&self) -> Workspace {
        unreachable!("nothing is sorted")
    }

    fn check_for_interrupts(&self) {}
}

fn aggregates(criterion: &mut Criterion) {
    let sums = [(Function::Sum, QUANTITY), (Function::Sum, PRICE)];
    let extremes = [(Function::Min, QUANTITY), (Function::Max, QUANTITY)];
    for (name, calls, keys) in
        [("sums", sums, 1), ("sums", sums, 100), ("sums", sums, 10_000), ("extremes", extremes, 100)]
    {
        let changes = Changes::new(keys);
        let call = |(function, argument): (Function, usize)| {
            let column = changes.columns[argument].clone();
            AggregateCall::folded(
                column.clone(),
                Fold { function, name: String::new(), argument: Some(column), distinct: false },
            )
        };
        let aggregate =
            Aggregate { spelled_by: None, keys: changes.columns[..=KEY].to_vec(), calls: calls.map(call).to_vec() };
        let accumulators = aggregate.accumulators(&Words);
        let batched = || {
            let mut operator =
                VectorizedAggregateOperator::new(&changes.columns, &[], &aggregate.keys, &accumulators, &Words);
            changes.pages.iter().for_each(|page| operator.push(page.clone()));
            operator.drain()
        };
        let by_row = || {
            let mut groups = HashMap::new();
            for (row, weight) in &changes.rows {
                let group = groups.entry(&row[..=KEY]).or_insert_with(|| accumulators.empty());
                group.rows += weight;
                for (((accumulator, _), part), (_, argument)) in
                    accumulators.parts.iter().zip(&mut group.parts).zip(calls)
                {
                    accumulator.add(part, &row[argument], *weight);
                }
            }
            Vec::from_iter(
                groups.into_iter().filter(|(_, group)| !group.is_zero()).map(|(key, group)| (key.to_vec(), group)),
            )
        };
        let results = |groups: Vec<(Row, Group)>| {
            let finish = |(mut row, group)| accumulators.finish(&group, &mut row, &Words).map(|()| row).unwrap();
            std::collections::BTreeSet::from_iter(groups.into_iter().map(finish))
        };
        assert!(results(batched()) == results(by_row()));
        compare(criterion, &format!("aggregate_{name}_{keys}"), batched, by_row);
    }
}

criterion_group!(benches, codec, kernels, grouping, aggregates);
criterion_main!(benches);
