//! What triggers and event triggers are called with, and which triggers a table has.

use super::call::Call;
use super::datum::{self, Layout};
use super::{Oid, Relation, node, text};
use crate::batch::Values;
use crate::error::{Error, SqlState};
use pgrx::pg_sys;

pub struct Trigger {
    pub name: String,
    /// It fires whatever `session_replication_role` is.
    pub always: bool,
    pub is_deferrable: bool,
}

/// How many triggers are running within one another.
pub fn depth() -> i32 {
    // SAFETY: the function takes no arguments.
    unsafe { pgrx::direct_function_call(pg_sys::pg_trigger_depth, &[]) }.unwrap_or(0)
}

impl Relation {
    /// Includes those that enforce constraints.
    pub fn triggers(&self) -> Vec<Trigger> {
        // SAFETY: the relation is open, and its descriptor has that many triggers.
        unsafe {
            let Some(desc) = (*self.raw).trigdesc.as_ref() else { return Vec::new() };
            let trigger = |own: &pg_sys::Trigger| Trigger {
                name: text::string(own.tgname),
                always: own.tgenabled as u8 == pg_sys::TRIGGER_FIRES_ALWAYS,
                is_deferrable: own.tgdeferrable,
            };
            std::slice::from_raw_parts(desc.triggers, desc.numtriggers as usize).iter().map(trigger).collect()
        }
    }

    pub fn reader(&self, numbers: impl IntoIterator<Item = i16>) -> AttributeReader {
        AttributeReader(
            numbers.into_iter().map(|number| (number as usize - 1, self.layouts[number as usize - 1])).collect(),
        )
    }
}

/// Reads some attributes of a table's rows, which ascend. It is good until the table is altered.
pub struct AttributeReader(Vec<(usize, Layout)>);

pub struct Firing<'a>(&'a pg_sys::TriggerData);

impl Call<'_> {
    pub fn firing(&self) -> Firing<'_> {
        // SAFETY: the context is a node or null, and lasts as long as the call.
        let data = unsafe { node::cast::<pg_sys::TriggerData>(self.context(), pg_sys::NodeTag::T_TriggerData) };
        Firing(
            data.unwrap_or_else(|| {
                Error::new(SqlState::WRONG_STATE, "the function was not called as a trigger").raise()
            }),
        )
    }

    /// The event that an event trigger was called for.
    pub fn event(&self) -> Option<String> {
        // SAFETY: as in `firing`.
        unsafe {
            node::cast::<pg_sys::EventTriggerData>(self.context(), pg_sys::NodeTag::T_EventTriggerData)
                .map(|data| text::string(data.event))
        }
    }
}

impl<'a> Firing<'a> {
    pub fn relation(&self) -> Oid {
        // SAFETY: the relation is open while its trigger runs.
        unsafe { (*self.0.tg_relation).rd_id.to_u32() }
    }

    pub fn is_for_row(&self) -> bool {
        self.0.tg_event & pg_sys::TRIGGER_EVENT_ROW != 0
    }

    /// The old row and the new one, where the event has them.
    #[inline]
    pub fn rows(&self, reader: &AttributeReader) -> [Option<Values<'a>>; 2] {
        assert!(self.is_for_row());
        // SAFETY: a row trigger's slots hold rows of the relation, for as long as it runs.
        let read = |slot| unsafe {
            datum::deform(slot, reader.0.last().map_or(0, |(last, _)| last + 1));
            Some(reader.0.iter().map(|(position, layout)| datum::attribute(slot, *position, *layout)).collect())
        };
        match self.0.tg_event & pg_sys::TRIGGER_EVENT_OPMASK {
            pg_sys::TRIGGER_EVENT_INSERT => [None, read(self.0.tg_trigslot)],
            pg_sys::TRIGGER_EVENT_DELETE => [read(self.0.tg_trigslot), None],
            _ => [read(self.0.tg_trigslot), read(self.0.tg_newslot)],
        }
    }
}
