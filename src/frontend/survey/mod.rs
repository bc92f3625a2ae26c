//! Expands the views in a stream table's query, and finds all that its rows depend on.

mod definitions;
mod expression;
mod functions;
mod policies;

use crate::error::{Error, SqlState};
use crate::names::INTERNAL;
use crate::pg::lock::Lock;
use crate::pg::node::{self, EntryKind, Kind, Memory, Node, Query};
use crate::pg::relation::{self, SourceId, kinds};
use crate::pg::size::check_limits;
use crate::pg::{self, Oid, Relation, lookup};
use crate::timescaledb;
use expression::Use;
use functions::{Declaration, OpenCalls};
use std::collections::{BTreeMap, BTreeSet, HashSet};

/// Why a query is not maintained differentially. The worst comes first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    /// Changes of this construct cannot be seen.
    Unseen(String),
    /// The clock is read within a call, where it cannot be made an input.
    Clock(String),
    /// Which rows the owner may read is up to a policy whose changes cannot be seen.
    Policy(String),
    /// All changes are seen, but this has no delta rule.
    NoRule(String),
}

/// What a query needs of a table whose changes can be captured.
#[derive(Clone, Default)]
pub struct SurveyedSource {
    pub attributes: BTreeSet<i16>,
    /// The owner of the stream table, or of a view that it is read through, may put triggers on it.
    pub may_capture: bool,
}

/// All that the rows of a query depend on.
#[derive(Default)]
pub struct Survey {
    pub sources: BTreeMap<SourceId, SurveyedSource>,
    /// Every relation that is read, views and partitions included. All are now locked.
    pub relations: BTreeSet<Oid>,
    /// The other objects that the rows depend on, each with what matters of its definition.
    pub objects: BTreeMap<Oid, Vec<u8>>,
    /// The queries of the views. It does not change when something in them is renamed.
    pub signature: Vec<u8>,
    pub obstacles: BTreeSet<Obstacle>,
    pub reads_clock: bool,
    /// It makes times of text, and so reads the clock while that says `now` or the like.
    pub parses_times: bool,
    /// A call whose result depends on the order in which it happens to get its rows.
    pub unordered_call: Option<String>,
    pub inlined_calls: usize,
    /// It calls a function that may depend on anything, the session included.
    pub calls_distrusted: bool,
    /// A policy that applies to the owner, and whose outcome is up to the session.
    pub session_policy: Option<String>,
    pub is_parallel_safe: bool,
}

/// The query with its views expanded, its policies in place, and its calls carrying their bodies.
pub struct Expanded<'a> {
    pub(super) query: Query<'a>,
    pub(super) parses_times: bool,
}

/// A survey in the making.
#[derive(Default)]
struct Surveyor<'a> {
    survey: Survey,
    owner: Oid,
    /// The name of the text search configuration that the query was given under.
    default_text_search: String,
    range_entries: usize,
    /// The views being expanded.
    open_views: Vec<Oid>,
    /// The tables whose policies are being visited.
    open_policies: Vec<Oid>,
    open_calls: OpenCalls,
    declarations: BTreeMap<Oid, Declaration>,
    /// Whether each function that has been asked about reads a table or the clock.
    reading_functions: BTreeMap<Oid, bool>,
    has_row_locks: bool,
    /// The queries around the node that is being visited, the innermost last.
    queries: Vec<Query<'a>>,
    /// The functions whose default arguments are being visited.
    open_defaults: BTreeSet<Oid>,
    /// All that are called, and those of them that the query itself names.
    functions: BTreeSet<Oid>,
    named_functions: BTreeSet<Oid>,
    types: BTreeSet<(Use, Oid)>,
    /// The types that an anonymous record in the query may hold.
    record_fields: HashSet<Oid>,
    /// The text search configurations and dictionaries that it names.
    text_search: BTreeSet<Oid>,
    uses_default_text_search: bool,
    /// One of those is computed, or comes from a column.
    uses_any_text_search: bool,
}

/// The query lives in the server's memory, and so only while `work` runs.
pub fn survey<T>(view: Oid, owner: Oid, default_text_search: &str, work: impl FnOnce(Survey, Expanded) -> T) -> T {
    node::with_memory(|memory| {
        let mut surveyor = Surveyor { owner, default_text_search: default_text_search.into(), ..Surveyor::default() };
        let query = surveyor.view(memory, view, 0);
        surveyor.close_types();
        surveyor.definitions();
        surveyor.closed_schemas();
        surveyor.survey.is_parallel_safe = query.is_parallel_safe();
        let parses_times = surveyor.survey.parses_times;
        work(surveyor.survey, Expanded { query, parses_times })
    })
}

/// The stored attributes that `selected` ones need. Zero stands for the whole row.
pub(super) fn stored_attributes(table: &Relation, selected: &[i16]) -> Vec<i16> {
    let attributes = table.attributes();
    let needs_all = selected.contains(&0)
        || attributes.iter().any(|attribute| attribute.is_virtual && selected.contains(&attribute.number));
    attributes
        .iter()
        .filter(|attribute| !attribute.is_virtual && (needs_all || selected.contains(&attribute.number)))
        .map(|attribute| attribute.number)
        .collect()
}

/// The relation, for a message, if it is of a kind whose changes cannot be captured.
fn describe_uncapturable(oid: Oid) -> Option<String> {
    let kind = match relation::kind(oid) {
        kinds::TABLE | kinds::PARTITIONED_TABLE => {
            let is_ours = relation::names(oid).is_some_and(|(schema, _)| schema == INTERNAL);
            (lookup::is_builtin(oid) || is_ours).then_some("system catalog")?
        }
        kinds::MATERIALIZED_VIEW => "materialized view",
        kinds::FOREIGN_TABLE => "foreign table",
        _ => "relation",
    };
    Some(format!("the {kind} {}", relation::name(oid)))
}

impl<'a> Surveyor<'a> {
    fn note(&mut self, obstacle: Obstacle) {
        self.survey.obstacles.insert(obstacle);
    }

    /// Surveys a view, and gives its query with the views in that expanded.
    fn view(&mut self, memory: Memory<'a>, oid: Oid, depth: usize) -> Query<'a> {
        let view = Relation::open(oid, Lock::AccessShare);
        if self.open_views.contains(&oid) {
            Error::new(SqlState::INVALID_DEFINITION, format!("view {} reads itself", relation::name(oid))).raise();
        }
        self.survey.relations.insert(oid);
        let query = memory.view_query(&view);
        let reader = if view.is_security_invoker() { self.owner } else { view.owner() };
        self.open_views.push(oid);
        self.stored_query(query, reader, depth);
        self.open_views.pop();
        query
    }

    /// Surveys the query of a view or a function.
    fn stored_query(&mut self, query: Query<'a>, reader: Oid, depth: usize) {
        self.survey.signature.extend(query.node().serialized());
        self.has_row_locks |= query.node().queries().into_iter().any(Query::has_row_locks);
        query.remove_row_locks();
        query.lock_relations();
        self.visit(query.node(), reader, depth);
    }

    /// `reader` is the role with whose rights the tables below the node are read.
    fn visit(&mut self, node: Node<'a>, reader: Oid, depth: usize) {
        self.survey.unordered_call = self.survey.unordered_call.take().or_else(|| functions::unordered_call(node));
        check_limits(self.range_entries, depth);
        pg::check_for_interrupts();
        // The children are taken before any view is expanded, since that surveys the view itself.
        let is_inlined = node.cast().is_some_and(|call| self.inline(call, depth));
        let (children, outside) = (functions::unsurveyed(node), self.queries.len());
        match node.cast::<Query>() {
            Some(query) => {
                self.queries.push(query);
                self.query(query, reader, depth);
            }
            None if is_inlined => self.inlined_call(node),
            None => self.expression(node),
        }
        for child in children {
            self.visit(child, reader, depth + usize::from(!matches!(child.kind(), Kind::List)));
        }
        self.queries.truncate(outside);
    }

    fn query(&mut self, query: Query<'a>, reader: Oid, depth: usize) {
        // SEARCH and CYCLE put a CTE's columns into records.
        for cte in query.ctes() {
            if cte.search().is_some() || cte.cycle().is_some() {
                self.record_fields.extend(cte.column_types().iter().map(|ty| ty.oid));
            }
        }
        for (index, entry) in (1..).zip(query.range_table()) {
            self.range_entries += 1;
            check_limits(self.range_entries, depth);
            entry.functions().into_iter().for_each(|function| self.declared_columns(function));
            if entry.kind() != EntryKind::Relation || !entry.is_in_from() {
                continue;
            }
            if entry.is_sampled() {
                self.note(Obstacle::Unseen("TABLESAMPLE".into()));
            }
            if entry.relation_kind() == kinds::VIEW {
                let is_barrier = Relation::open(entry.relation(), Lock::AccessShare).is_security_barrier();
                self.survey.signature.extend(is_barrier.then_some(1));
                entry.replace_view(self.view(query.node().memory(), entry.relation(), depth + 1), is_barrier);
            } else {
                self.apply_policies(query, index, reader, depth);
                let source = (entry.relation(), entry.with_children());
                self.table(source, &query.selected_attributes(entry), reader);
            }
        }
    }

    fn table(&mut self, (oid, with_children): SourceId, selected: &[i16], reader: Oid) {
        let name = relation::name(oid);
        let family = if with_children { relation::family(oid, Lock::AccessShare) } else { vec![oid] };
        self.survey.relations.extend(&family);
        let uncapturable = family.iter().copied().find_map(describe_uncapturable);
        if let Some(what) = uncapturable.or_else(|| timescaledb::describe_uncapturable(oid)) {
            return self.note(Obstacle::Unseen(what));
        }
        if selected.iter().any(|number| *number < 0) {
            self.note(Obstacle::Unseen(format!("a system column of {name}")));
        }
        let may_capture =
            [reader, self.owner].iter().any(|role| relation::allows(oid, *role, relation::Privilege::Trigger));
        if !may_capture && !self.open_policies.is_empty() {
            return self.note(Obstacle::Unseen(name));
        }
        let table = Relation::open(oid, Lock::AccessShare);
        let mut read = table.attributes();
        read.retain(|attribute| selected.contains(&0) || selected.contains(&attribute.number));
        timescaledb::compression::respelling(oid, &read).iter().for_each(|query| self.define(query));
        let names: Vec<_> = read.into_iter().map(|attribute| attribute.name).collect();
        if !names.is_empty()
            && family.iter().any(|member| Relation::open(*member, Lock::AccessShare).has_generated_columns())
        {
            self.define_generated_columns(&family, &names);
        }
        if !names.is_empty() && !self.open_calls.functions.is_empty() {
            self.define_unprotected_columns(oid, &names);
        }
        let source = self.survey.sources.entry((oid, with_children)).or_default();
        source.attributes.extend(stored_attributes(&table, selected));
        source.may_capture |= may_capture;
    }
}
