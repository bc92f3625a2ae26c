//! Runs a query the plain way, over integers. A user's expression is computed by its kernel.

use super::state::{MemoryState, sort_key};
use crate::batch::testing::batch_of;
use crate::batch::{Image, Row, Value};
use crate::dvm::accumulators::{Accumulator, Function, Method};
use crate::dvm::expr::{Comparing, Expr};
use crate::dvm::kernel::Page;
use crate::dvm::logical::window::{self, Window};
use crate::dvm::sql::{Binary, Builtin, JoinedBy, Name, Scalar, Select, SortBy, Source, Unary, WEIGHT};
use crate::dvm::state::tid;
use crate::dvm::testing::{MockEvaluate, aggregate, key_hash, ty};
use crate::dvm::types::{Column, Family};
use std::collections::BTreeMap;

/// The values that are in scope, the innermost last.
type Scope = Vec<(Name, Value<'static>)>;

const ADDRESS: Name = Name::Helper("ctid");

/// What queries can read.
pub struct Interpreter<'a> {
    /// By OID. An attribute's name is its position.
    pub tables: &'a [Vec<Row>],
    pub states: &'a BTreeMap<String, MemoryState>,
    /// What each query that is given as text means.
    pub texts: &'a BTreeMap<String, Select>,
    pub previous: &'a [Row],
}

/// Where a value is computed.
#[derive(Clone, Copy)]
struct At<'a> {
    /// All rows of the query, and which of them this is.
    rows: &'a [Scope],
    row: usize,
    group: &'a [Scope],
}

impl<'a> At<'a> {
    fn only(scope: &'a Scope) -> Self {
        Self { rows: std::slice::from_ref(scope), row: 0, group: &[] }
    }

    fn get(&self, name: Name) -> Value<'static> {
        let found = self.rows[self.row].iter().rfind(|(known, _)| *known == name);
        found.unwrap_or_else(|| panic!("{name} is not in scope")).1.clone()
    }
}

fn sort_keys(keys: impl IntoIterator<Item = SortBy>, scope: &Scope) -> Vec<i128> {
    keys.into_iter().map(|key| sort_key(&At::only(scope).get(key.name), key.descending, key.nulls_first)).collect()
}

fn names(columns: &[Column], more: &[Name]) -> Vec<Name> {
    columns.iter().map(Name::from).chain(more.iter().copied()).collect()
}

fn sum(values: &[Value<'static>]) -> Value<'static> {
    aggregate(Function::Sum, Family::Integer, Family::Integer, &Vec::from_iter(values))
}

impl Interpreter<'_> {
    pub fn rows(&self, query: &Select) -> Vec<Row> {
        self.select(query, &Scope::new())
    }

    fn holds(&self, predicates: &[Scalar], at: At) -> bool {
        predicates.iter().all(|predicate| self.value(predicate, at) == true.into())
    }

    fn values(&self, scalars: &[Scalar], at: At) -> Row {
        scalars.iter().map(|scalar| self.value(scalar, at)).collect()
    }

    fn select(&self, query: &Select, outer: &Scope) -> Vec<Row> {
        let mut rows = vec![outer.clone()];
        for item in &query.from {
            rows = rows.iter().flat_map(|left| self.joined(left, &item.join, &item.source)).collect();
            if let JoinedBy::Full(on) = &item.join {
                // Its only other source is the first.
                let (names, _) = self.source(&query.from[0].source, outer);
                let kept = self.joined(outer, &JoinedBy::Cross, &item.source).into_iter().filter(|right| {
                    !self
                        .joined(right, &JoinedBy::Cross, &query.from[0].source)
                        .iter()
                        .any(|row| self.holds(on, At::only(row)))
                });
                rows.extend(
                    kept.map(|right| right.into_iter().chain(names.iter().map(|name| (*name, Value::Null))).collect()),
                );
            }
        }
        rows.retain(|row| self.holds(&query.filter, At::only(row)));
        let mut seen = std::collections::BTreeSet::new();
        rows.retain(|row| query.distinct_on.is_empty() || seen.insert(self.values(&query.distinct_on, At::only(row))));
        let targets = |at: At| query.targets.iter().map(|(_, value)| self.value(value, at)).collect::<Row>();
        let Some(keys) = &query.groups else {
            let count = query.limit.as_ref().and_then(|count| self.value(count, At::only(outer)).word());
            let mut all: Vec<_> =
                (0..rows.len()).map(|row| (&rows[row], targets(At { rows: &rows, row, group: &[] }))).collect();
            all.sort_by_key(|(scope, values)| {
                let selected = query.targets.iter().map(|(name, _)| *name).zip(values.iter().cloned());
                sort_keys(query.order.iter().copied(), &scope.iter().cloned().chain(selected).collect())
            });
            return all
                .into_iter()
                .map(|(_, values)| values)
                .skip(query.offset as usize)
                .take(count.map_or(usize::MAX, |count| count as usize))
                .collect();
        };
        let mut groups = BTreeMap::from_iter(keys.is_empty().then(|| (Row::new(), Vec::new())));
        rows.into_iter().for_each(|row| groups.entry(self.values(keys, At::only(&row))).or_default().push(row));
        let groups = groups.values().map(|group| At { group, ..At::only(group.first().unwrap_or(outer)) });
        groups.filter(|at| self.holds(&query.having, *at)).map(targets).collect()
    }

    fn joined(&self, left: &Scope, join: &JoinedBy, source: &Source) -> Vec<Scope> {
        let (names, rows) = self.source(source, left);
        let beside = |row: Row| left.iter().cloned().chain(names.iter().copied().zip(row)).collect::<Scope>();
        let mut pairs: Vec<_> = rows.into_iter().map(beside).collect();
        if let JoinedBy::Left(on) | JoinedBy::Full(on) = join {
            pairs.retain(|pair| self.holds(on, At::only(pair)));
            pairs.extend(pairs.is_empty().then(|| beside(vec![Value::Null; names.len()])));
        }
        pairs
    }

    fn source(&self, source: &Source, scope: &Scope) -> (Vec<Name>, Vec<Row>) {
        let query = |query: &Select| (query.targets.iter().map(|(name, _)| *name).collect(), self.select(query, scope));
        match source {
            Source::Table(table) => {
                let rows = &self.tables[table.oid as usize];
                ((0..rows.first().map_or(0, Vec::len)).map(|n| Name::Numbered("attribute", n)).collect(), rows.clone())
            }
            Source::Text(text, columns) => (names(columns, &[]), self.select(&self.texts[text], scope)),
            Source::State(layout) => {
                let more: Vec<_> = layout.extras.iter().map(|(extra, _)| (*extra).into()).chain([ADDRESS]).collect();
                let rows = self.states[&layout.table].rows();
                (
                    names(&layout.columns, &more),
                    rows.iter().map(|(address, row)| [&row[..], &[tid(*address)]].concat()).collect(),
                )
            }
            Source::Delta(delta, weight) => {
                let mut rows = Vec::new();
                delta.rows.each(|row, weight| rows.push(row.iter().map(Value::owned).chain([weight.into()]).collect()));
                (names(&delta.columns, &[*weight]), rows)
            }
            Source::Previous(columns) => (names(columns, &[WEIGHT]), self.previous.to_vec()),
            Source::Query(inner) | Source::Lateral(inner) => query(inner),
            Source::SharedQuery(shared) => query(&shared.query),
            Source::UnionAll(branches) => {
                (query(&branches[0]).0, branches.iter().flat_map(|branch| query(branch).1).collect())
            }
            Source::Copies(count) => {
                (Vec::new(), vec![Row::new(); self.value(count, At::only(scope)).word().unwrap() as usize])
            }
        }
    }

    fn expression(&self, expr: &Expr, at: At) -> Value<'static> {
        let columns = Vec::from_iter(expr.columns.iter().cloned());
        let row = columns.iter().map(|column| at.get(column.into())).collect();
        let batch = batch_of(&Vec::from_iter(columns.iter().map(|column| column.ty.kind())), &[(row, 1)]);
        let vector = expr.kernel.as_ref().and_then(|kernel| kernel.vector(&Page { batch: &batch, columns: &columns }));
        vector.unwrap_or_else(|| panic!("{expr} has no kernel")).value(0).into_owned()
    }

    fn value(&self, scalar: &Scalar, at: At) -> Value<'static> {
        let value = |scalar| self.value(scalar, at);
        let rows = |query| self.select(query, &at.rows[at.row]);
        match scalar {
            Scalar::Name(name) => at.get(*name),
            Scalar::Integer(number) => (*number).into(),
            Scalar::Boolean(truth) => (*truth).into(),
            Scalar::Null(_) => Value::Null,
            Scalar::Attribute(name) => at.get(Name::Numbered("attribute", name.parse().unwrap())),
            Scalar::Address => at.get(ADDRESS),
            Scalar::Expression(expr) => self.expression(expr, at),
            // A call with no accumulator is taken for a sum.
            Scalar::Aggregate(call) => {
                let argument = call.expr.columns.first().map_or(true.into(), Scalar::from);
                let function = call.fold().map_or(Function::Sum, |fold| fold.function);
                aggregate(function, Family::Integer, Family::Integer, &Vec::from_iter(&self.over(&argument, at.group)))
            }
            Scalar::WindowCall { window, call, tie } => self.window_call(window, &window.calls[*call], *tie, at),
            Scalar::Compared { comparison, is_negated, side, other } => {
                let [a, b] = [0, 1]
                    .map(|n| if n == *side { value(other) } else { self.expression(&comparison.operands[n], at) });
                let outcome =
                    binary(if comparison.relation == Comparing::Equal { Binary::Equal } else { Binary::Less }, a, b);
                outcome.word().map_or(Value::Null, |truth| ((truth != 0) != *is_negated).into())
            }
            Scalar::Same(_, operands) => binary(Binary::Equal, value(&operands[0]), value(&operands[1])),
            Scalar::Binary(operator, operands) => binary(*operator, value(&operands[0]), value(&operands[1])),
            Scalar::Unary(function, operand) => match (function, value(operand)) {
                (Unary::IsNull, operand) => operand.is_null().into(),
                (Unary::IsPresent, operand) => (!operand.is_null()).into(),
                (Unary::IsNotFalse, operand) => (operand != false.into()).into(),
                (Unary::IsNotTrue, operand) => (operand != true.into()).into(),
                (Unary::Negative, Value::Word(word)) => (-word).into(),
                (Unary::Not, Value::Word(word)) => (word == 0).into(),
                (_, operand) => operand,
            },
            Scalar::Builtin(function, arguments) => self.builtin(*function, arguments, at),
            Scalar::Exists(query) => (!rows(query).is_empty()).into(),
            Scalar::Subquery(query) => rows(query).pop().map_or(Value::Null, |mut row| row.remove(0)),
            Scalar::ArrayOf(query) => Image::of(&rows(query).concat()).into(),
        }
    }

    fn over(&self, scalar: &Scalar, rows: &[Scope]) -> Row {
        rows.iter().map(|row| self.value(scalar, At::only(row))).collect()
    }

    fn builtin(&self, function: Builtin, arguments: &[Scalar], at: At) -> Value<'static> {
        let values = || self.values(arguments, at);
        match function {
            Builtin::And if values().contains(&false.into()) => false.into(),
            Builtin::And => {
                if values().contains(&Value::Null) {
                    Value::Null
                } else {
                    true.into()
                }
            }
            Builtin::Or => values().contains(&true.into()).into(),
            Builtin::Array | Builtin::Image => Image::of(&values()).into(),
            Builtin::Coalesce => values().into_iter().find(|value| !value.is_null()).unwrap_or(Value::Null),
            Builtin::Greatest => values().iter().filter_map(Value::word).max().map_or(Value::Null, Value::Word),
            Builtin::KeyHash => key_hash(&values()).into(),
            Builtin::If => values().get(if values()[0] == true.into() { 1 } else { 2 }).cloned().unwrap_or(Value::Null),
            Builtin::RowNumber => (at.row as i64 + 1).into(),
            Builtin::Count => (at.group.len() as i64).into(),
            Builtin::Sum => sum(&self.over(&arguments[0], at.group)),
            Builtin::Accumulate(method) => {
                let accumulator = Accumulator::new(method, &ty(Family::Integer, 4), &MockEvaluate::default());
                let mut part = accumulator.empty();
                for row in at.group.iter().map(|row| self.values(arguments, At::only(row))) {
                    accumulator.add(&mut part, &row[0], row[1].word().unwrap());
                }
                part.encode().into()
            }
        }
    }

    /// Ranks, and sums under the default frame.
    fn window_call(&self, window: &Window, call: &window::WindowCall, tie: Option<Name>, at: At) -> Value<'static> {
        let order =
            || window.order.iter().map(SortBy::from).chain(tie.filter(|_| call.tells_peers_apart()).map(SortBy::from));
        let (current, keys) = (&at.rows[at.row], Vec::from_iter(window.partition.iter().map(Scalar::from)));
        let partition = at.rows.iter().filter(|row| self.values(&keys, At::only(row)) == self.values(&keys, at));
        let (before, peers): (Vec<_>, Vec<_>) = partition
            .filter(|row| sort_keys(order(), row) <= sort_keys(order(), current))
            .cloned()
            .partition(|row| sort_keys(order(), row) < sort_keys(order(), current));
        match &call.function {
            window::WindowFunction::RowNumber => {
                ((before.len() + peers.iter().position(|row| row == current).unwrap()) as i64 + 1).into()
            }
            window::WindowFunction::Rank(_) => (before.len() as i64 + 1).into(),
            window::WindowFunction::Fold { method: Method::Sum, argument: Some(argument), .. } => {
                sum(&self.over(&argument.into(), &[before, peers].concat()))
            }
            other => panic!("{other:?} is not interpreted"),
        }
    }
}

fn binary(operator: Binary, a: Value, b: Value) -> Value<'static> {
    match (operator, a.word().unwrap_or(0), b.word().unwrap_or(0)) {
        _ if a.is_null() || b.is_null() => Value::Null,
        (Binary::Equal, ..) => (a == b).into(),
        (Binary::NotEqual, ..) => (a != b).into(),
        (Binary::Less, a, b) => (a < b).into(),
        (Binary::AtMost, a, b) => (a <= b).into(),
        (Binary::Greater, a, b) => (a > b).into(),
        (Binary::Plus, a, b) => (a + b).into(),
        (Binary::Times, a, b) => (a * b).into(),
        (Binary::Remainder, a, b) => (a % b).into(),
        (Binary::BitAnd, a, b) => (a & b).into(),
    }
}
