//! Functions of a time, as the server computes them. Times are microseconds since 2000, and dates are
//! days since then. A function gives up on infinities, and on what lies outside the years that it knows.

use chrono::{Datelike, NaiveDate};
use std::ops::Range;
use std::rc::Rc;

pub const SECOND: i64 = 1_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;
/// From 1970 to 2000.
pub const UNIX_EPOCH: i64 = 10_957 * DAY;
/// The number of 1 January 2000, if the era's first day is 1.
const DAY_OF_ERA: i64 = 730_120;
/// From a Monday in the year 1 to the year 9000.
pub const KNOWN: Range<i64> = -730_112 * DAY..2_556_000 * DAY;

/// What a time zone's clocks show over some years.
#[derive(Debug)]
pub struct Zone {
    /// Each instant from which an offset from UTC holds, with that offset. The last only ends the years.
    pub periods: Vec<(i64, i64)>,
}

impl Zone {
    /// `hint` is the period that was found last.
    #[inline]
    fn period(&self, instant: i64, hint: &mut usize) -> Option<[(i64, i64); 2]> {
        let at = |period: usize| self.periods.get(period..)?.first_chunk().copied();
        at(*hint).filter(|[(start, _), (end, _)]| (*start..*end).contains(&instant)).or_else(|| {
            *hint = self.periods.partition_point(|(start, _)| *start <= instant).checked_sub(1)?;
            at(*hint)
        })
    }

    #[inline]
    fn offset(&self, instant: i64, hint: &mut usize) -> Option<i64> {
        self.period(instant, hint).map(|[(_, offset), _]| offset)
    }

    /// Where the clocks skip the time or show it twice, it is the later of its two readings.
    #[inline]
    fn instant(&self, local: i64, hint: &mut usize) -> Option<i64> {
        let [(_, offset_before), (change, offset_after)] = self.period(local - DAY, hint)?;
        let [before, after] = [local - offset_before, local - offset_after];
        match (before < change, after < change) {
            _ if *hint + 2 == self.periods.len() && local + DAY >= change => None,
            (true, true) => Some(before),
            (false, false) => Some(after),
            _ => Some(before.max(after)),
        }
    }
}

/// A part of a date.
#[derive(Clone, Copy, Debug)]
pub enum Field {
    Year,
    Quarter,
    Month,
    Day,
    DayOfYear,
    /// From 0, which is Sunday.
    Weekday,
    IsoWeekday,
    IsoWeek,
    IsoYear,
}

/// A function of one time.
#[derive(Clone, Debug)]
pub enum TimeFunction {
    /// What the clocks show at an instant.
    Local(Rc<Zone>),
    /// The instant at which they show a time.
    Instant(Rc<Zone>),
    Midnight,
    Date,
    Shift(i64),
    /// The start of the bin of this width that the time is in.
    Bin {
        width: i64,
        origin: i64,
    },
    /// The same for a width below a day, by the clocks as they are at that instant.
    LocalBin {
        width: i64,
        zone: Rc<Zone>,
    },
    /// The start of the month, the quarter or the year, which has so many months.
    Months(u32),
    Field(Field),
    /// The whole units since the last multiple of the period.
    Clock {
        unit: i64,
        period: i64,
    },
}

fn date_of(time: i64) -> Option<NaiveDate> {
    NaiveDate::from_num_days_from_ce_opt((time.div_euclid(DAY) + DAY_OF_ERA) as i32)
}

fn field_of(date: NaiveDate, field: Field) -> i64 {
    match field {
        Field::Year => date.year().into(),
        Field::Quarter => (date.month0() / 3 + 1).into(),
        Field::Month => date.month().into(),
        Field::Day => date.day().into(),
        Field::DayOfYear => date.ordinal().into(),
        Field::Weekday => date.weekday().num_days_from_sunday().into(),
        Field::IsoWeekday => date.weekday().number_from_monday().into(),
        Field::IsoWeek => date.iso_week().week().into(),
        Field::IsoYear => date.iso_week().year().into(),
    }
}

/// Neighbours mostly fall into one bin, which then needs no division.
#[inline]
fn floor(time: i64, width: i64, last: &mut i64) -> i64 {
    if !(0..width).contains(&(time - *last)) {
        *last = time - time.rem_euclid(width);
    }
    *last
}

fn each(times: &[i64], mut function: impl FnMut(i64) -> Option<i64>) -> Option<Vec<i64>> {
    let mut results = Vec::with_capacity(times.len());
    times.iter().try_for_each(|time| function(*time).map(|result| results.push(result)))?;
    Some(results)
}

impl TimeFunction {
    pub fn of(&self, times: &[i64]) -> Option<Vec<i64>> {
        let unit = if matches!(self, Self::Midnight) { DAY } else { 1 };
        let (least, most) = crate::dvm::simd::bounds(times);
        if ![least, most].iter().all(|time| KNOWN.contains(&time.saturating_mul(unit))) {
            return None;
        }
        let (hint, last) = (&mut 0, &mut 0);
        match self {
            Self::Local(zone) => each(times, |time| Some(time + zone.offset(time, hint)?)),
            Self::Instant(zone) => each(times, |time| zone.instant(time, hint)),
            Self::Midnight => each(times, |date| Some(date * DAY)),
            Self::Date => each(times, |time| Some(time.div_euclid(DAY))),
            Self::Shift(by) => each(times, |time| Some(time + by)),
            // Minor releases of the server differ on the start of a bin that lies before the origin.
            Self::Bin { width, origin } => each(times, |time| {
                Some(origin + floor(time - origin, *width, last)).filter(|start| time >= *origin || time != *start)
            }),
            Self::LocalBin { width, zone } => {
                each(times, |time| zone.offset(time, hint).map(|offset| floor(time + offset, *width, last) - offset))
            }
            Self::Months(months) => each(times, |time| {
                let date = date_of(time)?;
                let first = NaiveDate::from_ymd_opt(date.year(), date.month0() / months * months + 1, 1)?;
                Some((i64::from(first.num_days_from_ce()) - DAY_OF_ERA) * DAY)
            }),
            Self::Field(field) => each(times, |time| Some(field_of(date_of(time)?, *field))),
            Self::Clock { unit, period } => each(times, |time| Some(time.rem_euclid(*period) / unit)),
        }
    }
}
