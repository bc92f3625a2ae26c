//! Which columns of a table to capture. Each backend caches this until the table is invalidated.

use super::StreamTables;
use crate::batch::codec::Field;
use crate::batch::{Kind, PAGE_ROWS};
use crate::catalog::{self, Definition, Reader};
use crate::pg::lock::Lock;
use crate::pg::written_row::AttributeReader;
use crate::pg::{Local, Oid, Relation, Snapshot, hooks};
use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

/// What is captured of one relation, and for whom.
pub struct Captured {
    pub relation: Oid,
    pub fields: Vec<Field>,
    pub kinds: Vec<Kind>,
    pub reader: AttributeReader,
    /// Of each field, among the columns that have not been dropped.
    pub positions: Vec<usize>,
    /// The IMMEDIATE stream tables that read it.
    pub immediate: StreamTables,
    /// How many read it in all.
    pub readers: usize,
    /// Queries look only at its chunks.
    pub is_hypertable: bool,
    /// How many rows a batch is to have.
    pub batch_rows: Cell<usize>,
}

/// A batch of this size is stored in the log's own page, which costs far less than TOAST.
const INLINE_BYTES: usize = 7800;

static CACHE: Local<BTreeMap<Oid, Option<Rc<Captured>>>> = Local::new(BTreeMap::new());

impl Captured {
    /// `None` if nothing reads it, as when its trigger has been restored and no reader has.
    #[inline]
    pub fn of(relation: Oid) -> Option<Rc<Self>> {
        let known = CACHE.with(|cache| {
            match hooks::CAPTURE.take() {
                Some(changed) => changed.iter().for_each(|relation| drop(cache.remove(relation))),
                None => cache.clear(),
            }
            cache.get(&relation).cloned()
        });
        known.unwrap_or_else(|| {
            let captured = Self::load(relation).map(Rc::new);
            CACHE.with(|cache| cache.insert(relation, captured.clone()));
            captured
        })
    }

    /// Has the next batches fill a page, if a good number of such rows fit one.
    pub fn learn_size(&self, rows: usize, bytes: usize) {
        if rows >= self.batch_rows.get() || bytes > INLINE_BYTES {
            let fitting = rows * INLINE_BYTES / bytes;
            self.batch_rows.set(if fitting < PAGE_ROWS / 8 { PAGE_ROWS } else { fitting.min(2 * PAGE_ROWS) });
        }
    }

    /// Readers are added only while writers are held off, so the latest list is the right one.
    fn load(relation: Oid) -> Option<Self> {
        let readers = catalog::exists()
            .then(|| Reader::of_relation(relation, &Snapshot::latest()))
            .filter(|all| !all.is_empty())?;
        let wanted: BTreeSet<_> =
            readers.iter().flat_map(|reader| &reader.attributes).map(|[_, number]| *number).collect();
        let table = Relation::try_open(relation, Lock::AccessShare)?;
        let attributes =
            table.attributes().into_iter().enumerate().filter(|(_, attribute)| wanted.contains(&attribute.number));
        let (positions, attributes): (Vec<_>, Vec<_>) = attributes.unzip();
        let types: Vec<_> = attributes.iter().map(|attribute| attribute.ty()).collect();
        let ids = BTreeSet::from_iter(readers.iter().map(|reader| reader.id));
        let immediate = ids.iter().filter_map(|id| Definition::find(*id)).filter(Definition::is_immediate);
        Some(Self {
            relation,
            fields: attributes
                .iter()
                .zip(&types)
                .map(|(attribute, ty)| Field { attribute: attribute.number, type_oid: ty.oid })
                .collect(),
            kinds: types.iter().map(|ty| ty.kind()).collect(),
            reader: table.reader(attributes.iter().map(|attribute| attribute.number)),
            positions,
            batch_rows: Cell::new(PAGE_ROWS),
            immediate: immediate.map(|definition| (definition.id, definition.result)).collect(),
            readers: ids.len(),
            is_hypertable: crate::timescaledb::is_hypertable(relation),
        })
    }
}
