//! Recognises the expressions that round or shift a time: `date_trunc`, `date_bin`, `time_bucket`, casts, in any
//! zone, and the adding of a constant.

use crate::dvm::expr::Bucket;
use crate::dvm::types::Column;
use crate::pg::node::{Const, Kind, Node, OpExpr};
use crate::pg::{self, lookup, oids, text};
use std::collections::HashMap;

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
/// No named zone is further from UTC, and no zone's clocks have changed by more.
const ANY_ZONE: i64 = 25 * HOUR;

/// The most seconds in a unit of `date_trunc`.
fn seconds_in(unit: Const) -> Option<i64> {
    Some(match text::of(&unit.value())?.to_ascii_lowercase().trim_end_matches('s') {
        "second" => 1,
        "minute" => 60,
        "hour" => HOUR,
        "day" => DAY,
        "week" => 7 * DAY,
        "month" => 31 * DAY,
        "quarter" => 92 * DAY,
        "year" => 366 * DAY,
        _ => return None,
    })
}

/// A zone that is given by its offset can be a week away.
fn is_named(zone: Const) -> bool {
    text::of(&zone.value()).is_some_and(|name| !name.contains(|letter: char| letter.is_ascii_digit()))
}

fn shifted(call: OpExpr, columns: &HashMap<u32, Column>) -> Option<Bucket> {
    let (name, [a, b]) = (lookup::operator_name(call.operator()), <[Node; 2]>::try_from(call.operands()).ok()?);
    let (time, shift) = if name == "+" && a.is::<Const>() { (b, a.cast::<Const>()?) } else { (a, b.cast()?) };
    let [least, most] = match shift.type_oid() {
        _ if !lookup::is_builtin(call.operator()) => return None,
        oids::INTERVAL => pg::seconds_of(&shift.value())?,
        oids::INT4 => [shift.value().word().filter(|days| days.abs() < 20_000)? * DAY; 2],
        _ => return None,
    };
    let (Bucket { column, reach: [before, after] }, slack) = (derive(time, columns)?, 2 * pg::largest_clock_change());
    let [earlier, later] = match name.as_str() {
        "+" => [most, -least],
        "-" => [-least, most],
        _ => return None,
    };
    Some(Bucket { column, reach: [before + earlier + slack, after + later + slack] })
}

/// A time with no zone stands for its instant in the session's. `node` is bound, and its constants are
/// folded.
pub fn derive(node: Node, columns: &HashMap<u32, Column>) -> Option<Bucket> {
    let is_time = |node: &Node| [oids::DATE, oids::TIMESTAMP, oids::TIMESTAMPTZ].contains(&node.type_oid());
    let call = match Some(node).filter(is_time)?.kind() {
        Kind::Var(var) => return Some(Bucket { column: columns[&(var.entry() as u32)].clone(), reach: [0; 2] }),
        Kind::FuncExpr(call) => call,
        Kind::OpExpr(call) => return shifted(call, columns),
        _ => return None,
    };
    pg::check_stack_depth();
    let (arguments, is_zoned) = (call.arguments(), |node: Node| node.type_oid() == oids::TIMESTAMPTZ);
    let constant = |position: usize| arguments.get(position)?.cast::<Const>().filter(|constant| !constant.is_null());
    let clock_change = |time| if is_zoned(time) || is_zoned(node) { 2 * pg::largest_clock_change() } else { 0 };
    let (time, width, slack) = match (lookup::builtin_name(call.function()).as_str(), &arguments[..]) {
        ("date_trunc", &[_, time] | &[_, time, _]) => match seconds_in(constant(0)?)? {
            _ if arguments.len() == 3 && !constant(2).is_some_and(is_named) => return None,
            // The time keeps its offset.
            width @ ..DAY => (time, width, 0),
            width => (time, width, if arguments.len() == 3 { ANY_ZONE } else { clock_change(time) }),
        },
        ("date_bin", &[_, time, _]) => (time, constant(2).and(pg::seconds_of(&constant(0)?.value()))?[1], 0),
        ("", &[_, time, ref rest @ ..]) if crate::timescaledb::is_time_bucket(call.function()) => {
            let width = pg::seconds_of(&constant(0)?.value())?[1];
            let is_null = |node: &Node| node.cast::<Const>().is_some_and(Const::is_null);
            match rest {
                [] => (time, width, 0),
                [_, origin, offset] if width > DAY && is_named(constant(2)?) && is_null(origin) && is_null(offset) => {
                    (time, width, ANY_ZONE)
                }
                _ => return None,
            }
        }
        ("date", &[time]) => (time, DAY, clock_change(time)),
        ("timestamp" | "timestamptz", &[time]) => (time, 0, clock_change(time)),
        ("timezone", &[zone, time]) if zone.type_oid() == oids::TEXT && is_named(constant(0)?) => {
            (time, 0, ANY_ZONE + pg::largest_offset())
        }
        _ => return None,
    };
    let Bucket { column, reach: [before, after] } = derive(time, columns)?;
    Some(Bucket { column, reach: [before + slack, after + width + slack] })
}
