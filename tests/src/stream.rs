//! The extension's SQL interface, and the assertions that tests make about stream tables.

use std::fmt;
use std::str::FromStr;

use crate::{Session, SqlError, literal, wait_until};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Auto,
    Differential,
    Full,
    Immediate,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_uppercase())
    }
}

impl FromStr for Mode {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        [Self::Auto, Self::Differential, Self::Full, Self::Immediate]
            .into_iter()
            .find(|mode| mode.to_string().eq_ignore_ascii_case(text))
            .ok_or("expected AUTO, DIFFERENTIAL, FULL or IMMEDIATE")
    }
}

/// A stream table's name and query.
#[derive(Clone, Copy, Debug)]
pub struct Stream<'a> {
    pub name: &'a str,
    pub query: &'a str,
}

impl<'a> Stream<'a> {
    pub const fn new(name: &'a str, query: &'a str) -> Self {
        Self { name, query }
    }

    /// The same query under another name.
    pub const fn named(self, name: &'a str) -> Self {
        Self { name, ..self }
    }

    /// A call of `pgtrickle.<function>` with the name and query, then `arguments`.
    pub fn call_sql(self, function: &str, arguments: &str) -> String {
        let (name, query) = (literal(self.name), literal(self.query));
        format!("SELECT pgtrickle.{function}({name}, {query}, {arguments})")
    }

    /// Creates it with no schedule.
    pub fn create_sql(self, mode: Mode) -> String {
        self.call_sql("create_stream_table", &format!("NULL, '{mode}'"))
    }

    pub fn refresh_sql(self) -> String {
        format!("SELECT pgtrickle.refresh_stream_table({})", literal(self.name))
    }

    /// `changes` are named arguments, such as `schedule => '1s'`.
    pub fn alter_sql(self, changes: &str) -> String {
        let name = literal(self.name);
        format!("SELECT pgtrickle.alter_stream_table({name}, {changes})")
    }

    pub fn drop_sql(self) -> String {
        format!("SELECT pgtrickle.drop_stream_table({})", literal(self.name))
    }

    /// A FROM item: the latest row of its history.
    pub fn latest_refresh(self) -> String {
        format!("pgtrickle.get_refresh_history({}, 1)", literal(self.name))
    }
}

impl Session {
    /// Creates a DIFFERENTIAL stream table that is refreshed by hand.
    #[track_caller]
    pub fn create(&self, stream: Stream) {
        self.create_in(Mode::Differential, stream);
    }

    #[track_caller]
    pub fn create_in(&self, mode: Mode, stream: Stream) {
        self.run(&stream.create_sql(mode));
    }

    #[track_caller]
    pub fn create_all(&self, mode: Mode, streams: &[Stream]) {
        for &stream in streams {
            self.create_in(mode, stream);
        }
    }

    /// Creates a DIFFERENTIAL stream table that the scheduler refreshes.
    #[track_caller]
    pub fn create_scheduled(&self, schedule: &str, stream: Stream) {
        let arguments = format!("{}, 'DIFFERENTIAL'", literal(schedule));
        self.run(&stream.call_sql("create_stream_table", &arguments));
    }

    #[track_caller]
    pub fn refresh(&self, stream: Stream) {
        self.run(&stream.refresh_sql());
    }

    /// The names of the database's stream tables, sorted.
    pub fn stream_tables(&self) -> Vec<String> {
        self.values("SELECT pgt_name FROM pgtrickle.pgt_stream_tables ORDER BY 1")
    }

    #[track_caller]
    pub fn last_action(&self, stream: Stream) -> String {
        self.value(&format!("SELECT action FROM {}", stream.latest_refresh()))
    }

    /// The latest refresh's action and reason, unless it was DIFFERENTIAL or NO_DATA.
    pub fn try_recompute_reason(&self, stream: Stream) -> Result<Option<String>, SqlError> {
        let rows = self.try_run(&format!("SELECT action, reason FROM {}", stream.latest_refresh()))?;
        let words: Vec<_> = rows.into_iter().flatten().flatten().collect();
        Ok(match words.first().map(String::as_str) {
            Some("DIFFERENTIAL" | "NO_DATA") => None,
            Some(_) => Some(words.join(": ")),
            None => Some("no row in the history".into()),
        })
    }

    /// Why it was recomputed, each time since its history had the refresh `after`, and the latest
    /// refresh. This serves IMMEDIATE tables too, whose writers record only recomputes.
    pub fn try_recomputes_since(&self, stream: Stream, after: &mut i64) -> Result<Vec<String>, SqlError> {
        let history = format!("pgtrickle.get_refresh_history({}, 100)", literal(stream.name));
        let rows = self.try_run(&format!(
            "SELECT refresh_id, CASE action WHEN 'FULL' THEN reason END FROM {history} WHERE refresh_id > {after}"
        ))?;
        *after = rows.iter().filter_map(|row| row[0].as_ref()?.parse().ok()).max().unwrap_or(*after);
        Ok(rows.into_iter().filter_map(|mut row| row.pop()?).collect())
    }

    /// Asserts that it equals its query with no refresh, and was recomputed only to be filled.
    #[track_caller]
    pub fn assert_maintained(&self, stream: Stream) {
        self.assert_current(stream);
        let reasons = self.try_recomputes_since(stream, &mut 0).expect("the history is readable");
        assert!(reasons.len() <= 1, "{} was recomputed: {reasons:?}", stream.name);
    }

    #[track_caller]
    pub fn plan(&self, stream: Stream) -> serde_json::Value {
        let name = literal(stream.name);
        let text = self.value(&format!("SELECT pgtrickle.explain_delta_plan({name}::text)"));
        serde_json::from_str(&text).expect("the plan is JSON")
    }

    /// How EXPLAIN says that it is read, with `pg_trickle.fresh_reads` on.
    #[track_caller]
    pub fn fresh_method(&self, stream: Stream) -> String {
        let lines = self.values(&format!("EXPLAIN TABLE {}", stream.name));
        lines.iter().find_map(|line| line.trim().strip_prefix("Method: ")).expect("the plan has a method").into()
    }

    /// Asserts that the table equals its query, without refreshing it.
    #[track_caller]
    pub fn assert_current(&self, stream: Stream) {
        match self.try_difference(stream.name, stream.query) {
            Ok(None) => {}
            Ok(Some(difference)) => panic!("{} is wrong: {difference}", stream.name),
            Err(error) => panic!("could not compare {}: {error}", stream.name),
        }
    }

    /// Refreshes, and asserts that the table equals its query.
    #[track_caller]
    pub fn assert_refreshes(&self, stream: Stream) {
        self.refresh(stream);
        self.assert_current(stream);
    }

    /// Refreshes, and says what is amiss if the result is wrong or anything was recomputed.
    pub fn try_incremental(&self, stream: Stream) -> Result<Option<String>, SqlError> {
        self.try_run(&stream.refresh_sql())?;
        match self.try_difference(stream.name, stream.query)? {
            None => self.try_recompute_reason(stream),
            wrong => Ok(wrong),
        }
    }

    /// Like `assert_refreshes`, and nothing may be recomputed.
    #[track_caller]
    pub fn assert_incremental(&self, stream: Stream) {
        let outcome = self.try_incremental(stream);
        if let Some(problem) = outcome.unwrap_or_else(|error| Some(error.to_string())) {
            panic!("refreshing {}: {problem}\nits query: {:.300}", stream.name, stream.query);
        }
    }

    #[track_caller]
    pub fn assert_all_incremental(&self, streams: &[Stream]) {
        for &stream in streams {
            self.assert_incremental(stream);
        }
    }

    /// Like `assert_refreshes`, and the history must own up to a recompute, with a reason.
    #[track_caller]
    pub fn assert_recomputes(&self, stream: Stream) {
        self.assert_refreshes(stream);
        let explained = format!("{} WHERE action = 'FULL' AND reason <> ''", stream.latest_refresh());
        assert_eq!(self.count(&explained), 1, "no FULL with a reason for {}", stream.name);
    }

    /// Waits until the scheduler or replication has made the table equal its query.
    #[track_caller]
    pub fn wait_until_current(&self, stream: Stream) {
        wait_until(&format!("{} equals its query", stream.name), || {
            let difference = self.try_difference(stream.name, stream.query);
            difference.expect("the comparison runs").is_none()
        });
    }
}
