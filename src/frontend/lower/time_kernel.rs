//! Recognises the functions of a time that have kernels.

use crate::dvm::kernel::calendar::{DAY, Field, HOUR, KNOWN, MINUTE, SECOND, TimeFunction, UNIX_EPOCH, Zone};
use crate::dvm::kernel::{Arithmetic, Conversion, Kernel, Number};
use crate::pg::node::{Const, Node};
use crate::pg::{self, Oid, oids, text};
use std::rc::Rc;

fn apply(function: TimeFunction, time: Kernel) -> Kernel {
    Kernel::Time(function, time.into())
}

fn word_of(node: Node) -> Option<String> {
    text::of(&node.cast::<Const>().filter(|word| word.type_oid() == oids::TEXT)?.value())
}

/// The zone that an argument names, or else the session's.
fn zone(name: Option<Node>) -> Option<Rc<Zone>> {
    match name {
        Some(name) => pg::zone(Some(&word_of(name)?)),
        None => pg::zone(None),
    }
    .map(Rc::new)
}

/// A date or a time as a `timestamp`.
fn local(time: Kernel, ty: Oid) -> Option<Kernel> {
    match ty {
        oids::DATE => Some(apply(TimeFunction::Midnight, time)),
        oids::TIMESTAMP => Some(time),
        oids::TIMESTAMPTZ => Some(apply(TimeFunction::Local(zone(None)?), time)),
        _ => None,
    }
}

/// A call of the built-in function of this name. `derive` gives the kernel of an argument.
pub fn call(name: &str, arguments: &[Node], result: Oid, derive: &dyn Fn(Node) -> Option<Kernel>) -> Option<Kernel> {
    let as_local = |time: Node| local(derive(time)?, time.type_oid());
    let unit = |unit| word_of(unit).map(|unit| unit.to_ascii_lowercase());
    match (name, arguments) {
        ("date", &[time]) => Some(apply(TimeFunction::Date, as_local(time)?)),
        ("timestamp", &[time]) => as_local(time),
        ("timestamptz", &[time]) => Some(apply(TimeFunction::Instant(zone(None)?), as_local(time)?)),
        ("timezone", &[name, time]) => match time.type_oid() {
            oids::TIMESTAMPTZ => Some(apply(TimeFunction::Local(zone(Some(name))?), derive(time)?)),
            oids::TIMESTAMP => Some(apply(TimeFunction::Instant(zone(Some(name))?), derive(time)?)),
            _ => None,
        },
        ("date_trunc", &[to, time, ..]) => match (truncation(&unit(to)?)?, time.type_oid()) {
            (function, oids::TIMESTAMP) => Some(apply(function, derive(time)?)),
            (function, oids::TIMESTAMPTZ) => Some(in_zone(function, derive(time)?, zone(arguments.get(2).copied())?)),
            _ => None,
        },
        ("date_bin", &[width, time, origin]) => {
            let width = pg::fixed_length(&width.cast::<Const>()?.value(), true).filter(|width| *width > 0)?;
            let origin = origin.cast::<Const>()?.value().word().filter(|origin| KNOWN.contains(origin))?;
            Some(apply(TimeFunction::Bin { width, origin }, derive(time)?))
        }
        ("extract" | "date_part", &[part, time]) => {
            let (count, places) = match (unit(part)?.as_str(), time.type_oid()) {
                ("epoch", oids::TIMESTAMP | oids::TIMESTAMPTZ) => {
                    (apply(TimeFunction::Shift(UNIX_EPOCH), derive(time)?), 6)
                }
                // As a float, the server adds up the whole seconds and their fraction.
                ("second", oids::TIMESTAMP | oids::TIMESTAMPTZ) if result == oids::NUMERIC => {
                    (apply(TimeFunction::Clock { unit: 1, period: MINUTE }, as_local(time)?), 6)
                }
                (part, ty) => (apply(extraction(part, ty != oids::DATE)?, as_local(time)?), 0),
            };
            let factors = [Kernel::Cast(Number::Decimal, count.into()), Kernel::Constant(Some(1), Some(places))];
            let number = Kernel::Arithmetic(Arithmetic::Multiply, Number::Decimal, factors.into());
            Some(if result == oids::NUMERIC { number } else { Kernel::Convert(Conversion::ToFloat, number.into()) })
        }
        _ => None,
    }
}

/// A call of TimescaleDB's function, whose buckets start from the first Monday of 2000.
pub fn time_bucket(arguments: &[Node], derive: &dyn Fn(Node) -> Option<Kernel>) -> Option<Kernel> {
    let &[width, time] = arguments else { return None };
    let width = width.cast::<Const>().filter(|_| [oids::TIMESTAMP, oids::TIMESTAMPTZ].contains(&time.type_oid()))?;
    let width = pg::fixed_length(&width.value(), true).filter(|width| *width > 0)?;
    Some(apply(TimeFunction::Bin { width, origin: 2 * DAY }, derive(time)?))
}

/// A time with a constant interval added or subtracted.
pub fn shift(operation: Arithmetic, ty: Oid, time: Kernel, interval: Const) -> Option<Kernel> {
    let is_shift = [oids::TIMESTAMP, oids::TIMESTAMPTZ].contains(&ty) && interval.type_oid() == oids::INTERVAL;
    let by = is_shift.then(|| pg::fixed_length(&interval.value(), ty == oids::TIMESTAMP))??;
    match operation {
        Arithmetic::Add => Some(apply(TimeFunction::Shift(by), time)),
        Arithmetic::Subtract => Some(apply(TimeFunction::Shift(-by), time)),
        _ => None,
    }
}

fn truncation(unit: &str) -> Option<TimeFunction> {
    let bin = |width| Some(TimeFunction::Bin { width, origin: KNOWN.start });
    match unit {
        "second" | "seconds" => bin(SECOND),
        "minute" | "minutes" => bin(MINUTE),
        "hour" | "hours" => bin(HOUR),
        "day" | "days" => bin(DAY),
        "week" | "weeks" => bin(7 * DAY),
        "month" | "months" => Some(TimeFunction::Months(1)),
        "quarter" => Some(TimeFunction::Months(3)),
        "year" | "years" => Some(TimeFunction::Months(12)),
        _ => None,
    }
}

/// Truncates an instant. Below a day it keeps its offset.
fn in_zone(truncation: TimeFunction, time: Kernel, zone: Rc<Zone>) -> Kernel {
    match truncation {
        TimeFunction::Bin { width: width @ ..DAY, .. } => apply(TimeFunction::LocalBin { width, zone }, time),
        _ => apply(TimeFunction::Instant(zone.clone()), apply(truncation, apply(TimeFunction::Local(zone), time))),
    }
}

fn extraction(part: &str, has_clock: bool) -> Option<TimeFunction> {
    Some(TimeFunction::Field(match part {
        "hour" if has_clock => return Some(TimeFunction::Clock { unit: HOUR, period: DAY }),
        "minute" if has_clock => return Some(TimeFunction::Clock { unit: MINUTE, period: HOUR }),
        "year" => Field::Year,
        "quarter" => Field::Quarter,
        "month" => Field::Month,
        "day" => Field::Day,
        "doy" => Field::DayOfYear,
        "dow" => Field::Weekday,
        "isodow" => Field::IsoWeekday,
        "week" => Field::IsoWeek,
        "isoyear" => Field::IsoYear,
        _ => return None,
    }))
}
