//! Keeps capture triggers on every table that a stream table reads, and on no other.
//!
//! Row triggers that are enabled ALWAYS see writes straight to a partition, and those of logical
//! replication. Children inherit no trigger, so each table gets its own. Their WHEN clause does the
//! capturing, so that the server queues no event for a row.

use super::cleanup;
use crate::catalog::{self, Reader};
use crate::error::{Error, SqlState};
use crate::names::{INTERNAL, list};
use crate::pg::lock::{self, Lock};
use crate::pg::relation::SourceId;
use crate::pg::{Oid, Relation, Snapshot, relation, spi, text, transaction};
use crate::timescaledb::{self, compression};
use std::collections::{BTreeMap, BTreeSet};

/// Keeps users from writing to a stream table.
pub const GUARD: &str = "pg_trickle_guard";
pub const NAMES: [&str; 2] = ["pg_trickle_capture", "pg_trickle_truncate"];

/// Why a stream table recomputes.
pub const DEPARTED: &str = "a partition or child of a source was detached or dropped";

/// The attributes that are read of each source.
pub type Sources = BTreeMap<SourceId, BTreeSet<i16>>;

fn has_rows(relation: Oid) -> bool {
    relation::kind(relation) == b'r' && !crate::citus::tables::has_shards(relation)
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
/// An internal one goes in any case, since it cannot be replaced.
fn drop_except(relation: Oid, names: &[&str]) {
    let query = format!(
        "SELECT oid FROM pg_trigger WHERE tgrelid = {relation} AND tgfoid = '{INTERNAL}.capture'::regproc
         AND (tgname <> ALL('{{{}}}') OR tgisinternal)",
        list(names)
    );
    spi::oids(&query).into_iter().for_each(|trigger| crate::pg::trigger::remove(relation, trigger));
}

/// Whether all writes to the reader's table have been captured.
pub fn is_intact(reader: &Reader) -> bool {
    trigger_version(reader.relation) == Some(reader.trigger_version)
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
    // TimescaleDB would act on the statement, and copy the trigger to every chunk.
    let is_unannounced = timescaledb::is_hypertable(relation) || timescaledb::is_chunk(relation);
    let execute = if is_unannounced { crate::pg::trigger::create_unannounced } else { spi::execute };
    catalog::maintain(|| {
        let condition = format!("({INTERNAL}.written_row())[{}::regclass]", text::literal(&table));
        let action = format!("WHEN ({condition}) EXECUTE FUNCTION {INTERNAL}.capture()");
        execute(&format!(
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
    relations.into_iter().for_each(|relation| without_gap(relation, || create(relation)));
}

/// Keeps the table's row trigger, if it has one, from being copied to its children. The caller keeps DDL out.
pub fn make_internal(relation: Oid) {
    let ([rows, _], triggers) = (NAMES, Relation::open(relation, Lock::AccessShare).triggers());
    if triggers.iter().any(|trigger| trigger.name == rows && !trigger.is_internal) {
        without_gap(relation, || crate::pg::trigger::make_internal(relation, rows));
    }
}

/// `change` lets no write go uncaptured, so those who had missed none before need not recompute.
fn without_gap(relation: Oid, change: impl FnOnce()) {
    let before = trigger_version(relation);
    change();
    let after = trigger_version(relation).unwrap_or(0);
    for reader in Reader::of_relation(relation, &Snapshot::latest()) {
        if Some(reader.trigger_version) == before {
            Reader { trigger_version: after, ..reader }.store();
        }
    }
}

/// The tables that a source stands for, each locked against DDL.
fn members(source: SourceId) -> Vec<Oid> {
    let family = if source.1 { relation::family(source.0, Lock::AccessShare) } else { vec![source.0] };
    family.into_iter().filter(|member| is_table(*member)).collect()
}

/// The readers that there should be, with the trigger versions that there are. `members` gives the tables of a source.
fn wanted(id: i64, sources: &Sources, members: &dyn Fn(SourceId) -> Vec<Oid>) -> Vec<Reader> {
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
    let has = |table, names: &[&str]| {
        let triggers = Relation::open(table, Lock::AccessShare).triggers();
        names.iter().all(|name| triggers.iter().any(|trigger| trigger.name == *name))
    };
    // A dump lacks a hypertable's row trigger, which is internal, and a chunk that is made after it has none.
    let is_restored = |source: &SourceId| match timescaledb::is_hypertable(source.0) {
        true => has(source.0, &NAMES[1..]) && !timescaledb::is_being_restored(),
        false => members(*source).into_iter().filter(|member| has_rows(*member)).all(|table| has(table, &NAMES)),
    };
    sources.keys().all(is_restored)
}

/// Whether `attach` would change nothing.
pub fn is_attached(id: i64, sources: &Sources) -> bool {
    let (wanted, known) = (wanted(id, sources, &members), by_use(Reader::of(id, &Snapshot::latest())));
    wanted.len() == known.len() && wanted.iter().all(|reader| is_in_order(reader, &known))
}

/// Makes the stream table a reader of `sources` and nothing else. Returns why it has to recompute,
/// if it does. Where anything changes, writers are held off until the transaction ends.
pub fn attach(id: i64, sources: &Sources) -> Option<String> {
    update(id, || (wanted(id, sources, &members), Reader::of(id, &Snapshot::latest())), |_| false)
}

/// Follows those of the `candidates` that have joined or left a source as its partitions or children, and
/// looks at no other table. `take_rows` is given each new reader that has rows, and may spare a recompute.
pub fn follow_families(id: i64, candidates: &BTreeSet<Oid>, take_rows: fn(&Reader) -> bool) -> Option<String> {
    let of = |relation: &Oid| {
        Reader::of_relation(*relation, &Snapshot::latest()).into_iter().filter(|reader| reader.id == id)
    };
    let differences = || {
        let (mut come, mut gone) = (Vec::new(), Vec::new());
        for candidate in candidates {
            let (above, known) = (relation::ancestors(*candidate), Vec::from_iter(of(candidate)));
            let is_left = |reader: &&Reader| {
                !is_table(*candidate) || reader.source.0 != *candidate && !above.contains(&reader.source.0)
            };
            gone.extend(known.iter().filter(is_left).cloned());
            for root in above.iter().flat_map(of).filter(|root| root.source == (root.relation, true)) {
                // One that is being detached has an ancestor still, and a temporary one is never read.
                if known.iter().all(|reader| reader.source != root.source)
                    && is_table(*candidate)
                    && relation::is_member(*candidate, root.relation)
                {
                    let source = [(root.source, root.attributes.iter().map(|[number, _]| *number).collect())].into();
                    come.extend(wanted(id, &source, &|_| vec![*candidate]));
                }
            }
        }
        (come, gone)
    };
    update(id, differences, take_rows)
}

type Uses = BTreeMap<(Oid, SourceId), Reader>;

fn by_use(readers: Vec<Reader>) -> Uses {
    readers.into_iter().map(|reader| ((reader.relation, reader.source), reader)).collect()
}

fn is_in_order(reader: &Reader, known: &Uses) -> bool {
    !lacks_triggers(reader) && known.get(&(reader.relation, reader.source)) == Some(reader)
}

/// `compare` gives the readers that there should be, and those that there are in their place.
fn update(id: i64, compare: impl Fn() -> (Vec<Reader>, Vec<Reader>), take_rows: fn(&Reader) -> bool) -> Option<String> {
    let mut locked = BTreeSet::new();
    // What is read before a lock is granted can have changed by then.
    let (known, changed, gone) = loop {
        let (wanted, known) = compare();
        let (wanted, known) = (by_use(wanted), by_use(known));
        let gone: Vec<_> =
            known.iter().filter(|(key, _)| !wanted.contains_key(key)).map(|(_, reader)| reader.clone()).collect();
        let changed: Vec<_> = wanted.into_values().filter(|reader| !is_in_order(reader, &known)).collect();
        let tables = changed.iter().chain(&gone).map(|reader| reader.relation).filter(|table| locked.insert(*table));
        let locks: Vec<_> = tables.map(|table| (table, Lock::ShareRowExclusive)).collect();
        if locks.is_empty() {
            break (known, changed, gone);
        }
        lock::relations(&locks);
    };
    if !changed.is_empty() || !gone.is_empty() {
        super::note_attached(id);
        super::note_catalog_change();
    }
    for reader in &changed {
        if lacks_triggers(reader) && trigger_version(reader.relation).is_none() {
            create(reader.relation);
        }
        relation::invalidate(reader.relation);
        Reader { trigger_version: trigger_version(reader.relation).unwrap_or(0), ..reader.clone() }.store();
    }
    gone.iter().for_each(remove);
    let why = |reader: &Reader| {
        let name = relation::name(reader.relation);
        match known.get(&(reader.relation, reader.source)) {
            Some(other) if other.attributes == reader.attributes => {
                Some(format!("capture on {name} was disabled or dropped"))
            }
            None if is_blank(reader.relation) || take_rows(reader) => None,
            _ => Some(format!("it has begun to read {name}")),
        }
    };
    gone.first().map(|_| DEPARTED.into()).or_else(|| changed.iter().find_map(why))
}

/// Whether it has no rows, and no log that tells of any.
fn is_blank(table: Oid) -> bool {
    let is_unlogged =
        || super::unlogged_rows(table) == 0 && super::Log::open().estimated_size(table, &Snapshot::latest()) == 0;
    !has_rows(table)
        || Relation::open(table, Lock::AccessShare).pages() == 0 && is_unlogged() && !compression::hides_rows(table)
}

/// The caller holds the writers of its table off.
pub fn remove(reader: &Reader) {
    relation::invalidate(reader.relation);
    reader.delete();
    if Reader::of_relation(reader.relation, &Snapshot::latest()).is_empty() {
        cleanup::discard(reader.relation);
        drop_except(reader.relation, &[]);
    }
    transaction::next_command();
}
