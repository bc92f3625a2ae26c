//! The options of a stream table, as users write them.

use crate::catalog::{Definition, Mode};
use crate::error::{Error, SqlState};
use crate::names::list;
use crate::pg::{self, session, spi, text};
use crate::schedule::{self, Schedule};
use std::time::Duration;

/// `None` leaves a value as it is.
#[derive(Clone, Default)]
pub struct Arguments {
    pub schedule: Option<String>,
    pub mode: Option<String>,
    pub status: Option<String>,
    pub diamond_consistency: Option<String>,
    /// An empty one removes the condition.
    pub frozen_where: Option<String>,
    pub late_binding: Option<bool>,
}

fn choice<T: Copy>(argument: &str, given: &str, choices: &[(&str, T)]) -> T {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(given.trim()));
    let invalid = || Error::new(SqlState::INVALID_PARAMETER, format!("invalid {argument} \"{given}\""));
    found
        .unwrap_or_else(|| {
            invalid().hint(format!("Use one of: {}.", list(choices.iter().map(|(name, _)| name)))).raise()
        })
        .1
}

/// The schedule as it is stored. An interval that only the server can read is stored as a duration.
fn schedule(given: &str) -> String {
    let error = match Schedule::parse(given) {
        Ok(Schedule::Calculated | Schedule::Manual) => return given.trim().to_lowercase(),
        Ok(_) => return given.trim().into(),
        // The server would skip the stars of a bad cron schedule, and read the rest as seconds.
        Err(error) if !given.contains(char::is_alphabetic) || given.contains('*') => error.raise(),
        Err(error) => error,
    };
    let query = format!("SELECT (extract(epoch FROM {}::interval) * 1000)::int8", text::literal(given));
    let milliseconds = pg::subtransaction(|| session::with_safe_path(|| spi::select(&query))[0][0].word());
    let duration =
        milliseconds.ok().flatten().and_then(|milliseconds| milliseconds.try_into().ok()).map(Duration::from_millis);
    duration
        .map(schedule::format_duration)
        .filter(|text| Schedule::parse(text).is_ok())
        .unwrap_or_else(|| error.raise())
}

impl Arguments {
    pub fn apply(&self, definition: &mut Definition) {
        if let Some(given) = &self.mode {
            definition.mode = choice("refresh_mode", given, &Mode::NAMES);
        }
        if let Some(given) = &self.status {
            definition.is_suspended = choice("status", given, &[("ACTIVE", false), ("SUSPENDED", true)]);
        }
        if let Some(given) = &self.diamond_consistency {
            definition.is_atomic = choice("diamond_consistency", given, &[("atomic", true), ("none", false)]);
        }
        if let Some(given) = &self.frozen_where {
            let given = given.trim_matches(|letter: char| letter.is_whitespace() || letter == ';');
            definition.frozen_where = (!given.is_empty()).then(|| given.into());
        }
        definition.is_late_binding = self.late_binding.unwrap_or(definition.is_late_binding);
        let given = self.schedule.as_deref().map(schedule);
        if definition.mode != Mode::Immediate {
            definition.schedule = given.or(definition.schedule.take()).or(Some("calculated".into()));
            return;
        }
        definition.schedule = None;
        if let Some(given) = given.filter(|given| given != "calculated" && given != "manual") {
            pg::notice(Error::remark(format!("an IMMEDIATE stream table has no schedule, so \"{given}\" is ignored")));
        }
    }
}
