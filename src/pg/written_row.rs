//! Shows us each row as it is written, from the WHEN clause of a trigger.
//!
//! The server evaluates that clause at once, and queues nothing if it is false. A function there could
//! only be given a flattened copy of the whole row. The subscript of a type is given the context of the
//! evaluation, which holds the rows themselves. So the clause is `(written_row())['table'::regclass]`.

use super::datum::{self, DatumLayout};
use super::{Local, Oid, Relation, boundary, raw_node};
use crate::batch::{Value, Values};
use crate::error::{Error, SqlState};
use pgrx::pg_sys::{self, TupleTableSlot};
use std::marker::PhantomData;

/// Reads some attributes of a table's rows, which ascend. It is good until the table is altered.
pub struct AttributeReader(Vec<(usize, DatumLayout)>);

impl Relation {
    pub fn reader(&self, numbers: impl IntoIterator<Item = i16>) -> AttributeReader {
        AttributeReader(
            numbers.into_iter().map(|number| (number as usize - 1, self.layouts[number as usize - 1])).collect(),
        )
    }
}

/// A row that has been inserted, updated or deleted.
pub struct WrittenRow<'a> {
    pub relation: Oid,
    /// The old row and the new one. Either may be null.
    slots: [*mut TupleTableSlot; 2],
    borrowed: PhantomData<&'a ()>,
}

impl WrittenRow<'_> {
    /// # Safety
    /// Each slot is null, or holds a row of the relation for as long as this is used.
    pub(super) unsafe fn new(relation: Oid, slots: [*mut TupleTableSlot; 2]) -> Self {
        Self { relation, slots, borrowed: PhantomData }
    }

    /// Shows `visit` the old row and the new one, where there are such, unless the two are stored alike.
    /// A large value that both have is fetched once, or not at all.
    #[inline]
    pub fn with_change(&self, reader: &AttributeReader, visit: impl FnOnce([Option<&[Value]>; 2])) {
        let [old_slot, new_slot] = self.slots.map(|slot| (!slot.is_null()).then_some(slot));
        // Both are filled in place, since moving them costs as much as reading them.
        let (mut new, width) = (Values::new(), reader.0.last().map_or(0, |(last, _)| last + 1));
        // SAFETY: the slots hold rows of the relation, which the reader is of.
        unsafe {
            old_slot.into_iter().chain(new_slot).for_each(|slot| datum::deform(slot, width));
            let is_kept = |&(position, layout): &(usize, DatumLayout)| {
                old_slot.zip(new_slot).is_some_and(|(old, new)| datum::is_stored_alike([old, new], position, layout))
            };
            if old_slot.is_some() && new_slot.is_some() && reader.0.iter().all(is_kept) {
                return;
            }
            if let Some(slot) = new_slot {
                reader.0.iter().for_each(|(position, layout)| new.push(datum::attribute(slot, *position, *layout)));
            }
            let mut old = Values::new();
            if let Some(slot) = old_slot {
                for (column, attribute @ (position, layout)) in reader.0.iter().enumerate() {
                    old.push(match !matches!(layout, DatumLayout::Word(_)) && is_kept(attribute) {
                        true => new[column].borrowed(),
                        false => datum::attribute(slot, *position, *layout),
                    });
                }
            }
            visit([old_slot.map(|_| &old[..]), new_slot.map(|_| &new[..])]);
        }
    }
}

/// What the clause does. The trigger then does not fire.
#[derive(Clone, Copy)]
pub struct Handlers {
    /// Whether the current role may make a trigger that has the clause.
    pub is_allowed: fn() -> bool,
    pub row: fn(&WrittenRow),
    /// Is given the table that the clause names.
    pub statement: fn(Oid),
}

static HANDLERS: Local<Handlers> = Local::new(Handlers { is_allowed: || false, row: |_| (), statement: |_| () });

pub fn install(handlers: Handlers) {
    HANDLERS.set(handlers);
}

/// What the type's subscripting function returns.
pub fn routines() -> i64 {
    static ROUTINES: pg_sys::SubscriptRoutines = pg_sys::SubscriptRoutines {
        transform: Some(analyse),
        exec_setup: Some(set_up),
        fetch_strict: false,
        fetch_leakproof: false,
        store_leakproof: false,
    };
    &raw const ROUTINES as i64
}

/// Only here can the expression be made, so `evaluate` is never called from anywhere but a trigger.
unsafe extern "C-unwind" fn analyse(
    reference: *mut pg_sys::SubscriptingRef,
    subscripts: *mut pg_sys::List,
    state: *mut pg_sys::ParseState,
    is_slice: bool,
    is_assignment: bool,
) {
    // SAFETY: the server passes its parse state and a list of subscripts, and nothing here needs dropping.
    unsafe {
        boundary(|| {
            let place = pg_sys::ParseExprKind::EXPR_KIND_TRIGGER_WHEN;
            if (*state).p_expr_kind != place || !(HANDLERS.get().is_allowed)() {
                Error::new(SqlState::INSUFFICIENT_PRIVILEGE, "only pg_trickle's triggers may capture a row").raise();
            }
            let table = match raw_node::items::<pg_sys::A_Indices>(subscripts)[..] {
                [only] if !is_slice && !is_assignment => pg_sys::transformExpr(state, (*only).uidx, place),
                _ => std::ptr::null_mut(),
            };
            if pg_sys::exprType(table) != pg_sys::REGCLASSOID {
                Error::new(SqlState::INVALID_PARAMETER, "the subscript must be one regclass").raise();
            }
            (*reference).refupperindexpr = raw_node::list([table]);
            ((*reference).refrestype, (*reference).reftypmod) = (pg_sys::BOOLOID, -1);
        });
    }
}

unsafe extern "C-unwind" fn set_up(
    _: *const pg_sys::SubscriptingRef,
    _: *mut pg_sys::SubscriptingRefState,
    steps: *mut pg_sys::SubscriptExecSteps,
) {
    // SAFETY: the server passes the steps to fill in.
    unsafe { steps.write(pg_sys::SubscriptExecSteps { sbs_fetch: Some(evaluate), ..Default::default() }) }
}

unsafe extern "C-unwind" fn evaluate(
    _: *mut pg_sys::ExprState,
    step: *mut pg_sys::ExprEvalStep,
    context: *mut pg_sys::ExprContext,
) {
    // SAFETY: for a WHEN clause the server makes OLD the inner row and NEW the outer, or else null. The
    // step has one subscript, and nothing here needs dropping.
    unsafe {
        let slots = [(*context).ecxt_innertuple, (*context).ecxt_outertuple];
        let fires = boundary(|| match slots.into_iter().find_map(|slot| slot.as_ref()).map(|row| row.tts_tableOid) {
            None => ((HANDLERS.get().statement)((*(*(*step).d.sbsref.state).upperindex).value() as Oid), false).1,
            // An access method need not say which table a row is of. The trigger's function is told.
            Some(pg_sys::InvalidOid) => true,
            Some(relation) => ((HANDLERS.get().row)(&WrittenRow::new(relation.to_u32(), slots)), false).1,
        });
        (*(*step).resvalue, *(*step).resnull) = (fires.into(), false);
    }
}
