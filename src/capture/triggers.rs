//! Keeps capture triggers on every table that a stream table reads, and on no other.
//!
//! Row triggers that are enabled ALWAYS see writes straight to a partition, and those of logical
//! replication. Children inherit no trigger, so each table gets its own. Their WHEN clause does the
//! capturing, so that the server queues no event for a row.

use super::cleanup;
use crate::catalog::{self, Reader};
use crate::error::{Error, SqlState};
use crate::names::{INTERNAL, identifier, list};
use crate::pg::lock::{self, Lock};
use crate::pg::relation::SourceId;
use crate::pg::{Oid, Relation, Snapshot, relation, spi, text, transaction};
use std::collections::{BTreeMap, BTreeSet};

/// Keeps users from writing to a stream table.
pub const GUARD: &str = "pg_trickle_guard";
pub const NAMES: [&str; 2] = ["pg_trickle_capture", "pg_trickle_truncate"];

/// The attributes that are read of each source.
pub type Sources = BTreeMap<SourceId, BTreeSet<i16>>;

fn has_rows(relation: Oid) -> bool {
    relation::kind(relation) == b'r'
}

fn is_table(relation: Oid) -> bool {
    matches!(relation::kind(relation), b'r' | b'p')
}

/// For each table whose triggers are in order, a number that changes if they are ever disabled or
/// dropped, even for a moment.
fn trigger_versions(relations: impl IntoIterator<Item = Oid>) -> BTreeMap<Oid, i64> {
    let [rows, truncate] = NAMES;
    let query = format!(
        "SELECT tgrelid, sum(oid::int8 + xmin::text::int8)::int8 FROM pg_trigger
         WHERE tgrelid = ANY('{{{}}}') AND tgname IN ('{rows}', '{truncate}') AND tgenabled = 'A' AND tgfoid = '{INTERNAL}.capture'::regproc
         GROUP BY 1 HAVING count(*) = 2",
        list(relations),
    );
    spi::select(&query).iter().filter_map(|row| Some((row[0].word()? as Oid, row[1].word()?))).collect()
}

/// Drops the table's capture triggers, but for those with these names. A user may have renamed them.
fn drop_except(relation: Oid, names: &[&str]) {
    let query = format!(
        "SELECT tgname::text FROM pg_trigger WHERE tgrelid = {relation} AND tgfoid = '{INTERNAL}.capture'::regproc"
    );
    catalog::maintain(|| {
        for name in
            spi::select(&query).iter().filter_map(|row| text::of(&row[0])).filter(|name| !names.contains(&&**name))
        {
            spi::execute(&format!("DROP TRIGGER {} ON {}", identifier(&name), relation::name(relation)));
        }
    });
}

fn trigger_version(relation: Oid) -> Option<i64> {
    trigger_versions([relation]).into_values().next()
}

/// Whether the current role may make a capture trigger, as a restore does.
pub fn may_create() -> bool {
    spi::select(&format!("SELECT has_function_privilege('{INTERNAL}.capture()', 'EXECUTE')"))[0][0] == true.into()
}

fn create(relation: Oid) {
    let ([rows, truncate], table) = (NAMES, relation::name(relation));
    if Relation::open(relation, Lock::ShareRowExclusive).may_be_open_for_writing() {
        let message = format!("cannot begin to capture changes of {table} while this session is using it");
        Error::new(SqlState::OBJECT_IN_USE, message)
            .detail("The transaction writes to it, and a statement that is under way would not fire a new trigger.")
            .hint("Do this in a statement of its own, with no cursor open on the table.")
            .raise();
    }
    drop_except(relation, &NAMES);
    catalog::maintain(|| {
        let condition = format!("({INTERNAL}.written_row())[{}::regclass]", text::literal(&table));
        let action = format!("WHEN ({condition}) EXECUTE FUNCTION {INTERNAL}.capture()");
        spi::execute(&format!(
            "CREATE OR REPLACE TRIGGER {rows} AFTER INSERT OR UPDATE OR DELETE ON {table} FOR EACH ROW {action};
             CREATE OR REPLACE TRIGGER {truncate} AFTER TRUNCATE ON {table} {action}"
        ));
        transaction::next_command();
        NAMES.iter().for_each(|name| Relation::open(relation, Lock::ShareRowExclusive).enable_always(name));
    });
}

/// Those of the stream table's sources whose triggers have no WHEN clause.
fn outdated(id: i64) -> BTreeSet<Oid> {
    let lacks_condition = |relation: &Oid| {
        let mut triggers =
            Relation::try_open(*relation, Lock::AccessShare).into_iter().flat_map(|table| table.triggers());
        triggers.any(|trigger| NAMES.contains(&&*trigger.name) && !trigger.is_conditional)
    };
    Reader::of(id, &Snapshot::latest()).iter().map(|reader| reader.relation).filter(lacks_condition).collect()
}

/// Replaces the triggers that 0.1.0 has put on a stream table's sources.
pub fn renew(id: i64) {
    let relations = outdated(id);
    lock::relations(&Vec::from_iter(relations.iter().map(|relation| (*relation, Lock::ShareRowExclusive))));
    for relation in relations {
        let before = trigger_version(relation);
        create(relation);
        // No write has gone uncaptured, so those who had missed none before need not recompute.
        let after = trigger_version(relation).unwrap_or(0);
        for reader in Reader::of_relation(relation, &Snapshot::latest()) {
            if Some(reader.trigger_version) == before {
                Reader { trigger_version: after, ..reader }.store();
            }
        }
    }
}

/// The tables that a source stands for, each locked against DDL.
fn members(source: SourceId) -> Vec<Oid> {
    let family = if source.1 { relation::family(source.0, Lock::AccessShare) } else { vec![source.0] };
    family.into_iter().filter(|member| is_table(*member)).collect()
}

/// The readers that there should be, with the trigger versions that there are.
fn wanted(id: i64, sources: &Sources) -> Vec<Reader> {
    let mut readers = Vec::new();
    for (&source, numbers) in sources.iter().filter(|((oid, _), _)| relation::exists(*oid)) {
        let read: Vec<_> = Relation::open(source.0, Lock::AccessShare)
            .attributes()
            .into_iter()
            .filter(|column| numbers.contains(&column.number))
            .collect();
        for relation in members(source) {
            let numbers_by_name: BTreeMap<_, _> = Relation::open(relation, Lock::AccessShare)
                .attributes()
                .into_iter()
                .map(|column| (column.name, column.number))
                .collect();
            let attributes =
                read.iter().filter_map(|read| Some([read.number, *numbers_by_name.get(&read.name)?])).collect();
            readers.push(Reader { relation, id, source, attributes, trigger_version: 0 });
        }
    }
    let trigger_versions = trigger_versions(readers.iter().map(|reader| reader.relation));
    readers
        .iter_mut()
        .for_each(|reader| reader.trigger_version = trigger_versions.get(&reader.relation).copied().unwrap_or(0));
    readers
}

fn lacks_triggers(reader: &Reader) -> bool {
    reader.trigger_version == 0 && has_rows(reader.relation)
}

/// Whether every table has its triggers, enabled or not, as it does once a restore is over.
pub fn exist(sources: &Sources) -> bool {
    let has_both = |table| {
        let triggers = Relation::open(table, Lock::AccessShare).triggers();
        NAMES.iter().all(|name| triggers.iter().any(|trigger| trigger.name == *name))
    };
    sources.keys().copied().flat_map(members).filter(|member| has_rows(*member)).all(has_both)
}

/// Whether `attach` would change nothing.
pub fn is_attached(id: i64, sources: &Sources) -> bool {
    let (wanted, known) = (wanted(id, sources), Reader::of(id, &Snapshot::latest()));
    wanted.len() == known.len() && wanted.iter().all(|reader| !lacks_triggers(reader) && known.contains(reader))
}

/// Makes the stream table a reader of `sources` and nothing else. Returns why it has to recompute,
/// if it does. Where anything changes, writers are held off until the transaction ends.
pub fn attach(id: i64, sources: &Sources) -> Option<String> {
    update(id, sources, |_| true, |_, _| true)
}

/// Follows partitions and children that have come or gone, and locks no other source. Triggers
/// that someone has disabled stay so until the next refresh.
pub fn follow_families(id: i64) -> Option<String> {
    let known = Reader::of(id, &Snapshot::latest());
    let mut sources: Sources = known
        .iter()
        .map(|reader| (reader.source, reader.attributes.iter().map(|[number, _]| *number).collect()))
        .collect();
    sources.retain(|&source, _| {
        // Nothing keeps a table that only a function's body reads from being dropped.
        let has_family = source.1 && relation::exists(source.0);
        let now = if has_family { relation::glimpse_family(source.0) } else { vec![source.0] };
        let before = known.iter().filter(|reader| reader.source == source).map(|reader| reader.relation);
        now.into_iter().filter(|member| is_table(*member)).collect::<BTreeSet<_>>() != before.collect()
    });
    let is_new = |reader: &Reader, known: &[Reader]| !known.iter().any(|other| is_same_use(other, reader));
    update(id, &sources, |reader| sources.contains_key(&reader.source), is_new)
}

fn is_same_use(a: &Reader, b: &Reader) -> bool {
    (a.relation, a.source) == (b.relation, b.source)
}

/// The lock that it takes to stop reading a table. The last reader drops the triggers.
pub fn lock_to_leave(reader: &Reader) -> (Oid, Lock) {
    let is_last = Reader::of_relation(reader.relation, &Snapshot::latest()).iter().all(|other| other.id == reader.id);
    (reader.relation, if is_last { Lock::AccessExclusive } else { Lock::ShareRowExclusive })
}

/// Brings the readers that are `in_scope` in line with `sources`.
fn update(
    id: i64,
    sources: &Sources,
    in_scope: impl Fn(&Reader) -> bool,
    may_change: impl Fn(&Reader, &[Reader]) -> bool,
) -> Option<String> {
    let mut locked = BTreeSet::new();
    // What is read before a lock is granted can have changed by then.
    let (known, changed, gone) = loop {
        let mut changed = wanted(id, sources);
        let known: Vec<_> = Reader::of(id, &Snapshot::latest()).into_iter().filter(&in_scope).collect();
        let gone: Vec<_> =
            known.iter().filter(|other| !changed.iter().any(|reader| is_same_use(other, reader))).cloned().collect();
        changed.retain(|reader| may_change(reader, &known) && (lacks_triggers(reader) || !known.contains(reader)));
        let locks = changed.iter().map(|reader| (reader.relation, Lock::ShareRowExclusive));
        let locks: Vec<_> = locks.chain(gone.iter().map(lock_to_leave)).filter(|lock| locked.insert(*lock)).collect();
        if locks.is_empty() {
            break (known, changed, gone);
        }
        lock::relations(&locks);
    };
    let mut reason = None;
    if !changed.is_empty() || !gone.is_empty() {
        super::current(|transaction| transaction.attached.insert(id));
        super::note_catalog_change();
    }
    for reader in &changed {
        let name = relation::name(reader.relation);
        reason = match known.iter().find(|other| is_same_use(other, reader)) {
            Some(other) if other.attributes == reader.attributes => {
                Some(format!("capture on {name} was disabled or dropped"))
            }
            None if !has_rows(reader.relation) || Relation::open(reader.relation, Lock::AccessShare).pages() == 0 => {
                reason
            }
            _ => Some(format!("it has begun to read {name}")),
        };
        if lacks_triggers(reader) && trigger_version(reader.relation).is_none() {
            create(reader.relation);
        }
        relation::invalidate(reader.relation);
        Reader { trigger_version: trigger_version(reader.relation).unwrap_or(0), ..reader.clone() }.store();
    }
    for gone in &gone {
        reason = Some("a partition or child of a source was detached or dropped".into());
        remove(gone);
    }
    reason
}

fn remove(reader: &Reader) {
    relation::invalidate(reader.relation);
    reader.delete();
    if Reader::of_relation(reader.relation, &Snapshot::latest()).is_empty() {
        cleanup::discard(reader.relation);
        drop_except(reader.relation, &[]);
    }
    transaction::next_command();
}
