//! Applies a change to the stream table itself.
//!
//! Rows are written directly. If users have put triggers or foreign keys on the table, they go
//! through one MERGE instead, which fires those as any statement would.

use crate::batch::sorted::{Place, SortedRows, Sorter};
use crate::batch::{Value, Values};
use crate::dvm::state::{Address, Churn, Counts, KeyedRows, Pairing, Placer, apply, tid};
use crate::dvm::types::ColumnType;
use crate::error::SqlState;
use crate::frontend::frozen::Frozen;
use crate::host::direct::DirectWriter;
use crate::host::finder::Finder;
use crate::host::routines::{Routines, workspace};
use crate::host::statements::TRUSTED;
use crate::lifecycle::compile::Compiled;
use crate::lifecycle::guard;
use crate::names::{identifier, list};
use crate::pg::lock::Lock;
use crate::pg::row_test::RowTest;
use crate::pg::session;
use crate::pg::spi::{self, Named, Statement};
use crate::pg::{self, Relation, Snapshot, Transient, text};
use hashbrown::HashSet;
use std::cell::RefCell;

/// A table, with the way in which it is written.
pub struct Target<'a> {
    finder: RefCell<Finder<'a>>,
    writer: RefCell<Way<'a>>,
}

impl<'a> Target<'a> {
    pub fn direct(finder: Finder<'a>, writer: DirectWriter<'a>) -> Self {
        Self { finder: finder.into(), writer: Way::Direct(writer).into() }
    }
}

enum Way<'a> {
    Direct(DirectWriter<'a>),
    Merge(Merge),
}

impl KeyedRows for Target<'_> {
    fn find(&self, row: &[Value], place: Place, visit: &mut dyn FnMut(Address, &[Value]) -> bool) {
        self.finder.borrow_mut().find(row, place, visit);
    }

    fn write(&self, old: Option<(Address, &[Value])>, new: Option<&[Value]>) {
        match &mut *self.writer.borrow_mut() {
            Way::Direct(writer) => writer.write(old, new),
            Way::Merge(source) => source.push(old, new),
        }
    }
}

/// The source of a MERGE: an address, whether to delete, and the new row.
struct Merge {
    contents: Transient,
    rows: u64,
    width: usize,
}

impl Merge {
    fn new(compiled: &Compiled) -> Self {
        const TID_AND_BOOLEAN: [ColumnType; 2] = [(27, -1, 0), (16, -1, 0)];
        let types: Vec<_> =
            TID_AND_BOOLEAN.into_iter().chain(compiled.types.iter().map(|ty| ty.column_type())).collect();
        Self { contents: Transient::new(&types), rows: 0, width: compiled.types.len() }
    }

    fn push(&mut self, old: Option<(Address, &[Value])>, new: Option<&[Value]>) {
        let action = [old.map_or(Value::Null, |(address, _)| tid(address)), new.is_none().into()];
        self.contents.push(
            action
                .into_iter()
                .chain((0..self.width).map(|column| new.map_or(Value::Null, |row| row[column].borrowed()))),
        );
        self.rows += 1;
    }
}

/// The change of a stream table, as it is gathered. It leaves out the rows that are frozen.
pub struct Change<'a> {
    compiled: &'a Compiled,
    placer: Placer<'a>,
    rows: Sorter,
    frozen: Option<RowTest>,
}

impl<'a> Change<'a> {
    pub fn new(compiled: &'a Compiled) -> Self {
        Self {
            compiled,
            placer: Placer::new(&compiled.locator, &compiled.types, &Routines::default()),
            rows: Sorter::new(workspace()),
            frozen: compiled
                .frozen
                .as_ref()
                .map(|frozen| frozen.test(&Relation::open(compiled.definition.result, Lock::AccessShare))),
        }
    }

    /// Has it leave out the rows for which another condition holds, or none, as in a first fill.
    pub fn sparing(self, condition: Option<&str>) -> Self {
        let table = self.compiled.definition.result;
        let test = |condition| Frozen::parse(table, condition).test(&Relation::open(table, Lock::AccessShare));
        Self { frozen: condition.map(test), ..self }
    }

    #[inline]
    pub fn push(&mut self, row: &[Value], weight: i64) {
        if !self.frozen.as_mut().is_some_and(|frozen| frozen.holds(row)) {
            self.rows.push_at(self.placer.place(row), row, weight);
        }
    }

    /// The change that would make the table equal to its query, run as it was written.
    pub fn to_query(compiled: &'a Compiled, snapshot: &Snapshot) -> Self {
        Self::new(compiled).until(|visit| pg::view::run(compiled.definition.view, visit), snapshot)
    }

    /// The change that would leave the table with the rows that `query` visits.
    pub fn until(self, query: impl FnOnce(&mut dyn FnMut(&[Value])), snapshot: &Snapshot) -> Self {
        let (compiled, mut change, mut rows) = (self.compiled, self, 0);
        // An empty table takes a window's rows as they come, so that neighbours share a page.
        let keeps_order = change.frozen.is_none()
            && compiled.plan.as_ref().is_ok_and(|plan| plan.churn() == Churn::Neighbours)
            && Relation::open(compiled.definition.result, Lock::AccessShare).pages() == 0;
        query(&mut |row| {
            match keeps_order {
                true => change.rows.push_at((rows, 0), row, 1),
                false => change.push(row, 1),
            }
            rows += 1;
        });
        change.remove_all(snapshot);
        change
    }

    fn remove_all(&mut self, snapshot: &Snapshot) {
        if self.compiled.is_in_shards() {
            return pg::view::run(self.compiled.definition.result, &mut |row| self.push(row, -1));
        }
        Relation::open(self.compiled.definition.result, Lock::AccessShare)
            .scan(snapshot, |tuple| self.push(&tuple.values().collect::<Values>(), -1));
    }

    pub fn sorted(self) -> SortedChange<'a> {
        SortedChange { compiled: self.compiled, rows: self.rows.finish() }
    }
}

/// A change that is ready to be applied.
pub struct SortedChange<'a> {
    compiled: &'a Compiled,
    pub rows: SortedRows,
}

/// The stream table, of which only the deletions are noted.
struct Deletions<'a> {
    finder: RefCell<Finder<'a>>,
    addresses: RefCell<HashSet<Address>>,
}

impl KeyedRows for Deletions<'_> {
    fn find(&self, row: &[Value], place: Place, visit: &mut dyn FnMut(Address, &[Value]) -> bool) {
        self.finder.borrow_mut().find(row, place, visit);
    }

    fn write(&self, old: Option<(Address, &[Value])>, _: Option<&[Value]>) {
        self.addresses.borrow_mut().extend(old.map(|(address, _)| address));
    }
}

impl SortedChange<'_> {
    /// The stored rows that applying it would delete.
    pub fn deleted(&self, snapshot: &Snapshot) -> HashSet<Address> {
        let (storage, table) =
            (self.compiled.storage(), Relation::open(self.compiled.definition.result, Lock::AccessShare));
        let finder = Finder::new(&table, storage.result_index, &storage.locator, snapshot).into();
        let deletions = Deletions { finder, addresses: RefCell::default() };
        apply(&self.rows, storage.locator.positions(), Pairing::Never, &deletions);
        deletions.addresses.take()
    }

    pub fn apply(self, snapshot: &Snapshot) -> Counts {
        let Self { compiled, rows } = self;
        if rows.count == 0 {
            return Counts::default();
        }
        let table = Relation::open(compiled.definition.result, Lock::RowExclusive);
        let write = |pairing| write(compiled, &table, &rows, pairing, snapshot);
        if !compiled.storage().has_other_constraint {
            return write(Pairing::ByKey);
        }
        // While ranks shift, say, two rows can have the same value for a moment.
        pg::subtransaction(|| write(Pairing::ByKey)).unwrap_or_else(|error| match error.state {
            SqlState::UNIQUE_VIOLATION | SqlState::EXCLUSION_VIOLATION if is_referenced(&table) => error
                .or_hint(
                    "If rows only exchange their values, make the constraint DEFERRABLE. \
                     A foreign key refers to the table, so they are not deleted and inserted again.",
                )
                .raise(),
            SqlState::UNIQUE_VIOLATION | SqlState::EXCLUSION_VIOLATION => write(Pairing::Never),
            _ => error.raise(),
        })
    }
}

fn is_referenced(table: &Relation) -> bool {
    !spi::select(&format!("SELECT FROM pg_constraint WHERE confrelid = {}", table.oid())).is_empty()
}

fn write(compiled: &Compiled, table: &Relation, rows: &SortedRows, pairing: Pairing, snapshot: &Snapshot) -> Counts {
    let finder = Finder::new(table, compiled.storage().result_index, &compiled.locator, snapshot);
    let way =
        DirectWriter::unless_triggered(table, snapshot).map_or_else(|| Way::Merge(Merge::new(compiled)), Way::Direct);
    let target = Target { finder: finder.into(), writer: way.into() };
    let counts = apply(rows, compiled.locator.positions(), pairing, &target);
    if let Way::Merge(source) = target.writer.into_inner() {
        super::fresh::watched(|| merge(compiled, table, &source, snapshot));
    }
    snapshot.advance();
    counts
}

fn merge(compiled: &Compiled, table: &Relation, source: &Merge, snapshot: &Snapshot) {
    if source.rows == 0 {
        return;
    }
    // A security-restricted operation may leave no trigger for later.
    let deferrable = format!(
        "SELECT DISTINCT format('%s.%I', connamespace::regnamespace, conname) FROM pg_constraint c JOIN pg_trigger ON tgconstraint = c.oid WHERE tgrelid = {} AND tgdeferrable",
        table.oid()
    );
    if table.triggers().iter().any(|trigger| trigger.is_deferrable) {
        spi::execute(&format!(
            "SET CONSTRAINTS {} IMMEDIATE",
            list(spi::select(&deferrable).iter().filter_map(|row| text::of(&row[0])))
        ));
    }
    let names: Vec<_> = table.attributes().iter().map(|attribute| identifier(&attribute.name)).collect();
    let values = list((3..).take(names.len()).map(|number| format!("c.a{number}")));
    let actions = match list(&names) {
        names if names.is_empty() => "WHEN NOT MATCHED THEN INSERT DEFAULT VALUES".into(),
        names => format!(
            "WHEN MATCHED THEN UPDATE SET ({names}) = ROW({values}) WHEN NOT MATCHED THEN INSERT ({names}) VALUES ({values})"
        ),
    };
    let sql = format!(
        "MERGE INTO {} t USING changes c ON t.ctid = c.a1 WHEN MATCHED AND c.a2 THEN DELETE {actions}",
        compiled.definition.name()
    );
    let named = [Named { name: "changes", rows: source.rows, contents: &source.contents }];
    session::without_forced_policies(|| {
        // Only a nested loop takes the rows in their order. Users' triggers plan as ever.
        let statement = session::with_settings([("enable_hashjoin", "off"), ("enable_mergejoin", "off")], || {
            let prepare = || Statement::prepare(&sql, &named, TRUSTED);
            let statement = compiled.statements.writing.get(format!("{} {sql}", source.rows.ilog2() / 2), prepare);
            statement.estimate(&named);
            statement
        });
        guard::merging(table.oid(), || statement.modify(&named, snapshot));
    });
}
