//! `metrics()`, in Prometheus's text format. `docs/monitor.md` lists the families.

use super::observed::{Observed, StreamTable};
use crate::catalog::{Action, Histogram, Statistics};
use crate::dvm::inputs::Measured;
use crate::pg::call::{Call, Output};
use crate::pg::relation;
use crate::scheduler;
use std::fmt::{Display, Write};

#[derive(Default)]
struct Exposition {
    text: String,
    family: &'static str,
}

type Labels<'a> = [(&'a str, &'a str)];

impl Exposition {
    /// Begins a family. All of its samples must follow before the next.
    fn family(&mut self, kind: &str, name: &'static str, help: &str) {
        self.family = name;
        _ = writeln!(self.text, "# HELP pgtrickle_{name} {help}\n# TYPE pgtrickle_{name} {kind}");
    }

    fn sample(&mut self, labels: &Labels, value: impl Display) {
        self.suffixed("", labels, value);
    }

    fn suffixed(&mut self, suffix: &str, labels: &Labels, value: impl Display) {
        _ = write!(self.text, "pgtrickle_{}{suffix}", self.family);
        for (position, (label, text)) in labels.iter().enumerate() {
            let text = text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            _ = write!(self.text, "{}{label}=\"{text}\"", if position == 0 { '{' } else { ',' });
        }
        _ = writeln!(self.text, "{} {value}", if labels.is_empty() { "" } else { "}" });
    }

    fn histogram(&mut self, label: (&str, &str), histogram: &Histogram) {
        let bounds = Histogram::BOUNDS.iter().map(f64::to_string).chain(["+Inf".into()]);
        let mut total = 0;
        for (bound, count) in bounds.zip(histogram.counts) {
            total += count;
            self.suffixed("_bucket", &[label, ("le", &bound)], total);
        }
        self.suffixed("_sum", &[label], histogram.sum);
        self.suffixed("_count", &[label], total);
    }
}

pub fn metrics(_: &Call) -> Output {
    let (observed, mut out) = (Observed::now(), Exposition::default());
    let measured: Vec<_> = observed.tables.iter().map(|table| (label(table), table.statistics())).collect();
    state(&mut out, &observed.tables);
    refreshes(&mut out, &measured);
    operators(&mut out, &measured);
    sources(&mut out, &observed);
    queue(&mut out);
    Output::Text(out.text)
}

fn label(table: &StreamTable) -> (&str, &str) {
    ("stream_table", &table.name)
}

fn state(out: &mut Exposition, tables: &[StreamTable]) {
    out.family("gauge", "stream_table_info", "A stream table's status, refresh mode and schedule.");
    for table in tables {
        let definition = &table.definition;
        let (status, mode) = (("status", definition.status()), ("refresh_mode", definition.mode.name()));
        out.sample(&[label(table), status, mode, ("schedule", definition.schedule.as_deref().unwrap_or(""))], 1);
    }
    let mut each = |kind, name, help, value: fn(&StreamTable) -> Option<f64>| {
        out.family(kind, name, help);
        for table in tables {
            value(table).into_iter().for_each(|value| out.sample(&[label(table)], value));
        }
    };
    each("gauge", "staleness_seconds", "The age of the oldest pending change.", |table| {
        Some(table.staleness?.as_secs_f64())
    });
    each("gauge", "schedule_seconds", "The greatest staleness wanted.", |table| Some(table.wanted?.as_secs_f64()));
    each("gauge", "consecutive_errors", "Failures since the last success.", |table| {
        Some(table.failures.consecutive as f64)
    });
    each("counter", "refresh_failures_total", "Scheduled refreshes that failed.", |table| {
        Some(table.failures.total as f64)
    });
}

fn refreshes(out: &mut Exposition, measured: &[((&str, &str), Statistics)]) {
    out.family("counter", "refreshes_total", "Refreshes, by what they had to do.");
    for (table, statistics) in measured {
        for action in Action::ALL {
            out.sample(&[*table, ("action", action.name())], statistics.refreshes[action as usize]);
        }
    }
    out.family("counter", "rows_changed_total", "Rows of the stream table that refreshes changed.");
    for (table, statistics) in measured {
        for (change, rows) in ["inserted", "updated", "deleted"].into_iter().zip(statistics.rows) {
            out.sample(&[*table, ("change", change)], rows);
        }
    }
    out.family("histogram", "refresh_duration_seconds", "How long refreshes ran.");
    measured.iter().for_each(|(table, statistics)| out.histogram(*table, &statistics.duration));
    out.family("histogram", "queue_wait_seconds", "How long refreshes waited after they were due.");
    measured.iter().for_each(|(table, statistics)| out.histogram(*table, &statistics.queue_wait));
}

fn operators(out: &mut Exposition, measured: &[((&str, &str), Statistics)]) {
    out.family("gauge", "operator_info", "An operator of a stream table's plan, and the one that reads it.");
    for (table, statistics) in measured {
        for (number, parent, kind, strategy) in &statistics.operators {
            let (number, parent) = (number.to_string(), parent.map(|parent| parent.to_string()).unwrap_or_default());
            let labels = [("operator", &number), ("parent", &parent), ("operator_type", kind), ("strategy", strategy)];
            out.sample(&[&[*table], &labels.map(|(name, text)| (name, text.as_str()))[..]].concat(), 1);
        }
    }
    out.family("gauge", "operator_source_info", "The table that a scan reads.");
    for (table, statistics) in measured {
        for (number, source) in &statistics.scans {
            out.sample(&[*table, ("operator", &number.to_string()), ("source", &relation::name(*source))], 1);
        }
    }
    let mut each = |name, help, value: fn(&Measured) -> f64| {
        out.family("gauge", name, help);
        for (table, statistics) in measured {
            for (number, ..) in &statistics.operators {
                out.sample(
                    &[*table, ("operator", &number.to_string())],
                    statistics.measurements.get(number).map_or(0.0, value),
                );
            }
        }
    };
    each("operator_rows", "An operator's rows in the last refresh.", |last| last.rows as f64);
    each("operator_time_seconds", "An operator's time in the last refresh.", |last| last.ms / 1000.0);
    each("operator_peak_bytes", "An operator's peak memory in the last refresh.", |last| last.peak_bytes as f64);
}

fn sources(out: &mut Exposition, Observed { tables, sources }: &Observed) {
    out.family("gauge", "dependency_info", "A table that a stream table reads.");
    for table in tables {
        table.sources.keys().for_each(|oid| out.sample(&[label(table), ("source", &sources[oid].name)], 1));
    }
    out.family("gauge", "pending_changes", "Changed rows of a source that a stream table has yet to apply.");
    for table in tables {
        table.sources.iter().for_each(|(oid, rows)| out.sample(&[label(table), ("source", &sources[oid].name)], rows));
    }
    out.family("gauge", "source_pending_changes", "Changed rows that the reader furthest behind has yet to apply.");
    sources.values().for_each(|source| out.sample(&[("source", &source.name)], source.pending));
    out.family("gauge", "source_log_bytes", "The size of the batches in a source's change log.");
    sources.values().for_each(|source| out.sample(&[("source", &source.name)], source.log_bytes));
}

fn queue(out: &mut Exposition) {
    let counters = scheduler::status().map(|status| status.counters).unwrap_or_default();
    for (kind, name, help, value) in [
        ("gauge", "scheduler_queue_depth", "Stream tables and diamond groups in the queue.", counters.queue_depth),
        (
            "counter",
            "scheduler_invalidations_total",
            "Times that a change called for a refresh.",
            counters.invalidations,
        ),
        ("counter", "scheduler_coalesced_total", "Invalidations folded into a queued refresh.", counters.coalesced),
        ("counter", "scheduler_dispatched_total", "Refreshes handed to a worker.", counters.dispatched),
    ] {
        out.family(kind, name, help);
        out.sample(&[], value);
    }
}
