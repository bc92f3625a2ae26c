//! Keeps capture triggers on every table that a stream table reads, and on no other.
//!
//! Row triggers that are enabled ALWAYS see writes straight to a partition, and those of logical
//! replication. Children inherit no trigger, so each table gets its own.

use super::cleanup;
use crate::catalog::{self, Reader};
use crate::dvm::sql::{INTERNAL, list};
use crate::pg::lock::{self, Lock};
use crate::pg::survey::SourceId;
use crate::pg::{Oid, Relation, Snapshot, relation, session, spi, transaction};
use std::collections::{BTreeMap, BTreeSet};

pub const NAMES: [&str; 2] = ["pg_trickle_capture", "pg_trickle_truncate"];

/// The attributes that are read of each source.
pub type Sources = BTreeMap<SourceId, BTreeSet<i16>>;

fn has_rows(relation: Oid) -> bool {
    relation::kind(relation) == b'r'
}

/// For each table whose triggers are in order, a number that changes if they are ever disabled or
/// dropped, even for a moment.
fn witnesses(relations: impl IntoIterator<Item = Oid>) -> BTreeMap<Oid, i64> {
    let [rows, truncate] = NAMES;
    let query = format!(
        "SELECT tgrelid, sum(oid::int8 + xmin::text::int8)::int8 FROM pg_trigger
         WHERE tgrelid = ANY('{{{}}}') AND tgname IN ('{rows}', '{truncate}') AND tgenabled = 'A' AND tgfoid = '{INTERNAL}.capture'::regproc
         GROUP BY 1 HAVING count(*) = 2",
        list(relations),
    );
    session::with_safe_path(|| spi::select(&query))
        .iter()
        .filter_map(|row| Some((row[0].word()? as Oid, row[1].word()?)))
        .collect()
}

fn create(relation: Oid) {
    let ([rows, truncate], table) = (NAMES, relation::name(relation));
    catalog::maintain(|| {
        spi::execute(&format!(
            "CREATE OR REPLACE TRIGGER {rows} AFTER INSERT OR UPDATE OR DELETE ON {table} FOR EACH ROW EXECUTE FUNCTION {INTERNAL}.capture();
             CREATE OR REPLACE TRIGGER {truncate} AFTER TRUNCATE ON {table} EXECUTE FUNCTION {INTERNAL}.capture();
             ALTER TABLE {table} ENABLE ALWAYS TRIGGER {rows}, ENABLE ALWAYS TRIGGER {truncate}"
        ));
    });
}

/// The readers that there should be, with the witnesses that there are.
fn wanted(id: i64, sources: &Sources) -> Vec<Reader> {
    let mut readers = Vec::new();
    for (&source, numbers) in sources.iter().filter(|((oid, _), _)| relation::exists(*oid)) {
        let read: Vec<_> = Relation::open(source.0, Lock::AccessShare)
            .attributes()
            .into_iter()
            .filter(|own| numbers.contains(&own.number))
            .collect();
        let family = if source.1 { relation::family(source.0, Lock::AccessShare) } else { vec![source.0] };
        for relation in family.into_iter().filter(|member| matches!(relation::kind(*member), b'r' | b'p')) {
            let own: BTreeMap<_, _> = Relation::open(relation, Lock::AccessShare)
                .attributes()
                .into_iter()
                .map(|own| (own.name, own.number))
                .collect();
            let attributes = read.iter().filter_map(|read| Some([read.number, *own.get(&read.name)?])).collect();
            readers.push(Reader { relation, id, source, attributes, witness: 0 });
        }
    }
    let witnesses = witnesses(readers.iter().map(|reader| reader.relation));
    readers.iter_mut().for_each(|reader| reader.witness = witnesses.get(&reader.relation).copied().unwrap_or(0));
    readers
}

fn lacks_triggers(reader: &Reader) -> bool {
    reader.witness == 0 && has_rows(reader.relation)
}

/// Whether every table has its triggers, as it does once a restore is over.
pub fn are_in_place(id: i64, sources: &Sources) -> bool {
    !wanted(id, sources).iter().any(lacks_triggers)
}

/// Makes the stream table a reader of `sources` and nothing else. Returns why it has to recompute,
/// if it does. Where anything changes, writers are held off until the transaction ends.
pub fn attach(id: i64, sources: &Sources) -> Option<String> {
    update(id, sources, |_| true)
}

/// Follows partitions and children that have come or gone. Triggers that someone has disabled
/// stay so until the next refresh.
pub fn follow_families(id: i64) -> Option<String> {
    let known = Reader::of(id, &Snapshot::latest());
    let sources = known
        .iter()
        .map(|reader| (reader.source, reader.attributes.iter().map(|[number, _]| *number).collect()))
        .collect();
    update(id, &sources, |reader| !known.iter().any(|own| is_same_use(own, reader)))
}

fn is_same_use(a: &Reader, b: &Reader) -> bool {
    (a.relation, a.source) == (b.relation, b.source)
}

fn update(id: i64, sources: &Sources, may_change: impl Fn(&Reader) -> bool) -> Option<String> {
    let known = Reader::of(id, &Snapshot::latest());
    let differs = |reader: &Reader| may_change(reader) && (lacks_triggers(reader) || !known.contains(reader));
    let (mut readers, mut reason) = (wanted(id, sources), None);
    if readers.iter().any(differs) {
        readers
            .iter()
            .filter(|reader| differs(reader))
            .for_each(|reader| lock::relation(reader.relation, Lock::ShareRowExclusive));
        readers = wanted(id, sources);
    }
    for reader in readers.iter().filter(|reader| differs(reader)) {
        lock::relation(reader.relation, Lock::ShareRowExclusive);
        super::current(|transaction| transaction.attached.insert(id));
        super::note_catalog_change();
        let name = relation::name(reader.relation);
        reason = match known.iter().find(|own| is_same_use(own, reader)) {
            Some(own) if own.attributes == reader.attributes => {
                Some(format!("capture on {name} was disabled or dropped"))
            }
            None if !has_rows(reader.relation) || Relation::open(reader.relation, Lock::AccessShare).pages() == 0 => {
                reason
            }
            _ => Some(format!("it has begun to read {name}")),
        };
        let witness = || witnesses([reader.relation]).into_values().next();
        if lacks_triggers(reader) && witness().is_none() {
            create(reader.relation);
        }
        relation::invalidate(reader.relation);
        Reader { witness: witness().unwrap_or(0), ..reader.clone() }.store();
    }
    for gone in known.iter().filter(|own| !readers.iter().any(|reader| is_same_use(own, reader))) {
        reason = Some("a partition or child of a source was detached or dropped".into());
        remove(gone);
    }
    reason
}

fn remove(reader: &Reader) {
    // Two that leave at once must not each take the other for the last.
    lock::relation(reader.relation, Lock::ShareRowExclusive);
    relation::invalidate(reader.relation);
    reader.delete();
    if Reader::of_relation(reader.relation, &Snapshot::latest()).is_empty() {
        cleanup::discard(reader.relation);
        if has_rows(reader.relation) {
            let drop =
                |name| spi::execute(&format!("DROP TRIGGER IF EXISTS {name} ON {}", relation::name(reader.relation)));
            catalog::maintain(|| NAMES.into_iter().for_each(drop));
        }
    }
    transaction::next_command();
}
