//! Expands the views in a stream table's query, and finds all that its rows depend on.

#![allow(unsafe_op_in_unsafe_fn)]

mod definitions;
mod expression;
mod policies;
mod size;

pub(super) use size::check_size;

use super::lock::Lock;
use super::{Oid, Relation, is_builtin, node, relation};
use crate::error::{Error, SqlState};
use expression::Use;
use pgrx::pg_sys::{self, Node, NodeTag, Query, RTEKind};
use size::check_limits;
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

/// A table, and whether its partitions or children are read with it.
pub type SourceId = (Oid, bool);

#[derive(Default)]
pub struct Source {
    pub attributes: BTreeSet<i16>,
    /// The owner of the stream table, or of a view that it is read through, may put triggers on it.
    pub may_capture: bool,
}

#[derive(Default)]
pub struct Survey {
    pub sources: BTreeMap<SourceId, Source>,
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
pub struct Expanded<'a>(pub(super) &'a mut Query);

#[derive(Default)]
struct Surveyor {
    survey: Survey,
    owner: Oid,
    /// The name of the text search configuration that the query was given under.
    default_text_search: String,
    range_entries: usize,
    /// The views being expanded.
    open_views: Vec<pg_sys::Oid>,
    /// The queries around the node that is being visited, the innermost last.
    queries: Vec<*mut Query>,
    /// The functions whose default arguments are being visited.
    open_defaults: BTreeSet<Oid>,
    /// All that are called, and those of them that the query itself names.
    functions: BTreeSet<Oid>,
    named_functions: BTreeSet<Oid>,
    types: BTreeSet<(Use, Oid)>,
    /// The types that an anonymous record in the query may hold.
    record_fields: HashSet<pg_sys::Oid>,
    /// The text search configurations and dictionaries that it names.
    text_search: BTreeSet<Oid>,
    uses_default_text_search: bool,
    /// One of those is computed, or comes from a column.
    uses_any_text_search: bool,
}

/// The query lives in the server's memory, and so only while `work` runs.
pub fn survey<T>(view: Oid, owner: Oid, default_text_search: &str, work: impl FnOnce(Survey, Expanded) -> T) -> T {
    // SAFETY: each node is what the parser says it is, and all are our own copies.
    super::with_scratch_memory(|| unsafe {
        let mut this = Surveyor { owner, default_text_search: default_text_search.into(), ..Surveyor::default() };
        let query = this.view(view.into(), 0);
        this.close_types();
        this.definitions();
        this.closed_schemas();
        this.survey.is_parallel_safe = pg_sys::max_parallel_hazard(query) as u8 == pg_sys::PROPARALLEL_SAFE;
        work(this.survey, Expanded(&mut *query))
    })
}

/// The attributes that a query reads of one of its tables. Zero stands for the whole row.
pub(super) unsafe fn selected(query: *mut Query, entry: &mut pg_sys::RangeTblEntry) -> Vec<i16> {
    let set = node::permissions(query, entry).selectedCols;
    let members =
        std::iter::successors(Some(-1), |last| Some(pg_sys::bms_next_member(set, *last)).filter(|next| *next >= 0));
    members.skip(1).map(|member| (member + pg_sys::FirstLowInvalidHeapAttributeNumber) as i16).collect()
}

/// The stored attributes that `selected` ones need.
pub(super) fn stored(table: &Relation, selected: &[i16]) -> Vec<i16> {
    let attributes = table.attributes();
    let all = selected.contains(&0) || attributes.iter().any(|own| own.is_virtual && selected.contains(&own.number));
    attributes
        .iter()
        .filter(|own| !own.is_virtual && (all || selected.contains(&own.number)))
        .map(|own| own.number)
        .collect()
}

impl Surveyor {
    fn note(&mut self, obstacle: Obstacle) {
        self.survey.obstacles.insert(obstacle);
    }

    unsafe fn view(&mut self, oid: pg_sys::Oid, depth: usize) -> *mut Query {
        let view = Relation::open(oid.to_u32(), Lock::AccessShare);
        if self.open_views.contains(&oid) {
            Error::new(SqlState::INVALID_DEFINITION, format!("view {} reads itself", relation::name(view.oid())))
                .raise();
        }
        self.survey.relations.insert(view.oid());
        let query = node::copy(pg_sys::get_view_query(view.raw));
        self.survey.signature.extend(std::ffi::CStr::from_ptr(pg_sys::nodeToString(query.cast())).to_bytes());
        super::query::drop_row_locks(query);
        pg_sys::AcquireRewriteLocks(query, true, false);
        if view.view_options().is_some_and(|options| options.security_barrier) {
            self.note(Obstacle::NoRule(format!("the security-barrier view {}", relation::name(view.oid()))));
        }
        let reader = if view.is_security_invoker() { self.owner } else { view.owner() };
        self.open_views.push(oid);
        self.visit(query.cast(), reader, depth);
        self.open_views.pop();
        query
    }

    unsafe fn visit(&mut self, node: *mut Node, reader: Oid, depth: usize) {
        check_limits(self.range_entries, depth);
        super::check_for_interrupts();
        let (children, outside) = (node::children(node), self.queries.len());
        match node::cast::<Query>(node, NodeTag::T_Query) {
            Some(query) => {
                self.query(query, reader, depth);
                self.queries.push(query);
            }
            None => self.expression(node),
        }
        for child in children {
            self.visit(child, reader, depth + usize::from(node::tag(child) != NodeTag::T_List));
        }
        self.queries.truncate(outside);
    }

    unsafe fn query(&mut self, query: *mut Query, reader: Oid, depth: usize) {
        // SEARCH and CYCLE put a CTE's columns into records.
        for cte in node::each::<pg_sys::CommonTableExpr>((*query).cteList) {
            if !cte.search_clause.is_null() || !cte.cycle_clause.is_null() {
                self.record_fields.extend(node::oids(cte.ctecoltypes));
            }
        }
        for entry in node::range_table(query) {
            self.range_entries += 1;
            check_limits(self.range_entries, depth);
            node::each(entry.functions).into_iter().for_each(|function| self.declared_columns(function));
            // Before version 16, a view's query also lists the view itself.
            if entry.rtekind != RTEKind::RTE_RELATION || !entry.inFromCl {
                continue;
            }
            if !entry.tablesample.is_null() {
                self.note(Obstacle::Unseen("TABLESAMPLE".into()));
            }
            if entry.relkind as u8 == pg_sys::RELKIND_VIEW {
                entry.subquery = self.view(entry.relid, depth + 1);
                (entry.rtekind, entry.inh) = (RTEKind::RTE_SUBQUERY, false);
                entry.alias = pg_sys::makeAlias((*entry.eref).aliasname, (*entry.eref).colnames);
            } else {
                self.table(entry.relid.to_u32(), entry.inh, &selected(query, entry), reader);
            }
        }
    }

    unsafe fn table(&mut self, oid: Oid, with_children: bool, selected: &[i16], reader: Oid) {
        let name = relation::name(oid);
        let family = if with_children { relation::family(oid, Lock::AccessShare) } else { vec![oid] };
        self.survey.relations.extend(&family);
        let foreign = |member: &Oid| {
            match relation::kind(*member) {
                pg_sys::RELKIND_RELATION | pg_sys::RELKIND_PARTITIONED_TABLE => {
                    let is_ours =
                        relation::names(*member).is_some_and(|(schema, _)| schema == crate::dvm::sql::INTERNAL);
                    (is_builtin((*member).into()) || is_ours).then_some("system catalog")
                }
                pg_sys::RELKIND_MATVIEW => Some("materialized view"),
                pg_sys::RELKIND_FOREIGN_TABLE => Some("foreign table"),
                _ => Some("relation"),
            }
            .map(|kind| format!("the {kind} {}", relation::name(*member)))
        };
        if let Some(what) = family.iter().find_map(foreign) {
            return self.note(Obstacle::Unseen(what));
        }
        if selected.iter().any(|number| *number < 0) {
            self.note(Obstacle::Unseen(format!("a system column of {name}")));
        }
        let has_policies = |role: &Oid| {
            pg_sys::check_enable_rls(oid.into(), (*role).into(), true)
                == pg_sys::CheckEnableRlsResult::RLS_ENABLED as i32
        };
        if [reader, self.owner].iter().any(has_policies) {
            self.note(Obstacle::Policy(format!("row-level security on {name}")));
        }
        if let Some(policy) = has_policies(&reader).then(|| policies::of_session(oid, reader)).flatten() {
            self.survey.session_policy = Some(format!("policy {} on {name}", super::text::quoted(&policy)));
        }
        let table = Relation::open(oid, Lock::AccessShare);
        let read = table.attributes().into_iter().filter(|own| selected.contains(&0) || selected.contains(&own.number));
        let names: Vec<_> = read.map(|own| own.name).collect();
        if !names.is_empty()
            && family.iter().any(|member| Relation::open(*member, Lock::AccessShare).has_generated_columns())
        {
            self.define_generated_columns(&family, &names);
        }
        let source = self.survey.sources.entry((oid, with_children)).or_default();
        source.attributes.extend(stored(&table, selected));
        source.may_capture |=
            [reader, self.owner].iter().any(|role| relation::allows(oid, *role, relation::Privilege::Trigger));
    }
}
