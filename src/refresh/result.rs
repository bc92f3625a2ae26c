//! Writes to the stream table itself, and refuses everyone else's writes.
//!
//! Rows are written directly. If users have put triggers or foreign keys on the table, they go
//! through one MERGE instead, which fires those as any statement would.

use super::apply::{Pairing, Sink, apply};
use super::compile::Compiled;
use super::engine::{TRUSTED, column_type};
use super::locate::{Finder, Placer};
use super::restore;
use super::rows::{Rows, Sorter};
use crate::batch::{Value, Values};
use crate::capture::{self, Recorder};
use crate::catalog::{Counts, Definition};
use crate::dvm::plan::Plan;
use crate::dvm::sql::{identifier, list};
use crate::error::{Error, SqlState};
use crate::pg::lock::Lock;
use crate::pg::session::{self, Progress};
use crate::pg::spi::{self, Named, Statement};
use crate::pg::trigger::{self, Firing};
use crate::pg::{self, Address, Local, Oid, Relation, Snapshot, Transient, Writer, text};

pub const GUARD: &str = "pg_trickle_guard";

/// The table that our MERGE is writing, and the depth at which its triggers fire.
static MERGING: Local<(Oid, i32)> = Local::new((0, 0));

/// The body of the guard trigger.
pub fn guard(firing: &Firing) {
    let table = firing.relation();
    if MERGING.get() == (table, trigger::depth()) {
        return;
    }
    match Definition::of_result(table) {
        // `pg_dump --table` carries the trigger to where the table is an ordinary one.
        None => {}
        Some(definition) if firing.is_insert() && restore::may_load(&definition) => restore::begin_load(&definition),
        Some(definition) => {
            Error::new(SqlState::WRONG_OBJECT_TYPE, format!("cannot change stream table {}", definition.name()))
                .detail("Only a refresh may write to it.")
                .hint("Change its sources instead.")
                .raise()
        }
    }
}

/// Deletes every row. Users' triggers do not fire.
pub fn empty(definition: &Definition, lock: Lock) {
    let (table, snapshot) = (Relation::open(definition.result, lock), Snapshot::latest());
    let mut sink = Direct { writer: Writer::new(&table, &snapshot), readers: Recorder::new(table.oid()) };
    table.scan(&snapshot, |tuple| sink.write(Some((tuple.address(), &tuple.row())), None));
    snapshot.advance();
}

pub struct Direct<'a> {
    writer: Writer<'a>,
    readers: Option<Recorder>,
}

impl<'a> Direct<'a> {
    /// `None` if the table has triggers that must fire.
    pub fn new(table: &'a Relation, snapshot: &'a Snapshot) -> Option<Self> {
        let is_ours = |name: &str| name == GUARD || capture::triggers::NAMES.contains(&name);
        table
            .triggers()
            .iter()
            .all(|trigger| is_ours(&trigger.name))
            .then(|| Self { writer: Writer::new(table, snapshot), readers: Recorder::new(table.oid()) })
    }
}

impl Sink for Direct<'_> {
    #[inline]
    fn write(&mut self, old: Option<(Address, &[Value])>, new: Option<&[Value]>) {
        self.writer.write(old, new);
        if let Some(readers) = &self.readers {
            readers.record([old.map(|(_, row)| row), new]);
        }
    }
}

/// The source of a MERGE: an address, whether to delete, and the new row.
struct Merge {
    contents: Transient,
    rows: u64,
    width: usize,
}

impl Sink for Merge {
    fn write(&mut self, old: Option<(Address, &[Value])>, new: Option<&[Value]>) {
        let action = [old.map_or(Value::Null, |(address, _)| pg::tid(address)), new.is_none().into()];
        self.contents.push(
            action
                .into_iter()
                .chain((0..self.width).map(|column| new.map_or(Value::Null, |row| row[column].borrowed()))),
        );
        self.rows += 1;
    }
}

/// The change of a stream table, as it is gathered.
pub struct Change<'a> {
    compiled: &'a Compiled,
    placer: Placer<'a>,
    rows: Sorter,
}

impl<'a> Change<'a> {
    pub fn new(compiled: &'a Compiled) -> Self {
        Self { compiled, placer: Placer::new(&compiled.locator, &compiled.types), rows: Sorter::new() }
    }

    #[inline]
    pub fn push(&mut self, row: &[Value], weight: i64) {
        self.rows.push_at(self.placer.place(row), row, weight);
    }

    /// The change that would make the table equal to its query, run as it was written.
    pub fn to_query(compiled: &'a Compiled, snapshot: &Snapshot) -> Self {
        Self::to(compiled, |visit| pg::view::run(compiled.definition.view, visit), snapshot)
    }

    /// The change that would leave the table with the rows that `query` visits.
    pub fn to(compiled: &'a Compiled, query: impl FnOnce(&mut dyn FnMut(&[Value])), snapshot: &Snapshot) -> Self {
        let (mut change, progress, mut rows) = (Self::new(compiled), Progress::start(compiled.definition.result), 0);
        // An empty table takes a window's rows as they come, so that neighbours share a page.
        let keeps_order = compiled.plan.as_ref().is_ok_and(Plan::changes_neighbours)
            && Relation::open(compiled.definition.result, Lock::AccessShare).pages() == 0;
        query(&mut |row| {
            match keeps_order {
                true => change.rows.push_at((rows as i64, 0), row, 1),
                false => change.push(row, 1),
            }
            rows += 1;
            if rows % 1024 == 0 {
                progress.report(rows);
            }
        });
        change.remove_all(snapshot);
        change
    }

    pub fn remove_all(&mut self, snapshot: &Snapshot) {
        Relation::open(self.compiled.definition.result, Lock::AccessShare)
            .scan(snapshot, |tuple| self.push(&tuple.values().collect::<Values>(), -1));
    }

    pub fn sorted(self) -> SortedChange<'a> {
        SortedChange { compiled: self.compiled, rows: self.rows.finish() }
    }
}

pub struct SortedChange<'a> {
    compiled: &'a Compiled,
    pub rows: Rows,
}

impl SortedChange<'_> {
    pub fn apply(self, snapshot: &Snapshot) -> Counts {
        let Self { compiled, rows } = self;
        if rows.count == 0 {
            return Counts::default();
        }
        let table = Relation::open(compiled.definition.result, Lock::RowExclusive);
        let write = |pairing| write(compiled, &table, &rows, pairing, snapshot);
        if !compiled.storage().has_unique_index {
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

fn write(compiled: &Compiled, table: &Relation, rows: &Rows, pairing: Pairing, snapshot: &Snapshot) -> Counts {
    let mut finder = Finder::new(table, compiled.storage().result_index, &compiled.locator, snapshot);
    let counts = if let Some(mut sink) = Direct::new(table, snapshot) {
        apply(rows, pairing, &mut finder, &mut sink)
    } else {
        const TID_AND_BOOLEAN: [pg::ColumnType; 2] = [(27, -1, 0), (16, -1, 0)];
        let types: Vec<_> =
            TID_AND_BOOLEAN.into_iter().chain(compiled.types.iter().map(|ty| column_type(ty))).collect();
        let mut sink = Merge { contents: Transient::new(&types), rows: 0, width: compiled.types.len() };
        let counts = apply(rows, pairing, &mut finder, &mut sink);
        merge(compiled, table, &sink, snapshot);
        counts
    };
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
            let statement = compiled.statements.get(format!("{} {sql}", source.rows.ilog2() / 2), prepare);
            statement.estimate(&named);
            statement
        });
        MERGING.during((table.oid(), trigger::depth() + 1), || statement.modify(&named, snapshot));
    });
}
