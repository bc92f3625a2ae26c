//! What triggers and event triggers are called with, and which triggers a table has.

use super::call::Call;
use super::written_row::WrittenRow;
use super::{Oid, Relation, raw_node, text};
use crate::error::{Error, SqlState};
use pgrx::pg_sys;
use std::ptr::null_mut;

/// A trigger on a table.
pub struct Trigger {
    pub name: String,
    pub arguments: Vec<String>,
    /// It fires whatever `session_replication_role` is.
    pub always: bool,
    pub is_disabled: bool,
    /// It has a WHEN clause.
    pub is_conditional: bool,
    pub is_deferrable: bool,
    /// It is left out of dumps, and no one copies it to a child.
    pub is_internal: bool,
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
            let trigger = |raw: &pg_sys::Trigger| Trigger {
                name: text::string(raw.tgname),
                arguments: (0..raw.tgnargs as usize).map(|n| text::string(*raw.tgargs.add(n))).collect(),
                always: raw.tgenabled as u8 == pg_sys::TRIGGER_FIRES_ALWAYS,
                is_disabled: raw.tgenabled as u8 == pg_sys::TRIGGER_DISABLED,
                is_conditional: !raw.tgqual.is_null(),
                is_deferrable: raw.tgdeferrable,
                is_internal: raw.tgisinternal,
            };
            std::slice::from_raw_parts(desc.triggers, desc.numtriggers as usize).iter().map(trigger).collect()
        }
    }

    /// `ALTER TABLE ... ENABLE ALWAYS TRIGGER`, which would refuse while a cursor reads the table.
    /// The caller holds writers off.
    pub fn enable_always(&self, trigger: &str) {
        let (name, always) = (text::allocate(trigger), pg_sys::TRIGGER_FIRES_ALWAYS as _);
        let lock = super::lock::Lock::ShareRowExclusive as i32;
        // SAFETY: the relation is open, and the name is NUL-terminated.
        unsafe {
            #[cfg(feature = "pg15")]
            pg_sys::EnableDisableTrigger(self.raw, name, always, false, lock);
            #[cfg(not(feature = "pg15"))]
            pg_sys::EnableDisableTrigger(self.raw, name, pg_sys::InvalidOid, always, false, false, lock);
        }
        super::transaction::next_command();
    }
}

/// Runs `CREATE TRIGGER` statements past other extensions' hooks, and past event triggers.
pub fn create_unannounced(sql: &str) {
    let (sql, none) = (text::allocate(sql), pg_sys::InvalidOid);
    // SAFETY: the text is NUL-terminated, and each statement is checked to be of its kind.
    unsafe {
        for parsed in raw_node::each::<pg_sys::RawStmt>(pg_sys::pg_parse_query(sql)) {
            let statement = raw_node::cast(parsed.stmt, pg_sys::NodeTag::T_CreateTrigStmt).expect("it makes a trigger");
            pg_sys::CreateTrigger(statement, sql, none, none, none, none, none, none, null_mut(), false, false);
            super::transaction::next_command();
        }
    }
}

/// Makes the table's trigger an internal one. The caller keeps others from altering it.
pub fn make_internal(table: Oid, name: &str) {
    let catalog = Relation::open(pg_sys::TriggerRelationId.to_u32(), super::lock::Lock::RowExclusive);
    // SAFETY: the catalog is open, the server fails unless there is such a trigger, and the row is our own copy.
    unsafe {
        let trigger = pg_sys::get_trigger_oid(table.into(), text::allocate(name), false);
        let row = pg_sys::get_catalog_object_by_oid(catalog.raw, pg_sys::Anum_pg_trigger_oid as _, trigger);
        (*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_trigger>(row)).tgisinternal = true;
        pg_sys::CatalogTupleUpdate(catalog.raw, &raw mut (*row).t_self, row);
    }
    super::relation::invalidate(table);
    super::transaction::next_command();
}

/// `DROP TRIGGER`, which would shut readers out as well. The caller holds the table's writers off.
pub fn remove(table: Oid, trigger: Oid) {
    let (class, lock) = (pg_sys::TriggerRelationId, super::lock::Lock::RowExclusive);
    let (catalog, snapshot) = (Relation::open(class.to_u32(), lock), super::Snapshot::latest());
    let mut scan = super::IndexScan::new(&catalog, pg_sys::TriggerOidIndexId, &snapshot);
    scan.seek(&[(0, super::Test::Equal, i64::from(trigger as i32).into())]);
    let Some(address) = scan.forward().map(|row| row.address()) else { return };
    let mut pointer = pg_sys::ItemPointerData::default();
    pgrx::itemptr::u64_to_item_pointer(address, &mut pointer);
    // SAFETY: the catalog is open, and these are the steps of the server's own removal. A statement that is under
    // way has a copy of its table's triggers.
    unsafe {
        pg_sys::CatalogTupleDelete(catalog.raw, &raw mut pointer);
        pg_sys::deleteDependencyRecordsFor(class, trigger.into(), false);
        pg_sys::DeleteComments(trigger.into(), class, 0);
    }
    super::relation::invalidate(table);
    super::transaction::next_command();
}

/// A call of a trigger's function.
pub struct Firing<'a>(&'a pg_sys::TriggerData);

impl Call<'_> {
    pub fn firing(&self) -> Firing<'_> {
        // SAFETY: the context is a node or null, and lasts as long as the call.
        let data = unsafe { raw_node::cast::<pg_sys::TriggerData>(self.context(), pg_sys::NodeTag::T_TriggerData) };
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
            raw_node::cast::<pg_sys::EventTriggerData>(self.context(), pg_sys::NodeTag::T_EventTriggerData)
                .map(|data| text::string(data.event))
        }
    }
}

impl Firing<'_> {
    pub fn relation(&self) -> Oid {
        // SAFETY: the relation is open while its trigger runs.
        unsafe { (*self.0.tg_relation).rd_id.to_u32() }
    }

    pub fn is_for_row(&self) -> bool {
        self.0.tg_event & pg_sys::TRIGGER_EVENT_ROW != 0
    }

    pub fn is_insert(&self) -> bool {
        self.0.tg_event & pg_sys::TRIGGER_EVENT_OPMASK == pg_sys::TRIGGER_EVENT_INSERT
    }

    /// `None` for a statement's trigger.
    pub fn row(&self) -> Option<WrittenRow<'_>> {
        let slots = match self.0.tg_event & pg_sys::TRIGGER_EVENT_OPMASK {
            pg_sys::TRIGGER_EVENT_INSERT => [null_mut(), self.0.tg_trigslot],
            pg_sys::TRIGGER_EVENT_DELETE => [self.0.tg_trigslot, null_mut()],
            _ => [self.0.tg_trigslot, self.0.tg_newslot],
        };
        // SAFETY: a row trigger's slots hold rows of the relation, for as long as it runs.
        self.is_for_row().then(|| unsafe { WrittenRow::new(self.relation(), slots) })
    }
}
