//! Runs a query over the store, one series at a time, with all steps at once.

use std::collections::BTreeMap;

use super::functions::{self, Bucket, Counter};
use super::plan::{Query, Vector, Window};
use super::{Error, Result, Selector};
use crate::exposition::{Labels, NAME};
use crate::store::{Millis, Series, Store};

/// How far back a selector looks for a sample.
const LOOKBACK: Millis = 5 * 60 * 1000;
const MAX_STEPS: Millis = 11_000;
/// The most values that a query may hold at once.
const MAX_VALUES: usize = 2_000_000;

/// Times and values, oldest first.
pub type Points = Vec<(Millis, f64)>;

/// A series' value at each step.
type Row = Vec<Option<f64>>;

/// The times at which a query is evaluated: at least one, ascending.
pub struct Steps(Vec<Millis>);

impl Steps {
    pub fn instant(time: Millis) -> Self {
        Self(vec![time])
    }

    pub fn range(start: Millis, end: Millis, step: Millis) -> Result<Self> {
        let problem = if end < start {
            "end timestamp must not be before start time"
        } else if step <= 0 {
            "zero or negative query resolution step widths are not accepted"
        } else if end.saturating_sub(start) / step > MAX_STEPS {
            "exceeded maximum resolution of 11,000 points per timeseries"
        } else {
            return Ok(Self((start..=end).step_by(step as usize).collect()));
        };
        Err(Error::BadData(problem.into()))
    }

    /// The samples of a series that windows of this length reach.
    fn samples(&self, series: &Series, length: Millis) -> Points {
        let (first, last) = (self.0[0], self.0[self.0.len() - 1]);
        series.samples(first.saturating_sub(length), last).collect()
    }

    fn row(&self, value: impl Fn(Millis) -> Option<f64>) -> Row {
        self.0.iter().copied().map(value).collect()
    }
}

/// The series that have a point, in the order of their labels.
pub fn evaluate(store: &Store, query: &Query, steps: &Steps) -> Result<Vec<(Labels, Points)>> {
    let evaluator = Evaluator { store, steps };
    match query {
        Query::Samples(window) => evaluator.read(&window.selector, |series| {
            Some(steps.samples(series, window.length)).filter(|points| !points.is_empty())
        }),
        Query::Vector(vector) => {
            let rows = evaluator.vector(vector)?.into_iter().map(|(labels, row)| {
                let values = steps.0.iter().zip(row);
                let points = values.filter_map(|(&time, value)| Some((time, value?)));
                (labels, points.collect())
            });
            Ok(rows.collect())
        }
    }
}

struct Evaluator<'a> {
    store: &'a Store,
    steps: &'a Steps,
}

impl Evaluator<'_> {
    fn vector(&self, vector: &Vector) -> Result<Vec<(Labels, Row)>> {
        match vector {
            Vector::Select(selector) => self.read(selector, |series| {
                let latest = |time: Millis| series.latest(time.saturating_sub(LOOKBACK), time);
                unless_empty(self.steps.row(latest))
            }),
            Vector::Rate(window) => self.increase(window, window.length as f64 / 1000.0),
            Vector::Increase(window) => self.increase(window, 1.0),
            Vector::OverTime(extreme, window) => drop_names(self.read(&window.selector, |series| {
                let samples = self.steps.samples(series, window.length);
                unless_empty(functions::over_time(*extreme, &samples, window.length, &self.steps.0))
            })?),
            Vector::Aggregate(operation, grouping, input) => {
                let rows = self.vector(input)?.into_iter();
                let members = rows.map(|(labels, row)| (grouping.key(labels), row));
                Ok(self.combine(members, |rows, step| {
                    functions::aggregate(*operation, rows.iter().filter_map(|row| row[step]))
                }))
            }
            Vector::HistogramQuantile(quantile, input) => self.quantile(*quantile, input),
        }
    }

    /// Takes values from each selected series that has some.
    fn read<T>(
        &self,
        selector: &Selector,
        values: impl Fn(&Series) -> Option<Vec<T>>,
    ) -> Result<Vec<(Labels, Vec<T>)>> {
        let mut held = 0;
        let mut result = Vec::new();
        for series in self.store.series() {
            if selector.matches(series.labels)
                && let Some(values) = values(&series)
            {
                held += values.len();
                if held > MAX_VALUES {
                    let message = "query processing would load too many samples into memory";
                    return Err(Error::Execution(message.into()));
                }
                result.push((series.labels.clone(), values));
            }
        }
        Ok(result)
    }

    /// Groups members by their labels, and computes each group's value at each step.
    fn combine<T>(
        &self,
        members: impl Iterator<Item = (Labels, T)>,
        value: impl Fn(&[T], usize) -> Option<f64>,
    ) -> Vec<(Labels, Row)> {
        let mut groups = BTreeMap::<Labels, Vec<T>>::new();
        for (labels, member) in members {
            groups.entry(labels).or_default().push(member);
        }
        let rows = groups.into_iter().map(|(labels, members)| {
            let row = (0..self.steps.0.len()).map(|step| value(&members, step));
            (labels, row.collect())
        });
        rows.collect()
    }

    fn increase(&self, window: &Window, divisor: f64) -> Result<Vec<(Labels, Row)>> {
        drop_names(self.read(&window.selector, |series| {
            let counter = Counter::new(self.steps.samples(series, window.length));
            unless_empty(
                self.steps.row(|time| Some(counter.increase(time.saturating_sub(window.length), time)? / divisor)),
            )
        })?)
    }

    fn quantile(&self, quantile: f64, input: &Vector) -> Result<Vec<(Labels, Row)>> {
        let rows = self.vector(input)?.into_iter();
        let members = rows.filter_map(|(mut labels, row)| {
            let bound: f64 = labels.remove("le")?.parse().ok()?;
            Some((labels, (bound, row)))
        });
        drop_names(self.combine(members, |members, step| {
            let buckets = members.iter().filter_map(|&(bound, ref row)| row[step].map(|count| Bucket { bound, count }));
            let buckets: Vec<_> = buckets.collect();
            (!buckets.is_empty()).then(|| functions::histogram_quantile(quantile, buckets))
        }))
    }
}

fn unless_empty(row: Row) -> Option<Row> {
    row.iter().any(Option::is_some).then_some(row)
}

/// A function's result is no longer the metric it was given, and must be told apart without it.
fn drop_names(rows: Vec<(Labels, Row)>) -> Result<Vec<(Labels, Row)>> {
    let mut result = BTreeMap::new();
    for (mut labels, row) in rows {
        labels.remove(NAME);
        if result.insert(labels, row).is_some() {
            let message = "vector cannot contain metrics with the same labelset";
            return Err(Error::Execution(message.into()));
        }
    }
    Ok(result.into_iter().collect())
}
