//! Gives a substitute's added rows. Under an equality it finds them by a hash, so that a nested loop does
//! not go through them all for each of its rows.

use super::AddedRows;
use super::conditions::{Conditions, Lookup};
use super::scan::{self, Methods, Scan, Source};
use crate::batch::sorted::{Item, RowCursor, SortedRows, Sorter};
use crate::dvm::state::added_address;
use crate::pg::datum::Holder;
use crate::pg::lock::Lock;
use crate::pg::{Relation, datum::DatumLayout, text};
use pgrx::pg_sys::{self, CustomScanState, TupleTableSlot};
use std::ffi::{c_char, c_int};
use std::rc::Rc;

pub const NAME: *const c_char = c"PendingRows".as_ptr();
/// So few rows are tested one by one.
const FEW_ROWS: u64 = 16;

pub static METHODS: Methods<pg_sys::CustomScanMethods> =
    Methods(pg_sys::CustomScanMethods { CustomName: NAME, CreateCustomScanState: Some(create) });

unsafe extern "C-unwind" fn create(_: *mut pg_sys::CustomScan) -> *mut pg_sys::Node {
    static EXECUTION: Methods<pg_sys::CustomExecMethods> = scan::methods::<AddedScan>(NAME);
    scan::create(&EXECUTION)
}

struct AddedScan {
    source: Source,
    /// `None` until the first row is asked for.
    rows: Option<Option<Rows>>,
    /// `None` until the first row of each pass.
    cursor: Option<Option<RowCursor>>,
}

struct Rows {
    /// If there is a lookup, they are placed by its hash.
    sorted: Rc<SortedRows>,
    lookup: Option<Lookup>,
    /// For each value of a row: the position of its attribute, its layout, and room for it.
    columns: Vec<(usize, DatumLayout, Holder)>,
}

impl Rows {
    unsafe fn new(node: *mut CustomScanState, added: &AddedRows) -> Self {
        let table = Relation::open((*(*node).ss.ss_currentRelation).rd_id.to_u32(), Lock::AccessShare);
        let columns = table.live.iter().map(|position| (*position, table.layouts[*position], Holder::default()));
        let lookup = (added.rows.count > FEW_ROWS).then(|| Lookup::find(node, &table)).flatten();
        let mut lookup = lookup.filter(|lookup| lookup.is_repeated || added.rows.is_in_memory());
        let sorted = lookup.as_mut().map_or_else(|| added.rows.clone(), |lookup| by_hash(added, lookup));
        Self { sorted, lookup, columns: columns.collect() }
    }
}

unsafe fn by_hash(added: &AddedRows, lookup: &mut Lookup) -> Rc<SortedRows> {
    if let Some((_, known)) = added.by_hash.borrow().iter().find(|(hashing, _)| *hashing == lookup.hashing) {
        return known.clone();
    }
    let mut sorter = Sorter::new(added.rows.workspace);
    added.rows.blocks(|items| {
        for item in items.iter().filter(|item| item.weight > 0) {
            let hash = lookup.hash_of_row(item.values());
            hash.into_iter().for_each(|hash| sorter.push_item(Item { place: (hash, item.place.1), ..*item }));
        }
    });
    let sorted = Rc::new(sorter.finish());
    // A file belongs to the statement that has made it.
    added.by_hash.borrow_mut().extend(sorted.is_in_memory().then(|| (lookup.hashing, sorted.clone())));
    sorted
}

impl Scan for AddedScan {
    unsafe fn begin(_: *mut CustomScanState, _: c_int, source: Source) -> Self {
        Self { source, rows: None, cursor: None }
    }

    unsafe fn next(&mut self, node: *mut CustomScanState, slot: &mut TupleTableSlot) -> bool {
        let load = || {
            let added = self.source.ask(|substitute| substitute.added(&|| Conditions::of(node))).flatten();
            added.map(|added| Rows::new(node, &added))
        };
        let Some(rows) = self.rows.get_or_insert_with(load) else { return false };
        let start = || {
            let only = match &mut rows.lookup {
                Some(lookup) => Some(lookup.wanted_hash(node)?),
                None => None,
            };
            Some(RowCursor::new(rows.sorted.clone(), only))
        };
        let Some(item) = self.cursor.get_or_insert_with(start).as_mut().and_then(RowCursor::advance) else {
            return false;
        };
        slot.tts_isnull.write_bytes(1, (*slot.tts_tupleDescriptor).natts as usize);
        for (value, (position, layout, holder)) in item.values().zip(&mut rows.columns) {
            *slot.tts_values.add(*position) = holder.hold(*layout, &value);
            *slot.tts_isnull.add(*position) = value.is_null();
        }
        pgrx::itemptr::u64_to_item_pointer(added_address(item.place.1), &mut slot.tts_tid);
        true
    }

    unsafe fn rewind(&mut self, _: *mut CustomScanState) {
        self.cursor = None;
    }

    unsafe fn explain(&self, state: *mut pg_sys::ExplainState) {
        let method = self.source.ask(|substitute| substitute.method()).unwrap_or("none".into());
        pg_sys::ExplainPropertyText(c"Method".as_ptr(), text::allocate(&method), state);
    }
}
