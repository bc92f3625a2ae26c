//! The current role and settings. An abort restores both.

use super::{Local, Oid, text};
use pgrx::pg_sys::{self, GucAction, GucContext, GucSource};

pub fn user() -> Oid {
    // SAFETY: it reads a global.
    unsafe { pg_sys::GetUserId().to_u32() }
}

/// Whether the current role has the rights of `role`.
pub fn acts_as(role: Oid) -> bool {
    // SAFETY: a lookup in the catalog cache.
    unsafe { pg_sys::has_privs_of_role(pg_sys::GetUserId(), role.into()) }
}

/// As SQL.
pub fn role_name(role: Oid) -> String {
    text::quoted(&plain_role_name(role))
}

pub fn plain_role_name(role: Oid) -> String {
    // SAFETY: a lookup in the catalog cache, which fails unless it gives a NUL-terminated name.
    unsafe { text::string(pg_sys::GetUserNameFromId(role.into(), false)) }
}

/// Fails if no role has the name.
pub fn role(name: &str) -> Oid {
    // SAFETY: a lookup in the catalog cache, by a NUL-terminated name.
    unsafe { pg_sys::get_role_oid(text::allocate(name), false).to_u32() }
}

pub fn is_monitor() -> bool {
    acts_as(pg_sys::ROLE_PG_READ_ALL_STATS)
}

fn with_identity<T>(role: Oid, flags: u32, work: impl FnOnce() -> T) -> T {
    let (mut user, mut context) = (pg_sys::InvalidOid, 0);
    // SAFETY: it sets globals, and sets them back.
    unsafe {
        pg_sys::GetUserIdAndSecContext(&raw mut user, &raw mut context);
        pg_sys::SetUserIdAndSecContext(role.into(), context | flags as i32);
        let result = work();
        pg_sys::SetUserIdAndSecContext(user, context);
        result
    }
}

/// Runs `work` as `role`, as a security-restricted operation with a safe search path. Settings
/// that it changes are restored.
pub fn as_role<T>(role: Oid, work: impl FnOnce() -> T) -> T {
    with_identity(role, pg_sys::SECURITY_RESTRICTED_OPERATION, || with_safe_path(work))
}

/// Runs a statement in the surroundings that it needs.
pub type Surroundings = std::rc::Rc<dyn Fn(&mut dyn FnMut())>;

static DEFERRED: Local<Option<Surroundings>> = Local::new(None);

fn with_deferred<T>(new: Option<Surroundings>, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<Surroundings>);
    impl Drop for Restore {
        fn drop(&mut self) {
            DEFERRED.with(|deferred| std::mem::swap(deferred, &mut self.0));
        }
    }
    let _restore = Restore(DEFERRED.with(|deferred| std::mem::replace(deferred, new)));
    work()
}

/// Like `as_role`, but it leaves all settings to `around`, which is given each statement. `work` must
/// evaluate nothing of a user's outside a statement.
pub fn as_role_deferring<T>(role: Oid, around: Surroundings, work: impl FnOnce() -> T) -> T {
    with_identity(role, pg_sys::SECURITY_RESTRICTED_OPERATION, || with_deferred(Some(around), work))
}

pub(super) fn in_surroundings<T>(statement: impl FnOnce() -> T) -> T {
    let Some(around) = DEFERRED.with(|deferred| deferred.clone()) else { return statement() };
    let (mut statement, mut outcome) = (Some(statement), None);
    with_deferred(None, || around(&mut || outcome = statement.take().map(|statement| statement())));
    outcome.expect("the statement has been run")
}

/// Exempts a table's owner from FORCE ROW LEVEL SECURITY.
pub fn without_forced_policies<T>(work: impl FnOnce() -> T) -> T {
    with_identity(user(), pg_sys::SECURITY_NOFORCE_RLS, work)
}

/// Whether the server is reading tables for its own ends, and so wants them as they are stored: to check
/// a foreign key, or to copy them to a subscriber.
pub fn wants_stored_rows() -> bool {
    // SAFETY: it reads globals.
    unsafe { pg_sys::InNoForceRLSOperation() || pg_sys::MyBackendType == pg_sys::BackendType::B_WAL_SENDER }
}

pub fn with_safe_path<T>(work: impl FnOnce() -> T) -> T {
    with_settings([("search_path", "pg_catalog, pg_temp")], work)
}

/// Skips a setting that this server, or this session, does not have.
pub fn with_settings<'a, T>(settings: impl IntoIterator<Item = (&'a str, &'a str)>, work: impl FnOnce() -> T) -> T {
    // SAFETY: the strings are NUL-terminated, and the level is left again.
    unsafe {
        let level = pg_sys::NewGUCNestLevel();
        let differs = |(name, value): &(&str, &str)| optional_setting(name).is_some_and(|now| now != *value);
        for (name, value) in settings.into_iter().filter(differs) {
            let (name, value) = (text::allocate(name), text::allocate(value));
            let (context, source) = (GucContext::PGC_USERSET, GucSource::PGC_S_SESSION);
            pg_sys::set_config_option(name, value, context, source, GucAction::GUC_ACTION_SAVE, true, 0, false);
        }
        let result = work();
        pg_sys::AtEOXact_GUC(false, level);
        result
    }
}

/// The schemas of the search path that exist, other than the system's, in their order.
pub fn users_schemas_on_path() -> Vec<String> {
    // SAFETY: the result is a list of OIDs, and a name is null or NUL-terminated.
    unsafe {
        let schemas = super::raw_node::oids(pg_sys::fetch_search_path(false));
        let names = schemas.into_iter().map(|schema| text::string(pg_sys::get_namespace_name(schema)));
        names.filter(|name| !name.starts_with("pg_")).collect()
    }
}

fn optional_setting(name: &str) -> Option<String> {
    let name = std::ffi::CString::new(name).ok()?;
    // SAFETY: both strings are NUL-terminated, and the result is copied at once.
    unsafe { text::optional(pg_sys::GetConfigOption(name.as_ptr(), true, false)) }
}

pub fn setting(name: &str) -> String {
    optional_setting(name).unwrap_or_default()
}

/// Whether the session has the settings with which every dump begins.
pub fn is_restoring() -> bool {
    setting("check_function_bodies") == "off" && matches!(&*setting("search_path"), "" | "\"\"")
}

/// `work_mem`, in bytes, but enough to make progress with.
pub fn work_memory() -> usize {
    // SAFETY: it reads a global.
    (unsafe { pg_sys::work_mem } as usize * 1024).max(1 << 20)
}

/// Whether the settings say that storage gains from being asked for pages ahead.
pub fn can_overlap_reads() -> bool {
    // SAFETY: it reads a global.
    unsafe { pg_sys::effective_io_concurrency > 0 }
}

/// The shared buffers that this backend has found, and those that it has had to read.
pub fn buffer_usage() -> [u64; 2] {
    // SAFETY: it reads a global.
    unsafe { [pg_sys::pgBufferUsage.shared_blks_hit as u64, pg_sys::pgBufferUsage.shared_blks_read as u64] }
}
