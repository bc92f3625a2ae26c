//! SUM and AVG of intervals, whose microseconds, days and months add up apart.

use crate::batch::Value;
use crate::dvm::evaluate::Evaluate;
use crate::error::{Error, Result, SqlState};
use serde::{Deserialize, Serialize};

type Fields = [i128; 3];

/// From PostgreSQL 17 on, these are infinity and its negative.
const EXTREMES: [Fields; 2] =
    [[i64::MAX as i128, i32::MAX as i128, i32::MAX as i128], [i64::MIN as i128, i32::MIN as i128, i32::MIN as i128]];

/// The sum of some intervals, part by part.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Intervals {
    count: i64,
    totals: Fields,
    /// The inputs that are each of `EXTREMES`.
    extremes: [i64; 2],
}

fn read(bytes: &[u8]) -> Option<Fields> {
    let (time, rest) = bytes.split_first_chunk()?;
    let [days, months] = rest.as_chunks().0 else { return None };
    Some([i64::from_ne_bytes(*time).into(), i32::from_ne_bytes(*days).into(), i32::from_ne_bytes(*months).into()])
}

fn write([time, days, months]: Fields) -> Option<Vec<u8>> {
    let [days, months] = [days, months].map(|field| i32::try_from(field).ok().map(i32::to_ne_bytes));
    Some([&i64::try_from(time).ok()?.to_ne_bytes()[..], &days?, &months?].concat())
}

impl Intervals {
    pub fn add(&mut self, value: &Value, weight: i64) {
        let fields = value.bytes().and_then(read).expect("an interval has 16 bytes");
        self.merge(Self {
            count: weight,
            totals: fields.map(|field| field * i128::from(weight)),
            extremes: EXTREMES.map(|extreme| if fields == extreme { weight } else { 0 }),
        });
    }

    pub fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.totals.iter_mut().zip(other.totals).for_each(|(total, other)| *total += other);
        self.extremes.iter_mut().zip(other.extremes).for_each(|(total, other)| *total += other);
    }

    pub fn finish(&self, mean: bool, has_infinities: bool, server: &dyn Evaluate) -> Result<Value<'static>> {
        let total = match self.extremes.map(|count| has_infinities && count > 0) {
            _ if self.count == 0 => return Ok(Value::Null),
            [false, false] => write(self.totals).filter(|_| !has_infinities || !EXTREMES.contains(&self.totals)),
            [true, false] => write(EXTREMES[0]),
            [false, true] => write(EXTREMES[1]),
            [true, true] => None,
        };
        let total = total.ok_or_else(|| Error::new(SqlState::OUT_OF_RANGE, "interval out of range"))?;
        Ok(if mean { server.divide_interval(&total, self.count) } else { total }.into())
    }
}
