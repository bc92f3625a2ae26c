//! Schedules, as users write them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use chrono::DateTime;
use croner::parser::{CronParser, Seconds, Year};

use crate::error::{Error, Result, SqlState};

const MILLISECOND: u64 = 1000;
const SECOND: u64 = 1000 * MILLISECOND;
const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;
const WEEK: u64 = 7 * DAY;
// A month and a year are as long as `extract(epoch FROM interval)` takes them to be.
const MONTH: u64 = 30 * DAY;
const YEAR: u64 = 365 * DAY + 6 * HOUR;

/// The longest duration, which leaves room to add it to any timestamp.
const LONGEST: u64 = 1000 * YEAR;

/// When a stream table is refreshed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Schedule {
    /// As often as the stream tables that read it need.
    Calculated,
    /// By hand only.
    Manual,
    /// The greatest staleness wanted.
    Every(Duration),
    Cron(Cron),
}

impl Schedule {
    /// Letter case and outer spaces do not matter.
    pub fn parse(text: &str) -> Result<Self> {
        let folded = text.trim().to_ascii_lowercase();
        let parsed = match folded.as_str() {
            "calculated" => Ok(Self::Calculated),
            "manual" => Ok(Self::Manual),
            "" => Err("It is empty.".to_owned()),
            // `0 0 1 1 1` is cron, and `1 hour 30 min 5 s` is not: no text is both.
            other => match microseconds(other) {
                Ok(length) => Ok(Self::Every(Duration::from_micros(length))),
                Err(_) if looks_like_cron(other) => Cron::parse(other).map(Self::Cron),
                Err(cause) => Err(cause),
            },
        };
        parsed.map_err(|cause| {
            Error::new(SqlState::INVALID_PARAMETER, format!("invalid schedule \"{text}\"")).detail(cause).hint(
                "Use a duration such as '30s' or '5 minutes', a cron expression such as '*/5 * * * *' or '@hourly', \
                 'calculated' or 'manual'.",
            )
        })
    }
}

/// Writes a duration, to the microsecond, in a form that [`Schedule::parse`] reads back: `1h30m`.
pub fn format_duration(duration: Duration) -> String {
    let mut rest = duration.as_micros();
    let mut text = String::new();
    for (unit, length) in [("d", DAY), ("h", HOUR), ("m", MINUTE), ("s", SECOND), ("ms", MILLISECOND), ("us", 1)] {
        let count = rest / u128::from(length);
        rest %= u128::from(length);
        if count > 0 {
            text += &format!("{count}{unit}");
        }
    }
    if text.is_empty() { "0s".to_owned() } else { text }
}

/// A cron expression that fires at some time. It is read in UTC.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cron(Box<croner::Cron>);

impl Cron {
    fn parse(text: &str) -> Result<Self, String> {
        // The parser slices its input by byte.
        if !text.is_ascii() {
            return Err("A cron expression has only ASCII characters.".to_owned());
        }
        let parser = CronParser::builder().seconds(Seconds::Optional).year(Year::Disallowed).build();
        let cron = parser.parse(text).map_err(|error| {
            format!("It is not a valid cron expression: {}.", error.to_string().trim_end_matches('.'))
        })?;
        let cron = Self(Box::new(cron));
        // With no year field the calendar repeats, so one that fires at all fires for ever.
        match cron.next_after(UNIX_EPOCH) {
            Some(_) => Ok(cron),
            None => Err("It names a date that never comes.".to_owned()),
        }
    }

    /// The first time it fires that is later than `time`.
    pub fn next_after(&self, time: SystemTime) -> Option<SystemTime> {
        let second = i64::try_from(time.duration_since(UNIX_EPOCH).ok()?.as_secs()).ok()?;
        let next = self.0.find_next_occurrence(&DateTime::from_timestamp(second, 0)?, false).ok()?;
        UNIX_EPOCH.checked_add(Duration::from_secs(u64::try_from(next.timestamp()).ok()?))
    }
}

fn looks_like_cron(text: &str) -> bool {
    let nickname = text.strip_prefix('@').is_some_and(|name| name.starts_with(|c: char| c.is_ascii_alphabetic()));
    nickname || text.contains('*') || matches!(text.split_whitespace().count(), 5 | 6)
}

fn microseconds(text: &str) -> Result<u64, String> {
    if text.starts_with('-') || text.ends_with("ago") {
        return Err("A duration cannot be negative.".to_owned());
    }
    let total = match text.strip_prefix('p') {
        Some(designated) => iso_8601(designated)?,
        // An interval's verbose form starts with `@`.
        None => sum_of_terms(text.strip_prefix('@').unwrap_or(text), unit)?,
    };
    if total > LONGEST {
        return Err("A duration can be at most 1000 years.".to_owned());
    }
    Ok(total)
}

/// What follows the `P` of `P1DT12H`, where `M` is months before the `T` and minutes after it.
fn iso_8601(text: &str) -> Result<u64, String> {
    let date_unit = |name: &str| if name == "m" { Some(MONTH) } else { unit(name).filter(|&length| length >= DAY) };
    let time_unit = |name: &str| unit(name).filter(|&length| length < DAY);
    match text.split_once('t') {
        None => sum_of_terms(text, date_unit),
        Some(("", time)) => sum_of_terms(time, time_unit),
        Some((date, time)) => Ok(sum_of_terms(date, date_unit)?.saturating_add(sum_of_terms(time, time_unit)?)),
    }
}

fn unit(name: &str) -> Option<u64> {
    Some(match name {
        "us" | "usec" | "usecs" | "microsecond" | "microseconds" => 1,
        "ms" | "msec" | "msecs" | "millisecond" | "milliseconds" => MILLISECOND,
        "s" | "sec" | "secs" | "second" | "seconds" => SECOND,
        "m" | "min" | "mins" | "minute" | "minutes" => MINUTE,
        "h" | "hr" | "hrs" | "hour" | "hours" => HOUR,
        "d" | "day" | "days" => DAY,
        "w" | "week" | "weeks" => WEEK,
        "mon" | "mons" | "month" | "months" => MONTH,
        "y" | "yr" | "yrs" | "year" | "years" => YEAR,
        _ => return None,
    })
}

/// Adds up one or more terms, each a number with a unit or a clock time. Sums saturate.
fn sum_of_terms(text: &str, unit: impl Fn(&str) -> Option<u64>) -> Result<u64, String> {
    let mut rest = text.trim_start();
    let mut total = 0u64;
    loop {
        let (number, after) = split_while(rest, |c| c.is_ascii_digit() || c == '.' || c == ':');
        let (name, after) = split_while(after.trim_start(), char::is_alphabetic);
        let term = match name {
            _ if number.is_empty() => None,
            "" if number.contains(':') => clock(number),
            // As in an interval, a number that stands alone is in seconds.
            "" if number == text => scaled(number, SECOND),
            "" => None,
            _ => scaled(number, unit(name).ok_or_else(|| format!("\"{name}\" is not a unit of time here."))?),
        };
        total = total.saturating_add(term.ok_or("It is neither a duration nor a cron expression.")?);
        rest = after.trim_start_matches(|c: char| c.is_whitespace() || c == ',');
        if rest.is_empty() {
            return Ok(total);
        }
    }
}

fn split_while(text: &str, wanted: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !wanted(c)).unwrap_or(text.len()))
}

/// `hours:minutes[:seconds]` or, as in an interval, `minutes:seconds.fraction`.
fn clock(text: &str) -> Option<u64> {
    let (hours, minutes, seconds) = match text.split(':').collect::<Vec<_>>()[..] {
        [minutes, seconds] if seconds.contains('.') => ("0", minutes, seconds),
        [hours, minutes] => (hours, minutes, "0"),
        [hours, minutes, seconds] => (hours, minutes, seconds),
        _ => return None,
    };
    if hours.contains('.') || minutes.contains('.') {
        return None;
    }
    let minutes = scaled(minutes, MINUTE).filter(|&length| length < HOUR)?;
    let seconds = scaled(seconds, SECOND).filter(|&length| length < MINUTE)?;
    Some(scaled(hours, HOUR)?.saturating_add(minutes + seconds))
}

/// A decimal number of units, in microseconds. Saturates.
fn scaled(number: &str, unit: u64) -> Option<u64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let mut digits = whole.bytes().chain(fraction.bytes()).peekable();
    if digits.peek().is_none() || !digits.all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let whole = whole.bytes().fold(0u64, |sum, digit| sum.saturating_mul(10).saturating_add(u64::from(digit - b'0')));
    let fraction: f64 = format!("0.{fraction}0").parse().ok()?;
    Some(whole.saturating_mul(unit).saturating_add((fraction * unit as f64).round() as u64))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn durations_and_intervals() {
        for (text, milliseconds) in [
            ("0s", 0),
            ("0", 0),
            ("90", 90_000),
            ("100ms", 100),
            (" 30S\n", 30_000),
            ("1h30m", 5_400_000),
            ("1d", 86_400_000),
            ("5 minutes", 300_000),
            ("1 hour 30 min", 5_400_000),
            ("1 hour, 30 min 5 s", 5_405_000),
            ("1.5 hours", 5_400_000),
            (".5s", 500),
            ("@ 2 mins", 120_000),
            ("00:05:00", 300_000),
            ("00:00:01.25", 1250),
            ("01:02.5", 62_500),
            ("1 day 02:00", 93_600_000),
            ("PT5M", 300_000),
            ("P1M", 2_592_000_000),
            ("P1DT0.5S", 86_400_500),
            ("1 year", 31_557_600_000),
        ] {
            assert_eq!(Schedule::parse(text).unwrap(), Schedule::Every(Duration::from_millis(milliseconds)), "{text}");
        }
    }

    #[test]
    fn words() {
        assert_eq!(Schedule::parse(" Calculated ").unwrap(), Schedule::Calculated);
        assert_eq!(Schedule::parse("MANUAL").unwrap(), Schedule::Manual);
    }

    #[test]
    fn cron_fires_in_utc_and_strictly_later() {
        // Half a second into Thursday, 1 January 1970.
        let start = UNIX_EPOCH + Duration::from_millis(500);
        for (text, second) in [
            ("* * * * * *", 1),
            ("*/10 * * * * *", 10),
            ("*/5  * * * *", 300),
            ("30 2 * * Fri", 86_400 + 9000),
            ("0 0 1 2 4", 31 * 86_400),
            ("0 0 29 FEB *", (2 * 365 + 59) * 86_400),
            ("@hourly", 3600),
            (" @Daily ", 86_400),
            ("@midnight", 86_400),
            ("@weekly", 3 * 86_400),
            ("@monthly", 31 * 86_400),
            ("@yearly", 365 * 86_400),
            ("@annually", 365 * 86_400),
        ] {
            let Schedule::Cron(cron) = Schedule::parse(text).unwrap() else { panic!("{text} is not cron") };
            assert_eq!(cron.next_after(start), Some(UNIX_EPOCH + Duration::from_secs(second)), "{text}");
        }
    }

    #[test]
    fn refusals_say_why() {
        for (text, cause) in [
            ("", "empty"),
            ("soon", "neither"),
            ("5x", "\"x\" is not a unit"),
            ("1h30", "neither"),
            ("1..5s", "neither"),
            ("1 day -2 hours", "neither"),
            ("00:61:00", "neither"),
            ("P", "neither"),
            ("P1H", "not a unit"),
            ("-1s", "negative"),
            ("5 minutes ago", "negative"),
            ("99999999999999999999d", "at most"),
            ("1001 years", "at most"),
            ("61 * * * *", "cron"),
            ("*/0 * * * *", "cron"),
            ("* * * *", "cron"),
            ("* * * * * * *", "cron"),
            ("* * * * é", "ASCII"),
            ("@reboot", "cron"),
            ("0 0 30 2 *", "never comes"),
        ] {
            let error = Schedule::parse(text).unwrap_err();
            assert_eq!(error.state, SqlState::INVALID_PARAMETER);
            assert!(error.message.contains(text) && error.hint.is_some());
            assert!(error.detail.as_ref().unwrap().contains(cause), "{text}: {:?}", error.detail);
        }
    }

    proptest! {
        #[test]
        fn a_formatted_duration_reads_back(length in prop_oneof![0..=2 * SECOND, 0..=LONGEST]) {
            let duration = Duration::from_micros(length);
            prop_assert_eq!(Schedule::parse(&format_duration(duration)).unwrap(), Schedule::Every(duration));
        }

        #[test]
        fn any_text_is_taken_or_refused(
            text in prop_oneof![".*", "[0-9pt.:@ dhms-]{0,12}", "([0-9*?LW#/,+-]{1,3} |\\* |\\* ){5,6}"]
        ) {
            match Schedule::parse(&text) {
                Ok(Schedule::Cron(cron)) => prop_assert!(cron.next_after(SystemTime::now()).is_some()),
                Ok(Schedule::Every(duration)) => prop_assert!(duration <= Duration::from_micros(LONGEST)),
                Ok(_) => {}
                Err(error) => prop_assert_eq!(error.state, SqlState::INVALID_PARAMETER),
            }
        }
    }
}
