//! Settings that we define.

use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting};
use std::ffi::{CStr, CString};

/// Who may change a setting, and when.
#[derive(Clone, Copy)]
pub enum SetBy {
    Reload,
    User,
}

/// What a setting's number counts.
#[derive(Clone, Copy)]
pub enum SettingUnit {
    None,
    Megabytes,
    Seconds,
}

impl SetBy {
    fn context(self) -> GucContext {
        match self {
            Self::Reload => GucContext::Sighup,
            Self::User => GucContext::Userset,
        }
    }
}

/// A setting that is on or off.
pub struct Switch(GucSetting<bool>);

impl Switch {
    pub const fn new(default: bool) -> Self {
        Self(GucSetting::<bool>::new(default))
    }

    pub fn define(&'static self, name: &'static CStr, by: SetBy, description: &'static CStr) {
        GucRegistry::define_bool_guc(name, description, c"", &self.0, by.context(), GucFlags::default());
    }

    /// Like `define`. `on_turning_on` must not fail, and there may be no transaction. Only one setting can have it.
    pub fn define_watched(
        &'static self,
        name: &'static CStr,
        by: SetBy,
        description: &'static CStr,
        on_turning_on: fn(),
    ) {
        static WATCHER: super::Local<fn()> = super::Local::new(|| ());
        unsafe extern "C-unwind" fn assign(is_on: bool, _: *mut std::ffi::c_void) {
            is_on.then(WATCHER.get());
        }
        WATCHER.set(on_turning_on);
        let (context, flags) = (by.context(), GucFlags::default());
        // SAFETY: the hook has the server's signature.
        unsafe {
            GucRegistry::define_bool_guc_with_hooks(
                name,
                description,
                c"",
                &self.0,
                context,
                flags,
                None,
                Some(assign),
                None,
            )
        }
    }

    pub fn get(&self) -> bool {
        self.0.get()
    }
}

/// A setting that is an integer.
pub struct NumberSetting(GucSetting<i32>);

impl NumberSetting {
    pub const fn new(default: i32) -> Self {
        Self(GucSetting::<i32>::new(default))
    }

    pub fn define(
        &'static self,
        name: &'static CStr,
        by: SetBy,
        (least, most, unit): (i32, i32, SettingUnit),
        description: &'static CStr,
    ) {
        let flags = match unit {
            SettingUnit::None => GucFlags::default(),
            SettingUnit::Megabytes => GucFlags::UNIT_MB,
            SettingUnit::Seconds => GucFlags::UNIT_S,
        };
        GucRegistry::define_int_guc(name, description, c"", &self.0, least, most, by.context(), flags);
    }

    pub fn get(&self) -> u64 {
        self.0.get() as u64
    }
}

/// A schedule that names a time: neither `calculated` nor anything invalid.
pub struct ScheduleText(GucSetting<Option<CString>>);

unsafe extern "C-unwind" fn is_schedule(
    value: *mut *mut std::ffi::c_char,
    _: *mut *mut std::ffi::c_void,
    _: pgrx::pg_sys::GucSource::Type,
) -> bool {
    use crate::schedule::Schedule;
    // SAFETY: the server passes a NUL-terminated string, and nothing here needs dropping.
    unsafe {
        super::boundary(|| {
            Schedule::parse(&CStr::from_ptr(*value).to_string_lossy())
                .is_ok_and(|schedule| !matches!(schedule, Schedule::Calculated))
        })
    }
}

impl ScheduleText {
    pub const fn new(default: &'static CStr) -> Self {
        Self(GucSetting::<Option<CString>>::new(Some(default)))
    }

    pub fn define(&'static self, name: &'static CStr, by: SetBy, description: &'static CStr) {
        let (context, flags) = (by.context(), GucFlags::default());
        // SAFETY: the hook has the server's signature, and lets no panic out.
        unsafe {
            GucRegistry::define_string_guc_with_hooks(
                name,
                description,
                c"",
                &self.0,
                context,
                flags,
                Some(is_schedule),
                None,
                None,
            )
        }
    }

    pub fn get(&self) -> String {
        self.0.get().map(|text| text.to_string_lossy().into_owned()).unwrap_or_default()
    }
}

/// Makes a misspelt setting of ours an error.
pub fn reserve(prefix: &'static CStr) {
    // SAFETY: the string is NUL-terminated.
    unsafe { pgrx::pg_sys::MarkGUCPrefixReserved(prefix.as_ptr()) }
}
