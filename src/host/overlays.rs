//! The states of a plan that runs for a reader, and so keeps its writes in memory.

use super::routines::unbounded_workspace;
use crate::batch::sorted::Sorter;
use crate::dvm::state::{Address, Overlay};
use crate::pg::Oid;
use crate::pg::substitute::{AddedRows, Hidden};
use hashbrown::HashSet;
use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

/// An overlay, with its added rows in the form in which SQL reads them, once it has.
type Shown = (Rc<Overlay>, OnceCell<Rc<AddedRows>>);

#[derive(Default)]
pub struct Overlays {
    by_table: RefCell<BTreeMap<Oid, Shown>>,
    /// The rows of the stream table that an operator has looked up, and whose deletion is in its delta.
    replaced: RefCell<HashSet<Address>>,
}

impl Overlays {
    pub fn note_replaced(&self, address: Address) {
        self.replaced.borrow_mut().insert(address);
    }

    pub fn take_replaced(&self) -> HashSet<Address> {
        self.replaced.take()
    }

    pub fn get(&self, table: Oid) -> Option<Rc<Overlay>> {
        self.by_table.borrow().get(&table).map(|(overlay, _)| overlay.clone())
    }

    pub fn set(&self, table: Oid, overlay: Option<Rc<Overlay>>) {
        match overlay {
            Some(overlay) => self.by_table.borrow_mut().insert(table, (overlay, OnceCell::new())),
            None => self.by_table.borrow_mut().remove(&table),
        };
    }

    pub fn hidden(&self, table: Oid) -> Hidden {
        self.get(table).map_or(Hidden::None, |overlay| Hidden::Some(overlay.hidden.clone()))
    }

    pub fn added(&self, table: Oid) -> Option<Rc<AddedRows>> {
        let all = self.by_table.borrow();
        let (overlay, added) = all.get(&table)?;
        let gather = || {
            let mut rows = Sorter::new(unbounded_workspace());
            for (number, row) in (0..).zip(&overlay.added) {
                row.iter().for_each(|row| rows.push_at((0, number), row, 1));
            }
            AddedRows::new(rows.finish())
        };
        Some(added.get_or_init(gather).clone())
    }
}
