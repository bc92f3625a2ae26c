//! Computes one window function for row after row of a walk.

use super::order::PartitionOrder;
use super::partition::Seek;
use super::stretch::{Attempt, GiveUp, Stretch};
use crate::batch::{Row, Value};
use crate::dvm::accumulators::{self, Sum};
use crate::dvm::evaluate::{Comparator, Evaluate, Evenness, InRange};
use crate::dvm::logical::frame::Bound;
use crate::dvm::logical::window::{Strategy, Window, WindowCall, WindowFunction};
use crate::dvm::state::{Cursor, Layout};
use crate::dvm::types::{Column, Family};
use std::iter::Peekable;

/// One end of a frame.
struct Edge {
    bound: Bound,
    is_end: bool,
    in_range: Option<InRange>,
    evenness: Option<Evenness>,
}

impl Edge {
    /// Whether `row` lies before this edge of the frame of `current`. `None` unless sort keys say.
    fn follows(&self, rows: &PartitionOrder, row: &Row, current: &Row) -> Option<bool> {
        let by_keys = || {
            if self.is_end { rows.compare_keys(row, current).is_le() } else { rows.compare_keys(row, current).is_lt() }
        };
        match (&self.bound, &self.in_range) {
            (Bound::Peers, _) => Some(by_keys()),
            (Bound::Range { preceding, .. }, Some(in_range)) => {
                let key = &rows.order[0];
                let (value, base) = (&row[key.position], &current[key.position]);
                if value.is_null() || base.is_null() {
                    return Some(by_keys());
                }
                Some(in_range(value, base, *preceding != key.descending, self.is_end != key.descending) == self.is_end)
            }
            _ => None,
        }
    }

    /// The first row that is not before this edge of the frame of row `index`. It never moves back
    /// from `last`, where it was for the row before.
    fn find(&self, rows: &PartitionOrder, run: &mut Stretch, index: i64, last: Option<i64>) -> Attempt<i64> {
        let is_before = |run: &Stretch, other: i64| match self.bound {
            Bound::Rows(offset) => other < index + offset + i64::from(self.is_end),
            _ => self.follows(rows, &run[other], &run[index]) == Some(true),
        };
        let mut edge = last.unwrap_or(index);
        while last.is_none() && run.has(edge - 1)? && !is_before(run, edge - 1) {
            edge -= 1;
        }
        while run.has(edge)? && is_before(run, edge) {
            edge += 1;
        }
        Ok(edge)
    }
}

/// A call, with its columns as positions in the state.
pub struct Calculation {
    function: WindowFunction,
    strategy: Strategy,
    output: usize,
    /// The value or argument; the default or row number; and a sliding call's count and first key.
    argument: Option<usize>,
    second: Option<usize>,
    sliding: Option<[usize; 2]>,
    /// The families of the argument and of the result.
    families: [Family; 2],
    compare: Option<Comparator>,
    edges: [Edge; 2],
    /// How many rows before and after the current one it reads.
    pub reach: [i64; 2],
}

impl Calculation {
    pub fn new(call: &WindowCall, window: &Window, layout: &Layout, server: &dyn Evaluate) -> Self {
        let (argument, second, sliding): (Option<&Column>, _, _) = match &call.function {
            WindowFunction::Rank(number) => (None, number.as_ref(), None),
            WindowFunction::Shift { value, default, .. } => (Some(value), default.as_ref(), None),
            WindowFunction::Nth(value, _) | WindowFunction::Last(value) => (Some(value), None, None),
            WindowFunction::Fold { argument, sliding, .. } => (argument.as_ref(), None, sliding.as_ref()),
            _ => (None, None, None),
        };
        let framed =
            matches!(call.function, WindowFunction::Nth(..) | WindowFunction::Last(_) | WindowFunction::Fold { .. });
        let edge = |(bound, is_end): (&Bound, bool)| {
            let bound = if framed { bound.clone() } else { Bound::Unbounded };
            let Bound::Range { test, preceding } = &bound else {
                return Edge { bound, is_end, in_range: None, evenness: None };
            };
            let key = &window.order[0];
            let evenness = server.evenness(test, &key.column.ty, *preceding != key.descending);
            Edge { in_range: Some(server.in_range(test, &key.column.ty)), evenness, bound, is_end }
        };
        let is_extreme = matches!(
            call.function,
            WindowFunction::Fold { method: accumulators::Method::Least | accumulators::Method::Greatest, .. }
        );
        Self {
            function: call.function.clone(),
            strategy: call.strategy(),
            output: layout.position(&call.column),
            argument: argument.map(|column| layout.position(column)),
            second: second.map(|column| layout.position(column)),
            sliding: sliding.map(|columns| columns.each_ref().map(|column| layout.position(column))),
            families: [argument.map_or(Family::Other, |column| column.ty.family), call.column.ty.family],
            compare: argument.filter(|_| is_extreme).map(|column| server.comparator(&column.ty)),
            edges: [(&call.frame.start, false), (&call.frame.end, true)].map(edge),
            reach: match call.function {
                WindowFunction::Shift { by, .. } => [(-by).max(0), by.max(0)],
                _ if framed => call.frame.reach(),
                _ => [0, 0],
            },
        }
    }

    fn is_whole(&self) -> bool {
        self.strategy == Strategy::Whole
    }

    /// Whether the frames of the rows around `row` move in step with them. Near a month's end or a
    /// change of the clocks they may not, and then only the server's own pass gives its values.
    pub fn moves_evenly(&self, rows: &PartitionOrder, row: &Row) -> bool {
        let mut tests = self.edges.iter().flat_map(|edge| &edge.evenness);
        tests.all(|is_even| row[rows.order[0].position].word().is_none_or(is_even))
    }

    /// Whether the RANGE frame of `row` reaches as far as `place`.
    pub fn ends_after(&self, rows: &PartitionOrder, place: &Row, row: &Row) -> bool {
        self.edges[1].follows(rows, place, row) == Some(true)
    }

    /// Whether each edge of the RANGE frame of `row` has gone past `place`.
    pub fn has_passed(&self, rows: &PartitionOrder, place: &Row, row: &Row) -> bool {
        self.edges.iter().all(|edge| edge.follows(rows, place, row) != Some(false))
    }

    fn argument<'r>(&self, row: &'r Row) -> &'r Value<'static> {
        self.argument.map_or(&Value::Word(1), |position| &row[position])
    }

    fn fold(&self) -> Option<accumulators::Method> {
        if let WindowFunction::Fold { method, .. } = self.function { Some(method) } else { None }
    }

    fn counts(&self) -> bool {
        self.fold() == Some(accumulators::Method::Count)
    }

    fn identity(&self) -> Value<'static> {
        if self.counts() { Value::Word(0) } else { Value::Null }
    }

    /// The result for a frame of just this row.
    fn lift(&self, row: &Row) -> Attempt<Value<'static>> {
        match self.argument(row) {
            value if self.counts() => Ok(Value::Word((!value.is_null()).into())),
            value if value.is_null() || self.families[0] == self.families[1] => Ok(value.clone()),
            value => self.total([(self.families[0], value)]),
        }
    }

    fn total<'v>(&self, values: impl IntoIterator<Item = (Family, &'v Value<'v>)>) -> Attempt<Value<'static>> {
        let mut sum = Sum::default();
        values.into_iter().for_each(|(family, value)| sum.add(family, value, false, 1));
        sum.total(self.families[1]).map_err(|_| GiveUp)
    }

    /// The result for two adjacent frames together.
    fn combine(&self, a: &Value<'static>, b: &Value<'static>) -> Attempt<Value<'static>> {
        match (a, b, &self.compare) {
            (Value::Null, only, _) | (only, Value::Null, _) => Ok(only.clone()),
            (_, _, Some(_)) => Ok(if self.is_better(a, b) { a } else { b }.clone()),
            (Value::Word(a), Value::Word(b), _) if self.families[1] == Family::Integer => {
                a.checked_add(*b).map(Value::Word).ok_or(GiveUp)
            }
            _ => self.total([(self.families[1], a), (self.families[1], b)]),
        }
    }

    fn is_better(&self, a: &Value, b: &Value) -> bool {
        let ordering = self.compare.as_ref().expect("only extremes are compared")(a, b);
        if self.fold() == Some(accumulators::Method::Least) { ordering.is_lt() } else { ordering.is_gt() }
    }

    /// What `constant` needs from before the changes: the value of a frame that is the whole
    /// partition, or that of the nth row for a frame that starts with it.
    pub fn old_value(&self, rows: &PartitionOrder, partition: &Row) -> Option<Value<'static>> {
        let row = |n: i64| rows.seek(partition, Seek::First).nth(n as usize - 1).map(|entry| entry.values);
        match (self.strategy, &self.function) {
            (Strategy::Whole, _) => Some(row(1)?[self.output].clone()),
            (Strategy::Running, WindowFunction::Nth(_, n)) => Some(self.argument(&row(*n)?).clone()),
            _ => None,
        }
    }

    /// The old value, for the trackers to start from. For a frame that is the whole partition, the
    /// changes must leave it as it was. Otherwise every row changes, and a recompute is as cheap.
    pub fn constant(
        &self,
        rows: &PartitionOrder,
        changes: &[(Row, i64)],
        old_value: Option<Value<'static>>,
    ) -> Attempt<Value<'static>> {
        if !self.is_whole() {
            return Ok(old_value.unwrap_or(Value::Null));
        }
        let stored = &old_value.ok_or(GiveUp)?;
        let mut values =
            changes.iter().map(|(row, weight)| (self.argument(row), *weight)).filter(|(value, _)| !value.is_null());
        let at = |seek, skipped| {
            rows.seek(&changes[0].0, seek)
                .nth(skipped)
                .map_or(Value::Null, |entry| self.argument(&entry.values).clone())
        };
        let unchanged = match self.function {
            WindowFunction::Nth(_, n) => at(Seek::First, n as usize - 1) == *stored,
            WindowFunction::Last(_) => at(Seek::Last, 0) == *stored,
            _ if self.counts() => values.map(|(_, weight)| weight).sum::<i64>() == 0,
            _ if self.compare.is_some() => values.all(|(value, _)| !stored.is_null() && self.is_better(stored, value)),
            _ => {
                let mut change = Sum::default();
                values.for_each(|(value, weight)| change.add(self.families[0], value, false, weight));
                change.is_zero()
            }
        };
        unchanged.then(|| stored.clone()).ok_or(GiveUp)
    }
}

/// Folds a moving frame in constant amortized time with no subtraction: the older part is kept as
/// results of its suffixes, and the newer part as one result.
#[derive(Default)]
struct TwoStacks {
    suffixes: Vec<Value<'static>>,
    /// Where the newer part starts and ends.
    newer: Option<(i64, i64, Value<'static>)>,
}

impl TwoStacks {
    fn fold(&mut self, method: &Calculation, run: &Stretch, start: i64, end: i64) -> Attempt<Value<'static>> {
        let (middle, folded, newer) = match &mut self.newer {
            Some(newer) if start <= newer.0 => newer,
            newer => {
                self.suffixes = vec![method.identity()];
                for index in (start..end).rev() {
                    let longer = method.combine(&method.lift(&run[index])?, &self.suffixes[self.suffixes.len() - 1])?;
                    self.suffixes.push(longer);
                }
                newer.insert((end, end, method.identity()))
            }
        };
        for index in std::mem::replace(folded, end)..end {
            *newer = method.combine(newer, &method.lift(&run[index])?)?;
        }
        self.suffixes.get((*middle - start) as usize).map_or(Ok(newer.clone()), |older| method.combine(older, newer))
    }
}

/// A sliding frame: its sum and count, and the rows from its first on.
struct Slide<'a> {
    sum: Sum,
    count: i64,
    tail: Peekable<Cursor<'a>>,
}

/// Follows one call from row to row.
pub struct Tracker<'a> {
    rows: &'a PartitionOrder<'a>,
    method: &'a Calculation,
    /// The last row's value, for a running fold, or else the method's constant.
    value: Value<'static>,
    start: Option<i64>,
    end: Option<i64>,
    queue: TwoStacks,
    slide: Option<Slide<'a>>,
    /// The partition's nth row, for a frame that starts with the partition.
    nth: Option<Row>,
}

impl<'a> Tracker<'a> {
    /// Starts at row `index`, from what the row before it has stored.
    pub fn new(
        rows: &'a PartitionOrder<'a>,
        method: &'a Calculation,
        constant: &Value<'static>,
        run: &mut Stretch,
        index: i64,
    ) -> Attempt<Self> {
        let mut this = Self {
            rows,
            method,
            value: constant.clone(),
            start: None,
            end: None,
            queue: TwoStacks::default(),
            slide: None,
            nth: None,
        };
        let seeded = run.has(index - 1)?;
        if !run.has(index)?
            || !matches!(method.strategy, Strategy::Running | Strategy::Sliding)
            || matches!(method.function, WindowFunction::Derived)
        {
            return Ok(this);
        }
        this.end = Some(if seeded { method.edges[1].find(rows, run, index - 1, None)? } else { index });
        if let WindowFunction::Nth(_, n) = method.function {
            this.nth = rows.seek(&run[index], Seek::First).nth(n as usize - 1).map(|entry| entry.values);
        } else {
            this.value = if seeded { run[index - 1][method.output].clone() } else { method.identity() };
        }
        if let Some([count, first_key]) = method.sliding {
            let mut slide =
                Slide { sum: Sum::default(), count: 0, tail: rows.seek(&run[index], Seek::First).peekable() };
            if seeded {
                let mut first = run[index - 1].clone();
                first[rows.order[0].position] = first[first_key].clone();
                rows.set_tie(&mut first, i64::MIN);
                slide.tail = rows.seek(&first, Seek::From).peekable();
                slide.count = first[count].word().ok_or(GiveUp)?;
            }
            if !method.counts() && !this.value.is_null() {
                slide.sum = Sum::resumed(method.families[1], &this.value, slide.count).ok_or(GiveUp)?;
            }
            this.slide = Some(slide);
        }
        Ok(this)
    }

    pub fn first_needed(&self) -> Option<i64> {
        self.start.into_iter().chain(self.end).min()
    }

    /// Sets the call's value in `row`. Returns false if later rows must differ from what is stored.
    pub fn advance(&mut self, run: &mut Stretch, index: i64, row: &mut Row) -> Attempt<bool> {
        let method = self.method;
        let previous = |run: &mut Stretch| Ok(run.value(index - 1, method.output)?.and_then(|value| value.word()));
        let is_peer = |run: &Stretch| self.rows.compare_keys(&run[index - 1], &run[index]).is_eq();
        let mut certain = true;
        let value = match &method.function {
            WindowFunction::Derived | WindowFunction::Other => return Ok(true),
            _ if method.is_whole() => self.value.clone(),
            WindowFunction::RowNumber => Value::Word(previous(run)?.unwrap_or(0) + 1),
            WindowFunction::DenseRank => Value::Word(previous(run)?.map_or(1, |rank| rank + i64::from(!is_peer(run)))),
            WindowFunction::Rank(_) => match previous(run)? {
                Some(rank) if is_peer(run) => Value::Word(rank),
                _ => row[method.second.expect("a rank has a row number")].clone(),
            },
            WindowFunction::Shift { by, .. } => match run.has(index + by)? {
                true => method.argument(&run[index + by]).clone(),
                false => method.second.map_or(Value::Null, |default| row[default].clone()),
            },
            _ => {
                let last_end = self.end;
                let end = *self.end.insert(method.edges[1].find(self.rows, run, index, last_end)?);
                let entering = last_end.unwrap_or(end)..end;
                match method.strategy {
                    Strategy::Moving => self.moving(run, index, end)?,
                    Strategy::Sliding => self.sliding(run, entering, row)?,
                    _ => self.running(run, entering, &mut certain)?,
                }
            }
        };
        let carries = matches!(method.strategy, Strategy::Ordinal | Strategy::PeerCount | Strategy::Running);
        let agrees = row[method.output] == value;
        row[method.output] = value;
        Ok(!carries || agrees && certain)
    }

    fn moving(&mut self, run: &mut Stretch, index: i64, end: i64) -> Attempt<Value<'static>> {
        let method = self.method;
        let start = *self.start.insert(method.edges[0].find(self.rows, run, index, self.start)?);
        let at = |position: i64| {
            if (start..end).contains(&position) { method.argument(&run[position]).clone() } else { Value::Null }
        };
        match method.function {
            WindowFunction::Nth(_, n) => Ok(at(start + n - 1)),
            WindowFunction::Last(_) => Ok(at(end - 1)),
            _ if start >= end => Ok(method.identity()),
            _ => self.queue.fold(method, run, start, end),
        }
    }

    fn running(
        &mut self,
        run: &mut Stretch,
        entering: std::ops::Range<i64>,
        certain: &mut bool,
    ) -> Attempt<Value<'static>> {
        let method = self.method;
        let last = run.has(entering.end - 1)?.then(|| &run[entering.end - 1]);
        match method.function {
            WindowFunction::Nth(..) => {
                let nth = self.nth.as_ref();
                let value = nth.map_or(&Value::Null, |nth| method.argument(nth));
                let reached = nth.zip(last).is_some_and(|(nth, last)| self.rows.compare_places(nth, last).is_le());
                // A stored NULL may only mean that the old nth row came later, with another value.
                *certain = if value.is_null() { self.value.is_null() } else { reached };
                Ok(if reached { value.clone() } else { Value::Null })
            }
            WindowFunction::Last(_) => Ok(last.map_or(Value::Null, |last| method.argument(last).clone())),
            _ => {
                for index in entering {
                    self.value = method.combine(&self.value, &method.lift(&run[index])?)?;
                }
                Ok(self.value.clone())
            }
        }
    }

    fn sliding(&mut self, run: &Stretch, entering: std::ops::Range<i64>, row: &mut Row) -> Attempt<Value<'static>> {
        let (method, rows) = (self.method, self.rows);
        let (Some(Slide { sum, count, tail }), Some([counted, first_key])) = (&mut self.slide, method.sliding) else {
            return Err(GiveUp);
        };
        let mut add = |row: &Row, weight| {
            let value = method.argument(row);
            *count += if value.is_null() { 0 } else { weight };
            if !value.is_null() && !method.counts() {
                sum.add(method.families[0], value, false, weight);
            }
        };
        entering.for_each(|index| add(&run[index], 1));
        while let Some(left) = tail.next_if(|entry| method.edges[0].follows(rows, &entry.values, row) == Some(true)) {
            rows.evaluate.check_for_interrupts();
            add(&left.values, -1);
        }
        row[counted] = Value::Word(*count);
        row[first_key] = tail.peek().ok_or(GiveUp)?.values[rows.order[0].position].clone();
        if method.counts() { Ok(Value::Word(*count)) } else { sum.total(method.families[1]).map_err(|_| GiveUp) }
    }
}
