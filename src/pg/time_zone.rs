//! Where the calendar and the session's time zone make time uneven.

use super::datum::DatumLayout;
use super::text;
use crate::batch::Value;
use crate::dvm::kernel::calendar::{HOUR, SECOND, UNIX_EPOCH, Zone};
use crate::dvm::types::Type;
use pgrx::pg_sys::{self, Datum};

/// No change of the clocks, and no month's end, disorders times that are further apart than this.
const REACH: i64 = 25 * HOUR;
/// How far a time may be from one that was found even, and be taken for even itself.
const LEEWAY: i64 = HOUR;

/// The periods of a zone from 1840 to 2100, by when every zone repeats its rules.
fn periods(zone: *mut pg_sys::pg_tz) -> Option<Zone> {
    const END: i64 = 4_102_444_800;
    let (mut time, mut periods) = (-END, Vec::new());
    let (mut offset, mut next_offset, mut change, mut is_summer) = (0, 0, 0, [0; 2]);
    loop {
        let [was, is] = &mut is_summer;
        // SAFETY: it only reads the zone, and writes to the places given.
        let found = unsafe {
            pg_sys::pg_next_dst_boundary(&time, &raw mut offset, was, &raw mut change, &raw mut next_offset, is, zone)
        };
        periods.push((time * SECOND - UNIX_EPOCH, offset * SECOND));
        match found {
            ..0 => return None,
            _ if time == END => return Some(Zone { periods }),
            0 => time = END,
            _ => time = change.min(END),
        }
    }
}

/// The zone of this name, or else the session's. A name that may be an abbreviation gives `None`.
pub fn zone(name: Option<&str>) -> Option<Zone> {
    // SAFETY: it reads a global, or looks up a NUL-terminated name. A zone lasts as long as the backend.
    let zone = unsafe {
        match name {
            None => pg_sys::session_timezone,
            Some(name) if name.contains('/') || name.eq_ignore_ascii_case("UTC") => {
                pg_sys::pg_tzset(text::allocate(name))
            }
            Some(_) => return None,
        }
    };
    (!zone.is_null()).then(|| periods(zone))?
}

/// The most seconds by which the clocks of the session's time zone ever change at once.
pub fn largest_clock_change() -> i64 {
    let largest = |zone: Zone| zone.periods.windows(2).map(|pair| (pair[1].1 - pair[0].1).abs()).max();
    zone(None).and_then(largest).unwrap_or(REACH) / SECOND
}

/// At least as many seconds as the session's time zone is ever from UTC.
pub fn largest_offset() -> i64 {
    let mut offset = 0;
    // SAFETY: it only reads the zone, and writes to the place given.
    let is_fixed = unsafe { pg_sys::pg_get_timezone_offset(pg_sys::session_timezone, &raw mut offset) };
    if is_fixed { offset.abs() } else { REACH / 1_000_000 }
}

/// # Safety
/// The function takes such arguments, and gives a time.
unsafe fn time_of(function: unsafe fn(pg_sys::FunctionCallInfo) -> Datum, arguments: &[Option<Datum>]) -> i64 {
    // SAFETY: see above.
    unsafe { pgrx::direct_function_call_as_datum(function, arguments) }.expect("it is strict").value() as i64
}

/// The months, days and microseconds of an interval.
fn parts(interval: &Value) -> Option<[i64; 3]> {
    let (time, rest) = interval.bytes()?.split_first_chunk()?;
    let ([days, months], []) = rest.as_chunks() else { return None };
    Some([i32::from_ne_bytes(*months).into(), i32::from_ne_bytes(*days).into(), i64::from_ne_bytes(*time)])
}

/// The least and the most seconds that an interval of a lifetime or less can last, changes of the clocks aside.
pub fn seconds_of(interval: &Value) -> Option<[i64; 2]> {
    let [months, days, time] = parts(interval)?;
    let [least, most] = [(28 * months).min(31 * months), (28 * months).max(31 * months)];
    let seconds = |more_days, rounding| (days + more_days) * 24 * 3600 + time / 1_000_000 + rounding;
    Some([seconds(least, -1), seconds(most, 1)]).filter(|ends| ends.iter().all(|seconds| seconds.abs() < 1 << 32))
}

/// The length by which an interval is compared with others: a month has 30 days, and a day 24 hours.
pub fn microseconds_as_compared(interval: &Value) -> Option<i64> {
    let [months, days, time] = parts(interval)?;
    (months * 30 + days).checked_mul(24 * HOUR)?.checked_add(time).filter(|span| span.unsigned_abs() < 1 << 53)
}

/// The microseconds of an interval that has no months, and unless a day counts as 24 hours, no days.
pub fn fixed_length(interval: &Value, has_even_days: bool) -> Option<i64> {
    let [months, days, _] = parts(interval)?;
    microseconds_as_compared(interval).filter(|_| months == 0 && (days == 0 || has_even_days))
}

/// Whether adding the interval can lead to an earlier time, as `1 month -29 days` can.
pub fn may_lead_back(interval: &Value) -> bool {
    parts(interval).is_some_and(|parts @ [months, days, time]| {
        let least_days = months * if months > 0 { 28 } else { 31 } + days + time.div_euclid(24 * HOUR);
        parts.iter().any(|part| *part < 0) && least_days < 1
    })
}

/// A test of whether the times around a given one keep their order when `interval` is added to them,
/// or subtracted. They do not where the clocks change, or where the days of a month's end fall
/// together. `None` if all values of the type do.
pub fn shifts_evenly(ty: &Type, interval: &Value, subtract: bool) -> Option<Box<dyn Fn(i64) -> bool>> {
    let has_zone = match super::type_cache::cache_entry(ty.oid.into()).type_id {
        pg_sys::TIMESTAMPTZOID => true,
        pg_sys::TIMESTAMPOID => false,
        _ => return None,
    };
    let [months, days, _] = parts(interval).filter(|[months, ..]| *months != i64::from(i32::MAX))?;
    if months == 0 && (days == 0 || !has_zone || largest_clock_change() == 0) {
        return None;
    }
    let shift = match (has_zone, subtract) {
        (true, true) => pg_sys::timestamptz_mi_interval,
        (true, false) => pg_sys::timestamptz_pl_interval,
        (false, true) => pg_sys::timestamp_mi_interval,
        (false, false) => pg_sys::timestamp_pl_interval,
    };
    let (interval, last_even) = (interval.owned(), std::cell::Cell::new(None::<i64>));
    Some(Box::new(move |time| {
        if last_even.get().is_some_and(|even| even.abs_diff(time) <= LEEWAY as u64)
            || [i64::MIN, i64::MAX].contains(&time)
        {
            return true;
        }
        let (mut holder, around) =
            (super::datum::Holder::default(), [-1, 0, 1].map(|side| time + side * (REACH + LEEWAY)));
        let interval = Some(holder.hold(DatumLayout::Fixed(16), &interval));
        let keeps_distances = |moved: [i64; 3]| (0..2).all(|n| moved[n + 1] - moved[n] == REACH + LEEWAY);
        // SAFETY: each function is given a time, and the first also an interval.
        let is_even = unsafe {
            keeps_distances(around.map(|time| time_of(shift, &[Some(time.into()), interval])))
                && (!has_zone
                    || keeps_distances(around.map(|time| time_of(pg_sys::timestamptz_timestamp, &[Some(time.into())]))))
        };
        last_even.set(is_even.then_some(time));
        is_even
    }))
}
