//! The `pg_trickle.*` settings.

use crate::dvm::operators::Switches;
use crate::pg::setting::{self, NumberSetting, ScheduleText, SetBy, SettingUnit, Switch};
use crate::pg::{Local, hooks};

pub static ENABLED: Switch = Switch::new(true);
pub static DEFAULT_SCHEDULE: ScheduleText = ScheduleText::new(c"1s");
pub static MAX_WORKERS: NumberSetting = NumberSetting::new(4);
pub static MAX_LOG_MEGABYTES: NumberSetting = NumberSetting::new(10 * 1024);
pub static HISTORY_RETENTION_SECONDS: NumberSetting = NumberSetting::new(24 * 60 * 60);
pub static FRESH_READS: Switch = Switch::new(false);
pub static PARALLEL_DELTA_FAN_OUT: Switch = Switch::new(false);
pub static PARALLEL_FAN_OUT_MAX: NumberSetting = NumberSetting::new(4);
static VECTORIZED_AGGREGATES: Switch = Switch::new(true);
static INCREMENTAL_WINDOWS: Switch = Switch::new(true);
static COST_BASED_PLANNING: Switch = Switch::new(true);

static PRELOADED: Local<bool> = Local::new(false);

/// `on_fresh_reads` is called whenever those are turned on.
pub fn define(on_fresh_reads: fn()) {
    use SetBy::{Reload, User};
    PRELOADED.set(hooks::is_preloading());
    ENABLED.define(c"pg_trickle.enabled", Reload, c"Refreshes stream tables on their schedules.");
    DEFAULT_SCHEDULE.define(
        c"pg_trickle.default_schedule",
        Reload,
        c"The calculated schedule of a stream table that has no readers.",
    );
    MAX_WORKERS.define(
        c"pg_trickle.max_workers",
        Reload,
        (1, 64, SettingUnit::None),
        c"The most refresh workers in a database.",
    );
    MAX_LOG_MEGABYTES.define(
        c"pg_trickle.max_log_size",
        Reload,
        (1, i32::MAX, SettingUnit::Megabytes),
        c"How far a stream table may fall behind a source before it is recomputed instead.",
    );
    HISTORY_RETENTION_SECONDS.define(
        c"pg_trickle.history_retention",
        Reload,
        (0, i32::MAX, SettingUnit::Seconds),
        c"How long the history of refreshes is kept.",
    );
    VECTORIZED_AGGREGATES.define(c"pg_trickle.vectorized_aggregates", User, c"Aggregates changes in columnar pages.");
    INCREMENTAL_WINDOWS.define(
        c"pg_trickle.incremental_windows",
        User,
        c"Maintains window functions without recomputing partitions.",
    );
    COST_BASED_PLANNING.define(c"pg_trickle.cost_based_planning", User, c"Reorders operators by their estimated cost.");
    PARALLEL_DELTA_FAN_OUT.define(
        c"pg_trickle.parallel_delta_fan_out",
        User,
        c"Runs the branches of a refresh in parallel workers.",
    );
    PARALLEL_FAN_OUT_MAX.define(
        c"pg_trickle.parallel_fan_out_max",
        User,
        (0, 64, SettingUnit::None),
        c"The most parallel workers for one refresh.",
    );
    FRESH_READS.define_watched(
        c"pg_trickle.fresh_reads",
        User,
        c"Reads stream tables with their pending changes.",
        on_fresh_reads,
    );
    setting::reserve(c"pg_trickle");
}

/// Whether the library is in `shared_preload_libraries`, which the scheduler needs.
pub fn is_preloaded() -> bool {
    PRELOADED.get()
}

pub fn switches() -> Switches {
    Switches {
        vectorized_aggregates: VECTORIZED_AGGREGATES.get(),
        incremental_windows: INCREMENTAL_WINDOWS.get(),
        cost_based_planning: COST_BASED_PLANNING.get(),
    }
}
