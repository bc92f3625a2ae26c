mod fixture;
mod memory;
mod reference;

use crate::batch::numeric::Special;
use crate::batch::testing::{decimal, float8, or_null, seeded, specials};
use crate::batch::{Row, Value};
use crate::dvm::accumulators::Method;
use crate::dvm::logical::window::Strategy as Way;
use crate::error::SqlState;
use fixture::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

const WHOLE: [Edge; 2] = [Edge::Unbounded, Edge::Unbounded];
const RUNNING: [Edge; 2] = [Edge::Unbounded, Edge::Peers];
const SUM: What = What::Fold(Method::Sum, Some(INTEGER));

fn rows() -> impl Strategy<Value = Row> {
    let words = |range: std::ops::Range<i64>| or_null(range.prop_map(Value::Word));
    let nan = Value::from(Special::NaN.bytes());
    let odd_floats = select(&[-0.0, f64::NAN, f64::INFINITY, f64::NEG_INFINITY][..]);
    vec![
        (0..6i64).prop_map(Value::Word).boxed(),
        or_null(select(&[0, 0, 0, 0, 0, 0, 0, 1, 2][..]).prop_map(Value::Word)),
        or_null(prop_oneof![0..4i64, 0..12i64].prop_map(Value::Word)),
        or_null(prop_oneof![60 => 0..2i64, 1 => Just(LONG)].prop_map(Value::Word)),
        prop_oneof![4 => words(-1..2), 1 => Just(Value::Null)].boxed(),
        or_null(select(&[0, 1, -1, i64::MAX][..]).prop_map(Value::Word)),
        or_null(prop_oneof![60 => (-1..2i64).prop_map(|units| decimal(units, 2)), 1 => Just(nan)]),
        or_null(prop_oneof![
            30 => (-1..2i64, 0..3u32).prop_map(|(units, scale)| decimal(units * 10i64.pow(scale), scale)),
            1 => specials(),
        ]),
        or_null(
            prop_oneof![15 => (-2..3).prop_map(|halves| f64::from(halves) / 2.0), 1 => odd_floats].prop_map(float8),
        ),
    ]
}

/// RANGE offsets need exactly one sort key.
fn frames(keys: usize) -> impl Strategy<Value = [Edge; 2]> {
    let unbounded = |edges: BoxedStrategy<Edge>, weight: u32| prop_oneof![12 => edges, weight => Just(Edge::Unbounded)];
    let frames = |edges: BoxedStrategy<Edge>| (unbounded(edges.clone(), 8), unbounded(edges, 1));
    let offsets =
        prop_oneof![Just(Edge::Peers), (0..4i64).prop_map(Edge::Preceding), (0..4i64).prop_map(Edge::Following)];
    let ranges = if keys == 1 { offsets.boxed() } else { Just(Edge::Peers).boxed() };
    prop_oneof![5 => frames((-3..4i64).prop_map(Edge::Rows).boxed()), 8 => frames(ranges), 1 => Just(WHOLE.into())]
        .prop_map(<[Edge; 2]>::from)
}

fn functions() -> impl Strategy<Value = What> {
    let arguments = || select(&[INTEGER, INTEGER, BIGINT, PRICE, AMOUNT, FLOAT][..]);
    let methods = select(&[Method::Count, Method::Sum, Method::Sum, Method::Least, Method::Greatest][..]);
    prop_oneof![
        3 => select(&[What::RowNumber, What::Rank, What::DenseRank][..]),
        1 => (-3..4i64, prop::option::of(Just(ID))).prop_map(|(by, default)| What::Shift(by, default)),
        2 => (arguments(), 1..5i64).prop_map(|(value, n)| What::Nth(value, n)),
        1 => arguments().prop_map(What::Last),
        1 => Just(What::Fold(Method::Count, None)),
        6 => (methods, arguments()).prop_map(|(method, argument)| What::Fold(method, Some(argument))),
    ]
}

fn definitions() -> impl Strategy<Value = Definition> {
    select(&[1, 1, 1, 1, 2, 2, 0][..]).prop_flat_map(|keys: usize| {
        let call = || (functions(), frames(keys));
        let calls = prop_oneof![vec(call(), 1), vec(call(), 2..4)];
        let (cap, budget) = (prop::option::of(0..6i64), prop::option::weighted(0.1, 0..6000usize));
        (vec(any::<(bool, bool)>(), keys), calls, cap, any::<bool>(), budget)
            .prop_map(|(order, calls, cap, keyed, budget)| Definition { order, calls, cap, keyed, budget })
    })
}

#[derive(Clone, Debug)]
enum Change {
    Insert(Row),
    Copy(Index, usize),
    Delete(Index),
    /// One column takes its value from the given row.
    Update(Index, usize, Row),
}

fn changes() -> impl Strategy<Value = Change> {
    prop_oneof![
        3 => rows().prop_map(Change::Insert),
        1 => (any::<Index>(), 1..3usize).prop_map(|(row, copies)| Change::Copy(row, copies)),
        4 => any::<Index>().prop_map(Change::Delete),
        3 => (any::<Index>(), 0..INPUTS, rows()).prop_map(|(row, column, values)| Change::Update(row, column, values)),
    ]
}

/// The rows deleted and inserted.
fn resolve(mut table: Vec<Row>, changes: Vec<Change>) -> (Vec<Row>, Vec<Row>) {
    let (mut deleted, mut inserted) = (Vec::new(), Vec::new());
    for change in changes {
        match change {
            Change::Insert(row) => inserted.push(row),
            _ if table.is_empty() => {}
            Change::Copy(row, copies) => inserted.extend(vec![row.get(&table).clone(); copies]),
            Change::Delete(row) => deleted.push(table.remove(row.index(table.len()))),
            Change::Update(row, column, values) => {
                let mut row = table.remove(row.index(table.len()));
                deleted.push(row.clone());
                row[column] = values[column].clone();
                inserted.push(row);
            }
        }
    }
    (deleted, inserted)
}

proptest! {
    #![proptest_config(seeded(700))]

    #[test]
    fn maintained_values_equal_recomputed_ones(
        definition in definitions(),
        table in vec(rows(), 0..24),
        steps in vec(prop_oneof![vec(changes(), 1), vec(changes(), 2..7)], 1..8),
    ) {
        let mut fixture = Fixture::new(definition.clone(), table);
        let uses = |fixture: &Fixture, way| fixture.window.calls.iter().any(|call| call.strategy() == way);
        for changes in steps {
            let (deleted, inserted) = resolve(fixture.table.clone(), changes);
            let has = |column: usize, value: Value| fixture.table.iter().chain(&inserted).any(|row| row[column] == value);
            let may_give_up = definition.budget.is_some()
                || uses(&fixture, Way::Whole)
                || uses(&fixture, Way::Recompute)
                || uses(&fixture, Way::Sliding) && has(PRICE, Special::NaN.bytes().into())
                || definition.order.len() > 1 && has(SECOND_KEY, Value::Word(LONG));
            prop_assert!(fixture.change(&deleted, &inserted) || may_give_up);
        }
    }
}

fn row(key: i64, value: impl Into<Option<i64>>) -> Row {
    let mut row = vec![Value::Null; INPUTS];
    (row[ID], row[KEY]) = (Value::Word(key), Value::Word(key));
    row[INTEGER] = value.into().map_or(Value::Null, Value::Word);
    row
}

fn ascending(what: What, frame: [Edge; 2]) -> Definition {
    Definition { order: vec![(false, false)], calls: vec![(what, frame)], keyed: true, ..Definition::default() }
}

/// 200 rows, with the keys 0, 10, 20...
fn long_partition(definition: Definition, value: Option<i64>) -> Fixture {
    Fixture::new(definition, (0..200).map(|n| row(10 * n, value)).collect())
}

#[track_caller]
fn assert_local(fixture: &mut Fixture, deleted: &[Row], inserted: &[Row]) {
    assert!(fixture.change(deleted, inserted), "recomputed under {:?}", fixture.window.calls[0].function);
    let (reads, writes, changes) =
        (fixture.state.reads.get(), fixture.state.writes.get(), deleted.len() + inserted.len());
    assert!(reads <= 20 * changes && writes <= 8 * changes, "{reads} reads and {writes} writes");
}

#[test]
fn an_append_touches_few_rows() {
    let cases = [
        (What::RowNumber, RUNNING, Way::Ordinal),
        (What::Rank, RUNNING, Way::PeerCount),
        (What::DenseRank, RUNNING, Way::PeerCount),
        (What::Shift(-2, None), RUNNING, Way::Neighbour),
        (What::Shift(2, None), RUNNING, Way::Neighbour),
        (SUM, RUNNING, Way::Running),
        (What::Nth(INTEGER, 3), RUNNING, Way::Running),
        (SUM, [Edge::Rows(-2), Edge::Rows(2)], Way::Moving),
        (SUM, [Edge::Preceding(1000), Edge::Peers], Way::Sliding),
        (What::Nth(INTEGER, 1), WHOLE, Way::Whole),
        (What::Fold(Method::Least, Some(INTEGER)), WHOLE, Way::Whole),
    ];
    for (what, frame, way) in cases {
        let mut fixture = long_partition(ascending(what, frame), Some(1));
        assert_eq!(fixture.window.calls.last().unwrap().strategy(), way);
        assert_local(&mut fixture, &[], &[row(2000, 2)]);
        assert_local(&mut fixture, &[row(2000, 2)], &[]);
    }
}

#[test]
fn distant_updates_touch_few_rows() {
    let cases = [
        (What::RowNumber, RUNNING),
        (What::Rank, RUNNING),
        (What::Shift(-1, None), RUNNING),
        (What::Fold(Method::Least, Some(INTEGER)), RUNNING),
        (What::Nth(INTEGER, 1), RUNNING),
        (What::Last(INTEGER), WHOLE),
        (What::Fold(Method::Count, None), WHOLE),
        (What::Fold(Method::Greatest, Some(INTEGER)), [Edge::Rows(-2), Edge::Rows(2)]),
        (SUM, [Edge::Preceding(20), Edge::Following(20)]),
    ];
    for (what, frame) in cases {
        let mut fixture = long_partition(ascending(what, frame), Some(1));
        assert_local(&mut fixture, &[row(100, 1), row(1500, 1)], &[row(100, 2), row(1515, 2)]);
    }
}

#[test]
fn a_running_sum_stops_where_changes_cancel() {
    let mut fixture = long_partition(ascending(SUM, RUNNING), Some(1));
    assert_local(&mut fixture, &[row(100, 1), row(130, 1)], &[row(100, 2), row(130, 0)]);
}

#[test]
fn a_cap_bounds_the_work_of_any_change() {
    for what in [What::RowNumber, What::Rank, What::DenseRank] {
        let mut fixture = long_partition(Definition { cap: Some(3), ..ascending(what, RUNNING) }, Some(1));
        assert_local(&mut fixture, &[], &[row(-1, 1)]);
        assert_local(&mut fixture, &[row(0, 1)], &[]);
        assert_local(&mut fixture, &[], &[row(1005, 1)]);
    }
}

#[test]
fn a_long_walk_buffers_few_rows() {
    let mut fixture = long_partition(Definition { budget: Some(4000), ..ascending(SUM, RUNNING) }, Some(1));
    assert!(fixture.change(&[], &[row(-1, 1)]));
    let wide = ascending(SUM, [Edge::Rows(-100), Edge::Rows(0)]);
    assert!(!long_partition(Definition { budget: Some(4000), ..wide }, Some(1)).change(&[], &[row(-1, 1)]));
}

#[test]
fn an_nth_value_that_becomes_null_reaches_every_row() {
    let table = vec![row(1, 1), row(2, None), row(3, 5), row(4, 5)];
    assert!(Fixture::new(ascending(What::Nth(INTEGER, 3), RUNNING), table).change(&[], &[row(0, 1)]));
}

#[test]
fn an_nth_value_that_stays_null_touches_few_rows() {
    let mut fixture = long_partition(ascending(What::Nth(INTEGER, 1), RUNNING), None);
    assert_local(&mut fixture, &[], &[row(105, 1)]);
}

#[test]
fn a_row_that_changes_partition_takes_the_new_hash() {
    let (old, mut new) = (row(1, 1), row(1, 1));
    new[PARTITION] = Value::Word(1);
    let fixture = Fixture::new(ascending(What::RowNumber, RUNNING), vec![old.clone()]);
    let changes = [fixture.weighted(&old, -1), fixture.weighted(&new, 1)];
    fixture.with_operator(|operator| operator.apply(&changes, drop)).unwrap();
    assert_eq!(fixture.state.rows(), [changes[1].0.clone()]);
}

#[test]
fn deleting_a_row_that_is_not_stored_is_an_error() {
    let fixture = Fixture::new(ascending(What::RowNumber, RUNNING), vec![row(1, 1)]);
    let error = fixture.maintain(&mut [fixture.weighted(&row(1, 2), -1)]).unwrap_err();
    assert_eq!(error.state, SqlState::DATA_CORRUPTED);
}
