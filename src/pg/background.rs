//! Background processes: starting them, and their life between transactions.

use super::{Local, Oid, boundary, catch, check_for_interrupts, text};
use crate::error::Result;
use pgrx::pg_sys::{self, BackendState, BgwHandleStatus, GucContext, GucSource};
use std::ffi::{CStr, CString, c_char, c_int};
use std::time::{Duration, Instant};

/// Begins the `backend_type` of each of our processes.
pub(super) const TYPE_PREFIX: &str = "pg_trickle ";

/// Exports each `fn(u32)` under the symbol that a [`Program`](crate::pg::background::Program) names.
#[macro_export]
macro_rules! background_programs {
    ($($symbol:ident => $function:expr,)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $symbol(argument: usize) {
            let function = $function;
            // SAFETY: the server calls it as a background process's main function.
            unsafe { $crate::pg::background::enter(argument as u32, function) }
        }
    )*};
}

// None of these raises an error. pgrx wraps the signal handlers, and lacks the rest.
unsafe extern "C-unwind" {
    pub(super) fn die(signal: c_int);
    fn SignalHandlerForConfigReload(signal: c_int);
    fn ResetSequenceCaches();
    fn disable_all_timeouts(keep_indicators: bool);
    #[cfg_attr(feature = "pg18", link_name = "pqsignal_be")]
    pub(super) fn pqsignal(signal: c_int, handler: unsafe extern "C-unwind" fn(c_int));
}

/// # Safety
/// The process has just started, and the caller holds nothing that needs dropping.
pub unsafe fn enter(argument: u32, main: fn(u32)) {
    // SAFETY: these are the handlers of an ordinary backend.
    unsafe {
        boundary(|| {
            super::signals::install();
            pqsignal(pg_sys::SIGHUP as c_int, SignalHandlerForConfigReload);
            pg_sys::BackgroundWorkerUnblockSignals();
            main(argument);
        });
    }
}

/// A kind of background process. None runs on a standby.
pub struct Program {
    /// Ends its `backend_type`.
    pub name: &'static str,
    pub symbol: &'static str,
}

impl Program {
    fn describe(&self) -> pg_sys::BackgroundWorker {
        let copy = |words: &str, field: &mut [c_char]| {
            field.iter_mut().zip(words.bytes()).for_each(|(place, byte)| *place = byte as c_char);
        };
        let mut worker = pg_sys::BackgroundWorker {
            bgw_flags: (pg_sys::BGWORKER_SHMEM_ACCESS | pg_sys::BGWORKER_BACKEND_DATABASE_CONNECTION) as c_int,
            bgw_start_time: pg_sys::BgWorkerStartTime::BgWorkerStart_RecoveryFinished,
            bgw_restart_time: pg_sys::BGW_NEVER_RESTART,
            ..Default::default()
        };
        copy(&format!("{TYPE_PREFIX}{}", self.name), &mut worker.bgw_type);
        worker.bgw_name = worker.bgw_type;
        copy("pg_trickle", &mut worker.bgw_library_name);
        copy(self.symbol, &mut worker.bgw_function_name);
        worker
    }

    /// Has the server start one, and another whenever it is killed. Called while preloading.
    pub fn keep_running(&self) {
        let mut worker = pg_sys::BackgroundWorker { bgw_restart_time: 1, ..self.describe() };
        // SAFETY: the server copies the description. pg_upgrade must have the cluster to itself.
        unsafe {
            if !pg_sys::IsBinaryUpgrade {
                pg_sys::RegisterBackgroundWorker(&raw mut worker);
            }
        }
    }

    /// Starts one, unless `max_worker_processes` are running. The caller is woken when it ends.
    pub fn start(&self, argument: u32) -> Option<ProcessHandle> {
        let mut handle = std::ptr::null_mut();
        // SAFETY: the server copies the description, and allocates the handle in the current context.
        unsafe {
            let mut worker = self.describe();
            (worker.bgw_main_arg, worker.bgw_notify_pid) = (argument.into(), pg_sys::MyProcPid);
            let before = pg_sys::MemoryContextSwitchTo(pg_sys::TopMemoryContext);
            let started = pg_sys::RegisterDynamicBackgroundWorker(&raw mut worker, &raw mut handle);
            pg_sys::MemoryContextSwitchTo(before);
            started.then(|| ProcessHandle(handle))
        }
    }
}

/// Dropping it leaves the process running.
pub struct ProcessHandle(*mut pg_sys::BackgroundWorkerHandle);

impl ProcessHandle {
    /// Whether it has ended, or could not be started after all.
    pub fn has_ended(&self) -> bool {
        let mut pid = 0;
        // SAFETY: the handle is the server's own.
        unsafe { pg_sys::GetBackgroundWorkerPid(self.0, &raw mut pid) == BgwHandleStatus::BGWH_STOPPED }
    }
}

impl Drop for ProcessHandle {
    fn drop(&mut self) {
        // SAFETY: it was allocated for us, in a context that is never reset.
        unsafe { pg_sys::pfree(self.0.cast()) }
    }
}

/// Connects as a superuser: to a database, or with `None` only to the shared catalogs. The
/// settings outrank all others, such as those of `ALTER DATABASE`; unknown ones are skipped.
pub fn connect(database: Option<Oid>, settings: &[(&CStr, &CStr)]) {
    // SAFETY: a background process may do this once, and the strings are NUL-terminated.
    unsafe {
        for (name, value) in settings {
            if !pg_sys::GetConfigOption(name.as_ptr(), true, false).is_null() {
                let (context, source) = (GucContext::PGC_SUSET, GucSource::PGC_S_OVERRIDE);
                pg_sys::SetConfigOption(name.as_ptr(), value.as_ptr(), context, source);
            }
        }
        pg_sys::BackgroundWorkerInitializeConnectionByOid(database.unwrap_or(0).into(), pg_sys::InvalidOid, 0);
    }
}

/// Runs `work` when the process ends, unless it crashes.
pub fn on_exit(work: fn()) {
    static WORK: Local<fn()> = Local::new(|| ());
    unsafe extern "C-unwind" fn run(_: c_int, _: pg_sys::Datum) {
        // SAFETY: nothing here needs dropping.
        unsafe { boundary(WORK.get()) }
    }
    WORK.set(work);
    // SAFETY: the callback has the server's signature.
    unsafe { pg_sys::before_shmem_exit(Some(run), 0.into()) }
}

/// Sleeps until it is woken or until `deadline`, and returns whether the configuration was reloaded.
/// Ends the process if it has been told to stop.
///
/// A wait for a lock swallows wake-ups, so look for work between a transaction and this.
pub fn sleep(deadline: Option<Instant>) -> bool {
    if reload() {
        return true;
    }
    // SAFETY: this is what an idle backend does, and the flags are read as signal handlers set them.
    unsafe {
        let mut timeout = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        // Autovacuum learns of dead rows from these statistics, which are sent at most once a second.
        if pg_sys::pgstat_report_stat(false) > 0 {
            timeout = timeout.into_iter().chain([Duration::from_secs(1)]).min();
        }
        let events = pg_sys::WL_LATCH_SET | pg_sys::WL_EXIT_ON_PM_DEATH | timeout.map_or(0, |_| pg_sys::WL_TIMEOUT);
        let milliseconds = timeout.map_or(-1, |timeout| timeout.as_micros().div_ceil(1000).min(i32::MAX as u128) as _);
        pg_sys::WaitLatch(pg_sys::MyLatch, events as c_int, milliseconds, pg_sys::PG_WAIT_EXTENSION);
        pg_sys::ResetLatch(pg_sys::MyLatch);
        if (&raw const pg_sys::ProcDiePending).read_volatile() != 0 {
            // Unlike the server's own exit, this logs no FATAL: nothing was interrupted. Only a failing
            // exit has the server start another.
            pg_sys::proc_exit(((*pg_sys::MyBgworkerEntry).bgw_restart_time != pg_sys::BGW_NEVER_RESTART).into());
        }
        (&raw mut pg_sys::QueryCancelPending).write_volatile(0);
        check_for_interrupts();
        if (&raw const pg_sys::catchupInterruptPending).read_volatile() != 0 {
            pg_sys::ProcessCatchupInterrupt();
        }
    }
    reload()
}

/// Reads the configuration again if that was asked for, and returns whether it was.
pub fn reload() -> bool {
    // SAFETY: no transaction is open, and the flag is read as a signal handler sets it.
    unsafe {
        let asked = (&raw const pg_sys::ConfigReloadPending).read_volatile() != 0;
        if asked {
            (&raw mut pg_sys::ConfigReloadPending).write_volatile(0);
            pg_sys::ProcessConfigFile(GucContext::PGC_SIGHUP);
        }
        asked
    }
}

/// Runs `work` in a transaction of its own, and aborts that if it or the commit fails.
pub fn transaction<T>(work: impl FnOnce() -> T) -> Result<T> {
    // SAFETY: no transaction is open before or after. After an error, this follows the server's own
    // main loop.
    unsafe {
        let outcome = catch(|| {
            pg_sys::SetCurrentStatementStartTimestamp();
            pg_sys::StartTransactionCommand();
            pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
            let result = work();
            pg_sys::PopActiveSnapshot();
            pg_sys::CommitTransactionCommand();
            result
        });
        if outcome.is_err() {
            pg_sys::InterruptHoldoffCount += 1;
            disable_all_timeouts(false);
            (&raw mut pg_sys::QueryCancelPending).write_volatile(0);
            pg_sys::AbortOutOfAnyTransaction();
            pg_sys::InterruptHoldoffCount -= 1;
        }
        pg_sys::CurrentMemoryContext = pg_sys::TopMemoryContext;
        outcome
    }
}

/// Shows what the process is doing in `pg_stat_activity`, or that it is idle.
pub fn show(activity: Option<&str>) {
    let words = activity.and_then(|words| CString::new(text::encode(words)).ok());
    let state = if activity.is_some() { BackendState::STATE_RUNNING } else { BackendState::STATE_IDLE };
    // SAFETY: the server copies the text.
    unsafe { pg_sys::pgstat_report_activity(state, words.as_deref().map_or(std::ptr::null(), CStr::as_ptr)) }
}

/// Forgets what users' functions can leave in a session from within a security-restricted
/// operation: advisory locks, and the sequence values that `currval` and `lastval` tell.
pub fn reset_session() {
    // SAFETY: no transaction is open, so nothing relies on either.
    unsafe {
        pg_sys::LockReleaseSession(pg_sys::USER_LOCKMETHOD as _);
        ResetSequenceCaches();
    }
}
