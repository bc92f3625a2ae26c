//! Expands the views in a stream table's query, and finds all that its rows depend on.

mod definitions;
mod expression;
mod policies;

use crate::error::{Error, SqlState};
use crate::names::INTERNAL;
use crate::pg::lock::Lock;
use crate::pg::node::{self, EntryKind, Kind, Memory, Node, Query};
use crate::pg::relation::{self, SourceId, kinds};
use crate::pg::size::check_limits;
use crate::pg::{self, Oid, Relation, lookup, text};
use expression::Use;
use std::collections::{BTreeMap, BTreeSet, HashSet};

/// Why a query is not maintained differentially. The worst comes first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    /// Changes of this construct cannot be seen.
    Unseen(String),
    /// The clock is read other than as the bound of a filter.
    Clock(String),
    /// Which rows the owner may read is up to policies, which can depend on anything.
    Policy(String),
    /// All changes are seen, but this has no delta rule.
    NoRule(String),
}

/// What a query needs of a table whose changes can be captured.
#[derive(Default)]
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
    /// A policy that applies to the owner, and whose outcome is up to the session.
    pub session_policy: Option<String>,
    pub is_parallel_safe: bool,
}

/// The query with its views expanded.
pub struct Expanded<'a>(pub(super) Query<'a>);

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
        work(surveyor.survey, Expanded(query))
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
        self.survey.signature.extend(query.node().serialized());
        query.remove_row_locks();
        query.lock_relations();
        if view.is_security_barrier() {
            self.note(Obstacle::NoRule(format!("the security-barrier view {}", relation::name(oid))));
        }
        let reader = if view.is_security_invoker() { self.owner } else { view.owner() };
        self.open_views.push(oid);
        self.visit(query.node(), reader, depth);
        self.open_views.pop();
        query
    }

    /// `reader` is the role with whose rights the tables below the node are read.
    fn visit(&mut self, node: Node<'a>, reader: Oid, depth: usize) {
        check_limits(self.range_entries, depth);
        pg::check_for_interrupts();
        // The children are taken before any view is expanded, since that surveys the view itself.
        let (children, outside) = (node.children(), self.queries.len());
        match node.cast::<Query>() {
            Some(query) => {
                self.query(query, reader, depth);
                self.queries.push(query);
            }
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
        for entry in query.range_table() {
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
                entry.replace_view(self.view(query.node().memory(), entry.relation(), depth + 1));
            } else {
                let source = (entry.relation(), entry.with_children());
                self.table(query.node().memory(), source, &query.selected_attributes(entry), reader);
            }
        }
    }

    fn table(&mut self, memory: Memory<'a>, (oid, with_children): SourceId, selected: &[i16], reader: Oid) {
        let name = relation::name(oid);
        let family = if with_children { relation::family(oid, Lock::AccessShare) } else { vec![oid] };
        self.survey.relations.extend(&family);
        if let Some(what) = family.iter().copied().find_map(describe_uncapturable) {
            return self.note(Obstacle::Unseen(what));
        }
        if selected.iter().any(|number| *number < 0) {
            self.note(Obstacle::Unseen(format!("a system column of {name}")));
        }
        if [reader, self.owner].iter().any(|role| relation::applies_policies(oid, *role)) {
            self.note(Obstacle::Policy(format!("row-level security on {name}")));
        }
        if relation::applies_policies(oid, reader)
            && let Some(policy) = policies::of_session(memory, oid, reader)
        {
            self.survey.session_policy = Some(format!("policy {} on {name}", text::quoted(&policy)));
        }
        let table = Relation::open(oid, Lock::AccessShare);
        let mut read = table.attributes();
        read.retain(|attribute| selected.contains(&0) || selected.contains(&attribute.number));
        let names: Vec<_> = read.into_iter().map(|attribute| attribute.name).collect();
        if !names.is_empty()
            && family.iter().any(|member| Relation::open(*member, Lock::AccessShare).has_generated_columns())
        {
            self.define_generated_columns(&family, &names);
        }
        let source = self.survey.sources.entry((oid, with_children)).or_default();
        source.attributes.extend(stored_attributes(&table, selected));
        source.may_capture |=
            [reader, self.owner].iter().any(|role| relation::allows(oid, *role, relation::Privilege::Trigger));
    }
}
