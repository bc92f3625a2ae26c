//! Any text is refused, or gives a duration that reads back or a cron expression that fires again.

#![no_main]

use pg_trickle::error::SqlState;
use pg_trickle::schedule::{Schedule, format_duration};
use std::time::{Duration, UNIX_EPOCH};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let now = UNIX_EPOCH + Duration::from_secs(1_800_000_000);
    match Schedule::parse(text) {
        Ok(Schedule::Every(length)) => {
            assert_eq!(Schedule::parse(&format_duration(length)).unwrap(), Schedule::Every(length))
        }
        Ok(Schedule::Cron(cron)) => assert!(cron.next_after(now) > Some(now)),
        Ok(Schedule::Calculated | Schedule::Manual) => {}
        Err(error) => assert_eq!(error.state, SqlState::INVALID_PARAMETER),
    }
});
