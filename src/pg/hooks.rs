//! Has the server tell us of transactions, of changes to its catalogs, and of parsed statements.

use super::{Local, Oid, boundary, spi};
use pgrx::pg_sys::{self, SubXactEvent, SysCacheIdentifier, XactEvent};
use std::ffi::c_void;

/// A step in the ending of a transaction or a subtransaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The last moment at which to write or to fail.
    BeforeCommit,
    BeforePrepare,
    /// From here on, the handler must not fail.
    Committed,
    Prepared,
    Aborted,
    SubtransactionCommitted {
        id: u32,
        parent: u32,
    },
    SubtransactionAborted {
        id: u32,
    },
}

static ON_EVENT: Local<fn(Event)> = Local::new(|_| ());

unsafe extern "C-unwind" fn transaction_event(event: XactEvent::Type, _: *mut c_void) {
    let event = match event {
        _ if super::allocator::is_ending() => return,
        XactEvent::XACT_EVENT_PRE_COMMIT => Event::BeforeCommit,
        XactEvent::XACT_EVENT_PRE_PREPARE => Event::BeforePrepare,
        XactEvent::XACT_EVENT_COMMIT => Event::Committed,
        XactEvent::XACT_EVENT_PREPARE => Event::Prepared,
        XactEvent::XACT_EVENT_ABORT => Event::Aborted,
        _ => return,
    };
    // SAFETY: nothing here needs dropping.
    unsafe { boundary(|| ON_EVENT.get()(event)) }
}

unsafe extern "C-unwind" fn subtransaction_event(event: SubXactEvent::Type, id: u32, parent: u32, _: *mut c_void) {
    let event = match event {
        _ if super::allocator::is_ending() => return,
        SubXactEvent::SUBXACT_EVENT_COMMIT_SUB => Event::SubtransactionCommitted { id, parent },
        SubXactEvent::SUBXACT_EVENT_ABORT_SUB => Event::SubtransactionAborted { id },
        _ => return,
    };
    // SAFETY: nothing here needs dropping.
    unsafe { boundary(|| ON_EVENT.get()(event)) }
}

/// Notes what has changed in the system catalogs, for one cache of ours.
///
/// The server can report a change at almost any call, so the cache is not touched then. It asks.
pub struct Invalidations(Local<Option<Vec<Oid>>>);

/// These hear only of relations.
pub static CAPTURE: Invalidations = Invalidations(Local::new(None));
pub static MEMBERS: Invalidations = Invalidations(Local::new(None));
pub static STREAM_TABLES: Invalidations = Invalidations(Local::new(None));
pub static SETTLED: Invalidations = Invalidations(Local::new(None));
pub static NAMES: Invalidations = Invalidations(Local::new(None));
/// These hear of all that a plan can rest on.
pub static PLANS: Invalidations = Invalidations(Local::new(None));
pub static AUDITS: Invalidations = Invalidations(Local::new(None));

impl Invalidations {
    const MOST_RELATIONS: usize = 1000;

    /// The relations that have changed since the last call, or `None` if anything may have.
    #[inline]
    pub fn take(&self) -> Option<Vec<Oid>> {
        self.0.with(|changed| changed.replace(Vec::new()))
    }

    fn note(&self, relation: Option<Oid>) {
        if super::allocator::is_ending() {
            return;
        }
        self.0.with(|changed| match (changed.as_mut(), relation) {
            (Some(relations), Some(relation)) if relations.len() < Self::MOST_RELATIONS => relations.push(relation),
            _ => *changed = None,
        });
    }
}

unsafe extern "C-unwind" fn relation_changed(_: pg_sys::Datum, relation: pg_sys::Oid) {
    let relation = (relation != pg_sys::InvalidOid).then(|| relation.to_u32());
    [&CAPTURE, &MEMBERS, &STREAM_TABLES, &SETTLED, &NAMES, &PLANS, &AUDITS]
        .iter()
        .for_each(|cache| cache.note(relation));
}

unsafe extern "C-unwind" fn object_changed(_: pg_sys::Datum, _: i32, _: u32) {
    [&PLANS, &AUDITS, &NAMES].iter().for_each(|cache| cache.note(None));
}

/// Every new table has a type, so a change of one must not discard the plans that do not use it.
unsafe extern "C-unwind" fn type_changed(_: pg_sys::Datum, _: i32, key: u32) {
    PLANS.note((key != 0).then_some(key));
}

/// The number by which `PLANS` reports a change of the type.
pub fn type_key(ty: Oid) -> Oid {
    let (cache, none) = (SysCacheIdentifier::TYPEOID as i32, pg_sys::Datum::null());
    // SAFETY: it only hashes the cache's one key.
    unsafe { pg_sys::GetSysCacheHashValue(cache, pg_sys::Oid::from(ty).into(), none, none, none) }
}

static NEXT_ANALYSIS_HOOK: Local<pg_sys::post_parse_analyze_hook_type> = Local::new(None);

unsafe extern "C-unwind" fn analysed(
    state: *mut pg_sys::ParseState,
    query: *mut pg_sys::Query,
    jumble: *mut pg_sys::JumbleState,
) {
    // SAFETY: the arguments are the server's, and nothing here needs dropping.
    unsafe {
        boundary(|| spi::after_analysis(state, query));
        if let Some(next) = NEXT_ANALYSIS_HOOK.get() {
            next(state, query, jumble);
        }
    }
}

/// Called once, as the library is loaded.
pub fn install(on_event: fn(Event)) {
    use SysCacheIdentifier::*;
    let roles = [AUTHMEMROLEMEM, AUTHOID];
    let objects = [CASTSOURCETARGET, COLLOID, ENUMOID, NAMESPACEOID, OPEROID, PROCOID];
    let text_search = [TSCONFIGMAP, TSCONFIGOID, TSDICTOID];
    ON_EVENT.set(on_event);
    // SAFETY: the callbacks have the server's signatures, and a library is never unloaded.
    unsafe {
        pg_sys::RegisterXactCallback(Some(transaction_event), std::ptr::null_mut());
        pg_sys::RegisterSubXactCallback(Some(subtransaction_event), std::ptr::null_mut());
        pg_sys::CacheRegisterRelcacheCallback(Some(relation_changed), 0.into());
        for cache in [&roles[..], &objects, &text_search].concat() {
            pg_sys::CacheRegisterSyscacheCallback(cache as i32, Some(object_changed), 0.into());
        }
        pg_sys::CacheRegisterSyscacheCallback(TYPEOID as i32, Some(type_changed), 0.into());
        NEXT_ANALYSIS_HOOK.set(pg_sys::post_parse_analyze_hook);
        pg_sys::post_parse_analyze_hook = Some(analysed);
    }
}

/// Whether the library is being loaded through `shared_preload_libraries`.
pub fn is_preloading() -> bool {
    // SAFETY: it reads a global.
    unsafe { pg_sys::process_shared_preload_libraries_in_progress }
}

/// Has the server call a `fn()` as it loads the library.
#[macro_export]
macro_rules! on_load {
    ($function:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn _PG_init() {
            let function = $function;
            // SAFETY: nothing here needs dropping.
            unsafe { $crate::pg::boundary(function) }
        }
    };
}
